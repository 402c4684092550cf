"""Arrays of other libraries: how they are read, and how they get a `DeviceArray`."""

import sys
import traceback
from typing import Any

import numpy as np

from zymase import hlo, runtime, tracing
from zymase.errors import TraceError, UnsupportedError, located
from zymase.hlo import Array, DType
from zymase.objects import Kind, kind_of
from zymase.runtime import dlpack

_CONVERSIONS = (np.atleast_1d, np.atleast_2d, np.copy, np.ravel, np.squeeze)
_BY_NAME = {dtype.name: dtype for dtype in hlo.ELEMENT_NAMES}


def is_foreign(x: object) -> bool:
    return kind_of(x) is Kind.FOREIGN_ARRAY


def foreign_dtype(x: Any) -> DType:
    """NumPy's dtype for that of a PyTorch tensor or a JAX array."""
    name = str(x.dtype).removeprefix("torch.")
    if name not in _BY_NAME:
        advice = "Convert it to a bool, integer, float or complex dtype."
        raise located(UnsupportedError(f"an array of dtype {x.dtype} cannot compile. {advice}"))
    return _BY_NAME[name]


def plain_tensor(tensor: Any) -> Any:
    """A PyTorch tensor whose memory holds its values as they are."""
    if tensor.is_meta or tensor.is_nested or str(tensor.layout) != "torch.strided":
        message = "a sparse, nested or meta tensor has no dense values. Pass a dense tensor."
        raise located(UnsupportedError(message))
    return tensor.detach().resolve_conj().resolve_neg()


def foreign_contents(x: Any) -> Array:
    """The values on the host, in what may be the array's own memory."""
    if tracing.active_trace():
        message = "would be a constant that no later change reaches. Convert it before the call."
        raise located(TraceError(f"a {type(x).__name__} inside a compiled function {message}"))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        dtype, tensor = foreign_dtype(x), plain_tensor(x).cpu()
        if not _is_numpys(dtype):
            tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
        return np.from_dlpack(tensor).view(dtype)
    if type(x).__module__.startswith("jax"):  # NumPy's DLPack lacks bfloat16, and shardings.
        return np.asarray(x, foreign_dtype(x))
    is_on_host = tuple(x.__dlpack_device__()) == dlpack.HOST
    return np.from_dlpack(x) if is_on_host else np.from_dlpack(x, device="cpu")


def is_conversion_by_scipy(function: object) -> bool:
    """Whether SciPy is calling `function` to get an `ndarray`, which its C code insists on."""
    if function not in _CONVERSIONS:
        return False
    frames = traceback.walk_stack(sys._getframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return next((m for m in modules if not m.startswith("zymase.")), "").startswith("scipy.")


def capsule(array: Any, copy: bool | None = None, **request: Any) -> Any:
    """A `DeviceArray`'s memory if the consumer can be told that it is read-only, or else a copy.

    A GPU's is always copied, since a buffer that is lent out there cannot be updated in place.
    """
    is_on_host = (request.get("dl_device") or array.__dlpack_device__()) == dlpack.HOST
    numpy_exports = is_on_host and _is_numpys(array.dtype)
    can_share = numpy_exports and (request.get("max_version") or (0, 0))[0] >= 1
    on_one_device = isinstance(array.device, runtime.Device)
    is_in_place = on_one_device and array._spec.is_whole and array.device.platform == "cpu"
    if copy is False and not (can_share and is_in_place):
        raise BufferError("this DeviceArray can only be exported as a copy. Leave out copy=False.")
    if numpy_exports:
        contents = np.asarray(array) if can_share else np.array(array)
        return contents.__dlpack__(copy=copy, **request)
    private: Any = np.copy(array) if on_one_device else array._copied_to(runtime.find_device("cpu"))
    return dlpack.given_away(private._read()).__dlpack__(**request)


def _is_numpys(dtype: DType) -> bool:
    return issubclass(dtype.type, np.number | np.bool_)
