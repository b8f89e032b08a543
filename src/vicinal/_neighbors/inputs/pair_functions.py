"""Users' functions of a pair, and the one form in which the kernels of every device call them."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ClassVar, Self

import numpy as np

from ..._runtime.functions import USERS_CODE, is_packaged, is_users, rebound, values_used
from ...errors import InputError, _quoted
from . import pair_function_keys as keys

_MANY_VERSIONS = 8


class PairFunction:
    """What `@pair_function` makes. Calling it calls the plain `function`.

    Examples:
        >>> import vicinal
        >>> @vicinal.pair_function
        ... def length(vector, r, params_i, params_j):
        ...     return r, (vector[0] / r, vector[1] / r, vector[2] / r)
        >>> length((2.0, 0.0, 0.0), 2.0, (), ())
        (2.0, (1.0, 0.0, 0.0))
    """

    _leading: ClassVar[tuple[str, ...]] = ("vector", "r", "params_i", "params_j")
    _returns: ClassVar[str] = "energy, (fx, fy, fz)"
    _terms: tuple[Any, ...] | None = None  # of a sum of potentials
    _parts: tuple[tuple[Any, int], ...] = ()  # if it runs a sum's terms: each, and its row's length

    def __init__(self, function: Callable[..., Any]) -> None:
        self._wrap(function)
        plain = self.function
        self._key = keys.register(self, keys.source_key(plain), [keys.bytecode_key(plain)])

    @classmethod
    def _shipped(cls, function: Any, key: str, released_keys: Sequence[str]) -> Self:
        """One of vicinal's own, whose key stays the same whatever becomes of its code."""
        shipped = object.__new__(cls)
        shipped._wrap(function)
        shipped._key = keys.register(shipped, key, released_keys)
        return shipped

    def _wrap(self, function: Callable[..., Any]) -> None:
        function = getattr(function, "py_func", function)  # of `numba.njit`
        wanted = f"({', '.join(self._leading)}), and cutoff after them if it needs that"
        if not isinstance(function, FunctionType):
            raise InputError(
                f"a plain Python function of {wanted} is needed, got {_quoted(function)}"
            )
        signature = inspect.signature(rebound(function, lambda value: value, False))
        parameters = signature.parameters.values()
        needed = [each for each in parameters if each.default is each.empty]
        next_parameter = list(parameters)[len(self._leading) :][:1]
        needed += [each for each in next_parameter if each.name == "cutoff" and each not in needed]
        extra = len(needed) - len(self._leading)
        if extra not in (0, 1) or any(
            each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters
        ):
            raise InputError(f"{function.__name__} must take {wanted}, but takes {signature}")
        functools.update_wrapper(self, function)
        self.function, self._takes_cutoff = function, bool(extra)
        self._recipe: tuple[Any, ...] | None = None  # how to pickle it, if it cannot be imported
        self._is_shipped = is_packaged(function)
        self._versions: list[tuple[Any, PairFunction]] = []

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Call the plain function, uncompiled."""
        return self.function(*arguments, **options)

    def __reduce__(self) -> Any:
        name = self.function.__qualname__
        if getattr(sys.modules.get(self.function.__module__), name, None) is self:
            return name
        return self._recipe or (type(self), (self.function,))

    def __deepcopy__(self, _memo: Any) -> "PairFunction":
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._key}>"

    def _current(self) -> "PairFunction":
        """The object that stands for this function with the values that its globals have now.

        Numba takes globals as constants, and kernels are remembered for each such object.
        """
        if self._is_shipped:
            return self
        state = _state_of(self.function, ())
        for known_state, version in self._versions[::-1]:
            if known_state == state:
                return version
        version = object.__new__(type(self))
        vars(version).update(vars(self))
        self._versions.append((state, version))
        if len(self._versions) == _MANY_VERSIONS:
            warnings.warn(
                f"{self.function.__name__} is compiled again for each change of a global that it "
                "uses, which is slow; pass such numbers in params",
                stacklevel=1,
            )
        return version

    def _for_columns(self, columns: tuple[Any, ...]) -> "PairFunction":
        """`_current`, for rows in which each term's numbers lie where these `Columns` say."""
        return self._current()

    def _plain(self) -> Any:
        """The function, with the plain functions behind any decorated ones that it calls."""
        return _undecorated(self.function, ())

    def _general(self) -> Any:
        """A function of `(vector, r, params_i, params_j, cutoff)`."""
        function = self._plain()
        if self._takes_cutoff:
            return function
        return lambda vector, r, first, second, cutoff: function(vector, r, first, second)


