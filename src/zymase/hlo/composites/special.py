"""Special functions of float64 values of one shape, with SciPy's results at the edges.

Most are formulas whose own derivative is accurate. One that iterates is a composite with a rule.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from zymase import hlo
from zymase.hlo import Operand, Value
from zymase.hlo.composites.slopes import polynomial
from zymase.hlo.composites.stacking import elementwise, surrogate

ERFCX = "@zymase.erfcx"
LOG_POCHHAMMER = "@zymase.log_pochhammer"
PSEUDO_HUBER = "@zymase.pseudo_huber"
XLOGY = "@zymase.xlogy"
ERFINV = "@zymase.erfinv"
ERFCINV = "@zymase.erfcinv"
GAMMA = "@zymase.gamma"
GAMMAINC = "@zymase.gammainc"
GAMMAINCC = "@zymase.gammaincc"
BETAINC = "@zymase.betainc"

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4, ..."""
ERF_SLOPE = 2 / math.sqrt(math.pi)

_STIRLING_FROM = 10
_RATIOS = 64
_LARGEST_FACTORIAL = 170
_MOST_TERMS = _UNIFORM_FROM = 1e6


Formula = Callable[..., Value]


def first_of(*cases: tuple[Value, Operand], otherwise: Value) -> Value:
    """The value of the first (condition, value) whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = hlo.select(condition, value, otherwise)
    return otherwise


def is_whole(x: Value) -> Value:
    return hlo.eq(x, hlo.floor(x))


def alternation(n: Value) -> Value:
    """-1 to the power of a whole number."""
    return hlo.select(is_whole(n * 0.5), 1, hlo.full_like(n, -1))


def erfcx(x: Value) -> Value:
    return erfcx_derivative(x, order=0)


@elementwise(ERFCX)
def erfcx_derivative(x: Value, *, order: int) -> Value:
    """Its recurrence cancels going up, so beyond 1.5 we run that downwards, on ratios."""
    value = _erfcx(x)
    if not order:
        return value
    lower, upward, downward = value, 2 * x * value - ERF_SLOPE, value
    for k in range(1, order):
        lower, upward = upward, 2 * x * upward + 2 * k * lower
    ratio = 1 / (x + hlo.sqrt(x * x + 2 * (_RATIOS + order)))
    for k in range(_RATIOS + order, 0, -1):
        ratio = 0.5 / (x + (k + 1) * ratio)
        downward = downward * (-2 * k * ratio) if k <= order else downward
    return hlo.select(x < 1.5, upward, downward)


def _erfcx(x: Value) -> Value:
    is_far = x >= 8
    near, inverse = hlo.select(is_far, 0, x), 1 / hlo.select(is_far, x, 8)
    asymptotic = [math.prod(range(1, 2 * k, 2)) * (-0.5) ** k * ERF_SLOPE / 2 for k in range(17)]
    far = polynomial(inverse * inverse, asymptotic) * inverse
    return hlo.select(is_far, far, hlo.exponential(near * near) * hlo.chlo("erfc", near))


def _invert_erf(p: Value, q: Value) -> Value:
    """The x with `erf(x) = p`, given also `q = 1 - abs(p)`, which keeps the digits of a tail."""
    log_q, guess = hlo.log(q), hlo.chlo("erf_inv", hlo.abs_(p))
    central = (
        guess - (hlo.chlo("erf", guess) - hlo.abs_(p)) * hlo.exponential(guess * guess) / ERF_SLOPE
    )
    x = hlo.select(q < 1e-14, hlo.sqrt(-log_q - 0.5 * hlo.log(-math.pi * log_q)), guess)
    for _ in range(2):  # Halley's method on the logarithm of erfc.
        scaled = erfcx(x)
        step = (hlo.log(scaled) - x * x - log_q) * scaled / ERF_SLOPE
        x += step / (1 + step * (0.5 * ERF_SLOPE / scaled - x))
    return first_of((hlo.eq(q, 0), math.inf), (q > 0.3, central), otherwise=x) * hlo.sign(p)


@elementwise(ERFINV)
def erfinv(p: Value) -> Value:
    return _invert_erf(p, 1 - hlo.abs_(p))


@elementwise(ERFCINV)
def erfcinv(q: Value) -> Value:
    return _invert_erf(1 - q, hlo.minimum(q, 2 - q))


def _stirling_rest(x: Value) -> Value:
    """What Stirling's formula lacks of the logarithm of gamma."""
    inverse = 1 / x
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(BERNOULLI, 1)]
    return polynomial(inverse * inverse, terms) * inverse


