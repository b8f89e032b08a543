"""The neighbor lists that metatomic models request, with the interface of `vesin.metatomic`."""

from __future__ import annotations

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

__all__ = ["NeighborList", "neighbor_lists_for_model"]

_SAMPLE_NAMES = ["first_atom", "second_atom", "cell_shift_a", "cell_shift_b", "cell_shift_c"]


class NeighborList:
    """Computes one requested list. It has no pair beyond the cutoff, so it is always `strict`.

    For a whole model, use `neighbor_lists_for_model`, which finds its requests for you. Turn
    `check_consistency` on only to debug, as it costs extra time.

    Args:
        options: the request, whose cutoff is in the model's unit.
        length_unit: the unit of the systems, and so of the pair vectors.
        torchscript: must be false; the search cannot run inside TorchScript.
        check_consistency: have metatomic check each list against its system.
        skin: unused. Every call searches anew.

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
    ) -> None:
        if torchscript:
            raise vicinal.InputError(
                "torchscript=True is not supported: vicinal's search runs in Python. "
                "Add the lists to the systems first, then call the scripted model"
            )
        _check_length_unit("length_unit", length_unit)
        self.options = options
        self.length_unit = length_unit
        self.check_consistency = check_consistency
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
        pairs = vicinal.neighbor_list(
            system.positions.detach(),
            self.options.engine_cutoff(self.length_unit),
            system.cell.detach(),
            system.pbc,
            half=not self.options.full_list,
            vectors=True,
        )
        samples = torch.column_stack([pairs.i, pairs.j, pairs.shifts])
        block = TensorBlock(
            values=pairs.vectors[:, :, None],
            samples=Labels(_SAMPLE_NAMES, samples, assume_unique=True),
            components=[self._components.to(system.device)],
            properties=self._properties.to(system.device),
        )
        register_autograd_neighbors(system, block, self.check_consistency)
        return block

    def add_neighbor_list(self, systems: System | list[System], copy: bool = True) -> None:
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
        for system in systems if isinstance(systems, list | tuple) else [systems]:
            system.add_neighbor_list(self.options, self.compute(system))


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
        torchscript: must be false.
        check_consistency: have metatomic check each list against its system.
        skin: unused.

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
        NeighborList(options, system_length_unit, torchscript, check_consistency)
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
