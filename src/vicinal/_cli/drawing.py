"""A sheet of molecules as SVG, with their common substructure highlighted."""

import html
import math
from typing import Any

from .._mcs.molecules import rdkit_molecules
from .._mcs.molecules.library import is_from_coordinates
from .._mcs.molecules.rdkit_process import DEFAULT_SECONDS, run_apart
from .._mcs.results import CommonSubstructure
from ..errors import VicinalError

SVG_FORMAT_VERSION = 1
_COLUMNS, _WIDTH, _HEIGHT, _CAPTION, _LONGEST_CAPTION = 4, 360, 260, 30, 44
_HIGHLIGHT = (0.55, 0.8, 1.0)
_UNKNOWN_ORDERS = "bonds from distances; their orders are unknown"
_FIX = "leave out --draw, or pass a longer --timeout"


def drawing_tools() -> tuple[Any, Any]:
    rdkit_molecules.chem()
    try:
        from rdkit.Chem import rdDepictor
        from rdkit.Chem.Draw import rdMolDraw2D
    except ImportError as error:
        raise VicinalError(f"RDKit cannot draw here: {error}") from None
    return rdDepictor, rdMolDraw2D


def draw(
    molecules: list[Any], names: list[str], common: CommonSubstructure, timeout: float | None
) -> str:
    """Each molecule is drawn in the helper process, because RDKit can take hours for a cage."""
    columns, panels, first = min(_COLUMNS, len(molecules)), [], None
    seconds = max(timeout or 0, DEFAULT_SECONDS)
    for k, (molecule, name) in enumerate(zip(molecules, names, strict=True)):
        atoms, bonds = (
            [index for index in maps[k].tolist() if index >= 0]
            for maps in (common.atom_map, common.bond_map)
        )
        laid_out, picture = run_apart(
            _picture, (molecule, atoms, bonds, first), seconds, f"draw {name:.80}", _FIX
        )
        if len(atoms) > 1 and first is None:
            first = laid_out, atoms
        row, column = divmod(k, columns)
        panels.append(
            f'<g transform="translate({column * _WIDTH} {row * (_HEIGHT + _CAPTION)})">\n'
            f"{picture}{_caption(name, is_from_coordinates(molecule))}\n</g>\n"
        )
    width, height = columns * _WIDTH, math.ceil(len(panels) / columns) * (_HEIGHT + _CAPTION)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" data-format-version="{SVG_FORMAT_VERSION}">\n'
        f'<rect width="{width}" height="{height}" fill="white"/>\n{"".join(panels)}</svg>\n'
    )


def _picture(molecule: Any, atoms: list[int], bonds: list[int], first: Any) -> tuple[Any, str]:
    """The molecule with its layout, and its SVG. `first` is an earlier layout and its core."""
    (depictor, drawer), chem = drawing_tools(), rdkit_molecules.chem()
    has_orders, molecule = not is_from_coordinates(molecule), rdkit_molecules.own_copy(molecule)
    chem.GetSymmSSSR(molecule)
    depictor.Compute2DCoords(molecule)
    if len(atoms) > 1 and first is not None:  # Rotate it to match the first core.
        alignment = depictor.ConstrainedDepictionParams()
        alignment.alignOnly = True
        partners = list(zip(first[1], atoms, strict=True))
        depictor.GenerateDepictionMatching2DStructure(molecule, first[0], partners, -1, alignment)
    canvas = drawer.MolDraw2DSVG(_WIDTH, _HEIGHT)
    options = canvas.drawOptions()
    options.clearBackground = False
    options.setHighlightColour(_HIGHLIGHT)
    shown = molecule if has_orders else _without_orders(molecule)
    canvas.DrawMolecule(shown, highlightAtoms=atoms, highlightBonds=bonds)
    canvas.FinishDrawing()
    text: str = canvas.GetDrawingText()
    return molecule, text[text.index(">", text.index("<svg")) + 1 : text.rindex("</svg>")]


def _without_orders(molecule: Any) -> Any:
    """A solid line would claim a single bond, and a bare corner would imply hydrogens."""
    chem = rdkit_molecules.chem()
    molecule = chem.Mol(molecule)
    for bond in molecule.GetBonds():
        bond.SetBondType(chem.BondType.ZERO)  # which is drawn dashed
    for atom in molecule.GetAtoms():
        count = atom.GetNumExplicitHs()
        hydrogens = "H" * (count > 0) + f"<sub>{count}</sub>" * (count > 1)
        atom.SetProp("_displayLabel", atom.GetSymbol() + hydrogens)
        atom.SetChiralTag(chem.ChiralType.CHI_UNSPECIFIED)
    return molecule


def _caption(name: str, from_coordinates: bool) -> str:
    name = "".join(each if each.isprintable() else " " for each in name)
    shown = name if len(name) <= _LONGEST_CAPTION else name[: _LONGEST_CAPTION - 1] + "…"
    note = _text(_UNKNOWN_ORDERS, _HEIGHT + _CAPTION - 3, 10) if from_coordinates else ""
    return f"<title>{html.escape(name)}</title>{_text(shown, _HEIGHT + _CAPTION // 2, 14)}{note}"


def _text(text: str, y: int, size: int) -> str:
    return (
        f'<text x="{_WIDTH // 2}" y="{y}" text-anchor="middle" font-family="sans-serif" '
        f'font-size="{size}">{html.escape(text)}</text>'
    )
