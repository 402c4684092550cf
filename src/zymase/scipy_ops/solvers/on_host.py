"""Lets SciPy find a solution, and gives that the derivative which the problem implies."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zymase import frontend, hlo
from zymase.hlo.composites.stacking import surrogate
from zymase.scipy_ops.ports import original
from zymase.tracing import LeafType, as_array, check, host, new_array, value_of
from zymase.transforms.implicit import at_root, closure_converted

Function = Callable[..., Any]
_FAR = 1e-2
"""A Newton step of this size, relative to the solution, shows that the solver has stopped short."""


def parameters(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
    call = inspect.signature(original("optimize", name)).bind(*args, **kwargs)
    call.apply_defaults()
    return call.arguments


def with_arguments(f: Function, args: object, **kwargs: object) -> Function:
    more = args if isinstance(args, tuple) else (args,)
    return lambda *first: frontend.callee(f)(*first, *more, **kwargs)


def _unpacked(solver: Function, /, *args: object, **kwargs: object) -> object:
    """Only the parts of plain containers reach the device."""
    result = solver(*args, **kwargs)
    if isinstance(result, dict):
        return {name: x.copy() if type(x) is np.ndarray else x for name, x in result.items()}
    return result


def solved(name: str, args: Sequence[object], kwargs: Mapping[str, object], kind: str = "") -> Any:
    """SciPy's result. `kind` names its class, if that is no `OptimizeResult`."""
    solver = functools.partial(_unpacked, original("optimize", name))
    options: dict[str, Any] = {"level": host.Level.TYPE, "is_pure": True, "is_expected": True}
    result = host.call(solver, args, kwargs, name=f"scipy.optimize.{name}", **options)
    if type(result) is not dict:
        return result
    cls = original("optimize", kind or "OptimizeResult")
    packed = cls.__new__(cls)
    packed.update(result)
    return packed


def as_root(f: Function, x: Any, name: str) -> Any:
    """`x`, a number or an array, as a root of `f`, which takes one of the same kind."""
    leaf, vector = LeafType.of(x), as_array(x).ravel()

    def shaped(flat: Any) -> Any:
        return leaf.holding(hlo.reshape(value_of(flat), leaf.type.shape))

    def refuse_far(root: Any, step: Any) -> None:
        message = (
            f"scipy.optimize.{name} has stopped far from a solution, so its result has no "
            "derivative. Give it tighter tolerances, more iterations or a better start."
        )
        is_far = np.max(np.abs(step)) > _FAR * (1 + np.max(np.abs(root)))
        check(value_of(is_far), lambda: RuntimeError(message))

    def residual(flat: Any) -> Any:
        return as_array(f(shaped(flat))).astype(vector.dtype).reshape(vector.shape)

    return shaped(at_root(residual, vector, inspect=refuse_far))


def as_value_of(f: Function, x: Any, value: Any) -> Any:
    """SciPy's `value`, with the derivative of `f(x)`."""
    leaf, given = LeafType.of(value), LeafType.of(x)
    silent, floats = closure_converted(lambda y: as_array(f(given.holding(value_of(y)))), x)
    equal = hlo.reshape(
        value_of(silent(new_array(value_of(x)), *floats), leaf.type.dtype), leaf.type.shape
    )
    return leaf.holding(surrogate(value_of(value), equal))
