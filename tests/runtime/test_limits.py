"""The limits of containers and batch schedulers, and calls that exceed them."""

import sys

import joblib
import numpy as np
import pytest

import vicinal
from tests.helpers.support import run_python
from vicinal._runtime import memory, pool

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@on_linux
@pytest.mark.parametrize(
    ("line", "folder", "names", "statistics"),
    [
        ("0::/job/step", "", ("max", "current"), "file 9\nactive_file 30\ninactive_file 70"),
        (
            "4:memory:/job/step",
            "memory",
            ("limit_in_bytes", "usage_in_bytes"),
            "inactive_file 9\ntotal_inactive_file 70\ntotal_active_file 30",
        ),
    ],
)
def test_a_control_group_counts_what_is_in_use(
    tmp_path, monkeypatch, line, folder, names, statistics
):
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    for group, values in (("job", (9000, 8000)), ("job/step", ("max", 500))):
        (path := tmp_path / folder / group).mkdir(parents=True)
        (path / "memory.stat").write_text(statistics)
        for name, value in zip(names, values, strict=True):
            (path / f"memory.{name}").write_text(f"{value}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_ALL_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_control_groups", memory._control_groups.__wrapped__)
    monkeypatch.setattr(pool, "_loans", {})
    assert memory.available_bytes() == 9000 - 8000 + 100


def test_threads_follow_what_joblib_counts():
    """It reads the CPU quota, and takes the least of that and of this variable."""
    program = "import vicinal; print(vicinal.get_num_threads())"
    assert run_python("-c", program, OMP_NUM_THREADS="", LOKY_MAX_CPU_COUNT=1).stdout == "1\n"
    no_processes = run_python("-c", program, OMP_NUM_THREADS="", JOBLIB_MULTIPROCESSING=0)
    assert int(no_processes.stdout) == joblib.cpu_count()


UNDER_A_CAP = """
import resource, numpy as np, psutil, vicinal
vicinal.set_num_threads(1)
positions, cell = np.random.default_rng(0).uniform(0, 126, (200_000, 3)), 126 * np.eye(3)
calls = [
    lambda x, cutoff: vicinal.neighbor_list(x, cutoff, cell),
    lambda x, cutoff: vicinal.verlet_list(x, cutoff, cell, skin=1.0),
    lambda x, cutoff: next(vicinal.iter_neighbor_list(x, cutoff, cell, max_pairs=10**9)),
]
for call in calls:
    call(positions, 1.0)
for call in calls:
    for megabytes in (10, 30, 100):
        cap = psutil.Process().memory_info().vms + (megabytes << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, -1))
        try:
            call(positions, 6.0)
        except vicinal.InputError as error:
            print("memory" in str(error) and isinstance(error, MemoryError))
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""


@on_linux
def test_every_search_names_a_lack_of_memory():
    assert run_python("-c", UNDER_A_CAP).stdout.split() == ["True"] * 9


def test_a_potential_on_positions_in_metres_is_refused():
    positions = np.random.default_rng(0).uniform(0, 215e-10, (300_000, 3))
    with pytest.raises(vicinal.InputError, match=r"3e\+05 neighbors.*check the units"):
        vicinal.potentials.lennard_jones(positions, 5.0, params=[[1, 1]])
