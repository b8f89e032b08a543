"""The neighbor lists that metatomic models request, with the interface of `vesin.metatomic`.

TorchScript compiles every method of `NeighborList`, so those use only what it understands.
"""

# PyTorch does not mark `torch.jit.is_scripting` as exported.
# mypy: disable-error-code="attr-defined"

from contextlib import ExitStack
from typing import Any, Union
from weakref import WeakKeyDictionary

import torch
from metatensor.torch import Labels, TensorBlock
from metatomic.torch import (
    AtomisticModel,
    NeighborListOptions,
    System,
    is_atomistic_model,
    register_autograd_neighbors,
    unit_conversion_factor,
)

import vicinal
import vicinal.torch

from ._install import replace_everywhere

__all__ = ["NeighborList", "install", "neighbor_lists_for_model"]

_Systems = Union[System, list[System]]  # noqa: UP007, as a class of TorchScript has no `|`
# A model pays for each extra pair, and far more than the search does.
_LARGEST_SKIN_IN_CUTOFFS = 0.1
# Each calculator's Verlet list, and the systems that it suits. TorchScript could not hold them.
_verlet_lists: WeakKeyDictionary[Any, tuple[Any, vicinal.VerletList]] = WeakKeyDictionary()


def install() -> ExitStack:
    """Make metatomic's ASE calculator, and all else that uses `vesin.metatomic`, use these lists.

    It holds for the whole process, but not for the calculators and models that exist already. Used
    in a `with` statement, it ends with the block.

    Examples:
        >>> import vesin.metatomic
        >>> from vicinal.integrations.metatomic import NeighborList, install
        >>> with install():
        ...     vesin.metatomic.NeighborList is NeighborList
        True
    """
    ours = {"NeighborList": NeighborList, "neighbor_lists_for_model": neighbor_lists_for_model}
    return replace_everywhere("vesin.metatomic", ours)


class NeighborList:
    """Computes one requested list.

    For a whole model, use `neighbor_lists_for_model`, which finds its requests for you. Turn
    `check_consistency` on only to debug, as it costs extra time.

    Args:
        options: the request, whose cutoff is in the model's unit.
        length_unit: the unit of the systems, and so of the pair vectors.
        torchscript: unused. A model that holds this object can always be scripted.
        check_consistency: have metatomic check each list against its system.
        skin: for a request that is not `strict`, the search reaches this much farther, and is
            reused while the atoms stay near. At most a tenth of the cutoff is used, and none in
            TorchScript. Pass 0 for unrelated systems.
        sorted: unused. The pairs are always ordered by their first atom.
        algorithm: unused.
        n_threads: unused; see `vicinal.set_num_threads`.

    Examples:
        >>> import ase.build
        >>> from metatomic.torch import NeighborListOptions, systems_to_torch
        >>> from vicinal.integrations.metatomic import NeighborList
        >>> request = NeighborListOptions(cutoff=3.0, full_list=True, strict=True)
        >>> system = systems_to_torch(ase.build.bulk("Si"))
        >>> calculator = NeighborList(request, "angstrom")
        >>> len(calculator.compute(system).samples)
        8
    """

    def __init__(
        self,
        options: NeighborListOptions,
        length_unit: str,
        torchscript: bool = False,
        check_consistency: bool = False,
        skin: float = 2.0,
        sorted: bool = False,
        algorithm: str = "auto",
        n_threads: int = 0,
    ) -> None:
        if not torch.jit.is_scripting():
            _check_length_unit("length_unit", length_unit)
        self.options = options
        self.length_unit = length_unit
        self.check_consistency = check_consistency
        self.skin = float(skin)
        self._components = Labels("xyz", torch.arange(3, dtype=torch.int32)[:, None])
        self._properties = Labels("distance", torch.zeros(1, 1, dtype=torch.int32))

    def compute(self, system: System, copy: bool = True) -> TensorBlock:
        """The list of one system, differentiable in its positions and cell.

        `copy` is unused: a later call never overwrites the result.

        Examples:
            >>> import ase.build
            >>> from metatomic.torch import NeighborListOptions, systems_to_torch
            >>> from vicinal.integrations.metatomic import NeighborList
            >>> request = NeighborListOptions(cutoff=3.0, full_list=True, strict=True)
            >>> system = systems_to_torch(ase.build.bulk("Si"))
            >>> NeighborList(request, "angstrom").compute(system).values.shape
            torch.Size([8, 3, 1])
        """
        positions, cutoff = system.positions.detach(), self.options.engine_cutoff(self.length_unit)
        cell, half, device = system.cell.detach(), not self.options.full_list, positions.device
        if torch.jit.is_scripting():
            pairs = vicinal.torch.neighbor_list(positions, cutoff, cell, system.pbc, half=half)
        else:  # this one can leave out the distances, and has int32 indices
            pairs = _search(self, positions, cutoff, cell, system.pbc)
        samples = torch.column_stack([pairs.i, pairs.j, pairs.shifts])
        names = ["first_atom", "second_atom", "cell_shift_a", "cell_shift_b", "cell_shift_c"]
        block = TensorBlock(
            values=pairs.vectors.unsqueeze(2),
            samples=Labels(names, samples, assume_unique=True),
            components=[self._components.to(device)],
            properties=self._properties.to(device),
        )
        register_autograd_neighbors(system, block, self.check_consistency)
        return block

    def add_neighbor_list(self, systems: _Systems, copy: bool = True) -> None:
        """Compute the list of each system and store it there. `copy` is unused.

        Call it before the model, which reads its lists from the systems.

        Examples:
            >>> import ase.build
            >>> from metatomic.torch import NeighborListOptions, systems_to_torch
            >>> from vicinal.integrations.metatomic import NeighborList
            >>> request = NeighborListOptions(cutoff=3.0, full_list=True, strict=True)
            >>> system = systems_to_torch(ase.build.bulk("Si"))
            >>> NeighborList(request, "angstrom").add_neighbor_list(system)
            >>> len(system.get_neighbor_list(request).samples)
            8
        """
        if not torch.jit.is_scripting() and isinstance(systems, tuple):
            systems = list(systems)
        for system in systems if isinstance(systems, list) else [systems]:
            system.add_neighbor_list(self.options, self.compute(system, copy))


