"""`vicinal neighbors`."""

import collections
import contextlib
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .._arrays.scalars import as_length
from .._neighbors.api import neighbor_list, plan
from .._neighbors.results import NeighborList
from .files import check_apart, print_summary, read_structures, replacing, write_npz

_SAVED_FIELDS = ("i", "j", "shifts", "ptr", "counts", "vectors", "distances")


def neighbors(
    file: Annotated[
        Path, typer.Argument(help="Any structure file that ASE reads.", metavar="FILE")
    ],
    cutoff: Annotated[float, typer.Option(help="List pairs closer than this, in Å.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the list to this .npz file.")
    ] = None,
    half: Annotated[bool, typer.Option("--half", help="List each pair once.")] = False,
    sort: Annotated[bool, typer.Option("--sort", help="Order each row by j and shift.")] = False,
    vectors: Annotated[bool, typer.Option("--vectors", help="Save pair vectors too.")] = False,
    distances: Annotated[bool, typer.Option("--distances", help="Save distances too.")] = False,
    method: Annotated[str, typer.Option(help="auto, naive, cell_list or cluster_tile.")] = "auto",
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each method's estimated cost.")
    ] = False,
    file_format: Annotated[
        str | None, typer.Option("--format", help="ASE's name for the format of FILE.")
    ] = None,
) -> None:
    """Find the neighbors in every structure of FILE, and print a summary.

    Example: vicinal neighbors water.extxyz --cutoff 5 -o pairs.npz
    """
    as_length("cutoff", cutoff)
    check_apart(output, [file])
    options: dict[str, Any] = {
        "half": half,
        "sort": sort,
        "vectors": vectors,
        "distances": distances,
        "method": method,
    }
    # Opened first, so that a path that cannot be written fails before the work is done.
    with contextlib.nullcontext() if output is None else replacing(output) as saved:
        structures = read_structures(file, file_format)
        start = time.perf_counter()
        chosen = plan(structures, cutoff, **options)
        # A tiny search loads the kernels, which is no part of the search's own time.
        for name in filter(None, set(chosen.methods)):
            neighbor_list(np.eye(3), 2.0, sort=sort, vectors=vectors or distances, method=name)
        loaded = time.perf_counter()
        pairs = neighbor_list(structures, cutoff, **options)
        seconds = time.perf_counter() - loaded
        if saved is not None:
            offsets = np.cumsum([0, *map(len, structures)])
            settings = {"batch_ptr": offsets, "cutoff": cutoff, "half": half}
            write_npz(saved, {name: getattr(pairs, name) for name in _SAVED_FIELDS} | settings)

    periodic = sum(bool(atoms.pbc.any()) for atoms in structures)
    summary = {
        "structures": f"{len(structures):,} ({periodic:,} periodic)",
        "atoms": f"{len(pairs.counts):,}",
        "pairs": f"{pairs.num_pairs:,} within {cutoff:g} Å ({'half' if half else 'full'} list)",
        "coordination": _coordination(pairs, half),
        "method": _methods(chosen.methods),
        "time": f"{seconds * 1e3:,.2f} ms (and {loaded - start:.1f} s to load the kernels)",
        "saved": output,
    }
    print_summary(summary)
    if explain:
        typer.echo(f"\n{chosen}")


def _coordination(pairs: NeighborList, half: bool) -> str:
    counts = pairs.counts
    if not counts.size:
        return "no atoms"
    if half:
        counts = counts + np.bincount(pairs.j, minlength=len(counts))
    return f"mean {counts.mean():.2f}, min {counts.min():,}, max {counts.max():,}"


def _methods(per_structure: tuple[str | None, ...]) -> str:
    used = collections.Counter(filter(None, per_structure))
    if len(used) <= 1:
        return next(iter(used), "none needed")
    return ", ".join(f"{name} for {count:,}" for name, count in used.most_common())
