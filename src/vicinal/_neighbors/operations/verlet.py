"""The update of a Verlet list: check the displacements, and rebuild the systems that need it."""

from dataclasses import dataclass, field
from typing import Any, Self

from ..._arrays.framework import Array, Framework
from ...errors import CapacityError
from ..core.inclusive_state import wrap_shapes
from ..core.verlet_state import (
    FOR_EXACT_PAIRS,
    FOR_THE_CHECK,
    RebuildRule,
    VerletState,
    as_float64,
    state_shapes,
    with_headroom,
)
from ..results.fields import Extents, Shapes
from .first_order import Variables
from .inclusive import cpu_inclusive
from .operation import Operation, Outputs, cpu_backend, cuda_backend


@dataclass
class VerletUpdate(Operation):
    """Its result is the new `VerletState`. `RebuildRule` describes the fields that it shares.

    Attributes:
        in_place: overwrite `verlet_state` on a GPU and in compiled code.
        purpose: with FOR_THE_CHECK, the state also has the arrays of `wrap_shapes`.
    """

    verlet_state: VerletState = field()  # required here, though optional in a `Call`
    skin: float
    clustered: bool
    grows: bool
    force: Array
    in_place: bool = False
    purpose: str = FOR_EXACT_PAIRS

    name = "verlet_update"
    array_names = tuple(state_shapes(0, 0, 0) | wrap_shapes(0))
    replaced_input = "verlet_state"

    def rule(self) -> RebuildRule:
        return RebuildRule(self.skin, self.clustered, self.grows, self.force, self.purpose)

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        state = self.verlet_state
        shapes = state_shapes(extents.atoms, state["valid"].shape[0], state["entries"].shape[0])
        return shapes | wrap_shapes(extents.atoms) if self.purpose == FOR_THE_CHECK else shapes

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> Any:
        return outputs[0]

    def replaced_arrays(self) -> Outputs:
        return [self.verlet_state]

    def overwrites(self) -> bool:
        return bool(self.in_place)

    def prepare(self, variables: Variables | None, fixed_shapes: bool) -> None:
        self.grows = self.grows and not fixed_shapes

    def host_outputs(self) -> Outputs:
        if self.purpose == FOR_THE_CHECK:
            return [cpu_inclusive().update_state(self.read()[0], self.rule())]
        return [cpu_backend().update_verlet(self.read()[0], self.rule())]

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        (state,) = super().failed_outputs(stand_ins)
        if self.cell is not None:  # the next update may name no cell
            as_float64(state["cells"])[:] = self.cell
        state["rebuilt"][:] = self.purpose == FOR_THE_CHECK  # so that the search fails too
        return [state]

    def plan_launches(self) -> Any:
        return cuda_backend().VerletUpdatePlan(self, self.skin, self.purpose != FOR_THE_CHECK)

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        state = dict(allocate(0, 0).items())
        cuda_backend().update_verlet(plan, self, stream, scratch, state, self.force)

    def enlarged(self, framework: Framework, error: CapacityError) -> Self | None:
        if not self.grows:
            return None
        entries, required = self.verlet_state["entries"], error.required
        added = with_headroom(required << self.arguments["half"]) - entries.shape[0]
        zeros = framework.full((added,), 0, entries.dtype, entries)
        state = self.verlet_state | {"entries": framework.xp.concat([entries, zeros])}
        return self.from_inputs(self.inputs() | {"verlet_state": state, "in_place": False})
