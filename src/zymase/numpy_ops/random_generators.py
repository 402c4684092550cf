"""NumPy's and Python's random generators in a trace.

They draw on the host, on every call, so the numbers are those of the uncompiled function. While
tracing, a copy of the generator shows the shape and dtype of each draw. The real draws are made
before the program starts and passed in, or by a callback once one depends on the running program.
"""

from __future__ import annotations

import copy
import functools
import random
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError, located
from zymase.objects import Kind, generator_state, kind_of, set_generator_state
from zymase.tracing import HostNumber, LeafType, Slot, TracedArray, is_unknown
from zymase.tracing.arrays.annotations import DTypeArg, Operand, ShapeLike

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
GLOBAL_GENERATORS = {np.random: np.random.mtrand._rand, random: random._inst}
_STATE = {"bit_generator", "spawn", "state", "jumped", "advance"}
_STATE |= {"get_state", "set_state", "getstate", "setstate"}
_CORNERS = ("left", "mode", "right")


def stand_in_for_generator(slot: Slot) -> Any:
    if not callable(slot.example):
        return TracedGenerator(slot)
    host = tracing.current_trace().host
    name = host.pin(host.compute(getattr, slot, "__name__"))
    return getattr(TracedGenerator(host.compute(getattr, slot, "__self__")), name)


class _Handle:
    """Lets a callback find the generator of the call that is running, by a number."""

    live: ClassVar[weakref.WeakValueDictionary[int, _Handle]] = weakref.WeakValueDictionary()

    def __init__(self, generator: Any) -> None:
        self.generator = generator
        _Handle.live[id(self)] = self

    def __array__(self, dtype: DTypeArg = None, copy: bool | None = None) -> hlo.Array:
        return np.array(id(self), hlo.INDEX)


class TracedGenerator:
    _zymase_kind = Kind.TRACED_GENERATOR
    _opaque_to_walks = True

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._trace = tracing.current_trace().root
        self._dry_run = copy.deepcopy(slot.example)
        self._saved = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._slot.example)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise located(TraceError("a generator cannot be copied in a trace. Copy it outside."))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if tracing.active_trace() is None:  # Another thread shares the generator.
            return getattr(self._slot.example, name)
        getattr(self._dry_run, name)
        if name in _STATE:
            raise located(TraceError(f"a generator's {name} cannot be traced. Use it outside."))
        return functools.partial(_REWRITES.get(name, TracedGenerator._draw), self, name)

    def _draw(
        self, name: str, /, *args: object, out: Any = None, _method: Any = None, **kwargs: object
    ) -> Any:
        """`_method` takes the place of the generator's method."""
        trace = tracing.active_trace()
        if trace is None or trace.root is not self._trace:
            raise located(TraceError("a generator leaked out of its trace. Return it instead."))
        if trace.batched:
            message = "a draw under vmap would be the same in every lane."
            raise located(TraceError(f"{message} Draw for all lanes outside, and map over that."))
        if out is not None and name != "permuted":
            kwargs["size"] = out.shape
        if "size" in kwargs:
            kwargs["size"] = tracing.static(kwargs["size"], "the size of a draw")
        operands = [_parameter(x) for x in (*args, *kwargs.values())]
        keywords, count = tuple(kwargs), len(args)

        def draw(generator: Any, *given: object) -> Any:
            named = dict(zip(keywords, given[count:], strict=True))
            method = functools.partial(_method, generator) if _method else getattr(generator, name)
            return method(*given[:count], **named)

        examples = [_example(x, i) for i, x in enumerate(operands)]
        if name == "triangular":  # Its corners must ascend, whichever of them are traced.
            names = [*_CORNERS[:count], *[None] * (count - len(_CORNERS)), *keywords]
            examples = [
                np.full_like(x, _CORNERS.index(n), float) if n in _CORNERS else x
                for n, x in zip(names, examples, strict=True)
            ]
        example = draw(self._dry_run, *examples)
        is_list = type(example) is list and _is_one_kind(operands[0])
        example = np.array(example) if is_list else example
        if example is not None and kind_of(example) not in Kind.NUMBER | Kind.DATA:
            message = f"{name} gives no number or array here. Draw an index instead."
            raise located(TraceError(message))
        host = trace.host
        self._save()
        traced = [x for x in operands if isinstance(x, TracedArray) and type(x) is not HostNumber]
        # A draw that depends on the device calls back. The others all happen before it starts.
        host.draws_late |= bool(traced) or not trace.runs_once
        if host.draws_late:
            values = self._call_back(draw, operands, example)
        else:
            slots = [x._slot if type(x) is HostNumber else x for x in operands]
            slot = host.effect(example, draw, self._slot, *slots)
            values = [] if example is None else [host.argument(slot)]
        if out is not None:
            tracing.assign(out, values[0])
            return out
        drawn = LeafType.of(example).holding(values[0]) if values else None
        return drawn.tolist() if is_list and drawn is not None else drawn

    def _permutation(self, length: int) -> Any:
        return self._draw("shuffle", length, _method=_shuffled_range)

    def _save(self) -> None:
        """Have a call that fails put the state back."""
        if not self._saved:
            host = self._trace.host
            state = host.effect(None, generator_state, self._slot)
            host.on_failure(set_generator_state, self._slot, state)
            host.generators.append(self._slot.number)
            self._saved = True

    def _for_the_host(self) -> tuple[Callable[..., object]]:
        self._save()
        number = self._slot.number
        return (lambda journal: journal.noted(journal.inputs[number]),)

    def _call_back(
        self, draw: Callable[..., object], operands: list[Any], example: object
    ) -> list[hlo.Value]:
        host = self._trace.host
        handle = host.argument(host.effect(np.int64(0), _Handle, self._slot))
        moving = [i for i, x in enumerate(operands) if isinstance(x, TracedArray)]
        fixed = [None if i in moving else x for i, x in enumerate(operands)]
        types = [] if example is None else [LeafType.of(example).type]

        def on_host(number: hlo.Array, *arrays: hlo.Array) -> list[Any]:
            given = dict(zip(moving, arrays, strict=True))
            parameters = [given[i][()] if i in given else x for i, x in enumerate(fixed)]
            drawn = draw(_Handle.live[int(number)].generator, *parameters)
            return [np.asarray(drawn, tensor.dtype) for tensor in types]

        values = [tracing.value_of(operands[i]) for i in moving]
        return hlo.callback(on_host, [handle, *values], types)


