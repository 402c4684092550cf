"""Python's numbers and the random generators of NumPy and Python, as JSON."""

import copy
import random
from typing import Any

import numpy as np

from zymase.objects import PYTHON_NUMBERS, generator_state, set_generator_state

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def as_json(x: object) -> Any:
    if type(x) in GENERATORS:
        return {type(x).__name__: as_json(generator_state(x))}
    if isinstance(x, dict):
        return {key: as_json(value) for key, value in x.items()}
    if type(x) is complex:
        return {"complex": [x.real, x.imag]}
    return x.tolist() if isinstance(x, np.ndarray) else x


def from_json(stored: Any, like: object = None) -> Any:
    """A number, or a state that the generator `like` accepts. None if it is neither."""
    try:
        if type(like) in GENERATORS:
            state = stored[type(like).__name__]
            if type(like) is random.Random:
                state = (state[0], tuple(state[1]), state[2])
            _check_position(state)
            set_generator_state(copy.deepcopy(like), state)
            return state
        return stored if type(stored) in PYTHON_NUMBERS else complex(*stored["complex"])
    except (TypeError, ValueError, LookupError, OverflowError):
        return None


def _check_position(state: object) -> None:
    """NumPy takes these indices unchecked, and would read outside its buffers."""
    if isinstance(state, dict):
        position = dict(state["state"]).get("pos", 0)
        if not 0 <= position <= 624 or not 0 <= state.get("buffer_pos", 0) <= 4:
            raise ValueError
