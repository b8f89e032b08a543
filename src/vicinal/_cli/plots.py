"""The radial distribution and the coordination of a dataset."""

from pathlib import Path
from typing import IO, Any

import numpy as np

from .._datasets.jobs.neighbors import NeighborJob, histogram
from .._datasets.jobs.runner import Totals
from ..errors import InputError

PLOT_FORMAT_VERSION = 1


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"a plot's name must end in .png or .svg; got {path}")


def radial_curve(job: NeighborJob, totals: Totals) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the edges and heights of the bins at the largest cutoff, and whether they are g(r).

    g(r) needs a volume, and every pair within the cutoff. Without those, the heights are neighbors
    per atom and Å.
    """
    k = int(np.argmax([cutoff or 0.0 for cutoff in job.cutoffs]))
    radial, cutoff, width, settings = (
        totals["radial"],
        job.cutoffs[k],
        job.bin_widths[k],
        job.settings,
    )
    bins, counts = histogram(radial[str(k)])
    size = bins.max(initial=0) + 1 if cutoff is None else round(cutoff / width)
    pairs = np.bincount(np.minimum(bins, size - 1), counts, size) * (1 + job.implies_reverse_pairs)
    edges = width * np.arange(size + 1)
    lacks_pairs = (
        cutoff is None
        or settings["nearest"]
        or (settings["half"] and not job.implies_reverse_pairs)
    )
    if radial["bulk"] == totals["structures"] and radial["ideal"] and not lacks_pairs:
        return edges, pairs / (radial["ideal"] * 4 / 3 * np.pi * np.diff(edges**3)), True
    rows = sum(totals["lists"][str(k)]["coordination"].values())
    return edges, pairs / (max(rows, 1) * width), False


def draw(file: IO[bytes], suffix: str, job: NeighborJob, totals: Totals) -> None:
    from matplotlib.figure import Figure  # ASE depends on Matplotlib.
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = axes = figure.subplots(1, 2)
    edges, heights, is_normalised = radial_curve(job, totals)
    left.stairs(heights, edges, linewidth=1.5)
    if is_normalised:
        left.axhline(1, color="0.6", linewidth=0.8, zorder=0)
    label = "g(r)" if is_normalised else "neighbors per atom and Å"
    left.set(title="Radial distribution", xlabel="r / Å", ylabel=label, xlim=(0, edges[-1]))
    for k, cutoff in enumerate(job.cutoffs):
        coordinations, atoms = histogram(totals["lists"][str(k)]["coordination"])
        style: dict[str, Any] = {"alpha": 0.7} if len(job.cutoffs) > 1 else {}
        right.bar(
            coordinations, atoms, label=None if cutoff is None else f"within {cutoff:g} Å", **style
        )
    right.set(title="Coordination", xlabel="neighbors", ylabel="atoms")
    right.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if job.cutoffs[0] is not None:
        right.legend(frameon=False)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    version = {"Description": f"vicinal plot, format version {PLOT_FORMAT_VERSION}"}
    figure.savefig(file, format=suffix[1:].lower(), dpi=150, metadata=version)
