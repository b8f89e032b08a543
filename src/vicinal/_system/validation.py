"""`validate`."""

from typing import Any

import numpy as np

from .._arrays import units
from .._arrays.scalars import as_count, as_length, as_switch
from .._neighbors.batch import holds_atoms
from .._neighbors.structures import holds_systems, is_atoms, parts_of, refuse_own_parts, unit_of
from ..errors import InputError
from .forms import read_form
from .lists import Comparison, form_problems, read_list
from .overlaps import find_overlaps
from .problems import Problem, Severity, not_checked
from .values import Values

_OVERLAP = 0.5  # Å; the bond of H₂ is 0.74


def validate(
    types: Any,
    positions: Any = None,
    cell: Any = None,
    pbc: Any = None,
    length_unit: str | None = None,
    *,
    batch_ptr: Any = None,
    batch_idx: Any = None,
    overlap: bool | float = True,
    neighbors: Any = None,
    cutoff: Any = None,
    half: bool = False,
    limit: int | None = 10_000,
) -> list[Problem]:
    """Every problem of a system or a batch, the errors first. It is empty if there is none.

    Args:
        types: as for `System`, and so are the next six. Or a `System`, an `ase.Atoms`, or a list
            of them, which bring all of those.
        overlap: warn of atoms closer than this, in the system's unit. `True` is 0.5 Å, and `False`
            leaves out this check, which costs a search.
        neighbors: a list to check against the system: `(i, j, shifts, vectors, distances)`, of
            which the last three may be left out or `None`; a mapping with these names; or a result
            of vicinal.
        cutoff: the one that `neighbors` should have: a length, `Radii` or `TypeCutoffs`.
        half: whether `neighbors` should have each pair once, in either direction.
        limit: the most problems to list of one kind; one more then counts the others.

    Raises:
        InputError: an option cannot be used. What is wrong with the system is never raised.
    """
    open_axes: Severity = "error"
    arrays = {"cell": cell, "pbc": pbc, "batch_ptr": batch_ptr, "batch_idx": batch_idx}
    if holds_systems(types) or holds_atoms(types):
        refuse_own_parts(arrays, "Systems or ase.Atoms")
        if positions is not None or length_unit is not None:
            raise InputError("a System or an ase.Atoms brings its positions and its length_unit")
        arrays, length_unit = parts_of(types), unit_of(types)
        if any(map(is_atoms, types if isinstance(types, list | tuple) else [types])):
            open_axes = "warning"
    elif positions is None:
        if not (isinstance(types, list | tuple) and not types):
            raise InputError("validate takes types and positions, or a System or an ase.Atoms")
        arrays |= {"types": types, "positions": np.empty((0, 3))}
    else:
        arrays |= {"types": types, "positions": positions}
    unit = units.ANGSTROM if length_unit is None else length_unit
    limit = None if limit is None else as_count("limit", limit, least=1, most=2**62)
    if (neighbors is None) != (cutoff is None) or isinstance(cutoff, tuple):
        raise InputError("to check a list, pass it as neighbors= and its one cutoff as cutoff=")
    given, half = None if neighbors is None else read_list(neighbors), as_switch("half", half)

    problems, values = check_arrays(arrays, unit, overlap, open_axes, limit)
    if given is not None:
        faults = form_problems(given)
        if values.is_whole and not (faults or values.bad_atoms.size or values.bad_cells):
            problems += Comparison(values, given).run(cutoff, half)
        else:
            why = "the list or the system is unusable"
            problems += [*faults, not_checked("the pairs were", why, "mend that first")]
    return sorted(problems, key=lambda problem: problem.severity != "error")


def check_arrays(
    arrays: dict[str, Any],
    unit: str,
    overlap: Any,
    open_axes: Severity,
    limit: int | None,
    apart: bool = False,
) -> tuple[list[Problem], Values]:
    """With `apart`, messages speak of each system as if it were alone."""
    to_angstrom = units.factor(unit, units.ANGSTROM)
    if isinstance(overlap, bool | np.bool_):
        overlap = _OVERLAP / to_angstrom * bool(overlap)
    overlap, form = as_length("overlap", overlap, zero_allowed=True), read_form(**arrays)
    values = Values(form, limit, apart).check(to_angstrom, open_axes)
    problems = form.problems + values.problems
    if overlap and values.is_whole:
        problems += find_overlaps(values, overlap, unit)
    elif overlap and not any(problem.code == "not_checked" for problem in problems):
        problems.append(not_checked("overlaps were", "the batch is unusable", "mend that first"))
    return problems, values
