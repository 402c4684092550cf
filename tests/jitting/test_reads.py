"""A trace holds for as long as what it read stays the same, and no other change matters."""

import copy
import dataclasses
import decimal
import functools
import importlib
import operator
import string
import sys
import types

import numpy as np
import pytest
from support.agreement import assert_same

import zymase as zy

pytestmark = pytest.mark.quick_code

X = np.array([1.0, 2.5])


def notices(read, *changes):
    compiled = zy.jit(lambda x: x * read())
    assert_same(compiled(X), X * read())
    for change in changes:
        before = np.array(read())
        change()
        assert not np.array_equal(before, read())
        assert_same(compiled(X), X * read())
    traces = compiled.cache_info().traces
    compiled(X)
    assert compiled.cache_info().traces == traces
    return traces


def test_a_computed_name_of_an_inherited_attribute():
    class Base:
        _scale = 2.0

    class Config(Base):
        pass

    name = "scale"
    notices(
        lambda: getattr(Config, "_" + name),
        lambda: setattr(Base, "_scale", 3.0),
        lambda: setattr(Config, "_scale", 4.0),
    )


@pytest.mark.parametrize(
    "find",
    [
        lambda: sys.modules["some_settings"],
        lambda: sys.modules.get("some_settings"),
        lambda: importlib.import_module("some_settings"),
    ],
)
def test_a_module_that_is_looked_up(find, monkeypatch):
    first, second = types.ModuleType("some_settings"), types.ModuleType("some_settings")
    first.k, second.k = 2.0, np.array([5.0, 6.0])
    monkeypatch.setitem(sys.modules, "some_settings", first)
    notices(
        lambda: find().k,
        lambda: setattr(first, "k", 3.0),
        lambda: monkeypatch.setitem(sys.modules, "some_settings", second),
        lambda: second.k.fill(7),
    )


