"""What a search would do, and why."""

import collections
from dataclasses import dataclass

import numpy as np

from ..core.methods import FAMILIES, METHODS


@dataclass(frozen=True, repr=False)
class Plan:
    """The choice of method for a call. Pass it as `method=` to repeat that choice.

    Attributes:
        method: the method that was asked for, or else the cheapest for the call as a whole.
        methods: what each system runs; `None` for one that is empty or not searched.
        costs: each method's estimated seconds on one thread, cheapest first.
        rejected: for each method that is no candidate, the reason.
        expected_pairs: an estimate, for the largest cutoff.

    Examples:
        >>> import vicinal
        >>> chain = [[x, 0, 0] for x in range(10)]
        >>> chosen = vicinal.plan(chain, 1.5)
        >>> vicinal.neighbor_list(chain, 1.5, method=chosen).num_pairs
        18
    """

    method: str
    methods: tuple[str | None, ...]
    costs: dict[str, float]
    rejected: dict[str, str]
    expected_pairs: int

    def __repr__(self) -> str:
        chosen = collections.Counter(self.methods)
        lines = [
            f"Plan: {self.method}, about {self.expected_pairs:,} pairs",
            f"{'method':<24}{'estimate':>14}  chosen for",
        ]
        for name, seconds in self.costs.items():
            use = f"{chosen[name]:,} of {len(self.methods):,} systems" if chosen[name] else ""
            lines.append(f"{name:<24}{seconds * 1e3:>11,.3f} ms  {use}".rstrip())
        lines += [f"{name:<24}{'ruled out':>14}  {why}" for name, why in self.rejected.items()]
        return "\n".join(lines)


def make_plan(
    forced: np.ndarray | None, chosen: np.ndarray, costs: np.ndarray, pairs: float
) -> Plan:
    """From each system's method (negative if none) and its nanoseconds for every method."""
    totals = costs[chosen >= 0].sum(axis=0) * 1e-9
    ranked = {METHODS[method]: float(totals[method]) for method in totals.argsort(kind="stable")}
    return Plan(
        method=METHODS[forced[0]]
        if forced is not None and len(forced) == 1
        else next(iter(ranked)),
        methods=tuple(METHODS[method] if method >= 0 else None for method in chosen.tolist()),
        costs=ranked,
        rejected={
            name: f"names a GPU kernel; on a CPU it runs {family}"
            for name, family in FAMILIES.items()
        },
        expected_pairs=round(pairs),
    )