def pair_function(function: Callable[..., Any]) -> PairFunction:
    """Make `function(vector, r, params_i, params_j)` usable as a search's `pair_fn`.

    It returns the pair's `energy, (fx, fy, fz)`, with the force on `i`. `vector` and each atom's
    row of `params` are tuples of floats. A fifth argument, if it has one, gets the pair's cutoff.
    Numba compiles it for the CPU or the GPU at first use, and again if a global has changed.
    If the energy depends on the distance alone, `pair_potential` is simpler.

    Examples:
        >>> import vicinal
        >>> @vicinal.pair_function
        ... def spring(vector, r, params_i, params_j):
        ...     return 0.5 * r * r, vector
        >>> pairs = vicinal.neighbor_list([[0, 0, 0], [2, 0, 0]], 3.0, half=True, pair_fn=spring)
        >>> pairs.pair_energies.tolist(), pairs.pair_forces.tolist()
        ([2.0], [[2.0, 0.0, 0.0]])
    """
    return PairFunction(function)


def _state_of(value: Any, callers: tuple[Any, ...]) -> Any:
    """Something that compares equal for as long as the compiled code would be the same."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return [_state_of(each, callers) for each in value]
    if isinstance(value, (int, float, complex, str, np.generic)):
        return type(value), value
    if not is_users(value) or value in callers:
        return id(value)
    used = values_used(value).values()
    return value.__code__, [_state_of(each, (*callers, value)) for each in used]


def _undecorated(value: Any, callers: tuple[Any, ...]) -> Any:
    value = value.function if isinstance(value, PairFunction) else value
    if type(value).__module__.startswith("numba"):
        value = getattr(value, "py_func", value)
    if not is_users(value):
        return value
    if value in callers:
        raise InputError(f"{value.__name__} calls itself, which a pair function must not")
    copy = rebound(value, lambda used: _undecorated(used, (*callers, value)), False)
    copy.__globals__[USERS_CODE] = True
    return copy


def row_reader(columns: int, read: Callable[[Any, int], float]) -> Any:
    """A plain function that gives `read(source, column)` for each column, as a tuple."""

    def part(first: int, end: int) -> Any:
        if end - first == 1:
            return lambda source: (read(source, first),)
        # In halves, as Numba's compiler recurses many levels for each call.
        left, right = part(first, (first + end) // 2), part((first + end) // 2, end)
        return lambda source: left(source) + right(source)

    return part(0, columns) if columns else lambda source: ()


def evaluator(pair_fn: PairFunction) -> Any:
    """A plain function of a pair that gives its energy and the force on `i`, all in float64."""
    general = pair_fn._general()

    def evaluate(vector: Any, r: float, params_i: Any, params_j: Any, cutoff: float) -> Any:
        energy, (x, y, z) = general(vector, r, params_i, params_j, cutoff)
        return np.float64(energy), (np.float64(x), np.float64(y), np.float64(z))

    return evaluate


def named_for(kernel: Any, pair_fn: PairFunction, *variant: int) -> Any:
    """Names a kernel that holds a pair function, so that only vicinal's own are kept on disk."""
    function = pair_fn.function
    is_cached = is_packaged(function) and not function.__closure__
    kernel.__name__ = "_".join([kernel.__name__, function.__name__, *map(str, map(int, variant))])
    kernel.__module__ = kernel.__module__ if is_cached else "pair_function"
    return kernel


def needs_a_call(name: str) -> InputError:
    return InputError(f"{name} is not a potential, but makes one", f"write {name}() in its place")


def refuse_factory(value: Any) -> None:
    if isinstance(value, FunctionType) and value.__module__ == "vicinal.potentials":
        raise needs_a_call(value.__name__)


def check_pair_fn(pair_fn: Any) -> None:
    if pair_fn is None:
        raise InputError("params is the table of a pair function", "pass that as pair_fn")
    refuse_factory(pair_fn)
    if not isinstance(pair_fn, PairFunction):
        raise InputError(
            f"pair_fn must be made by @vicinal.pair_function or @vicinal.pair_potential, "
            f"got {_quoted(pair_fn)}"
        )
