"""What `dispatch` calls for JAX: `run_traced`, and the functions of a `Differentiator`."""

from .callback import run_traced
from .first_order import first_order, may_use_forward_mode, undifferentiable
from .gradients import add_vector_derivatives

__all__ = [
    "add_vector_derivatives",
    "first_order",
    "may_use_forward_mode",
    "run_traced",
    "undifferentiable",
]
