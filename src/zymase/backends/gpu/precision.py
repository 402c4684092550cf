"""Keeps a GPU from multiplying float32 in fewer bits, unless the user allows it."""

from zymase import hlo
from zymase.backends.target import WORKAROUNDS, Target
from zymase.errors import located
from zymase.hlo import Op, Value

_LEVELS = ("DEFAULT", "HIGH", "HIGHEST")


def check_precision(precision: object) -> None:
    if precision is not None and precision not in [level.lower() for level in _LEVELS]:
        message = (
            'precision must be "highest" or None (full float32 products), or "high" or "default" '
            f"(a GPU may use faster, coarser ones), not {precision!r}"
        )
        raise located(ValueError(message))


@WORKAROUNDS.on("dot_general", "dot", "convolution", platform="gpu")
def _set_precision(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if "algorithm" in op.attrs:  # It fixes the precision, and excludes a precision_config.
        return None
    own = [level for level in op.attrs.get("precision_config", ()) if level != "DEFAULT"]
    asked = [*own, target.precision.upper()] if target.precision else own or ["HIGHEST"]
    return hlo.copy(op, inputs, precision_config=[max(asked, key=_LEVELS.index)] * 2).results
