"""The options that several commands share, and the job runner that they describe."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from .._datasets.files import as_paths, check_not_an_input
from .._datasets.jobs.executors import connect
from .._datasets.jobs.runner import JobRunner
from .._datasets.jobs.structure_job import ReadOptions
from .._datasets.paths import AnyPath, as_path
from .._runtime.threads import set_num_threads
from .printing import warn

FOUND_ERRORS = 3  # The exit status when validation finds an error.


def _running_option(help_text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Running", **more)


StructureFiles = Annotated[
    list[str],
    typer.Argument(
        help="Paths or URLs of PDB, mmCIF, CIF, GRO, XTC, TRR, DCD, mol2, SD or any ASE files.",
        metavar="FILE...",
    ),
]
Format = Annotated[
    str | None,
    typer.Option("--format", help="The files' format: a suffix such as pdb, or ASE's name."),
]
Cell = Annotated[
    str | None,
    typer.Option(
        help="Replace each cell: 3 lengths, these and 3 angles, or 3 vectors.", metavar="A,B,C"
    ),
]
Pbc = Annotated[
    str | None,
    typer.Option(help="Replace the periodic axes: T or F, for all or each.", metavar="T,T,F"),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
SkipInvalid = Annotated[bool, _running_option("Report bad records, and go on.", "--skip-invalid")]
Scheduler = Annotated[
    str | None, _running_option("Spread the work over this Dask scheduler.", metavar="ADDRESS")
]
SharedFiles = Annotated[
    bool | None, _running_option("Workers read and write the files; by default if they can.")
]
Threads = Annotated[int | None, _running_option("The most threads to use in this process.")]
Progress = Annotated[bool | None, _running_option("Show a progress bar; by default on a terminal.")]


def read_options(file_format: str | None, cell: str | None, pbc: str | None) -> ReadOptions:
    return ReadOptions(
        file_format,
        None if cell is None else _parse_cell(cell),
        None if pbc is None else _parse_pbc(pbc),
    )


def _parse_cell(text: str) -> list[float] | list[list[float]]:
    with contextlib.suppress(ValueError):
        values = list(map(float, text.split("," if "," in text else None)))
        if len(values) in (3, 6, 9):
            return [values[:3], values[3:6], values[6:]] if len(values) == 9 else values
    raise typer.BadParameter(f"--cell must be 3, 6 or 9 numbers, like 10,10,12; got {text!r}")


def _parse_pbc(text: str) -> list[bool]:
    letters = re.sub(r"[,\s]", "", text.lower()).replace("true", "t").replace("false", "f")
    if not re.fullmatch("[tf10]|[tf10]{3}", letters):
        raise typer.BadParameter(f"--pbc must be T, F, or three like T,T,F; got {text!r}")
    return [letter in "t1" for letter in letters] * (3 // len(letters))


def read_output(arguments: dict[str, Any], suffix: str | None) -> AnyPath | None:
    """Check the output's name. `suffix` is the one format that the command has besides Parquet."""
    output = arguments["output"] = arguments["output"] and as_path(arguments["output"])
    if output == "" or (
        output is not None
        and (str(output) == "-" or not (is_dataset(output) or output.suffix.lower() == suffix))
    ):
        names = f"NAME{suffix}, or " * bool(suffix) + "NAME.parquet for a folder of Parquet"
        raise typer.BadParameter(f"the output must be named {names}; got {output}")
    return output


def is_dataset(output: AnyPath | None) -> bool:
    return output is not None and output.suffix.lower() in ("", ".parquet")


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
            arguments["shared_files"],
            on_skip=lambda record: warn(f"skipped {record}"),
            on_doubt=lambda doubt: warn(str(doubt)),
        )
