"""A kernel's parameters as 64-bit words, which cost no conversion when it is launched."""

import functools
from typing import Any, get_args, get_origin

import numpy as np

from .intrinsics import Pointer


@functools.cache
def word_names(kind: Any, path: str = "") -> tuple[tuple[str, Any], ...]:
    """The dotted name and the annotation of each number and pointer in a nested record."""
    if get_origin(kind) is tuple:
        return tuple((f"{path}.{k}", each) for k, each in enumerate(get_args(kind)))
    if get_origin(kind) is Pointer or not issubclass(kind, tuple):
        return ((path, kind),)
    return tuple(
        word
        for name, field in kind.__annotations__.items()
        for word in word_names(field, f"{path}.{name}" if path else name)
    )


@functools.cache
def _places(kind: Any) -> dict[str, int]:
    return {name: place for place, (name, _) in enumerate(word_names(kind))}


@functools.cache
def pointed_dtype(kind: Any, name: str) -> np.dtype:
    element: type = get_args(dict(word_names(kind))[name])[0]
    return np.dtype(element)


class Parameters:
    """The value of a record. The driver copies it at a launch, so it may change afterwards."""

    def __init__(self, kind: Any, words: np.ndarray | None = None) -> None:
        self.kind, self._places = kind, _places(kind)
        self.words = np.zeros(len(self._places), np.int64) if words is None else words
        first = self.words.__array_interface__["data"][0]
        self._table = np.arange(first, first + self.words.nbytes, 8)
        # Where the addresses of the words lie, as `cuLaunchKernel` wants them.
        self.address_table: int = self._table.__array_interface__["data"][0]

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> int:
        return int(self.words[self._places[name]])

    def __setitem__(self, name: str, value: float) -> None:
        """A float field needs a float, and any other an integer."""
        words = self.words.view(np.float64) if isinstance(value, float) else self.words
        words[self._places[name]] = value

    def set_record(self, name: str, values: tuple[int, ...]) -> None:
        """All words of a nested record that has no floats."""
        first = next(place for word, place in self._places.items() if word.startswith(f"{name}."))
        self.words[first : first + len(values)] = values

    def set(self, **values: float) -> "Parameters":
        for name, value in values.items():
            self[name] = value
        return self
