"""PDB and mmCIF, through gemmi. The atoms keep the order of the file."""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .elements import with_elements
from .parsed import Parsed, asymmetric_unit_doubt, import_reader, occupancy_doubt

_FIRST_HYBRID_36 = 10 * 36**4 - 10**5  # The serial number after 99999 is A0000.
_COLUMNS_BEFORE_CHARGE = 78  # Old files have line numbers after them, which gemmi would refuse.
# Atom names, in their four columns. One of four characters starts in the first for any element.
_TWO_LETTER_SYMBOL, _LEFT_ALIGNED = re.compile(r"[A-Z]{2}[\d ] "), re.compile(r"[A-Z][\d ]{2} ")


class _Sites(NamedTuple):
    """The columns of one model, with its alternate locations."""

    positions: np.ndarray
    numbers: np.ndarray  # -1 if the file gives no element.
    occupancies: np.ndarray
    names: list[str]
    residue_names: list[str]
    residue_ids: list[Any]
    altlocs: list[str]


def parse_pdb_model(text: str) -> Parsed:
    gemmi = import_reader("gemmi")
    lines = text.removesuffix("\n").split("\n")
    rows = [line for line in lines if line.startswith(("ATOM", "HETATM"))]
    header = lines[: len(lines) - len(rows)]
    # gemmi joins residues of equal number, which repeat in a large box. Serials restore the order.
    numbered = [f"{row[:4]}  {_serial(k)}{row[11:]}" for k, row in enumerate(rows)]
    # It ignores or refuses a short line.
    content = "".join(f"{line:80}\n" for line in header + numbered).encode("ascii", "replace")
    structure = gemmi.read_pdb_string(content, max_line_length=_COLUMNS_BEFORE_CHARGE)
    found = sorted(structure[0].all(), key=lambda each: each.atom.serial)
    atoms = [each.atom for each in found]
    has_element = [any(map(str.isalpha, row[76:78])) for row in rows]
    sites = _Sites(
        np.array([atom.pos.tolist() for atom in atoms]),
        np.where(has_element, [atom.element.atomic_number for atom in atoms], -1),
        np.array([atom.occ for atom in atoms]),
        _names(rows, atoms),
        [each.residue.name for each in found],
        [row[21:27] + row[72:76].strip() for row in rows],
        [atom.altloc.strip("\0") for atom in atoms],
    )
    return _model(sites, structure)


def _names(rows: list[str], atoms: list[Any]) -> list[str]:
    """The atoms' names, with "Ca" in place of "CA" where its column says that it is calcium.

    Only a symbol of two letters starts in column 13, unless the file aligns all names to the left.
    """
    names = [atom.name for atom in atoms]
    if any(_LEFT_ALIGNED.fullmatch(row[12:16]) for row in rows):
        return names
    return [
        name.capitalize() if _TWO_LETTER_SYMBOL.fullmatch(row[12:16]) else name
        for name, row in zip(names, rows, strict=True)
    ]


def _serial(index: int) -> str:
    return f"{index:5d}" if index < 10**5 else np.base_repr(_FIRST_HYBRID_36 + index, 36)


