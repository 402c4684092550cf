"""Builds and runs modules below the tracer."""

import numpy as np

from zymase import hlo, runtime
from zymase.jitting.program import Program


def types_of(arrays):
    return [hlo.TensorType(np.shape(a), np.asarray(a).dtype) for a in arrays]


def build(body, *arrays):
    """`body`, a function of hlo values that returns one or a list, for these arguments."""

    def as_list(*args):
        results = body(*args)
        return [results] if isinstance(results, hlo.Value) else results

    return hlo.verify(hlo.build(as_list, types_of(arrays)), "the test")


def runner(function):
    """Lower and compile `function`. Returns a function of arrays that gives a list of arrays."""
    device = runtime.find_device(None)
    program = Program(function, device)

    def run(*arrays):
        buffers, failure = program.run([runtime.upload(np.asarray(a), device) for a in arrays])
        if failure is not None:
            raise failure
        return [runtime.download(buffer) for buffer in buffers]

    return run


def run(function, *arrays):
    return runner(function)(*arrays)
