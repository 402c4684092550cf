"""Long chains of `elif`s and returns, large tables, and rows that a loop keeps."""

import linecache

import numpy as np
import pytest
from support.agreement import agrees, assert_same, central_differences

import zymase as zy

pytestmark = pytest.mark.quick_code
ROWS = np.cos(np.arange(1500.0)).reshape(500, 3)


def generated(name, lines):
    source, file = "\n".join(["def f(x, mode=0):", *lines, ""]), f"{name}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope := {})
    return scope["f"]


def at(*positions):
    return [(np.array([position, 1.0]),) for position in positions]


def test_a_long_chain_takes_the_first_arm_that_holds():
    arms = [f"    {'el' * bool(i)}if x[0] < {i}: y = x * {i}" for i in range(20)]
    f = generated("arms", [*arms, "    else: return -x", "    return y + 1"])
    agrees(f, *at(-1, 0.5, 6.5, 7.5, 8.5, 16.5, 18.5, 30), traces=1)
    assert zy.grad(lambda x: f(x).sum())(np.array([8.5, 1.0])).tolist() == [9, 9]


def test_a_long_chain_traces_no_arm_that_python_rules_out():
    arms = [f"    elif mode == {i}: y = {'x + 1' if i == 9 else 'x.no_such'}" for i in range(12)]
    lines = ["    if x[0] < 0: y = -x", *arms, *["    elif x.no_such: y = 0"] * 8, "    return y"]
    agrees(generated("ruled_out", lines), *[(x, 9) for (x,) in at(-1, 1)], traces=1)


def test_a_thousand_arms_do_not_overflow_the_stack():
    arms = [f"    {'el' * bool(i)}if mode == {i}: x = x * {i}" for i in range(1000)]
    agrees(generated("thousand", [*arms, "    return x"]), (np.ones(2), 998))


@pytest.mark.parametrize("between", ["pass", "x = x + 0.25"])
def test_many_early_returns(between):
    steps = [f"    if x[0] < {i}: return x[:n] * {i}\n    {between}" for i in range(28)]
    f = generated(f"returns_{len(between)}", ["    n = 1", *steps, "    return -x[:n]"])
    agrees(f, *at(-1, 6.5, 7.5, 18.5, 26.5, 40), traces=1)


def test_a_branch_sees_a_change_to_a_large_table():
    def f(x, table, items):
        if x[0] > 0:
            table[5] = items[7] = x[1]
        else:
            items[8] += table[6]
        return table[5], items[7], items[8]

    def grows(x):
        items = list(range(50))
        if x[0] > 0:
            items.append(1)
        return items

    table, items = dict.fromkeys(range(50), 2.0), [1.0] * 50
    agrees(f, *[(x, table, items) for (x,) in at(1, -1)], traces=1)
    agrees(grows, *at(1, -1), traces=1)


def _sweep(rows):
    previous = np.zeros(3)
    for row in rows:
        row[0] = row[1] + previous[0] / 2
        if row[1] > previous[1]:
            row[2] = previous[2]
        previous = row
    previous *= 2
    return rows.sum()


@pytest.mark.parametrize("rows", [ROWS, np.asfortranarray(ROWS), ROWS.T.copy().T[1:]])
def test_a_loop_that_keeps_the_previous_row_is_rolled(rows):
    agrees(_sweep, (rows,))
    assert str(zy.jit(_sweep).lower(rows.copy())).count("\n") < 400


def test_a_kept_row_has_derivatives_and_lanes():
    def f(rows):
        return _sweep(rows * 1)

    rows = ROWS[:40]
    np.testing.assert_allclose(zy.grad(f)(rows), central_differences(f, rows), atol=1e-6)
    assert_same(zy.vmap(f)(np.stack([rows, -rows])), np.array([f(rows), f(-rows)]))


def test_a_write_reaches_the_row_that_a_branch_chose():
    def f(rows):
        for k in range(len(rows)):
            low, high = rows[k], rows[k * 7 % len(rows)]
            if low[0] > high[0]:
                low, high = high, low
            low += 1

    agrees(f, (ROWS,))


def test_the_row_that_a_loop_picks_is_a_view():
    def f(rows):
        best = rows[0]
        for row in rows:
            if row[0] < best[0]:
                best = row
        return best

    rows = ROWS.copy()
    zy.jit(f)(rows)[:] = 7
    f(expected := ROWS.copy())[:] = 7
    assert_same(rows, expected)
