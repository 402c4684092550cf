"""Random programs whose arrays have lengths that depend on values, or change from call to call.

Each variable has a label for each axis, and two axes of one label have one length. A statement is
a template with the labels that it needs and gives: a new letter stands for a length of its own.
"""

import linecache
import random
import re

import numpy as np

ARGUMENTS = {"x": "n", "y": "k", "a": "nm"}
STATEMENTS = """
    u=i -> j      | {} = u[u > C]
    u=i v=i -> j  | {} = u[(v < C) & (u > -1.3)]
    u=ij v=i -> lj | {} = u[v > C]
    u=ij v=j -> il | {} = u[:, v < C]
    u=ij -> l     | {} = u[u > C]
    u=i -> j      | {} = u[np.nonzero(u < C)[0]]
    u=ij -> l     | {} = u[np.where(u > C)]
    u=i -> j      | {} = np.compress(u > C, u)
    u=i -> j      | {} = np.unique(np.floor(u * 1.7 + C))
    u=i -> j      | {} = u[np.unique(np.floor(u + C), return_index=True)[1]]
    u=i -> j      | {} = np.unique(u > C, return_counts=True)[1] * u.sum()
    u=i v=j -> l  | {} = np.union1d(np.floor(u + C), np.floor(v + C))
    u=i v=j -> l  | {} = np.intersect1d(np.floor(u + C), np.floor(v + C))
    u=i v=j -> l  | {} = u[np.isin(np.floor(u + C), np.floor(v + C))]
    u=i -> j      | {} = np.repeat(u, (u > C) * 2)
    u=i -> j      | {} = np.repeat(u, 2)
    u=i -> j      | {} = np.tile(u, 2)
    u=i -> j      | {} = np.bincount((np.sin(u) * 2 + 2.137).astype(int), u)
    u=i -> j      | {} = np.trim_zeros(u * (u > C))
    u=i -> j      | {} = np.zeros((u > C).sum()) + u.sum()
    u=i -> j      | {} = np.arange(0.1, np.sin(u.sum()) * 2, 0.537)
    u=i -> j      | {} = np.linspace(u.sum(), 1, (u < C).sum())
    u=i -> j      | {} = u[: (u > C).sum()]
    u=i -> j      | {} = u[SLICE]
    u=i -> j      | {} = u[len(u) // 2 :]
    u=i -> j      | {} = np.diff(u)
    u=i -> j      | {} = u[1:] * u[:-1]
    u=i -> j      | {} = np.delete(u, u > C)
    u=i -> j      | {} = np.append(u, S)
    u=i v=j -> l  | {} = np.concatenate([u, v])
    u=ij v=lj -> pj | {} = np.vstack([u, v])
    u=ij -> lj    | {} = u[SLICE]
    u=ij -> il    | {} = u[:, SLICE]
    u=ij -> l     | {} = u.ravel()
    u=i -> i      | {} = np.sin(u) + S
    u=i -> i      | {} = np.log(u * u + 0.1) / (u * u + 0.2) ** 0.5
    u=i -> i      | {} = u / np.sqrt(np.sum(u * u) + 0.1) * len(u)
    u=i -> i      | {} = np.cumsum(u)
    u=i -> i      | {} = np.cumprod(np.cos(u))
    u=i -> i      | {} = np.sort(u)
    u=i -> i      | {} = u[::-1]
    u=i -> i      | {} = np.roll(u, 2)
    u=i -> i      | {} = u * np.arange(u.shape[0])
    u=i -> i      | {} = np.where(u > C, u, S)
    u=i v=i -> i  | {} = u * np.cos(v)
    u=i v=j -> i  | {} = u * np.searchsorted(np.sort(v), u + 0.0137)
    u=i v=j -> ij | {} = np.outer(u, v)
    u=i v=j -> ij | {} = np.tanh(u[:, None] - v)
    u=ij -> ji    | {} = u.T
    u=ij -> ij    | {} = np.exp(-u * u) / np.exp(-u * u).sum(AXIS, keepdims=True)
    u=ij -> ij    | {} = np.cumsum(u, AXIS)
    u=ij -> ij    | {} = np.sort(u, AXIS)
    u=ij -> ij    | {} = np.tril(u)
    u=ij -> i     | {} = u.sum(1)
    u=ij -> j     | {} = u.max(0, initial=-1.3)
    u=ij -> j     | {} = u[-1] * 1
    u=ij v=j -> i | {} = u @ v
    u=ij v=i -> j | {} = v @ u
    u=ij -> ii    | {} = np.tanh(u @ u.T)
    u=ii -> i     | {} = np.diag(u) * 1
    u=ij v=i -> i | {} = np.linalg.solve(np.tanh(u) @ np.tanh(u).T + np.eye(len(u)), v)
    u=i ->        | {} = u.sum() / (1 + u.size)
    u=i ->        | {} = u.mean() if len(u) else np.float64(0.5)
    u=i ->        | {} = u.var() if u.size > 1 else u.sum()
    u=i ->        | {} = np.median(np.append(u, 0.37))
    u=i ->        | {} = np.prod(np.cos(u))
    u=i ->        | {} = u.min()
    u=i ->        | {} = u[INDEX]
    u=i ->        | {} = u[np.argmax(u)]
    u=i v=i ->    | {} = u @ v
    u=ij ->       | {} = np.sum(u * u) / max(u.shape[1], 1)
    u=i -> i      | {} = u.copy(); {}[{} > C] = S
    u=i -> i      | {} = u.copy(); {}[{} < C] *= 2
    u=i -> i      | {} = u.copy(); {}[1:] += u[:-1]
    u=i -> i      | {} = np.zeros_like(u); {}[u > C] = np.cumsum(u[u > C])
    u=ij v=i -> ij | {} = u.copy(); {}[v > C] -= 1
    u=i ->        | {} = np.float64(0); for t in u: {} = np.sin({} + t)
    u=i -> i      | {} = u.copy(); for t in range(1, len(u)): {}[t] += np.sin({}[t - 1])
    u=i -> j      | {} = u; while len({}) > 1: {} = np.sin({}[1:] - {}[:-1] + C)[::2]
    u=i -> j      | {} = u; while {}.size and {}.max() > 0.37: {} = {}[{} > C] - 0.61
    u=i -> j      | {} = u[:1]; while len({}) < (u > C).sum(): {} = np.append({}, np.cos({}.sum()))
    u=i v=j -> l  | {} = u if v.sum() > C else v
    u=i -> j      | p = []; for t in u: if t > C: p.append(t * len(p)); {} = np.array(p)
    u=i -> j      | p = [u.sum()]; while abs(p[-1]) > 0.37: p.append(p[-1] / 2); {} = np.array(p)
"""


