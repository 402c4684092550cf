"""Compile and differentiate plain NumPy code."""

from zymase import distributed, interop, nn, optim, random, testing, train
from zymase import numpy_ops as _numpy_ops
from zymase import old_pickles as _old_pickles
from zymase import scipy_ops as _scipy_ops
from zymase.errors import (
    ArgumentError,
    Error,
    HostCallWarning,
    ModuleError,
    TraceError,
    UnsupportedError,
)
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.transfer import to_device, to_host
from zymase.jitting.compiled import compile
from zymase.jitting.mesh import Mesh
from zymase.jitting.module import Module
from zymase.jitting.prototypes import ShapeDtype
from zymase.objects import Static
from zymase.runtime import devices
from zymase.tracing import TracedArray
from zymase.transforms.autodiff import Const, Duplicated, Forward, Reverse, autodiff, make_zero
from zymase.transforms.callbacks import callback, debug_print
from zymase.transforms.checkpoint import checkpoint
from zymase.transforms.combinators import cond, fori_loop, scan, while_loop
from zymase.transforms.custom_rules import custom_jvp, custom_vjp
from zymase.transforms.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from zymase.transforms.implicit import custom_root
from zymase.transforms.jacobians import hessian, hvp, jacobian
from zymase.transforms.ravel import ravel, tree_map
from zymase.transforms.vmap import vmap

__version__ = "0.2.0.dev0"

jit = compile

Module.__module__ = __name__  # A pickled module then names nothing that could move.
_old_pickles.register()

__all__ = [
    "ArgumentError",
    "Const",
    "DeviceArray",
    "Duplicated",
    "Error",
    "Forward",
    "HostCallWarning",
    "Mesh",
    "Module",
    "ModuleError",
    "Reverse",
    "ShapeDtype",
    "Static",
    "TraceError",
    "TracedArray",
    "UnsupportedError",
    "autodiff",
    "callback",
    "checkpoint",
    "compile",
    "cond",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "debug_print",
    "devices",
    "distributed",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "interop",
    "jacobian",
    "jit",
    "jvp",
    "make_zero",
    "nn",
    "optim",
    "random",
    "ravel",
    "scan",
    "stop_gradient",
    "testing",
    "to_device",
    "to_host",
    "train",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