def sin_pi(x: Value) -> Value:
    nearest = hlo.round_nearest_even(x)
    return hlo.sine(math.pi * (x - nearest)) * alternation(nearest)


def gammasgn(x: Value) -> Value:
    return first_of(
        (hlo.is_nan(x) | ((x < 0) & is_whole(x)), math.nan),
        (x < 0, alternation(hlo.floor(x))),
        (hlo.eq(x, 0), hlo.sign(1 / x)),
        otherwise=hlo.full_like(x, 1),
    )


@elementwise(GAMMA)
def gamma(x: Value) -> Value:
    # The exponential of lgamma would lose up to three digits.
    size = hlo.minimum(hlo.abs_(x), 200)
    is_shifted, divisor = size < _STIRLING_FROM, size
    for k in range(1, _STIRLING_FROM):
        divisor *= size + k
    z = hlo.select(is_shifted, size + _STIRLING_FROM, size)
    root = z ** (0.5 * z - 0.25)
    half = math.sqrt(2 * math.pi) * hlo.exponential(_stirling_rest(z)) * (root / hlo.exponential(z))
    positive = half * root / hlo.select(is_shifted, divisor, 1)
    reflected = -math.pi / (x * positive * sin_pi(x))

    factorials = hlo.constant([math.factorial(k) for k in range(_LARGEST_FACTORIAL + 1)], x.dtype)
    dims = hlo.GatherDims((), (0,), (), (), (0,), x.ndim)
    exact = hlo.gather(factorials, hlo.convert(size - 1, np.int32), dims, (1,))
    return first_of(
        (hlo.eq(x, 0), 1 / x),
        (x < 0, hlo.select(is_whole(x), math.nan, reflected)),
        (is_whole(x) & (x <= _LARGEST_FACTORIAL + 1), exact),
        otherwise=positive,
    )


def _gammaln_near_two(t: Value) -> Value:
    """The logarithm of `gamma(2 + t)`, for t within a half of 0."""
    from scipy.special import zetac

    return polynomial(t, [0, 1 - np.euler_gamma, *((-1) ** k * zetac(k) / k for k in range(2, 28))])


def gammaln(x: Value) -> Value:
    plain, is_lower = hlo.chlo("lgamma", x), x < 1.5
    t = hlo.select(is_lower, x - 1, x - 2)  # At its two roots, XLA's has no relative accuracy.
    series = _gammaln_near_two(t) - hlo.select(is_lower, hlo.log_plus_one(t), 0)
    value = first_of((hlo.abs_(t) <= 0.5, series), (hlo.eq(x, -math.inf), x), otherwise=plain)
    return surrogate(value, plain)


@elementwise(LOG_POCHHAMMER)
def log_pochhammer(a: Value, b: Value) -> Value:
    """The logarithm of the magnitude of `gamma(a + b) / gamma(a)`."""
    both = a + b
    # Stirling's formula lets the large terms of two logarithms cancel exactly.
    return hlo.select(
        (a >= _STIRLING_FROM) & (both >= _STIRLING_FROM),
        b * (hlo.log(both) - 1)
        + (a - 0.5) * hlo.log_plus_one(b / a)
        + (_stirling_rest(both) - _stirling_rest(a)),
        hlo.chlo("lgamma", both) - hlo.chlo("lgamma", a),
    )


def digamma_difference(a: Value, b: Value) -> Value:
    """`digamma(a + b) - digamma(a)`, term by term."""
    far = a + _STIRLING_FROM
    growth = hlo.log_plus_one(b / far)
    found = growth + 0.5 * b / far / (far + b)
    for k, number in enumerate(BERNOULLI, 1):
        found -= number / (2 * k) * far ** (-2 * k) * hlo.exponential_minus_one(-2 * k * growth)
    for k in range(_STIRLING_FROM):
        found += b / (a + b + k) / (a + k)
    plain = hlo.chlo("digamma", a + b) - hlo.chlo("digamma", a)
    return hlo.select((a > 0) & (a + b > 0) & (b < a), found, plain)


def betaln(a: Value, b: Value) -> Value:
    """The logarithm of the magnitude of beta, away from the poles of gamma."""
    small, large = hlo.select(a < b, a, b), hlo.select(a < b, b, a)
    return gammaln(small) - log_pochhammer(large, small)


@elementwise(PSEUDO_HUBER)
def pseudo_huber(delta: Value, r: Value) -> Value:
    ratio = r / delta
    return delta * delta * hlo.exponential_minus_one(0.5 * hlo.log_plus_one(ratio * ratio))


