"""NumPy calls and Python's operators on numbers whose class depends on the path taken.

Each combination of the operands' classes is a *case*. If all cases compute alike, the call is
traced once. Otherwise it is traced for each, and the tags select among the results. Results that
are numbers make a new `MixedScalar`. An array can have only one dtype, so it gets the widest, with
an `Assumption`. That is checked unless the array only goes into calls, which then have cases too.
"""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.analysis.value_numbering import ValueNumbering
from zymase.errors import Error, user_line
from zymase.hlo import Value
from zymase.libraries import has_effects
from zymase.objects import Kind, kind_of, same_atom
from zymase.tracing import host
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.methods import (
    COMPARISONS,
    ArrayMethods,
    Method,
    call,
    replace_stand_ins,
    stand_ins,
)
from zymase.tracing.arrays.mixed import TAG, TAGS, MixedScalar, PerVariant, Union, Variant
from zymase.tracing.arrays.operands import dtype_of, new_array, value_of, wrap
from zymase.tracing.arrays.scalars import TracedScalar, is_weak
from zymase.tracing.checks import check, only_if
from zymase.tracing.dispatcher import dispatch
from zymase.tracing.leaves import LeafType
from zymase.tracing.regions.guesses import Assumption, Guess, classes_assumed, unchecked
from zymase.tracing.registry import implementation_of, route_of
from zymase.tracing.sizes.matching import assign
from zymase.tracing.trace import Trace, Work, active_trace

_MOST_CASES = 16
_ADVICE = "Convert the number, as with float(x) or np.float32(x)."
_PROBLEM = "this result's type depends on the class of a number, which differs from path to path"

Operands = Mapping[int, TracedArray]
"""By the id of each mixed scalar, what takes its place."""


class Case(NamedTuple):
    operands: Operands
    holds: Callable[[], Value]


def _classes(x: object) -> tuple[type, ...]:
    return x._union.classes if type(x) is MixedScalar else classes_assumed(x)


def _has_class(x: TracedArray, cls: type) -> Value:
    holds: Value = x._has_class(cls) if type(x) is MixedScalar else x._assumption.has_class(cls)
    return holds


def _variant(x: TracedArray, cls: type, stands_for_all: bool = False) -> TracedArray:
    if type(x) is MixedScalar:
        return Variant(x, cls, stands_for_all)
    return new_array(value_of(unchecked(x), cls), x._layout.memory_order)


def _cases(mixed: Sequence[TracedArray]) -> list[Case]:
    """From narrow to wide."""
    choices = list(map(_classes, mixed))
    if math.prod(map(len, choices)) > _MOST_CASES:
        return _cases_by_promotion(mixed)

    def case(classes: Sequence[type]) -> Case:
        pairs = list(zip(mixed, classes, strict=True))
        return Case(
            {id(x): _variant(x, cls) for x, cls in pairs},
            lambda: functools.reduce(hlo.and_, itertools.starmap(_has_class, pairs)),
        )

    return list(map(case, itertools.product(*choices)))


def _cases_by_promotion(mixed: Sequence[TracedArray]) -> list[Case]:
    """So many operands are the items of a list, of which only the common dtype matters."""
    holds: dict[type, Value] = {np.bool_: hlo.constant(True)}
    for x in mixed:
        before, holds = holds, {}
        for (known, so_far), cls in itertools.product(before.items(), _classes(x)):
            promoted, both = np.promote_types(known, cls).type, so_far & _has_class(x, cls)
            holds[promoted] = holds[promoted] | both if promoted in holds else both

    def case(cls: type) -> Case:
        return Case({id(x): _variant(x, cls, True) for x in mixed}, lambda: holds[cls])

    return list(map(case, sorted(holds, key=TAGS.__getitem__)))


