"""The part of the rule language that has no arithmetic: names, lists, loops, limits and error places.

Text is split up by `ast` and never evaluated by Python. `read_<Node>` gives the meaning of each kind of node.
"""

from __future__ import annotations

import ast
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from dpic.base.errors import DpicError
from dpic.expressions import expression as ex
from dpic.expressions.names import Definition, Meaning, Names

MAX_CHARACTERS = 100_000
MAX_DEPTH = 50
MAX_PARTS = 200_000

Bindings = Mapping[str, Meaning]


class PlacedError(DpicError):
    """A mistake whose message already says where it is."""


class Reader:
    refuses_clashes = True  # as between `x[1]`, the second input, and a first one that is named `x[1]`

    def __init__(self, names: Names, most_parts: float = math.inf) -> None:
        """`most_parts` is a limit on all texts together."""
        self.names, self._most_parts, self._total_parts = names, most_parts, 0
        self.bound: dict[str, Meaning] = {}
        self.parts = 0  # read in this text, with its loops unrolled
        self._depth = 0
        self._resolved: dict[Definition, Meaning] = {}  # None while one is being read

    def meaning(self, text: str, bindings: Bindings | None = None) -> Meaning:
        """What a text means, with loop variables bound."""
        self.bound, self.parts, self._depth = dict(bindings or {}), 0, 0
        return self.read(_expression(text))

    def loop(self, text: str) -> list[Bindings]:
        """The variables' values in each round of a loop such as `i in range(4)`."""
        try:
            node = _syntax(f"0 for {text}")
        except DpicError:
            node = None
        if not isinstance(node, ast.ListComp):
            raise DpicError("this must be a loop such as 'i in range(4)'")
        self.bound, self.parts, self._depth = {}, 0, 0
        return [dict(self.bound) for _ in self._rounds(node.generators)]

    def read(self, node: ast.expr) -> Meaning:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise DpicError(f"this is nested more than {MAX_DEPTH} deep")
            method = getattr(self, f"read_{type(node).__name__}", None)
            if method is None:
                raise DpicError("rules do not have this kind of expression")
            meaning = method(node)
            self._count(1 + len(meaning) if isinstance(meaning, tuple) else 1)
            return meaning
        except PlacedError:
            raise
        except DpicError as error:
            raise PlacedError(f"at {_quoted(node)}: {error}") from None
        finally:
            self._depth -= 1

    def _count(self, parts: int) -> None:
        self.parts += parts
        self._total_parts += parts
        if self._total_parts > self._most_parts:
            raise DpicError(f"the file has more than {self._most_parts} parts once its loops are unrolled")
        if self.parts > MAX_PARTS:
            raise DpicError(f"the expression has more than {MAX_PARTS} parts once its loops are unrolled")

    def read_Constant(self, node: ast.Constant) -> Meaning:
        if isinstance(node.value, bool):
            return ex.TRUE if node.value else ex.FALSE
        return constant(node.value)

    def read_Name(self, node: ast.Name) -> Meaning:
        if node.id in self.bound:
            return self.bound[node.id]
        meaning = self.names[node.id]
        if isinstance(meaning, Definition):
            meaning = self._resolve(meaning)
            self._count(ex.extent(meaning)[0] if isinstance(meaning, ex.Expression) else 0)
        return meaning

    def _resolve(self, definition: Definition) -> Meaning:
        if definition not in self._resolved:
            outer, self.bound, self._resolved[definition] = self.bound, {}, None
            try:
                meaning = self.read(_expression(definition.text))
                self._resolved[definition] = self.named(definition.name, meaning)
            except DpicError as error:
                raise PlacedError(f"define.{definition.name}: {error}") from None
            self.bound = outer
        if self._resolved[definition] is None:
            raise DpicError("this is defined through itself")
        return self._resolved[definition]

    def named(self, name: str, meaning: Meaning) -> Meaning:
        """What a definition stands for: a feature if it can be one, and else what its text means."""
        if isinstance(meaning, ex.Expression):
            ex.check_extent(meaning)
        if not isinstance(meaning, ex.Value) or isinstance(meaning, ex.Number | ex.Input):
            return meaning
        reads_action = any(isinstance(node, ex.Action) for node in ex.walk(meaning, into_features=False))
        return meaning if reads_action else ex.Feature(name, meaning)

    def read_Attribute(self, node: ast.Attribute) -> Meaning:
        return self.names[self._spelled(node)]

    def read_Subscript(self, node: ast.Subscript) -> Meaning:
        owner, index = self._spelled(node.value), node.slice
        by_position = owner in self.names.by_position and owner not in self.bound
        if by_position and isinstance(index, ast.Constant) and isinstance(index.value, str):
            return self.names[index.value]
        if not (by_position or owner in self.bound or isinstance(index, ast.Slice)):
            name = self._spelled(node)
            if name in self.names or owner not in self.names:
                return self.names[name]
        items = self.names.by_position[owner] if by_position else self.items(self.read(node.value))
        if isinstance(index, ast.Slice):
            parts = index.lower, index.upper, index.step
            start, stop, step = (self._integer(part) if part else None for part in parts)
            if step == 0 or not all(0 <= (end or 0) <= len(items) for end in (start, stop)):
                raise DpicError(f"a slice of {owner} must lie from 0 to {len(items)}, with a step")
            check_forward(range(len(items))[start:stop:step])
            return items[start:stop:step]
        if not 0 <= (position := self._integer(index)) < len(items):
            raise DpicError(f"there is no {owner}[{position}]; the indices run from 0 to {len(items) - 1}")
        name = f"{owner}[{position}]"
        if (
            by_position
            and self.refuses_clashes
            and self.names.is_unique(name)
            and self.names[name] != items[position]
        ):
            raise DpicError(f"{name} counts from 0, and is not the one of that name; write {owner}[{name!r}]")
        return items[position]

    def _spelled(self, node: ast.expr) -> str:
        """A name such as `enemy[2].health`, with its indices worked out."""
        tail = ""
        while isinstance(node, ast.Attribute | ast.Subscript):
            if isinstance(node, ast.Attribute):
                tail = f".{node.attr}{tail}"
            else:
                indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                tail = f"[{','.join(str(self._integer(index)) for index in indices)}]{tail}"
            node = node.value
        if not isinstance(node, ast.Name):
            raise DpicError("only a name can have an index or a dot")
        return node.id + tail

    def _integer(self, node: ast.expr) -> int:
        return self.integer(self.read(node))

    def read_List(self, node: ast.List | ast.Tuple | ast.Set) -> Meaning:
        return tuple(map(self.read, node.elts))

    read_Tuple = read_Set = read_List

    def read_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Meaning:
        return tuple(self.read(node.elt) for _ in self._rounds(node.generators))

    read_GeneratorExp = read_ListComp

    def _rounds(self, loops: Sequence[ast.comprehension]) -> Iterator[None]:
        """Bind the loops' variables to each of their values in turn."""
        loop, *inner = loops
        self._depth += 1
        if not isinstance(loop.target, ast.Name):
            raise DpicError("a loop takes one variable")
        outer = self.bound
        for item in self.items(self.read(loop.iter)):
            if not isinstance(item, ex.Number | ex.Input | ex.Action | str):
                raise DpicError("a loop runs over numbers, labels or inputs")
            self.bound = outer | {loop.target.id: item}
            if all(map(self._passes, loop.ifs)):
                yield from self._rounds(inner) if inner else [None]
        self.bound = outer
        self._depth -= 1

    def _passes(self, node: ast.expr) -> bool:
        test = self.as_condition(self.read(node))
        if any(isinstance(part, ex.Input | ex.Action) for part in ex.walk(test)):
            raise DpicError("a loop's 'if' may read only constants; join other conditions with 'and'")
        return ex.holds(test, ())

    def items(self, meaning: Meaning) -> tuple[Meaning, ...]:
        if not isinstance(meaning, tuple):
            raise DpicError("a list, a range or an array of inputs is needed here")
        return meaning

    def integer(self, meaning: Meaning) -> int:
        if not (isinstance(meaning, ex.Number) and meaning.value.is_integer()):
            raise DpicError("a constant whole number is needed here")
        return int(meaning.value)

    def as_condition(self, meaning: Meaning) -> ex.Condition:
        if not isinstance(meaning, ex.Condition):
            raise DpicError("a condition is needed here, such as a comparison or any(...)")
        return meaning


