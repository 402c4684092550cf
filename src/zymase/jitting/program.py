"""Loads the module that the backend prepares, and runs it."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import backends, hlo
from zymase.backends.cpu.costs import WORTH_A_THREAD
from zymase.errors import Error, SourceLine, located
from zymase.hlo.abi import NumpyKernel
from zymase.jitting import tuning
from zymase.passes import effects
from zymase.runtime import callbacks, interrupts, native, process, profiler
from zymase.runtime.buffers import (
    DeviceBuffer,
    address_of,
    download,
    downloader,
    shared,
    snapshot,
    upload,
    wait_for,
)
from zymase.runtime.device import DEVICE_ERRORS, Device, device_failure
from zymase.runtime.executable import JAXLIB_VERSION, Executable, Origin, UnnamedShardings, load
from zymase.runtime.launch_order import run_serially
from zymase.runtime.mesh import Grid, Place, Sharding, whole_on
from zymase.tracing import Retrace, without_retry
from zymase.tracing.host import Journal

# Under so many nanoseconds, a program runs on the caller's thread.
_SHORT_IF_AWAITED = 1e7  # Ctrl-C has to wait for it.
_SHORT = WORTH_A_THREAD if JAXLIB_VERSION < (0, 11) else 0
"""A later jaxlib would also make the caller wait for the programs that are ahead of this one."""
_SMALL = 1 << 16
"""Bytes of arguments and results, which take less time to copy than PJRT's call does."""


class Memory(NamedTuple):
    """In bytes."""

    arguments: int
    results: int
    in_place: int
    temporary: int


def _same(results: list[Any]) -> list[Any]:
    return results


