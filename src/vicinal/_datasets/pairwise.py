"""All pairs of a library, a square tile at a time. Only the molecules themselves stay in memory."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays.scalars import as_switch
from .._mcs import api, rdkit_molecules
from .._mcs.graph import Graph
from .._mcs.results import PairTable
from .._mcs.rules import Rules, read_rules, spelled_out
from ..errors import InputError
from .files import BadRecord
from .molecule_files import Entry, Reading, read_molecules
from .running import Job, Outcome, Run
from .shards import Writer

TILE = 256  # molecules; a setting of each job, as the shards follow from it


class _Side(NamedTuple):
    first: int
    names: list[str]
    molecules: list[Any]  # each a `Graph` or RDKit's bytes, a fiftieth of its `Mol`


def usable_molecules(run: Run, how: Reading) -> Iterator[Entry]:
    count = 0
    for index, (path, file) in enumerate(zip(run.paths, run.files, strict=True)):
        for entry in read_molecules(path, file, how):
            if isinstance(entry, BadRecord):
                run.skip(entry)
            else:
                count += 1
                yield entry
        run.check_unchanged(index)
    if count < 2:
        amount = "one molecule" if count else "no usable molecule"
        raise InputError(f"the input has {amount}; a common substructure needs two")


def table_columns(table: PairTable, rows: slice, smarts: bool) -> dict[str, Any]:
    """But for those that name the molecules."""
    names = "num_atoms", "num_bonds", "similarity", "optimal", "device"
    columns = {name: getattr(table, name)[rows] for name in names}
    if smarts:
        columns["smarts"] = [table[k].smarts for k in range(len(table))[rows]]
    return columns


class PairwiseJob(Job):
    kind = "pairwise"

    def __init__(
        self, how: Reading, timeout: Any, method: str, device: Any, smarts: bool, rules: Any
    ) -> None:
        self._rules: Rules = read_rules(rules)
        self._how, self._device = how, str(device)
        # An empty table refuses what every tile would. The GPU may be on a worker.
        api.pairwise_named([], None, None, timeout, "cpu", method, False, self._rules, str)
        api.read_device(device)
        self.settings = how._asdict() | {
            "timeout": None if timeout in (None, math.inf) else float(timeout),
            "method": method,
            "smarts": as_switch("smarts", smarts),
            "rules": spelled_out(rules),
            "tile": TILE,
        }

    def chunks(self, run: Run) -> Iterator[tuple[tuple[_Side, _Side | None], float]]:
        sides, count = list[_Side](), 0
        for count, entry in enumerate(usable_molecules(run, self._how), 1):
            if (count - 1) % self.settings["tile"] == 0:
                sides.append(_Side(count - 1, [], []))
            molecule = entry.molecule
            sides[-1].names.append(entry.name or entry.place)
            sides[-1].molecules.append(
                molecule if isinstance(molecule, Graph) else rdkit_molecules.packed(molecule)
            )
        run.tally["molecules"], done = count, 0
        for row, side in enumerate(sides):
            for other in (None, *sides[row + 1 :]):
                done += 1
                yield (side, other), done / math.comb(len(sides) + 1, 2)

    def process(self, chunk: tuple[_Side, _Side | None], writer: Writer | None) -> Outcome:
        side, other = chunk[0], chunk[1] or chunk[0]
        mols, others = (
            each
            and [rdkit_molecules.chem().Mol(m) if type(m) is bytes else m for m in each.molecules]
            for each in chunk
        )
        timeout, method = self.settings["timeout"], self.settings["method"]
        name = [*side.names, *other.names].__getitem__
        table = api.pairwise_named(
            mols, others, None, timeout, self._device, method, False, self._rules, name
        )
        i, j = table.pairs.T.astype(np.int64)
        if writer is not None:
            names = [np.array(each.names, object)[k] for each, k in ((side, i), (other, j))]
            writer.add(
                {"i": i + side.first, "j": j + other.first, "name_i": names[0], "name_j": names[1]}
                | table_columns(table, slice(None), self.settings["smarts"])
            )
        return Outcome({"pairs": len(table), "timed_out": int((~table.optimal).sum())}, [])
