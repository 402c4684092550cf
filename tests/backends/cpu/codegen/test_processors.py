"""Code for processors that this machine may not have, and the layout of XLA's structures."""

import re
from pathlib import Path

import jaxlib
import numpy as np
import pytest
from llvmlite import binding as llvm
from support import kernel_campaign, processors
from support.ir.modules import build
from support.programs.kernels import draw_case

from zymase import backends, hlo
from zymase.hlo.abi import Processor
from zymase.runtime.executable import JAXLIB_VERSION
from zymase.runtime.native import compiler, library

pytestmark = processors.MARKS
PROCESSORS = {
    "AVX2": Processor("x86_64-unknown-linux-gnu", "haswell", "", 32, 16, 4),
    "AVX-512": Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32, 4),
    "NEON": Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16, 32, 4),
    "Apple": Processor("arm64-apple-darwin", "apple-m1", "+neon", 16, 32, 4),
}


@pytest.fixture(params=PROCESSORS)
def processor(request):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(PROCESSORS[request.param].triple)
    except RuntimeError:
        pytest.skip("this build of llvmlite lacks the target")
    return PROCESSORS[request.param]


def kernel_text(function, processor):
    target = backends.Target("cpu", JAXLIB_VERSION)._replace(processor=processor)
    return backends.prepare(function, target, backends.Convention({}, (), ())).kernels.text


def assembly(function, processor):
    module = llvm.parse_assembly(kernel_text(function, processor))
    return compiler._machine(processor, 2).emit_assembly(module)


def test_kernels_and_their_support_compile(processor):
    assert b"zymase_handler" in compiler.machine_code(library.support_text(processor), processor)[0]
    first = 100 * [*PROCESSORS.values()].index(processor)
    cases = [draw_case(seed)._replace(expected=[]) for seed in range(first, first + 10)]
    with processors.low_thresholds("threads", "tiles", "transposes"):
        text = kernel_text(kernel_campaign.joined(cases).function, processor)
    assert b"kernel0" in b"".join(compiler.machine_code(text, processor))


def test_only_a_matrix_product_is_contracted(processor):
    def elementwise(a, b):
        return [a * b + a, b - a * a, hlo.reduce_sum(a * b, [1])]

    x, fused = np.ones((3, 101)), r"\t(vfn?m(add|sub)|fml[as]|fn?m(add|sub))"
    assert not re.search(fused, assembly(build(elementwise, x, x), processor))
    assert re.search(fused, assembly(build(hlo.matmul, x, x.T), processor))


def layouts():
    """The offset of each field of each structure, by the rules of a 64-bit C compiler."""
    header = Path(jaxlib.__file__).parent / "include/xla/ffi/api/c_api.h"
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", header.read_text())
    text = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\);", r"void* \1;", text)
    sizes = dict.fromkeys(["size_t", "int64_t", "uint64_t"], (8, 8))
    enums = re.findall(r"typedef enum[^{]*\{[^}]*\}\s*(\w+);", text)
    sizes |= dict.fromkeys(["int", "int32_t", "uint32_t", "XLA_FFI_Handler_Traits", *enums], (4, 4))
    found = {}
    for name, body in re.findall(r"struct (\w+) \{([^}]*)\}", text):
        end, found[name] = 0, {}
        for field in filter(str.strip, body.split(";")):
            *_, kind, label = re.findall(r"\w+", field)
            if "*" not in field and kind not in sizes:
                break
            size, alignment = (8, 8) if "*" in field else sizes[kind]
            found[name][label] = start = -(-end // alignment) * alignment
            end = start + size
        else:
            sizes[name] = -(-end // 8) * 8, 8
    return {name.removeprefix("XLA_FFI_"): fields for name, fields in found.items()}


def test_the_offsets_are_those_of_jaxlibs_header():
    found = layouts()
    frame = found["CallFrame"]
    extension = found.get("InternalExtension") or found["Extension_Base"]
    assert {
        "FRAME_EXTENSION": [*frame.values()][1],
        "FRAME_API": frame["api"],
        "FRAME_ARG_COUNT": frame["args"] + found["Args"]["size"],
        "FRAME_ARGS": frame["args"] + found["Args"]["args"],
        "FRAME_RESULTS": frame["rets"] + found["Rets"]["rets"],
        "BUFFER_DATA": found["Buffer"]["data"],
        "EXTENSION_TYPE": extension["type"],
        "EXTENSION_METADATA": found["Metadata_Extension"]["metadata"],
        "METADATA_MAJOR": found["Metadata"]["api_version"] + found["Api_Version"]["major_version"],
        "API_ERROR_CREATE": found["Api"]["XLA_FFI_Error_Create"],
    } == library.FFI_OFFSETS
    # support.ll writes these two as literal structures.
    assert [*found["Error_Create_Args"].values()] == [0, 8, 16, 24]
    assert found["Metadata"]["traits"] == library.FFI_OFFSETS["METADATA_MAJOR"] + 8
