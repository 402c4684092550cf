"""Effects happen on every call, once, in order, with real values, and only on the path taken."""

import contextlib
import dataclasses
import io
import json
import logging
import os
import queue
import sqlite3
import sys
import threading
import time
import warnings

import numpy as np
import pytest
import scipy.stats
import tqdm
from support.agreement import assert_same
from support.effects import observed, prints_alike

import zymase as zy

pytestmark = pytest.mark.quick_code
X = np.array([1.5, -2.0, 3.25])


def heavy(x):
    return np.sin(x) * 0.5 + np.cos(x) * 0.25 + np.tanh(x) * 0.125


def is_rolled(compiled):
    return "while" in compiled.explain()


def test_print_shows_real_values_on_the_path_taken():
    def f(x, n):
        print("start", x, x[0], n, sep="|")
        if x[0] > 0:
            print("positive" if x[1] > 0 else "mixed", {"x": [x * 2]}, x[x > 0])
        return x * n

    prints_alike(f, (X, 2), (-X, 2), (X * X, 2), traces=1)


def test_a_long_loop_that_prints_stays_rolled():
    def f(x):
        for i in range(500):
            x = heavy(x)
            if i % 100 == 0:
                print(f"step {i:3d}: {x.sum():.6f}")
        return x

    assert is_rolled(prints_alike(f, (X,), (-X,), traces=1))


def test_a_branch_that_is_not_taken_deletes_no_file(tmp_path):
    @zy.jit
    def f(x, path):
        if not np.isfinite(x).all():
            os.remove(path)
        return x

    (path := tmp_path / "data").write_text("kept")
    f(X, path)
    assert path.exists()
    f(X * np.nan, path)
    assert not path.exists()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_files_are_written_and_read_in_order(tmp_path):
    def f(x, path):
        with open(path, "w") as log:
            for v in x:
                log.write(f"{v:.2f}\n")
        open(path, "a").write("9\n")  # noqa: SIM115 (it relies on the file's being dropped)
        total = 0.0
        with open(path) as lines:
            for line in lines:
                total += float(line)
        return x * total

    prints_alike(f, (X, tmp_path / "log"), (2 * X, tmp_path / "log"))


def test_a_file_that_is_passed_needs_no_new_trace():
    f = zy.jit(lambda x, log: (log.write(f"{x.sum()}"), x)[1])
    for scale in (1, 2, 3):
        f(X * scale, log := io.StringIO())
        assert log.getvalue() == str(2.75 * scale)
    assert f.cache_info().traces == 1


def test_what_is_saved_is_loaded_anew_whatever_its_shape(tmp_path):
    path, out = tmp_path / "in.npy", tmp_path / "out.npy"

    @zy.jit
    def f(x):
        np.save(out, y := np.load(path).sum(0) * x)
        return y

    for rows in (2, 2, 3, 2, 3):
        np.save(path, data := np.random.default_rng().random((rows, 3)))
        assert_same(f(X), data.sum(0) * X)
        assert_same(np.load(out), data.sum(0) * X)
    assert f.cache_info().traces == 3  # The first only finds out that the shape is needed.


@pytest.mark.filterwarnings("error")
def test_the_environment_is_read_on_every_call(monkeypatch):
    def f(x):
        mode = os.environ.get("ZY_MODE")
        size = int(os.environ["ZY_SIZE"])
        if mode is None:
            return x * float(os.environ["ZY_SIZE"])
        return {"ones": np.ones, "zeros": np.zeros}[mode](size), "ZY_MODE" in os.environ

    compiled = zy.jit(f)
    for mode, size in (None, "2"), (None, "3"), ("ones", "3"), ("zeros", "4"), (None, "5"):
        monkeypatch.setenv("ZY_SIZE", size)
        monkeypatch.setenv("ZY_MODE", mode) if mode else monkeypatch.delenv("ZY_MODE", False)
        assert_same(compiled(X), f(X))


