"""Writes XLA's options into PJRT's `CompileOptions`."""

from collections.abc import Mapping
from typing import Any

from jaxlib import _jax

from zymase.hlo.abi import BACKEND_SWITCH

# The numbers of the fields that lead to a key of `xla_backend_extra_options`, from the inside out.
_PATH_TO_SWITCH = (1, 500, 3, 3)


def with_options(settings: _jax.CompileOptions, options: Mapping[str, Any]) -> _jax.CompileOptions:
    settings.env_option_overrides = [item for item in options.items() if item[0] != BACKEND_SWITCH]
    if BACKEND_SWITCH not in options:
        return settings
    # The bindings have no setter for that map, but two protocol buffers in a row read as one.
    _ = settings.executable_build_options.debug_options  # This fills in their defaults.
    switches = b"".join(map(_switched_on, options[BACKEND_SWITCH]))
    return _jax.CompileOptions.ParseFromString(settings.SerializeAsString() + switches)


def _switched_on(switch: str) -> bytes:
    message = switch.encode()
    for field in _PATH_TO_SWITCH:
        message = _varint(field << 3 | 2) + _varint(len(message)) + message
    return message


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
