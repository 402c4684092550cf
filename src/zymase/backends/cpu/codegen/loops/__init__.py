"""Makes a lowered loop faster: by vectors, by threads, or by keeping elements in registers."""

from zymase.backends.cpu.codegen.loops.distribution import improved
from zymase.backends.cpu.codegen.loops.vectorising import as_selection
