"""Writing a few instructions of LLVM IR as text."""


class Lines(list[str]):
    """The instructions that compute one value. Integers are all `bits` wide, unless it is said."""

    def __init__(self, name: str, bits: int) -> None:
        self.name, self.kind, self.bits = name, f"i{bits}", bits

    def assign(self, text: str) -> str:
        """Add an instruction, and return its result."""
        name = f"{self.name}.{len(self)}"
        self.append(f"{name} = {text}")
        return name

    def op(self, op: str, left: object, right: object) -> str:
        return self.assign(f"{op} {self.kind} {left}, {right}")

    def compare(self, predicate: str, left: object, right: object) -> str:
        return self.op(f"icmp {predicate}", left, right)

    def logic(self, op: str, left: str, right: str) -> str:
        return self.assign(f"{op} i1 {left}, {right}")

    def select(self, condition: str, then: object, otherwise: object) -> str:
        return self.assign(f"select i1 {condition}, {self.kind} {then}, {self.kind} {otherwise}")

    def finish(self) -> None:
        """Give the last instruction's result the value's own name."""
        self[-1] = f"{self.name} = {self[-1].partition(' = ')[2]}"
