"""A kernel's parameters as an array of 64-bit words, so that a launch converts nothing."""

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
def word_indices(kind: Any) -> dict[str, int]:
    return {name: index for index, (name, _) in enumerate(word_names(kind))}


@functools.cache
def pointed_dtype(kind: Any, name: str) -> np.dtype:
    """The dtype of the elements that a record's pointer refers to."""
    element: type = get_args(dict(word_names(kind))[name])[0]
    return np.dtype(element)


class Parameters:
    """The values of a kernel's record. A launch copies them, so they may be changed afterwards."""

    def __init__(self, kind: Any) -> None:
        self.kind, self._word_indices = kind, word_indices(kind)
        self.words = np.zeros(len(self._word_indices), np.int64)
        # These views read and write one word several times as fast as NumPy does.
        self.integers: Any = self.words.data
        self._floats: Any = self.words.view(np.float64).data
        first = self.words.__array_interface__["data"][0]
        self._table = np.arange(first, first + self.words.nbytes, 8)
        # `cuLaunchKernel` takes a pointer to a table with the address of each parameter.
        self.address_table: int = self._table.__array_interface__["data"][0]

    def __contains__(self, name: str) -> bool:
        return name in self._word_indices

    def __getitem__(self, name: str) -> int:
        return self.integers[self._word_indices[name]]  # type: ignore[no-any-return]

    def __setitem__(self, name: str, value: float) -> None:
        """The value's type decides its bits: pass a float for a float field, else an integer."""
        if type(value) is int:
            self.integers[self._word_indices[name]] = value
        else:
            words = self._floats if isinstance(value, float) else self.words
            words[self._word_indices[name]] = value

    def set_record(self, name: str, values: tuple[int, ...]) -> None:
        """Set all words of a nested record, which must have no float fields."""
        first = next(
            index for word, index in self._word_indices.items() if word.startswith(f"{name}.")
        )
        self.words[first : first + len(values)] = values

    def set(self, **values: float) -> "Parameters":
        for name, value in values.items():
            self[name] = value
        return self
