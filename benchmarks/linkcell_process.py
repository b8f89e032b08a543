"""linkcell as a contender. It needs Python 3.12, so it runs in an environment of its own.

That process builds the same workload and times whole blocks of calls, so the pipe costs it nothing.
It sleeps while the other contenders take their turns.
"""

import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from . import workloads
from .timing import fingerprint, time_block

ROOT = Path(__file__).parent.parent
PYTHON = ROOT / ".venv/linkcell/bin/python"


def serves(structures) -> bool:
    """It takes one system, which must be periodic along all axes."""
    return len(structures) == 1 and bool(structures[0].pbc.all())


class Linkcell:
    """The pairs of a workload with their squared distances, or its atoms' nearest neighbors."""

    def __init__(self, workload: str, seed: int = 0, nearest: int = 0) -> None:
        if not PYTHON.exists():
            raise SystemExit(f"{PYTHON} is missing; `make bench` installs it")
        self._process = subprocess.Popen(
            [PYTHON, "-m", __name__, workload, str(seed), str(nearest)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT,
        )  # fmt: skip
        self.fingerprint = tuple(self._answer())

    def time_block(self, seconds: float) -> float:
        print(seconds, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        return json.loads(self._process.stdout.readline())


def _serve(workload: str, seed: int, nearest: int) -> None:
    import linkcell

    ((positions, cell, _),), cutoff = workloads.build(workload, seed)
    if nearest:
        call = functools.partial(linkcell.knearest, positions, cell, nearest)
        j = np.from_dlpack(call()[0]).ravel()
        found = fingerprint(np.arange(len(j)) // nearest, j, np.empty((len(j), 0)))
    else:
        call = functools.partial(linkcell.pairs_within, positions, cell, cutoff)
        found = fingerprint(*map(np.from_dlpack, call()[:3]))
    print(json.dumps(found), flush=True)
    for seconds in sys.stdin:
        print(time_block(call, float(seconds)), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], *map(int, sys.argv[2:]))
