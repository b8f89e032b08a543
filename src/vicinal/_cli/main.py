"""The entry point: registers the subcommands and turns errors into one line."""

import sys
from typing import Annotated

import typer

from .. import __version__
from ..errors import VicinalError
from .mcs import mcs
from .neighbors import neighbors

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(neighbors)
app.command()(mcs)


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
    """Exact, fast neighbor lists and common substructures."""


def main() -> None:
    try:
        app(prog_name="vicinal")
    except VicinalError as error:
        sys.exit("error: " + " ".join(str(error).split()))
