"""Reading one of llvmlite's functions into a `Graph`. The function is left as it was."""

import re
from typing import Any

from llvmlite import ir

from numba_ext._device.hints import KNOWN_MULTIPLE, PICKED
from numba_ext._numba.loop_hints import is_unrolled_fully
from numba_ext.compiler.passes.optimiser.graph import (
    BOOLEAN,
    Block,
    Graph,
    Place,
    Text,
    Unsupported,
    Value,
    integer,
)
from numba_ext.compiler.passes.optimiser.symbols import Scope, Symbols

_INTEGER_OPS = {"add", "sub", "mul", "and", "or", "xor", "shl", "ashr", "lshr", "sdiv", "srem"}
_FLOAT_OPS = {"fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "fcmp", "select"}
_PURE_OPS = {*_FLOAT_OPS, "extractelement", "insertelement"}
# LLVM's two leave a zero divisor undefined, where the graph's do not.
_UNGUARDED = {"udiv": "raw_udiv", "urem": "raw_urem"}
_HINTS = {KNOWN_MULTIPLE: "is_multiple", PICKED: "picked"}
_REGISTER = re.compile(r"llvm\.nvvm\.read\.ptx\.sreg\.(n?(?:tid|ctaid)\.[xyz]|laneid|warpsize)")
_LOCAL = re.compile(r'(%"[^"]*")')
_ATTACHMENTS = re.compile(r"(\s*, ![\w.]+ !\d+)+$")
_NUMBER = re.compile(r"-?\d+|true|false")
_MOST_ITEMS = 64


def is_split(kind: Any) -> bool:
    """Whether a value of this type is an aggregate that is small enough to take apart."""
    return isinstance(kind, ir.Aggregate) and 0 < len(kind.elements) <= _MOST_ITEMS


def read(reference: str, symbols: Symbols) -> Graph:
    function, scope = symbols.globals[reference]
    return _Reader(function, scope, symbols).graph


class _Reader:
    def __init__(self, function: ir.Function, scope: Scope, symbols: Symbols) -> None:
        self._scope, self._symbols = scope, symbols
        self._constants: dict[tuple[str, str], Value] = {}
        self._places: dict[int, Place] = {}
        self._blocks = {block.name: Block() for block in function.blocks}
        parameters = [Value("parameter", x.type, [], n) for n, x in enumerate(function.args)]
        # By name, since an earlier pass may have put a copy in an instruction's place.
        self._values = {x.name: y for x, y in zip(function.args, parameters, strict=True)}
        for block in function.blocks:
            self._values.update({x.name: Value("", x.type, []) for x in block.instructions})
        for block in function.blocks:
            self._read_block(block)
        self.graph = Graph(parameters, self._blocks[function.blocks[0].name])

    def _read_block(self, source: ir.Block) -> None:
        block = self._blocks[source.name]
        if not source.instructions:
            raise Unsupported("a block is empty")
        for instruction in source.instructions:
            value = self._values[instruction.name]
            if instruction.metadata and (location := instruction.metadata.get("dbg")):
                if id(location) not in self._places:
                    self._places[id(location)] = self._scope.place_of(location)
                value.place = self._places[id(location)]
            if instruction is source.instructions[-1]:
                block.end, block.targets = value, self._read_end(instruction, value)
            elif not _is_remark(instruction):
                self._read_instruction(instruction, value)
                (block.phis if value.op == "phi" else block.values).append(value)

    def _read_end(self, source: Any, value: Value) -> list[Block]:
        kind, operands = type(source), source.operands
        if kind is ir.Branch:
            value.op, value.data, targets = "jump", is_unrolled_fully(source), operands
        elif kind is ir.ConditionalBranch:
            value.op, value.args, targets = "branch", [self._operand(operands[0])], operands[1:]
        elif kind is ir.SwitchInstr:
            value.op, value.args = "switch", [self._operand(source.value)]
            value.data = [str(case) for case, _ in source.cases]
            targets = [source.default, *(target for _, target in source.cases)]
        elif kind in (ir.Ret, ir.Unreachable):
            value.op, targets = source.opname.split()[0], ()
            value.args = list(map(self._operand, operands))
        else:
            raise Unsupported(f"a block ends with {source.opname}")
        return [self._blocks[target.name] for target in targets]

    def _read_instruction(self, source: Any, value: Value) -> None:
        kind, op, operands = type(source), source.opname, source.operands
        if kind is ir.StoreInstr or kind is ir.LoadInstr:
            value.data = source.align
        elif kind is ir.GEPInstr:
            value.data = source.inbounds
        elif kind is ir.ExtractValue or kind is ir.InsertValue:
            value.data = tuple(source.indices)
        elif kind is ir.AllocaInstr:
            value.data = source.allocated_type, source.align
        elif kind is ir.Instruction and value.bits and (op in _INTEGER_OPS or op in _UNGUARDED):
            op, value.data = _UNGUARDED.get(op, op), bool(source.flags)
        elif kind is ir.ICMPInstr and value.bits:
            value.data = source.op
        elif kind is ir.PhiInstr:
            operands = [each for each, _ in source.incomings]
            value.data = [self._blocks[block.name] for _, block in source.incomings]
        elif kind is ir.CallInstr:
            return self._read_call(source, value)
        elif kind is ir.SelectInstr and operands[0].type != BOOLEAN:
            raise Unsupported("a select's condition is not a boolean")
        elif not (kind is ir.CastInstr or (kind is ir.SelectInstr and not source.flags)):
            is_pure = op in _PURE_OPS and not any("*" in str(x.type) for x in operands)
            return self._read_as_text(source, value, "float" if is_pure else "other", op)
        value.op, value.args = op, [self._operand(each) for each in operands]
        return None

    def _read_call(self, source: ir.CallInstr, value: Value) -> None:
        callee = source.callee
        if isinstance(callee, ir.InlineAsm):
            return self._read_as_text(source, value, "other", callee.asm, is_assembly=True)
        name = getattr(callee, "name", "")
        reference = self._scope.renamed(callee.get_reference())
        if register := _REGISTER.fullmatch(name):
            value.op, value.data = "register", register[1]
        elif name in _HINTS:
            value.op, value.args = _HINTS[name], list(map(self._operand, source.args))
        elif self._symbols.has_body(reference) and not (source.cconv or callee.ftype.var_arg):
            value.op, value.data = "call", reference
            value.args = list(map(self._operand, source.args))
        else:
            self._read_as_text(source, value, "other", name)
        return None

    def _read_as_text(
        self, source: Any, value: Value, op: str, name: str, is_assembly: bool = False
    ) -> None:
        description: list[str] = []
        source.descr(description)
        text = self._scope.renamed(_ATTACHMENTS.sub("", "".join(description).rstrip()))
        local = {x.get_reference(): x for x in source.operands if _is_local(x)}
        pieces = [""]
        for piece in _LOCAL.split(text):
            if piece in local:
                value.args.append(self._operand(local[piece]))
                pieces.append("")
            elif piece[2:-1] in self._values and not is_assembly:
                raise Unsupported(f"{name} uses {piece}, which is not among its operands")
            else:
                pieces[-1] += piece
        value.op, value.data = op, Text(tuple(pieces), name, is_assembly)

    def _operand(self, source: Any) -> Value:
        if _is_local(source):
            if source.name not in self._values:
                raise Unsupported(f"{source.name} is not defined")
            return self._values[source.name]
        key = str(source.type), source.get_reference()
        if key not in self._constants:
            self._constants[key] = self._constant(source, key[1])
        return self._constants[key]

    def _constant(self, source: Any, text: str) -> Value:
        kind = source.type
        if type(kind) is ir.IntType and _NUMBER.fullmatch(text):
            return integer(kind.width, text == "true" if text.isalpha() else int(text))
        items = []
        if is_split(kind) and text in ("zeroinitializer", "undef"):
            items = [ir.Constant(each, source.constant) for each in kind.elements]
        elif is_split(kind) and isinstance(source.constant, list | tuple):
            items = list(source.constant)
        return Value("constant", kind, list(map(self._operand, items)), self._scope.renamed(text))


def _is_local(operand: object) -> bool:
    return isinstance(operand, (ir.Instruction, ir.Argument))


def _is_remark(instruction: Any) -> bool:
    is_call = type(instruction) is ir.CallInstr
    name = getattr(instruction.callee, "name", "") if is_call else ""
    return type(instruction) is ir.Comment or name.startswith("llvm.dbg.")
