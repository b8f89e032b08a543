"""The radial distributions and the coordination of a dataset."""

import math
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from .._datasets.jobs.job import Totals
from .._datasets.jobs.neighbors import NeighborJob
from .._datasets.jobs.radial import ALL_ATOMS, MAX_ELEMENTS, as_arrays, bin_edges
from ..errors import InputError

PLOT_FORMAT_VERSION = 1
_PANEL_INCHES = 3.6, 2.6
_SPIKE = 8  # a peak that is so many times the usual height would flatten the rest of its curve
_NAMED_PEAKS = 3
_LEAST_COORDINATIONS = 12  # that the axis spans


class RadialCurves(NamedTuple):
    """g(r) needs a volume, and every pair within the cutoff.

    Without those, the heights are neighbors per atom and Å.
    """

    edges: np.ndarray
    heights: dict[str, np.ndarray]
    is_normalised: bool


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"a plot's name must end in .png or .svg; got {path}")


def radial_curves(job: NeighborJob, totals: Totals) -> RadialCurves:
    radial = totals["lengths"]
    curves, last_bin = radial["curves"], max(map(int, radial["curves"][ALL_ATOMS]["counts"] or [0]))
    edges, merged = bin_edges(job.longest_cutoff, last_bin)
    is_normalised = not (radial["open"] or job.settings["nearest"]) and curves[ALL_ATOMS]["ideal"]
    rows_by_element = _rows_by_element(curves)
    heights = {}
    for name in _shown_curves(job, radial):
        bins, counts = as_arrays(curves[name]["counts"])
        if is_normalised:
            scale = curves[name]["ideal"] * 4 / 3 * np.pi * np.diff(edges**3)
        else:
            scale = max(rows_by_element[name.partition("–")[0]], 1) * np.diff(edges)
        heights[name] = np.bincount(bins // merged, counts, len(edges) - 1) / scale
    return RadialCurves(edges, heights, bool(is_normalised))


def _rows_by_element(curves: Totals) -> dict[str, int]:
    """Only the curve of an element with itself has met all of its rows."""
    ends = {name: name.split("–") for name in curves}
    return {ends[n][0]: curve["rows"] for n, curve in curves.items() if len(set(ends[n])) == 1}


def _shown_curves(job: NeighborJob, radial: Totals) -> list[str]:
    """Those of the elements that have pairs. Of two mirror images, one is enough."""
    pairs = [name.split("–") for name, curve in radial["curves"].items() if curve["counts"]]
    pairs = sorted(ends for ends in pairs if len(ends) == 2)
    elements = {element for ends in pairs for element in ends}
    if radial["unsplit"] or len(elements) > MAX_ELEMENTS or not pairs:
        return [ALL_ATOMS]
    if job.queries is None and job.settings["targets"] is None and not job.settings["nearest"]:
        pairs = [ends for ends in pairs if ends[0] <= ends[1]]
    return [ALL_ATOMS] * (len(pairs) > 1) + ["–".join(ends) for ends in pairs]


def draw(file: IO[bytes], suffix: str, job: NeighborJob, totals: Totals) -> None:
    from matplotlib.figure import Figure  # ASE depends on Matplotlib.

    edges, heights, is_normalised = radial_curves(job, totals)
    count = len(heights) + 1
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size = columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]
    figure = Figure(figsize=size, layout="constrained")
    *radial, last = panels = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    for panel, name in zip(radial, heights, strict=True):
        _draw_curve(panel, edges, heights[name], is_normalised)
        panel.set_title(name)
    _draw_coordination(last, job, totals)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    version = {"Description": f"vicinal plot, format version {PLOT_FORMAT_VERSION}"}
    figure.savefig(file, format=suffix[1:].lower(), dpi=150, metadata=version)


def _draw_curve(panel: Any, edges: np.ndarray, heights: np.ndarray, is_normalised: bool) -> None:
    panel.stairs(heights, edges, baseline=None, linewidth=1.3)
    if is_normalised:
        panel.axhline(1, color="0.6", linewidth=0.8, zorder=0)
    label = "g(r)" if is_normalised else "neighbors per atom and Å"
    panel.set(xlabel="r / Å", ylabel=label, xlim=(0, edges[-1]), ylim=(0, None))
    # A crystal has nothing but spikes, and then the usual height is zero.
    usual = np.percentile(heights, 75)
    if 0 < _SPIKE * usual < heights.max():
        top = 1.15 * max(np.percentile(heights, 95), 2 * usual)
        panel.set_ylim(0, top)
        text = _describe_peaks(edges, heights, top)
        panel.text(1, 1, text, ha="right", va="top", fontsize="small", transform=panel.transAxes)


def _describe_peaks(edges: np.ndarray, heights: np.ndarray, top: float) -> str:
    """A line for each of the tallest peaks that rise above `top`."""
    above = np.flatnonzero(heights > top)
    runs = np.split(above, np.flatnonzero(np.diff(above) > 1) + 1)
    peaks = sorted((run[heights[run].argmax()] for run in runs), key=lambda k: -heights[k])
    return "\n".join(
        f"↑ {heights[k]:.3g} at {edges[k : k + 2].mean():.2f} Å" for k in peaks[:_NAMED_PEAKS]
    )


def _draw_coordination(panel: Any, job: NeighborJob, totals: Totals) -> None:
    from matplotlib.ticker import MaxNLocator

    for k, cutoff in enumerate(job.cutoffs):
        coordinations, atoms = as_arrays(totals["lists"][str(k)]["coordination"])
        label = None if cutoff is None else f"within {cutoff:g} Å"
        panel.bar(coordinations, atoms, label=label, alpha=0.7 if len(job.cutoffs) > 1 else 1.0)
    low, high = panel.get_xlim()
    low = max(min(low, (low + high - _LEAST_COORDINATIONS) / 2), -0.6)
    panel.set_xlim(low, max(high, low + _LEAST_COORDINATIONS))
    rows = "atoms" if job.queries is None else "queries"
    panel.set(title="Coordination", xlabel="neighbors", ylabel=rows)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    if job.cutoffs[0] is not None:
        panel.margins(y=0.2 * len(job.cutoffs))
        panel.legend(frameon=False, loc="upper right")
