"""A second set of points, whose rows are searched among the atoms.

A search treats the queries as further atoms that are nobody's neighbor. Query `q` is atom `N + q`,
so the rows are targets, and the layouts and the derivatives need no case of their own.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._arrays.detection import framework_of, in_framework
from ..._arrays.host import as_integers, is_foreign
from ...errors import InputError
from . import messages
from .batch import MAX_ATOMS, Batch, check_labels, check_offsets, holds_atoms, read_points
from .structures import holds_systems

QUERY_NAMES = frozenset(("queries", "query_ptr", "query_idx"))


def with_query_array(arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, with the positions and the queries in one framework and of one dtype.

    That is float32 only if both are, and the framework's conversion keeps the derivatives.
    """
    positions, given = arguments["positions"], arguments["queries"]
    if not is_foreign(given) and (holds_systems(given) or holds_atoms(given)):
        raise InputError(
            "queries must be an array of points, not a structure", "pass its positions"
        )
    framework = framework_of(positions)
    if framework is None:
        return arguments
    xp, queries = framework.xp, in_framework(framework, "queries", given, positions)
    if queries.ndim == 1 and queries.shape[0] == 0:
        queries = xp.reshape(queries, (0, 3))
    both = {"positions": positions, "queries": queries}
    is_double = xp.float64 in (positions.dtype, queries.dtype)
    for name, points in both.items():
        if points.ndim not in (2, 3) or points.shape[-1] != 3:
            raise messages.points_shape(name, tuple(points.shape))
    for name, points in (("positions", positions), ("queries", queries)):
        if positions.dtype != queries.dtype and (
            points.dtype == xp.float32 or xp.isdtype(points.dtype, "integral")
        ):
            both[name] = xp.astype(points, xp.float64 if is_double else framework.real_dtype())
    if not (is_foreign(given) or framework.real_dtype() == xp.float64 or is_double):
        _warn_if_rounded(np.asarray(given), framework.name)
    return arguments | both


def _warn_if_rounded(queries: np.ndarray, framework_name: str) -> None:
    with np.errstate(over="ignore"):
        if not np.array_equal(queries.astype(np.float32), queries, equal_nan=True):
            warnings.warn(
                f"queries is rounded to float32, as {framework_name} uses no float64 here; "
                "pass it as float32, or enable float64",
                stacklevel=1,
            )


def with_queries(batch: Batch, arguments: Mapping[str, Any]) -> Batch:
    """The batch in which each system's queries follow its atoms."""
    if "queries" not in arguments:
        name = "query_ptr" if "query_ptr" in arguments else "query_idx"
        raise InputError(f"{name} gives the systems of the queries, but queries is not given")
    queries, atoms = read_points("queries", arguments["queries"]), len(batch.positions)
    if atoms + len(queries) > MAX_ATOMS:
        raise InputError(
            f"{atoms} atoms and {len(queries)} queries are too many for int32 indices",
            "split the queries",
        )
    systems = _query_systems(arguments, len(queries), batch.num_systems)
    points = np.concatenate([batch.positions, queries])
    if batch.offsets is None:
        return replace(batch, positions=points, first_query=atoms, query_begins=np.array([atoms]))

    query_counts = np.bincount(systems, minlength=batch.num_systems)
    earlier_queries = np.concatenate([[0], query_counts.cumsum()])
    atom_places = np.arange(atoms) + earlier_queries[:-1].repeat(batch.sizes())
    places = np.arange(len(queries)) + batch.offsets[1:].repeat(query_counts)
    query_places = np.empty_like(places)
    query_places[np.argsort(systems, kind="stable")] = places
    grouped_points = np.empty_like(points)
    grouped_points[atom_places], grouped_points[query_places] = batch.positions, queries
    if batch.grouped_indices is not None:
        atom_places = atom_places[batch.grouped_indices]
    grouped_indices = np.concatenate([atom_places, query_places])
    original_indices = np.empty_like(grouped_indices)
    original_indices[grouped_indices] = np.arange(len(points))
    return replace(
        batch,
        positions=grouped_points,
        offsets=batch.offsets + earlier_queries,
        original_indices=original_indices,
        grouped_indices=grouped_indices,
        first_query=atoms,
        query_begins=batch.offsets[1:] + earlier_queries[:-1],
    )


def _query_systems(arguments: Mapping[str, Any], count: int, num_systems: int) -> Any:
    """The system of each query."""
    if "query_idx" in arguments:
        if "query_ptr" in arguments:
            raise InputError("query_ptr and query_idx both describe the queries", "pass only one")
        systems = as_integers("query_idx", arguments["query_idx"])
        check_labels(systems, count, num_systems, messages.QUERIES)
        return systems
    if "query_ptr" in arguments:
        offsets = as_integers("query_ptr", arguments["query_ptr"])
        check_offsets(offsets, count, messages.QUERIES)
        if len(offsets) - 1 != num_systems:
            raise InputError(
                f"query_ptr describes {len(offsets) - 1} systems, but the positions "
                f"hold {num_systems}"
            )
        return np.arange(num_systems).repeat(np.diff(offsets))
    if num_systems != 1:
        raise InputError(
            f"the positions hold {num_systems} systems, and each query must belong to one",
            "pass query_ptr or query_idx",
        )
    return np.broadcast_to(0, count)
