"""The atoms and the labels that a neighbor job stores beside its lists, for training."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..._arrays.scalars import as_switch
from ...errors import InputError, _quoted
from ..readers.elements import NO_ELEMENTS
from ..readers.frames import Frame
from ..storage.shards import PROPERTY_COLUMNS

_VOIGT_TO_MATRIX = [0, 5, 4, 5, 1, 3, 4, 3, 2]


def read_stored(atoms: Any, properties: Any) -> dict[str, Any]:
    """The settings for these arguments. One that is not used is left out, as in older datasets."""
    properties = [properties] if isinstance(properties, str) else properties or []
    if isinstance(properties, Iterable) and not isinstance(properties, Mapping):
        properties = {str(name): name for name in properties}
    if not isinstance(properties, Mapping) or not all(
        name in PROPERTY_COLUMNS and isinstance(key, str) for name, key in properties.items()
    ):
        raise InputError(
            f"properties must be some of {', '.join(PROPERTY_COLUMNS)}, got {_quoted(properties)}",
            "for other keys in the files, write {'energy': 'REF_energy'}",
        )
    settings: dict[str, Any] = {"atoms": True} if as_switch("atoms", atoms) or properties else {}
    return settings | ({"properties": dict(sorted(properties.items()))} if properties else {})


def check_frame(frame: Frame, settings: dict[str, Any]) -> None:
    """Raise unless it has all that is to be stored. Its values become flat arrays, by column."""
    if frame.info.get(NO_ELEMENTS):
        raise InputError("it has no elements to store", "use a file that has them")
    found = {}
    for name, key in settings.get("properties", {}).items():
        if frame.values.get(key) is None:
            raise InputError(f"it has no {key}", f"if its {name} has another key, name that")
        values = _as_numbers(key, frame.values[key])
        values = values[_VOIGT_TO_MATRIX] if (name, values.size) == ("stress", 6) else values
        if values.size != (size := {"energy": 1, "forces": 3 * len(frame), "stress": 9}[name]):
            raise InputError(f"its {key} has {values.size} numbers, not {size}")
        if name == "stress":  # ASE keeps only the symmetric part, and so must the fast path.
            values = (values + values.reshape(3, 3).T.ravel()) / 2
        found[name] = values
    frame.values = found


def _as_numbers(key: str, value: Any) -> np.ndarray:
    try:
        numbers = np.asarray(value, np.float64).ravel()
    except (ValueError, TypeError):
        raise InputError(f"its {key} is {_quoted(value)}, not numbers") from None
    if np.asarray(value).dtype == bool:  # ASE reads a bare word in a comment as True.
        raise InputError(f"its {key} is a flag, not numbers", f"in a comment, write {key}=VALUE")
    return numbers


def stored_columns(frames: list[Frame], settings: dict[str, Any]) -> dict[str, Any]:
    """With a row for each frame, as `ShardWriter.add` takes them."""
    ends, steps = np.cumsum([0, *map(len, frames)]), np.arange(len(frames) + 1)
    offsets = {"numbers": ends, "positions": 3 * ends, "cell": 9 * steps, "pbc": 3 * steps}
    columns: dict[str, Any] = {
        name: (own, np.concatenate([getattr(each, name) for each in frames]).ravel())
        for name, own in offsets.items()
    }
    columns["numbers"] = ends, columns["numbers"][1].astype(np.int32)
    for name in settings.get("properties", ()):
        values = np.concatenate([each.values[name] for each in frames])
        columns[name] = (
            values if name == "energy" else (3 * ends if name == "forces" else 9 * steps, values)
        )
    return columns
