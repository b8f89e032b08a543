"""The map from positions and cells to vectors, and its transpose, against NumPy's own sums."""

import numpy as np
import torch

import vicinal
from tests.helpers.support import as_batch, converted, liquid, to_numpy

LAYOUTS = ("one system", "half", "segments", "matrix")


def large_call(layout, atoms, dtype):
    """A search and its arguments. The last two interleave their systems, and have padding."""
    if layout == "one system":
        search, call = vicinal.neighbor_list, liquid(atoms)._asdict()
    else:
        sizes = atoms // 2, 0, 1, *[atoms // 20] * 10
        call = as_batch([liquid(size, seed) for seed, size in enumerate(sizes)])
        search = vicinal.neighbor_matrix if layout == "matrix" else vicinal.neighbor_list
    if layout == "half":
        call |= {"half": True, "cell": call["cell"][0]}
    elif layout != "one system":
        rng = np.random.default_rng(1)
        order = rng.permutation(sum(sizes))
        call["positions"] = call["positions"][order]
        call["batch_idx"] = np.repeat(np.arange(len(sizes)), sizes)[order]
        call["targets"] = rng.integers(len(order), size=len(order))
        del call["batch_ptr"]
        if layout == "segments":
            call["segments"] = search(**call, cutoff=5.0).segment_counts + 3
    return search, call | {"positions": call["positions"].astype(dtype), "cutoff": 5.0}


def expected_maps(result, call, slopes, changes):
    """The transpose of the slopes, and the vectors of the changes, and the scales of the errors."""
    mask, cells = to_numpy(result.mask), changes[1].reshape(-1, 3, 3)
    if hasattr(result, "indices"):
        i, j = to_numpy(result.row_atoms)[np.nonzero(mask)[0]], to_numpy(result.indices)[mask]
    else:
        i, j = to_numpy(result.i)[mask], to_numpy(result.j)[mask]
    shifts, terms = to_numpy(result.shifts)[mask], slopes[mask].astype(np.longdouble)
    systems = call["batch_idx"][i] if len(cells) > 1 else 0 * i

    def sums(at_j, at_i, at_cell):
        by_atom, by_cell = (np.zeros(a.shape, np.longdouble) for a in (changes[0], cells))
        np.add.at(by_atom, np.r_[j, i], np.r_[at_j, at_i])
        np.add.at(by_cell, systems, at_cell)
        return by_atom, by_cell.reshape(changes[1].shape)

    outer, vectors = shifts[:, :, None] * terms[:, None], np.zeros(slopes.shape)
    vectors[mask] = changes[0][j] - changes[0][i] + np.einsum("pa,pab->pb", shifts, cells[systems])
    sizes = *sums(abs(terms), abs(terms), abs(outer)), 10.0
    return (*sums(terms, -terms, outer), vectors), sizes


def checked_maps(layout, atoms, dtype, move=torch.tensor, wide=False):
    """A function that checks a first and a second derivative, and returns their bits."""
    search, call = large_call(layout, atoms, dtype)
    arguments, rng = converted(call, move), np.random.default_rng(2)
    inputs = [arguments[name].requires_grad_() for name in ("positions", "cell")]
    result = search(**arguments, vectors=True, index_dtype="int64" if wide else None)
    # A sum must be precise for its own terms, however large those of other sums are.
    shape = tuple(result.vectors.shape)
    scales = 10.0 ** rng.integers(-1, 2, shape) * np.array([1e-20, 1.0, 1e20])
    slopes = (rng.normal(size=shape) * scales).astype(dtype)
    slopes[~to_numpy(result.mask)] = np.nan
    changes = [rng.normal(size=tuple(each.shape)) for each in inputs]
    expected, sizes = expected_maps(result, call, slopes, changes)
    given = move(slopes).requires_grad_()

    def run():
        first = torch.autograd.grad(result.vectors, inputs, given, create_graph=True)
        second = torch.autograd.grad(first, given, list(map(move, changes)))
        found = [to_numpy(each) for each in (*first, *second)]
        for each, right, size in zip(found, expected, sizes, strict=True):
            assert (abs(each - right) <= 16 * np.finfo(dtype).eps * size).all()
        return [each.tobytes() for each in found]

    return run


def changed_results(move=torch.tensor):
    """Vectors and their positions, each time with one index changed where PyTorch cannot see it."""
    positions, cell, _ = map(move, liquid(30))
    positions.requires_grad_()
    changes = ("j", -1), ("j", 30), ("ptr", -1), ("ptr", 2**62), ("counts", 2**30), ("counts", -1)
    for name, value in (*changes, ("_targets", 30)):
        pairs = vicinal.neighbor_list(positions, 3.0, cell, targets=list(range(30)), vectors=True)
        slopes = torch.ones_like(pairs.vectors, requires_grad=True)
        (first,) = torch.autograd.grad(pairs.vectors, positions, slopes, create_graph=True)
        getattr(pairs, name).data[7] = value
        yield pairs.vectors.sum(), positions
        yield first.sum(), slopes
