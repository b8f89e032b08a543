"""What validation finds."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from ..errors import InputError, VicinalError

Severity = Literal["error", "warning"]
_PICKLE_VERSION = 1


@dataclass(frozen=True)
class Problem:
    """One finding of `validate`.

    Attributes:
        code: its kind, such as `"not_finite"`.
        severity: `"error"` or `"warning"`.
        message: what is wrong, with the values.
        remedy: what to do about it.
        system: its place in the batch, or `None` if it is not about one system.
        atom: counted through the whole batch, or `None`.
        partner: the other atom of a pair, or `None`.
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
        return asdict(self) | {"format_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("format_version") > _PICKLE_VERSION:
            raise VicinalError("this problem was pickled by a later release; upgrade vicinal")
        vars(self).update(state)


def described(
    found: Any, describe: Callable[[Any], Problem], limit: int | None, size: int | None = None
) -> list[Problem]:
    """Findings of one kind. Beyond the limit, a last problem counts the others."""
    problems = list(map(describe, itertools.islice(found, limit)))
    left = (len(found) if size is None else size) - len(problems)
    if left:
        message = f"there are {left:,} more of this kind"
        remedy = "pass limit=None to list them all"
        rest = replace(problems[-1], message=message, remedy=remedy)
        problems.append(replace(rest, system=None, atom=None, partner=None))
    return problems


def not_checked(what: str, why: str, remedy: str, system: int | None = None) -> Problem:
    return Problem("not_checked", "warning", f"{what} not checked: {why}", remedy, system)


def raise_errors(problems: Iterable[Problem]) -> None:
    errors = [problem for problem in problems if problem.severity == "error"]
    if errors:
        more = " (vicinal.validate lists the other errors)" * (len(errors) > 1)
        raise InputError(f"{errors[0].message}; {errors[0].remedy}{more}")
