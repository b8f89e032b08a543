"""The job that compares all pairs of molecules.

The table of pairs is computed one square tile at a time, so only the molecules stay in memory.
"""

import hashlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.scalars import as_switch
from ..._mcs import api
from ..._mcs.molecules import rdkit_molecules
from ..._mcs.molecules.graph import Graph
from ..._mcs.results import PairTable
from ..storage.folder import DatasetFolder
from ..storage.shards import ShardWriter, as_valid_utf8
from .molecule_input import MoleculeInput
from .runner import ChunkResult, DatasetJob, JobRunner

# The molecules along each side of a tile. A tile is one shard, so this is stored with the settings.
TILE_SIZE = 256


class _MoleculeBlock(NamedTuple):
    first: int
    names: list[str]
    molecules: list[Any]  # `Graph`s, or RDKit's bytes, which are 50 times smaller than a `Mol`.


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
        self, source: MoleculeInput, timeout: Any, method: str, device: Any, smarts: bool
    ) -> None:
        self._source, self._rules, self._device = source, source.rules, str(device)
        # An empty table checks the options. It uses the CPU, as only the workers may have a GPU.
        api.pairwise_named([], None, None, timeout, "cpu", method, False, self._rules, str)
        api.read_device(device)
        self.settings = source.settings | {
            "timeout": None if timeout in (None, math.inf) else float(timeout),
            "method": method,
            "smarts": as_switch("smarts", smarts),
            "tile": TILE_SIZE,
        }

    def chunks(
        self, runner: JobRunner
    ) -> Iterator[tuple[tuple[_MoleculeBlock, _MoleculeBlock | None], float]]:
        blocks, count = list[_MoleculeBlock](), 0
        for count, record in enumerate(self._source.records(runner, similarity=True), 1):
            if (count - 1) % self.settings["tile"] == 0:
                blocks.append(_MoleculeBlock(count - 1, [], []))
            molecule = record.molecule
            blocks[-1].names.append(record.name or record.place)
            blocks[-1].molecules.append(
                molecule if isinstance(molecule, Graph) else rdkit_molecules.to_binary(molecule)
            )
        # A molecule that lacked memory is skipped in one run only, which renumbers the later ones.
        skipped = repr([record[:2] for record in runner.skipped])
        self.fingerprint = hashlib.sha256(skipped.encode()).hexdigest()
        runner.totals["molecules"], done = count, 0
        for row, block in enumerate(blocks):
            for other in (None, *blocks[row + 1 :]):
                done += 1
                yield (block, other), done / math.comb(len(blocks) + 1, 2)

    def was_named_otherwise(self, chunk: Any, folder: DatasetFolder, number: int) -> bool:
        """That release preferred any column called a name, such as ChEMBL's `Target Name`."""
        return folder.first_value(number, "name_i") not in ([], as_valid_utf8(chunk[0].names[:1]))

    def process(
        self, chunk: tuple[_MoleculeBlock, _MoleculeBlock | None], writer: ShardWriter | None
    ) -> ChunkResult:
        block, other = chunk[0], chunk[1] or chunk[0]
        mols, others = (
            each
            and [rdkit_molecules.chem().Mol(m) if type(m) is bytes else m for m in each.molecules]
            for each in chunk
        )
        timeout, method = self.settings["timeout"], self.settings["method"]
        name = [*block.names, *other.names].__getitem__
        table = api.pairwise_named(
            mols, others, None, timeout, self._device, method, False, self._rules, name
        )
        i, j = table.pairs.T.astype(np.int64)
        if writer is not None:
            names = [np.array(each.names, object)[k] for each, k in ((block, i), (other, j))]
            writer.add(
                {"i": i + block.first, "j": j + other.first, "name_i": names[0], "name_j": names[1]}
                | table_columns(table, slice(None), self.settings["smarts"])
            )
        return ChunkResult({"pairs": len(table), "timed_out": int((~table.optimal).sum())}, [])
