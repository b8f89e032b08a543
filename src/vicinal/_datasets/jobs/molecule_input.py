"""The molecules of a job's files, and the rules under which they can be compared."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._mcs.molecules import rdkit_molecules
from ..._mcs.molecules.graph import Graph
from ..._mcs.molecules.mismatches import MismatchFinder
from ..._mcs.rules import read_rules, spelled_out
from ...errors import InputError
from ..files import BadRecord, Doubt
from ..readers.molecule_files import MoleculeReadOptions, MoleculeRecord, has_bonds, read_molecules
from .runner import JobRunner


class MoleculeInput:
    """If only some files have bonds, the comparison uses what all of them give.

    Coordinates give no bond orders, and SMILES no hydrogen atoms. Comparing those would make a
    molecule differ from itself.
    """

    def __init__(self, paths: list[Path], read_options: MoleculeReadOptions, rules: Any) -> None:
        read_rules(rules)  # This checks them.
        self._has_bonds = [has_bonds(path, read_options) for path in paths]
        self._left_out = []
        rules, is_mixed = spelled_out(rules), len(set(self._has_bonds)) > 1
        if is_mixed and rules["bonds"] == "order":
            rules["bonds"] = "any"
            self._left_out.append("bond orders")
        if is_mixed and not read_options.hydrogens:
            read_options = read_options._replace(drops_hydrogens=True)
            self._left_out.append("hydrogens")
        self._read_options, self.rules = read_options, read_rules(rules)
        self.settings = read_options.as_settings() | {"rules": rules}

    def records(self, runner: JobRunner, similarity: bool) -> Iterator[MoleculeRecord]:
        """Yield the usable molecules, and give `runner` the bad records and the doubts."""
        finder, count = MismatchFinder[MoleculeRecord](self.rules, similarity), 0
        has_coordinates = not all(self._has_bonds)
        if self._left_out:
            runner.add_doubts([self._doubt_of_mixture(runner.files)])
        for index, (path, file) in enumerate(zip(runner.paths, runner.files, strict=True)):
            for record in read_molecules(path, file, self._read_options):
                if isinstance(record, BadRecord):
                    runner.skip(record)
                    continue
                runner.add_doubts(record.doubts)
                if isinstance(molecule := record.molecule, Graph):
                    finder.add(record, molecule._atoms, molecule._bonds, True)
                elif has_coordinates:
                    finder.add(record, *rdkit_molecules.input_columns(molecule), False)
                count += 1
                yield record
            runner.check_unchanged(index)
        if count < 2:
            amount = "one molecule" if count else "no usable molecule"
            raise InputError(f"the input has {amount}; a common substructure needs two")
        for mismatch in finder.mismatches():
            lacks = mismatch.lacks
            message = mismatch.message(lacks.place, mismatch.has.place)
            runner.add_doubts([Doubt(lacks.file, lacks.frame, f"no_{mismatch.what}", message)])

    def _doubt_of_mixture(self, files: list[str]) -> Doubt:
        coordinates, bonded = (files[self._has_bonds.index(each)] for each in (False, True))
        message = (
            f"it is read as coordinates, unlike {bonded}, so all molecules are compared without "
            f"their {' and '.join(self._left_out)}"
        )
        return Doubt(coordinates, 0, "mixed_sources", message)
