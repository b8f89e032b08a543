"""Every kernel compiled for real GPUs, which takes none."""

import functools
import re
from typing import NamedTuple

import numpy as np
import pytest
from support import run_python

from vicinal._cli import catalog
from vicinal._neighbors.cuda.pairwise import kernels_for
from vicinal._neighbors.cuda.search import SCANS
from vicinal._neighbors.geometry import displacement, distance
from vicinal._runtime.cuda import compiler
from vicinal._runtime.cuda.intrinsics import Pointer
from vicinal._runtime.cuda.parameters import word_names
from vicinal.potentials import lennard_jones

KERNELS = {
    kernel.__name__: kernel
    for part in ("neighbors", "validation", "mcs")
    for kernel in catalog.cuda_kernels(part)
}


@functools.cache
def ptx_of(kernel, capability=(9, 0)):
    return compiler.to_ptx(kernel, capability, "vicinal_kernel")


def test_all_kernels_are_found():
    assert len(KERNELS) > 20 and set(SCANS) <= set(KERNELS.values())


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("name", KERNELS)
def test_compiles_without_spills(name, capability, record_property):
    ptx = ptx_of(KERNELS[name], capability)
    code, report = compiler.to_cubin(ptx, capability)
    assert code.startswith(b"\x7fELF") and b"vicinal_kernel\0" in code
    record_property("registers", int(re.search(r"Used (\d+) registers", report)[1]))
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}

    # The launch passes one 64-bit word for each of them, in the order of the record.
    header = ptx[ptx.index(".entry") :].partition(")")[0]
    (record, _) = KERNELS[name].__annotations__.values()
    expected = ["f64" if kind is float else "64" for _, kind in word_names(record)]
    assert [k.lstrip("ubs") for k in re.findall(r"\.param \.(\w+)", header)] == expected


WITH_A_FUNCTION = {"stored_values": None} | {
    f"summing_{scan.__name__}": scan for scan in SCANS if "pair_centric" not in scan.__name__
}


@pytest.mark.parametrize("name", WITH_A_FUNCTION, ids="{}-sm_90".format)
def test_kernels_with_a_potential_compile_without_spills(name, record_property):
    kernel = kernels_for(lennard_jones, 2, WITH_A_FUNCTION[name])[-1]
    _, report = compiler.to_cubin(ptx_of(kernel), (9, 0))
    record_property("registers", int(re.search(r"Used (\d+) registers", report)[1]))
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}


def innermost_loops(ptx):
    """The text from a label to a branch back to it, with no other label in between."""
    return [
        m[0]
        for m in re.finditer(r"^(\$\w+):\n(?:(?!^\$\w+:).*\n)*?.*bra(?:\.uni)?\s+\1;", ptx, re.M)
    ]


@pytest.mark.parametrize("kernel", SCANS, ids=lambda kernel: kernel.__name__)
def test_the_filter_loop_has_no_float64(kernel):
    ptx = ptx_of(kernel)
    filters = [loop for loop in innermost_loops(ptx) if "fma.rn.f32" in loop]
    assert filters and not any("f64" in loop for loop in filters)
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
    assert "fma.rn.f64" in ptx_of(fusable)
    ptx = ptx_of(predicate)
    assert ptx.count("mul.rn.f64") == 12 and not re.search(r"(fma|mad)\S*\.f64|mul\.f64", ptx)


def test_machine_code_is_cached(tmp_path):
    program = """
from vicinal._runtime.cuda import driver
driver.announce_compilation = lambda: print("compiled")
print(driver.machine_code(driver.upload, (8, 0))[1:4].decode())
"""
    run = functools.partial(run_python, "-c", program, NUMBA_CACHE_DIR=tmp_path)
    assert [run().stdout.split() for _ in range(2)] == [["compiled", "ELF"], ["ELF"]]
