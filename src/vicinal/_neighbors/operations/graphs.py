"""The operations that read a search's result, not positions: reverse pairs and triplets."""

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

from ..._arrays.framework import Array, Framework
from ..._arrays.scalars import as_count, as_length, as_switch
from ...errors import InputError
from ..inputs.graphs import GraphRows, ReverseRequest, TripletRequest, check_reverse, check_triplets
from ..results.fields import Extents, Shapes
from .operation import Columns, Operation, Outputs

_MAX_CAPACITY = 2**62


@dataclass
class GraphOperation(Operation):
    """Its first inputs are those of `GraphRows`. Exported programs store the names of all."""

    counts: Array = None
    ptr: Array = None
    neighbors: Array = None

    reads_positions = False

    @property
    def positions(self) -> Any:
        """The array from which the bindings take the framework and the device."""
        return self.counts

    def request(self) -> Any:
        """Checks a call of NumPy's arrays or `DeviceArray`s."""
        raise NotImplementedError

    def _rows(self) -> GraphRows:
        return GraphRows(self.counts, self.ptr, self.neighbors)

    def _slot_kind(self) -> str:
        return "index" if self.neighbors.dtype.itemsize == 8 else "int32"

    def output_names(self) -> list[list[str]]:
        return [list(self.array_names)]

    def checked_extents(self) -> list[Extents]:
        self.request()
        return [Extents(self.declared_sizes(1)[0], 0, 0, 0)]

    def host_outputs(self) -> Outputs:
        return self.compiled_outputs(None)

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        raise InputError("no search returns such a result")

    def planned_arrays(self, plan: Any, index: int, size: int) -> Columns:
        shapes = self.output_shapes(index, Extents(size, 0, 0, 0))
        return tuple(shapes), *zip(*shapes.values(), strict=True)  # type: ignore[return-value]

    def check_launch(self, plan: Any, stream: Any) -> None:
        """The search has run on this GPU, and needed more of it."""


@dataclass
class ReversePairs(GraphOperation):
    shifts: Array = None
    targets: Array = None
    atoms: Any = None
    complete: Array = None

    name = "reverse"
    array_names = ("reverse",)

    def request(self) -> ReverseRequest:
        atoms = as_count("the number of atoms", self.atoms)
        request = ReverseRequest(self._rows(), self.shifts, self.targets, atoms, self.complete)
        check_reverse(request)
        return request

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        return {"reverse": (tuple(self.neighbors.shape), self._slot_kind())}

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> Array:
        return outputs[0]["reverse"]

    def compiled_outputs(self, buffers: Outputs | None) -> Outputs:
        return [_cpu().reverse_pairs(self.request(), buffers[0] if buffers else {})]

    def plan_launches(self) -> Any:
        return _cuda().plan_reverse(self.request())

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        _cuda().reverse_pairs(self.request(), plan, stream, scratch, allocate)


@dataclass
class PairTriplets(GraphOperation):
    cutoff: Any = None
    measures: Array = None
    search_cutoff: Array = None
    ordered: Any = None
    capacity: Any = None
    max_count: int = _MAX_CAPACITY

    name = "triplets"
    array_names = ("ij", "ik", "ptr", "_required")

    def request(self) -> TripletRequest:
        cutoff, capacity = self.cutoff, self.capacity
        request = TripletRequest(
            self._rows(),
            None if cutoff is None else as_length("cutoff", cutoff),
            self.measures,
            self.search_cutoff,
            as_switch("ordered", self.ordered),
            None if capacity is None else as_count("capacity", capacity, most=self.max_count - 1),
            self.check,
            self.max_count,
        )
        check_triplets(request)
        return request

    def declared_sizes(self, systems: Any) -> list[Any]:
        return [self.capacity]

    def missing_size(self) -> str | None:
        return "capacity" if self.capacity is None else None

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        slots = (extents.size,), self._slot_kind()
        bounds = (self.counts.shape[0] + 1,), "index"
        return {"ij": slots, "ik": slots, "ptr": bounds, "_required": ((1,), "index")}

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> dict[str, Array]:
        return outputs[0]

    def compiled_outputs(self, buffers: Outputs | None) -> Outputs:
        return [_cpu().triplets(self.request(), buffers[0] if buffers else {})]

    def plan_launches(self) -> Any:
        return _cuda().plan_triplets(self.request())

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        _cuda().triplets(self.request(), plan, stream, scratch, allocate)


# Both are imported at first use, as Numba takes longer to import than all else.
@functools.cache
def _cpu() -> ModuleType:
    from ..cpu.graphs import backend

    return backend


@functools.cache
def _cuda() -> ModuleType:
    from ..cuda.graphs import backend

    return backend
