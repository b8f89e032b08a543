"""Each format gives the atoms that its file holds, and says what is doubtful about them."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import ase.build
import ase.io
import ase.spacegroup
import chemfiles
import numpy as np
import pytest

from tests.helpers.structure_files import SAMPLES, TWO_FRAMES, read
from vicinal import InputError, VicinalError, datasets
from vicinal._datasets.files import BadRecord
from vicinal._datasets.readers import structure_files
from vicinal._mcs.molecules import rdkit_molecules

CASES = json.loads((SAMPLES / "expected.json").read_text())
READABLE = [case["file"] for case in CASES if "refused" not in case]
TRICLINIC = ase.cell.Cell.new([10, 11, 12, 80, 85, 70]).array


def sample(name):
    return (SAMPLES / name).read_text()


def codes(record):
    return [doubt.code for doubt in record.doubts]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.atoms == other.atoms and codes(one) == codes(other)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_samples(any_command, case):
    status, out, err = any_command(
        "neighbors", SAMPLES / case["file"], *case["args"].split(), "--json"
    )
    if "refused" in case:
        assert "cut short" in status
        return
    report = json.loads(out)
    assert all(report[name] == case[name] for name in ("atoms", "pairs") if name in case)
    assert err.splitlines() == ["warning: {file}: {message}".format(**d) for d in report["doubts"]]
    assert "warns" not in case or err.count(case["warns"]) == 1


@pytest.mark.parametrize("name", READABLE)
@pytest.mark.parametrize("small", [True, False])
def test_samples_as_people_save_them(tmp_path, monkeypatch, name, small):
    expected = read(tmp_path, name, content := (SAMPLES / name).read_bytes())
    monkeypatch.setattr(structure_files, "_MAX_WHOLE_FILE_BYTES", 10**6 if small else 10)
    if not name.endswith(".dcd"):
        content = (sample(name) + "\n\n").replace("\n", "\r\n").encode("utf-8-sig")
    assert_same(read(tmp_path, f"{name.upper()}.GZ", gzip.compress(content)), expected)


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("origx.pdb", "pdb proteindatabank"),
        ("mini.cif", "cif mmcif"),
        ("salt.gro", "gro gromacs"),
        ("cp2k_small.dcd", "dcd cp2k-dcd"),
        ("v3000.sdf", "sdf mol"),
        ("a.data", "lammps-data"),
    ],
)
def test_names_of_formats(tmp_path, name, formats):
    expected = read(tmp_path, name, content := (SAMPLES / name).read_bytes())
    for file_format in formats.split():
        structure_files.check_format(file_format)
        assert_same(read(tmp_path, "unnamed", content, file_format), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
def test_a_binary_trajectory_through_a_pipe():
    line = [
        sys.executable,
        "-m",
        "vicinal",
        "neighbors",
        "/dev/stdin",
        "--format=dcd",
        "--cutoff=2",
    ]
    content = (SAMPLES / "cp2k_small.dcd").read_bytes()
    done = subprocess.run(line, input=content, capture_output=True, check=True)
    assert b"structures    2 (2 periodic)" in done.stdout


@pytest.mark.parametrize("suffix", ["gro", "pdb", "cif", "sdf"])
def test_what_ase_writes(tmp_path, suffix):
    crystal = ase.build.bulk("NaCl", "rocksalt", a=5.6)  # Its first vector is not along x.
    for atoms in [ase.build.molecule("CH3Cl")] + [crystal] * (suffix != "sdf"):
        ase.io.write(path := tmp_path / f"a.{suffix}", atoms)
        (found,) = read(tmp_path, path.name, path.read_bytes())
        assert (found.atoms.numbers == atoms.numbers).all() and (found.atoms.pbc == atoms.pbc).all()
        np.testing.assert_allclose(found.atoms.cell.cellpar(), atoms.cell.cellpar(), atol=1e-2)
        distances = [each.get_all_distances(mic=True) for each in (found.atoms, atoms)]
        np.testing.assert_allclose(*distances, atol=2e-2)


def test_a_runner_file_is_no_lammps_data(tmp_path):
    ase.io.write(path := tmp_path / "a.data", ase.build.bulk("Cu"), format="runnerdata")
    assert read(tmp_path, "a.data", path.read_bytes())[0].atoms.numbers.tolist() == [29]


def pdb_atom(name, residue, number, x, altloc=" ", occupancy=1.0, element=""):
    start = f"ATOM      1 {name:4}{altloc}{residue:>3} A{number:4d}    "
    return f"{start}{x:8.3f}   0.000   0.000{occupancy:6.2f}  0.00{element:>12}\n"


def test_pdb_atoms_keep_their_order_when_numbers_repeat(tmp_path):
    xs = np.arange(100_010) / 100
    text = "".join(pdb_atom("O", "HOH", k % 10_000, x, element="O") for k, x in enumerate(xs))
    (found,) = read(tmp_path, "a.pdb", text)
    assert np.array_equal(found.atoms.positions[:, 0], xs) and not found.doubts


def test_only_alternate_locations_are_left_out(tmp_path):
    rows = [
        ("CB", "SER", 1, 0, "A", 0.5),
        ("CB", "SER", 1, 1, "B", 0.5),
        ("OG", "SER", 1, 2, "B", 0.5),  # It has no location A.
        ("OG", "SER", 1, 3, "C", 0.5),
        ("CB", "ALA", 2, 4, "A", 0.5),
        ("SG", "CYS", 2, 5, "B", 0.5),  # The whole residue is an alternative.
        ("C", "LIG", 3, 6),
        ("C", "LIG", 3, 7, " ", 0.3),
    ]
    (found,) = read(tmp_path, "a.pdb", "".join(pdb_atom(*row, element="C") for row in rows))
    assert found.atoms.positions[:, 0].tolist() == [0, 2, 4, 6, 7]
    assert codes(found) == ["alternate_locations", "partial_occupancy"]


@pytest.mark.parametrize("suffix", ["pdb", "gro"])
def test_elements_from_names(tmp_path, suffix):
    names = "ALA:CA:C CA:CA:Ca SER:HG:H HG:HG:Hg HEM:NA:N NA+:NA:Na SOD:SOD:Na HEM:FE:Fe"
    names += " SOL:OW:O ALA:1HB:H LIG:CL1:Cl ION:NA:Na MSE:SE:Se LIG:Co1:Co SOL:MW:X"
    names += " ALA:N:N MIN:CaM2:Ca MIN:SiT:Si MIN:Oh1:O"
    rows = [each.split(":") for each in names.split()]
    text = "".join(pdb_atom(name, residue, 1, 0) for residue, name, _ in rows)
    if suffix == "gro":
        lines = [f"    1{residue:5}{name:>5}    1{'   0.000' * 3}" for residue, name, _ in rows]
        text = "\n".join(["", str(len(rows)), *lines, "1\t2\t3\n"])
    (found,) = read(tmp_path, f"a.{suffix}", text)
    assert list(found.atoms.symbols) == [row[2] for row in rows]
    assert codes(found) == ["guessed_elements", "missing_elements"]


def test_the_column_of_a_pdb_name_tells_its_element(tmp_path):
    names = {" CA": "C", "CA": "Ca", "CO": "Co", "NI1": "Ni", " NE2": "N", "HG11": "H", "HG": "Hg"}
    (found,) = read(tmp_path, "a.pdb", "".join(pdb_atom(name, "LIG", 1, 0) for name in names))
    assert list(found.atoms.symbols) == list(names.values())


@pytest.mark.parametrize(("scale", "first_vector"), [(0.1, [0, 10, 0]), (0.2, [10, 0, 0])])
def test_scale_turns_a_cell_unless_it_is_of_another(tmp_path, scale, first_vector):
    rows = scale * np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    lines = [
        "SCALE{}    {:10.6f}{:10.6f}{:10.6f}        0.00000\n".format(k, *row)
        for k, row in enumerate(rows, 1)
    ]
    cell, *rest = sample("origx.pdb").splitlines(True)
    (found,) = read(tmp_path, "a.pdb", "".join([cell, *lines, *rest]))
    np.testing.assert_allclose(found.atoms.cell[0], first_vector, atol=1e-9)


def test_a_pdb_cell_line_may_be_short(tmp_path):
    text = "CRYST1 80.000   80.000   80.000  60.00  60.00  90.00\n" + pdb_atom("O", "HOH", 1, 0)
    cell = read(tmp_path, "a.pdb", text)[0].atoms.cell
    np.testing.assert_allclose(cell.cellpar(), [80, 80, 80, 60, 60, 90])


def test_mmcif_models_and_alternate_locations(tmp_path):
    head = sample("mini.cif").partition("ATOM")[0].replace("loop_", SPACE_GROUP + "loop_")
    tags = "".join(f"_atom_site.{t}\n" for t in ("label_alt_id", "pdbx_PDB_model_num"))
    rows = "ATOM 1 N 1 0 0 A 1\nATOM 2 N 2 0 0 B 1\nATOM 3 D 3 0 0 . 2\n"
    first, second = read(tmp_path, "a.cif", head + tags + rows)
    assert [first.atoms.positions.tolist(), second.atoms.numbers.tolist()] == [[[1, 0, 0]], [1]]
    assert codes(first) == ["alternate_locations", "asymmetric_unit"]


SPACE_GROUP = "_symmetry.space_group_name_H-M 'P 21 21 21'\n"
SILICON, SYMBOL = "Si1 Si 0.125 0.125 0.125 1\n", "'F d -3 m :2'"


@pytest.mark.parametrize(
    ("changes", "formula", "doubts"),
    [
        ({" :2": ""}, "Si8", ["guessed_symmetry"]),
        ({" :2": "", "0.125": "0"}, "Si8", ["guessed_symmetry"]),
        ({SYMBOL: "'F d -3 m'\n_space_group_IT_coordinate_system_code 1"}, "Si16", []),
        ({SYMBOL: "?", "227": "225", "0.125": "0"}, "Si4", []),
        ({SYMBOL: f"{SYMBOL}\n_symmetry_equiv_pos_as_xyz x,y,z"}, "Si", ["guessed_symmetry"]),
        ({SILICON: SILICON + SILICON.replace("0.125", "0.875")}, "Si8", []),
        (
            {SILICON: SILICON[:-2] + "0.3\nGe1 Ge 0.125 0.125 0.125 0.7\n"},
            "Ge8",
            ["partial_occupancy"],
        ),
        ({"_atom_site_label\n": "", "Si1 ": ""}, "Si8", []),
        ({"_atom_site_type_symbol\n": "", " Si ": " "}, "Si8", ["guessed_elements"]),
        ({"fract": "Cartn", "0.125": "0.67875"}, "Si8", []),
    ],
)
def test_crystals(tmp_path, changes, formula, doubts):
    text = sample("origin2.cif")
    for old, new in changes.items():
        text = text.replace(old, new)
    (found,) = read(tmp_path, "a.cif", text)
    assert (found.atoms.get_chemical_formula(), codes(found)) == (formula, doubts)


def test_a_crystal_equals_that_of_ase(tmp_path):
    (found,) = read(tmp_path, "a.cif", sample("origin2.cif"))
    expected = ase.spacegroup.crystal(
        "Si", [[0.125] * 3], spacegroup=227, setting=2, cell=[5.43] * 3
    )
    sites = [sorted(each.positions.round(6).tolist()) for each in (found.atoms, expected)]
    assert sites[0] == sites[1]


def test_mol2_molecules_with_the_types_of_a_force_field(tmp_path):
    gaff = sample("mini.mol2").replace("C.3", "ca 1 LIG").replace("O.3", "os 1 LIG")
    cell = "@<TRIPOS>CRYSIN\n10 11 12 80 85 70 2 1\n"
    first, second = read(tmp_path, "a.mol2", sample("mini.mol2") + gaff + cell)
    assert [str(each.atoms.symbols) for each in (first, second)] == ["CO", "CO"]
    assert (codes(first), codes(second)) == ([], ["asymmetric_unit", "guessed_elements"])
    np.testing.assert_allclose(second.atoms.cell, TRICLINIC, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("origx.pdb", "   9.500", "********", "line 6 lacks a number in columns 31 to 38"),
        ("origx.pdb", "  90.00 P", "        P", "line 1 lacks a number"),
        ("origx.pdb", "END", sample("zero_cell.pdb")[:55], None),
        ("altloc.pdb", "END", "END\n" + sample("origx.pdb")[:55], "no model comes after it"),
        ("origin2.cif", "F d -3 m :2", "Q 5", "symmetry is unknown"),
        ("origin2.cif", "_cell_angle_beta 90\n", "", "lacks a length or an angle"),
        ("origin2.cif", "Si 0.125", "Si ?", "not a number"),
        ("mini.cif", "_cell.angle_beta 90\n", "", "lacks a length or an angle"),
        ("salt.gro", "    2\n", "    1\n", "box of 3 or 9 numbers"),
        ("salt.gro", "0.380", "0.3x0", "0.3x0"),
        ("mini.mol2", "2 1\nS", "1 1\nS", "announces 1 atoms, but has lines for 2"),
        ("a.data", "4 atoms", "5 atoms", "cut short"),
        ("v3000.sdf", "COUNTS 9", "COUNTS 10", "not a valid molfile"),
    ],
)
def test_faults_are_named(tmp_path, name, old, new, message):
    found = read(tmp_path, name, sample(name).replace(old, new))
    faults = [each.message for each in found if isinstance(each, BadRecord)]
    assert message in faults[0] if message else not faults


@pytest.mark.parametrize("name", [n for n in READABLE if not n.endswith(".dcd")] + ["a.xyz"])
def test_a_very_long_line_is_not_quoted_whole(tmp_path, name):
    lines = (TWO_FRAMES if name == "a.xyz" else sample(name)).split("\n")
    for k, line in enumerate(lines):
        for changed in ("x" * 3000 + line, line + "9" * 3000):
            for found in read(tmp_path, name, "\n".join([*lines[:k], changed, *lines[k + 1 :]])):
                said = [found] if isinstance(found, BadRecord) else found.doubts
                assert all(len(each.message) < 250 for each in said)


@pytest.mark.parametrize("name", ["two_frames.gro", "a.data", "mini.cif", "notype.lammpstrj"])
def test_a_last_line_without_its_end(tmp_path, name):
    *others, last = read(tmp_path, name, sample(name).rstrip())
    assert "cut_short" in codes(last) and not any("cut_short" in codes(each) for each in others)
    assert "cut_short" not in codes(read(tmp_path, name, sample(name))[-1])


@pytest.mark.parametrize("suffix", ["xtc", "trr", "dcd"])
@pytest.mark.parametrize("size", [3, 12])
def test_binary_trajectories_whole_and_cut_short(tmp_path, suffix, size):
    frames, path = np.random.default_rng(0).uniform(0, 9, (2, size, 3)), tmp_path / f"w.{suffix}"
    for positions in frames:
        first_bytes = path.stat().st_size if path.exists() else 0
        frame = chemfiles.Frame()
        frame.resize(size)
        frame.positions[:], frame.cell = positions, chemfiles.UnitCell([10, 11, 12], [80, 85, 70])
        with chemfiles.Trajectory(str(path), "a" if first_bytes else "w") as trajectory:
            trajectory.write(frame)
    content, name = path.read_bytes(), f"a.{suffix}"
    for found, positions in zip(read(tmp_path, name, content), frames, strict=True):
        np.testing.assert_allclose(found.atoms.positions, positions, atol=0.01)
        np.testing.assert_allclose(found.atoms.cell, TRICLINIC, atol=1e-4)
        assert found.atoms.pbc.all() and codes(found) == ["missing_elements"]
    for end in range(first_bytes + 1, len(content), 3):
        last = read(tmp_path, name, content[:end])[-1]
        assert isinstance(last, BadRecord) or "cut_short" in codes(last)


def test_options_that_need_elements(any_command):
    for name in ("cp2k_small.dcd", "a.data"):
        assert "no elements" in any_command("neighbors", SAMPLES / name, "--radii", 1.2)[0]


def test_a_doubt_does_not_fail_a_check(any_command):
    assert not any_command("validate", SAMPLES / "symmetry.pdb", "--strict")[0]


@pytest.mark.parametrize(
    ("package", "name", "extra"),
    [
        ("gemmi", "origx.pdb", "formats"),
        ("gemmi", "ops.cif", "formats"),
        ("chemfiles", "cp2k_small.dcd", "formats"),
        ("rdkit", "v3000.sdf", "mcs"),
    ],
)
def test_a_missing_package_is_no_bad_record(tmp_path, monkeypatch, package, name, extra):
    molecule = ase.build.molecule("CH3Cl")
    ase.io.write(v2000 := tmp_path / "a.sdf", molecule)
    monkeypatch.setitem(sys.modules, package, None)
    rdkit_molecules.chem.cache_clear()
    with pytest.raises(VicinalError, match=rf"\[{extra}\]"):
        read(tmp_path, name, (SAMPLES / name).read_bytes())
    (found,) = read(tmp_path, "a.sdf", v2000.read_bytes())
    np.testing.assert_allclose(found.atoms.positions, molecule.positions, atol=1e-4)


@pytest.mark.parametrize(
    ("comment", "options", "pairs"),
    [
        ("", "--cell 2,2,2", 6),
        ("", "--cell 2,2,2,90,90,60", 8),
        ("", "--cell 2,0,0,0,9,0,0,0,9", 2),
        ("", "--cell 2,2,2 --pbc T,F,T", 4),
        ('Lattice="2 0 0 0 2 0 0 0 9"', "--pbc false", 0),
        ('Lattice="2 0 0 0 2 0 0 0 9"', "--pbc FTT", 2),
        ('Lattice="9 0 0 0 9 0 0 0 9" pbc="T T F"', "--cell 2,2,2", 4),
    ],
)
def test_cell_and_pbc(any_command, comment, options, pairs):
    Path("a.xyz").write_text(f"1\n{comment}\nH 0 0 0\n")
    out = any_command("neighbors", "a.xyz", "--cutoff", 2.1, "--json", *options.split())[1]
    assert json.loads(out)["pairs"] == pairs


def test_a_cell_or_pbc_that_cannot_be(any_command):
    Path("a.xyz").write_text("2\n\nH 0 0 0\nH 0 0 3.9\n")
    assert "1 overlap" in any_command("validate", "a.xyz", "--cell", "4 4 4")[1]
    assert any_command("validate", "a.xyz", "--pbc", "T")[0] == 3
    for options in ("--cell 4,4", "--cell a,b,c", "--pbc TF", "--pbc xy"):
        assert any_command("validate", "a.xyz", *options.split())[0] == 2
    for cell in (4, [4, 4, -4], [4, 4, np.nan], [0, 0, 0], [4, 4, 4, 10, 10, 90], "big"):
        with pytest.raises(InputError, match="is no cell"):
            datasets.validate("a.xyz", "out", cell=cell)
    for pbc in ("TTF", [True, False], 2):
        with pytest.raises(InputError, match="pbc must be"):
            datasets.neighbors("a.xyz", "out", 1.0, pbc=pbc)
