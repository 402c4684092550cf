"""`checkpoint`: a function whose insides reverse mode recomputes instead of keeping."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from zymase import frontend, tracing
from zymase.errors import UnsupportedError, hiding_our_frames, located
from zymase.hlo.composites import checkpoint as composite
from zymase.objects import Graph, Kind, Static
from zymase.passes.simplify import simplify
from zymase.transforms.inner_call import InnerCall
from zymase.transforms.signatures import Argnums, argument_numbers, positions_among
from zymase.transforms.wrappers import Wrapper

_P = ParamSpec("_P")
_T = TypeVar("_T")


@hiding_our_frames
def checkpoint(
    fun: Callable[_P, _T],
    *,
    prevent_cse: bool = True,
    policy: None = None,
    static_argnums: Argnums = (),
) -> Callable[_P, _T]:
    """`fun`, of which reverse mode keeps only the inputs, and recomputes the rest.

    Args:
        prevent_cse: whether to keep XLA from merging the recomputation with the first run. In a
            loop's body it cannot, and False lets it fuse more.
        policy: only None, which keeps nothing.
        static_argnums: the arguments whose real values `fun` needs.
    """
    if policy is not None:
        message = "checkpoint has no policies. Checkpoint only the parts that are to be recomputed."
        raise located(UnsupportedError(message))
    return _Checkpointed(fun, prevent_cse, static_argnums)


class _Checkpointed(Wrapper[_P, _T]):
    """An object, so that the arrays of a layer in it stay part of the model."""

    _prevent_cse: Static[bool]
    _static_argnums: Static[tuple[int, ...]]

    def __init__(self, fun: Callable[_P, _T], prevent_cse: bool, static_argnums: Argnums) -> None:
        self.fun = fun  # First, so that its arrays are named after this and not `__wrapped__`.
        super().__init__(fun)
        self._prevent_cse, self._static_argnums = prevent_cse, argument_numbers(static_argnums)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        static = positions_among(self._static_argnums, len(args), "static_argnums")
        if tracing.active_trace() is None:
            return self.fun(*args, **kwargs)
        given = [tracing.static(x) if i in static else x for i, x in enumerate(args)]
        # With no leaf chosen, the call captures all it reads and leaves behind all it makes.
        call = InnerCall(
            lambda _: (frontend.callee(self.fun)(*given, **kwargs), []), Graph((), Kind.DATA), []
        )
        function, inputs = simplify(call.function), call.inputs()
        results = composite.checkpoint(lambda: function(*inputs), prevent_cse=self._prevent_cse)
        return call.commit(results)
