# metatomic checks that a model is annotated with the names of `typing`.
# ruff: noqa: UP006, UP035, UP045
import operator
from typing import Dict, List, Optional

import ase.build
import ase.calculators.lj
import metatomic.torch as mta
import numpy as np
import pytest
import torch
import vesin.metatomic
from metatensor.torch import Labels, TensorBlock, TensorMap
from metatomic.torch import ModelOutput, NeighborListOptions, System, heat_flux
from metatomic_ase import MetatomicCalculator

import vicinal
from tests.helpers.adapters import parameters, running_on_vicinal
from tests.helpers.snippets import run_page
from tests.helpers.support import Structure
from vicinal.integrations.metatomic import NeighborList, install, neighbor_lists_for_model

SIGMA, EPSILON, CUTOFF = 3.4, 0.0104, 7.0  # in Å and eV
ANGSTROMS = {"angstrom": 1.0, "nm": 10.0, "bohr": ase.units.Bohr}


class LennardJones(torch.nn.Module):
    """Sums every pair that it is given, so any pair too many or too few shows."""

    def __init__(self, unit="angstrom", full_list=False):
        super().__init__()
        self.request = NeighborListOptions(CUTOFF / ANGSTROMS[unit], full_list, strict=True)
        self.sigma = SIGMA / ANGSTROMS[unit]
        self.weight = (2 if full_list else 4) * EPSILON
        self.at_cutoff = (SIGMA / CUTOFF) ** 12 - (SIGMA / CUTOFF) ** 6

    def requested_neighbor_lists(self) -> List[NeighborListOptions]:
        return [self.request]

    def forward(
        self,
        systems: List[System],
        outputs: Dict[str, ModelOutput],
        selected_atoms: Optional[Labels],
    ) -> Dict[str, TensorMap]:
        energies = []
        for system in systems:
            vectors = system.get_neighbor_list(self.request).values[:, :, 0]
            sixth = (self.sigma**2 / (vectors**2).sum(1)) ** 3
            energies.append(self.weight * (sixth**2 - sixth - self.at_cutoff).sum())
        block = TensorBlock(
            torch.stack(energies)[:, None],
            Labels("system", torch.arange(len(systems))[:, None]),
            torch.jit.annotate(List[Labels], []),
            Labels("energy", torch.tensor([[0]])),
        )
        return {"energy": TensorMap(Labels("_", torch.tensor([[0]])), [block])}


def atomistic_model(unit="angstrom", full_list=False, kind=LennardJones):
    samples = "atom" if kind is AtomEnergies else "system"
    capabilities = mta.ModelCapabilities(
        outputs={"energy": ModelOutput(unit="eV", sample_kind=samples)},
        atomic_types=[18],
        interaction_range=CUTOFF / ANGSTROMS[unit],
        length_unit=unit,
        supported_devices=["cpu"],
        dtype="float64",
    )
    module = kind(unit, full_list).eval()
    return mta.AtomisticModel(module, mta.ModelMetadata(), capabilities)


def argon(pbc=(True, True, True)):
    """A triclinic cell that is thinner than the cutoff, with atoms outside it."""
    atoms = ase.build.bulk("Ar", "fcc", a=5.3) * (2, 2, 1)
    atoms.rattle(0.2)
    atoms.positions[1] += 2 * atoms.cell[0]
    atoms.pbc = pbc
    atoms.cell[~atoms.pbc] = 0
    atoms.calc = ase.calculators.lj.LennardJones(sigma=SIGMA, epsilon=EPSILON, rc=CUTOFF)
    return atoms


def as_system(atoms, dtype=torch.float64):
    return mta.systems_to_torch(
        atoms, dtype=dtype, positions_requires_grad=True, cell_requires_grad=True
    )


