"""The job that finds neighbor lists, and their statistics."""

import collections
import functools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._neighbors.api import neighbor_list, plan
from ..._neighbors.counting import count_neighbors
from ..._neighbors.inputs.leaves import as_list
from ..._neighbors.inputs.options import CountOptions
from ..._neighbors.results.lists import NeighborList
from ..._neighbors.results.plan import Plan
from ...errors import InputError, _MemoryLimitError
from ..files import BadRecord
from ..readers.structure_files import RawRecord, StructureRecord
from ..storage.shards import ShardWriter
from .job import ChunkResult, Totals, add_totals
from .neighbor_settings import arguments_for, read_settings, result_cutoffs, search_arguments
from .query_file import QueryFile
from .radial import count_values, radial_totals
from .stored_atoms import check_frame, read_stored, stored_columns
from .structure_job import ReadOptions, StructureJob, first_doubts

_MAX_PAIRS_PER_SEARCH = 2**20
# A random row is read with its whole row group, so those of a dataset for training are small.
_PAIRS_PER_SMALL_GROUP = 2**14
_ATOM_SIZE_IN_PAIRS = 4  # A stored atom takes about as many bytes as this many pairs.


class ChunkPairs(NamedTuple):
    """The result of one batched search."""

    structures: list[StructureRecord]
    offsets: np.ndarray
    row_offsets: np.ndarray  # Those of the queries, or else the same.
    lists: list[NeighborList]  # One for each cutoff, unless the pairs are only counted.
    tallies: list[tuple[int, np.ndarray]]  # For each cutoff: the pairs, and the coordinations.
    lengths: Totals | None
    plan: Plan
    seconds: float


