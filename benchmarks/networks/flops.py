"""Counts a task's arithmetic from its shapes, and measures how much the processor can do."""

import concurrent.futures
import ctypes
import functools
import math
import os
import time

import llvmlite.binding as llvm
import numpy as np

from benchmarks.networks.models import Task, converted
from zymase import nn

_CHAINS = 12
"""Enough to hide the latency of an FMA, and few enough for the 16 registers of AVX2."""
_STEPS = 20_000_000


class _Shapes:
    """Functions that only give an array of the right shape."""

    relu = relu6 = gelu = np.asarray

    def max_pool(x, window, stride, padding):
        return _windowed(x, window, stride, padding, x.shape[-1])

    def spatial_mean(x):
        return x[:, 0, 0]


def _windowed(x, window, stride, padding, channels):
    sizes = [(n + 2 * padding - window) // stride + 1 for n in x.shape[1:3]]
    return np.zeros((len(x), *sizes, channels), bool)


def count(work: str, task: Task) -> int:
    """Two for each multiplication in a product or a convolution that the result needs.

    So what a causal mask hides does not count, nor a gradient of the input. Decoding needs as many
    as inference on the whole sequence.
    """
    products = []

    def note(multiplications, x):
        is_input = x is task.inputs[0]
        products.append(multiplications * (1 if work != "train" else 2 if is_input else 3))

    def call(layer, x, cache=None):
        positions, y = math.prod(x.shape[:-1]), x
        match layer:
            case nn.Chain(layers=[conv, _]):
                y = _windowed(x, len(conv.weight), conv.stride, conv.padding, conv.out_channels)
                note(y[..., 0].size * conv.weight.size, x)
            case nn.Dense():
                y = np.zeros((*x.shape[:-1], layer.out_features), bool)
                note(positions * layer.weight.size, x)
            case nn.Embedding():
                y = np.zeros((*x.shape, layer.embedding_dim), bool)
            case nn.MultiHeadAttention():
                note(x.size * (4 * layer.embed_dim + x.shape[1] + 1), x)
            case nn.LSTM():
                for name, weight in nn.arrays(layer).items():
                    if weight.ndim == 2:
                        note(positions * weight.size, x if name == "weight_ih_l0" else None)
                y = np.zeros((*x.shape[:-1], layer.hidden_size), bool), None
        return y

    model = converted(task.model, lambda layer: functools.partial(call, layer))
    task.forward(_Shapes, model, *task.inputs)
    return 2 * sum(products)


def peak() -> float:
    """The FLOP/s in float32 of all cores, when they do nothing but FMAs on registers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    rates = []
    with concurrent.futures.ThreadPoolExecutor(cores) as threads:
        for lanes in (8, 16) * 3:  # Which width is the faster depends on the processor.
            loop, start = _fma_loop(lanes)[0], time.perf_counter()
            list(threads.map(loop, [_STEPS] * cores, [0.5] * cores))
            rates.append(2 * lanes * _CHAINS * _STEPS * cores / (time.perf_counter() - start))
    return max(rates)


@functools.cache
def _fma_loop(lanes: int):
    """The function, and the engine that holds its code."""
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        f"@sink = global {vector} zeroinitializer",
        f'define void @spin(i64 %steps, float %x) "min-legal-vector-width"="{32 * lanes}" {{',
        "entry:",
        f"%first = insertelement {vector} poison, float %x, i32 0",
        f"%f = shufflevector {vector} %first, {vector} poison, <{lanes} x i32> zeroinitializer",
        *(f"%start{c} = load volatile {vector}, ptr @sink" for c in chains),
        "br label %loop",
        "loop:",
        "%i = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{c} = phi {vector} [%start{c}, %entry], [%new{c}, %loop]" for c in chains),
        *(f"%new{c} = call {fma}({vector} %f, {vector} %f, {vector} %old{c})" for c in chains),
        "%next = add i64 %i, 1",
        "%more = icmp ult i64 %next, %steps",
        "br i1 %more, label %loop, label %done",
        "done:",
        *(f"store volatile {vector} %new{c}, ptr @sink" for c in chains),
        "ret void",
        "}",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=3, jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_float)
    return signature(engine.get_function_address("spin")), engine
