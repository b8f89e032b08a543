"""GRO, mol2, XTC, TRR and DCD, through chemfiles."""

import contextlib
import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .elements import with_elements, without_elements
from .parsed import Parsed, asymmetric_unit_doubt, import_reader

_WARNINGS_LOCK = threading.Lock()  # `catch_warnings` is not safe among a worker's threads.
_GROMACS_HEADER_BYTES = 92  # At most, in a frame of XTC or TRR.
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
    if len(values) not in (0, 3, 9):  # ASE leaves the line blank for a molecule.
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
    if not Path(path).stat().st_size:
        return
    with _calling_chemfiles() as caught:
        trajectory = import_reader("chemfiles").Trajectory(path, "r", file_format.upper())
    with trajectory:
        count = trajectory.nsteps
        for step in range(1, count + 1):
            with _calling_chemfiles():
                frame = trajectory.read()
            if file_format == "trr" and not frame["has_positions"]:
                yield "it has velocities or forces, but no positions"
                continue
            atoms, doubts = _atoms(frame), {}
            if step == count and not _ends_with_a_frame(path, file_format, len(atoms)):
                doubts["cut_short"] = "it is cut short within a frame, which is left out"
            elif step == count and (announced := _announced_frames(caught)) > count:
                doubts["cut_short"] = (  # Some sound files have a wrong header.
                    f"it announces {announced} frames, but has {count}, so it may be cut short"
                )
            yield without_elements(Parsed(atoms, doubts))


def _announced_frames(caught: list[warnings.WarningMessage]) -> int:
    """The count in the header of a DCD file, if chemfiles has warned that it is wrong."""
    found = re.search(r"header claims (\d+) frames", " ".join(str(w.message) for w in caught))
    return int(found[1]) if found else 0


def _ends_with_a_frame(path: str, file_format: str, num_atoms: int) -> bool:
    """chemfiles drops a part of a frame silently: any part in DCD, and otherwise a header's."""
    content = np.memmap(path, np.uint8, "r").data
    if file_format == "dcd":  # A Fortran record has its size at each end.
        markers = [(content[-width:], width) for width in (4, 8)]
        return any(
            size and content[-size - 2 * width :][:width] == marker
            for marker, width in markers
            for size in (int.from_bytes(marker, "little"), int.from_bytes(marker, "big"))
        )
    if file_format == "xtc" and num_atoms < 10:  # Such frames are not compressed.
        return len(content) % (56 + 12 * num_atoms) == 0
    # Every frame starts with the same two words.
    start, tail = bytes(content[:8]), bytes(content[1 - _GROMACS_HEADER_BYTES :])
    return not (len(content) % 4 or start in tail or tail.endswith(start[:4]))