class NeighborJob(StructureJob):
    """Finds the neighbor list of every structure.

    With `radial`, its totals include histograms of the distances, and it stores no pair unless the
    lists are wanted. With `single_chunk`, its only payload is the `ChunkPairs` of all structures.
    """

    kind = "neighbors"

    def __init__(
        self,
        cutoff: Any,
        options: Any,
        read_options: ReadOptions,
        radial: bool = False,
        single_chunk: bool = False,
        queries: QueryFile | None = None,
    ) -> None:
        options = dict(options)
        stored = read_stored(options.pop("atoms", False), options.pop("properties", None))
        settings, self.queries = (
            read_settings(cutoff, options, queries is not None) | stored,
            queries,
        )
        if queries is not None:
            settings["queries"] = queries.digest()
        super().__init__(settings, read_options, single_chunk)
        self._radial, self._single_chunk = radial, single_chunk
        self.cutoffs = result_cutoffs(self.settings)
        self.longest_cutoff = None if None in self.cutoffs else max(filter(None, self.cutoffs))

    def can_reuse(self, totals: Totals) -> bool:
        return "lengths" in totals or not self._radial

    def process(self, chunk: list[RawRecord], writer: ShardWriter | None) -> ChunkResult:
        records = self.parse(chunk, list(self.settings.get("properties", {}).values()))
        if self.settings.get("atoms"):
            records = list(map(self._checked, records))
        faults = {k: record for k, record in enumerate(records) if isinstance(record, BadRecord)}
        usable = [
            (k, record) for k, record in enumerate(records) if isinstance(record, StructureRecord)
        ]
        refusals: dict[int, InputError] = {}
        stores_pairs = writer is not None or self._single_chunk or not self._radial
        parts: Any = self._search_by_bisection(usable, refusals, stores_pairs)
        if self._single_chunk:
            parts = list(parts)
            valid = [structure for k, structure in usable if k not in refusals]
            parts = parts if len(parts) < 2 else [self._search(valid, math.inf, True)]
        totals: Totals = dict.fromkeys(("structures", "periodic", "atoms", "pairs"), 0)
        for found in parts:
            add_totals(totals, self._totals(found))
            if writer is not None:
                totals.pop("seconds")  # A shard must be identical on every run.
                writer.add(self._columns(found), self._rows_per_group(found))
        payload = parts[0] if self._single_chunk and parts else None
        doubts = first_doubts(structure for _, structure in usable)
        faults |= {k: each.as_bad_record(str(refusals[k])) for k, each in usable if k in refusals}
        lacked_memory = any(isinstance(error, _MemoryLimitError) for error in refusals.values())
        skipped = [faults[k] for k in sorted(faults)]
        return ChunkResult(totals, skipped, payload, doubts, lacked_memory)

    def _checked(self, record: StructureRecord | BadRecord) -> StructureRecord | BadRecord:
        if isinstance(record, StructureRecord):
            try:
                check_frame(record.atoms, self.settings)
            except InputError as error:
                return record.as_bad_record(str(error))
        return record

    def _rows_per_group(self, found: ChunkPairs) -> int | None:
        if not self.settings.get("atoms"):
            return None
        size = sum(pairs for pairs, _ in found.tallies)
        size += _ATOM_SIZE_IN_PAIRS * int(found.offsets[-1])
        return math.ceil(len(found.structures) * _PAIRS_PER_SMALL_GROUP / max(size, 1)) * len(
            found.lists
        )

    def _search_by_bisection(
        self,
        group: list[tuple[int, StructureRecord]],
        refusals: dict[int, InputError],
        stores_pairs: bool,
    ) -> Iterator[ChunkPairs]:
        """Search a group. Halve it if it has too many pairs, or a structure that is rejected."""
        if not group:
            return
        max_pairs = math.inf if self._single_chunk or len(group) == 1 else _MAX_PAIRS_PER_SEARCH
        try:
            found = self._search([structure for _, structure in group], max_pairs, stores_pairs)
        except InputError as error:
            if len(group) == 1:
                refusals[group[0][0]] = error.with_traceback(None)  # That would hold its arrays.
                return
            found = None
        if found is not None:
            yield found
        else:
            yield from self._search_by_bisection(group[: len(group) // 2], refusals, stores_pairs)
            yield from self._search_by_bisection(group[len(group) // 2 :], refusals, stores_pairs)

    def _search(
        self, structures: list[StructureRecord], max_pairs: float, stores_pairs: bool
    ) -> ChunkPairs | None:
        """Search the structures as one batch. Return `None` if too many pairs are expected."""
        queries = None if self.queries is None else list(map(self.queries.frame_for, structures))
        atoms = [each.atoms for each in structures]
        arguments = search_arguments(atoms, self.settings, queries)
        chosen = plan(**arguments)
        if chosen.expected_pairs > max_pairs:
            return None
        for method in filter(None, set(chosen.methods)):
            _load_kernels(method, arguments["sort"], arguments["vectors"] or arguments["distances"])
        start = time.perf_counter()
        lists = as_list(neighbor_list(**arguments)) if stores_pairs else []
        tallies = [] if stores_pairs else self._counted(arguments)
        seconds = time.perf_counter() - start
        tallies += [(pairs.num_pairs, self._coordination(pairs)) for pairs in lists]
        lengths = None
        if self._radial:
            lengths = radial_totals(arguments, self.longest_cutoff, atoms, queries)
        offsets = np.cumsum([0, *map(len, atoms)])
        row_offsets = arguments.get("query_ptr", offsets)
        return ChunkPairs(
            structures, offsets, row_offsets, lists, tallies, lengths, chosen, seconds
        )

    def _counted(self, arguments: dict[str, Any]) -> list[tuple[int, np.ndarray]]:
        counted = arguments_for(CountOptions, arguments)
        if not self.implies_reverse_pairs:
            return [(int(each.sum()), each) for each in as_list(count_neighbors(**counted))]
        halves = as_list(count_neighbors(**counted))
        counted["half"] = False
        wholes = as_list(count_neighbors(**counted))
        return [(int(half.sum()), whole) for half, whole in zip(halves, wholes, strict=True)]

    def _totals(self, found: ChunkPairs) -> Totals:
        pbc = np.array([each.atoms.pbc for each in found.structures])
        totals: Totals = {
            "structures": len(pbc),
            "periodic": int(pbc.any(axis=1).sum()),
            "atoms": int(found.offsets[-1]),
            "pairs": sum(pairs for pairs, _ in found.tallies),
            "seconds": found.seconds,
            "methods": dict(collections.Counter(filter(None, found.plan.methods))),
            "lists": {
                str(k): {"pairs": pairs, "coordination": count_values(coordination)}
                for k, (pairs, coordination) in enumerate(found.tallies)
            },
        }
        if self.queries is not None:
            totals["queries"] = int(found.row_offsets[-1])
        if found.lengths is not None:
            totals["lengths"] = found.lengths
        return totals

    @property
    def implies_reverse_pairs(self) -> bool:
        """Whether each pair stands for its reverse too."""
        return bool(self.settings["half"] and self.settings["targets"] is None)

    def _coordination(self, pairs: NeighborList) -> Any:
        if not self.implies_reverse_pairs:
            return pairs.counts
        reverses = np.bincount(pairs.j, minlength=len(pairs.counts))
        return pairs.counts + reverses - self.settings["self_pairs"]

    def _columns(self, found: ChunkPairs) -> dict[str, Any]:
        """The rows are ordered by structure, and then by cutoff."""
        files, frames, lines, *_ = zip(*found.structures, strict=True)
        places = {
            "file": files,
            "frame": frames,
            "line": lines,
            "num_atoms": np.diff(found.offsets),
        }
        count = len(found.lists)
        columns: dict[str, Any] = {
            name: [v for v in values for _ in range(count)] for name, values in places.items()
        }
        columns["cutoff"] = self.cutoffs * len(files)
        bounds = [p.ptr[p.row_atoms.searchsorted(found.row_offsets)] for p in found.lists]
        sizes = np.column_stack([np.diff(each) for each in bounds])
        ends = np.concatenate([[0], sizes.cumsum()])
        offsets = {"i": found.row_offsets, "j": found.offsets}
        for name in ("i", "j", "shifts", "vectors", "distances"):
            if self.settings.get(name, True):
                values = _interleave([getattr(pairs, name) for pairs in found.lists], bounds)
                if name in offsets:
                    values = values - offsets[name][:-1].astype(np.int32).repeat(sizes.sum(axis=1))
                columns[name] = (ends * (3 if values.ndim == 2 else 1), values.ravel())
        if self.settings.get("atoms"):
            frames = [each.atoms for each in found.structures for _ in range(count)]
            columns |= stored_columns(frames, self.settings)
        return columns


@functools.cache
def _load_kernels(method: str, sort: Any, with_geometry: bool) -> None:
    """Run a tiny search, so that loading the kernels does not count as search time."""
    neighbor_list(np.eye(3), 2.0, sort=sort, vectors=with_geometry, method=method)
    count_neighbors(np.eye(3), 2.0, method=method)


def _interleave(arrays: list[np.ndarray], bounds: list[np.ndarray]) -> np.ndarray:
    """Join the pairs of several cutoffs in the order of the rows."""
    if len(arrays) == 1:
        return arrays[0]
    parts = [np.split(array, ends[1:-1]) for array, ends in zip(arrays, bounds, strict=True)]
    return np.concatenate([part for row in zip(*parts, strict=True) for part in row])
