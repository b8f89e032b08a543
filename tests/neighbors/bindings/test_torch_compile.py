"""`torch.compile` and `torch.export`."""

import math
import shutil

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad

import vicinal
from tests.helpers.derivatives import CALLS, assert_close, energy_function, gradients
from tests.helpers.support import assert_same_pairs, liquid, run_python, table


def tensors(atoms, seed=0):
    return [torch.tensor(array) for array in liquid(atoms, seed)]


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch._dynamo.reset()


def compiled(function, backend="aot_eager", **options):
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, fullgraph=True, backend=counter, **options), counter


@pytest.mark.parametrize(
    ("search", "size"),
    [
        (vicinal.neighbor_list, lambda atoms: {}),
        (vicinal.neighbor_list, lambda atoms: {"capacity": 30 * atoms}),
        (vicinal.neighbor_matrix, lambda atoms: {}),
        (vicinal.neighbor_matrix, lambda atoms: {"width": 40}),
    ],
    ids=["exact", "capacity", "matrix", "width"],
)
@pytest.mark.slow
def test_one_graph_serves_all_sizes_and_any_pbc(search, size):
    def function(positions, cell, pbc):
        result = search(positions, 3.0, cell, pbc, distances=True, **size(len(positions)))
        return result, result.mask.sum(), result.ok

    function, counter = compiled(function, dynamic=True)
    for atoms, pbc in ((20, [True] * 3), (31, [True, False, True]), (47, [False] * 3)):
        structure = liquid(atoms)._replace(pbc=np.array(pbc))
        result, count, ok = function(*map(torch.tensor, structure))
        assert_same_pairs(result, structure.reference(3.0))
        assert ok and count == len(structure.reference(3.0))
    assert counter.frame_count == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_kind_of_argument(dynamic):
    positions, cell, _ = tensors(30)
    types, numpy_cell, plan = torch.arange(30) % 2, cell.numpy(), vicinal.plan(positions, 3.0)

    def function(positions, types, cutoff, batch_idx):
        rule = vicinal.TypeCutoffs(types, {(0, 1): 3.1, (1, 1): 2.3}, default=1.7)
        segmented = vicinal.neighbor_list(
            positions, vicinal.Radii(1.0 + types), cell, batch_ptr=[0, 9, 30], segments=[200, 500]
        )
        return (
            vicinal.neighbor_list(positions, rule, numpy_cell, half=True, method=plan),
            *vicinal.neighbor_list(positions, (cutoff, 2.1), cell, batch_idx=batch_idx),
            vicinal.neighbor_matrix(
                positions, 4.0, targets=[5, 2], exclude=[[2, 3]], nearest=3, tie_tolerance=0.1
            ).to_pairs(),
            segmented,
            segmented.to_matrix(50, -1),
        ), (
            segmented.mask,
            segmented.edge_index,
            segmented.required,
            segmented.to_matrix().required,
        )

    arguments = positions, types, torch.tensor(3.3), types.flip(0)
    (results, extras), expected = (
        compiled(function, dynamic=dynamic)[0](*arguments),
        function(*arguments),
    )
    for result, right in zip(results, expected[0], strict=True):
        np.testing.assert_array_equal(table(result), table(right))
    assert all(map(torch.equal, extras, expected[1]))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_rebuild_flags_do_not_recompile(backend):
    positions, cell, _ = tensors(30)
    options = {
        "cutoff": 3.0,
        "cell": cell,
        "batch_ptr": torch.tensor([0, 12, 30]),
        "distances": True,
    }
    out, twin = (vicinal.neighbor_list(positions, **options, segments=300) for _ in range(2))

    def step(positions, out, flags):
        out = vicinal.neighbor_list(positions, **options, out=out, rebuild=flags)
        return out, (out.distances * out.mask).sum()

    compiled_step, counter = compiled(step, backend)
    for seed, flags in enumerate(torch.tensor([[True, False], [False, True], [False, False]]), 1):
        returned, total = compiled_step(tensors(30, seed)[0], out, flags)
        assert returned is out
        assert_close([total], [step(tensors(30, seed)[0], twin, flags)[1]], 1e-12)
        np.testing.assert_array_equal(table(out), table(twin))
    assert counter.frame_count == 1
    with pytest.raises(vicinal.CapacityError):
        compiled_step(0.2 * positions, out, ~flags)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_gradients(name):
    energy, *point = energy_function(name)
    inputs = [torch.tensor(each, requires_grad=True) for each in point]
    function = compiled(energy, "inductor" if name == "exact" else "aot_eager")[0]
    assert_close(torch.autograd.grad(function(*inputs), inputs), gradients(energy, *point))


