"""Reading the folders that `store_release.py` wrote."""

import contextlib
import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import vicinal

RELEASES = sorted((Path(__file__).parents[1] / "data").glob("released-*"))


def for_each(*patterns):
    """Runs a test with the `path` of each such file, in every release."""
    found = [[path for folder in RELEASES for path in sorted(folder.glob(p))] for p in patterns]
    assert all(found), f"a pattern of {patterns} matches no stored file"
    paths = [path for each in found for path in each]
    names = [path.relative_to(RELEASES[0].parent).as_posix() for path in paths]
    return pytest.mark.parametrize("path", paths, ids=names)


def read_json(path):
    content = json.loads(path.read_text())
    assert content["format_version"] == 1
    return content


def unpickled(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def attributes(value):
    """All that a user can read of a value, as plain data and NumPy's arrays."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [attributes(each) for each in value]
    if isinstance(value, dict):
        return {key: attributes(each) for key, each in value.items()}
    if hasattr(value, "__array__"):
        return np.array(value.detach().numpy() if hasattr(value, "detach") else value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Path):
        return value.as_posix()
    if not type(value).__module__.startswith("vicinal"):
        return type(value).__name__
    found = {}
    for name in [name for name in dir(value) if not name.startswith("_")]:
        with contextlib.suppress(vicinal.InputError):  # as `reverse` raises for a half list
            found[name] = getattr(value, name)
    found = {name: attributes(each) for name, each in found.items() if not callable(each)}
    return found | {"class": type(value).__name__}


def assert_holds(found, stored, where="value"):
    """Of two results of `attributes`. An object may have gained some."""
    if isinstance(stored, dict):
        assert stored.keys() <= found.keys(), where
        for name in stored:
            assert_holds(found[name], stored[name], f"{where}.{name}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), where
        for k, each in enumerate(stored):
            assert_holds(found[k], each, f"{where}[{k}]")
    else:
        np.testing.assert_array_equal(found, stored, where, strict=True)
