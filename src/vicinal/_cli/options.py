"""What the commands share: their options, and how they run a job."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .._datasets.files import as_paths, check_apart
from .._datasets.running import Run
from .._datasets.workers import connected
from .._runtime.threads import set_num_threads
from .printing import warn

FOUND_ERRORS = 3  # the exit status of a validation that does


def _of_runs(help_text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Running", **more)


StructureFiles = Annotated[
    list[Path], typer.Argument(help="Any structure files that ASE reads.", metavar="FILE...")
]
Format = Annotated[
    str | None, typer.Option("--format", help="ASE's name for the format of the files.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
SkipInvalid = Annotated[bool, _of_runs("Report bad records, and go on.", "--skip-invalid")]
Scheduler = Annotated[
    str | None, _of_runs("Spread the work over this Dask scheduler.", metavar="ADDRESS")
]
Threads = Annotated[int | None, _of_runs("The most threads to use in this process.")]
Progress = Annotated[bool | None, _of_runs("Show a progress bar; by default on a terminal.")]


def is_dataset(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() in ("", ".parquet")


def check_output(output: Path | None, suffix: str | None) -> None:
    """`suffix` is that of the one file that the command can write beside a dataset."""
    if output is not None and (
        str(output) == "-" or not (is_dataset(output) or output.suffix.lower() == suffix)
    ):
        names = f"NAME{suffix}, or " * bool(suffix) + "NAME.parquet for a folder of Parquet"
        raise typer.BadParameter(f"the output must be named {names}; got {output}")


@contextlib.contextmanager
def new_run(given: dict[str, Any]) -> Iterator[Run]:
    """From a command's arguments."""
    output, shown, paths = given["output"], given["progress"], as_paths(given["files"])
    check_apart(output, paths)
    if given["threads"] is not None:
        set_num_threads(given["threads"])
    with connected(given["scheduler"]) as client:
        yield Run(
            paths,
            output if is_dataset(output) else None,
            client,
            given["skip_invalid"],
            sys.stderr.isatty() if shown is None else shown,
            on_skip=lambda record: warn(f"skipped {record}"),
        )