def test_transforms_inside_the_graph():
    energy, *point = energy_function("capacity")
    inputs, expected = tuple(map(torch.tensor, point)), gradients(energy, *point)
    assert_close(compiled(torch.func.grad(energy, (0, 1)))[0](*inputs), expected)
    tangent = compiled(lambda x, dx: torch.func.jvp(energy, x, dx)[1])[0]
    along = sum((slope * x).sum() for slope, x in zip(expected, point, strict=True))
    assert_close([tangent(inputs, tuple(each.clone() for each in inputs))], [along])


def test_gradients_through_out_step_after_step():
    positions, cell, _ = tensors(30)
    out = vicinal.neighbor_list(positions, 3.0, cell, capacity=600, distances=True)

    def energy(positions, out):
        return vicinal.neighbor_list(positions, 3.0, cell, out=out, distances=True).distances.sum()

    function = compiled(energy)[0]
    for seed in range(3):
        positions = tensors(30, seed)[0].requires_grad_()
        found = torch.autograd.grad(function(positions, out), positions)
        assert_close(found, torch.autograd.grad(energy(positions, None), positions))
        assert_same_pairs(out, liquid(30, seed).reference(3.0))


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("scale", "batch_ptr", "message"),
    [(0.1, [0, 9, 30], "slots are required"), (1.0, [0, 99, 30], "must not decrease")],
)
@pytest.mark.slow
def test_faults_raise_or_give_nan(check, scale, batch_ptr, message):
    def energy(positions, batch_ptr):
        pairs = vicinal.neighbor_list(
            positions, 3.0, batch_ptr=batch_ptr, capacity=300, distances=True, check=check
        )
        return (pairs.distances * pairs.mask).sum(), pairs.ok

    function, positions = compiled(energy)[0], tensors(30)[0].requires_grad_()
    assert function(positions * 1.0, torch.tensor([0, 9, 30]))[1]
    if check:
        with pytest.raises(vicinal.VicinalError, match=message):
            function(scale * positions, torch.tensor(batch_ptr))
    else:
        value, ok = function(scale * positions, torch.tensor(batch_ptr))
        assert not ok and value.isnan() and torch.autograd.grad(value, positions)[0].isnan().all()


def test_wrong_calls_raise_though_unchecked():
    positions, cell, _ = tensors(30)
    out = vicinal.neighbor_list(positions, 3.0, capacity=900)
    for changes, message in [
        ({"cell": cell[:2], "capacity": 9}, "cell must have shape"),
        ({"out": out, "rebuild": torch.ones(2, dtype=bool)}, "rebuild must have shape"),
        ({"out": out, "batch_ptr": torch.tensor([0, 9, 30])}, "same numbers of atoms and systems"),
    ]:
        function = compiled(lambda p, c=changes: vicinal.neighbor_list(p, 3.0, **c, check=False).j)[
            0
        ]
        with pytest.raises(vicinal.InputError, match=message):
            function(positions)
    with pytest.raises(RuntimeError, match="width is too small"):
        compiled(lambda pairs: pairs.to_matrix(2).indices)[0](out)


def test_graph_breaks_are_harmless():
    function = torch.compile(lambda *s: vicinal.neighbor_list(s[0], 3.0, s[1]), backend="aot_eager")
    assert_same_pairs(function(*tensors(30)), liquid(30).reference(3.0))


def test_plans_and_chunks_break_the_graph():
    def function(positions):
        chunks = vicinal.iter_neighbor_list(positions, 3.0, max_pairs=50)
        return vicinal.plan(positions, 3.0).method, sum(len(chunk.j) for chunk in chunks)

    positions = tensors(30)[0]
    assert torch.compile(function, backend="eager")(positions) == function(positions)


class Model(torch.nn.Module):
    def forward(self, positions, cell, pbc):
        pairs = vicinal.neighbor_list(positions, 3.0, cell, pbc, distances=True)
        matrix = vicinal.neighbor_matrix(positions, 3.0, cell, pbc, width=40)
        return (1 / pairs.distances).sum(), pairs, matrix


