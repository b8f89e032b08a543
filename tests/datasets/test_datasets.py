import gzip
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import ase.io
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers.clusters import contents, local_cluster
from tests.helpers.structure_files import SAMPLES
from tests.helpers.support import ROOT, Structure, first_half, in_order, liquid, run_python
from vicinal import InputError, VicinalError, datasets, mcs
from vicinal._datasets.jobs import neighbors, pairwise, runner, structure_job
from vicinal._datasets.storage import shards
from vicinal._datasets.storage.store import ShardStore
from vicinal._system.checks import overlaps
from vicinal.errors import _MemoryLimitError

SERIES, CHUNK_BYTES = ROOT / "examples/series.smi", 3000
SMILES = [line.split()[0] for line in SERIES.read_text().splitlines()]


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    """Works in a folder with `a.xyz` and `b.traj`, which make many small shards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(structure_job, "CHUNK_BYTES", CHUNK_BYTES)
    monkeypatch.setattr(pairwise, "TILE_SIZE", 3)
    made = []
    for seed in range(60):
        positions, cell, _ = liquid(seed % 13, seed)
        pbc = [seed % 2, seed % 3 > 0, seed % 5 > 0]
        made.append(ase.Atoms(f"H{len(positions)}", positions.round(6), cell=cell, pbc=pbc))
    ase.io.write("a.xyz", made[:50])
    ase.io.write("b.traj", made[50:])
    return made


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("cutoffs", [(3.0,), (3.5, 2.0)])
def test_lists_equal_brute_force(frames, monkeypatch, cutoffs, half):
    monkeypatch.setattr(neighbors, "_MAX_PAIRS_PER_SEARCH", 200)
    data = datasets.neighbors(["a.xyz", "b.traj"], "out", cutoffs, half=half, vectors=True)
    rows, places = iter(datasets.load("out")), [("a.xyz", k) for k in range(50)]
    for atoms, place in zip(frames, places + [("b.traj", k) for k in range(10)], strict=True):
        structure = Structure(atoms.positions, atoms.cell.array, atoms.pbc)
        for cutoff, row in zip(cutoffs, rows, strict=False):
            assert (row["file"], row["frame"], row["cutoff"], row["num_atoms"]) == (
                *place,
                cutoff,
                len(atoms),
            )
            table, expected = (
                np.column_stack([row["i"], row["j"], row["shifts"]]),
                structure.reference(cutoff),
            )
            np.testing.assert_array_equal(
                in_order(table), expected[first_half(expected) | (not half)]
            )
            np.testing.assert_array_equal(row["vectors"], structure.vectors(table))
    assert next(rows, None) is None and len(contents("out")) > 5
    assert (
        pq.read_table("out").equals(data.table()) and "distances" not in data.table().column_names
    )
    assert data.summary["pairs"] == sum(len(row["i"]) for row in data)


@pytest.mark.quick
def test_a_stored_dataset_opens():
    data = datasets.load(ROOT / "tests/data/dataset-format-1.parquet")
    (row,) = data
    assert (row["file"], row["frame"], row["line"], row["j"].tolist()) == ("in.xyz", 0, 1, [1, 0])
    assert row["shifts"].tolist() == [[-1, 0, 0], [1, 0, 0]] and row["distances"].tolist() == [1, 1]
    assert data.skipped[0][:3] == ("in.xyz", 1, 5) and data.summary["structures"] == 1


def test_validation_rows_and_an_empty_table():
    assert datasets.validate("b.traj", "none", overlap=False).table(["code"]).num_rows > 0
    ase.io.write("fine.xyz", ase.Atoms("H"))
    assert datasets.validate("fine.xyz", "empty").table(["code"]).to_pydict() == {"code": []}
    ase.io.write("twice.xyz", [ase.Atoms("H"), ase.Atoms("H3", [[0, 0, 0], [2, 0, 0], [2, 0, 0]])])
    (row,) = datasets.validate("twice.xyz", "one")
    assert [row[name] for name in ("frame", "code", "atom", "partner")] == [1, "overlap", 1, 2]


def test_tiles_equal_the_whole_table(any_command):
    Path("lib.smi").write_text(
        "".join(f"{s} ={k}\n" + "C1CC x\n" * (k == 4) for k, s in enumerate(SMILES))
    )
    with pytest.raises(InputError, match=r"lib.smi, line 6 .* not a valid SMILES"):
        datasets.pairwise("lib.smi", "out", bonds="exact", smarts=True)
    data = datasets.pairwise("lib.smi", "out", bonds="exact", smarts=True, skip_invalid=True)
    rows, table = (
        sorted(data, key=lambda row: (row["i"], row["j"])),
        mcs.pairwise(SMILES, bonds="exact"),
    )
    assert [[row["i"], row["j"]] for row in rows] == table.pairs.tolist()
    assert [row["similarity"] for row in rows] == table.similarity.tolist()
    assert all(row["name_j"] == f"={row['j']}" and row["smarts"] for row in rows)
    line = "mcs lib.smi --pairwise --bonds exact --smarts --skip-invalid --json"
    report = json.loads(any_command(*line.split(), "-o", "out")[1])
    assert (report["pairs"], report["resumed_shards"], report["skipped"][0]["line"]) == (28, 6, 6)
    assert json.loads(any_command(*line.split())[1])["table"] == rows


INTERRUPTED = f"""
import itertools, os, resource, signal, sys
from vicinal._cli.main import main
from vicinal._datasets.jobs import pairwise, structure_job
structure_job.CHUNK_BYTES, pairwise.TILE_SIZE = {CHUNK_BYTES}, 3
sync, calls = os.fsync, itertools.count()

