"""What PyTorch and JAX add to a call, and the same calls beside the peers of each framework."""

import sys

import vicinal

from . import contenders, workloads
from .peers import SMALL
from .timing import fingerprint, in_fresh_process, milliseconds, print_table, time_side_by_side

STEPS = 200
OPTIONS = {
    "plain": lambda slots: {},
    "distances": lambda slots: {"distances": True},
    "capacity": lambda slots: {"capacity": slots},
    "capacity, distances": lambda slots: {"capacity": slots, "distances": True},
}


def overhead(name: str, options: str) -> dict:
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)
    (structure,), cutoff = workloads.build(name)
    positions, cell, pbc = structure
    chosen = OPTIONS[options](vicinal.neighbor_list(positions, cutoff, cell, pbc).required + 64)
    tensors = [torch.from_numpy(array) for array in structure]

    def search(positions, cell, pbc):
        return vicinal.neighbor_list(positions, cutoff, cell, pbc, **chosen)

    calls = {"numpy": lambda: search(*structure), "torch": lambda: search(*tensors)}
    if "capacity" in chosen:
        frames, fixed = jax.numpy.array([positions] * STEPS), jax.device_put((cell, pbc))
        scan = jax.jit(lambda frames, *rest: jax.lax.map(lambda p: search(p, *rest).j[0], frames))
        calls["jax"] = lambda: scan(frames, *fixed).block_until_ready()
    for call in calls.values():
        call()
    seconds = time_side_by_side(calls)
    return {who: time / (STEPS if who == "jax" else 1) for who, time in seconds.items()}


def with_backward(structures, cutoff):
    """The sum of all distances, and its gradient in the positions and the cell."""
    import torch
    import vesin_torch

    def leaves(arrays):
        return {
            name: torch.tensor(array, requires_grad=name in ("positions", "cell"))
            for name, array in arrays.items()
        }

    batch, each = (
        leaves(contenders.batch_arguments(structures)),
        [leaves(s._asdict()) for s in structures],
    )
    calculator = vesin_torch.NeighborList(cutoff=cutoff, full_list=True)

    def ours():
        total = vicinal.neighbor_list(cutoff=cutoff, **batch, distances=True).distances.sum()
        return torch.autograd.grad(total, (batch["positions"], batch["cell"]))[:1]

    def theirs():
        total = sum(calculator.compute(*s.values(), "d")[0].sum() for s in each)
        inputs = [s[name] for name in ("positions", "cell") for s in each]
        return torch.autograd.grad(total, inputs, allow_unused=True)[: len(each)]

    torch.testing.assert_close(torch.cat(ours()), torch.cat(theirs()))
    return {"vicinal": ours, "peer": theirs}


def forward(structures, cutoff, framework):
    arrays = contenders.in_framework(framework, contenders.batch_arguments(structures))

    def ours():
        pairs = vicinal.neighbor_list(cutoff=cutoff, **arrays)
        if framework == "jax":
            sys.modules["jax"].block_until_ready(pairs)
        return [(pairs.i, pairs.j, pairs.shifts)]

    return {"vicinal": ours, "peer": contenders.with_nvalchemi(structures, cutoff, framework)}


def measure(name: str, task: str) -> dict:
    structures, cutoff = workloads.build(name)
    if task == "backward":
        return time_side_by_side(with_backward(structures, cutoff), rounds=3)
    calls = forward(structures, cutoff, task)
    found = {fingerprint(*contenders.joined(call(), structures)) for call in calls.values()}
    return time_side_by_side(calls, rounds=3) | {"differs": len(found) > 1}


def report() -> None:
    def small_row(name, options):
        seconds = in_fresh_process(__name__, "overhead", name, options)
        extra = [
            f"{(seconds[who] - seconds['numpy']) * 1e6:+.0f}" if who in seconds else ""
            for who in ("torch", "jax")
        ]
        return [f"{name}, {options}", f"{seconds['numpy'] * 1e6:.0f}", *extra]

    print_table(
        ["µs per call", "NumPy", "eager PyTorch", "step of a JAX scan"],
        (small_row(name, options) for name in SMALL for options in OPTIONS),
    )

    def large_row(name):
        cells = [name]
        for task in ("backward", "torch", "jax"):
            found = in_fresh_process(__name__, "measure", name, task)
            ours, theirs, mark = found["vicinal"], found["peer"], "†" * found.get("differs", False)
            cells += [milliseconds(ours), f"{milliseconds(theirs)}{mark} ({theirs / ours:.1f}×)"]
        return cells

    header = "distances and backward", "vesin-torch", "PyTorch", "nvalchemi", "JAX", "nvalchemi"
    print_table(
        ["ms per call", *header],
        (large_row(name) for name in workloads.WORKLOADS if name not in SMALL),
    )
