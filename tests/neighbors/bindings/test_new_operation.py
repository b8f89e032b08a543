"""An operation that the bindings have never seen runs in every framework, with no code there."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
import torch

from tests.helpers.oracle import reference_pairs
from tests.helpers.support import liquid, to_numpy
from vicinal._neighbors.bindings import dispatch
from vicinal._neighbors.operations import OPERATIONS
from vicinal._neighbors.operations.operation import Operation, cpu_backend


@dataclass
class Coordination(Operation):
    """Each atom's number of neighbors, times a weight."""

    weight: float = 1.0

    name = "coordination"
    array_names = ("numbers",)

    def output_shapes(self, index, extents):
        return {"numbers": ((extents.atoms,), "real")}

    def host_outputs(self):
        counts = cpu_backend().neighbors(*self.read()).counts
        return [{"numbers": (self.weight * counts).astype(self.positions.dtype)}]

    def result(self, framework, outputs, traced):
        return outputs[0]["numbers"]


def coordination(positions, cell):
    return dispatch.run(
        Coordination({"positions": positions, "cutoff": 3.0, "cell": cell}, None, 0.5)
    )


def first_of_vmap(vmap):
    return lambda positions, cell: vmap(coordination)(positions[None], cell[None])[0]


@pytest.mark.parametrize(
    ("convert", "function"),
    [
        (np.asarray, coordination),
        (torch.tensor, coordination),
        (torch.tensor, torch.compile(coordination, fullgraph=True, backend="aot_eager")),
        (torch.tensor, first_of_vmap(torch.vmap)),
        (jax.numpy.asarray, coordination),
        (jax.numpy.asarray, jax.jit(coordination)),
        (jax.numpy.asarray, first_of_vmap(jax.vmap)),
    ],
    ids=["numpy", "torch", "torch.compile", "torch.vmap", "jax", "jax.jit", "jax.vmap"],
)
def test_a_new_operation_needs_no_binding(convert, function, monkeypatch):
    monkeypatch.setitem(OPERATIONS, Coordination.name, Coordination)
    structure = liquid(40)
    positions, cell = structure.positions.astype(np.float32), structure.cell.astype(np.float32)
    found = function(convert(positions), convert(cell))
    assert type(found) is type(convert(positions))
    rows = reference_pairs(positions, 3.0, cell, True)[:, 0]
    np.testing.assert_array_equal(to_numpy(found), 0.5 * np.bincount(rows, minlength=40))
