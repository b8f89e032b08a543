"""The operations that keep the pairs of an inclusive Verlet list up to date."""

import functools
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..core.verlet_state import VerletState, as_float64
from ..inputs.graphs import GraphRows
from ..inputs.inclusive import RefreshRequest, check_refresh
from ..inputs.leaves import present_arrays
from ..results.fields import FIELDS, MEASURES, Extents, Shapes
from .first_order import Differentiator, Variables, find_variables
from .operation import Operation, Outputs
from .search import ListSearch, MatrixSearch, NeighborSearch


class _Rebuild(NeighborSearch):
    """A search with `out` and `rebuild`. In compiled code it runs at every step."""

    def compiled_outputs(self, buffers: Outputs | None) -> Outputs:
        flags: Any = self.arguments["rebuild"]
        return super().compiled_outputs(buffers) if flags.any() else self.replaced_arrays()

    def variables(self, framework: Framework, traced: bool) -> None:
        """A `PairRefresh` follows, and adds the derivatives."""


class ListRebuild(_Rebuild, ListSearch):
    name = "list_rebuild"


class MatrixRebuild(_Rebuild, MatrixSearch):
    name = "matrix_rebuild"


@dataclass
class PairRefresh(Operation):
    """Corrects a result's shifts for the atoms' jumps, and computes its measures anew.

    Its arguments are the positions alone. `RefreshRequest` describes the fields that it shares.

    Attributes:
        changed: those of the shifts, the vectors and the distances that need new values.
        shifts: given only if they are not among those.
        in_place: overwrite `changed`.
        pairs: the result that the arrays come from.
    """

    verlet_state: VerletState = field()
    changed: dict[str, Array] = field()
    counts: Array = None
    ptr: Array = None
    neighbors: Array = None
    shifts: Array = None
    targets: Array = None
    intact: Array = None
    is_symmetric: bool = False
    in_place: bool = False
    pairs: Any = field(default=None, kw_only=True)

    name = "refresh_pairs"
    array_names = ("shifts", *MEASURES)
    replaced_input = "changed"

    def request(self) -> RefreshRequest:
        """Checks a call of NumPy's arrays or `DeviceArray`s."""
        state = self.verlet_state
        request = RefreshRequest(
            GraphRows(self.counts, self.ptr, self.neighbors),
            self.changed.get("shifts", self.shifts),
            self.targets,
            self.intact,
            self.positions,
            as_float64(state["cells"]),
            state["atom_systems"],
            state["jumps"],
            state["jumped"],
            self.is_symmetric,
        )
        check_refresh(request, self.changed)
        return request

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        names = [name for name in self.array_names if name in self.changed]
        return {name: (tuple(self.changed[name].shape), FIELDS[name][1]) for name in names}

    def checked_extents(self) -> list[Extents]:
        self.request()
        return [Extents(0, 0, 0, 0)]

    def replaced_arrays(self) -> Outputs:
        return [self.changed]

    def overwrites(self) -> bool:
        return bool(self.in_place)

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> Any:
        pairs, (arrays,) = self.pairs, outputs
        if not self.in_place:
            return pairs._from_arrays(present_arrays(pairs) | arrays, pairs._constants(), traced)
        if not traced and is_foreign(pairs.shifts):
            for name, array in framework.written(arrays).items():
                pairs._set(name, array)
        return pairs

    def host_outputs(self) -> Outputs:
        return [cpu_inclusive().refresh_pairs(self.request(), self.changed, self.in_place)]

    def compiled_outputs(self, buffers: Outputs | None) -> Outputs:
        if buffers is not None:  # they hold the arrays that they replace
            self.changed, self.in_place = buffers[0], True
        return self.host_outputs()

    def plan_launches(self) -> Any:
        return _cuda_refresh().plan_refresh(self.request())

    def planned_arrays(self, plan: Any, index: int, size: int) -> Any:
        shapes = self.output_shapes(index, Extents(0, 0, 0, 0))
        return tuple(shapes), *zip(*shapes.values(), strict=True)

    def check_launch(self, plan: Any, stream: Any) -> None:
        """The search has run on this GPU, and needed more of it."""

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        arrays = dict(allocate(0, 0).items())
        _cuda_refresh().refresh_pairs(self.request(), self.changed, arrays, stream, scratch)

    def variables(self, framework: Framework, traced: bool) -> Variables | None:
        if "vectors" not in self.changed and "distances" not in self.changed:
            return None
        return find_variables(framework, self.arguments, self.differentiable_cell, traced, False)

    def add_derivatives(
        self, differentiator: Differentiator, result: Any, outputs: Outputs, variables: Variables
    ) -> None:
        differentiator.add_vector_derivatives(result, variables, False)


# Both are imported at first use, as Numba takes longer to import than all else.
@functools.cache
def cpu_inclusive() -> ModuleType:
    from ..cpu.inclusive import backend

    return backend


@functools.cache
def _cuda_refresh() -> ModuleType:
    from ..cuda.verlet import refresh

    return refresh
