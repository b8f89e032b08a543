"""`vicinal validate`."""

import collections
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from .._datasets.files import place_name
from .._datasets.jobs.validation import ValidationJob
from .._datasets.storage.dataset import Dataset
from . import options
from .printing import print_json, print_summary, run_report, run_summary


def validate(
    files: options.StructureFiles,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Stream all problems to NAME.parquet.")
    ] = None,
    unit: Annotated[
        str, typer.Option(help="The unit of the lengths as they are read.")
    ] = "angstrom",
    overlap: Annotated[
        float | None,
        typer.Option(help="Warn of atoms closer than this; 0.5 Å by default, 0 never."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Let warnings and skipped records fail too.")
    ] = False,
    limit: Annotated[int, typer.Option(min=0, help="Print so many problems of each kind.")] = 20,
    file_format: options.Format = None,
    cell: options.Cell = None,
    pbc: options.Pbc = None,
    as_json: options.Json = False,
    skip_invalid: options.SkipInvalid = False,
    scheduler: options.Scheduler = None,
    shared_files: options.SharedFiles = None,
    threads: options.Threads = None,
    progress: options.Progress = None,
) -> None:
    """Check every structure of the files. The exit status is 3 if any has an error.

    Example: vicinal validate train.extxyz test.extxyz --strict
    """
    arguments = dict(locals())
    target = options.read_output(arguments, None)
    read_options = options.read_options(file_format, cell, pbc)
    job = ValidationJob(unit, True if overlap is None else overlap, read_options)
    listed, seen = list[dict[str, Any]](), collections.Counter[tuple[str, str]]()

    def collect(rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            seen[kind := (row["code"], row["severity"])] += 1
            if seen[kind] <= limit:
                listed.append(row)

    with options.make_runner(arguments) as runner:
        runner.on_payload = collect
        totals = runner.execute(job).totals
    if target is not None:
        collect(Dataset(arguments["output"]))

    unlisted = seen.total() - len(listed)
    if as_json:
        problems = {"codes": totals["codes"], "problems": listed, "unlisted": unlisted}
        print_json(runner.summary() | problems | run_report(runner, target))
    else:
        for row in listed:
            place = place_name(row["file"], row["frame"], row["line"])
            typer.echo("{}: {severity} [{code}]: {message}; {remedy}".format(place, **row))
        if unlisted:
            typer.echo(
                f"... and {unlisted:,} more; raise --limit, or keep all with -o NAME.parquet"
            )
        if seen:
            typer.echo()
        summary = {
            "structures": f"{totals['structures']:,} ({totals['invalid']:,} with errors)",
            "atoms": f"{totals['atoms']:,}",
        }
        for severity in ("error", "warning"):
            kinds = ", ".join(f"{n:,} {code}" for (code, s), n in seen.items() if s == severity)
            summary[f"{severity}s"] = kinds or "none"
        print_summary(summary | run_summary(runner, target))
    if totals["errors"] or (strict and (totals["warnings"] or runner.skipped)):
        raise typer.Exit(options.FOUND_ERRORS)
