"""`vicinal mcs`."""

import contextlib
import csv
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from .._datasets.files import atomic_write, check_not_an_input
from .._datasets.jobs.runner import JobRunner
from .._datasets.paths import AnyPath, as_path
from .._runtime.progress import progress_bar
from ..errors import InputError, VicinalError
from . import options
from .printing import print_json, print_summary, run_report, run_summary, warn

if TYPE_CHECKING:
    from .._datasets.jobs.molecule_input import MoleculeInput
    from .._mcs.screening.hits import Selection
    from ..mcs import CommonSubstructure, PairTable

CSV_FORMAT_VERSION = 1
_ROWS_AT_ONCE = 2**14


def _rule_option(help_text: str, *flag: str) -> Any:
    return typer.Option(*flag, help=help_text, rich_help_panel="Rules")


def mcs(
    files: Annotated[
        list[str],
        typer.Argument(help="SMILES, CSV or SD files, or any structure files.", metavar="FILE..."),
    ],
    pairwise: Annotated[
        bool, typer.Option("--pairwise", help="Compare all pairs, and write CSV.")
    ] = False,
    query: Annotated[
        str | None,
        typer.Option(help="Compare this with each molecule.", metavar="SMILES_OR_FILE"),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(
            help="Keep the most similar N for each molecule or query.", metavar="N", min=1
        ),
    ] = None,
    min_similarity: Annotated[
        float | None, typer.Option(help="Keep the pairs that are at least this similar, 0 to 1.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="Write it to NAME.csv, or stream to a folder NAME.parquet."
        ),
    ] = None,
    smarts: Annotated[bool, typer.Option("--smarts", help="Give each pair's SMARTS too.")] = False,
    draw: Annotated[
        Path | None, typer.Option(help="Draw the molecules and their core to this .svg file.")
    ] = None,
    maps: Annotated[
        bool, typer.Option("--maps", help="List the core's atoms in each molecule.")
    ] = False,
    threshold: Annotated[
        float, typer.Option(help="The fraction of the molecules that must have the core.")
    ] = 1.0,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for a search; then its best so far counts.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, mapping or grow.")] = "auto",
    device: Annotated[str, typer.Option(help="cpu, or for --pairwise cuda or cuda:N.")] = "cpu",
    column: Annotated[
        str | None, typer.Option(help="The heading of the SMILES, or their column from 1.")
    ] = None,
    name_column: Annotated[
        str | None, typer.Option(help="The heading of the names, their column, or an SD field.")
    ] = None,
    hydrogens: Annotated[
        bool, typer.Option("--hydrogens", help="Match the hydrogens of SMILES and SD files too.")
    ] = False,
    file_format: Annotated[
        str | None, typer.Option("--format", help="smi, csv, sdf, or a structure format.")
    ] = None,
    atoms: Annotated[str, _rule_option("elements, any, any_heavy or isotopes.")] = "elements",
    bonds: Annotated[str, _rule_option("order (aromatic matches single), exact or any.")] = "order",
    maximize: Annotated[str, _rule_option("bonds or atoms.")] = "bonds",
    match_valence: Annotated[
        bool, _rule_option("Valences must be equal.", "--match-valence")
    ] = False,
    match_charge: Annotated[bool, _rule_option("Charges must be equal.", "--match-charge")] = False,
    match_isotope: Annotated[
        bool, _rule_option("Isotopes must be equal.", "--match-isotope")
    ] = False,
    match_chirality: Annotated[
        bool, _rule_option("Stereocentres must turn alike.", "--match-chirality")
    ] = False,
    match_bond_stereo: Annotated[
        bool, _rule_option("Double bonds must both be E, or both Z.", "--match-bond-stereo")
    ] = False,
    ring_matches_ring: Annotated[
        bool, _rule_option("Ring atoms and bonds match only their like.", "--ring-matches-ring")
    ] = False,
    complete_rings: Annotated[
        bool, _rule_option("A matched ring bond must lie on a matched cycle.", "--complete-rings")
    ] = False,
    complete_ring_atoms: Annotated[
        bool, _rule_option("So must a matched ring atom.", "--complete-ring-atoms")
    ] = False,
    ring_match: Annotated[
        str | None, _rule_option("atoms or bonds: --ring-matches-ring for only those.")
    ] = None,
    ring_fusion: Annotated[str | None, _rule_option("permissive or strict.")] = None,
    max_distance: Annotated[
        float | None, _rule_option("Matched atoms must lie this close, as posed.")
    ] = None,
    tie_break: Annotated[
        str | None, _rule_option("rmsd: of the largest maps, the closest as posed.")
    ] = None,
    seed: Annotated[str | None, _rule_option("A SMARTS that the core must contain.")] = None,
    as_json: options.Json = False,
    skip_invalid: options.SkipInvalid = False,
    scheduler: options.Scheduler = None,
    shared_files: options.SharedFiles = None,
    threads: options.Threads = None,
    progress: options.Progress = None,
) -> None:
    """Find the largest connected substructure that the molecules in the files share.

    Example: vicinal mcs series.smi --complete-rings --draw core.svg

    Example: vicinal mcs library.smi --query 'CC(=O)Oc1ccccc1C(=O)O' --top 10
    """
    arguments = dict(locals())
    # Imported here, so that the other commands start without Numba.
    from .._datasets.jobs.molecule_input import MoleculeInput
    from .._datasets.jobs.pairwise import PairwiseJob
    from .._datasets.readers.molecule_files import MoleculeReadOptions
    from .._mcs.api import read_selection
    from .._mcs.rules import RuleOptions
    from . import drawing

    rules = {name: arguments[name] for name in RuleOptions.__annotations__}
    if ring_match not in (None, "atoms", "bonds"):
        raise typer.BadParameter(f"--ring-match must be atoms or bonds; got {ring_match!r}")
    if ring_match and ring_matches_ring:
        raise typer.BadParameter("--ring-matches-ring covers atoms and bonds; drop --ring-match")
    rules["ring_matches_ring"] = ring_matches_ring or ring_match or False
    rules["complete_rings"] = "atoms" if complete_ring_atoms else complete_rings
    selection = read_selection(min_similarity, top)
    pairwise = arguments["pairwise"] = pairwise or query is not None or selection is not None
    read_options = MoleculeReadOptions(file_format, column, hydrogens, name_column)
    source = MoleculeInput(paths := list(map(as_path, files)), read_options, rules, query)
    pairwise_only = {"--output": output, "--smarts": smarts, "--device": device != "cpu"}
    core_only = {"--draw": draw, "--maps": maps, "--threshold": threshold != 1}
    for flag, value in (core_only if pairwise else pairwise_only).items():
        if value:
            raise typer.BadParameter(
                f"{flag} {'excludes' if pairwise else 'needs'} --pairwise"
                + ", --query, --top and --min-similarity" * pairwise
            )
    target = options.read_output(arguments, ".csv")
    check_not_an_input(target, [source.query_path] if source.query_path else [])
    if scheduler and not options.is_dataset(target):
        raise typer.BadParameter("--scheduler needs --pairwise and -o NAME.parquet")
    if draw is not None:
        if draw.suffix.lower() != ".svg":
            raise InputError(f"a drawing is SVG, so its name must end in .svg; got {draw}")
        drawing.drawing_tools()
        check_not_an_input(draw, paths)

    with options.make_runner(arguments) as runner:
        if runner.output is not None:
            runner.execute(PairwiseJob(source, timeout, method, device, smarts, selection))
            _print_pairs(runner, target, as_json, {})
        else:
            _run_in_memory(runner, source, selection, arguments)


