"""Checks of values, for code of ours that runs on traced, device and plain arrays alike."""

import numpy as np

from zymase import hlo, tracing
from zymase.errors import located, user_line
from zymase.tracing.arrays.annotations import Operand


def refuse(failed: Operand, error: type[Exception], message: str, *details: Operand) -> None:
    """Raise if any of `failed` is true: now if that is known, else when the compiled code runs.

    The details have the shape of `failed`. Their first failing elements fill in the message.
    """

    def make(*numbers: object) -> Exception:
        return error(message.format(*numbers))

    if tracing.is_unknown(failed):
        with hlo.at_line(user_line()):
            tracing.check(tracing.value_of(failed), make, *map(tracing.value_of, details))
    elif (found := np.asarray(tracing.static(failed))).any():
        raise located(make(*(np.asarray(tracing.static(x))[found][0] for x in details)))
