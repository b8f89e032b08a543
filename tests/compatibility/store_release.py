"""Save one of everything that a user can save, with the vicinal that is importable.

    PYTHONPATH=RELEASE/src python -m tests.compatibility.store_release tests/data/released-COMMIT

It needs the packages of the dev extra, PyTorch Geometric and metatomic. Each object is stored with
the call that made it, so the tests check any such folder, and this file may change freely.
"""

import contextlib
import copyreg
import gzip
import inspect
import io
import json
import pickle
import sys
from pathlib import Path

import ase.io
import jax.numpy as jnp
import numpy as np
import torch

import vicinal
from tests.compatibility import public_names
from tests.compatibility.releases import attributes
from tests.compatibility.user_code import plain_soft, plain_spring, soft, spring
from vicinal import datasets, mcs, potentials
from vicinal.integrations.alchemi.torch import NeighborOverflowError

FORMAT_VERSION = 1
RANDOM = np.random.default_rng(0)
CELL = np.array([[5.0, 0.0, 0.0], [0.75, 5.25, 0.0], [-0.5, 1.0, 7.5]])
SITES = (np.indices((2, 2, 3)).reshape(3, -1).T / [2, 2, 3]) @ CELL
POSITIONS = SITES + RANDOM.uniform(-0.5, 0.5, SITES.shape)
POSITIONS[3] += CELL[0] - 2 * CELL[2]
TYPES = np.array([8, 1, 1] * 4)
CHARGES = RANDOM.uniform(-1.0, 1.0, (12, 1))

ONE = {"positions": POSITIONS, "cutoff": 3.0, "cell": CELL}
BATCH = ONE | {"cell": np.stack([CELL, 1.05 * CELL]), "batch_ptr": np.array([0, 7, 12])}
MIXED = ONE | {"cell": BATCH["cell"], "batch_idx": np.array([0, 1, 1, 0] * 3), "num_systems": 2}
MIXED["pbc"] = np.array([[True, True, True], [True, False, True]])
FLOATS = {"vectors": True, "distances": True}
RADII = vicinal.Radii(RANDOM.uniform(1.2, 1.7, 12))
BY_TYPE = vicinal.TypeCutoffs(TYPES, {(1, 8): 3.2, (1, 1): 2.6}, default=2.9)
BY_SYMBOL = vicinal.TypeCutoffs(list("OHH" * 4), {("O", "H"): 3.2})
EXCLUDE = np.array([[0, 1], [4, 7]])
LENNARD_JONES = {"params": RANDOM.uniform([0.5, 1.5], [1.0, 2.0], (12, 2))}
SMILES = ["Cc1ccccc1O", "Oc1ccccc1CC", "C1CCCCC1N", "C[C@H](N)C(=O)[O-]"]


def converted(call, convert):
    return {n: convert(v) if isinstance(v, np.ndarray) else v for n, v in call.items()}


def searches():
    calls = {
        "plain": ONE,
        "batch_idx": MIXED | {"half": True},
        "targets": BATCH | {"targets": np.array([9, 2, 5])},
        "floats": ONE | FLOATS | {"positions": POSITIONS.astype(np.float32), "sort": True},
        "pair_fn": BATCH | {"pair_fn": spring, "params": CHARGES},
    }
    for name, call in calls.items():
        yield f"list-{name}", vicinal.neighbor_list, call
        yield f"matrix-{name}", vicinal.neighbor_matrix, call
    yield "list-capacity", vicinal.neighbor_list, BATCH | FLOATS | {"capacity": 50}
    yield "list-segments", vicinal.neighbor_list, BATCH | {"segments": [40, 25], "distances": True}
    yield "list-torch", vicinal.neighbor_list, converted(BATCH, torch.tensor) | {"capacity": 50}
    yield "matrix-width", vicinal.neighbor_matrix, MIXED | FLOATS | {"width": 7, "fill_value": -1}
    yield "matrix-jax", vicinal.neighbor_matrix, converted(BATCH, jnp.asarray) | {"width": 7}


