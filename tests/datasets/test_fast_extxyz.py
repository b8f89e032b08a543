"""The fast path for extended XYZ gives what ASE gives, or leaves the frame to it."""

import gzip
import io

import ase.build
import ase.io
import ase.io.extxyz
import numpy as np
import pytest
from ase.calculators.emt import EMT
from hypothesis import given
from hypothesis import strategies as st

from vicinal import datasets
from vicinal._datasets.readers.fast_extxyz import parse_simple_frames

LATTICE = 'Lattice="4.0 0.1 0.2 -1.5 5.0 0.3 0.4 1e-1 6"'
COLUMNS = "Properties=species:S:1:pos:R:3"
ROWS = "O 0.1 0.2 0.3\nCl -1 2.5e0 3.25\n"
WIDER_ROWS = "O 0.1 0.2 0.3 1 2 3\nCl -1 2.5e0 3.25 4 5 6\n"
USUAL = [
    f"2\n\n{ROWS}",
    f"2\nsome words\n{ROWS}".rstrip(),
    f'2\n{LATTICE} {COLUMNS} pbc="T F T" name=salt\n{ROWS}',
    f'2\n{LATTICE} {COLUMNS} config_type=bulk-1 note="a = b" pbc="T F T"\n{ROWS}',
    f"2\npbc=F {LATTICE}\n{ROWS}",
    f'2\n{LATTICE} Lattice="1 2 3 4 5 6 7 8 9"\n{ROWS}',
    f"2\n{LATTICE} {COLUMNS}:forces:R:2:kind:I:1 energy=-1.5\n{WIDER_ROWS}",
    "1\nname=007\n\tH\t1\t2\t3 \n",
]
UNUSUAL = [
    "0\n\n",
    f"2\n{COLUMNS}:Z:I:1:extra:R:2\n{WIDER_ROWS}",
    f"2\n{COLUMNS}:positions:R:3\n{WIDER_ROWS}",
    f"2\nProperties=species:S:1:forces:R:3:pos:R:3\n{WIDER_ROWS}",
    f"2\n{COLUMNS}:forces:R:3\n{ROWS}",
    f"2\n\n{WIDER_ROWS}",
    f"2\n\n{ROWS}VEC1 4 0 0\n",
    f'2\nLattice="1 2 3" {COLUMNS}\n{ROWS}',
    "2\n\nH 0 0\nH 0 0 1 1\n",
    "1\n\ncl 0 0 0\n",
]


def parse_simple_frame(text):
    """Between other frames, which must not be affected."""
    before, frame, after = parse_simple_frames([USUAL[0], text, USUAL[2]])
    assert (
        before.positions.tolist() == after.positions.tolist() == [[0.1, 0.2, 0.3], [-1, 2.5, 3.25]]
    )
    return frame


def assert_as_ase_reads(atoms, text):
    expected = ase.io.read(io.StringIO(text), format="extxyz")
    for name in ("numbers", "positions", "cell", "pbc"):
        np.testing.assert_array_equal(getattr(atoms, name), getattr(expected, name))
    assert str(atoms.info.get("name")) == str(expected.info.get("name"))


@pytest.mark.parametrize("text", USUAL)
def test_usual_frames(text):
    assert_as_ase_reads(parse_simple_frame(text), text)


@pytest.mark.parametrize("text", UNUSUAL)
def test_unusual_frames_are_left_to_ase(text):
    assert parse_simple_frame(text) is None


def test_a_frame_of_a_training_set():
    atoms, file = ase.build.bulk("Cu").repeat((2, 1, 3)), io.StringIO()
    atoms.rattle(0.1)
    atoms.calc = EMT()
    atoms.get_stress()
    ase.io.write(file, atoms, format="extxyz")
    assert_as_ase_reads(parse_simple_frame(file.getvalue()), file.getvalue())


@pytest.mark.parametrize("name", ["train.xyz", "train.extxyz", "train.extxyz.gz"])
def test_a_job_leaves_only_the_unusual_frames_to_ase(tmp_path, monkeypatch, name):
    unusual = f"2\n{COLUMNS}:positions:R:3\n{WIDER_ROWS}"
    text = "".join(frame.removesuffix("\n") + "\n" for frame in (*USUAL, unusual))
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    read_by_ase, read_extxyz = [], ase.io.extxyz.read_extxyz

    def recording(file, *arguments, **options):
        read_by_ase.append(file.getvalue())
        yield from read_extxyz(file, *arguments, **options)

    monkeypatch.setattr(ase.io.extxyz, "read_extxyz", recording)
    data = datasets.validate(path, tmp_path / "out", overlap=False)
    assert data.summary["structures"] == len(USUAL) + 1 and read_by_ase == [unusual]


@given(st.sampled_from(USUAL + UNUSUAL), st.randoms())
def test_damaged_frames(text, random):
    for _ in range(20):
        at = random.randrange(2, len(text))
        damage = random.choice(["", *"\"'\\=:,#_-+.e1 \t\x0c\x00\xa0TZ[{"])
        damaged = text[:at] + damage + text[at + (text[at] != "\n" and random.random() < 0.5) :]
        if (atoms := parse_simple_frame(damaged)) is not None:
            assert_as_ase_reads(atoms, damaged)
