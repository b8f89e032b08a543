"""The code that numba-cuda generates for a kernel, compiled for this CPU with checks added.

So types and promotions are those of the real kernel. As on a GPU, products may fuse with sums.
"""

import functools
import re
import zlib
from pathlib import Path

import llvmlite.binding as llvm
from numba.cuda import compiler as numba_compiler

from vicinal._runtime import cache
from vicinal._runtime.cuda import compiler

_ITEM_BYTES = {"i8": 1, "i32": 4, "i64": 8, "float": 4, "double": 8}
_INTRINSICS = {
    "read.ptx.sreg.tid.x": "sim_thread",
    "read.ptx.sreg.ctaid.x": "sim_block",
    "read.ptx.sreg.nctaid.x": "sim_blocks",
    "barrier0": "sim_sync_block",
}
_ADAPTERS = """
declare i32 @sim_ballot(i32)
declare i32 @sim_shuffle(i32, i32)
declare void @sim_sync_warp()
define {i32, i1} @"sim.vote.sync"(i32 %lanes, i32 %mode, i1 %flag) {
  %wide = zext i1 %flag to i32
  %votes = call i32 @sim_ballot(i32 %wide)
  %result = insertvalue {i32, i1} zeroinitializer, i32 %votes, 0
  ret {i32, i1} %result
}
define {i32, i1} @"sim.shfl.sync.i32"(i32 %lanes, i32 %mode, i32 %value, i32 %lane, i32 %limit) {
  %received = call i32 @sim_shuffle(i32 %value, i32 %lane)
  %result = insertvalue {i32, i1} zeroinitializer, i32 %received, 0
  ret {i32, i1} %result
}
define void @"sim.bar.warp.sync"(i32 %lanes) {
  call void @sim_sync_warp()
  ret void
}
""" + "".join(
    f'define i32 @"sim.read.ptx.sreg.{register}.{axis}"() {{ ret i32 0 }}\n'
    for register in ("tid", "ctaid", "nctaid")
    for axis in "yz"
)
_INDEXING = re.compile(r"^  \S+ = getelementptr (\w+), \1\* (\S+), i64 (\S+)$", re.MULTILINE)
_WRAPAROUND = re.compile(r"^  \S+ = icmp slt i64 (\S+), 0\n(?=  \S+ = add i64 \1, )", re.MULTILINE)
_SPAN_MARGIN = re.compile(r'^  (%"?span_margin\S*) = or i64 .*\n', re.MULTILINE)
_engines = []


def _for_host(text):
    text = re.sub(r'^(target |!nvvm|!\d+ = !\{ void|@"llvm.used").*$', "", text, flags=re.MULTILINE)
    text = text.replace(" addrspace(3)", "").replace("addrspacecast", "bitcast")
    text = re.sub(
        r'"llvm\.nvvm\.([\w.]+)"', lambda m: f'"{_INTRINSICS.get(m[1], "sim." + m[1])}"', text
    )
    text = re.sub(r"= (fmul|fadd|fsub) ", r"= \1 contract ", text)
    text = _WRAPAROUND.sub(lambda m: f"  call void @sim_check_sign(i64 {m[1]})\n{m[0]}", text)
    text = _SPAN_MARGIN.sub(lambda m: f"{m[0]}  call void @sim_check_span(i64 {m[1]})\n", text)
    text = _INDEXING.sub(
        lambda m: (
            f"  call void @sim_check(ptr {m[2]}, i64 {m[3]}, i64 {_ITEM_BYTES[m[1]]})\n{m[0]}"
        ),
        text,
    )
    checks = "sim_check(ptr, i64, i64)", "sim_check_sign(i64)", "sim_check_span(i64)"
    return text + "".join(f"\ndeclare void @{check}" for check in checks)


def _entry(module, name):
    """Takes the parameters as `cuLaunchKernel` does."""
    kinds = [str(argument.type) for argument in module.get_function(name).arguments]
    shared = [v for v in module.global_variables if v.name.startswith("_cudapy_smem")]
    lines = [f'@"{v.name}" = external global {v.global_value_type}' for v in shared]
    lines += [f'declare void @"{name}"({", ".join(kinds)})', "declare void @sim_allow(ptr, i64)"]
    lines.append("define void @entry(ptr %table) {")
    for v in shared:
        size = f"ptrtoint (ptr getelementptr ({v.global_value_type}, ptr null, i64 1) to i64)"
        lines.append(f'call void @sim_allow(ptr @"{v.name}", i64 {size})')
    for k, kind in enumerate(kinds):
        lines.append(f"%place{k} = getelementptr ptr, ptr %table, i64 {k}")
        lines += [f"%word{k} = load ptr, ptr %place{k}", f"%value{k} = load {kind}, ptr %word{k}"]
    values = ", ".join(f"{kind} %value{k}" for k, kind in enumerate(kinds))
    return "\n".join([*lines, f'call void @"{name}"({values})', "ret void", "}"])


def _machine():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )


def _object_code(kernel):
    with compiler.compiling_for((9, 0)):
        library, _ = numba_compiler._compile_pyfunc_with_fixup(
            *compiler.typed(kernel), device=False, abi="numba", cc=(9, 0)
        )
    module, *helpers = (llvm.parse_assembly(_for_host(text)) for text in library.llvm_strs)
    for other in (*helpers, llvm.parse_assembly(_ADAPTERS)):
        module.link_in(other)
    module.link_in(llvm.parse_assembly(_entry(module, library._entry_name)))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != "entry":
            value.linkage = "internal"
    supplied = Path(__file__).with_name("threads.c").read_text()
    for name in (f.name for f in module.functions if f.name.startswith("__nv_")):
        assert f" {name}(" in supplied, f"threads.c lacks {name}"
    machine = _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


@functools.cache
def host_address(kernel):
    name = (
        f"simulated-{kernel.__module__}.{kernel.__name__}-{zlib.crc32(Path(__file__).read_bytes())}"
    )
    code = cache.read(name) if kernel.__module__.startswith("vicinal") else None
    if code is None:
        code = _object_code(kernel)
        cache.write(name, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address("entry")
