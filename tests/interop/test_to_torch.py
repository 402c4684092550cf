import dataclasses

import numpy as np
import pytest

import zymase as zy
from zymase.interop import to_torch

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)


@pytest.fixture
def torch():
    import torch

    return torch


def mixed(a, v):
    a[0] *= v
    return np.tanh(a) @ v, np.sum(np.abs(a) ** 2), np.argmax(v.real)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_pytorch_accepts_every_derivative(torch, dtype):
    torch.manual_seed(0)
    a, v = (torch.randn(s, dtype=getattr(torch, dtype), requires_grad=True) for s in ((2, 3), 3))
    f, before = to_torch(mixed), a.detach().clone()
    for found, expected in zip(
        f(a, v), mixed(before.numpy().copy(), v.detach().numpy()), strict=True
    ):
        np.testing.assert_allclose(found.detach().numpy(), expected, 1e-12, strict=True)
    assert torch.equal(a, before)
    assert torch.autograd.gradcheck(f, (a, v), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda *xs: f(*xs)[0], (a, v), check_fwd_over_rev=True)


def test_function_transforms(torch):
    def loss(w, x, library=np):
        return library.sum(library.sin(x @ w) ** 2)

    w, x = torch.tensor(RNG.normal(size=3)), torch.tensor(RNG.normal(size=(3, 5)))
    for transform in (torch.func.grad, torch.func.hessian):
        ours = torch.vmap(transform(to_torch(loss)), (None, 1))(w, x)
        theirs = torch.vmap(transform(lambda w, x: loss(w, x, torch)), (None, 1))(w, x)
        torch.testing.assert_close(ours, theirs)


def test_any_strides_and_dtypes(torch):
    base = torch.arange(30.0).reshape(5, 6)
    f = to_torch(lambda x: x + x)
    views = base.T, base[1:, ::2], base[:1].T, base[2, 1], base[:0], base[0].expand(2, 6)
    for x in (*views, base.bfloat16(), base.long(), base > 3, (base * 1j).conj()):
        torch.testing.assert_close(f(x), x + x, rtol=0, atol=0)


def test_a_result_is_the_caller_s_own(torch):
    x = torch.ones(16, requires_grad=True)
    same, again = to_torch(lambda x: (x, x.copy()))(x)
    same += 1
    (same * again).sum().backward()
    assert (x[0], again[0], x.grad[0]) == (1, 1, 3)


def test_it_trains_between_layers(torch):
    @dataclasses.dataclass
    class Gate:
        weight: object
        name: str = "gate"

    def train(gate):
        torch.manual_seed(0)
        layer, weight = torch.nn.Linear(3, 4), torch.nn.Parameter(torch.ones(4))
        optimiser = torch.optim.SGD([*layer.parameters(), weight], 0.1)
        for step in range(5):
            optimiser.zero_grad()
            gate(layer(torch.randn(8, 3)), Gate(weight), rate=1.0 + step).square().mean().backward()
            optimiser.step()
        return weight, layer.weight

    ours = train(to_torch(lambda h, gate, rate: np.tanh(rate * h) * gate.weight))
    torch.testing.assert_close(ours, train(lambda h, g, rate: torch.tanh(rate * h) * g.weight))


def test_backward_sees_what_forward_captured(torch):
    weights, x = np.array([1.0, 2.0]), torch.ones(2, dtype=torch.float64, requires_grad=True)
    f = to_torch(lambda x: x @ weights)
    first = f(x)
    weights *= 10
    (first + f(x)).backward()
    assert x.grad.tolist() == [11, 22]


def test_errors(torch):
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(IndexError, match=r"index 3.*\n.*test_to_torch"):
        to_torch(lambda x, i: x[i])(x, torch.tensor(3))
    with pytest.raises(zy.Error, match="cpu and meta"):
        to_torch(np.add)(x, torch.ones(3, device="meta"))
    sine = to_torch(np.sin)
    with pytest.warns(zy.HostCallWarning):
        assert zy.jit(lambda x: sine(x))(np.ones(1)).item() == pytest.approx(np.sin(1.0))
    changed = x * 1
    y = to_torch(np.sin)(changed)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_captured_tensor_is_never_stale(torch, dtype):
    scale = torch.nn.Parameter(torch.ones(2, dtype=getattr(torch, dtype)))
    f = zy.jit(lambda x: x * scale.detach().float().numpy())
    for expected in (1, 2, 3):
        np.testing.assert_array_equal(f(np.ones(2)), [expected] * 2)
        with torch.no_grad():
            scale += 1
    with pytest.raises(zy.UnsupportedError, match="to_device"):
        zy.jit(np.sin)(scale)


def test_a_modules_parameters_cost_a_trace_only_if_the_code_names_them(torch):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias, self.scale = torch.nn.Parameter(torch.ones(2)), 2.0

    layer = Layer()
    unrelated = zy.jit(lambda x: x * layer.scale)
    reading = zy.jit(lambda x: x * layer.bias.detach().numpy())
    for value in (1, 2, 3):
        torch.nn.init.constant_(layer.bias, value)
        assert (unrelated(1.0), reading(1.0)[0]) == (2, value)
    assert unrelated.cache_info().traces == 1


def test_tensors_at_any_address_of_the_default_device(torch):
    where = "cuda" if zy.devices()[0].platform == "gpu" else "cpu"
    f, whole = to_torch(lambda x: np.sum(x**2)), torch.arange(9.0, device=where, requires_grad=True)
    for start in range(5):
        value = f(whole[start:])
        (slope,) = torch.autograd.grad(value, whole)
        assert value.device == whole.device and value == sum(n**2 for n in range(start, 9))
        assert slope.tolist() == [2 * n * (n >= start) for n in range(9)]


def test_a_print_happens_once_for_a_call_and_its_derivative(torch, capsys):
    f = to_torch(lambda x: (print(f"{x[0]}"), np.sum(x**2))[1])
    for value in (1.0, 2.0):
        f(x := torch.full((2,), value, requires_grad=True)).backward()
        assert capsys.readouterr().out == f"{value}\n" and x.grad.tolist() == [2 * value] * 2
