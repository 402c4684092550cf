"""Functions written in JAX, each with the shapes of its arguments, to export as StableHLO."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax

V, M, SQUARE, IMAGE = (5,), (3, 4), (3, 3), (2, 6, 6, 2)
PICKS = np.array([3, 0, 3, 1])
NHWC = ("NHWC", "HWIO", "NHWC")


def positive(x):
    return x * x + 0.5


def definite(a):
    return a @ a.mT + jnp.eye(a.shape[-1])


def regular(a):
    return a + 4 * jnp.eye(a.shape[-1])


def conv(x, w, strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=NHWC, **options)


def pool(x, init, combine, **options):
    return lax.reduce_window(x, init, combine, (1, 2, 2, 1), (1, 2, 2, 1), "VALID", **options)


def cnn(x, first, second, dense):
    x = pool(jax.nn.relu(conv(x, first)), -np.inf, lax.max)
    x = jnp.tanh(conv(jax.nn.standardize(x, (0, 1, 2)), second, padding="VALID"))
    return -jax.nn.log_softmax(x.reshape(2, -1) @ dense)[np.arange(2), np.array([1, 2])].mean()


def transformer_block(x, qkv, up, down):
    q, k, v = jnp.einsum("td,cdhk->cthk", jax.nn.standardize(x), qkv)
    x = x + jax.vmap(attention, 1, 1)(q, k, v).reshape(x.shape)
    return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down


def attention(q, k, v):
    scores = jnp.where(np.tri(len(q), dtype=bool), q @ k.T / 2, -jnp.inf)
    return jax.nn.softmax(scores) @ v


def lstm(xs, w):
    def cell(state, x):
        i, f, o, g = jnp.split(jnp.concatenate([x, state[0]]) @ w, 4)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(cell, (jnp.zeros(2), jnp.zeros(2)), xs)[1]


def newton_root(a):
    a = positive(a)
    return lax.while_loop(lambda y: jnp.abs(y * y - a).max() > 1e-3, lambda y: (y + a / y) / 2, a)


def gaussian_process(x, y):
    factor = jnp.linalg.cholesky(jnp.exp(-((x[:, None] - x) ** 2)) + jnp.eye(len(x)))
    return y @ jsp.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()


def eigenprojection(a):
    w, v = jnp.linalg.eigh(definite(a))
    return (v * jnp.log(w)) @ v.T


def polar_factor(a):
    u, _, vh = jnp.linalg.svd(a, full_matrices=False)
    return u @ vh


def log_max_window(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), [(1, 1)], window_dilation=(2,))


def largest_with_payload(x, y):
    def keep(a, b):
        return tuple(jnp.where(a[0] > b[0], p, q) for p, q in zip(a, b, strict=True))

    return lax.reduce((x, y), (-np.inf, 0.0), keep, (1,))


FUNCTIONS = {
    # Networks
    "cnn": (cnn, IMAGE, (3, 3, 2, 3), (2, 2, 3, 2), (8, 3)),
    "transformer block": (transformer_block, M, (3, 4, 2, 2), (4, 6), (6, 4)),
    "attention": (attention, M, M, M),
    "lstm": (lstm, M, (6, 8)),
    "activations": (
        lambda x: jax.nn.elu(x) + jax.nn.silu(x) + jax.nn.softplus(x) + jax.nn.mish(x),
        M,
    ),
    "kinked activations": (
        lambda x: jax.nn.relu6(x) + jax.nn.hard_tanh(x) + jax.nn.leaky_relu(x),
        M,
    ),
    "exact gelu": (lambda x: jax.nn.gelu(x, approximate=False), M),
    "embedding": (lambda table, w: table[PICKS] @ w, (5, 3), M),
    "dropout": (lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape), M),
    "rematerialised": (jax.checkpoint(lambda x: jnp.sin(jnp.sin(x))), V),
    "a gradient": (jax.grad(lambda x, w: jnp.tanh(x @ w).prod()), M, (4, 2)),
    "pooling's gradient": (jax.grad(lambda x: (pool(x, -np.inf, lax.max) ** 3).sum()), IMAGE),
    # Convolutions and windows
    "strided convolution": (lambda x, w: conv(x, w, (2, 3)), IMAGE, (3, 2, 2, 3)),
    "dilated convolution": (lambda x, w: conv(x, w, rhs_dilation=(2, 1)), IMAGE, (2, 2, 2, 1)),
    "depthwise convolution": (lambda x, w: conv(x, w, feature_group_count=2), IMAGE, (3, 3, 1, 4)),
    "batch groups": (lambda x, w: conv(x, w, batch_group_count=2), IMAGE, (2, 2, 2, 4)),
    "transposed convolution": (
        lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"),
        IMAGE,
        (3, 3, 2, 1),
    ),
    "convolve": (jnp.convolve, V, (3,)),
    "convolve2d": (jsp.signal.convolve2d, M, (2, 2)),
    "average pool": (lambda x: pool(x, 0.0, lax.add) / 4, IMAGE),
    "max pool": (lambda x: pool(x, -np.inf, lax.max), IMAGE),
    "min pool": (lambda x: pool(x, np.inf, lax.min), IMAGE),
    "product pool": (lambda x: pool(x, 1.0, lax.mul), IMAGE),
    "dilated max window": (log_max_window, V),
    "resize": (lambda x: jax.image.resize(x, (5, 6), "cubic"), M),
    # Cumulative ops and reductions
    "cumsum": (lambda x: jnp.cumsum(x, 1) ** 2, M),
    "cumprod": (lambda x: jnp.cumprod(x, 0), M),
    "cummax": (lax.cummax, V),
    "reverse cummin": (lambda x: lax.cummin(x, 1, reverse=True), M),
    "cumlogsumexp": (lax.cumlogsumexp, V),
    "associative scan": (lambda a: lax.associative_scan(jnp.matmul, a), (4, 2, 2)),
    "prod": (lambda x: x.prod(1), M),
    "peak to peak": (lambda x: jnp.ptp(x, 0), M),
    "moments": (lambda x: x.std(0, ddof=1) * x.mean(), M),
    "logsumexp": (lambda x, b: jsp.special.logsumexp(x, 1, positive(b)), M, M),
    "norms": (lambda x: jnp.linalg.norm(x) + jnp.linalg.norm(x, 1) + jnp.linalg.norm(x[0], 3), M),
    "variadic reduce": (largest_with_payload, M, M),
    "nanmean": (lambda x: jnp.nanmean(jnp.where(x > 1, jnp.nan, x)), M),
    "corrcoef": (jnp.corrcoef, M),
    "trapezoid": (jnp.trapezoid, V, V),
    # Indexing
    "scatter add": (lambda x, u: x.at[PICKS].add(u * u), V, (4,)),
    "scatter multiply": (lambda x, u: x.at[PICKS].multiply(u), V, (4,)),
    "scatter min": (lambda x, u: x.at[PICKS].min(u), V, (4,)),
    "scatter max": (lambda x, u: x.at[:, PICKS].max(u), M, M),
    "scatter set": (lambda x, u: x.at[PICKS].set(u) * x, V, (4,)),
    "scatter out of range": (lambda x, u: x.at[PICKS * 2].add(u, mode="drop"), V, (4,)),
    "scatter apply": (lambda x: x.at[PICKS].apply(jnp.sin), V),
    "batched scatter": (jax.vmap(lambda x: x.at[x.argmax()].set(x.sum())), M),
    "segment sum": (lambda x: jax.ops.segment_sum(x, PICKS, 4), (4, 2)),
    "bincount": (lambda w: jnp.bincount(PICKS, w, length=5), (4,)),
    "take along axis": (lambda x, y: jnp.take_along_axis(x, y.argsort(1), 1), M, M),
    "take with fill": (lambda x: jnp.take(x, PICKS * 2, fill_value=1.0), V),
    "dynamic slice": (lambda x: lax.dynamic_slice(x, (x.argmax(),), (2,)), V),
    "dynamic update": (lambda x, u: lax.dynamic_update_slice(x, u, (x.argmin(),)), V, (2,)),
    "interp": (lambda x, y: jnp.interp(x, np.linspace(-2, 2, 5), y), M, V),
    "map coordinates": (
        lambda x, c: jsp.ndimage.map_coordinates(x, list(positive(c)), 1),
        M,
        (2, 3),
    ),
    "sort": (lambda x: jnp.sort(x, 0) ** 2, M),
    "sort by key": (lambda k, v: lax.sort_key_val(k, v), V, V),
    "top k": (lambda x: lax.top_k(x, 2)[0], M),
    "quantile": (lambda x: jnp.quantile(x, 0.3, 1) + jnp.median(x), M),
    # Shapes and products
    "pad": (lambda x, fill: lax.pad(x, fill, [(1, -1, 1), (-1, 2, 0)]), M, ()),
    "reflect and roll": (lambda x: jnp.roll(jnp.pad(x, 2, "reflect"), 2, 1)[::-2], M),
    "tile and repeat": (lambda x: jnp.tile(x, 2) * jnp.repeat(x, 2), V),
    "triangles": (lambda a: jnp.tril(a) @ jnp.diag(jnp.diagonal(a)) * jnp.trace(a), SQUARE),
    "einsum": (lambda a, b, c: jnp.einsum("ij,bjk,ki->b", a, b, c), M, (2, 4, 3), SQUARE),
    "kron": (jnp.kron, (2, 2), M),
    "cross": (jnp.cross, SQUARE, SQUARE),
    "vandermonde": (lambda x, p: jnp.vander(x, 3) @ p + jnp.polyval(p, x), V, (3,)),
    "ragged dot": (lambda x, w: lax.ragged_dot(x, w, np.array([1, 2], "int32")), M, (2, 4, 2)),
    "finite differences": (lambda x: jnp.gradient(x) * jnp.diff(x, prepend=0.0), V),
    # Elementwise and special functions
    "trigonometry": (lambda x, y: jnp.tan(x / 2) + jnp.arctan2(x, y) + jnp.sinc(x), V, V),
    "inverse trigonometry": (lambda x: jnp.arcsin(x / 4) * jnp.arccos(x / 5) + jnp.arctan(x), V),
    "hyperbolic": (lambda x: jnp.sinh(x) * jnp.cosh(x) + jnp.arcsinh(x) + jnp.arctanh(x / 4), V),
    "logarithms": (
        lambda x: jnp.log2(positive(x)) + jnp.exp2(x) + jnp.log1p(x * x) * jnp.expm1(x),
        V,
    ),
    "powers": (lambda x, y: positive(x) ** y + jnp.cbrt(x) + lax.rsqrt(positive(y)), V, V),
    "rounding": (lambda x, y: x % positive(y) + jnp.floor(x) * jnp.clip(y, -0.5, x), V, V),
    "hypot and logaddexp": (lambda x, y: jnp.hypot(x, y) * jnp.logaddexp(x, y), V, V),
    "error functions": (
        lambda x: jsp.special.erfinv(jsp.special.erf(x) / 2) + jsp.special.erfc(x),
        V,
    ),
    "gamma functions": (
        lambda x: jsp.special.gammaln(positive(x)) * jsp.special.digamma(positive(x)),
        V,
    ),
    "polygamma": (
        lambda x: jsp.special.polygamma(1, positive(x)) + jsp.special.zeta(3.0, positive(x)),
        V,
    ),
    "betaln": (lambda x, y: jsp.special.betaln(positive(x), positive(y)), V, V),
    "incomplete gamma": (lambda x: jsp.special.gammainc(2.0, positive(x)), V),
    "bessel": (lambda x: jsp.special.i0e(x) + jsp.special.i1(x), V),
    "normal quantile": (
        lambda x: jsp.special.ndtri(jax.nn.sigmoid(x)) + jsp.special.log_ndtr(x),
        V,
    ),
    "entropy": (
        lambda x, y: jsp.special.xlogy(x, positive(y)) + jsp.special.entr(positive(x)),
        V,
        V,
    ),
    "student t": (lambda x, n: jsp.stats.t.logpdf(x, positive(n)), V, V),
    # Complex numbers and Fourier transforms
    "complex": (
        lambda x, y: jnp.angle(jnp.exp(x + 1j * y) + 9) * jnp.abs(jnp.sqrt(x + 1j * y)),
        V,
        V,
    ),
    "fft": (lambda x: jnp.fft.ifft(jnp.fft.fft(x) ** 2), V),
    "rfft2": (lambda x: jnp.abs(jnp.fft.rfft2(x)), M),
    "irfft": (lambda x, y: jnp.fft.irfft(x + 1j * y, 9), V, V),
    "fftconvolve": (jsp.signal.fftconvolve, V, (3,)),
    "dct": (jsp.fft.dct, M),
    # LAPACK
    "solve": (lambda a, b: jnp.linalg.solve(regular(a), b), SQUARE, M),
    "batched inverse": (lambda a: jnp.linalg.inv(regular(a)), (2, 3, 3)),
    "det": (jnp.linalg.det, (4, 4)),
    "slogdet": (lambda a: jnp.linalg.slogdet(a)[1], (4, 4)),
    "lu": (jsp.linalg.lu, M),
    "cholesky": (lambda a: jnp.linalg.cholesky(definite(a)), (2, 3, 3)),
    "solve triangular": (lambda a, b: jsp.linalg.solve_triangular(regular(a), b, "T"), SQUARE, M),
    "qr": (jnp.linalg.qr, (4, 3)),
    "eigh": (eigenprojection, SQUARE),
    "eigvalsh": (lambda a: jnp.linalg.eigvalsh(a + a.T), SQUARE),
    "eigvals": (lambda a: (jnp.linalg.eigvals(a) ** 3).sum().real, SQUARE),
    "singular values": (jnp.linalg.svdvals, M),
    "svd": (polar_factor, M),
    "pinv": (jnp.linalg.pinv, M),
    "lstsq": (lambda a, b: jnp.linalg.lstsq(a, b)[0], (5, 3), V),
    "complex solve": (lambda a, b: jnp.linalg.solve(regular(a + 1j * b), b), SQUARE, SQUARE),
    "expm": (jsp.linalg.expm, SQUARE),
    "gaussian process": (gaussian_process, V, V),
    "multivariate normal": (
        lambda x, a: jsp.stats.multivariate_normal.logpdf(x, 0 * x, definite(a)),
        (3,),
        SQUARE,
    ),
    # Control flow
    "cond": (lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.exp, x), V),
    "switch": (lambda x: lax.switch(x.argmax() % 3, [jnp.sin, jnp.square, jnp.cumsum], x), V),
    "batched cond": (jax.vmap(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.square, x)), V),
    "while": (newton_root, V),
    "batched while": (jax.vmap(newton_root), V),
    "fori": (lambda x: lax.fori_loop(1, 5, lambda i, y: y.at[i].add(jnp.sin(y[i - 1])), x), V),
    "reverse scan": (lambda x: lax.scan(lambda c, e: (c * e + 1, c), 1.0, x, reverse=True), V),
    "nested loops": (
        lambda x: lax.map(lambda row: lax.fori_loop(0, 3, lambda _, y: jnp.cos(y) * row, row), x),
        M,
    ),
    "conjugate gradients": (
        lambda a, b: jsp.sparse.linalg.cg(definite(a), b, maxiter=2)[0],
        SQUARE,
        (3,),
    ),
}


def text_of(name):
    function, *shapes = FUNCTIONS[name]
    with jax.enable_x64():
        return jax.jit(function, keep_unused=True).lower(*map(np.zeros, shapes)).as_text()


def exported(name):
    """The function as StableHLO text, arguments for it, and the results that JAX gives."""
    function, *shapes = FUNCTIONS[name]
    rng = np.random.default_rng(0)
    args = [rng.uniform(-1.5, 1.5, shape) for shape in shapes]
    with jax.enable_x64():
        results = [np.asarray(y) for y in jax.tree.leaves(jax.jit(function)(*args))]
    return text_of(name), args, results
