"""A loaded kernel: its memory, its launches, and its fault messages."""

import ctypes
import functools
from ctypes import c_int32, c_int64, c_uint64, c_void_p

import numpy as np

from . import model
from .library import engine
from .lowering import INSTRUCTION, Program

GARBAGE = 0xA5
_WARP, _MAX_THREADS = 32, 1024
_READ_AS_CONSTANT, _WRITTEN = 1, 2  # as `Use` in machine.h
_CAUSES = (
    None,
    "an access out of bounds",
    "an access through an unknown pointer",
    "a misaligned access",
    "a divergent barrier, vote or shuffle in a warp",
    "a divergent barrier in a block",
    "a trap",
)


def _fields(kind, names):
    return [(name, kind) for name in names.split()]


class _Fault(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "cause block thread array"),
        ("byte", c_int64),
        ("instruction", c_uint64),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "instructions basic_blocks registers arrays"),
        *_fields(c_void_p, "parameter_registers parameter_values"),
        *_fields(c_int32, "register_count array_count parameter_count"),
        *_fields(c_int32, "first_shared_array shared_array_count blocks threads"),
        ("seed", c_uint64),
        ("fault", _Fault),
    )


class KernelFault(Exception):
    """What would have corrupted memory, hung or stopped a real GPU."""


def garbage(size, alignment=256):
    """So many bytes, aligned as a GPU's allocations are."""
    block = np.full(size + alignment, GARBAGE, np.uint8)
    return block[-block.ctypes.data % alignment :][:size]


@functools.cache
def _operation_named(opcode):
    return engine().sim_operation(opcode.encode())


class Kernel:
    def __init__(self, module, name, parameter_names):
        function = module.functions[name]
        self.name, self.parameter_names = name, parameter_names
        self.program = program = Program(module, function, _operation_named)

        # Array 0 is no array, so that a null pointer or one of the host is never valid.
        self._arrays, self._array_names, self._memory = [(0, 0, 0, 0)], [None], []
        variables = {name: module.variables[name] for name in program.variables.values()}
        shared = [name for name, variable in variables.items() if variable.space == "shared"]
        for name in dict.fromkeys([*shared, *variables]):
            self._add_variable(name, variables[name])
        table = np.array(self._arrays, np.uint64)
        self._constants = program.constants | {
            register: engine().sim_address_of(table.ctypes.data, self._array_names.index(name))
            for register, name in program.variables.items()
        }
        self._registers = {}  # by the number of threads in a block
        self._parameter_registers = np.array(list(program.parameters), np.int32)
        self._launch = _Launch(
            instructions=program.instructions.ctypes.data,
            basic_blocks=program.basic_blocks.ctypes.data,
            parameter_registers=self._parameter_registers.ctypes.data,
            register_count=program.register_count,
            parameter_count=len(program.parameters),
            first_shared_array=1,
            shared_array_count=len(shared),
        )

    def _add_variable(self, name, variable):
        stride = variable.size if variable.space == "local" else 0
        memory = garbage(max(variable.size, stride * _MAX_THREADS))
        if variable.space == "global":
            memory[:] = list(variable.initial.ljust(variable.size, b"\0"))
        self._memory.append(memory)
        self._arrays.append((memory.ctypes.data, variable.size, stride, 0))
        self._array_names.append(name)

    def _registers_for(self, threads):
        if threads not in self._registers:
            shape = threads // _WARP, self.program.register_count, _WARP
            registers = garbage(8 * np.prod(shape)).view(np.uint64).reshape(shape)
            bits = np.array(list(self._constants.values()), np.uint64)
            registers[:, list(self._constants)] = bits[:, None]
            self._registers[threads] = registers
        return self._registers[threads]

    def run(self, words, sizes, blocks, threads, seed, profiled=False):
        """`words` has the parameters by position, and `sizes` the bytes that some point to.

        Returns a `model.Profile` if that is asked for.
        """
        positions = list(self.program.parameters.values())
        pointers = list(sizes)
        arrays = self._arrays + [(words[k], sizes[k], 0, 0) for k in pointers]
        table, words = np.array(arrays, np.uint64), dict(words)
        address = table.ctypes.data
        for number, position in enumerate(pointers, len(self._arrays)):
            words[position] = engine().sim_address_of(address, number)
        values = np.array([words[position] for position in positions], np.uint64)

        launch = self._launch
        launch.registers = self._registers_for(threads).ctypes.data
        launch.arrays, launch.array_count = address, len(arrays)
        launch.parameter_values = values.ctypes.data
        launch.blocks, launch.threads, launch.seed = blocks, threads, seed
        profile = model.Profile(self, blocks) if profiled else None
        engine().sim_launch(ctypes.byref(launch), profile and ctypes.byref(profile))
        names = self._array_names + [self.parameter_names[k] for k in pointers]
        if launch.fault.cause:
            raise KernelFault(self._described(launch.fault, names, arrays))
        used = [(start, uses) for start, _, _, uses in table.tolist()]
        written = {start for start, uses in used if uses & _WRITTEN}
        for name, (start, uses) in zip(names, used, strict=True):
            if uses & _READ_AS_CONSTANT and start in written:
                raise KernelFault(f"{self.name} writes {name}, which it loads as read-only")
        return profile

    def _described(self, fault, names, arrays):
        text = f"{_CAUSES[fault.cause]} in {self.name}, block {fault.block}, thread {fault.thread}"
        if fault.array:
            text += (
                f", at byte {fault.byte} of the {arrays[fault.array][1]} of {names[fault.array]}"
            )
        place = (fault.instruction - self._launch.instructions) // INSTRUCTION.itemsize
        return f"{text}: {self.program.texts[place]}"
