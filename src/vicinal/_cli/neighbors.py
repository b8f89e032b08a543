"""`vicinal neighbors`."""

import contextlib
import re
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
import typer

from .._datasets.files import atomic_write, check_not_an_input
from .._datasets.jobs.neighbors import ChunkPairs, NeighborJob
from .._datasets.jobs.query_file import QueryFile
from .._datasets.jobs.radial import as_arrays
from .._datasets.jobs.runner import JobRunner
from .._datasets.paths import AnyPath, as_path
from .._neighbors.inputs.options import SWITCHES
from . import options, plots
from .printing import print_json, print_summary, run_report, run_summary, warn

NPZ_FORMAT_VERSION = 1
_LIST_FIELDS = ("i", "j", "shifts", "ptr", "counts")
_MATRIX_FIELDS = ("indices", "shifts", "counts")
_MAX_TARGET_RANGE = 10**7


def _pair_option(help_text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Which pairs", **more)


def neighbors(
    files: options.StructureFiles,
    cutoff: Annotated[
        list[float] | None, _pair_option("List pairs closer than this, in Å. May be repeated.")
    ] = None,
    radii: Annotated[
        float | None, _pair_option("Or closer than so many times their covalent radii's sum.")
    ] = None,
    pair_cutoff: Annotated[
        list[str] | None,
        _pair_option("A cutoff for two elements; --cutoff serves any others.", metavar="O-H=1.2"),
    ] = None,
    queries: Annotated[
        str | None,
        _pair_option("Find the neighbors of this file's atoms instead.", metavar="FILE"),
    ] = None,
    half: Annotated[bool, _pair_option("List each pair once.", "--half")] = False,
    self_pairs: Annotated[
        bool, _pair_option("Pair each atom with itself.", "--self-pairs")
    ] = False,
    targets: Annotated[
        str | None, _pair_option("Rows for these elements or atoms only.", metavar="O,0,4-9")
    ] = None,
    exclude: Annotated[
        str | None, _pair_option("Leave out these pairs of atoms.", metavar="0:1,0:2")
    ] = None,
    nearest: Annotated[int | None, _pair_option("Keep each atom's K nearest.", metavar="K")] = None,
    tie_tolerance: Annotated[float | None, _pair_option("And all this near the K-th.")] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="Save to NAME.npz, or stream to a folder NAME.parquet."
        ),
    ] = None,
    sort: Annotated[bool, typer.Option("--sort", help="Order each row by j and shift.")] = False,
    sort_by_distance: Annotated[
        bool, typer.Option("--sort-by-distance", help="Order each row by distance.")
    ] = False,
    vectors: Annotated[bool, typer.Option("--vectors", help="Save pair vectors too.")] = False,
    distances: Annotated[bool, typer.Option("--distances", help="Save distances too.")] = False,
    atoms: Annotated[
        bool, typer.Option("--atoms", help="Save the atoms in a dataset too, for training.")
    ] = False,
    properties: Annotated[
        str | None,
        typer.Option(
            help="Store the atoms and these labels; =KEY names their key in the file.",
            metavar="energy,forces=KEY,stress",
        ),
    ] = None,
    matrix: Annotated[bool, typer.Option("--matrix", help="Save a padded matrix to .npz.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Plot g(r) and coordination to .png or .svg.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, naive, cell_list or cluster_tile.")] = "auto",
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each method's estimated cost.")
    ] = False,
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
    """Find the neighbors in every structure of the files, and print a summary.

    Example: vicinal neighbors water.extxyz --cutoff 5 -o pairs.npz --plot rdf.png
    """
    arguments = dict(locals())
    arguments["sort"] = "distance" if sort_by_distance else sort
    target = options.read_output(arguments, ".npz")
    archive = None if options.is_dataset(target) else target
    if not (cutoff or pair_cutoff or radii is not None):
        raise typer.BadParameter("--cutoff is needed, or --radii or --pair-cutoff")
    if matrix and archive is None:
        raise typer.BadParameter("--matrix needs -o NAME.npz")
    if (atoms or properties) and not options.is_dataset(target):
        raise typer.BadParameter("--atoms and --properties need -o NAME.parquet")
    if explain and target != archive:
        raise typer.BadParameter("--explain plans all structures at once, so it excludes Parquet")
    search_options = {
        name: arguments[name] for name in (*SWITCHES, "radii", "nearest", "tie_tolerance", "method")
    }
    search_options |= {"pair_cutoffs": dict(map(_parse_pair_cutoff, pair_cutoff or ()))}
    if len(search_options["pair_cutoffs"]) < len(pair_cutoff or ()):
        raise typer.BadParameter("--pair-cutoff names two elements twice")
    search_options |= {
        "targets": targets and _parse_targets(targets),
        "exclude": exclude and _parse_exclude(exclude),
        "atoms": atoms,
        "properties": properties and _parse_properties(properties),
    }
    read_options = options.read_options(file_format, cell, pbc)
    query_file = None if queries is None else _read_queries(as_path(queries), [target, plot])
    is_one_batch = explain or archive is not None
    job = NeighborJob(
        cutoff, search_options, read_options, plot is not None, is_one_batch, query_file
    )
    if plot is not None:
        plots.check_name(plot)
        check_not_an_input(plot, [*map(as_path, files), *filter(None, [target])])

    found: list[ChunkPairs] = []
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(options.make_runner(arguments))
        # The files are opened first, so that a path that cannot be written fails before the work.
        picture, saved = (
            stack.enter_context(atomic_write(p)) if p else None for p in (plot, archive)
        )
        runner.on_payload = found.append
        runner.execute(job)
        if saved is not None:
            _write_npz(saved, found[0], job, matrix)
        if picture is not None and plot is not None:
            plots.draw(picture, plot.suffix, job, runner.totals)

    if as_json:
        costs = {"plan": found[0].plan.costs} if explain else {}
        print_json(_report(job, runner) | costs | run_report(runner, target) | {"plot": plot})
    else:
        print_summary(_summary(job, runner) | run_summary(runner, target) | {"plot": plot})
        if explain:
            typer.echo(f"\n{found[0].plan}")


