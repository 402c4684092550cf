"""What `.explain()` says about one executable."""

from collections import Counter
from collections.abc import Mapping, Sequence

from zymase import hlo, runtime
from zymase.analysis.costs import flops
from zymase.jitting.program import Program

_ORIGINS = {
    "compiled": "",
    "disk": " The executable came from the disk cache.",
    "memory": " An earlier trace had compiled the same executable.",
}


class Report:
    def __init__(
        self,
        function: hlo.Function,
        program: Program,
        device: runtime.Device | runtime.Grid,
        seconds: Mapping[str, float],
        decided: Sequence[str] = (),
        capacities: Sequence[int] = (),
    ) -> None:
        self._decided, self._capacities = decided, capacities
        self._ops = Counter(op.kind.lstrip("@") for op in function.body.walk())
        self._flops = flops(function.body)
        self._program, self._device, self._seconds = program, device, seconds

    def __str__(self) -> str:
        program, on_mesh = self._program, isinstance(self._device, runtime.Grid)
        memory, flops = program.memory(), self._flops
        if on_mesh:
            flops = max(program.executable.cost().get("flops", 0), 0)
        caveats = ["each loop's body once"] * ("while" in self._ops)
        caveats += ["no library kernel"] * bool(program.library_calls)
        counting = f", counting {' and '.join(caveats)}" if caveats else ""
        lines = [
            f"Operations: {self._ops.total()} ({_listed(self._ops)}).",
            f"Work: {flops:,.0f} flops on {'each device of ' * on_mesh}{self._device}{counting}.",
            f"Memory in bytes{', on each device' * on_mesh}: {memory.arguments:,} arguments, "
            f"{memory.results:,} results ({memory.in_place:,} in place), "
            f"{memory.temporary:,} temporary.",
        ]
        if program.kernels:
            way = "Python calls it directly" if program.is_direct else "XLA calls them"
            lines.append(f"Generated kernels: {len(program.kernels.kernels)}. {way}.")
        if self._capacities:
            lengths = ", ".join(f"{n:,}" for n in self._capacities)
            lines.append(f"Variable axes: padded to lengths of {lengths}.")
        if program.library_calls:
            lines.append(f"Library kernels: {_listed(program.library_calls)}.")
        if program.host_calls:
            lines.append(f"Host calls: {_listed(program.host_calls)}.")
        lines += [f"Decided by Python: {place}" for place in self._decided]
        if on_mesh:
            lines.append(f"Collectives: {_listed(program.executable.collectives())}.")
        if program.can_fail:
            lines.append(f"Each call waits for its result, because of {program.why_awaited}.")
        stages = ", ".join(f"{name} {time * 1e3:,.1f}" for name, time in self._seconds.items())
        total = sum(self._seconds.values()) * 1e3
        lines.append(f"Compile time: {total:,.1f} ms ({stages}).{_ORIGINS[program.origin]}")
        return "\n".join(lines)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common()) or "none"