class _Call:
    def __init__(self, function: Method, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._found = list(stand_ins((*args, *kwargs.values())))
        traced = (x for x in self._found if isinstance(x, TracedArray))
        self._mixed = list({id(x): x for x in traced if _classes(x)}.values())
        self._arrays = [x for x in self._mixed if type(x) is TracedArray]

    def _given(self, operands: Operands) -> tuple[Any, Any]:
        replace = functools.partial(replace_stand_ins, replace=lambda x: operands.get(id(x), x))
        return replace(self._args), replace(dict(self._kwargs))

    def _run(self, operands: Operands) -> Any:
        return call(self._function, *self._given(operands))

    def _run_once(self, classes: Sequence[type] = ()) -> Any:
        pairs = zip(self._mixed, classes or [_classes(x)[-1] for x in self._mixed], strict=True)
        return self._run({id(x): _variant(x, cls, True) for x, cls in pairs})

    def _run_as_assumed(self) -> Any:
        """For a call that needs the very arrays: it writes to them, or makes views of them."""
        if len(self._arrays) == len(self._mixed):
            return dispatch(self._function, self._args, self._kwargs)
        for x in self._arrays:
            x._assumption.check()
        operands = {id(x): unchecked(x) for x in self._arrays}
        if not operands:
            return dispatch(self._function, self._args, self._kwargs)
        result = self._run(operands)
        return next((x for x in self._arrays if operands[id(x)] is result), result)

    def result(self) -> Any:
        function, args, mixed = self._function, self._args, self._mixed
        if isinstance(function, PerVariant):
            apply = function.function
            return _for_each(mixed, _cases(mixed), lambda each: apply(*self._given(each)[0]))
        implementation = implementation_of(function)
        if not (mixed and implementation) or has_effects(function) or any(host.objects_in(args)):
            return self._run_as_assumed()
        if _is_plain_index(function, args):
            return self._run_once()
        if type(function) is np.ufunc:
            return self._of_ufunc(function)
        if route_of(function).calls_back or not all(
            isinstance(x, TracedArray) for x in self._found
        ):
            return self._run_as_assumed() if self._arrays else self._run_once()
        cases = _cases(mixed)
        outcomes = [self._probed(implementation, case.operands) for case in cases]
        if Error in outcomes:
            return self._run_as_assumed()
        if len(set(outcomes) - {Exception}) != 1:
            return _for_each(mixed, cases, self._run)
        for case, outcome in zip(cases, outcomes, strict=True):
            if outcome is Exception:
                _attempted(case, self._run)
            else:
                widest = [case.operands[id(x)] for x in mixed]
        return self._run_once([x.__class__ if is_weak(x) else x.dtype.type for x in widest])

    def _of_ufunc(self, ufunc: np.ufunc) -> Any:
        targets = _targets(ufunc, self._args, self._kwargs)
        if any(map(classes_assumed, targets)):
            return self._run_as_assumed()
        cases = _cases(self._mixed)
        if len({_loop_of(ufunc, self._given(case.operands)[0]) for case in cases}) == 1:
            return self._run_once()
        if targets:
            return _into_targets(ufunc, targets, self._mixed, cases, self._given)
        return _for_each(self._mixed, cases, self._run)

    def _probed(self, implementation: Method, operands: Operands) -> Hashable:
        """The type of the result, from a trace that is thrown away. Error if it has no cases."""
        work, (args, kwargs) = Work.current().calls, self._given(operands)
        buffers = {operands[id(x)]._buffer for x in self._arrays}
        try:
            with Trace(runs_once=False) as trace:
                result = implementation(*args, **kwargs)
                arrays = (x for x in stand_ins([result]) if isinstance(x, TracedArray))
                reached = {*trace.outer_writes, *(x._buffer for x in arrays)}
                return _type_of(result) if buffers.isdisjoint(reached) else Error
        except Exception as error:
            return Error if isinstance(error, Error) else Exception
        finally:
            Work.current().calls = work


@MixedScalar._handles_calls
def _on_mixed(function: Method, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if (trace := active_trace()) is None:
        return dispatch(function, args, kwargs)
    trace.builder.line = user_line()
    return _Call(function, args, kwargs).result()


def _is_plain_index(function: Method, args: Sequence[object]) -> bool:
    if function not in (operator.getitem, operator.setitem):
        return False
    keys = (x for x in stand_ins(args[1:2]) if isinstance(x, TracedArray))
    return not _classes(args[0]) and all(
        np.dtype(cls).kind in "iu" for x in keys for cls in _classes(x)
    )


def _loop_of(ufunc: np.ufunc, args: Sequence[Any]) -> Hashable:
    """The dtypes in which the ufunc computes."""
    inputs = args[: ufunc.nin]
    weak = (float, complex) if ufunc in COMPARISONS.values() else (int, float, complex)
    weak = () if all(map(is_weak, inputs)) else weak  # type: ignore[assignment]
    kinds = (x.__class__ if x.__class__ in weak else dtype_of(x) for x in inputs)
    try:
        return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError:
        return None


def _targets(ufunc: np.ufunc, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    out = kwargs.get("out", args[ufunc.nin :])
    targets = out if isinstance(out, tuple | list) else [out]
    return targets if any(isinstance(x, np.ndarray) for x in targets) else ()


def _into_targets(
    ufunc: np.ufunc,
    targets: Sequence[Any],
    mixed: Sequence[TracedArray],
    cases: Sequence[Case],
    given: Callable[[Operands], tuple[Any, Any]],
) -> Any:
    """Each case writes into copies, so that only the one that holds is kept."""

    def into_copies(operands: Operands) -> tuple[Any, ...]:
        args, kwargs = given(operands)
        copies = tuple(None if x is None else copy.copy(x) for x in targets)
        results = call(ufunc, args[: ufunc.nin], {**kwargs, "out": copies})
        return results if ufunc.nout > 1 else (results,)

    results = list(_for_each(mixed, cases, into_copies))
    for position, target in enumerate(targets):
        if isinstance(target, TracedArray):
            assign(target, results[position])
        elif target is not None:
            target[...] = results[position]
        results[position] = results[position] if target is None else target
    return tuple(results) if ufunc.nout > 1 else results[0]


def _type_of(x: Any) -> Hashable:
    if isinstance(x, tuple | list):
        return tuple(map(_type_of, x))
    if isinstance(x, TracedArray | np.ndarray):
        return LeafType.of(x)
    return x.dtype if isinstance(x, ArrayMethods) else repr(x)


def _attempted(case: Case, run: Callable[[Operands], object]) -> tuple[Value, Any]:
    """Whether the case holds, and its result. An error is raised on the calls where it does."""
    holds = case.holds()
    try:
        with only_if(holds):
            return holds, run(case.operands)
    except Error:
        raise
    except Exception as error:
        check(holds, functools.partial(copy.copy, copy.copy(error)))
        return holds, error


def _for_each(
    mixed: Sequence[TracedArray], cases: Sequence[Case], run: Callable[[Operands], object]
) -> Any:
    work = Work.current().calls
    attempts = [_attempted(case, run) for case in cases]
    Work.current().calls = work + (Work.current().calls - work) / len(cases)
    results = [(holds, x) for holds, x in attempts if not isinstance(x, Exception)]
    if not results:
        raise attempts[-1][1]
    return _merged(results, any(type(x) is MixedScalar and x._is_carried for x in mixed))


def _is_number(x: object) -> bool:
    return isinstance(x, TracedScalar) or kind_of(x) in Kind.NUMBER | Kind.SCALAR


def _merged(results: Sequence[tuple[Value, Any]], is_carried: bool) -> Any:
    """The result of the case that holds."""
    conditions, items = zip(*results, strict=True)
    last = items[-1]
    if all(type(x) is type(last) is tuple and len(x) == len(last) for x in items):
        columns = (list(zip(conditions, xs, strict=True)) for xs in zip(*items, strict=True))
        return tuple(_merged(column, is_carried) for column in columns)
    if not isinstance(last, ArrayMethods) and all(same_atom(x, last) for x in items):
        return last
    if all(map(_is_number, items)):
        union, numbering = Union.of(items), ValueNumbering()
        columns = zip(*map(union.values, items), strict=True)  # type: ignore[assignment]
        number = union.holding([_selected(conditions, xs, numbering) for xs in columns])
        if type(number) is MixedScalar:
            number._is_carried = is_carried
        return number
    groups: dict[Hashable, list[tuple[Value, Any]]] = {}
    for holds, x in results:
        key = _type_of(x)
        groups[key] = [*groups.pop(key, ()), (holds, x)]  # The widest case's group comes last.
    alike, guess = list(groups.values()), Guess(_PROBLEM, _ADVICE)
    widest = _widest(results) if len(alike) > 1 and not guess.has_failed else None
    if widest is not None and (guess.is_final or any(x.dtype == widest.dtype for x in items)):
        classes = tuple(
            sorted({x.dtype.type for x in items} - {widest.dtype.type}, key=TAGS.__getitem__)
        )
        tags = [hlo.constant(TAGS[x.dtype.type], TAG) for x in items]
        tag = wrap(_selected(conditions, tags, ValueNumbering()))
        if not guess.is_final:
            widest._assumption = Assumption([guess], tag, (*classes, widest.dtype.type))
        return widest
    tests = [functools.reduce(hlo.or_, (holds for holds, _ in group)) for group in alike]
    *others, (_, result) = alike[guess.settle(tests, is_carried)]
    for holds, x in others:
        result = _where(holds, x, result)
    return result


def _widest(results: Sequence[tuple[Value, Any]]) -> TracedArray | None:
    """If they are arrays, the one that holds, in a dtype that can hold them all."""
    conditions, arrays = zip(*results, strict=True)
    if not all(type(x) is TracedArray and x.shape == arrays[0].shape for x in arrays):
        return None
    dtype = np.result_type(*(x.dtype for x in arrays))
    values = [value_of(x, dtype) for x in arrays]
    return new_array(
        _selected(conditions, values, ValueNumbering()), arrays[-1]._layout.memory_order
    )


def _where(holds: Value, x: Any, otherwise: Any) -> Any:
    if isinstance(x, tuple | list):
        return type(x)(map(functools.partial(_where, holds), x, otherwise))
    return np.where(wrap(holds), x, otherwise) if isinstance(x, ArrayMethods) else otherwise


def _selected(conditions: Sequence[Value], values: Sequence[Any], same: ValueNumbering) -> Value:
    """Most cases compute the same, and no `select` must hide that from the analysis of indices."""
    result: Value = values[-1]
    for holds, value in zip(conditions, values, strict=True):
        if same.of(value) != same.of(values[-1]):
            result = hlo.select(holds, value, result)
    return result
