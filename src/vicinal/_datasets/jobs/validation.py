"""The job that validates structures."""

import collections
from typing import Any

import numpy as np

from ..._arrays import units
from ..._arrays.scalars import as_length
from ..._system.problems import Problem
from ..._system.validation import check_arrays
from ..files import BadRecord
from ..readers.frames import joined
from ..readers.structure_files import RawRecord, StructureRecord
from ..storage.shards import ShardWriter
from .job import ChunkResult, Totals
from .structure_job import ReadOptions, StructureJob, first_doubts

COLUMNS = ("file", "frame", "line", "code", "severity", "atom", "partner", "message", "remedy")


class ValidationJob(StructureJob):
    """Its payload is one row for each problem. Atoms are counted within their own structure."""

    kind = "validate"

    def __init__(self, length_unit: str, overlap: bool | float, read_options: ReadOptions) -> None:
        units.factor(length_unit, units.ANGSTROM)
        if not isinstance(overlap, bool):
            overlap = as_length("overlap", overlap, zero_allowed=True)
        super().__init__({"length_unit": length_unit, "overlap": overlap}, read_options)

    def can_reuse(self, totals: Totals) -> bool:
        return "not_checked" not in totals["codes"]  # That check may have lacked memory.

    def process(self, chunk: list[RawRecord], writer: ShardWriter | None) -> ChunkResult:
        records = self.parse(chunk)
        structures = [record for record in records if isinstance(record, StructureRecord)]
        rows = self._rows(structures) if structures else []
        severities = collections.Counter(row["severity"] for row in rows)
        invalid = {(row["file"], row["frame"]) for row in rows if row["severity"] == "error"}
        totals = {
            "structures": len(structures),
            "atoms": sum(len(each.atoms) for each in structures),
            "invalid": len(invalid),
            "errors": severities["error"],
            "warnings": severities["warning"],
            "codes": dict(collections.Counter(row["code"] for row in rows)),
        }
        if writer is not None:
            writer.add({name: [row[name] for row in rows] for name in COLUMNS})
        skipped = [each for each in records if isinstance(each, BadRecord)]
        return ChunkResult(totals, skipped, rows, first_doubts(structures))

    def _rows(self, structures: list[StructureRecord]) -> list[dict[str, Any]]:
        arrays, settings = joined([each.atoms for each in structures]), self.settings
        problems = check_arrays(
            arrays, settings["length_unit"], settings["overlap"], "warning", None, hide_batch=True
        )[0]
        offsets: np.ndarray = arrays["batch_ptr"]

        def row(problem: Problem) -> dict[str, Any]:
            assert problem.system is not None
            first = int(offsets[problem.system])
            local_atoms = [k if k is None else k - first for k in (problem.atom, problem.partner)]
            fields = problem.code, problem.severity, *local_atoms, problem.message, problem.remedy
            return dict(zip(COLUMNS, (*structures[problem.system][:3], *fields), strict=True))

        return list(map(row, sorted(problems, key=lambda problem: problem.system or 0)))