def test_clocks_go_on():
    f = zy.jit(lambda x: (time.time_ns(), x * time.perf_counter()))
    for _ in range(2):
        before = time.time_ns()
        assert before <= f(X)[0] <= time.time_ns()
    assert f.cache_info().traces == 1


@pytest.mark.filterwarnings("error")
def test_logging_has_every_record_with_its_line(caplog):
    logger = logging.getLogger("solver")

    def f(x):
        for i in range(500):
            x = heavy(x)
            logger.warning("step %d: %.5f", i, x[0])
        logging.error(f"{x.round(5)}")
        return x

    def records(function):
        caplog.clear()
        function(X)
        return [(r.getMessage(), r.lineno, r.funcName, r.threadName) for r in caplog.records]

    compiled = zy.jit(f)
    assert records(compiled) == records(compiled) == records(f)
    assert is_rolled(compiled)


def test_warnings_blame_the_line_that_python_blames():
    def inner(x):
        if x[0] < 0:
            warnings.warn(f"negative: {x[0]}", RuntimeWarning, stacklevel=2)

    def f(x):
        warnings.warn("always", stacklevel=1)
        return inner(x)

    def seen(function, x):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(x)
        return [(str(w.message), w.category, w.filename, w.lineno) for w in caught]

    compiled = zy.jit(f)
    for x in X, -X, X:
        assert seen(compiled, x) == seen(f, x)


@pytest.mark.parametrize("way", ["head", "variable", "enumerate", "trange", "update", "with"])
@pytest.mark.filterwarnings("error")
def test_a_progress_bar_counts_every_step(way):
    def f(x, out):
        options = {"file": out, "bar_format": "{desc} {n}/{total}", "mininterval": 0, "miniters": 1}
        if way == "head":
            for _ in tqdm.tqdm(range(200), **options):
                x = heavy(x)
        elif way == "variable":
            for i in (bar := tqdm.tqdm(range(200), **options)):
                x = heavy(x)
                bar.set_description(f"{i} {x[0]:.3f}")
        elif way == "enumerate":
            for i, v in enumerate(tqdm.tqdm(np.arange(200.0), **options)):
                x = heavy(x) + v / (i + 1)
        elif way == "trange":
            for _ in tqdm.trange(200, **options):
                x = heavy(x)
        elif way == "with":
            with tqdm.tqdm(range(200), **options) as bar:
                for _ in bar:
                    x = heavy(x)
        else:
            with tqdm.tqdm(total=200, **options) as bar:
                for _ in range(200):
                    x = heavy(x)
                    bar.update()
        return x

    compiled, expected = zy.jit(f), f(X, plain := io.StringIO())
    for _ in range(2):
        assert_same(compiled(X, ours := io.StringIO()), expected)
        assert ours.getvalue() == plain.getvalue()
    assert is_rolled(compiled)


def test_another_librarys_draws_keep_their_place_among_ours():
    def f(x):
        return np.random.rand() * x + scipy.stats.norm.rvs(size=3) * np.random.rand()

    def draws(function):
        np.random.seed(0)
        return [function(X) for _ in range(3)]

    assert_same(draws(zy.jit(f)), draws(f))


def test_appends_to_outer_lists_need_no_new_trace():
    def run(transform):
        history = []

        def f(x, steps):
            history.append(x.sum())
            while x[0] < 20:
                x = x * 2
                steps.append({"x": x, "text": f"{x[0]}"})
            history.extend(["end", x[0]])

        g, lists = transform(f), [[], [], [1]]
        for scale, steps in enumerate(lists, 1):
            g(X * scale, steps)
        return g, history, lists

    compiled, *found = run(zy.jit)
    assert_same(found, list(run(lambda f: f)[1:]))
    assert compiled.cache_info().traces == 1


