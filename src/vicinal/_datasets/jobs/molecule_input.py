"""The molecules of a job's files, and the rules under which they can be compared."""

import os
from collections.abc import Iterator
from typing import Any, cast

from ..._mcs.molecules import rdkit_molecules
from ..._mcs.molecules.graph import Graph
from ..._mcs.molecules.mismatches import MismatchFinder
from ..._mcs.rules import read_rules, spelled_out
from ...errors import InputError, _quoted
from ..files import BadRecord, Doubt, as_paths
from ..paths import AnyPath, is_url
from ..readers.molecule_files import (
    MoleculeReadOptions,
    MoleculeRecord,
    has_bonds,
    prepared,
    read_molecules,
)
from ..storage.shards import as_valid_utf8
from .runner import JobRunner


class MoleculeInput:
    """If only some files have bonds, the comparison uses what all of them give.

    Coordinates give no bond orders, and SMILES no hydrogen atoms. Comparing those would make a
    molecule differ from itself.
    """

    def __init__(
        self,
        paths: list[AnyPath],
        read_options: MoleculeReadOptions,
        rules: Any,
        query: str | os.PathLike[str] | None = None,
    ) -> None:
        """`query` is a SMILES, or a file of molecules, to compare with those of the `paths`."""
        checked = read_rules(rules)
        if checked.atom_label or checked.bond_label:
            raise InputError(
                "a dataset stores its rules, so atoms and bonds cannot be functions",
                "use mcs.pairwise, or give your classes as mass numbers with atoms='isotopes'",
            )
        self.query_path = None if query is None else _query_path(query)
        self._has_bonds = [has_bonds(path, read_options) for path in paths]
        if query is not None:
            path = self.query_path
            self._has_bonds.append(path is None or has_bonds(path, MoleculeReadOptions()))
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
        self._query_name = as_valid_utf8([str(self.query_path or query)])[0]
        self.queries = None if query is None else self._read_queries(str(query))

    def _read_queries(self, query: str) -> list[MoleculeRecord]:
        """The options that name a format or a column are only for the other files."""
        options = self._read_options._replace(format=None, column=None, name_column=None)
        if self.query_path is None:
            record = MoleculeRecord("the query", 0, None, query, rdkit_molecules.from_smiles(query))
            records = [prepared(record, options)]
        else:
            records = list(read_molecules(self.query_path, self._query_name, options))
        for each in records:
            if isinstance(each, BadRecord):
                raise InputError(f"the query cannot be used: {each}")
        return cast(list[MoleculeRecord], records)

    def records(self, runner: JobRunner, similarity: bool) -> Iterator[MoleculeRecord]:
        """Yield the usable molecules, and give `runner` the bad records and the doubts."""
        finder, count = MismatchFinder[MoleculeRecord](self.rules, similarity), 0
        has_coordinates = not all(self._has_bonds)
        if self._left_out:
            runner.add_doubts([self._doubt_of_mixture([*runner.files, self._query_name])])

        def note(record: MoleculeRecord) -> None:
            runner.add_doubts(record.doubts)
            if isinstance(molecule := record.molecule, Graph):
                finder.add(record, molecule._atoms, molecule._bonds, True)
            elif has_coordinates:
                finder.add(record, *rdkit_molecules.input_columns(molecule), False)

        for query in self.queries or ():
            note(query)
        for index, (path, file) in enumerate(zip(runner.paths, runner.files, strict=True)):
            for record in read_molecules(path, file, self._read_options):
                if isinstance(record, BadRecord):
                    runner.skip(record)
                    continue
                note(record)
                count += 1
                yield record
            runner.check_unchanged(index)
        if count < (1 if self.queries else 2):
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


def _query_path(query: Any) -> AnyPath | None:
    """`None` for a SMILES. A file of that name goes first."""
    # `Path.exists` would raise for a SMILES that is too long to be a name.
    if isinstance(query, str) and not (is_url(query) or os.path.exists(query)):  # noqa: PTH110
        if rdkit_molecules.is_smiles(query):
            return None
        raise InputError(f"the query {_quoted(query)} is neither a file nor a SMILES")
    if not isinstance(query, str | os.PathLike):
        raise InputError(f"query must be a SMILES or the path of a file, got {_quoted(query)}")
    return as_paths(query)[0]
