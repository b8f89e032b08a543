"""GRO, mol2, XTC, TRR and DCD, through chemfiles."""

import contextlib
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .elements import with_elements, without_elements
from .parsed import Parsed, asymmetric_unit_doubt, import_reader

_WARNINGS_LOCK = threading.Lock()  # `catch_warnings` is not safe among a worker's threads.
_DCD_FRAME_COUNTS = re.compile(r"header claims (\d+) frames, .* we have (\d+)")
_GRO_BOX_ORDER = [0, 4, 8, 1, 2, 3, 5, 6, 7]  # The diagonal comes first.
_ANGSTROMS_PER_NM = 10


@contextlib.contextmanager
def _calling_chemfiles() -> Iterator[list[warnings.WarningMessage]]:
    """Collect its warnings, and convert its errors, which are not `Exception`s."""
    chemfiles = import_reader("chemfiles")
    with _WARNINGS_LOCK, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield caught
        except chemfiles.ChemfilesError as error:
            raise ValueError(str(error)) from None


def _read_text(lines: list[str], format_name: str) -> Any:
    content = "\n".join([*lines, ""]).encode("ascii", "replace")  # chemfiles does not copy it.
    with (
        _calling_chemfiles(),
        import_reader("chemfiles").MemoryTrajectory(content, "r", format_name) as trajectory,
    ):
        return trajectory.read()


def _atoms(frame: Any, cell: np.ndarray | None = None) -> Any:
    import ase

    if cell is None:
        cell = frame.cell.matrix.T
        cell[np.abs(cell) < 1e-14 * np.abs(cell).max()] = 0  # chemfiles' cosine of 90° is not 0.
    return ase.Atoms(positions=frame.positions.reshape(-1, 3), cell=cell, pbc=cell.any())


def parse_gro_frame(text: str) -> Parsed:
    _, count, *rows, box = text.removesuffix("\n").split("\n")
    # chemfiles ignores a box with tabs, and three of the nine numbers of a turned one.
    values, cell = box.split(), np.zeros(9)
    if len(values) not in (3, 9):
        raise ValueError(f"its last line must be a box of 3 or 9 numbers, not {box!r}")
    cell[_GRO_BOX_ORDER[: len(values)]] = [_ANGSTROMS_PER_NM * float(value) for value in values]
    atoms = _atoms(_read_text(["", count, *rows, "0 0 0"], "GRO"), cell.reshape(3, 3))
    # chemfiles joins residues of equal number, which repeat in a large box.
    names, residues = [row[10:15] for row in rows], [row[5:10] for row in rows]
    return with_elements(Parsed(atoms, {}), -1, names, residues)


def parse_mol2_molecule(text: str) -> Parsed:
    from ase.data import atomic_numbers

    sections = {
        name.strip(): body.split("\n")
        for name, _, body in (part.partition("\n") for part in text.split("@<TRIPOS>")[1:])
    }
    title, counts, *_ = *sections["MOLECULE"], "", ""
    rows, crystal = (
        [words for words in map(str.split, sections.get(name, ())) if words and words[0][0] != "#"]
        for name in ("ATOM", "CRYSIN")
    )
    if (announced := int((counts.split() or "0")[0])) != len(rows) or not rows:
        raise ValueError(f"it announces {announced} atoms, but has lines for {len(rows)}")
    # chemfiles insists on the columns and the bonds that the format leaves optional.
    lines = ["@<TRIPOS>MOLECULE", "", str(len(rows)), "SMALL", "NO_CHARGES", "@<TRIPOS>ATOM"]
    lines += [*(" ".join([*words[:6], "1 UNK"]) for words in rows), "@<TRIPOS>BOND"]
    if short := next((words for words in rows if len(words) < 6), None):
        raise ValueError(f"an atom needs six columns, but has {' '.join(short)!r}")
    lines += ["@<TRIPOS>CRYSIN", " ".join(crystal[0])] if crystal else []
    atoms = _atoms(_read_text(lines, "MOL2"))
    atoms.info["name"] = title.strip()
    group = crystal[0][6] if crystal and len(crystal[0]) > 6 else "1"
    doubts = asymmetric_unit_doubt(f"space group {group:.20}") if group != "1" else {}
    # A force field's types, such as ca and HO, are not elements, although chemfiles thinks so.
    numbers = [atomic_numbers.get(words[5].partition(".")[0], -1) for words in rows]
    names, residues = [words[1] for words in rows], ["".join(words[7:8]) for words in rows]
    return with_elements(Parsed(atoms, doubts), numbers, names, residues)


def read_trajectory(path: str, file_format: str) -> Iterator[Parsed | str]:
    """Yield each frame of an XTC, TRR or DCD file, or why it is unusable."""
    with _calling_chemfiles() as caught:
        trajectory = import_reader("chemfiles").Trajectory(path, "r", file_format.upper())
    with trajectory:
        counts = _DCD_FRAME_COUNTS.search(" ".join(str(each.message) for each in caught))
        for _ in range(trajectory.nsteps):
            with _calling_chemfiles():
                frame = trajectory.read()
            if file_format == "trr" and not frame["has_positions"]:
                yield "it has velocities or forces, but no positions"
            else:
                yield without_elements(Parsed(_atoms(frame), {}))
    if counts and int(counts[1]) > int(counts[2]):
        raise ValueError(f"it announces {counts[1]} frames, but has {counts[2]}")
