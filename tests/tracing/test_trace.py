"""Traces, the state that they hold, and buffers and their views, below `compile`."""

import numpy as np
import pytest
from support.ir.modules import run

import zymase as zy
from zymase import hlo, tracing

X = np.arange(24.0).reshape(2, 3, 4)
VIEWS = [
    lambda a: a[1:, ::-2],
    lambda a: a.T[1],
    lambda a: a.reshape(6, 4)[::2, None],
    lambda a: a.swapaxes(0, 1).reshape(-1),  # A copy.
    lambda a: a[:, 1].ravel(),  # A copy.
]


def argument(trace, like):
    return tracing.new_array(trace.builder.argument(hlo.TensorType(like.shape, like.dtype)))


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_reaches_the_buffer_where_numpy_makes_a_view(view):
    expected = X.copy()
    view(expected)[...] *= -1
    with tracing.Trace() as trace:
        x = argument(trace, X)
        assert (
            view(x).shape == view(X).shape and np.shares_memory(view(x), x) == (expected < 0).any()
        )
        view(x)[...] *= -1
        function = trace.builder.finish([tracing.value_of(x)])
    np.testing.assert_array_equal(run(function, X)[0], expected)


def test_an_inner_trace_leaves_outer_buffers_alone_until_it_is_committed():
    with tracing.Trace() as outer:
        x = argument(outer, X)
        with tracing.Trace() as inner:
            x += 1
            closure = inner.finish([])
        before = tracing.value_of(x)
        closure.commit(closure.function(*closure.function.captures))
        function = outer.builder.finish([before, tracing.value_of(x)])
    np.testing.assert_array_equal(run(function, X), [X, X + 1])


def test_a_value_cannot_be_used_once_its_trace_has_ended():
    with tracing.Trace() as trace:
        x = argument(trace, X)
    with pytest.raises(zy.TraceError, match="leaked"), tracing.Trace():
        np.sin(x)


def test_local_state_is_shared_with_inner_traces_and_no_others():
    class Notes(tracing.TraceLocal):
        pass

    with tracing.Trace():
        first = Notes.current()
        with tracing.Trace():
            assert Notes.current() is first
    with tracing.Trace():
        assert Notes.current() is not first
    assert Notes.current() is not Notes.current()
