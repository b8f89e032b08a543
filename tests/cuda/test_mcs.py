"""Common substructures on the GPU against the CPU's, from graphs alone."""

import contextlib
import importlib.util
import itertools
import pickle
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import ase.build
import numpy as np
import pytest
import torch
from hypothesis import given

import vicinal
from benchmarks import gpu_substructure_counts as counts
from benchmarks import gpu_substructures
from tests.helpers.mcs_oracle import Plain, assert_valid
from tests.helpers.mcs_scenes import (
    assert_selected,
    deepest_graphs,
    each_method,
    limit_maps,
    posed_family,
    random_constraints,
    random_family,
    random_rules,
    random_selection,
    stored_molecules,
    tangle,
)
from tests.helpers.strategies import fewer, seeds
from vicinal import mcs
from vicinal._mcs import api
from vicinal._mcs.cpu import solving
from vicinal._mcs.cuda import solving as gpu_solving
from vicinal._mcs.cuda.kernels import STEPS_PER_ROUND, worker_bytes
from vicinal._mcs.cuda.leftovers import Leftovers
from vicinal._runtime.cuda import driver

MOLECULES = stored_molecules()


def plain(elements, bonds):
    zeros = [0] * len(elements)
    return Plain(elements, bonds, [1] * len(bonds), zeros, zeros, zeros, zeros)


def checked(plains, method, pairs=None, **rules):
    graphs = [each.graph() for each in plains]
    table = mcs.pairwise(graphs, pairs=pairs, device="cuda", method=method, **rules)
    expected = mcs.pairwise(graphs, pairs=pairs, **rules)
    for name in ("pairs", "num_atoms", "num_bonds", "optimal"):
        np.testing.assert_array_equal(getattr(table, name), getattr(expected, name), strict=True)
    for k, (pair, common) in enumerate(zip(table.pairs, table, strict=True)):
        assert (common.num_bonds, common.device) == (table.num_bonds[k], table.device[k])
        assert_valid(common, [plains[index] for index in pair], rules)
    return table


@each_method
@fewer(8)
@given(seed=seeds)
def test_random_graphs_under_any_rules(method, seed):
    random = np.random.default_rng(seed)
    table = checked(random_family(random, 4, 12, 14), method, **random_rules(random))
    assert set(table.device) == {"cuda"}


@fewer(8)
@given(seed=seeds)
def test_constraints_hits_and_the_closest_pose(seed):
    """Some searches move to the CPU midway, with their floors and their best poses."""
    random = np.random.default_rng(seed)
    plains = posed_family(random, 5, 12, 14)
    rules = random_constraints(random, with_rdkit=bool(importlib.util.find_spec("rdkit")))
    rules["tie_break"] = random.choice([None, "rmsd"])
    call = {"mols": [each.graph() for each in plains], "method": random.choice(["auto", "grow"])}
    with pytest.MonkeyPatch.context() as patch:
        for method in gpu_solving._BUDGETS if random.random() < 0.3 else ():
            patch.setitem(gpu_solving._BUDGETS, method, STEPS_PER_ROUND)
        table = assert_selected(call | rules, random_selection(random), "cuda")
    on_cpu = mcs.pairwise(**call, pairs=table.pairs, **rules)
    for pair, common, expected in zip(table.pairs, table, on_cpu, strict=True):
        first, second = members = [plains[k] for k in pair]
        assert_valid(common, members, rules)
        if rules["tie_break"]:
            maps = common.atom_map, expected.atom_map
            gaps = [np.linalg.norm(first.positions[i] - second.positions[j]) for i, j in maps]
            assert gaps[0] == pytest.approx(gaps[1], abs=1e-5)


@pytest.mark.parametrize("selection", [{"min_similarity": 0.4}, {"top_k": 2}], ids=str)
def test_hits_among_stored_molecules(selection):
    table = assert_selected({"mols": [each.graph() for each in MOLECULES[::40]]}, selection, "cuda")
    assert len(table) > 5 and np.mean(table.device == "cuda") > 0.9


