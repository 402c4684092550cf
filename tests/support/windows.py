"""Convolution and pooling as direct NumPy loops."""

import numpy as np
from hypothesis import strategies as st

from zymase.backends.geometry import FIXED, Slide


def read_by_taps(shape, window):
    """For each tap, the flat index that every window reads there, or -1 outside the array."""
    places = []
    for length, (size, stride, (low, high), base_dilation, dilation) in zip(
        shape, window, strict=True
    ):
        end = (length - 1) * base_dilation + 1 + high - (size - 1) * dilation
        dilated = np.arange(-low, end, stride) + dilation * np.arange(size)[:, None]
        inside = (
            (dilated % base_dilation == 0) & (dilated >= 0) & (dilated < length * base_dilation)
        )
        places.append(np.where(inside, dilated // base_dilation, -1))
    flat = np.pad(np.arange(np.prod(shape)).reshape(shape), (0, 1), constant_values=-1)
    for position in np.ndindex(*(slide.size for slide in window)):
        yield position, flat[np.ix_(*(axis[i] for axis, i in zip(places, position, strict=True)))]


def convolve(images, kernel, window, feature_groups=1, batch_groups=1):
    """Channels last. `window` holds a Slide for each spatial axis."""
    if (groups := feature_groups * batch_groups) > 1:
        parts = np.split(images, groups, -1 if feature_groups > 1 else 0)
        pairs = zip(parts, np.split(kernel, groups, -1), strict=True)
        return np.concatenate([convolve(x, w, window) for x, w in pairs], -1)
    elements = np.append(images, images.dtype.type(0))
    with np.errstate(invalid="ignore"):
        return sum(
            (elements[read][..., None] * kernel[position[1:-1]]).sum(-2)
            for position, read in read_by_taps(images.shape, (FIXED, *window, FIXED))
        )


def pool(x, window, combine, fill):
    elements = np.append(x, x.dtype.type(fill))
    taps = [elements[read] for _, read in read_by_taps(x.shape, window)]
    return combine.reduce(taps, dtype=x.dtype, initial=fill)


def select_and_scatter(x, source, window, keeps):
    winners = np.full(source.shape, -1)
    for _, read in read_by_taps(x.shape, window):
        wins = (read >= 0) & ((winners < 0) | ~keeps(x.ravel()[winners], x.ravel()[read]))
        winners = np.where(wins, read, winners)
    result = np.zeros(x.size + 1, source.dtype)
    np.add.at(result, winners, source)
    return result[:-1].reshape(x.shape)


@st.composite
def axes(draw, max_size=3, dilated=True):
    """A length, and a slide that fits into it at least once."""
    dilations = st.sampled_from([1, 1, 2, 3] if dilated else [1])
    slide = Slide(
        draw(st.integers(1, max_size)),
        draw(st.integers(1, 3)),
        (draw(st.integers(-1, 3)), draw(st.integers(-1, 3))),
        draw(dilations),
        draw(dilations),
    )
    shortest = next(n for n in range(2, 1000) if slide.windows_in(n))
    return shortest + draw(st.integers(0, 5)), slide
