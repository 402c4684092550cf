"""Builds loops below the tracer, and measures what XLA makes of them."""

import math
import re
from unittest import mock

from support.ir.derivatives import emit_vjp
from zymase import hlo, runtime
from zymase.backends.cpu.codegen import lowering
from zymase.backends.cpu.codegen.statements import Loop, Nest, everything_in
from zymase.jitting.program import Program
from zymase.runtime import native


def counted(count, step, carries, start=0):
    """`carries = step(i, *carries)` for i in range(start, count)."""
    first = start if isinstance(start, hlo.Value) else hlo.constant(start, hlo.INDEX)
    return hlo.while_(
        lambda i, *_: i < count, lambda i, *xs: [i + 1, *step(i, *xs)], [first, *carries]
    )[1:]


def get(x, *index):
    """`x[index]`, for leading indices."""
    rest = x.shape[len(index) :]
    part = hlo.dynamic_slice(x, [*index, *[0] * len(rest)], (1,) * len(index) + rest)
    return hlo.reshape(part, rest)


def put(x, value, *index):
    """`x` after `x[index] = value`."""
    part = hlo.reshape(value, (1,) * len(index) + value.shape)
    return hlo.dynamic_update_slice(x, part, [*index, *[0] * value.ndim])


def summed(x):
    return hlo.reduce_sum(x, range(x.ndim))


def gradient(function):
    """arguments -> (the one scalar result, its gradient by each floating argument)."""
    varied = [hlo.is_inexact(tensor.dtype) for tensor in function.arg_types]

    def body(*args):
        seed = hlo.full_like(function.result_types[0], 1)
        results, cotangents = emit_vjp(function, args, varied, [seed])
        return [*results, *cotangents]

    return hlo.build(body, function.arg_types)


def temporary_bytes(function):
    """On one core, since each has temporaries of its own."""
    host = native.host_processor()
    with mock.patch.object(native, "host_processor", lambda: host and host._replace(cores=1)):
        return Program(function, runtime.find_device(None)).memory().temporary


def copies_in_loops(function, least):
    """The shapes of at least `least` elements that the body of a loop copies."""
    found, lower = [], lowering.lower

    def noting(*args):
        lowered = lower(*args)
        loops = [x for x in everything_in(lowered.statements) if isinstance(x, Loop)]
        for nest in (x for loop in loops for x in everything_in(loop.body) if isinstance(x, Nest)):
            if any(x.value.kind == "load" and x.value.args[0] is x.place for x in nest.stores):
                found.append(tuple(axis.extent for axis in nest.axes))
        return lowered

    with mock.patch.object(lowering, "lower", noting):
        program = Program(function, runtime.find_device(None))
    return [shape for shape in found + _copied_by_xla(program) if math.prod(shape) >= least]


def _copied_by_xla(program):
    (module,) = program.executable._loaded.hlo_modules()
    text = module.to_string()
    computations = {part.split(" ")[0]: part for part in text.split("\n\n")}
    pending, found = re.findall(r"body=(%[\w.-]+)", text), []
    while pending:
        computation = computations[pending.pop()]
        pending += re.findall(r"to_apply=(%[\w.-]+)", computation)
        shapes = re.findall(r"= \w+\[([\d,]+)\]\S* copy\(", computation)
        found += [tuple(map(int, shape.split(","))) for shape in shapes]
    return found
