"""The kernels of one program, which LLVM compiles together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from zymase import hlo
from zymase.backends.cpu import costs
from zymase.backends.cpu.blocking import with_blocks
from zymase.backends.cpu.codegen import lowering, nodes
from zymase.backends.cpu.codegen.llvm.kernel import Writer
from zymase.backends.cpu.codegen.llvm.probes import Probes
from zymase.backends.cpu.codegen.llvm.text import Module
from zymase.backends.cpu.codegen.regions import with_regions_outlined
from zymase.backends.cpu.codegen.rewrites.bfloat16 import without_bfloat16
from zymase.backends.cpu.codegen.rewrites.complex_pairs import without_complex
from zymase.backends.cpu.codegen.rewrites.layouts import with_layouts
from zymase.backends.cpu.codegen.statements import Buffer, Loop, everything_in
from zymase.hlo import Function, Value
from zymase.hlo.abi import ALIGNMENT, Kernel, KernelSource, Processor


def _interrupt() -> hlo.Op:
    """What a kernel reports for Ctrl-C."""

    def check(failed: Value) -> list[Value]:
        hlo.check(failed, KeyboardInterrupt)
        return []

    return hlo.build(check, [hlo.TensorType((), hlo.BOOL)]).body.ops[0]


class Unit:
    def __init__(self, processor: Processor, is_profiled: bool = False) -> None:
        self._processor, self._module = processor, Module(processor)
        self._kernels: list[Kernel] = []
        self._constants: dict[bytes, int] = {}
        self._size = 0
        self._probes = Probes(processor) if is_profiled else None

    def kernel(
        self, function: Function, aliases: Mapping[int, int], preserved: Collection[int] = ()
    ) -> Kernel:
        """For a function of supported ops. See `lowering.lower`."""
        real = with_layouts(without_complex(without_bfloat16(function)))
        real = with_blocks(real, self._processor.cores)
        with nodes.new_table():
            lowered = lowering.lower(real, self._processor, aliases, [*preserved])
            writer = Writer(self._module, lowered, self._offset_of, self._probes)
            writer.write(f"@kernel{len(self._kernels)}")
        is_watched = any(
            isinstance(x, Loop) and x.is_watched for x in everything_in(lowered.statements)
        )
        sites = [*lowered.sites, *[_interrupt()] * is_watched]
        duration = costs.duration(function.body)
        self._kernels.append(
            Kernel(
                len(self._kernels),
                dict(aliases),
                sites,
                is_watched,
                writer.layout.scratch,
                duration,
            )
        )
        return self._kernels[-1]

    def with_kernels(self, function: Function) -> Function:
        """The function, with calls of kernels in the place of all that we support."""

        def outline(
            region: Function, operands: Sequence[Value], aliases: dict[int, int]
        ) -> list[Value]:
            return hlo.generated_call(self.kernel(region, aliases), operands, region.result_types)

        return with_regions_outlined(function, outline)

    def _offset_of(self, buffer: Buffer) -> int:
        assert buffer.contents is not None
        if (contents := buffer.contents.tobytes()) not in self._constants:
            self._constants[contents] = self._size
            self._size += -(-len(contents) // ALIGNMENT) * ALIGNMENT
        return self._constants[contents]

    def source(self) -> KernelSource | None:
        if not self._kernels:
            return None
        memory = np.zeros(self._size + ALIGNMENT, np.uint8)
        constants = memory[-memory.ctypes.data % ALIGNMENT :][: self._size]
        for contents, offset in self._constants.items():
            constants[offset : offset + len(contents)] = np.frombuffer(contents, np.uint8)
        instruments = self._probes.instruments() if self._probes else None
        return KernelSource(str(self._module), constants, self._kernels, instruments)
