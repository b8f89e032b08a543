"""`python -m benchmarks.plot` draws the first table of docs/benchmarks.md. It times nothing."""

import itertools
import zlib
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PLOT = DOCS / "images/peers.svg"
# The manual's colors are mid-tones, so that they can be read on light and on dark pages.
GRAY, BLUE, ORANGE, GREEN, PURPLE = "#7b838e", "#3b86e0", "#d9691a", "#1a9a6c", "#b565c9"
_GRAY_PARTS = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
STYLE = dict.fromkeys(_GRAY_PARTS, GRAY) | {
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, PURPLE]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": 11,
    "legend.frameon": False,
    "savefig.transparent": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
}
PEERS = (  # the name, its column, the marker and the color
    ("vesin", "vesin", "o", BLUE),
    ("matscipy-neighbours", "matscipy", "s", ORANGE),
    ("nvalchemi, on the CPU", "nvalchemi", "^", GREEN),
    ("linkcell", "linkcell", "D", PURPLE),
)


def read_table():
    lines = (DOCS / "benchmarks.md").read_text("utf-8").splitlines()
    table = next(rows for is_row, rows in itertools.groupby(lines, _is_row) if is_row)
    heads, _, *rows = ([cell.strip() for cell in row.strip("|").split("|")] for row in table)
    return {row[0]: dict(zip(heads, row, strict=True)) for row in rows}


def _is_row(line):
    return line.startswith("|")


def stamp(table):
    """Stored in the plot, so that a test can tell when the table has changed."""
    return f"table {zlib.crc32(repr(table).encode()):08x}"


def draw(table):
    import matplotlib.figure

    matplotlib.rcParams.update(STYLE)
    # Wide and low, to fit on the README's first screen.
    figure = matplotlib.figure.Figure((8.4, 3.1))
    axes = figure.subplots()
    for k, (name, theirs, marker, color) in enumerate(PEERS):
        ratios = [
            float(row[theirs].rstrip("†") or "nan") / float(row["vicinal"])
            for row in table.values()
        ]
        places = [row + 0.15 * (k - 1.5) for row in range(len(table))]  # so that none hides another
        axes.plot(ratios, places, marker, color=color, label=name, markersize=5)
    axes.axvline(1, color=GRAY)
    axes.set_xscale("log")
    ticks = (0.5, 1, 2, 5, 10, 20, 50, 100)
    axes.set_xticks(ticks, ["vicinal" if tick == 1 else f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(table)), list(table))
    axes.set_xlabel(
        "time for pairs and vectors on two CPU cores, as a multiple of vicinal's (right is slower)"
    )
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.minorticks_off()
    axes.tick_params(length=0, pad=6)
    axes.grid(axis="x", color=GRAY, alpha=0.25)
    for row in range(0, len(table), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=GRAY, alpha=0.1, linewidth=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, handletextpad=0, columnspacing=1)
    metadata = {"Description": stamp(table), "Date": None, "Creator": None}
    figure.savefig(PLOT, metadata=metadata)


if __name__ == "__main__":
    draw(read_table())
