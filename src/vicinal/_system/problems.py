"""`Problem`, which is what validation reports, and the helpers that make and raise problems."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from .._runtime.pickles import PickleFormat
from ..errors import InputError

Severity = Literal["error", "warning"]
_PICKLE_FORMAT = PickleFormat("problem", 1)


@dataclass(frozen=True)
class Problem:
    """One error or warning that `validate` found.

    In a program, test `code` and `severity`. The `message` and the `remedy` are written for people.

    Attributes:
        code: the kind of problem, such as `"not_finite"` or `"overlap"`.
        severity: `"error"` or `"warning"`.
        message: what is wrong, with the values.
        remedy: what to do about it.
        system: the index of the system in the batch, or `None` if it is not about one system.
        atom: the index of the atom, counted through the whole batch, or `None`.
        partner: the other atom if the problem is about a pair, or `None`.

    Examples:
        >>> import vicinal
        >>> (problem,) = vicinal.validate([1, 1], [[0.0, 0.0, 0.0], [0.0, 0.0, 0.1]])
        >>> problem.code, problem.severity, problem.atom, problem.partner
        ('overlap', 'warning', 0, 1)
        >>> problem.message
        'atom 0 overlaps atom 1: they are 0.1 angstrom apart'
    """

    code: str
    severity: Severity
    message: str
    remedy: str
    system: int | None = None
    atom: int | None = None
    partner: int | None = None

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}]: {self.message}; {self.remedy}"

    def __getstate__(self) -> dict[str, Any]:
        return _PICKLE_FORMAT.stamp(asdict(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, state = _PICKLE_FORMAT.read(state)
        vars(self).update(state)


def describe_up_to_limit(
    findings: Any, describe: Callable[[Any], Problem], limit: int | None, total: int | None = None
) -> list[Problem]:
    """Turn the first `limit` findings of one kind into problems, and count the rest in one more.

    Pass `total` if `findings` has no length, or does not hold all of them.
    """
    problems = list(map(describe, itertools.islice(findings, limit)))
    unlisted = (len(findings) if total is None else total) - len(problems)
    if unlisted:
        message = f"there are {unlisted:,} more of this kind"
        remedy = "pass limit=None to list them all"
        rest = replace(problems[-1], message=message, remedy=remedy)
        problems.append(replace(rest, system=None, atom=None, partner=None))
    return problems


def not_checked(what: str, why: str, remedy: str, system: int | None = None) -> Problem:
    """The warning that a check could not run. `what` ends in its verb, as in "the pairs were"."""
    return Problem("not_checked", "warning", f"{what} not checked: {why}", remedy, system)


def raise_first_error(problems: Iterable[Problem]) -> None:
    errors = [problem for problem in problems if problem.severity == "error"]
    if errors:
        more = " (vicinal.validate lists the other errors)" * (len(errors) > 1)
        raise InputError(errors[0].message, errors[0].remedy + more)
