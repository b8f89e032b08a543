"""PyG's own search needs pyg-lib, which PyPI lacks, so the edges are compared with brute force."""

import inspect
import sys

import numpy as np
import pytest
import torch
import torch_geometric.nn
import torch_geometric.transforms
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import PointNetConv, SchNet, SimpleConv, knn_interpolate
from torch_geometric.nn.models import schnet

import vicinal
from tests.helpers.snippets import run_page
from tests.helpers.support import Structure
from vicinal.integrations.pyg import RadiusGraph, RadiusInteractionGraph, knn, radius, radius_graph

CUTOFF = 3.0
CELL = np.array([[4.0, 0.3, -0.5], [1.1, 2.2, 0.4], [-0.7, 0.9, 5.0]])
RANDOM = np.random.default_rng(0)
# Three graphs, since the shapes of a batch are most easily confused at that size.
STRUCTURES = [
    Structure(RANDOM.uniform(-3, 6, (7, 3)), CELL, np.array([True, True, True])),
    Structure(RANDOM.uniform(0, 4, (5, 3)), 1.2 * CELL.T, np.array([True, False, False])),
    Structure(RANDOM.uniform(0, 2.5, (40, 3)), 0 * CELL, np.array([False, False, False])),
]
OPEN = [structure._replace(pbc=np.zeros(3, bool)) for structure in STRUCTURES]


def as_data(structure, leading=()):
    positions, cell, pbc = map(torch.tensor, structure)
    z = 1 + torch.arange(len(positions)) % 3
    return Data(z=z, pos=positions, cell=cell.view(*leading, 3, 3), pbc=pbc.view(*leading, 3))


def collate(structures, leading=()):
    return Batch.from_data_list([as_data(structure, leading) for structure in structures])


def reference(structures):
    """Rows `i, j, Sa, Sb, Sc`, with the atoms counted through the batch."""
    found, start = [], 0
    for structure in structures:
        found += (structure.reference(CUTOFF) + np.array([start, start, 0, 0, 0])).tolist()
        start += len(structure.positions)
    return found


def rows(edge_index, shifts=None):
    j, i = edge_index
    shifts = torch.zeros(len(i), 3) if shifts is None else shifts
    return sorted(torch.column_stack([i, j, shifts.long()]).tolist())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (radius_graph, torch_geometric.nn.radius_graph),
        (RadiusGraph, torch_geometric.transforms.RadiusGraph),
        (RadiusInteractionGraph, schnet.RadiusInteractionGraph),
    ],
)
def test_the_parameters_are_pygs_but_for_the_limit(ours, theirs):
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is not p.KEYWORD_ONLY}

    expected = defaults(theirs) | {"max_num_neighbors": None}
    assert list(defaults(ours).items()) == list(expected.items())


@pytest.mark.parametrize("limit", [None, 1000, sys.maxsize])
def test_no_edge_is_dropped(limit):
    batch = collate(OPEN)
    edge_index = radius_graph(batch.pos, CUTOFF, batch.batch, max_num_neighbors=limit, batch_size=4)
    assert edge_index.dtype == torch.int64
    assert rows(edge_index) == reference(OPEN)
    assert edge_index[1].bincount().max() > 32


def test_loops_are_added_once():
    batch = collate(OPEN)
    loops = [[i, i, 0, 0, 0] for i in range(batch.num_nodes)]
    assert rows(radius_graph(batch.pos, CUTOFF, batch.batch, True)) == sorted(
        reference(OPEN) + loops
    )


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_each_node_gets_messages_from_its_nearest(flow):
    """Nearness is not mutual, so this fails if the rows are the wrong way round."""
    pos = collate(OPEN[2:]).pos
    edge_index = radius_graph(pos, CUTOFF, max_num_neighbors=3, flow=flow)
    nearest = torch.cdist(pos, pos).argsort()[:, 1:4]
    torch.testing.assert_close(SimpleConv(flow=flow)(pos, edge_index), pos[nearest].sum(1))


@pytest.mark.parametrize("shape", [(30,), (30, 1), (30, 2)])
def test_points_may_have_fewer_dimensions(shape):
    x = torch.linspace(0, 20, int(np.prod(shape))).view(shape).sin() * 5
    within = torch.cdist(*[x.view(30, -1).double()] * 2).fill_diagonal_(np.inf) < CUTOFF
    assert rows(radius_graph(x, CUTOFF)) == rows(within.nonzero().T)


