"""The job that compares pairs of molecules: all pairs, or each query with each of the others.

The table of pairs is computed one tile at a time, so only the molecules stay in memory. For
`top_k`, a tile spans all of the molecules that its rows are compared with.
"""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.scalars import as_switch
from ..._mcs import api
from ..._mcs.molecules import rdkit_molecules
from ..._mcs.molecules.graph import Graph
from ..._mcs.molecules.library import BinaryMolecule, to_binary
from ..._mcs.results import PairTable
from ..._mcs.rules import POSES
from ..._mcs.screening.hits import Selection
from ..readers.molecule_files import MoleculeRecord
from ..storage.shards import ShardId, ShardWriter, as_valid_utf8
from ..storage.store import ShardStore
from .job import ChunkResult, DatasetJob
from .molecule_input import MoleculeInput
from .runner import JobRunner

# The molecules along each side of a tile. A tile is one shard, so this is stored with the settings.
TILE_SIZE = 256
SCREENED_TILE_SIZE = 2048  # With `min_similarity`, most pairs take little time and give no row.


class _MoleculeBlock(NamedTuple):
    first: int
    names: list[str]
    molecules: list[Any]  # `Graph`s, or RDKit's bytes, which are 50 times smaller than a `Mol`.

    def split(self, size: int) -> list["_MoleculeBlock"]:
        return [
            _MoleculeBlock(k, self.names[k : k + size], self.molecules[k : k + size])
            for k in range(0, len(self.names), size)
        ]


class _Tile(NamedTuple):
    block: _MoleculeBlock
    other: _MoleculeBlock | None  # `None` to compare the block's molecules with each other
    rows: range | None = None  # for `top_k` within one block, whose hits these are


def table_columns(table: PairTable, rows: slice, smarts: bool) -> dict[str, Any]:
    """The columns of some rows, without those that identify the two molecules."""
    names = "num_atoms", "num_bonds", "similarity", "optimal", "device"
    columns = {name: getattr(table, name)[rows] for name in names}
    if smarts:
        columns["smarts"] = [table[k].smarts for k in range(len(table))[rows]]
    return columns


class PairwiseJob(DatasetJob):
    kind = "pairwise"

    def __init__(
        self,
        source: MoleculeInput,
        timeout: Any,
        method: str,
        device: Any,
        smarts: bool,
        selection: Selection | None,
    ) -> None:
        self._source, self._rules, self._device = source, source.rules, str(device)
        self._selection = selection
        # An empty table checks the options. It uses the CPU, as only the workers may have a GPU.
        api.pairwise_named([], None, None, timeout, "cpu", method, False, self._rules, str)
        api.read_device(device)
        is_screened = selection is not None and selection.top_k is None
        self.settings = source.settings | {
            "timeout": None if timeout in (None, math.inf) else float(timeout),
            "method": method,
            "smarts": as_switch("smarts", smarts),
            "tile": SCREENED_TILE_SIZE if is_screened else TILE_SIZE,
        }
        # These appear only if they are used, so that older jobs can be resumed.
        self.settings |= {} if selection is None else selection._asdict()
        if source.queries is not None:
            self.settings["query"] = _digest(self._as_block(source.queries))

    def _as_block(self, records: Iterable[MoleculeRecord]) -> _MoleculeBlock:
        block, is_posed = _MoleculeBlock(0, [], []), self._rules.flags & POSES
        as_bytes = rdkit_molecules.to_posed_binary if is_posed else rdkit_molecules.to_binary
        for record in records:
            molecule = record.molecule
            block.names.append(record.name or record.place)
            is_graph = isinstance(molecule, Graph)
            block.molecules.append(molecule if is_graph else BinaryMolecule(as_bytes(molecule)))
        return block

    def chunks(self, runner: JobRunner) -> Iterator[tuple[_Tile, float]]:
        library = self._as_block(self._source.records(runner, similarity=True))
        # A molecule that lacked memory is skipped in one run only, which renumbers the later ones.
        skipped = repr([record[:2] for record in runner.skipped])
        self.fingerprint = hashlib.sha256(skipped.encode()).hexdigest()
        runner.totals["molecules"], size = len(library.names), self.settings["tile"]
        blocks, has_top = library.split(size), self.settings.get("top_k") is not None
        tiles: Iterable[_Tile]
        if self._source.queries is not None:
            sides = (
                self._as_block(self._source.queries).split(size),
                [library] if has_top else blocks,
            )
            tiles, total = (
                itertools.starmap(_Tile, itertools.product(*sides)),
                math.prod(map(len, sides)),
            )
        elif has_top:
            rows = (range(each.first, each.first + len(each.names)) for each in blocks)
            tiles, total = (_Tile(library, None, each) for each in rows), len(blocks)
        else:
            tiles = (
                _Tile(block, other)
                for row, block in enumerate(blocks)
                for other in (None, *blocks[row + 1 :])
            )
            total = math.comb(len(blocks) + 1, 2)
        for done, tile in enumerate(tiles, 1):
            yield tile, done / total

    def was_named_otherwise(self, chunk: Any, store: ShardStore, shard: ShardId) -> bool:
        """That release preferred any column called a name, such as ChEMBL's `Target Name`."""
        return store.first_value(shard, "name_i") not in ([], as_valid_utf8(chunk[0].names[:1]))

    def process(self, chunk: _Tile, writer: ShardWriter | None) -> ChunkResult:
        block, other = chunk.block, chunk.other or chunk.block
        timeout, method = self.settings["timeout"], self.settings["method"]
        others = None if chunk.other is None else other.molecules
        options = timeout, self._device, method, False, self._rules
        name = [*block.names, *other.names].__getitem__
        table = api.pairwise_named(
            block.molecules, others, None, *options, name, self._selection, chunk.rows
        )
        i, j = table.pairs.T.astype(np.int64)
        if writer is not None:
            names = [np.array(each.names, object)[k] for each, k in ((block, i), (other, j))]
            writer.add(
                {"i": i + block.first, "j": j + other.first, "name_i": names[0], "name_j": names[1]}
                | table_columns(table, slice(None), self.settings["smarts"])
            )
        return ChunkResult({"pairs": len(table), "timed_out": int((~table.optimal).sum())}, [])


def _digest(block: _MoleculeBlock) -> str:
    """Stands for the queries in a dataset's settings, so that no run resumes with others."""
    digest = hashlib.sha256(repr(block.names).encode())
    for molecule in block.molecules:
        digest.update(to_binary(molecule))
        if isinstance(molecule, Graph) and molecule.positions is not None:
            digest.update(molecule.positions.tobytes())
    return digest.hexdigest()