def _run_in_memory(
    runner: JobRunner,
    source: "MoleculeInput",
    selection: "Selection | None",
    arguments: dict[str, Any],
) -> None:
    from .._mcs import api
    from . import drawing

    target, timeout, method = (
        arguments["output"] or arguments["draw"],
        arguments["timeout"],
        arguments["method"],
    )
    with contextlib.nullcontext() if target is None else atomic_write(target) as saved:
        entries, rules = list(source.records(runner, arguments["pairwise"])), source.rules
        molecules, names = [e.molecule for e in entries], [e.name or e.place for e in entries]
        queries = source.queries
        place = [entry.place for entry in (*(queries or ()), *entries)].__getitem__
        if arguments["pairwise"]:
            mols = molecules if queries is None else [each.molecule for each in queries]
            others = None if queries is None else molecules
            how = timeout, arguments["device"], method, runner.progress
            table = api.pairwise_named(mols, others, None, *how, rules, place, selection)
            first_names = names if queries is None else [q.name or q.place for q in queries]
            blocks = _row_blocks(table, first_names, names, arguments["smarts"])
            if saved is not None or not arguments["as_json"]:
                _write_csv(saved or sys.stdout.buffer, blocks)
        else:
            with progress_bar("searching", None, runner.progress):
                common = api.find_named(
                    molecules, arguments["threshold"], timeout, method, rules, place
                )
            if saved is not None:
                saved.write(drawing.draw(molecules, names, common, timeout).encode())

    if not arguments["pairwise"]:
        _print_core(runner, common, names, arguments)
        return
    timed_out = int(np.count_nonzero(~table.optimal))
    runner.totals = {"molecules": len(names), "pairs": len(table), "timed_out": timed_out}
    rows = [dict(zip(b, row, strict=True)) for b in blocks for row in zip(*b.values(), strict=True)]
    _print_pairs(runner, target, arguments["as_json"], {"table": rows} if target is None else {})


