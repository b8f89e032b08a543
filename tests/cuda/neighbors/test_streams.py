"""Streams, waits, graphs, devices and the planner."""

import mmap
from importlib import metadata

import numpy as np
import pytest
import torch

import vicinal
from tests.cuda.gpus import STRATEGIES, on_gpu, tensor
from tests.helpers.support import as_batch, assert_same_pairs, converted, liquid, on_host, table
from vicinal._runtime.cuda import driver

PARTS = [liquid(200), liquid(0), liquid(90, seed=1)]
BATCH = as_batch(PARTS) | {"cutoff": 3.5, "sort": True}
each_strategy = pytest.mark.parametrize("method", STRATEGIES)
NO_RESERVE = 0x4000  # MAP_NORESERVE on Linux


@pytest.mark.parametrize(
    ("size", "waits"),
    [({}, 1), ({"capacity": 9000}, 1), ({"capacity": 9000, "check": False}, 0)],
    ids=str,
)
def test_waits_for_the_device(simulator, size, waits):
    on_gpu(**BATCH, **size, nearest=9, distances=True)
    assert simulator.waits == waits and simulator.bytes_read <= 256 * waits


def test_errors_fetch_no_array(simulator):
    positions = liquid(5000).positions
    positions[4321] = np.nan
    with pytest.raises(vicinal.InputError, match=r"atom 4321 \(system 1, its atom 2160\)"):
        on_gpu(positions=positions, cutoff=3.0, batch_idx=np.arange(5000) % 2)
    assert simulator.bytes_read < 1024


def test_each_call_uses_the_callers_device_and_stream(simulator, monkeypatch):
    for place in ((1, 12345), (0, 678), (1, 0)):
        monkeypatch.setattr(simulator, "stream", place)
        simulator.streams.clear()
        np.testing.assert_array_equal(table(on_gpu(**BATCH)), table(vicinal.neighbor_list(**BATCH)))
        assert simulator.streams == {place}


def test_a_side_stream_on_each_gpu(hardware):
    for ordinal in range(torch.cuda.device_count()):
        arguments = converted(BATCH, lambda array, k=ordinal: tensor(array).to(k))
        side = torch.cuda.Stream(ordinal)
        torch.cuda.synchronize(ordinal)
        with torch.cuda.stream(side):
            positions = torch.full_like(arguments["positions"], torch.nan)
            torch.cuda._sleep(10**8)  # a search on any other stream would meet the NaN
            positions.copy_(arguments["positions"])
            pairs = vicinal.neighbor_list(
                **arguments | {"positions": positions}, capacity=9000, check=False
            )
        side.synchronize()
        assert pairs.j.device == positions.device
        np.testing.assert_array_equal(table(pairs), table(vicinal.neighbor_list(**BATCH)))


@each_strategy
@pytest.mark.parametrize(
    "size", [{"capacity": 9000}, {"segments": [6000, 0, 3000]}, {"width": 50}], ids=str
)
def test_a_graph_rebuilds_in_place(capture, method, size):
    search = vicinal.neighbor_matrix if "width" in size else vicinal.neighbor_list
    # The radii stay on the host, and are too many for one launch to send.
    options = BATCH | {"cutoff": vicinal.Radii(np.linspace(1, 2, 290)), "distances": True}
    moved = converted(options, tensor, ["cutoff", "cell"]) | {"method": method, "check": False}
    out, twin, flags = search(**moved, **size), search(**options, **size), tensor([True] * 3)
    search(**moved, out=out, rebuild=flags)
    _, replay = capture(lambda: search(**moved, out=out, rebuild=flags))
    for step, chosen in enumerate([[True, False, False], [False, True, True], [False] * 3], 1):
        options["positions"] = np.roll(options["positions"], step, axis=0)
        moved["positions"].copy_(tensor(options["positions"]))
        flags.copy_(tensor(chosen))
        replay()
        search(**options, out=twin, rebuild=chosen)
        assert out.ok.all()
        np.testing.assert_array_equal(table(out), table(twin))
        np.testing.assert_array_equal(on_host(out).distances, twin.distances)
    moved["positions"].mul_(0.1)
    flags.fill_(True)
    replay()
    assert not out.ok.all() and out.distances.isnan().any()


def test_a_graph_makes_a_new_result_and_cannot_check(capture):
    moved = converted(BATCH, tensor)
    vicinal.neighbor_list(**moved)
    pairs, replay = capture(lambda: vicinal.neighbor_list(**moved, capacity=9000, check=False))
    replay()
    np.testing.assert_array_equal(table(pairs), table(vicinal.neighbor_list(**BATCH)))
    with pytest.raises(vicinal.InputError, match="pass check=False"):
        capture(lambda: vicinal.neighbor_list(**moved, capacity=9000))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "pass capacity="),
        ({"segments": np.array([99])}, "a list or a NumPy array as segments"),
        ({"batch_idx": np.zeros(9, int), "capacity": 99}, "num_systems="),
    ],
)
def test_unchecked_calls_need_fixed_shapes(changes, message):
    with pytest.raises(vicinal.InputError, match=message):
        on_gpu(positions=liquid(9).positions, cutoff=3.0, check=False, **changes)


