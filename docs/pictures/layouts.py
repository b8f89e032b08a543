"""Draws one small batch in each layout. The numbers in the pictures are those of real results."""

from pathlib import Path

import numpy as np

import vicinal
from benchmarks.plot import BLUE, GRAY, GREEN, ORANGE, PURPLE

IMAGES = Path(__file__).parents[1] / "images"
# The example of docs/layouts.md: a chain of three atoms, and a pair.
POSITIONS = [[0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 0, 0], [1, 0, 0]]
SEARCH = {"positions": POSITIONS, "cutoff": 1.5, "batch_ptr": [0, 3, 5], "sort": True}
ATOM_COLORS = (BLUE, ORANGE, GREEN, PURPLE, "#c79a12")
LEFT, STEP, HEIGHT = 140, 48, 30  # where the arrays begin, and the size of one entry, in pixels


def text(x, y, words, anchor="middle", font="Helvetica, Arial, sans-serif"):
    place = f'x="{x:g}" y="{y:g}" text-anchor="{anchor}"'
    return f'<text {place} font-family="{font}">{words}</text>'


def code(x, y, words, anchor="middle"):
    return text(x, y, words, anchor, font="Menlo, Consolas, monospace")


def entries(x, y, values, colors):
    """One box for each value. A color of `None` marks padding."""
    for k, (value, color) in enumerate(zip(values, colors, strict=True)):
        box = f'x="{x + STEP * k + 2}" y="{y}" width="{STEP - 4}" height="{HEIGHT}" rx="3"'
        if color is None:
            yield f'<rect {box} fill="none" stroke="{GRAY}" stroke-dasharray="3 3"/>'
        else:
            yield f'<rect {box} fill="{color}" fill-opacity=".16" stroke="{color}"/>'
        yield code(x + STEP * (k + 0.5), y + 20, value)


def array(y, name, values, colors):
    yield code(LEFT - 10, y + 20, name, "end")
    yield from entries(LEFT, y, values, colors)


def brace(first, end, y, label):
    """A bracket under the slots from `first` up to `end`."""
    x, width = LEFT + STEP * first + 3, STEP * (end - first) - 6
    yield f'<path d="M{x} {y}v6h{width}v-6" fill="none" stroke="{GRAY}"/>'
    yield text(x + width / 2, y + 23, label)


def slots(pairs, with_mask):
    colors = [ATOM_COLORS[i] if held else None for i, held in zip(pairs.i, pairs.mask, strict=True)]
    yield text(LEFT - 10, 18, "slot", "end")
    for slot in range(len(colors)):
        yield text(LEFT + STEP * (slot + 0.5), 18, slot)
    yield from array(26, "i", pairs.i, colors)
    yield from array(60, "j", pairs.j, colors)
    if with_mask:
        yield from array(94, "mask", np.where(pairs.mask, "T", "F"), colors)


def batch():
    pairs = vicinal.neighbor_list(**SEARCH)
    x = [LEFT + 24 + 80 * POSITIONS[atom][0] + 280 * (atom >= 3) for atom in range(5)]
    for i, j in zip(pairs.i, pairs.j, strict=True):
        if i < j:
            yield f'<path d="M{x[i] + 18} 24H{x[j] - 18}" stroke="{GRAY}" stroke-width="2"/>'
    for atom, color in enumerate(ATOM_COLORS):
        paint = f'fill="{color}" fill-opacity=".16" stroke="{color}" stroke-width="2"'
        yield f'<circle cx="{x[atom]}" cy="24" r="18" {paint}/>'
        yield code(x[atom], 29, atom)
    yield text(x[1], 66, "system 0")
    yield text((x[3] + x[4]) / 2, 66, "system 1")


def pair_list():
    pairs = vicinal.neighbor_list(**SEARCH)
    yield from slots(pairs, with_mask=False)
    for row, slot in enumerate(pairs.ptr):
        start, end = LEFT + STEP * (row + 0.5), LEFT + STEP * (slot + 0.5)
        color = (*ATOM_COLORS, GRAY)[row]
        yield f'<path d="M{start:g} 136C{start:g} 116 {end:g} 124 {end:g} 101" fill="none" '
        yield f'stroke="{color}" stroke-width="1.5"/><path d="M{end:g} 93l4 9h-8z" fill="{color}"/>'
    yield from array(136, "ptr", pairs.ptr, (*ATOM_COLORS, GRAY))
    yield from array(170, "counts", pairs.counts, ATOM_COLORS)
    yield text(LEFT + STEP * 6 + 10, 156, "the first slot of each row", "start")
    yield text(LEFT + STEP * 6 + 10, 190, "the number of pairs in each row", "start")


def matrix():
    result = vicinal.neighbor_matrix(**SEARCH, width=3)
    for first_column, width, name in ((0, 3, "indices"), (3.5, 3, "mask"), (7, 1, "counts")):
        yield code(LEFT + STEP * (first_column + width / 2), 18, name)
    for row, color in enumerate(ATOM_COLORS):
        y, colors = 26 + 34 * row, [color if held else None for held in result.mask[row]]
        yield text(LEFT - 10, y + 20, f"row {row}", "end")
        yield from entries(LEFT, y, result.indices[row], colors)
        yield from entries(LEFT + 7 * STEP // 2, y, np.where(result.mask[row], "T", "F"), colors)
        yield from entries(LEFT + 7 * STEP, y, [result.counts[row]], [color])


def capacity():
    pairs = vicinal.neighbor_list(**SEARCH, capacity=10)
    yield from slots(pairs, with_mask=True)
    yield from brace(0, pairs.num_pairs, 130, f"num_pairs = {pairs.num_pairs}")
    yield from brace(pairs.num_pairs, len(pairs.i), 130, "padding")


def segments():
    pairs = vicinal.neighbor_list(**SEARCH, segments=[6, 4])
    yield from slots(pairs, with_mask=True)
    for system in range(2):
        yield from brace(*pairs.segment_ptr[system : system + 2], 130, f"system {system}")
    yield from array(168, "segment_ptr", pairs.segment_ptr, [GRAY] * 3)
    yield from array(202, "segment_counts", pairs.segment_counts, [GRAY] * 2)


def render_all():
    """The SVG text for each file."""
    pictures = {}
    for draw, height in (
        (batch, 74),
        (pair_list, 204),
        (matrix, 196),
        (capacity, 160),
        (segments, 236),
    ):
        size = f'width="660" height="{height}" viewBox="0 0 660 {height}"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="15" fill="{GRAY}">'
        path = IMAGES / f"layouts/{draw.__name__.replace('_', '-')}.svg"
        pictures[path] = "\n".join([head, *draw(), "</svg>\n"])
    return pictures


def save_all():
    for path, svg in render_all().items():
        path.write_text(svg, "utf-8")
