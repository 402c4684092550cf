"""The optimisers that move each parameter by its own gradient, with PyTorch's defaults.

Besides their own arguments they take these:

- `lr`: a number, or a function of the number of updates made so far.
- `clip_norm`: a limit on the joint 2-norm of the gradients of the parameters that are trained.
- `frozen`, `trainable`, `no_decay`: the parameters to leave as they are, the only ones to train,
  and those to spare weight decay. Each is a list of paths (`"encoder"`, `"layers.0.weight"`,
  `"*.bias"`) or of parts of the model.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from zymase import hlo
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.nn.arguments import size
from zymase.nn.naming import State
from zymase.objects import Static
from zymase.optim.clipping import joint_norm
from zymase.optim.optimizer import Moments, Optimizer, Rule, is_used, within
from zymase.optim.schedules import Schedule


def _betas(betas: tuple[float, float]) -> tuple[float, ...]:
    if not hasattr(betas, "__len__") or len(betas) != 2:
        raise located(TypeError(f"betas must be a pair of numbers, not {betas!r}"))
    return tuple(within("each of betas", beta, 1) for beta in betas)


def _penalized(slope: Array, parameter: Array, decay: float) -> Array:
    return slope + decay * parameter if is_used(decay) else slope


def _shrunk(parameter: Array, lr: float, decay: float) -> Array:
    return parameter * (1 - lr * decay) if is_used(decay) else parameter


def _adam(opt: Optimizer, lr: float, betas: tuple[float, ...], eps: float) -> Rule:
    """Its weight decay is decoupled."""
    first, second = betas
    of_mean, of_square = opt._corrections(first), opt._corrections(second)

    def moved(
        name: str, parameter: Array, slope: Array, decay: float, mean: Array, square: Array
    ) -> Any:
        stride, correction = (lr / of_mean(name)).item(), (1 / np.sqrt(of_square(name))).item()
        mean[...] = first * mean + (1 - first) * slope
        square[...] = second * square + (1 - second) * np.square(slope)
        return _shrunk(parameter, lr, decay) - stride * mean / (np.sqrt(square) * correction + eps)

    return moved


class SGD(Optimizer):
    """Gradient descent, with optional classical or Nesterov momentum."""

    _MOMENTS = ("momentum_buffer",)

    momentum_buffer: State[Moments]
    nesterov: Static[bool]

    @hiding_our_frames
    def __init__(
        self,
        model: object,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        frozen: object = (),
        trainable: object = None,
        no_decay: object = (),
    ) -> None:
        self.momentum, self.nesterov = within("momentum", momentum), bool(nesterov)
        if nesterov and not is_used(self.momentum):
            raise located(ValueError("nesterov=True needs a momentum above 0"))
        super().__init__(model, lr, weight_decay, clip_norm, frozen, trainable, no_decay)

    def _needs(self, parameter: Array) -> tuple[str, ...]:
        return self._MOMENTS if is_used(self.momentum) else ()

    def _rule(self, lr: float) -> Rule:
        def moved(
            name: str, parameter: Array, slope: Array, decay: float, velocity: Array | None = None
        ) -> Any:
            slope = _penalized(slope, parameter, decay)
            if velocity is not None:
                velocity[...] = self.momentum * velocity + slope
                slope = slope + self.momentum * velocity if self.nesterov else velocity
            return parameter - lr * slope

        return moved


class Adam(Optimizer):
    """Kingma and Ba, 2015. `weight_decay` adds to the gradient."""

    _DECAYS_APART: ClassVar[bool] = False
    _MOMENTS = ("exp_avg", "exp_avg_sq")

    exp_avg: State[Moments]
    exp_avg_sq: State[Moments]

    @hiding_our_frames
    def __init__(
        self,
        model: object,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | None = None,
        *,
        clip_norm: float | None = None,
        frozen: object = (),
        trainable: object = None,
        no_decay: object = (),
    ) -> None:
        if weight_decay is None:
            weight_decay = 0.01 if self._DECAYS_APART else 0.0
        self.betas, self.eps = _betas(betas), within("eps", eps)
        super().__init__(model, lr, weight_decay, clip_norm, frozen, trainable, no_decay)

    def _rule(self, lr: float) -> Rule:
        adam = _adam(self, lr, self.betas, self.eps)

        def moved(name: str, parameter: Array, slope: Array, decay: float, *moments: Array) -> Any:
            return adam(name, parameter, _penalized(slope, parameter, decay), 0.0, *moments)

        return adam if self._DECAYS_APART else moved


class AdamW(Adam):
    """Loshchilov and Hutter, 2019. `weight_decay`, by default 0.01, shrinks the parameters."""

    _DECAYS_APART = True


class RMSprop(Optimizer):
    """Divides the gradient by its running root mean square, or if `centered` by its spread."""

    _MOMENTS = ("square_avg", "grad_avg", "momentum_buffer")

    square_avg: State[Moments]
    grad_avg: State[Moments]
    momentum_buffer: State[Moments]
    centered: Static[bool]

    @hiding_our_frames
    def __init__(
        self,
        model: object,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        clip_norm: float | None = None,
        frozen: object = (),
        trainable: object = None,
        no_decay: object = (),
    ) -> None:
        self.alpha, self.eps = within("alpha", alpha, 1), within("eps", eps)
        self.momentum, self.centered = within("momentum", momentum), bool(centered)
        super().__init__(model, lr, weight_decay, clip_norm, frozen, trainable, no_decay)

    def _needs(self, parameter: Array) -> tuple[str, ...]:
        used = True, self.centered, is_used(self.momentum)
        return tuple(name for name, flag in zip(self._MOMENTS, used, strict=True) if flag)

    def _rule(self, lr: float) -> Rule:
        def moved(
            name: str, parameter: Array, slope: Array, decay: float, square: Array, *rest: Array
        ) -> Any:
            slope = _penalized(slope, parameter, decay)
            square[...] = variance = self.alpha * square + (1 - self.alpha) * np.square(slope)
            if self.centered:
                mean = rest[0]
                mean[...] = self.alpha * mean + (1 - self.alpha) * slope
                variance = np.maximum(variance - np.square(mean), 0)  # It may round below 0.
            slope = slope / (np.sqrt(variance) + self.eps)
            if is_used(self.momentum):
                velocity = rest[-1]
                velocity[...] = slope = self.momentum * velocity + slope
            return parameter - lr * slope

        return moved


class Lion(Optimizer):
    """Chen and others, 2023: steps of one size, by a sign. `weight_decay` shrinks as in AdamW."""

    _MOMENTS = ("exp_avg",)

    exp_avg: State[Moments]

    @hiding_our_frames
    def __init__(
        self,
        model: object,
        lr: float | Schedule = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        clip_norm: float | None = None,
        frozen: object = (),
        trainable: object = None,
        no_decay: object = (),
    ) -> None:
        self.betas = _betas(betas)
        super().__init__(model, lr, weight_decay, clip_norm, frozen, trainable, no_decay)

    def _rule(self, lr: float) -> Rule:
        first, second = self.betas

        def moved(name: str, parameter: Array, slope: Array, decay: float, mean: Array) -> Any:
            direction = np.sign(first * mean + (1 - first) * slope)
            mean[...] = second * mean + (1 - second) * slope
            return _shrunk(parameter, lr, decay) - lr * direction

        return moved


class Muon(Optimizer):
    """Jordan and others, 2024: momentum, made nearly orthogonal. Vectors and scalars get AdamW.

    A parameter with more than two axes counts as the matrix whose columns are its last axis.
    `adjust_lr_fn` scales each matrix's rate: "original" by `sqrt(max(1, out / in))`, and
    "match_rms_adamw" by `0.2 * sqrt(max(in, out))`.
    """

    _MOMENTS = ("momentum_buffer", "exp_avg", "exp_avg_sq")

    momentum_buffer: State[Moments]
    exp_avg: State[Moments]
    exp_avg_sq: State[Moments]
    nesterov: Static[bool]
    ns_coefficients: Static[tuple[float, ...]]
    ns_steps: Static[int]

    @hiding_our_frames
    def __init__(
        self,
        model: object,
        lr: float | Schedule = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        clip_norm: float | None = None,
        frozen: object = (),
        trainable: object = None,
        no_decay: object = (),
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            problem = f'adjust_lr_fn must be "original" or "match_rms_adamw", not {adjust_lr_fn!r}'
            raise located(ValueError(problem))
        if np.shape(ns_coefficients) != (3,):
            raise located(TypeError(f"ns_coefficients must be 3 numbers, not {ns_coefficients!r}"))
        self.momentum, self.nesterov = within("momentum", momentum, 1), bool(nesterov)
        self.ns_coefficients = tuple(map(float, ns_coefficients))
        self.ns_steps, self.eps = size("ns_steps", ns_steps), within("eps", eps)
        self.adjust_lr_fn = adjust_lr_fn
        super().__init__(model, lr, weight_decay, clip_norm, frozen, trainable, no_decay)

    def _needs(self, parameter: Array) -> tuple[str, ...]:
        if parameter.ndim >= 2 and hlo.is_complex(parameter.dtype):
            raise located(TypeError("Muon takes no complex matrices. Freeze them, or use AdamW."))
        return self._MOMENTS[:1] if parameter.ndim >= 2 else self._MOMENTS[1:]

    def _orthogonalized(self, x: Array) -> Any:
        """A Newton-Schulz iteration, which brings the singular values near 1."""
        if x.shape[0] > x.shape[1]:
            return self._orthogonalized(x.T).T
        a, b, c = self.ns_coefficients
        x = x / np.maximum(joint_norm([x]), self.eps)
        for _ in range(self.ns_steps):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        return x

    def _rule(self, lr: float) -> Rule:
        adam = _adam(self, lr, (0.9, 0.999), 1e-8)

        def moved(name: str, parameter: Array, slope: Array, decay: float, *moments: Array) -> Any:
            if parameter.ndim < 2:
                return adam(name, parameter, slope, decay, *moments)
            (mean,), kept = moments, self.momentum
            mean[...] = kept * mean + (1 - kept) * slope
            direction = kept * mean + (1 - kept) * slope if self.nesterov else mean
            inputs, outputs = math.prod(parameter.shape[:-1]), parameter.shape[-1]
            direction = self._orthogonalized(direction.reshape(inputs, outputs))
            gain = math.sqrt(max(1, outputs / max(inputs, 1)))
            if self.adjust_lr_fn == "match_rms_adamw":
                gain = 0.2 * math.sqrt(max(inputs, outputs))
            return _shrunk(parameter, lr, decay) - lr * gain * direction.reshape(parameter.shape)

        return moved
