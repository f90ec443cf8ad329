"""A tree's numbers as one vector, in units in which a like step has a like effect on the states it meets."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpic.expressions.expression import Input, Number, Sum, value_of
from dpic.learn.fit import draft
from dpic.learn.fit.draft import Node, Split
from dpic.learn.fit.goals import Body, Targets
from dpic.learn.online.lessons import Lesson, Shape, draft_of

_MOST_INPUTS_TRIED = 8
_MOST_NUMBERS = 100
_LEAST_ROWS = 4
_RESOLUTION = 0.02


@dataclass(frozen=True, eq=False)
class Dial:
    """A split's test (left where it is not positive) or a leaf's output, as a function of some inputs:

    `scale × (numbers[0] + numbers[1:] · (inputs - centre) / spread)`
    """

    node: int  # in the order of `draft.nodes`
    output: int | None
    inputs: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    scale: float
    start: np.ndarray
    free_weights: bool

    def line(self, numbers: np.ndarray, short: bool) -> tuple[np.ndarray, np.ndarray, float, float]:
        """Inputs, weights, offset, and the offset's tolerance. A test's main input gets the weight ±1."""
        used = numbers[1:] != 0
        weights, scale = numbers[1:][used] / self.spread[used], self.scale
        if self.output is None:
            scale = 1 / abs(weights[np.abs(numbers[1:][used]).argmax()])
        weights, tolerance = weights * scale, _RESOLUTION * scale
        if short:
            weights = np.array(list(map(_rounded, weights, 2 * tolerance / self.spread[used])))
        offset = numbers[0] * scale - float((weights * self.centre[used]).sum())
        kept = weights != 0
        return self.inputs[used][kept], weights[kept].astype(np.float32), offset, tolerance if short else 0.0


@dataclass(frozen=True, eq=False)
class Panel:
    """The dials of a tree. A vector holds their numbers one after another."""

    base: Body
    lesson: Lesson
    dials: tuple[Dial, ...]

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum([len(dial.start) for dial in self.dials]).tolist()
        return [slice(end - len(dial.start), end) for dial, end in zip(self.dials, ends, strict=True)]

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        return [rows for _, rows in draft.routed(draft_of(self.base), self.lesson.obs, self.lesson.rows)]

    def body(self, vector: np.ndarray, *, short: bool = False) -> Body:
        """The tree for a vector. With `short`, its numbers keep only the digits that matter."""
        root = draft_of(self.base)
        nodes = list(draft.nodes(root))
        for dial, numbers in zip(self.dials, self.slices, strict=True):
            line = dial.line(vector[numbers], short)
            if dial.output is None:
                _set_test(nodes[dial.node], *line)
            else:
                assert isinstance(self.lesson.goal, Targets)
                _set_output(nodes[dial.node], dial, self.lesson.goal, *line)
        parts = dict(zip(nodes, self._parts, strict=True))
        return self.lesson.body(root, [parts[leaf] for leaf in draft.leaves(root)])


def panel(body: Body, lesson: Lesson, shape: Shape, rng: np.random.Generator) -> Panel:
    """Dials for a tree, or for a random part of a large one. Sums get some further inputs, at weight zero."""
    dials, odds = [], []
    for index, (node, rows) in enumerate(draft.routed(draft_of(body), lesson.obs, lesson.rows)):
        if len(rows) >= _LEAST_ROWS and np.isfinite(obs := lesson.obs[rows].astype(np.float64)).all():
            found = _dials_of(index, node, obs, lesson, shape, rng)
            dials += found
            odds += [math.sqrt(len(rows))] * len(found)
    order = np.argsort(rng.exponential(size=len(dials)) / odds)
    numbers = np.cumsum([len(dials[index].start) if dials[index].free_weights else 1 for index in order])
    return Panel(body, lesson, tuple(dials[index] for index in order[numbers <= _MOST_NUMBERS]))


def _dials_of(
    index: int, node: Node, obs: np.ndarray, lesson: Lesson, shape: Shape, rng: np.random.Generator
) -> list[Dial]:
    spread = obs.std(axis=0)
    varying = rng.permutation(np.flatnonzero(spread > 0))

    def dial(
        output: int | None, term: Any, offset: float, scale: float, centre: np.ndarray, free: bool
    ) -> Dial:
        weights, offset = _weights(term, offset, obs.shape[1])
        inputs = np.flatnonzero(weights)
        if free:
            others = varying[weights[varying] == 0]
            inputs = np.sort(np.append(inputs, others[: max(_MOST_INPUTS_TRIED - len(inputs), 0)]))
        spreads = np.where(spread > 0, spread, 1.0)[inputs]
        start = np.append(offset + (weights * centre).sum(), weights[inputs] * spreads) / scale
        return Dial(index, output, inputs, centre[inputs], spreads, scale, start, free)

    if node.split is not None:
        values = draft.term_values(node.split.term, obs, np.arange(len(obs))) - node.split.threshold
        if len(np.unique(values)) <= 2:  # a flag has one threshold worth having
            return []
        # Weights turn the boundary about the states that lie near it.
        centre = obs[np.abs(values) <= np.quantile(np.abs(values), 0.3)].mean(axis=0)
        scale = float(np.abs(values).mean())
        return [dial(None, node.split.term, -node.split.threshold, scale, centre, shape.splits == "linear")]
    if not isinstance(lesson.goal, Targets):
        return []
    scales = lesson.goal.actions.std(axis=0).tolist()
    says: Any = node.says
    return [
        dial(output, formula, 0.0 if formula else constant, scales[output], obs.mean(0), shape.linear_leaves)
        for output, (constant, formula) in enumerate(says)
        if scales[output] > 0
    ]


def _weights(term: Input | Sum | None, offset: float, count: int) -> tuple[np.ndarray, float]:
    """A weight for every input, and the offset with the term's own numbers added."""
    weights = np.zeros(count)
    total = Sum((1.0,), (term,)) if isinstance(term, Input) else term
    for weight, part in zip(total.weights, total.parts, strict=True) if total else ():
        if isinstance(part, Input):
            weights[part.index] += weight
        else:
            offset += weight * value_of(part, ())
    return weights, offset


def _set_test(node: Node, inputs: np.ndarray, weights: np.ndarray, offset: float, tolerance: float) -> None:
    threshold = _rounded(-offset, tolerance)
    if len(inputs) > 1:
        node.split = Split(Sum(tuple(weights.tolist()), tuple(map(Input, inputs))), threshold)
    elif len(inputs) == 1:
        node.split = Split(Input(inputs[0]), float(np.float32(threshold) / weights[0]))
        node.children = node.children if weights[0] > 0 else node.children[::-1]


def _set_output(
    leaf: Node,
    dial: Dial,
    goal: Targets,
    inputs: np.ndarray,
    weights: np.ndarray,
    offset: float,
    tolerance: float,
) -> None:
    says: list = list(leaf.says)  # type: ignore[call-overload]
    assert dial.output is not None
    offset = _rounded(offset, tolerance)
    if len(inputs):
        parts = [
            *zip(weights.tolist(), map(Input, inputs), strict=True),
            *([(1.0, Number(offset))] if offset else []),
        ]
        says[dial.output] = says[dial.output][0], Sum(*zip(*parts, strict=True))
    else:
        says[dial.output] = (
            float(np.float32(offset).clip(goal.low[dial.output], goal.high[dial.output])),
            None,
        )
    leaf.says = tuple(says)


def _rounded(value: float, tolerance: float) -> float:
    return round(float(value), -math.floor(math.log10(tolerance))) if tolerance else float(value)
