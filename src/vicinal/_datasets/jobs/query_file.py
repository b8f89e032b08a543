"""The file whose atoms are the queries of a neighbor job."""

import hashlib
from typing import Any

from ...errors import InputError
from ..files import BadRecord, as_paths
from ..readers.frames import Frame
from ..readers.structure_files import FrameReader, StructureRecord, parse_records
from .structure_job import first_doubts


class QueryFile:
    """It has one frame for all structures, or one for each frame of their files.

    It is read at once and travels with the job, so that a worker needs no access to it.
    """

    def __init__(self, path: Any) -> None:
        (path,) = as_paths(path)
        self._name = str(path)
        structures = []
        for record in parse_records(FrameReader(path, self._name, None)):
            if isinstance(record, BadRecord):
                raise InputError(f"the queries cannot be used: {record}")
            structures.append(record)
        self.frames = [Frame.from_atoms(each.atoms) for each in structures]
        self.doubts = first_doubts(structures)

    def digest(self) -> str:
        """Stands for the queries in a dataset's settings, so that no run resumes with others."""
        digest = hashlib.sha256()
        for atoms in self.frames:
            digest.update(len(atoms).to_bytes(8, "little"))
            digest.update(atoms.numbers.astype("<i8").tobytes())
            digest.update(atoms.positions.astype("<f8").tobytes())
        return digest.hexdigest()

    def frame_for(self, structure: StructureRecord) -> Any:
        if len(self.frames) == 1:
            return self.frames[0]
        if structure.frame >= len(self.frames):
            raise InputError(
                f"it has no queries, as {self._name} has only {len(self.frames)} frames",
                "give one frame of queries for all structures, or one for each frame",
            )
        return self.frames[structure.frame]
