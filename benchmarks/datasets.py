"""What validation costs beside a search, and the command beside ASE's reading of the same file."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase
import ase.io
import numpy as np
import torch

import vicinal

from . import workloads
from .timing import milliseconds, print_table, time_side_by_side

STRUCTURES, DISTINCT, ROUNDS = 100_000, 2_000, 3
_READ = "import sys, ase.io\nfor atoms in ase.io.iread(sys.argv[1]): pass"
SETS = {
    "molecules of 5 to 29 atoms": lambda rng: workloads.droplet(rng, rng.integers(5, 30)),
    "crystals of 2 to 20 atoms": lambda rng: workloads.periodic(
        rng, rng.integers(2, 21), 0.07, 0.25
    ),
}


def validation_costs() -> None:
    ((positions, cell, pbc),), cutoff = workloads.build("liquid-100k")
    types, rows = np.ones(len(positions), np.int32), []
    forms = {
        "NumPy, float64": positions,
        "NumPy, float32": positions.astype(np.float32),
        "NumPy, strided": np.column_stack([positions, positions])[:, :3],
        "PyTorch, float32": torch.tensor(positions, dtype=torch.float32),
    }
    for name, given in forms.items():
        seconds = time_side_by_side(
            {
                "search": lambda r=given: vicinal.neighbor_list(r, cutoff, cell, pbc),
                "validate": lambda r=given: vicinal.validate(types, r, cell, pbc, overlap=False),
            }
        )
        share = f"{seconds['validate'] / seconds['search']:.1%}"
        rows.append([name, *map(milliseconds, seconds.values()), share])
    print_table(["100,000 atoms", "neighbor list, ms", "validate, ms", "share"], rows)


def write_set(path: Path, make, count: int) -> None:
    rng, structures = np.random.default_rng(0), []
    for _ in range(DISTINCT):
        positions, cell, pbc = make(rng)
        numbers = rng.choice([1, 6, 7, 8], len(positions))
        structures.append(ase.Atoms(numbers, positions, cell=cell, pbc=pbc))
    ase.io.write(path, structures)
    text = path.read_bytes()
    with path.open("ab") as file:
        for _ in range(count // DISTINCT - 1):
            file.write(text)


def measured(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a Python process, from its start to its end."""
    # Through a small launcher, as a child's peak starts at the size of its parent.
    launcher = (
        "import os, subprocess, sys\n"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)\n"
        "_, status, usage = os.wait4(child.pid, 0)\n"
        "print(usage.ru_maxrss); sys.exit(status != 0)"
    )
    command = [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)


def command_costs(folder: Path) -> None:
    source, rows, runs = folder / "set.extxyz", [], iter(range(1000))

    def command(name: str, *options: object) -> tuple[float, float]:
        output = folder / f"{next(runs)}.parquet"
        figures = measured("-m", "vicinal", name, source, *options, "-o", output)
        for part in output.iterdir():
            part.unlink()
        return figures

    calls = {
        "ASE": lambda: measured("-c", _READ, source),
        "neighbors": lambda: command("neighbors", "--cutoff", 5),
        "validate": lambda: command("validate"),
    }
    for label, make in SETS.items():
        write_set(source, make, DISTINCT)
        for call in calls.values():  # compiles the kernels
            call()
        write_set(source, make, STRUCTURES)
        rounds = [{name: call() for name, call in calls.items()} for _ in range(ROUNDS)]
        write_set(source, make, 10 * STRUCTURES)
        with ThreadPoolExecutor() as pool:  # these are not timed
            larger = {name: pool.submit(calls[name]) for name in ("neighbors", "validate")}
        for name in larger:
            seconds = [statistics.median(each[k][0] for each in rounds) for k in ("ASE", name)]
            ratio = statistics.median(each[name][0] / each["ASE"][0] for each in rounds)
            peaks = max(each[name][1] for each in rounds), larger[name].result()[1]
            times = [f"{each:.1f}" for each in seconds]
            rows.append([f"{name}, {label}", *times, f"{ratio:.2f}×", *(f"{p:.0f}" for p in peaks)])
    header = "100,000 structures", "ASE reads, s", "command, s", "ratio", "peak MB", "of 1,000,000"
    print_table(header, rows)


def report() -> None:
    validation_costs()
    if hasattr(os, "wait4"):
        with tempfile.TemporaryDirectory() as folder:
            command_costs(Path(folder))
