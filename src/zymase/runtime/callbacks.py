"""The host's side of callbacks.

Executables hold only `dispatch`, and each run names its own functions. So programs that differ
only in those functions share an executable, and threads can run one at the same time.
"""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import dis
import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from zymase.errors import located
from zymase.hlo import INDEX, Array, Op, TensorType, Value
from zymase.hlo.abi import HostCall, NumpyKernel
from zymase.runtime.buffers import DeviceBuffer, upload, wait_for
from zymase.runtime.mesh import Place

_F = TypeVar("_F", bound=Callable[..., object])
_AFTER_AWAIT = 3


@dataclasses.dataclass
class Run:
    number: int
    buffer: DeviceBuffer
    """It holds the number, and is the executable's last argument."""
    place: Place
    sites: Sequence[Op]
    journal: Any
    thread: int | None
    """The caller's, if the host calls must run on it."""
    context: contextvars.Context = dataclasses.field(default_factory=contextvars.copy_context)
    requests: queue.SimpleQueue[Callable[[], Sequence[Any]] | None] | None = None
    """Where the caller waits for work, if it does."""
    answers: queue.SimpleQueue[Sequence[Any]] = dataclasses.field(init=False)
    error: BaseException | None = None
    """What a callback raised. XLA would keep only its text."""


class WrongThread(BaseException):
    """XLA has moved the run to a thread of its own. Run it again, `served`."""


_runs: dict[int, Run] = {}


_numbers = itertools.count()
_free: dict[Place, list[tuple[int, DeviceBuffer]]] = collections.defaultdict(list)
"""The numbers of ended runs, with their buffers, since an upload takes as long as a short call."""


def begin(sites: Sequence[Op], journal: object, is_bound: bool, place: Place) -> Run:
    """A run that `dispatch` finds by its number, until `end`."""
    try:
        number, buffer = _free[place].pop()
    except IndexError:
        buffer = upload(np.array(number := next(_numbers), INDEX), place)
    thread = threading.get_ident() if is_bound else None
    run = _runs[number] = Run(number, buffer, place, sites, journal, thread)
    return run


def end(run: Run | None) -> None:
    if run is not None and _runs.pop(run.number, None) is run:
        _free[run.place].append((run.number, run.buffer))


def _entered_without_signals(function: _F) -> _F:
    """Python handles pending signals as it enters a function, where no `try` can cover them.

    It does not as it comes back from an `await`, so the first instruction claims to do that.
    """
    code = bytearray(function.__code__.co_code)
    code[2 * code[::2].index(dis.opmap["RESUME"]) + 1] = _AFTER_AWAIT
    function.__code__ = function.__code__.replace(co_code=bytes(code))
    return function


@_entered_without_signals
def dispatch(run_id: Array, number: Array, status: Array, *operands: Array) -> tuple[Array, ...]:
    """Call a site's function, unless something has failed. Returns the status and the results.

    No exception may reach XLA, which would lose the donated arrays: not even a Ctrl-C that came
    while the device was at work.
    """
    try:
        run = _runs[int(run_id)]
        site = run.sites[int(number) - 1]
        if status[0]:
            return status, *_blanks(site)
        if run.error is not None:
            raise run.error
        if isinstance(site.host, NumpyKernel):
            return status, *site.host(operands)
        if isinstance(site.host, HostCall):
            results = _on_the_right_thread(run, site.host, operands)
            return status, *(_checked(results, site.results) if site.results else ())
        # XLA's memory is only valid during the call.
        return status, *_checked(site.host(*map(np.array, operands)), site.results)
    except BaseException as error:
        run = _runs[int(run_id)]
        site = run.sites[int(number) - 1]
        run.error = located(error, site.line)
        return np.full_like(status, number), *_blanks(site)


def _blanks(site: Op) -> list[Array]:
    return [np.zeros(x.shape, x.dtype) for x in site.results]


def _on_the_right_thread(run: Run, call: HostCall, operands: Sequence[Array]) -> Sequence[Any]:
    """Locks, database connections and `np.printoptions` all belong to one thread."""
    if run.thread == threading.get_ident():
        return call(run.journal, operands)
    if run.requests is None and (call.on_any_thread or run.thread is None):
        return run.context.run(call, run.journal, operands)
    if run.requests is None:
        raise WrongThread
    run.requests.put(lambda: call(run.journal, operands))
    answer = run.answers.get()
    if run.error is not None:
        raise run.error
    return answer


def served(
    run: Run, started: Iterable[list[Any]], stop_loops: Callable[[], None] = lambda: None
) -> Iterator[list[Any]]:
    """Have another thread wait for the program, while this one makes its host calls."""
    requests = run.requests = queue.SimpleQueue()
    run.answers = queue.SimpleQueue()
    ended: list[list[Any] | BaseException] = []

    def finish() -> None:
        try:
            (results,) = started
            wait_for(results[-2])  # The status, which comes before the run.
            ended.append(results)
        except BaseException as error:
            ended.append(error)
        requests.put(None)

    def answer(request: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        try:
            return () if run.error else request()
        except BaseException as error:
            run.error = error
            return ()

    threading.Thread(target=finish, daemon=True).start()
    while not ended:
        try:
            while not ended and (request := requests.get()):
                run.answers.put(answer(request))
        except BaseException as interrupt:  # The program must end first: it holds our arrays.
            run.error = interrupt
            run.answers.put(())
            stop_loops()
    if isinstance(ended[0], BaseException):
        raise ended[0]
    yield ended[0]


def _checked(results: Sequence[Any], declared: Sequence[Value]) -> list[Array]:
    """XLA copies the results' bytes unseen: it would misread them, or abort the process."""
    types = [x.type for x in declared]
    arrays = [np.asarray(result, order="C") for result in results]
    if [(x.shape, x.dtype) for x in arrays] == [tensor[:2] for tensor in types]:
        return arrays
    given = [TensorType(array.shape, array.dtype.newbyteorder("=")) for array in arrays]
    if given != types:
        found, wanted = (", ".join(map(str, listed)) or "nothing" for listed in (given, types))
        raise TypeError(f"the callback returned {found}, but it was declared to return {wanted}")
    return [np.asarray(array, tensor.dtype) for array, tensor in zip(arrays, types, strict=True)]