def test_the_state_of_pythons_modules(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run", "2"])
    notices(
        lambda: float(sys.argv[1]),
        lambda: sys.argv.insert(1, "3"),
        lambda: setattr(sys, "argv", ["run", "4"]),
    )
    notices(lambda: getattr(sys, "k", 1), lambda: monkeypatch.setattr(sys, "k", 2, raising=False))
    notices(
        lambda: 1 + ("late" in sys.modules), lambda: monkeypatch.setitem(sys.modules, "late", 1)
    )


def test_a_class_attribute_that_a_library_reads():
    class Wrapper(string.Formatter):
        get_value = staticmethod(lambda *_: "a")

    notices(
        lambda: len(Wrapper().format("{0}")),
        lambda: setattr(Wrapper, "get_value", staticmethod(lambda *_: "abc")),
    )


def test_what_a_cached_function_gave():
    runs = []

    @functools.cache
    def settings(size):
        runs.append(size)
        return {"k": 2.0, "w": np.ones(size)}

    notices(
        lambda: settings(2)["k"] * settings(2)["w"],
        lambda: settings(2).update(k=3.0),
        lambda: settings(2)["w"].fill(4),
        settings.cache_clear,
    )
    assert type(settings(2)["w"]) is np.ndarray and runs == [2, 2]


def test_many_cached_calls_and_a_cached_method():
    class Grid:
        @functools.cache  # noqa: B019
        def nodes(self, n):
            return np.arange(2.0) + n

    grid = Grid()
    notices(lambda: sum(grid.nodes(n) for n in range(12)), lambda: grid.nodes(11).fill(0))


def test_a_cached_property_and_a_cached_call_in_a_long_loop():
    class Grid:
        @property
        @functools.cache  # noqa: B019
        def weights(self):
            return np.ones(2)

    grid, row = Grid(), functools.cache(lambda k: np.full(2, float(k)))
    notices(lambda: grid.weights, lambda: grid.weights.fill(3))
    assert type(grid.weights) is np.ndarray
    notices(lambda: sum(row(k % 3) for k in range(400)), lambda: row(1).fill(9))


def test_private_names_and_pythons_settings():
    class Config:
        _k = __k__ = 1.0

    name = "k"
    notices(lambda: vars(Config)["_" + name], lambda: setattr(Config, "_k", 2.0))
    notices(lambda: Config.__k__, lambda: setattr(Config, "__k__", 2.0))
    with np.errstate(over="warn"):
        notices(lambda: len(np.geterr()["over"]), lambda: np.seterr(over="ignore"))
    with decimal.localcontext() as context:
        notices(lambda: len(str(decimal.Decimal(1) / 3)), lambda: setattr(context, "prec", 5))


def test_a_write_to_a_cached_object_under_a_condition():
    state = functools.cache(lambda: {"total": np.zeros(2), "calls": 0})

    @zy.jit
    def f(x):
        state()["calls"] += 1
        if x[0] > 0:
            state()["total"] += x

    for x in (X, -X, X):
        f(x)
    assert_same(state(), {"total": 2 * X, "calls": 3})


def test_errstate_round_a_call():
    log = zy.jit(np.log)
    for _ in range(2):
        assert log(X * 0)[0] == -np.inf
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide"):
            log(X * 0)
    with np.errstate(all="ignore"):
        log(X)
    assert log.cache_info().traces == 2


@pytest.mark.parametrize("size", [5, 10_000])
@pytest.mark.parametrize("kind", [list, lambda items: dict(enumerate(items))])
def test_only_the_items_that_are_read_matter(kind, size):
    table = kind([float(i) for i in range(size)])
    table[3] = np.ones(2)
    compiled = zy.jit(lambda x: x * table[1] + (table[3] if x[0] > 0 else x))
    for key, value, traces in [
        (0, 0.0, 1),
        (2, "text", 1),
        (3, X + 1, 1),
        (1, 5.0, 2),
        (1, 6.0, 2),
    ]:
        table[key] = value
        assert_same(compiled(X), X * table[1] + table[3])
        assert compiled.cache_info().traces == traces


@pytest.mark.parametrize("size", [5, 100])
def test_reads_of_a_table_that_go_beyond_one_item(size):
    names, items = {str(i): i for i in range(size)}, list(range(size))

    def item(i):
        return items[i]

    notices(lambda: names.get("new", 1), lambda: names.update(new=2), lambda: names.pop("new"))
    notices(lambda: 1 + ("new" in names), lambda: names.update(new=2))
    notices(lambda: sum(names.values()), lambda: names.update(new=3))
    notices(lambda: items[-1], lambda: items.append(7))
    notices(lambda: 1 + (-1 in items), lambda: items.append(-1))
    notices(lambda: items[0] + sum(items), lambda: items.append(7))
    notices(lambda: max([1, 2], key=item), lambda: items.insert(1, 500))
    pick = zy.jit(lambda i: items[i])
    for value in (40, 50):
        items[2] = value
        assert pick(np.int64(2)) == value


def test_an_item_of_a_large_table_is_changed_once_in_each_call():
    table = {i: {"calls": 0} for i in range(100)}

    @zy.jit
    def f(x):
        table[7]["calls"] += 1
        return x * table[7]["calls"]

    for calls in (1, 2, 3):
        assert_same(f(X), X * calls)
    assert table[7] == {"calls": 3}


def test_a_field_that_is_never_read_is_not_refused():
    @dataclasses.dataclass
    class Model:
        w: np.ndarray
        z: np.ndarray

    for z in (np.array([None]), np.zeros(2, "M8[s]"), np.zeros(2, "f4,f4")):
        assert_same(zy.jit(lambda m: m.w * 2)(Model(X, z)), X * 2)
        assert_same(zy.jit(lambda m: m["w"] * 2)({"w": X, "z": z}), X * 2)
        assert_same(zy.jit(zy.grad(lambda m: m.w.sum()))(Model(X, z)).w, np.ones(2))


@dataclasses.dataclass
class Fit:
    w: np.ndarray = dataclasses.field(compare=False)
    name: str = "first"
    losses: object = None


def test_a_field_that_is_never_read_may_change():
    fit = Fit(X.copy(), losses=[])
    compiled = zy.jit(lambda fit: fit.w * 2 if fit.w[0] > 0 else fit.w)
    for fit.name, fit.losses in [("a", np.ones(2)), ("b", np.ones(3)), ("c", [1.0] * 100)]:
        assert_same(compiled(fit), X * 2)
    assert compiled.cache_info().traces == 1
    assert "__getattribute__" not in vars(Fit)


def renamed(fit):
    fit.name = "first"
    return fit.w


def renamed_past_its_class(fit):
    object.__setattr__(fit, "name", "first")
    return fit.w


@pytest.mark.parametrize(
    "use",
    [
        renamed,
        renamed_past_its_class,
        copy.copy,
        copy.deepcopy,
        vars,
        repr,
        dataclasses.asdict,
        dataclasses.replace,
        operator.attrgetter("name"),
        "{0.name}".format,
        lambda fit: fit == Fit(fit.w),
        lambda fit: fit if fit.w[0] > 0 else Fit(fit.w * 2, fit.name),
        zy.grad(lambda fit: fit.w.sum()),
    ],
)
def test_a_field_that_is_used_without_being_named(use):
    compiled = zy.jit(lambda fit: use(fit))
    for name in ("first", "second"):
        ours, plain = Fit(X.copy(), name), Fit(X.copy(), name)
        assert_same((compiled(ours), ours), (use(plain), plain))
