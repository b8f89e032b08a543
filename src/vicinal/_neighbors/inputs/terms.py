"""`TypeParams`, and the one form that it and the `params` of a sum have on their way to a backend.

In that form each array is a number array, so every framework and device can hold it.
"""

from __future__ import annotations  # so that `help` shows "ArrayLike", and not what it stands for

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays.detection import framework_of
from ..._arrays.host import is_foreign
from ..._arrays.quantities import in_unit
from ...errors import InputError, _quoted
from .type_cutoffs import numbered, read_types


@dataclass(frozen=True, eq=False)
class TypeParams:
    """Parameters for each pair of atom types, as the `params` of a potential or of a `pair_fn`.

    The function gets the pair's row as both `params_i` and `params_j`, so the mixing rules of
    `vicinal.potentials` leave it as it is.

    Attributes:
        types: an integer or a string for each atom.
        params: such as `{("A", "B"): (1.5, 0.8)}`; an entry serves both orders of its types. Every
            pair of the types that the atoms have needs one. It may name other types too.
        query_types: with `queries`, the type of each of them, or one type for all. Only the pairs
            of a query's type and an atom's then need an entry.

    Examples:
        The Kob-Andersen mixture:

        >>> import vicinal
        >>> table = {("A", "A"): (1.0, 1.0), ("A", "B"): (1.5, 0.8), ("B", "B"): (0.5, 0.88)}
        >>> params = vicinal.TypeParams(["A", "B"], table)
        >>> dimer = [[0, 0, 0], [0.9, 0, 0]]
        >>> vicinal.potentials.lennard_jones(dimer, 2.5, params=params).energy.round(2).tolist()
        [-1.49]
    """

    types: ArrayLike
    params: Mapping[tuple[Any, Any], Any]
    query_types: ArrayLike | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.params, Mapping) and len(self.params) > 0):
            raise InputError(
                "TypeParams needs a dict such as {('A', 'B'): (1.5, 0.8)}, "
                f"got {_quoted(self.params)}"
            )
        # Names are numbered now, since `torch.compile` cannot look into an array of strings.
        key = next(iter(self.params))
        has_names = isinstance(key, tuple) and len(key) > 0 and isinstance(key[0], str)
        object.__setattr__(self, "_numbering", self._number_names() if has_names else None)

    def __reduce__(self) -> Any:
        return type(self), (self.types, self.params, self.query_types)

    def _number_names(self) -> tuple[Any, ...]:
        """What the types were, their distinct names, and the numbers of the atoms and queries."""
        names: tuple[Any, ...] = (0,)
        if not (is_foreign(self.types) or is_foreign(self.query_types)):
            names, of_atoms, of_queries = numbered(self.types, self.query_types)
        if len(names) > 0 and not isinstance(names[0], str):
            raise InputError("the keys of TypeParams hold strings, so its types must be strings")
        seen = [_content(self.types, True), _content(self.query_types, True)]
        if of_queries is not None and not isinstance(of_queries, int):
            of_queries = np.asarray(of_queries)
        return seen, names, np.asarray(of_atoms), of_queries

    def _term(self, unit: str | None, is_recording: bool) -> TypedTerm:
        entries, numbering = dict(self.params), self._numbering  # type: ignore[attr-defined]
        if unit is not None:
            entries = {key: in_unit("params", row, unit) for key, row in entries.items()}
        if numbering is None:
            return TypedTerm(self.types, self.query_types, entries, None)
        if not is_recording and numbering[0] != [_content(self.types), _content(self.query_types)]:
            numbering = self._number_names()  # the caller has changed them in place
            object.__setattr__(self, "_numbering", numbering)
        return TypedTerm(numbering[2], numbering[3], entries, numbering[1])


def _content(types: Any, copies: bool = False) -> Any:
    """Something that compares equal for equal types, far faster than they can be numbered."""
    if types is None or isinstance(types, str):
        return types
    if isinstance(types, (list, tuple)) and len(types) > 0 and isinstance(types[0], str):
        return list(types) if copies and isinstance(types, list) else types
    array = read_types(types)
    return array.dtype, array.shape, array.tobytes()


@dataclass(frozen=True, eq=False)
class TypedTerm:
    """A `TypeParams` whose types are integers. If there are `names`, they are places in those."""

    types: Any
    query_types: Any
    entries: dict[tuple[Any, Any], Any]
    names: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class TermParams:
    """For each term of a sum, or for a lone function: a `TypedTerm`, a table, or `None`."""

    terms: tuple[Any, ...]

    def mapped(self, table: Callable[[Any], Any], typed: Callable[[Any], Any]) -> TermParams:
        """With one of these functions applied to each term that is not `None`."""
        terms = [
            term if term is None else typed(term) if isinstance(term, TypedTerm) else table(term)
            for term in self.terms
        ]
        return TermParams(tuple(terms))


def are_terms(pair_fn: Any, params: Any) -> bool:
    """Whether `params` needs `as_terms`, and is not one plain table."""
    if params is None or isinstance(params, TermParams):
        return False
    if isinstance(params, TypeParams) or getattr(pair_fn, "_terms", None) is not None:
        return True
    is_sequence = isinstance(params, (tuple, list)) and len(params) > 0
    if is_sequence and (isinstance(params[0], TypeParams) or isinstance(params[-1], TypeParams)):
        raise InputError(
            "params holds a TypeParams in a sequence, but the function is not a sum of potentials",
            "pass the TypeParams itself",
        )
    return False


def as_terms(pair_fn: Any, params: Any, positions: Any, unit: str | None) -> TermParams:
    """Lengths with a unit in a `TypeParams` are converted to `unit`."""
    functions = getattr(pair_fn, "_terms", None)
    if functions is None:
        params = (params,)
    elif not isinstance(params, (tuple, list)) or len(params) != len(functions):
        is_sequence = isinstance(params, (tuple, list))
        got = f"{len(params)}" if is_sequence else f"a {type(params).__name__}"
        raise InputError(
            f"the params of a sum must be a tuple with one item for each of its {len(functions)} "
            f"terms, got {got}",
            "pass None for a term that has none",
        )
    framework = framework_of(positions)
    is_recording = framework is not None and framework.is_recording()
    terms = [
        each._term(unit, is_recording) if isinstance(each, TypeParams) else each for each in params
    ]
    return TermParams(tuple(terms))


# A Verlet list keeps arrays and constants apart, each by a name.
TERM_ARRAY = "term_array_"


def flatten_terms(options: dict[str, Any]) -> None:
    """Replace `params` by an option for each of its arrays, and `terms` for all else."""
    constants = []
    for index, term in enumerate(options.pop("params").terms):
        is_typed = isinstance(term, TypedTerm)
        constants.append((list(term.entries.items()), term.names) if is_typed else None)
        if is_typed and term.query_types is not None:
            raise InputError("query_types is given, but a Verlet list takes no queries")
        if term is not None:
            options[f"{TERM_ARRAY}{index}"] = term.types if is_typed else term
    options["terms"] = constants


def restore_terms(options: dict[str, Any]) -> None:
    """The reverse of `flatten_terms`."""
    terms = []
    for index, typed in enumerate(options.pop("terms")):
        array = options.pop(f"{TERM_ARRAY}{index}", None)
        terms.append(array if typed is None else TypedTerm(array, None, dict(typed[0]), typed[1]))
    options["params"] = TermParams(tuple(terms))
