"""The operators and methods of an ndarray, each forwarded as the NumPy call that it stands for."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from zymase.errors import located
from zymase.hlo import Array, Dim, DType, Shape
from zymase.libraries import is_users_code
from zymase.tracing.registry import route_of

Method = Callable[..., Any]
Handler = Callable[[Method, Sequence[Any], Mapping[str, Any]], Any]
NO_KEYWORDS: Mapping[str, Any] = {}

BINARY_OPERATORS: dict[str, Method] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "matmul": np.matmul,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS: dict[str, Method] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY_OPERATORS: dict[str, Method] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_INSTALLED: Any = None
"""Tells a type checker of the methods that `_install_methods` adds."""
_OPERANDS = (
    Dim,
    int,
    float,
    complex,
    np.ndarray,
    np.generic,
    list,
    tuple,
    range,
    collections.deque,
)
_PROTOCOLS = {np.ufunc: "__array_ufunc__", type(np.sum): "__array_function__"}
_WRAPPERS: set[type] = set()
_COMMON_ARGUMENTS: set[type] = {int, float, bool, str, tuple, list, slice, np.ndarray, type(None)}


class ArrayMethods:
    """A stand-in for an ndarray. A subclass gives `shape`, `dtype` and a handler of calls."""

    __slots__ = ()
    _dispatch: ClassVar[Handler]
    _priority: ClassVar[int] = 0
    """In a call on stand-ins of several classes, the highest handles it."""
    _as_number: ClassVar[Callable[[Any], Any]]
    """See `zymase.tracing.sizes.as_number`."""

    def __init_subclass__(cls) -> None:
        _COMMON_ARGUMENTS.add(cls)

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> DType: ...
        def __getattr__(self, name: str) -> Any: ...
        def __array__(self) -> Array: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _INSTALLED
        __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = __rpow__ = _INSTALLED
        __matmul__ = __rmatmul__ = __and__ = __or__ = __xor__ = __lshift__ = _INSTALLED
        __rshift__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __invert__ = _INSTALLED
        __rfloordiv__ = __rmod__ = _INSTALLED

    @classmethod
    def _handles_calls(cls, handler: Handler) -> Handler:
        """Decorates what takes the NumPy calls on this class, and lives in a later file."""
        cls._dispatch = staticmethod(handler)
        return handler

    def _operate(self, name: str, ufunc: Method, *operands: object) -> Any:
        """Apply the operator `name`, such as "add"."""
        return call(ufunc, operands)

    def _operate_in_place(self, ufunc: Method, other: object) -> Any:
        return call(ufunc, (self, other), {"out": (self,)})

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> Any:
        if _is_overridden(ufunc, inputs):
            return NotImplemented
        if method == "__call__":
            return call(ufunc, inputs, kwargs)
        return call(getattr(np.ufunc, method), (ufunc, *inputs), kwargs)

    def __array_function__(
        self,
        function: Method,
        types: Iterable[type[Array]],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> Any:
        if any(_is_users(kind.__array_function__) for kind in types):
            return NotImplemented
        return call(function, args, kwargs, type(self))

    def __getitem__(self, key: object) -> Any:
        return call(operator.getitem, (self, key))

    def __setitem__(self, key: object, value: object) -> None:
        call(operator.setitem, (self, key, value))

    def __len__(self) -> int:
        if not self.shape:
            raise located(TypeError("len() of unsized object"))
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise located(TypeError("iteration over a 0-d array"))
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: object) -> bool:
        return bool(np.any(self == item))

    def __copy__(self) -> Any:
        return call(np.ndarray.copy, (self, "K"))

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        return call(np.transpose, (self,))

    @T.setter
    def T(self, value: object) -> None:
        raise located(AttributeError("attribute 'T' of 'numpy.ndarray' objects is not writable"))

    @property
    def mT(self) -> Any:
        return call(np.matrix_transpose, (self,))

    @property
    def real(self) -> Any:
        return call(np.real, (self,))

    @real.setter
    def real(self, value: object) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return call(np.imag, (self,))

    @imag.setter
    def imag(self, value: object) -> None:
        if self.dtype.kind != "c":
            raise located(TypeError("array does not have imaginary part to set"))
        self.imag[...] = value

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, value: object) -> None:
        self.flat[:] = value

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np


class Flat:
    """`array.flat`."""

    def __init__(self, array: ArrayMethods) -> None:
        self.base = array
        self._indices = itertools.product(*map(range, array.shape))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self.base[next(self._indices)]

    def __getitem__(self, key: object) -> Any:
        return self.base.flatten()[key]

    def __setitem__(self, key: object, value: object) -> None:
        positions = call(operator.getitem, (np.arange(self.base.size), key))
        call(np.put, (self.base, positions, value))

    def copy(self) -> Any:
        return self.base.flatten()


def stand_ins(items: Any) -> Iterator[ArrayMethods]:
    """The stand-ins among a call's arguments, also in nested lists, tuples, dicts and slices."""
    for item in items:
        kind = type(item)
        if issubclass(kind, ArrayMethods):
            yield item
        elif issubclass(kind, list | tuple):
            yield from stand_ins(item)
        elif kind is slice:
            yield from stand_ins((item.start, item.stop, item.step))
        elif kind is dict:
            yield from stand_ins(item.values())


