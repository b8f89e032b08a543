"""What the tests of the drop-in adapters share."""

import contextlib
import inspect
from unittest import mock

import numpy as np

import vicinal


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@contextlib.contextmanager
def running_on_vicinal(install):
    """Installs an adapter for the block, and fails unless vicinal then ran a search."""
    with install(), mock.patch("vicinal.neighbor_list", wraps=vicinal.neighbor_list) as search:
        yield
    assert search.called


def assert_same_arrays(ours, theirs, tolerance=1e-12):
    """For the arrays of `"ijS..."`, dtypes included. The pairs of one atom may be in any order."""
    answers = []
    for arrays in (ours, theirs):
        assert (np.diff(arrays[0]) >= 0).all()
        order = np.lexsort((*arrays[2].T, arrays[1], arrays[0]))
        answers.append([array[order] for array in arrays])
    for found, expected in zip(*answers, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)
    return len(ours[0])