def assert_equals_ase(model, unit):
    """Evaluates two systems given in `unit`, with every check that metatomic has."""
    structures = [argon(), argon() * (1, 1, 2)]
    structures[1].calc = argon().calc
    systems, leaves = [], []
    for atoms in structures:
        positions = torch.tensor(atoms.positions, requires_grad=True)
        strain = torch.eye(3, dtype=torch.float64, requires_grad=True)
        to_unit = strain / ANGSTROMS[unit]
        types, pbc = torch.tensor(atoms.numbers), torch.tensor(atoms.pbc)
        cell = torch.tensor(atoms.cell.array)
        systems.append(System(types, positions @ to_unit, cell @ to_unit, pbc))
        leaves.append((positions, strain))

    for calculator in neighbor_lists_for_model(unit, model, check_consistency=True):
        calculator.add_neighbor_list(systems)
    options = mta.ModelEvaluationOptions(length_unit=unit, outputs={"energy": ModelOutput()})
    energies = model(systems, options, check_consistency=True)["energy"].block().values
    energies.sum().backward()

    for atoms, energy, (positions, strain) in zip(structures, energies, leaves, strict=True):
        # ASE and metatomic differ in the tenth digit of the bohr.
        np.testing.assert_allclose(energy.item(), atoms.get_potential_energy(), atol=1e-8)
        np.testing.assert_allclose(-positions.grad, atoms.get_forces(), atol=1e-8)
        stress = strain.grad / atoms.get_volume()
        np.testing.assert_allclose(stress, atoms.get_stress(voigt=False), atol=1e-10)


@pytest.mark.parametrize("full_list", [False, True])
@pytest.mark.parametrize(
    ("model_unit", "system_unit"), [("angstrom", "angstrom"), ("nm", "angstrom"), ("nm", "bohr")]
)
def test_energy_forces_and_stress_equal_ases(model_unit, system_unit, full_list):
    assert_equals_ase(atomistic_model(model_unit, full_list), system_unit)


def test_a_saved_model_is_served(tmp_path):
    path = str(tmp_path / "model.pt")
    atomistic_model("nm").save(path)
    assert_equals_ase(mta.load_atomistic_model(path), "angstrom")
    assert_equals_ase(torch.jit.load(path), "angstrom")


def test_the_ase_calculator_can_be_switched():
    atoms, expected = argon(), argon()
    with running_on_vicinal(install):
        atoms.calc = MetatomicCalculator(atomistic_model("nm"), check_consistency=True)
        np.testing.assert_allclose(atoms.get_forces(), expected.get_forces(), atol=1e-12)
    np.testing.assert_allclose(atoms.get_stress(), expected.get_stress(), atol=1e-12)


class SelfServing(torch.nn.Module):
    """Fills its own lists, as a model does that changes the systems first."""

    def __init__(self, full_list):
        super().__init__()
        self.potential = LennardJones(full_list=full_list)
        self.calculators = neighbor_lists_for_model("angstrom", self.potential, "angstrom", True)

    def forward(self, system: System, in_a_list: bool) -> torch.Tensor:
        for calculator in self.calculators:
            if in_a_list:
                calculator.add_neighbor_list([system])
            else:
                calculator.add_neighbor_list(system)
        outputs = {"energy": ModelOutput()}
        return self.potential([system], outputs, None)["energy"].block().values.sum()


@pytest.mark.parametrize("full_list", [False, True])
def test_a_scripted_model_can_hold_the_lists(full_list, tmp_path):
    torch.jit.script(SelfServing(full_list)).save(tmp_path / "model.pt")
    system = as_system(atoms := argon())
    energy = torch.jit.load(tmp_path / "model.pt")(system, full_list)
    energy.backward()
    np.testing.assert_allclose(energy.item(), atoms.get_potential_energy(), atol=1e-12)
    np.testing.assert_allclose(-system.positions.grad, atoms.get_forces(), atol=1e-12)


class AtomEnergies(LennardJones):
    def forward(
        self,
        systems: List[System],
        outputs: Dict[str, ModelOutput],
        selected_atoms: Optional[Labels],
    ) -> Dict[str, TensorMap]:
        pairs = systems[0].get_neighbor_list(self.request)
        sixth = (self.sigma**2 / (pairs.values**2).sum(1)) ** 3
        energies = sixth.new_zeros((len(systems[0]), 1)).index_add(
            0, pairs.samples.column("first_atom"), self.weight * (sixth**2 - sixth)
        )
        atoms = torch.arange(len(energies))
        block = TensorBlock(
            energies,
            Labels(["system", "atom"], torch.stack([0 * atoms, atoms], 1)),
            torch.jit.annotate(List[Labels], []),
            Labels("energy", torch.tensor([[0]])),
        )
        return {"energy": TensorMap(Labels("_", torch.tensor([[0]])), [block])}


