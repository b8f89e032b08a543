"""Compiled kernels on disk.

Numba's own cache misses changes to helpers in other files and to compile flags, fails where no
folder is writable, and loads every typing rule of Numba before it reads a file, which takes
longer than the rest of a first call. Here one file holds one kernel for one target:

    b"vicinal-kernel" | format version (1 byte) | SHA-256 of sources, name and payload | payload

A file that is stale, damaged or of another version fails that test and is compiled anew.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

_FORMAT_VERSION = 1
_HEADER = b"vicinal-kernel" + bytes([_FORMAT_VERSION])
_PACKAGE = Path(__file__).parent.parent
# Each imports only from those before it, so later ones cannot change its kernels.
_LAYERS = ("_neighbors", "_mcs", "_system", "_datasets", "_cli", "integrations")
unsaved: list[str] = []  # why each kernel that found no folder did not


def load(name: str) -> Any:
    """The stored compile result of a CPU kernel, or `None`."""
    payload = read(name)
    if payload is None:
        return None
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def save(name: str, compiled: Any) -> None:
    write(name, serialize.dumps(compiled._reduce()))


def read(name: str) -> bytes | None:
    for path in _paths(name):
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            payload = content[len(_seal(name, b"")) :]
            if content.startswith(_seal(name, payload)):
                return payload
    return None


def write(name: str, payload: bytes) -> None:
    """Store a payload in the first folder that takes it, if any does."""
    cause = ""
    for path in _paths(name):
        draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_seal(name, payload) + payload)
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
    """Of the files for this target."""
    return [path.stat().st_size for each in _paths("*") for path in each.parent.glob(each.name)]


def _folders() -> list[Path]:
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "vicinal")]
    return [_PACKAGE / "__pycache__", Path(AppDirs("vicinal", appauthor=False).user_cache_dir)]


def _paths(name: str) -> list[Path]:
    return [folder / f"{name}-{_target_key()}.kernel" for folder in _folders()]


def _seal(name: str, payload: bytes) -> bytes:
    layer = name.removeprefix("vicinal.").partition(".")[0]
    return _HEADER + hashlib.sha256(_source_digest(layer) + name.encode() + payload).digest()


@functools.cache
def _source_digest(layer: str) -> bytes:
    later = _LAYERS[_LAYERS.index(layer) + 1 :] if layer in _LAYERS else ()
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if path.relative_to(_PACKAGE).parts[0] not in later:
            digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _target_key() -> str:
    """Names what shapes the machine code, so that unlike nodes can share one folder."""
    target = (
        os.fspath(_PACKAGE),
        sys.implementation.cache_tag,
        numba.__version__,
        llvmlite.__version__,
        cpu_target.target_context.codegen().magic_tuple(),
        bool(config.BOUNDSCHECK),
        int(config.OPT),
    )
    return hashlib.sha256(repr(target).encode()).hexdigest()[:16]
