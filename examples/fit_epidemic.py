"""Recovers the rates of an epidemic from noisy counts, by differentiating through `solve_ivp`.

    python examples/fit_epidemic.py [--plot out/epidemic.png]

The exit status is 1 if a rate is more than 5% off.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import zymase as zy

DAYS = np.arange(0.0, 61, 2)
NAMES, TRUTH, GUESS = ("infection", "recovery"), np.array([0.42, 0.13]), np.array([0.3, 0.2])


def spread(t, state, infection, recovery):
    susceptible, infected = state
    new = infection * susceptible * infected
    return [-new, new - recovery * infected]


def infected(rates):
    return solve_ivp(spread, (0, 60), [0.999, 0.001], t_eval=DAYS, args=tuple(rates), rtol=1e-7).y[
        1
    ]


def main():
    parser = argparse.ArgumentParser(description="Fit the rates of an epidemic.")
    parser.add_argument("--plot", type=Path, default=Path("out/epidemic.png"))
    options = parser.parse_args()

    counts = infected(TRUTH) * np.random.default_rng(0).lognormal(0, 0.08, len(DAYS))

    @zy.compile
    def misfit(rates):
        return np.log(infected(rates) / counts)

    found = least_squares(misfit, GUESS, zy.jacobian(misfit), bounds=(0, 2)).x

    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(DAYS, counts, "o", color="lightsteelblue", label="counts")
    axes.plot(DAYS, infected(GUESS), "--", color="grey", label="first guess")
    axes.plot(DAYS, infected(found), color="navy", label="fit")
    axes.set(xlabel="day", ylabel="infected share")
    axes.legend()
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    for name, rate, truth in zip(NAMES, found, TRUTH, strict=True):
        print(f"The rate of {name} is {rate:.4f}, and in truth {truth}.")
    if not np.allclose(found, TRUTH, rtol=0.05):
        sys.exit("That is more than 5% off.")


if __name__ == "__main__":
    main()