class Program:
    """A compiled function.

    Args:
        donated, expendable, lendable: see `backends.Convention`.
        is_awaited: whether the caller will wait for the results in any case.
        is_profiled: whether to label the ops by line, and to run on the caller's thread.
        is_on_host: whether all arguments and results are NumPy's. A function that is one kernel
            then `is_direct`: it takes and gives NumPy arrays in row-major order, without PJRT.
        may_be_on_host: whether the caller can also make a short call on small arrays that way.
        arg_places: on a mesh, how each argument is split. By default none is.
        result_places: on a mesh, how some results must be split. XLA chooses for the others.
    """

    def __init__(
        self,
        function: hlo.Function,
        device: Device | Grid,
        *,
        precision: str | None = None,
        autotune: bool = False,
        donated: Mapping[int, int] | None = None,
        expendable: Collection[int] = (),
        lendable: Collection[int] = (),
        is_on_host: bool = False,
        may_be_on_host: bool = False,
        is_awaited: bool = False,
        is_profiled: bool = False,
        arg_places: Sequence[Place] | None = None,
        result_places: Mapping[int, Place] | None = None,
    ) -> None:
        backends.check_precision(precision)
        self._mesh = mesh = device if isinstance(device, Grid) else None
        target = backends.Target(
            device.platform, JAXLIB_VERSION, precision, mesh._sizes if mesh else None
        )
        if target.is_one_cpu:
            target = target._replace(processor=native.host_processor())
        if autotune and isinstance(device, Device):
            fastest = functools.partial(
                tuning.fastest, lambda form: Program(form, device).run, device
            )
            target = target._replace(fastest=fastest)
        self._donated = donated = dict(donated or {})
        nbytes = sum(x.nbytes for x in (*function.arg_types, *function.result_types))
        is_small = may_be_on_host and nbytes <= _SMALL
        direct_below = math.inf if is_on_host else WORTH_A_THREAD if is_small else -1
        convention = backends.Convention(donated, expendable, lendable, direct_below)
        prepared = backends.prepare(function, target, convention, is_profiled)
        self.is_direct = prepared.is_direct
        self.addressed, self.library_calls = prepared.addressed, prepared.library_calls
        self.kernels = prepared.kernels
        self._whole, self._arg_types, self._sites = (
            whole_on(device),
            function.arg_types,
            prepared.sites,
        )
        self._arg_places = list(arg_places or [self._whole] * len(self._arg_types))
        self.can_fail = bool(self._sites)
        """Whether it holds a check or a callback."""
        calls = [site for site in self._sites if site.kind == hlo.CALLBACK]
        self.calls_back, self._is_watched = bool(calls), prepared.is_watched
        self.nanoseconds = prepared.nanoseconds
        has_others = any(site.host is not KeyboardInterrupt for site in self._sites)
        self.why_awaited = "a check or a callback" if has_others else "a loop that may run long"
        self._has_run = self.calls_back or self._is_watched
        self.calls_the_user = not all(isinstance(op.host, NumpyKernel) for op in calls)
        self.host_calls = Counter(
            op.host.name for op in calls if getattr(op.host, "is_shown", False)
        )
        self.is_served = device.platform != "cpu"
        """Whether callbacks come from other threads, so that the caller must stand by for them."""
        limit = _SHORT_IF_AWAITED if is_awaited or self.can_fail else _SHORT
        # PJRT runs an executable that has a callback, even an unused one, on the caller's thread.
        hooks = (
            (callbacks.dispatch,) if calls or is_profiled or prepared.nanoseconds < limit else ()
        )

        self.library, self.origin = None, "memory"
        if prepared.kernels and target.processor:
            self.library, self.origin = native.load_library(prepared.kernels, target.processor)
        self._result_types, self._extra = function.result_types, list[DeviceBuffer]()
        self._read_status: Callable[[Any], hlo.Array]
        self._execute: Callable[[Any], Any]
        self._collect: Callable[[Any], list[Any]]
        self.code: list[object] = [self.library] if self.library else []
        """The kernels and the executable, which equal programs share."""
        if self.is_direct:
            twin = functools.partial(
                Program, function, device, precision=precision, donated=donated
            )
            self._twin = None if is_on_host else functools.cache(twin)
            self._execute, self._collect = self._direct_call(prepared.function), _same
            self._read_status, self.result_places = (
                download,
                [self._whole] * len(function.result_types),
            )
            return

        def load_with(results: Mapping[int, Place]) -> tuple[Executable, Origin]:
            module = self._sharded(prepared.function, mesh, results) if mesh else prepared.function
            self._labels = hlo.label_lines(module) if is_profiled else {}
            return load(module, device, prepared.options, hooks, is_profiled)

        fixed = {result: self._arg_places[i] for i, result in donated.items()}
        fixed |= {len(function.result_types): self._whole} if self._sites else {}
        try:
            self.executable, origin = load_with({**(result_places or {}), **fixed})
        except UnnamedShardings as unnamed:
            fixed = {i: place or self._whole for i, place in enumerate(unnamed.places)}
            self.executable, origin = load_with(fixed)
        self.origin = min(origin, self.origin)  # They sort by how much work they were.
        self.code.append(self.executable)
        if self._sites:
            self._read_status = downloader(prepared.function.result_types[-1], self._whole)
        if self.library and isinstance(device, Device):
            self._extra = [shared(self.library.directory, device)]
        self._execute, self._collect = self.executable.execute, self.executable.collect
        self.result_places = self.executable.result_places

    def _direct_call(
        self, linked: hlo.Function
    ) -> Callable[[Sequence[hlo.Array]], list[hlo.Array]]:
        assert self.library is not None
        call, directory, empty = self.library.call, self.library.directory, np.empty
        reused = {result: arg for arg, result in self._donated.items()}
        plan = [(reused.get(i), *tensor[:2]) for i, tensor in enumerate(self._result_types)]
        width, count = linked.result_types[-1].size if self._sites else 0, len(self._arg_types)

        def run(args: Sequence[hlo.Array]) -> list[hlo.Array]:
            results = [empty(shape, dtype) if i is None else args[i] for i, shape, dtype in plan]
            log = status = directory
            if width:
                status, args, log = (
                    np.zeros(width, np.int64),
                    args[:count],
                    args[-1] if args else log,
                )
            if not call((directory, log, status, *args, *results)):
                raise located(MemoryError("a kernel is out of memory. Use smaller arrays."))
            return [*results, status] if width else results

        return run

    def memory(self) -> Memory:
        """On one device."""
        scratch = max((x.scratch for x in self.kernels.kernels), default=0) if self.kernels else 0
        if self._mesh is None:
            args, results = (
                sum(x.nbytes for x in side) for side in (self._arg_types, self._result_types)
            )
            in_place = sum(self._arg_types[i].nbytes for i in self._donated)
            others = 0 if self.is_direct else self.executable.memory().temp_size_in_bytes
            return Memory(args, results, in_place, scratch + others)
        sizes = self.executable.memory()
        return Memory(
            *(
                getattr(sizes, f"{name}_size_in_bytes")
                for name in ("argument", "output", "alias", "temp")
            )
        )

    def _sharded(
        self, function: hlo.Function, grid: Grid, places: Mapping[int, Place]
    ) -> hlo.Function:
        def split(place: Place | None) -> hlo.Split | None:
            return place.split if isinstance(place, Sharding) else None

        args = [split(place) for place in (*self._arg_places, *[self._whole] * self.calls_back)]
        results = [split(places.get(i)) for i in range(len(function.result_types))]
        return backends.with_shardings(function, grid._sizes, self._donated, args, results)

    def start(
        self,
        args: Sequence[DeviceBuffer],
        journal: Journal | None = None,
    ) -> Iterable[list[Any]]:
        """An iterable of one list: the results, and after them what `failure` needs.

        The caller vouches for the arguments. Unpacking the iterable starts the program, and may
        raise `DEVICE_ERRORS`. Python delivers Ctrl-C at calls and loops, but not there, so plain
        assignments that follow can store the results which took over donated arguments.
        """
        started: Iterable[list[Any]]
        if self._has_run:
            started = self._start_run(list(args), journal)
        else:
            started = map(self._collect, map(self._execute, ([*args, *self._extra],)))
        return (
            started if self._mesh is None else run_serially(started, self._mesh.platform == "cpu")
        )

    def start_in_turn(self, args: Sequence[DeviceBuffer]) -> Iterable[list[Any]]:
        """As `start`, but through PJRT, for a direct program whose arguments are not ready yet."""
        assert self._twin is not None
        return self._twin().start(args)

    def _start_run(self, args: list[DeviceBuffer], journal: Journal | None) -> Iterable[list[Any]]:
        is_bound = journal is not None and self._mesh is None
        run = callbacks.begin(self._sites, journal or Journal(), is_bound, self._whole)
        is_live = self._is_watched and interrupts.gets_signals()
        if self._is_watched:
            args.append(
                interrupts.log(is_live)
                if self.is_direct
                else interrupts.log_on(self._whole, is_live)
            )
        args += self._extra
        if self.calls_back:
            args.append(run.buffer)
        started = map(operator.add, map(self._collect, map(self._execute, (args,))), ([run],))
        is_served = is_bound and self.is_served
        if is_live:
            return interrupts.watched(run, started, is_served)
        return callbacks.served(run, started) if is_served else started

    def failure(self, started: list[Any]) -> BaseException | None:
        """Wait for a program that `can_fail`, and give the error of a failed check or callback."""
        run = started.pop() if self._has_run else None
        try:
            status = self._read_status(started.pop())
        except Exception:
            callbacks.end(run)
            raise
        callbacks.end(run)  # Not after Ctrl-C: the program may still be running.
        failure = self._failure(status, run)
        if type(failure) is callbacks.WrongThread:
            failure = Retrace(None, is_served=True)
        if self._mesh is not None and self._mesh._spans_processes and failure and run:
            failure = without_retry(failure)  # The other processes would not come along.
        return failure if failure is None or run is None else run.journal.ended_by(failure)

    def _failure(self, status: hlo.Array, run: callbacks.Run | None) -> BaseException | None:
        if not status[0]:
            return run.error if run else None
        site = self._sites[status[0] - 1]
        if run and run.error and site.kind == hlo.CHECK:  # It was interrupted.
            return run.error
        if site.kind == hlo.CHECK:
            error: BaseException = site.host(*effects.check_details(site, status))
            return located(error, site.line)
        assert run is not None
        elsewhere = "a callback failed in the process that holds the mesh's first device"
        return run.error or located(Error(elsewhere), site.line)

    @process.guarded
    def run(self, args: Sequence[DeviceBuffer]) -> tuple[list[DeviceBuffer], BaseException | None]:
        """The results, and the error of a failed check or callback.

        A program with no check or callback returns without waiting for its results.
        """
        self._check_arguments(args)
        if self._donated and len(set(map(id, args))) < len(args):
            args = self._with_shared_donations_copied(args)
        try:
            (results,) = self.start(args)
        except DEVICE_ERRORS as error:
            raise device_failure(error) from None
        return results, self.failure(results) if self.can_fail else None

    def record(self, call: Callable[[], object]) -> profiler.Recording:
        """Make a call that runs this program, which `is_profiled`."""
        if not self.calls_back and math.isfinite(self.nanoseconds):
            self._warm_up()
        if self.library:
            self.library.record[:, 1:] = 0
        return profiler.record(call, not self.is_direct and " while(" in self.executable.text())

    def _warm_up(self) -> None:
        """Run on zeros, since a first run is slower."""
        zeros: list[Any] = [np.zeros(t.shape, t.dtype) for t in self._arg_types]
        args = zeros if self.is_direct else [*map(upload, zeros, self._arg_places)]
        for i in self.addressed:
            assert isinstance(self._whole, Device)
            args[i] = address_of(zeros[i], self._whole)
        (results,) = self.start(args)
        if self.can_fail:
            self.failure(results)
        elif not self.is_direct:
            wait_for(results[0])

    def times_by_line(self, recording: profiler.Recording) -> list[tuple[SourceLine, float]]:
        found = []
        if self.library and self.kernels and self.kernels.instruments:
            times = profiler.seconds_by_line(
                self.kernels.instruments.stretches, self.library.record
            )
            found += [(line, t * recording.recorded / recording.seconds) for line, t in times]
        if not self.is_direct:
            shares = profiler.seconds_by_label(recording.spans, self.executable.text())
            found += [(self._labels[x], t) for x, t in shares.items() if x and x in self._labels]
        return found

    def _check_arguments(self, args: Sequence[DeviceBuffer]) -> None:
        """PJRT compares only sizes in bytes, so it would take int32 for float32."""
        given = [hlo.TensorType(arg.aval.shape, arg.aval.dtype) for arg in args]
        if given != self._arg_types:
            expected, found = (list(map(str, types)) for types in (self._arg_types, given))
            raise Error(f"the executable takes {expected}, not {found}")
        for position, (arg, place) in enumerate(zip(args, self._arg_places, strict=True)):
            if arg._sharding is not place._sharding and arg._sharding != place._sharding:
                raise Error(f"argument {position} of the executable must be on {place}")

    def _with_shared_donations_copied(self, args: Sequence[DeviceBuffer]) -> list[DeviceBuffer]:
        """PJRT refuses to take over a buffer that is also another argument."""
        uses = Counter(map(id, args))
        return [
            upload(snapshot(arg), place) if i in self._donated and uses[id(arg)] > 1 else arg
            for i, (arg, place) in enumerate(zip(args, self._arg_places, strict=True))
        ]
