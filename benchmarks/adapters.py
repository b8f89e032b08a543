"""Each adapter beside the package that it replaces, through the same call."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import ase.build
import numpy as np

from .timing import fingerprint, in_fresh_process, milliseconds, print_table, time_side_by_side

# 1,000 atoms are too many for the shortcut of small searches.
REPEATS = (2, 5, 8)
CUTOFFS = (3.0, 5.0)  # 4 and 28 neighbors
# metatomic needs an older vesin, so it has the environment of `make install-layered`.
LAYERED_PYTHON = Path(sys.prefix, "layered/bin/python")
MOST_SLOW_TRIPLETS = 200_000  # matscipy finds each `jk` in a Python loop


def silicon_carbide(repeats: int) -> ase.Atoms:
    """Two elements, at the spacing of silicon."""
    atoms = ase.build.bulk("SiC", "zincblende", a=5.43, cubic=True).repeat(repeats)
    atoms.rattle(0.05, seed=0)
    return atoms


def by_elements(cutoff: float) -> dict:
    return {("Si", "C"): cutoff, ("Si", "Si"): 0.9 * cutoff, ("C", "C"): 0.8 * cutoff}


def radii(atoms: ase.Atoms, cutoff: float) -> np.ndarray:
    return np.where(atoms.numbers == 6, 0.45, 0.55) * cutoff


# Each function takes the module of either side, and returns the call to time. What the call returns
# starts with `i`, `j` and `S`, or else is compared as it is.


def ase_function(module, atoms, cutoff):
    return functools.partial(module.neighbor_list, "ijSdD", atoms, cutoff)


def ase_class(module, atoms, cutoff, bothways):
    sizes = radii(atoms, cutoff)

    def build():
        neighbors = module.NeighborList(sizes, skin=0.0, self_interaction=False, bothways=bothways)
        neighbors.update(atoms)
        return (np.sort(neighbors.get_neighbors(0)[0]),)

    return build


def ase_update(module, atoms, cutoff):
    neighbors = module.NeighborList(radii(atoms, cutoff))
    neighbors.update(atoms)
    return lambda: (neighbors.update(atoms),)


def matscipy_function(module, atoms, cutoff, kind):
    rules = {"length": cutoff, "dict": by_elements(cutoff), "radii": radii(atoms, cutoff)}
    return functools.partial(module.neighbour_list, "ijSdD", atoms, rules[kind])


def matscipy_rows(module, atoms, cutoff):
    i = module.neighbour_list("i", atoms, cutoff)
    return lambda: (module.first_neighbours(len(atoms), i),)


def matscipy_triplets(module, atoms, cutoff, with_jk):
    from vicinal.integrations.matscipy import first_neighbours, neighbour_list

    i, j, distances = neighbour_list("ijd", atoms, cutoff)
    if with_jk and len(i) ** 2 > MOST_SLOW_TRIPLETS * len(atoms):
        return None
    arguments = first_neighbours(len(atoms), i), distances, cutoff, *((i, j) if with_jk else ())
    return lambda: (module.triplet_list(*arguments)[-1],)


def vesin_class(module, atoms, cutoff, options):
    calculator = module.NeighborList(cutoff=cutoff, full_list=True, **options)
    return functools.partial(
        calculator.compute, atoms.positions, atoms.cell.array, atoms.pbc, "ijSdD"
    )


def vesin_padded(module, atoms, cutoff):
    return vesin_class(module, atoms, cutoff, {"padded_to": 6 if cutoff < 4 else 34})


def vesin_function(module, atoms, cutoff):
    return functools.partial(module.ase_neighbor_list, "ijSdD", atoms, cutoff)


def scripted_layer(module, atoms, cutoff):
    import torch

    class Ours(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.search = module.NeighborList(cutoff)

        def forward(self, positions, cell, pbc):
            pairs = self.search(positions, cell, pbc)
            return [pairs.i, pairs.j, pairs.shifts, pairs.distances, pairs.vectors]

    class Theirs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.search = module.NeighborList(cutoff, True)

        def forward(self, positions, cell, pbc):
            return self.search.compute(positions, cell, pbc, "ijSdD")

    layer = torch.jit.script(Ours() if module.__name__ == "vicinal.torch" else Theirs())
    positions = torch.tensor(atoms.positions, requires_grad=True)
    return functools.partial(layer, positions, *map(torch.tensor, (atoms.cell.array, atoms.pbc)))


def metatomic_class(module, atoms, cutoff):
    import torch
    from metatomic.torch import NeighborListOptions, systems_to_torch

    system = systems_to_torch(atoms, dtype=torch.float64, positions_requires_grad=True)
    calculator = module.NeighborList(NeighborListOptions(cutoff, True, True), "angstrom")
    return lambda: (calculator.compute(system).values.shape,)


# For each group: our module, the package's module, and its rows.
GROUPS: dict[str, tuple[str, str, list[tuple[str, Callable, tuple]]]] = {
    "ASE": (
        "vicinal.integrations.ase",
        "ase.neighborlist",
        [
            ("`neighbor_list`", ase_function, ()),
            ("`NeighborList`, half", ase_class, (False,)),
            ("`NeighborList`, `bothways`", ase_class, (True,)),
            ("`update` with no rebuild", ase_update, ()),
        ],
    ),
    "matscipy": (
        "vicinal.integrations.matscipy",
        "matscipy.neighbours",
        [
            ("`neighbour_list`", matscipy_function, ("length",)),
            ("`neighbour_list`, dict", matscipy_function, ("dict",)),
            ("`neighbour_list`, radii", matscipy_function, ("radii",)),
            ("`triplet_list`", matscipy_triplets, (False,)),
            ("`triplet_list` with `jk`", matscipy_triplets, (True,)),
            ("`first_neighbours`", matscipy_rows, ()),
        ],
    ),
    "vesin": (
        "vicinal.integrations.vesin",
        "vesin",
        [
            ("`ase_neighbor_list`", vesin_function, ()),
            ("`NeighborList`", vesin_class, ({},)),
            ("`NeighborList`, `padded_to`", vesin_padded, ()),
            ("`NeighborList`, `skin`, no rebuild", vesin_class, ({"skin": 0.5},)),
        ],
    ),
    "vesin-torch": ("vicinal.torch", "vesin_torch", [("scripted layer", scripted_layer, ())]),
    "metatomic": (
        "vicinal.integrations.metatomic",
        "vesin.metatomic",
        [("`NeighborList`, no rebuild", metatomic_class, ())],
    ),
}


def summary(result) -> object:
    return fingerprint(*result[:3]) if len(result) > 1 else np.asarray(result[0]).tolist()


def measure_cell(modules: list, make_call: Callable, arguments: tuple) -> dict | None:
    ours, theirs = (make_call(module, *arguments) for module in modules)
    if ours is None:
        return None
    assert summary(ours()) == summary(theirs())
    return time_side_by_side({"ours": ours, "theirs": theirs}, rounds=5, block_seconds=0.02)


def measure_group(group: str) -> list[list[dict | None]]:
    *names, rows = GROUPS[group]
    modules = [__import__(name, fromlist="_") for name in names]
    cases = [(silicon_carbide(repeats), cutoff) for cutoff in CUTOFFS for repeats in REPEATS]
    return [
        [measure_cell(modules, make_call, (*case, *more)) for case in cases]
        for _, make_call, more in rows
    ]


def cell_text(times: dict | None) -> str:
    if times is None:
        return "–"
    factor = times["theirs"] / times["ours"]
    return f"{milliseconds(times['ours'])} ({factor:.{(factor < 10) + (factor < 0.5)}f}×)"


def rows_of(group: str) -> list[list[str]]:
    python = str(LAYERED_PYTHON) if group == "metatomic" else sys.executable
    found = in_fresh_process("benchmarks.adapters", "measure_group", group, python=python)
    return [
        [f"{group}: {label}", *map(cell_text, cells)]
        for (label, *_), cells in zip(GROUPS[group][2], found, strict=True)
    ]


def report(groups: tuple[str, ...] = tuple(GROUPS)) -> None:
    cases = [f"{8 * n**3:,} atoms, {cutoff:g} Å" for cutoff in CUTOFFS for n in REPEATS]
    rows = (row for group in groups for row in rows_of(group))
    print_table(["ms (times faster than the package)", *cases], rows)
