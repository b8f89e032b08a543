"""`vicinal info`."""

import contextlib
import platform
from importlib import metadata
from typing import Any

from .._runtime.threads import get_num_threads
from .._version import __version__
from ..errors import VicinalError
from . import options
from .printing import print_json, print_summary, with_plural

_REQUIRED = ("numpy", "numba", "llvmlite", "ase")
_READERS = ("gemmi", "chemfiles")
_OPTIONAL = ("torch", "jax", "mlx", "numba-cuda", "rdkit", "pint", "pyarrow", "distributed")
# The kernels' vectors have 256 bits, which LLVM splits where a CPU's are narrower.
_INSTRUCTION_SETS = (
    ("avx512vl", 512),
    ("avx2", 256),
    ("sse2", 128),
    ("neon", 128),
    ("altivec", 128),
)


def info(as_json: options.Json = False) -> None:
    """Show the versions, SIMD width, threads, GPUs and kernel cache that vicinal would use.

    Example: vicinal info --json
    """
    from .._runtime.numba import cache

    versions = dict.fromkeys(_REQUIRED + _READERS + _OPTIONAL)
    for package in versions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    simd, (gpus, why_none), folder = _simd(), _gpus(), cache.writable_folder()
    stored = cache.stored_sizes()
    report: dict[str, Any] = {
        "vicinal": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": versions,
        "simd": simd,
        "threads": get_num_threads(),
        "gpus": gpus,
        "cache": {"folder": folder, "kernels": len(stored), "bytes": sum(stored)},
    }
    if as_json:
        print_json(report)
        return
    described = "{name} (capability {capability}, {memory_bytes:,} bytes)"
    print_summary(
        {
            "vicinal": __version__,
            "python": f"{report['python']} on {report['platform']}",
            "packages": ", ".join(f"{name} {v}" for name, v in versions.items() if v),
            "not installed": ", ".join(name for name, v in versions.items() if not v) or None,
            "SIMD": "{bits} bits ({instructions}, compiled for {cpu})".format(**simd),
            "threads": report["threads"],
            "GPU": "; ".join(described.format(**gpu) for gpu in gpus) or f"none: {why_none}",
            "cache": f"{folder or 'no writable folder'} "
            f"({with_plural(len(stored), 'kernel')}, {sum(stored) / 1e6:.1f} MB)",
        }
    )


def _simd() -> dict[str, Any]:
    from numba.core.registry import cpu_target

    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    always = {"x86_64": "+sse2", "aarch64": "+neon", "arm64": "+neon"}.get(triple.split("-")[0])
    present = [*features.split(","), always]
    name, bits = next(
        (each for each in _INSTRUCTION_SETS if f"+{each[0]}" in present), ("none", 64)
    )
    return {"bits": bits, "instructions": name.upper(), "cpu": cpu}


def _gpus() -> tuple[list[dict[str, Any]], str]:
    """Describe each GPU, and say why no further one was found."""
    from .._runtime.cuda.driver import describe_device

    found: list[dict[str, Any]] = []
    while True:
        try:
            _, limits = describe_device(len(found))
        except VicinalError as error:
            return found, " ".join(str(error).split())
        sizes = {
            "capability": "{}.{}".format(*limits.capability),
            "memory_bytes": limits.memory_bytes,
        }
        found.append({"name": f"cuda:{len(found)}"} | sizes)
