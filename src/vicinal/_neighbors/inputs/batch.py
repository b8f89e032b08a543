"""The systems of a call: their atoms, cells and periodicity, checked and grouped."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._arrays.host import as_flags, as_floats, as_integers
from ..._arrays.scalars import as_count
from ..._runtime import memory
from ...errors import InputError
from . import messages
from .messages import ATOMS, PointSet
from .structures import geometry_of, is_atoms, refuse_own_parts

MAX_ATOMS = 2**31 - 2
_PERIODIC, _OPEN = np.ones(3, bool), np.zeros(3, bool)
# Each system costs memory even if empty, so one wrong label must not create billions of them.
_BYTES_PER_SYSTEM = 1024
SYSTEMS_THAT_SURELY_FIT = memory.BYTES_THAT_SURELY_FIT // _BYTES_PER_SYSTEM
MAX_EMPTY_SYSTEMS_WITHOUT_COUNT = 2**18


@dataclass(slots=True)
class Batch:
    positions: np.ndarray  # (N, 3), grouped by system
    cells: np.ndarray | None  # (3, 3) or (B, 3, 3), float64
    pbc: np.ndarray  # (3,) or (B, 3)
    num_systems: int
    offsets: np.ndarray | None  # (B + 1,); None for a lone system
    original_indices: np.ndarray | None  # if grouping moved atoms: the caller's index of each
    grouped_indices: np.ndarray | None  # and the reverse: where each of the caller's atoms went
    interleaved: bool = False  # whether grouping moved any atom past another
    # With queries, the fields above count them as atoms, as `queries.py` describes.
    first_query: int | None = None  # the number that query 0 has in the caller's order
    query_begins: np.ndarray | None = None  # (B,): each system's first query in `positions`

    @property
    def num_atoms(self) -> int:
        """Not counting the queries."""
        return len(self.positions) if self.first_query is None else self.first_query

    def systems_of(self, atoms: np.ndarray) -> np.ndarray:
        """The system of each of these places in `positions`."""
        if self.offsets is None:
            return np.zeros(len(atoms), np.int64)
        return self.offsets.searchsorted(atoms, side="right") - 1

    def atom_counts(self) -> np.ndarray:
        """The sizes of the systems without their queries."""
        if self.query_begins is None:
            return self.sizes()
        return self.query_begins if self.offsets is None else self.query_begins - self.offsets[:-1]

    def grouped(self, atoms: np.ndarray) -> np.ndarray:
        """The caller's atom numbers as places in `positions`."""
        return atoms if self.grouped_indices is None else self.grouped_indices[atoms]

    def sizes(self) -> np.ndarray:
        offsets = self.offsets
        return np.array([len(self.positions)]) if offsets is None else offsets[1:] - offsets[:-1]

    def of_systems(self, begin: int, end: int) -> "Batch":
        """A range of the systems, if their atoms were given in order."""
        assert self.offsets is not None and self.original_indices is None
        cells, pbc, offsets = self.cells, self.pbc, self.offsets[begin : end + 1]
        cells = cells if cells is None or cells.size == 9 else cells[begin:end]
        pbc = pbc if pbc.size == 3 else pbc[begin:end]
        positions = self.positions[offsets[0] : offsets[-1]]
        return Batch(positions, cells, pbc, end - begin, offsets - offsets[0], None, None)

    def atom_name(self, atom: int) -> str:
        """An atom as the caller knows it, for messages."""
        label = atom if self.original_indices is None else self.original_indices[atom]
        is_query = label >= self.num_atoms
        points = messages.QUERIES if is_query else ATOMS
        label -= self.num_atoms * is_query
        if self.offsets is None:
            return messages.atom_name(label, None, 0, points)
        system = int(self.systems_of(np.array([atom]))[0])
        within = atom - self.offsets[system] - is_query * self.atom_counts()[system]
        return messages.atom_name(label, system, within, points)


def make_batch(
    positions: Any, cell: Any, pbc: Any, batch_ptr: Any, batch_idx: Any, num_systems: Any
) -> Batch:
    if type(positions) is not np.ndarray and holds_atoms(positions):
        given = {"cell": cell, "pbc": pbc, "batch_ptr": batch_ptr, "batch_idx": batch_idx}
        refuse_own_parts(given, "ase.Atoms or pymatgen's structures")
        positions, cell, pbc, batch_ptr = _unpack_atoms(positions)

    positions = read_points("positions", positions)
    cells = None if cell is None else as_floats("cell", cell)
    if pbc is None:
        pbc = cells is not None
    pbc = _PERIODIC if pbc is True else _OPEN if pbc is False else _pbc(pbc)
    if cells is None and pbc is not _OPEN and pbc.any():
        raise messages.pbc_without_cell()

    if num_systems is not None:
        num_systems = as_count("num_systems", num_systems)
        memory.require(_BYTES_PER_SYSTEM * num_systems, f"num_systems={num_systems}")
    count, offsets, original_indices, grouped_indices = 1, None, None, None
    if batch_idx is not None:
        if batch_ptr is not None:
            raise InputError("batch_ptr and batch_idx both describe the batch", "pass only one")
        if num_systems is None:
            num_systems = stacked_count(cells, pbc)
        offsets, original_indices = _group(batch_idx, len(positions), num_systems)
        if original_indices is not None:
            positions = positions.take(original_indices, axis=0)
            grouped_indices = np.empty_like(original_indices)
            grouped_indices[original_indices] = np.arange(len(original_indices))
    elif batch_ptr is not None:
        offsets = _offsets(batch_ptr, len(positions))
    if offsets is not None:
        count = len(offsets) - 1
    if num_systems is not None and num_systems != count:
        source = "batch_ptr describes" if offsets is not None else "without batch_idx there is"
        raise InputError(f"num_systems is {num_systems}, but {source} {count}")

    if cells is not None and cells.shape != (3, 3):
        _check_stack("cell", cells, (3, 3), count, offsets)
    if pbc.shape != (3,):
        _check_stack("pbc", pbc, (3,), count, offsets)
    interleaved = original_indices is not None
    return Batch(
        positions, cells, pbc, count, offsets, original_indices, grouped_indices, interleaved
    )


