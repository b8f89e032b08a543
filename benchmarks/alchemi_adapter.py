"""The same call of nvalchemi-toolkit-ops, before and after `alchemi.install()`."""

import functools
import importlib

import numpy as np

import vicinal
from vicinal.integrations import alchemi

from . import contenders, workloads
from .timing import fingerprint, in_fresh_process, milliseconds, print_table, time_side_by_side

CUTOFF = 5.0
SYSTEMS = {
    "molecule, 64": lambda rng: [workloads.droplet(rng, 64)],
    "crystal, 64": lambda rng: [workloads.periodic(rng, 64, 0.07, skew=0.25)],
    "4 molecules of 16": lambda rng: [workloads.droplet(rng, 16) for _ in range(4)],
    "liquid, 512": lambda rng: [workloads.periodic(rng, 512, 0.1)],
    "64 molecules of 32": lambda rng: [workloads.droplet(rng, 32) for _ in range(64)],
    "256 molecules of 16": lambda rng: [workloads.droplet(rng, 16) for _ in range(256)],
    "32 crystals of 16": lambda rng: [workloads.periodic(rng, 16, 0.07, 0.25) for _ in range(32)],
    "liquid, 8,000": lambda rng: [workloads.periodic(rng, 8000, 0.1)],
}
FORMS = {
    "torch": ("matrix", "buffers", "flags", "list"),
    "jax": ("matrix", "list", "jit"),
}
_MOST_NAIVE_ATOMS = 1000  # in one system; the package's naive method takes seconds for more


def arguments_of(system: str, framework: str) -> tuple[dict, int]:
    """The arrays in float32 and int32, and the width that the longest row needs."""
    structures = SYSTEMS[system](np.random.default_rng(0))
    arrays = contenders.batch_arguments(structures)
    width = vicinal.neighbor_matrix(cutoff=CUTOFF, **arrays).required
    if "batch_ptr" in arrays:
        arrays["batch_idx"] = np.arange(len(structures)).repeat(np.diff(arrays["batch_ptr"]))
    if not arrays["pbc"].any():
        del arrays["cell"], arrays["pbc"]
    narrow = {"f": np.float32, "i": np.int32, "b": bool}
    arrays = {name: array.astype(narrow[array.dtype.kind]) for name, array in arrays.items()}
    return contenders.in_framework(framework, arrays), width


def call_of(module, form: str, method: str | None, arrays: dict, width: int):
    search = functools.partial(module.neighbor_list, cutoff=CUTOFF, method=method)
    options = arrays | {"max_neighbors": width, "return_neighbor_list": form == "list"}
    if form in ("buffers", "flags"):
        names = "neighbor_matrix", "num_neighbors", "neighbor_matrix_shifts"
        options |= dict(zip(names, search(**options), strict=False))
    if form == "flags":
        systems = len(arrays["batch_ptr"]) - 1 if "batch_ptr" in arrays else 1
        options["rebuild_flags"] = arrays["positions"].new_ones(systems, dtype=bool)
        options["rebuild_flags"][1::2] = False
    if "jax" not in module.__name__:
        return functools.partial(search, **options)

    import jax

    positions = options.pop("positions")
    if form == "jit" and "cell" in options and method == "naive":
        cells, pbc = options["cell"].reshape(-1, 3, 3), options["pbc"].reshape(-1, 3)
        if "batch_ptr" in options:
            options["max_atoms_per_system"] = int(np.diff(options["batch_ptr"]).max())
        names = "shift_range_per_dimension", "num_shifts_per_system", "max_shifts_per_system"
        images = module.compute_naive_num_shifts(cells, CUTOFF, pbc)
        options |= dict(zip(names, images, strict=True))
    elif form == "jit" and method == "cell_list":
        options["max_total_cells"] = len(positions)
    search = functools.partial(search, **options)
    search = jax.jit(search) if form == "jit" else search
    return lambda: jax.block_until_ready(search(positions))


def pairs_of(result: tuple) -> tuple[int, int]:
    indices, sizes, *shifts = map(np.asarray, result)
    if len(indices) == len(sizes):
        slots = np.arange(indices.shape[1]) < sizes[:, None]
        indices, shifts = (slots.nonzero()[0], indices[slots]), [each[slots] for each in shifts]
    return fingerprint(*indices, shifts[0] if shifts else np.zeros((len(indices[0]), 3), int))


def measure(system: str, framework: str) -> dict:
    """For each form: the package's time with its fastest `method`, and ours for that very call."""
    name = f"nvalchemiops.{framework}.neighbors"
    theirs = importlib.import_module(name)
    alchemi.install()
    ours = importlib.import_module(name)
    arrays, width = arguments_of(system, framework)
    has_naive = "batch_ptr" in arrays or len(arrays["positions"]) <= _MOST_NAIVE_ATOMS
    methods = ["naive"] * has_naive + ["cell_list"] * ("cell" in arrays)
    if framework == "jax" and "batch_ptr" in arrays:
        methods = ["naive"]  # The package's batched cell list raises on a CPU.
    found = {}
    for form in FORMS[framework]:
        calls = {method: call_of(theirs, form, method, arrays, width) for method in methods}
        expected = [pairs_of(call()) for call in calls.values()]
        times = time_side_by_side(calls, rounds=1, block_seconds=0.05)
        best = min(times, key=times.get)
        calls = {"theirs": calls[best], "ours": call_of(ours, form, best, arrays, width)}
        # The package tests the cutoff in float32, so a few pairs of a large system may differ.
        count, _ = mine = pairs_of(calls["ours"]())
        assert mine == expected[0] or (count > 10**5 and abs(count - expected[0][0]) < 9)
        found[form] = time_side_by_side(calls, rounds=5, block_seconds=0.05)
    return found


def row(system: str, framework: str) -> list:
    found = in_fresh_process(__name__, "measure", system, framework).values()
    return [system] + [
        f"{milliseconds(times['ours'])} ({times['theirs'] / times['ours']:.1f}×)" for times in found
    ]


def report() -> None:
    for framework, title in (("torch", "PyTorch"), ("jax", "JAX")):
        header = [f"{title}: ms (faster by)", *FORMS[framework]]
        print_table(header, (row(system, framework) for system in SYSTEMS))
