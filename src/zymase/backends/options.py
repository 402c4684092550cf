"""The options that XLA compiles a module with."""

from typing import Any

from zymase.analysis.constants import constant_values
from zymase.backends.cpu.costs import gains_from_threads
from zymase.backends.target import Target
from zymase.hlo import Function, Op, combiner_of
from zymase.hlo.abi import BACKEND_SWITCH

_ROUNDED_CORRECTLY = ("-nvptx-prec-divf32=2", "-nvvm-reflect-add=__CUDA_PREC_SQRT=1")
"""Without them, a GPU's float32 quotients and square roots are up to two ulps off."""
_MAX_FOLDED_SIZE = 1 << 14


def compiler_options(function: Function, target: Target) -> dict[str, Any]:
    """XLA's options for a lowered function."""
    options: dict[str, Any] = {
        "xla_allow_excess_precision": False  # Round float16 after each op, as NumPy does.
    }
    if target.platform == "cpu" and (kernels := _ynnpack_kernels(function, target)):
        names = (f"LIBRARY_FUSION_TYPE_{kernel}" for kernel in kernels)
        options["xla_cpu_experimental_ynn_fusion_type"] = ",".join(names)
    skipped = []
    if target.platform == "gpu":
        options[BACKEND_SWITCH] = _ROUNDED_CORRECTLY
        skipped.append("remove-no-op-reduce-precision-algebraic-simplifier")  # See arithmetic.py.
    if target.is_one_cpu and not gains_from_threads(function.body):
        skipped.append("cpu-parallel-task-assigner")
    if any(value.op and _folds_badly(value.op) for value in constant_values(function.body)):
        skipped.append("constant_folding")
    if skipped:
        options["xla_disable_hlo_passes"] = ",".join(skipped)
    return options


def _ynnpack_kernels(function: Function, target: Target) -> list[str] | None:
    """The kinds of op that XLA may hand to YNNPACK, or None to leave the choice to XLA."""
    convolved = {op.result.dtype.name for op in function.body.walk() if op.name == "convolution"}
    # Eigen's convolution is the faster one, but for float64 XLA has only a plain loop besides.
    convolution = ["INDIVIDUAL_CONVOLUTION"] if "float64" in convolved else []
    # Before jaxlib 0.12.1, YNNPACK's others drop NaN from max and min, give wrong sums, and crash.
    if target.jaxlib_version < (0, 12, 1):
        return ["INDIVIDUAL_DOT", *convolution]
    return ["INDIVIDUAL_DOT", "REDUCE"] if convolved and not convolution else None


def _folds_badly(op: Op) -> bool:
    """XLA's interpreter takes seconds for a large array, and visits a window in another order."""
    if op.kind == "reduce_window" and combiner_of(op.regions[0]) is None:
        return True
    stays = op.kind in ("constant", "iota", "broadcast_in_dim")
    return not stays and max(x.size for x in (*op.operands, *op.results)) > _MAX_FOLDED_SIZE
