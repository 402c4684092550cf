"""`np.fft`."""

import itertools

import numpy as np
import scipy.fft
from numpy import fft

from support.numpy_cases import case, sample
from zymase.scipy_ops.functions import FOURIER

ONE_AXIS = (fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft)
TWO_AXES = (fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2)
ALL_AXES = (fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn)


def _input(function, shape):
    return sample(shape, "f8" if function.__name__.startswith(("r", "ih")) else "c16")


def cases():
    yield from (c.but(slow=True, grad=False) for c in _of_scipy())
    for function in ONE_AXIS:
        yield case(function, _input(function, (3, 2)), 5, 0, "ortho")
    for function in (*TWO_AXES, *ALL_AXES):
        yield case(function, _input(function, (2, 3, 4)))
    for function in (fft.fftshift, fft.ifftshift):
        yield from (case(function, sample((3, 4)), axes) for axes in (None, -2, (0, 1)))
    yield from (case(function, 7, sample((), low=1)) for function in (fft.fftfreq, fft.rfftfreq))
    yield from (c.but(slow=True, grad=False) for c in _variations())


def _variations():
    for function in (*ONE_AXIS, *TWO_AXES, *ALL_AXES):
        yield from (case(function, sample((3, 4), dtype)) for dtype in ("?", "i1", "f4", "c8"))
        yield case(function, sample((3, 4), "f2")).but(ulps=2**14)  # NumPy scales in float16.
        yield case(function, _input(function, (0, 2, 3)))
    for function, n in itertools.product(ONE_AXIS, (1, 2, 8)):
        yield case(function, _input(function, 5), n, norm="forward")
    for function in ALL_AXES:
        yield case(function, _input(function, (3, 4, 2)), (5, -1), (2, 0), "forward")
        yield case(function, _input(function, (2, 3, 2, 3)), norm="ortho")
        yield case(function, _input(function, (3, 4)), (2, 5, 3), (0, 1, 0))
    yield case(fft.fftn, sample(3), axes=())
    yield case(fft.fft, sample(4), out=np.zeros(4, "c8"))
    yield case(fft.irfft, sample(3, "c16"), out=np.zeros(4))
    yield case(fft.ihfft, sample(4), out=np.zeros(3, complex))


def _of_scipy():
    for function in (getattr(scipy.fft, name) for name in (*FOURIER, "fftshift", "ifftshift")):
        yield case(function, _input(function, (3, 4)))
    yield case(scipy.fft.rfft, sample((3, 4), "i1"), 5, 0, "ortho", workers=2)
    yield case(scipy.fft.irfft2, sample((3, 4), "c8"), s=(2, 5))
