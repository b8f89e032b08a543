"""How close `auto` comes to the best forced method."""

from . import shapes
from .timing import in_fresh_process, milliseconds, print_table


def measure() -> list[dict]:
    shapes.load_kernels()
    return [
        shapes.time_methods(
            shapes.build(kind, atoms, systems), cutoff, ("auto", *shapes.METHODS), 9
        )
        for kind, atoms, systems, cutoff in shapes.SWEEP
    ]


def report() -> None:
    rows, ratios = [], []
    for (kind, atoms, systems, cutoff), seconds in zip(
        shapes.SWEEP, in_fresh_process(__name__, "measure"), strict=True
    ):
        ratios.append(seconds["auto"] / min(seconds[method] for method in shapes.METHODS))
        name = f"{kind}, {systems} × {atoms:,} atoms, {cutoff} Å"
        rows.append([name, *map(milliseconds, seconds.values()), f"{ratios[-1]:.2f}×"])
    print_table(["ms per call", "auto", *shapes.METHODS, "auto over best"], rows)
    close = sum(ratio <= 1.25 for ratio in ratios)
    print(
        f"\n`auto` is within 1.25× on {close} of {len(ratios)} shapes, "
        f"and at worst {max(ratios):.2f}×."
    )
