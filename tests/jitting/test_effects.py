"""Checks, callbacks and donation, through `Program`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support.ir.modules import build, run, runner

from zymase import hlo, runtime
from zymase.errors import ModuleError, SourceLine, UnsupportedError
from zymase.jitting.program import Program
from zymase.passes.effects import without_checks

DEVICE = runtime.find_device(None)


class Failed(Exception):
    def __str__(self):  # Not its argument, so that `located` leaves the arguments alone.
        return f"failed: {self.args}"


def check(tag, failed, *details):
    hlo.check(failed, lambda *numbers: Failed(tag, *numbers), *details)


def failure(run, *arrays):
    try:
        run(*arrays)
    except Failed as error:
        return error.args
    return None


def count_to(n, step, condition=lambda i: None):
    def keep_going(i):
        condition(i)
        return i < n

    def body(i):
        step(i)
        return [i + 1]

    return hlo.while_(keep_going, body, [hlo.constant(0)])[0]


def record(log, tag, *values):
    hlo.callback(lambda *xs: log.append((tag, *(x.tolist() for x in xs))) or [], values, [])


def upload(*arrays):
    return [runtime.upload(np.asarray(array), DEVICE) for array in arrays]


def test_the_first_failure_wins_with_the_details_of_its_first_element():
    def body(i, x):
        with hlo.at_line(SourceLine("model.py", 7)):
            check("index", i < 0, i, x)
        check("value", x > 5, x)
        check("empty", hlo.full((0,), True, bool))
        return x

    i, x = np.array([[0, -3], [-4, 1]], np.int8), np.array([[9, 0.5], [1, 7]], np.float32)
    program = runner(build(body, i, x))
    assert failure(program, i, x) == ("index", -3, 0.5)
    assert failure(program, abs(i), x) == ("value", 9.0)
    np.testing.assert_array_equal(program(abs(i), -x), [-x])
    with pytest.raises(Failed, match=r"model\.py:7"):
        program(i, x)


def test_details_keep_their_values():
    details = [np.uint64(2**64 - 1), np.int64(-(2**63)), 0.1, ml_dtypes.bfloat16(1.5), -np.inf]
    function = build(lambda *xs: check("all", hlo.constant(True), *xs) or [], *details)
    assert failure(runner(function), *details) == ("all", 2**64 - 1, -(2**63), 0.1, 1.5, -np.inf)


@pytest.mark.parametrize("place", ["step", "condition"])
def test_nested_endless_loops_stop_at_a_failure(place):
    def body(limit):
        hooks = {"step": lambda j: None, place: lambda j: check(place, j >= limit, j)}
        return count_to(2**62, lambda i: count_to(2**62, **hooks))

    assert failure(runner(build(body, 0)), 5) == (place, 5)


@pytest.mark.parametrize("name", ["case", "if"])
def test_only_the_branch_taken_is_checked(name):
    def body(p, x):
        def checked(tag):
            callee = build(lambda y: check(tag, y < 0) or -y, 0.0)
            return hlo.Region((), lambda: hlo.composite("@test.checked", [x], callee))

        index = p if name == "if" else hlo.convert(~p, np.int32)
        return hlo.emit(name, [index], [x.type], regions=[checked("yes"), checked("no")]).results

    function = build(body, True, 0.0)
    program = runner(function)
    assert [failure(program, p, -1.0) for p in (True, False)] == [("yes",), ("no",)]
    assert program(True, 2.0) == [-2.0]
    assert run(without_checks(function), True, -2.0) == [2.0]


def test_a_check_inside_a_reducer_is_refused():
    def body(x):
        return hlo.reduce([x], [0], [0], lambda a, b: check("sum", b < 0) or [a + b])

    with pytest.raises(UnsupportedError, match=r"stablehlo\.reduce"):
        runner(build(body, np.ones(3)))


def test_callbacks_run_once_each_in_order_and_not_after_a_failure():
    log = []

    def body(n):
        record(log, "start")
        count_to(n, lambda i: record(log, "step", i), lambda i: record(log, "test", i))
        check("long", n > 1)
        record(log, "end")
        record(log, "end")
        return []

    program = runner(build(body, 0))
    program(1)
    assert log == [("start",), ("test", 0), ("step", 0), ("test", 1), ("end",), ("end",)]
    log.clear()
    assert failure(program, 2) == ("long",)
    assert log[-2:] == [("step", 1), ("test", 2)]


def calling(function, x):
    return build(lambda y: hlo.callback(function, [y], [y.type]), x)


@pytest.mark.parametrize("dtype", [bool, np.uint8, ml_dtypes.bfloat16, np.complex128])
def test_a_callback_owns_its_arguments_and_may_return_any_strides(dtype):
    kept = []
    x = np.arange(9).reshape(3, 3).astype(dtype)

    def turn(y):
        kept.append(y)
        y[0, 0] = 1
        return [y.T[::-1]]

    def body(y):
        return hlo.callback(turn, [hlo.transpose(y, (1, 0))], [y.type])

    program = runner(build(body, x))
    (result,) = program(x)
    program(np.zeros_like(x))
    x[0, 0] = 1
    np.testing.assert_array_equal(result, x[::-1])
    np.testing.assert_array_equal(kept[0], x.T)


@pytest.mark.parametrize(
    "results", [[], [np.ones(3)] * 2, [np.ones(10**5)], [np.ones(3, np.int64)], [None], None]
)
def test_wrong_results_of_a_callback_are_refused(results):
    with pytest.raises(TypeError):
        run(calling(lambda x: results, np.ones(3)), np.ones(3))


def test_big_endian_results_are_read_rightly():
    x = np.arange(3.0)
    np.testing.assert_array_equal(run(calling(lambda y: [y.astype(">f8")], x), x), [x])


@pytest.mark.parametrize("error", [KeyError("lost"), KeyboardInterrupt()])
def test_the_exception_of_a_callback_comes_back_and_ends_the_loop(error):
    def fail(i):
        raise error

    function = build(lambda: count_to(2**62, lambda i: hlo.callback(fail, [i], [i.type])))
    assert Program(function, DEVICE).run([])[1] is error


def test_programs_that_differ_in_host_objects_share_only_the_executable():
    def program(k):
        def body(x):
            with hlo.at_line(SourceLine("model.py", k)):
                check(k, x < 0)
                return hlo.callback(lambda y: [y * k], [x], [x.type])

        return Program(build(body, 1.0), DEVICE)

    programs = {k: program(k) for k in (2, 3)}
    assert programs[2].executable is programs[3].executable
    for k, each in programs.items():
        assert runtime.download(each.run(upload(5.0))[0][0]) == 5 * k
        error = each.run(upload(-5.0))[1]
        assert (error.args, error.source_line.line) == ((k,), k)


def test_threads_get_their_own_errors():
    both_inside = threading.Barrier(2, timeout=30)

    def fail_if_odd(x):
        both_inside.wait()
        if x % 2:
            raise Failed(int(x))
        return [x]

    program = runner(calling(fail_if_odd, 0))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda x: failure(program, x), [1, 2])) == [(1,), None]


def test_a_callback_may_run_a_program():
    x = np.ones((300, 300))
    inner = runner(build(lambda y: hlo.matmul(y, y), x))
    np.testing.assert_array_equal(run(calling(inner, x), x), [x @ x])


@pytest.mark.parametrize("target", ["zymase.callback", "xla_ffi_python_cpu_callback"])
def test_a_parsed_callback_is_refused(target):
    text = f"""func.func @main() {{
      stablehlo.custom_call @{target}() {{has_side_effect = true}} : () -> ()
      return }}"""
    with pytest.raises(ModuleError, match="calls Python code"):
        run(hlo.parse(text))


@pytest.mark.parametrize("size", [3, 10**6])
def test_donation_is_in_place_unless_a_snapshot_views_the_buffer(size):
    x = np.zeros(size)
    program = Program(build(lambda y: y + 1, x), DEVICE, donated={0: 0})
    buffers = upload(x)
    address = buffers[0].unsafe_buffer_pointer()
    buffers, _ = program.run(buffers)
    assert buffers[0].unsafe_buffer_pointer() == address
    view = runtime.snapshot(buffers[0])[1:]
    for _ in range(3):
        buffers, _ = program.run(buffers)
    assert (runtime.download(buffers[0]) == 4).all()
    assert (view == 1).all()


@pytest.mark.parametrize("donated", [{0: 0}, {1: 1}, {0: 0, 1: 1}])
def test_one_buffer_may_be_two_arguments(donated):
    program = Program(build(lambda a, b: [a + 1, b * a], 0.0, 0.0), DEVICE, donated=donated)
    (buffer,) = upload(3.0)
    results, _ = program.run([buffer, buffer])
    assert [runtime.download(result) for result in (*results, buffer)] == [4, 9, 3]


def test_donated_results_hold_the_old_values_after_a_failure():
    def body(x, y, i):
        for start in (i, i + 1):
            x = hlo.dynamic_update_slice(x, hlo.dynamic_slice(x, [start - 1], [2]) * 10, [start])
        check("far", i > 2)
        return [y * 2, x]

    x = np.arange(1.0, 7.0)
    program = Program(build(body, x, x, 0), DEVICE, donated={0: 1, 1: 0})
    for i, expected in [(1, [-2 * x, [1, 10, 100, 200, 5, 6]]), (3, [-x, x])]:
        results, error = program.run(upload(x, -x, i))
        assert isinstance(error, Failed) == (i == 3)
        np.testing.assert_array_equal([runtime.download(r) for r in results], expected)
