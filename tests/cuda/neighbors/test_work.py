"""How a search divides its work: its launches, its lanes, and what must not depend on those."""

import numpy as np
import pytest

import vicinal
from benchmarks import contenders, workloads
from tests.cuda.gpus import on_gpu, tensor
from tests.helpers.support import as_batch, converted, in_order, liquid, on_host, table
from vicinal._runtime.cuda import driver

FIXED = {"capacity": 10**6, "check": False}
MOLECULES = [liquid(size, size) for size in range(1, 61)]


def profiled(simulator, monkeypatch, **arguments):
    """The profile of each launch, by its kernel's name. The pairs must be those of the CPU."""
    monkeypatch.setattr(simulator, "profiles", [])
    found, right = on_gpu(**arguments), vicinal.neighbor_list(**arguments)
    np.testing.assert_array_equal(in_order(table(found)), in_order(table(right)))
    return {profile.name.removeprefix("vicinal_"): profile for profile in simulator.profiles}


@pytest.mark.parametrize("keep", [(), ("cell", "pbc", "batch_ptr")], ids=["device", "host"])
@pytest.mark.parametrize(("parts", "launches"), [([liquid(9)] * 2, 4), ([liquid(3000)], 8)])
def test_the_launches_of_a_search(simulator, parts, launches, keep):
    on_gpu(keep=keep, **as_batch(parts), cutoff=3.0, vectors=True, distances=True, **FIXED)
    assert len(simulator.kernels) == launches
    assert {"vicinal_scan_bins_count", "vicinal_scan_bins_write"} <= set(simulator.kernels)


@pytest.mark.parametrize("parts", [[liquid(3000)], MOLECULES], ids=["one", "batch"])
def test_the_launches_of_a_verlet_update(simulator, parts):
    arguments = converted(as_batch(parts), tensor)
    verlet = vicinal.verlet_list(**arguments, cutoff=3.0, skin=0.5, skin_capacity=10**6, **FIXED)
    simulator.kernels.clear()
    verlet = verlet.update(arguments["positions"] * 1.1, inplace=True)
    assert verlet.rebuilt.any() and verlet.neighbors.ok
    assert len(simulator.kernels) <= 16 and "vicinal_scan_entries_write" in simulator.kernels


@pytest.mark.parametrize("name", ["liquid-3k", "batch-crystals"])
def test_the_common_scans_keep_their_lanes_active_and_write_once(simulator, monkeypatch, name):
    structures, cutoff = workloads.build(name, dtype=np.float32)
    arguments = contenders.batch_arguments(structures) | {"cutoff": cutoff, "vectors": True}
    profiles = profiled(simulator, monkeypatch, **arguments)
    for scan in (profiles["scan_bins_count"], profiles["scan_bins_write"]):
        assert scan.lane_instructions >= 26 * scan.instructions
    # Six numbers of each pair are shifts and vectors, and eight floats or integers fill a sector.
    least_sectors = vicinal.neighbor_list(**arguments).num_pairs * (2 + 6) / 8
    assert least_sectors < scan.store_sectors < 1.5 * least_sectors


@pytest.mark.parametrize("keep", [(), ("batch_ptr",)], ids=["device", "host"])
@pytest.mark.parametrize("size", [2000, 6000])
def test_auto_serves_molecules_beside_a_large_system(simulator, monkeypatch, size, keep):
    def work(parts):
        monkeypatch.setattr(simulator, "profiles", [])
        arguments = as_batch(parts) | {"cutoff": 3.0}
        found, right = on_gpu(keep=keep, **arguments), vicinal.neighbor_list(**arguments)
        np.testing.assert_array_equal(in_order(table(found)), in_order(table(right)))
        return sum(profile.instructions for profile in simulator.profiles)

    apart = work(MOLECULES) + work([liquid(size)])
    simulator.kernels.clear()
    assert work([*MOLECULES, liquid(size)]) < 1.5 * apart
    # Only values on the device can hide a large system, which one block then has to sort.
    is_hidden = size == 2000 and not keep
    assert ("vicinal_prepare_small_systems" in simulator.kernels) == is_hidden


def test_int64_indices_take_the_lean_scans_and_are_one_array(simulator):
    call = liquid(50)._asdict() | {"cutoff": 3.0}
    narrow, wide = on_gpu(**call), on_gpu(**call, index_dtype="int64")
    assert simulator.kernels[-1] == "vicinal_scan_bins_write" and wide.j.element_size() == 8
    assert wide.edge_index.data_ptr() == wide.i.data_ptr()
    assert wide.edge_index.equal(narrow.edge_index)


def test_many_small_systems_cannot_hide_a_very_large_one(simulator):
    on_gpu(**as_batch([*MOLECULES * 8, liquid(3000)]), cutoff=1.0)
    assert "vicinal_prepare_small_systems" not in simulator.kernels


@pytest.mark.parametrize("sizes", [[20], [150], [20, 150]])
def test_a_plan_repeats_the_choice_of_auto(sizes):
    call = as_batch([liquid(size) for size in sizes]) | {"cutoff": 3.0}
    plan = on_gpu(vicinal.plan, **call)
    assert plan.method in plan.methods and len(set(plan.methods)) == len(sizes)
    np.testing.assert_array_equal(table(on_gpu(**call, method=plan)), table(on_gpu(**call)))


def test_few_atoms_need_little_scratch_for_a_large_k(monkeypatch):
    gpu = driver.gpu(0)
    monkeypatch.setattr(gpu, "limits", gpu.limits._replace(memory_bytes=2 * 10**7))
    assert on_gpu(**liquid(5)._asdict(), cutoff=3.0, nearest=10**5).num_pairs > 0


@pytest.mark.parametrize(
    "same",
    [("naive_scalar", "naive_tile"), ("cell_list_atom_centric", "cell_list_pair_centric", "auto")],
)
def test_the_order_of_a_row_depends_on_neither_lanes_nor_launches(same):
    """Among many short rows, a row has fewer lanes, and its system is prepared by other kernels."""
    own = liquid(300)
    sparse = own._replace(positions=99 * liquid(100).positions, pbc=np.zeros(3, bool))
    first = table(on_gpu(**own._asdict(), cutoff=3.0, method=same[0]))
    for method in same:
        for parts in ([own], [own, *[sparse] * 200]):
            found = table(on_gpu(**as_batch(parts), cutoff=3.0, method=method))
            np.testing.assert_array_equal(found[: len(first)], first)


@pytest.mark.parametrize("method", ["naive_scalar", "auto", "cluster_tile"])
def test_rows_longer_than_a_queue_are_cut_at_any_slot(method):
    arguments = liquid(12)._asdict() | {"cutoff": 14.0, "method": method, "check": False}
    whole = on_host(on_gpu(vicinal.neighbor_matrix, **arguments, width=2000))
    assert whole.ok and whole.counts.min() > 600
    for width in (1, 17, 511, 513, 545):
        cut = on_host(on_gpu(vicinal.neighbor_matrix, **arguments, width=width))
        assert not cut.ok and cut.required == whole.required
        np.testing.assert_array_equal(cut.indices, whole.indices[:, :width])
        np.testing.assert_array_equal(cut.shifts, whole.shifts[:, :width])