def check_forward(values: range) -> None:
    """Ends in the wrong order would silently make an `all` true or an `any` false."""
    if (values.stop - values.start) * values.step < 0:
        raise DpicError("its ends are in the wrong order, so it is empty")


def constant(value: object) -> Meaning:
    """The meaning of a number, a label, or a list of those."""
    if isinstance(value, list) and not any(isinstance(item, list) for item in value):
        return tuple(map(constant, value))
    if isinstance(value, str):
        return value
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**1023):
        return ex.Number(value)
    raise DpicError("a constant must be a number, a label, or a list of those")


def _expression(text: str) -> ast.expr:
    node = _syntax(text)
    if not isinstance(node, ast.List) or len(node.elts) != 1:
        raise DpicError("this must be one expression")
    return node.elts[0]


@lru_cache(maxsize=16)  # a looped rule's text is read once a round
def _syntax(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise DpicError(f"an expression may have at most {MAX_CHARACTERS} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"[{text}\n]", mode="eval").body  # in brackets, it may span lines
    except (SyntaxError, ValueError) as error:
        lines = text.splitlines() or [""]
        row, column = getattr(error, "lineno", None) or 1, getattr(error, "offset", None) or 1
        rest = lines[row - 1][max(column - 1 - (row == 1), 0) :].strip() if row <= len(lines) else ""
        place = f"at {rest[:40]!r}" if rest else "at its end"
        raise DpicError(f"{place}: bad syntax; write as in Python, with and, or, not and ==") from None
    except (RecursionError, MemoryError):
        raise DpicError(
            "the expression is too long or nested too deep; write a long sum as sum([...])"
        ) from None


def _quoted(node: ast.expr) -> str:
    try:
        text = ast.unparse(node)
    except (RecursionError, ValueError):
        return f"column {node.col_offset}"
    return repr(text if len(text) <= 60 else text[:57] + "...")
