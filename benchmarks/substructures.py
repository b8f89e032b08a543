"""Maximum common substructures beside RDKit's `FindMCS`, from its molecules to sizes and maps.

`PAIRS` may name a tab-separated file with the columns kind, smiles_a, smiles_b and bonds. By
default the pairs are drawn from molecules that come with RDKit.
"""

import csv
import itertools
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
from rdkit import Chem, DataStructs, RDConfig
from rdkit.Chem import rdFingerprintGenerator, rdFMCS

import vicinal
from vicinal import mcs

from .timing import milliseconds, print_table

RDKIT_TIMEOUT, HARD_TIMEOUT = 10, 2  # seconds; a pair that RDKit gives up counts as that long
ROUNDS, BLOCK, LIBRARY, SAMPLE, SERIES = 5, 30, 300, 1000, 50
CONTRIB = Path(RDConfig.RDContribDir)


def _from_sdf(path):
    return [Chem.MolFromSmiles(Chem.MolToSmiles(m)) for m in Chem.SDMolSupplier(CONTRIB / path)]


def bundled():
    """Inhibitors of EGFR, of CDK2 and of c-Met, and one series from ChEMBL."""
    lines = (CONTRIB / "FreeWilson/data/CHEMBL2321810.smi").read_text().splitlines()
    return {
        "EGFR": _from_sdf("PBF/testData/egfr.sdf"),
        "CDK2": _from_sdf("Fastcluster/testdata/cdk2.sdf"),
        "c-Met": _from_sdf("FreeWilson/data/cmet_ligands.sdf"),
        "CHEMBL2321810": [Chem.MolFromSmiles(line.split()[0]) for line in lines],
    }


def nearest(molecules, centre, count):
    prints = rdFingerprintGenerator.GetMorganGenerator().GetFingerprints(molecules)
    order = np.argsort(DataStructs.BulkTanimotoSimilarity(prints[centre], prints), stable=True)
    return [molecules[k] for k in order[::-1][:count]]


def default_pairs(sets):
    random = np.random.default_rng(0)
    pool = [m for each in sets.values() for m in random.permutation(each)[:150]]
    hard = json.loads((Path(__file__).parents[1] / "tests/data/mcs_hard.json").read_text())[:3]
    return {
        "random": [(list(random.choice(pool, 2, False)), None) for _ in range(300)],
        "similar": [(nearest(pool, k, 4)[::3], None) for k in random.integers(len(pool), size=300)],
        "hard": [(list(map(Chem.MolFromSmiles, case["smiles"])), case["bonds"]) for case in hard],
    }


def read_pairs(path):
    kinds = {}
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            molecules = [Chem.MolFromSmiles(row[name]) for name in ("smiles_a", "smiles_b")]
            kinds.setdefault(row["kind"], []).append((molecules, int(row["bonds"])))
    return kinds


def timed(call, rounds=ROUNDS):
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def with_rdkit(sets, sizes, timeout=RDKIT_TIMEOUT):
    """Its seconds for each set, and how many it gave up. It must not beat vicinal's sizes."""
    seconds, given_up = [], 0
    for molecules, size in zip(sets, sizes, strict=True):
        taken, result = timed(lambda m=molecules: rdFMCS.FindMCS(m, timeout=timeout), 1)
        seconds.append(taken)
        given_up += result.canceled
        if result.numBonds > size or (result.numBonds < size and not result.canceled):
            smiles = " ".join(map(Chem.MolToSmiles, molecules))
            raise SystemExit(f"RDKit finds {result.numBonds} bonds, not {size}, in {smiles}")
    return seconds, given_up