def fail(handle):
    if next(calls) == int(os.environ["AT"]):
        if os.environ["HOW"] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    sync(handle)

os.fsync = fail
main()
"""


@pytest.mark.parametrize(
    ("line", "how", "at"),
    [
        ("neighbors a.xyz b.traj --cutoff 3", "kill", 0),
        ("neighbors a.xyz b.traj --cutoff 3", "kill", 4),
        ("validate a.xyz", "full disk", 3),
        (f"mcs {SERIES} --pairwise", "kill", 3),
    ],
)
def test_an_interrupted_job_is_finished_by_running_it_again(any_command, line, how, at):
    done = run_python("-c", INTERRUPTED, *line.split(), "-o", "out", check=False, HOW=how, AT=at)
    assert done.returncode == -signal.SIGKILL if how == "kill" else "cannot write" in done.stderr
    with pytest.raises(InputError, match="not finished" if at else "no dataset"):
        datasets.load("out")
    report = json.loads(any_command(*line.split(), "-o", "out", "--json")[1])
    assert report["resumed_shards"] == max(at - (how == "kill"), 0) < report["shards"]
    any_command(*line.split(), "-o", "whole")
    assert contents("out") == contents("whole")


def test_other_inputs_or_settings_are_refused():
    datasets.neighbors("a.xyz", "out", 3.0)
    before = contents("out")
    shutil.copy("a.xyz", "moved.xyz")
    assert datasets.neighbors("moved.xyz", "out", 3).files == ["a.xyz"]
    Path("a.xyz").write_text(Path("a.xyz").read_text().replace("H ", "C ", 1))
    for call, message in (
        (lambda: datasets.neighbors("a.xyz", "out", 3.0), "a.xyz does not hold what"),
        (lambda: datasets.neighbors(["moved.xyz"] * 2, "out", 3.0), "1 files, not 2"),
        (lambda: datasets.neighbors("moved.xyz", "out", 3.1), r"cutoffs was \[3.0\]"),
        (lambda: datasets.neighbors("moved.xyz", "out", 3.0, half=True), "half was False"),
        (lambda: datasets.neighbors("moved.xyz", "out", 3.0, pbc=False), "pbc was None"),
        (lambda: datasets.neighbors("moved.xyz", "out", 3.0, cell=[9] * 3), "cell was None"),
        (lambda: datasets.validate("moved.xyz", "out"), "another command"),
        (lambda: datasets.validate("moved.xyz", "."), "holds other files"),
        (lambda: datasets.validate("moved.xyz", "b.traj"), "is a file"),
        (lambda: datasets.validate(["a.xyz", "gone.xyz"], "new"), "cannot read gone.xyz"),
        (lambda: datasets.validate([], "new"), "files must be"),
        (lambda: datasets.validate("a.xyz", "new", client="tcp://127.0.0.1:1"), "client must be"),
        (lambda: datasets.neighbors("a.xyz", "new"), "needs a cutoff"),
        (lambda: datasets.pairwise(SERIES, "new", device="gpu"), "device must be"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert contents("out") == before and not Path("new").exists()


def test_one_run_at_a_time_on_inputs_that_stay(monkeypatch):
    save = ShardStore.save

    def meanwhile(*arguments):
        with pytest.raises(VicinalError, match="another run is writing"):
            datasets.neighbors("a.xyz", "out", 3.0)
        with Path("a.xyz").open("a") as file:
            file.write("\n")
        save(*arguments)

    monkeypatch.setattr(ShardStore, "save", meanwhile)
    with pytest.raises(InputError, match="changed while it was read"):
        datasets.neighbors("a.xyz", "out", 3.0)


@pytest.mark.parametrize("harm", ["missing", "cut", "swapped", "flipped"])
def test_a_damaged_shard_is_named_and_made_anew(harm):
    datasets.neighbors("a.xyz", "out", 3.0)
    before, shard = contents("out"), Path("out/part-00000001.parquet")
    content = bytearray(shard.read_bytes())
    column = pq.read_metadata(shard).row_group(0).column(6)
    content[column.data_page_offset + column.total_compressed_size - 3] ^= 1
    shard.unlink()
    if harm != "missing":
        shard.write_bytes(
            {"cut": content[:99], "swapped": before["part-00000000.parquet"]}.get(harm, content)
        )
    with pytest.raises(InputError, match=shard.name):
        datasets.load("out").table()
    datasets.neighbors("a.xyz", "out", 3.0)
    assert contents("out") == before


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, names must be Unicode")
def test_arrow_opens_shards_itself_under_any_name(monkeypatch):
    """With a Python file, Arrow's threads abort the process at its exit once in a long while."""
    folder, sources, parquet_file = os.fsdecode(b"out\xff"), [], pq.ParquetFile

    def recording(source, **options):
        sources.append(type(source))
        return parquet_file(source, **options)

    monkeypatch.setattr(pq, "ParquetFile", recording)
    for _ in range(2):  # the second run reads what the first has stored
        assert datasets.neighbors("b.traj", folder, 3.0).table().num_rows == 10
    assert set(sources) == {pa.OSFile}


