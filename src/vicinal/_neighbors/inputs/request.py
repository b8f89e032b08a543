"""A call's arguments, checked, in the form that every backend reads."""

import copy
from typing import Any

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._arrays.scalars import as_count, as_length, as_switch
from ...errors import InputError, _quoted
from ..core.methods import FAMILIES, METHODS
from ..core.verlet_state import VerletState
from ..results.plan import Plan
from .batch import make_batch
from .cutoffs import read_cutoff
from .options import DEFAULTS, LAYOUT_NAMES, SWITCHES, Arguments
from .params import Columns, PairParams, read_params
from .queries import QUERY_NAMES, with_queries
from .selection import Exclusions, read_exclusions, read_targets

_BASIC_NAMES = LAYOUT_NAMES.union(
    ("positions", "cutoff", "cell", "pbc", "batch_ptr", "batch_idx", "num_systems")
)
_SWITCHES = frozenset(SWITCHES)
_METHOD_NUMBERS = {name: METHODS.index(FAMILIES.get(name, name)) for name in (*METHODS, *FAMILIES)}


class Request:
    """Which pairs are wanted. Atoms are numbered as `batch` groups them, except in `targets`."""

    # The values for options that are not given. Small calls are faster for not setting each.
    half = self_pairs = vectors = distances = False
    sort = sort_by_distance = False  # the first is by `(j, S)`; at most one is true
    nearest = 0
    index_dtype: np.dtype = INT32
    tie_tolerance: float | None = None
    targets: np.ndarray | None = None
    exclusions: Exclusions | None = None
    methods: np.ndarray | None = None
    pair_fn: Any = None
    params: np.ndarray | None = None
    pair_params: PairParams | None = None
    term_columns: tuple[Columns, ...] = ()
    # `read_layouts` may change these.
    check = True
    searched_systems: np.ndarray | None = None
    searched_rows: np.ndarray | None = None

    def __init__(
        self, arguments: Arguments, verlet_state: VerletState | None = None, has_values: bool = True
    ) -> None:
        get, cutoff, self.verlet_state = arguments.get, arguments["cutoff"], verlet_state
        batch = self.batch = make_batch(
            arguments["positions"], get("cell"), get("pbc"),
            get("batch_ptr"), get("batch_idx"), get("num_systems"),
        )  # fmt: skip
        if not QUERY_NAMES.isdisjoint(arguments):
            batch = self.batch = with_queries(batch, arguments)
        self.has_many_cutoffs = isinstance(cutoff, tuple)
        self.cutoffs, self.pair_cutoffs = read_cutoff(
            cutoff, batch, "nearest" in arguments, has_values
        )
        self.rows, self.row_atoms = len(batch.positions), batch.grouped_indices
        if not _BASIC_NAMES.issuperset(arguments):
            self._read_switches_and_options(arguments, has_values)
        self.searched_atoms = self.row_atoms  # of the searched rows; None if row r is atom r
        self.searched_count = self.rows

    def _read_switches_and_options(self, arguments: Arguments, has_values: bool) -> None:
        has_other_options = False
        for name, value in arguments.items():
            if name == "sort":
                order = read_sort(value)
                self.sort, self.sort_by_distance = order is True, order == "distance"
            elif name in _SWITCHES:
                setattr(self, name, value is True or as_switch(name, value))
            elif name == "index_dtype":
                self.index_dtype = INT64 if value == "int64" else INT32
            elif name not in _BASIC_NAMES:
                has_other_options = True
        if has_other_options:
            self._read_options({**DEFAULTS, **arguments}, has_values)

    def _read_options(self, given: dict[str, Any], has_values: bool) -> None:
        batch, nearest, tie_tolerance = self.batch, given["nearest"], given["tie_tolerance"]
        if given["exclude"] is not None:
            self.exclusions = read_exclusions(given["exclude"], batch)
        self.methods = _read_method(given["method"], batch.num_systems)
        if given["pair_fn"] is not None or given["params"] is not None:
            read = read_params(given["pair_fn"], given["params"], batch, has_values)
            self.pair_fn, self.params, self.pair_params, self.term_columns = read
        if given["targets"] is not None:
            self.targets = read_targets(given["targets"], batch)
        elif batch.first_query is not None:
            self.targets = np.arange(batch.first_query, len(batch.positions))
        if self.targets is not None:
            self.rows, self.row_atoms = len(self.targets), batch.grouped(self.targets)
        if nearest is not None:
            self.nearest = as_count("nearest", nearest, least=1)
        if tie_tolerance is not None:
            if nearest is None:
                raise InputError("tie_tolerance widens nearest=k, which is not given")
            self.tie_tolerance = as_length("tie_tolerance", tie_tolerance, zero_allowed=True)
        if self.nearest and self.half:
            raise InputError(
                "half cannot be combined with nearest: j may be among the nearest of i while i is "
                "not among those of j, so no half stands for the whole",
                "pass half=False",
            )
        if self.half and batch.first_query is not None:
            raise InputError(
                "half cannot be combined with queries: each pair of a query and an atom is listed "
                "only once already",
                "pass half=False",
            )

    def is_plain(self) -> bool:
        """Whether no option is used beyond `half`, `vectors`, `distances` and `index_dtype`."""
        if self.has_many_cutoffs or self.pair_cutoffs or self.verlet_state:
            return False
        if self.exclusions or self.nearest or self.pair_fn or self.self_pairs:
            return False
        if self.sort or self.sort_by_distance:
            return False
        return self.searched_atoms is None and self.methods is None

    def widened(self, skin: float) -> "Request":
        """The request for a Verlet list's candidates: all that could become a pair."""
        wider = copy.copy(self)
        wider.cutoffs = (as_length("the cutoff plus the skin", max(self.cutoffs) + skin),)
        wider.pair_cutoffs = self.pair_cutoffs and self.pair_cutoffs.widened(skin)
        wider.has_many_cutoffs = wider.half = wider.vectors = wider.distances = False
        wider.exclusions = wider.pair_fn = wider.params = wider.verlet_state = None
        wider.pair_params = None
        wider.sort = wider.sort_by_distance = False
        wider.nearest, wider.tie_tolerance = 0, None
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

    def of_systems(self, begin: int, end: int) -> "Request":
        """A plain request for a range of its systems, whose atoms are numbered from 0."""
        part = copy.copy(self)
        part.batch = self.batch.of_systems(begin, end)
        part.rows = part.searched_count = len(part.batch.positions)
        return part

    @property
    def bytes_per_pair(self) -> int:
        """The memory that one pair takes in a pair list."""
        floats = 3 * self.vectors + self.distances + 4 * (self.pair_fn is not None)
        return 12 + 2 * self.index_dtype.itemsize + self.batch.positions.itemsize * floats

    def by_row(self, by_system: np.ndarray) -> np.ndarray:
        """Each row's entry of a per-system array."""
        by_atom = by_system.repeat(self.batch.sizes())
        return by_atom if self.row_atoms is None else by_atom[self.row_atoms]


def read_sort(value: object) -> bool | str:
    if not isinstance(value, str):
        return as_switch("sort", value)
    if value != "distance":
        raise InputError(f'sort must be True, False or "distance", got {value!r}')
    return value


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
        raise InputError(f"method must be a Plan or one of {known}; got {_quoted(method)}")
    return np.array([_METHOD_NUMBERS[name] for name in names], np.int64)
