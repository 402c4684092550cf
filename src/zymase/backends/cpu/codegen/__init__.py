"""Our own code for CPUs. docs/codegen.md follows a function through its stages."""

from zymase.backends.cpu.codegen.linking import linked, read_in_place
from zymase.backends.cpu.codegen.regions import is_supported, is_whole_kernel
from zymase.backends.cpu.codegen.unit import Unit
