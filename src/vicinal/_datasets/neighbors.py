"""The neighbor lists of a chunk of structures, and their statistics."""

import collections
import functools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._neighbors.api import neighbor_list, plan
from .._neighbors.bindings.arguments import as_list
from .._neighbors.planning import Plan
from .._neighbors.results import NeighborList
from ..errors import InputError
from .files import BadRecord
from .queries import arguments_for, plain_cutoffs, read_query
from .running import Outcome, StructureJob, Tally, add_up
from .shards import Writer
from .structure_files import Piece, Structure, parsed

_MOST_PAIRS_AT_ONCE = 2**20
_BINS = 200


class Found(NamedTuple):
    structures: list[Structure]
    offsets: np.ndarray
    lists: list[NeighborList]  # one for each cutoff
    plan: Plan
    seconds: float


class NeighborJob(StructureJob):
    """With `whole`, its one product is the `Found` of all structures."""

    kind = "neighbors"

    def __init__(
        self, cutoff: Any, options: Any, kind: str | None, radial: bool = False, whole: bool = False
    ) -> None:
        super().__init__(read_query(cutoff, options), kind, whole)
        self._radial, self._whole = radial, whole
        self.cutoffs = plain_cutoffs(self.settings)
        self.bin_widths = [0.02 if cutoff is None else cutoff / _BINS for cutoff in self.cutoffs]

    def can_reuse(self, tally: Tally) -> bool:
        return "radial" in tally or not self._radial

    def process(self, chunk: list[Piece], writer: Writer | None) -> Outcome:
        records = list(parsed(chunk))
        faults = {k: record for k, record in enumerate(records) if isinstance(record, BadRecord)}
        usable = [(k, record) for k, record in enumerate(records) if isinstance(record, Structure)]
        parts: Any = self._search(usable, faults)
        if self._whole:
            parts = list(parts)
            sound = [structure for k, structure in usable if k not in faults]
            parts = parts if len(parts) < 2 else [self._found(sound, math.inf)]
        tally: Tally = dict.fromkeys(("structures", "periodic", "atoms", "pairs"), 0)
        for found in parts:
            add_up(tally, self._tally(found))
            if writer is not None:
                tally.pop("seconds")  # a shard is the same on every run
                writer.add(self._columns(found))
        product = parts[0] if self._whole and parts else None
        return Outcome(tally, [faults[k] for k in sorted(faults)], product)

    def _search(
        self, group: list[tuple[int, Structure]], faults: dict[int, BadRecord]
    ) -> Iterator[Found]:
        """A group with too many pairs, or with a structure that is refused, goes in halves."""
        if not group:
            return
        most = math.inf if self._whole or len(group) == 1 else _MOST_PAIRS_AT_ONCE
        try:
            found = self._found([structure for _, structure in group], most)
        except InputError as error:
            if len(group) == 1:
                faults[group[0][0]] = group[0][1].refused(str(error))
                return
            found = None
        if found is not None:
            yield found
        else:
            yield from self._search(group[: len(group) // 2], faults)
            yield from self._search(group[len(group) // 2 :], faults)

    def _found(self, structures: list[Structure], most_pairs: float) -> Found | None:
        arguments = arguments_for([each.atoms for each in structures], self.settings)
        arguments["distances"] |= self._radial
        chosen = plan(**arguments)
        if chosen.expected_pairs > most_pairs:
            return None
        for method in filter(None, set(chosen.methods)):
            _load_kernels(method, arguments["sort"], arguments["vectors"] or arguments["distances"])
        start = time.perf_counter()
        lists = as_list(neighbor_list(**arguments))
        offsets = np.cumsum([0, *(len(each.atoms) for each in structures)])
        return Found(structures, offsets, lists, chosen, time.perf_counter() - start)

    def _tally(self, found: Found) -> Tally:
        pbc = np.array([each.atoms.pbc for each in found.structures])
        tally: Tally = {
            "structures": len(pbc),
            "periodic": int(pbc.any(axis=1).sum()),
            "atoms": int(found.offsets[-1]),
            "pairs": sum(pairs.num_pairs for pairs in found.lists),
            "seconds": found.seconds,
            "methods": dict(collections.Counter(filter(None, found.plan.methods))),
            "lists": {
                str(k): {"pairs": pairs.num_pairs, "coordination": _counted(self._degrees(pairs))}
                for k, pairs in enumerate(found.lists)
            },
        }
        if self._radial:
            tally["radial"] = self._radial_tally(found, pbc.all(axis=1))
        return tally

    @property
    def mirrors(self) -> bool:
        """Whether each pair stands for its reverse too."""
        return bool(self.settings["half"] and self.settings["targets"] is None)

    def _degrees(self, pairs: NeighborList) -> Any:
        if not self.mirrors:
            return pairs.counts
        reverses = np.bincount(pairs.j, minlength=len(pairs.counts))
        return pairs.counts + reverses - self.settings["self_pairs"]

    def _radial_tally(self, found: Found, is_bulk: Any) -> Tally:
        """`ideal` is the pairs per volume of a uniform gas at these densities."""
        rows = np.diff(found.lists[0].row_atoms.searchsorted(found.offsets))
        cells = np.array([each.atoms.cell.array for each in found.structures])[is_bulk]
        ideal = (rows * np.diff(found.offsets))[is_bulk] / np.abs(np.linalg.det(cells))
        tally: Tally = {"ideal": float(ideal.sum()), "bulk": int(is_bulk.sum())}
        for k, (pairs, width) in enumerate(zip(found.lists, self.bin_widths, strict=True)):
            apart = pairs.distances[pairs.distances > 0]
            tally[str(k)] = _counted((apart / width).astype(np.int64))
        return tally

    def _columns(self, found: Found) -> dict[str, Any]:
        """Rows go by structure, and then by cutoff."""
        files, frames, lines, _ = zip(*found.structures, strict=True)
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
        bounds = [p.ptr[p.row_atoms.searchsorted(found.offsets)] for p in found.lists]
        sizes = np.column_stack([np.diff(each) for each in bounds])
        ends = np.concatenate([[0], sizes.cumsum()])
        firsts = found.offsets[:-1].astype(np.int32).repeat(sizes.sum(axis=1))
        for name in ("i", "j", "shifts", "vectors", "distances"):
            if self.settings.get(name, True):
                values = _interleaved([getattr(pairs, name) for pairs in found.lists], bounds)
                values = values - firsts if name in ("i", "j") else values
                columns[name] = (ends * (3 if values.ndim == 2 else 1), values.ravel())
        return columns


@functools.cache
def _load_kernels(method: str, sort: bool, measures: bool) -> None:
    """By a tiny search, as that is no part of a search's own time."""
    neighbor_list(np.eye(3), 2.0, sort=sort, vectors=measures, method=method)


def _interleaved(arrays: list[np.ndarray], bounds: list[np.ndarray]) -> np.ndarray:
    if len(arrays) == 1:
        return arrays[0]
    pieces = [np.split(array, ends[1:-1]) for array, ends in zip(arrays, bounds, strict=True)]
    return np.concatenate([piece for row in zip(*pieces, strict=True) for piece in row])


def _counted(values: np.ndarray) -> dict[str, int]:
    counts = np.bincount(values)
    return {str(value): int(counts[value]) for value in np.flatnonzero(counts)}


def histogram(counted: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """The values that occur, rising, and how often."""
    values = sorted(map(int, counted))
    return np.array(values, np.int64), np.array([counted[str(v)] for v in values], np.int64)
