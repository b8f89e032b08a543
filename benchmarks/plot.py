"""`python -m benchmarks.plot` draws the first table of docs/benchmarks.md. It times nothing."""

import itertools
import zlib
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PLOT = DOCS / "images/peers.svg"
GRAY = "#7b838e"  # like the other colors a mid-tone, for light and dark pages alike
PEERS = (  # its name, its column, vicinal's column, and its marks
    ("vesin", "vesin", "vicinal", "o", "#3b86e0"),
    ("matscipy-neighbours", "matscipy", "vicinal", "s", "#d9691a"),
    ("nvalchemi, on the CPU", "nvalchemi", "vicinal", "^", "#1a9a6c"),
    ("neighborlist-rs, half lists", "rs half", "vicinal half", "D", "#b565c9"),
)


def read_table():
    lines = (DOCS / "benchmarks.md").read_text("utf-8").splitlines()
    table = next(rows for is_row, rows in itertools.groupby(lines, _is_row) if is_row)
    heads, _, *rows = ([cell.strip() for cell in row.strip("|").split("|")] for row in table)
    return {row[0]: dict(zip(heads, row, strict=True)) for row in rows}


def _is_row(line):
    return line.startswith("|")


def stamp(table):
    """Stored in the plot, so that a test can tell when the table has moved on."""
    return f"table {zlib.crc32(repr(table).encode()):08x}"


def draw(table):
    import matplotlib.figure

    colors = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    matplotlib.rcParams.update(dict.fromkeys(colors, GRAY))
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 11})
    figure = matplotlib.figure.Figure((7.2, 4.8), layout="constrained")
    axes = figure.subplots()
    for k, (name, theirs, ours, marker, color) in enumerate(PEERS):
        ratios = [float(row[theirs].rstrip("†")) / float(row[ours]) for row in table.values()]
        places = [row + 0.15 * (k - 1.5) for row in range(len(table))]  # so that none hides another
        axes.plot(ratios, places, marker, color=color, label=name)
    axes.axvline(1, color=GRAY)
    axes.set_xscale("log")
    ticks = (0.5, 1, 2, 5, 10, 20, 50, 100)
    axes.set_xticks(ticks, ["vicinal" if tick == 1 else f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(table)), list(table))
    axes.set_xlabel("time per call over vicinal's (right of the line: slower than vicinal)")
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.minorticks_off()
    axes.tick_params(length=0, pad=6)
    axes.grid(axis="x", color=GRAY, alpha=0.25)
    for row in range(0, len(table), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=GRAY, alpha=0.1, linewidth=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    metadata = {"Description": stamp(table), "Date": None, "Creator": None}
    figure.savefig(PLOT, transparent=True, metadata=metadata)


if __name__ == "__main__":
    draw(read_table())
