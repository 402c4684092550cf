"""What `.profile()` gives: the time of one call, by line of source."""

import html
import linecache
from typing import NamedTuple

from zymase.errors import DerivativeLine, SourceLine
from zymase.jitting.program import Program
from zymase.runtime import profiler


class LineTime(NamedTuple):
    file: str
    line: int
    value: float
    """Seconds spent on what the line computes."""
    derivative: float
    """Seconds spent on its derivative."""

    @property
    def seconds(self) -> float:
        return self.value + self.derivative


class Profile:
    """The time of one call. `lines` has the slowest first, and `seconds` is the whole."""

    def __init__(self, recording: profiler.Recording, program: Program) -> None:
        self.seconds, self._recorded = recording.seconds, recording.recorded
        times: dict[tuple[str, int], list[float]] = {}
        for where, seconds in program.times_by_line(recording):
            times.setdefault(where, [0.0, 0.0])[type(where) is DerivativeLine] += seconds
        lines = (LineTime(*where, *parts) for where, parts in times.items())
        self.lines = sorted(lines, key=lambda line: -line.seconds)

    def _summary(self) -> str:
        rest = max(self._recorded - sum(line.seconds for line in self.lines), 0)
        text = f"The call took {self.seconds * 1e3:,.3f} ms."
        if self._recorded < self.seconds:
            text += f" Only the first {self._recorded * 1e3:,.0f} ms were recorded."
        return f"{text} {rest * 1e3:,.3f} ms belong to no line, such as copying the arguments."

    def _cells(self, line: LineTime) -> list[str]:
        times = (f"{seconds * 1e3:,.3f}" for seconds in (line.value, line.derivative))
        return [f"{line.seconds / self._recorded:.0%}", *times]

    def __str__(self) -> str:
        rows = [(_HEADINGS, "Line")]
        rows += [(self._cells(each), str(SourceLine(each.file, each.line))) for each in self.lines]
        table = ["{:>5} {:>12} {:>15}  {}".format(*cells, where) for cells, where in rows]
        return "\n".join([self._summary(), *table])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = ["".join(f"<th>{heading}</th>" for heading in (*_HEADINGS, "Line", ""))]
        for each in sorted(self.lines):
            shade = f"background: rgba(255, 96, 0, {each.seconds / self.lines[0].seconds / 2:.2f})"
            source = html.escape(linecache.getline(each.file, each.line).rstrip())
            cells = [*self._cells(each), html.escape(f"{each.file}:{each.line}")]
            code = f'<td style="text-align: left; {shade}"><pre>{source}</pre></td>'
            rows.append("".join(f"<td>{cell}</td>" for cell in cells) + code)
        return f"<p>{self._summary()}</p><table><tr>{'</tr><tr>'.join(rows)}</tr></table>"


_HEADINGS = ["Share", "Value, ms", "Derivative, ms"]