def _search(
    calculator: NeighborList,
    positions: torch.Tensor,
    cutoff: float,
    cell: torch.Tensor,
    pbc: torch.Tensor,
) -> Any:
    options: Any = {"half": not calculator.options.full_list, "vectors": True}
    # Stored calculators may have no skin.
    skin = min(getattr(calculator, "skin", 0.0), _LARGEST_SKIN_IN_CUTOFFS * cutoff)
    if calculator.options.strict or not skin > 0:
        return vicinal.neighbor_list(positions, cutoff, cell, pbc, **options)
    kind = len(positions), positions.device, pbc.tolist(), cutoff, skin, options
    earlier_kind, verlet = _verlet_lists.get(calculator, (None, None))
    if verlet is not None and earlier_kind == kind:
        verlet = verlet.update(positions, cell)
    else:
        verlet = vicinal.verlet_list(
            positions, cutoff, cell, pbc, skin=skin, strict=False, **options
        )
    _verlet_lists[calculator] = kind, verlet
    return verlet.neighbors


def neighbor_lists_for_model(
    system_length_unit: str,
    model: torch.nn.Module,
    model_length_unit: str | None = None,
    torchscript: bool = False,
    check_consistency: bool = False,
    skin: float = 2.0,
) -> list[NeighborList]:
    """One `NeighborList` for each distinct list that the model or its submodules request.

    Call it once for a model. Then call `add_neighbor_list` of each result on every new system.

    Args:
        system_length_unit: the unit of the systems.
        model: an `AtomisticModel`, or a module that follows `ModelInterface`.
        model_length_unit: the unit of a plain module's cutoffs. It is stored in its requests.
        torchscript: unused.
        check_consistency: have metatomic check each list against its system.
        skin: as in `NeighborList`.

    Examples:
        >>> import torch
        >>> from metatomic.torch import NeighborListOptions
        >>> from vicinal.integrations.metatomic import neighbor_lists_for_model
        >>> class Model(torch.nn.Module):
        ...     def requested_neighbor_lists(self):
        ...         return [NeighborListOptions(cutoff=0.5, full_list=False, strict=True)]
        >>> (calculator,) = neighbor_lists_for_model("angstrom", Model(), model_length_unit="nm")
        >>> round(calculator.options.engine_cutoff("angstrom"), 6)
        5.0
    """
    if not isinstance(model, torch.nn.Module):
        raise vicinal.InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if is_atomistic_model(model):
        requests = _requests_of_atomistic_model(model, model_length_unit)
    else:
        requests = _requests_of_module(model, model_length_unit)
    return [
        NeighborList(options, system_length_unit, torchscript, check_consistency, skin)
        for options in requests
    ]


def _requests_of_atomistic_model(
    model: AtomisticModel, unit: str | None
) -> list[NeighborListOptions]:
    declared = model.capabilities().length_unit
    if unit not in (None, declared):
        raise vicinal.InputError(
            f"model_length_unit is {unit!r}, but the model declares {declared!r}; leave it out"
        )
    return list(model.requested_neighbor_lists())


def _requests_of_module(model: torch.nn.Module, unit: str | None) -> list[NeighborListOptions]:
    if unit is None:
        raise vicinal.InputError(
            "model_length_unit is required, since only an AtomisticModel declares its unit"
        )
    _check_length_unit("model_length_unit", unit)
    requests: list[NeighborListOptions] = []
    for name, module in model.named_modules(prefix=type(model).__name__):
        for options in getattr(module, "requested_neighbor_lists", list)():
            if options.length_unit not in ("", unit):
                raise vicinal.InputError(
                    f"model_length_unit is {unit!r}, but {name} requests a list in "
                    f"{options.length_unit!r}; they must be the same"
                )
            options.length_unit = unit
            if options not in requests:
                requests.append(options)
            shared = requests[requests.index(options)]
            for requestor in [*options.requestors(), name]:
                shared.add_requestor(requestor)
    return requests


def _check_length_unit(name: str, unit: str) -> None:
    try:
        unit_conversion_factor(unit, "angstrom")
    except ValueError as error:
        raise vicinal.InputError(
            f"{name} must be a unit of length that metatomic knows, not {unit!r}: {error}"
        ) from None