def _print_pairs(
    runner: JobRunner, saved: AnyPath | None, as_json: bool, more: dict[str, Any]
) -> None:
    if timed_out := runner.totals["timed_out"]:
        warn(f"{timed_out:,} of the pairs timed out, and may have more in common")
    if as_json:
        print_json(runner.summary() | more | run_report(runner, saved))
    elif saved is not None:
        counts = {name: f"{runner.totals[name]:,}" for name in ("molecules", "pairs")}
        print_summary(counts | run_summary(runner, saved))


def _print_core(
    runner: JobRunner, common: "CommonSubstructure", names: list[str], arguments: dict[str, Any]
) -> None:
    try:
        smarts, why_none = common.smarts, "none: they have no atom in common"
    except VicinalError as error:  # A pattern with stereocentres needs RDKit.
        smarts, why_none = None, str(error)
    with_core = int((common.atom_map >= 0).all(axis=1).sum())
    if arguments["as_json"]:
        core = {name: getattr(common, name) for name in ("num_atoms", "num_bonds", "optimal")}
        maps = {"atom_map": common.atom_map.tolist(), "bond_map": common.bond_map.tolist()}
        report = {"molecules": len(names), **core, "smarts": smarts, "names": names, **maps}
        print_json(report | run_report(runner, arguments["draw"]))
        return
    summary = {
        "molecules": f"{len(names):,}"
        + f" ({with_core:,} have the core)" * (with_core < len(names)),
        "atoms": common.num_atoms,
        "bonds": common.num_bonds,
        "optimal": "yes" if common.optimal else "no: it timed out, and a larger core may exist",
        "smarts": smarts or why_none,
    }
    print_summary(summary | run_summary(runner, arguments["draw"]))
    if arguments["maps"]:
        typer.echo()
        for name, row in zip(names, common.atom_map.tolist(), strict=True):
            typer.echo(f"{' '.join(name.split())}\t{' '.join(str(k) for k in row if k >= 0)}")


def _row_blocks(
    table: "PairTable", first_names: list[str], second_names: list[str], smarts: bool
) -> Iterator[dict[str, list[Any]]]:
    from .._datasets.jobs.pairwise import table_columns

    names = np.array(first_names, object), np.array(second_names, object)
    for first in range(0, max(len(table), 1), _ROWS_AT_ONCE):  # With no rows, there is a header.
        rows = slice(first, first + _ROWS_AT_ONCE)
        i, j = table.pairs[rows].T
        columns = {"i": i, "j": j, "name_i": names[0][i], "name_j": names[1][j]}
        columns |= table_columns(table, rows, smarts)
        yield {name: np.asarray(column, object).tolist() for name, column in columns.items()}


def _escape_formula(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" + name if name.startswith(tuple("=+-@")) else name


def _write_csv(file: IO[bytes], blocks: Iterator[dict[str, list[Any]]]) -> None:
    for number, columns in enumerate(blocks):
        columns |= {
            name: list(map(_escape_formula, columns[name])) for name in ("name_i", "name_j")
        }
        columns["similarity"] = np.round(columns["similarity"], 6).tolist()
        columns["optimal"] = ["true" if proven else "false" for proven in columns["optimal"]]
        columns["format_version"] = [CSV_FORMAT_VERSION] * len(columns["i"])
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([] if number else [columns])
        writer.writerows(zip(*columns.values(), strict=True))
        file.write(text.getvalue().encode(errors="replace"))
