"""State that the caller, the compiled code and code on the host all reach.

Each scenario builds its own state, runs a function three times, and returns all that it can see.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import logging
import operator
import os
import random
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.cluster.vq import kmeans2
from scipy.optimize import bisect
from support.agreement import agrees, assert_same

import zymase as zy

pytestmark = pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
X = np.array([1.0, -2.0, 3.0])
SCENARIOS = []


def scenario(f):
    SCENARIOS.append(f)
    return f


def thrice(f, *args):
    return [f(x, *args) for x in (X.copy(), -X, X * 2.5)]


@scenario
def bound_methods(wrap, _):
    history, pop, count = [], collections.deque([1, 2, 3]).popleft, itertools.count().__next__

    def f(x, callback):
        for _ in range(400):
            x = x * 0.99
            callback(x[0])
        return x * pop() + count()

    return thrice(wrap(f), history.append), history


@scenario
def a_deque_that_is_cleared_and_filled(wrap, _):
    last = collections.deque(maxlen=3)

    def f(x):
        last.clear()
        while abs(x[0]) > 1e-2:
            x = x * 0.99
            last.append(x[0])

    return thrice(wrap(f)), last


@scenario
def an_exit_stack(wrap, folder):
    def f(x):
        with contextlib.ExitStack() as stack:
            stack.callback(print, "last")
            if x[0] > 2:
                stack.callback(os.remove, folder / "file")
            print("first")
        return (folder / "file").exists()

    (folder / "file").touch()
    return thrice(wrap(f))


@scenario
def functions_that_python_calls(wrap, folder):
    @dataclasses.dataclass
    class Row:
        value: float
        number: int = dataclasses.field(default_factory=itertools.count().__next__)
        files: list = dataclasses.field(default_factory=lambda: os.listdir(folder))

    def f(x):
        found = list(filter(os.path.exists, [folder / "file"]))
        row = Row(x[0])
        operator.methodcaller("touch")(folder / "file")
        return row.number, row.files, len(found), len(list(folder.glob("*")))

    return thrice(wrap(f))


@scenario
def the_host_sees_what_the_trace_wrote(wrap, _):
    settings, weights = {"target": 0.0}, np.zeros(1)

    def residual(v):
        return v - settings["target"] - weights[0]

    def schedule():
        while True:
            yield settings["target"]

    steps = schedule()

    def f(x):
        found = []
        for k in 1.0, 2.0:
            settings["target"] += k
            weights[0] = x[1]
            found += [bisect(residual, -50, 50 + x[0]), next(steps)]
        return found

    return thrice(wrap(f)), settings, weights


@scenario
def a_replaced_stream(wrap, _):
    def f(x):
        old, sys.stdout = sys.stdout, (new := io.StringIO())
        print("inside", x)
        sys.stdout = old
        print("outside")
        return new.getvalue()

    return thrice(wrap(f))


@scenario
def a_weak_reference_to_an_argument(wrap, _):
    class Parent:
        time = 0.0

    def f(x, parent):
        parent.time += 1
        return x * parent.child.parent.time

    parent = Parent()
    parent.child = SimpleNamespace(parent=weakref.proxy(parent))
    return thrice(wrap(f), parent)


@scenario
def a_cached_function_on_one_path(wrap, _):
    @functools.cache
    def warn_once(message):
        print(message)

    def f(x):
        print("called")
        if x[0] < 0:
            warn_once("negative")

    return thrice(wrap(f))


@scenario
def scipy_draws(wrap, _):
    def f(x, rng):
        return kmeans2(np.arange(20.0) ** 2 * x[0], 3, iter=1, minit="points", seed=rng)[0]

    return thrice(wrap(f), rng := np.random.default_rng(0)), rng


@scenario
def drawn_objects(wrap, _):
    agents = [SimpleNamespace(wealth=0.0) for _ in range(3)]

    def f(x, rng):
        rng.choice(agents).wealth += x[0]
        rng.shuffle(agents)

    return thrice(wrap(f), random.Random(0)), agents


@scenario
def containers_keep_their_identity(wrap, _):
    a, b = SimpleNamespace(w=X * 1), SimpleNamespace(w=X * 2)
    holder, chosen = SimpleNamespace(items=(items := [0.0])), []

    def f(x):
        if x[0] > 2:
            holder.items = [1.0]
        if x[0] < 0:
            chosen.append(a)
        return a if x[0] > 0 else b

    compiled = wrap(f)
    found = [(compiled(x) is a, holder.items is items) for x in (X, -X, X * 3)]
    return found, [each is a for each in chosen]


@scenario
def traced_keys(wrap, _):
    seen = set()

    def f(x):
        seen.add(int(x.argmax()))
        counts = collections.Counter()
        for v in x:
            counts[int(v > 0)] += 1
        return counts, {"up": 1, "down": 2}["up" if x[0] > 0 else "down"]

    return thrice(wrap(f)), seen


@scenario
def text_and_exceptions(wrap, _):
    logger, stream = logging.Logger("test"), io.StringIO()
    logger.addHandler(logging.StreamHandler(stream))

    def f(x):
        with np.printoptions(precision=2):
            text = f"{x / 3}"
        try:
            {}["key"]
        except KeyError:
            logger.exception(text)
        if x[0] > 0:
            raise FileNotFoundError(2, f"no {x[0]}", "name") from KeyError("cause")

    with pytest.raises(FileNotFoundError) as caught:
        wrap(f)(X)
    lines = stream.getvalue().splitlines()
    return str(caught.value), caught.value.__cause__.args, lines[0], lines[-1]


@scenario
def code_after_a_branch_that_always_raises(wrap, _):
    log = []

    def f(x):
        if x[0] > 0:
            raise KeyError
        else:
            raise ValueError
        log.append(1)

    with pytest.raises(KeyError):
        wrap(f)(X)
    return log


@pytest.mark.parametrize("run", SCENARIOS)
def test_compiled_code_does_what_python_does(run, tmp_path, capsys):
    def seen(wrap, name):
        (tmp_path / name).mkdir()
        return run(wrap, tmp_path / name), capsys.readouterr().out

    assert_same(seen(zy.jit, "compiled"), seen(lambda f: f, "plain"))


def test_an_array_that_is_appended_and_returned():
    history = []

    @zy.jit
    def f(x):
        history.append(y := x * 2)
        return y

    assert [y is kept for y, kept in zip(thrice(f), history, strict=True)] == [True] * 3
    assert f.cache_info().traces == 1


def test_a_handler_gets_the_librarys_own_message():
    def f(x):
        try:
            return bisect(lambda v: v - x[0], 0, 9)
        except ValueError as error:
            return str(error)

    agrees(f, (X,), (-X,))


def test_each_lane_advances_an_iterator():
    count = itertools.count(1)
    assert_same(zy.vmap(lambda v: v * next(count))(np.ones(3)), np.array([1.0, 2.0, 3.0]))


def test_a_generator_cannot_change_an_attribute_unseen():
    state = SimpleNamespace(epoch=0)

    def batches():
        while True:
            state.epoch += 1
            yield X

    loader = batches()
    with pytest.raises(zy.TraceError, match=r"changes `\.epoch`"):
        zy.jit(lambda x: x * next(loader) * state.epoch)(X)
