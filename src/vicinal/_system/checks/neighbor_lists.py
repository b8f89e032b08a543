"""Compares a neighbor list from another program with the list that vicinal finds.

Every given pair is turned so that `i <= j`, and is sorted together with the reference, which is
vicinal's half list. The rows of one pair then form a group: first the reference, then the given row
that ran forward, then the one that ran backward. A group that lacks a row, or has one twice, shows
a missing, extra or duplicate pair.

On a GPU this runs in the framework's own operations. On other devices the search passes through
the host, and so does the list.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array
from ..._arrays.host import as_array, is_foreign
from ..._neighbors.api import neighbor_list
from ..._neighbors.inputs.structures import stacked
from ..._neighbors.results.lists import NeighborList, NeighborMatrix
from ...errors import InputError
from ..problems import Problem, describe_up_to_limit
from .values import ValueCheck, to_host

_FIELD_NAMES = ("i", "j", "shifts", "vectors", "distances")
_REFERENCE, _FORWARD, _BACKWARD = range(3)  # The roles of the rows, in their order within a group.
# A vector may be off by this many machine epsilons, times the size of the terms that add up to it.
_TOLERANCE_IN_EPS = 16
_LARGEST_SHIFT = 2**31 - 1


def read_list(neighbors: Any) -> dict[str, Array]:
    """Return the arrays of a list by name. A result of vicinal loses its padding."""
    if isinstance(neighbors, NeighborMatrix):
        neighbors = neighbors.to_pairs()
    if isinstance(neighbors, NeighborList):
        rows = neighbors._targets  # a query's number follows those of the atoms
        if rows is not None and (to_host("rows", rows) >= neighbors._num_atoms).any():
            raise InputError(
                "neighbors was searched for queries, but only a list among the atoms can be checked"
            )
        framework, present = framework_or_numpy(neighbors.i), vars(neighbors)
        slots = framework.asarray(np.flatnonzero(to_host("mask", neighbors.mask)), neighbors.i)
        given = {n: present[n] for n in _FIELD_NAMES if present.get(n) is not None}
        return {name: framework.xp.take(array, slots, axis=0) for name, array in given.items()}
    if isinstance(neighbors, tuple | list) and 2 <= len(neighbors) <= len(_FIELD_NAMES):
        neighbors = dict(zip(_FIELD_NAMES, neighbors, strict=False))
    if not isinstance(neighbors, Mapping) or "i" not in neighbors or "j" not in neighbors:
        raise InputError(
            "neighbors must be (i, j, shifts, vectors, distances), of which the last three may be "
            "left out or None; a mapping with these names; or a result of vicinal"
        )
    if unknown := [name for name in neighbors if name not in _FIELD_NAMES]:
        raise InputError(
            f"neighbors has {unknown[0]!r}, which would go unchecked", f"use {_FIELD_NAMES}"
        )
    given = {name: neighbors[name] for name in _FIELD_NAMES if neighbors.get(name) is not None}
    return {name: a if is_foreign(a) else as_array(name, a) for name, a in given.items()}


def check_list_shapes(given: dict[str, Array]) -> list[Problem]:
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


class ListComparison:
    """One comparison of a given list with the system that `values` has checked."""

    def __init__(self, values: ValueCheck, given: dict[str, Array]) -> None:
        self.values, self.problems, arrays = values, list[Problem](), values.arrays
        framework = framework_or_numpy(arrays.positions)
        self.on_gpu = is_foreign(arrays.positions) and framework.on_gpu(arrays.positions)
        self.positions = arrays.positions if self.on_gpu else to_host("positions", arrays.positions)
        self.framework = framework_or_numpy(self.positions)
        self.xp, self.positions = self.framework.xp, self.framework.stop_gradient(self.positions)
        self.given = {name: self._to_device(array) for name, array in given.items()}
        shape = self.given["i"].shape[0], 3
        self.given.setdefault(
            "shifts", self.framework.full(shape, 0, self.xp.int32, self.positions)
        )
        for name in self.given.keys() & {"shifts", "vectors"}:
            self.given[name] = self.xp.reshape(self.given[name], shape)

    def _to_device(self, array: Array) -> Array:
        framework, like = self.framework, self.positions
        if (
            self.on_gpu
            and framework_or_numpy(array) is framework
            and framework.same_device(array, like)
        ):
            return framework.stop_gradient(array)
        array = to_host("neighbors", array)
        if array.dtype.kind == "u":  # PyTorch has few operations for unsigned integers.
            array = array.astype(np.int64)
        return framework.asarray(array, like) if self.on_gpu else array

    def _report(self, flags: Array, columns: list[Array], describe: Callable[..., Problem]) -> None:
        """Add a problem for each flagged row. Only those rows are copied to the host."""
        rows = self.xp.nonzero(flags)[0]
        if rows.shape[0]:
            listed = rows[: self.values.limit]
            values = [to_host("pairs", self.xp.take(c, listed, axis=0)).tolist() for c in columns]
            found, limit = zip(*values, strict=True), self.values.limit
            self.problems += describe_up_to_limit(
                found, lambda row: describe(*row), limit, rows.shape[0]
            )

    def _pair_problem(
        self, code: str, pair: tuple[int, int, Any], complaint: str, remedy: str
    ) -> Problem:
        atom, partner, shift = pair
        message = f"pair ({atom}, {partner}) with shift {shift} {complaint}"
        system = self.values.system_of(atom) if 0 <= atom < self.positions.shape[0] else None
        return Problem(code, "error", message, remedy, system, atom, partner)

    def run(self, cutoff: Any, half: bool) -> list[Problem]:
        given, arrays = self._check_ranges(), self.values.arrays
        cell, pbc, ptr = (
            each if self.on_gpu or each is None else to_host("the cell", each)
            for each in (arrays.cell, arrays.pbc, arrays.batch_ptr)
        )
        reference = neighbor_list(self.positions, cutoff, cell, pbc, batch_ptr=ptr, half=True)
        self._compare_pairs(given, reference, half)
        if given.keys() & {"vectors", "distances"}:
            self._compare_geometry(given)
        return self.problems

    def _check_ranges(self) -> dict[str, Array]:
        """Report the pairs with an impossible index or shift, and return the list without them."""
        xp, given, atoms = self.xp, self.given, self.positions.shape[0]
        index = self.framework.index_dtype()
        i, j, shifts = xp.astype(given["i"], index), xp.astype(given["j"], index), given["shifts"]
        inside = (i >= 0) & (i < atoms) & (j >= 0) & (j < atoms)
        if xp.isdtype(shifts.dtype, "integral"):
            shifts = xp.astype(shifts, index)
        is_integer = xp.all(
            (xp.round(shifts) == shifts) & (xp.abs(shifts) <= _LARGEST_SHIFT), axis=1
        )
        checks = (
            ("index_range", ~inside, f"is out of range: there are {atoms} atoms", "count from 0"),
            (
                "bad_shift",
                inside & ~is_integer,
                "is not a whole number of cells",
                "pass S, not S @ cell",
            ),
        )
        for code, flags, complaint, remedy in checks:
            describe = lambda *pair: self._pair_problem(code, pair, complaint, remedy)  # noqa: B023, E731
            self._report(flags, [i, j, shifts], describe)
        valid, given = xp.nonzero(inside & is_integer)[0], given | {"i": i, "j": j}
        given = {name: xp.take(array, valid, axis=0) for name, array in given.items()}
        return given | {"shifts": xp.astype(given["shifts"], index)}

    def _compare_pairs(self, given: dict[str, Array], reference: NeighborList, half: bool) -> None:
        """Report duplicate, missing and extra pairs, by the sort that the module describes."""
        xp, i, j, shifts = self.xp, given["i"], given["j"], given["shifts"]
        a, b, c = xp.sign(shifts[:, 0]), xp.sign(shifts[:, 1]), xp.sign(shifts[:, 2])
        # For an atom and its own image, the first shift that is not zero decides the direction.
        backward = (i > j) | ((i == j) & (4 * a + 2 * b + c < 0))

        def after_reference(first: Array, second: Array) -> Array:
            return xp.concat([xp.astype(first, i.dtype), second])

        i, j = (
            after_reference(reference.i, xp.minimum(i, j)),
            after_reference(reference.j, xp.maximum(i, j)),
        )
        shifts = after_reference(reference.shifts, xp.where(backward[:, None], -shifts, shifts))
        roles = after_reference(
            reference.i * 0 + _REFERENCE, xp.astype(backward, i.dtype) + _FORWARD
        )
        if not roles.shape[0]:
            return
        order = self._lexsort([i, j, shifts[:, 0], shifts[:, 1], shifts[:, 2], roles])
        i, j, shifts, roles = (xp.take(each, order, axis=0) for each in (i, j, shifts, roles))
        boundary = self.framework.full((1,), True, xp.bool, roles)
        differs = (i[1:] != i[:-1]) | (j[1:] != j[:-1]) | xp.any(shifts[1:] != shifts[:-1], axis=1)
        starts_group, ends_group = xp.concat([boundary, differs]), xp.concat([differs, boundary])
        previous_role, is_given = xp.roll(roles, 1), roles != _REFERENCE
        repeats = (
            ~starts_group
            & is_given
            & ((previous_role != _REFERENCE) if half else (previous_role == roles))
        )
        groups = self.framework.cumsum(xp.astype(starts_group, roles.dtype))[1:] - 1
        is_true_pair = xp.take(xp.take(roles, xp.nonzero(starts_group)[0]), groups) == _REFERENCE
        is_first = starts_group | (previous_role == _REFERENCE)
        lacks_reverse = is_true_pair & (
            (ends_group & (roles == _FORWARD)) | (is_first & (roles == _BACKWARD))
        )

        was_reversed = roles == _BACKWARD  # Messages show each pair as it was given.
        i, j = xp.where(was_reversed, j, i), xp.where(was_reversed, i, j)
        columns = [i, j, xp.where(was_reversed[:, None], -shifts, shifts)]
        for code, flags, complaint, remedy in (
            ("duplicate_pair", repeats, "is listed again" + ", or its reverse" * half, "drop one"),
            (
                "missing_reverse",
                lacks_reverse & (not half),
                "has no reverse",
                "add it, or pass half=True",
            ),
            (
                "missing_pair",
                ends_group & ~is_given,
                "is missing",
                "check the list's cutoff and cell",
            ),
            (
                "extra_pair",
                starts_group & is_given,
                "is no pair",
                "drop it, or check the sign of the shifts",
            ),
        ):
            if bool(xp.any(flags)):
                self._report_pairs(code, flags, columns, complaint, remedy)

    def _report_pairs(
        self, code: str, flags: Array, columns: list[Array], complaint: str, remedy: str
    ) -> None:
        xp, rows = self.xp, self.xp.nonzero(flags)[0]
        i, j, shifts = (xp.take(column, rows, axis=0) for column in columns)
        vectors, _ = self._vectors(i, j, shifts)
        lengths = xp.sqrt(xp.sum(vectors * vectors, axis=1))
        pbc = stacked(to_host("pbc", self.values.arrays.pbc), (self.values.arrays.num_systems, 3))

        def describe(atom: int, partner: int, shift: list[int], length: float) -> Problem:
            system, why = self.values.system_of(atom), f"at a distance of {length!r}"
            if code == "extra_pair" and system != self.values.system_of(partner):
                why = "as its atoms are in different systems"
            elif code == "extra_pair" and np.any(np.compress(~pbc[system], shift)):
                why = "as it shifts along an axis that is not periodic"
            return self._pair_problem(code, (atom, partner, shift), f"{complaint}, {why}", remedy)

        self._report(rows >= 0, [i, j, shifts, lengths], describe)

    def _lexsort(self, columns: list[Array]) -> Array:
        """Return the order that sorts the rows by their first column, then the second, and so on.

        The columns are packed into as few integer keys as possible, so one sort is usually enough.
        """
        xp, keys, key_range = self.xp, list[Array](), 0
        for column in columns:
            low = int(xp.min(column))
            size, most = int(xp.max(column)) - low + 1, xp.iinfo(column.dtype).max
            if keys and key_range * size <= most:
                keys[-1], key_range = keys[-1] * size + (column - low), key_range * size
            else:
                keys.append(column - low if size <= most else column)
                key_range = size
        order = xp.argsort(keys.pop(), stable=True)
        for key in reversed(keys):
            order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
        return order

    def _vectors(self, i: Array, j: Array, shifts: Array) -> tuple[Array, Array]:
        """Return each pair's vector, and the size of its terms, which sets its rounding error."""
        xp, arrays, real = self.xp, self.values.arrays, self.framework.real_dtype()
        pbc = stacked(self._to_device(arrays.pbc), (arrays.num_systems, 3))
        cells = stacked(xp.astype(self._to_device(arrays.cell), real), (arrays.num_systems, 3, 3))
        cells = xp.where(pbc[..., None], cells, 0.0)
        systems = xp.searchsorted(
            xp.astype(self._to_device(self.values.offsets[1:]), i.dtype), i + 1
        )
        origins, ends = (xp.astype(xp.take(self.positions, k, axis=0), real) for k in (i, j))
        offset, size = 0.0, xp.abs(origins) + xp.abs(ends)
        for axis in range(3):
            rows = xp.take(cells[:, axis, :], systems, axis=0)
            term = xp.astype(shifts[:, axis : axis + 1], real) * rows
            offset, size = offset + term, size + xp.abs(term)
        return (ends - origins) + offset, xp.sum(size, axis=1)

    def _compare_geometry(self, given: dict[str, Array]) -> None:
        xp, columns = self.xp, [given["i"], given["j"], given["shifts"]]
        vectors, size = self._vectors(*columns)
        expected = {"vectors": vectors, "distances": xp.sqrt(xp.sum(vectors * vectors, axis=1))}
        for name in filter(given.__contains__, expected):
            kinds = [a.dtype for a in (given[name], self.positions) if _is_real(xp, a)]
            tolerance = _TOLERANCE_IN_EPS * max(float(xp.finfo(kind).eps) for kind in kinds)
            error = xp.abs(xp.astype(given[name], vectors.dtype) - expected[name])
            error = xp.max(error, axis=1) if error.ndim == 2 else error

            def describe(*row: Any, one: str = name[:-1]) -> Problem:
                remedy = "use positions[j] - positions[i] + shifts @ cell, of these positions"
                complaint = f"has the {one} {row[3]}, but it is {row[4]}"
                return self._pair_problem(f"wrong_{one}", row[:3], complaint, remedy)

            self._report(
                ~(error <= tolerance * size), [*columns, given[name], expected[name]], describe
            )


def _is_real(xp: Any, array: Array) -> bool:
    return bool(xp.isdtype(array.dtype, "real floating"))
