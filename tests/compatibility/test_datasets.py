"""Datasets that a release wrote load, and their jobs go on from the shards that are there."""

import os
import shutil

import ase.io
import numpy as np
import pytest

import vicinal
from tests.compatibility.answers import assert_close, expected_pairs
from tests.compatibility.releases import for_each, read_json, unpickled
from vicinal import datasets


@pytest.fixture
def job(path, tmp_path, monkeypatch):
    """Moves into a copy of the datasets, and returns what made the one at `path`."""
    monkeypatch.chdir(shutil.copytree(path.parent, tmp_path / "copy"))
    return read_json(path.with_name("jobs.json"))["jobs"][path.stem]


def assert_right_rows(dataset, kind, file, options):
    assert (dataset.kind, dataset.files) == (kind, [file])
    rows = list(dataset)
    assert rows and len(rows) == len(dataset.table())
    if kind == "pairwise":
        assert_right_substructures(rows, dataset, file, options)
        return
    assert [(record.file, record.frame) for record in dataset.skipped] == [(file, 2)]
    frames = ase.io.read(file, ":2", format="extxyz")
    assert dataset.summary["structures"] == len(frames)
    (assert_right_neighbors if kind == "neighbors" else assert_right_problems)(
        rows, frames, options
    )


def assert_right_neighbors(rows, frames, options):
    for row, atoms in zip(rows, frames, strict=True):
        expected = expected_pairs(options | {"positions": atoms.positions, "cell": atoms.cell[:]})
        pairs = list(map(tuple, np.column_stack([row["i"], row["j"], row["shifts"]]).tolist()))
        assert sorted(pairs) == sorted(expected)
        if options.get("vectors"):
            assert_close(row["vectors"], [expected[pair] for pair in pairs])
            assert_close(row["distances"], np.linalg.norm(row["vectors"], axis=1))


def assert_right_problems(rows, frames, options):
    names = "code", "severity", "atom", "partner"
    assert [[row[name] for name in ("frame", *names)] for row in rows] == [
        [frame, *(getattr(problem, name) for name in names)]
        for frame, atoms in enumerate(frames)
        for problem in vicinal.validate(atoms, **options)
    ]


def assert_right_substructures(rows, dataset, file, options):
    *lines, _ = dataset.path.with_name(file).read_text().splitlines()
    smiles, names = zip(*map(str.split, lines), strict=True)
    table = vicinal.mcs.pairwise(smiles, **{n: v for n, v in options.items() if n != "smarts"})
    assert [record.frame for record in dataset.skipped] == [len(lines)]
    assert [(row["name_i"], row["name_j"]) for row in rows] == [
        (names[i], names[j]) for i, j in table.pairs
    ]
    for name in ("num_atoms", "num_bonds", "similarity", "optimal"):
        assert [row[name] for row in rows] == getattr(table, name).tolist()
    assert all(("smarts" in row) == options.get("smarts", False) for row in rows)


@for_each("datasets/*.parquet")
def test_a_dataset_loads_if_it_is_finished(path, job):
    if "unfinished" in path.name:
        with pytest.raises(vicinal.InputError, match="not finished"):
            datasets.load(path.name)
    else:
        assert_right_rows(datasets.load(path.name), *job)


@for_each("datasets/*.parquet")
def test_a_job_resumes_and_keeps_its_shards(path, job, tmp_path):
    kind, file, options = job
    shards = list((tmp_path / "copy" / path.name).glob("part-*"))
    for shard in shards:
        os.utime(shard, (0, 0))  # a shard that is made anew has the same bytes
    dataset = getattr(datasets, kind)(file, path.name, skip_invalid=True, **options)
    assert_right_rows(dataset, *job)
    assert all(shard.stat().st_mtime == 0 for shard in shards)


@for_each("datasets/neighbors.parquet")
def test_a_pickled_dataset_reads_its_folder(path, job):
    stored = unpickled(path.parents[1] / "pickles" / "dataset-neighbors.pickle.gz")
    assert_right_rows(stored["value"], *job)
