"""`vicinal neighbors`."""

import contextlib
import re
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
import typer

from .._datasets.files import check_apart, replacing
from .._datasets.neighbors import Found, NeighborJob, histogram
from .._datasets.running import Run
from .._neighbors.request import SWITCHES
from . import options, plots
from .printing import print_json, print_summary, run_report, run_summary

NPZ_FORMAT_VERSION = 1
_LIST_FIELDS = ("i", "j", "shifts", "ptr", "counts")
_MATRIX_FIELDS = ("indices", "shifts", "counts")
_MOST_NAMED_ATOMS = 10**7


def _of_pairs(help_text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Which pairs", **more)


def neighbors(
    files: options.StructureFiles,
    cutoff: Annotated[
        list[float] | None, _of_pairs("List pairs closer than this, in Å. May be repeated.")
    ] = None,
    radii: Annotated[
        float | None, _of_pairs("Or closer than so many times their covalent radii's sum.")
    ] = None,
    pair_cutoff: Annotated[
        list[str] | None,
        _of_pairs("A cutoff for two elements; --cutoff serves any others.", metavar="O-H=1.2"),
    ] = None,
    half: Annotated[bool, _of_pairs("List each pair once.", "--half")] = False,
    self_pairs: Annotated[bool, _of_pairs("Pair each atom with itself.", "--self-pairs")] = False,
    targets: Annotated[
        str | None, _of_pairs("Rows for these elements or atoms only.", metavar="O,0,4-9")
    ] = None,
    exclude: Annotated[
        str | None, _of_pairs("Leave out these pairs of atoms.", metavar="0:1,0:2")
    ] = None,
    nearest: Annotated[int | None, _of_pairs("Keep each atom's K nearest.", metavar="K")] = None,
    tie_tolerance: Annotated[float | None, _of_pairs("And all this near the K-th.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Save to NAME.npz, or stream to a folder NAME.parquet."
        ),
    ] = None,
    sort: Annotated[bool, typer.Option("--sort", help="Order each row by j and shift.")] = False,
    vectors: Annotated[bool, typer.Option("--vectors", help="Save pair vectors too.")] = False,
    distances: Annotated[bool, typer.Option("--distances", help="Save distances too.")] = False,
    matrix: Annotated[bool, typer.Option("--matrix", help="Save a padded matrix to .npz.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Plot radial distribution and coordination to .png or .svg.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, naive, cell_list or cluster_tile.")] = "auto",
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each method's estimated cost.")
    ] = False,
    file_format: options.Format = None,
    as_json: options.Json = False,
    skip_invalid: options.SkipInvalid = False,
    scheduler: options.Scheduler = None,
    threads: options.Threads = None,
    progress: options.Progress = None,
) -> None:
    """Find the neighbors in every structure of the files, and print a summary.

    Example: vicinal neighbors water.extxyz --cutoff 5 -o pairs.npz --plot rdf.png
    """
    given = dict(locals())
    options.check_output(output, ".npz")
    archive = None if options.is_dataset(output) else output
    if not (cutoff or pair_cutoff or radii is not None):
        raise typer.BadParameter("--cutoff is needed, or --radii or --pair-cutoff")
    if matrix and archive is None:
        raise typer.BadParameter("--matrix needs -o NAME.npz")
    if explain and output != archive:
        raise typer.BadParameter("--explain plans all structures at once, so it excludes Parquet")
    query = {
        name: given[name] for name in (*SWITCHES, "radii", "nearest", "tie_tolerance", "method")
    }
    query |= {"pair_cutoffs": dict(map(_pair_cutoff, pair_cutoff or ()))}
    if len(query["pair_cutoffs"]) < len(pair_cutoff or ()):
        raise typer.BadParameter("--pair-cutoff names two elements twice")
    query |= {"targets": targets and _targets(targets), "exclude": exclude and _pairs(exclude)}
    job = NeighborJob(cutoff, query, file_format, plot is not None, explain or archive is not None)
    if plot is not None:
        plots.check_name(plot)
        check_apart(plot, [*files, *filter(None, [output])])

    found: list[Found] = []
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(options.new_run(given))
        # Opened first, so that a path that cannot be written fails before the work is done.
        picture, saved = (stack.enter_context(replacing(p)) if p else None for p in (plot, archive))
        run.on_product = found.append
        run.execute(job)
        if saved is not None:
            _write_npz(saved, found[0], job, matrix)
        if picture is not None and plot is not None:
            plots.draw(picture, plot.suffix, job, run.tally)

    if as_json:
        costs = {"plan": found[0].plan.costs} if explain else {}
        print_json(_report(job, run) | costs | run_report(run, output) | {"plot": plot})
    else:
        print_summary(_summary(job, run) | run_summary(run, output) | {"plot": plot})
        if explain:
            typer.echo(f"\n{found[0].plan}")


