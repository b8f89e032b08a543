"""The `cell` and `pbc` of a job, which replace those of every structure that it reads."""

from typing import Any

import numpy as np

from ..._arrays.quantities import in_unit
from ..._arrays.units import ANGSTROM
from ...errors import InputError, _quoted
from ..readers.frames import Frame


def read_override(cell: Any, pbc: Any) -> dict[str, Any]:
    """The settings for these arguments. One that is not given is left out, as in older datasets."""
    settings = {}
    if cell is not None:
        settings["cell"] = _read_cell(in_unit("cell", cell, ANGSTROM)).tolist()
    if pbc is not None:
        flags = np.asarray(pbc, object)
        if flags.shape not in ((), (3,)) or not all(flag in (0, 1) for flag in flags.flat):
            raise InputError(f"pbc must be one bool or three, got {_quoted(pbc)}")
        settings["pbc"] = np.broadcast_to(flags.astype(bool), 3).tolist()
    return settings


def _read_cell(cell: Any) -> np.ndarray:
    from ase.cell import Cell

    try:
        values = np.array(cell, np.float64)
        is_negative = values.ndim == 1 and (values < 0).any()
        is_reflex = values.shape == (6,) and (values[3:] >= 180).any()
        if values.shape in ((3,), (6,), (3, 3)) and not (is_negative or is_reflex):
            with np.errstate(all="ignore"):
                vectors = np.asarray(Cell.new(values).array)
            if np.isfinite(vectors).all() and vectors.any():
                return vectors
    except (TypeError, ValueError, AssertionError):  # ASE asserts that the angles can be met.
        pass
    raise InputError(
        f"{_quoted(cell)} is no cell",
        "give 3 lengths, 3 lengths and 3 angles in degrees, or 3 vectors",
    )


def apply_override(frame: Frame, settings: dict[str, Any]) -> None:
    """The atoms stay where they are. A cell makes a structure periodic if it was not at all."""
    if "cell" in settings:
        frame.cell = np.array(settings["cell"])
        frame.pbc = frame.pbc if frame.pbc.any() else np.ones(3, bool)
    if "pbc" in settings:
        frame.pbc = np.array(settings["pbc"])
