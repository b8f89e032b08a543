"""A neighbor search, whose result is a list or a matrix for each cutoff."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..._arrays.framework import Framework
from ...errors import InputError
from ..inputs.layout import check_memory, extents_of, has_wide_indices
from ..inputs.leaves import as_list, is_result, present_arrays
from ..inputs.shape_check import OUT_DOES_NOT_FIT, outs_fit, read_stand_ins, result_names
from ..results.fields import FIELDS, FLOATS, Extents, Shapes, shapes_and_kinds
from ..results.lists import NeighborList, NeighborMatrix, read_fill_value
from .first_order import Differentiator, Variables, add_pair_energy_derivative, find_variables
from .operation import Columns, Operation, Outputs, cpu_backend, cuda_backend

_CALL_FIELDS = frozenset(("_targets", "_offsets", "_labels"))


@dataclass
class NeighborSearch(Operation):
    array_names = tuple(FIELDS)
    replaced_input = "out"
    result_class: ClassVar[type[NeighborList] | type[NeighborMatrix]]

    def output_names(self) -> list[list[str]]:
        return [result_names(self, segments, out) for _, segments, out in self.layout_arguments()]

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        _, segments, out = self.layout_arguments()[index]
        wide = has_wide_indices(self.arguments)
        return shapes_and_kinds(result_names(self, segments, out), extents, wide)

    def declared_sizes(self, systems: Any) -> list[Any]:
        sizes = []
        for size, segments, _ in self.layout_arguments():
            if isinstance(segments, (tuple, list)):
                size = sum(segments)
            elif segments is not None and not hasattr(segments, "shape"):
                size = segments * systems
            sizes.append(size)
        return sizes

    def missing_size(self) -> str | None:
        if any(each[0] is each[1] is each[2] is None for each in self.layout_arguments()):
            return "width" if self.matrix else "capacity"
        return None

    def checked_extents(self) -> list[Extents]:
        request, layouts = read_stand_ins(self)
        if not outs_fit(self, request, layouts):
            raise InputError(OUT_DOES_NOT_FIT)
        return [extents_of(request, layout.size) for layout in layouts]

    def replaced_arrays(self) -> Outputs:
        return [present_arrays(out) for out in self._outs()]

    def overwrites(self) -> bool:
        return "out" in self.arguments

    def _outs(self) -> list[Any]:
        return [out for out in as_list(self.arguments.get("out")) if is_result(out)]

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> Any:
        arguments, results = self.arguments, []
        atoms = (
            self.positions.shape[0] if "targets" in arguments or "queries" in arguments else None
        )
        fill_value = arguments.get("fill_value")
        if fill_value is not None and not framework.is_recording():  # where it may be a symbol
            fill_value = read_fill_value(fill_value)
        outs = as_list(arguments["out"]) if "out" in arguments else None
        for index, arrays in enumerate(outputs):
            out: Any = None if outs is None else outs[index]
            inherits = fill_value is None and out is not None
            constants = atoms, out._fill_value if inherits else fill_value
            if out is None or not framework.writes_in_place:
                out = self.result_class._from_arrays(arrays, constants, traced)
            elif not traced:
                out._replace_arrays(arrays, constants)
            elif fill_value is not None:  # compiled code keeps the arrays that `out` has
                out._set("_fill_value", fill_value)
            results.append(out)
        return tuple(results) if isinstance(arguments["cutoff"], tuple) else results[0]

    def run_on_host(self) -> Any:
        return cpu_backend().neighbors(*self.read())

    def host_outputs(self) -> Outputs:
        return self.outputs_of(cpu_backend().neighbors(*self.read()))

    def outputs_of(self, results: Any) -> Outputs:
        """The arrays of NumPy results. None is shared, and the options alone decide which exist."""
        outputs = []
        for result in results if type(results) is tuple else (results,):
            arrays = {name: a for name, a in vars(result).items() if type(a) is np.ndarray}
            result._complete(arrays)
            if "_offsets" in arrays or "_targets" in arrays:
                for name in _CALL_FIELDS.intersection(arrays):
                    arrays[name] = arrays[name].copy()
                if "batch_idx" in self.arguments and "_labels" not in arrays:
                    arrays["_labels"] = np.arange(result._atom_count())
            outputs.append(arrays)
        return outputs

    def compiled_outputs(self, buffers: Outputs | None) -> Outputs:
        request, layouts = self.read()
        if buffers is None:  # a compiler that offers buffers has checked the shapes already
            if not outs_fit(self, request, layouts):
                raise InputError(OUT_DOES_NOT_FIT)
        elif "out" not in self.arguments and request.batch.positions is self.positions:
            # The positions needed no conversion, so the buffers have the right dtypes.
            layouts = [each.with_buffers(buffers[k]) for k, each in enumerate(layouts)]
        return self.outputs_of(cpu_backend().neighbors(request, layouts))

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        request, layouts = read_stand_ins(stand_ins)
        if not outs_fit(self, request, layouts):
            raise InputError(OUT_DOES_NOT_FIT)
        if "out" in self.arguments:
            check_memory([layout.out for layout in layouts], request)
        # A search of positions that are all NaN finds no pair, and pads every slot.
        request.verlet_state = None
        request.batch.positions = np.full_like(request.batch.positions, np.nan)
        outputs = self.outputs_of(cpu_backend().neighbors(request, layouts))
        for arrays in outputs:
            arrays["_intact"][:] = False
            for name in arrays.keys() & FLOATS:
                arrays[name][...] = np.nan
        return outputs

    def plan_launches(self) -> Any:
        return cuda_backend().plan_search(self)

    def planned_arrays(self, plan: Any, index: int, size: int) -> Columns:
        fields, (_, rows, atoms, systems) = plan.result_fields[index], plan.extents
        return fields.names, fields.shapes(size, rows, atoms, systems), fields.kinds

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        cuda_backend().neighbors(plan, self, stream, scratch, allocate)

    def variables(self, framework: Framework, traced: bool) -> Variables | None:
        arguments = self.arguments
        has_energies = "pair_fn" in arguments
        if has_energies or "vectors" in arguments or "distances" in arguments or "out" in arguments:
            cell = self.differentiable_cell
            return find_variables(framework, arguments, cell, traced, has_energies)
        return None

    def add_derivatives(
        self, differentiator: Differentiator, result: Any, outputs: Outputs, variables: Variables
    ) -> None:
        selective_rebuild = "rebuild" in self.arguments
        for each in as_list(result):
            if "pair_fn" in self.arguments:
                add_pair_energy_derivative(differentiator, each, variables)
            if variables.geometry_varies and not (each.vectors is None and each.distances is None):
                differentiator.add_vector_derivatives(each, variables, selective_rebuild)


class ListSearch(NeighborSearch):
    name, result_class = "list", NeighborList


class MatrixSearch(NeighborSearch):
    name, result_class, matrix = "matrix", NeighborMatrix, True
