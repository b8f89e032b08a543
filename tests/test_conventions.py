"""Rules for the tests themselves."""

import ast

import pytest

from tests.helpers.support import ROOT

pytestmark = pytest.mark.quick


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module or ''}.{alias.name}" for alias in node.names)


def imports_of_tests(source):
    return [
        name
        for name in imported_names(source)
        if any(part.startswith("test_") or part == "conftest" for part in name.split("."))
        and name != "jax.test_util"
    ]


def test_nothing_imports_a_test_module():
    """What two tests share belongs in `tests/helpers`."""
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for folder in ("tests", "benchmarks")
        for path in sorted((ROOT / folder).rglob("*.py"))
        for name in imports_of_tests(path.read_text("utf-8"))
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "import tests.mcs.test_search",
        "from tests.mcs import test_search",
        "from . import test_search",
        "def inner():\n    from .test_search import HARD",
    ],
)
def test_each_form_of_such_an_import_is_seen(source):
    assert imports_of_tests(source)
