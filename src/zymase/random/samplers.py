"""The distributions that need a loop. Parameters are traced float64 arrays of the result's shape.

An invalid parameter, which `checks=False` lets through, never keeps a loop from ending.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.random import bits
from zymase.tracing import AnyArray
from zymase.transforms.combinators import while_loop
from zymase.transforms.custom_rules import custom_jvp
from zymase.transforms.derivatives import jvp, stop_gradient

_DOUBLE = np.dtype(np.float64)
_SMALL_MEAN = 10.0
"""Below it a count is found by inversion. Hörmann's rejection methods hold from there on."""


def _open_uniform(state: AnyArray, like: AnyArray) -> Any:
    return bits.open_uniform(state, like.shape, _DOUBLE)


def _log_factorial(k: AnyArray) -> Any:
    return tracing.new_array(hlo.chlo("lgamma", tracing.value_of(k + 1)))


def _by_rejection(wanted: AnyArray, propose: Callable[[], tuple[AnyArray, AnyArray]]) -> Any:
    """The first accepted proposal for each element that is `wanted`, and 0 for the others."""

    def attempt(found: tuple[AnyArray, AnyArray]) -> tuple[Any, Any]:
        (pending, values), (proposal, accepted) = found, propose()
        return pending & ~accepted, np.where(pending, proposal, values)

    start = (tracing.new_array(tracing.value_of(wanted)), np.zeros_like(wanted, _DOUBLE))
    return while_loop(lambda found: np.any(found[0]), attempt, start)[1]


def _by_inversion(
    state: AnyArray, first_mass: AnyArray, ratio: Callable[[AnyArray], AnyArray]
) -> Any:
    """A count whose probability is `first_mass` at 0, and grows by `ratio(k)` from `k - 1`."""

    def goes_on(rest: AnyArray, mass: AnyArray) -> Any:
        return (rest > mass) & (mass > 1e-18)  # Rounding may leave a rest that no mass covers.

    def step(found: tuple[AnyArray, ...]) -> tuple[Any, ...]:
        count, rest, mass = found
        going = goes_on(rest, mass)
        return count + going, rest - mass, np.where(going, mass * ratio(count + 1), 0)

    start = (np.zeros_like(first_mass), _open_uniform(state, first_mass), first_mass)
    return while_loop(lambda found: np.any(goes_on(*found[1:])), step, start)[0]


@custom_jvp
def _as_quantile(shape: AnyArray, x: AnyArray) -> Any:
    """A gamma draw `x`, which moves with `shape` so that it stays the same quantile."""
    return x


@_as_quantile.defjvp
def _quantile_slope(primals: Sequence[AnyArray], tangents: Sequence[AnyArray]) -> tuple[Any, Any]:
    from scipy.special import gammainc  # Slow to import.

    shape, x = primals[0], _as_quantile(*primals)
    _, growth = jvp(lambda a: gammainc(a, x), (shape,), (np.ones_like(shape),))
    density = np.exp((shape - 1) * np.log(x) - x - _log_factorial(shape - 1))
    return x, tangents[0] * (-growth / density)


def log_gamma(state: AnyArray, shape: AnyArray) -> Any:
    """The logarithm of a gamma draw, which does not underflow (Marsaglia and Tsang, 2000)."""
    is_small = shape < 1
    boosted = np.where(is_small, shape + 1, shape)
    d = stop_gradient(boosted) - 1 / 3
    usable = np.isfinite(d) & (d > 0)

    def propose() -> tuple[Any, Any]:
        z = bits.normal(state, d.shape, _DOUBLE)
        excess = z / np.sqrt(9 * d)
        growth = excess * (3 + excess * (3 + excess))  # (1 + excess) ** 3 - 1
        bound = z * z / 2 + d * (3 * np.log1p(excess) - growth)
        return d + d * growth, (excess > -1) & (np.log(_open_uniform(state, d)) < bound)

    draw = _as_quantile(boosted, np.where(usable, _by_rejection(usable, propose), d))
    return np.log(draw) + np.where(is_small, np.log(_open_uniform(state, d)) / shape, 0)


def _hat(state: AnyArray, a: AnyArray, b: AnyArray, centre: AnyArray) -> tuple[Any, Any]:
    """A count from the hat of Hörmann's transformed rejection, and a uniform height under it."""
    u = _open_uniform(state, a) - 0.5
    margin = 0.5 - np.abs(u)
    count = np.floor((2 * a / margin + b) * u + centre)
    return count, _open_uniform(state, a) / (a / (margin * margin) + b)