def _read_queries(path: AnyPath, outputs: list[AnyPath | None]) -> QueryFile:
    query_file = QueryFile(path)
    for output in outputs:
        check_not_an_input(output, [path])
    for doubt in query_file.doubts:
        warn(str(doubt))
    return query_file


def _parse_pair_cutoff(text: str) -> tuple[tuple[str, str], float]:
    if not (parts := re.fullmatch(r"(\w+)-(\w+)=(\d+\.?\d*|\.\d+)", text)):
        raise typer.BadParameter(f"--pair-cutoff must be like O-H=1.2, got {text!r}")
    return (parts[1], parts[2]), float(parts[3])


def _parse_targets(text: str) -> list[int | str]:
    targets: list[int | str] = []
    for word in text.split(","):
        parts = re.fullmatch(r"\s*(?:([A-Za-z]+)|(\d{1,10})(?:-(\d{1,10}))?)\s*", word)
        atoms = range(int(parts[2]), int(parts[3] or parts[2]) + 1) if parts and parts[2] else None
        if not parts or not (parts[1] or 0 < len(atoms or ()) <= _MAX_TARGET_RANGE):
            raise typer.BadParameter(f"--targets must be like O,0,4-9, got {word!r}")
        targets += atoms or [parts[1]]
    return targets


def _parse_properties(text: str) -> dict[str, str]:
    entries = (word.strip().partition("=") for word in text.split(","))
    return {name: key or name for name, _, key in entries}


def _parse_exclude(text: str) -> list[list[int]]:
    if not re.fullmatch(r"\d{1,10}:\d{1,10}(,\d{1,10}:\d{1,10})*", text.replace(" ", "")):
        raise typer.BadParameter(f"--exclude must be like 0:1,0:2, got {text!r}")
    return [list(map(int, pair.split(":"))) for pair in text.split(",")]


def _write_npz(file: IO[bytes], found: ChunkPairs, job: NeighborJob, matrix: bool) -> None:
    settings = job.settings
    arrays = {"batch_ptr": found.offsets, "half": settings["half"]}
    arrays["frames"] = np.array([structure.frame for structure in found.structures])
    arrays["files"] = np.array([structure.file for structure in found.structures])
    if job.queries is not None:
        arrays["query_ptr"] = found.row_offsets
    names = [*(_MATRIX_FIELDS if matrix else _LIST_FIELDS)]
    names += [name for name in ("vectors", "distances") if settings[name]]
    names += ["row_atoms"] * (settings["targets"] is not None)
    for k, (pairs, cutoff) in enumerate(zip(found.lists, job.cutoffs, strict=True)):
        result, suffix = pairs.to_matrix() if matrix else pairs, f"_{k}" * (k > 0)
        arrays |= {name + suffix: getattr(result, name) for name in names}
        arrays["cutoff" + suffix] = np.nan if cutoff is None else cutoff
    np.savez(file, format_version=NPZ_FORMAT_VERSION, **arrays)


def _report(job: NeighborJob, runner: JobRunner) -> dict[str, Any]:
    lists = []
    for k, cutoff in enumerate(job.cutoffs):
        own = runner.totals["lists"][str(k)]
        coordinations, atoms = as_arrays(own["coordination"])
        spread = None
        if coordinations.size:
            mean = float(np.average(coordinations, weights=atoms))
            spread = {"mean": mean, "min": int(coordinations[0]), "max": int(coordinations[-1])}
        lists.append({"cutoff": cutoff, "pairs": own["pairs"], "coordination": spread})
    return runner.summary() | {
        "half": job.settings["half"],
        "lists": lists,
        "methods": runner.totals["methods"],
    }


def _summary(job: NeighborJob, runner: JobRunner) -> dict[str, Any]:
    report, kind = _report(job, runner), "half" if job.settings["half"] else "full"
    pairs, spreads, next_line = [], [], "\n" + " " * 14
    for each in report["lists"]:
        cutoff = "their cutoffs" if each["cutoff"] is None else f"{each['cutoff']:g} Å"
        pairs.append(f"{each['pairs']:,} within {cutoff} ({kind} list)")
        spread = each["coordination"]
        spreads.append(
            "mean {mean:.2f}, min {min:,}, max {max:,}".format(**spread) if spread else "no atoms"
        )
    used = sorted(report["methods"].items(), key=lambda item: -item[1])
    methods = [name + f" for {count:,}" * (len(used) > 1) for name, count in used]
    seconds = runner.totals.get("seconds")
    return {
        "structures": f"{report['structures']:,} ({report['periodic']:,} periodic)",
        "atoms": f"{report['atoms']:,}",
        "queries": f"{runner.totals['queries']:,}" if "queries" in runner.totals else None,
        "pairs": next_line.join(pairs),
        "coordination": next_line.join(spreads),
        "method": ", ".join(methods) or "none needed",
        "time": None if seconds is None else f"{seconds * 1e3:,.2f} ms in the search",
    }