@each_strategy
def test_the_order_is_the_same_on_every_run(method):
    options = BATCH | {"sort": False, "method": method, "targets": np.arange(500) % 290}
    np.testing.assert_array_equal(*(table(on_gpu(**options)) for _ in range(2)))


def test_plan():
    small, large = (on_gpu(vicinal.plan, **liquid(n)._asdict(), cutoff=3.0) for n in (30, 9000))
    assert (small.method, large.method) == ("naive_tile", "cell_list_atom_centric")
    mixed = on_gpu(vicinal.plan, **as_batch([liquid(30), liquid(0), liquid(2000)]), cutoff=3.0)
    assert mixed.methods == ("naive_tile", None, "cell_list_atom_centric")
    assert mixed.method == "cell_list_atom_centric"
    assert set(large.costs) == set(STRATEGIES) and not large.rejected
    assert small.expected_pairs == len(liquid(30).reference(3.0))
    for search in (on_gpu, vicinal.neighbor_list):
        assert_same_pairs(
            search(**liquid(30)._asdict(), cutoff=3.0, method=large), liquid(30).reference(3.0)
        )


def test_what_cannot_launch_is_ruled_out(monkeypatch):
    gpu, arguments = driver.gpu(0), liquid(9000)._asdict() | {"cutoff": 1.0}
    monkeypatch.setattr(gpu, "limits", gpu.limits._replace(memory_bytes=1_070_000))
    assert list(on_gpu(vicinal.plan, **arguments).rejected) == ["cluster_tile"]
    with pytest.raises(vicinal.InputError, match=r"cluster_tile needs .* of scratch memory"):
        on_gpu(**arguments, method="cluster_tile")
    with pytest.raises(vicinal.InputError, match="pairs, which do not fit in memory"):
        on_gpu(**arguments | {"cutoff": 3.0})
    monkeypatch.setattr(gpu, "limits", gpu.limits._replace(capability=(6, 1)))
    with pytest.raises(vicinal.VicinalError, match=r"compute capability 6\.1"):
        on_gpu(**arguments)


def test_without_the_extra(monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(driver, "version", missing)
    monkeypatch.setattr(driver, "require_extra", driver.require_extra.__wrapped__)
    with pytest.raises(vicinal.VicinalError, match=r"pip install '\.\[cuda\]'"):
        on_gpu(**BATCH)


def test_slots_past_2_to_the_31(simulator, monkeypatch):
    """The arrays are address space only, of which the kernels touch one page in many."""
    arguments = converted(liquid(6)._asdict(), tensor) | {"cutoff": 3.0, "batch_ptr": [0, 3, 6]}
    near = vicinal.neighbor_list(**arguments, segments=99)
    out, first = vicinal.neighbor_list(**arguments, segments=99), 2**32 + 5
    for name, tail in (("i", ()), ("j", ()), ("shifts", (3,))):
        pages = mmap.mmap(-1, 4 * (first + 198) * (*tail, 1)[0], mmap.MAP_PRIVATE | NO_RESERVE)
        vars(out)[name] = torch.frombuffer(pages, dtype=torch.int32).view(-1, *tail)
    out.segment_ptr.add_(first)
    monkeypatch.setattr(driver.gpu(0), "limits", driver.gpu(0).limits._replace(memory_bytes=2**40))
    vicinal.neighbor_list(**arguments, out=out)
    assert out.ptr[:-1].equal(near.ptr[:-1] + first) and near.num_pairs > 0
    assert out.j[first:].equal(near.j) and out.shifts[first:].equal(near.shifts)


def test_more_than_2_to_the_31_pairs(hardware):
    positions, cell, _ = liquid(1_600_000)
    if torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs 60 GB on the GPU")
    pairs = vicinal.neighbor_list(tensor(positions).float(), 15.0, cell, sort=True)
    last = vicinal.neighbor_list(
        positions.astype(np.float32), 15.0, cell, sort=True, targets=[1_599_999]
    )
    assert pairs.num_pairs > 2**31
    np.testing.assert_array_equal(pairs.j[-last.num_pairs :].cpu(), last.j)


def test_forces_never_wait(hardware):
    moved = converted(BATCH, tensor) | {
        "segments": [6000, 0, 3000],
        "distances": True,
        "check": False,
    }
    moved["positions"].requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        pairs = vicinal.neighbor_list(**moved)
        (pairs.distances * pairs.mask).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert moved["positions"].grad.isfinite().all()


def test_a_cupy_graph_keeps_its_scratch_memory(hardware):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        moved = converted(BATCH, cupy.asarray) | {"check": False}
        out = vicinal.neighbor_list(**moved, capacity=9000)
        stream.begin_capture()
        vicinal.neighbor_list(**moved, out=out)
        graph = stream.end_capture()
        bystanders = [cupy.ones(2**k, np.uint8) for k in range(10, 20) for _ in range(4)]
        graph.launch(stream)
        assert all(each.min() == each.max() == 1 for each in bystanders)
        np.testing.assert_array_equal(table(out), table(vicinal.neighbor_list(**BATCH)))