def verlet_lists():
    calls = {
        "pairs": ONE | {"distances": True},
        "matrix": ONE | {"layout": "matrix", "width": 10, "fill_value": -1},
        "no_layout": ONE | {"layout": None},
        "half": ONE | {"half": True, "exclude": EXCLUDE},
        "sorted": ONE | {"sort": True, "method": "cell_list"},
        "cluster_tile": ONE | {"method": "cluster_tile"},
        "batch": BATCH | {"segments": [50, 30]},
        "batch_idx": MIXED | {"targets": np.array([9, 2, 5])},
        "radii": ONE | {"cutoff": RADII},
        "types": ONE | {"cutoff": BY_TYPE},
        "no_cell": {"positions": POSITIONS, "cutoff": 3.0},
        "pair_fn": ONE | {"pair_fn": spring, "params": CHARGES, "half": True},
        "wrapped": ONE | {"pair_fn": vicinal.pair_function(plain_spring), "params": CHARGES},
        "potential": ONE | LENNARD_JONES | {"pair_fn": potentials.lennard_jones, "half": True},
        "fixed": ONE | {"skin_capacity": 200, "capacity": 100, "check": False},
        "torch": converted(BATCH, torch.tensor) | {"distances": True},
        "jax": converted(ONE, jnp.asarray) | {"skin_capacity": 200, "capacity": 100},
    }
    for name, call in calls.items():
        yield f"verlet-{name}", vicinal.verlet_list, call | {"skin": 0.5}


def other_calls():
    coulomb = potentials.damped_shifted_force(0.3, 2.0)
    morse = {"params": np.array([[0.4, 1.3, 2.4]]), "exclude": EXCLUDE}
    yield "sums-lennard_jones", potentials.lennard_jones, BATCH | LENNARD_JONES
    yield "sums-morse", potentials.morse, ONE | morse
    yield "sums-coulomb", coulomb, MIXED | {"params": CHARGES}
    yield "sums-torch", soft, converted(ONE | {"params": CHARGES}, torch.tensor)
    yield "sums-wrapped", vicinal.pair_potential(plain_soft), ONE | {"params": CHARGES}
    yield "plan-batch", vicinal.plan, BATCH
    yield "cutoff-radii", vicinal.Radii, vars(RADII)
    yield "cutoff-types", vicinal.TypeCutoffs, vars(BY_TYPE)
    yield "cutoff-symbols", vicinal.TypeCutoffs, vars(BY_SYMBOL)

    atoms = {"types": TYPES, "positions": POSITIONS, "cell": CELL}
    batch = atoms | {name: BATCH[name] for name in ("cell", "batch_ptr")}
    yield "system-one", vicinal.System, atoms
    yield "system-batch", vicinal.System, batch | {"length_unit": "bohr"}
    yield "system-torch", vicinal.System, converted(atoms, torch.tensor)
    yield "problems-overlap", vicinal.validate, batch | {"overlap": 2.3}
    yield "problems-cell", vicinal.validate, atoms | {"cell": np.full((3, 3), np.nan)}

    graph = {"elements": list("CNOCF"), "bonds": [[0, 1], [0, 2], [0, 3], [3, 4]]}
    graph |= {"orders": [1, 1, 1, 2], "charges": [0, 1, 0, 0, 0], "isotopes": [13, 0, 0, 0, 0]}
    yield "graph-all_columns", mcs.Graph, graph | {"chirality": [1, 0, 0, 0, 0]}
    yield "common-two", mcs.find, {"mols": SMILES[:2]}
    yield "common-threshold", mcs.find, {"mols": SMILES, "threshold": 0.5, "complete_rings": True}
    yield "table-all", mcs.pairwise, {"mols": SMILES}
    yield "table-others", mcs.pairwise, {"mols": SMILES[:1], "others": SMILES[1:], "bonds": "exact"}
    yield "table-seed", mcs.pairwise, {"mols": SMILES, "pairs": [[0, 1], [3, 1]], "seed": "CO"}

    yield "error-base", vicinal.VicinalError, {}
    yield "error-input", vicinal.neighbor_list, ONE | {"cutoff": -1.0}
    yield "error-capacity", vicinal.neighbor_list, BATCH | {"segments": [1, 1]}
    yield "error-alchemi", NeighborOverflowError, {"max_neighbors": 4, "num_neighbors": 9}
    yield "overflow-capacity", vicinal.neighbor_list, ONE | {"capacity": 9, "check": False}
    record = {"file": "a.smi", "frame": 2, "line": 3, "message": "no SMILES", "name": "third"}
    yield "record-bad", datasets.BadRecord, record


def adapters():
    # metatomic cannot be imported after PyTorch Geometric.
    from metatomic.torch import NeighborListOptions

    from vicinal.integrations import ase, metatomic, pyg

    calculator = {"potential": potentials.lennard_jones, "cutoff": 3.0, "exclude": EXCLUDE}
    yield "ase-calculator", ase.PairPotentialCalculator, calculator | LENNARD_JONES
    yield "pyg-transform", pyg.RadiusGraph, {"r": 3.0, "periodic": True}
    yield "pyg-module", pyg.RadiusInteractionGraph, {"cutoff": 3.0, "cell": torch.tensor(CELL)}
    request = {"options": NeighborListOptions(3.0, True, True), "length_unit": "angstrom"}
    yield "metatomic-list", metatomic.NeighborList, request


