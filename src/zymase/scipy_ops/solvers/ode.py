"""`solve_ivp` and `odeint`, as one compiled loop. SciPy takes over where that fails.

The explicit methods choose their steps as SciPy does. A derivative is that of the computed
solution with its steps held fixed, except for the last, which ends where the interval does.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase.scipy_ops.ports import Function, needs, original, port, rewritten, unless
from zymase.scipy_ops.solvers import probes
from zymase.scipy_ops.solvers.on_host import with_arguments
from zymase.scipy_ops.solvers.steppers import Explicit, Radau, evaluated, rms, stepper
from zymase.tracing import (
    as_array,
    as_python_number,
    check,
    dtype_of,
    shape_of,
    sizes,
    static,
    value_of,
)
from zymase.transforms.derivatives import stop_gradient
from zymase.transforms.implicit import at_root

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10
_BISECTIONS, _STIFF_STEPS = 54, 20_000
_MESSAGES = (
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)


@dataclasses.dataclass
class _Problem:
    f: Function
    method: Explicit | Radau
    start: Any
    stop: Any
    rtol: Any
    atol: Any
    max_step: Any = np.inf
    first_step: Any = None
    times: Any = None
    is_dense: bool = False
    events: Sequence[Function] = ()
    directions: Any = ()
    limits: Any = ()
    """For each event, the occurrence that ends the integration."""
    most_steps: int = 2**62


@dataclasses.dataclass
class DenseSolution:
    """What `dense_output=True` gives. Like SciPy's `OdeSolution`, it is called with times."""

    ts: Any
    widths: Any
    coefficients: Any

    t_min = property(lambda self: np.minimum(self.ts[0], self.ts[-1]))
    t_max = property(lambda self: np.maximum(self.ts[0], self.ts[-1]))

    def __call__(self, t: Any) -> Any:
        sign, times = np.sign(self.widths[0]), np.zeros_like(self.ts[0]) + t
        piece = np.searchsorted(sign * self.ts[1:-1], sign * times)
        fraction = (times - self.ts[piece]) / self.widths[piece]
        return evaluated(self.coefficients[piece], np.expand_dims(fraction, -1)).T


def _first_step(p: _Problem, y: Any, slope: Any, sign: Any) -> Any:
    """Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, II.4."""
    scale, span = p.atol + np.abs(y) * p.rtol, np.abs(p.stop - p.start)
    size, speed = rms(y / scale), rms(slope / scale)
    h = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
    bend = rms((p.f(p.start + h * sign, y + h * sign * slope) - slope) / scale) / h
    rate = np.maximum(speed, bend)
    guess = np.where(rate <= 1e-15, np.maximum(1e-6, h / 1e3), (0.01 / rate) ** _exponent(p))
    return stop_gradient(np.minimum(np.minimum(100 * h, guess), span))


def _exponent(p: _Problem) -> float:
    return 1 / (p.method.order + 1)


def _event_values(p: _Problem, t: Any, y: Any) -> Any:
    return stop_gradient(np.stack([event(t, y) for event in p.events]))


@rewritten
def _crossing(event: Function, t: Any, h: Any, polynomial: Any, before: Any) -> Any:
    """The time within a step at which an event's function is zero."""
    low, width = np.float64(0), np.float64(1)
    while (width > 2.0**-_BISECTIONS) & (before != 0):
        width = width / 2
        value = event(t + (low + width) * h, evaluated(polynomial, low + width))
        low = low + width * (np.sign(stop_gradient(value)) == np.sign(before))
    root = np.reshape(t + low * h, 1)
    return at_root(lambda s: np.reshape(event(s[0], evaluated(polynomial, (s - t) / h)), 1), root)[
        0
    ]


def _probed(p: _Problem, changes: Function, t: Any, y: Any, dy: Any, peak: Any, h: Any) -> Any:
    """The probe after a step, and its error as a share of what is allowed."""
    t, h = stop_gradient((t, h))

    def step(f: Function, x: Any) -> Any:
        new = p.method.step(f, t, x, f(t, x), h)
        return new.y, new.errors

    new, errors = changes(step, y, dy)
    allowed = probes.SLACK * np.max(p.rtol) * np.maximum(peak, np.max(np.abs(new)))
    share = p.method.norm(errors / allowed)
    return new, np.where(np.isfinite(share), share, 0)


