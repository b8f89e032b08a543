"""Finding the public functions and classes of a module, and running their `>>>` examples."""

import contextlib
import doctest
import inspect
import tempfile

from vicinal import PairPotential

_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def public_objects(module, methods=True):
    """By their full names: what the module exports, and the public methods of its classes."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        if callable(value):
            found[f"{module.__name__}.{name}"] = value
        if methods and inspect.isclass(value):
            for member, method in inspect.getmembers(value, inspect.isroutine):
                is_ours = str(getattr(method, "__module__", "")).startswith("vicinal")
                is_call = member == "__call__" and value is PairPotential
                if is_ours and (is_call or not member.startswith("_")):
                    found[f"{module.__name__}.{name}.{member}"] = method
    return found


def run_examples(name, value):
    """Fails unless the docstring has an example, and each one prints what it shows."""
    test = doctest.DocTestParser().get_doctest(value.__doc__ or "", {}, name, name, 0)
    assert test.examples, f"{name} has no example"
    runner, report = doctest.DocTestRunner(optionflags=_FLAGS, verbose=False), []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        assert not runner.run(test, out=report.append).failed, "".join(report)
