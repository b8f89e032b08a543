"""The job that finds neighbor lists, and their statistics."""

import collections
import functools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._neighbors.api import neighbor_list, plan
from ..._neighbors.inputs.leaves import as_list
from ..._neighbors.results.lists import NeighborList
from ..._neighbors.results.plan import Plan
from ...errors import InputError, _MemoryLimitError
from ..files import BadRecord
from ..readers.structure_files import RawRecord, StructureRecord
from ..storage.shards import ShardWriter
from .neighbor_settings import read_settings, result_cutoffs, search_arguments
from .query_file import QueryFile
from .runner import ChunkResult, Totals, add_totals
from .structure_job import ReadOptions, StructureJob, first_doubts

_MAX_PAIRS_PER_SEARCH = 2**20
_RADIAL_BINS = 200


class ChunkPairs(NamedTuple):
    """The result of one batched search."""

    structures: list[StructureRecord]
    offsets: np.ndarray
    row_offsets: np.ndarray  # Those of the queries, or else the same.
    lists: list[NeighborList]  # One for each cutoff.
    plan: Plan
    seconds: float


class NeighborJob(StructureJob):
    """Finds the neighbor list of every structure.

    With `radial`, its totals include a histogram of the distances. With `single_chunk`, its only
    payload is the `ChunkPairs` of all the structures.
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
        settings, self.queries = read_settings(cutoff, options, queries is not None), queries
        if queries is not None:
            settings["queries"] = queries.digest()
        super().__init__(settings, read_options, single_chunk)
        self._radial, self._single_chunk = radial, single_chunk
        self.cutoffs = result_cutoffs(self.settings)
        self.bin_widths = [
            0.02 if cutoff is None else cutoff / _RADIAL_BINS for cutoff in self.cutoffs
        ]

    def can_reuse(self, totals: Totals) -> bool:
        return "radial" in totals or not self._radial

    def process(self, chunk: list[RawRecord], writer: ShardWriter | None) -> ChunkResult:
        records = self.parse(chunk)
        faults = {k: record for k, record in enumerate(records) if isinstance(record, BadRecord)}
        usable = [
            (k, record) for k, record in enumerate(records) if isinstance(record, StructureRecord)
        ]
        refusals: dict[int, InputError] = {}
        parts: Any = self._search_by_bisection(usable, refusals)
        if self._single_chunk:
            parts = list(parts)
            valid = [structure for k, structure in usable if k not in refusals]
            parts = parts if len(parts) < 2 else [self._search(valid, math.inf)]
        totals: Totals = dict.fromkeys(("structures", "periodic", "atoms", "pairs"), 0)
        for found in parts:
            add_totals(totals, self._totals(found))
            if writer is not None:
                totals.pop("seconds")  # A shard must be identical on every run.
                writer.add(self._columns(found))
        payload = parts[0] if self._single_chunk and parts else None
        doubts = first_doubts(structure for _, structure in usable)
        faults |= {k: each.as_bad_record(str(refusals[k])) for k, each in usable if k in refusals}
        lacked_memory = any(isinstance(error, _MemoryLimitError) for error in refusals.values())
        skipped = [faults[k] for k in sorted(faults)]
        return ChunkResult(totals, skipped, payload, doubts, lacked_memory)

    def _search_by_bisection(
        self, group: list[tuple[int, StructureRecord]], refusals: dict[int, InputError]
    ) -> Iterator[ChunkPairs]:
        """Search a group. Halve it if it has too many pairs, or a structure that is rejected."""
        if not group:
            return
        max_pairs = math.inf if self._single_chunk or len(group) == 1 else _MAX_PAIRS_PER_SEARCH
        try:
            found = self._search([structure for _, structure in group], max_pairs)
        except InputError as error:
            if len(group) == 1:
                refusals[group[0][0]] = error.with_traceback(None)  # That would hold its arrays.
                return
            found = None
        if found is not None:
            yield found
        else:
            yield from self._search_by_bisection(group[: len(group) // 2], refusals)
            yield from self._search_by_bisection(group[len(group) // 2 :], refusals)

    def _search(self, structures: list[StructureRecord], max_pairs: float) -> ChunkPairs | None:
        """Search the structures as one batch. Return `None` if too many pairs are expected."""
        queries = None if self.queries is None else list(map(self.queries.frame_for, structures))
        arguments = search_arguments([each.atoms for each in structures], self.settings, queries)
        arguments["distances"] |= self._radial
        chosen = plan(**arguments)
        if chosen.expected_pairs > max_pairs:
            return None
        for method in filter(None, set(chosen.methods)):
            _load_kernels(method, arguments["sort"], arguments["vectors"] or arguments["distances"])
        start = time.perf_counter()
        lists = as_list(neighbor_list(**arguments))
        offsets = np.cumsum([0, *(len(each.atoms) for each in structures)])
        row_offsets, seconds = arguments.get("query_ptr", offsets), time.perf_counter() - start
        return ChunkPairs(structures, offsets, row_offsets, lists, chosen, seconds)

    def _totals(self, found: ChunkPairs) -> Totals:
        pbc = np.array([each.atoms.pbc for each in found.structures])
        totals: Totals = {
            "structures": len(pbc),
            "periodic": int(pbc.any(axis=1).sum()),
            "atoms": int(found.offsets[-1]),
            "pairs": sum(pairs.num_pairs for pairs in found.lists),
            "seconds": found.seconds,
            "methods": dict(collections.Counter(filter(None, found.plan.methods))),
            "lists": {
                str(k): {
                    "pairs": pairs.num_pairs,
                    "coordination": _count_values(self._coordination(pairs)),
                }
                for k, pairs in enumerate(found.lists)
            },
        }
        if self.queries is not None:
            totals["queries"] = int(found.row_offsets[-1])
        if self._radial:
            totals["radial"] = self._radial_totals(found, pbc.all(axis=1))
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

    def _radial_totals(self, found: ChunkPairs, is_bulk: Any) -> Totals:
        """Count the distances in bins. `ideal` is the pairs per volume of an equally dense gas."""
        rows = np.diff(found.lists[0].row_atoms.searchsorted(found.row_offsets))
        cells = np.array([each.atoms.cell.array for each in found.structures])[is_bulk]
        ideal = (rows * np.diff(found.offsets))[is_bulk] / np.abs(np.linalg.det(cells))
        totals: Totals = {"ideal": float(ideal.sum()), "bulk": int(is_bulk.sum())}
        for k, (pairs, width) in enumerate(zip(found.lists, self.bin_widths, strict=True)):
            distances = pairs.distances[pairs.distances > 0]
            totals[str(k)] = _count_values((distances / width).astype(np.int64))
        return totals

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
        return columns


@functools.cache
def _load_kernels(method: str, sort: Any, with_geometry: bool) -> None:
    """Run a tiny search, so that loading the kernels does not count as search time."""
    neighbor_list(np.eye(3), 2.0, sort=sort, vectors=with_geometry, method=method)


def _interleave(arrays: list[np.ndarray], bounds: list[np.ndarray]) -> np.ndarray:
    """Join the pairs of several cutoffs in the order of the rows."""
    if len(arrays) == 1:
        return arrays[0]
    parts = [np.split(array, ends[1:-1]) for array, ends in zip(arrays, bounds, strict=True)]
    return np.concatenate([part for row in zip(*parts, strict=True) for part in row])


def _count_values(values: np.ndarray) -> dict[str, int]:
    """How often each value occurs. The keys are strings, because JSON stores them."""
    counts = np.bincount(values)
    return {str(value): int(counts[value]) for value in np.flatnonzero(counts)}


def histogram(counts: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Turn stored counts into two arrays: the values in rising order, and their counts."""
    values = sorted(map(int, counts))
    return np.array(values, np.int64), np.array([counts[str(v)] for v in values], np.int64)
