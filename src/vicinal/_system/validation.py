"""`validate`, which runs the checks in order: shapes, values, overlaps, and a neighbor list."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import units
from .._arrays.framework import Array
from .._arrays.scalars import as_count, as_length, as_switch
from .._neighbors.inputs.batch import holds_atoms
from .._neighbors.inputs.lengths import plain_length
from .._neighbors.inputs.structures import (
    holds_systems,
    is_atoms,
    parts_of,
    refuse_own_parts,
    unit_of,
)
from ..errors import InputError
from .checks.neighbor_lists import ListComparison, check_list_shapes, read_list
from .checks.overlaps import find_overlaps
from .checks.shapes import check_shapes, read_lengths
from .checks.values import ValueCheck
from .problems import Problem, Severity, not_checked

_DEFAULT_OVERLAP = 0.5  # In Å. The bond of H₂ is 0.74 Å long, so no real bond is reported.


def validate(
    types: Any,
    positions: Array = None,
    cell: Array = None,
    pbc: Array = None,
    length_unit: str | None = None,
    *,
    batch_ptr: Array = None,
    batch_idx: Array = None,
    overlap: bool | float = True,
    neighbors: Any = None,
    cutoff: Any = None,
    half: bool = False,
    limit: int | None = 10_000,
) -> list[Problem]:
    """Find every problem of a structure or a batch, and optionally of a neighbor list for it.

    A faulty structure raises nothing here, so use this to screen data before training or a
    simulation. For whole files, use `vicinal.datasets.validate`.

    Args:
        types: `(N,)` integers. This and the next six arguments are those of `System`. Instead of
            all seven, you may pass a `System`, an `ase.Atoms`, a `Structure` or a `Molecule` of
            pymatgen with ordered sites, or a list of them.
        overlap: warn of atoms that are closer than this length, in the system's unit. `True`
            means 0.5 Å; raise it if the structures have no hydrogen. This check costs a neighbor
            search, and `False` leaves it out.
        neighbors: a neighbor list to check against the system. Pass `(i, j, shifts, vectors,
            distances)`, where the last three may be left out or `None`; or a mapping with these
            names; or a result of vicinal. The pairs may be in any order. Remove padding first.
        cutoff: the cutoff that `neighbors` was made with: a length, `Radii`, `TypeCutoffs` or
            `SystemCutoffs`.
        half: whether `neighbors` should hold each pair only once, in either direction.
        limit: the most problems of one kind to list. One more problem then counts the rest.
            `None` lists them all.

    Returns:
        The problems, with the errors before the warnings. The list is empty if all is well.

    Raises:
        InputError: an option cannot be used. A problem of the system itself is never raised.

    Examples:
        >>> import vicinal
        >>> positions = [[0.0, 0.0, 0.0], [0.0, 0.0, 0.1], [float("nan"), 0.0, 0.0]]
        >>> [(p.severity, p.code, p.atom) for p in vicinal.validate([8, 1, 1], positions)]
        [('error', 'not_finite', 2), ('warning', 'overlap', 0)]

        Check a list that another program made. This one has the pair (0, 1), but not (1, 0):

        >>> dimer = vicinal.System([1, 1], [[0.0, 0.0, 0.0], [0.0, 0.0, 0.74]])
        >>> [p.code for p in vicinal.validate(dimer, neighbors=([0], [1]), cutoff=1.0)]
        ['missing_reverse']
        >>> vicinal.validate(dimer, neighbors=([0], [1]), cutoff=1.0, half=True)
        []
    """
    open_axis_severity: Severity = "error"
    arrays = {"cell": cell, "pbc": pbc, "batch_ptr": batch_ptr, "batch_idx": batch_idx}
    if holds_systems(types) or holds_atoms(types):
        refuse_own_parts(arrays, "Systems or ase.Atoms")
        if positions is not None or length_unit is not None:
            raise InputError("a System or an ase.Atoms brings its positions and its length_unit")
        arrays, length_unit = parts_of(types), unit_of(types)
        if any(map(is_atoms, types if isinstance(types, list | tuple) else [types])):
            open_axis_severity = "warning"  # ASE's slabs usually have a vector on the open axis.
    elif positions is None:
        if not (isinstance(types, list | tuple) and not types):
            raise InputError("validate takes types and positions, or a System or an ase.Atoms")
        arrays |= {"types": types, "positions": np.empty((0, 3))}
    else:
        arrays |= {"types": types, "positions": positions}
    unit, arrays["positions"], arrays["cell"] = read_lengths(
        length_unit, arrays["positions"], arrays["cell"]
    )
    overlap, cutoff = plain_length("overlap", overlap, unit), plain_length("cutoff", cutoff, unit)
    limit = None if limit is None else as_count("limit", limit, least=1, most=2**62)
    if (neighbors is None) != (cutoff is None) or isinstance(cutoff, tuple):
        raise InputError("to check a list, pass it as neighbors= and its one cutoff as cutoff=")
    given_list = None if neighbors is None else read_list(neighbors)
    half = as_switch("half", half)

    problems, values = check_arrays(arrays, unit, overlap, open_axis_severity, limit)
    if given_list is not None:
        list_problems = check_list_shapes(given_list)
        is_faulty = list_problems or values.non_finite_atoms.size or values.unusable_cells
        if values.can_search and not is_faulty:
            problems += ListComparison(values, given_list).run(cutoff, half)
        else:
            why = "the list or the system is unusable"
            problems += [*list_problems, not_checked("the pairs were", why, "mend that first")]
    return sorted(problems, key=lambda problem: problem.severity != "error")


def check_arrays(
    arrays: dict[str, Any],
    unit: str,
    overlap: Any,
    open_axis_severity: Severity,
    limit: int | None,
    hide_batch: bool = False,
) -> tuple[list[Problem], ValueCheck]:
    """Check the shapes, the values and the overlaps of the arrays of a `System`.

    With `hide_batch`, each message describes its system as if that had been checked alone.
    """
    to_angstrom = units.factor(unit, units.ANGSTROM)
    if isinstance(overlap, bool | np.bool_):
        overlap = _DEFAULT_OVERLAP / to_angstrom * bool(overlap)
    overlap = as_length("overlap", overlap, zero_allowed=True)
    usable = check_shapes(**arrays)
    values = ValueCheck(usable, limit, hide_batch).run(to_angstrom, open_axis_severity)
    problems = usable.problems + values.problems
    if overlap and values.can_search:
        problems += find_overlaps(values, overlap, unit)
    elif overlap and not any(problem.code == "not_checked" for problem in problems):
        problems.append(not_checked("overlaps were", "the batch is unusable", "mend that first"))
    return problems, values