def dump(path, **content):
    path.parent.mkdir(exist_ok=True)
    pickler = pickle.Pickler(file := io.BytesIO(), protocol=4)
    # Dask's tblib would store each error with its traceback, and so with paths.
    pickler.dispatch_table = {
        kind: how for kind, how in copyreg.dispatch_table.items() if not issubclass(kind, Exception)
    }
    pickler.dump(content)
    path.with_suffix(".pickle.gz").write_bytes(packed(file.getvalue()))


def store_pickles(folder):
    for name, function, call in (*searches(), *verlet_lists(), *other_calls(), *adapters()):
        try:
            value = function(**call)
        except vicinal.VicinalError as error:
            assert name.startswith("error"), error
            value = error
        maker = {"potential": function} if isinstance(function, vicinal.PairPotential) else {}
        path = folder / "pickles" / name
        dump(path, value=value, call=call, attributes=attributes(value), **maker)


class Search(torch.nn.Module):
    def forward(self, positions, cell):
        return vicinal.neighbor_list(positions, 3.0, cell, vectors=True, distances=True)


class Matrix(torch.nn.Module):
    """With each kind of argument that a call encodes in a way of its own."""

    def forward(self, positions, cell):
        by_type = vicinal.TypeCutoffs(TYPES, {(1, 8): 3.2, (1, 1): 2.6}, 2.9)
        plan = vicinal.plan(POSITIONS, 3.0, CELL, method="cell_list")
        return (
            vicinal.neighbor_matrix(positions, 3.0, cell, width=12, fill_value=-1, distances=True),
            vicinal.neighbor_matrix(positions, RADII, cell, method=plan),
            vicinal.neighbor_matrix(positions, by_type, cell, [True, False, True]),
            *vicinal.neighbor_matrix(positions, (2.5, 3.5), cell, half=True),
        )


class Out(torch.nn.Module):
    def forward(self, positions, cell, batch_ptr, pairs, matrix, rebuild):
        call = {"batch_ptr": batch_ptr, "rebuild": rebuild}
        return (
            vicinal.neighbor_list(positions, 3.0, cell, out=pairs, **call),
            vicinal.neighbor_matrix(positions, 3.0, cell, out=matrix, **call),
        )


class Sums(torch.nn.Module):
    def __init__(self, potential):
        super().__init__()
        self.potential = potential

    def forward(self, positions, cell, params):
        return self.potential(positions, 3.0, cell, params=params)


