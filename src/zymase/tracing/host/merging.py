"""Host objects that come out of a branch or a loop. The paths hand on their handles."""

from collections.abc import Sequence

from zymase import hlo
from zymase.objects import same_atom
from zymase.tracing.host.calls import call
from zymase.tracing.host.knowledge import HostCalls
from zymase.tracing.host.objects import HostObject


def handle_of(x: object) -> hlo.Value:
    """The number by which the running program knows `x`. That of a constant is negative."""
    if type(x) is not HostObject:
        constants = HostCalls.current().constants
        known = (i for i, other in enumerate(constants) if same_atom(other, x))
        if (position := next(known, len(constants))) == len(constants):
            constants.append(x)
        return hlo.constant(float(~position))
    if not x._frozen.is_handle:
        x = call(_itself, [x], name="text", returns=str, is_pure=True, is_removable=True)
    assert type(x) is HostObject
    x._trace = None
    return x._frozen.operands[0]._read()


def _itself(x: object) -> object:
    return x


def merged_object(handle: hlo.Value, sources: Sequence[object]) -> HostObject:
    """What stands for the one among `sources` that has this handle."""
    objects = [x for x in sources if type(x) is HostObject]
    for x in objects:
        x._trace = None
    classes = {x._cls if type(x) is HostObject else type(x) for x in sources}
    origins = list({id(origin): origin for x in objects for origin in x._origins}.values())
    return HostObject._of_handle(handle, classes.pop() if len(classes) == 1 else None, origins)
