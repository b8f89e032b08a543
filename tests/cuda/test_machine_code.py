"""Every kernel compiled for real GPUs, which takes none."""

import re
import shutil
from typing import NamedTuple

import numpy as np
import pytest

import vicinal
from tests.cuda.gpus import KERNELS
from tests.cuda.simulator import stored_ptx
from tests.helpers.support import ROOT, run_python
from vicinal._neighbors.core.geometry import displacement, distance
from vicinal._neighbors.cuda.potential.pair_values import kernels_for
from vicinal._neighbors.cuda.search import SCANS
from vicinal._runtime.cuda import assembler
from vicinal._runtime.cuda.intrinsics import Pointer
from vicinal._runtime.cuda.machine_code import entry_name, machine_code
from vicinal._runtime.cuda.parameters import word_names

ALL_SCANS = {scan.__name__: scan for builds in SCANS.values() for scan in builds}


def test_all_kernels_are_found():
    assert len(KERNELS) > 50 and ALL_SCANS.items() <= KERNELS.items()


# A potential changes no more than a scan's last step, so one target is enough for those.
TARGETS = [
    pytest.param(name, capability, id="{}-sm_{}{}".format(name, *capability))
    for name in KERNELS
    for capability in [(9, 0), (8, 0)][: 1 if re.search("lennard_jones|morse", name) else 2]
]


@pytest.mark.parametrize(("name", "capability"), TARGETS)
def test_compiles_without_spills(name, capability, record_property):
    ptx = stored_ptx(KERNELS[name], capability)
    code, report = assembler.to_cubin(ptx, capability)
    assert code.startswith(b"\x7fELF") and f"\0vicinal_{name}\0".encode() in code
    registers = int(re.search(r"Used (\d+) registers", report)[1])
    record_property("registers", registers)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}
    if name.endswith(("_count", "_write")) and capability == (9, 0):
        assert registers <= 64

    # The launch passes one 64-bit word for each of them, in the order of the record.
    header = ptx[ptx.index(".entry") :].partition(")")[0]
    (record, _) = KERNELS[name].__annotations__.values()
    expected = ["f64" if kind is float else "64" for _, kind in word_names(record)]
    assert [k.lstrip("ubs") for k in re.findall(r"\.param \.(\w+)", header)] == expected


@pytest.mark.parametrize("name", ["scan_bins_write", "scan_values"])
def test_the_simulator_runs_what_is_assembled_for_users(name):
    assembled, _ = assembler.to_cubin(stored_ptx(KERNELS[name]), (9, 0))
    assert assembled == machine_code(KERNELS[name], (9, 0))


@pytest.mark.parametrize(("name", "shown"), [("<lambda>", "_lambda_"), ("énergie", "_nergie")])
def test_a_pair_function_of_any_name_names_its_kernel(name, shown):
    def function(r, params_i, params_j):
        return r, 1.0

    function.__name__ = name
    (kernel,) = kernels_for(vicinal.pair_potential(function), 0)
    assert entry_name(kernel) == f"vicinal_store_values_{shown}_0"
    assert entry_name(kernel).encode() in machine_code(kernel, (9, 0))


@pytest.mark.parametrize("name", ALL_SCANS)
def test_the_filter_has_one_read_only_load_and_no_float64(name):
    ptx = stored_ptx(ALL_SCANS[name])
    basic_blocks = re.split(r"^\$\w+:$|^.*\bbra\b.*$", ptx, flags=re.M)
    (filtering,) = [block for block in basic_blocks if "fma.rn.f32" in block]
    shared = re.findall(r"^\.weak \.shared .*", ptx, flags=re.M)
    assert shared == sorted(shared) != []  # any other order could change from build to build
    assert re.findall(r"ld\.global\S*", filtering) == ["ld.global.nc.v4.u32"]
    assert "f64" not in filtering
    assert "sqrt.rn.f64" in ptx and ".ftz" not in ptx


class Probe(NamedTuple):
    values: Pointer[np.float64]


def predicate(probe: Probe) -> None:
    v = probe.values
    cell = (v[9], v[10], v[11]), (v[12], v[13], v[14]), (v[15], v[16], v[17])
    v[0] = distance(displacement((v[0], v[1], v[2]), (v[3], v[4], v[5]), (v[6], v[7], v[8]), cell))


def fusable(probe: Probe) -> None:
    probe.values[0] = probe.values[1] * probe.values[2] + probe.values[3]


def test_the_predicate_is_not_fused():
    assert "fma.rn.f64" in stored_ptx(fusable)
    ptx = stored_ptx(predicate)
    assert ptx.count("mul.rn.f64") == 12 and not re.search(r"(fma|mad)\S*\.f64|mul\.f64", ptx)


STORE_A_KERNEL = """
import sys, zlib
from vicinal._runtime.cuda import driver, machine_code
machine_code.announce_compilation = lambda: print("compiled")
exec(sys.argv[1])
print(zlib.crc32(machine_code.machine_code(driver.upload, capability)), driver.__file__)
"""


def test_stored_kernels_depend_on_the_source_the_compiler_and_the_gpu_alone(tmp_path):
    def compiles(setup="", capability=(8, 0), install=ROOT / "src", **environment):
        environment = {"NUMBA_CACHE_DIR": tmp_path / "kernels", "PYTHONPATH": install} | environment
        setup = f"capability = {capability}; {setup}"
        *said, checksum, path = run_python(
            "-c", STORE_A_KERNEL, setup, **environment
        ).stdout.split()
        assert path.startswith(str(install))
        checksums.append(checksum)
        return said == ["compiled"]

    checksums, elsewhere = [], tmp_path / "elsewhere"
    shutil.copytree(ROOT / "src", elsewhere, ignore=shutil.ignore_patterns("__pycache__"))
    other_node = {"install": elsewhere, "NUMBA_CPU_NAME": "generic", "NUMBA_OPT": 0}
    assert compiles() and not compiles() and not compiles(**other_node)
    assert compiles(**other_node, NUMBA_CACHE_DIR=tmp_path / "empty") and len(set(checksums)) == 1

    assert compiles(capability=(9, 0))
    assert compiles("machine_code.version = lambda package: 'another'")
    with (elsewhere / "vicinal/_runtime/cuda/driver.py").open("a") as source:
        source.write("# edited\n")
    assert compiles(install=elsewhere)