class Update(torch.nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.inplace = inplace

    def forward(self, verlet, positions, cell):
        return verlet.update(positions, cell, inplace=self.inplace)


class SumsOverVerlet(torch.nn.Module):
    def forward(self, verlet, positions, cell, params):
        verlet = verlet.update(positions, cell)
        return verlet, potentials.lennard_jones(verlet, params=params)


def store_programs(folder):
    def save(name, module, inputs, shapes=None, **notes):
        dump(folder / "programs" / name, inputs=inputs, **notes)
        program, file = torch.export.export(module, inputs, dynamic_shapes=shapes), io.BytesIO()
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds paths
        torch.export.save(program, file)
        (folder / "programs" / f"{name}.pt2.gz").write_bytes(packed(file.getvalue()))

    one, batch = converted(ONE, torch.tensor), converted(BATCH, torch.tensor)
    point = one["positions"], one["cell"]
    save("search", Search(), point, ({0: torch.export.Dim("atoms")}, None))
    save("matrix", Matrix(), point, radii=RADII, by_type=BY_TYPE)
    outs = (
        vicinal.neighbor_list(**batch, segments=[50, 30]),
        vicinal.neighbor_matrix(**batch, width=10),
    )
    arrays = batch["positions"], batch["cell"], batch["batch_ptr"]
    save("out", Out(), (*arrays, *outs, torch.tensor([True, True])))

    params = torch.tensor(LENNARD_JONES["params"])
    for name, potential, table in (
        ("lennard_jones", potentials.lennard_jones, params),
        ("morse", potentials.morse, torch.tensor([[0.4, 1.3, 2.4]], dtype=torch.float64)),
        ("coulomb", potentials.damped_shifted_force(0.3, 2.0), torch.tensor(CHARGES)),
        ("soft", soft, torch.tensor(CHARGES)),
    ):
        save(f"sums-{name}", Sums(potential), (*point, table), potential=potential)

    fixed = one | {"skin": 0.5, "skin_capacity": 200}
    listed = fixed | {"capacity": 100, "distances": True}
    for name, module, call, more in (
        ("update-new", Update(False), listed, ()),
        ("update-inplace", Update(True), listed | {"check": False}, ()),
        ("verlet_sums", SumsOverVerlet(), fixed | {"layout": None}, (params,)),
    ):
        save(name, module, (vicinal.verlet_list(**call), *point, *more), call=call)


def packed(content):
    return gzip.compress(content, mtime=0)


def frame(positions, padding=0):
    text = io.StringIO()
    ase.io.write(text, ase.Atoms(TYPES, positions, cell=CELL, pbc=True), format="extxyz")
    return text.getvalue().removesuffix("\n") + " " * padding + "\n"


def store_datasets(folder):
    """From within the folder, as a manifest names the inputs as they were given."""
    sound, close = frame(POSITIONS), frame(np.vstack([POSITIONS[1] + 0.1, POSITIONS[1:]]))
    broken = sound.replace("\nO ", "\n?? ", 1)
    Path("short.extxyz").write_text(sound + close + broken)
    # The padding fills a shard, and the broken frame then stops a job within the second.
    long = frame(POSITIONS, padding=2**21) + close + broken
    Path("long.extxyz.gz").write_bytes(packed(long.encode()))
    lines = [f"{smiles} molecule{k}\n" for k, smiles in enumerate([*SMILES, "C1C("])]
    Path("molecules.smi").write_text("".join(lines))

    jobs = {
        "neighbors": ("neighbors", "short.extxyz", {"cutoff": 3.0} | FLOATS),
        "validate": ("validate", "short.extxyz", {}),
        "pairwise": ("pairwise", "molecules.smi", {"smarts": True, "complete_rings": True}),
        "neighbors-unfinished": ("neighbors", "long.extxyz.gz", {"cutoff": 3.0, "half": True}),
        "validate-unfinished": ("validate", "long.extxyz.gz", {"overlap": 2.3}),
        "pairwise-unfinished": ("pairwise", "molecules.smi", {}),
    }
    for name, (kind, file, options) in jobs.items():
        finishes = not name.endswith("unfinished")
        with contextlib.suppress(*[] if finishes else [vicinal.InputError]):
            getattr(datasets, kind)(file, f"{name}.parquet", skip_invalid=finishes, **options)
    write_json(Path("jobs.json"), jobs=jobs)
    dataset = datasets.load("neighbors.parquet")
    dump(folder / "pickles/dataset-neighbors", value=dataset, attributes=attributes(dataset))


def hidden_keywords():
    """Those behind `**options`, with their defaults. No signature has them, so they are listed."""
    from vicinal.integrations.alchemi import jax, torch

    def defaults(*functions):
        parameters = [p for f in functions for p in inspect.signature(f).parameters.values()]
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    def only(names):
        return {name: listing[name] for name in names.split()}

    listing = defaults(vicinal.neighbor_list, vicinal.neighbor_matrix)
    choice = only("half self_pairs sort targets exclude nearest tie_tolerance vectors distances")
    batching = only("batch_ptr batch_idx num_systems method")
    search = choice | batching | only("pair_fn params")
    rules = {"atoms": "elements", "bonds": "order", "maximize": "bonds", "seed": None}
    rules |= {f"match_{what}": False for what in ("valence", "charge", "isotope", "chirality")}
    rules |= {"ring_matches_ring": False, "complete_rings": False}
    found = {
        "vicinal.neighbor_matrix": search,
        "vicinal.iter_neighbor_list": search,
        "vicinal.verlet_list": search,
        "vicinal.plan": search | only("capacity segments width fill_value out rebuild check"),
        "vicinal.PairPotential.__call__": batching | only("exclude check half sort"),
        "vicinal.mcs.find": rules,
        "vicinal.mcs.pairwise": rules,
        "vicinal.datasets.pairwise": rules,
        "vicinal.datasets.neighbors": choice
        | only("method")
        | {"radii": None, "pair_cutoffs": None},
    }
    for module in (jax, torch):
        functions = [getattr(module, name) for name in module.__all__ if name.endswith("_list")]
        own = inspect.signature(module.neighbor_list).parameters
        others = {name for f in functions for name in inspect.signature(f).parameters} - set(own)
        found[f"{module.__name__}.neighbor_list"] = dict.fromkeys(sorted(others))
    return found


def write_json(path, **content):
    path.write_text(json.dumps({"format_version": FORMAT_VERSION} | content, indent=1) + "\n")


def main(folder):
    (folder / "datasets").mkdir(parents=True)
    (folder / ".gitattributes").write_text("# A dataset holds the hashes of its inputs.\n* -text\n")
    python = "{}.{}".format(*sys.version_info)
    write_json(folder / "versions.json", python=python, torch=torch.__version__)
    write_json(
        folder / "names.json",
        modules={module: public_names.names_in(module) for module in public_names.modules()},
        hidden_keywords=hidden_keywords(),
        commands=public_names.commands(),
    )
    store_pickles(folder)
    store_programs(folder)
    with contextlib.chdir(folder / "datasets"):
        store_datasets(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
