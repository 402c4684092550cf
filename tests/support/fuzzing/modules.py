"""Mutated modules. Those that still parse are saved, transformed and run."""

import contextlib
import functools
import random
import re
import tempfile

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings

import zymase as zy
from support.exported import ARTIFACTS
from support.fuzzing import with_damaged_bytes
from support.ir import op_cases
from support.programs import jax_functions

NUMBERS = ["0", "1", "2", "3", "-1", "-2", "64", "2147483648", "9223372036854775807"]
ELEMENTS = [
    "i1",
    "i8",
    "ui8",
    "i32",
    "ui32",
    "i64",
    "ui64",
    "bf16",
    "f16",
    "f32",
    "f8E4M3FN",
    "complex<f32>",
    "complex<f64>",
]
WORDS = [
    r"(?<=stablehlo\.)\w+|(?<=chlo\.)\w+",
    r"(?<=\"zymase\.)\w+",
    r"%[\w#]+",
    r"@[\w.]+",
    r"\b(?:true|false)\b",
    r"\b[A-Z]{2,}\b",
    r"tensor<[\w<]*>+",
    r"\"\w+\"",
]
ARTIFACT = (ARTIFACTS / "format-1-jaxlib-0.10.2.mlirbc").read_bytes()


@functools.cache
def drawn_texts(name):
    texts = []

    @given(op_cases.DRAWN[name])
    @settings(
        max_examples=8,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    def collect(case):
        texts.append(repr(case))

    collect()
    return texts


OWN = [
    np.linalg.inv,
    np.linalg.qr,
    np.linalg.eigh,
    np.linalg.svd,
    np.linalg.det,
    np.cumprod,
    np.sort,
]


def intact_text(rng):
    kind = rng.random()
    if kind < 0.5:
        return rng.choice(drawn_texts(rng.choice(list(op_cases.DRAWN))))
    if kind < 0.65:
        return repr(rng.choice(list(op_cases.ELEMENTWISE.values())))
    if kind < 0.8:
        return str(zy.jit(rng.choice(OWN)).lower(np.eye(3)))
    return jax_functions.text_of(rng.choice(list(jax_functions.FUNCTIONS)))


def replaced_once(text, pattern, choices, rng):
    found = list(re.finditer(pattern, text))
    if not found:
        return text
    match = rng.choice(found)
    return text[: match.start()] + rng.choice(choices or found)[0] + text[match.end() :]


def mutated(text, rng):
    kind = rng.random()
    if kind < 0.3:  # These two tend to leave a valid module, of a kind that nobody writes.
        return re.sub(
            r"(?<!complex<)" + rng.choice(["f64", "f64", "i32", "i64"]), rng.choice(ELEMENTS), text
        )
    if kind < 0.4:
        return re.sub(rf"(?<=[<x]){rng.choice('1234')}x", rng.choice("01") + "x", text)
    if kind < 0.7:
        return replaced_once(text, r"(?<![\w%#.])-?\d+(?![\w.])", [(n,) for n in NUMBERS], rng)
    if kind < 0.9:
        return replaced_once(text, rng.choice(WORDS), None, rng)
    return replaced_once(text, rng.choice([r"\w+ = [^,{}\n]+,", r".*\n"]), [("",)], rng)


def describe(seed):
    rng = random.Random(seed)
    if rng.random() < 0.05:
        return with_damaged_bytes(ARTIFACT, rng)
    text = intact_text(rng)
    for _ in range(rng.choice([1, 1, 2])):
        text = mutated(text, rng)
    return with_damaged_bytes(text.encode(), rng) if rng.random() < 0.05 else text


def arguments_for(module):
    rng = np.random.default_rng(0)
    return [
        np.asarray(rng.uniform(0, 3, t.shape)).astype(t.dtype) for t in module._function.arg_types
    ]


def uses(module):
    """A module is a program, so one with a loop or with vast arrays is not run."""
    function = module._function
    values = [*function.body.args, *(y for op in function.body.walk() for y in op.results)]
    yield module.serialize
    if max((value.size for value in values), default=0) > 10**6:
        return
    args = arguments_for(module)

    def everything(*xs):
        results, pullback = zy.vjp(module, *xs)
        return pullback(results), zy.jvp(module, xs, xs)

    yield lambda: zy.jit(everything).lower(*args)
    if args:
        yield lambda: zy.vmap(module).lower(*(np.stack([x, x]) for x in args))
    if all(op.name != "while" for op in function.body.walk()):
        yield lambda: module(*args)


def attempt(seed):
    with tempfile.TemporaryDirectory() as tempfile.tempdir, contextlib.suppress(zy.ModuleError):
        for use in uses(zy.Module.parse(describe(seed))):
            with contextlib.suppress(zy.Error, MemoryError):
                use()
    tempfile.tempdir = None
