"""A call's arguments, checked, in the form that every backend reads."""

import copy
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.scalars import as_count, as_length, as_switch
from ..errors import InputError
from .batch import make_batch
from .cutoffs import read_cutoff
from .methods import FAMILIES, METHODS
from .pair_functions import PairFunction, read_params
from .planning import Plan
from .selection import read_exclusions, read_targets

_METHOD_NUMBERS = {name: METHODS.index(FAMILIES.get(name, name)) for name in (*METHODS, *FAMILIES)}
SWITCHES = ("half", "self_pairs", "sort", "vectors", "distances")


class SearchOptions(TypedDict, total=False):
    """The keywords that choose pairs, as `neighbor_list` describes them."""

    batch_ptr: ArrayLike | None
    batch_idx: ArrayLike | None
    num_systems: int | None
    half: bool
    self_pairs: bool
    sort: bool
    targets: ArrayLike | None
    exclude: ArrayLike | None
    nearest: int | None
    tie_tolerance: float | None
    vectors: bool
    distances: bool
    method: str | Plan
    pair_fn: PairFunction | None
    params: ArrayLike | None


class Request:
    """Which pairs are wanted. Atoms are numbered as `batch` groups them, but for `targets`."""

    def __init__(
        self,
        positions: Any,
        cutoff: Any,
        cell: Any = None,
        pbc: Any = None,
        batch_ptr: Any = None,
        batch_idx: Any = None,
        num_systems: Any = None,
        half: Any = False,
        self_pairs: Any = False,
        sort: Any = False,
        targets: Any = None,
        exclude: Any = None,
        nearest: Any = None,
        tie_tolerance: Any = None,
        vectors: Any = False,
        distances: Any = False,
        method: Any = "auto",
        pair_fn: Any = None,
        params: Any = None,
        candidates: Any = None,
        handover: Any = None,
    ) -> None:
        batch = self.batch = make_batch(positions, cell, pbc, batch_ptr, batch_idx, num_systems)
        self.several = isinstance(cutoff, tuple)
        self.cutoffs, self.rule = read_cutoff(cutoff, batch)
        switches: tuple[bool, ...] = half, self_pairs, sort, vectors, distances
        if (
            not type(half)
            is type(self_pairs)
            is type(sort)
            is type(vectors)
            is type(distances)
            is bool
        ):
            switches = tuple(map(as_switch, SWITCHES, switches))
        self.half, self.self_pairs, self.sort, self.vectors, self.distances = switches
        self.exclusions = None if exclude is None else read_exclusions(exclude, batch)
        self.methods = _read_method(method, batch.num_systems)
        self.pair_fn, self.params, self.candidates = pair_fn, None, candidates
        self.handover = handover
        if pair_fn is not None or params is not None:
            self.params = read_params(pair_fn, params, batch)

        self.targets = None if targets is None else read_targets(targets, batch)
        self.rows = len(batch.positions if self.targets is None else self.targets)
        self.row_atoms = batch.places if self.targets is None else batch.grouped(self.targets)

        self.nearest = 0 if nearest is None else as_count("nearest", nearest, least=1)
        self.tie_tolerance = None
        if tie_tolerance is not None:
            if nearest is None:
                raise InputError("tie_tolerance widens nearest=k, which is not given")
            self.tie_tolerance = as_length("tie_tolerance", tie_tolerance, zero_allowed=True)
        if self.nearest and self.half:
            raise InputError(
                "half cannot be combined with nearest: j may be among the nearest of i while i is "
                "not among those of j, so no half stands for the whole; pass half=False"
            )

        # `read_layouts` may change these.
        self.check = True
        self.searched_systems: np.ndarray | None = None
        self.searched_rows: np.ndarray | None = None
        self.searched_atoms = self.row_atoms  # of those rows; None if row r is atom r
        self.searched_count = self.rows

    def is_plain(self) -> bool:
        """Whether no option is used beyond `half`, `vectors` and `distances`."""
        chosen = self.several or self.rule or self.exclusions or self.nearest or self.self_pairs
        if chosen or self.sort or self.pair_fn or self.candidates:
            return False
        return self.searched_atoms is None and self.methods is None

    def widened(self, skin: float, sort: bool) -> "Request":
        """For the candidates of a Verlet list: all that could become a pair."""
        wider = copy.copy(self)
        wider.cutoffs = (as_length("the cutoff plus the skin", max(self.cutoffs) + skin),)
        wider.rule = self.rule and self.rule.widened(skin)
        wider.several = wider.half = wider.vectors = wider.distances = False
        wider.exclusions = wider.pair_fn = wider.params = wider.candidates = None
        wider.sort, wider.nearest, wider.tie_tolerance = sort, 0, None
        return wider

    def search_only(self, systems: np.ndarray) -> None:
        """Leave out the rows of the systems whose flag is false."""
        rows = np.flatnonzero(self.by_row(systems))
        self.searched_systems, self.searched_rows, self.searched_count = systems, rows, len(rows)
        self.searched_atoms = rows if self.row_atoms is None else self.row_atoms[rows]

    def part(self, begin: int, end: int) -> "Request":
        """The same request for a range of its rows."""
        part = copy.copy(self)
        part.targets = np.arange(begin, end) if self.targets is None else self.targets[begin:end]
        part.row_atoms = part.searched_atoms = self.batch.grouped(part.targets)
        part.rows = part.searched_count = end - begin
        return part

    @property
    def bytes_per_pair(self) -> int:
        """Of a pair list."""
        floats = 3 * self.vectors + self.distances + 4 * (self.pair_fn is not None)
        return 20 + self.batch.positions.itemsize * floats

    def by_row(self, by_system: np.ndarray) -> np.ndarray:
        """Each row's entry of a per-system array."""
        by_atom = by_system.repeat(self.batch.sizes())
        return by_atom if self.row_atoms is None else by_atom[self.row_atoms]


def _read_method(method: object, systems: int) -> np.ndarray | None:
    """One method for all systems or one for each, or `None` for the planner's choice."""
    if isinstance(method, str) and method == "auto":
        return None
    names: list[Any] = [method]
    if isinstance(method, Plan):
        fits = len(method.methods) == systems > 0
        names = [name or method.method for name in (method.methods if fits else [None])]
    if not all(isinstance(name, str) and name in _METHOD_NUMBERS for name in names):
        known = ", ".join(map(repr, ["auto", *_METHOD_NUMBERS]))
        raise InputError(f"method must be a Plan or one of {known}; got {method!r}")
    return np.array([_METHOD_NUMBERS[name] for name in names], np.int64)
