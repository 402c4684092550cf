"""A kernel as a JAX primitive. Its derivatives are the same primitive, so they nest."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from zymase import backends, hlo, runtime
from zymase.hlo import Array, Function, Value
from zymase.interop.kernel import Mask, Operation
from zymase.interop.staging import bridged
from zymase.passes import effects
from zymase.passes.derivatives.tangents import spread
from zymase.runtime import dlpack
from zymase.runtime.executable import JAXLIB_VERSION
from zymase.runtime.lapack import prepare_lapack

_SMALLEST_FOR_YNNPACK = 4096
_PRIMITIVE = Primitive("zymase")
_PRIMITIVE.multiple_results = True


def to_jax(f: Callable[..., object]) -> Callable[..., Any]:
    return bridged(f, jax.Array, _target, lambda op, *xs: _PRIMITIVE.bind(*xs, operation=op))


def _target(arrays: Sequence[jax.Array]) -> tuple[runtime.Device, bool]:
    return runtime.find_one_device(None), jax.dtypes.canonicalize_dtype(np.float64) != np.float64


def _result_types(*_: object, operation: Operation) -> list[Any]:
    return [jax.core.ShapedArray(t.shape, t.dtype) for t in operation.kernel.result_types]


def _on_host(operation: Operation, *arrays: jax.Array) -> tuple[Array, ...]:
    device = runtime.find_one_device(None)
    buffers = [runtime.upload(np.asarray(x), device) for x in arrays]
    return tuple(map(runtime.snapshot, operation.run(buffers, device)))


def _in_c_order(x: jax.Array) -> jax.Array:
    """An executable reads a buffer as row-major, whatever layout JAX has given it."""
    layout = x.format.layout
    if layout is None or tuple(layout.major_to_minor) == tuple(range(x.ndim)):
        return x
    return jax.device_put(np.array(x, order="C"), x.sharding)


def _eagerly(*arrays: jax.Array, operation: Operation) -> list[Any]:
    places = {place for x in arrays for place in jax.numpy.asarray(x).devices()}
    if len(places) != 1:
        return [*map(jax.numpy.array, _on_host(operation, *arrays))]
    (place,) = places
    device = next(device for device in runtime.devices(place.platform) if device._handle == place)
    buffers = [dlpack.borrowed(_in_c_order(jax.numpy.asarray(x)), device) for x in arrays]
    return [*map(dlpack.given_away, operation.run(buffers, device))]


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], *, operation: Operation) -> Any:
    kernel, varied = operation.kernel, tuple(type(t) is not ad.Zero for t in tangents)
    results = _PRIMITIVE.bind(*primals, operation=operation)
    found = _PRIMITIVE.bind(
        *primals, *compress(tangents, varied), operation=operation.through(kernel.tangent(varied))
    )
    pairs = zip(results, spread(found, kernel.inexact), strict=True)
    return results, [ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t for y, t in pairs]


def _transpose(cotangents: Sequence[Any], *args: Any, operation: Operation) -> Sequence[Any]:
    """JAX transposes without conjugating, so complex values are conjugated on both sides."""
    kernel, linear = operation.kernel, tuple(map(ad.is_undefined_primal, args))
    wanted = tuple(type(cotangent) is not ad.Zero for cotangent in cotangents)
    seeds = [jax.numpy.conj(cotangent) for cotangent in compress(cotangents, wanted)]
    if kernel.tangent_of and not any(linear[: len(kernel.tangent_of[1])]):
        primal, varied = kernel.tangent_of
        varied, wanted = _within(varied, linear[len(varied) :]), _within(primal.inexact, wanted)
        kernel, point = primal.pullback(varied, wanted), args[: len(varied)]
    else:  # A linear function has the same derivative everywhere.
        kernel = kernel.pullback(linear, wanted)
        pairs = zip(args, linear, strict=True)
        point = tuple(ad.zeros_like_aval(x.aval) if is_linear else x for x, is_linear in pairs)
    found = _PRIMITIVE.bind(*point, *seeds, operation=operation.through(kernel))
    return spread([*map(jax.numpy.conj, found)], linear)


def _within(outer: Mask, inner: Mask) -> Mask:
    """The places that `inner` chooses among those that `outer` does."""
    chosen = iter(inner)
    return tuple(flag and next(chosen) for flag in outer)


def _batch(args: Sequence[jax.Array], axes: Sequence[int | None], *, operation: Operation) -> Any:
    mapped = tuple(axis is not None for axis in axes)
    pairs = zip(args, axes, strict=True)
    moved = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    kernel = operation.kernel.batched(len(next(compress(moved, mapped))), mapped)
    results = _PRIMITIVE.bind(*moved, operation=operation.through(kernel))
    return results, [0] * len(results)


def _lower(platform: str, context: Any, *operands: object, operation: Operation) -> Any:
    """Put the kernel into JAX's module, or else call an executable of our own from there."""
    kernel, target = operation.kernel, backends.Target(platform, JAXLIB_VERSION)

    def body(*args: Value) -> list[Value]:
        return kernel.function(*(hlo.constant(np.asarray(x)) for x in operation.hidden), *args)

    function = backends.lower(hlo.build(body, kernel.arg_types), target)
    if effects.effect_sites(function) or _meets_faulty_kernels(function, target):
        call = functools.partial(_on_host, operation)
        types = context.avals_in, context.avals_out
        return mlir.emit_python_callback(
            context, call, None, operands, *types, has_side_effect=False, returns_token=False
        )[0]
    prepare_lapack(function)
    ir, destination = mlir.ir, context.module_context
    module = ir.Module.parse(hlo.bytecode(hlo.verify(function, "lowering")))
    name = mlir.merge_mlir_modules(destination.module, "zymase", module, destination.symbol_table)
    types = destination.symbol_table[name].type.results
    callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
    return ir.Operation.create("func.call", types, operands, callee).results


def _meets_faulty_kernels(function: Function, target: backends.Target) -> bool:
    """JAX lets XLA reduce with YNNPACK, which in these versions drops NaN and gives wrong sums."""
    return (target.platform == "cpu" and target.jaxlib_version < (0, 12, 1)) and any(
        op.name in ("reduce", "reduce_window") and op.operands[0].size >= _SMALLEST_FOR_YNNPACK
        for op in function.body.walk()
    )


_PRIMITIVE.def_abstract_eval(_result_types)
_PRIMITIVE.def_impl(_eagerly)
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch
mlir.register_lowering(_PRIMITIVE, functools.partial(_lower, "cpu"), "cpu")
mlir.register_lowering(_PRIMITIVE, functools.partial(_lower, "gpu"), "cuda")
