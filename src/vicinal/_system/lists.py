"""Someone else's neighbor list, compared with the definition of a pair.

On a GPU this runs in the framework's own operations; on other devices the search passes through
the host, and so does the list.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._arrays.framework import Array, framework_or_numpy
from .._arrays.host import as_array, is_foreign
from .._neighbors.api import neighbor_list
from .._neighbors.results import NeighborList, NeighborMatrix
from .._neighbors.structures import stacked
from ..errors import InputError
from .problems import Problem, described
from .values import Values, fetched

_NAMES = ("i", "j", "shifts", "vectors", "distances")
_OURS, _FORWARD, _BACKWARD = range(3)  # the roles of the rows that are sorted together
_ROUNDINGS = 16  # that a vector may be off by, in its largest term
_LARGEST_SHIFT = 2**31 - 1


def read_list(neighbors: Any) -> dict[str, Array]:
    if isinstance(neighbors, NeighborMatrix):
        neighbors = neighbors.to_pairs()
    if isinstance(neighbors, NeighborList):
        framework, present = framework_or_numpy(neighbors.i), vars(neighbors)
        slots = framework.asarray(np.flatnonzero(fetched("mask", neighbors.mask)), neighbors.i)
        given = {n: present[n] for n in _NAMES if present.get(n) is not None}
        return {name: framework.xp.take(array, slots, axis=0) for name, array in given.items()}
    if isinstance(neighbors, tuple | list) and 2 <= len(neighbors) <= len(_NAMES):
        neighbors = dict(zip(_NAMES, neighbors, strict=False))
    if not isinstance(neighbors, Mapping) or "i" not in neighbors or "j" not in neighbors:
        raise InputError(
            "neighbors must be (i, j, shifts, vectors, distances), of which the last three may be "
            "left out or None; a mapping with these names; or a result of vicinal"
        )
    if unknown := [name for name in neighbors if name not in _NAMES]:
        raise InputError(f"neighbors has {unknown[0]!r}, which would go unchecked; use {_NAMES}")
    given = {name: neighbors[name] for name in _NAMES if neighbors.get(name) is not None}
    return {name: a if is_foreign(a) else as_array(name, a) for name, a in given.items()}


def form_problems(given: dict[str, Array]) -> list[Problem]:
    problems, size = [], given["i"].shape[0] if given["i"].ndim == 1 else "P"
    for name, array in given.items():
        shape = (size, 3) if name in ("shifts", "vectors") else (size,)
        if tuple(array.shape) != shape and (size or array.shape != (0,)):
            message = f"the list's {name} must have shape {shape}, got {tuple(array.shape)}"
            problems.append(Problem("shape", "error", message, "give each pair one row"))
        xp, kinds = framework_or_numpy(array).xp, ("integral", "real floating")
        if size and not xp.isdtype(array.dtype, kinds[0] if name in "ij" else kinds):
            message = f"the list's {name} cannot have dtype {array.dtype}"
            problems.append(Problem("dtype", "error", message, "convert it"))
    return problems


class Comparison:
    def __init__(self, values: Values, given: dict[str, Array]) -> None:
        self.values, self.problems, form = values, list[Problem](), values.form
        framework = framework_or_numpy(form.positions)
        self.on_gpu = is_foreign(form.positions) and framework.on_gpu(form.positions)
        self.positions = form.positions if self.on_gpu else fetched("positions", form.positions)
        self.framework = framework_or_numpy(self.positions)
        self.xp, self.positions = self.framework.xp, self.framework.constant(self.positions)
        self.given = {name: self._moved(array) for name, array in given.items()}
        shape = self.given["i"].shape[0], 3
        self.given.setdefault(
            "shifts", self.framework.full(shape, 0, self.xp.int32, self.positions)
        )
        for name in self.given.keys() & {"shifts", "vectors"}:
            self.given[name] = self.xp.reshape(self.given[name], shape)

    def _moved(self, array: Array) -> Array:
        framework, like = self.framework, self.positions
        if (
            self.on_gpu
            and framework_or_numpy(array) is framework
            and framework.same_device(array, like)
        ):
            return framework.constant(array)
        array = fetched("neighbors", array)
        if array.dtype.kind == "u":  # which PyTorch can hardly compute with
            array = array.astype(np.int64)
        return framework.asarray(array, like) if self.on_gpu else array

    def _report(self, flags: Array, columns: list[Array], describe: Callable[..., Problem]) -> None:
        """Only the flagged rows of the columns come to the host."""
        places = self.xp.nonzero(flags)[0]
        if places.shape[0]:
            shown = places[: self.values.limit]
            rows = [fetched("pairs", self.xp.take(c, shown, axis=0)).tolist() for c in columns]
            found, limit = zip(*rows, strict=True), self.values.limit
            self.problems += described(found, lambda row: describe(*row), limit, places.shape[0])

    def _problem(self, code: str, pair: tuple[int, int, Any], fault: str, remedy: str) -> Problem:
        atom, partner, shift = pair
        message = f"pair ({atom}, {partner}) with shift {shift} {fault}"
        system = self.values.system_of(atom) if 0 <= atom < self.positions.shape[0] else None
        return Problem(code, "error", message, remedy, system, atom, partner)

    def run(self, cutoff: Any, half: bool) -> list[Problem]:
        given, form = self._in_range(), self.values.form
        cell, pbc, ptr = (
            each if self.on_gpu or each is None else fetched("the cell", each)
            for each in (form.cell, form.pbc, form.batch_ptr)
        )
        ours = neighbor_list(self.positions, cutoff, cell, pbc, batch_ptr=ptr, half=True)
        self._compare_sets(given, ours, half)
        if given.keys() & {"vectors", "distances"}:
            self._compare_measures(given)
        return self.problems

    def _in_range(self) -> dict[str, Array]:
        xp, given, atoms = self.xp, self.given, self.positions.shape[0]
        index = self.framework.index_dtype()
        i, j, shifts = xp.astype(given["i"], index), xp.astype(given["j"], index), given["shifts"]
        inside = (i >= 0) & (i < atoms) & (j >= 0) & (j < atoms)
        if xp.isdtype(shifts.dtype, "integral"):
            shifts = xp.astype(shifts, index)
        whole = xp.all((xp.round(shifts) == shifts) & (xp.abs(shifts) <= _LARGEST_SHIFT), axis=1)
        faults = (
            ("index_range", ~inside, f"is out of range: there are {atoms} atoms", "count from 0"),
            (
                "bad_shift",
                inside & ~whole,
                "is not a whole number of cells",
                "pass S, not S @ cell",
            ),
        )
        for code, flags, fault, remedy in faults:
            describe = lambda *pair: self._problem(code, pair, fault, remedy)  # noqa: B023, E731
            self._report(flags, [i, j, shifts], describe)
        kept, given = xp.nonzero(inside & whole)[0], given | {"i": i, "j": j}
        given = {name: xp.take(array, kept, axis=0) for name, array in given.items()}
        return given | {"shifts": xp.astype(given["shifts"], index)}

    def _compare_sets(self, given: dict[str, Array], ours: NeighborList, half: bool) -> None:
        """Sorted with our half list, each pair's rows lie together: ours, forward, backward."""
        xp, i, j, shifts = self.xp, given["i"], given["j"], given["shifts"]
        a, b, c = xp.sign(shifts[:, 0]), xp.sign(shifts[:, 1]), xp.sign(shifts[:, 2])
        backward = (i > j) | ((i == j) & (4 * a + 2 * b + c < 0))

        def after_ours(own: Array, theirs: Array) -> Array:
            return xp.concat([xp.astype(own, i.dtype), theirs])

        i, j = after_ours(ours.i, xp.minimum(i, j)), after_ours(ours.j, xp.maximum(i, j))
        shifts = after_ours(ours.shifts, xp.where(backward[:, None], -shifts, shifts))
        roles = after_ours(ours.i * 0 + _OURS, xp.astype(backward, i.dtype) + _FORWARD)
        if not roles.shape[0]:
            return
        order = self._lexical_order([i, j, shifts[:, 0], shifts[:, 1], shifts[:, 2], roles])
        i, j, shifts, roles = (xp.take(each, order, axis=0) for each in (i, j, shifts, roles))
        edge = self.framework.full((1,), True, xp.bool, roles)
        differs = (i[1:] != i[:-1]) | (j[1:] != j[:-1]) | xp.any(shifts[1:] != shifts[:-1], axis=1)
        opens, closes = xp.concat([edge, differs]), xp.concat([differs, edge])
        before, theirs = xp.roll(roles, 1), roles != _OURS
        repeats = ~opens & theirs & ((before != _OURS) if half else (before == roles))
        groups = self.framework.running_sum(xp.astype(opens, roles.dtype))[1:] - 1
        is_pair = xp.take(xp.take(roles, xp.nonzero(opens)[0]), groups) == _OURS
        is_first = opens | (before == _OURS)
        lone = is_pair & ((closes & (roles == _FORWARD)) | (is_first & (roles == _BACKWARD)))

        turned = roles == _BACKWARD  # reported as they were given
        i, j = xp.where(turned, j, i), xp.where(turned, i, j)
        columns = [i, j, xp.where(turned[:, None], -shifts, shifts)]
        for code, flags, fault, remedy in (
            ("duplicate_pair", repeats, "is listed again" + ", or its reverse" * half, "drop one"),
            ("missing_reverse", lone & (not half), "has no reverse", "add it, or pass half=True"),
            ("missing_pair", closes & ~theirs, "is missing", "check the list's cutoff and cell"),
            (
                "extra_pair",
                opens & theirs,
                "is no pair",
                "drop it, or check the sign of the shifts",
            ),
        ):
            if bool(xp.any(flags)):
                self._report_pairs(code, flags, columns, fault, remedy)

    def _report_pairs(
        self, code: str, flags: Array, columns: list[Array], fault: str, remedy: str
    ) -> None:
        xp, places = self.xp, self.xp.nonzero(flags)[0]
        i, j, shifts = (xp.take(column, places, axis=0) for column in columns)
        vectors, _ = self._vectors(i, j, shifts)
        lengths = xp.sqrt(xp.sum(vectors * vectors, axis=1))
        pbc = stacked(fetched("pbc", self.values.form.pbc), (self.values.form.systems, 3))

        def describe(atom: int, partner: int, shift: list[int], length: float) -> Problem:
            system, why = self.values.system_of(atom), f"at a distance of {length!r}"
            if code == "extra_pair" and system != self.values.system_of(partner):
                why = "as its atoms are in different systems"
            elif code == "extra_pair" and np.any(np.compress(~pbc[system], shift)):
                why = "as it shifts along an axis that is not periodic"
            return self._problem(code, (atom, partner, shift), f"{fault}, {why}", remedy)

        self._report(places >= 0, [i, j, shifts, lengths], describe)

    def _lexical_order(self, columns: list[Array]) -> Array:
        """Columns are packed into as few keys as hold them, which is nearly always one."""
        xp, keys, room = self.xp, list[Array](), 0
        for column in columns:
            low = int(xp.min(column))
            size, most = int(xp.max(column)) - low + 1, xp.iinfo(column.dtype).max
            if keys and room * size <= most:
                keys[-1], room = keys[-1] * size + (column - low), room * size
            else:
                keys.append(column - low if size <= most else column)
                room = size
        order = xp.argsort(keys.pop(), stable=True)
        for key in reversed(keys):
            order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
        return order

    def _vectors(self, i: Array, j: Array, shifts: Array) -> tuple[Array, Array]:
        """And the size of each one's terms, which its rounding error grows with."""
        xp, form, real = self.xp, self.values.form, self.framework.real_dtype()
        pbc = stacked(self._moved(form.pbc), (form.systems, 3))
        cells = stacked(xp.astype(self._moved(form.cell), real), (form.systems, 3, 3))
        cells = xp.where(pbc[..., None], cells, 0.0)
        systems = xp.searchsorted(xp.astype(self._moved(self.values.offsets[1:]), i.dtype), i + 1)
        origins, ends = (xp.astype(xp.take(self.positions, k, axis=0), real) for k in (i, j))
        moved, size = 0.0, xp.abs(origins) + xp.abs(ends)
        for axis in range(3):
            rows = xp.take(cells[:, axis, :], systems, axis=0)
            term = xp.astype(shifts[:, axis : axis + 1], real) * rows
            moved, size = moved + term, size + xp.abs(term)
        return (ends - origins) + moved, xp.sum(size, axis=1)

    def _compare_measures(self, given: dict[str, Array]) -> None:
        xp, columns = self.xp, [given["i"], given["j"], given["shifts"]]
        vectors, size = self._vectors(*columns)
        right = {"vectors": vectors, "distances": xp.sqrt(xp.sum(vectors * vectors, axis=1))}
        for name in filter(given.__contains__, right):
            kinds = [a.dtype for a in (given[name], self.positions) if _is_real(xp, a)]
            rounding = _ROUNDINGS * max(float(xp.finfo(kind).eps) for kind in kinds)
            error = xp.abs(xp.astype(given[name], vectors.dtype) - right[name])
            error = xp.max(error, axis=1) if error.ndim == 2 else error

            def describe(*row: Any, one: str = name[:-1]) -> Problem:
                remedy = "use positions[j] - positions[i] + shifts @ cell, of these positions"
                fault = f"has the {one} {row[3]}, but it is {row[4]}"
                return self._problem(f"wrong_{one}", row[:3], fault, remedy)

            self._report(
                ~(error <= rounding * size), [*columns, given[name], right[name]], describe
            )


def _is_real(xp: Any, array: Array) -> bool:
    return bool(xp.isdtype(array.dtype, "real floating"))
