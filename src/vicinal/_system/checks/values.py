"""The check of a system's values: finite numbers, batch offsets, cells and densities.

A scan first runs on the device that holds the data. Only what it flags is copied to the host, where
this module confirms it and writes the messages.
"""

import functools

import numpy as np

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..._neighbors.inputs import messages
from ..._neighbors.inputs.structures import stacked
from ..._runtime.safety import without_locks
from ...errors import InputError
from ..problems import Problem, Severity, describe_up_to_limit, not_checked
from .shapes import OFFSETS_REMEDY, UsableArrays


def to_host(name: str, array: Array) -> np.ndarray:
    """Any framework's array as NumPy's. `name` is what an error message calls it."""
    return framework_or_numpy(array).to_host(name, array) if is_foreign(array) else array


@without_locks
class ValueCheck:
    """Checks the values of the usable arrays, and keeps what the later checks need to know.

    Attributes:
        problems: what `run` found.
        has_valid_batch: whether it is known to which system each atom belongs.
        positions_were_read: false if the positions are traced or unusable.
        non_finite_atoms: the atoms whose position holds NaN or inf.
        unusable_cells: the systems whose periodic vectors are dependent or not finite.
    """

    def __init__(self, arrays: UsableArrays, limit: int | None, hide_batch: bool = False) -> None:
        self._names_systems = arrays.batch_ptr is not None and not hide_batch
        self.arrays, self.limit, self.problems = arrays, limit, list[Problem]()
        self.has_valid_batch, self.positions_were_read = arrays.has_valid_batch, False
        self.non_finite_atoms, self.unusable_cells = np.empty(0, np.int64), list[int]()

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        if self.arrays.batch_ptr is None:
            return np.array([0, self.arrays.positions.shape[0]])
        return to_host("batch_ptr", self.arrays.batch_ptr).astype(np.int64)

    @property
    def can_search(self) -> bool:
        """Whether every array that a neighbor search needs is usable."""
        has_cells = self.arrays.cell is not None and self.arrays.pbc is not None
        return self.positions_were_read and self.has_valid_batch and has_cells

    def system_of(self, atom: int) -> int | None:
        return int(self.offsets.searchsorted(atom, "right")) - 1 if self.has_valid_batch else None

    def atom_name(self, atom: int) -> str:
        system = self.system_of(atom)
        within = atom if system is None else atom - self.offsets[system]
        if self._names_systems:
            return messages.atom_name(atom, system, within)
        return messages.atom_name(within, None, 0)

    def of_system(self, system: int) -> str:
        """The words " of system 3" for a message, or nothing if no batch is to be mentioned."""
        return messages.of_system(system if self._names_systems else None)

    def run(self, to_angstrom: float, open_axis_severity: Severity = "error") -> "ValueCheck":
        """Fill the attributes. If `to_angstrom` is 0, the densities are not checked."""
        arrays = self.arrays
        scanned = arrays.positions, arrays.cell, arrays.pbc, arrays.batch_ptr
        if any(is_foreign(a) and framework_or_numpy(a).is_traced(a) for a in scanned):
            remedy = "check them outside compiled code"
            self.problems.append(not_checked("the values were", "the arrays are traced", remedy))
            return self
        # These import Numba, which `import vicinal` must not load.
        from ..scan import dispatch, records, value_scan

        has_positions = arrays.positions is not None
        has_cells = arrays.cell is not None and arrays.pbc is not None
        if not (has_positions and has_cells and arrays.has_valid_batch):
            why, remedy = "an array is unusable", "mend that, and validate again"
            self.problems.append(not_checked("some values were", why, remedy))
        # An unusable array is replaced by a harmless one, so that the others are still checked.
        cells = arrays.cell if has_cells else np.zeros((3, 3))
        pbc = arrays.pbc if has_cells else np.zeros(3, bool)
        to_angstrom *= arrays.has_valid_batch
        given = records.ScanInput(
            arrays.positions, cells, pbc, arrays.batch_ptr, arrays.num_systems, to_angstrom
        )
        if not has_positions:
            given = given._replace(positions=np.empty((0, 3)), cells=to_host("cell", cells))
            given = given._replace(pbc=to_host("pbc", pbc), offsets=None)
        framework = framework_or_numpy(given.positions)
        run_scan = dispatch.choose_scan(framework, given.positions)
        status, fetch_per_system = run_scan(framework, given)
        self.positions_were_read = has_positions
        if has_positions and (status[value_scan.HAS_BAD_OFFSETS] or not arrays.num_systems):
            self._check_offsets()
        if status[value_scan.HAS_NON_FINITE_ATOM]:
            self._report_non_finite_atoms(framework)
        if status[value_scan.HAS_SUSPECT_CELL] or status[value_scan.HAS_ODD_DENSITY]:
            is_suspect, densities = fetch_per_system().T
            self._check_cells(np.flatnonzero(is_suspect), open_axis_severity)
            if self.has_valid_batch:
                self._report_densities(densities, value_scan.MAX_DENSITY)
        return self

    def _check_offsets(self) -> None:
        offsets, num_atoms = self.offsets, self.arrays.positions.shape[0]
        errors: list[tuple[int | None, InputError]] = []
        if offsets[0] != 0 or offsets[-1] != num_atoms:
            errors.append((None, messages.batch_ptr_ends(offsets[0], offsets[-1], num_atoms)))
        for system in np.flatnonzero(offsets[1:] < offsets[:-1]).tolist():
            errors.append((system, messages.batch_ptr_falls(system, *offsets[system : system + 2])))
        self.has_valid_batch = not errors

        def describe(finding: tuple[int | None, InputError]) -> Problem:
            system, error = finding
            return Problem("batch", "error", error.cause, OFFSETS_REMEDY, system)

        self.problems += describe_up_to_limit(errors, describe, self.limit)

    def _report_non_finite_atoms(self, framework: Framework) -> None:
        xp, positions = framework.xp, framework.stop_gradient(self.arrays.positions)
        is_finite = to_host("flags", xp.all(xp.isfinite(positions), axis=1))
        self.non_finite_atoms = atoms = np.flatnonzero(~is_finite)
        listed = framework.asarray(atoms[: self.limit], positions)
        points = to_host("positions", xp.take(positions, listed, axis=0)).tolist()

        def describe(finding: tuple[int, list[float]]) -> Problem:
            atom, point = finding
            message = messages.position_not_finite(self.atom_name(atom), point).cause
            remedy = "look at the step that made them, or drop the structure"
            return Problem("not_finite", "error", message, remedy, self.system_of(atom), atom)

        findings = zip(atoms.tolist(), points, strict=False)
        self.problems += describe_up_to_limit(findings, describe, self.limit, len(atoms))

    def _check_cells(self, systems: np.ndarray, open_axis_severity: Severity) -> None:
        """Test the suspect cells exactly. One that is only very skewed is valid."""
        from ..scan.cpu import spans_a_lattice

        if not systems.size:
            return
        count, by_code = self.arrays.num_systems, dict[str, list[Problem]]()
        cells = stacked(to_host("cell", self.arrays.cell), (count, 3, 3))
        cells = cells[systems].astype(np.float64)
        pbc = stacked(to_host("pbc", self.arrays.pbc), (count, 3))[systems]
        lattices = np.ascontiguousarray(np.where(pbc[..., None], cells, 0.0))

        def report(code: str, severity: Severity, message: str, remedy: str, system: int) -> None:
            by_code.setdefault(code, []).append(Problem(code, severity, message, remedy, system))

        rows = systems.tolist(), cells.tolist(), pbc.tolist(), lattices
        for system, cell, periodic, lattice in zip(*rows, strict=True):
            name = f"the cell{self.of_system(system)}"
            if not np.isfinite(cell).all():
                message = f"{name} must be finite (no NaN or inf), but is {cell}"
                report("not_finite", "error", message, "look at the step that made it", system)
            if not np.isfinite(lattice).all():
                self.unusable_cells.append(system)
            elif any(periodic) and not spans_a_lattice.run(lattice, *periodic):
                named_system = system if self._names_systems else None
                error = messages.dependent_cell(named_system, lattice[periodic])
                assert error.remedy is not None
                report("dependent_cell", "error", error.cause, error.remedy, system)
                self.unusable_cells.append(system)
            if open_axes := [axis for axis in range(3) if not periodic[axis] and any(cell[axis])]:
                message = f"pbc is {periodic}, but {name} is not zero on the non-periodic " + (
                    " and ".join(f"axis {axis}, {cell[axis]}" for axis in open_axes)
                )
                remedy = "zero such rows, as System.from_ase does, or make those axes periodic"
                report("cell_on_open_axis", open_axis_severity, message, remedy, system)
        for problems in by_code.values():
            self.problems += describe_up_to_limit(problems, lambda problem: problem, self.limit)

    def _report_densities(self, densities: np.ndarray, max_density: float) -> None:
        """The scan gives 0 for every density that is plausible."""

        def describe(system: int) -> Problem:
            density = densities[system]
            word, unit = ("high", "nm") if density > max_density else ("low", "pm")
            message = (
                f"the density{self.of_system(system)} is {density:.3g} atoms per Å³, which is "
                f"implausibly {word}: solids and liquids have 0.01 to 0.2"
            )
            remedy = (
                f"check the length unit, as lengths in {unit} that are taken for Å look like this"
            )
            return Problem("density", "warning", message, remedy, system)

        systems = np.flatnonzero(densities).tolist()
        self.problems += describe_up_to_limit(systems, describe, self.limit)
