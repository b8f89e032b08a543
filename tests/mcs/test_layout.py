"""The regions of a search's memory do not overlap, and the kernels stay inside them."""

import itertools

import numpy as np
import pytest

from tests.helpers.mcs_scenes import SERIES, deepest_graphs, each_method
from vicinal import mcs
from vicinal._mcs.core import layout as common
from vicinal._mcs.core.layout import ROW_MARGIN, WIDTHS, MemoryLayout, NumberRows, SetRows
from vicinal._mcs.cpu import solving
from vicinal._mcs.cuda.kernels import worker_sizes
from vicinal._mcs.grow import layout as grow
from vicinal._mcs.mapping import layout as mapping
from vicinal._mcs.mapping.partial import MappingSide
from vicinal._mcs.tasks import memory_sizes


def declared(module, prefix="", without="-"):
    """The values of a module's names, with the fields of its graphs."""
    for name, value in vars(module).items():
        if name.startswith(prefix) and not name.startswith(without):
            yield from value if isinstance(value, common.GraphRows) else [value]


SHARED = list(declared(common, without="WALK"))


@pytest.mark.parametrize(
    ("layout", "regions"),
    [
        pytest.param(mapping.LAYOUT, [*SHARED, *declared(mapping)], id="mapping"),
        pytest.param(grow.LAYOUT, [*SHARED, *declared(grow, without="LANE")], id="grow"),
        pytest.param(common.WALK, list(declared(common)), id="walk"),
        pytest.param(grow.LANE, list(declared(grow, "LANE")), id="lane"),
    ],
)
def test_each_row_belongs_to_exactly_one_region(layout, regions):
    for kind, count in ((SetRows, layout.set_row_count), (NumberRows, layout.number_row_count)):
        rows = [each.first + k for each in regions if type(each) is kind for k in range(each.size)]
        assert sorted(rows) == list(range(count))


def test_the_allocator_refuses_what_would_overlap():
    base = MemoryLayout()
    assert (base.state(2), base.state(), base.set_rows(3)) == (0, 2, (0, 3))
    method = base.extended()
    assert (method.state(), method.set_rows(), method.number_rows(2)) == (3, (3, 1), (0, 2))
    with pytest.raises(ValueError, match="would overlap"):
        base.state()
    with pytest.raises(ValueError, match="do not fit in one row"):
        method.single_sets(67)
    assert method.per_member(sets=5, numbers=1) == (4, 2)
    with pytest.raises(ValueError, match="would overlap"):
        method.number_rows()
    assert method.array_sizes(64, 3) == (4, 4 * 66 + 15, 2 * 66 + 3)


@pytest.mark.parametrize("width", WIDTHS)
def test_the_stacks_hold_a_frame_for_each_bond(width):
    row = width + ROW_MARGIN
    assert len(MappingSide._fields) == mapping.SIDE_SETS
    assert mapping.STACK_SETS.size * row >= mapping.FRAME_SETS * (width + 1)
    assert mapping.STACK_NUMBERS.size * row >= mapping.FRAME_NUMBERS * (width + 1)
    assert grow.STACK.size * row >= grow.FRAME_SETS * (width + 3)


@each_method
@pytest.mark.parametrize("width", WIDTHS[:2])
def test_each_gpu_worker_has_its_sets_aligned_to_16_bytes(method, width):
    assert worker_sizes(method, width)["words"][0] % 2 == 0


@each_method
def test_no_search_writes_past_its_arrays(monkeypatch, method):
    guards = []

    def guarded_memory(width, members):
        arrays = []
        for size, kind in memory_sizes(width, members).values():
            padded = np.full(2 * size, 77, kind)
            arrays.append(padded[:size])
            guards.append(padded[size:])
        return tuple(arrays)

    monkeypatch.setattr(solving, "allocate_memory", guarded_memory)
    monkeypatch.setattr(solving, "_idle_memory", {width: [] for width in WIDTHS})
    for graph, rules in itertools.product(deepest_graphs(), ({}, {"complete_rings": True})):
        table = mcs.pairwise([graph, graph], method=method, **rules)
        assert table.num_bonds.tolist() == [graph.num_bonds]
    mcs.find(SERIES, threshold=0.5)
    assert guards and all((guard == 77).all() for guard in guards)