def test_a_later_format_is_refused():
    datasets.neighbors("b.traj", "out", 3.0)
    manifest = Path("out/_manifest.json")
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 3'))
    with pytest.raises(VicinalError, match="later release"):
        datasets.load("out")


def test_bad_records_stop_the_run_or_are_listed():
    text, first = Path("a.xyz").read_text(), len(Path("a.xyz").read_text().splitlines()) + 1
    bad = '1\npbc="T T T"\nH 0 0 0\n' + "2\n\nH 0 0 0\n" + "1\n\nH 0 x 0\n"
    Path("a.xyz").write_text(text + bad + text)
    Path("cut.xyz.gz").write_bytes(gzip.compress(3 * text.encode())[:-20])
    Path("empty.cif").touch()
    files = ["a.xyz", "empty.cif", "cut.xyz.gz", "b.traj"]
    with pytest.raises(InputError, match=rf"a.xyz, line {first} \(frame 50\): .* dependent"):
        datasets.neighbors(files, "out", 3.0)
    data = datasets.neighbors(files, "out", 3.0, skip_invalid=True)
    assert [record[:3] for record in data.skipped[:4]] == [
        *(("a.xyz", 50 + k, first + 3 * k) for k in range(3)),
        ("empty.cif", 0, None),
    ]
    rest, kept = data.skipped[4], data.table(["file", "frame"]).to_pylist()
    assert "from here on" in rest.message and len(kept) == 110 + rest.frame
    assert [row["frame"] for row in kept[49:51]] == [49, 53]
    with pytest.raises(InputError, match="frame 50"):
        datasets.neighbors(files, "out", 3.0)


def test_a_doubt_is_said_once_and_again_on_a_rerun(any_command):
    Path("long.gro").write_text((SAMPLES / "salt.gro").read_text() * 40)
    for resumed in (False, True):
        _, out, err = any_command("neighbors", "long.gro", "--cutoff", 3, "-o", "out", "--json")
        report, (doubt,) = json.loads(out), datasets.load("out").doubts
        assert report["shards"] > 2 and report["resumed_shards"] == resumed * report["shards"]
        assert doubt[:3] == ("long.gro", 0, "guessed_elements") and err == f"warning: {doubt}\n"
        assert report["doubts"] == [doubt._asdict()]


def test_a_dataset_of_older_readers_resumes_only_if_they_read_alike():
    for output, files in (("same", ["a.xyz"]), ("other", ["a.xyz", SAMPLES / "origx.pdb"])):
        datasets.neighbors(files, output, 3.0)
        manifest = json.loads((path := Path(output, "_manifest.json")).read_text())
        del manifest["readers"]
        path.write_text(json.dumps(manifest))
    datasets.neighbors("a.xyz", "same", 3.0)
    with pytest.raises(InputError, match=r"earlier release, which read .*origx.pdb differently"):
        datasets.neighbors(files, "other", 3.0)
    assert datasets.load("other").summary["structures"] == 51


