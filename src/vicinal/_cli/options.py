"""The options that several commands share, and the job runner that they describe."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .._datasets.files import as_paths, check_not_an_input
from .._datasets.jobs.executors import connect
from .._datasets.jobs.runner import JobRunner
from .._runtime.threads import set_num_threads
from .printing import warn

FOUND_ERRORS = 3  # The exit status when validation finds an error.


def _running_option(help_text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Running", **more)


StructureFiles = Annotated[
    list[Path], typer.Argument(help="Any structure files that ASE reads.", metavar="FILE...")
]
Format = Annotated[
    str | None, typer.Option("--format", help="ASE's name for the format of the files.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
SkipInvalid = Annotated[bool, _running_option("Report bad records, and go on.", "--skip-invalid")]
Scheduler = Annotated[
    str | None, _running_option("Spread the work over this Dask scheduler.", metavar="ADDRESS")
]
Threads = Annotated[int | None, _running_option("The most threads to use in this process.")]
Progress = Annotated[bool | None, _running_option("Show a progress bar; by default on a terminal.")]


def is_dataset(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() in ("", ".parquet")


def check_output(output: Path | None, suffix: str | None) -> None:
    """Check the output's name. `suffix` is the one format that the command has besides Parquet."""
    if output is not None and (
        str(output) == "-" or not (is_dataset(output) or output.suffix.lower() == suffix)
    ):
        names = f"NAME{suffix}, or " * bool(suffix) + "NAME.parquet for a folder of Parquet"
        raise typer.BadParameter(f"the output must be named {names}; got {output}")


@contextlib.contextmanager
def make_runner(arguments: dict[str, Any]) -> Iterator[JobRunner]:
    """Yield a runner for a command's arguments, and close its cluster connection afterwards."""
    output, progress, paths = (
        arguments["output"],
        arguments["progress"],
        as_paths(arguments["files"]),
    )
    check_not_an_input(output, paths)
    if arguments["threads"] is not None:
        set_num_threads(arguments["threads"])
    with connect(arguments["scheduler"]) as client:
        yield JobRunner(
            paths,
            output if is_dataset(output) else None,
            client,
            arguments["skip_invalid"],
            sys.stderr.isatty() if progress is None else progress,
            on_skip=lambda record: warn(f"skipped {record}"),
            on_doubt=lambda doubt: warn(str(doubt)),
        )
