"""The calls that most users make: with vectors or distances, and for the nearest neighbors.

`python -m benchmarks.measures SEED` repeats the tables on other random systems.
"""

import statistics
import sys

import numpy as np

from vicinal._runtime import pool

from . import contenders, linkcell_process, workloads
from .linkcell_process import Linkcell
from .peers import SMALL
from .timing import fingerprint, in_fresh_process, milliseconds, print_table, time_side_by_side

PERIODIC = ("liquid-3k", "liquid-100k", "triclinic-20k", "long-range", *workloads.ORDERED)
PEERS = ("vesin", "matscipy", "nvalchemi", "linkcell")
_KEPT_BYTES = 2**30


def keeping(call, result_bytes: int):
    """Keep each result, as a data loader does, so that all memory is new.

    Now and then all are dropped, in a call that the median leaves out.
    """
    kept = []

    def keep():
        if len(kept) * result_bytes > _KEPT_BYTES:
            kept.clear()
            pool.free_idle_blocks()
        kept.append(call())

    return keep


def with_vectors(name: str, seed: int) -> dict:
    structures, cutoff = workloads.build(name, seed)
    calls = {
        "vectors": contenders.with_vicinal(structures, cutoff, vectors=True),
        "distances": contenders.with_vicinal(structures, cutoff, distances=True),
        "vesin": contenders.with_vesin(structures, cutoff, quantities="ijSD"),
        "matscipy": contenders.with_matscipy(structures, cutoff, quantities="ijSD"),
        "nvalchemi": contenders.with_nvalchemi(structures, cutoff),
    }
    found = {who: fingerprint(*contenders.joined(calls[who](), structures)) for who in calls}
    if linkcell_process.serves(structures):
        calls["linkcell"] = Linkcell(name, seed)
        found["linkcell"] = calls["linkcell"].fingerprint
    ours, theirs = ([part[3] for part in calls[who]()] for who in ("vectors", "vesin"))
    squares = [sum(np.square(part).sum() for part in each) for each in (ours, theirs)]
    if not (found["vectors"] == found["distances"] == found["vesin"] and np.isclose(*squares)):
        raise SystemExit(f"{name}: vicinal and vesin disagree: {found}, {squares}")
    differs = [who for who in found if found[who] != found["vectors"]]
    return {"differs": differs, "seconds": time_side_by_side(calls)}


def with_results_kept(name: str, seed: int) -> dict:
    structures, cutoff = workloads.build(name, seed)
    ours = contenders.with_vicinal(structures, cutoff, vectors=True)
    theirs = contenders.with_vesin(structures, cutoff, quantities="ijSD")
    size = sum(array.nbytes for array in ours()[0])
    return time_side_by_side({"vicinal": keeping(ours, size), "vesin": keeping(theirs, size)}, 5)


def with_nearest(name: str, seed: int, k: int) -> dict:
    (structure,), _ = workloads.build(name, seed)
    ours = contenders.with_vicinal([structure], np.inf, nearest=k, distances=True)
    theirs, ((i, j, *_),) = Linkcell(name, seed, k), ours()
    if fingerprint(i, j, np.empty((len(i), 0))) != theirs.fingerprint:
        raise SystemExit(f"{name}: vicinal and linkcell disagree on the {k} nearest")
    return time_side_by_side({"vicinal": ours, "linkcell": theirs})


def _summary(what: str, gains: dict) -> None:
    ratios = [gain for name, gain in gains.items() if name not in (*SMALL, *workloads.ORDERED)]
    mean = statistics.geometric_mean(ratios)
    print(f"\n{what}, on the random workloads: least {min(ratios):.2f}×, mean {mean:.2f}×.")


def report(seed: int = 0) -> None:
    names = [*workloads.WORKLOADS, *workloads.ORDERED]
    found = {name: in_fresh_process(__spec__.name, "with_vectors", name, seed) for name in names}
    seconds = {name: each["seconds"] for name, each in found.items()}
    over_vesin = {name: each["vesin"] / each["vectors"] for name, each in seconds.items()}
    over_all = {
        name: min(each.get(peer, np.inf) for peer in PEERS) / each["vectors"]
        for name, each in seconds.items()
    }

    def vectors_row(name):
        times = [
            milliseconds(seconds[name][who]) + "†" * (who in found[name]["differs"])
            if who in seconds[name]
            else ""
            for who in ("vectors", *PEERS)
        ]
        return [name, *times, f"{over_vesin[name]:.1f}×", f"{over_all[name]:.2f}×"]

    header = "ms per call", "vicinal", *PEERS, "over vesin", "over the fastest"
    print_table(header, map(vectors_row, names))
    _summary("Over vesin", over_vesin)
    _summary("Over the fastest", over_all)

    gains = {"distances": {}, "4 nearest": {}, "12 nearest": {}}

    def linkcell_row(name):
        pairs = [(seconds[name]["distances"], seconds[name]["linkcell"])]
        for k in (4, 12):
            pairs.append(in_fresh_process(__spec__.name, "with_nearest", name, seed, k).values())
        cells = [name]
        for column, (ours, theirs) in zip(gains.values(), pairs, strict=True):
            column[name] = theirs / ours
            cells += [milliseconds(ours), f"{milliseconds(theirs)} ({theirs / ours:.2f}×)"]
        return cells

    header = ["ms per call", *(cell for what in gains for cell in (what, "linkcell"))]
    print_table(header, map(linkcell_row, PERIODIC))
    for what, column in gains.items():
        _summary(f"Over linkcell, {what}", column)

    def kept_row(name):
        ours, theirs = in_fresh_process(__spec__.name, "with_results_kept", name, seed).values()
        times = map(milliseconds, (seconds[name]["vectors"], ours, theirs))
        return [name, *times, f"{theirs / ours:.1f}×"]

    header = "ms per call", "results dropped", "results kept", "vesin, kept", "gain"
    print_table(header, (kept_row(name) for name in workloads.WORKLOADS if name not in SMALL))


if __name__ == "__main__":
    report(int(sys.argv[1]))
