"""Traced masks, and slices with traced bounds, in programs whose results have fixed shapes."""

import operator

import numpy as np
from scipy.special import logsumexp, softmax

from support.numpy_cases import case, sample


def _writes(function):
    """Turns `lambda ...: (array, key, value)` into an assignment."""
    return lambda *args: operator.setitem(*function(*args))


def _add_under_mask(x, y, m):
    x[m] += y[m]


def _change_a_selection(x, y, m):
    chosen = x[m]
    chosen[chosen > 1] = 0
    chosen[0] = 5
    np.multiply(chosen, y[m], out=chosen)
    y[m] = chosen[::-1]


def _add_at(x, y, m):
    np.add.at(y[0], (abs(x) * 1.5).astype(int)[m], x[m])


MASKED = [
    _add_under_mask,
    _change_a_selection,
    _add_at,
    _writes(lambda x, y, m: (x, m, 3)),
    _writes(lambda x, y, m: (x, x > 0, np.log(x[x > 0]))),
    _writes(lambda x, y, m: (x, m, y[m] * x[m] + x[m].mean())),
    _writes(lambda x, y, m: (x, m[:, 0], y[0])),
    _writes(lambda x, y, m: (x, (slice(1, None), m[0]), y[:2, m[0]] ** 2)),
    _writes(lambda x, y, m: (x, (m[:, 1], 2), y[m[:, 1], 0])),
    _writes(lambda x, y, m: (x, np.where(m), y[np.where(m)])),
    _writes(lambda x, y, m: (x, m[::-1], y[m])),
    _writes(lambda x, y, m: (x, m, np.arange(7.0) * y[0, 0])),
    _writes(lambda x, y, m: (x, m, y[m][:1])),
    _writes(lambda x, y, m: (x.T, m.T, y[m])),
    _writes(lambda x, y, m: (x, m[0, 0], y)),
    _writes(lambda x, y, m: (x, np.ix_(m[:, 0], m[0]), 1.5)),
    _writes(lambda x, y, m: (x[0], m[1], y[1][m[1]].astype(np.complex128).real)),
    lambda x, y, m: (sum(x[m]), max(x[m]), min(y[m]), sum(x[m] > 0), all(x[m] > -9)),
    _writes(lambda x, y, m: (x.ravel(), slice(7), y[m])),
    _writes(lambda x, y, m: (x, (np.arange(12).reshape(3, 4)[m] % 2, 1), y[m])),
    _writes(lambda x, y, m: (x, m, softmax(y[m]) * logsumexp(x[m]))),
    _writes(lambda x, y, m: (x, m, np.polyval(y[0], x[m]) + np.interp(x[m], [-3, 3], y[1, :2]))),
    _writes(lambda x, y, m: (x[:, :3], m[:, 0], np.cross(y[m[:, 0], 1:], y[0, :3]))),
    lambda x, y, m: [
        (f([x[m], y[m]]) ** 2).sum(axis)
        for f, axis in ((np.stack, 1), (np.column_stack, 0), (np.vstack, 1), (np.hstack, 0))
    ],
    lambda x, y, m: (x[m].reshape(-1, 1) * y[0]).max(0) * len(x[m]) * np.allclose(x[m], x[m]),
    lambda x, y, m: (np.diff(x[m], 2).max(), np.trapezoid(y[m[:, 0]], x[m[:, 0], 0], axis=0)),
    lambda x, y, m: (np.cov(x[:, m[0]]), np.cov(x[m], ddof=0), np.histogram(x[m] + 9, 3)),
    lambda x, y, m: [np.bincount(np.digitize(x[m], [0]), w, 2) for w in (None, y[m])],
    lambda x, y, m: [f(x[m]) for f in (np.sum, np.prod, np.mean, np.std, np.max, np.min, np.ptp)],
    lambda x, y, m: [f(x[m]) for f in (np.nansum, np.nanmean, np.nanmax, np.median, np.average)],
    lambda x, y, m: (x[m].var(ddof=1), x[m].argmax(), np.argmin(x[m]), x[m].max(initial=9)),
    lambda x, y, m: ((x[m] > 0).any(), (x[m] > -9).all(), np.count_nonzero(x[m] > 0)),
    lambda x, y, m: (np.sum(x[m] ** 2), np.sqrt(x[x > 0]).sum(), np.linalg.norm(y[m], 1)),
    lambda x, y, m: (x[m].size, x[m].shape, np.ndim(x[m]), len(x[:, m[0]]), x[m].dtype),
    lambda x, y, m: (np.percentile(x[m], [20, 50]), np.average(x[m], weights=abs(y[m]))),
    lambda x, y, m: (x[m[:, 0]].mean(axis=0), x[:, m[0]].max(1, keepdims=True)),
    lambda x, y, m: x[m[:, 0]].sum(1).std() + x[m[:, 0]][:, m[0]].T.argmax(),
    lambda x, y, m: (x[m] @ y[m], (x[m[:, 0]] @ y.T).sum(0), x[m[:, 0]].T @ y[m[:, 0]]),
    lambda x, y, m: np.einsum("ij,ik->jk", x[m[:, 0]], y[m[:, 0]]),
    lambda x, y, m: (x[m][0], x[m][-1], x[m][[1, 0]], x[m][1:-1:2].sum(), np.sort(x[m])[2]),
    lambda x, y, m: np.where(x[m] > 0, y[m], 2).clip(-1, 1.5).round(9).dtype,
    lambda x, y, m: (np.clip(x[m], -1, y[m]).sum(), np.nan_to_num(x[m]).cumsum()[-2]),
    lambda x, y, m: (x[m][:, None] * y[m]).sum() + np.outer(x[m], y[0]).sum(0),
    lambda x, y, m: x[m][y[m] > 0].sum() + x[np.flatnonzero(m[:, 0]), 1:].sum(),
    lambda x, y, m: y[m[:, 0], (x[:, 0] > 0).astype(int)[m[:, 0]]].sum(),
    lambda x, y, m: x[None, :, :, None][0, :, m[0]].sum(0),
    lambda x, y, m: (y[0][np.where(m, 2, 99)[m]].sum(), (2 ** np.where(m, 1, -1)[m]).sum()),
    lambda x, y, m: (np.compress(m[0], x, 1).sum(1), np.extract(m, x).sum(), x[m].nonzero()[0][1]),
    lambda x, y, m: np.concatenate([x[m], y[0], y[~m]]) + np.zeros(16),
    lambda x, y, m: x[m] + y[0],
    lambda x, y, m: x[m][7],
    lambda x, y, m: x[m.T].sum(),
    lambda x, y, m: x[x > 9].max(),
    lambda x, y, m: (x[x > 9].sum(), np.isnan(x[x > 9].mean()), x[x > 9].size),
    _writes(lambda x, y, m: (x, m, y[~m])),
]


