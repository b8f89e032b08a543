"""A cell that is given by its lengths, or by those and its angles, as three vectors."""

import math
from typing import Any

import numpy as np

from ..._arrays.detection import framework_of, framework_or_numpy, in_framework
from ..._arrays.framework import Array, Framework
from ..._arrays.host import as_floats, is_foreign
from ...errors import InputError
from . import messages
from .batch import rank

_RADIANS_PER_DEGREE = math.pi / 180.0
_FULL_TURN_IN_RADIANS = 2 * math.pi


def cell_vectors(cell: Any, positions: Any, check: Any) -> Any:
    """`(3,)` lengths, or `(6,)` or `(B, 6)` lengths and angles, as vectors. Others stay as is.

    The vectors have the derivatives of the numbers. If no cell has those, this raises; or it
    gives NaN, if they cannot be read or `check` is false.
    """
    shape = _shape(cell)
    has_angles = len(shape) in (1, 2) and shape[-1] == 6
    if not (has_angles or (len(shape) == 1 and shape[0] == 3)):
        return cell
    framework = None if type(positions) is np.ndarray else framework_of(positions)
    if framework is None or not (is_foreign(cell) or framework.is_recording()):
        numbers = as_floats("cell", cell)
        if len(shape) == 1:  # NumPy's operations would take longer than a small search
            box = numbers.tolist() + [90.0] * (6 - shape[0])
            if _is_possible(*box):
                return np.array(_components(math, *box)).reshape(3, 3)
        framework = framework_or_numpy(numbers)
    else:
        numbers = _widened(framework, in_framework(framework, "cell", cell, positions))
    xp = framework.xp
    box = [numbers[..., k] for k in range(6 if has_angles else 3)]
    box += [] if has_angles else [xp.full_like(box[0], 90.0)] * 3
    is_possible = _is_possible(*box)
    if check is not False and _can_read(framework, numbers) and not bool(xp.all(is_possible)):
        raise _impossible(framework, numbers, is_possible)
    angles = [xp.where(is_possible, angle, 90.0) for angle in box[3:]]
    components = xp.stack(_components(xp, *box[:3], *angles), axis=-1)
    return xp.reshape(xp.where(is_possible[..., None], components, math.nan), (*shape[:-1], 3, 3))


def _is_possible(*box: Any) -> Any:
    a, b, c, alpha, beta, gamma = box
    is_triangle = (alpha < beta + gamma) & (beta < gamma + alpha) & (gamma < alpha + beta)
    total = alpha + beta + gamma
    is_in_degrees = (total > _FULL_TURN_IN_RADIANS) & (total < 360)
    return (a >= 0) & (b >= 0) & (c >= 0) & is_triangle & is_in_degrees


def _components(xp: Any, *box: Any) -> list[Any]:
    """The three vectors in one row. The first lies along x, and the second in the xy plane."""
    a, b, c, *angles = box
    # With the complement, a right angle has a cosine of exactly 0, and still its derivative.
    alpha, beta, gamma = [(90.0 - angle) * _RADIANS_PER_DEGREE for angle in angles]
    cos_beta, cos_gamma, sin_gamma = xp.sin(beta), xp.sin(gamma), xp.cos(gamma)
    y = (xp.sin(alpha) - cos_beta * cos_gamma) / sin_gamma
    z = xp.sqrt(abs(1.0 - cos_beta * cos_beta - y * y))  # a flat cell may round to below zero
    zero = 0.0 * z
    return [a, zero, zero, b * cos_gamma, b * sin_gamma, zero, c * cos_beta, c * y, c * z]


def _shape(cell: Any) -> tuple[Any, ...]:
    if isinstance(cell, (list, tuple)):
        return (len(cell), *_shape(cell[0])) if len(cell) > 0 else (0,)
    return tuple(cell.shape) if rank(cell) else ()


def _widened(framework: Framework, numbers: Array) -> Array:
    """A search defines its pairs in float64, so the vectors are made in that where it exists."""
    xp = framework.xp
    if not (framework.is_real_array(numbers) or xp.isdtype(numbers.dtype, "integral")):
        raise InputError(f"cell must hold real numbers, got dtype {numbers.dtype}")
    if numbers.dtype == xp.float64:
        return numbers
    lacks_float64 = getattr(numbers, "is_mps", False)
    return xp.astype(numbers, xp.float32 if lacks_float64 else framework.real_dtype())


def _can_read(framework: Framework, numbers: Array) -> bool:
    """Reading from a GPU would make the call wait once more."""
    is_traced = framework.may_be_recording() or framework.is_abstract(numbers)
    return not (is_traced or framework.on_gpu(numbers))


def _impossible(framework: Framework, numbers: Array, is_possible: Array) -> InputError:
    if is_foreign(numbers):
        numbers = framework.to_host("cell", framework.stop_gradient(numbers))
        is_possible = framework.to_host("cell", is_possible)
    system = int(is_possible.argmin()) if numbers.ndim == 2 else None
    own, name = (
        (numbers if system is None else numbers[system]),
        "cell" + messages.of_system(system),
    )
    if not (own[:3] >= 0).all():
        return InputError(f"the lengths of the {name} must be 0 or more, got {own[:3].tolist()}")
    if 0 < own[3:].sum() <= _FULL_TURN_IN_RADIANS:
        return InputError(
            f"the angles {own[3:].tolist()} of the {name} seem to be in radians",
            "give them in degrees, or pass the three vectors",
        )
    return InputError(
        f"the {name} cannot have the angles {own[3:].tolist()}: each must be less than the sum of "
        "the other two, and all three must add up to less than 360",
        "give a, b, c and then alpha, beta, gamma in degrees",
    )