@rewritten
def _integrate(p: _Problem, y: Any) -> Any:
    t, method, has_times, has_events = p.start, p.method, p.times is not None, len(p.events) > 0
    sign, slope = np.where(p.stop < t, -1.0, 1.0)[()], p.f(t, y)
    size = _first_step(p, y, slope, sign) if p.first_step is None else np.float64(p.first_step)
    changes = probes.probe(p.f, t, y)
    dy = probes.direction(stop_gradient(y))
    peak = np.max(np.abs(dy))
    ts, ys, widths, pieces = [t], [y], [], []
    outputs, filled = np.zeros((len(p.times) if has_times else 0, y.size), y.dtype), 0
    found_events, found_times, found_states = [], [], []
    before, counts = _event_values(p, t, y) if has_events else 0, np.zeros(len(p.events), int)
    steps, was_rejected, has_failed, has_ended = 0, np.False_, t == p.stop, np.False_
    while ~has_failed & ~has_ended & (sign * (t - p.stop) < 0):
        new_t = stop_gradient(t + sign * np.minimum(size, p.max_step))
        new_t = np.where(sign * (new_t - p.stop) >= 0, p.stop, new_t)[()]
        h = new_t - t
        step = method.step(p.f, t, y, slope, h)
        scale = p.atol + np.maximum(np.abs(y), np.abs(step.y)) * p.rtol
        error = stop_gradient(method.norm(step.errors / scale))
        new_dy = dy
        if changes is not None:
            new_dy, share = _probed(p, changes, t, y, dy, peak, h)
            error = np.maximum(error, share)
        factor = np.fmax(_SAFETY * error ** -_exponent(p), _LEAST_FACTOR)
        size = stop_gradient(
            np.abs(h) * np.minimum(factor, np.where(was_rejected, 1, _MOST_FACTOR))
        )
        steps, was_rejected = steps + 1, ~(error < 1)
        has_failed = (was_rejected & ~(size >= 10 * np.spacing(np.abs(t)))) | (steps > p.most_steps)
        if not was_rejected:
            new_y, polynomial = step.y, None
            if has_times or has_events or p.is_dense:
                polynomial = method.polynomial(p.f, t, y, h, step)
            if has_events:
                after = _event_values(p, new_t, new_y)
                rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
                is_met = (rises & (p.directions >= 0)) | (falls & (p.directions <= 0))
                if is_met.any():
                    roots = np.stack(
                        [
                            _root(p, n, is_met, t, h, polynomial, before)
                            for n in range(len(p.events))
                        ]
                    )
                    is_last = is_met & (counts + 1 >= p.limits)
                    end = np.min(np.where(is_last, sign * roots, np.inf))
                    for n in range(len(p.events)):
                        if is_met[n] & (sign * roots[n] <= end):
                            counts[n] += 1
                            found_events.append(n)
                            found_times.append(roots[n])
                            found_states.append(evaluated(polynomial, (roots[n] - t) / h))
                    has_ended = is_last.any()
                    if has_ended:
                        new_t = sign * end
                        new_y = evaluated(polynomial, (new_t - t) / h)
                before = after
            if has_times:
                last = len(p.times) - 1
                while (filled <= last) & (sign * (p.times[min(filled, last)] - new_t) <= 0):
                    outputs[filled] = evaluated(polynomial, (p.times[filled] - t) / h)
                    filled += 1
            else:
                ys.append(new_y)
            if p.is_dense or not has_times:
                ts.append(new_t)
            if p.is_dense:
                widths.append(h)
                pieces.append(polynomial)
            t, y, slope, dy = new_t, new_y, step.slope, new_dy
            peak = np.maximum(peak, np.max(np.abs(dy)))
    if not has_times:
        times, states = np.array(ts), np.array(ys)
    elif np.isfinite(p.limits).any():
        times, states = p.times[:filled], outputs[:filled]
    else:
        times, states = p.times, outputs
    dense = DenseSolution(np.array(ts), np.array(widths), np.array(pieces)) if p.is_dense else None
    found = np.array(found_events), np.array(found_times), np.array(found_states)
    return times, states, dense, found, steps, has_ended, has_failed


@rewritten
def _root(p: _Problem, n: int, is_met: Any, t: Any, h: Any, polynomial: Any, before: Any) -> Any:
    return _crossing(p.events[n], t, h, polynomial, before[n]) if is_met[n] else t


def _state(y0: Any) -> Any:
    y = as_array(y0).astype(complex if dtype_of(y0).kind == "c" else float)
    needs(y.ndim == 1 and y.size, "a vector of states")
    unless(~np.isfinite(y), "the initial state was not finite")
    return y


def _time(t: Any) -> Any:
    return as_array(t).astype(float).reshape(())[()]


def _slopes(f: Function, like: Any) -> Function:
    def slopes(t: Any, y: Any) -> Any:
        found = as_array(f(_time(t), y.copy()))
        needs(found.dtype.kind != "c" or like.dtype.kind == "c", "slopes of the state's dtype")
        return np.broadcast_to(found.astype(like.dtype), like.shape).copy()

    return slopes


