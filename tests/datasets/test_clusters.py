"""Workers that read and write for themselves, on a disk and in an object store."""

import gzip
import json
import os
import pickle
import signal
from pathlib import Path

import ase.db
import ase.io
import pytest

from tests.helpers.clusters import KEY, SECRET, contents, local_cluster, object_store
from tests.helpers.structure_files import SAMPLES
from tests.helpers.support import ROOT, liquid
from vicinal import InputError, VicinalError, datasets
from vicinal._datasets import files
from vicinal._datasets.jobs import runner, structure_job
from vicinal._datasets.storage.store import ShardStore

FILES = ["a.xyz", "b.traj", "c.db", "d.xyz.gz", "e.gro"]
SERIES = ROOT / "examples/series.smi"


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as client:
        yield client


@pytest.fixture
def client(cluster):
    """Its workers are as new, except that their kernels are loaded."""
    yield cluster
    cluster.wait_for_workers(2)
    cluster.run(restore)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(structure_job, "CHUNK_BYTES", 3000)
    scenes = [liquid(1 + seed % 13, seed) for seed in range(120)]
    made = [ase.Atoms(f"H{len(r)}", r, cell=cell, pbc=True) for r, cell, _ in scenes]
    ase.io.write("a.xyz", made)
    ase.io.write("b.traj", made[:20])
    ase.io.write("c.db", made[:10])
    Path("d.xyz.gz").write_bytes(
        gzip.compress(Path("a.xyz").read_bytes()[:9000].rpartition(b"\n1\n")[0] + b"\n")
    )
    Path("e.gro").write_bytes((SAMPLES / "two_frames.gro").read_bytes())


def on_this_worker(owner, name, replacement):
    vars(runner).setdefault("originals", {}).setdefault((owner, name), getattr(owner, name))
    setattr(owner, name, replacement)


def restore():
    for (owner, name), original in vars(runner).pop("originals", {}).items():
        setattr(owner, name, original)


def hide_inputs():
    on_this_worker(files.InputFile, "is_unchanged", lambda _: False)


def hide_folder():
    on_this_worker(ShardStore, "is_reachable", lambda _: False)


def die_once_while_saving(flag):
    save = ShardStore.save

    def dying(store, shard, content):
        if shard.segment >= 2 and not flag.exists():
            flag.touch()
            (store.folder / ".vicinal-half-written.tmp").write_bytes(content[:50])
            os.kill(os.getpid(), signal.SIGKILL)
        save(store, shard, content)

    on_this_worker(ShardStore, "save", dying)


def forbid_the_caller(monkeypatch):
    for owner, name in ((ShardStore, "save"), (ShardStore, "stored_metadata")):
        monkeypatch.setattr(owner, name, None)
    monkeypatch.setattr(structure_job, "FrameReader", None)
    monkeypatch.setattr(runner, "scan_block", None)


@pytest.mark.parametrize("kind", ["neighbors", "validate"])
def test_the_caller_reads_and_writes_nothing_and_the_bytes_are_the_same(client, monkeypatch, kind):
    def run(output, **options):
        return getattr(datasets, kind)(FILES, output, *[3.0] * (kind == "neighbors"), **options)

    assert run("alone").doubts
    run("through", client=client, shared_files=False)
    forbid_the_caller(monkeypatch)
    run("shared", client=client)
    assert contents("shared") == contents("through") == contents("alone")
    times = {path: path.stat().st_mtime_ns for path in Path("shared").glob("part-*")}
    gone, cut = sorted(times)[3:5]
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:99])
    run("shared", client=client, shared_files=True)
    assert contents("shared") == contents("alone")
    assert {path for path, time in times.items() if path.stat().st_mtime_ns != time} == {gone, cut}


def test_a_worker_that_dies_while_it_saves(client, tmp_path, monkeypatch):
    datasets.neighbors(FILES, "alone", 3.0)
    client.run(die_once_while_saving, tmp_path / "died")
    forbid_the_caller(monkeypatch)
    datasets.neighbors(FILES, "shared", 3.0, client=client)
    assert Path("died").exists() and contents("shared") == contents("alone")


