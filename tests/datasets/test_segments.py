"""Files that are cut into ranges, and databases, against reading them from start to end."""

import gzip
import shutil
import sqlite3
import tempfile
from pathlib import Path

import ase.build
import ase.db
import ase.io
import ase.neighborlist
import numpy as np
import pytest
from hypothesis import given
from rdkit import Chem

from tests.helpers.clusters import contents
from tests.helpers.strategies import fewer, seeds
from tests.helpers.structure_files import SAMPLES
from vicinal import InputError, VicinalError, datasets
from vicinal._datasets.files import BadRecord, InputFile
from vicinal._datasets.jobs import segments, structure_job
from vicinal._datasets.readers import databases
from vicinal._datasets.readers.structure_files import FrameReader

DUMP = """ITEM: TIMESTEP
7
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
0 5
0 5
0 5
ITEM: ATOMS id element x y z
1 O 0 0 0
2 H 1 0 0
"""
MOLFILE = Chem.MolToMolBlock(Chem.MolFromSmiles("CO"))
# Whole frames, and then pieces that damage a file or look like the start of a frame.
PIECES = {
    "extxyz": (
        ["2\n\nH 0 0 0\nH 0 0 1\n", "1\n5\nH 0 0 0\n", " 1 \nname=é\nH 0 0 1e0\n", "0\n0\n"],
        ["\n", "3\n", "H 0 0 0\n", "words\n", "1\n\n", "٣\n", "\r", "1\r2\n", "VEC1 1 0 0\n"],
    ),
    "lammps-dump-text": (
        [DUMP, f"ITEM: TIME\n0.5\n{DUMP}", f"ITEM: UNITS\nmetal\nITEM: TIME\n1\n{DUMP}"],
        ["\n", DUMP[:60] + "\n", "3 H 2 0 0\n"],
    ),
    "sdf": ([f"{MOLFILE}$$$$\n", f"{MOLFILE}> <a>\n1\n\n$$$$\n"], ["\n", "$$$$\n", MOLFILE]),
    "mol2": ([(SAMPLES / "mini.mol2").read_text()], ["\n", "# note\n", "@<TRIPOS>MOLECULE\n"]),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(structure_job, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(segments, "ROWS_PER_SEGMENT", 7)


def segments_of(path, file_format, block_bytes):
    inputs = [InputFile.of(path, "file")]
    plan = segments.JobPlan(
        inputs, file_format, block_bytes, lambda b, _: map(segments.scan_block, b)
    )
    return list(plan.segments(["file"]))


@pytest.mark.parametrize("file_format", PIECES)
@fewer(4)
@given(seed=seeds)
def test_ranges_give_the_records_of_the_whole_file(file_format, seed):
    random, path = np.random.default_rng(seed), Path("file")
    damage = random.choice([0, 0.3])
    kinds = (PIECES[file_format][int(each)] for each in random.random(30) < damage)
    text = "\ufeff" * random.integers(2) + "".join(
        each[random.integers(len(each))] for each in kinds
    )
    text = text.replace("\n", random.choice(["\n", "\n", "\r\n"]))
    path.write_bytes(text[: len(text) - random.integers(3)].encode())
    found = segments_of(path, file_format, int(len(text) / random.uniform(2, 40)) + 1)
    parts = [part for segment in found for _, part in segment.parts]
    records = [each for part in parts for each in FrameReader(path, "file", file_format, part)]
    assert records == list(FrameReader(path, "file", file_format))
    assert len(segments_of(path, file_format, len(text) // 5)) > 2


def molecules(count):
    made = [ase.build.molecule(name) for name in ("H2O", "CH4", "NH3", "CO2", "C6H6")]
    return [
        made[k % 5] * (1, 1, 1) if k % 4 else ase.build.bulk("Cu", a=3.4 + k / 99)
        for k in range(count)
    ]


def lists_of(data):
    return [(row["frame"], row["num_atoms"], row["j"].tolist()) for row in data]


def test_any_mixture_of_files_keeps_its_order_and_its_rows():
    frames = molecules(60)
    for name, count in (("a.xyz", 60), ("b.xyz", 2), ("c.traj", 60), ("d.xyz", 3), ("e.xyz", 1)):
        ase.io.write(name, frames[:count])
    Path("f.xyz.gz").write_bytes(gzip.compress(9 * Path("a.xyz").read_bytes()))
    files = ["b.xyz", "d.xyz", "a.xyz", "c.traj", "f.xyz.gz", "e.xyz"]
    data = datasets.neighbors(files, "out", 2.6)
    expected = [(name, k) for name in files for k in range(len(ase.io.read(name, ":")))]
    assert [(row["file"], row["frame"]) for row in data] == expected and len(data) == len(expected)
    assert [data[k]["frame"] for k in range(0, len(data), 7)] == [k for _, k in expected[::7]]
    assert any(name.endswith("_00001.parquet") for name in contents("out"))
    import pyarrow.parquet

    assert pyarrow.parquet.read_table("out").equals(data.table())


def test_a_change_in_any_block_is_refused():
    ase.io.write("a.xyz", molecules(60))
    datasets.neighbors("a.xyz", "out", 2.6)
    before, text = contents("out"), Path("a.xyz").read_text()
    for changed in (text.replace("Cu", "Ni", 1), text[:-2] + "9\n", text + text):
        Path("a.xyz").write_text(changed)
        with pytest.raises(InputError, match="does not hold what"):
            datasets.neighbors("a.xyz", "out", 2.6)
    assert contents("out") == before


def write_database(name, frames, deleted=()):
    with ase.db.connect(name) as database:
        for atoms in frames:
            database.write(atoms)
    database = ase.db.connect(name)
    database.delete(list(deleted))
    getattr(database, "close", int)()


@pytest.mark.parametrize("name", ["set.db", "set.aselmdb"])
@pytest.mark.parametrize("deleted", [(), (1, *range(7, 23), 60)], ids=["whole", "with gaps"])
@pytest.mark.parametrize("chunk_bytes", [3000, 2**21], ids=["split", "small"])
def test_databases_give_their_rows_in_order(monkeypatch, name, deleted, chunk_bytes):
    monkeypatch.setattr(structure_job, "CHUNK_BYTES", chunk_bytes)
    frames = molecules(60)
    write_database(name, frames, deleted)
    ase.io.write("same.traj", [atoms for key, atoms in enumerate(frames, 1) if key not in deleted])
    Path(f"{name}-lock").unlink(missing_ok=True)
    before = contents(".")
    data = datasets.neighbors(name, "out", 2.6)
    assert lists_of(data) == lists_of(datasets.neighbors("same.traj", "expected", 2.6))
    assert (len(contents("out")) > 6) == (chunk_bytes == 3000)
    assert {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    assert ase.db.connect(name).count() == len(data)  # The job has closed it.


@pytest.mark.parametrize("after_the_scan", [False, True])
def test_a_locked_database_stops_the_job_and_loses_no_row(monkeypatch, after_the_scan):
    write_database("set.db", molecules(20))
    other = sqlite3.connect("set.db", isolation_level=None)
    connect, segments_of_plan = sqlite3.connect, segments.JobPlan.segments

    def locking(*arguments):
        other.execute("BEGIN EXCLUSIVE")
        return segments_of_plan(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda path, **_: connect(path, timeout=0))
        if after_the_scan:
            patch.setattr(segments.JobPlan, "segments", locking)
        else:
            other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(VicinalError, match=r"cannot read .*set.db: database is locked"):
            datasets.neighbors("set.db", "out", 2.6, skip_invalid=True)
    other.close()
    assert len(datasets.neighbors("set.db", "out", 2.6)) == 20


@pytest.mark.parametrize("failing_row", [0, 3, 6])
def test_a_read_that_fails_once_neither_hides_behind_a_shard_nor_stays(monkeypatch, failing_row):
    write_database("set.db", molecules(20))
    datasets.neighbors("set.db", "out", 2.6)
    before, read_rows = contents("out"), databases.read_rows

    def failing(path, file_format, keys):
        yield from list(read_rows(path, file_format, keys))[: failing_row if 1 in keys else None]
        if 1 in keys:
            raise ValueError("garbled")

    with monkeypatch.context() as patch:
        patch.setattr(databases, "read_rows", failing)
        with pytest.raises(InputError, match=f"frames {failing_row} to 6 cannot be read: garbled"):
            datasets.neighbors("set.db", "out", 2.6)
        assert contents("out") == before
        assert len(datasets.neighbors("set.db", "out", 2.6, skip_invalid=True)) == 13 + failing_row
    datasets.neighbors("set.db", "out", 2.6)
    assert contents("out") == before


@fewer(40)
@given(seed=seeds)
def test_any_row_of_any_inputs_has_its_own_atoms(seed):
    random, folder = np.random.default_rng(seed), Path(tempfile.mkdtemp(dir="."))
    files, expected = [], []
    for k, suffix in enumerate(random.choice(["extxyz", "db", "aselmdb", "traj"], 3)):
        frames = molecules(40)[random.integers(40) :]
        ase.io.write(name := str(folder / f"{k}.{suffix}"), frames)
        files, expected = [*files, name], expected + frames
    cutoffs = (1.2, 2.6)[random.integers(2) :]
    data = datasets.neighbors(files, folder / "out", cutoffs, atoms=True)
    assert len(data) == len(cutoffs) * len(expected)
    for k in random.integers(len(data), size=10):
        row, atoms = data[k], expected[k // len(cutoffs)]
        np.testing.assert_allclose(row["positions"], atoms.positions, atol=1e-7)
        theirs = ase.neighborlist.neighbor_list("j", atoms, cutoffs[k % len(cutoffs)])
        assert sorted(row["j"]) == sorted(theirs)


def test_a_database_is_read_by_the_command_with_no_dataset(neighbors_command):
    write_database("set.aselmdb", molecules(20))
    shutil.copy("set.aselmdb", "set.lmdb")
    for arguments in (["set.aselmdb"], ["set.lmdb", "--format=aselmdb"]):
        status, text = neighbors_command(*arguments, "--cutoff=2.6")
        assert not status and "20 (5 periodic)" in text


def test_damaged_and_foreign_databases_are_named_and_left_alone():
    import lmdb

    write_database("set.aselmdb", molecules(20))
    with lmdb.open("set.aselmdb", subdir=False) as file, file.begin(write=True) as change:
        change.put(b"9", b"damaged")
    data = datasets.neighbors("set.aselmdb", "out", 2.6, skip_invalid=True)
    assert [record.frame for record in data.skipped] == [8] and len(data) == 19
    held = ase.db.connect("set.aselmdb")
    with pytest.raises(VicinalError, match="close it first"):
        datasets.neighbors("set.aselmdb", "again", 2.6)
    held.close()
    with sqlite3.connect("other.db") as other:
        other.execute("CREATE TABLE books (title)")
    other.close()
    Path("empty.db").touch()
    Path("text.aselmdb").write_text("words" * 999)
    for name in ("other.db", "empty.db", "text.aselmdb"):
        before = Path(name).read_bytes()
        (record,) = FrameReader(Path(name), name, name.split(".")[1])
        assert isinstance(record, BadRecord) and Path(name).read_bytes() == before
        with pytest.raises(InputError, match=f"{name}, frame 0: the file cannot be read"):
            datasets.neighbors(name, f"of-{name}", 2.6, format=name.split(".")[1])