@elementwise(XLOGY)
def xlogy(x: Value, y: Value) -> Value:
    return times_log(x, hlo.log(y), y)


def zeta_series(s: Value, q: Value) -> Value:
    """The first ten terms, and Euler and Maclaurin's formula for the rest."""
    end = q + 10
    last = end**-s
    result, term = last * (end / (s - 1) + 0.5), last * s / end
    for k in range(10):
        result += (q + k) ** -s
    for k, number in enumerate(BERNOULLI, 1):
        result += number / math.factorial(2 * k) * term
        term *= (s + (2 * k - 1)) * (s + 2 * k) / (end * end)
    return result


def times_log(x: Value, logarithm: Value, argument: Value) -> Value:
    """`x * logarithm`, but 0 where x is 0 and the logarithm's `argument` is not NaN."""
    is_void = hlo.eq(x, 0) & ~hlo.is_nan(argument) & hlo.is_nan(logarithm - logarithm)
    return x * hlo.select(is_void, 0, logarithm)


def _from_the_last_term(counts: Value, step: hlo.Body, *start: Value) -> list[Value]:
    """`state = step(k, *state)` for k from the largest of `counts` down to 1.

    The count depends on no sum, since a derivative converges later than its value.
    """
    usable = hlo.select(counts < _MOST_TERMS, counts, 0)
    count = hlo.convert(hlo.reduce_max(hlo.maximum(usable, 0), range(counts.ndim)), np.int32)

    def body(k: Value, *state: Value) -> list[Value]:
        return [k - 1, *step(hlo.broadcast_to(hlo.convert(k, counts.dtype), counts.shape), *state)]

    _, *sums = hlo.while_(lambda k, *_: k > 0, body, [count, *start])
    return [hlo.select(counts < _MOST_TERMS, x, math.nan) for x in sums]


def log_gamma_density(a: Value, x: Value) -> Value:
    t = (x - a) / a
    log_ratio = hlo.select(t > -0.5, hlo.log_plus_one(t), hlo.log(x / a))
    stirling = (a - 1) * log_ratio - (x - a) - _stirling_rest(a) - 0.5 * hlo.log(2 * math.pi * a)
    plain = times_log(a - 1, hlo.log(x), x) - x - gammaln(a)
    return hlo.select(a < _STIRLING_FROM, plain, stirling)


def gamma_density(a: Value, x: Value) -> Value:
    """`x ** (a - 1) * exp(-x) / gamma(a)`."""
    at_zero = x ** (a - 1) * hlo.exponential(-x - gammaln(a))
    inside = hlo.exponential(log_gamma_density(a, x))
    return first_of((hlo.eq(x, math.inf), 0), (hlo.eq(x, 0), at_zero), otherwise=inside)


def _gammainc_uniformly(a: Value, x: Value, upper: bool) -> Value:
    """Temme's expansion for a large a (DLMF 8.12). Beyond the clamp, a tail underflows."""
    t = hlo.clamp(-0.05, (x - a) / a, 0.05)
    eta = t * hlo.sqrt(polynomial(t, [2 * (-1) ** k / (k + 2) for k in range(14)]))
    orders = (
        [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600],
        [-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860],
        [25 / 6048, -139 / 51840],
    )
    first, second, third = (polynomial(eta, terms) for terms in orders)
    z, sign = eta * hlo.sqrt(0.5 * a), 1 if upper else -1
    rest = hlo.exponential(-z * z) / hlo.sqrt(2 * math.pi * a) * (first + (second + third / a) / a)
    return 0.5 * hlo.chlo("erfc", sign * z) + sign * rest


