"""What the adapters share that replace a search by pymatgen."""

import math

_SQUARE_TOLERANCE = 1e-8


def periodic_cutoff(radius: float) -> float:
    """The cutoff that gives pymatgen's neighbors, which include those at the radius itself."""
    return math.sqrt(radius * radius + _SQUARE_TOLERANCE)
