"""The problems of a chunk of structures."""

import collections
from typing import Any

import numpy as np

from .._arrays import units
from .._arrays.scalars import as_length
from .._neighbors.structures import parts_of
from .._system.problems import Problem
from .._system.validation import check_arrays
from .files import BadRecord
from .running import Outcome, StructureJob
from .shards import Writer
from .structure_files import Piece, Structure, parsed

COLUMNS = ("file", "frame", "line", "code", "severity", "atom", "partner", "message", "remedy")


class ValidationJob(StructureJob):
    """Its product is a row for each problem, with atoms counted within their structure."""

    kind = "validate"

    def __init__(self, length_unit: str, overlap: bool | float, kind: str | None) -> None:
        units.factor(length_unit, units.ANGSTROM)
        if not isinstance(overlap, bool):
            overlap = as_length("overlap", overlap, zero_allowed=True)
        super().__init__({"length_unit": length_unit, "overlap": overlap}, kind)

    def process(self, chunk: list[Piece], writer: Writer | None) -> Outcome:
        records = list(parsed(chunk))
        structures = [record for record in records if isinstance(record, Structure)]
        rows = self._rows(structures) if structures else []
        severities = collections.Counter(row["severity"] for row in rows)
        flawed = {(row["file"], row["frame"]) for row in rows if row["severity"] == "error"}
        tally = {
            "structures": len(structures),
            "atoms": sum(len(each.atoms) for each in structures),
            "invalid": len(flawed),
            "errors": severities["error"],
            "warnings": severities["warning"],
            "codes": dict(collections.Counter(row["code"] for row in rows)),
        }
        if writer is not None:
            writer.add({name: [row[name] for row in rows] for name in COLUMNS})
        return Outcome(tally, [each for each in records if isinstance(each, BadRecord)], rows)

    def _rows(self, structures: list[Structure]) -> list[dict[str, Any]]:
        arrays, settings = parts_of([each.atoms for each in structures]), self.settings
        problems = check_arrays(
            arrays, settings["length_unit"], settings["overlap"], "warning", None, apart=True
        )[0]
        offsets: np.ndarray = arrays["batch_ptr"]

        def row(problem: Problem) -> dict[str, Any]:
            assert problem.system is not None
            first = int(offsets[problem.system])
            own = [k if k is None else k - first for k in (problem.atom, problem.partner)]
            told = problem.code, problem.severity, *own, problem.message, problem.remedy
            return dict(zip(COLUMNS, (*structures[problem.system][:3], *told), strict=True))

        return list(map(row, sorted(problems, key=lambda problem: problem.system or 0)))
