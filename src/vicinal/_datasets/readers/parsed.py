"""What the parser of each format returns, and how it imports its library."""

import importlib
from typing import Any, NamedTuple

from ...errors import VicinalError


class Parsed(NamedTuple):
    atoms: Any  # An `ase.Atoms`.
    doubts: dict[str, str]  # The message for each `Doubt.code`.


def import_reader(package: str) -> Any:
    """Import gemmi or chemfiles. A plain install has them only where they have wheels."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise VicinalError(
            f"this format needs {package}: run pip install '.[formats]' in vicinal's repository"
        ) from None


def asymmetric_unit_doubt(group: str) -> dict[str, str]:
    return {
        "asymmetric_unit": f"only the asymmetric unit of {group} is in the file, "
        "so pairs with its symmetry mates are missing"
    }


def occupancy_doubt(count: int) -> dict[str, str]:
    message = f"it has partly occupied sites ({count:,}), and each counts as a whole atom"
    return {"partial_occupancy": message} if count else {}
