"""The searches that store no pair: each row's count, and a histogram of the lengths."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.framework import Array, Framework
from ..inputs.histogram import Binning, read_binning
from ..inputs.layout import extents_of
from ..inputs.leaves import as_list
from ..inputs.request import Request
from ..inputs.shape_check import read_stand_ins
from ..results import histogram
from ..results.fields import Extents, Shapes
from .operation import Operation, Outputs, cpu_backend, cuda_backend


@dataclass
class NeighborCount(Operation):
    """The rows of a system that cannot be searched get -1."""

    name = "count"
    array_names = ("counts",)
    has_system_axis = False

    def _cutoff_count(self) -> int:
        cutoff = self.arguments["cutoff"]
        return len(cutoff) if isinstance(cutoff, tuple) else 1

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        return {"counts": ((extents.rows,), "int32")}

    def output_names(self) -> list[list[str]]:
        return [["counts"]] * self._cutoff_count()

    def declared_sizes(self, systems: Any) -> list[Any]:
        return [0] * self._cutoff_count()

    def checked_extents(self) -> list[Extents]:
        return super().checked_extents() * self._cutoff_count()

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> Any:
        counts = tuple([output["counts"] for output in outputs])
        return counts if isinstance(self.arguments["cutoff"], tuple) else counts[0]

    def host_outputs(self) -> Outputs:
        return [{"counts": each} for each in cpu_backend().count_neighbors(self.read()[0])]

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        rows = stand_ins.checked_extents()[0].rows
        return [{"counts": np.full(rows, -1, np.int32)} for _ in as_list(self.arguments["cutoff"])]

    def plan_launches(self) -> Any:
        return cuda_backend().CountingPlan(self)

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        outputs = [dict(allocate(index, 0).items()) for index in range(len(plan.layouts))]
        cuda_backend().count_neighbors(plan, self, stream, scratch, outputs)


@dataclass
class LengthHistogram(Operation):
    """Exported programs store the names of these fields.

    Attributes:
        type_numbers, query_type_numbers: from 0 to `num_types - 1`.
        max_count: the largest integer of the caller's framework.
    """

    bins: Any = None
    num_types: Any = None
    type_numbers: Array = None
    query_type_numbers: Array = None
    max_count: int = 2**62

    name = "histogram"
    array_names = histogram.ARRAYS
    has_system_axis = False

    def has_own_arrays(self) -> bool:
        return self.type_numbers is not None

    def binning(self, request: Request) -> Binning:
        types, query_types = [
            np.zeros(each.shape, each.dtype) if isinstance(each, DeviceArray) else each
            for each in (self.type_numbers, self.query_type_numbers)
        ]
        return read_binning(request, self.bins, self.num_types, types, query_types, self.max_count)

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        by_type = () if self.type_numbers is None else (self.num_types, self.num_types)
        return {
            "edges": ((self.bins + 1,), "real"),
            "counts": ((*by_type, self.bins), "index"),
            "_ideal": ((*by_type, 1), "real"),
            "_intact": ((1,), "bool"),
        }

    def checked_extents(self) -> list[Extents]:
        request, _ = read_stand_ins(self)
        self.binning(request)
        return [extents_of(request, 0)]

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> dict[str, Array]:
        return outputs[0]

    def host_outputs(self) -> Outputs:
        request, _ = self.read()
        arrays = cpu_backend().count_lengths(request, self.binning(request))
        shapes = self.output_shapes(0, extents_of(request, 0))
        return [{name: arrays[name].reshape(shape) for name, (shape, _) in shapes.items()}]

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        stand_ins.checked_extents()
        return super().failed_outputs(stand_ins)

    def plan_launches(self) -> Any:
        return cuda_backend().HistogramPlan(self, self.binning)

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        arrays = {"types": self.type_numbers, "query_types": self.query_type_numbers}
        cuda_backend().count_lengths(
            plan, self, stream, scratch, arrays | dict(allocate(0, 0).items())
        )
