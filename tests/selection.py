"""Choosing tests by their markers, for the options that `tests/conftest.py` adds to pytest."""


def lacks_marker(path, name):
    """Whether this is a test file that never mentions the marker, and so need not be imported.

    That saves time, and the file may need a package that is not installed.
    """
    return path.match("test_*.py") and f"mark.{name}" not in path.read_text("utf-8")


def keep_only(is_wanted, config, items):
    config.hook.pytest_deselected(items=[test for test in items if not is_wanted(test)])
    items[:] = filter(is_wanted, items)
