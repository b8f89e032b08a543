"""The entry point: registers the subcommands and turns errors into one line."""

import sys
import warnings
from typing import Annotated

import typer

from .._version import __version__
from ..errors import VicinalError
from .info import info
from .mcs import mcs
from .neighbors import neighbors
from .printing import warn
from .validate import validate
from .warmup import warmup

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for _command in (neighbors, validate, mcs, info, warmup):
    app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"vicinal {__version__}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Exact, fast neighbor lists, validation and common substructures."""


def main() -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_where, **_more: warn(str(message))
            app(prog_name="vicinal")
    except VicinalError as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except MemoryError:
        sys.exit("error: out of memory; -o NAME.parquet streams in bounded memory")