def replace_stand_ins(item: Any, replace: Callable[[ArrayMethods], object]) -> Any:
    kind = type(item)
    if issubclass(kind, ArrayMethods):
        return replace(item)
    if kind is slice:
        return slice(*replace_stand_ins((item.start, item.stop, item.step), replace))
    if kind is dict:
        return {key: replace_stand_ins(value, replace) for key, value in item.items()}
    if issubclass(kind, list | tuple) and any(True for _ in stand_ins(item)):
        replaced = [replace_stand_ins(element, replace) for element in item]
        return replaced if issubclass(kind, list) else tuple(replaced)
    return item


def _is_users(method: object) -> bool:
    code = getattr(method, "__code__", None)
    return code is not None and is_users_code(code.co_filename)


def _is_overridden(function: Method, args: Sequence[object]) -> bool:
    """Whether a class of the user's among the arguments handles this NumPy call itself."""
    protocol = _PROTOCOLS.get(type(function))
    return protocol is not None and any(_is_users(getattr(type(x), protocol, None)) for x in args)


def _unwrapped(x: Any) -> Any:
    """The array or the list that NumPy would make of an object which may hold stand-ins."""
    kind = type(x)
    if kind is Dim:
        return ArrayMethods._as_number(x)
    if kind is Flat:
        return x.copy()
    if hasattr(kind, "_zymase_array"):
        return x._zymase_array()
    if _is_users(getattr(kind, "__array__", None)):
        return x.__array__()
    is_sequence = kind is collections.deque or (
        not issubclass(kind, Mapping)
        and all(_is_users(getattr(kind, name, None)) for name in ("__len__", "__getitem__"))
    )
    return [x[i] for i in range(len(x))] if is_sequence else x


def call(
    function: Method,
    args: Sequence[object],
    kwargs: Mapping[str, object] = NO_KEYWORDS,
    default: type[ArrayMethods] | None = None,
) -> Any:
    """Make a NumPy call through the stand-ins among its arguments, or else through `default`."""
    if not _COMMON_ARGUMENTS.issuperset(map(type, args)) and not route_of(function).calls_back:
        if _is_overridden(function, args):
            return function(*args, **kwargs)
        args = [_unwrapped(x) for x in args]
    if _WRAPPERS and (wrapper := next(_wrappers_in(args), None)) is not None:
        return wrapper._zymase_call(function, args, kwargs)
    found = map(type, stand_ins((*args, *kwargs.values())))
    handler: type[ArrayMethods] | None = max(
        found, key=operator.attrgetter("_priority"), default=default
    )
    if handler is None:
        return function(*args, **kwargs)
    return handler._dispatch(function, args, kwargs)


def _wrappers_in(args: Iterable[Any]) -> Iterator[Any]:
    for x in args:
        if type(x) in _WRAPPERS:
            yield x
        elif type(x) in (list, tuple):
            yield from _wrappers_in(x)


def takes_calls(wrapper: object) -> None:
    """From now on, NumPy calls on an object of its class go to that one's `_zymase_call`."""
    _WRAPPERS.add(type(wrapper))


def _is_operand(other: object) -> bool:
    return isinstance(other, (ArrayMethods, Flat, *_OPERANDS)) or (
        (hasattr(other, "__array__") or hasattr(other, "__array_ufunc__"))
        and getattr(other, "__array_ufunc__", True) is not None
    )


def _takes_priority(other: object, operator_name: str) -> bool:
    """The older way for a class to ask that its reflected operator runs."""
    kind = type(other)
    if kind in _COMMON_ARGUMENTS or hasattr(kind, "__array_ufunc__"):
        return kind in _WRAPPERS and operator_name in BINARY_OPERATORS
    is_defined = _is_users(getattr(kind, f"__r{operator_name}__", None))
    return is_defined and getattr(other, "__array_priority__", 0) > 0


def _binary(name: str, ufunc: Method, reflected: bool = False) -> Method:
    def method(self: ArrayMethods, other: object) -> Any:
        if name in ("eq", "ne") and (other is None or type(other) is str) and self.ndim:
            return call(np.full_like, (self, name == "ne", bool))
        if not _is_operand(other) or (not reflected and _takes_priority(other, name)):
            return NotImplemented
        return self._operate(name, ufunc, *((other, self) if reflected else (self, other)))

    return method


def _install_methods() -> None:
    def forward(function: Method) -> Method:
        return lambda *args, **kwargs: call(function, args, kwargs)

    def in_place(ufunc: Method) -> Method:
        return lambda self, other: self._operate_in_place(ufunc, other)

    def unary(name: str, ufunc: Method) -> Method:
        return lambda self: self._operate(name, ufunc, self)

    methods = {f"__{n}__": _binary(n, f) for n, f in (BINARY_OPERATORS | COMPARISONS).items()}
    methods |= {f"__r{n}__": _binary(n, f, reflected=True) for n, f in BINARY_OPERATORS.items()}
    methods |= {f"__i{n}__": in_place(f) for n, f in BINARY_OPERATORS.items() if n != "divmod"}
    methods |= {f"__{n}__": unary(n, f) for n, f in UNARY_OPERATORS.items()}
    for name, member in vars(np.ndarray).items():
        if not name.startswith("_") and callable(member):
            methods[name] = forward(member)
    for name, method in methods.items():
        setattr(ArrayMethods, name, method)
    ArrayMethods.__hash__ = None  # type: ignore[assignment]


_install_methods()