@pytest.mark.parametrize("kind", ["neighbors", "validate", "pairwise"])
def test_what_lacked_memory_is_tried_again(monkeypatch, kind):
    """The machine's memory is stood in for by a search that refuses structures of 7 atoms."""
    small = [ase.build.molecule(name) for name in ("H2O", "CH3CHO", "CH4", "NH3", "CO2")]
    ase.io.write("small.xyz", small)
    owner, name = {
        "neighbors": (neighbors, "neighbor_list"),
        "validate": (overlaps, "_nearest_pairs"),
        "pairwise": (mcs.Graph, "from_coordinates"),
    }[kind]
    search = getattr(owner, name)

    def limited(*arguments, **options):
        if len(arguments[0] if arguments else options["positions"]) >= 7:
            raise _MemoryLimitError("it does not fit")
        return search(*arguments, **options)

    def run(output):
        cutoff = [2.0] * (kind == "neighbors")
        return getattr(datasets, kind)("small.xyz", output, *cutoff, skip_invalid=True)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, limited)
        limited_rows = run("out").table()
    assert not run("out").skipped and not run("fresh").table().equals(limited_rows)
    assert contents("out") == contents("fresh")


def test_only_a_chunk_is_read_ahead(monkeypatch):
    read, ahead, weigh, save = [], [], structure_job.approximate_bytes, ShardStore.save
    monkeypatch.setattr(
        structure_job, "approximate_bytes", lambda raw: read.append(weigh(raw)) or read[-1]
    )
    monkeypatch.setattr(ShardStore, "save", lambda *a: ahead.append(sum(read)) or save(*a))
    datasets.neighbors("a.xyz", "out", 3.0)
    assert len(ahead) > 5 and np.diff([0, *ahead]).max() < 2 * CHUNK_BYTES


def test_a_cluster_that_loses_a_worker(any_command, monkeypatch):
    files = ["a.xyz", "b.traj", SAMPLES / "two_frames.gro"]
    assert datasets.neighbors(files, "alone", 3.0).doubts
    datasets.pairwise(SERIES, "pairs-alone")
    with local_cluster() as client:
        processes, save, killed = client.run(os.getpid), ShardStore.save, []

        def save_and_kill(self, number, content):
            if not killed:  # the one that holds most of the chunks that are under way
                held = client.has_what()
                killed.append(
                    max(processes, key=lambda w: len(held[w]) + len(client.processing()[w]))
                )
                os.kill(processes[killed[0]], signal.SIGKILL)
            save(self, number, content)

        monkeypatch.setattr(ShardStore, "save", save_and_kill)
        monkeypatch.setattr(runner.LocalExecutor, "submit", None)
        datasets.neighbors(files, "spread", 3.0, client=client, shared_files=False)
        assert killed[0] not in client.nthreads() and contents("spread") == contents("alone")
        address = "--scheduler", client.scheduler.address
        assert not any_command("mcs", SERIES, "--pairwise", "-o", "pairs", *address)[0]
        assert contents("pairs") == contents("pairs-alone")
        Path("bad.xyz").write_text("1\n\nH 0 0\n")
        assert "bad.xyz, line 1" in any_command("validate", "a.xyz", "bad.xyz", *address)[0]
    monkeypatch.setattr("vicinal._datasets.jobs.executors._CONNECT_SECONDS", 0.2)
    assert "cannot reach the scheduler" in any_command("validate", "a.xyz", *address)[0]


def test_the_nearest_neighbors_at_any_distance(frames):
    rows = list(datasets.neighbors("b.traj", "out", np.inf, nearest=2))
    assert [row["cutoff"] for row in rows] == [None] * 10
    for row, atoms in zip(rows, frames[50:], strict=True):
        assert len(row["i"]) == len(atoms) * (2 if atoms.pbc.any() else min(len(atoms) - 1, 2))


def test_an_older_shard_that_names_molecules_otherwise_is_made_anew():
    Path("table.csv").write_text("Molecule ChEMBL ID,Smiles\nCHEMBL545,CCO\nCHEMBL539,CC(=O)O\n")
    datasets.pairwise("table.csv", "out")
    shard = pq.read_table("out/part-00000000.parquet", partitioning=None)
    key = shards._METADATA_KEY.encode()
    text = pq.read_metadata("out/part-00000000.parquet").metadata[key]
    older = {name: value for name, value in json.loads(text).items() if name != "fingerprint"}
    shard = shard.set_column(shard.column_names.index("name_i"), "name_i", [["A target"]])
    pq.write_table(
        shard.replace_schema_metadata({key: json.dumps(older)}), "out/part-00000000.parquet"
    )
    assert [row["name_i"] for row in datasets.pairwise("table.csv", "out")] == ["CHEMBL545"]
