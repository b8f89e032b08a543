"""From a module of PTX to the tables that the engine runs, with every operand in a register."""

import re

import numpy as np

from . import flow
from .contraction import contracted
from .ptx import UnsupportedPtx

# These mirror `engine/machine.h`.
INSTRUCTION = np.dtype(
    [("operation", "u8"), ("offset", "i8"), ("targets", "i4", 4), ("sources", "i4", 6)]
)
BASIC_BLOCK = np.dtype(
    [
        (name, "i4")
        for name in ("begin", "end", "condition", "if_true", "if_false", "members", "sync")
    ]
)
_FIRST_REGISTERS = ("_", "%tid.x", "%ctaid.x", "%nctaid.x")
_NO_SYNC, _SYNC_IN_WARP, _SYNC_IN_BLOCK = range(3)
_RETURN = -1

_CARRY = "%carry"
_WITHOUT_TARGET = ("st.", "bar.", "trap")
_ADDRESS = re.compile(r"\[(?P<base>[^+\]]+)(?:\+(?P<offset>-?\d+))?\]")
_NUMBER = re.compile(r"0[df](?P<bits>[0-9A-F]+)|(?P<integer>-?(?:0x[0-9a-fA-F]+|0|[1-9]\d*))U?")
# Caller and callee name a parameter differently, so both are reduced to its position.
_ARGUMENT = re.compile(r"(?:\w+_param_|param)(\d+)")


class Program:
    """A kernel and the functions that it calls. `operation_named` looks an opcode up."""

    def __init__(self, module, kernel, operation_named):
        self._module, self._kernel, self._operation_named = module, kernel, operation_named
        self._numbers = {name: number for number, name in enumerate(_FIRST_REGISTERS)}
        # By register: a constant's bits, a parameter's position, and a variable's name.
        self.constants, self.parameters, self.variables = {}, {}, {}
        self.opcodes, self.texts = [], []  # by instruction

        called = [each for each in module.functions.values() if not each.is_kernel and each.body]
        blocks = {each.name: flow.basic_blocks(each) for each in (kernel, *called)}
        in_order = [block for each in blocks.values() for block in each]
        self._places = {block: place for place, block in enumerate(in_order)} | {None: _RETURN}
        self._entries = {name: self._places[each[0]] for name, each in blocks.items()}
        self._instructions, lowered = [], []
        for function in (kernel, *called):
            self._function = function  # whose names are being looked up
            if function is not kernel:
                _require_leaf(blocks[function.name])
            lowered += map(self._basic_block, blocks[function.name])
        self.basic_blocks = np.array(lowered, BASIC_BLOCK)
        self.instructions = np.array(self._instructions, INSTRUCTION)

    @property
    def register_count(self):
        return len(self._numbers)

    def _basic_block(self, block):
        begin, members, sync = len(self._instructions), 0, _NO_SYNC
        for statement in contracted(block.statements):
            self._add_instruction(statement)
            if statement.opcode == "bar.sync":
                sync = _SYNC_IN_BLOCK
                if statement.operands != ["0"]:
                    raise UnsupportedPtx(f"only barrier 0, for all threads: {statement.text}")
            elif statement.opcode.startswith(flow.SYNCHRONIZING):
                sync, members = _SYNC_IN_WARP, self._register(statement.operands[-1])
        condition = self._register(block.condition) if block.condition else 0
        successors = self._places[block.if_true], self._places[block.if_false]
        return begin, len(self._instructions), condition, *successors, members, sync

    def _add_instruction(self, statement):
        opcode, targets, sources, offset = self._operands(statement)
        operation = self._operation_named(opcode)
        if operation is None:
            raise UnsupportedPtx(f"unknown instruction: {statement.text}")
        targets, sources = (list(map(self._register, names)) for names in (targets, sources))
        self._instructions.append(
            (operation, offset, (targets + [0] * 4)[:4], (sources + [0] * 6)[:6])
        )
        self.opcodes.append(opcode)
        self.texts.append(statement.text)

    def _operands(self, statement):
        """The opcode, the names of the targets and of the sources, and the offset."""
        opcode, operands = statement.opcode, statement.operands
        groups = [re.findall(r"[^{}(),|\s]+", operand) for operand in operands]
        if opcode.startswith("call"):
            if len(groups) != 3 or groups[1][0] not in self._entries:
                raise UnsupportedPtx(f"unknown kind of call: {statement.text}")
            passed = [[self._parameter(name, 0) for name in names] for names in groups[::2]]
            return opcode, *passed, self._entries[groups[1][0]]

        offset = 0
        for group in groups:
            if address := _ADDRESS.fullmatch(group[0]):
                group[0], offset = address["base"], int(address["offset"] or 0)
                if ".param." in opcode:
                    group[0] = self._parameter(group[0], offset)
        if opcode.startswith("mov.") and max(map(len, groups)) == 2:
            opcode = opcode.replace("mov", "unpack" if len(groups[0]) == 2 else "pack")
        _require_known_form(statement, opcode, groups)
        has_target = opcode.startswith("st.param.") or not opcode.startswith(_WITHOUT_TARGET)
        targets = groups.pop(0) if has_target else []
        sources = [name for group in groups for name in group]
        reads_carry = opcode.startswith(("addc.", "subc.", "madc."))
        if reads_carry or ".cc." in opcode:
            sources.append(_CARRY if reads_carry else "0")
            targets.append(_CARRY if ".cc." in opcode else "_")
        return opcode, targets, sources, offset

    def _parameter(self, name, offset):
        """The name of the register that stands for this part of a parameter or a result."""
        if name in self._kernel.parameters:
            if offset:
                raise UnsupportedPtx(f"a kernel's parameter is one word, but {name} has more")
            return name
        argument = _ARGUMENT.fullmatch(name)
        return f"(argument {argument[1]}+{offset})" if argument else f"(result+{offset})"

    def _register(self, name):
        if self._function.declares_register(name):
            return self._numbers.setdefault((self._function.name, name), len(self._numbers))
        if name not in self._numbers:
            number = self._numbers[name] = len(self._numbers)
            if literal := _NUMBER.fullmatch(name):
                bits = int(literal["bits"], 16) if literal["bits"] else int(literal["integer"], 0)
                self.constants[number] = bits % 2**64
            elif name in self._module.variables:
                self.variables[number] = name
            elif name in self._kernel.parameters:
                self.parameters[number] = self._kernel.parameters.index(name)
            elif name not in (_CARRY, flow.BRANCH_FLAG) and not name.startswith("("):
                raise UnsupportedPtx(f"unknown operand: {name}")
        return self._numbers[name]


def _require_known_form(statement, opcode, groups):
    """Some opcodes have further forms, which the engine would take for the usual one."""
    is_pair = opcode.startswith(("pack.", "unpack.", "shfl.")) or ".v2." in opcode
    most_registers = 4 if ".v4." in opcode else 2 if is_pair else 1
    names = [name for group in groups for name in group]
    # A float of the other precision, which the assembler would convert.
    foreign = "0f" if opcode.endswith(".f64") else "0d" if opcode.endswith(".f32") else ()
    if any(len(g) > most_registers for g in groups) or any(n.startswith(foreign) for n in names):
        raise UnsupportedPtx(f"unknown form of operands: {statement.text}")


def _require_leaf(blocks):
    for statement in (each for block in blocks for each in block.statements):
        if statement.opcode.startswith(("call", *flow.SYNCHRONIZING)):
            raise UnsupportedPtx(f"a function may not call or synchronize: {statement.text}")
