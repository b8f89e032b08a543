"""Reading `params` into the tables from which the kernels make each atom's row.

That row holds the columns of the terms with a `TypeParams`, then those of the terms with one row
for all atoms, and then those with a row for each.
"""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.host import as_floats, as_integers
from ..._runtime import memory
from ...errors import InputError, _quoted
from .batch import Batch
from .cutoffs import per_atom
from .pair_functions import check_pair_fn
from .terms import TermParams, TypedTerm
from .type_cutoffs import number_types, read_query_types

_MAX_COLUMNS = 64
_MISSING_SHOWN = 5
_NO_COLUMNS = np.empty((1, 0))
_NUMBERS = frozenset((float, int))
BY_PAIR, SHARED, BY_ATOM = range(3)  # the kinds of term, in the order of their columns

Rows = dict[tuple[int, int], tuple[float, ...]]


class PairParams(NamedTuple):
    """The first columns of both atoms' rows are `table[types[i], types[j]]`."""

    types: np.ndarray  # (N,) numbered from 0, for atoms grouped by system
    table: np.ndarray  # (K, K, P), symmetric


class Columns(NamedTuple):
    """Where one term's numbers lie in the row."""

    kind: int
    begin: int
    end: int


class Parameters(NamedTuple):
    pair_fn: Any  # which takes the whole row
    params: np.ndarray  # the atom's own columns: (N, C) grouped by system, or (1, C) for all
    pair_params: PairParams | None = None
    term_columns: tuple[Columns, ...] = ()


def read_params(pair_fn: Any, params: Any, batch: Batch, has_values: bool) -> Parameters:
    """`has_values` is false if the arrays are stand-ins."""
    check_pair_fn(pair_fn)
    if not isinstance(params, TermParams):
        if pair_fn._terms is None:
            table = _read_table("params", params, batch)
            _check_width(table.shape[1])
            return Parameters(pair_fn._current(), table)
        params = TermParams((None,) * len(pair_fn._terms))

    parts: tuple[list[Any], ...] = [], [], []
    shapes = []
    for index, term in enumerate(params.terms):
        if isinstance(term, TypedTerm):
            part: Any = _read_typed(term, batch, has_values)
            kind, width = BY_PAIR, part.table.shape[2]
        else:
            part = _read_table(f"params[{index}]", term, batch, takes_column=True)
            kind, width = SHARED if len(part) == 1 else BY_ATOM, part.shape[1]
        shapes.append((kind, width))
        if width:
            parts[kind].append(part)
    columns = _lay_out(shapes)
    return Parameters(pair_fn._for_columns(columns), *_joined(*parts), columns)


def _check_width(columns: int) -> None:
    if columns > _MAX_COLUMNS:
        raise InputError(f"params has {columns} columns, but at most {_MAX_COLUMNS} fit")


def _lay_out(shapes: list[tuple[int, int]]) -> tuple[Columns, ...]:
    """From the kind and the width of each term."""
    columns, end = {}, 0
    for index in sorted(range(len(shapes)), key=lambda index: shapes[index][0]):
        kind, width = shapes[index]
        columns[index], end = Columns(kind, end, end + width), end + width
    _check_width(end)
    return tuple(columns[index] for index in range(len(shapes)))


def _read_table(name: str, given: Any, batch: Batch, takes_column: bool = False) -> np.ndarray:
    table = _NO_COLUMNS if given is None else as_floats(name, given)
    atoms = len(batch.positions)
    if takes_column and table.shape in ((atoms,), (1,)):
        table = table[:, None]
    if table.ndim != 2 or len(table) not in (1, atoms):
        remedy = (
            "for one number per atom, pass params[:, None]" if table.shape == (atoms,) else None
        )
        owners = "atom" if batch.first_query is None else "atom and then per query"
        column = f"({atoms},) or " * takes_column
        raise InputError(
            f"{name} must have shape {column}({atoms}, K), a row per {owners}, or (1, K) for all; "
            f"got {table.shape}",
            remedy,
        )
    is_grouped = batch.original_indices is None or len(table) == 1
    return table if is_grouped else table[batch.original_indices]


def _joined(
    by_pair: list[PairParams], shared: list[np.ndarray], by_atom: list[np.ndarray]
) -> tuple[np.ndarray, PairParams | None]:
    """The terms' parts as one table by atom, and one by pair."""
    pair_params = by_pair[0] if by_pair else None
    for other in by_pair[1:]:
        assert pair_params is not None
        pair_params = _combined(pair_params, other)
    if shared and by_atom:  # a kernel loads these faster from a small table than for each atom
        if pair_params is None:
            pair_params = PairParams(np.zeros(len(by_atom[0]), np.int64), np.empty((1, 1, 0)))
        row, table = np.concatenate(shared, axis=1), pair_params.table
        repeated = np.broadcast_to(row, (*table.shape[:2], row.size))
        pair_params = PairParams(pair_params.types, np.concatenate([table, repeated], axis=2))
    own = by_atom or shared or [_NO_COLUMNS]
    return own[0] if len(own) == 1 else np.concatenate(own, axis=1), pair_params


