"""Random loop nests whose slices grow and shrink with the counters."""

import linecache

import numpy as np

SPANS = [
    ":{0}",
    "{0}:",
    "{0} + 1 :",
    ": {0} + 1",
    "{0} // 2 : {0}",
    "-{0} - 1 :",
    "{0} :: -1",
    ":{0}:2",
]


def program(seed):
    """A function that writes its arguments a, b and x; its source; and their length."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([131, 200, 263]))

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def statement(counters):
        def at():
            return pick(*counters, "0", "-1")

        span, other = (pick(*SPANS).format(pick(*counters)) for _ in "ab")

        def vector():
            return pick(
                f"x[{span}]", f"{pick(*'ab')}[{at()}, {span}]", f"{pick(*'ab')}[{span}, {at()}]"
            )

        def term():
            return pick("{}", "np.sin({})", "{}[::-1]", "({} * {})").format(vector(), vector())

        element = pick(f"x[{at()}]", f"{pick(*'ab')}[{at()}, {at()}]")
        block = f"{pick(*'ab')}[{span}, {other}]"
        return pick(
            f"{element} += {term()} @ {term()} / {n * 9}",
            f"{element} = 0.5 * {element} + np.sum({term()}) / {n * 3}",
            f"{element} -= np.max({term()}, initial=-2) / 99",
            f"{vector()} += 0.02 * {term()}",
            f"{vector()} = {term()} * np.cos({element})",
            f"{block} -= 0.01 * np.outer({term()}, x[{other}])",
            f"x[{other}] += {term()} @ {block} / {n * 9}",
            f"{vector()} -= {block} @ x[{other}] / {n * 9}",
            f"{element} += x[places[{span}]] @ {term()} / {n * 9}",
        )

    lines = ["def f(a, b, x):", f"    places = np.arange({n}) ** 2 % {n}"]
    lines += [f"    for i in range(0, {n}, 3 + (x[0] > 9)):"]
    lines += [f"        {statement('i')}" for _ in range(rng.integers(1, 3))]
    if rng.random() < 0.5:
        lines += ["        for j in range(i % 5, i, 29):"]
        lines += [f"            {statement('ij')}" for _ in range(rng.integers(1, 3))]
    source, name = "\n".join(lines) + "\n", f"<slices {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    names = {"np": np, "__name__": __name__}
    exec(compile(source, name, "exec"), names)
    return names["f"], source, n
