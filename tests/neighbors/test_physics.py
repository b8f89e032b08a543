"""Force fields against OpenMM's Reference platform, finite differences and constant energy."""

import numpy as np
import pytest

import vicinal
from tests.helpers.force_fields import KOB_ANDERSEN, WATER, jittered_grid, kob_andersen, water
from vicinal.potentials import lennard_jones

# OpenMM gets the same plain numbers, so its units do not matter.
_LENNARD_JONES = "4*eps*((sig/r)^12 - (sig/r)^6 - (sig/rc)^12 + (sig/rc)^6)"
_COULOMB = "14.399645468667815*q1*q2*(erfc(0.2*r)/r - erfc(0.2*rc)/rc + slope*(r - rc))"
_DEFINITIONS = (
    "eps = epsilons(kind1, kind2); sig = sigmas(kind1, kind2); "
    f"slope = erfc(0.2*rc)/rc^2 + {0.4 / np.pi**0.5}*exp(-0.04*rc^2)/rc"
)
_STRAIN = 1e-6


def _argon():
    positions, cell = jittered_grid(5, 3.7, 0.25)
    call = {"positions": positions, "cutoff": 8.5, "cell": cell, "params": [[0.0104, 3.4]]}
    typed = vicinal.TypeParams(np.full(125, "Ar"), {("Ar", "Ar"): (0.0104, 3.4)})
    return lennard_jones, call, (typed, np.zeros(125))


def _kob_andersen():
    positions, cell, types = kob_andersen()
    params = vicinal.TypeParams(types, KOB_ANDERSEN)
    call = {"positions": positions, "cutoff": 2.5, "cell": cell, "params": params}
    return lennard_jones, call, (params, np.zeros(len(types)))


def _water():
    call = water(4) | {"cutoff": 6.0}
    return WATER, call, call["params"]


SYSTEMS = pytest.mark.parametrize("system", [_argon, _kob_andersen, _water])


def _in_openmm(call, typed, charges):
    """A function of the positions and the cell that gives the energy and the forces."""
    openmm = pytest.importorskip("openmm")
    force = openmm.CustomNonbondedForce(f"{_LENNARD_JONES} + {_COULOMB}; {_DEFINITIONS}")
    force.setNonbondedMethod(force.CutoffPeriodic)
    force.setCutoffDistance(call["cutoff"])
    force.addGlobalParameter("rc", call["cutoff"])
    names, kinds = np.unique(typed.types, return_inverse=True)
    rows = [typed.params.get((a, b)) or typed.params[b, a] for a in names for b in names]
    for name, values in zip(("epsilons", "sigmas"), zip(*rows, strict=True), strict=True):
        force.addTabulatedFunction(name, openmm.Discrete2DFunction(len(names), len(names), values))
    force.addPerParticleParameter("kind")
    force.addPerParticleParameter("q")
    system = openmm.System()
    for kind, charge in zip(kinds.tolist(), charges.tolist(), strict=True):
        system.addParticle(1.0)
        force.addParticle([kind, charge])
    if "exclude" in call:
        ids = call["exclude"].ids
        for i, j in np.argwhere(np.triu(ids[:, None] == ids, 1)).tolist():
            force.addExclusion(i, j)
    system.addForce(force)
    system.setDefaultPeriodicBoxVectors(*call["cell"])
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(1.0), platform)

    def evaluate(positions, cell):
        context.setPeriodicBoxVectors(*cell)
        context.setPositions(positions)
        state = context.getState(getEnergy=True, getForces=True)
        energy, forces = state.getPotentialEnergy(), state.getForces(asNumpy=True)
        return energy.value_in_unit(energy.unit), forces.value_in_unit(forces.unit)

    return evaluate


def _assert_virial(virial, energy_of, call):
    """OpenMM's cells are lower triangular, so the strains are too."""
    expected = np.zeros((3, 3))
    for a, b in zip(*np.tril_indices(3), strict=True):
        strain = _STRAIN * np.outer(np.eye(3)[a], np.eye(3)[b])
        more, less = (
            energy_of(call["positions"] @ each, call["cell"] @ each)
            for each in (np.eye(3) + strain, np.eye(3) - strain)
        )
        expected[a, b] = expected[b, a] = (less - more) / (2 * _STRAIN)
    np.testing.assert_allclose(virial, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


@SYSTEMS
def test_against_openmm(system):
    potential, call, model = system()
    evaluate = _in_openmm(call, *model)
    (energy, forces), result = evaluate(call["positions"], call["cell"]), potential(**call)
    np.testing.assert_allclose(result.energy, [energy], rtol=1e-11)
    np.testing.assert_allclose(result.forces, forces, rtol=0, atol=1e-11 * np.abs(forces).max())
    _assert_virial(result.virial[0], lambda *geometry: evaluate(*geometry)[0], call)


@SYSTEMS
def test_against_finite_differences(system):
    potential, call, _ = system()

    def energy_of(positions, cell=call["cell"]):
        return potential(**call | {"positions": positions, "cell": cell}).energy[0]

    result, positions = potential(**call), call["positions"]
    _assert_virial(result.virial[0], energy_of, call)
    for direction in np.random.default_rng(0).normal(size=(5, *positions.shape)):
        change = energy_of(positions - 1e-7 * direction) - energy_of(positions + 1e-7 * direction)
        assert change / 2e-7 == pytest.approx(np.sum(result.forces * direction), rel=1e-5)


def _bonds(positions):
    """The energy and the forces of springs that keep each water molecule in shape."""
    atoms = positions.reshape(-1, 3, 3)
    sides = np.roll(atoms, -1, axis=1) - atoms
    lengths = np.linalg.norm(sides, axis=2, keepdims=True)
    stretches = lengths - np.array([1.0, 1.632, 1.0])[:, None]
    pulls = 20 * stretches * sides / lengths
    return 10 * np.sum(stretches**2), (pulls - np.roll(pulls, 1, axis=1)).reshape(-1, 3)


@pytest.mark.parametrize(
    ("system", "speed", "step"),
    [(_argon, 0.1, 0.04), (_kob_andersen, 1.0, 0.002), (_water, 0.15, 0.01)],
)
def test_dynamics_conserve_the_energy(system, speed, step):
    """With unit masses. The error of velocity Verlet falls with the square of the step."""
    potential, call, _ = system()
    params = call.pop("params")

    def spread(step, steps):
        verlet = vicinal.verlet_list(**call, skin=0.1 * call["cutoff"], layout=None)
        positions, totals, kinetic, rebuilds = call["positions"], [], [], 0
        velocities = np.random.default_rng(0).normal(0, speed, positions.shape)
        for count in range(steps + 1):
            verlet = verlet.update(positions)
            result = potential(verlet, params=params)
            energy, forces = _bonds(positions) if potential is WATER else (0.0, 0.0)
            kick = 0.5 * step * (forces + result.forces)
            velocities = velocities + kick * (count > 0)
            kinetic.append(0.5 * np.sum(velocities**2))
            totals.append(energy + result.energy[0] + kinetic[-1])
            velocities = velocities + kick
            positions, rebuilds = positions + step * velocities, rebuilds + verlet.rebuilt[0]
        assert rebuilds > 3
        return np.ptp(totals) / np.ptp(kinetic)

    coarse, fine = spread(step, 300), spread(step / 2, 600)
    assert fine < 1e-3 and fine < coarse / 3
