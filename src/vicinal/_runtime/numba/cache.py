"""The cache of compiled kernels on disk.

Numba's own cache misses changes to helpers in other files and to compile flags, fails where no
folder is writable, and loads every typing rule of Numba before it reads a file, which takes
longer than the rest of a first call. Here one file holds one kernel for one target:

    b"vicinal-kernel" | format version (1 byte) | SHA-256 of sources, name and payload | payload

A file that is stale, damaged or of another version does not match that header, and its kernel is
compiled again. If the source has changed since the import, the running code matches no digest,
so the cache is neither read nor written.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
import warnings
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

from .. import sources

_FORMAT_VERSION = 1
_HEADER = b"vicinal-kernel" + bytes([_FORMAT_VERSION])
_GPU_PREFIX = "cuda-"
# Each of these packages imports only from those before it. So an edit in a later one cannot change
# its kernels, and need not make them stale.
_LAYERS = ("_neighbors", "_mcs", "_system", "_datasets", "_cli", "integrations")
_SOURCE_CHANGED = "the source of vicinal has changed since it was imported"
unsaved: list[str] = []  # the error for each kernel that could not be stored


def load(name: str) -> Any:
    """The stored compile result of a CPU kernel, or `None`."""
    payload = read(name)
    if payload is None:
        return None
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def save(name: str, compiled: Any) -> None:
    write(name, serialize.dumps(compiled._reduce()))


def read(name: str, target: str | None = None) -> bytes | None:
    """The stored payload, or `None`. `target` comes from `gpu_target`; the default is this CPU."""
    if not _runs_digested_source(_ignored_layers(name), len(sys.modules)):
        return None
    for path in _paths(name, target):
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            payload = content[len(_header_for(name, b"")) :]
            if content.startswith(_header_for(name, payload)):
                return payload
    return None


def write(name: str, payload: bytes, target: str | None = None) -> None:
    """Store a payload in the first folder that can be written to, if there is one."""
    _runs_digested_source.cache_clear()  # a reloaded module leaves their number as it is
    if not _runs_digested_source(_ignored_layers(name), len(sys.modules)):
        unsaved.append(_SOURCE_CHANGED)
        return
    cause = ""
    for path in _paths(name, target):
        draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_header_for(name, payload) + payload)
            draft.replace(path)
        except OSError as error:
            cause = str(error)
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            return
    unsaved.append(cause)


def writable_folder() -> Path | None:
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


def stored_sizes() -> list[int]:
    """The size in bytes of each stored kernel for this CPU or for any GPU."""
    patterns = _paths("*", None) + _paths("*", f"{_GPU_PREFIX}*")
    return [path.stat().st_size for each in patterns for path in each.parent.glob(each.name)]


def gpu_target(*compiler: object) -> str:
    """The target's name for GPU kernels, made from values that identify their compiler."""
    return _GPU_PREFIX + _key_of(compiler)


def _folders() -> list[Path]:
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "vicinal")]
    return [
        sources.PACKAGE / "__pycache__",
        Path(AppDirs("vicinal", appauthor=False).user_cache_dir),
    ]


def _paths(name: str, target: str | None) -> list[Path]:
    return [folder / f"{name}-{target or _cpu_target()}.kernel" for folder in _folders()]


def _header_for(name: str, payload: bytes) -> bytes:
    digest = _source_digest(_ignored_layers(name))
    return _HEADER + hashlib.sha256(digest + name.encode() + payload).digest()


def _ignored_layers(name: str) -> tuple[str, ...]:
    """The packages on which this kernel cannot depend."""
    layer = name.removeprefix("vicinal.").partition(".")[0]
    return _LAYERS[_LAYERS.index(layer) + 1 :] if layer in _LAYERS else ()


@functools.cache
def _source_digest(ignored_layers: tuple[str, ...]) -> bytes:
    digest = hashlib.sha256()
    with contextlib.suppress(FileNotFoundError):  # `_runs_digested_source` notices that
        for path in sources.paths(ignored_layers):
            digest.update(path.read_bytes())
    return digest.digest()


@functools.lru_cache(len(_LAYERS))
def _runs_digested_source(ignored_layers: tuple[str, ...], _module_count: int) -> bool:
    """Whether the loaded modules are those that the digest was made of.

    The answer holds until another module is loaded, which could come from a changed file.
    """
    _source_digest(ignored_layers)  # first, so that the check covers the time of reading
    if sources.are_unchanged(ignored_layers):
        return True
    warnings.warn(
        f"{_SOURCE_CHANGED}, so old and new code may be mixed; restart Python", stacklevel=1
    )
    return False


@functools.cache
def _cpu_target() -> str:
    """A hash of all else that affects the machine code, so different nodes can share a folder."""
    target = (
        os.fspath(sources.PACKAGE),
        sys.implementation.cache_tag,
        numba.__version__,
        llvmlite.__version__,
        cpu_target.target_context.codegen().magic_tuple(),
        bool(config.BOUNDSCHECK),
        int(config.OPT),
    )
    return _key_of(target)


def _key_of(target: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(target).encode()).hexdigest()[:16]