def _eliminate(a, x, i):
    a[i + 1 :, i] /= a[i, i]
    a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])


def _write_through_a_view(a, x, i):
    head = x[:i]
    x[0] = 7
    head *= 2
    head[-1] += 1
    a[0, ::-1][i:].fill(0)


def _reflect(a, x, i):
    x[:i] += 0.5 * np.flip(x[:i])


SLICED = [
    _eliminate,
    _write_through_a_view,
    _reflect,
    lambda a, x, i: (x[i : i + 2], a[i - 1 : i + 1, i : i + 1], x[2 * i - 3 : 2 * i], x[i:i]),
    lambda a, x, i: (x[i + 1 : i - 2 : -1], x[i - 2 : i + 3 : 2], x[i - 5 : i - 3]),
    lambda a, x, i: (a[i, :i] @ x[:i], np.dot(a[i:, i], x[i:5]), np.linalg.norm(a[i:, :i])),
    lambda a, x, i: (x[1 : i + 1] - x[:i]).sum() + x[i::-2].sum() + x[:-i].mean() + x[i:99].max(),
    lambda a, x, i: np.argmax(abs(a[i:, i])) + i,
    lambda a, x, i: (a[:i].T @ a[:i], a[:, i:] @ x[i:5], a[:i][1], a[:i, [0, 1]].sum(0)),
    lambda a, x, i: (x[:i][::-1] * x[-i:]).sum() + x[i : i + 9].sum() + x[i:][1:][:2].sum(),
    _writes(lambda a, x, i: (x, slice(i, i + 3), a[0, :3])),
    _writes(lambda a, x, i: (x, slice(i + 1, i - 1, -1), a[0, :2])),
    _writes(lambda a, x, i: (x, slice(i, None), 0)),
    _writes(lambda a, x, i: (a, (np.zeros(4, int)[:i], np.zeros(4, int)[:i]), x[:i])),
    _writes(lambda a, x, i: (x, slice(1, i + 1), x[:i])),
    _writes(lambda a, x, i: (a, (slice(i), i), a[i, :i] ** 2)),
    _writes(lambda a, x, i: (a, ([0, 3, 0], slice(i)), a[1:4, -i:])),
    _writes(lambda a, x, i: (x, slice(i), x[i:])),
    lambda a, x, i: x[:i] @ x[i:],
    lambda a, x, i: x[: i / 2].sum(),
]


def _case(program, number, *args):
    """Every program indexes. Its number shows in the message of a failure."""
    return case(operator.getitem, number, *args).but(via=lambda _, *args: _run(program, *args))


def _run(program, *args):
    x = args[0][...]
    return program(x, *args[1:])


def cases():
    x, y = sample((3, 4)), sample((3, 4))
    mask = np.array([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0]], bool)
    for number, program in enumerate(MASKED):
        yield _case(program, number, x, y, mask)
    for number, program in enumerate(SLICED):
        yield _case(program, number, sample((5, 5)), sample(6), np.int64(2))
    for search in (np.nonzero, np.ndarray.nonzero, np.flatnonzero, np.argwhere):
        yield case(search, mask).but(via=lambda m, f=search: _last_found(f, m))


def _last_found(search, mask):
    found = mask.nonzero() if search is np.ndarray.nonzero else search(mask)
    return [part[-1] for part in found] if type(found) is tuple else found[-1]
