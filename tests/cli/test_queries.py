"""`vicinal neighbors` with `--queries` and `--sort-by-distance`."""

import json
from pathlib import Path

import ase
import ase.io
import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid
from vicinal import SystemCutoffs, datasets

STRUCTURES = [
    ase.Atoms("OHH" * size, liquid(3 * size).positions, cell=liquid(3 * size).cell, pbc=True)
    for size in (4, 6)
]
PROBES = [ase.Atoms("NaClCl", liquid(3, seed).positions) for seed in (1, 2)]


@pytest.fixture(autouse=True)
def _files(any_command):
    for name, frames in {"in": STRUCTURES, "one": PROBES[0], "two": PROBES}.items():
        ase.io.write(f"{name}.traj", frames)


@pytest.mark.parametrize(("file", "frames"), [("one.traj", [0, 0]), ("two.traj", [0, 1])])
def test_one_frame_of_queries_serves_all_or_each_has_its_own(neighbors_command, file, frames):
    command = "in.traj", "--cutoff", 3, "--queries", file, "--sort-by-distance"
    queries = np.array([PROBES[k].positions for k in frames])
    expected = vicinal.neighbor_list(STRUCTURES, 3.0, queries=queries, sort="distance")
    _, text = neighbors_command(*command, "-o", "pairs.npz", "--json")
    assert (json.loads(text)["queries"], json.loads(text)["pairs"]) == (6, expected.num_pairs)
    with np.load("pairs.npz") as saved:
        assert saved["query_ptr"].tolist() == [0, 3, 6]
        for name in ("i", "j", "shifts", "ptr"):
            np.testing.assert_array_equal(saved[name], getattr(expected, name))

    assert not neighbors_command(*command, "-o", "pairs.parquet")[0]
    for row, atoms, points in zip(datasets.load("pairs.parquet"), STRUCTURES, queries, strict=True):
        own = vicinal.neighbor_list(atoms, 3.0, queries=points, sort="distance")
        assert (row["i"].tolist(), row["j"].tolist()) == (own.i.tolist(), own.j.tolist())


def test_elements_and_indices_name_the_queries_first(neighbors_command):
    options = "--pair-cutoff", "Cl-O=4", "--targets", "Cl", "--exclude", "2:9"
    assert not neighbors_command("in.traj", "--queries", "one.traj", *options, "-o", "a.npz")[0]
    full = vicinal.neighbor_list(STRUCTURES, 4.0, queries=np.array([PROBES[0].positions] * 2))
    is_wanted = (full.i % 3 > 0) & (full.j % 3 == 0)
    is_excluded = (full.i % 3 == 2) & np.isin(full.j, [9, 21])
    with np.load("a.npz") as saved:
        assert saved["row_atoms"].tolist() == [1, 2, 4, 5] and is_excluded.any()
        assert sorted(saved["j"]) == sorted(full.j[is_wanted & ~is_excluded])

    _, text = neighbors_command("in.traj", "--queries", "one.traj", "--radii", 1.2, "--json")
    radii = 1.2 * np.tile([0.66, 0.31, 0.31], 10), 1.2 * np.array([1.66, 1.02, 1.02])
    queries = np.array([PROBES[0].positions] * 2)
    bonds = vicinal.neighbor_list(STRUCTURES, vicinal.Radii(*radii), queries=queries)
    assert json.loads(text)["pairs"] == bonds.num_pairs > 0


def test_unusable_queries_are_refused(neighbors_command):
    Path("bad.xyz").write_text("2\n\nH 0 0 0\n")
    ase.io.write("three.traj", [*STRUCTURES, STRUCTURES[0]])
    assert not neighbors_command("in.traj", "--cutoff", 3, "--queries", "one.traj", "-o", "a")[0]
    for arguments, message in (
        (["--queries", "none.xyz"], "No such file"),
        (["--queries", "bad.xyz"], "the queries cannot be used: bad.xyz"),
        (["--queries", "one.traj", "--half"], "half cannot be combined with queries"),
        (["--queries", "one.traj", "--targets", "3"], "names query 3, but it has 3 queries"),
        (["--queries", "two.traj", "three.traj"], "two.traj has only 2 frames"),
        (["--queries", "two.traj", "-o", "a"], "queries"),
    ):
        assert message in neighbors_command("in.traj", "--cutoff", 3, *arguments)[0]


def test_a_job_takes_queries_from_a_file():
    probes = ase.Atoms("He2", [[0.3, 0.1, 0.2], [1.0, 1.2, 0.4]])
    probes.write("probes.xyz")
    rows = datasets.neighbors("in.traj", "a", 3.0, queries="probes.xyz", sort=True)
    for row, atoms in zip(rows, STRUCTURES, strict=True):
        own = vicinal.neighbor_list(atoms, 3.0, queries=probes.positions, sort=True)
        assert (row["i"].tolist(), row["j"].tolist()) == (own.i.tolist(), own.j.tolist())


def test_a_job_sorts_by_distance_and_refuses_the_cutoffs_of_one_batch():
    row, _ = datasets.neighbors("in.traj", "a", 3.0, sort="distance", distances=True)
    assert (np.diff(row["distances"])[np.diff(row["i"]) == 0] >= 0).all()
    with pytest.raises(vicinal.InputError, match="SystemCutoffs describes one batch"):
        datasets.neighbors("in.traj", "b", SystemCutoffs([3.0, 4.0]))