@pytest.mark.parametrize("hide", [hide_inputs, hide_folder])
def test_workers_without_access_get_their_data_from_the_caller(client, any_command, hide):
    datasets.neighbors(FILES, "alone", 3.0)
    line = "neighbors", *FILES, "--cutoff=3", "--json", f"--scheduler={client.scheduler.address}"
    assert json.loads(any_command(*line, "-o", "all")[1])["shared_files"]
    client.run(hide, workers=list(client.nthreads())[:1])
    for k in range(2):  # Either worker may answer the first question.
        datasets.neighbors(FILES, f"one-{k}", 3.0, client=client)
        assert contents(f"one-{k}") == contents("alone")
    client.run(hide)
    assert not json.loads(any_command(*line, "-o", "none")[1])["shared_files"]
    assert contents("none") == contents("all") == contents("alone")
    assert "cannot reach" in any_command(*line, "-o", "refused", "--shared-files")[0]


def hide_a_middle_input():
    on_this_worker(files.InputFile, "is_unchanged", lambda each: each.name != FILES[2])


def test_shared_files_never_falls_back(client):
    client.run(hide_a_middle_input)
    with pytest.raises(VicinalError, match="a worker cannot reach"):
        datasets.neighbors(FILES, "out", 3.0, client=client, shared_files=True)


def test_many_files_that_cannot_be_cut_stay_with_the_workers(client, monkeypatch):
    ase.io.write("long.traj", ase.io.read("a.xyz", ":"))
    monkeypatch.setattr(runner.DaskExecutor, "threads", lambda _: 128)
    forbid_the_caller(monkeypatch)
    assert len(datasets.neighbors(["long.traj"] * 5, "shared", 3.0, client=client)) == 600


def test_a_large_file_that_cannot_be_cut_is_spread_by_the_caller(client, monkeypatch):
    ase.io.write("long.traj", ase.io.read("a.xyz", ":"))
    datasets.neighbors("long.traj", "alone", 3.0)
    monkeypatch.setattr(runner.DaskExecutor, "threads", lambda _: 8)
    monkeypatch.setattr(runner, "process_segments", None)
    monkeypatch.setattr(ShardStore, "save", None)
    datasets.neighbors("long.traj", "shared", 3.0, client=client)
    assert contents("shared") == contents("alone")


def test_bad_records_and_other_inputs_on_a_cluster(client):
    text = Path("a.xyz").read_text()
    Path("a.xyz").write_text(text + "2\n\nH 0 0 0\n" + text)
    with pytest.raises(InputError, match=rf"a.xyz, line {text.count(chr(10)) + 1} \(frame 120\)"):
        datasets.neighbors("a.xyz", "out", 3.0, client=client)
    with pytest.raises(InputError, match="not finished"):
        datasets.load("out")
    datasets.neighbors("a.xyz", "out", 3.0, client=client, skip_invalid=True)
    datasets.neighbors("a.xyz", "alone", 3.0, skip_invalid=True)
    assert contents("out") == contents("alone")
    Path("a.xyz").write_text(text + "1\n\nH 0 0 0\n" + text)
    with pytest.raises(InputError, match="does not hold what"):
        datasets.neighbors("a.xyz", "out", 3.0, client=client)
    with pytest.raises(InputError, match="for a cluster"):
        datasets.neighbors("a.xyz", "out", 3.0, shared_files=True)


def test_an_unfinished_dataset_of_format_1_is_finished_by_a_cluster(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(structure_job.StructureJob, "format_version", 1)
        for name in ("whole", "part"):
            datasets.neighbors(FILES, name, 3.0)
    for path in sorted(Path("part").glob("part-*"))[2:]:
        path.unlink()
    data = datasets.neighbors(FILES, "part", 3.0, client=client)
    assert (
        contents("part") == contents("whole")
        and b'"format_version": 1' in contents("part")["_manifest.json"]
    )
    assert [data[k]["frame"] for k in range(len(data))] == [row["frame"] for row in data]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("minio")) as (system, variables):
        yield system, variables


def upload(system, folder, names):
    for name in names:
        with system.open_output_stream(f"data/{folder}/{name}", compression=None) as file:
            file.write(Path(name).read_bytes())
    return [f"s3://data/{folder}/{name}" for name in names]


def stored(system, folder):
    from pyarrow.fs import FileSelector

    infos = system.get_file_info(FileSelector(f"data/{folder}"))
    return {info.base_name: system.open_input_file(info.path).read() for info in infos}


def without_file(data):
    return data.table().drop_columns("file")


