"""Finds the stiffest cantilever that a given amount of material can make.

    python examples/topology.py [--plot out/topology.png]

The finite elements are plain SciPy. zymase differentiates the compliance through the filter, the
assembly and the sparse solve. The exit status is 1 if the design is not much stiffer than a plate.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, optimize, sparse
from scipy.sparse.linalg import spsolve

import zymase as zy

WIDTH, HEIGHT, FILL, STEPS = 90, 30, 0.4, 60
POISSON, PENALTY, VOID = 0.3, 3, 1e-6


def element_stiffness():
    """Of a unit square in plane stress, by Gauss's rule. Its corners are in row-major order."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    total = np.zeros((8, 8))
    for x, y in 0.5 + np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / np.sqrt(12):
        dx, dy = np.array([y - 1, 1 - y, -y, y]), np.array([x - 1, -x, 1 - x, x])
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        total += strain.T @ law @ strain / 4
    return total


def cantilever(width, height):
    """The compliance as a function of the densities. The left edge is fixed, the right loaded."""
    nodes = np.arange((height + 1) * (width + 1)).reshape(height + 1, width + 1)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, :-1], nodes[1:, 1:]], -1)
    unknowns = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
    rows, columns = np.repeat(unknowns, 8, 1).ravel(), np.tile(unknowns, 8).ravel()
    free = (2 * nodes[:, 1:, None] + [0, 1]).ravel()
    force, element = 1.0 * (free == 2 * nodes[height // 2, -1] + 1), element_stiffness()

    def compliance(density):
        entries = np.outer(VOID + density.ravel() ** PENALTY, element).ravel()
        stiffness = sparse.csc_array((entries, (rows, columns)))
        return force @ spsolve(stiffness[free][:, free], force)

    return compliance


def smoothed(design):
    return ndimage.gaussian_filter(design, 1.0)


def improved(design, slope):
    """The optimality criterion: move material to where it saves the most, and keep its amount."""

    def at(price):
        wanted = design * np.sqrt(np.maximum(-slope, 0) / np.exp(price))
        return np.clip(np.clip(wanted, design - 0.2, design + 0.2), 0, 1)

    return at(optimize.brentq(lambda price: at(price).mean() - FILL, -40, 40))


def main():
    parser = argparse.ArgumentParser(description="Optimise the topology of a cantilever.")
    parser.add_argument("--plot", type=Path, default=Path("out/topology.png"))
    options = parser.parse_args()

    compliance = cantilever(WIDTH, HEIGHT)
    objective = zy.jit(zy.value_and_grad(lambda design: compliance(smoothed(design))))
    design, history = np.full((HEIGHT, WIDTH), FILL), []
    for _ in range(STEPS):
        value, slope = objective(design)
        design = improved(design, slope)
        history.append(value)

    figure = Figure(figsize=(10, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(5, 2))
    left.imshow(smoothed(design), cmap="Greys", vmin=0, vmax=1)
    left.set(title="Density", xticks=[], yticks=[])
    right.semilogy(history, color="navy")
    right.set(xlabel="step", ylabel="compliance")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=120)
    print(f"The compliance fell from {history[0]:.0f} to {history[-1]:.0f}. See {options.plot}.")
    if not history[-1] < history[0] / 4:
        sys.exit("It should fall to under a quarter.")


if __name__ == "__main__":
    main()