def _event(f: Function) -> Function:
    return lambda t, y: _time(f(_time(t), y.copy()))


@rewritten
def _result(found: Any, p: _Problem) -> Any:
    times, states, dense, (events, event_times, event_states), steps, has_ended, _ = found
    numbers = range(len(p.events))
    calls = (1 + (p.first_step is None)) + steps * p.method.calls
    jacobians = steps if type(p.method) is Radau else 0
    return {
        "t": times.copy(),
        "y": states.T,
        "sol": dense,
        "t_events": [event_times[events == n] for n in numbers] or None,
        "y_events": [event_states[events == n] for n in numbers] or None,
        "nfev": calls,
        "njev": jacobians,
        "nlu": 2 * jacobians,
        "status": int(has_ended) if np.isfinite(p.limits).any() else 0,
        "message": _MESSAGES[1] if np.isfinite(p.limits).any() and has_ended else _MESSAGES[0],
        "success": True,
    }


@port("integrate", "solve_ivp")
def _solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
    jac: object = None,
    jac_sparsity: object = None,
) -> Any:
    """It needs no `jac`, since it differentiates `fun`."""
    more, y = tuple(() if args is None else args), _state(y0)
    given = with_arguments(fun, more)
    f = (lambda t, x: as_array(given(t, x[:, None])).ravel()) if static(vectorized) else given
    rtol, atol = np.maximum(as_array(rtol), 100 * np.finfo(float).eps), as_array(atol)
    is_ours = isinstance(method, str) or method.__module__.startswith("scipy.")
    chosen = stepper(getattr(method, "__name__", method) if is_ours else "")
    start, stop = map(_time, t_span)
    p = _Problem(_slopes(f, y), chosen, start, stop, stop_gradient(rtol), stop_gradient(atol))
    p.max_step, p.first_step = stop_gradient((max_step, first_step))
    p.is_dense = bool(static(dense_output))
    needs(type(p.method) is not Radau or y.dtype == float, "real states, for a stiff method")
    unless(np.any(atol < 0) | (as_array(max_step) <= 0), "a tolerance or max_step was invalid")
    if t_eval is not None:
        p.times = as_array(t_eval).astype(float)
        needs(len(shape_of(t_eval)) == 1 and p.times.size, "a vector as t_eval")
        gaps = np.diff(np.concatenate([[p.start], p.times, [p.stop]])) * np.sign(p.stop - p.start)
        unless(np.any(gaps < 0) | np.any(gaps[1:-1] == 0), "t_eval was not in order within t_span")
    listed = [events] if callable(events) else list(events or ())
    p.events = [_event(with_arguments(event, more)) for event in listed]
    p.directions = np.array([static(getattr(e, "direction", 0)) for e in listed])
    p.limits = np.array([static(getattr(e, "terminal", 0)) or np.inf for e in listed], float)
    found = _integrate(p, y)
    unless(found[-1], "solve_ivp failed")
    return original("integrate._ivp.ivp", "OdeResult")(_result(found, p))


@port("integrate", "odeint")
def _odeint(
    func: Function,
    y0: Any,
    t: Any,
    args: object = (),
    Dfun: object = None,
    *,
    col_deriv: object = 0,
    rtol: Any = None,
    atol: Any = None,
    hmax: Any = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    """Like LSODA it starts with an explicit method, and changes over if the problem is stiff."""
    y, times, given = _state(np.atleast_1d(as_array(y0))), as_array(t), with_arguments(func, args)
    needs(y.dtype == float and times.ndim == 1 and times.size, "real states and a vector of times")
    first: Function = given if static(tfirst) else lambda t, x: given(x, t)
    f = _slopes(lambda t, x: as_array(first(as_python_number(t), x)).reshape(y.shape), y)
    is_stiff = sizes.assumed("stiff", lambda: RuntimeError("the problem is stiff. Use solve_ivp."))
    rtol, atol = (as_array(1.49012e-8 if x is None else x) for x in (rtol, atol))
    times = times.astype(float)
    p = _Problem(f, stepper("RK45" if is_stiff else "Radau"), times[0], times[-1], rtol, atol)
    p.times, p.max_step = times, static(hmax) or np.inf
    p.most_steps = _STIFF_STEPS + times.size if is_stiff else p.most_steps
    unless(np.diff(times) * np.sign(p.stop - p.start) < 0, "the times were not in order")
    _, states, *_, has_failed = _integrate(p, y)
    if is_stiff:
        check(value_of(has_failed), is_stiff)
    else:
        unless(has_failed, "odeint failed")
    return states
