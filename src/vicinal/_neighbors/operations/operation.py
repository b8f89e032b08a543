"""What the bindings need to know about an operation, in order to run it in any framework."""

import functools
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array, Framework
from ...errors import CapacityError
from ..inputs.call import Call
from ..inputs.layout import dtype_of, extents_of
from ..inputs.shape_check import read_stand_ins
from ..results.fields import Extents, Shapes
from .first_order import Differentiator, Variables

if TYPE_CHECKING:
    from ..._arrays.device import Allocator
    from ..._runtime.cuda.driver import Stream
    from ..cuda.launch_plan import LaunchPlan

# An output is a group of named arrays. A search has one for each cutoff.
Outputs = list[dict[str, Array]]
# The names, the shapes and the kinds of number of an output's arrays.
Columns = tuple[tuple[str, ...], tuple[tuple[int, ...], ...], tuple[str, ...]]


@dataclass
class Operation(Call):
    """A call that knows how it is computed.

    A subclass adds its own inputs as fields, and supplies the methods that raise here. The others
    suit an operation with one output, whose shapes follow from the numbers of atoms and systems.

    Attributes:
        differentiable_cell: the cell in which derivatives are taken, if the arguments name none.
    """

    differentiable_cell: Array = field(default=None, kw_only=True)

    name: ClassVar[str]
    array_names: ClassVar[tuple[str, ...]]  # all that an output can have, in their order
    replaced_input: ClassVar[str | None] = None  # the input that the outputs replace, if any
    has_system_axis: ClassVar[bool] = True  # whether some array has an entry for each system
    reads_positions: ClassVar[bool] = True  # if not, it reads the arrays of a result

    def has_own_arrays(self) -> bool:
        """Whether any input beside the `arguments` holds an array."""
        return self.verlet_state is not None

    # Outputs.

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        raise NotImplementedError

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> Any:
        """What the public function gets."""
        raise NotImplementedError

    def output_names(self) -> list[list[str]]:
        return [list(self.output_shapes(0, Extents(0, 0, 0, 0)))]

    def declared_sizes(self, systems: Any) -> list[Any]:
        """Each output's `Extents.size` from unchecked arguments, or `None` if values decide it."""
        return [0]

    def missing_size(self) -> str | None:
        """The argument that would fix the shapes, if none does."""
        return None

    def checked_extents(self) -> list[Extents]:
        """Check a call whose arrays are stand-ins, and return the extents of each output."""
        return [extents_of(read_stand_ins(self)[0], 0)]

    def replaced_arrays(self) -> Outputs:
        """The arrays of `replaced_input` for each output. Their memory may be reused."""
        return []

    def overwrites(self) -> bool:
        """Whether the caller wants the `replaced_arrays` overwritten."""
        return False

    def prepare(self, variables: Variables | None, fixed_shapes: bool) -> None:
        """Called before a framework runs it, to set the fields that depend on these two."""

    # On the host, for NumPy's arrays.

    def host_outputs(self) -> Outputs:
        raise NotImplementedError

    def run_on_host(self) -> Any:
        return self.result(framework_or_numpy(self.positions), self.host_outputs(), False)

    def compiled_outputs(self, buffers: Outputs | None) -> Outputs:
        """`host_outputs` inside compiled code, which may offer `buffers` to write them to."""
        return self.host_outputs()

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        """Outputs that are not `ok`, for compiled code whose traced values are unusable.

        `stand_ins` is this call without those values. This raises if the call is invalid
        whatever the values are.
        """
        request, _ = read_stand_ins(stand_ins)
        shapes, real = self.output_shapes(0, extents_of(request, 0)), request.batch.positions.dtype
        return [
            {
                name: np.full(shape, np.nan if kind == "real" else 0, dtype_of(kind, real))
                for name, (shape, kind) in shapes.items()
            }
        ]

    # On a GPU, for `DeviceArray`s.

    def plan_launches(self) -> "LaunchPlan":
        """Check all that shapes and constants decide. The plan serves every call of this kind."""
        raise NotImplementedError

    def planned_arrays(self, plan: "LaunchPlan", index: int, size: int) -> Columns:
        """`output_shapes` by column. A subclass may take from the plan what never changes."""
        shapes = self.output_shapes(index, Extents(size, *plan.extents[1:]))
        return tuple(shapes), *zip(*shapes.values(), strict=True)  # type: ignore[return-value]

    def check_launch(self, plan: "LaunchPlan", stream: "Stream") -> None:
        """Raise if this device cannot run the plan."""
        cuda_backend().check_launch(plan, stream)

    def launch(
        self, plan: "LaunchPlan", stream: "Stream", scratch: int, allocate: "Allocator"
    ) -> None:
        raise NotImplementedError

    def enlarged(self, framework: Framework, error: CapacityError) -> Self | None:
        """The call to try after this error, if it may grow its buffers."""
        return None

    # Derivatives.

    def variables(self, framework: Framework, traced: bool) -> Variables | None:
        """The inputs in which a derivative may be asked for, if there are any."""
        return None

    def add_derivatives(
        self, differentiator: Differentiator, result: Any, outputs: Outputs, variables: Variables
    ) -> None:
        raise NotImplementedError


# Both are imported at first use, as Numba takes longer to import than all else.
@functools.cache
def cpu_backend() -> ModuleType:
    from ..cpu import backend

    return backend


@functools.cache
def cuda_backend() -> ModuleType:
    from ..cuda import backend

    return backend
