"""`vicinal warmup`."""

import enum
import multiprocessing
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Annotated

import typer

from .._runtime.progress import progress_bar
from .._runtime.threads import get_num_threads
from ..errors import VicinalError
from .printing import print_summary

Capability = tuple[int, int]
# A part, the capability of a GPU or `None` for the CPU, and the index of a kernel in that part.
CompileTask = tuple[str, Capability | None, int]


class Part(enum.StrEnum):
    neighbors = "neighbors"
    validation = "validation"
    potentials = "potentials"
    mcs = "mcs"


def warmup(
    parts: Annotated[
        list[Part] | None, typer.Argument(help="What to compile; by default all.")
    ] = None,
    cuda: Annotated[
        list[str] | None,
        typer.Option(help="Also for GPUs of this compute capability; needs none.", metavar="9.0"),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes to use; by default one for each thread.")
    ] = None,
) -> None:
    """Compile the kernels ahead of their first use, as when a container is built.

    Example: vicinal warmup neighbors validation --cuda 9.0
    """
    from .._runtime.numba import cache
    from . import catalog

    start, targets = time.perf_counter(), [None, *map(_parse_capability, cuda or ())]
    folder = cache.writable_folder()
    if folder is None:
        raise VicinalError("no folder for kernels can be written; set NUMBA_CACHE_DIR to one")
    tasks: list[CompileTask] = [
        (part.value, target, number)
        for target in dict.fromkeys(targets)
        for part in dict.fromkeys(parts or Part)
        for number in range(len((catalog.cuda_kernels if target else catalog.cpu_kernels)(part)))
    ]
    with progress_bar("kernels", len(tasks), sys.stderr.isatty()) as report:
        for done, _ in enumerate(
            _compile_all(tasks, min(jobs or get_num_threads(), len(tasks))), 1
        ):
            report(done)
    seconds = time.perf_counter() - start
    print_summary({"kernels": len(tasks), "cache": folder, "time": f"{seconds:.1f} s"})


def _parse_capability(text: str) -> Capability:
    if not (parts := re.fullmatch(r"(?:sm_?)?([7-9]|1\d)\.?(\d)", text)):
        raise typer.BadParameter(f"--cuda must be a capability from 7.0 up, like 9.0; got {text!r}")
    return int(parts[1]), int(parts[2])


def _compile_all(tasks: list[CompileTask], processes: int) -> Iterator[None]:
    """Numba compiles under one lock, so threads would not help."""
    if processes == 1:
        yield from map(_compile, tasks)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(_compile, tasks)


def _compile(task: CompileTask) -> None:
    from .._runtime.numba import cache, compiler
    from . import catalog

    part, target, number = task
    compiler.keep_quiet()
    if target is None:
        _ = catalog.cpu_kernels(part)[number]().address
    else:
        from .._runtime.cuda import driver
        from .._runtime.cuda.machine_code import machine_code

        driver.require_extra()
        try:
            machine_code(catalog.cuda_kernels(part)[number], target)
        except Exception as error:  # The toolkit raises various types for an unknown architecture.
            raise VicinalError("cannot compile for {}.{}: {}".format(*target, error)) from None
    if cache.unsaved:
        raise VicinalError(f"cannot store a kernel: {cache.unsaved[0]}")
