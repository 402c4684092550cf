"""The trace, `TracedArray`, and its buffers and views."""

from zymase.tracing import host, sizes
from zymase.tracing.arrays import views
from zymase.tracing.arrays.annotations import AnyArray, Operand, Out, ShapeLike
from zymase.tracing.arrays.array import TracedArray, is_unknown, original_of
from zymase.tracing.arrays.host_numbers import HostNumber
from zymase.tracing.arrays.methods import ArrayMethods, call, replace_stand_ins, stand_ins
from zymase.tracing.arrays.mixed import MixedScalar, per_variant
from zymase.tracing.arrays.operands import (
    as_array,
    cast,
    destination,
    dtype_of,
    is_traced,
    known,
    known_array,
    layout_of,
    new_array,
    result_type,
    shape_of,
    static,
    value_of,
    view,
    wrap,
)
from zymase.tracing.arrays.scalars import (
    Condition,
    Count,
    TracedScalar,
    as_count,
    as_python_number,
    is_weak,
    truth,
)
from zymase.tracing.checks import Handlers, check
from zymase.tracing.diagnosis import Deletions, explained
from zymase.tracing.dispatcher import dispatch, traced_call
from zymase.tracing.host import HostObject
from zymase.tracing.host_program import Slot
from zymase.tracing.layout import Layout, real_view
from zymase.tracing.leaves import LeafType, Placeholder
from zymase.tracing.registry import (
    Function,
    implementation_of,
    implements,
    leave_out,
    name_of,
    on_first_use,
    register,
    route_of,
)
from zymase.tracing.retrace import Retrace, RolledLoops, retrying, without_retry
from zymase.tracing.sizes.matching import assign, fitted
from zymase.tracing.text import TextMarkers
from zymase.tracing.trace import (
    Buffer,
    Caller,
    State,
    Trace,
    TraceLocal,
    Work,
    active_trace,
    current_trace,
    is_differentiating,
    untraced,
)
