"""What the leaves of rule text say: actions, formulas or scores, and their statistics."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import Precision, narrowed, nearest
from dpic.base.limits import MAX_NODES, check_size
from dpic.base.signature import Head, Output
from dpic.expressions import expression as ex
from dpic.expressions.parser import Parser
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Member
from dpic.policy.text.tree import Leaf
from dpic.policy.text.words import Choices, Line, items, number, split
from dpic.policy.tree import Tree
from dpic.policy.wording import score_names

Statistics = Mapping[str, Mapping[str, list[float]]]
"""By a leaf's tag: its `share`, and its `cost` or `score` for each action."""

_IF_NAN = re.compile(r"\(([^()]*?)\s+if\s+nan\s*\)$", re.IGNORECASE)


class Actions:
    """The heads or outputs, with their names ready for look-up."""

    def __init__(self, heads: Sequence[Head], outputs: Sequence[Output]) -> None:
        self.heads, self.outputs = tuple(heads), tuple(outputs)
        names = [head.name for head in heads] + [output.name for output in outputs]
        self.names = Choices("action" if heads else "output", names)
        self.labels = [Choices(head.name, head.labels, [str(v) for v in head.values]) for head in heads]
        self.scores = Choices("score", score_names(heads, outputs))

    def settings(self, lines: Sequence[Line]) -> Iterator[tuple[Line, int, str]]:
        """Each `name = value`, as the head or output's place and the value. A lone action needs no name."""
        seen = set()
        for line in lines:
            with line:
                for item in items(line.text):
                    *name, value = split(item, "=")
                    if len(name) > 1 or (not name and len(self.names.names) > 1):
                        raise DpicError(f"write name = value for {item[:40]!r}")
                    place = self.names[name[0]] if name else 0
                    if place in seen:
                        raise DpicError(
                            f"{self.names.names[place]!r} is set twice; "
                            "is an 'else' missing, or a comma meant as a point?"
                        )
                    seen.add(place)
                    yield line, place, value

    def complete_settings(self, leaf: Leaf) -> list[tuple[Line, int, str]]:
        found = sorted(self.settings(leaf.lines), key=lambda setting: setting[1])
        if len(found) < len(self.names.names):
            missing = set(range(len(self.names.names))) - {place for _, place, _ in found}
            raise leaf.lines[0].error(f"this does not set {self.names.names[min(missing)]!r}")
        return found

    def decision(self, leaf: Leaf) -> list[int]:
        """An index for each head."""
        indices = []
        for line, head, label in self.complete_settings(leaf):
            with line:
                indices.append(self.labels[head][label])
        return indices


def read_statistics(lines: Sequence[Line], width: int) -> Statistics:
    found: dict[str, dict[str, list[float]]] = {}
    counts = {"share": 1, "cost": width, "score": width}
    for line in lines:
        with line:
            if line.name in found:
                raise DpicError(f"there is already a leaf {line.name}")
            row = found[line.name] = {}
            for key, *texts in map(str.split, items(line.text.lower())):
                if len(texts) != counts.get(key):
                    raise DpicError(f"write 'share' and a number, then 'cost' or 'score' and {width} numbers")
                row[key] = list(map(number, texts))
                if not all(map(math.isfinite, row[key])) or (key == "share" and row[key][0] < 0):
                    raise DpicError(f"the {key} is out of range")
            # A shield would rank the actions of a leaf whose line was cut short by zeros.
            if missing := found[lines[0].name].keys() - row.keys():
                raise DpicError(f"this gives no {min(missing)}, as line {lines[0].number} does")
    return found


def with_shares(tree: Tree, leaves: Sequence[Leaf], statistics: Statistics) -> Tree:
    for leaf in leaves:
        # The statistics come last, so this also catches a file that has lost its shield or its last trees.
        if leaf.tag and leaf.tag not in statistics:
            raise leaf.lines[0].error(
                f"there is no line 'leaf {leaf.tag}:'; if the file is not cut short, remove @{leaf.tag}"
            )
    share = _column("share", leaves, statistics)
    if share is None or not share.any():
        return tree
    total = share.sum()  # 1, unless leaves were added or taken away
    return replace(tree, share=share[:, 0] if math.isclose(total, 1) else share[:, 0] / total)


def _column(key: str, leaves: Sequence[Leaf], statistics: Statistics) -> NDArray[np.float64] | None:
    """A row for each leaf, of zeros where it has none."""
    rows = [statistics.get(leaf.tag, {}).get(key) for leaf in leaves]
    width = max(len(row or ()) for row in rows)
    check_size(len(rows) * max(width, 1), MAX_NODES, "statistics")
    return np.array([row or [0.0] * width for row in rows]) if width else None


def discrete(tree: Tree, leaves: Sequence[Leaf], actions: Actions, statistics: Statistics) -> DiscreteTree:
    decisions: dict[tuple[str, ...], list[int]] = {}
    for leaf in leaves:
        if leaf.words not in decisions:
            decisions[leaf.words] = actions.decision(leaf)
    chosen = np.array([decisions[leaf.words] for leaf in leaves])
    return DiscreteTree(tree, chosen, *(_column(key, leaves, statistics) for key in ("cost", "score")))


def continuous(tree: Tree, leaves: Sequence[Leaf], actions: Actions, parser: Parser) -> ContinuousTree:
    constants = np.zeros((len(leaves), len(actions.outputs)))
    formulas: list[list[ex.Sum | None]] = [[] for _ in leaves]
    for row, leaf in enumerate(leaves):
        for line, output, text in actions.complete_settings(leaf):
            with line:
                constants[row, output], formula = _output(text, actions.outputs[output], parser)
                formulas[row].append(formula)
    return ContinuousTree(tree, constants, tuple(map(tuple, formulas)))


def _output(text: str, output: Output, parser: Parser) -> tuple[float, ex.Sum | None]:
    """A constant, or a formula and the constant that stands where it is NaN."""
    fallback = _IF_NAN.search(text)
    value = parser.value(text[: fallback.start()] if fallback else text)
    if isinstance(value, ex.Number) and not fallback:
        constant, formula = value.value, None
    else:
        constant = number(fallback[1]) if fallback else min(max(0, output.low), output.high)
        formula = value if isinstance(value, ex.Sum) else ex.Sum((1,), (value,))
    constant = nearest(constant, "float32")
    if not output.low <= constant <= output.high:
        raise DpicError(
            f"{constant:g} is outside the bounds of {output.name!r}, {output.low:g} to {output.high:g}"
        )
    return constant, formula


def member(tree: Tree, leaves: Sequence[Leaf], actions: Actions, precision: Precision) -> Member:
    rows = [named_scores(leaf.lines, actions, "+=") for leaf in leaves]
    columns = range(min(map(min, rows)), max(map(max, rows)) + 1)
    check_size(len(rows) * len(columns), MAX_NODES, "scores")
    score = narrowed([[row.get(column, 0.0) for column in columns] for row in rows], precision)
    return Member(tree, score.astype(np.float64), columns.start)


def named_scores(lines: Sequence[Line], actions: Actions, sign: str) -> dict[int, float]:
    """The numbers of `name += number` or `name = number`, by the score's column."""
    found: dict[int, float] = {}
    for line in lines:
        with line:
            for item in items(line.text) or [""]:
                if len(pieces := split(item, sign)) != 2:
                    raise DpicError(f"write score {sign} number for {item[:40]!r}")
                if (column := actions.scores[pieces[0]]) in found:
                    raise DpicError(f"the score {pieces[0]} is named twice")
                found[column] = number(pieces[1])
    return found
