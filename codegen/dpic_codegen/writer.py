"""Statements, tables and functions in a target's syntax.

A kind is "index" (never negative), "value" (an action's), "flag", "float" or "double", or for a table's
items also "u8", "u16", "u32" or "u64".
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from dpic.expressions.expression import Conditional, Expression
from dpic.expressions.names import Names
from dpic.expressions.printer import Printer
from dpic.policy.policy import Policy
from dpic_codegen import literals
from dpic_codegen.syntax import Syntax

Lines = list[str]

REAL = {"float32": "float", "float64": "double"}
BYTES = {"u8": 1, "u16": 2, "u32": 4, "u64": 8, "value": 4, "float": 4, "double": 8}

_LINE = 100
_LONGEST_NOTE = 400


def unsigned(largest: int) -> str:
    """The smallest kind that holds a number."""
    return next(f"u{bits}" for bits in (8, 16, 32, 64) if largest < 1 << bits)


class Writer:
    """Gives the text of expressions and statements, and collects the private definitions that they use."""

    conditional: Callable[[Conditional], Lines]  # statements that return its value; the layout supplies this

    def __init__(self, policy: Policy, syntax: Syntax, prefix: str, own: Path | None = None) -> None:
        self.policy, self.syntax, self.prefix, self.own = policy, syntax, prefix, own
        self.real = REAL[policy.inputs.precision]
        self.class_name = "".join(word[:1].upper() + word[1:] for word in prefix.split("_"))
        self.definitions: dict[str, str] = {}
        self.functions: dict[Expression, str] = {}  # of the features, conditionals and sets that have one
        self.table_bytes = 0
        self._count = 0

    @cached_property
    def printer(self) -> Printer:
        """Words expressions for comments."""
        return Printer(Names(self.policy.inputs, features=self.policy.features))

    @property
    def needs_doubles(self) -> bool:
        """Whether what has been written so far takes, holds or computes a double."""
        return self.real == "double" or bool(self.syntax.used & {"double", "input_float", "as_double_float"})

    def number(self, value: float, kind: str = "double", variant: str = "") -> str:
        return literals.number(self.syntax, value, kind, variant)

    def type(self, kind: str) -> str:
        return self.syntax("type", kind)

    def at(self, array: str, index: int | str) -> str:
        """An item, counted from 0 whatever the language counts from."""
        first = self.syntax["first"]
        if isinstance(index, int):
            return f"{array}[{index + first}]"
        return f"{array}[{index} + {first}]" if first else f"{array}[{index}]"

    def index_at(self, table: str, index: int | str) -> str:
        return self.syntax("as_index", value=self.at(table, index))

    def noted(self, line: str, note: str) -> str:
        return f"{line}  {literals.comment(self.syntax, note)}" if note else line

    def do(self, statement: str) -> str:
        return self.syntax("do", statement=statement)

    def assign(self, place: str, value: object) -> str:
        return self.do(f"{place} = {value}")

    def returning(self, value: object) -> str:
        return self.do(f"return {value}")

    def declare(self, kind: str, name: str, value: object, form: str = "constant") -> str:
        return self.do(self.syntax(form, type=self.type(kind), name=name, value=value))

    def array(self, kind: str, name: str, count: int) -> str:
        return self.do(self.syntax("array", kind, type=self.type(kind), name=name, count=count))

    def block(self, head: str, body: Lines, otherwise: Lines | None = None) -> Lines:
        rest = [self.syntax("else"), *self.indented(otherwise)] if otherwise else []
        end = self.syntax("end")
        return [head, *self.indented(body), *rest, *([end] if end else [])]

    def indented(self, lines: Iterable[str]) -> Lines:
        indent = self.syntax["indent"]
        return [indent + line for line in lines]

    def when(self, test: str, body: Lines, otherwise: Lines | None = None, note: str = "") -> Lines:
        return self.block(self.noted(self.syntax("if", test=test), note), body, otherwise)

    def loop(self, name: str, stop: int, body: Lines) -> Lines:
        return self.block(self.syntax("for", name=name, stop=stop, last=stop - 1), body)

    def give(self, values: Sequence[str], note: str = "", last: bool = True) -> Lines:
        """Leave `act` with a value for each head or output."""
        if len(self.policy.heads) == 1:
            return [self.noted(self.returning(values[0]), note)]
        if not self.syntax["fills"]:
            several = self.syntax("several", "one" * (len(values) == 1), items=", ".join(values))
            return [self.noted(self.returning(several), note)]
        first, *rest = (self.assign(self.at(self.syntax("out"), k), value) for k, value in enumerate(values))
        return [self.noted(first, note), *rest, *([] if last else [self.do("return")])]

    def private(self, name: str) -> str:
        return self.syntax("private", prefix=self.prefix, name=name)

    def fresh(self, name: str) -> str:
        """The name with a number that no other has."""
        self._count += 1
        return f"{name}_{self._count}"

    def parameter(self, kind: str, name: str, form: str = "parameter", count: int = 0) -> str:
        return self.syntax(form, type=self.type(kind), name=name, count=count)

    @property
    def obs(self) -> str:
        """The parameter that holds the inputs."""
        return self.parameter(self.real, "obs", "inputs_parameter", len(self.policy.inputs))

    def reading(self, body: Lines) -> Lines:
        """The body of a function that takes the inputs, without a compiler's warning if it reads none."""
        unread = self.syntax("unread")
        if unread and not any("obs[" in line or "(obs" in line for line in body):
            return [unread, *body]
        return body

    def function(
        self, name: str, kind: str | None, parameters: Sequence[str], body: Lines, note: str = ""
    ) -> str:
        """Define a private function that gives a kind, or nothing, and give its full name."""
        full, listed = self.private(name), ", ".join(parameters)
        if kind:
            head = self.syntax("function", type=self.type(kind), name=full, parameters=listed)
        else:
            head = self.syntax("procedure", name=full, parameters=listed)
        lines = self.block(head, self.reading(body) if self.obs in parameters else body)
        self.definitions[full] = "\n".join([literals.comment(self.syntax, note)] * bool(note) + lines)
        return full

    def table(self, name: str, kind: str, items: Sequence[object], note: str = "") -> str:
        """Define a private table of numbers, or of ready literals for "value", and give its full name."""
        full = self.syntax("private_table", prefix=self.prefix, name=name, NAME=name.upper())
        full += "_" * (full == self.class_name and self.syntax["in_class"])
        if full in self.definitions:
            return full
        if kind in REAL.values():
            texts = {item: self.number(item, kind) for item in set(items)}  # type: ignore[arg-type]
            items = [texts[item] for item in items]
        start = self.syntax(
            "table", PREFIX=self.prefix.upper(), type=self.type(kind), name=full, count=len(items)
        )
        above = [literals.comment(self.syntax, note)] if note else []
        self.definitions[full] = "\n".join([*above, start, self.listed(items), self.syntax("table_end")])
        self.table_bytes += BYTES[kind] * len(items)
        return full

    def indices(self, name: str, items: Sequence[int], note: str = "") -> str:
        return self.table(name, unsigned(max(items)), items, note)

    def listed(self, items: Sequence[object]) -> str:
        """Indented lines of items, each with its comma."""
        texts = list(map(str, items))
        step = max(1, _LINE // (max(map(len, texts)) + 2))
        return "\n".join(
            self.indented(", ".join(texts[k : k + step]) + "," for k in range(0, len(texts), step))
        )


def shortened(note: str) -> str:
    return note if len(note) <= _LONGEST_NOTE else f"{note[:_LONGEST_NOTE]}..."


def scaled(index: str, factor: int, offset: int | str = 0) -> str:
    """`index * factor + offset`, without what changes nothing."""
    return (index if factor == 1 else f"{index} * {factor}") + (f" + {offset}" if offset else "")