def test_metatomics_heat_flux_model_can_be_saved(tmp_path, monkeypatch):
    """It passes `torchscript=True`, and searches inside the model."""

    def flux(model):
        atoms = ase.build.bulk("Ar", cubic=True).repeat(3)
        atoms.rattle(0.2)
        atoms.set_velocities(np.random.default_rng(0).normal(0, 0.02, (len(atoms), 3)))
        found = MetatomicCalculator(model).run_model(atoms, {"heat_flux": ModelOutput()})
        return found["heat_flux"].block().values.detach()

    def wrapped():
        return heat_flux.HeatFlux.wrap(atomistic_model(full_list=True, kind=AtomEnergies))

    with install():
        wrapped().save(str(tmp_path / "model.pt"))
        found = flux(str(tmp_path / "model.pt"))
    # For `torchscript=True`, vesin needs a second package.
    monkeypatch.setattr(heat_flux, "NeighborList", lambda *a: vesin.metatomic.NeighborList(*a[:2]))
    assert found.abs().min() > 1e-6
    torch.testing.assert_close(found, flux(wrapped()), rtol=1e-9, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("pbc", [(True, True, True), (True, False, True), (False, False, False)])
def test_a_full_list_is_vesins_block(pbc, dtype):
    request, system = NeighborListOptions(CUTOFF, True, True), as_system(argon(pbc), dtype)
    found = NeighborList(request, "angstrom", check_consistency=True).compute(system)
    expected = vesin.metatomic.NeighborList(request, "angstrom").compute(system)
    assert (found.components, found.properties) == (expected.components, expected.properties)
    assert found.samples.names == expected.samples.names
    assert len(found.samples) == len(expected.samples) > 0
    order = [found.samples.position(sample) for sample in expected.samples.values.tolist()]
    torch.testing.assert_close(found.values[order], expected.values)


@pytest.mark.parametrize("strict", [False, True])
def test_a_half_list_holds_each_pair_once(strict):
    atoms = argon()
    block = NeighborList(NeighborListOptions(CUTOFF, False, strict), "angstrom").compute(
        as_system(atoms)
    )
    pairs = Structure(atoms.positions, atoms.cell.array, atoms.pbc).reference(CUTOFF).tolist()
    half = [[i, j, *shift] for i, j, *shift in pairs if (j, shift) > (i, [0, 0, 0])]
    found = sorted(block.samples.values[block.values.norm(dim=1)[:, 0] < CUTOFF].tolist())
    assert found == half and (len(block.samples) == len(half)) == strict


@pytest.mark.parametrize("atoms", [ase.Atoms("Ar"), ase.Atoms()], ids=["one atom", "no atoms"])
def test_a_system_without_pairs_gets_an_empty_block(atoms):
    request, system = NeighborListOptions(CUTOFF, True, True), as_system(atoms)
    NeighborList(request, "angstrom", check_consistency=True).add_neighbor_list(system)
    assert system.get_neighbor_list(request).values.shape == (0, 3, 1)


def test_metatomics_check_runs_only_when_asked_for():
    """It recomputes the vectors in float32, which fails for an atom this far outside the cell."""
    atoms = argon()
    atoms.positions[1] += 10_000 * atoms.cell[0] + 10_003 * atoms.cell[1]
    system = as_system(atoms, torch.float32)
    (unchecked,) = neighbor_lists_for_model("angstrom", atomistic_model())
    (checked,) = neighbor_lists_for_model("angstrom", atomistic_model(), check_consistency=True)
    unchecked.compute(system)
    with pytest.raises(ValueError, match="does not match its metadata"):
        checked.compute(system)


def test_forces_can_be_trained_on():
    atoms = argon()
    calculator = NeighborList(NeighborListOptions(4.5, False, True), "angstrom")

    def energy(positions, cell):
        system = System(torch.tensor(atoms.numbers), positions, cell, torch.tensor(atoms.pbc))
        return (1 / calculator.compute(system).values.norm(dim=1)).sum()

    start = as_system(atoms)
    assert torch.autograd.gradgradcheck(energy, (start.positions, start.cell))


def test_a_later_call_leaves_a_list_alone():
    calculator = NeighborList(NeighborListOptions(CUTOFF, True, True), "angstrom")
    atoms = argon()
    block = calculator.compute(as_system(atoms), copy=False)
    before = block.values.detach().clone()
    atoms.rattle(0.01, seed=1)
    calculator.compute(as_system(atoms), copy=False)
    assert torch.equal(block.values, before)


def test_the_requests_of_submodules_are_merged_as_by_vesin():
    def requests(collect):
        inner = torch.nn.Sequential(LennardJones("nm"), LennardJones("nm", full_list=True))
        model = torch.nn.Sequential(LennardJones("nm"), inner)
        return [
            (options.engine_cutoff("angstrom"), options.full_list, options.requestors())
            for options in (calculator.options for calculator in collect("angstrom", model, "nm"))
        ]

    found = requests(neighbor_lists_for_model)
    assert len(found) == 2
    assert found == requests(vesin.metatomic.neighbor_lists_for_model)


@pytest.mark.parametrize(
    "name",
    [
        "neighbor_lists_for_model",
        "NeighborList",
        "NeighborList.compute",
        "NeighborList.add_neighbor_list",
    ],
)
def test_the_parameters_are_vesins(name):
    ours, theirs = (
        parameters(operator.attrgetter(name)(module))
        for module in (vicinal.integrations.metatomic, vesin.metatomic)
    )
    assert ours[: len(theirs)] == theirs  # the others are those that vesin 0.7 has added


def module_in_nanometers():
    module = LennardJones("nm")
    module.request.length_unit = "nm"
    return module


@pytest.mark.parametrize(
    ("make_model", "keywords", "message"),
    [
        (atomistic_model, {"system_length_unit": "eV"}, "unit of length .* not 'eV'"),
        (atomistic_model, {"model_length_unit": "nm"}, "the model declares 'angstrom'"),
        (LennardJones, {}, "model_length_unit is required"),
        (LennardJones, {"model_length_unit": "ell"}, "model_length_unit must be .* not 'ell'"),
        (module_in_nanometers, {"model_length_unit": "bohr"}, "requests a list in 'nm'"),
        (lambda: "model.pt", {}, "must be a torch.nn.Module, not str"),
    ],
)
def test_what_cannot_be_honoured_is_refused(make_model, keywords, message):
    with pytest.raises(vicinal.InputError, match=message):
        neighbor_lists_for_model(**{"system_length_unit": "nm", "model": make_model(), **keywords})


def test_the_manuals_examples_run():
    with run_page("metatomic")["installed"]:
        assert vesin.metatomic.NeighborList is NeighborList


@pytest.mark.parametrize("full_list", [False, True])
def test_a_request_that_is_not_strict_keeps_its_pairs_while_the_atoms_stay_near(full_list):
    def within_cutoff(block):
        lengths = block.values[:, :, 0].norm(dim=1)
        return np.sort(lengths[lengths < CUTOFF].detach())

    lenient, exact = (
        NeighborList(NeighborListOptions(CUTOFF, full_list, strict), "angstrom", True, True)
        for strict in (False, True)
    )
    atoms, pairs = argon(), []
    for step in (0.0, 0.2, 1.0, None):
        if step is None:
            atoms = atoms * (1, 1, 2)
        else:
            atoms.positions[0, 0] += step
        block = lenient.compute(as_system(atoms))
        right = exact.compute(as_system(atoms))
        np.testing.assert_allclose(within_cutoff(block), within_cutoff(right), 1e-13)
        assert len(block.values) > len(right.values)
        pairs.append(block.samples.values)
    assert torch.equal(pairs[0], pairs[1]) and not torch.equal(pairs[1], pairs[2])
