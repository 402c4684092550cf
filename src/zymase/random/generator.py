"""`Generator` and `default_rng`."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo, tracing
from zymase.errors import TraceError, hiding_our_frames, located, user_line
from zymase.hlo import Shape
from zymase.jitting.arrays.transfer import to_device
from zymase.jitting.compiled import internal
from zymase.numpy_ops.common.arguments import axis_index
from zymase.random import bits, parameters, samplers
from zymase.random.parameters import Size, no_derivative, not_negative, positive, reals, shape_for
from zymase.tracing import AnyArray, Operand, Out
from zymase.tracing.validation import refuse
from zymase.transforms.combinators import scan

_F = TypeVar("_F", bound=Callable[..., Any])
_DOUBLE = np.dtype(np.float64)
_LARGEST_MEAN = 1e15
"""Counts are computed as float64s, which hold whole numbers only this far."""


def _draw(method: _F) -> _F:
    """Record the method in the active trace, or else compile and run it on its own."""

    @internal
    def record(self: Generator, /, *args: object, **kwargs: object) -> object:
        if tracing.shape_of(self.state) != bits.STATE_SHAPE:
            problem = "this is a stack of generators, or a slice of the state of one"
            advice = "Map over a stack with vmap, and give a single generator None in in_axes."
            raise located(TraceError(f"{problem}. {advice}"))
        try:
            with hlo.at_line(user_line()):
                return method(self, *args, **kwargs)
        except (TypeError, ValueError) as error:
            located(error)
            raise

    return cast(_F, functools.wraps(method)(hiding_our_frames(record.__call__)))


def _result(x: AnyArray, size: Size, out: Out = None) -> Any:
    """As in NumPy, a single draw is a Python number."""
    if out is not None:
        if (out.shape, out.dtype) != (x.shape, x.dtype):
            raise ValueError(f"out must have shape {x.shape} and dtype {x.dtype}")
        tracing.assign(out, x)
        return out
    if size is None and not x.shape:
        return tracing.as_python_number(x)
    return tracing.new_array(tracing.value_of(x))


def _size(size: Size, out: Out) -> Any:
    return out.shape if size is None and out is not None else size


class Generator:
    """A stream of random numbers whose `state` is an array. Make one with `default_rng`.

    The methods take and return what NumPy's do, but the numbers differ from NumPy's. Most
    continuous draws are differentiable in their parameters. Under `vmap` each lane gets its own
    numbers.
    """

    _holds_random_bits = True
    """Tells `tree_map` that `state` holds no quantities."""

    def __init__(self, state: AnyArray) -> None:
        self.state = state

    def __repr__(self) -> str:
        return f"zymase.random.Generator({self.state!r})"

    def _open(self, shape: Shape) -> Any:
        return bits.open_uniform(self.state, shape, _DOUBLE)

    def _exponential(self, shape: Shape) -> Any:
        return -np.log(self._open(shape))

    def _normal(self, shape: Shape) -> Any:
        return bits.normal(self.state, shape, _DOUBLE)

    def _gamma(self, shape: AnyArray) -> Any:
        return np.exp(samplers.log_gamma(self.state, shape))

    @_draw
    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators. Unlike NumPy's, this advances the stream."""
        seeds = bits.words(self.state, (operator.index(n_children), 1))
        return [Generator(bits.seeded(seed)) for seed in seeds]

    @_draw
    def random(self, size: Size = None, dtype: DTypeLike = np.float64, out: Out = None) -> Any:
        x = bits.uniform(self.state, shape_for(_size(size, out)), parameters.float_dtype(dtype))
        return _result(x, size, out)

    @_draw
    def standard_normal(
        self, size: Size = None, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        x = bits.normal(self.state, shape_for(_size(size, out)), parameters.float_dtype(dtype))
        return _result(x, size, out)

    @_draw
    def standard_exponential(
        self, size: Size = None, dtype: DTypeLike = np.float64, method: str = "zig", out: Out = None
    ) -> Any:
        """Both of NumPy's methods are done by inversion."""
        u = bits.open_uniform(
            self.state, shape_for(_size(size, out)), parameters.float_dtype(dtype)
        )
        return _result(-np.log(u), size, out)

    @_draw
    def standard_gamma(
        self, shape: Operand, size: Size = None, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        (shape,) = reals(_size(size, out), not_negative("shape", shape))
        return _result(self._gamma(shape).astype(parameters.float_dtype(dtype)), size, out)

    @_draw
    def uniform(self, low: Operand = 0.0, high: Operand = 1.0, size: Size = None) -> Any:
        low, high = parameters.given(low), parameters.given(high)
        refuse(high < low, ValueError, "high - low < 0")
        low, high = reals(size, low, high)
        return _result(low + (high - low) * self.random(low.shape), size)

    @_draw
    def normal(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Any:
        loc, scale = reals(size, loc, not_negative("scale", scale))
        return _result(loc + scale * self._normal(loc.shape), size)

    @_draw
    def lognormal(self, mean: Operand = 0.0, sigma: Operand = 1.0, size: Size = None) -> Any:
        mean, sigma = reals(size, mean, not_negative("sigma", sigma))
        return _result(np.exp(mean + sigma * self._normal(mean.shape)), size)

    @_draw
    def exponential(self, scale: Operand = 1.0, size: Size = None) -> Any:
        (scale,) = reals(size, not_negative("scale", scale))
        return _result(scale * self._exponential(scale.shape), size)

    @_draw
    def laplace(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Any:
        loc, scale = reals(size, loc, not_negative("scale", scale))
        u = self._open(loc.shape)
        return _result(loc + scale * np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u)), size)

    @_draw
    def logistic(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Any:
        loc, scale = reals(size, loc, not_negative("scale", scale))
        u = self._open(loc.shape)
        return _result(loc + scale * np.log(u / (1 - u)), size)

    @_draw
    def gumbel(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Any:
        loc, scale = reals(size, loc, not_negative("scale", scale))
        return _result(loc - scale * np.log(self._exponential(loc.shape)), size)

    @_draw
    def rayleigh(self, scale: Operand = 1.0, size: Size = None) -> Any:
        (scale,) = reals(size, not_negative("scale", scale))
        return _result(scale * np.sqrt(2 * self._exponential(scale.shape)), size)

    @_draw
    def weibull(self, a: Operand, size: Size = None) -> Any:
        (a,) = reals(size, not_negative("a", a))
        return _result(np.where(a == 0, 0, self._exponential(a.shape) ** (1 / a)), size)

    @_draw
    def pareto(self, a: Operand, size: Size = None) -> Any:
        (a,) = reals(size, positive("a", a))
        return _result(np.expm1(self._exponential(a.shape) / a), size)

    @_draw
    def power(self, a: Operand, size: Size = None) -> Any:
        (a,) = reals(size, positive("a", a))
        return _result(self._open(a.shape) ** (1 / a), size)

    @_draw
    def standard_cauchy(self, size: Size = None) -> Any:
        return _result(np.tan(np.pi * (self._open(shape_for(size)) - 0.5)), size)

    @_draw
    def triangular(self, left: Operand, mode: Operand, right: Operand, size: Size = None) -> Any:
        left, mode, right = map(parameters.given, (left, mode, right))
        is_invalid = (left > mode) | (mode > right) | (left == right)
        refuse(is_invalid, ValueError, "left <= mode <= right and left < right must hold")
        left, mode, right = reals(size, left, mode, right)
        u, width = self._open(left.shape), right - left
        rising = left + np.sqrt(u * width * (mode - left))
        falling = right - np.sqrt((1 - u) * width * (right - mode))
        return _result(np.where(u * width <= mode - left, rising, falling), size)

    @_draw
    def gamma(self, shape: Operand, scale: Operand = 1.0, size: Size = None) -> Any:
        shape, scale = reals(size, not_negative("shape", shape), not_negative("scale", scale))
        return _result(scale * self._gamma(shape), size)

    @_draw
    def chisquare(self, df: Operand, size: Size = None) -> Any:
        (df,) = reals(size, positive("df", df))
        return _result(2 * self._gamma(df / 2), size)

    @_draw
    def standard_t(self, df: Operand, size: Size = None) -> Any:
        (df,) = reals(size, positive("df", df))
        return _result(self._normal(df.shape) * np.sqrt(df / 2 / self._gamma(df / 2)), size)

    @_draw
    def f(self, dfnum: Operand, dfden: Operand, size: Size = None) -> Any:
        halves = np.stack(reals(size, positive("dfnum", dfnum), positive("dfden", dfden))) / 2
        above, below = self._gamma(halves) / halves
        return _result(above / below, size)

    @_draw
    def noncentral_chisquare(self, df: Operand, nonc: Operand, size: Size = None) -> Any:
        df, nonc = reals(size, positive("df", df), not_negative("nonc", nonc))
        extra = self.poisson(no_derivative("nonc", nonc) / 2)
        return _result(2 * self._gamma(df / 2 + extra), size)

    @_draw
    def noncentral_f(self, dfnum: Operand, dfden: Operand, nonc: Operand, size: Size = None) -> Any:
        dfnum, dfden, nonc = reals(size, positive("dfnum", dfnum), positive("dfden", dfden), nonc)
        above = self.noncentral_chisquare(dfnum, nonc) / dfnum
        return _result(tracing.as_array(above / (self._gamma(dfden / 2) * 2 / dfden)), size)

    @_draw
    def wald(self, mean: Operand, scale: Operand, size: Size = None) -> Any:
        mean, scale = reals(size, positive("mean", mean), positive("scale", scale))
        mean, scale = no_derivative("mean", mean), no_derivative("scale", scale)
        y = mean * self._normal(mean.shape) ** 2 / (2 * scale)
        ratio = 1 + y + np.sqrt(y * (2 + y))
        is_small = self._open(mean.shape) * (1 + ratio) <= ratio
        return _result(np.where(is_small, mean / ratio, mean * ratio), size)

    @_draw
    def vonmises(self, mu: Operand, kappa: Operand, size: Size = None) -> Any:
        mu, kappa = reals(size, mu, not_negative("kappa", kappa))
        x = mu + samplers.von_mises(self.state, no_derivative("kappa", kappa))
        return _result(x - 2 * np.pi * np.round(x / (2 * np.pi)), size)

    @_draw
    def beta(self, a: Operand, b: Operand, size: Size = None) -> Any:
        shapes = np.stack(reals(size, positive("a", a), positive("b", b)), -1)
        return _result(self._shares(shapes)[..., 0], size)

    @_draw
    def dirichlet(self, alpha: Operand, size: Size = None) -> Any:
        alpha = not_negative("alpha", alpha)
        if len(tracing.shape_of(alpha)) != 1:
            raise ValueError(f"alpha must have one axis, not shape {tracing.shape_of(alpha)}")
        return self._shares(*reals((*shape_for(size), len(alpha)), alpha))

    def _shares(self, shapes: AnyArray) -> Any:
        logs = samplers.log_gamma(self.state, shapes)
        terms = np.exp(logs - np.max(logs, -1, keepdims=True))
        return terms / np.sum(terms, -1, keepdims=True)

    @_draw
    def multivariate_normal(
        self,
        mean: Operand,
        cov: Operand,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        """A covariance that is not positive semidefinite raises, unless that is to be ignored.

        Only "cholesky" has a derivative where eigenvalues repeat.
        """
        (mean,), (cov,) = reals(None, mean), reals(None, cov)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"mean and cov must be (n,) and (n, n), not {mean.shape}, {cov.shape}")
        if method == "cholesky":
            factor = np.linalg.cholesky(cov)
        elif method in ("svd", "eigh"):
            variances, axes = np.linalg.eigh(cov)
            factor = axes * np.sqrt(np.abs(variances))
            if check_valid != "ignore":
                is_off = np.abs(factor @ factor.T - cov) > tol * (1 + np.max(np.abs(cov)))
                refuse(is_off, ValueError, "covariance is not symmetric positive-semidefinite")
        else:
            raise ValueError(f'method must be "svd", "eigh" or "cholesky", not {method!r}')
        return mean + self._normal((*shape_for(size), len(mean))) @ factor.T

    @_draw
    def integers(
        self,
        low: Operand,
        high: Operand | None = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> Any:
        first, span = parameters.integer_range(low, high, np.dtype(dtype), bool(endpoint))
        x = (first + bits.up_to(self.state, shape_for(size, span.shape), span)).astype(dtype)
        is_numpys = size is None and dtype not in (int, bool)
        return x[()] if is_numpys else _result(x, size)

    @_draw
    def geometric(self, p: Operand, size: Size = None) -> Any:
        (p,) = reals(size, positive("p", parameters.probability("p", p)))
        tries = np.ceil(self._exponential(p.shape) / -np.log1p(-p))
        return _result(np.clip(tries, 1, 2.0**63 - 1024).astype(np.int64), size)

    @_draw
    def poisson(self, lam: Operand = 1.0, size: Size = None) -> Any:
        message = f"lam < 0, lam > {_LARGEST_MEAN:g} or lam is NaN"
        lam = parameters.checked(lam, lambda x: (x < 0) | (x > _LARGEST_MEAN) | (x != x), message)
        return _result(samplers.poisson(self.state, *reals(size, lam)), size)

    @_draw
    def binomial(self, n: Operand, p: Operand, size: Size = None) -> Any:
        n, p = reals(size, parameters.trials(n), parameters.probability("p", p))
        return _result(samplers.binomial(self.state, n, p), size)

    @_draw
    def negative_binomial(self, n: Operand, p: Operand, size: Size = None) -> Any:
        n, p = reals(size, positive("n", n), positive("p", parameters.probability("p", p)))
        return _result(samplers.poisson(self.state, self._gamma(n) * (1 - p) / p), size)

    @_draw
    def multinomial(self, n: Operand, pvals: Operand, size: Size = None) -> Any:
        """The last category takes what the others leave."""
        n, pvals = parameters.trials(n), parameters.probability("pvals", pvals)
        if not tracing.shape_of(pvals) or not pvals.shape[-1]:
            raise ValueError("pvals must have at least one axis, and one category on its last")
        excess = np.sum(pvals[..., :-1], -1, np.float64) - 1
        slack = 1e-6 if pvals.dtype == np.float32 else 1e-12
        refuse(excess > slack, ValueError, "sum(pvals[:-1]) > 1.0")
        shape = shape_for(size, tracing.shape_of(n), pvals.shape[:-1])
        (n,), (pvals,) = reals(shape, n), reals((*shape, pvals.shape[-1]), pvals)
        chances = np.moveaxis(pvals, -1, 0)[:-1]
        remaining = 1 - (np.cumsum(chances, 0) - chances)

        def category(left: AnyArray, chance: AnyArray) -> tuple[Any, Any]:
            count = samplers.binomial(self.state, left, chance)
            return left - count, count

        rest, counts = scan(category, n, np.where(chances < remaining, chances / remaining, 1))
        return np.moveaxis(np.concatenate([counts, rest[None].astype(np.int64)]), 0, -1).copy()

    @_draw
    def logseries(self, p: Operand, size: Size = None) -> Any:
        message = "p < 0, p >= 1 or p is NaN"
        (p,) = reals(size, parameters.checked(p, lambda x: (x < 0) | (x >= 1) | (x != x), message))
        return _result(self.geometric(np.exp(self._open(p.shape) * np.log1p(-p)), p.shape), size)

    @_draw
    def zipf(self, a: Operand, size: Size = None) -> Any:
        a = parameters.checked(a, lambda x: (x <= 1) | (x != x), "a <= 1 or a is NaN")
        return _result(samplers.zipf(self.state, *reals(size, a)), size)

    @_draw
    def hypergeometric(
        self, ngood: Operand, nbad: Operand, nsample: Operand, size: Size = None
    ) -> Any:
        good, bad, sample = reals(size, *map(parameters.trials, (ngood, nbad, nsample)))
        refuse(np.maximum(good, bad) >= 1e9, ValueError, "ngood and nbad must be less than 1e9")
        refuse(good + bad < sample, ValueError, "ngood + nbad < nsample")
        return _result(samplers.hypergeometric(self.state, good, bad, sample), size)

    @_draw
    def multivariate_hypergeometric(
        self, colors: Operand, nsample: Operand, size: Size = None, method: str = "marginals"
    ) -> Any:
        """Both of NumPy's methods are done by marginals."""
        colors = tracing.as_array(parameters.trials(colors)).astype(np.int64)
        if colors.ndim != 1 or tracing.shape_of(nsample):
            raise ValueError("colors must have one axis, and nsample none")

        def color(left: AnyArray, counts: AnyArray) -> tuple[Any, Any]:
            count = self.hypergeometric(counts[0], counts[1], left, left.shape)
            return left - count, count

        start = np.broadcast_to(tracing.as_array(nsample), shape_for(size)).astype(np.int64)
        _, counts = scan(color, start, (colors, np.sum(colors) - np.cumsum(colors)))
        return np.moveaxis(counts, 0, -1).copy()

    def bytes(self, length: int) -> builtins.bytes:
        """Only outside a trace."""
        return np.asarray(self.integers(256, size=length, dtype=np.uint8)).tobytes()

    def _order(self, shape: Shape, axis: int = 0) -> Any:
        return np.argsort(bits.words(self.state, shape), axis)

    @_draw
    def permutation(self, x: Any, axis: int = 0) -> Any:
        if not tracing.shape_of(x):
            return self._order((max(operator.index(x), 0),))
        x = tracing.as_array(x)
        return np.take(x, self._order((x.shape[axis_index(axis, x.ndim)],)), axis, mode="clip")

    @_draw
    def shuffle(self, x: AnyArray, axis: int = 0) -> None:
        if not isinstance(x, np.ndarray) or not x.shape:
            advice = "Index anything else by permutation(len(x))."
            raise TypeError(f"only an array with an axis can be shuffled on the device. {advice}")
        tracing.assign(x, self.permutation(x, axis))

    @_draw
    def permuted(self, x: Operand, *, axis: int | None = None, out: Out = None) -> Any:
        x = tracing.as_array(x)
        if axis is None:
            return _result(self.permutation(x.ravel()).reshape(x.shape), x.shape, out)
        return _result(np.take_along_axis(x, self._order(x.shape, axis), axis), x.shape, out)

    @_draw
    def choice(
        self,
        a: Any,
        size: Size = None,
        replace: bool = True,
        p: Operand | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """The result is always in random order, which `shuffle=False` allows too."""
        shape, given = shape_for(size), tracing.shape_of(a)
        if given and tracing.dtype_of(a) not in hlo.ELEMENT_NAMES:
            raise TypeError("only numbers can be chosen on the device. Draw an index instead.")
        population = given[axis_index(axis, len(given))] if given else operator.index(a)
        if population <= 0 < math.prod(shape):
            raise ValueError("a must be a positive integer, or an array that is not empty")
        p = None if p is None else parameters.distribution("p", p, population)
        pick = self._with_replacement if replace else self._without_replacement
        indices = pick(population, shape, p)
        if not given:
            return _result(indices, size)
        chosen = np.take(tracing.as_array(a), indices, axis, mode="clip")
        return chosen if size is None else _result(chosen, size)

    def _with_replacement(self, population: int, shape: Shape, p: AnyArray | None) -> Any:
        if p is None:
            return self.integers(max(population, 1), size=shape)
        total = np.cumsum(p)
        return np.searchsorted(total / total[-1], self.random(shape), side="right")

    def _without_replacement(self, population: int, shape: Shape, p: AnyArray | None) -> Any:
        count = math.prod(shape)
        if count > population:
            raise ValueError("Cannot take a larger sample than population when replace is False")
        if p is None:
            return self._order((population,))[:count].reshape(shape)
        refuse(np.count_nonzero(p) < count, ValueError, "Fewer non-zero entries in p than size")
        return np.argsort(self._exponential(p.shape) / p)[:count].reshape(shape)


Seed: TypeAlias = (
    Operand
    | Generator
    | np.random.Generator
    | np.random.BitGenerator
    | np.random.SeedSequence
    | np.random.RandomState
    | None
)


@hiding_our_frames
def default_rng(seed: Seed = None) -> Generator:
    """A generator whose state is on the device. `to_host` makes one that draws NumPy arrays.

    The seed is what NumPy's `default_rng` takes, or a traced integer.
    """
    if isinstance(seed, Generator):
        return seed
    state = initial_state(seed)
    return Generator(tracing.as_array(state) if tracing.active_trace() else to_device(state))


def initial_state(seed: Any) -> Any:
    """A traced array if the seed is traced, else a NumPy array."""
    word: Any
    if isinstance(seed, tracing.TracedArray) and not seed.shape:
        if not hlo.is_integer(seed.dtype):
            raise located(TypeError(f"a seed must be an integer, not {seed.dtype}"))
        refuse(seed < 0, ValueError, "a seed must not be negative")
        word = tracing.new_array(tracing.value_of(seed, np.uint64))
    elif np.ndim(seed := tracing.static(seed, "a seed of several numbers")) == 0 and _fits(seed):
        word = np.array(seed, np.uint64)
    else:
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**32, size=2, dtype=np.uint32)
        source = tracing.traced_call(np.random.default_rng, seed)
        word = source.integers(2**64, size=1, dtype=np.uint64)
    return bits.seeded(word.reshape(1))


def _fits(seed: Any) -> bool:
    return hasattr(seed, "__index__") and 0 <= operator.index(seed) < 2**64
