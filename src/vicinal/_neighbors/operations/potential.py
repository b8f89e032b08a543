"""The energies and forces of a pair potential, added up as the pairs are found."""

from dataclasses import dataclass
from typing import Any, Self

from ..._arrays.framework import Framework
from ..core.potential_sums import IN_CELL_TOO, IN_POSITIONS, NO_GRADIENT, sum_shapes
from ..inputs.shape_check import read_stand_ins
from ..results.fields import Extents, Shapes
from ..results.potential import PotentialResult
from .first_order import Differentiator, Variables, add_energy_derivative, find_variables
from .operation import Operation, Outputs, cpu_backend, cuda_backend


@dataclass
class PotentialSum(Operation):
    """The potential is the `pair_fn` of the arguments.

    Attributes:
        differentiated: in which inputs the energy needs a gradient, as `sum_shapes` describes.
    """

    differentiated: int = NO_GRADIENT

    name = "potential"
    array_names = tuple(sum_shapes(0, 0, IN_CELL_TOO))

    def output_shapes(self, index: int, extents: Extents) -> Shapes:
        return sum_shapes(extents.atoms, extents.systems, self.differentiated)

    def result(self, framework: Framework, outputs: Outputs, traced: bool) -> PotentialResult:
        return PotentialResult._from_arrays(outputs[0])

    def prepare(self, variables: Variables | None, fixed_shapes: bool) -> None:
        if variables is not None:
            self.differentiated = IN_POSITIONS if variables.varied_cell is None else IN_CELL_TOO

    def host_outputs(self) -> Outputs:
        return [cpu_backend().sum_potential(self.read()[0], self.differentiated)]

    def failed_outputs(self, stand_ins: Self) -> Outputs:
        # A function that does not compile is a mistake in the call, whatever the values are.
        cpu_backend().compile_potential(read_stand_ins(stand_ins)[0])
        return super().failed_outputs(stand_ins)

    def plan_launches(self) -> Any:
        return cuda_backend().PotentialPlan(self, self.differentiated)

    def launch(self, plan: Any, stream: Any, scratch: int, allocate: Any) -> None:
        cuda_backend().sum_potential(plan, self, stream, scratch, dict(allocate(0, 0).items()))

    def variables(self, framework: Framework, traced: bool) -> Variables | None:
        return find_variables(framework, self.arguments, self.differentiable_cell, traced, True)

    def add_derivatives(
        self, differentiator: Differentiator, result: Any, outputs: Outputs, variables: Variables
    ) -> None:
        add_energy_derivative(differentiator, result, outputs[0], variables)
