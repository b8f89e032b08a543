"""Searching a library and mapping poses, on one core, with molecules that come with RDKit."""

import csv
import itertools
import statistics
from pathlib import Path

import numpy as np
from rdkit import Chem, RDConfig
from rdkit.Chem import rdFMCS, rdRascalMCES

import vicinal
from vicinal import mcs
from vicinal.integrations.rdkit import FindMCS

from .substructures import CONTRIB, bundled, timed
from .timing import milliseconds, print_table

LEAST, TOP, QUERIES, RASCAL_QUERIES = 0.7, 10, 21, 5
AS_IN_LOMAP = {"atoms": "any", "bonds": "any", "ring_matches_ring": True, "complete_rings": True}


def screening_library():
    """10,000 compounds of the Walter and Eliza Hall Institute."""
    with Path(RDConfig.RDDataDir, "Pains/test_data/wehi_mols.csv").open(encoding="utf-8") as file:
        return [Chem.MolFromSmiles(row[0]) for row in csv.reader(file)]


def report_thresholds(libraries):
    rows = []
    for name, molecules in libraries.items():
        whole, table = timed(lambda m=molecules: mcs.pairwise(m), 3)
        screened, hits = timed(lambda m=molecules: mcs.pairwise(m, min_similarity=LEAST))
        if not np.array_equal(hits.pairs, table.pairs[table.similarity >= LEAST]):
            raise SystemExit(f"the hits among {name} are not those of the whole table")
        times = map(milliseconds, (whole, screened))
        rows.append([name, f"{len(table):,}", f"{len(hits):,}", *times, f"{whole / screened:.0f}×"])
    print_table([f"`min_similarity={LEAST}`", "pairs", "hits", "all, ms", "hits, ms", "gain"], rows)


def report_top(library, query_sets):
    """RASCAL finds fragments that need not be connected, above its default similarity of 0.7."""
    graphs, rows = list(map(mcs.Graph.from_rdkit, library)), []
    for name, queries in query_sets.items():
        ours, whole = [], []
        for query in map(mcs.Graph.from_rdkit, queries):
            seconds, hits = timed(lambda q=query: mcs.pairwise([q], graphs, top_k=TOP), 3)
            ours.append(seconds)
            seconds, table = timed(lambda q=query: mcs.pairwise([q], graphs), 1)
            whole.append(seconds)
            if (
                hits.pairs[:, 1].tolist()
                != np.argsort(-table.similarity, stable=True)[:TOP].tolist()
            ):
                raise SystemExit(f"the top {TOP} are not those of the whole table")
        rascal = [
            timed(lambda q=query: [rdRascalMCES.FindMCES(q, each) for each in library], 1)[0]
            for query in queries[:RASCAL_QUERIES]
        ]
        medians = [statistics.median(each) for each in (ours, whole, rascal)]
        rows.append([name, *map(milliseconds, (medians[0], max(ours), *medians[1:]))])
    header = f"ms for the top {TOP} of {len(library):,}", "median", "slowest", "all pairs", "RASCAL"
    print_table(header, rows)


def rmsd(pair, common):
    first, second = (
        m.GetConformer().GetPositions()[k] for m, k in zip(pair, common.atom_map, strict=True)
    )
    return np.sqrt(((first - second) ** 2).sum(axis=1).mean())


def report_poses():
    rows = []
    for hydrogens, (name, rules) in itertools.product(
        (False, True), {"default rules": {}, "Lomap's rules": AS_IN_LOMAP}.items()
    ):
        path = CONTRIB / "FreeWilson/data/cmet_ligands.sdf"
        ligands = list(Chem.SDMolSupplier(path, removeHs=not hydrogens))
        times, gains = [], []
        for pair in itertools.combinations(ligands, 2):
            (plain, first), (closest, best) = (
                timed(lambda p=pair, t=tie_break, r=rules: mcs.find(p, tie_break=t, **r))
                for tie_break in (None, "rmsd")
            )
            if best.num_bonds != first.num_bonds or rmsd(pair, best) > rmsd(pair, first) + 1e-6:
                raise SystemExit("the closest map is smaller, or not the closest")
            times.append((plain, closest))
            gains.append(rmsd(pair, first) - rmsd(pair, best))
        ratios = np.divide(*np.transpose(times)[::-1])
        figures = (f"{each:.2f}×" for each in (np.median(ratios), ratios.max()))
        better = f"{np.mean(np.greater(gains, 0.3)):.0%}"
        medians = map(milliseconds, np.median(times, axis=0))
        rows.append([name + ", hydrogens" * hydrogens, *medians, *figures, better])
    header = "plain, ms", "`rmsd`, ms", "median", "worst", "closer by 0.3 Å"
    print_table([f"{len(times)} pairs of c-Met ligands", *header], rows)


def report_adapter(molecules):
    lomap = {
        "atomCompare": rdFMCS.AtomCompare.CompareAny,
        "bondCompare": rdFMCS.BondCompare.CompareAny,
    }
    lomap |= {"ringMatchesRingOnly": True, "completeRingsOnly": True}
    strict = {"completeRingsOnly": True, "ringCompare": rdFMCS.RingCompare.StrictRingFusion}
    random, rows = np.random.default_rng(0), []
    pairs = [list(random.choice(molecules, 2, False)) for _ in range(100)]
    for name, keywords in {"defaults": {}, "Lomap's": lomap, "strict fusion": strict}.items():
        FindMCS(pairs[0], **keywords)
        ours, theirs = (
            np.array([timed(lambda p=p: find(p, timeout=5, **keywords), 1)[0] for p in pairs])  # noqa: B023
            for find in (FindMCS, rdFMCS.FindMCS)
        )
        gains = (f"{gain:.1f}×" for gain in (theirs.sum() / ours.sum(), np.median(theirs / ours)))
        rows.append([name, milliseconds(ours.mean()), milliseconds(theirs.mean()), *gains])
    print_table(["`FindMCS`, ms per pair", "adapter", "RDKit", "gain", "median gain"], rows)


def report() -> None:
    vicinal.set_num_threads(1)
    sets, library = bundled(), screening_library()
    inhibitors = [m for name in ("EGFR", "CDK2", "c-Met") for m in sets[name]]
    mcs.pairwise(["C" * 2, "C" * 70] * 2, top_k=1)  # loads the kernels
    report_thresholds({"screening compounds": library[:1000], "kinase inhibitors": inhibitors})
    queries = {"queries from the library": library, "kinase inhibitors as queries": inhibitors}
    report_top(library, {name: m[:: len(m) // QUERIES][:QUERIES] for name, m in queries.items()})
    report_poses()
    report_adapter(inhibitors)
    vicinal.set_num_threads(None)