def gammainc_by_terms(a: Value, x: Value, *, upper: bool) -> Value:
    """The regularised incomplete gamma function, lower or `upper`."""
    is_below = x < a + 2
    low, high = hlo.select(is_below, x, 0), hlo.select(is_below, a + 2, x)

    def step(k: Value, series: Value, fraction: Value, alternating: Value) -> list[Value]:
        return [
            1 + series * low / (a + k),
            k * (a - k) / (high - a + 2 * k + 1 + fraction),
            -hlo.minimum(low, 3) / k * (1 / (a + k) + alternating),
        ]

    counts = 64 + hlo.select((hlo.abs_(x - a) < 0.5 * a) & (a < _UNIFORM_FROM), 9 * hlo.sqrt(a), 0)
    series, fraction, alternating = _from_the_last_term(counts, step, *[hlo.zeros_like(x)] * 3)
    lower_part = gamma_density(a + 1, x) * series
    upper_part = gamma_density(a + 1, x) * a / (high - a + 1 + fraction)
    # For a small a the lower part is close to 1, so subtracting it would leave few digits.
    power = a * hlo.log(x) - _gammaln_near_two(a) + hlo.log_plus_one(a)
    complement = -hlo.exponential_minus_one(power) - hlo.exponential(power) * a * alternating
    complement = hlo.select(a < 0.25, complement, 1 - lower_part)
    is_huge_a, is_huge_x = hlo.eq(a, math.inf), hlo.eq(x, math.inf)
    is_valid = (a >= 0) & (x >= 0) & ((a > 0) | (x > 0)) & ~(is_huge_a & is_huge_x)
    return first_of(
        (~is_valid, math.nan),
        (is_huge_a | hlo.eq(x, 0), int(upper)),
        (is_huge_x | hlo.eq(a, 0), int(not upper)),
        (a >= _UNIFORM_FROM, _gammainc_uniformly(a, x, upper)),
        (is_below, complement if upper else lower_part),
        otherwise=upper_part if upper else 1 - upper_part,
    )


def log_beta_density(a: Value, b: Value, x: Value) -> Value:
    powers = times_log(a - 1, hlo.log(x), x) + times_log(b - 1, hlo.log_plus_one(-x), x)
    # With Stirling's formula, the large terms cancel before they are rounded.
    both = a + b
    excess = hlo.select(x < 0.5, x * both - a, b - (1 - x) * both)
    left, right = (
        hlo.select(t > -0.5, hlo.log_plus_one(t), hlo.log(ratio))
        for t, ratio in ((excess / a, x * both / a), (-excess / b, (1 - x) * both / b))
    )
    rests = _stirling_rest(both) - _stirling_rest(a) - _stirling_rest(b)
    height = 0.5 * hlo.log(both / a * (both / b) * (both / (2 * math.pi)))
    stirling = (a - 1) * left + (b - 1) * right + height + rests
    is_large = (a >= _STIRLING_FROM) & (b >= _STIRLING_FROM) & (both < math.inf)
    plain = powers - betaln(a, b)
    return surrogate(hlo.select(is_large, stirling, plain), plain)


def beta_density(a: Value, b: Value, x: Value) -> Value:
    """`x ** (a - 1) * (1 - x) ** (b - 1) / beta(a, b)`."""
    # At either end the logarithm has no slope, but the powers have.
    at_end = x ** (a - 1) * (1 - x) ** (b - 1) * hlo.exponential(hlo.minimum(-betaln(a, b), 700))
    return hlo.select(hlo.eq(x * (1 - x), 0), at_end, hlo.exponential(log_beta_density(a, b, x)))


def betainc_by_terms(a: Value, b: Value, x: Value) -> Value:
    """The regularised incomplete beta function, by a continued fraction from the nearer end."""
    is_mirrored = x * (a + b + 2) > a + 1
    p, q = hlo.select(is_mirrored, b, a), hlo.select(is_mirrored, a, b)
    y = hlo.select(is_mirrored, 1 - x, x)

    def step(k: Value, rest: Value) -> list[Value]:
        middle = p + 2 * k - 1
        even = k * (q - k) * y / (middle * (middle + 1))
        odd = (p + (k - 1)) * (p + q + (k - 1)) * y / ((p + 2 * (k - 1)) * middle)
        return [1 - odd / (1 + even / rest)]

    counts = 100 + 3 * hlo.sqrt(hlo.abs_(hlo.minimum(a, b)))
    (fraction,) = _from_the_last_term(counts, step, hlo.full_like(x, 1))
    part = hlo.exponential(log_beta_density(a + 1, b + 1, x)) / fraction
    part *= q / (a + b) / (a + b + 1)
    at_zero = hlo.eq(a, 0) | hlo.eq(b, math.inf)  # Where all of the distribution lies.
    at_one = hlo.eq(b, 0) | hlo.eq(a, math.inf)
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    return first_of(
        (~is_valid | (at_zero & at_one & hlo.eq(a, b)), math.nan),
        (hlo.eq(x, 0), 0),
        (at_zero | hlo.eq(x, 1), 1),
        (at_one, 0),
        (is_mirrored, 1 - part),
        otherwise=part,
    )


gammainc = elementwise(GAMMAINC)(functools.partial(gammainc_by_terms, upper=False))
gammaincc = elementwise(GAMMAINCC)(functools.partial(gammainc_by_terms, upper=True))
betainc = elementwise(BETAINC)(betainc_by_terms)
