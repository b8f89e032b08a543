"""Every name, parameter and flag of a release is still there. More may have joined them."""

import ast
import importlib
import itertools
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import pytest

import vicinal
from tests.compatibility import public_names
from tests.compatibility.releases import RELEASES, assert_holds, attributes, for_each, read_json

MODULES = sorted({m for folder in RELEASES for m in read_json(folder / "names.json")["modules"]})
POSITIONS, CELL = np.random.default_rng(0).uniform(0, 5, (9, 3)), 5.0 * np.eye(3)
# Each rule changes the answer for some pair of these, so a changed default shows.
SMILES = ["Cc1ccccc1O", "CC1CCCCC1S", "CCCC=CC", "C[C@H](N)C(=O)[O-]", "[13CH3][C@@H](N)C(=O)O"]
SMILES += ["CS(C)=O", "CSC", "C12C3C1C23OCCCCCC", "C12C3C1C23SCCCCCC"]


def parsed(parameters):
    """The kind and the default, or `None` for none, of each name."""
    return {
        name: (kind, default[0] if default else None)
        for name, kind, *default in (each.split(" ", 2) for each in parameters)
    }


def positional(parameters):
    return [name for name, (kind, _) in parameters.items() if "POSITIONAL" in kind]


def sample_call(function):
    """A small call of a function that takes `**options`, which gives plain data."""
    search, potential = (POSITIONS, 3.0, CELL), vicinal.potentials.lennard_jones
    ase.io.write("atoms.extxyz", ase.Atoms("H9", POSITIONS, cell=CELL, pbc=True))
    Path("molecules.smi").write_text("\n".join(SMILES))

    def job(write, file, *more):
        return lambda **options: list(write(file, tempfile.mkdtemp(dir="."), *more, **options))

    def alchemi(**options):
        module, _, name = function.rpartition(".")
        convert = importlib.import_module("torch" if "torch" in module else "jax.numpy").asarray
        return getattr(importlib.import_module(module), name)(convert(POSITIONS), 3.0, **options)

    calls = {
        "neighbor_list": lambda **options: vicinal.neighbor_list(*search, **options),
        "neighbor_matrix": lambda **options: vicinal.neighbor_matrix(*search, **options),
        "iter_neighbor_list": lambda **options: [*vicinal.iter_neighbor_list(*search, **options)],
        "plan": lambda **options: vicinal.plan(*search, **options).methods,
        "verlet_list": lambda **options: vicinal.verlet_list(*search, **{"skin": 0.5} | options),
        "PairPotential.__call__": lambda **options: potential(
            *search, **{"params": [[1.0, 1.0]]} | options
        ),
        "mcs.find": lambda **options: [
            vicinal.mcs.find(pair, **options).num_atoms
            for pair in itertools.combinations(SMILES, 2)
        ],
        "mcs.pairwise": lambda **options: vicinal.mcs.pairwise(SMILES, **options),
        "datasets.neighbors": job(vicinal.datasets.neighbors, "atoms.extxyz", 3.0),
        "datasets.validate": job(vicinal.datasets.validate, "atoms.extxyz"),
        "datasets.pairwise": job(vicinal.datasets.pairwise, "molecules.smi"),
        "integrations.alchemi.jax.neighbor_list": alchemi,
        "integrations.alchemi.torch.neighbor_list": alchemi,
    }
    call = calls.get(function.removeprefix("vicinal."))
    assert call, f"{function} now has keywords behind **options; give it a call here"
    return lambda **options: attributes(call(**options))


def assert_takes(function, defaults):
    """Passing the old defaults changes nothing, whereas a made-up keyword is refused."""
    call = sample_call(function)
    assert_holds(call(**defaults), call(), function)
    with pytest.raises(TypeError):
        call(no_such_keyword=1)


def assert_compatible(function, old, new, hidden):
    old, new = parsed(old), parsed(new)
    assert positional(new)[: len(positional(old))] == positional(old), function
    if not hidden and any(kind == "VAR_KEYWORD" for kind, _ in old.values()):
        assert any(kind == "VAR_KEYWORD" for kind, _ in new.values()), function
    old = {name: each for name, each in old.items() if each[0] != "VAR_KEYWORD"}
    old |= {name: ("KEYWORD_ONLY", repr(default)) for name, default in hidden.items()}

    for name, (kind, default) in new.items():
        if name not in old:
            assert default is not None or kind.startswith("VAR"), f"{function} now needs {name}"
            continue
        assert kind in (old[name][0], "POSITIONAL_OR_KEYWORD"), f"{function}: {name} is {kind}"
        assert old[name][1] in (None, default), f"{function}: {name} now defaults to {default}"
    if unnamed := {name: old[name][1] for name in old if name not in new}:
        assert any(kind == "VAR_KEYWORD" for kind, _ in new.values()), f"{function} lost {unnamed}"
        assert_takes(function, {n: ast.literal_eval(d) for n, d in unnamed.items() if d})


@for_each("names.json")
@pytest.mark.parametrize("module", MODULES)
def test_names_and_parameters(path, module, tmp_path, monkeypatch):
    if module in public_names.READ_FROM_SOURCE:
        pytest.importorskip("griffe")
    monkeypatch.chdir(tmp_path)
    stored, found = read_json(path), public_names.names_in(module)
    for name, parameters in stored["modules"].get(module, {}).items():
        function = f"{module}.{name}"
        assert name in found, f"{function} is gone"
        if parameters is not None:
            assert found[name] is not None, f"{function} is no function any more"
            hidden = stored["hidden_keywords"].get(function, {})
            assert_compatible(function, parameters, found[name], hidden)


@for_each("names.json")
def test_commands_and_flags(path):
    found = public_names.commands()
    for command, flags in read_json(path)["commands"].items():
        assert {flag: found[command].get(flag) for flag in flags} == flags
        added = [found[command][flag] for flag in found[command].keys() - flags.keys()]
        assert not any(text.endswith("required") for text in added), command
