"""A call's inputs as the caller gave them, and the way from those to a checked `Request`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ..._arrays.scalars import as_switch
from ..core.verlet_state import VerletState, as_float64
from .layout import EXACT_LIST, Layout, by_cutoff, read_layouts
from .options import LAYOUT_NAMES, Arguments
from .request import Request

Inputs = dict[str, Any]


@dataclass
class Call:
    """The arrays may be those of any framework, on any device, or stand-ins under a trace.

    Attributes:
        verlet_state: the candidates of a Verlet list, if only those are to be tested. Or just
            its "cells", for a fresh search in those.
    """

    arguments: Arguments
    verlet_state: VerletState | None = None

    matrix: ClassVar[bool] = False  # whether the sizes and `out` are those of a matrix

    @property
    def positions(self) -> Any:
        return self.arguments["positions"]

    @property
    def check(self) -> bool:
        return as_switch("check", self.arguments.get("check", True))

    @property
    def candidates(self) -> VerletState | None:
        state = self.verlet_state
        return state if state is not None and "entries" in state else None

    @property
    def cell(self) -> Any:
        """If the arguments name none, a Verlet list supplies the cell of its last update."""
        if self.verlet_state is None or "cell" in self.arguments:
            return self.arguments.get("cell")
        return as_float64(self.verlet_state["cells"])

    def layout_arguments(self) -> list[tuple[Any, Any, Any]]:
        """The size, the segments and the `out` of each cutoff."""
        arguments, cutoff = self.arguments, self.arguments["cutoff"]
        size = arguments.get("width" if self.matrix else "capacity")
        count = len(cutoff) if isinstance(cutoff, tuple) else None
        return by_cutoff(count, self.matrix, size, arguments.get("segments"), arguments.get("out"))

    def read(self, has_values: bool = True) -> tuple[Request, list[Layout]]:
        """Check a call of host arrays. `has_values` is false if some are stand-ins."""
        arguments = self.arguments
        if self.verlet_state is not None:
            arguments = arguments | {"cell": self.cell}
        request = Request(arguments, self.candidates, has_values)
        if not self.matrix and LAYOUT_NAMES.isdisjoint(arguments):
            return request, [EXACT_LIST] * len(request.cutoffs)
        return request, read_layouts(request, self.matrix, arguments, has_values)

    # A binding converts every input alike, so it sees them as one mapping from names to values.
    # `__match_args__` names a dataclass's fields, and leaves out those that are keyword-only.
    def inputs(self) -> Inputs:
        """The arguments and the other fields by name, with the positions first."""
        inputs = dict(self.arguments)
        for name in self.__match_args__[1:]:
            value = getattr(self, name)
            if value is not None:
                inputs[name] = value
        return inputs

    @classmethod
    def from_inputs(cls, inputs: Any) -> Self:
        """The reverse of `inputs`. It changes and keeps the mapping, so pass a new one."""
        fields = {}
        for name in cls.__match_args__[1:]:
            if name in inputs:
                fields[name] = inputs.pop(name)
        return cls(inputs, **fields)

    def map_inputs(self, convert: Callable[[str, Any], Any]) -> Self:
        """A call of the same kind, with `convert(name, value)` for each input."""
        return self.from_inputs({name: convert(name, v) for name, v in self.inputs().items()})
