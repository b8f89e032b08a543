"""Structure files as people save them, and those that ASE alone would misread."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import ase.build
import ase.io
import numpy as np
import pytest
from rdkit import Chem

from tests.helpers.structure_files import TWO_FRAMES, WATER, read
from vicinal._datasets.files import BadRecord
from vicinal._datasets.readers import structure_files

SALT = ase.build.bulk("NaCl", "rocksalt", a=5.64, cubic=True)
FRAMES = [
    ase.Atoms(SALT.symbols, SALT.positions + 0.1 * k, cell=SALT.cell * (1 + k), pbc=True)
    for k in range(3)
]


@pytest.mark.parametrize("suffix", ["cif", "vasp", "pdb", "extxyz.gz", "json"])
def test_other_formats(neighbors_command, suffix):
    ase.io.write(f"salt.{suffix}", ase.build.bulk("NaCl", "rocksalt", a=5.64, cubic=True))
    assert "mean 6.00, min 6, max 6" in neighbors_command(f"salt.{suffix}", "--cutoff", 3)[1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xyz", TWO_FRAMES.replace("\n", "\r\n").encode("utf-8-sig")),
        ("A.XYZ", (TWO_FRAMES + "\n \n").replace("first", "Å").encode("cp1252")),
        ("a.xyz.gz", gzip.compress(TWO_FRAMES.encode(), mtime=0)),
        ("A.XYZ.GZ", gzip.compress(TWO_FRAMES.encode("utf-8-sig"), mtime=0)),
        ("a.xyz", ("\n" + TWO_FRAMES.replace("3\n", "\n 3 \n").rstrip()).encode()),
    ],
    ids=["bom-crlf", "cp1252-blank-end", "gzip", "upper-gzip", "blank-lines"],
)
def test_files_as_people_save_them(neighbors_command, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert re.search("^pairs +8 ", neighbors_command(name, "--cutoff", 2)[1], re.MULTILINE)


@pytest.mark.parametrize(("side", "pairs"), [(4.0, 2), (1.0, 0)])
def test_pdb_cell_behind_a_byte_order_mark_or_as_a_placeholder(
    neighbors_command, tmp_path, side, pairs
):
    ase.io.write("a.pdb", ase.Atoms("H2", [[0.2, 0, 0], [3.8, 0, 0]], cell=[side] * 3, pbc=True))
    (tmp_path / "a.pdb").write_text((tmp_path / "a.pdb").read_text(), "utf-8-sig")
    assert re.search(
        f"^pairs +{pairs} ", neighbors_command("a.pdb", "--cutoff", 2)[1], re.MULTILINE
    )


@pytest.mark.parametrize("suffix", ["cif", "vasp", "pdb", "res"])
@pytest.mark.parametrize("small", [True, False])
def test_other_formats_as_people_save_them(neighbors_command, tmp_path, monkeypatch, suffix, small):
    monkeypatch.setattr(structure_files, "_MAX_WHOLE_FILE_BYTES", 10**6 if small else 10)
    ase.io.write(f"salt.{suffix}", ase.build.bulk("NaCl", "rocksalt", a=5.64, cubic=True))
    text = (tmp_path / f"salt.{suffix}").read_text().replace("\n", "\r\n") + "\r\n\r\n"
    (tmp_path / f"S.{suffix.upper()}.GZ").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert (
        "mean 6.00, min 6, max 6" in neighbors_command(f"S.{suffix.upper()}.GZ", "--cutoff", 3)[1]
    )


def test_cell_vectors_as_lines(neighbors_command, tmp_path):
    ase.io.write("a.xyz", [ase.build.bulk("Cu")] * 2, vec_cell=True)
    assert re.search("^pairs +24 ", neighbors_command("a.xyz", "--cutoff", 3)[1], re.MULTILINE)


def written(folder, name, frames):
    ase.io.write(folder / name, frames)
    return (folder / name).read_text()


def dump(columns="id element x y z"):
    def frame(atoms):
        kinds = atoms.symbols if "element" in columns else 1 + (atoms.numbers == 17)
        rows = [f"{k + 1} {kinds[k]} {x} {y} {z}\n" for k, (x, y, z) in enumerate(atoms.positions)]
        box = "ITEM: BOX BOUNDS pp pp pp\n" + f"0 {atoms.cell[0, 0]}\n" * 3
        head = "ITEM: TIME\n0.5\nITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n8\n"
        return f"{head}{box}ITEM: ATOMS {columns}\n" + "".join(rows)

    return "".join(map(frame, FRAMES))


@pytest.mark.parametrize("name", ["a.extxyz", "a.pdb", "XDATCAR", "fixed_XDATCAR", "a.lammpstrj"])
def test_a_trajectory_whole_and_cut_short(tmp_path, name):
    frames = [ase.Atoms(a, cell=SALT.cell) for a in FRAMES] if "fixed" in name else FRAMES
    text = dump() if name == "a.lammpstrj" else written(tmp_path, name, frames)
    as_saved = (text + "END\n" * (name == "a.pdb") + "\n").replace("\n", "\r\n")
    for found, atoms in zip(read(tmp_path, name, as_saved), frames, strict=True):
        assert (found.atoms.numbers == atoms.numbers).all() and found.atoms.pbc.all()
        np.testing.assert_allclose(found.atoms.positions, atoms.positions, atol=1e-3)
        np.testing.assert_allclose(found.atoms.cell, atoms.cell, atol=1e-3)
    *whole, last = read(tmp_path, name, "".join(text.splitlines(True)[:-3]))
    assert [isinstance(each, BadRecord) for each in (*whole, last)] == [False, False, True]
    assert last.frame == 2 and last.line > whole[1].line > 8


def test_models_share_one_cell_and_lose_no_atom(tmp_path):
    first, *others = written(tmp_path, "a.pdb", [SALT] * 3).splitlines(True)
    text = first + "".join(line for line in others if not line.startswith("CRYST1"))
    assert [each.atoms.cell[2, 2] for each in read(tmp_path, "a.pdb", text)] == [5.64] * 3
    for typo in ("AT0M", "    ATOM"):
        assert "neither ATOM" in read(tmp_path, "a.pdb", text.replace("ATOM", typo, 1))[0].message


def test_a_dump_must_tell_its_boundaries(tmp_path):
    def first(flags):
        return read(tmp_path, "a.lammpstrj", dump().replace("pp pp pp", flags))[0]

    assert first("pp fs pp ").atoms.pbc.tolist() == [True, False, True]
    assert all("three boundaries" in first(flags).message for flags in ("", "pp pp", "pp pp q"))


def test_every_record_of_an_sd_file(tmp_path):
    molecules = [Chem.MolFromSmiles("C" * size) for size in (2, 3, 4)]
    blocks = [*map(Chem.MolToMolBlock, molecules), Chem.MolToV3KMolBlock(molecules[0])]
    found = read(tmp_path, "a.sdf", "$$$$\n".join(blocks))
    assert [len(each.atoms) for each in found] == [2, 3, 4, 2]
    assert [doubt.code for doubt in found[0].doubts] == ["flat_coordinates"]


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("Properties=species:S:1:coords:R:3", "no column pos"),
        ("Properties=species:S:1:old_pos:R:3", "no column pos"),
        ('lattice="4 0 0 0 4 0 0 0 4"', "misses its cell"),
        ('name=Bob\'s Lattice="0 4 4 4 0 4 4 4 0"', "misses its cell"),
        ('Lattice="0 0 0 0 0 0 0 0 0" pbc="F F F"', None),
        ("an fcc lattice = 3.6 A", None),
        ("Properties=species:S:1:pos:R:3:a:R:999999999", "more columns"),
        pytest.param('lattice="' + "0" * 60_000, None, id="zeros"),
    ],
)
def test_comments_that_ase_misreads(tmp_path, comment, message):
    (found,) = read(tmp_path, "a.xyz", f"1\n{comment}\nH 1 2 3\n")
    assert message in found.message if message else found.atoms.positions.tolist() == [[1, 2, 3]]


def test_xyz_without_species(tmp_path):
    (found,) = read(tmp_path, "a.xyz", "1\nProperties=pos:R:3\n1 2 3\n")
    assert [doubt.code for doubt in found.doubts] == ["missing_elements"]


def test_lammps_types_are_no_elements(any_command):
    Path("types.dump").write_text(dump("id type x y z"))
    Path("salt.dump").write_text(dump())
    for options in ("--radii 1.2", "--pair-cutoff Na-Cl=3", "--cutoff 3 --targets Na"):
        assert "no elements" in any_command("neighbors", "types.dump", *options.split())[0]
        assert not any_command("neighbors", "salt.dump", *options.split())[0]
    assert "no elements" in any_command("mcs", "types.dump")[0]
    assert not any_command("neighbors", "types.dump", "--cutoff", 3)[0]


def test_readers_that_mind_a_name_or_a_blank_line(tmp_path):
    (found,) = read(tmp_path, "a.gro", written(tmp_path, "a.gro", SALT) + "\n\n")
    ase.io.write(tmp_path / "a.db", FRAMES)
    database = gzip.compress((tmp_path / "a.db").read_bytes())
    assert [len(each.atoms) for each in (found, *read(tmp_path, "A.DB.GZ", database))] == [8] * 4


def test_nothing_checked_is_no_pass(any_command):
    Path("bad.xyz").write_text("1\n\nH 0 0\n")
    Path("good.xyz").write_text(TWO_FRAMES)
    assert "every record was skipped" in any_command("validate", "bad.xyz", "--skip-invalid")[0]
    assert any_command("validate", "bad.xyz", "good.xyz", "--skip-invalid", "--strict")[0] == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
def test_a_long_pipe():
    line = [
        sys.executable,
        *["-m", "vicinal", "neighbors", "/dev/stdin", "--format", "extxyz", "--cutoff", "1"],
    ]
    done = subprocess.run(line, input=WATER.read_bytes() * 25, capture_output=True, check=True)
    assert b"structures    25 " in done.stdout
