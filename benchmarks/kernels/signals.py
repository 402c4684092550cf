"""Filters and transforms."""

import numpy as np

from benchmarks.kernels.registry import kernel


def deriche_weights(alpha):
    decay = np.exp(-alpha)
    k = (1.0 - decay) ** 2 / (1.0 + 2 * alpha * decay - decay**2)
    a1, a2, a3, a4 = k, k * decay * (alpha - 1.0), k * decay * (alpha + 1.0), -k * decay**2
    return a1, a2, a3, a4, 2 * decay, -(decay**2)


def smoothed_rows(image, alpha):
    a1, a2, a3, a4, b1, b2 = deriche_weights(alpha)
    y1 = np.empty_like(image)
    y1[:, 0] = a1 * image[:, 0]
    y1[:, 1] = a1 * image[:, 1] + a2 * image[:, 0] + b1 * y1[:, 0]
    for j in range(2, image.shape[1]):
        y1[:, j] = a1 * image[:, j] + a2 * image[:, j - 1] + b1 * y1[:, j - 1] + b2 * y1[:, j - 2]
    y2 = np.empty_like(image)
    y2[:, -1] = 0.0
    y2[:, -2] = a3 * image[:, -1]
    for j in range(image.shape[1] - 3, -1, -1):
        ahead = a3 * image[:, j + 1] + a4 * image[:, j + 2]
        y2[:, j] = ahead + b1 * y2[:, j + 1] + b2 * y2[:, j + 2]
    return y1 + y2


@kernel(lambda rng, n: (rng.random((n, n + 8)), 0.25), small=(40,), realistic=(1000,))
def deriche(image, alpha):
    return smoothed_rows(smoothed_rows(image, alpha).T, alpha).T


def samples(rng, stages):
    return rng.random(2**stages) + 1j * rng.random(2**stages), 2, stages


@kernel(samples, small=(4,), realistic=(16,))
def stockham_fft(x, radix, stages):
    rows, columns = np.mgrid[0:radix, 0:radix]
    dft = np.exp(-2.0j * np.pi * rows * columns / radix)
    y = x.copy()
    for i in range(stages):
        done, left = radix**i, radix ** (stages - i - 1)
        permuted = np.transpose(np.reshape(y, (done, radix, left)), axes=(1, 0, 2))
        rows, columns = np.mgrid[0:radix, 0:done]
        twiddles = np.empty((radix, done, left), dtype=np.complex128)
        twiddles[:] = np.exp(-2.0j * np.pi * rows * columns / radix ** (i + 1))[..., None]
        y[:] = np.reshape(dft @ np.reshape(permuted * twiddles, (radix, -1)), (len(y),))
    return y


def images(rng, n):
    return rng.random((4, n, n, 3)), rng.random((3, 3, 3, 8))


@kernel(images, small=(14,), realistic=(64,))
def sliding_convolution(batch, weights):
    k = weights.shape[0]
    height, width = batch.shape[1] - k + 1, batch.shape[2] - k + 1
    out = np.empty((len(batch), height, width, weights.shape[3]))
    for i in range(height):
        for j in range(width):
            window = batch[:, i : i + k, j : j + k, :, np.newaxis]
            out[:, i, j, :] = np.sum(window * weights[np.newaxis], axis=(1, 2, 3))
    return out


@kernel(lambda rng, n: (rng.normal(size=(n, 2)),), small=(90,), realistic=(3000,))
def kalman_filter(readings):
    motion, sensor = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    x, p = np.zeros(4), np.eye(4)
    track = np.zeros((len(readings), 4))
    for t, reading in enumerate(readings):
        x = motion @ x
        p = motion @ p @ motion.T + 0.01 * np.eye(4)
        gain = p @ sensor.T @ np.linalg.inv(sensor @ p @ sensor.T + np.eye(2))
        x = x + gain @ (reading - sensor @ x)
        p = (np.eye(4) - gain @ sensor) @ p
        track[t] = x
    return track


def rings(rng, n, bins):
    return rng.random(n), rng.random(n), bins


@kernel(rings, small=(500, 40), realistic=(100_000, 200))
def radial_profile(data, radius, bins):
    largest = radius.max()
    means = np.zeros(bins)
    for i in range(bins):
        ring = np.logical_and(largest * i / bins <= radius, radius < largest * (i + 1) / bins)
        means[i] = data[ring].mean()
    return means