def test_a_list_that_is_read_or_holds_what_changes_is_pythons():
    def run(transform):
        read, aliased, filled, given = [], [], [], []

        def f(x):
            read.append(x[0])
            aliased.append(y := x * 2)
            y += len(read) * read[-1]
            filled.append(record := {})
            record["y"] = y.sum()
            given.append(x)

        g, x = transform(f), X.copy()
        for _ in range(3):
            g(x)
        return read, aliased, filled, [item is x for item in given]

    assert_same(run(zy.jit), run(lambda f: f))


def test_an_iterator_and_a_queue_advance():
    def run(transform):
        items, results = iter([X, 2 * X, 3 * X]), queue.Queue()
        g = transform(lambda x: results.put(x + next(items)))
        return [(g(X), results.get_nowait()) for _ in range(3)]

    with warnings.catch_warnings(action="ignore", category=zy.HostCallWarning):
        assert_same(run(zy.jit), run(lambda f: f))


TEXTS = {
    "methods": lambda x: f"{x.sum():.1f}E".lower().split("."),
    "percent": lambda x: "%6.2f|%s" % (x[0], x),  # noqa: UP031
    "format": lambda x: f"{x[0]:>8.3} {x!r}",
    "join": lambda x: ", ".join(f"{v:g}" for v in x) + "!",
    "builtins": lambda x: (str(x), repr([x[0]]), format(x[1], "e"), len(str(x[0]))),
    "spec": lambda x: f"{x[0]:.{int(abs(x[2]))}f}",
    "key": lambda x: {"1.5": 1, "-1.5": 2}[f"{x[0]}"],
    "compared": lambda x: x * 2 if f"{x[0]:.0f}" == "2" else x,
    "json": lambda x: json.dumps({"x": x.tolist(), "n": float(x[0])}),
    "numpy": lambda x: np.array2string(x, precision=1),
    "chosen": lambda x: ("up" if x[0] > 0 else "down").upper(),
    "sorted": lambda x: sorted(f"{v}" for v in x),
    "repeated": lambda x: "#" * int(abs(x[2])) + "|",
    "optional": lambda x: largest_above(x, 2),
    "class": lambda x: described(x),
    "raised": lambda x: fail(f"bad {x}", x[0]) if x[0] < 0 else x,
}


def largest_above(x, least):
    best = None
    for v in x:
        if v > least:
            best = v
    print(best)
    return f"{best}"


def described(x):
    @dataclasses.dataclass
    class Point:
        x: np.ndarray

    return repr(Point(x))


def fail(*args):
    raise ValueError(*args)


@pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
@pytest.mark.parametrize("name", TEXTS)
def test_text_made_of_traced_values_is_real(name):
    prints_alike(TEXTS[name], (X,), (-X,))


def test_text_that_nothing_reads_costs_no_callback():
    def f(x):
        for k in range(10**6):
            label = f"step {k}"  # noqa: F841
            x = heavy(x) + 0.1
            if k > x[0] * 400:
                break
        return x

    assert "callback" not in prints_alike(f, (X,), traces=1).explain().partition("\n")[2]


def test_effects_before_a_failure_have_happened_and_no_later_ones():
    def f(x, i):
        print("before", x[0])
        y = x[i]
        print("after", y)
        if len(x) == 3 and i == 1:
            sys.exit(f"stop at {y}")
        return x.reshape(2, 2) if x.dtype == np.float32 else y

    prints_alike(f, (X, np.int64(0)), (X, np.int64(7)), (X, np.int64(1)), (np.float32(X), 0))
    prints_alike(lambda x: (print(x), fail(f"{x[0]}")), (X,), (-X,))
    prints_alike(
        lambda x: zy.grad(lambda x: (print(x), fail("no")))(x),
        (X,),
        plain=lambda x: (print(x), fail("no")),
    )


def test_a_failure_leaves_the_with_statements_that_it_is_in():
    lock = threading.Lock()

    @zy.jit
    def f(x, i):
        with lock:
            return x[i]

    with pytest.raises(IndexError):
        f(X, np.int64(7))
    assert not lock.locked()


