"""Sets of states as values, cut in two where a test is open and merged where they become too many."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.flow.forms import ERROR, FAILS, HOLDS, SLOPES, VALUE
from dpic_verify.closed_loop.flow.periods import ARRIVED, COUNT, CURSOR_SIZE, LEVEL, STEP
from dpic_verify.closed_loop.flow.rounding import ROUNDING, SUMS, TINY
from dpic_verify.closed_loop.flow.zonotopes import CENTRE, HEAD_ROWS, HIGH, LOW, RADIUS, SPREAD

_WORTH_CUTTING = 0.75  # a side that keeps more of the set than this stays whole, since a cut also widens it


@dataclass(eq=False)
class Case:
    """A set at a decision. It stands only for its states at which the tests have the `outcomes` given."""

    head: Floats
    generators: Floats
    cursor: Integers
    outcomes: dict[int, int] = field(default_factory=dict)

    @property
    def centre(self) -> Floats:
        """A point in the middle of the set."""
        return np.asarray(self.head[CENTRE].clip(self.head[LOW], self.head[HIGH]))

    @staticmethod
    def of(box: Floats, centre: Floats, generators: Floats, radius: Floats, cursor: Integers) -> Case:
        spread = np.abs(generators).sum(axis=1) * (1 + SUMS)
        reach = (spread + radius) * (1 + ROUNDING) + ROUNDING * np.abs(centre)
        head = np.empty((HEAD_ROWS, len(centre)))
        head[LOW], head[HIGH] = np.fmax(box[0], centre - reach), np.fmin(box[1], centre + reach)
        head[CENTRE], head[RADIUS], head[SPREAD] = centre, radius, spread
        cursor = cursor.copy()
        cursor[COUNT] = generators.shape[1]
        return Case(head, generators, cursor)


def boxed(states: Floats, n_variables: int, step: int) -> Case:
    """The case that holds a box of states."""
    box, cursor = np.zeros((2, n_variables)), np.zeros(CURSOR_SIZE, np.int64)
    box[:, : states.shape[1]], cursor[STEP] = states, step
    centre = box.mean(axis=0)
    radius = np.abs(box - centre).max(axis=0) * (1 + ROUNDING)
    return Case.of(box, centre, np.zeros((n_variables, 0)), radius, cursor)


def cut(case: Case, test: int, gap: Floats) -> list[Case]:
    """The part of a case where a test holds, and the part where it fails.

    `gap` is the form of the test's left side less its right. Each part is a zonotope around the intersection
    with a strip (Alamo, Bravo and Camacho, 2005).
    """
    head, slopes = case.head, gap[SLOPES:]
    along, size = slopes @ case.generators, np.abs(slopes) @ head[SPREAD]
    slack = (
        (gap[ERROR] + np.abs(slopes) @ head[RADIUS]) * (1 + SUMS) + SUMS * size + ROUNDING * abs(gap[VALUE])
    )
    reach, parts = np.abs(along).sum() * (1 + SUMS), []
    for outcome, sign in ((HOLDS, 1), (FAILS, -1)):
        limit = slack - sign * gap[VALUE]  # sign * along @ a is at most this
        part = Case(head.copy(), case.generators, case.cursor.copy())
        if reach > TINY and limit + reach < 2 * _WORTH_CUTTING * reach:
            middle, half = (
                sign * (limit - reach) / 2,
                abs(limit + reach) / 2 + ROUNDING * (reach + abs(limit)),
            )
            gain = case.generators @ along / (along @ along)
            generators = np.column_stack([case.generators - np.outer(gain, along), gain * half])
            centre = head[CENTRE] + gain * middle
            rounding = SUMS * (head[SPREAD] + np.abs(gain) * (reach + abs(limit))) + ROUNDING * np.abs(centre)
            part = Case.of(head, centre, generators, (head[RADIUS] + rounding) * (1 + SUMS), case.cursor)
        part.outcomes = case.outcomes | {test: outcome}
        parts.append(part)
    return parts


def closest_pairs(cases: list[Case], count: int) -> list[tuple[Case, Case]]:
    """Up to so many pairs, with no case twice, whose common boxes are small and add little to the larger.

    Half of the cases are left for a later call, or the last pairs would be far apart.
    """
    count = min(count, 1 + len(cases) // 4)
    lows, highs = (np.array([case.head[side] for case in cases]) for side in (LOW, HIGH))
    scale = highs.max(axis=0) - lows.min(axis=0) + TINY
    own, costs = ((highs - lows) / scale).sum(axis=1), np.zeros((len(cases), len(cases)))
    for low, high in zip((lows / scale).T, (highs / scale).T, strict=True):
        costs += np.maximum.outer(high, high) - np.minimum.outer(low, low)
    costs -= 0.5 * np.maximum.outer(own, own)
    firsts, seconds = np.triu_indices(len(cases), 1)
    taken, pairs = set[int](), list[tuple[Case, Case]]()
    for place in np.argsort(costs[firsts, seconds], kind="stable"):
        if len(pairs) == count:
            break
        if taken.isdisjoint(pair := (firsts[place], seconds[place])):
            taken.update(pair)
            pairs.append((cases[pair[0]], cases[pair[1]]))
    return pairs


def merged(first: Case, second: Case, n_states: int) -> tuple[Case, Floats]:
    """A parallelotope around two cases, and its edges' directions: the axes, or else principal components."""
    states = slice(n_states)
    box = np.array(
        [np.minimum(first.head[LOW], second.head[LOW]), np.maximum(first.head[HIGH], second.head[HIGH])]
    )
    origin = first.head[CENTRE]
    shapes = [
        np.column_stack([case.generators, np.diag(case.head[RADIUS])])[states] for case in (first, second)
    ]
    offsets = [np.zeros(n_states), (second.head[CENTRE] - origin)[states]]
    scale = np.maximum((box[1] - box[0])[states], 1e-9 * np.abs(origin[states]) + 1e-30)
    cloud = np.column_stack([*shapes, offsets[1]]) / scale[:, None]

    def fitted(turn: Floats) -> tuple[float, Floats, Floats, Floats]:
        inverse = turn.T / scale
        middles = np.array([inverse @ offset for offset in offsets])
        reaches = np.array([np.abs(inverse @ shape).sum(axis=1) for shape in shapes])
        low, high = (middles - reaches).min(axis=0), (middles + reaches).max(axis=0)
        return float(np.log(high - low + 1e-6).sum()), turn, (low + high) / 2, (high - low) / 2

    turns = np.eye(n_states), np.linalg.eigh(cloud @ cloud.T)[1]
    _, turn, middle, half = min(map(fitted, turns), key=lambda fit: fit[0])
    frame, inverse = turn * scale[:, None], turn.T / scale
    # With y a state less the origin, y = frame @ (inverse @ y) + (1 - frame @ inverse) @ y, exactly.
    size = np.max(
        [np.abs(offset) + np.abs(shape).sum(axis=1) for offset, shape in zip(offsets, shapes, strict=True)],
        axis=0,
    )
    missed = np.abs(np.eye(n_states) - frame @ inverse) + 4 * SUMS * np.abs(frame) @ np.abs(inverse)
    centre, radius, generators = origin.copy(), np.zeros(len(origin)), np.zeros((len(origin), n_states))
    centre[states] += frame @ middle
    radius[states], generators[states] = (
        missed @ size * 2 + ROUNDING * np.abs(centre[states]) + TINY,
        frame * half,
    )
    case = Case.of(box, centre, generators, radius, first.cursor)
    case.cursor[ARRIVED] = min(first.cursor[ARRIVED], second.cursor[ARRIVED])
    case.cursor[LEVEL] = max(first.cursor[LEVEL], second.cursor[LEVEL])
    return case, frame
