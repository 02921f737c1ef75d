"""`Definitions`: what the pieces of one link define, and whether their users agree.

nvJitLink links a wrong prototype or a second definition with at most a printed line, or crashes.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from numba_ext._binary import symbol_tables
from numba_ext._binary.demangling import demangle
from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._binary.symbols import INDIRECT_CALL, Prototype, Symbol, Symbols
from numba_ext.linking import diagnosis
from numba_ext.linking.abi import prototypes
from numba_ext.linking.abi.calls import Call, mismatch, not_a_function

_DECLARE_DEVICE_REMEDY = (
    'cuda.declare_device uses Numba\'s convention unless it is given abi="c", and flattens arrays '
    "and tuples. Library.declare uses C's."
)


def _is_exported(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.binding in ("global", "weak")


class Definitions:
    """The symbols that a link's pieces define, to check calls against.

    Making one checks the pieces against each other. Reading LTO-IR means generating its code, so
    only the `wanted` functions and their callees are read, unless those show signs of a conflict.
    `ask_source` returns functions of a piece with their C++ types, if it was compiled from source.
    `has_entry` says whether a piece defines `entry`, the kernel's own name.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        wanted: set[str],
        ask_source: Callable[[Piece, set[str]], Symbols],
        entry: str | None = None,
    ) -> None:
        self._pieces = pieces
        self._found: Symbols = {}
        lto = [piece for piece in pieces if piece.is_lto]
        read = [piece for piece in pieces if not piece.is_lto]
        self._read(read)
        if lto and (wanted or read or entry):
            named = (
                x for piece in read for x in symbols_of(piece).values() if x.role != "variable"
            )
            linked = {x.name for x in named if x.binding in ("global", "undefined")}
            probed = symbol_tables.probe(lto, wanted | linked | ({entry} if entry else set()))
            if len(pieces) > 1 and self._is_doubtful(probed):
                read += lto
                self._read(read)
            self._add(probed)
        self.has_entry = entry in self._found
        needed = {x.name for each in read for x in symbols_of(each).values() if not x.is_defined}
        typed = {piece: ask_source(piece, wanted | needed) for piece in pieces}
        for symbols in typed.values():
            self._retype(symbols)
        for piece in read:
            symbols = symbols_of(piece) | typed[piece]
            for name, used, real, problem in self._disagreements(symbols):
                both = f"declared in {piece.name}: {used}", str(real)
                remedy = "Build both from the same declaration."
                raise mismatch(name, self._owner(name), problem, *both, remedy)
            for name, symbol in typed[piece].items():
                if not symbol.is_defined and symbol.prototype:
                    self._warn_of_targets(name, symbol.prototype, f"declared in {piece.name}")

    def check_call(self, call: Call) -> Prototype | None:
        """Check a call against its definition, and return the real prototype if an input has it."""
        if (symbol := self._found.get(call.name)) is None:
            return None
        if symbol.role != "function":
            raise not_a_function(call.name, symbol.role, self._owner(call.name))
        real = symbol.prototype
        used = prototypes.prototype_of(call, real)
        problem = prototypes.difference(used, real) if real else None
        if problem := problem or prototypes.mangled_difference(call):
            readable = demangle(call.name)
            shown = f"{readable}, which is {real}" if readable != call.name else f"{readable}{real}"
            raise call.mismatch(self._owner(call.name), problem, shown)
        self._warn_of_targets(call.name, used)
        return real

    def check_foreign_call(self, name: str, declared: ir.FunctionType) -> None:
        """Check a call that is not a Library's, such as one from `cuda.declare_device`."""
        if real := self._prototype(name):
            used = prototypes.foreign_prototype(declared, real)
            problem = prototypes.difference(used, real)
            # Numba's convention returns a status, and puts the result behind the first argument.
            if declared.return_type == ir.IntType(32) and 1 in prototypes.other_targets(used, real):
                problem = problem or "argument 1 differs"
            if problem:
                both = f"declared: {used}", str(real)
                raise mismatch(name, self._owner(name), problem, *both, _DECLARE_DEVICE_REMEDY)
            self._warn_of_targets(name, used)

    def _warn_of_targets(self, name: str, used: Prototype, label: str = "declared") -> None:
        """Only warn, since a function may mean to read one kind of number as another."""
        real = self._prototype(name)
        if real and (numbers := prototypes.other_targets(used, real)):
            place = f"argument {numbers[0]}" if numbers[0] else "the result"
            problem, both = f"{place} points at another type", (f"{label}: {used}", str(real))
            remedy = "If that is meant, declare a pointer to void."
            message = mismatch(name, self._owner(name), problem, *both, remedy)
            warnings.warn(str(message), stacklevel=2)

    def _read(self, pieces: Sequence[Piece]) -> None:
        diagnosis.require_single_definitions(pieces)
        for piece in pieces:
            self._add(symbols_of(piece))

    def _add(self, symbols: Symbols) -> None:
        for name, symbol in symbols.items():
            if _is_exported(symbol) and (name not in self._found or symbol.binding == "global"):
                self._found[name] = symbol

    def _retype(self, symbols: Symbols) -> None:
        """Replace definitions with these, which have C++'s types."""
        for name in symbols.keys() & self._found.keys():
            if symbols[name].binding == self._found[name].binding:
                self._found[name] = symbols[name]

    def _is_doubtful(self, probed: Symbols) -> bool:
        """Whether a probe shows signs of a wrong prototype or of a second definition."""
        both = probed.keys() & self._found.keys()
        return (
            INDIRECT_CALL in probed
            or any(probed[x].binding == self._found[x].binding == "global" for x in both)
            or any(used != symbol_tables.AS_PROBED for _, used, _, _ in self._disagreements(probed))
        )

    def _disagreements(self, symbols: Symbols) -> Iterator[tuple[str, Prototype, Prototype, str]]:
        for name, symbol in symbols.items():
            used, real = symbol.prototype, self._prototype(name)
            if symbol.is_defined or not (used and real):
                continue
            if problem := prototypes.difference(used, real, ignores_none=True):
                yield name, used, real, problem

    def _prototype(self, name: str) -> Prototype | None:
        return self._found[name].prototype if name in self._found else None

    def _owner(self, name: str) -> str:
        owners = (x.name for x in self._pieces if _is_exported(symbols_of(x).get(name)))
        return next(owners, "the linked code")
