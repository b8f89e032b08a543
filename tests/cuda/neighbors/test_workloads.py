"""The benchmarks' workloads through each strategy, and the commands that count and time them."""

import os
import re

import numpy as np
import pytest

import vicinal
from benchmarks import contenders, workloads
from benchmarks.timing import fingerprint
from tests.cuda.gpus import ON_HARDWARE, STRATEGIES, on_gpu
from tests.helpers.support import ROOT, on_host, run_python

SEARCH_PATH = os.pathsep.join([str(ROOT), str(ROOT / "src"), os.environ.get("PYTHONPATH", "")])
# The simulator takes minutes for all pairs of more. `make gpu-counts` checks those on request.
MAX_ATOMS_FOR_NAIVE = np.inf if ON_HARDWARE else 5000


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_each_strategy_finds_the_pairs_of_the_cpu(name):
    structures, cutoff = workloads.build(name, dtype=np.float32)
    call = contenders.batch_arguments(structures) | {"cutoff": cutoff}
    expected = vicinal.neighbor_list(**call)
    right = fingerprint(expected.i, expected.j, expected.shifts)
    is_small = max(len(each.positions) for each in structures) <= MAX_ATOMS_FOR_NAIVE
    for method in [each for each in STRATEGIES if is_small or not each.startswith("naive")]:
        found = on_host(on_gpu(**call, method=method))
        np.testing.assert_array_equal(found.counts, expected.counts, method)
        assert fingerprint(found.i, found.j, found.shifts) == right, method


def test_the_counts_as_csv(simulator):
    done = run_python("-m", "benchmarks.gpu_counts", "--csv", "crystal", PYTHONPATH=SEARCH_PATH)
    header, row = done.stdout.splitlines()
    name, launches, host_us, model_us = row.split(",")
    assert header == "workload,launches,host_us,model_us" and name == "crystal"
    (structure,), cutoff = workloads.build(name, dtype=np.float32)
    on_gpu(**structure._asdict(), cutoff=cutoff, capacity=9999, check=False)
    assert int(launches) == len(simulator.kernels)
    # The manual's figure, give or take what another release of NVVM may change.
    manual = (ROOT / "docs/gpu-testing.md").read_text("utf-8")
    published = re.search(r"^\| crystal \| (\d+) \| \d+ \| (\d+) \|", manual, re.MULTILINE)
    assert launches == published[1] and int(host_us) > 0
    assert int(model_us) == pytest.approx(int(published[2]), rel=0.25)


FAULTY_VESIN = """
import os

class NeighborList:
    def __init__(self, cutoff, **options):
        if cutoff == 5.0:
            os.abort()
        raise RuntimeError("no kernel image")
"""


def test_the_timings_go_on_when_vesin_crashes_or_raises(simulator, tmp_path):
    (tmp_path / "vesin.py").write_text(FAULTY_VESIN)
    path = os.pathsep.join([str(tmp_path), SEARCH_PATH])
    done = run_python("-m", "benchmarks.gpu", "--simulate", "molecule", "crystal", PYTHONPATH=path)
    for row in done.stdout.splitlines()[-2:]:
        _, *ours, vesin, _ = (cell.strip() for cell in row.split("|")[2:-1])
        assert len(ours) == 9 and all(float(cell) > 0 for cell in ours) and vesin == "failed"
    assert "molecule, vesin: its process ended with SIGABRT" in done.stderr
    assert "crystal, vesin: RuntimeError: no kernel image" in done.stderr
