"""Rule text's `if` and `else`, to a tree. A condition with `and`, `or` or `not` becomes several splits."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np

from dpic.base.floats import floor_to
from dpic.expressions import expression as ex
from dpic.expressions.parser import Parser
from dpic.policy.text.words import JUMP, Line, split
from dpic.policy.tree import Node, Tree, split_on

Made = TypeVar("Made")

_IN_A_RULE = "under a 'rule' heading"
_PLAIN_TEST = re.compile(
    r"([a-z]\w*(?:\[\d+\])?) (<=|>) (-?(?:0|[1-9]\d{0,15})(?:\.\d+)?(?:e[-+]\d+)?)", re.ASCII
)


@dataclass
class Block:
    """The statements under a heading."""

    heading: Line
    lines: list[Line] = field(default_factory=list)


@dataclass(slots=True)
class Leaf:
    """Lines that say what to do, without their tag, which names the leaf's row of statistics."""

    lines: list[Line]
    tag: str = ""
    words: tuple[str, ...] = ()  # the lines' texts


@dataclass
class _Branch(Generic[Made]):
    line: Line
    condition: ex.Condition
    yes: Made | None = None  # known once its `else` is met


def read_tree(main: Block, parts: Sequence[Block], parser: Parser) -> tuple[Tree, list[Leaf]]:
    """The tree, with equal shares, and what each of its leaves says."""
    nodes = _Nodes(parser)
    root = nodes.block(main)
    starts: dict[str, int] = {}
    for part in parts:
        name = part.heading.name.casefold()
        if name in starts:
            raise part.heading.error(f"there is already a part {part.heading.name}")
        starts[name] = nodes.block(part)
        if starts[name] in nodes.jumps:
            raise part.heading.error("a part must hold more than a jump to another")
    target = np.arange(len(nodes.rows) + 1)
    target[-1] = -1  # what a leaf has for children
    for node, line in nodes.jumps.items():
        if line.text.casefold() not in starts:
            raise line.error(f"this tree has no part {line.text}")
        target[node] = starts[line.text.casefold()]

    term, threshold, nan_left, left, right = map(np.array, zip(*nodes.rows, strict=True))
    with main.heading:
        tree, order = Tree.from_nodes(
            term=term,
            threshold=np.where(term < 0, threshold, floor_to(threshold, parser.names.inputs.precision)),
            nan_left=nan_left,
            left=target[left],
            right=target[right],
            weight=np.ones(len(term)),
            sums=nodes.sums,
            root=int(target[root]),
        )
    return tree, [nodes.leaves[node] for node in order.tolist()]


def read_value(block: Block, parser: Parser) -> ex.Value:
    """A feature's formula, or its `if` and `else` with a formula in each branch."""
    return _Conditionals(parser).block(block)


def _statements(lines: Sequence[Line]) -> list[Line | Leaf]:
    """The lines, with each run of actions gathered into a leaf."""
    found: list[Line | Leaf] = []
    for line in lines:
        if line.keyword not in ("", "return"):
            found.append(line)
            continue
        if not found or not isinstance(leaf := found[-1], Leaf):
            found.append(leaf := Leaf([]))
        line.text, *tags = split(line.text, "@")
        leaf.lines.append(line)
        leaf.tag += "@".join(tags)
    return found


