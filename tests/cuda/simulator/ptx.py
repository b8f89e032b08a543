"""The syntax of PTX: from its text to functions, statements and variables."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple


class UnsupportedPtx(Exception):
    """The simulator refuses what it does not know, and never skips it."""


class Label(NamedTuple):
    name: str


class Statement(NamedTuple):
    guard: str | None  # a predicate, after "!" if it is negated
    opcode: str
    operands: list[str]
    text: str


class Variable(NamedTuple):
    space: str
    size: int  # in bytes
    initial: bytes


@dataclass
class Function:
    name: str
    is_kernel: bool
    parameters: list[str]
    body: list[Label | Statement] = field(default_factory=list)
    registers: set[str] = field(default_factory=set)  # `%r<9>` declares the family `%r`

    def declares_register(self, name):
        return name in self.registers or name.rstrip("0123456789") in self.registers


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)


_TOKEN = re.compile(
    r"""\s*(?:
        [{}]                                            # scopes; a function has one table of names
      | \.(?:version|target|address_size)\b.*
      | (?P<label>[$\w]+):
      | (?P<function>(?:\.\w+\s+)?\.(?:entry|func)\b[^{;]*)[{;]
      | (?P<statement>[^;]+);
    )""",
    re.VERBOSE,
)
_SIGNATURE = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([$\w]+)\s*\(([^)]*)\)")
_VARIABLE = re.compile(
    r"(?:\.visible |\.common |\.weak )?\.(?P<space>global|shared|local) \.align \d+ "
    r"\.[bu](?P<bits>\d+) (?P<name>[$\w]+)(?:\[(?P<count>\d+)\])?(?: = \{(?P<values>.*)\})?"
)
_INSTRUCTION = re.compile(r"(?:@(\S+) )?(\S+) ?(.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s]+")


def parse(text):
    module, function = Module(), None
    text, position = re.sub(r"//.*", "", text).rstrip(), 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise UnsupportedPtx(f"cannot read {text[position:][:80]!r}")
        position = token.end()
        if token["function"]:
            kind, name, parameters = _SIGNATURE.search(token["function"]).groups()
            names = [each.split()[-1] for each in parameters.split(",") if each.strip()]
            function = module.functions[name] = Function(name, kind == "entry", names)
        elif token["label"]:
            function.body.append(Label(token["label"]))
        elif token["statement"]:
            _add_statement(module, function, " ".join(token["statement"].split()))
    return module


def _add_statement(module, function, text):
    guard, opcode, rest = _INSTRUCTION.fullmatch(text).groups()
    if opcode == ".reg":
        function.registers.update(re.findall(r"[%\w]+", re.sub(r"^\S+|<\d+>", "", rest)))
    elif variable := _VARIABLE.fullmatch(text):
        width = int(variable["bits"]) // 8
        values = variable["values"].split(",") if variable["values"] else []
        initial = b"".join(int(value).to_bytes(width, "little") for value in values)
        size = width * int(variable["count"] or 1)
        module.variables[variable["name"]] = Variable(variable["space"], size, initial)
    elif function is None:
        raise UnsupportedPtx(f"unknown declaration: {text}")
    elif opcode not in (".param", ".pragma"):
        function.body.append(Statement(guard, opcode, _OPERAND.findall(rest), text))
