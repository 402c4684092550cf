"""Shows figures beside the peers' as a Markdown table, or as a plot."""

import statistics
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from benchmarks.race import OURS

Row = tuple[str, Mapping[str, float]]
"""A workload's name, and each library's figure. Less is better."""

_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "MB": 1e-6}


def print_row(*cells: str) -> None:
    print(f"| {cells[0]:<42} |", *(f"{cell:>12} |" for cell in cells[1:]), flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def print_table(title: str, rows: Iterable[Row], unit: str = "ms") -> list[Row]:
    """Print each row as it arrives, then the ratios' geometric means. Returns the rows.

    The figures are in seconds or bytes.
    """
    seen: list[Row] = []
    for name, figures in rows:
        peers = [peer for peer in figures if peer != OURS]
        if not seen:
            print_header(title, *(f"{x}, {unit}" for x in figures), *(f"vs {x}" for x in peers))
        seen.append((name, figures))
        cells = [f"{figure * _UNITS[unit]:.2f}" for figure in figures.values()]
        print_row(name, *cells, *(f"{_ratios(seen, peer)[-1]:.2f}x" for peer in peers))
    means = (f"{statistics.geometric_mean(_ratios(seen, peer)):.2f}x" for peer in peers)
    print_row("Geometric mean", *[""] * (len(peers) + 1), *means)
    return seen


def print_ratios(
    title: str,
    rows: Iterable[Row],
    columns: Mapping[str, Collection[str]],
    unit: str = "ms",
    groups: Mapping[str, Collection[str]] | None = None,
) -> list[Row]:
    """Like `print_table` for many peers, of which a row may lack some. It shows only our figure.

    A column is our ratio to the best of its peers. Each of `groups` gets a mean of its rows.
    """

    def summarise(name, rows, summary=statistics.geometric_mean, ours=""):
        cells = []
        for peers in columns.values():
            ratios = [best / x[OURS] for _, x in rows if (best := least(x, peers))]
            cells.append(f"{summary(ratios):.2f}x" if ratios else "")
        print_row(name, ours, *cells)

    print_header(title, f"{OURS}, {unit}", *(f"vs {column}" for column in columns))
    seen: list[Row] = []
    for name, figures in rows:
        seen.append((name, figures))
        summarise(name, seen[-1:], ours=f"{figures[OURS] * _UNITS[unit]:.2f}")
    summarise("Geometric mean", seen)
    summarise("Minimum", seen, min)
    for group, names in (groups or {}).items():
        if names:
            summarise(f"{group}, geometric mean", [row for row in seen if row[0] in names])
    return seen


def least(figures: Mapping[str, float], peers: Collection[str]) -> float | None:
    return min((figures[peer] for peer in peers if peer in figures), default=None)


def _ratios(rows: Iterable[Row], peer: str) -> list[float]:
    return [figures[peer] / figures[OURS] for _, figures in rows]


def plot(rows: list[Row], path: Path) -> None:
    """Draw a bar for each workload and peer: how many times as fast zymase is."""
    import matplotlib
    from matplotlib.figure import Figure

    peers = [peer for peer in rows[0][1] if peer != OURS]
    figure = Figure(figsize=(8, 1 + 0.22 * len(rows) * len(peers)), layout="constrained")
    axes, height = figure.add_subplot(xscale="log"), 0.8 / len(peers)
    for number, peer in enumerate(peers):
        ratios = _ratios(rows, peer)
        places = [row + (number + 0.5) * height - 0.4 for row in range(len(rows))]
        bars = axes.barh(places, [ratio - 1 for ratio in ratios], height, left=1, label=peer)
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.set_xlabel("The peer's time over zymase's")
    axes.invert_yaxis()
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