@pytest.mark.parametrize("leading", [(), (1,)], ids=["joined", "stacked"])
def test_periodic_edges_and_shifts_are_exact_in_both_flows(leading):
    batch = collate(STRUCTURES, leading)
    given = {"batch": batch.batch, "cell": batch.cell, "pbc": batch.pbc, "return_shifts": True}
    assert rows(*radius_graph(batch.pos, CUTOFF, **given)) == reference(STRUCTURES)
    edge_index, shifts = radius_graph(batch.pos, CUTOFF, flow="target_to_source", **given)
    assert rows(edge_index.flip(0), shifts) == reference(STRUCTURES)
    assert shifts.dtype == batch.pos.dtype


def test_one_cell_and_pbc_can_serve_all_graphs():
    structures = [STRUCTURES[0]._replace(pbc=np.array([True, False, True]))] * 3
    batch = collate(structures)
    given = {"cell": CELL.tolist(), "pbc": [True, False, True], "return_shifts": True}
    assert rows(*radius_graph(batch.pos, CUTOFF, batch.batch, **given)) == reference(structures)


@pytest.mark.parametrize("leading", [(), (1,)], ids=["joined", "stacked"])
def test_the_transform_works_before_and_after_batching(leading):
    transform = RadiusGraph(CUTOFF, periodic=True)
    graphs = [transform(as_data(structure, leading)) for structure in STRUCTURES]
    (before,) = DataLoader(graphs, batch_size=3)
    for batch in (before, transform(collate(STRUCTURES, leading))):
        assert rows(batch.edge_index, batch.edge_shift) == reference(STRUCTURES)
    assert graphs[0].is_edge_attr("edge_shift")


def test_the_transform_is_open_by_default_and_clears_what_described_older_edges():
    periodic = RadiusGraph(CUTOFF, periodic=True)(as_data(STRUCTURES[0]))
    periodic.edge_attr = torch.ones(periodic.num_edges)
    data = RadiusGraph(CUTOFF)(periodic)
    assert rows(data.edge_index) == reference(OPEN[:1])
    assert "edge_attr" not in data and "edge_shift" not in data
    assert rows(periodic.edge_index, periodic.edge_shift) == reference(STRUCTURES[:1])


@pytest.mark.parametrize(
    "option", [{"loop": True}, {"max_num_neighbors": 2}, {"flow": "target_to_source"}]
)
def test_the_transform_passes_on_and_shows_its_options(option):
    transform, data = RadiusGraph(CUTOFF, **option), as_data(OPEN[2])
    assert torch.equal(transform(data).edge_index, radius_graph(data.pos, CUTOFF, **option))
    assert repr(transform) != repr(RadiusGraph(CUTOFF))


def schnet_results(batch, interaction_graph):
    """Energies, forces, the cell's gradient, and a weight's gradient for a loss on the forces."""
    torch.manual_seed(0)
    model = SchNet(8, 8, 2, 10, CUTOFF, interaction_graph).double()
    energies = model(batch.z, batch.pos, batch.batch)
    slopes = torch.autograd.grad(
        energies.sum(), (batch.pos, batch.cell), create_graph=True, materialize_grads=True
    )
    (training,) = torch.autograd.grad(slopes[0].square().sum(), model.lin1.weight)
    return energies, *slopes, training


@pytest.mark.parametrize("structures", [OPEN, STRUCTURES], ids=["molecules", "periodic"])
def test_schnet_on_a_batch_equals_schnet_on_brute_force_edges(structures):
    batch = collate(structures)
    batch.pos.requires_grad_()
    batch.cell.requires_grad_()

    def brute_force(pos, graph_of):
        pairs = torch.tensor(reference(structures))
        i, j, shifts = pairs[:, 0], pairs[:, 1], pairs[:, None, 2:].double()
        vectors = pos[j] - pos[i] + (shifts @ batch.cell.view(-1, 3, 3)[graph_of[i]])[:, 0]
        return torch.stack([j, i]), vectors.norm(dim=1)

    boundaries = {"cell": batch.cell, "pbc": batch.pbc} if structures is STRUCTURES else {}
    found = schnet_results(batch, RadiusInteractionGraph(CUTOFF, **boundaries))
    torch.testing.assert_close(found, schnet_results(batch, brute_force), rtol=1e-9, atol=1e-12)


def test_schnets_graph_keeps_the_nearest_of_each_target():
    pos = collate(OPEN[2:]).pos
    (_, targets), lengths = RadiusInteractionGraph(CUTOFF, 1)(pos, None)
    assert targets.tolist() == list(range(len(pos)))
    torch.testing.assert_close(lengths, torch.cdist(pos, pos).sort().values[:, 1])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"x": torch.zeros(4, 5)}, "at most 3 dimensions"),
        ({"x": torch.zeros(4, 2), "cell": CELL}, "positions"),
        ({"flow": "inward"}, "flow must be"),
        ({"max_num_neighbors": 0}, "max_num_neighbors must be"),
        ({"cell": torch.ones(4, 3)}, "cell must have shape"),
        ({"batch": torch.arange(4), "batch_size": 2}, "2 systems"),
    ],
)
def test_unusable_arguments_are_refused(keywords, message):
    with pytest.raises(vicinal.InputError, match=message):
        radius_graph(**{"x": torch.zeros(4, 3), "r": CUTOFF, **keywords})


