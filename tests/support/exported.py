"""The function behind the stored artifacts. It has one of each thing that a module may hold.

`python -m support.exported`, run in tests/, stores the artifact of the installed jaxlib.
"""

from pathlib import Path

import jaxlib
import numpy as np
import scipy.special

import zymase as zy

ARTIFACTS = Path(__file__).parents[1] / "jitting" / "export" / "artifacts"
ARGUMENTS = (
    np.array([[2.0, 0.3, -0.4], [0.1, 1.5, 0.2], [-0.6, 0.5, 3.0]]),
    np.array([0.7, -1.1, 0.4]),
)

steep = zy.custom_jvp(lambda x: x * 1)
steep.defjvp(lambda primals, tangents: (steep(*primals), 5 * tangents[0]))
clipped = zy.custom_vjp(lambda x: x * 1)
clipped.defvjp(lambda x: (x, x), lambda x, cotangent: (cotangent * np.minimum(x, 0.5),))


def smooth(a, x):
    y = np.linalg.solve(a, x) + np.linalg.eigvalsh(a @ a.T) + np.linalg.svd(a, compute_uv=False)
    y[1:] += np.cumsum(scipy.special.erf(x))[:-1] * np.sort(x)[[2, 0]]
    while np.sum(y**2) > 4:
        y = 0.7 * y + 0.1 * np.sin(y)
    image = zy.nn.conv(a.reshape(1, 3, 3, 1), a[:2, :2].reshape(2, 2, 1, 1), padding="same")
    return y * zy.nn.max_pool(image, 2).sum() + np.abs(np.fft.fft(x))


def with_rules(x):
    return np.sum(zy.checkpoint(steep)(x) + clipped(x) + zy.stop_gradient(x) ** 2)


def model(a, x):
    return smooth(a, x), with_rules(x)


if __name__ == "__main__":
    zy.jit(model).lower(*ARGUMENTS).save(ARTIFACTS / f"format-1-jaxlib-{jaxlib.__version__}.mlirbc")
