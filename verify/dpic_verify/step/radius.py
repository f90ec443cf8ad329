"""How far a state is from the nearest input that gets another action.

The distance is the greatest change of any one input, in that input's own unit. A value that is NaN or
infinite stays as it is, and no finite value becomes one. A whole number stays one within its range, and any
change of a category counts as 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base import floats
from dpic.base.progress import Progress
from dpic.base.signature import ActionValue
from dpic.base.spans import Span, finite
from dpic.expressions import expression as ex
from dpic.expressions.arrays import Rows
from dpic.expressions.names import action_of
from dpic.policy import evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic.policy.policy import Policy
from dpic_verify.logic.cubes import cubes, meet
from dpic_verify.logic.formulas import YES
from dpic_verify.logic.points import point_in
from dpic_verify.step.choices import TooComplex, grouped
from dpic_verify.step.provers import BoxProver
from dpic_verify.subject import Point, Undecided

Floats = NDArray[np.float64]
Nearest = tuple[Point | None, float | None]
"""The nearest point found, and unless it is known to be the nearest, the distance proved free."""

_CLOSE = 1 - 2.0**-40  # bounds this near to each other differ only by the rounding of distances
_STEPS_TO_LIST_BOXES = 100_000
_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Radius:
    """`nearest_input` is `radius` away, and nothing nearer than `at_least` gets another action.

    If the search was `exact`, the two are equal. With no other action anywhere, they are infinite.
    """

    action: ActionValue | tuple[ActionValue, ...]
    radius: float
    at_least: float
    exact: bool
    nearest_input: tuple[float, ...] | None = None
    nearest_action: ActionValue | tuple[ActionValue, ...] | None = None


def radii(prover: BoxProver, states: Rows, scale: Floats, progress: Progress) -> list[Radius]:
    """The radius of each state. States that get the same action are measured together."""
    policy, found = prover.policy, dict[int, Nearest]()
    exact_states = states.astype(np.float64)
    for decision, rows in grouped(map(tuple, policy.decisions(states).tolist())).items():
        other = _other_than(policy, decision)
        try:
            nearest = _by_boxes(prover, _boxes(prover, other), exact_states[rows], scale)
        except TooComplex:
            nearest = (_by_bisection(prover, other, state, scale) for state in exact_states[rows])
        for row, answer in zip(rows.tolist(), nearest, strict=True):
            progress("measuring", len(found) / len(states))
            found[row] = answer
    return [_radius(policy, state, *found[row], scale) for row, state in enumerate(exact_states)]


def _other_than(policy: Policy, decision: Sequence[Any]) -> ex.Condition:
    actions = [action_of(*entry) for entry in enumerate(policy.heads)] or map(ex.Action, range(len(decision)))
    same = (ex.Compare("==", action, ex.Number(ex.value_of(action, (), decision))) for action in actions)
    return ex.Not(ex.AllOf(tuple(same)))


def _radius(
    policy: Policy, state: Floats, point: Point | None, at_least: float | None, scale: Floats
) -> Radius:
    radius = math.inf if point is None else _distance(policy, state, point, scale)
    return Radius(
        action=policy.act(state),
        radius=radius,
        at_least=radius if at_least is None else at_least,
        exact=at_least is None,
        nearest_input=None if point is None else tuple(point),
        nearest_action=None if point is None else policy.act(point),
    )


def _furthest(policy: Policy) -> Floats:
    """The most that a change of each input counts for."""
    whole = policy.inputs.whole or [None] * len(policy.inputs)
    return np.array([1.0 if own and own.is_category else np.inf for own in whole])


def _distance(policy: Policy, state: Floats, point: Point, scale: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(
            np.fmax.reduce(np.minimum(np.abs(point - state), _furthest(policy)) / scale, initial=0.0)
        )


def _boxes(prover: BoxProver, condition: ex.Condition) -> list[Box]:
    """Where a condition holds, as boxes with no gaps. Raises `TooComplex` if it is not so simple."""
    if isinstance(prover.policy.body, Ensemble) or prover.policy.trees[0].sums:
        raise TooComplex
    boxes, spare = [], _STEPS_TO_LIST_BOXES
    for rows, formula, box in prover.candidates(condition, {}):
        regions = [prover.table.region(row).box for row in rows.tolist()]
        if formula is YES and not box:
            boxes += regions
            continue
        parts = (both for region in regions if (both := meet(box, region)) is not None)
        steps = list(islice(chain.from_iterable(cubes(formula, part) for part in parts), spare))
        if not (spare := spare - len(steps)) or any(cube.tests for cube in steps if cube):
            raise TooComplex
        boxes += [cube.box for cube in steps if cube]
    boxes = [box for box in map(prover.subject.allowed, boxes) if box is not None]
    if any(span.gaps for box in boxes for span in box.values()):
        raise TooComplex
    return boxes


def _by_boxes(prover: BoxProver, boxes: Sequence[Box], states: Floats, scale: Floats) -> Iterator[Nearest]:
    """The nearest point of the nearest box; of equals, the one that changes least in all."""
    if not boxes:
        yield from [(None, None)] * len(states)
        return
    inputs = np.fromiter(chain.from_iterable(boxes), np.int64)
    low, high, nan, _ = zip(*(span for box in boxes for span in box.values()), strict=True)
    lows, highs, at_nan = np.array(low), np.array(high), np.where(nan, 0.0, np.inf)
    starts = np.cumsum([0, *map(len, boxes[:-1])])
    for chunk in np.array_split(states, min(len(states), 1 + len(states) * len(inputs) // _CELLS_AT_ONCE)):
        values = chunk[:, inputs]
        with np.errstate(all="ignore"):
            moves = np.where(np.isnan(values), at_nan, np.fmax(np.fmax(lows - values, values - highs), 0))
            moves = np.minimum(moves, _furthest(prover.policy)[inputs]) / scale[inputs]
            distances = np.maximum.reduceat(moves, starts, axis=1)
            totals = np.add.reduceat(moves, starts, axis=1)
        least = distances.min(axis=1, keepdims=True)
        chosen = np.where(distances == least, np.fmin(totals, 1e308), np.inf).argmin(axis=1)
        for state, box, distance in zip(chunk.tolist(), chosen.tolist(), least[:, 0].tolist(), strict=True):
            yield point_in(boxes[box], prover.subject, state) if distance < math.inf else None, None


def _by_bisection(prover: BoxProver, other: ex.Condition, state: Floats, scale: Floats) -> Nearest:
    prover.clock.restart()
    point, proved, floor, upper = None, 0.0, 0.0, math.inf  # up to `floor`, no point could be found

    def search(radius: float) -> None:
        nonlocal point, proved, floor, upper
        with suppress(Undecided):
            found = prover.search(other, _ball(prover, state, scale, radius, upper), near=state.tolist())
            if found:
                point = _fewest_changes(prover.policy, other, state.tolist(), found.point)
                upper = _distance(prover.policy, state, point, scale)
                return
            proved = max(proved, radius)
        floor = max(floor, radius)

    with suppress(Undecided):
        search(math.inf)
        while floor < upper * _CLOSE and prover.clock.left():
            search(math.sqrt(floor) * math.sqrt(upper) if floor else upper / 4)
            search(upper * _CLOSE)
        if proved < floor < math.inf:
            search(floor * 0.999)
    return point, None if proved >= upper * _CLOSE else proved


def _ball(prover: BoxProver, state: Floats, scale: Floats, radius: float, upper: float) -> Box:
    """The inputs within a radius; and whatever the rounding, none as far as `upper`."""
    precision, limits = prover.subject.precision, finite(prover.subject.precision)
    with np.errstate(all="ignore"):
        low = floats.ceil_to(np.maximum(state - radius * scale, limits.low), precision)
        high = floats.floor_to(np.minimum(state + radius * scale, limits.high), precision)
        if upper < math.inf:
            low = np.where((state - low) / scale >= upper, floats.above(low, precision), low)
            high = np.where((high - state) / scale >= upper, floats.below(high, precision), high)
        is_free = (_furthest(prover.policy) / scale <= radius) & (_furthest(prover.policy) / scale < upper)
    low, high = np.where(is_free, limits.low, low), np.where(is_free, limits.high, high)
    spans = (
        Span(start, end, False) if math.isfinite(value) else Span.of([(value, value)], math.isnan(value))
        for value, start, end in zip(state.tolist(), low.tolist(), high.tolist(), strict=True)
    )
    return dict(enumerate(spans))


def _fewest_changes(policy: Policy, other: ex.Condition, state: Point, point: Point) -> Point:
    """The point, with each input put back that another action does not need changed."""
    for index, value in enumerate(state):
        if math.isfinite(value) and point[index] != value:
            trial = [*point[:index], value, *point[index + 1 :]]
            point = trial if ex.holds(other, trial, evaluate.decide(policy, trial)) else point
    return point