def rank(value: Any) -> int:
    """The number of axes of any array or nested list, with no look at its values."""
    if isinstance(value, (list, tuple)):
        return 1 + (rank(value[0]) if value else 0)
    # `torch.compile(dynamic=True)` cannot ask a number for its attributes.
    return 0 if isinstance(value, (int, float)) else int(getattr(value, "ndim", 0))


def length(value: Any) -> Any:
    """The length of the first axis, or 0 if there is none."""
    if isinstance(value, (list, tuple)):
        return len(value)
    return value.shape[0] if rank(value) else 0


def stacked_count(cell: Any, pbc: Any) -> Any:
    """The number of systems, if there is a cell or a pbc for each."""
    stacked = cell if rank(cell) == 3 else pbc if rank(pbc) == 2 else None
    return None if stacked is None else length(stacked)


def holds_atoms(value: object) -> bool:
    return is_atoms(value[0] if isinstance(value, (list, tuple)) and value else value)


def _unpack_atoms(value: Any) -> tuple[Any, Any, Any, Any]:
    if not isinstance(value, (list, tuple)):
        return *geometry_of(value), None
    for index, item in enumerate(value):
        if not is_atoms(item):
            raise InputError(
                f"positions is a list of structures, but item {index} is a {type(item).__name__}"
            )
    parts, cells, pbc = zip(*map(geometry_of, value), strict=True)
    return np.concatenate(parts), np.array(cells), np.array(pbc), np.cumsum([0, *map(len, parts)])


def read_points(name: str, value: object) -> np.ndarray:
    positions = as_floats(name, value, True)
    shape = positions.shape
    if len(shape) != 2 or shape[1] != 3:
        if shape == (0,):
            return positions.reshape(0, 3)
        raise messages.points_shape(name, shape)
    if shape[0] > MAX_ATOMS:
        raise InputError(
            f"{name} has {shape[0]} atoms, too many for int32 indices", "split the batch"
        )
    return positions


def _pbc(value: object) -> np.ndarray:
    flags = as_flags("pbc", value)
    return flags if flags.ndim else _PERIODIC if flags else _OPEN


def _check_stack(
    name: str, array: np.ndarray, one: tuple[int, ...], count: int, offsets: np.ndarray | None
) -> None:
    if array.shape == (count, *one):
        return
    remedy = None
    if array.shape[1:] == one and offsets is None:
        remedy = "for a batch, pass batch_ptr or batch_idx too"
    elif name == "cell" and array.shape == (count, 3):  # for three systems, that is one matrix
        remedy = "for the box lengths of each system, add three angles of 90 to each row"
    systems = "1 system" if count == 1 else f"{count} systems"
    raise InputError(
        f"{name} must have shape {one} or, for {systems}, {(count, *one)}; got {array.shape}",
        remedy,
    )


def _offsets(value: object, atoms: int) -> np.ndarray:
    offsets = as_integers("batch_ptr", value)
    check_offsets(offsets, atoms)
    return offsets.copy()  # the result remembers it


def check_offsets(offsets: np.ndarray, atoms: int, points: PointSet = ATOMS) -> None:
    if offsets.ndim != 1 or not offsets.size:
        raise InputError(f"{points.ptr} must have shape (systems + 1,), got {offsets.shape}")
    if offsets[0] != 0 or offsets[-1] != atoms:
        raise messages.batch_ptr_ends(offsets[0], offsets[-1], atoms, points)
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        system = int(falls.argmax())
        raise messages.batch_ptr_falls(system, offsets[system], offsets[system + 1], points)


def check_labels(
    systems: np.ndarray, atoms: int, count: int | None, points: PointSet = ATOMS
) -> None:
    if systems.shape != (atoms,):
        raise InputError(
            f"{points.idx} must have shape ({atoms},), a label per {points.one}; "
            f"got {systems.shape}"
        )
    limit = atoms + MAX_EMPTY_SYSTEMS_WITHOUT_COUNT if count is None else count
    if atoms and (systems.min() < 0 or systems.max() >= limit):
        atom = int(((systems < 0) | (systems >= limit)).argmax())
        raise messages.batch_idx_range(atom, systems[atom], count, points)


def _group(value: object, atoms: int, count: int | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Offsets for labelled atoms, and the order that groups them unless they already are."""
    systems = as_integers("batch_idx", value)
    check_labels(systems, atoms, count)
    sizes = np.bincount(systems, minlength=count or 0)
    offsets = np.concatenate([[0], sizes.cumsum()])
    if not (systems[1:] < systems[:-1]).any():
        return offsets, None
    # NumPy radix-sorts 16-bit labels, several times faster than wider ones.
    narrow = systems.astype(np.min_scalar_type(len(sizes)))
    return offsets, np.argsort(narrow, kind="stable")
