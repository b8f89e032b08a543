"""From PTX to the machine code for a kind of GPU, with NVVM and nvJitLink."""

_EMPTY_MODULE = """
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-\
f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{{!0}}
!0 = !{{i32 {}, i32 {}}}
"""


def to_cubin(ptx: str, capability: tuple[int, int]) -> tuple[bytes, str]:
    """Assemble PTX as a whole program, and return the machine code and the assembler's log.

    This is not left to the driver, because an older driver cannot read newer PTX. nvJitLink takes
    PTX for relocatable code, which can need twice the registers. Only link-time optimization gives
    a whole program, so the PTX goes through that, as the inline assembly of an empty module.
    """
    from cuda.core import Linker, LinkerOptions, ObjectCode

    lines = ptx.partition(".address_size 64")[2].replace('"', r"\22").splitlines()
    assembly = "".join(f'module asm "{line}"\n' for line in lines)
    module = _compiled_by_nvvm(assembly, ["-arch=compute_{}{}".format(*capability), "-gen-lto"])
    options = LinkerOptions(
        arch="sm_{}{}".format(*capability),
        link_time_optimization=True,
        ptxas_options="-v",
        no_cache=True,
    )
    linker = Linker(ObjectCode.from_ltoir(module), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()


def nvvm_release() -> bytes:
    """The PTX of an empty module. Its header is the only place where NVVM gives its release."""
    return _compiled_by_nvvm("", [])


def _compiled_by_nvvm(body: str, options: list[str]) -> bytes:
    from cuda.bindings import nvvm

    module = (_EMPTY_MODULE.format(*nvvm.ir_version()) + body).encode()
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, module, len(module), "vicinal")
        nvvm.compile_program(program, len(options), options)
        code = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, code)
    finally:
        nvvm.destroy_program(program)
    return bytes(code)
