"""Counts of a launch, and a model of its time on an H100. No figure here is a measurement.

The model is there to compare designs, and may be off by a factor of two. Do not tune it: figures
from different commits are comparable only while it stays as it is. `engine/profiler.h` has the
part that follows each warp.
"""

import ctypes
import functools
import heapq
from ctypes import c_int64, c_void_p

import numpy as np

SM_COUNT = 132
LAUNCH_MICROSECONDS = 1.5
_CYCLES_PER_MICROSECOND = 1750
_INSTRUCTIONS_PER_CYCLE = 4 * 0.7  # of an SM: four schedulers, each busy 70% of the time
_WRITTEN_BYTES_PER_MICROSECOND = 3e6
_REGISTERS_PER_SM, _MAX_RESIDENT_BLOCKS, _THREADS = 65536, 16, 128

_TRAFFIC = {"ld": 1, "st": 2, "atom": 3}  # as `Traffic` in profiler.h
_FREE = ("mov.", "cvta.", "pack.", "unpack.", "ld.param", "st.param", "cvt.u32.u64", "cvt.u64.u32")


@functools.cache
def _cost(opcode):
    """Roughly how many machine instructions it becomes, its latency, and its kind of traffic."""
    name, kind = opcode.partition(".")[0], opcode.rpartition(".")[2]
    is_wide = kind in ("s64", "u64", "b64")
    if opcode.startswith(_FREE) or kind == "pred":
        return 0, 0, 0
    if name == "call":
        return 150, 600, 0
    if name in ("ld", "st", "atom", "bar", "vote", "shfl"):
        return 1, 25, 0 if ".shared" in opcode else _TRAFFIC.get(name, 0)
    if name in ("div", "rem", "sqrt", "rcp"):
        return (60, 200, 0) if is_wide else (15, 90, 0)
    if name in ("popc", "bfind", "brev", "clz"):
        return 1 + is_wide, 18, 0
    if name == "cvt" and "f" in opcode:
        return 1, 18, 0
    if kind == "f64":
        return {"selp": 2, "min": 4, "max": 4, "abs": 0, "neg": 0}.get(name, 1), 8, 0
    if is_wide:
        return {"mul": 3, "mad": 3, "min": 4, "max": 4, "shl": 1, "bfi": 1}.get(name, 2), 6, 0
    return 1, 4, 0


class Profile(ctypes.Structure):
    """Of one launch. Instructions and requests are those of whole warps."""

    _fields_ = (
        ("_costs_address", c_void_p),
        ("_block_cycles_address", c_void_p),
        ("instructions", c_int64),
        ("lane_instructions", c_int64),
        ("loads", c_int64),
        ("load_sectors", c_int64),
        ("stores", c_int64),
        ("store_sectors", c_int64),
        ("cache_lines", c_int64),
    )

    def __init__(self, kernel, blocks):
        self.name, self.blocks = kernel.name, blocks
        self._costs = np.array(list(map(_cost, kernel.program.opcodes)), np.int32)
        self.block_cycles = np.zeros(blocks, np.int64)
        super().__init__(self._costs.ctypes.data, self.block_cycles.ctypes.data)

    def microseconds(self, registers):
        """The longest of four limits: latency, issue, the L1 cache's rate, and that of writes."""
        allocated = _THREADS * 8 * -(-registers // 8)
        resident = min(_MAX_RESIDENT_BLOCKS, _REGISTERS_PER_SM // allocated)
        # Each block takes the place that is free first.
        finish_cycles = [0] * (SM_COUNT * resident)
        for cycles in self.block_cycles.tolist():
            heapq.heapreplace(finish_cycles, finish_cycles[0] + cycles)
        cycles = max(
            max(finish_cycles),
            self.instructions / (SM_COUNT * _INSTRUCTIONS_PER_CYCLE),
            self.cache_lines / SM_COUNT,
        )
        writing = 32 * self.store_sectors / _WRITTEN_BYTES_PER_MICROSECOND
        return max(cycles / _CYCLES_PER_MICROSECOND, writing)
