"""A kernel as an autograd function. Its derivatives are such functions too, so they nest."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

from zymase import runtime
from zymase.errors import Error, located
from zymase.interop.kernel import Operation
from zymase.interop.staging import bridged
from zymase.jitting.arrays.exchange import plain_tensor
from zymase.passes.derivatives.tangents import spread
from zymase.runtime import Device, dlpack


def to_torch(f: Callable[..., object]) -> Callable[..., Any]:
    call = bridged(f, torch.Tensor, lambda tensors: (_device_of(tensors), False), _Apply.apply)
    return torch.compiler.disable(call)  # type: ignore[no-any-return]


def _device_of(tensors: Sequence[torch.Tensor]) -> Device:
    places = sorted({str(tensor.device) for tensor in tensors}) or ["cpu"]
    if len(places) > 1 or not places[0].startswith(("cpu", "cuda")):
        problem = f"the tensors are on {' and '.join(places)}"
        raise located(Error(f"{problem}. Move them all to the CPU, or to one CUDA device."))
    return runtime.find_one_device(places[0])


def _in_c_order(tensor: torch.Tensor) -> Any:
    """By way of one axis, which also mends the arbitrary strides of axes of length 1."""
    return plain_tensor(tensor).contiguous().view(-1).view(tensor.shape)


def _borrowed(tensor: torch.Tensor, device: Device) -> runtime.DeviceBuffer:
    tensor = _in_c_order(tensor)
    if device.platform == "cpu":
        return dlpack.borrowed(tensor, device)
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current device.
        is_aligned = tensor.data_ptr() % dlpack.GPU_ALIGNMENT == 0
        return dlpack.borrowed(tensor if is_aligned else tensor.clone(), device)


class _Apply(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(operation: Operation, *tensors: torch.Tensor) -> tuple[Any, ...]:
        device = _device_of(tensors)
        buffers = [_borrowed(tensor, device) for tensor in tensors]
        return tuple(
            torch.from_dlpack(dlpack.given_away(y)) for y in operation.run(buffers, device)
        )

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], results: Sequence[torch.Tensor]) -> None:
        context.operation, *tensors = inputs
        inexact = context.operation.kernel.inexact
        context.mark_non_differentiable(*compress(results, (not flag for flag in inexact)))
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        operation, varied = context.operation, context.needs_input_grad[1:]
        wanted = tuple(cotangent is not None for cotangent in cotangents)
        pullback = operation.through(operation.kernel.pullback(varied, wanted))
        found = _Apply.apply(pullback, *context.saved_tensors, *compress(cotangents, wanted))
        return None, *spread(found, varied)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: torch.Tensor | None) -> tuple[Any, ...]:
        operation, varied = context.operation, tuple(tangent is not None for tangent in tangents)
        derivative = operation.through(operation.kernel.tangent(varied))
        found = _Apply.apply(derivative, *context.saved_tensors, *compress(tangents, varied))
        return tuple(spread(found, operation.kernel.inexact))

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[int | None], operation: Operation, *tensors: torch.Tensor
    ) -> Any:
        axes = axes[1:]
        kernel = operation.kernel.batched(info.batch_size, tuple(a is not None for a in axes))
        moved = [x if a is None else x.movedim(a, 0) for x, a in zip(tensors, axes, strict=True)]
        return _Apply.apply(operation.through(kernel), *moved), 0