@each_method
@pytest.mark.parametrize("rules", [{}, {"complete_rings": True, "bonds": "exact"}], ids=str)
def test_stored_molecules(method, rules):
    table = checked(MOLECULES[:: 30 if method == "mapping" else 100], method, **rules)
    assert np.mean(table.device == "cuda") > 0.9


@each_method
def test_seeds(method):
    pytest.importorskip("rdkit")
    # The chains have more matches than a warp has lanes.
    for seed in ("[#6]~[#7]", "[#6]~[#6]~[#6]"):
        table = checked(MOLECULES[::200], method, seed=seed)
        assert table.num_bonds.any() and "cuda" in table.device


@each_method
def test_excluded_and_dead_bonds_and_ring_closures(method):
    ring = [(k, (k + 1) % 6) for k in range(6)]
    plains = [
        plain([6] * 6 + [7, 8], [*ring, (0, 6), (3, 7)]),
        plain([6] * 6 + [7, 8], [*ring, (0, 6), (1, 7)]),  # each branch fits, but not both
        plain([6] * 6 + [7, 16], [*ring[:-1], (0, 6), (2, 7)]),  # no closure, and a dead branch
        plain([6] * 6, [*ring, (0, 3), (1, 4)]),  # several closures in one layer
        plain([], []),
        plain([7], []),
    ]
    table = checked(plains, method)
    assert table.num_bonds[:3].tolist() == [7, 6, 6] and set(table.device) == {"cuda"}


def test_a_mapping_that_begins_anew_to_aim():
    table = checked([tangle(seed, 16, 21) for seed in range(5)], "mapping")
    assert "cuda" in table.device
    cage = mcs.Graph.from_coordinates(ase.build.molecule("C60"))
    other = mcs.Graph([6] * 60, np.random.default_rng(0).permutation(60)[cage.bonds])
    table = mcs.pairwise([cage, other], device="cuda")
    assert (table.num_bonds.tolist(), table.device.tolist()) == ([90], ["cuda"])


@each_method
def test_more_new_bonds_than_lanes_and_a_full_stack(method):
    graphs = deepest_graphs()
    table = mcs.pairwise(graphs, pairs=[(0, 0), (1, 1), (2, 2)], device="cuda", method=method)
    assert table.num_bonds.tolist() == [graph.num_bonds for graph in graphs]
    assert set(table.device) == {"cuda"}
    # Not all of a star's 63 new bonds fit, so they are tried singly and then combined.
    star = [(0, k) for k in range(1, 64)]
    table = checked([plain(list(range(1, 65)), star), plain([1, *range(9, 72)], star)], method)
    assert (table.num_bonds.tolist(), table.device.tolist()) == ([56], ["cuda"])


@each_method
def test_each_tier_to_its_last_bit(method):
    sizes, plains = [32, 33, 64, 65, 128, 129], []
    for size in sizes:
        elements, ring = [7] + [6] * (size - 1), [(k, (k + 1) % size) for k in range(size)]
        plains += [plain(elements, ring), plain(elements[::-1], ring[:-4] + ring[-3:])]
    pairs = [(k, k + other) for k in range(0, len(plains), 2) for other in (0, 1)]
    table = checked(plains, method, [*pairs, (0, 8), (0, 10)])
    assert table.num_bonds[:-2].tolist() == [size - lost for size in sizes for lost in (0, 1)]
    assert table.device.tolist() == ["cuda"] * 10 + ["cpu", "cpu", "cuda", "cpu"]


