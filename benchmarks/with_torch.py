"""Training in eager PyTorch, with its fused layers and optimisers."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.race import Side

_WEIGHT_AXES = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
# On a GPU the other sides also keep to full float32, and time cuDNN's algorithms to pick one.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


class Ops:
    conv = functional.conv2d
    max_pool = functional.max_pool2d
    avg_pool = functional.avg_pool2d
    conv_transpose = functional.conv_transpose2d
    dense = functional.linear
    relu = functional.relu_
    gelu = partial(functional.gelu, approximate="tanh")
    tanh = torch.tanh
    embed = functional.embedding
    mean_squared_error = functional.mse_loss
    cross_entropy = functional.cross_entropy

    def euler(slope, x, steps):
        for _ in range(steps):
            x = x.add(slope(x), alpha=0.05)
        return x

    def flatten(x):
        """In the order of the other sides' dense weights. It is a view of channels-last memory."""
        return x.permute(0, 2, 3, 1).flatten(1)

    def spatial_mean(x):
        return x.mean(dim=(2, 3))

    def softmax(x):
        return x.softmax(dim=1)

    def token_cross_entropy(x, labels):
        return functional.cross_entropy(x.flatten(0, -2), labels.flatten())

    def layer_norm(x, scale, shift):
        return functional.layer_norm(x, scale.shape, scale, shift)

    def causal_attention(qkv, heads):
        q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return attended.transpose(1, 2).flatten(2)

    def lstm(xs, w, u, b):
        """The kernel that `torch.nn.LSTM` calls, with one of its two biases."""
        zeros = xs.new_zeros(1, xs.shape[1], u.shape[1])
        weights = [w, u, b, torch.zeros_like(b)]
        return torch.lstm(xs, (zeros, zeros), weights, True, 1, 0.0, True, False, False)[1][0]

    def partials(field, x, t):
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = field(torch.stack([x, t], dim=1))[:, 0]
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        return u, u_t, u_x, torch.autograd.grad(u_x.sum(), x, create_graph=True)[0]

    def wave(u, courant, steps):
        before, squared = u, courant**2
        for _ in range(steps):
            inner = torch.addcmul(2 * u[1:-1] - before[1:-1], squared, u.diff(n=2))
            before, u = u, functional.pad(inner, (1, 1))
        return u


def layouts_for(batch) -> list[torch.memory_format]:
    return [torch.contiguous_format, torch.channels_last][: 2 if batch.ndim == 4 else 1]


def device_name(device: str) -> str:
    return "cuda" if device == "gpu" else device


def wait(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def step(problem, parameters, loss, device):
    """A function that takes one step down `loss()`, and waits for it."""
    rule = partial(torch.optim.Adam, **problem.adam._asdict()) if problem.adam else torch.optim.SGD
    optimizer = rule(parameters, lr=problem.rate, fused=True)

    def run():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        wait(device)

    return run


def trainers(problem, device) -> list[Side]:
    """For images, one in each memory layout."""
    return [_trainer(problem, device_name(device), each) for each in layouts_for(problem.batch[0])]


def _trainer(problem, device, layout) -> Side:
    def tensor(array, axes):
        memory_format = layout if array.ndim == 4 else torch.contiguous_format
        return torch.from_numpy(array).permute(axes).clone(memory_format=memory_format).to(device)

    def axes_of(array, layer):
        """A table has no bias, and has the same axes in every library."""
        return _WEIGHT_AXES[array.ndim] if len(layer) > 1 else tuple(range(array.ndim))

    def outcome():
        return [
            x.detach().permute(torch.tensor(axes_of(x, layer)).argsort().tolist()).cpu().numpy()
            for layer in layers
            for x in layer
        ]

    layers = [
        [tensor(x, axes_of(x, each)).requires_grad_() for x in each] for each in problem.layers
    ]
    batch = [tensor(x, (0, 3, 1, 2) if x.ndim == 4 else [*range(x.ndim)]) for x in problem.batch]
    parameters = [x for layer in layers for x in layer]
    run = step(problem, parameters, partial(problem.loss, Ops, layers, *batch), device)
    return Side("PyTorch", run, outcome)
