"""The problems in a system's values: a screen where the data is, then a look at what it found."""

import functools
from typing import Any

import numpy as np

from .._arrays.framework import Array, Framework, framework_or_numpy
from .._arrays.host import is_foreign
from .._neighbors import refusals
from .._neighbors.structures import stacked
from .._runtime.safety import without_locks
from ..errors import InputError
from .forms import Form
from .problems import Problem, Severity, described, not_checked


def fetched(name: str, array: Array) -> np.ndarray:
    return framework_or_numpy(array).to_host(name, array) if is_foreign(array) else array


@without_locks
class Values:
    """Of a form's usable arrays.

    Attributes:
        bad_atoms: those that are not finite.
        bad_cells: the systems whose periodic vectors are of no use.
    """

    def __init__(self, form: Form, limit: int | None, apart: bool = False) -> None:
        self._names_systems = form.batch_ptr is not None and not apart
        self.form, self.limit, self.problems = form, limit, list[Problem]()
        self.is_grouped, self.were_read = form.is_grouped, False
        self.bad_atoms, self.bad_cells = np.empty(0, np.int64), list[int]()

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        if self.form.batch_ptr is None:
            return np.array([0, self.form.positions.shape[0]])
        return fetched("batch_ptr", self.form.batch_ptr).astype(np.int64)

    @property
    def is_whole(self) -> bool:
        """Whether there is all that a search needs."""
        form = self.form
        return self.were_read and self.is_grouped and not (form.cell is None or form.pbc is None)

    def system_of(self, atom: int) -> int | None:
        return int(self.offsets.searchsorted(atom, "right")) - 1 if self.is_grouped else None

    def atom_name(self, atom: int) -> str:
        system = self.system_of(atom)
        within = atom if system is None else atom - self.offsets[system]
        if self._names_systems:
            return refusals.atom_name(atom, system, within)
        return refusals.atom_name(within, None, 0)

    def of_system(self, system: int) -> str:
        return refusals.of_system(system if self._names_systems else None)

    def check(self, to_angstrom: float, open_axes: Severity = "error") -> "Values":
        """`to_angstrom` is 0 to leave densities out."""
        form = self.form
        arrays = form.positions, form.cell, form.pbc, form.batch_ptr
        if any(is_foreign(a) and framework_or_numpy(a).is_traced(a) for a in arrays):
            remedy = "check them outside compiled code"
            self.problems.append(not_checked("the values were", "the arrays are traced", remedy))
            return self
        from . import screen, tables  # these bring Numba

        has_atoms = form.positions is not None
        has_cells = form.cell is not None and form.pbc is not None
        if not (has_atoms and has_cells and form.is_grouped):
            why, remedy = "an array is unusable", "mend that, and validate again"
            self.problems.append(not_checked("some values were", why, remedy))
        cells, pbc = (form.cell, form.pbc) if has_cells else (np.zeros((3, 3)), np.zeros(3, bool))
        subject = tables.Subject(
            form.positions, cells, pbc, form.batch_ptr, form.systems, to_angstrom * form.is_grouped
        )
        if not has_atoms:
            subject = subject._replace(positions=np.empty((0, 3)), cells=fetched("cell", cells))
            subject = subject._replace(pbc=fetched("pbc", pbc), offsets=None)
        framework = framework_or_numpy(subject.positions)
        status, notes = _screen_for(framework, subject.positions)(framework, subject)
        self.were_read = has_atoms
        if has_atoms and (status[screen.HAS_BAD_OFFSETS] or not form.systems):
            self._check_offsets()
        if status[screen.HAS_BAD_ATOM]:
            self._name_atoms(framework)
        if status[screen.HAS_BAD_CELL] or status[screen.HAS_ODD_DENSITY]:
            doubtful, densities = notes().T
            self._settle_cells(np.flatnonzero(doubtful), open_axes)
            if self.is_grouped:
                describe = functools.partial(self._density, densities, screen.DENSEST)
                self.problems += described(np.flatnonzero(densities).tolist(), describe, self.limit)
        return self

    def _check_offsets(self) -> None:
        offsets, atoms = self.offsets, self.form.positions.shape[0]
        errors: list[tuple[int | None, InputError]] = []
        if offsets[0] != 0 or offsets[-1] != atoms:
            errors.append((None, refusals.batch_ptr_ends(offsets[0], offsets[-1], atoms)))
        for system in np.flatnonzero(offsets[1:] < offsets[:-1]).tolist():
            errors.append((system, refusals.batch_ptr_falls(system, *offsets[system : system + 2])))
        self.is_grouped = not errors

        def describe(found: tuple[int | None, InputError]) -> Problem:
            remedy = "pass offsets, as in [0, *numpy.cumsum(sizes)]"
            return Problem("batch", "error", str(found[1]).partition("; ")[0], remedy, found[0])

        self.problems += described(errors, describe, self.limit)

    def _name_atoms(self, framework: Framework) -> None:
        xp, positions = framework.xp, framework.constant(self.form.positions)
        self.bad_atoms = np.flatnonzero(~fetched("flags", xp.all(xp.isfinite(positions), axis=1)))
        shown = framework.asarray(self.bad_atoms[: self.limit], positions)
        points = fetched("positions", xp.take(positions, shown, axis=0)).tolist()

        def describe(found: tuple[int, list[float]]) -> Problem:
            atom, point = found
            message = str(refusals.position_not_finite(self.atom_name(atom), point))
            remedy = "look at the step that made them, or drop the structure"
            return Problem("not_finite", "error", message, remedy, self.system_of(atom), atom)

        found = zip(self.bad_atoms.tolist(), points, strict=False)
        self.problems += described(found, describe, self.limit, len(self.bad_atoms))

    def _settle_cells(self, systems: np.ndarray, open_axes: Severity) -> None:
        from .cpu import spans_a_lattice

        if not systems.size:
            return
        count, by_code = self.form.systems, dict[str, list[Problem]]()
        cells = stacked(fetched("cell", self.form.cell), (count, 3, 3))[systems].astype(np.float64)
        pbc = stacked(fetched("pbc", self.form.pbc), (count, 3))[systems]
        lattices = np.ascontiguousarray(np.where(pbc[..., None], cells, 0.0))

        def note(code: str, severity: Severity, message: str, remedy: str, system: int) -> None:
            by_code.setdefault(code, []).append(Problem(code, severity, message, remedy, system))

        rows = systems.tolist(), cells.tolist(), pbc.tolist(), lattices
        for system, cell, flags, lattice in zip(*rows, strict=True):
            name = f"the cell{self.of_system(system)}"
            if not np.isfinite(cell).all():
                message = f"{name} must be finite (no NaN or inf), but is {cell}"
                note("not_finite", "error", message, "look at the step that made it", system)
            if not np.isfinite(lattice).all():
                self.bad_cells.append(system)
            elif any(flags) and not spans_a_lattice.run(lattice, *flags):
                which = system if self._names_systems else None
                message, _, remedy = str(refusals.dependent_cell(which, lattice[flags])).partition(
                    "; "
                )
                note("dependent_cell", "error", message, remedy, system)
                self.bad_cells.append(system)
            if stray := [axis for axis in range(3) if not flags[axis] and any(cell[axis])]:
                message = f"pbc is {flags}, but {name} is not zero on the non-periodic " + (
                    " and ".join(f"axis {axis}, {cell[axis]}" for axis in stray)
                )
                remedy = "zero such rows, as System.from_ase does, or make those axes periodic"
                note("cell_on_open_axis", open_axes, message, remedy, system)
        for problems in by_code.values():
            self.problems += described(problems, lambda problem: problem, self.limit)

    def _density(self, densities: np.ndarray, densest: float, system: int) -> Problem:
        density = densities[system]
        word, unit = ("high", "nm") if density > densest else ("low", "pm")
        message = (
            f"the density{self.of_system(system)} is {density:.3g} atoms per Å³, which is "
            f"implausibly {word}: solids and liquids have 0.01 to 0.2"
        )
        remedy = f"check the length unit, as lengths in {unit} that are taken for Å look like this"
        return Problem("density", "warning", message, remedy, system)


def _screen_for(framework: Framework, positions: Array) -> Any:
    from . import array_screen, cpu, cuda

    if not is_foreign(positions):
        return cpu.screen
    if framework.on_gpu(positions):
        return cuda.screen
    return cpu.screen if framework.on_host(positions) else array_screen.screen