def _parameter(x: object) -> Any:
    """A parameter that is traced, or else a private copy of its value."""
    if isinstance(x, TracedArray) and x._contents() is None:
        # An integer may be a size, so one that the host knows is fixed.
        return tracing.static(x) if type(x) is HostNumber and not isinstance(x, float) else x
    if isinstance(x, list) and tracing.is_traced(x) and hlo.is_float(tracing.dtype_of(x)):
        return tracing.as_array(x)
    return copy.deepcopy(tracing.static(x))


def _example(x: object, position: int) -> Any:
    """A valid value for a traced parameter. A callback that meets another shape raises."""
    if type(x) is HostNumber:
        return x._slot.example
    if not isinstance(x, TracedArray):
        return x
    if hlo.is_integer(x.dtype):
        return np.full(x.shape, 1 + position * 1000, x.dtype)[()]
    return np.full(x.shape, 1 / x.shape[-1] if x.shape else 0.5, x.dtype)[()]


def _shuffled_range(generator: Any, length: int) -> hlo.Array:
    order = list(range(length)) if type(generator) is random.Random else np.arange(length)
    generator.shuffle(order)
    return np.asarray(order, int)


def _is_one_kind(population: Iterable[Operand]) -> bool:
    """Whether these are Python numbers of one type, so that an array can carry any of them."""
    kinds = {int} if type(population) is range else {x.__class__ for x in population}
    return kinds in ({int}, {float})


def _any_unknown(*parameters: object) -> bool:
    return any(map(is_unknown, tracing.stand_ins(parameters)))