def parse_mmcif_block(block: Any) -> Iterator[Parsed]:
    """Yield each model. gemmi's own `Structure` has no atoms unless the file names their chains."""
    gemmi = import_reader("gemmi")

    def column(*tags: str) -> list[str]:
        values = next(filter(None, (block.find_values(f"_atom_site.{t}") for t in tags)), None)
        return list(map(gemmi.cif.as_string, values)) if values else [""] * len(positions)

    table = block.find("_atom_site.Cartn_", ["x", "y", "z"])
    if not len(table):
        raise ValueError("its atoms lack Cartn_y or Cartn_z")
    positions = np.array([list(map(gemmi.cif.as_number, table.column(k))) for k in range(3)]).T
    residue_tags = "label_asym_id", "auth_asym_id", "label_seq_id", "auth_seq_id"
    sites = _Sites(
        positions,
        np.array([gemmi.Element(s).atomic_number if s else -1 for s in column("type_symbol")]),
        np.array(list(map(gemmi.cif.as_number, column("occupancy")))),
        column("label_atom_id", "auth_atom_id"),
        column("label_comp_id", "auth_comp_id"),
        list(zip(*map(column, (*residue_tags, "pdbx_PDB_ins_code")), strict=True)),
        column("label_alt_id"),
    )
    models = collections.defaultdict(list)
    for index, model in enumerate(column("pdbx_PDB_model_num")):
        models[model].append(index)
    block.find_mmcif_category("_atom_site.").erase()
    structure = gemmi.make_structure_from_block(block)
    length = gemmi.cif.as_number(block.find_value("_cell.length_a") or "?")
    if length > 1 and structure.cell.a != length:
        raise ValueError("its cell lacks a length or an angle")
    for indices in models.values():
        yield _model(_select(sites, indices), structure)


def _select(sites: _Sites, indices: list[int]) -> _Sites:
    columns: list[Any] = [
        each[indices] if isinstance(each, np.ndarray) else [each[k] for k in indices]
        for each in sites
    ]
    return _Sites(*columns)


def _first_locations(sites: _Sites) -> list[int]:
    """The atoms that remain if only the first alternate location of each is kept.

    gemmi's own function also removes atoms that merely repeat a name or a residue number.
    """
    kept, first_altlocs, first_residues = [], dict[Any, str](), dict[Any, tuple[str, str]]()
    for k, altloc in enumerate(sites.altlocs):
        if altloc:
            place, residue = sites.residue_ids[k], sites.residue_names[k]
            first_residue, first_altloc = first_residues.setdefault(place, (residue, altloc))
            if residue == first_residue:  # Otherwise the whole residue is an alternative.
                first_altloc = first_altlocs.setdefault((place, sites.names[k]), altloc)
            if altloc != first_altloc:
                continue
        kept.append(k)
    return kept


def _model(sites: _Sites, structure: Any) -> Parsed:
    import ase

    kept, doubts = _first_locations(sites), {}
    if dropped := len(sites.positions) - len(kept):
        sites = _select(sites, kept)
        doubts["alternate_locations"] = (
            f"it has alternate locations; the first of each atom is kept, and the others "
            f"({dropped:,}) are left out"
        )
    # Simulation programs write an occupancy of 0 for every atom.
    is_partial = (sites.occupancies > 0) & (sites.occupancies < 1)
    if dropped:
        is_partial &= [not altloc for altloc in sites.altlocs]
    doubts |= occupancy_doubt(int(is_partial.sum()))
    cell, group = _cell(structure.cell), structure.spacegroup_hm.strip()
    if cell is not None and group.replace(" ", "").upper() not in ("", "P1"):
        doubts |= asymmetric_unit_doubt(group)
    elif not all(operation.given for operation in structure.ncs):
        doubts |= asymmetric_unit_doubt("a non-crystallographic symmetry")
    atoms = ase.Atoms(positions=sites.positions, cell=cell, pbc=cell is not None)
    return with_elements(Parsed(atoms, doubts), sites.numbers, sites.names, sites.residue_names)


def _cell(cell: Any) -> np.ndarray | None:
    from ase.geometry import cell_to_cellpar, cellpar_to_cell

    if cell.parameters[:3] in ((1, 1, 1), (0, 0, 0)):  # Both stand for "no crystal".
        return None
    # SCALE may turn the cell. If it has another shape, it is left over from an earlier cell.
    turned = np.array(cell.orth.mat.tolist()).T
    is_turned = cell.explicit_matrices and np.allclose(
        cell_to_cellpar(turned), cell.parameters, rtol=1e-3
    )
    return turned if is_turned else np.asarray(cellpar_to_cell(cell.parameters))