def _combined(first: PairParams, second: PairParams) -> PairParams:
    """One table, with a type for each combination of the two that occurs."""
    count = len(second.table)
    present, types = number_types(first.types * count + second.types)
    _require_table(len(present), first.table.shape[2] + second.table.shape[2])
    parts = [
        each.table[own[:, None], own]
        for each, own in zip((first, second), np.divmod(present, max(count, 1)), strict=True)
    ]
    return PairParams(types, np.concatenate(parts, axis=2))


def _require_table(types: int, width: int) -> None:
    memory.require(8 * types * types * width, f"a table of params for {types} types")


def _read_typed(term: TypedTerm, batch: Batch, has_values: bool) -> PairParams:
    rows, width = read_rows(term)
    name = "types" if term.names is not None else "types, like the keys of TypeParams,"
    of_atoms = as_integers(name, term.types)
    of_queries = read_query_types(term.query_types, of_atoms)
    present, types = number_types(per_atom("types", of_atoms, of_queries, batch))
    of_rows = of_neighbors = present.tolist()
    if of_queries is not None:
        of_queries = np.broadcast_to(of_queries, len(types) - len(of_atoms))
        of_rows, of_neighbors = (number_types(each)[0].tolist() for each in (of_queries, of_atoms))
    if has_values and (error := missing_rows(rows, term.names, of_rows, of_neighbors)):
        raise error
    return PairParams(types, dense_table(rows, width, present.tolist()))


def read_rows(term: TypedTerm) -> tuple[Rows, int]:
    """The rows by their types' numbers, in both orders, and their length."""
    kind: Any = (int, numbers.Integral) if term.names is None else str
    places = {name: place for place, name in enumerate(term.names or ())}
    rows: Rows = {}
    seen: dict[Any, tuple[float, ...]] = {}
    width = None
    for key, given in term.entries.items():
        is_pair = isinstance(key, tuple) and len(key) == 2
        if not (is_pair and isinstance(key[0], kind) and isinstance(key[1], kind)):
            raise InputError(
                "the keys of TypeParams must all be two strings, or all two integers; "
                f"got {_quoted(key)}"
            )
        (first, second), row = key, _read_row(key, given)
        if width not in (None, len(row)):
            raise InputError(
                f"the rows of TypeParams must have one length, but {key} has {len(row)} numbers "
                f"and an earlier one {width}"
            )
        reverse = seen.get((second, first))
        if reverse is not None and reverse != row and not np.array_equal(reverse, row, True):
            raise InputError(f"TypeParams gives {key} the row {row}, but its reverse {reverse}")
        seen[key], width = row, len(row)
        if term.names is not None:
            if first not in places or second not in places:
                continue
            first, second = places[first], places[second]
        rows[first, second] = rows[second, first] = row
    return rows, width or 0


def _read_row(key: Any, given: Any) -> tuple[float, ...]:
    if type(given) is tuple and _NUMBERS.issuperset(map(type, given)):
        return given
    row = as_floats(f"the row of types {key}", given)
    if row.size != 1 and row.ndim != 1:
        raise InputError(f"the row of types {key} must have one axis, got shape {row.shape}")
    return tuple(row.ravel().tolist())


def dense_table(rows: Rows, width: int, types: Sequence[int]) -> np.ndarray:
    """`(K, K, width)` for these types. A pair with no row gets NaN."""
    _require_table(len(types), width)
    absent = (np.nan,) * width
    table = [rows.get(key, absent) for key in itertools.product(types, types)]
    return np.array(table, np.float64).reshape(len(types), len(types), width)


def missing_rows(
    rows: Rows, names: Sequence[str] | None, of_rows: Sequence[int], of_atoms: Sequence[int]
) -> InputError | None:
    """The error, unless there is a row for each pair of one type from each of the two."""
    missing: dict[tuple[int, ...], None] = {}
    for key in itertools.product(of_rows, of_atoms):
        if key not in rows:
            missing[tuple(sorted(key))] = None
            if len(missing) > _MISSING_SHOWN:
                break
    if not missing:
        return None
    shown = [repr(key if names is None else (names[key[0]], names[key[1]])) for key in missing]
    shown[_MISSING_SHOWN:] = ["and more"] * (len(missing) > _MISSING_SHOWN)
    return InputError(
        f"TypeParams has no row for the types {', '.join(shown)}",
        "add one for each pair of the types that occur",
    )
