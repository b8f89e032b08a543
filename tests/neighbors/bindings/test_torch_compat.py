"""A PyTorch that has renamed one of its private names must still give the right answers."""

import contextlib
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import vicinal
from tests.helpers.derivatives import assert_close, energy_function, gradients
from tests.helpers.oracle import reference_pairs
from tests.helpers.support import assert_same_pairs, liquid, run_python
from vicinal._arrays import torch_compat

NAMES = list(torch_compat.PRIVATE_NAMES)


@contextlib.contextmanager
def renamed(names):
    """PyTorch needs these names itself, so they are gone only within this block."""
    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            owner, attribute = re.fullmatch(r"(.*)[.:](\w+)", name).groups()
            patch.delattr(pkgutil.resolve_name(owner), attribute)
        yield


def check_answers():
    structure = liquid(40)
    positions, cell, pbc = structure.positions, structure.cell, structure.pbc
    tensor, expected = torch.tensor(positions), reference_pairs(positions, 3.0, cell, pbc)
    assert_same_pairs(vicinal.neighbor_list(tensor, 3.0, cell), expected)

    with pytest.raises(vicinal.InputError, match="check must be True or False"):
        vicinal.neighbor_list(tensor, 3.0, cell, check=None)

    # The buffer of this Verlet list grows, which compiled code would not allow.
    verlet = vicinal.verlet_list(tensor * 3, 3.0, 3 * cell, skin=0.3, capacity=2000, check=False)
    assert_same_pairs(verlet.update(tensor, cell, inplace=True).neighbors, expected)

    # A trace of other positions must not have kept their pairs as constants.
    def counts(positions):
        return vicinal.neighbor_list(positions, 3.0, cell, capacity=2000).counts

    right = np.bincount(expected[:, 0], minlength=40).tolist()
    assert make_fx(counts)(tensor * 0.9)(tensor).tolist() == right
    assert torch.vmap(counts)(torch.stack([tensor * 0.9, tensor]))[1].tolist() == right

    energy, *point = energy_function("exact")
    differences = gradients(energy, *point)
    inputs = [torch.tensor(each, requires_grad=True) for each in point]
    assert_close(torch.autograd.grad(energy(*inputs), inputs), differences)
    twice = torch.full((3,), 2.0, dtype=torch.float64)
    batched = torch.autograd.grad(energy(*inputs), inputs, twice, is_grads_batched=True)
    assert_close([each[2] / 2 for each in batched], differences)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(inputs[0].detach(), torch.tensor(differences[0]))
        change = forward_ad.unpack_dual(energy(dual, inputs[1].detach())).tangent
    assert_close([change], [(differences[0] ** 2).sum()])

    torch_compat.assert_async(torch.tensor(True), "too small")
    with pytest.raises(RuntimeError, match="too small"):
        torch_compat.assert_async(torch.tensor(False), "too small")


def test_this_pytorch_has_every_name():
    """If not, users get right answers on the slow route, and `torch_compat` needs the new name."""
    assert [name for name, found in torch_compat.PRIVATE_NAMES.items() if found is None] == []


@pytest.mark.parametrize("name", NAMES)
def test_without_one_name(name):
    try:
        with renamed([name]):
            importlib.reload(torch_compat)
        assert torch_compat.PRIVATE_NAMES[name] is None
        check_answers()
    finally:
        importlib.reload(torch_compat)


def test_without_any_name_from_the_start():
    run_python("-m", __name__, PYTHONWARNINGS="error:::vicinal")


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_\w")
    package = Path(vicinal.__file__).parent
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["torch_compat.py"]


if __name__ == "__main__":  # no tensor has been searched yet, so no binding is imported
    with renamed(NAMES):
        importlib.reload(torch_compat)
    assert set(torch_compat.PRIVATE_NAMES.values()) == {None}
    check_answers()
    compiled = torch.compile(lambda x: vicinal.neighbor_list(x, 1.5, capacity=8).j, backend="eager")
    assert compiled(torch.eye(3)).tolist()[:6] == vicinal.neighbor_list(np.eye(3), 1.5).j.tolist()