@each_method
def test_peptides_in_the_wide_tier(monkeypatch, method):
    monkeypatch.setitem(gpu_solving._BUDGETS, "grow", 2**16)  # Longer searches only cost time.
    peptides = stored_molecules("peptide")
    assert all(64 < len(each.bonds) <= 128 for each in peptides)
    # Each against itself and against the next of its series, and some against other hormones.
    pairs = [(k, k + step) for k in range(0, len(peptides) - 1, 11) for step in (0, 1)]
    pairs += [(0, 30), (15, 70), (45, 89)] * (method == "mapping")
    table = checked(peptides, method, pairs)
    assert np.mean(table.device == "cuda") > 0.7


@each_method
def test_the_cpu_takes_what_outruns_the_budget(monkeypatch, method):
    solved = []
    for budget in {"mapping": (32, 128), "grow": (1024, 4096)}[method]:
        monkeypatch.setitem(gpu_solving._BUDGETS, method, budget)
        solved.append(checked(MOLECULES[::150], method).device == "cuda")
    assert 0 < solved[0].sum() < solved[1].sum() < len(solved[1])


@fewer(8)
@given(seed=seeds)
def test_a_search_may_move_to_the_cpu_after_any_round_under_any_rules(seed):
    random = np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(gpu_solving._BUDGETS, "mapping", STEPS_PER_ROUND * int(random.integers(1, 4)))
        plains = [MOLECULES[k] for k in random.choice(len(MOLECULES), 4)]
        checked(plains, "mapping", **random_rules(random))


@pytest.mark.parametrize(("stored", "pair"), [("nci", (150, 300)), ("peptide", (0, 30))])
def test_the_cpu_goes_on_where_the_gpu_stopped(monkeypatch, stored, pair):
    plains = [stored_molecules(stored)[k] for k in pair]
    width, calls = 64 if stored == "nci" else 128, []
    kernel = solving.kernel_for("mapping", width).run

    def counted(*arguments):
        calls.append(arguments)
        return kernel(*arguments)

    def rounds_on_the_cpu(rounds_on_the_gpu):
        monkeypatch.setitem(gpu_solving._BUDGETS, "mapping", rounds_on_the_gpu * STEPS_PER_ROUND)
        assert checked(plains, "mapping").device.tolist() == ["cpu"]
        calls.clear()
        mcs.pairwise([each.graph() for each in plains], device="cuda")
        return len(calls)

    monkeypatch.setattr(solving, "STEPS_BETWEEN_PAUSES", STEPS_PER_ROUND * width)
    monkeypatch.setattr(solving, "kernel_for", lambda *_: SimpleNamespace(run=counted))
    after_one = rounds_on_the_cpu(1)
    assert rounds_on_the_cpu(4) == after_one - 3
    monkeypatch.setattr(gpu_solving, "_MAX_CHECKPOINT_BYTES", 0)  # It must then start again.
    assert rounds_on_the_cpu(4) >= after_one


def test_checkpoints_that_wait_for_the_cpu_are_bounded(monkeypatch, use_threads):
    use_threads(1)  # No thread takes a checkpoint until the GPU is done.
    monkeypatch.setitem(gpu_solving._BUDGETS, "mapping", STEPS_PER_ROUND)
    monkeypatch.setattr(gpu_solving, "_MAX_CHECKPOINT_BYTES", 3 * worker_bytes("mapping", 64))
    monkeypatch.setattr(gpu_solving, "_PAIRS_PER_CHUNK", 2)
    waiting, close = [], Leftovers.close
    monkeypatch.setattr(
        Leftovers, "close", lambda self: (waiting.append(self.count_checkpoints()), close(self))
    )
    table = checked(MOLECULES[::150], "mapping")
    assert waiting == [3] and np.count_nonzero(table.device == "cpu") > 3


