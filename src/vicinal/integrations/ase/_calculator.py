"""An ASE calculator for any pair potential."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import ArrayLike

import vicinal

from .._ase_conventions import atomic_number, read_cutoff
from ._searches import complete_cell


class PairPotentialCalculator(BaseCalculator):  # type: ignore[misc]
    """An ASE calculator for the energies, forces and stress of a `vicinal.pair_potential`.

    Choose a cutoff at which the potential is nearly zero, such as 2.5 σ for Lennard-Jones. The
    arguments are copied, so make a new calculator to change one.

    Args:
        potential: such as `vicinal.potentials.lennard_jones`, or a sum of potentials.
        cutoff: a length, a radius for each atom, or a dict such as `{("H", "O"): 1.2}`.
        params: the potential's `(N, K)` or `(1, K)` table, a `vicinal.TypeParams`, or a dict with
            a row for each element or for each pair of elements. For a sum, a tuple of these.
        exclude: `(K, 2)` or `(K, 5)` pairs that do not interact, or `vicinal.Groups`.

    Examples:
        >>> import ase
        >>> from vicinal.integrations.ase import PairPotentialCalculator
        >>> from vicinal.potentials import lennard_jones
        >>> dimer = ase.Atoms("Ar2", [[0, 0, 0], [0, 0, 3.8]])
        >>> dimer.calc = PairPotentialCalculator(lennard_jones, 8.5, params={"Ar": (0.0104, 3.4)})
        >>> round(dimer.get_potential_energy(), 3)
        -0.01
    """

    implemented_properties = ("energy", "free_energy", "energies", "forces", "stress")

    def __init__(
        self,
        potential: vicinal.PairPotential,
        cutoff: ArrayLike | Mapping[Any, float],
        *,
        params: ArrayLike
        | vicinal.TypeParams
        | Mapping[Any, ArrayLike]
        | Sequence[Any]
        | None = None,
        exclude: ArrayLike | vicinal.Groups | None = None,
    ) -> None:
        if not isinstance(potential, vicinal.PairPotential):
            raise vicinal.InputError(
                f"potential is a {type(potential).__name__}; make it with @vicinal.pair_potential"
            )
        super().__init__()
        self._potential = potential
        # ASE reuses results until the atoms change. Copies keep all other inputs from changing.
        self._cutoff, self._params, self._exclude = deepcopy((cutoff, params, exclude))

    def calculate(
        self, atoms: Atoms, properties: Sequence[str] = (), system_changes: Sequence[str] = ()
    ) -> None:
        """Fill `results` with every property. The stress needs three cell vectors.

        ASE calls this when needed, so use `atoms.get_forces()` and the like instead.
        """
        result = self._potential(
            atoms.positions,
            read_cutoff(self._cutoff, len(atoms), atoms.numbers),
            complete_cell(atoms),
            atoms.pbc,
            params=_read_params(self._params, atoms),
            exclude=self._exclude,
        )
        energy = float(result.energy[0])
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "energies": result.atom_energies,
            "forces": result.forces,
        }
        if atoms.cell.rank == 3:
            self.results["stress"] = full_3x3_to_voigt_6_stress(
                -result.virial[0] / atoms.cell.volume
            )


def _read_params(params: Any, atoms: Atoms) -> Any:
    if isinstance(params, tuple | list) and any(
        issubclass(kind, Mapping) for kind in set(map(type, params))
    ):
        return tuple(_read_params(each, atoms) for each in params)
    if not isinstance(params, Mapping):
        return params
    if any(isinstance(key, tuple) for key in params):
        return _read_pair_params(params, atoms)
    rows = {atomic_number(element): np.atleast_1d(row) for element, row in params.items()}
    if len({row.shape for row in rows.values()}) != 1:
        raise vicinal.InputError(f"params needs rows of one length; got {params}")
    present, element_index = np.unique(atoms.numbers, return_inverse=True)
    if missing := [chemical_symbols[number] for number in present if number not in rows]:
        raise vicinal.InputError(f"params has no row for {', '.join(missing)}; add one for each")
    table = np.array(list(rows.values()))[[list(rows).index(number) for number in present]]
    return table if len(table) == 1 else table[element_index]


def _read_pair_params(params: Mapping[Any, Any], atoms: Atoms) -> vicinal.TypeParams:
    rows = {}
    for elements, row in params.items():
        if not (isinstance(elements, tuple) and len(elements) == 2):
            raise vicinal.InputError(
                f"the keys of params must all be one element, or all two; got {elements!r}"
            )
        rows[atomic_number(elements[0]), atomic_number(elements[1])] = row
    present = np.bincount(atoms.numbers).nonzero()[0].tolist()
    missing = [
        f"{chemical_symbols[a]}-{chemical_symbols[b]}"
        for k, a in enumerate(present)
        for b in present[k:]
        if (a, b) not in rows and (b, a) not in rows
    ]
    if missing:
        raise vicinal.InputError(f"params has no row for {', '.join(missing)}; add one for each")
    return vicinal.TypeParams(atoms.numbers, rows)
