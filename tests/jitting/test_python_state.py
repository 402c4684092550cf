"""Python objects and habits that a tracer easily gets wrong without a word."""

import collections
import configparser
import contextvars
import dataclasses
import enum
import gc
import mmap
import operator
import queue
import signal
import sys
import threading
import time
import types
import weakref
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from support.agreement import agrees, assert_same

import zymase as zy
from zymase import hlo

pytestmark = pytest.mark.quick_code


X = np.array([1.0, 2.5, 4.0, 8.0])


def test_a_result_keeps_its_memory_order():
    m = np.arange(24.0).reshape(2, 3, 4)
    for f in (lambda a: a.T * 2, lambda a: a.transpose(1, 2, 0) + 1):
        assert_same(zy.jit(f)(m), f(m))
        assert zy.jit(f)(m).strides == f(m).strides


def test_assigning_to_the_shape_of_an_argument():
    def f(x):
        x.shape = (2, 2)
        x[0] = 0

    agrees(f, (X,), (X,))


def test_sets_and_dict_views():
    def f(x, seen, values):
        seen.add("ran")
        seen.discard("old")
        return x * len(seen) + sum(values)

    compiled = zy.jit(f)
    for members, scale in (({"old"}, 1), ({"old"}, 2), ({"other"}, 3)):
        ours, values = set(members), {"a": X * scale}.values()
        assert_same(compiled(X, ours, values), f(X, members, values))
        assert ours == members


def test_a_list_in_a_captured_object_grows_on_every_call():
    log = types.SimpleNamespace(sums=[])
    compiled = zy.jit(lambda x: log.sums.append(x.sum()))
    compiled(X), compiled(2 * X)
    assert log.sums == [15.5, 31.0]


class Wrapper:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


class Doubling(Wrapper):
    def __array_ufunc__(self, ufunc, method, *inputs):
        return ufunc(*(2 * x.data if x is self else x for x in inputs))


class Overruling(Wrapper):
    __array_priority__ = 1

    def __rmul__(self, other):
        return other + self.data


class Rows:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return 2

    def __getitem__(self, i):
        return [self.data, -self.data][i]


def test_objects_that_numpy_takes_as_arrays():
    def f(x):
        window = collections.deque([x[0], x[1]])
        return np.sin(Wrapper(x)), x + Doubling(x), np.max(Rows(x), 0), np.mean(window), x * x.flat

    agrees(f, (X,))
    agrees(lambda x: x * Overruling(x), (X,))


def test_small_habits():
    def f(x):
        flat = x.flat
        return next(flat), next(flat), x[1].is_integer(), np.equal(x, x) == "text"

    agrees(f, (X,))


def test_numpys_polynomial_modules():
    agrees(lambda x: np.polynomial.chebyshev.chebval(x, x[:3]), (X,))


class Layer:
    def __init__(self):
        self.w = X.copy()


def notices(read, change):
    compiled = zy.jit(lambda x: x * read())
    before = compiled(X)
    change()
    assert_same(compiled(X), X * read())
    assert not np.array_equal(before, X * read())


def test_data_behind_objects_that_are_no_containers():
    table, layer, local = {"k": 2.0}, Layer(), threading.local()
    get, reference, variable = table.get, weakref.ref(layer), contextvars.ContextVar("k", default=2)
    notices(lambda: get("k"), lambda: table.update(k=3.0))
    notices(lambda: reference().w, lambda: layer.w.fill(3))
    proxy = weakref.proxy(layer)
    notices(lambda: proxy.w, lambda: layer.w.fill(7))
    notices(lambda: variable.get(), lambda: variable.set(3))
    notices(lambda: getattr(local, "k", 2), lambda: setattr(local, "k", 3))
    total, cells, members = layer.w.sum, np.array([layer]), {layer}
    notices(lambda: total(), lambda: layer.w.fill(4))
    notices(lambda: cells[0].w, lambda: layer.w.fill(5))
    notices(lambda: sum(member.w for member in members), lambda: layer.w.fill(6))
    settings = configparser.ConfigParser({"k": "2"})
    notices(lambda: settings.getint("DEFAULT", "k"), lambda: settings.set("DEFAULT", "k", "3"))


def test_names_that_the_code_does_not_spell_out(monkeypatch):
    config = types.ModuleType("some_settings")
    config.k = 2.0
    monkeypatch.setitem(sys.modules, "some_settings", config)

    def imported():
        from some_settings import k

        return k

    notices(imported, lambda: setattr(config, "k", 3.0))
    get = operator.attrgetter("k")
    notices(lambda: get(config), lambda: setattr(config, "k", 4.0))
    notices(lambda: getattr(config, "late", 1), lambda: setattr(config, "late", 2))
    notices(lambda: globals().get("LATE", 1), lambda: monkeypatch.setitem(globals(), "LATE", 2))


