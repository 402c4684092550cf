"""Op attributes as plain Python values, to and from MLIR.

Names are the specification's. An attribute with no plain form stays an MLIR object, which
passes hand on unread.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo, stablehlo

from zymase.hlo.context import Context, current_context, read_type
from zymase.hlo.dims import is_variable
from zymase.hlo.types import BOOL, INDEX, Array, Shape, TensorType


class DotDims(NamedTuple):
    lhs_batching_dimensions: Shape
    rhs_batching_dimensions: Shape
    lhs_contracting_dimensions: Shape
    rhs_contracting_dimensions: Shape


class RaggedDotDims(NamedTuple):
    lhs_batching_dimensions: Shape
    rhs_batching_dimensions: Shape
    lhs_contracting_dimensions: Shape
    rhs_contracting_dimensions: Shape
    lhs_ragged_dimensions: Shape
    rhs_group_dimensions: Shape


class ConvDims(NamedTuple):
    input_batch_dimension: int
    input_feature_dimension: int
    input_spatial_dimensions: Shape
    kernel_input_feature_dimension: int
    kernel_output_feature_dimension: int
    kernel_spatial_dimensions: Shape
    output_batch_dimension: int
    output_feature_dimension: int
    output_spatial_dimensions: Shape

    @classmethod
    def channels_last(cls, spatial_rank: int) -> ConvDims:
        """Images as (batch, *space, feature) and kernels as (*window, in, out)."""
        n = spatial_rank
        space = tuple(range(1, n + 1))
        return cls(0, n + 1, space, n, n + 1, tuple(range(n)), 0, n + 1, space)


class GatherDims(NamedTuple):
    offset_dims: Shape
    collapsed_slice_dims: Shape
    operand_batching_dims: Shape
    start_indices_batching_dims: Shape
    start_index_map: Shape
    index_vector_dim: int


class ScatterDims(NamedTuple):
    update_window_dims: Shape
    inserted_window_dims: Shape
    input_batching_dims: Shape
    scatter_indices_batching_dims: Shape
    scatter_dims_to_operand_dims: Shape
    index_vector_dim: int


_RECORDS: dict[Any, Any] = {
    DotDims: stablehlo.DotDimensionNumbers,
    RaggedDotDims: chlo.RaggedDotDimensionNumbers,
    ConvDims: stablehlo.ConvDimensionNumbers,
    GatherDims: stablehlo.GatherDimensionNumbers,
    ScatterDims: stablehlo.ScatterDimensionNumbers,
}
_FIELD_IN_BINDINGS = {"scatter_dims_to_operand_dims": "scattered_dims_to_operand_dims"}
_ENUMS = {
    "comparison_direction": stablehlo.ComparisonDirectionAttr,
    "compare_type": stablehlo.ComparisonTypeAttr,
    "fft_type": stablehlo.FftTypeAttr,
    "transpose_a": stablehlo.TransposeAttr,
    "precision_config": stablehlo.PrecisionAttr,
    "rng_algorithm": stablehlo.RngAlgorithmAttr,
    "rng_distribution": stablehlo.RngDistributionAttr,
}
_LAYOUTS = ("operand_layouts", "result_layouts")
_INT32 = frozenset({"api_version", "version", "exponent_bits", "mantissa_bits"})


def encode(name: str, value: Any, context: Context, symbol: Callable[[Any], str]) -> ir.Attribute:
    """The MLIR form of an attribute. `symbol` names a function that the attribute refers to.

    A tuple becomes a dense array, a list an array of attributes, and a NumPy scalar a number
    of exactly its type.
    """
    mlir = context.ir
    if isinstance(value, ir.Attribute):
        return context.adopt(value)
    if type(value) in _RECORDS:
        return _RECORDS[type(value)].get(*value, mlir)
    if isinstance(value, np.ndarray):
        return _encode_array(value, context)
    if isinstance(value, tuple):
        if is_variable(itertools.chain(*value) if name == "padding" else value):
            return ir.StringAttr.get(repr(value), mlir)  # Padding replaces the op.
        if name == "padding":
            return _encode_array(np.array(value, INDEX).reshape(-1, 2), context)
        if name == "output_operand_aliases":
            return stablehlo.OutputOperandAlias.get(list(value[0]), value[1], [], mlir)
        if name in _LAYOUTS:
            axes = str(list(value)) if value else ""
            return ir.Attribute.parse(f"dense<{axes}> : tensor<{len(value)}xindex>", mlir)
        if name == "window_reversal":
            return ir.DenseBoolArrayAttr.get(list(value), mlir)
        return ir.DenseI64ArrayAttr.get(list(value), mlir)
    if isinstance(value, str):
        return _ENUMS.get(name, ir.StringAttr).get(value, mlir)
    if isinstance(value, bool):
        return ir.BoolAttr.get(value, mlir)
    if isinstance(value, int | float | np.number):
        number: Any = np.asarray(value, np.int32 if name in _INT32 else None)
        element = context.type(TensorType((), number.dtype)).element_type
        if number.dtype.kind == "f":
            return ir.FloatAttr.get(element, float(number), loc=context.unknown_location)
        return ir.IntegerAttr.get(element, int(number))
    if isinstance(value, list):
        return ir.ArrayAttr.get([encode(name, item, context, symbol) for item in value], mlir)
    if isinstance(value, dict):
        entries = {key: encode("", item, context, symbol) for key, item in value.items()}
        return ir.DictAttr.get(entries, mlir)
    return ir.FlatSymbolRefAttr.get(symbol(value), mlir)


def is_broadcast_scalar(array: Array) -> bool:
    """Whether `array` is one element in memory, as the value of a splat constant is."""
    return array.size == 1 or (array.size > 0 and not any(array.strides))


def _encode_array(array: Array, context: Context) -> ir.Attribute:
    tensor = context.type(TensorType(array.shape, array.dtype))
    # MLIR reads a buffer of one element as a splat.
    data = np.ascontiguousarray(array.flat[:1] if is_broadcast_scalar(array) else array.ravel())
    context.bytes_held += data.nbytes
    if array.dtype == BOOL:
        data = data.astype(np.uint8).view(BOOL)
    elif array.dtype.kind not in "iufc" or array.dtype.itemsize == 1:
        data = data.view(f"u{array.dtype.itemsize}")  # ml_dtypes has no buffer format.
    return ir.DenseElementsAttr.get(data, type=tensor, context=context.ir)


def decode(name: str, attribute: ir.Attribute, function: Callable[[str], Any]) -> Any:
    """The plain form of an attribute. `function` looks up a symbol."""
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.DenseIntElementsAttr) and name in _LAYOUTS:
        return tuple(map(int, re.findall(r"-?\d+", str(attribute).partition(":")[0])))
    if isinstance(attribute, ir.DenseElementsAttr):
        array = _decode_array(attribute)
        if array is None:
            return attribute
        return tuple(map(tuple, array.tolist())) if name == "padding" and array.ndim == 2 else array
    if isinstance(attribute, ir.BoolAttr):
        return attribute.value
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        return _decode_number(name, attribute)
    if isinstance(attribute, ir.StringAttr):
        try:
            return attribute.value_bytes.decode()
        except UnicodeDecodeError:
            return attribute
    if isinstance(attribute, ir.FlatSymbolRefAttr):
        return function(attribute.value) or attribute
    if isinstance(attribute, ir.ArrayAttr):
        return [decode(name, item, function) for item in attribute]
    if isinstance(attribute, ir.DictAttr):
        entries = entries_of(attribute, current_context())
        return {key: decode("", item, function) for key, item in entries.items()}
    if name in _ENUMS and _ENUMS[name].isinstance(attribute):
        return _ENUMS[name](attribute).value
    for record, binding in _RECORDS.items():
        if binding.isinstance(attribute):
            source = binding(attribute)
            fields = (getattr(source, _FIELD_IN_BINDINGS.get(f, f)) for f in record._fields)
            return record(*(f if isinstance(f, int) else tuple(f) for f in fields))
    return attribute


def _decode_number(name: str, attribute: ir.Attribute) -> Any:
    spelling = str(attribute.type)
    if spelling in ("i64", "f64") or (spelling == "i32" and name in _INT32):
        return attribute.value
    with attribute.context, ir.Location.unknown():
        scalar = read_type(ir.RankedTensorType.get((), attribute.type))
    plain = not scalar.opaque and np.issubdtype(scalar.dtype, np.number)
    return scalar.dtype.type(attribute.value) if plain else attribute


def _decode_array(attribute: ir.Attribute) -> Array | None:
    tensor = read_type(attribute.type)
    if tensor.opaque:
        return None
    if tensor.size == 0 or not issubclass(tensor.dtype.type, np.bool_ | np.integer | np.floating):
        return _decode_text(str(attribute), tensor)  # The bindings give no buffer for these.
    array = np.asarray(memoryview(attribute))
    data = np.array(array.flat[0] if attribute.is_splat else array).view(tensor.dtype)
    return np.broadcast_to(data, tensor.shape)


def entries_of(attributes: Any, context: Context) -> dict[str, ir.Attribute]:
    """The contents of an op's attributes, or of a dictionary attribute."""
    found = {}
    for index in range(len(attributes)):
        entry = attributes[index]
        try:
            # By name: on jaxlib 0.10.2, `NamedAttribute.attr` aborts where this raises.
            found[entry.name] = attributes[entry.name]
        except TypeError:  # The bindings can make a complex constant, but cannot hand one back.
            text = str(entry)[:-1]
            tensor = read_type(ir.Type.parse(text.rpartition(" : ")[2], context.ir))
            found[entry.name] = _encode_array(_decode_text(text, tensor), context)
    return found


