"""`.profile()` makes one call, and gives its time to the user's lines."""

import inspect
from unittest import mock

import numpy as np
import pytest

import zymase as zy
from zymase import backends
from zymase.runtime import profiler

A = np.full((60, 60), 0.01)


def loss(w):
    hidden = np.tanh(w @ w)
    is_small = np.sort(hidden) < 9  # <b>
    return np.sum(np.cos(hidden) * is_small)


def times(profile, function):
    first = inspect.getsourcelines(function)[1]
    return {line.line - first: line for line in profile.lines if line.file == __file__}


def test_values_and_derivatives_are_apart():
    profile = zy.grad(loss).profile(A)
    found = times(profile, loss)
    assert found[1].value > 0 and found[1].derivative > 0
    assert found[2].value > 0 and found[2].derivative == 0
    assert "hidden = np.tanh(w @ w)" in str(profile)
    page = profile._repr_html_()
    assert "# &lt;b&gt;" in page and "<b>" not in page


def test_lines_in_a_loop_and_a_method_that_runs_once(capsys):
    class Model:
        @zy.compile
        def run(self, a):
            print("called")
            for _ in range(500):
                a[:] = np.sin(a) + 1
                a[:] = a @ A

    def plain(a):
        for _ in range(500):
            a = (np.sin(a) + 1) @ A
        return a

    a = A.copy()
    profile = Model().run.profile(a)
    assert capsys.readouterr().out == "called\n"
    np.testing.assert_allclose(a, plain(A))
    assert "np.sin(a)" in str(profile) and "a @ A" in str(profile)


def test_an_equal_program_on_other_lines_keeps_its_own():
    def first(a):
        return np.sin(a)

    def second(a):
        return np.sin(a)

    for function in first, second:
        assert [*times(zy.jit(function).profile(A), function)] == [1]


@pytest.mark.parametrize("last", [np.cos, np.sort])
def test_an_argument_that_is_read_where_it_lies(last):
    def run(a):
        return last(np.sin(a))

    assert [*times(zy.jit(run).profile(np.ones((200, 200))), run)] == [1]


def test_an_error_passes_and_the_profiler_stops():
    pick = zy.jit(lambda a, i: a[i] * 2)
    with pytest.raises(IndexError):
        pick.profile(A, np.array(99))
    assert pick.profile(A, np.array(9)).lines


def test_time_counts_once():
    text = """
%body (p: f32[4]) -> f32[4] {
  %a = f32[4]{0} add(%p, %p), metadata={op_name="line0"}
  ROOT %b = f32[4]{0} add(%a, %a), metadata={op_name="line1"}
}
ENTRY %main (x: f32[4]) -> f32[4] {
  %loop = f32[4]{0} while(%x), body=%body
  ROOT %c = f32[4]{0} copy(%b)
}"""
    spans = [(0, 10, "loop"), (1, 5, "a"), (3, 9, "b"), (11, 12, "c")]
    found = profiler.seconds_by_label([profiler.Span(*span) for span in spans], text)
    assert found == {"line0": 2 + 1 + 1, "line1": 1 + 4 + 1 + 1}


def test_a_function_of_variable_sizes_is_not_compiled_while_it_is_timed():
    compiled = zy.compile(lambda x: np.tanh(x @ x.swapaxes(1, 2)).sum(), dynamic=True)
    with mock.patch.object(backends, "prepare", side_effect=backends.prepare) as prepare:
        assert compiled.profile(np.ones((9, 520, 130))).lines
    assert prepare.call_count == 1