def test_new_attributes_of_classes_and_functions_are_written_back():
    class Log:
        pass

    def f(x):
        Log.last, f.last = x * 2, x * 3

    compiled = zy.jit(f)
    for x in (X, -X, 2 * X):
        compiled(x)
        assert_same((Log.last, f.last), (x * 2, x * 3))


@pytest.mark.parametrize("key", [lambda layer: layer, id, lambda layer: id(layer.w)])
def test_state_that_is_keyed_by_identity(key):
    def step(layer, sums):
        sums.setdefault(key(layer), np.zeros(4))
        sums[key(layer)] += layer.w

    compiled, first, second, sums = zy.jit(step), Layer(), Layer(), {}
    for layer in (first, second, first, first, second):
        compiled(layer, sums)
    assert_same(sums, {key(first): 3 * X, key(second): 2 * X})


def test_settings_of_containers_are_part_of_the_key():
    def f(x, window, table):
        window.append(2 * x)
        return sum(window) * table["missing"]

    calls = [(1, int), (2, int), (2, lambda: 3), (1, lambda: 3)]
    agrees(f, *[(X, collections.deque([X], n), collections.defaultdict(d)) for n, d in calls])


def test_a_dict_that_is_its_own_attributes():
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    def f(bunch):
        bunch["y"] = bunch.x * 2
        return bunch.y

    assert_same(zy.jit(f)(Bunch(x=X)), 2 * X)


def test_no_copy_of_an_argument_is_finalised():
    closed = queue.SimpleQueue()

    class Owner(Layer):
        def __del__(self):
            closed.put(True)

    owner = Owner()
    zy.jit(lambda owner: owner.w * 2)(owner)
    gc.collect()
    assert closed.empty()


def test_a_write_to_a_structured_array_is_refused():
    particles = np.zeros(4, [("x", float)])

    def f(x):
        particles["x"] += 1
        return x + particles["x"]

    with pytest.raises(zy.TraceError, match="writes to `particles`"):
        zy.jit(f)(X)
    assert not particles["x"].any()


def test_a_returned_view_has_its_argument_as_base():
    assert zy.jit(lambda x: x[::-2])(X).base is X


def test_vectorize():
    def piecewise(t, power, kind):
        if t > 2:
            return t**power, 1
        return np.exp(t) if kind == "exp" else t, 0

    def f(x):
        each = np.vectorize(piecewise, excluded={"kind"})(x, [[1], [2]], kind="exp")
        return each, np.vectorize(np.dot, signature="(n),(n)->()")(each[0], x)

    agrees(f, (X,))


@pytest.mark.parametrize("kind", ["divide", "invalid", "over"])
def test_errstate_raises_where_numpy_does(kind):
    def f(x):
        with np.errstate(all="ignore", **{kind: "raise"}):
            return np.exp(x) + np.log(x), np.log(x[x > 0]).sum()

    agrees(f, *[(np.array([1.0, last]),) for last in (2, 0, -1, 1000, np.nan, np.inf)])


def test_ravel_in_memory_order_of_a_broadcast():
    agrees(lambda x: np.broadcast_to(x.reshape(2, 2).T, (3, 2, 2)).ravel("K"), (X,))


@dataclasses.dataclass
class Settings:
    table: zy.Static[np.ndarray]


def test_results_hold_real_arrays_in_static_fields_and_numpys_objects():
    settings, line = zy.jit(lambda x: (Settings(x * 2), np.polynomial.Polynomial(x * 3)))(X)
    assert_same((settings.table, line.coef), (2 * X, 3 * X))


def test_a_write_to_a_static_array_is_refused():
    with pytest.raises(zy.TraceError, match=r"writes to `s\.table`"):
        zy.jit(lambda s: s.table.fill(1))(Settings(np.zeros(2)))


def test_a_scalar_has_only_the_attributes_of_its_class():
    def f(x, rate):
        names = "__len__", "shape", "__dict__", "__call__", "__name__", "full"
        return [hasattr(y, name) for y in (x, x[0], rate, x[x > 0]) for name in names]

    agrees(f, (X, 1.0), (X, 2.0))


def test_duck_typing_sees_the_class_that_a_value_stands_for():
    def f(x, rate):
        values = x, x[0], rate, float(x[0]), x[x > 0]
        return [(getattr(y, "ndim", -1), type(y).__name__, np.iterable(y)) for y in values]

    agrees(f, (X, 1.0), (X, 2.0))


def test_a_range_that_moves_needs_no_new_trace():
    def f(x, at):
        return x[np.arange(at, at + 2)] * np.ones(2, like=x)

    agrees(f, (X, 0), (X, 1), (X, 2), (X, 3), traces=2)
    agrees(lambda n, t: (np.arange(n), np.arange(t, 3, t)), (1, 0.5), (2, 1.5), (3, 1.0))


