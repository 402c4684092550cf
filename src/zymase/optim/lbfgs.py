"""L-BFGS, which estimates the inverse Hessian from the last few moves and changes of gradient.

The two-loop recursion is Nocedal's (1980). The line search doubles or bisects the step until the
weak Wolfe conditions hold, which is what keeps the estimate positive definite.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.jitting.compiled import internal, require_function
from zymase.nn.arguments import size
from zymase.nn.naming import State
from zymase.objects import Graph, Kind, Static
from zymase.optim.optimizer import Optimizer, Pairs, beside
from zymase.optim.schedules import Schedule
from zymase.tracing.validation import refuse
from zymase.transforms.combinators import fori_loop, while_loop
from zymase.transforms.derivatives import value_and_grad
from zymase.transforms.signatures import Args, Function

_LEAST_CURVATURE = 1e-10
"""Without a line search, a pair with less is not remembered. It is PyTorch's limit."""
_DECREASE, _FLATTENING = 1e-4, 0.9
_MOST_TRIALS = 40


def _dot(a: Array, b: Array) -> Any:
    return np.real(np.vdot(a, b))


def _parts(vector: Array, like: Mapping[str, Array]) -> dict[str, Array]:
    found, start = {}, 0
    for name, x in like.items():
        part = vector[start : start + x.size].reshape(x.shape)
        found[name], start = part if hlo.is_complex(x.dtype) else part.real, start + x.size
    return found


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss without noise. It keeps `2 * history_size` model copies.

    `minimize` searches along each direction. `update` steps `lr` times the direction, unchecked.
    """

    moves: State[Any]
    changes: State[Any]
    """Rings of the remembered moves, and of the changes of gradient over them."""
    remembered: State[Any]
    last_move: State[Any]
    last_gradient: State[Any]
    history_size: Static[int]
    _spanned: Static[frozenset[str] | None] = None

    @hiding_our_frames
    def __init__(
        self,
        model: object,
        lr: float | Schedule = 1.0,
        history_size: int = 100,
        *,
        frozen: object = (),
        trainable: object = None,
    ) -> None:
        self.history_size = size("history_size", history_size)
        super().__init__(model, lr, 0.0, None, frozen, trainable, ())

    def _trained(self, found: Mapping[str, Array]) -> dict[str, Array]:
        return {name: found[name] for name in sorted(self.trainable)}

    def _allocate(self, found: Mapping[str, Array]) -> None:
        """The history is forgotten when other parameters come to be trained."""
        if self._spanned == self.trainable:
            return
        trained, self._spanned = self._trained(found).values(), self.trainable
        length, dtype = sum(x.size for x in trained), np.dtype(np.float32)
        for x in trained:
            dtype = np.promote_types(dtype, x.dtype)
        ring = (self.history_size, length)
        self.moves, self.changes, self.last_move, self.last_gradient = (
            beside(self.steps, np.zeros(shape, dtype)) for shape in (ring, ring, length, length)
        )
        self.remembered = beside(self.steps, np.zeros((), np.int64))

    def _joined(self, parts: list[Array]) -> Array:
        flat = [tracing.as_array(x).ravel().astype(self.last_move.dtype) for x in parts]
        return np.concatenate([self.last_move[:0], *flat])

    def _direction(self, gradient: Array, least_curvature: float) -> Array:
        message = "LBFGS has no weight_decay. Add a penalty to the loss."
        refuse(self.weight_decay != 0, ValueError, message)
        change, room = gradient - self.last_gradient, len(self.moves)
        is_useful, slot = _dot(change, self.last_move) > least_curvature, self.remembered % room
        self.moves[slot] = np.where(is_useful, self.last_move, self.moves[slot])
        self.changes[slot] = np.where(is_useful, change, self.changes[slot])
        self.remembered += is_useful
        self.last_gradient[...] = gradient
        count, moves, changes = np.minimum(self.remembered, room), self.moves, self.changes
        newest = (self.remembered - 1) % room

        def back(age: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            (q, weights), i = state, (newest - age) % room
            weights[i] = weight = _dot(moves[i], q) / _dot(moves[i], changes[i])
            return q - weight * changes[i], weights

        def forth(step: int, r: Array) -> Any:
            i = (newest - count + 1 + step) % room
            return r + (weights[i] - _dot(changes[i], r) / _dot(moves[i], changes[i])) * moves[i]

        zeros = tracing.traced_call(np.zeros, room, hlo.real_dtype(gradient.dtype))
        q, weights = fori_loop(0, count, back, (-gradient, zeros))
        curvature, spread = (_dot(x[newest], changes[newest]) for x in (moves, changes))
        gain = np.where(count > 0, curvature / np.where(count > 0, spread, 1), 1)
        direction: Array = fori_loop(0, count, forth, gain * q)
        return direction

    def _first_length(self, gradient: Array, is_blind: Any) -> Any:
        """With no idea of the curvature, a steep gradient gets a short step."""
        return np.where(is_blind, 1 / np.maximum(np.sum(np.abs(gradient)), 1), 1)[()]

    def _take(self, trained: Mapping[str, Array], move: Array) -> None:
        self.last_move[...] = move
        for name, part in _parts(self.last_move, trained).items():
            trained[name][...] = trained[name] + part

    def _move(self, found: Mapping[str, Array], pairs: Pairs, lr: float) -> None:
        trained = self._trained(found)
        slopes = [pairs[k][1] if k in pairs else np.zeros_like(x) for k, x in trained.items()]
        gradient = self._joined(slopes)
        length = lr * self._first_length(gradient, ~np.any(self.last_move))
        direction = self._direction(gradient, _LEAST_CURVATURE)
        moving = self._joined([np.full_like(x, k in pairs) for k, x in trained.items()])
        self._take(trained, length * direction * moving)

    @hiding_our_frames
    def minimize(
        self,
        model: object,
        loss: Function,
        *args: object,
        max_iter: int = 20,
        tolerance_grad: float = 1e-7,
    ) -> float:
        """Lower `loss(model, *args)` in place, by up to `max_iter` steps. Returns the last loss.

        It stops early when no element of the gradient exceeds `tolerance_grad`, or when no step
        lowers the loss. What `loss` writes to the model's `State` is discarded.
        """
        require_function(loss)
        if tracing.active_trace():
            problem = "minimize compiles its own steps, and decides in Python when to stop"
            raise located(TypeError(f"{problem}. Call it outside any compiled function."))
        value, gradient, steepest = _start(self, model, loss, args)
        for _ in range(size("max_iter", max_iter)):
            if not float(steepest) > tolerance_grad:
                break
            value, gradient, steepest = _iterate(self, model, loss, args, value, gradient)
        return float(value)


class _Objective:
    """The loss and its gradient, after a move from the model's parameters."""

    def __init__(self, opt: LBFGS, model: object, loss: Function, args: Args) -> None:
        graph = Graph(model, Kind.ANY_ARRAY)
        nodes = opt._checked_nodes(graph)
        found = {name: node.obj for name, node in nodes.items()}
        opt._allocate(found)
        self.trained = trained = opt._trained(found)

        def value(move: Array) -> Any:
            moved = {
                nodes[name]: (trained[name] + part).astype(trained[name].dtype)[...]
                for name, part in _parts(move, trained).items()
            }
            leaves = [moved[n] if n in moved else copy.copy(n.obj) for n in graph.leaves]
            return frontend.callee(loss)(graph.rebuild(leaves), *args)

        self._value = value

    def __call__(self, move: Array) -> tuple[Any, Array]:
        value, gradient = value_and_grad(self._value)(move)
        return tracing.wrap(tracing.value_of(value, np.float64)), gradient