class _Branching(ABC, Generic[Made]):
    """Reads `if` and `else` from the leaves up. Each method gives what it made."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self._named = cache(parser.value)

    @abstractmethod
    def _leaf(self, leaf: Leaf) -> Made: ...

    @abstractmethod
    def _test(self, condition: ex.Condition, yes: Made, no: Made) -> Made: ...

    def _jump(self, line: Line) -> Made:
        raise line.error(f"{line.keyword!r} belongs {'in a tree' if line.keyword == JUMP else _IN_A_RULE}")

    def block(self, block: Block) -> Made:
        """Every `if` has an `else`, so indentation decides nothing. It is checked where it shows a slip."""
        branches: list[_Branch[Made]] = []
        done: Made | None = None
        last = block.heading
        for statement in _statements(block.lines):
            line = statement.lines[0] if isinstance(statement, Leaf) else statement
            if line.keyword in ("elif", "else"):
                _check_else(line, last, branches, done)
                branches[-1].yes, done = done, None
            elif done is not None:
                if branches:
                    raise branches[-1].line.error(f"this needs an 'else' before line {line.number}")
                raise line.error(
                    f"nothing leads here: line {last.number} ends the tree (a comment starts with #)"
                )
            if line.keyword in ("if", "elif"):
                with line:
                    branches.append(_Branch(line, self._condition(line.text)))
            elif line.keyword != "else":
                done = self._leaf(statement) if isinstance(statement, Leaf) else self._jump(line)
                while branches and (yes := branches[-1].yes) is not None:
                    branch = branches.pop()
                    with branch.line:
                        done = self._test(branch.condition, yes, done)
            last = line
        if done is None:
            raise last.error("an action or an 'if' must follow")
        if branches:
            raise branches[-1].line.error("this needs an 'else'")
        return done

    def _condition(self, text: str) -> ex.Condition:
        """Most are a name and a number, for which the whole parser would be most of the time."""
        if not (match := _PLAIN_TEST.fullmatch(text)):
            return self.parser.condition(text.removesuffix(" then"))
        value, bound = self._named(match[1]), ex.Number(float(match[3]))
        return self.parser.compare(*(("<=", value, bound) if match[2] == "<=" else ("<", bound, value)))


class _Conditionals(_Branching[ex.Value]):
    def _leaf(self, leaf: Leaf) -> ex.Value:
        first, *others = leaf.lines
        if others or leaf.tag:
            raise (others or leaf.lines)[0].error("a feature has one value in each branch")
        with first:
            value: ex.Value = self.parser.value(first.text)
        return value

    def _test(self, condition: ex.Condition, yes: ex.Value, no: ex.Value) -> ex.Value:
        return ex.Conditional(condition, yes, no)


class _Nodes(_Branching[int]):
    def __init__(self, parser: Parser) -> None:
        super().__init__(parser)
        self.rows: list[Node] = []
        self.sums: list[ex.Sum] = []
        self.leaves: dict[int, Leaf] = {}
        self.jumps: dict[int, Line] = {}
        self._tagged: dict[tuple[str, ...], int] = {}

    def _add(
        self, term: int = 0, threshold: float = 0, nan_left: bool = False, left: int = -1, right: int = -1
    ) -> int:
        self.rows.append((term, threshold, nan_left, left, right))
        return len(self.rows) - 1

    def _leaf(self, leaf: Leaf) -> int:
        """Leaves with one tag and the same words are one leaf."""
        leaf.words = tuple([line.text for line in leaf.lines])
        key = (leaf.tag, *leaf.words)
        if not leaf.tag or key not in self._tagged:
            self._tagged[key] = self._add()
            self.leaves[self._tagged[key]] = leaf
        return self._tagged[key]

    def _jump(self, line: Line) -> int:
        if line.keyword != JUMP:
            return super()._jump(line)
        self.jumps[node := self._add()] = line
        return node

    def _test(self, condition: ex.Condition, yes: int, no: int) -> int:
        match condition:
            case ex.Compare("==", left, right) if ex.Number in (type(left), type(right)):
                return self._test(
                    ex.AllOf((ex.Compare("<=", left, right), ex.Compare("<=", right, left))), yes, no
                )
            case ex.Compare(_, ex.Number(), ex.Number()):
                return yes if ex.holds(condition, ()) else no
            case ex.Compare(name, ex.Abs(part), ex.Number(bound) as right):
                inside = ex.Compare(name, ex.Number(-bound), part), ex.Compare(name, part, right)
                return self._test(ex.AllOf(inside), yes, no)
            case ex.Compare(name, ex.Number(bound) as left, ex.Abs(part)):
                outside = ex.Compare(name, part, ex.Number(-bound)), ex.Compare(name, left, part)
                return self._test(ex.AnyOf(outside), yes, no)
            case ex.Compare("<", _, ex.Number(bound)) if bound == -math.inf:
                return no
            case ex.Compare("<=", ex.Number(bound), value) if bound == -math.inf:
                return self._test(ex.IsNan(value), no, yes)
            case ex.Compare(name, value, ex.Number(bound)):
                return self._add(self._term(value), bound if name == "<=" else _under(bound), False, yes, no)
            case ex.Compare(name, ex.Number(bound), value):
                return self._add(self._term(value), bound if name == "<" else _under(bound), True, no, yes)
            case ex.Compare() | ex.Among():
                return self._add(self._term(split_on(condition)), 0.5, False, yes, no)
            case ex.IsNan(value):
                return self._add(self._term(value), math.inf, False, no, yes)
            case ex.Not(part):
                return self._test(part, no, yes)
        every = isinstance(condition, ex.AllOf)
        node = yes if every else no
        for test in reversed(condition.parts):
            node = self._test(test, node, no) if every else self._test(test, yes, node)
        return node

    def _term(self, value: ex.Value) -> int:
        if isinstance(value, ex.Input):
            return value.index
        self.sums.append(value if isinstance(value, ex.Sum) else ex.Sum((1,), (value,)))
        return -len(self.sums)


def _under(bound: float) -> float:
    return math.nextafter(bound, -math.inf)


def _check_else(line: Line, last: Line, branches: list[_Branch[Any]], done: object) -> None:
    if line.keyword == "else" and line.text:
        raise line.error("'else' takes no condition; write 'elif', or a colon before an action")
    if not branches:
        raise line.error(f"this {line.keyword!r} has no 'if'")
    if done is None:
        raise last.error("an action or an 'if' must follow")
    opening = branches[-1].line
    if opening.indent > line.indent:
        raise opening.error(f"this needs an 'else' at its own indentation before line {line.number}")
    if opening.indent < line.indent:
        raise line.error(f"this {line.keyword!r} is indented further than its 'if' on line {opening.number}")
