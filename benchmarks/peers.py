"""The ten workloads beside every peer, and beside the time that just writing the result takes."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import vicinal

from . import contenders, workloads
from .timing import fingerprint, in_fresh_process, milliseconds, print_table, time_side_by_side

FULL_PEERS = {
    "vesin": contenders.with_vesin,
    "matscipy": contenders.with_matscipy,
    "nvalchemi": contenders.with_nvalchemi,
}
SMALL = ("molecule", "crystal")


def write_floor(pairs: int):
    """Fill memory of the result's size that is already mapped, on as many threads as help."""
    memory, threads = np.ones(5 * pairs, np.int32), vicinal.get_num_threads()
    if pairs < 500_000 or threads == 1:
        return lambda: memory.fill(7)
    pool, parts = ThreadPoolExecutor(threads), np.array_split(memory, threads)
    return lambda: list(pool.map(lambda part: part.fill(7), parts))


def on_one_thread(call):
    def alone():
        vicinal.set_num_threads(1)
        call()
        vicinal.set_num_threads(None)

    return alone


def measure(name: str) -> dict:
    structures, cutoff = workloads.build(name)
    calls = {"vicinal": contenders.with_vicinal(structures, cutoff)}
    calls |= {peer: prepare(structures, cutoff) for peer, prepare in FULL_PEERS.items()}
    calls["vicinal half"] = contenders.with_vicinal(structures, cutoff, half=True)
    calls["rs half"] = contenders.with_neighborlist_rs(structures, cutoff)

    found = {
        who: fingerprint(*contenders.joined(call(), structures), mirrored=who.endswith("half"))
        for who, call in calls.items()
    }
    if not found["vicinal"] == found["vicinal half"] == found["vesin"]:
        raise SystemExit(f"{name}: vicinal and vesin disagree: {found}")
    pairs = found["vicinal"][0]
    calls |= {"floor": write_floor(pairs), "one thread": on_one_thread(calls["vicinal"])}
    return {
        "pairs": pairs,
        "differs": [who for who in found if found[who] != found["vicinal"]],
        "seconds": time_side_by_side(calls),
    }


def report() -> None:
    columns = ["vicinal", *FULL_PEERS, "vicinal half", "rs half"]
    gains, limits = [], []

    def row(name):
        result = in_fresh_process(__name__, "measure", name)
        seconds = result["seconds"]
        full = min(seconds[peer] for peer in FULL_PEERS) / seconds["vicinal"]
        half = seconds["rs half"] / seconds["vicinal half"]
        if name not in SMALL:
            gains.append(min(full, half))
            own, floor, alone = (seconds[who] for who in ("vicinal", "floor", "one thread"))
            ratios = f"{own / floor:.1f}×", f"{alone / own:.2f}×"
            limits.append([name, *map(milliseconds, (own, floor, alone)), *ratios])
        times = [milliseconds(seconds[who]) + "†" * (who in result["differs"]) for who in columns]
        return [name, f"{result['pairs']:,}", *times, f"{full:.1f}×", f"{half:.1f}×"]

    print_table(
        ["ms per call", "pairs", *columns, "gain, full", "gain, half"],
        map(row, workloads.WORKLOADS),
    )
    print(
        f"\nSmaller gain of each batch and large workload: least {min(gains):.1f}×, "
        f"geometric mean {statistics.geometric_mean(gains):.1f}×. † marks a different set of pairs."
    )
    print_table(
        ["ms per call", "vicinal", "floor", "one thread", "over the floor", "threads' gain"], limits
    )
