"""Lets `pickle` find what an earlier release stored, by the modules that it had there."""

import sys

_MOVED = {
    "api": "jitting",
    "api.activities": "transforms.autodiff",
    "api.batching": "transforms.vmap",
    "api.control": "transforms.combinators",
    "api.custom": "transforms.custom_rules",
    "api.host": "transforms.callbacks",
    **{f"api.{name}": f"jitting.{name}" for name in ("compiled", "mesh", "module", "options")},
    **{f"api.{name}": f"jitting.arrays.{name}" for name in ("device_array", "transfer")},
    **{f"api.{n}": f"transforms.{n}" for n in ("checkpoint", "derivatives", "jacobians", "ravel")},
}


def register() -> None:
    """Once the whole package is imported."""
    for old, new in _MOVED.items():
        sys.modules[f"zymase.{old}"] = sys.modules[f"zymase.{new}"]
