"""Mistakes that have the shape of valid input."""

import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid

FRAMES = np.array([liquid(12, seed).positions for seed in range(3)])


def test_the_box_lengths_of_three_frames_are_not_taken_for_one_cell():
    lengths = np.array([[5.0, 6.0, 7.0], [5.3, 6.1, 7.0], [5.1, 6.4, 7.2]])
    with pytest.raises(vicinal.InputError, match="box lengths of the three frames"):
        vicinal.neighbor_list(FRAMES, 3.0, lengths)
    found = vicinal.neighbor_list(FRAMES, 3.0, np.c_[lengths, np.full((3, 3), 90)])
    each = [vicinal.neighbor_list(FRAMES[k], 3.0, np.diag(lengths[k])).counts for k in range(3)]
    np.testing.assert_array_equal(found.counts, np.concatenate(each))


def test_a_structure_is_not_taken_for_queries_nor_their_list_for_one_of_atoms():
    system = vicinal.System(np.ones(12, int), FRAMES[0])
    with pytest.raises(vicinal.InputError, match="pass its positions"):
        vicinal.neighbor_list(system, 3.0, queries=system)
    pairs = vicinal.neighbor_list(system, 3.0, queries=FRAMES[1])
    with pytest.raises(vicinal.InputError, match="searched for queries"):
        vicinal.validate(system, neighbors=pairs, cutoff=3.0)
