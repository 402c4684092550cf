"""Moves arrays between the host and a device."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxlib import _jax

from zymase.hlo import Array, DType, Shape, TensorType
from zymase.hlo.abi import ALIGNMENT
from zymase.runtime import process
from zymase.runtime.device import Device, device_failure
from zymase.runtime.mesh import Place, local_parts

DeviceBuffer: TypeAlias = Any
"""Immutable memory on a device, or on those of a mesh. Only this package looks inside.

The results of a kernel that Python calls directly are NumPy arrays instead.
"""

_FRESH_PAGES = 1 << 22
"""From so many bytes on, a copy may spend most of its time on page faults."""
_WORTH_SHARING = 1 << 15
"""Fewer bytes are copied in less time than it takes to share them."""
_ZERO_COPY = _jax.HostBufferSemantics.ZERO_COPY


@functools.lru_cache(maxsize=4096)
def abstract_array(shape: Shape, dtype: DType) -> Any:
    return jax.core.ShapedArray(shape, dtype)


@process.guarded
def upload(array: Array, place: Place) -> DeviceBuffer:
    """A copy of `array` at `place`."""
    if not array.dtype.isnative:  # PJRT would read the bytes as they lie.
        array = array.astype(array.dtype.newbyteorder("="))
    return uploader(TensorType(array.shape, array.dtype), place)(array)


@functools.lru_cache(maxsize=4096)
def uploader(tensor: TensorType, place: Place) -> Callable[[Array], DeviceBuffer]:
    """`upload` for arrays that the caller knows to have exactly this type."""
    aval, spread = abstract_array(tensor.shape, tensor.dtype), place._sharding
    if isinstance(place, Device):
        return _putter(aval, place._handle)
    parts = local_parts(spread, tensor.shape)
    piece = abstract_array(spread.shard_shape(tensor.shape), tensor.dtype)
    # One device at a time: jaxlib fails on a batch in which some parts are the same.
    puts: list[tuple[Any, Any]] = [
        (_putter(piece, handle), (*part, ...)) for handle, part in parts.items()
    ]
    return lambda array: _jax.ArrayImpl(
        aval, spread, [put(array[part]) for put, part in puts], committed=True
    )


def _putter(aval: Any, handle: Any, force_copy: bool = True) -> Callable[[Array], DeviceBuffer]:
    """Without `force_copy`, PJRT shares aligned memory or copies it late, and sees later writes."""
    where, committed, enable_x64 = _jax.SingleDeviceSharding(handle), True, True

    def put(array: Array) -> DeviceBuffer:
        try:
            return _jax.batched_device_put(
                aval, where, [array], [handle], committed, force_copy, _ZERO_COPY, enable_x64
            )
        except _jax.JaxRuntimeError as error:
            raise device_failure(error) from None

    return put


def shared(array: Array, device: Device) -> DeviceBuffer:
    """A buffer that is the memory of an aligned array, on a CPU."""
    return _putter(abstract_array(array.shape, array.dtype), device._handle, False)(array)


def lender(tensor: TensorType, place: Place) -> Callable[[Array], DeviceBuffer] | None:
    """Like `uploader`, but the buffer may be the array's own memory. None if that gains nothing.

    The caller must not donate the buffer, and must wait for the program that reads it.
    """
    is_small = tensor.nbytes < _WORTH_SHARING
    if is_small or not isinstance(place, Device) or place.platform != "cpu":
        return None
    aval = abstract_array(tensor.shape, tensor.dtype)
    copy, share = _putter(aval, place._handle), _putter(aval, place._handle, force_copy=False)

    def lend(array: Array) -> DeviceBuffer:
        is_usable = array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0
        if is_usable or array.nbytes >= _FRESH_PAGES:
            return share(array if is_usable else _aligned_copy(array))
        return copy(array)

    return lend


class _Memory:
    """Shows NumPy the memory at an address, and keeps alive the array that owns it."""

    def __init__(self, owner: Array, data: tuple[int, bool], **layout: Shape) -> None:
        self._owner = owner
        interface = {"version": 3, "data": data, "typestr": f"|V{owner.itemsize}"}
        self.__array_interface__ = interface | layout


class ResultMemory(_Memory):
    """Owns the memory of a result that became a NumPy array. No other result shares it."""


def address_of(array: Array, device: Device) -> DeviceBuffer:
    """For a program that reads the array where it lies. The caller must keep it, and wait."""
    return _uploaded_address(array.ctypes.data, device)


@functools.lru_cache(maxsize=256)
def _uploaded_address(address: int, device: Device) -> DeviceBuffer:
    return upload(np.array(address, np.uint64), device)


def _aligned_copy(array: Array) -> Array:
    """NumPy asks for huge pages, so it fills them faster than PJRT does."""
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def snapshot(buffer: DeviceBuffer) -> Array:
    """The contents, read-only. On one CPU device this is the buffer's own memory.

    While the array lives, PJRT gives a program that would take over the memory a copy instead.
    """
    array = buffer.view() if type(buffer) is np.ndarray else _contents(buffer)
    array.setflags(write=False)
    return array


def download(buffer: DeviceBuffer) -> Array:
    """The contents as a writable array, which may take over the memory: the buffer is spent."""
    if type(buffer) is np.ndarray:
        return buffer
    contents = _contents(buffer)
    if contents.nbytes < _WORTH_SHARING:
        return contents.copy()
    data = contents.ctypes.data, False
    memory = ResultMemory(contents, data, shape=contents.shape, strides=contents.strides)
    return np.asarray(memory).view(contents.dtype)


def downloader(tensor: TensorType, place: Place) -> Callable[[DeviceBuffer], Array]:
    """`download`, for buffers of this type. Python's buffer protocol is quickest for small ones."""
    shape, dtype, _ = tensor
    is_numpys = issubclass(dtype.type, np.number | np.bool_)
    is_small = 0 < tensor.nbytes < _WORTH_SHARING
    if not (is_numpys and is_small and isinstance(place, Device) and place.platform == "cpu"):
        return download

    def copy(buffer: DeviceBuffer) -> Array:
        wait_for(buffer)
        return np.ndarray(shape, dtype, memoryview(buffer)).copy()

    return copy


def _contents(buffer: DeviceBuffer) -> Array:
    if threading.get_ident() == process.free_thread:
        return _read(buffer)
    with process.admitted(not buffer.is_ready() or buffer.platform() != "cpu"):
        return _read(buffer)


def _read(buffer: DeviceBuffer) -> Array:
    try:
        buffer.block_until_ready()  # Unlike the wait in the copy, this one heeds Ctrl-C.
        spread = buffer._sharding
        if type(spread) is not _jax.SingleDeviceSharding and spread.num_devices > 1:
            return _assembled(buffer)
        array: Array = buffer._single_device_array_to_np_array_did_copy()[0]
    except _jax.JaxRuntimeError as error:  # The program that was to fill the buffer failed.
        raise device_failure(error) from None
    return array


def _assembled(buffer: DeviceBuffer) -> Array:
    """The whole of an array on a mesh. This process must hold a copy of each part."""
    parts = local_parts(buffer._sharding, buffer.aval.shape)
    pieces = {str(parts[piece.device]): piece for piece in buffer._arrays}
    whole = np.empty(buffer.aval.shape, buffer.aval.dtype)
    for piece in pieces.values():
        whole[parts[piece.device]] = _contents(piece)
    return whole


def wait_for(buffer: DeviceBuffer) -> None:
    try:
        if type(buffer) is not np.ndarray:
            buffer.block_until_ready()
    except _jax.JaxRuntimeError as error:
        raise device_failure(error) from None