def test_the_errors_of_host_calls_are_caught_where_python_catches_them(tmp_path):
    def f(x, path):
        try:
            scale = float(path.read_text())
        except FileNotFoundError as error:
            print("missing", error.errno)
            scale = 1.0
        finally:
            print("done")
        with contextlib.suppress(OSError):
            os.remove(path)
        return x * scale

    compiled, path = zy.jit(f), tmp_path / "scale"
    for text in None, "2", None, "3", "many":
        seen = []
        for function in f, compiled:
            path.write_text(text) if text else None
            seen.append(observed(function, (X, path)))
        assert_same(*seen)


def test_a_new_attempt_repeats_no_effect():
    def f(x, call):
        call(lambda: print("called back"), None)
        print("once", x[0])
        n = 1
        for _ in range(100):
            x, n = heavy(x), n * 3
        return x, n % 1000

    prints_alike(f, (X, zy.callback))


def test_effects_happen_once_under_grad_and_for_each_lane_under_vmap(capsys):
    def f(x):
        for i in range(300):
            x = heavy(x)
            if i % 150 == 0:
                print(f"{i} {x:.4f}")
        while x < 2:
            print("doubling", np.round(x, 4))
            x = x * 2
        return x

    expected = [(f(v), capsys.readouterr().out)[1] for v in X[:2]]
    for transform in zy.grad, zy.hessian, lambda f: zy.grad(zy.checkpoint(f)):
        transform(f)(X[0])
        assert capsys.readouterr().out == expected[0]
    zy.vmap(f)(X[:2])
    assert sorted(capsys.readouterr().out.splitlines()) == sorted("".join(expected).splitlines())


def test_functions_that_python_calls_for_us_have_effects_too():
    @contextlib.contextmanager
    def section(name):
        print("enter", name)
        yield
        print("leave", name)

    class Noisy:
        def __init__(self, x):
            self.x = x

        @property
        def total(self):
            print("total", self.x)
            return self.x.sum()

        def __add__(self, other):
            print("add", other)
            return self.x + other

        def __repr__(self):
            return f"Noisy({self.x[0]:.1f})"

    def f(x):
        with section(x[0]), np.printoptions(precision=1):
            noisy = Noisy(x)
            print(noisy, f"{noisy}")
            return noisy + noisy.total

    prints_alike(f, (X,), (-X,), traces=1)


def test_code_without_source_prints_and_reads_the_clock():
    names = {"time": time}
    exec("def f(x):\n print(x, f'{x[0]:.2f}')\n return time.time_ns() > 0", names)
    prints_alike(names["f"], (X,), (-X,))
    exec("def g(x): return len(str(x))", names)
    with pytest.raises(zy.TraceError, match="needs the function's source"):
        zy.jit(names["g"])(X)


def test_host_calls_run_on_the_callers_thread():
    database = sqlite3.connect(":memory:")
    database.execute("create table t (v)")

    @zy.jit
    def f(x):
        y, z = np.tanh(x @ x), np.sin(x) @ x
        for _ in range(20):
            y = np.tanh(y @ x) * np.sin(y) + np.cos(y) * 3 + np.exp(-y)
            database.execute("insert into t values (?)", (float(y[0, 0]),))
        return y + z

    for _ in range(2):
        f(np.ones((600, 600)) / 600)
    assert database.execute("select count(*) from t").fetchone() == (40,)
    database.close()


def test_an_exported_module_has_no_effects(tmp_path, capsys):
    np.save(tmp_path / "w.npy", X)
    module = zy.jit(lambda x: (print(f"{x}"), x * np.load(tmp_path / "w.npy"))[1]).lower(X)
    module.save(tmp_path / "module")
    assert_same(zy.Module.load(tmp_path / "module")(X), X * X)
    assert capsys.readouterr().out == ""
