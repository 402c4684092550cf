"""From LLVM's IR to machine code, and from that to functions in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import platform
import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from llvmlite import binding as llvm

from zymase.hlo.abi import THOROUGH, Processor

MOST_THREADS = 64
_LINES_A_PART, _MOST_PARTS = 1500, 8
_DEFINITION = re.compile(r"^define (?:internal )?(.*) (\{\n(?:[^}\n].*\n|\n)*\})", re.M)
_lock = threading.RLock()
_numbers = itertools.count()


@functools.cache
def host_processor() -> Processor | None:
    """None where we generate no code, and XLA runs everything."""
    if os.name != "posix" or platform.machine() not in ("x86_64", "aarch64", "arm64"):
        return None
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    width = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    registers = 16 if platform.machine() == "x86_64" and width < 64 else 32
    names = llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten()
    return Processor(*names, width, registers, min(cores or 1, MOST_THREADS))


def _machine(processor: Processor, level: int) -> Any:
    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, level, "pic", "small")


def version() -> tuple[int, ...]:
    return tuple(llvm.llvm_version_info)


def optimisation_level() -> int:
    return 2


def machine_code(text: str, processor: Processor) -> list[bytes]:
    """Object files. A long text gives several, which threads compile side by side."""
    count = min(text.count("\n") // _LINES_A_PART, processor.cores, _MOST_PARTS)
    if count < 2 or not threading.main_thread().is_alive():  # At exit, no thread can start.
        return [_object_file(text, processor)]
    with ThreadPoolExecutor(count) as pool:
        return [*pool.map(_object_file, _parts(text, count), [processor] * count)]


def _parts(text: str, count: int) -> list[str]:
    """Each has some of the functions, and declares the others. There must be no global variable."""
    functions = sorted(_DEFINITION.findall(text), key=lambda x: -len(x[1]))
    rest, sizes = _DEFINITION.sub("", text), [0] * count
    parts = [[rest] for _ in range(count)]
    for heading, body in functions:
        sizes[own := sizes.index(min(sizes))] += len(body)
        for number, part in enumerate(parts):
            part.append(f"define {heading} {body}" if number == own else f"declare {heading}")
    return ["\n".join(part) for part in parts]


def _object_file(text: str, processor: Processor) -> bytes:
    """The vectors are already in the text, so a few cheap passes do for all but scalar loops."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(processor, level := optimisation_level())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        if level:
            passes.add_instruction_combine_pass()
            passes.add_loop_rotate_pass()
            passes.add_new_gvn_pass()
            passes.add_simplify_cfg_pass()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        passes.run(module, builder)
        for function in module.functions if level else ():
            if any(THOROUGH.encode() in x.split() for x in function.attributes):
                builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
                builder.getFunctionPassManager().run(function, builder)
        return _emitted(machine, module)


def _emitted(machine: Any, module: Any) -> bytes:
    """`emit_object` without llvmlite's lock, as each thread has its context and machine."""
    lib = llvm.ffi.lib
    emit = lib.LLVMPY_TargetMachineEmitToMemory
    with llvm.ffi.OutputString() as error:
        if not (buffer := getattr(emit, "_cfn", emit)(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    finally:
        lib.LLVMPY_DisposeMemoryBuffer(buffer)


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True)


def linked(code: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]) -> Any:
    """Maps each export to its address. The code lives as long as the result."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for part in code:
        library.add_object_img(part)
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    with _lock:
        return library.link(_linker(), f"zymase{next(_numbers)}")
