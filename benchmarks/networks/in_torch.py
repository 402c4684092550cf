"""The models as PyTorch's modules: eager in each memory layout, and under `torch.compile`."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional

from benchmarks import with_torch
from benchmarks.networks.models import Task, converted, layers_of
from benchmarks.race import Side, side_of
from zymase import nn

_OUR_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


class Ops(with_torch.Ops):
    relu6 = partial(functional.relu6, inplace=True)


class Attention(torch.nn.Module):
    """Unlike `torch.nn.MultiheadAttention`, it has a cache, and copies nothing round the kernel."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.out_proj = heads, torch.nn.Linear(width, width)
        self.in_proj_weight = torch.nn.Parameter(torch.empty(3 * width, width))
        self.in_proj_bias = torch.nn.Parameter(torch.empty(3 * width))

    def forward(self, x, cache):
        qkv = functional.linear(x, self.in_proj_weight, self.in_proj_bias)
        if cache is None:
            return self.out_proj(Ops.causal_attention(qkv, self.heads))
        q, k, v = qkv.view(len(x), 3, self.heads, 1, -1).unbind(1)
        k, v = (
            cache.keys.index_copy_(2, cache.place, k),
            cache.values.index_copy_(2, cache.place, v),
        )
        if torch.compiler.is_compiling():  # Fixed shapes, so that it compiles once.
            mask = (torch.arange(k.shape[2], device=x.device) <= cache.place)[None]
        else:
            k, v, mask = k[:, :, : cache.length], v[:, :, : cache.length], None
        return self.out_proj(
            functional.scaled_dot_product_attention(q, k, v, mask).reshape(x.shape)
        )


def _empty_module(layer: nn.Layer) -> torch.nn.Module:
    match layer:
        case nn.Chain():
            return torch.nn.Sequential(*map(_empty_module, layer))
        case nn.Conv():
            sizes = layer.in_channels, layer.out_channels, layer.kernel_size
            return torch.nn.Conv2d(*sizes, layer.stride, layer.padding, 1, layer.groups, bias=False)
        case nn.BatchNorm():
            return torch.nn.BatchNorm2d(layer.num_features)
        case nn.Dense():
            return torch.nn.Linear(layer.in_features, layer.out_features)
        case nn.LayerNorm():
            return torch.nn.LayerNorm(layer.normalized_shape)
        case nn.Embedding():
            return torch.nn.Embedding(*layer.weight.shape)
        case nn.MultiHeadAttention():
            return Attention(layer.embed_dim, layer.num_heads)
        case nn.LSTM():
            sizes = layer.input_size, layer.hidden_size, layer.num_layers
            return torch.nn.LSTM(*sizes, batch_first=True)
    raise TypeError(f"PyTorch's side has no {type(layer).__name__}")


def _views(layer: nn.Layer, module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The module's arrays, with the names and axes of the layer's."""
    state = module.state_dict()
    tensors = {name: state[name.removeprefix("layers.")] for name in nn.arrays(layer)}
    if isinstance(layer, nn.Embedding):
        return tensors
    return {name: x.permute(_OUR_AXES[x.ndim]) for name, x in tensors.items()}


def _on_device(task: Task, device: str, layout, is_training: bool):
    """The model, its inputs and labels, and the module for each layer."""
    modules = {}

    def convert(layer):
        module = _empty_module(layer).train(is_training)
        for name, view in _views(layer, module).items():
            view.copy_(torch.from_numpy(nn.arrays(layer)[name]))
        if isinstance(layer, nn.Chain) and not is_training:
            module = torch.nn.utils.fuse_conv_bn_eval(*module)
        modules[layer] = module
        return module

    def tensor(array):
        x = torch.from_numpy(array).to(device)
        return x.permute(0, 3, 1, 2).contiguous(memory_format=layout) if x.ndim == 4 else x

    device = with_torch.device_name(device)
    model = converted(task.model, convert, torch.nn.ModuleDict, torch.nn.ModuleList)
    return (
        model.to(device, memory_format=layout),
        [*map(tensor, (*task.inputs, task.labels))],
        modules,
    )


def _train(name, compiled, layout, task: Task, device: str) -> Side:
    model, (*inputs, labels), modules = _on_device(task, device, layout, is_training=True)
    loss = compiled(lambda: Ops.token_cross_entropy(task.forward(Ops, model, *inputs), labels))

    def outcome():
        views = (_views(layer, modules[layer]) for layer in layers_of(task.model))
        return [{name: x.cpu().numpy() for name, x in each.items()} for each in views]

    return Side(name, with_torch.step(task, model.parameters(), loss, device), outcome)


def _evaluated(name, function, device: str) -> Side:
    @torch.inference_mode()
    def call():
        result = function()
        with_torch.wait(device)
        return result

    return side_of(name, call, lambda y: [np.array(y.cpu().numpy())])


def _infer(name, compiled, layout, task: Task, device: str) -> Side:
    model, (*inputs, _), _ = _on_device(task, device, layout, is_training=False)
    forward = compiled(lambda *inputs: task.forward(Ops, model, *inputs))
    return _evaluated(name, partial(forward, *inputs), device)


def _decode(name, compiled, layout, task: Task, device: str) -> Side:
    model, (tokens, places, _), _ = _on_device(task, device, layout, is_training=False)
    empty = partial(torch.zeros, task.cache_shape, device=tokens.device)

    @compiled
    def advance(token, place, caches):
        logits = task.forward(Ops, model, token, place, caches)
        return logits.argmax(dim=-1), logits

    def generate():
        caches = [SimpleNamespace(keys=empty(), values=empty()) for _ in model["blocks"]]
        token = tokens[:, :1].clone(memory_format=torch.contiguous_format)
        for length, place in enumerate(places[:, None], 1):
            for cache in caches:
                cache.length, cache.place = length, place
            token, logits = advance(token, place, caches)
        return logits

    return _evaluated(name, generate, device)


_WORK = {"train": _train, "infer": _infer, "decode": _decode}


def eager(name: str, work: str, task: Task, device: str) -> list[Side]:
    layouts = with_torch.layouts_for(task.inputs[0])
    return [_WORK[work](name, lambda f: f, layout, task, device) for layout in layouts]


def compiled(name: str, work: str, task: Task, device: str) -> Side:
    """Images are channels-last, as Inductor would choose. Inference freezes the weights."""
    torch.compiler.reset()  # After a few compiles of one function, it would quietly run it eagerly.
    jit = partial(torch.compile, dynamic=False, options={"freezing": work != "train"})
    return _WORK[work](name, jit, with_torch.layouts_for(task.inputs[0])[-1], task, device)
