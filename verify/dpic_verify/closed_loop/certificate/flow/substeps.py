"""The closed loop on sets of states: what a decision gives, and where the flow leads over a substep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpic.expressions.expression import FALSE
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.flow.forms import Form
from dpic_verify.closed_loop.certificate.flow.terms import Logic, Scope, Truth, action
from dpic_verify.closed_loop.certificate.flow.zonotopes import (
    FEW,
    MANY,
    TINY,
    Array,
    Sets,
    applied,
    middle_and_radius,
    plus,
    times,
)

_TERMS = 12  # of the matrix exponential


class Decision(NamedTuple):
    """`held` has the action, and then the next value of each variable that steps.

    `bearing` names the open tests that were met on the way to those, to `ends` and to the claim's condition.
    """

    logic: Logic
    held: list[Form]
    ends: Truth
    condition: Truth
    fails: Truth
    bearing: list[list[str]]


class Rates(NamedTuple):
    """Forms of the derivatives, with slopes about `centre`. A set `switches` at an open test."""

    low: Array
    high: Array
    value: Array
    slopes: Array
    error: Array
    centre: Array
    switches: Array


class ClosedLoop:
    """A set's variables are the state, the disturbances, the noise and what a decision holds for a period.

    Nothing is known of a state variable that is not `followed`, so no proof can rest on one.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim, followed: Sequence[int]) -> None:
        self.policy, self.system, self.claim, self.followed = policy, system, claim, np.array(followed, int)
        self.moving = np.array([row for row in followed if row in system.flow], int)
        self._stepping = np.array([row for row in followed if row not in system.flow], int)
        n_given = len(system.states) + len(system.disturbances)
        self.size = n_given + len(policy.action_names) + len(self._stepping)
        self._tests: dict[object, int] = {}
        self._pushes = np.arange(len(system.states), n_given - len(system.noisy))
        self._held, self._n_named = np.arange(n_given, self.size), n_given - len(system.noisy)

    def boxes(self, boxes: Array, pieces: Array) -> Sets:
        """The sets for boxes of the followed variables."""
        nothing, shape = np.full((len(boxes), self.size), np.nan), (len(boxes), self.size)
        zeros = np.zeros(shape), np.zeros(shape), np.zeros((*shape, 0))
        sets = Sets(nothing, nothing, *zeros, pieces, np.zeros(len(boxes), bool))
        return sets.assigned(self.followed, boxes[:, 0], boxes[:, 1])

    def disturbed(self, sets: Sets) -> Sets:
        """With each disturbance anywhere in its range, whatever it was before."""
        first = len(self.system.states)
        return sets.assigned(slice(first, first + len(self.system.disturbances)), *self.system.bounds)

    def _scope(self, logic: Logic) -> Scope:
        return Scope("system", logic, logic.variable, self._n_named, self.system.definitions)

    def decide(self, sets: Sets, assumed: Mapping[str, Array]) -> Decision:
        system, logic = self.system, Logic(sets, 0, assumed, self._tests)
        scope, noise = (
            self._scope(logic),
            {index: row for row, index in enumerate(system.noisy, self._n_named)},
        )

        def observe(index: int) -> Form:
            value = scope.value(system.observations[index])
            return logic.add(value, logic.variable(noise[index])) if index in noise else value

        scope.action = action(logic, self.policy, observe)
        held = [*scope.action, *(scope.value(system.step[row]) for row in self._stepping)]
        bearing, truths = [], []
        for term in (system.ends, self.claim.condition, system.fails):
            bearing.append([name for name in logic.open if name])
            truths.append(scope.condition(term))
        return Decision(logic, held, truths[0], truths[1], truths[2], bearing)

    def holding(self, decision: Decision) -> Sets:
        """The sets, with what the decision gives in their last variables."""
        sets, forms = decision.logic.sets, _stacked(decision.logic, decision.held)
        radius = forms.error + applied(np.abs(forms.slopes), sets.radius + MANY * sets.extent)
        centre, radius = np.nan_to_num([forms.value, radius * (1 + MANY) + TINY * forms.slopes.any(axis=2)])
        sets = sets.assigned(
            self._held, forms.low, forms.high, centre, radius, forms.slopes @ sets.generators
        )
        return sets.released(self._held)

    def stepped(self, sets: Sets) -> Sets:
        """At the next decision."""
        rows, nothing = self._held[len(self.policy.action_names) :], np.array(np.nan)
        parts = (part[:, rows] for part in (sets.low, sets.high, sets.centre, sets.radius, sets.generators))
        return sets.assigned(self._stepping, *parts).assigned(self._held, nothing, nothing)

    def swept(self, sets: Sets, seconds: Array, low: Array, high: Array, margin: float = 0) -> Sets:
        """The states within so many seconds, while the derivatives keep to bounds. Time is a generator."""
        rows, (least, most) = self.moving, _travel(seconds, low, high)
        middle, radius = middle_and_radius(least, most)
        centre = sets.centre[:, rows] + middle / 2
        radius = (sets.radius[:, rows] + radius) * (1 + MANY) + FEW * (np.abs(centre) + np.abs(middle)) + TINY
        low = plus(sets.low[:, rows], plus(np.minimum(least, 0), np.array(-margin), -1), -1)
        high = plus(sets.high[:, rows], plus(np.maximum(most, 0), np.array(margin), 1), 1)
        time = np.zeros((*sets.low.shape, 1))
        time[:, rows, 0] = middle / 2
        sets = sets.assigned(rows, low, high, centre, radius, sets.generators[:, rows])
        return sets.extended(time).tightened()

    def rates(self, sets: Sets, seconds: Array, low: Array, high: Array) -> Rates:
        """The derivatives, over a neighbourhood of the states that are swept at rates from `low` to `high`.

        If they lie within those bounds, no solution can be the first to leave: Picard's argument. It asks no
        smoothness of the equations, and lets a disturbance be any measurable function of time.
        """
        return self._derivatives(self.swept(sets, seconds, low, high, TINY), self.moving)

    def _derivatives(self, sets: Sets, rows: Array) -> Rates:
        logic = Logic(sets, 1)
        scope = self._scope(logic)
        scope.action = [logic.variable(row) for row in self._held[: len(self.policy.action_names)]]
        return _stacked(logic, [scope.value(self.system.flow[row]) for row in rows])

    def is_safe(self, sets: Sets, seconds: Array, rates: Rates, step: int) -> Array:
        """Whether each set keeps to the claim all through a substep of the period after `step`."""
        counts = self.claim.always and step >= self.claim.first
        if not counts and self.system.fails == FALSE:
            return np.ones(len(sets), bool)
        scope = self._scope(Logic(self.swept(sets, seconds, rates.low, rates.high), 0))
        breaks = scope.condition(self.claim.condition).may_fail if counts else False
        return np.asarray(~(breaks | scope.condition(self.system.fails).may_hold))

    def advanced(self, sets: Sets, seconds: Array, rates: Rates) -> Sets:
        """At the end of a substep, by conservative linearisation (Althoff, Stursberg and Buss, 2008).

        With M the slopes times the time, the state moves by the sum of M**k / (k + 1)! times its first rate,
        taken at the disturbances' means. What a disturbance has beyond its mean adds at most k / 2 of its
        size to term k. K terms leave M**K / K! times a move that the rates' bounds allow.
        """
        rows, seconds, sizes = self.moving, seconds[:, None], np.abs(rates.slopes)
        offset, (least, most) = sets.centre - rates.centre, _travel(seconds[:, 0], rates.low, rates.high)
        error = rates.error + MANY * (np.abs(rates.value) + applied(sizes, np.abs(offset) + sets.extent))
        pushed = applied(sizes[..., self._pushes], sets.radius[:, self._pushes])
        bounds = np.stack(
            [seconds * error, seconds * pushed, np.maximum(np.abs(least), np.abs(most))], axis=2
        )
        matrix, power = seconds[..., None] * rates.slopes[..., rows], np.eye(len(rows))
        series, missed = np.zeros(matrix.shape), np.zeros(least.shape)
        for term in range(_TERMS):
            series += power / (term + 1)
            missed += (bounds[..., 0] + term / 2 * bounds[..., 1]) / (term + 1)
            power, bounds = matrix @ power / (term + 1), np.abs(matrix) @ bounds / (term + 1) + TINY
        series *= seconds[..., None]

        free = sets.released(self._pushes)
        linear = series @ rates.slopes + np.eye(self.size)[rows]
        centre = sets.centre[:, rows] + applied(series, rates.value + applied(rates.slopes, offset))
        radius = (applied(np.abs(linear), free.radius) + missed + bounds[..., 2]) * (1 + MANY)
        radius += FEW * np.abs(centre) + MANY * sets.extent[:, rows]
        low, high = plus(sets.low[:, rows], least, -1), plus(sets.high[:, rows], most, 1)
        if rates.switches.any():
            floor, ceiling = self._barriers(sets, self.swept(sets, seconds[:, 0], rates.low, rates.high))
            low = np.where(floor & rates.switches[:, None], np.maximum(sets.low[:, rows], low), low)
            high = np.where(ceiling & rates.switches[:, None], np.minimum(sets.high[:, rows], high), high)
        free = free.assigned(rows, low, high, centre, radius, linear @ free.generators)
        return self.disturbed(free).tightened()

    def _barriers(self, sets: Sets, swept: Sets) -> Array:
        """The bounds that hold, low and high, since beyond them the rate points back (Nagumo, 1942)."""
        holds = np.zeros((2, len(sets), len(self.moving)), bool)
        for place, row in enumerate(self.moving):
            low, high, rows = swept.low.copy(), swept.high.copy(), self.moving[place : place + 1]
            low[:, row], high[:, row] = sets.high[:, row], sets.low[:, row]
            holds[0, :, place] = self._derivatives(replace(swept, high=high), rows).low[:, 0] >= 0
            holds[1, :, place] = self._derivatives(replace(swept, low=low), rows).high[:, 0] <= 0
        return holds


def _travel(seconds: Array, low: Array, high: Array) -> tuple[Array, Array]:
    return times(low, seconds[:, None], -1), times(high, seconds[:, None], 1)


def _stacked(logic: Logic, forms: Sequence[Form]) -> Rates:
    sets = logic.sets
    numbers, slopes = (
        np.zeros((4, len(sets), len(forms))),
        np.zeros((len(sets), len(forms), sets.low.shape[1])),
    )
    for place, form in enumerate(map(logic.narrow, forms)):
        numbers[..., place] = form.low, form.high, form.line.value, form.line.error
        slopes[:, place] = form.line.slopes
    switches = np.any([logic.true.may_fail, *(where for where, _ in logic.open.values())], axis=0)
    return Rates(numbers[0], numbers[1], numbers[2], slopes, numbers[3], sets.centre, switches)
