"""Compiles our own kernels with LLVM, and runs them. The only user of llvmlite."""

from zymase.runtime.native.compiler import host_processor
from zymase.runtime.native.library import Library, load_library