def exported(strict=False):
    shapes = {0: torch.export.Dim("atoms")}, None, None
    return torch.export.export(Model(), tuple(tensors(20)), dynamic_shapes=shapes, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    positions, cell, pbc = tensors(33, seed=1)
    positions.requires_grad_()
    program = exported(strict).module()
    energy, pairs, matrix = program(positions, cell, pbc)
    for result in (pairs, matrix):
        assert_same_pairs(result, liquid(33, seed=1).reference(3.0))
    assert matrix.fill_value == 33
    right = Model()(positions, cell, pbc)[0]
    (slope,) = torch.autograd.grad(right, positions)
    assert_close(torch.autograd.grad(energy, positions), [slope])

    # The program holds only operators, so those must carry the derivatives of every mode.
    along = [slope.square().sum()]
    assert_close(
        torch.func.jvp(lambda p: program(p, cell, pbc)[0], (positions,), (slope,))[1:], along
    )
    with forward_ad.dual_level():
        energy = program(forward_ad.make_dual(positions.detach(), slope), cell, pbc)[0]
        assert_close([forward_ad.unpack_dual(energy).tangent], along)


def test_a_decomposed_program_keeps_its_gradients():
    class Energy(torch.nn.Module):
        def forward(self, positions, cell):
            pairs = vicinal.neighbor_list(positions, 3.0, cell, distances=True, capacity=400)
            sums = vicinal.potentials.morse(positions, 3.0, cell, params=[[1.0, 1.5, 1.2]])
            return pairs.distances.sum(), sums.energy.sum()

    inputs = tuple(tensors(20)[:2])
    program = torch.export.export(Energy(), inputs).run_decompositions().module()
    inputs = [each.requires_grad_() for each in inputs]
    for k in range(2):
        assert_close(*(torch.autograd.grad(f(*inputs)[k], inputs) for f in (program, Energy())))


def test_the_stored_operators_of_the_derivatives_keep_their_arguments():
    import vicinal.torch  # noqa: F401

    rows = "neighbors shifts counts ptr targets offsets labels intact"
    for operator, values in (
        (torch.ops.vicinal.pair_vectors_v1, "positions cells written"),
        (torch.ops.vicinal.pair_vectors_transposed_v1, "vectors atoms cells"),
    ):
        assert [a.name for a in operator.default._schema.arguments] == f"{values} {rows}".split()


@pytest.mark.slow
def test_a_saved_program_runs_in_a_new_process(tmp_path):
    torch.export.save(exported(), tmp_path / "model.pt2")
    program = f"""
import torch, vicinal.torch
model = torch.export.load({str(tmp_path / "model.pt2")!r}).module()
positions = torch.eye(3).double()
energy, pairs, _ = model(positions, 9 * positions, torch.ones(3, dtype=bool))
print(int(pairs.num_pairs))
"""
    assert run_python("-c", program).stdout.split() == ["6"]


class WithoutSizes(torch.nn.Module):
    """Only the first call has an integer argument, and the last has no float either."""

    def forward(self, positions, cell, params, verlet):
        nearest = vicinal.neighbor_list(positions, math.inf, nearest=1)
        near, far = vicinal.neighbor_list(positions, (2.5, 3.0), cell, vectors=True, distances=True)
        return (
            nearest.j,
            near,
            far,
            vicinal.neighbor_matrix(positions, 3.0, cell),
            vicinal.potentials.lennard_jones(positions, 3.0, cell, params=params).forces,
            verlet.update(positions, cell, inplace=True).neighbors,
            vicinal.neighbor_list(positions, 3 * params[0, 1], cell),
        )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="AOTInductor needs a C++ compiler")
def test_an_aot_inductor_package_needs_no_fixed_size(tmp_path):
    (positions, cell, _), params = tensors(20), torch.tensor([[0.1, 1.0]], dtype=torch.float64)
    verlet = vicinal.verlet_list(positions, 3.0, cell, skin=0.5, skin_capacity=900, capacity=600)
    program = torch.export.export(WithoutSizes(), (positions, cell, params, verlet))
    package = torch._inductor.aoti_compile_and_package(
        program,
        package_path=str(tmp_path / "model.pt2"),
        inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0", "compile_threads": 1},
    )
    (positions, cell, _), structure = tensors(20, seed=1), liquid(20, seed=1)
    run = torch._inductor.aoti_load_package(package)
    nearest, near, far, matrix, forces, updated, by_tensor = run(positions, cell, params, verlet)
    assert nearest.equal(torch.cdist(positions, positions).argsort()[:, 1])
    assert_same_pairs(near, structure.reference(2.5))
    assert_close(
        [near.vectors, near.distances], [structure.vectors(table(near)), near.vectors.norm(dim=1)]
    )
    for result in (far, matrix, updated, verlet.neighbors, by_tensor):
        assert_same_pairs(result, structure.reference(3.0))
    eager = vicinal.potentials.lennard_jones(positions, 3.0, cell, params=params)
    assert_close([forces], [eager.forces])


