"""Traces Python code as the regions of a `case` or a `while`.

The code may change anything that it can reach: variables, attributes, items and arrays. Each run
of it (a `Path`) is undone, and what the runs changed is merged into the op's results.
"""

from zymase.tracing.regions import variants
from zymase.tracing.regions.copies import Copies
from zymase.tracing.regions.environment import Environment, held_by
from zymase.tracing.regions.forks import (
    Side,
    can_trap,
    decided,
    is_specialized,
    key_here,
    leave_to_python,
)
from zymase.tracing.regions.handling import handled_check
from zymase.tracing.regions.identity import NUMBER, Candidate, Choices, is_whole
from zymase.tracing.regions.join import DEAD, Identities, Maybe
from zymase.tracing.regions.last_resort import LastResort, goes_on, traced_loop
from zymase.tracing.regions.merge import Variables
from zymase.tracing.regions.ops import (
    branch,
    changes_anything,
    counted_loop,
    while_loop,
)
from zymase.tracing.regions.recursion import is_recursion