def poisson(state: AnyArray, mean: AnyArray) -> Any:
    """Hörmann's PTRS (1993)."""
    mean = stop_gradient(mean)
    is_large = (mean >= _SMALL_MEAN) & np.isfinite(mean)
    b = 0.931 + 2.53 * np.sqrt(mean)

    def propose() -> tuple[Any, Any]:
        k, height = _hat(state, -0.059 + 0.02483 * b, b, mean + 0.43)
        log_mass = k * np.log(mean) - mean - _log_factorial(k)
        return k, (k >= 0) & (np.log(height * (1.1239 + 1.1328 / (b - 3.4))) <= log_mass)

    small = _by_inversion(state, np.where(is_large, 1, np.exp(-mean)), lambda k: mean / k)
    return (small + _by_rejection(is_large, propose)).astype(np.int64)


def binomial(state: AnyArray, n: AnyArray, chance: AnyArray) -> Any:
    """Hörmann's BTRS (1993)."""
    n, chance = stop_gradient((n, chance))
    p = np.minimum(chance, 1 - chance)
    is_large = (n * p >= _SMALL_MEAN) & (p > 0) & np.isfinite(n)
    odds, spread, mode = p / (1 - p), np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
    b = 1.15 + 2.53 * spread

    def log_mass(k: AnyArray) -> Any:
        return k * np.log(odds) - _log_factorial(k) - _log_factorial(n - k)

    def propose() -> tuple[Any, Any]:
        k, height = _hat(state, -0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5)
        is_under = np.log(height * (2.83 + 5.1 / b) * spread) <= log_mass(k) - log_mass(mode)
        return k, (k >= 0) & (k <= n) & is_under

    none = np.where(is_large, 1, np.exp(n * np.log1p(-p)))
    small = np.minimum(_by_inversion(state, none, lambda k: odds * (n - k + 1) / k), n)
    count = small + _by_rejection(is_large, propose)
    return np.where(chance > 0.5, n - count, count).astype(np.int64)


def hypergeometric(state: AnyArray, good: AnyArray, bad: AnyArray, sample: AnyArray) -> Any:
    """Devroye's rejection method for any log-concave count (1987)."""

    def log_choose(n: AnyArray, k: AnyArray) -> Any:
        return _log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)

    def log_mass(k: AnyArray) -> Any:
        return log_choose(good, k) + log_choose(bad, sample - k) - log_choose(good + bad, sample)

    least, most = np.maximum(sample - bad, 0), np.minimum(sample, good)
    mode = np.clip(np.floor((sample + 1) * (good + 1) / (good + bad + 2)), least, most)
    log_peak = log_mass(mode)
    peak = np.exp(log_peak)
    flat = 1 + peak / 2  # Half the width of the hat's top, in units of 1 / peak.

    def propose() -> tuple[Any, Any]:
        part, along, side, height = (_open_uniform(state, mode) for _ in range(4))
        distance = np.where(part * (1 + flat) <= flat, along * flat, flat - np.log(along))
        k = mode + np.where(side < 0.5, -1, 1) * np.round(distance / peak)
        is_under = np.log(height) + np.minimum(flat - distance, 0) <= log_mass(k) - log_peak
        return k, (k >= least) & (k <= most) & is_under

    return _by_rejection((least <= most) & (peak > 0), propose).astype(np.int64)


def zipf(state: AnyArray, a: AnyArray) -> Any:
    """Devroye's rejection method (1986), for the counts that fit an int64."""
    excess = np.minimum(stop_gradient(a) - 1, 1000)
    reach = -np.expm1(-excess * np.log(2.0**63))

    def propose() -> tuple[Any, Any]:
        k = np.floor(np.exp(-np.log1p(-reach * _open_uniform(state, a)) / excess))
        hat = k * -np.expm1(-excess * np.log1p(1 / k))
        is_under = _open_uniform(state, a) * hat <= -np.expm1(-excess * np.log(2.0))
        return k, (k < 2.0**63) & is_under

    return _by_rejection(excess > 0, propose).astype(np.int64)


def von_mises(state: AnyArray, kappa: AnyArray) -> Any:
    """About 0, by rejection from a wrapped Cauchy distribution (Best and Fisher, 1979)."""
    # The hat is `1 / (gap + 1 - cos(x))`. In these terms it keeps its digits for any kappa.
    usable, kappa = kappa >= 0, np.clip(kappa, 1e-20, 1e40)
    gap = (1 + 1 / (np.sqrt(1 + 4 * kappa * kappa) + 2 * kappa)) / (2 * kappa)

    def propose() -> tuple[Any, Any]:
        slope = np.tan(np.pi * (_open_uniform(state, kappa) - 0.5))
        x = 2 * np.arctan(np.sqrt(gap / (gap + 2)) * slope)
        c = kappa * (gap + 2 * np.sin(x / 2) ** 2)
        return x, np.log(_open_uniform(state, kappa)) <= np.log(c) + 1 - c

    return np.where(usable, _by_rejection(usable, propose), np.nan)