@internal
def _start(opt: LBFGS, model: object, loss: Function, args: Args) -> tuple[Any, Array, Any]:
    objective = _Objective(opt, model, loss, args)
    value, gradient = objective(np.zeros_like(opt.last_move))
    steepest = np.max(np.abs(gradient), initial=0)
    message = "the loss or its gradient is not finite at the start. Start from other parameters."
    refuse(~np.isfinite(value + steepest), FloatingPointError, message)
    # The last gradient may be of another loss, so its change would say nothing of this one.
    opt.last_move[...] = 0
    return value, gradient, steepest


class _Search(NamedTuple):
    low: Any
    """The longest step so far that lowered the loss enough, with the loss and gradient there."""
    value: Any
    gradient: Array
    high: Any
    """The shortest that did not."""
    trial: Any
    trials_left: Any


@internal
def _iterate(
    opt: LBFGS, model: object, loss: Function, args: Args, value: Any, gradient: Array
) -> tuple[Any, Array, Any]:
    """One step. Returns what `_start` does, but with a steepness of 0 if it is stuck."""
    objective, lr = _Objective(opt, model, loss, args), opt._next_rate()
    direction = opt._direction(gradient, 0.0)
    slope, had_history = _dot(gradient, direction), opt.remembered > 0

    def try_step(old: _Search) -> _Search:
        new_value, new_gradient = objective(old.trial * direction)
        new_slope = _dot(new_gradient, direction)
        is_lower = (new_value <= value + _DECREASE * old.trial * slope) & np.isfinite(new_slope)
        is_lower &= np.isfinite(new_value) & (new_value <= value)
        low = np.where(is_lower, old.trial, old.low)[()]
        high = np.where(is_lower, old.high, old.trial)[()]
        is_done = is_lower & (new_slope >= _FLATTENING * slope)
        return _Search(
            low,
            np.where(is_lower, new_value, old.value)[()],
            np.where(is_lower, new_gradient, old.gradient),
            high,
            np.where(np.isinf(high), 2 * low, (low + high) / 2)[()],
            np.where(is_done, 0, old.trials_left - 1)[()],
        )

    first = lr * opt._first_length(gradient, ~had_history)
    zero, trials = np.zeros_like(first)[()], np.full_like(first, _MOST_TRIALS)[()]
    start = _Search(zero, value, gradient, zero + np.inf, first, trials)
    end = while_loop(lambda search: search.trials_left > 0, try_step, start)
    has_moved = end.low > 0
    opt._take(objective.trained, np.where(has_moved, end.low * direction, 0))
    opt.rate[...] = lr
    opt.steps += 1
    opt.remembered *= has_moved  # A history that misleads gets one more try without it.
    steepest = np.max(np.abs(end.gradient), initial=0)
    goes_on = (end.value < value) | (had_history & ~has_moved)
    return end.value, end.gradient, np.where(goes_on, steepest, 0)
