"""Data-parallel training in JAX. It needs a process that starts with two devices."""

from tests.helpers.support import run_python

PROGRAM = """
import jax, jax.numpy as jnp, numpy as np, vicinal
from jax.sharding import PartitionSpec as P
jax.config.update("jax_enable_x64", True)
frames, cell = jnp.asarray(5 * np.random.default_rng(0).random((2, 12, 3))), 5 * jnp.eye(3)
mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))

def energy(weight, cell, positions, measure):
    pairs = vicinal.neighbor_list(positions, 2.4, cell, capacity=200, **{measure: True})
    squares = (getattr(pairs, measure) ** 2).reshape(200, -1).sum(1)
    return jnp.where(pairs.mask, jnp.exp(-weight * squares), 0).sum()

def force_loss(*arguments):
    return (jax.grad(energy, 2)(*arguments) ** 2).sum()

for loss, measure in ((energy, "vectors"), (force_loss, "distances")):
    def sharded(weight, cell):
        def part(weight, cell, frames):
            return jax.lax.psum(loss(weight, cell, frames[0], measure), "data")
        specs = {"in_specs": (P(), P(), P("data")), "out_specs": P()}
        return jax.shard_map(part, mesh=mesh, **specs)(weight, cell, frames)

    def serial(weight, cell):
        return sum(loss(weight, cell, frame, measure) for frame in frames)

    found, right = (jax.jit(jax.grad(f, (0, 1)))(0.5, cell) for f in (sharded, serial))
    print(all(np.allclose(a, b, 1e-10, 1e-12) and b.any() for a, b in zip(found, right)))
"""


def test_gradients_of_shared_weights_and_a_shared_cell_are_those_of_one_device():
    done = run_python("-c", PROGRAM, XLA_FLAGS="--xla_force_host_platform_device_count=2")
    assert done.stdout.split() == ["True", "True"]