@pytest.mark.parametrize("cutoff", [-math.inf, math.nan])
@pytest.mark.parametrize("strict", [False, True])
def test_a_number_that_is_not_finite_is_exported_as_text(cutoff, strict):
    """AOTInductor stores the operator's floats as JSON, and could not load this one."""

    class Search(torch.nn.Module):
        def forward(self, positions):
            return vicinal.neighbor_list(positions, cutoff).j

    program = torch.export.export(Search(), (torch.eye(3),), strict=strict)
    (call,) = program.graph.find_nodes(op="call_function", target=torch.ops.vicinal.search.default)
    assert not call.args[2]
    with pytest.raises(vicinal.InputError, match=f"cutoff .*{cutoff}"):
        program.module()(torch.eye(3))


def test_call_text_of_format_1_runs():
    text = "(1,False,(('positions',('tensor',)),('cutoff',('real',)),('half',('constant',True)),))"
    i, j, *_ = torch.ops.vicinal.search([torch.eye(3)], [], [2.0], text)
    assert (i.tolist(), j.tolist()) == ([0, 0, 1], [1, 2, 2])
    with pytest.raises(vicinal.VicinalError, match="later release"):
        torch.ops.vicinal.search([torch.eye(3)], [], [2.0], "(99" + text[2:])


@pytest.mark.slow
def test_first_call_of_a_process_is_compiled():
    program = """
import vicinal, torch
count = lambda positions: vicinal.neighbor_list(positions, 2.0).j.sum()
count = torch.compile(count, fullgraph=True, backend="eager")
torch._dynamo.config.error_on_recompile = True
print(int(count(torch.eye(3))), int(count(2 * torch.eye(3))))
"""
    assert run_python("-c", program).stdout.split() == ["6", "0"]


def test_export_leaves_a_result_that_it_closes_over_usable():
    positions, cell, _ = tensors(30)
    out = vicinal.neighbor_list(positions, 3.0, cell, distances=True, capacity=900)

    class Reusing(torch.nn.Module):
        def forward(self, positions):
            return vicinal.neighbor_list(positions, 3.0, cell, out=out).distances.sum()

    program = torch.export.export(Reusing(), (positions,)).module()
    assert type(out.distances) is torch.Tensor
    assert_close([program(0.99 * positions)], [Reusing()(0.99 * positions)])


def test_an_exported_batch_may_have_one_system():
    class Batched(torch.nn.Module):
        def forward(self, positions, cell, batch_ptr):
            return vicinal.neighbor_list(
                positions, 3.0, cell, batch_ptr=batch_ptr, distances=True
            ).distances

    (positions, cell, _), shapes = tensors(30), (None, None, {0: torch.export.Dim.DYNAMIC})
    program = torch.export.export(
        Batched(), (positions, cell, torch.tensor([0, 9, 30])), dynamic_shapes=shapes
    )
    for batch_ptr in map(torch.tensor, ([0, 30], [0, 5, 5, 9, 30])):
        assert program.module()(positions, cell, batch_ptr).equal(
            Batched()(positions, cell, batch_ptr)
        )


def test_compiled_autograd_after_an_eager_search():
    energy, *point = energy_function("exact")
    inputs = [torch.tensor(each, requires_grad=True) for each in point]
    value = energy(*inputs)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: value.backward(), backend="aot_eager")()
    assert_close([each.grad for each in inputs], gradients(energy, *point))


def test_systems_are_made_and_joined_in_the_graph():
    positions, types = torch.tensor(liquid(20).positions), torch.ones(20, dtype=torch.int64)
    stored = vicinal.System(types, positions)

    def distances():
        made = vicinal.System(types, positions, check=False)
        near, _ = vicinal.neighbor_list([stored, stored], (2.0, 3), distances=True)
        return vicinal.neighbor_list(made, 2, distances=True).distances, near.distances

    compiled = torch.compile(distances, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(), distances())
