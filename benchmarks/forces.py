"""The geometry of a training step on forces and stress, beside its plain form in each framework.

A step searches, makes the vectors, and takes two derivatives. The model is left out, as it costs
the same in both forms: a given array stands for its gradient in the vectors. The first derivative
turns that into the gradients of the positions and the cell, and the second takes their loss back
to the array. The plain form gathers the vectors from vicinal's own list, with the framework's
operations. Open systems have no cell in either form. A step also returns the vectors, or a compiler
would drop them. Under a compiler the capacity is exactly the number of pairs.
"""

import statistics

import numpy as np

import vicinal

from . import contenders, workloads
from .timing import in_fresh_process, milliseconds, print_table, time_side_by_side

NAMES = "batch-molecules", "batch-crystals", "liquid-3k"
MODES = "eager PyTorch", "torch.compile", "jax.jit"


def problem(name: str):
    """The positions and any cell, the other arguments, each atom's system, and the model's part."""
    structures, cutoff = workloads.build(name, dtype=np.float32)
    options = contenders.batch_arguments(structures) | {"cutoff": cutoff}
    geometry = [options.pop("positions"), options.pop("cell").astype(np.float32)]
    if not options["pbc"].any():
        del geometry[1], options["pbc"]
    systems = np.repeat(np.arange(len(structures)), [len(s.positions) for s in structures])
    pairs = search(geometry, options).num_pairs
    slopes = np.random.default_rng(0).normal(size=(pairs, 3)).astype(np.float32)
    return geometry, options, systems, slopes


def search(geometry, options, **more):
    return vicinal.neighbor_list(geometry[0], cell=(*geometry, None)[1], **options, **more)


def torch_steps(name: str, compiled: bool) -> dict:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    geometry, options, systems, slopes = problem(name)
    *geometry, slopes = (torch.tensor(each, requires_grad=True) for each in (*geometry, slopes))
    systems = torch.from_numpy(systems)
    options = {n: torch.from_numpy(a) if n != "cutoff" else a for n, a in options.items()}
    options["capacity"] = len(slopes) if compiled else None

    def ours(*geometry):
        return search(geometry, options, vectors=True).vectors

    def plain(positions, cell=None):
        # The backward pass of `index_select` is slower with int32.
        pairs = search((positions, cell), options, index_dtype="int64")
        vectors = positions.index_select(0, pairs.j) - positions.index_select(0, pairs.i)
        if cell is None:
            return vectors
        shifts = pairs.shifts.to(cell.dtype)
        if cell.ndim == 2:
            return torch.addmm(vectors, shifts, cell)
        cells = cell.index_select(0, systems).index_select(0, pairs.i)
        return vectors + torch.bmm(shifts[:, None], cells)[:, 0]

    def step_of(vectors_of):
        def step(slopes, *geometry):
            vectors = vectors_of(*geometry)
            first = torch.autograd.grad(vectors, geometry, slopes, create_graph=True)
            loss = sum(each.square().sum() for each in first)
            return vectors, *first, *torch.autograd.grad(loss, slopes)

        if not compiled:
            return lambda: step(slopes, *geometry)
        # `torch.compile` has no second backward pass, so trainers trace the derivatives first.
        graph = torch.compile(make_fx(step)(slopes, *geometry), fullgraph=True)
        inputs = [each.detach() for each in (slopes, *geometry)]
        return lambda: graph(*inputs)

    return {"vicinal": step_of(ours), "plain": step_of(plain)}


def jax_steps(name: str) -> dict:
    import jax

    geometry, options, systems, slopes = problem(name)
    options["capacity"] = len(slopes)
    inputs = jax.device_put((slopes, geometry, systems))

    def ours(geometry, _systems):
        return search(geometry, options, vectors=True).vectors

    def plain(geometry, systems):
        positions, pairs = geometry[0], search(geometry, options)
        trusted = {"mode": "promise_in_bounds"}
        rows = trusted | {"indices_are_sorted": True}
        vectors = positions.at[pairs.j].get(**trusted) - positions.at[pairs.i].get(**rows)
        if len(geometry) == 1:
            return vectors
        cell, shifts = geometry[1], pairs.shifts.astype(positions.dtype)
        if cell.ndim == 2:
            return vectors + shifts @ cell
        return vectors + (shifts[:, :, None] * cell[systems].at[pairs.i].get(**rows)).sum(1)

    def step_of(vectors_of):
        def loss(slopes, geometry, systems):
            vectors, pull_back = jax.vjp(lambda g: vectors_of(g, systems), geometry)
            (first,) = pull_back(slopes)
            return sum((each**2).sum() for each in first), (vectors, *first)

        @jax.jit
        def step(*inputs):
            second, others = jax.grad(loss, has_aux=True)(*inputs)
            return *others, second

        return lambda: jax.block_until_ready(step(*inputs))

    return {"vicinal": step_of(ours), "plain": step_of(plain)}


def measure(name: str, mode: str) -> dict:
    steps = jax_steps(name) if mode == "jax.jit" else torch_steps(name, mode == "torch.compile")
    for ours, plain in zip(steps["vicinal"](), steps["plain"](), strict=True):
        ours, plain = (np.asarray(getattr(a, "data", a)) for a in (ours, plain))
        np.testing.assert_allclose(ours, plain, rtol=0, atol=1e-4 * np.abs(plain).max())
    return time_side_by_side(steps, rounds=5)


def report() -> None:
    ratios: dict[str, list[float]] = {mode: [] for mode in MODES}

    def rows():
        for name in NAMES:
            cells = [name]
            for mode in MODES:
                found = in_fresh_process(__name__, "measure", name, mode)
                ratios[mode].append(found["plain"] / found["vicinal"])
                plain = f"{milliseconds(found['plain'])} ({ratios[mode][-1]:.1f}×)"
                cells += [milliseconds(found["vicinal"]), plain]
            yield cells
        means = (f"{statistics.geometric_mean(ratios[mode]):.1f}×" for mode in MODES)
        yield ["geometric mean", *(cell for mean in means for cell in ("", mean))]

    print_table(["ms per step", *(cell for mode in MODES for cell in (mode, "plain"))], rows())