def _scaled(standard: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy shifts and scales a standard draw. Doing so in the trace gives it a derivative."""

    def draw(self: TracedGenerator, name: str, *args: object, **kwargs: object) -> Any:
        if not _any_unknown(*args, *kwargs.values()) or isinstance(self, random.Random):
            return self._draw(name, *args, **kwargs)
        shift, scale, size, *others = standard(*args, **kwargs)
        shape = np.broadcast_shapes(*map(tracing.shape_of, (shift, scale, *others)))
        unit = self._draw(name, *others, size=(shape or None) if size is None else size)
        if name != "uniform":
            negative = tracing.value_of(scale, float) < 0
            tracing.check(negative, lambda: ValueError("scale < 0"))
        result = np.add(shift, np.multiply(scale, unit, dtype=float), dtype=float)
        if size is not None and result.shape != unit.shape:
            raise located(ValueError("shape mismatch: the parameters do not broadcast to size"))
        return result if unit.shape else tracing.as_python_number(result)

    return draw


def _lognormal(
    self: TracedGenerator,
    name: str,
    mean: Operand = 0.0,
    sigma: Operand = 1.0,
    size: ShapeLike | None = None,
) -> Any:
    if not _any_unknown(mean, sigma):
        return self._draw(name, mean, sigma, size=size)
    result = np.exp(self.normal(mean, sigma, size))
    return result if result.shape else tracing.as_python_number(result)


def _multivariate_normal(
    self: TracedGenerator,
    name: str,
    mean: Operand,
    cov: Operand,
    size: ShapeLike | None = None,
    *args: object,
    **kwargs: object,
) -> Any:
    if args:
        return self._draw(name, mean, cov, tracing.static(size), *args, **kwargs)
    if not _any_unknown(mean):
        return self._draw(name, mean, cov, size=size, **kwargs)
    centred = self._draw(name, np.zeros(tracing.shape_of(mean)), cov, size=size, **kwargs)
    return centred + tracing.as_array(mean)


def _reordered(self: TracedGenerator, name: str, x: Any, axis: int = 0) -> Any:
    """`shuffle` and `permutation` make the same swaps whatever they move."""
    if name == "permutation" and not tracing.shape_of(x):
        return self._draw(name, tracing.static(x))
    if name == "shuffle" and type(x) is list and _is_one_kind(x):
        x[:] = tracing.as_array(x)[self._permutation(len(x))].tolist()
        return None
    if name == "shuffle" and type(x) is list:
        x[:] = [x[i] for i in self._permutation(len(x))]
        return None
    if name == "shuffle" and not isinstance(x, np.ndarray):
        message = "only an array or a list can be shuffled in a trace. Use np.array."
        raise located(TraceError(message))
    x = tracing.destination(x) if name == "shuffle" else tracing.as_array(x)
    shuffled = np.take(x, self._permutation(x.shape[axis]), axis, mode="clip")
    return shuffled if name == "permutation" else tracing.assign(x, shuffled)


def _holds_objects(population: object) -> bool:
    """Then Python must know which is drawn."""
    return type(population) in (list, tuple) and not all(
        isinstance(x, int | float | np.generic)
        for x in population  # type: ignore[attr-defined]
    )


def _choice(self: TracedGenerator, name: str, *args: Any, **kwargs: Any) -> Any:
    keyword = next((x for x in ("a", "seq", "population") if x in kwargs), None)
    if not (args or keyword):
        return self._draw(name, **kwargs)
    a, *rest = (kwargs.pop(keyword), *args) if keyword else args
    args = tuple(rest)
    if isinstance(self, random.Random) and _holds_objects(a):
        chosen = self._draw(name, range(len(a)), *args, **kwargs)
        return a[chosen] if name == "choice" else [a[i] for i in chosen]
    if name != "choice" or not _any_unknown(a) or not tracing.shape_of(a):
        return self._draw(name, a, *args, **kwargs)
    a, axis = tracing.as_array(a), kwargs.pop("axis", 0)
    population = range(len(a)) if isinstance(self, random.Random) else a.shape[axis]
    return np.take(a, self._draw(name, population, *args, **kwargs), axis, mode="clip")


_REWRITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("normal", "laplace", "logistic", "gumbel"),
        _scaled(lambda loc=0.0, scale=1.0, size=None: (loc, scale, size)),
    ),
    "uniform": _scaled(
        lambda low=0.0, high=1.0, size=None: (low, np.subtract(high, low, dtype=float), size)
    ),
    "exponential": _scaled(lambda scale=1.0, size=None: (0.0, scale, size)),
    "rayleigh": _scaled(lambda scale=1.0, size=None: (0.0, scale, size)),
    "gamma": _scaled(lambda shape, scale=1.0, size=None: (0.0, scale, size, shape)),
    "lognormal": _lognormal,
    "multivariate_normal": _multivariate_normal,
    "shuffle": _reordered,
    "permutation": _reordered,
    **dict.fromkeys(("choice", "choices", "sample"), _choice),
}


def _made_inside(constructor: Callable[..., object], seed: object = None, **kwargs: object) -> Any:
    """A generator that the traced function makes: each call makes its own."""
    trace = tracing.current_trace()
    seed = kwargs.pop("bit_generator", seed)
    if constructor is np.random.default_rng and isinstance(seed, np.random.Generator):
        return seed
    if not trace.runs_once:
        raise located(TraceError("make the generator before the traced loop or branch"))
    make = functools.partial(constructor, **tracing.static(kwargs, "a seed"))
    if type(seed) is TracedGenerator:
        seed._save()
        example, given = make(seed._dry_run), seed._slot
    elif type(seed) is HostNumber:
        example, given = make(seed._slot.example), seed._slot
    else:
        given = copy.deepcopy(tracing.static(seed, "a seed"))
        example = make(given)
    return TracedGenerator(trace.host.effect(example, make, given))


def _seed_sequence(entropy: object = None, **kwargs: object) -> Any:
    if entropy is None:
        message = "a SeedSequence without entropy would be the same on every call"
        raise located(TraceError(f"{message}. Use np.random.default_rng()."))
    return np.random.SeedSequence(tracing.static(entropy, "a seed"), **tracing.static(kwargs))


def _global_draw(generator: object, name: str, /, *args: object, **kwargs: object) -> Any:
    host = tracing.current_trace().host
    if id(generator) not in host.memo:
        host.memo[id(generator)] = TracedGenerator(host.compute(lambda: generator))
    return getattr(host.memo[id(generator)], name)(*args, **kwargs)


def _intercept() -> None:
    tracing.register(np.random.SeedSequence, replacement=_seed_sequence)
    names = ("default_rng", "Generator", "RandomState", *_BIT_GENERATORS)
    for constructor in (random.Random, *(getattr(np.random, name) for name in names)):
        tracing.register(constructor, replacement=functools.partial(_made_inside, constructor))
    for module, generator in GLOBAL_GENERATORS.items():
        for name, member in vars(module).items():
            method = "random_sample" if name in ("sample", "ranf") and module is np.random else name
            if not name.startswith("_") and callable(member) and hasattr(generator, method):
                draw = functools.partial(_global_draw, generator, method)
                tracing.register(member, replacement=draw)


_intercept()
