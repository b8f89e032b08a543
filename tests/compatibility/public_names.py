"""The public names of the importable vicinal, as plain data."""

import functools
import importlib
import inspect
import pkgutil
import runpy
from pathlib import Path
from unittest import mock

import typer

import vicinal

# These import packages that few environments have, so they are read and never run.
READ_FROM_SOURCE = tuple(f"vicinal.integrations.{name}" for name in ("jax_md", "metatomic", "pyg"))
_SPECIAL_METHODS = ("__init__", "__call__", "__getitem__", "__iter__", "__len__")
# Only vicinal makes these, so their constructors are its own affair.
_RESULTS = ("NeighborList", "NeighborMatrix", "PairTable")
_KINDS = {
    "positional-only": "POSITIONAL_ONLY",
    "positional or keyword": "POSITIONAL_OR_KEYWORD",
    "variadic positional": "VAR_POSITIONAL",
    "keyword-only": "KEYWORD_ONLY",
    "variadic keyword": "VAR_KEYWORD",
}


def modules(package=vicinal):
    yield package.__name__
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if "._" not in found.name:
            yield from modules(importlib.import_module(found.name)) if found.ispkg else [found.name]


def names_in(module):
    """Each dotted name with its parameters, or with `None` if it is no function.

    A parameter is "name KIND", followed by its default if it has one.
    """
    return dict((_read if module in READ_FROM_SOURCE else _imported)(module))


def _is_public(name):
    return not name.startswith("_") or name in _SPECIAL_METHODS


def _imported(path):
    module = importlib.import_module(path)
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", None) == path]
    if hasattr(module, "__version__"):
        yield "__version__", None
    for name in filter(_is_public, getattr(module, "__all__", own)):
        value = getattr(module, name)
        yield name, _parameters(value)
        if inspect.isclass(value):
            ours = [base for base in value.__mro__ if base.__module__.startswith("vicinal")]
            members = {m for base in ours for m in (*vars(base), *inspect.get_annotations(base))}
            members -= {"__init__"} if name in _RESULTS else set()
            for member in sorted(filter(_is_public, members)):
                yield f"{name}.{member}", _parameters(getattr(value, member, None))


def _parameters(function):
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    return [
        f"{each.name} {each.kind.name}" + f" {each.default!r}" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
    ]


@functools.cache
def _source():
    import griffe

    folder = Path(vicinal.__file__).parents[1]
    return griffe.load("vicinal", search_paths=[folder], allow_inspection=False)


def _read(path):
    module = _source()[path.removeprefix("vicinal.")]
    for name in map(str, module.exports):
        yield name, _read_parameters(module[name])
        for member, value in module[name].all_members.items() if module[name].is_class else ():
            if _is_public(member):
                yield f"{name}.{member}", _read_parameters(value)


def _read_parameters(function):
    if not function.is_function:
        return None
    return [
        f"{each.name} {_KINDS[each.kind.value]}"
        + ("" if each.default is None else f" {each.default}")
        for each in function.parameters
    ]


def commands():
    """The flags and arguments of each command, with what they take."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as started:
        runpy.run_module("vicinal")
    root = typer.main.get_command(started.call_args.args[0])
    found = {"vicinal": root} | {f"vicinal {name}": each for name, each in root.commands.items()}
    return {name: dict(_flags(command)) for name, command in found.items()}


def _flags(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        takes = "no value" if getattr(each, "is_flag", False) else "a value"
        takes = "values" if each.multiple or each.nargs < 0 else takes
        text = f"{takes}, " + ("required" if each.required else f"default {each.default!r}")
        if each in arguments:
            yield f"argument {arguments.index(each)}", text
        else:
            yield from ((flag, text) for flag in (*each.opts, *each.secondary_opts))