def test_the_cpu_solves_leftovers_between_two_launches(monkeypatch, use_threads):
    use_threads(2)
    monkeypatch.setitem(gpu_solving._BUDGETS, "mapping", STEPS_PER_ROUND)
    monkeypatch.setattr(gpu_solving, "_PAIRS_PER_CHUNK", 1)
    batches_done, solved = threading.Semaphore(0), []
    work, hand_over = solving.CpuRun.work, gpu_solving._GpuRun._hand_over

    def signalling_work(run, share):
        work(run, share)
        batches_done.release()

    def waiting_hand_over(run, *arguments):
        hand_over(run, *arguments)
        for _ in range(1 if solved else 2):  # The pair that is too large is a batch too.
            assert batches_done.acquire(timeout=60)
        solved.append(run.leftovers.count_solved())

    monkeypatch.setattr(solving.CpuRun, "work", signalling_work)
    monkeypatch.setattr(gpu_solving._GpuRun, "_hand_over", waiting_hand_over)
    plains = [MOLECULES[150], MOLECULES[300], plain([6] * 129, [])]
    checked(plains, "mapping", [(0, 1), (1, 0), (2, 2)])
    assert solved == [2, 3]


def test_an_error_in_a_cpu_thread_stops_the_gpu(monkeypatch, use_threads):
    def fail(_run, share):
        raise MemoryError(f"in thread {share}")

    use_threads(2)
    monkeypatch.setitem(gpu_solving._BUDGETS, "mapping", 2**60)
    monkeypatch.setattr(solving.CpuRun, "work", fail)
    graphs = [tangle(0).graph(), tangle(1).graph(), mcs.Graph([6] * 129, [])]
    with pytest.raises(MemoryError, match="in thread 1"):
        mcs.pairwise(graphs, device="cuda")


@pytest.fixture
def one_warp(monkeypatch):
    """All pairs go through the lanes of one warp."""
    monkeypatch.setattr(gpu_solving, "_WARPS_PER_PROCESSOR", 1)
    device = driver.gpu(0)
    monkeypatch.setattr(device, "limits", device.limits._replace(processors=1))


def test_lanes_in_step_share_their_sectors(simulator, one_warp):
    graphs = [each.graph() for each in MOLECULES[:2]]
    _, profiles, _ = counts.profiled(simulator, graphs, pairs=[(0, 1)] * 32)
    assert counts.active_lanes(profiles) == pytest.approx(32, abs=1)
    # A sector holds four sets. With separate arrays, each lane would need a sector of its own.
    assert counts.total(profiles, "load_sectors") <= 8 * counts.total(profiles, "loads")


def test_lanes_take_large_pairs_first_and_do_not_wait_for_a_chunk_to_end(
    monkeypatch, simulator, one_warp
):
    monkeypatch.setattr(gpu_solving, "_PAIRS_PER_CHUNK", 32)
    small = mcs.Graph([6, 7], [(0, 1)])
    graphs, long_pair = [MOLECULES[150].graph(), MOLECULES[300].graph(), small], (0, 1)
    _, alone, _ = counts.profiled(simulator, graphs, pairs=[long_pair])
    _, together, _ = counts.profiled(simulator, graphs, pairs=[*[(2, 2)] * 100, long_pair])
    assert len(together) == len(alone) > 7  # The short pairs take no launch of their own.


@each_method
def test_chunks_few_workers_and_maps_that_find_no_room(monkeypatch, method):
    monkeypatch.setattr(gpu_solving, "_PAIRS_PER_CHUNK", 7)
    monkeypatch.setattr(gpu_solving, "_MAX_WORKER_BYTES", 350_000)
    limit_maps(monkeypatch, 500)
    table = checked([*MOLECULES[::150], plain([6] * 129, [])], method)
    copy = pickle.loads(pickle.dumps(table))
    assert copy.device.tolist() == table.device.tolist() and set(copy.device) == {"cpu", "cuda"}