def time_block(kind, cases):
    """Each pair's seconds with both methods and with RDKit, and how many RDKit gave up."""
    sets, times = [molecules for molecules, _ in cases], []
    for method in ("mapping", "grow"):
        runs = [[timed(lambda m=m: mcs.find(m, method=method), 1) for m in sets] for _ in range(3)]  # noqa: B023
        times.append(np.median([[seconds for seconds, _ in run] for run in runs], axis=0))
        sizes = [common.num_bonds for _, common in runs[0]]
        if any(size != (bonds or size) for size, (_, bonds) in zip(sizes, cases, strict=True)):
            raise SystemExit(f"{method} gives a wrong size for one of the {kind} pairs")
    theirs, given_up = with_rdkit(sets, sizes, HARD_TIMEOUT if kind == "hard" else RDKIT_TIMEOUT)
    return [*times, theirs], given_up


def pair_row(kind, cases):
    """The contenders take turns, so that a change in the host's load meets them alike."""
    blocks = [time_block(kind, cases[k : k + BLOCK]) for k in range(0, len(cases), BLOCK)]
    ours, grown, theirs = np.concatenate([times for times, _ in blocks], axis=1)
    figures = map(milliseconds, (ours.mean(), ours.max(), grown.mean(), theirs.mean()))
    gains = (f"{gain:.0f}×" for gain in (theirs.sum() / ours.sum(), np.median(theirs / ours)))
    return [kind, len(cases), *figures, sum(given_up for _, given_up in blocks), *gains]


def report_library(molecules):
    """RDKit would need many minutes for all pairs, so its rate is that of a random sample."""
    seconds = {1: [], 2: []}
    for _, threads in itertools.product(range(3), seconds):
        vicinal.set_num_threads(threads)
        taken, table = timed(lambda: mcs.pairwise(molecules), 1)
        seconds[threads].append(taken)
    vicinal.set_num_threads(1)
    one, two = (len(table) / statistics.median(each) for each in seconds.values())
    sample = np.random.default_rng(0).choice(len(table), SAMPLE, replace=False)
    sets = [[molecules[i], molecules[j]] for i, j in table.pairs[sample]]
    theirs = SAMPLE / sum(with_rdkit(sets, table.num_bonds[sample])[0])
    print_table(
        ["pairs per second", "one thread", "RDKit", "gain", "two threads", "over one"],
        [
            [
                f"all {len(table):,} of {len(molecules)} molecules",
                *(f"{rate:,.0f}" for rate in (one, theirs)),
                *(f"{one / theirs:.0f}×", f"{two:,.0f}", f"{two / one:.2f}×"),
            ]
        ],
    )


def report_series(series):
    rows = []
    for name, molecules in series.items():
        ours, common = timed(lambda m=molecules: mcs.find(m))
        theirs = statistics.median(with_rdkit([molecules] * 3, [common.num_bonds] * 3)[0])
        rows.append((name, common.num_bonds, ours, theirs))
    rows.append(("all", "", *np.sum([row[2:] for row in rows], axis=0)))
    print_table(
        [f"ms for a series of {SERIES}", "bonds", "vicinal", "RDKit", "gain"],
        [[*row[:2], *map(milliseconds, row[2:]), f"{row[3] / row[2]:.0f}×"] for row in rows],
    )


def report() -> None:
    vicinal.set_num_threads(1)
    sets, path = bundled(), os.environ.get("PAIRS")
    kinds = read_pairs(path) if path else default_pairs(sets)
    for method, size in itertools.product(("mapping", "grow"), (2, 70)):  # loads the kernels
        mcs.find(["C" * size] * 2, method=method)
    header = (
        "pairs",
        "mean",
        "slowest",
        "mean of `grow`",
        "RDKit",
        "given up",
        "gain",
        "median gain",
    )
    print_table(["ms per pair", *header], itertools.starmap(pair_row, kinds.items()))
    report_library([molecules[0] for molecules, _ in kinds["random"]][:LIBRARY])
    series = {
        f"{name}, near number {centre}": nearest(sets[name], centre, SERIES)
        for name in ("EGFR", "CHEMBL2321810")
        for centre in (0, 150, 300)
    }
    report_series(series)
    vicinal.set_num_threads(None)
