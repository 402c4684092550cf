import importlib.util
import linecache
import sys
import traceback

import numpy as np
import pytest
from support.agreement import agrees, is_left_to_python

import zymase as zy
from zymase.frontend.rewrite import grammar

SOURCE = """
def f(x):
    if x > 0:
        return x * 2
    return x
"""
CALLS = (np.array(1.0)[()],), (np.array(-1.0)[()],)


def defined(file):
    names = {}
    exec(compile(SOURCE, file, "exec"), names)
    return names["f"]


def imported(path, text):
    path.write_bytes(text)
    spec = importlib.util.spec_from_file_location("module_of_a_user", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def test_without_source_the_error_names_the_combinator():
    calls = (np.array(1.0),), (np.array(-1.0),)
    is_left_to_python(defined("<string>"), *calls, because=r"zymase\.cond")


def test_a_notebook_cell(monkeypatch):
    name = "<ipython-input-1-abc>"
    monkeypatch.setitem(linecache.cache, name, (len(SOURCE), None, SOURCE.splitlines(True), name))
    agrees(defined(name), *CALLS, traces=1)


def test_a_file_with_a_byte_order_mark_and_crlf(tmp_path):
    text = SOURCE.replace("\n", "\r\n").encode("utf-8-sig")
    agrees(imported(tmp_path / 'it\'s "odd".py', text), *CALLS, traces=1)


def test_a_file_edited_since_it_ran_is_not_believed(tmp_path):
    f = imported(tmp_path / "edited.py", SOURCE.encode())
    (tmp_path / "edited.py").write_text(SOURCE.replace("2", "3"))
    assert zy.jit(f)(1.0) == 2
    is_left_to_python(f, (np.array(1.0),), (np.array(-1.0),), because="Python bool")


def test_two_lambdas_on_one_line():
    for f in (lambda x: x if x > 0 else 2 * x, lambda x: x if x > 0 else 3 * x):
        agrees(f, *CALLS, traces=1)


def test_a_traceback_shows_the_users_lines():
    def f(x):
        while x.sum() > 0:
            if x[0] > 1:
                x = x @ np.ones(5)
        return x

    with pytest.raises(ValueError) as caught:
        zy.jit(f, strict=True)(np.ones(2))
    lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert lines[1:] == ["while x.sum() > 0:", "if x[0] > 1:", "x = x @ np.ones(5)"]


def test_other_python_keeps_its_meaning():
    def f(x):
        import operator as op

        def squares(n):
            for i in range(n):
                if i % 2:
                    yield i * i

        def frame():
            a = 1
            if a:
                b = 2
            return sorted(locals()), b

        total: float = 0.0
        first, *rest = [n for n in squares(6) if n > 1 or n == 1]
        for key, (low, high) in {"k": (1, 2)}.items():
            try:
                total += {}[key]
            except KeyError as error:
                total += len(error.args) + high - low
                continue
            finally:
                total += 10
        del key
        while rest:
            total = op.add(total, rest.pop())
        return x * total + first, frame(), [] or "default", 1 < 2 > 3  # noqa: SIM222

    agrees(f, (np.ones(2),))


NEWER_PYTHON = """
import numpy as np
lazy import settings_of_a_test as settings

TABLE = frozendict(weights=np.ones(2))

def f(x):
    return np.array([*row for row in (x, x)]).sum() * TABLE["weights"] * settings.SCALE
"""


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
def test_lazy_imports_frozen_dicts_and_unpacking(tmp_path, monkeypatch):
    (tmp_path / "settings_of_a_test.py").write_text("SCALE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    f = imported(tmp_path / "newer.py", NEWER_PYTHON.encode())
    compiled, x = zy.jit(f), np.array([1.0, 2.0])
    assert compiled(x).tolist() == [12, 12]
    sys.modules["settings_of_a_test"].SCALE = 3
    f.__globals__["TABLE"]["weights"][0] = 0
    assert compiled(x).tolist() == [0, 18]


@pytest.mark.parametrize("unknown", ["NamedExpr", "ifs"])
def test_syntax_of_a_later_python_is_refused(unknown, monkeypatch):
    def f(x):
        return [y for i in range(3) if (y := x + i) is not None]

    monkeypatch.setattr(grammar, "KNOWN", grammar.KNOWN - {unknown})
    with pytest.raises(zy.UnsupportedError, match=f"(?s){unknown}.*test_source.py"):
        zy.jit(f)(np.ones(2))
