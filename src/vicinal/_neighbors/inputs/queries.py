"""A second set of points, whose rows are searched among the atoms.

A search treats the queries as further atoms that are nobody's neighbor. Query `q` is atom `N + q`,
so the rows are targets, and the layouts and the derivatives need no case of their own.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._arrays.host import as_integers
from ...errors import InputError
from . import messages
from .batch import MAX_ATOMS, Batch, check_labels, check_offsets, read_points

QUERY_NAMES = frozenset(("queries", "query_ptr", "query_idx"))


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
                f"query_ptr describes {len(offsets) - 1} systems, but the positions {num_systems}"
            )
        return np.arange(num_systems).repeat(np.diff(offsets))
    if num_systems != 1:
        raise InputError(
            f"the positions hold {num_systems} systems, and each query must belong to one",
            "pass query_ptr or query_idx",
        )
    return np.broadcast_to(0, count)
