"""Shows which form the lowering picks."""

from unittest import mock

from zymase import backends, hlo
from zymase.runtime.executable import JAXLIB_VERSION


def lowered_ops(function: hlo.Function, name, platform="cpu"):
    """The ops of this name that XLA would get."""
    lowered = backends.lower(function, backends.Target(platform, JAXLIB_VERSION))
    return [op for op in lowered.body.walk() if op.name == name]


def xla_alone():
    """As on a processor for which we generate no code."""
    return mock.patch("zymase.runtime.native.host_processor", lambda: None)
