import types

import numpy as np
import pytest

import zymase as zy

pytestmark = pytest.mark.slow
X = np.arange(3.0)


@pytest.fixture
def table():
    import pandas

    return pandas.DataFrame({"a": [1.0, 2, 3], "b": [4, 5, 6], "name": list("xyz")})


def weighted(x, table):
    return x * table["a"].to_numpy() + table.b.mean() * (table.name == "x").to_numpy()


@pytest.mark.parametrize("is_captured", [True, False])
def test_a_table_is_never_stale(table, is_captured):
    f = zy.jit((lambda x: weighted(x, table)) if is_captured else weighted)
    args = (X,) if is_captured else (X, table)

    def changes():
        yield
        table.loc[1, "a"] = 7
        yield
        table["b"] = table["b"] * 2
        yield
        table.loc[2, "name"] = "x"
        yield
        table.columns = ["b", "a", "name"]
        yield

    for _ in changes():
        np.testing.assert_array_equal(f(*args), weighted(X, table))
    f(*args)
    traces = f.cache_info().traces
    f(*args)
    assert f.cache_info().traces == traces


def test_a_series_does_not_pass_for_an_array(table):
    with pytest.warns(zy.HostCallWarning):
        found = zy.jit(lambda x: (x * table["a"]).std())(X)
    assert found == pytest.approx((X * table["a"]).std())
    found = zy.jit(lambda x: (x * np.asarray(table["a"])).std())(X)
    assert found == pytest.approx(np.std([0, 2, 6]))


def test_only_a_table_that_the_code_can_come_to_is_watched(table):
    owner = types.SimpleNamespace(history=table, scale=2.0)
    unrelated = zy.jit(lambda owner: owner.scale * X)
    aliased = zy.jit(lambda owner: owner.scale * table["a"].sum())
    for value in (1, 2, 3):
        table.loc[0, "a"] = value
        assert (unrelated(owner)[1], aliased(owner)) == (2, 2 * (value + 5))
    assert unrelated.cache_info().traces == 1
