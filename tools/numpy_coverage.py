"""Writes docs/numpy-coverage.md from the tracer's registry: `python tools/numpy_coverage.py`."""

import textwrap
from pathlib import Path

import numpy as np

from zymase.libraries import has_effects
from zymase.scipy_ops import functions, ports, special, special_kernels
from zymase.tracing.registry import DEFAULT_ROUTE, route_of

PAGE = Path(__file__).parents[1] / "docs" / "numpy-coverage.md"
MARKER = "<!-- Everything below is written by tools/numpy_coverage.py. -->\n"
VERSION = "NumPy {}.{}".format(*np.__version__.split(".")[:2])

NAMESPACES = {
    "np": np,
    "np.ndarray": np.ndarray,
    "np.ufunc": np.ufunc,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
}
TRACED = "Traced"
EFFECT = "It reads or writes a file or a setting, so it runs on the host on every call."
NO_ARRAY_DATA = "It takes no numeric array, and runs in NumPy while the function is traced."

# Some of these exist in only some versions of NumPy.
TAKE_NO_ARRAY_DATA = """
    bartlett base_repr binary_repr blackman broadcast_shapes busday_count busday_offset
    datetime_as_string datetime_data format_float_positional format_float_scientific frompyfunc
    fromstring get_include get_printoptions getbufsize geterr geterrcall hamming hanning info
    is_busday isdtype isnat issubdtype kaiser mintypecode nested_iters promote_types resolve_dtypes
    setbufsize seterr seterrcall show_config show_runtime test typename
"""


def _status(name: str, function: object) -> str | None:
    route = route_of(function)
    if route.implementation:
        return TRACED
    if has_effects(function):
        return EFFECT
    if (reason := route.refusal) != DEFAULT_ROUTE.refusal:
        return reason if reason.startswith("np.") else reason[0].upper() + reason[1:]
    return NO_ARRAY_DATA if name in TAKE_NO_ARRAY_DATA.split() else None


def coverage() -> dict[tuple[str, str], str | None]:
    """By namespace and name: TRACED, the reason why not, or None if nothing accounts for it."""
    return {
        (prefix, name): _status(name, member)
        for prefix, namespace in NAMESPACES.items()
        for name, member in sorted(vars(namespace).items())
        if not name.startswith("_") and callable(member) and not isinstance(member, type)
    }


def _of_scipy() -> dict[str, list[str]]:
    ufuncs = [*special.IN_OWN_PRECISION, *special.IN_DOUBLE_PRECISION, "digamma", "lambertw"]
    ufuncs += [*special_kernels.PARTIALS, *special_kernels.EQUALS, *special_kernels.INVERSES]
    found = {"scipy.special": [n for n in ufuncs if not n.startswith("_")]}
    for module, name in functions.FUNCTIONS:
        found.setdefault(module, []).append(name)
    for module, _, name in (key.partition(":") for key in ports.PORTS):
        is_method = "." in name and not name.startswith(
            ("csr_array.", "rv_", "SuperLU", "gaussian")
        )
        if "._" not in module and not is_method and "._" not in name:
            found.setdefault(module, []).append(name)
    return {module: sorted(names) for module, names in sorted(found.items())}


def page() -> str:
    statuses = coverage()
    count = list(statuses.values()).count(TRACED)
    lines = ["", "## Traced", "", f"{count} names in {VERSION}."]
    for prefix in NAMESPACES:
        names = [f"`{n}`" for (p, n), status in statuses.items() if (p, status) == (prefix, TRACED)]
        lines += ["", f"### `{prefix}`", "", *textwrap.wrap(", ".join(names), 100)]
    for module, names in _of_scipy().items():
        lines += [
            "",
            f"### `{module}`",
            "",
            *textwrap.wrap(", ".join(f"`{n}`" for n in names), 100),
        ]
    reasons: dict[str | None, list[str]] = {}
    for (prefix, name), status in statuses.items():
        if status != TRACED:
            reasons.setdefault(status, []).append(f"`{prefix}.{name}`")
    lines += ["", "## Left out", "", "| Names | Why |", "|---|---|"]
    lines += [f"| {', '.join(names)} | {reason} |" for reason, names in reasons.items()]
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return prose + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