def test_an_object_store_holds_inputs_and_outputs(client, store, monkeypatch, any_command):
    system, variables = store
    client.run(lambda: os.environ.update(variables))
    urls = upload(system, "in put", FILES)
    expected = datasets.neighbors(FILES, "alone", 3.0, atoms=True)
    alone = datasets.neighbors(urls, "s3://data/alone", 3.0, atoms=True)
    assert without_file(alone).equals(without_file(expected)) and alone.files == urls
    assert pickle.loads(pickle.dumps(alone))[-1]["frame"] == 1
    assert "152" in any_command("validate", *urls[:3], "e.gro", "-o", "s3://data/checked")[1]
    assert not any_command("mcs", SERIES, "--top=1", "-o", "s3://data/top.csv")[0]
    assert system.open_input_file("data/top.csv").read().count(b"\n") == 9
    with monkeypatch.context() as patch:
        forbid_the_caller(patch)
        datasets.neighbors(urls, "s3://data/shared", 3.0, atoms=True, client=client)
        system.delete_file("data/shared/part-00000002.parquet")
        with pytest.raises(InputError, match=r"s3://data/shared/part-00000002.parquet is missing"):
            datasets.load("s3://data/shared")
        datasets.neighbors(urls, "s3://data/shared", 3.0, atoms=True, client=client)
    assert stored(system, "shared") == stored(system, "alone")
    Path("a.xyz").write_text(Path("a.xyz").read_text().replace("H ", "C ", 1))
    upload(system, "in put", FILES[:1])
    with pytest.raises(InputError, match="does not hold what"):
        datasets.neighbors(urls, "s3://data/shared", 3.0, atoms=True, client=client)


def test_a_password_in_a_url_is_neither_stored_nor_printed(store):
    system, variables = store
    upload(system, "secret", ["b.traj"])
    address = variables["AWS_ENDPOINT_URL"].removeprefix("http://")
    url = f"s3://{KEY}:{SECRET}@data/secret/{{}}?scheme=http&endpoint_override={address}"
    data = datasets.validate(url.format("b.traj"), url.format("out"))
    assert data.files == ["s3://data/secret/b.traj"] and SECRET not in repr(data)
    assert not any(SECRET.encode() in each for each in stored(system, "secret/out").values())
    with pytest.raises(InputError, match=r"^cannot read s3://data/secret/gone.xyz: No such file"):
        datasets.validate(url.format("gone.xyz"), "out")
    with pytest.raises(InputError, match="cannot open nowhere://x/a"):
        datasets.validate("nowhere://x/a.xyz", "out")


def test_a_later_run_takes_over_a_folder_that_has_no_lock(store, monkeypatch):
    save = ShardStore.save

    def meanwhile(*arguments):
        monkeypatch.setattr(ShardStore, "save", save)
        datasets.neighbors("a.xyz", "s3://data/twice", 3.0)

    monkeypatch.setattr(ShardStore, "save", meanwhile)
    with pytest.raises(VicinalError, match="another run has taken over"):
        datasets.neighbors("a.xyz", "s3://data/twice", 3.0)
    assert len(datasets.load("s3://data/twice")) == 120


def test_a_run_that_is_taken_over_during_its_scan_writes_nothing(store, monkeypatch):
    plan = structure_job.StructureJob.plan

    def meanwhile(*arguments):
        monkeypatch.setattr(structure_job.StructureJob, "plan", plan)
        datasets.neighbors("a.xyz", "s3://data/early", 2.0)
        return plan(*arguments)

    monkeypatch.setattr(structure_job.StructureJob, "plan", meanwhile)
    with pytest.raises(VicinalError, match="another run has taken over"):
        datasets.neighbors("a.xyz", "s3://data/early", 3.0)
    assert datasets.load("s3://data/early").settings["cutoffs"] == [2.0]


def test_the_tasks_are_few_and_hold_no_data(client, monkeypatch):
    Path("long.xyz").write_text(20 * Path("a.xyz").read_text())
    sizes, submit = [], runner.DaskExecutor.submit

    def recording(executor, *task):
        sizes.append(len(pickle.dumps(task)))
        return submit(executor, *task)

    monkeypatch.setattr(runner.DaskExecutor, "submit", recording)
    datasets.neighbors("long.xyz", "out", 3.0, client=client)
    assert len(sizes) < len(contents("out")) / 4
    assert sum(sizes) < Path("long.xyz").stat().st_size / 10
