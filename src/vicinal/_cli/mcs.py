"""`vicinal mcs`."""

import contextlib
import csv
import io
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from ..errors import InputError, VicinalError
from .files import check_apart, print_summary, replacing, warn

if TYPE_CHECKING:
    from ..mcs import CommonSubstructure, PairTable

CSV_FORMAT_VERSION = 1
_ROWS_AT_ONCE = 2**14


def _rule(help_text: str, *flag: str) -> Any:
    return typer.Option(*flag, help=help_text, rich_help_panel="Rules")


def mcs(
    files: Annotated[
        list[Path],
        typer.Argument(help="SMILES, CSV or SD files, or any that ASE reads.", metavar="FILE"),
    ],
    pairwise: Annotated[
        bool, typer.Option("--pairwise", help="Compare all pairs, and write CSV.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write that CSV to this file.")
    ] = None,
    smarts: Annotated[
        bool, typer.Option("--smarts", help="Give each pair's SMARTS in that CSV.")
    ] = False,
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
    hydrogens: Annotated[
        bool, typer.Option("--hydrogens", help="Match the hydrogens of SMILES and SD files too.")
    ] = False,
    file_format: Annotated[
        str | None, typer.Option("--format", help="smi, sdf, or ASE's name for a format.")
    ] = None,
    atoms: Annotated[str, _rule("elements, any, any_heavy or isotopes.")] = "elements",
    bonds: Annotated[str, _rule("order (aromatic matches single), exact or any.")] = "order",
    maximize: Annotated[str, _rule("bonds or atoms.")] = "bonds",
    match_valence: Annotated[bool, _rule("Valences must be equal.", "--match-valence")] = False,
    match_charge: Annotated[bool, _rule("Charges must be equal.", "--match-charge")] = False,
    match_isotope: Annotated[bool, _rule("Isotopes must be equal.", "--match-isotope")] = False,
    match_chirality: Annotated[
        bool, _rule("Stereocentres must turn alike.", "--match-chirality")
    ] = False,
    ring_matches_ring: Annotated[
        bool, _rule("Ring atoms and bonds match only their like.", "--ring-matches-ring")
    ] = False,
    complete_rings: Annotated[
        bool, _rule("A matched ring bond must lie on a matched cycle.", "--complete-rings")
    ] = False,
    seed: Annotated[str | None, _rule("A SMARTS that the core must contain.")] = None,
) -> None:
    """Find the largest connected substructure that the molecules in the files share.

    Example: vicinal mcs series.smi --complete-rings --draw core.svg
    """
    given = locals()
    # Imported here, so that the other commands start without Numba.
    from .._mcs import api, rules
    from . import drawing
    from .molecule_files import read_molecules

    chosen = rules.read_rules({name: given[name] for name in rules.RuleOptions.__annotations__})
    of_pairs = {"--output": output, "--smarts": smarts, "--device": device != "cpu"}
    of_a_core = {"--draw": draw, "--maps": maps, "--threshold": threshold != 1}
    for flag, value in (of_a_core if pairwise else of_pairs).items():
        if value:
            raise typer.BadParameter(f"{flag} {'excludes' if pairwise else 'needs'} --pairwise")
    if draw is not None:
        if draw.suffix.lower() != ".svg":
            raise InputError(f"a drawing is SVG, so its name must end in .svg; got {draw}")
        drawing.drawing_tools()
    target = output or draw
    check_apart(target, files)

    with contextlib.nullcontext() if target is None else replacing(target) as saved:
        entries = [
            e for path in files for e in read_molecules(path, file_format, column, hydrogens)
        ]
        if len(entries) < 2:
            raise InputError(f"{files[0]} has one molecule; a common substructure needs two")
        molecules, names = [e.molecule for e in entries], [e.name or e.place for e in entries]
        place = [entry.place for entry in entries].__getitem__
        if pairwise:
            shown = sys.stderr.isatty()
            table = api.pairwise_named(
                molecules, None, None, timeout, device, method, shown, chosen, place
            )
            _write_csv(saved, table, names, smarts)
        else:
            common = api.find_named(molecules, threshold, timeout, method, chosen, place)
            if saved is not None:
                saved.write(drawing.draw(molecules, names, common).encode())

    if not pairwise:
        _print_core(common, names, maps, draw)
        return
    if unproven := np.count_nonzero(~table.optimal):
        warn(f"{unproven:,} of the pairs timed out, and may have more in common")
    if output is not None:
        print_summary({"molecules": f"{len(names):,}", "pairs": f"{len(table):,}", "saved": output})


def _print_core(common: "CommonSubstructure", names: list[str], maps: bool, drawn: Any) -> None:
    try:
        smarts = common.smarts or "none: they have no atom in common"
    except VicinalError as error:  # stereocentres are written through RDKit
        smarts = str(error)
    having = int((common.atom_map >= 0).all(axis=1).sum())
    print_summary(
        {
            "molecules": f"{len(names):,}" + f" ({having:,} have the core)" * (having < len(names)),
            "atoms": common.num_atoms,
            "bonds": common.num_bonds,
            "optimal": "yes" if common.optimal else "no: it timed out, and a larger core may exist",
            "smarts": smarts,
            "saved": drawn,
        }
    )
    if maps:
        typer.echo()
        for name, row in zip(names, common.atom_map.tolist(), strict=True):
            typer.echo(f"{' '.join(name.split())}\t{' '.join(str(k) for k in row if k >= 0)}")


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" + name if name.startswith(tuple("=+-@")) else name


def _write_csv(saved: IO[bytes] | None, table: "PairTable", names: list[str], smarts: bool) -> None:
    labels = np.array([_as_text(name) for name in names], object)
    for first in range(0, len(table), _ROWS_AT_ONCE):
        rows = slice(first, min(first + _ROWS_AT_ONCE, len(table)))
        i, j = table.pairs[rows].T
        columns: dict[str, Any] = {
            "i": i.tolist(),
            "j": j.tolist(),
            "name_i": labels[i],
            "name_j": labels[j],
            "num_atoms": table.num_atoms[rows].tolist(),
            "num_bonds": table.num_bonds[rows].tolist(),
            "similarity": table.similarity[rows].round(6).tolist(),
            "optimal": np.where(table.optimal[rows], "true", "false"),
            "device": table.device[rows],
        }
        if smarts:
            columns["smarts"] = [table[k].smarts for k in range(first, rows.stop)]
        columns["format_version"] = [CSV_FORMAT_VERSION] * len(i)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([] if first else [columns])
        writer.writerows(zip(*columns.values(), strict=True))
        (saved or sys.stdout.buffer).write(text.getvalue().encode(errors="replace"))
