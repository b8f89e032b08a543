"""Which atoms of a structure are stereocentres, and which way they turn.

A candidate has four ligands that do not lie in a plane, or is a rigid pyramid with three. It is
dropped if two of its ligands are equivalent, unless exchanging them would move another centre.
"""

import collections
import itertools

import numpy as np

from .tables import MAX_SIZE

# The unit vectors to four ligands span a volume of 3.08 in a tetrahedron, and of 0 in a plane.
_MIN_VOLUME = 1.0
_RIGID_PYRAMIDS = (15, 16, 33, 34)  # P, S, As and Se. A nitrogen inverts too easily.

Ligands = list[list[int]]


def find_chirality(numbers: np.ndarray, ligands: Ligands, vectors: list[np.ndarray]) -> np.ndarray:
    """The `chirality` of a `Graph`, from each atom's ligands in bond order and their vectors."""
    signs = {
        atom: sign
        for atom, own in enumerate(ligands)
        if len(own) == len(set(own) - {atom})  # In a small cell two ligands can be one atom.
        and (len(own) == 4 or (len(own) == 3 and numbers[atom] in _RIGID_PYRAMIDS))
        and (sign := _handedness(vectors[atom]))
    }
    chirality = np.zeros(len(numbers), int)
    for atom in set(signs) - _symmetric_centres(numbers, ligands, set(signs)):
        chirality[atom] = signs[atom]
    return chirality


def _handedness(vectors: np.ndarray) -> int:
    """1 or -1 for the sense in which the ligands turn, or 0 if they are nearly flat."""
    directions = _directions(vectors)
    fourth = directions[3] if len(vectors) == 4 else _directions(-directions.sum(axis=0))
    volume = np.linalg.det(directions[:3] - fourth)
    is_flat = len(vectors) == 3 and abs(np.linalg.det(directions)) < _MIN_VOLUME / 4
    return 0 if is_flat or abs(volume) < _MIN_VOLUME else int(np.sign(volume))


def _directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1.0)


def _symmetry_classes(numbers: np.ndarray, ligands: Ligands) -> list[int]:
    """Refine the elements by the classes of their ligands until nothing changes, as Morgan did."""
    classes: list[int] = numbers.tolist()
    # No search accepts a graph above `MAX_SIZE`, so a few rounds are enough for such a graph.
    for _ in range(MAX_SIZE if len(numbers) <= MAX_SIZE else 8):
        known: dict[tuple[int, ...], int] = {}
        keys = ((classes[k], *sorted(classes[j] for j in own)) for k, own in enumerate(ligands))
        former, classes = classes, [known.setdefault(key, len(known)) for key in keys]
        if len(known) == len(set(former)):
            break
    return classes


def _symmetric_centres(numbers: np.ndarray, ligands: Ligands, centres: set[int]) -> set[int]:
    """The centres with equivalent ligands whose exchange moves no other centre.

    So an isopropyl group has no stereocentre, but both centres of 1,4-dimethylcyclohexane stay,
    because together they tell cis from trans.
    """
    classes = _symmetry_classes(numbers, ligands) if centres else []
    sizes = collections.Counter(classes)
    twins = {
        atom: [
            (a, b) for a, b in itertools.combinations(ligands[atom], 2) if classes[a] == classes[b]
        ]
        for atom in centres
    }
    movable = {atom for atom in centres if twins[atom] or sizes[classes[atom]] > 1}
    symmetric: set[int] = set()
    while lost := {
        atom
        for atom in movable
        if not all(_exchange_moves_one_of(movable, ligands, atom, pair) for pair in twins[atom])
    }:
        symmetric, movable = symmetric | lost, movable - lost
    return symmetric


def _exchange_moves_one_of(
    goals: set[int], ligands: Ligands, centre: int, twins: tuple[int, int]
) -> bool:
    """Whether exchanging two equivalent ligands of the centre moves one of the `goals`.

    The exchange stops at the atoms that are equally far from both ligands.
    """
    seen, fronts = {centre, *twins}, [{twin} for twin in twins]
    while reached := fronts[0] | fronts[1]:
        if reached & goals:
            return True
        onward = fronts[0] - fronts[1], fronts[1] - fronts[0]
        fronts = [{each for atom in front for each in ligands[atom]} - seen for front in onward]
        seen |= fronts[0] | fronts[1]
    return False
