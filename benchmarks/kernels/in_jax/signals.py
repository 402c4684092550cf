"""Filters and transforms."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.kernels.signals import deriche_weights


def _smoothed_columns(image, alpha):
    a1, a2, a3, a4, b1, b2 = deriche_weights(alpha)

    def causal(state, x):
        x1, y1, y2 = state
        y = a1 * x + a2 * x1 + b1 * y1 + b2 * y2
        return (x, y, y1), y

    def anticausal(state, x):
        x1, x2, y1, y2 = state
        y = a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2
        return (x, x1, y, y1), y

    zeros = jnp.zeros_like(image[0])
    forwards = lax.scan(causal, (zeros,) * 3, image)[1]
    return forwards + lax.scan(anticausal, (zeros,) * 4, image, reverse=True)[1]


def deriche(image, alpha):
    return _smoothed_columns(_smoothed_columns(image.T, alpha).T, alpha)


def stockham_fft(x, radix, stages):
    """The twiddles depend only on sizes, so NumPy computes them while JAX traces."""

    def roots(count, period):
        return np.exp(-2.0j * np.pi * np.outer(np.arange(radix), np.arange(count)) / period)

    for i in range(stages):
        permuted = x.reshape(radix**i, radix, -1).transpose(1, 0, 2)
        twiddled = permuted * roots(radix**i, radix ** (i + 1))[..., None]
        x = (roots(radix, radix) @ twiddled.reshape(radix, -1)).ravel()
    return x


def sliding_convolution(batch, weights):
    axes = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(batch, weights, (1, 1), "VALID", dimension_numbers=axes)


def kalman_filter(readings):
    motion, sensor = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)

    def update(state, reading):
        x, p = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * np.eye(4)
        gain = p @ sensor.T @ jnp.linalg.inv(sensor @ p @ sensor.T + np.eye(2))
        x += gain @ (reading - sensor @ x)
        return (x, (np.eye(4) - gain @ sensor) @ p), x

    return lax.scan(update, (jnp.zeros(4), jnp.eye(4)), readings)[1]


def radial_profile(data, radius, bins):
    def mean(edges):
        return data.mean(where=(edges[0] <= radius) & (radius < edges[1]))

    edges = radius.max() * jnp.arange(bins + 1) / bins
    return lax.map(mean, (edges[:-1], edges[1:]))
