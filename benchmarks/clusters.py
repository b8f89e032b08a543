"""A dataset job on one core and on a cluster, and reading its lists back beside searching anew."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import numpy as np
from distributed import Client, LocalCluster
from torch.utils.data import DataLoader

import vicinal
from vicinal import datasets
from vicinal.torch import ShardSampler, StructureDataset

from .datasets import SETS, measured, write_set
from .timing import print_table, time_side_by_side

CUTOFF, STRUCTURES, BATCH = 6.0, 20_000, 32
CLUSTER_STRUCTURES, EMPTY_TASKS = (100_000, 1_000_000), 1000
_CALLER = f"""
import pathlib, sys, time, ase.io, distributed, pyarrow.parquet
from vicinal import datasets
address, source, output, answer = sys.argv[1:]
with distributed.Client(address) as client:
    wall, cpu = time.perf_counter(), time.process_time()
    datasets.neighbors(source, output, {CUTOFF}, distances=True, client=client, shared_files=True)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
pathlib.Path(answer).write_text(f"{{wall}} {{cpu}}")
"""
CRYSTALS = SETS["crystals of 2 to 20 atoms"]


def one_core(source: Path, folder: Path) -> None:
    def write(name: str, **options: bool) -> datasets.Dataset:
        shutil.rmtree(folder / name, ignore_errors=True)
        return datasets.neighbors(source, folder / name, CUTOFF, distances=True, **options)

    def parse_and_search() -> None:
        frames = ase.io.iread(source)
        while batch := list(itertools.islice(frames, 256)):
            vicinal.neighbor_list(batch, CUTOFF, distances=True)

    def loader(pairs: bool) -> Callable[[], None]:
        data = StructureDataset(folder / "training", pairs=pairs)

        def epoch() -> None:
            for batch in DataLoader(
                data, BATCH, sampler=ShardSampler(data), collate_fn=data.collate
            ):
                if not pairs:
                    geometry = {k: batch[k] for k in ("positions", "cell", "pbc", "batch_ptr")}
                    vicinal.neighbor_list(**geometry, cutoff=CUTOFF, distances=True)

        return epoch

    lists, training = write("lists"), write("training", atoms=True)
    calls = {
        "write the lists": lambda: write("lists"),
        "write them with `atoms=True`": lambda: write("training", atoms=True),
        "read the lists in order": lambda: sum(1 for _ in lists),
        "parse with ASE, and search": parse_and_search,
        "shuffled batches, with stored lists": loader(True),
        "shuffled batches, searched anew": loader(False),
    }
    seconds = time_side_by_side(calls, rounds=3, block_seconds=0.01)
    sizes = [sum(p.stat().st_size for p in each.path.iterdir()) for each in (lists, training)]
    rows = [
        [name, f"{time:.2f}", f"{time / STRUCTURES * 1e6:.0f}", size and f"{size / 1e6:.0f}"]
        for (name, time), size in itertools.zip_longest(seconds.items(), sizes, fillvalue="")
    ]
    print_table([f"{STRUCTURES:,} crystals, one core", "s", "µs each", "MB"], rows)


def cpu_seconds() -> float:
    return time.process_time()


def on_a_cluster(source: Path, folder: Path) -> None:
    """The scheduler runs in this process. The caller and each worker have their own."""
    output, answer, rows = folder / "cluster", folder / "seconds", []
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        # This loads the kernels in the workers.
        datasets.neighbors(source, output, CUTOFF, distances=True, client=client)

        def counters() -> np.ndarray:
            return np.array([sum(client.run(cpu_seconds).values()), cluster.scheduler.n_tasks])

        for count in CLUSTER_STRUCTURES:
            write_set(source, CRYSTALS, count)
            shutil.rmtree(output)
            before = counters()
            _, peak = measured("-c", _CALLER, cluster.scheduler_address, source, output, answer)
            workers, tasks = counters() - before
            wall, caller = map(float, answer.read_text().split())
            times = f"{wall:.1f}", f"{workers:.1f}", f"{caller:.2f}", f"{caller / workers:.2%}"
            rows.append([f"{count:,}", f"{tasks:.0f}", *times, f"{peak:.0f}"])
        start = cpu_seconds()
        for k in range(EMPTY_TASKS):
            client.submit(abs, k).result()
        per_task = (cpu_seconds() - start) / EMPTY_TASKS
    header = "crystals", "tasks", "s", "workers' CPU, s", "caller's, s", "share", "its peak MB"
    print_table(header, rows)
    print(f"\nAn empty task costs the scheduler and a client {per_task * 1e3:.2f} ms of CPU time.")


def report() -> None:
    threads = vicinal.get_num_threads()
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "crystals.extxyz")
        write_set(source, CRYSTALS, STRUCTURES)
        vicinal.set_num_threads(1)
        one_core(source, Path(name))
        vicinal.set_num_threads(threads)
        on_a_cluster(source, Path(name))