def test_device_memory_is_bounded_and_its_lack_is_named(monkeypatch, simulator):
    monkeypatch.setattr(gpu_solving, "_PAIRS_PER_CHUNK", 500)
    limit_maps(monkeypatch, 1000)
    graphs, peaks = [mcs.Graph([6, 7], [(0, 1)]), mcs.Graph([7, 6], [(0, 1)])], []
    for count in (1000, 10_000):
        table = mcs.pairwise(graphs, pairs=[(0, 1)] * count, device=torch.device("cuda", 1))
        assert (table.num_bonds == 1).all() and (table.device == "cuda").all()
        peaks.append(simulator.peak_bytes)
    assert peaks[0] == peaks[1] and {device for device, _ in simulator.streams} == {1}
    simulator.free_bytes = 10_000
    with pytest.raises(vicinal.VicinalError, match=r"GPU's memory .*OUT_OF_MEMORY"):
        mcs.pairwise(graphs, device="cuda")


@each_method
def test_a_timeout_holds_whatever_the_budget(monkeypatch, method):
    monkeypatch.setitem(gpu_solving._BUDGETS, method, 2**60)
    plains = [tangle(0), tangle(1), plain([6, 6], [(0, 1)])]
    table = mcs.pairwise([p.graph() for p in plains], timeout=0.1, device="cuda", method=method)
    assert table.optimal.tolist() == [False, True, True] and table.device[0] == "cpu"
    assert table.num_bonds[0] > 10
    assert_valid(table[0], plains[:2], {})


def test_ctrl_c_stops_the_gpu_and_the_cpu(monkeypatch, press_ctrl_c, use_threads):
    use_threads(2)
    graphs = [tangle(seed).graph() for seed in range(2)]
    graphs += [mcs.Graph([6] * 129, tangle(2).bonds)]  # too large for the GPU
    mcs.pairwise(graphs, pairs=[(0, 0)], timeout=0.01, device="cuda")  # loads the kernel
    monkeypatch.setitem(gpu_solving._BUDGETS, "mapping", 2**60)
    launches = itertools.count()

    def interrupt(*_):
        if next(launches) == 3:
            press_ctrl_c()

    monkeypatch.setattr(gpu_solving._GpuRun, "_pace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mcs.pairwise(graphs, device="cuda")


def test_two_sets_no_pairs_progress_and_a_missing_device(capsys):
    graphs = [each.graph() for each in MOLECULES[:5]]
    table = mcs.pairwise(graphs[:2], graphs[2:], device="cuda:0", progress=True)
    assert table.num_bonds.tolist() == mcs.pairwise(graphs[:2], graphs[2:]).num_bonds.tolist()
    assert re.match("6 pairs .* 100%", capsys.readouterr().err)
    assert len(mcs.pairwise([], device="cuda")) == len(mcs.pairwise(graphs, [], device="cuda")) == 0
    with pytest.raises(vicinal.VicinalError, match="no usable CUDA device 99"):
        mcs.pairwise(graphs, device="cuda:99")


def test_progress_is_told_between_launches(monkeypatch):
    monkeypatch.setattr(gpu_solving, "_SECONDS_PER_LAUNCH", 0)  # one round in each
    told = []
    monkeypatch.setattr(api, "progress_bar", lambda *_: contextlib.nullcontext(told.append))
    table = mcs.pairwise([each.graph() for each in MOLECULES[::99]], device="cuda", progress=True)
    assert told == sorted(told) and told[-1] == len(table) and len(set(told)) > 5


def test_the_command(any_command):
    Path("a.xyz").write_text("2\n\nH 0 0 0\nF 0 0 0.9\n" * 2)
    assert ",2,1,1.0,true,cuda," in any_command("mcs", "a.xyz", "--pairwise", "--device=cuda")[1]


def test_the_benchmark_runs(capsys):
    gpu_substructures.report(repeats=1, chosen=slice(3))
    assert "| peptides, mapping | 3 |" in capsys.readouterr().out


def test_the_benchmark_of_counts_runs(simulator):
    row = dict(zip(counts.COLUMNS, counts.row(simulator, "drug-like", 3), strict=True))
    assert (row["pairs"], row["steps repeated"], row["spilled bytes"]) == ("3", "0", "0")
