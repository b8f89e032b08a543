"""Builds and loads `engine/`, under the name of the CUDA driver's library."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_int32, c_uint64, c_void_p
from pathlib import Path

import llvmlite.binding as llvm

_SOURCES = Path(__file__).with_name("engine")
_FLAGS = "-std=c++20 -O3 -march=native -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off"
_FLAGS += " -fno-math-errno -fno-trapping-math"


@functools.cache
def engine():
    """It must be loaded before anything looks for the real driver."""
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.*")))
    build = sources + _FLAGS.encode() + llvm.get_host_cpu_features().flatten().encode()
    path = _SOURCES / "__pycache__" / f"libcuda-{hashlib.sha256(build).hexdigest()[:16]}.so"
    if not path.exists():
        _build(path)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    library.sim_operation.argtypes, library.sim_operation.restype = [c_char_p], c_void_p
    library.sim_address_of.argtypes, library.sim_address_of.restype = [c_void_p, c_int32], c_uint64
    library.sim_launch.argtypes, library.sim_launch.restype = [c_void_p, c_void_p], None
    return library


def _build(path):
    def run_compiler(*arguments):
        subprocess.run([os.environ.get("CXX", "c++"), *_FLAGS.split(), *arguments], check=True)

    path.parent.mkdir(exist_ok=True)
    # Other processes may build it at the same time, so it takes its name only when it is whole.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, ThreadPoolExecutor() as pool:
        objects = {source: Path(folder, f"{source.stem}.o") for source in _SOURCES.glob("*.cpp")}
        list(pool.map(lambda source: run_compiler("-c", source, "-o", objects[source]), objects))
        draft = Path(folder, path.name)
        run_compiler("-shared", "-Wl,-soname,libcuda.so.1", *objects.values(), "-o", draft)
        draft.replace(path)