def _pair_cutoff(text: str) -> tuple[tuple[str, str], float]:
    if not (parts := re.fullmatch(r"(\w+)-(\w+)=(\d+\.?\d*|\.\d+)", text)):
        raise typer.BadParameter(f"--pair-cutoff must be like O-H=1.2, got {text!r}")
    return (parts[1], parts[2]), float(parts[3])


def _targets(text: str) -> list[int | str]:
    targets: list[int | str] = []
    for word in text.split(","):
        parts = re.fullmatch(r"\s*(?:([A-Za-z]+)|(\d{1,10})(?:-(\d{1,10}))?)\s*", word)
        atoms = range(int(parts[2]), int(parts[3] or parts[2]) + 1) if parts and parts[2] else None
        if not parts or not (parts[1] or 0 < len(atoms or ()) <= _MOST_NAMED_ATOMS):
            raise typer.BadParameter(f"--targets must be like O,0,4-9, got {word!r}")
        targets += atoms or [parts[1]]
    return targets


def _pairs(text: str) -> list[list[int]]:
    if not re.fullmatch(r"\d{1,10}:\d{1,10}(,\d{1,10}:\d{1,10})*", text.replace(" ", "")):
        raise typer.BadParameter(f"--exclude must be like 0:1,0:2, got {text!r}")
    return [list(map(int, pair.split(":"))) for pair in text.split(",")]


def _write_npz(file: IO[bytes], found: Found, job: NeighborJob, matrix: bool) -> None:
    settings = job.settings
    arrays = {"batch_ptr": found.offsets, "half": settings["half"]}
    arrays["frames"] = np.array([structure.frame for structure in found.structures])
    arrays["files"] = np.array([structure.file for structure in found.structures])
    names = [*(_MATRIX_FIELDS if matrix else _LIST_FIELDS)]
    names += [name for name in ("vectors", "distances") if settings[name]]
    names += ["row_atoms"] * (settings["targets"] is not None)
    for k, (pairs, cutoff) in enumerate(zip(found.lists, job.cutoffs, strict=True)):
        result, suffix = pairs.to_matrix() if matrix else pairs, f"_{k}" * (k > 0)
        arrays |= {name + suffix: getattr(result, name) for name in names}
        arrays["cutoff" + suffix] = np.nan if cutoff is None else cutoff
    np.savez(file, format_version=NPZ_FORMAT_VERSION, **arrays)


def _report(job: NeighborJob, run: Run) -> dict[str, Any]:
    lists = []
    for k, cutoff in enumerate(job.cutoffs):
        own = run.tally["lists"][str(k)]
        degrees, atoms = histogram(own["coordination"])
        spread = None
        if degrees.size:
            mean = float(np.average(degrees, weights=atoms))
            spread = {"mean": mean, "min": int(degrees[0]), "max": int(degrees[-1])}
        lists.append({"cutoff": cutoff, "pairs": own["pairs"], "coordination": spread})
    return run.summary() | {
        "half": job.settings["half"],
        "lists": lists,
        "methods": run.tally["methods"],
    }


def _summary(job: NeighborJob, run: Run) -> dict[str, Any]:
    report, kind = _report(job, run), "half" if job.settings["half"] else "full"
    pairs, spreads, next_line = [], [], "\n" + " " * 14
    for each in report["lists"]:
        reach = "their cutoffs" if each["cutoff"] is None else f"{each['cutoff']:g} Å"
        pairs.append(f"{each['pairs']:,} within {reach} ({kind} list)")
        spread = each["coordination"]
        spreads.append(
            "mean {mean:.2f}, min {min:,}, max {max:,}".format(**spread) if spread else "no atoms"
        )
    used = sorted(report["methods"].items(), key=lambda item: -item[1])
    methods = [name + f" for {count:,}" * (len(used) > 1) for name, count in used]
    seconds = run.tally.get("seconds")
    return {
        "structures": f"{report['structures']:,} ({report['periodic']:,} periodic)",
        "atoms": f"{report['atoms']:,}",
        "pairs": next_line.join(pairs),
        "coordination": next_line.join(spreads),
        "method": ", ".join(methods) or "none needed",
        "time": None if seconds is None else f"{seconds * 1e3:,.2f} ms in the search",
    }