def test_a_numpy_integer_repeats_a_list():
    agrees(lambda x, n: ([x[0]] * n, n * (1, 2)), (X, np.int64(2)), (X, np.int64(3)))


def test_a_transform_of_scipys_imported_by_name():
    from scipy.fft import rfft

    agrees(lambda x: rfft(x), (X,))


def test_what_the_classes_of_values_reach():
    rates, table = [2.0], {"a": 1}

    class Scheme(enum.Enum):
        EULER = 1

        def rate(self):
            return rates[0]

    class Tagged(float):
        pass

    class Registry(type):
        k = 2

    class Entry(metaclass=Registry):
        pass

    scheme, tagged, keys, row = Scheme.EULER, Tagged(1), table.keys(), np.ones(1, "f8,i4")[0]
    notices(lambda: scheme.rate(), lambda: rates.insert(0, 3.0))
    notices(lambda: getattr(scheme, "k", 2), lambda: setattr(scheme, "k", 3))
    notices(lambda: getattr(tagged, "k", 2), lambda: setattr(tagged, "k", 3))
    notices(lambda: Entry.k, lambda: setattr(Registry, "k", 3))
    notices(lambda: len(keys), lambda: table.update(b=2))
    notices(lambda: row["f0"], lambda: operator.setitem(row, "f0", 2))
    agrees(
        lambda x, r, t: x * r.stop * t,
        (X, range(0, 3, 2), Tagged(2)),
        (X, range(0, 4, 2), Tagged(3)),
    )


def test_a_tuple_behind_a_context_variable():
    variable = contextvars.ContextVar("k")
    compiled = zy.jit(lambda x: x * variable.get()[0])
    for k in (1.0, 2.0, 3.0, 4.0):
        variable.set((k,))
        assert_same(compiled(X), X * k)


def test_a_captured_archive(tmp_path):
    np.savez(tmp_path / "weights", w=X)
    with np.load(tmp_path / "weights.npz") as archive:
        agrees(lambda x: x * archive["w"], (X,), (X,))


def test_errors_of_pythons_that_tracing_caused_are_explained():
    def write(x):
        scipy.sparse.eye(3).data[0, 0] = x[0]

    with pytest.raises(zy.TraceError, match=r"(?s)did not see being made.*= x\[0\]"):
        zy.jit(write)(X)
    with pytest.raises(zy.UnsupportedError, match=r"(?s)no `\.ctypes`.*x\.ctypes"):
        zy.jit(lambda x: x.ctypes)(X)


def test_an_iterator_that_two_functions_name_is_left_alone():
    numbers = iter([1.0, 2.0])

    def g(x, advances):
        return x * next(numbers) if advances else x

    def f(x, advances):
        return g(x, advances) + (next(numbers) if advances else 0)

    agrees(f, (X, False))
    assert_same(zy.jit(f)(X, True), X + 2)
    assert list(numbers) == []


@pytest.mark.parametrize("view", [np.frombuffer, lambda memory: np.ndarray(X.shape, float, memory)])
def test_a_write_to_borrowed_memory_is_not_lost(view):
    memory = mmap.mmap(-1, X.nbytes)

    def f(x):
        view(memory)[:] = x

    zy.jit(f)(X)
    assert_same(np.array(view(memory)), X)


def test_effects_on_a_librarys_object_happen_at_every_call():
    def calls(wrap):
        matrix, seeds = scipy.sparse.eye_array(2).tocsr(), np.random.SeedSequence(0)

        @wrap
        def doubling(x):
            matrix.data *= 2
            return x * matrix.sum()

        noisy = wrap(lambda x: x + np.random.default_rng(seeds.spawn(1)[0]).random())
        return [(doubling(X), noisy(X)) for _ in range(3)], matrix.data

    assert_same(calls(zy.jit), calls(lambda f: f))


def test_handlers_that_interrupt_a_trace_are_no_part_of_it(capsys):
    times = []

    def on_collection(phase, _):
        times.append(time.perf_counter())

    def on_signal(*_):
        print("signalled")

    def interrupted_sine(x, sine=hlo.sine):
        signal.raise_signal(signal.SIGUSR1)
        gc.collect(0)
        return sine(x)

    before = signal.signal(signal.SIGUSR1, on_signal)
    gc.callbacks.append(on_collection)
    try:
        f = zy.compile(lambda x: np.sin(x))
        with mock.patch.object(hlo, "sine", interrupted_sine):
            f(np.ones(3))
        assert "signalled" in capsys.readouterr().out
        f(np.ones(3))
    finally:
        gc.callbacks.remove(on_collection)
        signal.signal(signal.SIGUSR1, before)
    assert not capsys.readouterr().out
    assert {*map(type, times)} == {float}
