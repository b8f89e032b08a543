"""CIF, through gemmi. The sites of a small crystal are expanded to fill its cell."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._neighbors.api import neighbor_list
from ...errors import _quoted
from .elements import with_elements
from .macromolecules import parse_mmcif_block
from .parsed import Parsed, import_reader, occupancy_doubt

_SAME_SITE = 0.05  # In Å. It covers the rounding of 1/3 to 0.333.


def parse_cif(text: str) -> Iterator[Parsed]:
    """Yield the structure of each block that has atoms, or each model of an mmCIF block."""
    # Without checks, gemmi accepts blocks of the same name, as in files that were joined.
    for block in import_reader("gemmi").cif.read_string(text, check_level=0):
        if block.find_values("_atom_site.Cartn_x"):
            yield from parse_mmcif_block(block)
        elif any(block.find_values(f"_atom_site_{kind}_x") for kind in ("fract", "Cartn")):
            yield _small_structure(block)


def _small_structure(block: Any) -> Parsed:
    import ase

    gemmi, symbols = import_reader("gemmi"), block.find_values("_atom_site_type_symbol")
    has_symbols, is_fractional = bool(symbols), bool(block.find_values("_atom_site_fract_x"))
    if has_symbols and not block.find_values("_atom_site_label"):
        symbols.tag = "_atom_site_label"  # gemmi needs labels.
    structure = gemmi.make_small_structure_from_block(block)
    table = block.find(f"_atom_site_{'fract' if is_fractional else 'Cartn'}_", ["x", "y", "z"])
    if not len(table) or len(table) != len(structure.sites):
        raise ValueError("each atom site needs a label and three coordinates")
    if not is_fractional:
        for site, row in zip(structure.sites, table, strict=True):
            site.fract = structure.cell.fractionalize(
                gemmi.Position(*map(gemmi.cif.as_number, row))
            )
    is_crystal = structure.cell.parameters[:3] != (1, 1, 1)
    if is_fractional and not is_crystal:
        raise ValueError("it has fractional coordinates, but its cell lacks a length or an angle")
    if not np.isfinite([site.fract.tolist() for site in structure.sites]).all():
        raise ValueError("an atom site or the cell has a value that is not a number")
    doubts = _set_symmetry(structure, block) if is_crystal else {}
    sites = structure.get_all_unit_cell_sites() if is_crystal else list(structure.sites)
    coordinates = np.array([site.fract.tolist() for site in sites])
    if is_crystal:
        atoms = ase.Atoms(
            scaled_positions=coordinates % 1, cell=structure.cell.parameters, pbc=True
        )
        kept = _one_atom_per_site(atoms, sites, bool(structure.cell.images))
        atoms, sites = atoms[kept], [sites[k] for k in kept]
    else:
        atoms = ase.Atoms(positions=coordinates)
    doubts |= occupancy_doubt(sum(site.occ < 1 for site in sites))
    numbers = [(has_symbols and site.element.atomic_number) or -1 for site in sites]
    names = [site.type_symbol or site.label for site in sites]
    return with_elements(Parsed(atoms, doubts), numbers, names, [""] * len(sites))


def _set_symmetry(structure: Any, block: Any) -> dict[str, str]:
    """Choose the operations, and return any doubt. If it finds none, gemmi alone assumes P 1."""
    gemmi, symbol = import_reader("gemmi"), structure.spacegroup_hm
    structure.determine_and_set_spacegroup("S.H")
    if structure.spacegroup or structure.cell.images:
        group, named = structure.spacegroup, gemmi.find_spacegroup_by_name(symbol)
        number = named.number if named else structure.spacegroup_number
        if group and number not in (0, group.number):
            return _symmetry_doubt(f"it names space group {number}, but its operations give", group)
        return {}

    origin = gemmi.cif.as_string(block.find_value("_space_group_IT_coordinate_system_code") or "?")
    is_number_only = not symbol and 0 < structure.spacegroup_number <= 230
    if is_number_only:
        structure.spacegroup_hm = gemmi.find_spacegroup_by_number(structure.spacegroup_number).hm
    sizes = {}
    for choice in [origin] if origin in ("1", "2") else "12":
        structure.determine_and_set_spacegroup(choice)
        if structure.spacegroup:
            sizes[structure.spacegroup.xhm()] = len(structure.get_all_unit_cell_sites()), choice
    if not sizes:
        if given := symbol or structure.spacegroup_hall or "; ".join(structure.symops):
            raise ValueError(f"its symmetry is unknown: {_quoted(given)}; list all its operations")
        return {}
    # About the wrong origin, special positions are no longer special, and give more atoms.
    structure.determine_and_set_spacegroup(min(sizes.values())[1])
    if len(sizes) > 1:
        return _symmetry_doubt("it gives no origin choice, so it is read as", structure.spacegroup)
    if structure.symops or structure.spacegroup_hall:
        return _symmetry_doubt("its operations are faulty, so it is read as", structure.spacegroup)
    if is_number_only and 2 < structure.spacegroup_number < 75:  # These have several settings.
        return _symmetry_doubt("it gives no setting, so it is read as", structure.spacegroup)
    return {}


def _symmetry_doubt(cause: str, group: Any) -> dict[str, str]:
    return {"guessed_symmetry": f"{cause} {group.xhm()}"}


def _one_atom_per_site(atoms: Any, sites: list[Any], has_symmetry: bool) -> list[int]:
    """Keep the main element of a shared site, and one copy of a mate that the file lists too."""
    pairs, dropped = neighbor_list(atoms, _SAME_SITE, half=True), set()
    for pair in zip(pairs.i.tolist(), pairs.j.tolist(), strict=True):
        major, minor = sorted(pair, key=lambda k: (-sites[k].occ, k))
        is_mate = has_symmetry and sites[major].element == sites[minor].element
        if major != minor and (is_mate or sites[minor].occ < 1):
            dropped.add(minor)
    return [k for k in range(len(sites)) if k not in dropped]