def _decode_text(text: str, tensor: TensorType) -> Array:
    if tensor.size == 0:
        return np.empty(tensor.shape, tensor.dtype)
    body = text[text.index("<") + 1 : text.rindex("> :")]
    if body.startswith('"0x'):
        data = np.frombuffer(bytes.fromhex(body[3:-1]), tensor.dtype)
    else:
        part = np.dtype(f"f{tensor.dtype.itemsize // 2}") if tensor.dtype.kind == "c" else None
        part = part or tensor.dtype
        words = body.translate(str.maketrans("[](),", "     ")).split()
        bits = f"u{part.itemsize}"
        parts = [
            np.array(int(word, 16), bits).view(part) if "x" in word else np.array(float(word), part)
            for word in words
        ]
        data = np.array(parts, part).view(tensor.dtype)
    return np.broadcast_to(data.reshape(tensor.shape if data.size > 1 else ()), tensor.shape)


def window_defaults(op_name: str, attrs: dict[str, Any], rank: int) -> dict[str, Any]:
    """The values that the specification gives to a window op's omitted attributes."""
    if op_name == "convolution":
        rank -= 2
        return {
            **dict.fromkeys(("window_strides", "lhs_dilation", "rhs_dilation"), (1,) * rank),
            "padding": ((0, 0),) * rank,
            "window_reversal": (False,) * rank,
            **attrs,
        }
    ones = ["window_strides", "window_dimensions"]
    if op_name == "reduce_window":
        ones += ["base_dilations", "window_dilations"]
    return {**dict.fromkeys(ones, (1,) * rank), "padding": ((0, 0),) * rank, **attrs}
