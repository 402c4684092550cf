"""An installed package is traced and guarded as the user's own code is."""

import importlib
import io
import sys

import numpy as np
import pytest
from support.agreement import assert_same

import zymase as zy

pytestmark = pytest.mark.quick_code

X = np.array([1.0, 2.5])
SOURCE = """
import numpy as np

SCALE, CALLS, TOTAL = 2.0, 0, np.zeros(2)
TABLE = {i: float(i) for i in range(50_000)}
UNUSED = [0.0]
_option_gain = 1.0

def _scale():
    return SCALE

def _never():
    return UNUSED[0]

def scaled(x, other=False):
    return x * (_never() if other else _scale()) + TABLE[3]

def option(name):
    import installed_kit
    return getattr(installed_kit, "_option_" + name)

def count(x):
    global CALLS
    CALLS += 1
    if x[0] > 0:
        TOTAL[:] += x
    print("call", CALLS)

def distinct(x):
    count(x)
    return np.array(sorted({float(v) for v in x}))

def apply(f, x):
    return f(x)

class Layer:
    gain = 1.0

    def __call__(self, x):
        return x * self.gain if x[0] > 0 else -x

    def __matmul__(self, x, /):
        return scaled(x)

    def __iter__(self):
        yield _scale()

    @property
    def bias(self):
        return _scale()

def long_chain():
    return step0()
""" + "".join(f"\ndef step{i}():\n    return step{i + 1}()\n" for i in range(70))


@pytest.fixture
def kit(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed_kit.py").write_text(SOURCE + "\nstep70 = _scale\n")
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("installed_kit")
    del sys.modules["installed_kit"]


@pytest.mark.parametrize(
    "use",
    [
        lambda kit: kit.scaled,
        lambda kit: lambda x: kit.scaled(x),
        lambda kit: lambda x: x * kit.SCALE,
        lambda kit: lambda x: kit.Layer() @ x,
        lambda kit: lambda x: x * kit.Layer().bias,
        lambda kit: lambda x: x * sum(kit.Layer()),
        lambda kit: lambda x: x * max([1.0], key=kit.scaled) + next(iter(map(kit.scaled, [x]))),
        lambda kit: lambda x: kit.scaled(x) if x[0] > 0 else x,
    ],
)
def test_a_setting_is_guarded_and_nothing_else(kit, use):
    f = use(kit)
    compiled = zy.jit(f)
    for kit.SCALE in (2.0, 3.0, 4.0):
        kit.UNUSED[0] += 1
        kit.TABLE[4] += 1
        assert_same(compiled(X), f(X))
    assert compiled.cache_info().traces == 2
    assert kit.scaled.__code__.co_filename == kit.__file__


def test_a_base_class_reads_an_attribute_of_the_users(kit):
    class Mine(kit.Layer):
        gain = 2.0

    slope = zy.jit(zy.grad(lambda x, layer: layer(x).sum()))
    for Mine.gain in (2.0, 3.0):
        assert_same(slope(X, Mine()), np.full(2, Mine.gain))
        assert_same(slope(-X, Mine()), np.full(2, -1.0))


def test_a_computed_name(kit):
    compiled = zy.jit(lambda x: x * kit.option("gain"))
    for kit._option_gain in (1.0, 2.0):
        assert_same(compiled(X), X * kit._option_gain)


def test_its_state_changes_once_in_each_call(kit, capsys):
    compiled = zy.jit(lambda x: kit.count(x))
    for x in (X, -X, X):
        compiled(x)
    assert_same((kit.CALLS, kit.TOTAL), (3, 2 * X))
    assert capsys.readouterr().out == "call 1\ncall 2\ncall 3\n"


def test_what_cannot_be_traced_runs_on_the_host(kit, capsys):
    compiled = zy.jit(lambda x: kit.distinct(x * 2) + 1)
    with pytest.warns(zy.HostCallWarning, match="distinct.*installed_kit.py"):
        assert_same(compiled(X[::-1].copy()), X * 2 + 1)
    assert_same(compiled(X + 1), X * 2 + 3)
    assert kit.CALLS == 2 and capsys.readouterr().out == "call 1\ncall 2\n"
    with pytest.raises(zy.Error):
        zy.jit(lambda x: kit.distinct(x), strict=True)(X)


def test_an_error_in_the_users_callback_is_the_users(kit):
    with pytest.raises(zy.Error, match="test_packages"):
        zy.jit(lambda x: kit.apply(lambda y: {y[0]: 1}, x))(X)


def test_a_large_call_without_data_runs_on_the_host(kit):
    compiled = zy.jit(lambda x: x * kit.long_chain())
    assert_same(compiled(X), X * 2)
    traces, kit.SCALE = compiled.cache_info().traces, 3.0
    assert_same(compiled(X), X * 3)
    assert compiled.cache_info().traces == traces


def test_a_package_for_output():
    console = pytest.importorskip("rich.console").Console(file=io.StringIO())
    compiled = zy.jit(lambda x: console.print(f"[bold]{x.sum()}[/bold]"))
    compiled(X), compiled(X * 2)
    assert console.file.getvalue() == "3.5\n7.0\n"
