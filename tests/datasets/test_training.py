"""Stored atoms and labels, random access, and PyTorch's loaders."""

import pickle
from pathlib import Path

import ase.build
import ase.io
import numpy as np
import pytest
import torch
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from torch.utils.data import DataLoader

import vicinal
from tests.helpers.support import ROOT
from vicinal import InputError, datasets
from vicinal._datasets import training
from vicinal._datasets.jobs import neighbors, structure_job
from vicinal.torch import ShardSampler, StructureDataset

LABELS = ("energy", "forces", "stress")


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(structure_job, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(neighbors, "_PAIRS_PER_SMALL_GROUP", 100)
    made = []
    for seed in range(23):
        atoms = ase.build.bulk(["Cu", "Ni"][seed % 2]).repeat((1 + seed % 3, 1, 1))
        atoms.rattle(0.1, seed)
        atoms.pbc[2], atoms.calc = seed % 5 > 0, EMT()
        results = {name: atoms.calc.get_property(name, atoms) for name in LABELS}
        atoms.calc = SinglePointCalculator(atoms, **results)
        # Each of these comments takes another way through the parser.
        atoms.info |= [{}, {"name": "a b"}, {"note": {"a": [1]}}][seed % 3]
        made.append(atoms)
    ase.io.write("set.extxyz", made)
    return ase.io.read("set.extxyz", ":")


@pytest.mark.parametrize("name", ["set.extxyz", "cut.extxyz", "set.traj", "set.db", "set.aselmdb"])
def test_rows_hold_the_atoms_and_labels_that_ase_reads(frames, name):
    if name == "cut.extxyz":
        Path(name).write_text(Path("set.extxyz").read_text().rstrip())
    elif name != "set.extxyz":
        ase.io.write(name, frames)
    data = datasets.neighbors(name, "out", (3.0, 2.6), properties=LABELS)
    assert len(data) == 2 * len(frames)
    for k in np.random.default_rng(0).permutation(len(data)):
        row, atoms = data[k], frames[k // 2]
        expected = {key: getattr(atoms, key) for key in ("numbers", "positions", "cell", "pbc")}
        expected |= {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        expected |= {"stress": atoms.get_stress(voigt=False)}
        expected["j"] = vicinal.neighbor_list(atoms, (3.0, 2.6))[k % 2].j
        for key, value in expected.items():
            np.testing.assert_array_equal(
                np.sort(row[key]) if key == "j" else row[key],
                np.sort(value) if key == "j" else value,
                key,
            )
    np.testing.assert_equal(list(data), [data[k] for k in range(-len(data), 0)])


def test_labels_under_other_keys_and_missing_ones(frames, any_command):
    for atoms in frames:
        atoms.info["REF_energy"], atoms.arrays["REF_forces"] = 2.5, 2 * atoms.positions
    del frames[3].info["REF_energy"]
    frames[4].info["REF_energy"], frames[5].info["REF_energy"] = "high", [1.0, 2.0]
    ase.io.write("ref.extxyz", frames)
    line = "neighbors ref.extxyz --cutoff=3 -o out --properties=energy=REF_energy,forces=REF_forces"
    assert "(frame 3): it has no REF_energy" in any_command(*line.split())[0]
    assert not any_command(*line.split(), "--skip-invalid")[0]
    data = datasets.load("out")
    assert [record.frame for record in data.skipped] == [3, 4, 5]
    for row in data:
        assert row["energy"] == 2.5 and "stress" not in row
        np.testing.assert_allclose(row["forces"], 2 * row["positions"], atol=1e-7)
    with pytest.raises(InputError, match="properties must be some of"):
        datasets.neighbors("ref.extxyz", "other", 3.0, properties=["dipole"])
    assert "need -o" in str(any_command("neighbors", "ref.extxyz", "--cutoff=3", "--atoms"))


@pytest.mark.parametrize(
    ("comment", "cause"),
    [
        ("energy -76.32", "its energy is a flag"),
        ("energy=F", "its energy is a flag"),
        ("energy=1 Properties=species:S:1:pos:R:3:q:R:1:q:R:1", "cannot be read"),
    ],
)
def test_a_frame_with_a_faulty_comment_is_a_bad_record(comment, cause):
    Path("odd.xyz").write_text(f"1\nenergy=2\nH 0 0 0\n1\n{comment}\nH 0 0 0 1 1\n")
    data = datasets.neighbors("odd.xyz", "out", 3.0, properties="energy", skip_invalid=True)
    (record,) = data.skipped
    assert [row["energy"] for row in data] == [2] and cause in record.message


def test_rows_are_the_callers_own_and_bad_indices_are_named():
    data = datasets.neighbors("set.extxyz", "out", 3.0, atoms=True, pbc=False)
    data[0]["positions"][:] = 99
    assert (data[0]["positions"] < 99).all() and not data[0]["pbc"].any()
    assert pickle.loads(pickle.dumps(data)).row(7, ["frame"]) == {"frame": 7}
    with pytest.raises(IndexError, match="no row 23"):
        data[23]
    with pytest.raises(InputError, match="number of a row"):
        data["i"]
    with pytest.raises(InputError, match="columns must be"):
        data.row(0, ["forces"])
    ase.io.write("sound.extxyz", ase.build.bulk("Cu"))
    empty = datasets.validate("sound.extxyz", "problems")
    assert empty and len(empty) == 0
    assert datasets.load(ROOT / "tests/data/dataset-format-1.parquet")[-1]["j"].tolist() == [1, 0]


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_batches_from_a_loaders_workers_equal_a_fresh_search(frames, context):
    datasets.neighbors(
        "set.extxyz", "out", (2.6, 3.0), properties=LABELS, sort=True, distances=True
    )
    data, seen = StructureDataset("out", 3.0), []
    # A fork inherits what this reads.
    assert data[-1]["energy"] == frames[-1].get_potential_energy()
    workers = {"num_workers": 2, "multiprocessing_context": context} if context else {}
    for batch in DataLoader(
        data, 5, sampler=ShardSampler(data), collate_fn=data.collate, **workers
    ):
        geometry = {name: batch[name] for name in ("positions", "cell", "pbc", "batch_idx")}
        pairs = vicinal.neighbor_list(**geometry, cutoff=3.0, sort=True, distances=True)
        for name in ("i", "j", "shifts", "distances"):
            np.testing.assert_array_equal(batch[name], getattr(pairs, name), name)
        assert batch["batch_ptr"].diff().tolist() == batch["batch_idx"].bincount().tolist()
        assert batch["forces"].shape == batch["positions"].shape and batch["stress"].ndim == 3
        seen += batch["energy"].tolist()
    energies = [atoms.get_potential_energy() for atoms in frames]
    assert sorted(seen) == sorted(energies) and seen != energies


def test_what_an_item_holds():
    stored = datasets.neighbors("set.extxyz", "out", (2.6, 3.0), atoms=True)
    item = StructureDataset(stored, pairs=False, dtype=torch.float32)[0]
    dtypes = torch.int64, torch.float32, torch.float32, torch.bool
    assert {k: v.dtype for k, v in item.items()} == dict(
        zip(("numbers", "positions", "cell", "pbc"), dtypes, strict=True)
    )
    for cutoff in (None, 5.0):
        with pytest.raises(InputError, match="cutoff must be one of"):
            StructureDataset(stored, cutoff)
    with pytest.raises(InputError, match="holds no atoms"):
        StructureDataset(datasets.neighbors("set.extxyz", "bare", 3.0))


@pytest.mark.parametrize("world_size", [1, 2, 5, 30])
def test_ranks_get_equally_many_different_structures_in_a_new_order(monkeypatch, world_size):
    monkeypatch.setattr(training, "_SHARDS_MIXED", 2)
    data = StructureDataset(datasets.neighbors("set.extxyz", "out", 3.0, atoms=True))
    samplers = [ShardSampler(data, 3, rank, world_size) for rank in range(world_size)]
    if world_size > 1:
        next(iter(samplers[0]), None)  # One rank looks at a batch.
    first = [list(each) for each in samplers]
    for each in samplers if world_size > 1 else ():
        each.set_epoch(1)
    second = [list(each) for each in samplers]
    assert {len(each) for each in (*first, *samplers)} == {23 // world_size}
    assert len(set().union(*first) & set(range(23))) == 23 // world_size * world_size
    assert (first != second) == (world_size < 23)
