"""What PyTorch and JAX add to a call, and the same calls beside the peers of each framework."""

import contextlib

import numpy as np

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

    batch, each = leaves(contenders.batch_arguments(structures)), [leaves(s._asdict()) for s in structures]
    calculator = vesin_torch.NeighborList(cutoff=cutoff, full_list=True)

    def ours():
        total = vicinal.neighbor_list(cutoff=cutoff, **batch, distances=True).distances.sum()
        return torch.autograd.grad(total, (batch["positions"], batch["cell"]))[:1]

    def theirs():
        total = sum(calculator.compute(*s.values(), "d")[0].sum() for s in each)
        inputs = [s[name] for name in ("positions", "cell") for s in each]
        return torch.autograd.grad(total, inputs, allow_unused=True)[: len(each)]

    torch.testing.assert_close(torch.cat(ours()), torch.cat(theirs()))
    return {"vicinal backward": ours, "vesin backward": theirs}


def forward_in_torch(structures, cutoff):
    import torch

    tensors = {n: torch.from_numpy(a) for n, a in contenders.batch_arguments(structures).items()}
    return {
        "vicinal torch": lambda: vicinal.neighbor_list(cutoff=cutoff, **tensors),
        "nvalchemi torch": contenders.with_nvalchemi(structures, cutoff),
    }


def measure(name: str) -> dict:
    structures, cutoff = workloads.build(name)
    return time_side_by_side(
        with_backward(structures, cutoff) | forward_in_torch(structures, cutoff), rounds=5
    )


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
        seconds = list(in_fresh_process(__name__, "measure", name).values())
        cells = []
        for ours, theirs in zip(seconds[::2], seconds[1::2], strict=True):
            cells += [milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}×"]
        return [name, *cells]

    print_table(
        ["ms per call", "distances and backward", "vesin-torch", "gain", "forward", "nvalchemi", "gain"],
        (large_row(name) for name in workloads.WORKLOADS if name not in SMALL),
    )
