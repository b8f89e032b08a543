"""Which atoms of a structure are stereocentres, and which way they turn."""

import collections
import itertools

import numpy as np

from .tables import LIMIT

_LEAST_VOLUME = 1.0  # of the unit vectors to four ligands: 3.08 in a tetrahedron, 0 in a plane
_RIGID_PYRAMIDS = (15, 16, 33, 34)  # P, S, As and Se; a nitrogen turns over

Ligands = list[list[int]]


def find_chirality(numbers: np.ndarray, ligands: Ligands, vectors: list[np.ndarray]) -> np.ndarray:
    """As `Graph` takes it, from each atom's ligands, in the order of its bonds, and vectors."""
    hands = {
        atom: hand
        for atom, own in enumerate(ligands)
        if len(own) == len(set(own) - {atom})  # in a small cell it may reach an atom twice
        and (len(own) == 4 or (len(own) == 3 and numbers[atom] in _RIGID_PYRAMIDS))
        and (hand := _hand(vectors[atom]))
    }
    chirality = np.zeros(len(numbers), int)
    for atom in set(hands) - _symmetric_centres(numbers, ligands, set(hands)):
        chirality[atom] = hands[atom]
    return chirality


def _hand(vectors: np.ndarray) -> int:
    directions = _directions(vectors)
    fourth = directions[3] if len(vectors) == 4 else _directions(-directions.sum(axis=0))
    volume = np.linalg.det(directions[:3] - fourth)
    is_flat = len(vectors) == 3 and abs(np.linalg.det(directions)) < _LEAST_VOLUME / 4
    return 0 if is_flat or abs(volume) < _LEAST_VOLUME else int(np.sign(volume))


def _directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1.0)


def _symmetry_classes(numbers: np.ndarray, ligands: Ligands) -> list[int]:
    """Split the elements by their ligands' classes, until that tells no more atoms apart."""
    classes: list[int] = numbers.tolist()
    for _ in range(LIMIT if len(numbers) <= LIMIT else 8):  # no search takes a larger graph
        known: dict[tuple[int, ...], int] = {}
        keys = ((classes[k], *sorted(classes[j] for j in own)) for k, own in enumerate(ligands))
        former, classes = classes, [known.setdefault(key, len(known)) for key in keys]
        if len(known) == len(set(former)):
            break
    return classes


def _symmetric_centres(numbers: np.ndarray, ligands: Ligands, centres: set[int]) -> set[int]:
    """Those with twin ligands whose exchange touches no other centre.

    So isopropyl has none, and both of 1,4-dimethylcyclohexane stay, to tell cis from trans.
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
        if not all(_moves_one_of(movable, ligands, atom, pair) for pair in twins[atom])
    }:
        symmetric, movable = symmetric | lost, movable - lost
    return symmetric


def _moves_one_of(goals: set[int], ligands: Ligands, centre: int, twins: tuple[int, int]) -> bool:
    """The exchange stops at the atoms that are equally far from both twins."""
    seen, fronts = {centre, *twins}, [{twin} for twin in twins]
    while reached := fronts[0] | fronts[1]:
        if reached & goals:
            return True
        onward = fronts[0] - fronts[1], fronts[1] - fronts[0]
        fronts = [{each for atom in front for each in ligands[atom]} - seen for front in onward]
        seen |= fronts[0] | fronts[1]
    return False