def test_unusable_data_is_refused():
    transform = RadiusGraph(CUTOFF, periodic=True)
    with pytest.raises(vicinal.InputError, match=r"data\.pos"):
        transform(Data())
    with pytest.raises(vicinal.InputError, match=r"data\.cell"):
        transform(Data(pos=torch.zeros(4, 3)))
    one_flag_each = collate(STRUCTURES[:1] * 3)
    one_flag_each.pbc = torch.tensor([True, True, False])
    with pytest.raises(vicinal.InputError, match="three flags for each cell"):
        transform(one_flag_each)


X, Y = torch.tensor(RANDOM.uniform(0, 5, (90, 3))), torch.tensor(RANDOM.uniform(0, 5, (12, 3)))
# The last graph has points only in `Y`, and the one before it has only two in `X`.
BATCH_X, BATCH_Y = torch.arange(90) // 44, torch.arange(12) // 3
APART = torch.cdist(Y, X).where(BATCH_Y[:, None] == BATCH_X, np.inf)


def test_radius_and_knn_have_pygs_parameters():
    def defaults(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    for ours, theirs in ((radius, torch_geometric.nn.radius), (knn, torch_geometric.nn.knn)):
        expected = [(n, None if n == "max_num_neighbors" else v) for n, v in defaults(theirs)]
        assert defaults(ours)[: len(expected)] == expected


def test_radius_feeds_a_set_abstraction_of_pointnet():
    found, right = radius(X, Y, CUTOFF, BATCH_X, BATCH_Y), (APART < CUTOFF).nonzero().T
    assert found.dtype == torch.int64 and rows(found) == rows(right)
    features = [PointNetConv(add_self_loops=False)(None, (X, Y), e.flip(0)) for e in (found, right)]
    torch.testing.assert_close(*features)


def test_knn_gives_the_nearest_first_and_radius_keeps_the_same():
    lengths, order = APART.sort()
    right = torch.stack([torch.arange(12)[:, None].expand(12, 4), order[:, :4]])
    right = right[:, lengths[:, :4] < np.inf]
    assert torch.equal(knn(X, Y, 4, BATCH_X, BATCH_Y), right)
    assert rows(radius(X, Y, 99.0, BATCH_X, BATCH_Y, 4, batch_size=5)) == rows(right)


def test_knn_serves_pygs_interpolation(monkeypatch):
    monkeypatch.setattr(sys.modules[knn_interpolate.__module__], "knn", knn)
    lengths, nearest = torch.cdist(Y, X).topk(3, largest=False)
    weights = torch.nn.functional.normalize(lengths**-2, p=1)
    expected = (weights[..., None] * X[nearest].sin()).sum(1)
    torch.testing.assert_close(knn_interpolate(X.sin(), X, Y), expected)


def test_cosine_compares_directions():
    similar = torch.cosine_similarity(Y[:, None, :2], X[None, :, :2], dim=2).topk(3).indices
    assert torch.equal(knn(X[:, :2], Y[:, :2], 3, cosine=True)[1], similar.ravel())


def test_a_set_against_itself_gives_its_periodic_graph():
    batch = collate(STRUCTURES)
    given = {"cell": batch.cell, "pbc": batch.pbc, "return_shifts": True}
    both = batch.pos, batch.pos, CUTOFF, batch.batch, batch.batch
    edge_index, shifts = radius(*both, ignore_same_index=True, **given)
    assert rows(edge_index.flip(0), shifts) == reference(STRUCTURES)


def test_empty_and_unusable_sets():
    assert knn(X[:0], Y, 2).shape == radius(X, Y[:0], 1.0, BATCH_X, BATCH_Y[:0]).shape == (2, 0)
    for keywords, message in (
        ({"y": Y[:, :2]}, "same dimensions"),
        ({"k": 0}, "from 1"),
        ({"cosine": True, "cell": CELL}, "cosine"),
        ({"batch_x": BATCH_X}, "each query must belong to one"),
        ({"batch_y": BATCH_Y}, "query 3 in system 1"),
    ):
        with pytest.raises(vicinal.InputError, match=message):
            knn(**{"x": X, "y": Y, "k": 2, **keywords})


def test_the_manuals_examples_run():
    torch.manual_seed(0)
    names = run_page("pyg")
    assert names["vectors"].norm(dim=1).max() < 2.5
    assert names["energies"].shape == (2, 1)
