"""Compiled kernels on disk: reuse, damage, several writers, and folders that are read-only."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers.support import ROOT, run_python
from vicinal._runtime.numba import cache

DEFINE_A_KERNEL = """
import numpy as np
from vicinal._runtime.numba import cache, compiler
from vicinal._runtime.numba.native import Span
compiler.announce_compilation = lambda: print("compiled")
compiler.is_packaged = lambda function: True  # as only vicinal's own are stored

@compiler.kernel
def element(values: Span[np.int64], index: int) -> int:
    return values[index]
"""


def test_kernel_cache(tmp_path):
    def run(folder=tmp_path, before=""):
        return run_python(
            "-c",
            f"{DEFINE_A_KERNEL}{before}\nprint(element.run(np.arange(5), 3))",
            NUMBA_CACHE_DIR=folder,
        ).stdout.split()

    assert run() == ["compiled", "3"]
    assert run() == ["3"]
    (stored,) = (tmp_path / "vicinal").iterdir()
    assert stored.read_bytes().startswith(b"vicinal-kernel\x01")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert run() == ["compiled", "3"]
    assert run(before="cache._source_digest = lambda _: b'edited'") == ["compiled", "3"]
    assert run(folder=stored / "not-a-folder") == ["compiled", "3"]


@pytest.mark.parametrize("index", [-1, 5])
def test_bounds_check_can_fail(tmp_path, index):
    program = f"{DEFINE_A_KERNEL}\nelement.run(np.arange(5), {index})"
    done = run_python("-c", program, check=False, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path)
    assert "IndexError: out of bounds" in done.stderr


RUN_A_SHIPPED_KERNEL = """
import numpy as np
from vicinal._runtime import spinning
mailbox = spinning.Mailbox()
spinning.withdraw.run(spinning.address_of(mailbox), 10)
from vicinal._runtime.numba import cache
print(len(cache.stored_sizes()), len(cache.unsaved))
"""


def test_processes_compile_into_one_empty_cache(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(
            lambda _: run_python("-c", RUN_A_SHIPPED_KERNEL, NUMBA_CACHE_DIR=tmp_path), range(3)
        )
        assert [done.stdout for done in runs] == ["1 0\n"] * 3
    (stored,) = (tmp_path / "vicinal").iterdir()
    written = stored.stat().st_mtime_ns
    run_python("-c", RUN_A_SHIPPED_KERNEL, NUMBA_CACHE_DIR=tmp_path)
    assert stored.stat().st_mtime_ns == written


def test_any_damage_to_a_stored_kernel_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_folders", lambda: [tmp_path])
    cache.write("a", b"code")
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    assert cache.read("a") == b"code"
    for k in range(len(whole)):
        for damaged in (whole[:k], whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :]):
            path.write_bytes(damaged)
            assert cache.read("a") is None
    path.rename(path.with_name("b" + path.name[1:])).write_bytes(whole)
    assert cache.read("b") is None
    path.mkdir()
    monkeypatch.setattr(cache, "unsaved", [])
    cache.write("a", b"code")
    assert cache.read("a") is None and cache.unsaved and len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="knows Linux's cache folder")
def test_an_install_that_cannot_be_written_to(tmp_path):
    """Files stand in the way of the folders, as permissions would not stop root."""
    package = tmp_path / "vicinal"
    shutil.copytree(ROOT / "src/vicinal", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__pycache__").touch()
    for home, printed in ((tmp_path / "home", "1 0\n"), (package / "py.typed", "0 1\n")):
        places = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
        assert (
            run_python("-c", RUN_A_SHIPPED_KERNEL, PYTHONPATH=tmp_path, **places).stdout == printed
        )


def test_code_is_not_stored_under_the_digest_of_a_later_source(tmp_path):
    package = tmp_path / "vicinal"
    shutil.copytree(ROOT / "src/vicinal", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "answer.py").write_text(
        "from ._runtime.numba.compiler import kernel\n@kernel\ndef answer() -> int: return 1\n"
    )
    start = "from pathlib import Path; import vicinal.answer as a; file = Path(a.__file__)\n"
    pull = "file.write_text(file.read_text().replace('return 1', 'return 22'))\n"

    def run(program):
        places = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
        return run_python("-c", start + program + "print(a.answer.run())", **places)

    during = run(pull)
    assert during.stdout == "1\n" and "has changed since it was imported" in during.stderr
    after = run("")
    assert after.stdout == "22\n" and not after.stderr and list(tmp_path.glob("cache/*/*.kernel"))
