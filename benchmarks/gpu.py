"""`make bench-gpu`: each strategy beside the time of a bare write, and beside vesin's CUDA path.

A fault in a kernel ruins the CUDA context of its process. So a child process takes the timings, and
a new one goes on where it failed.
"""

import argparse
import collections
import itertools
import json
import signal
import subprocess
import sys

import torch

from . import gpu_calls
from .gpu_calls import COLUMNS, WORKLOADS
from .gpu_rehearsal import add_simulate_option, simulate
from .timing import milliseconds, print_table

_MAX_CRASHES = 2  # of one column, which is then left out, as each new process takes seconds
_SECONDS_FOR_VESIN = 20
_MARK = "result: "


def take_timings(cells):
    """The child's work: prints one line for each workload and column."""
    for name, column in cells:
        pairs, seconds, failure = None, None, None
        try:
            case = gpu_calls.case_of(name)
            pairs = sum(case.pair_counts)
            signal.alarm(_SECONDS_FOR_VESIN * (column == "vesin"))  # ends this process in a hang
            seconds = gpu_calls.seconds(case, column)
        except Exception as error:
            failure = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        signal.alarm(0)
        torch.cuda.synchronize()  # raises, and so ends this process, if its context is lost
        print(f"\n{_MARK}{json.dumps([pairs, seconds, failure])}", flush=True)


def timings(names, simulated):
    """Yields the workload, the column, and the pairs, the seconds and the cause of a failure."""
    waiting = [(name, column) for name in names for column in COLUMNS]
    crashes = collections.Counter()
    while waiting:
        command = [sys.executable, "-m", __spec__.name, "--cells", json.dumps(waiting)]
        command += ["--simulate"] * simulated
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                if line.startswith(_MARK):
                    yield *waiting.pop(0), *json.loads(line.removeprefix(_MARK))
        if waiting:
            (name, column), status = waiting.pop(0), child.returncode
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            yield name, column, None, None, f"its process ended with {cause}"
            crashes[column] += 1
            waiting = [cell for cell in waiting if crashes[cell[1]] < _MAX_CRASHES]


def report(names, simulated) -> bool:
    """Returns whether all of vicinal's own columns worked."""
    failures = {}

    def row(name, results):
        cells, seconds, pair_count = {}, {}, ""
        for _, column, pairs, took, failure in results:
            pair_count = f"{pairs:,}" if pairs else pair_count
            if failure:
                cells[column], failures[name, column] = "failed", failure
                print(f"{name}, {column}: {failure}", file=sys.stderr)
            elif took:
                cells[column], seconds[column] = milliseconds(took), took
        compared = {"fixed", "vesin"} <= seconds.keys()
        gain = f"{seconds['vesin'] / seconds['fixed']:.1f}×" if compared else ""
        return [name, pair_count, *(cells.get(column, "") for column in COLUMNS), gain]

    print(
        f"{torch.cuda.get_device_name()}, float32. `floor` only writes as much as the result has."
    )
    print("It, `auto` and the strategies are replayed as CUDA graphs; the others are eager calls.")
    by_workload = itertools.groupby(timings(names, simulated), lambda result: result[0])
    print_table(["ms per call", "pairs", *COLUMNS, "gain"], itertools.starmap(row, by_workload))
    return all(column == "vesin" for _, column in failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default {', '.join(WORKLOADS)}")
    parser.add_argument("--cells", type=json.loads, help=argparse.SUPPRESS)
    add_simulate_option(parser)
    given = parser.parse_args()
    if unknown := set(given.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    if given.simulate:
        simulate()
    elif not torch.cuda.is_available():
        raise SystemExit("this benchmark needs PyTorch with a CUDA device")
    if given.cells:
        take_timings(given.cells)
    else:
        sys.exit(not report(given.workloads or WORKLOADS, given.simulate))
