"""A sheet of molecules as SVG, with their common substructure highlighted."""

import html
import math
from typing import Any

from .._mcs.molecules import rdkit_molecules
from .._mcs.results import CommonSubstructure
from ..errors import VicinalError

SVG_FORMAT_VERSION = 1
_COLUMNS, _WIDTH, _HEIGHT, _CAPTION, _LONGEST_CAPTION = 4, 360, 260, 30, 44
_HIGHLIGHT = (0.55, 0.8, 1.0)


def drawing_tools() -> tuple[Any, Any]:
    rdkit_molecules.chem()
    try:
        from rdkit.Chem import rdDepictor
        from rdkit.Chem.Draw import rdMolDraw2D
    except ImportError as error:
        raise VicinalError(f"RDKit cannot draw here: {error}") from None
    return rdDepictor, rdMolDraw2D


def draw(molecules: list[Any], names: list[str], common: CommonSubstructure) -> str:
    depictor, _ = drawing_tools()
    alignment = depictor.ConstrainedDepictionParams()
    alignment.alignOnly = True
    columns, panels, first = min(_COLUMNS, len(molecules)), [], None
    for k, (molecule, name) in enumerate(zip(molecules, names, strict=True)):
        atoms, bonds = (
            [index for index in maps[k].tolist() if index >= 0]
            for maps in (common.atom_map, common.bond_map)
        )
        molecule = rdkit_molecules.own_copy(molecule)
        depictor.Compute2DCoords(molecule)
        if len(atoms) > 1 and first is None:
            first = molecule, atoms
        elif len(atoms) > 1 and first is not None:  # Rotate it to match the first core.
            partners = list(zip(first[1], atoms, strict=True))
            depictor.GenerateDepictionMatching2DStructure(
                molecule, first[0], partners, -1, alignment
            )
        row, column = divmod(k, columns)
        panels.append(
            f'<g transform="translate({column * _WIDTH} {row * (_HEIGHT + _CAPTION)})">\n'
            f"{_picture(molecule, atoms, bonds)}{_caption(name)}\n</g>\n"
        )
    width, height = columns * _WIDTH, math.ceil(len(panels) / columns) * (_HEIGHT + _CAPTION)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" data-format-version="{SVG_FORMAT_VERSION}">\n'
        f'<rect width="{width}" height="{height}" fill="white"/>\n{"".join(panels)}</svg>\n'
    )


def _picture(molecule: Any, atoms: list[int], bonds: list[int]) -> str:
    canvas = drawing_tools()[1].MolDraw2DSVG(_WIDTH, _HEIGHT)
    options = canvas.drawOptions()
    options.clearBackground = False
    options.setHighlightColour(_HIGHLIGHT)
    canvas.DrawMolecule(molecule, highlightAtoms=atoms, highlightBonds=bonds)
    canvas.FinishDrawing()
    text: str = canvas.GetDrawingText()
    return text[text.index(">", text.index("<svg")) + 1 : text.rindex("</svg>")]


def _caption(name: str) -> str:
    name = "".join(each if each.isprintable() else " " for each in name)
    shown = name if len(name) <= _LONGEST_CAPTION else name[: _LONGEST_CAPTION - 1] + "…"
    return (
        f'<title>{html.escape(name)}</title><text x="{_WIDTH // 2}" y="{_HEIGHT + _CAPTION // 2}" '
        f'text-anchor="middle" font-family="sans-serif" font-size="14">{html.escape(shown)}</text>'
    )