def _parsed(line):
    needs, gives, code = re.fullmatch(r" *(.*?) -> ?(\w*) *\| (.*)", line).groups()
    return dict(need.split("=") for need in needs.split()), gives, code


_TEMPLATES = [*map(_parsed, STATEMENTS.strip("\n").splitlines())]


def _statement(rng, variables, name):
    """Its lines and the labels of its result, or None if no variables fit."""
    needs, gives, code = rng.choice(_TEMPLATES)
    labels, chosen = {}, {}
    for parameter, wanted in needs.items():
        fitting = [
            variable
            for variable, axes in variables.items()
            if len(axes) == len(wanted)
            and all(labels.get(w, axis) == axis for w, axis in zip(wanted, axes, strict=True))
            and (len(set(wanted)) == len(wanted) or len(set(axes)) == 1)
        ]
        if not fitting:
            return None
        chosen[parameter] = rng.choice(fitting + 3 * fitting[-1:])
        labels.update(zip(wanted, variables[chosen[parameter]], strict=True))
    words = {
        **chosen,
        "p": f"{name}_items",
        "t": f"{name}_item",
        "C": rng.choice(["0.137", "-0.413", "0.791", "1.59"]),
        "S": rng.choice([x for x, axes in variables.items() if not axes] + ["0.25"]),
        "AXIS": rng.choice("01"),
        "INDEX": rng.choice(["0", "-1", "1", "-2"]),
        "SLICE": rng.choice(["1:", ":-1", "::2", ":3", "-2:", "1::3", "-2::-1", "2:-1"]),
    }
    code = re.sub(r"\b\w+\b", lambda m: words.get(m[0], m[0]), code).replace("{}", name)
    lines = []
    for part in code.split("; "):
        nested = re.split(r"(?<=[^ \[,:]:) (?=if |\w+[\[.]|\w+ = )", part)
        lines += ["    " * depth + text for depth, text in enumerate(nested, 1)]
    return lines, tuple(labels.get(label, name + label) for label in gives)


def program(seed):
    """A function of x, y and a, which returns a list; its source; and arguments for it."""
    rng = random.Random(seed)
    variables, lines = {name: tuple(axes) for name, axes in ARGUMENTS.items()}, ["def f(x, y, a):"]
    for name in (f"v{i}" for i in range(rng.randint(2, 4))):
        while not (found := _statement(rng, variables, name)):
            pass
        lines, variables[name] = lines + found[0], found[1]
    source = "\n".join([*lines, f"    return [{', '.join([*variables][3:])}]", ""])
    file, names = f"<sizes {seed}>", {"np": np, "__name__": __name__}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), names)

    numbers, calls = np.random.default_rng(seed), []
    for shift in 0, -1.5, 0.7, -0.7:
        # Lengths of 0 and 1, and equal ones, cost a trace of their own.
        is_special = shift == 0 and rng.random() < 0.15
        drawn = rng.choices([0, 1, 4], k=3) if is_special else rng.sample(range(2, 9), 3)
        lengths = dict(zip("nkm", drawn, strict=True))
        shapes = ([lengths[label] for label in axes] for axes in ARGUMENTS.values())
        calls.append([numbers.normal(shift, 1, shape) for shape in shapes])
    return names["f"], source, calls
