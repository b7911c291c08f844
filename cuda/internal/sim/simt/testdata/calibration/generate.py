"""Write PTX that other people's compilers make, for the simulator to be checked against.

Usage: generate.py FOLDER NVRTC_LIBRARY CUDA_INCLUDE_FOLDER. It needs no GPU.
"""

import ctypes
import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import triton
import triton_kernels
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

Case = dict[str, Any]


def from_triton(
    kernel: Any, card: int, element: str, blocks: int = 1, stages: int = 3, **constants: int
) -> Case:
    """Compile a kernel that takes two inputs and a float32 output."""
    signature = {"a": f"*{element}", "b": f"*{element}", "c": "*fp32"}
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(3)}
    compiled = triton.compile(
        ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned),
        target=GPUTarget("cuda", card, 32),
        options={"num_warps": 4, "num_stages": stages, "num_ctas": blocks},
    )
    settings = "".join(f"-{name}{value}" for name, value in constants.items() if value)
    return {
        "name": f"triton-{compiled.name}-sm{card}-{element}-stages{stages}{settings}",
        "kernel": compiled.name,
        "element": element,
        "byRows": bool(constants.get("b_by_rows")),
        "blocks": blocks,
        "shared": compiled.metadata.shared,
        "ptx": compiled.asm["ptx"],
    }


def triton_cases() -> Iterator[Case]:
    """Cover each type of mma and wgmma, each swizzle, and both places of the left operand."""
    for card, element, step, by_rows, registers, stages in [
        (80, "fp16", 64, 0, 0, 3),
        (80, "fp16", 64, 1, 0, 3),
        (80, "bf16", 64, 0, 0, 3),
        (80, "fp32", 32, 0, 0, 3),
        (90, "fp16", 64, 0, 0, 3),
        (90, "fp16", 64, 0, 0, 1),
        (90, "fp16", 32, 0, 0, 3),
        (90, "fp16", 16, 0, 0, 3),
        (90, "fp16", 64, 0, 1, 3),
        (90, "bf16", 64, 0, 0, 3),
        (90, "fp32", 32, 0, 0, 3),
        (90, "fp32", 32, 0, 1, 3),
    ]:
        constants = {"step": step, "b_by_rows": by_rows, "through_registers": registers}
        yield from_triton(triton_kernels.product, card, element, 1, stages, **constants)
    yield from_triton(triton_kernels.margins, 90, "fp32", blocks=2)


def compile_cuda(nvrtc: ctypes.CDLL, name: str, options: list[str]) -> str:
    """Return the PTX of a file beside this one."""
    program = ctypes.c_void_p()
    source = Path(__file__).with_name(name).read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), 0, None, None)

    def read(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    array = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    if nvrtc.nvrtcCompileProgram(program, len(options), array):
        sys.exit(read("ProgramLog"))
    return read("PTX")


def cutlass_cases(nvrtc: ctypes.CDLL, include: str) -> Iterator[Case]:
    """Cover what Triton does not make: Turing's mma, mbarrier and st.async."""
    cutlass = Path(sysconfig.get_path("purelib"), "cutlass_library", "source", "include")
    options = ["--std=c++17", "-default-device", "-DNDEBUG", f"-I{cutlass}", f"-I{include}"]
    for name, kernel, target, element, blocks in [
        ("cute_product", "product", "75", "fp16", 1),
        ("cutlass_ring", "ring", "90a", "fp32", 4),
    ]:
        ptx = compile_cuda(nvrtc, f"{name}.cu", [*options, f"-arch=compute_{target}"])
        yield {"name": name, "kernel": kernel, "element": element, "blocks": blocks, "ptx": ptx}


def main() -> None:
    """Write cases.json."""
    folder, library, include = sys.argv[1:]
    cases = [*cutlass_cases(ctypes.CDLL(library), include), *triton_cases()]
    Path(folder, "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
