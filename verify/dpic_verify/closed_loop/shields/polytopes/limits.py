"""Shields for piecewise-linear plants of any number of variables: limits on the outputs, from polytopes.

`backward` finds the set, at ever finer tolerances. The largest one that fits the budget of faces becomes
clamps, and is given out only if `engines.barriers` proves the claim under them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Limit
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.barriers import check_shield
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.pieces import pieces_of
from dpic_verify.closed_loop.shields.polytopes.backward import Demand, Game, raised
from dpic_verify.closed_loop.shields.problem import NoShield, Problem, Solution
from dpic_verify.closed_loop.shields.polytopes.regions import essential

_TOLERANCES = 0.4 * 0.6 ** np.arange(12)
_BUDGETS = 32, 128  # of faces. The first fits in 8 KB on a Cortex-M4; the second is for plants that need more
_SAMPLES = 50_000
_WORTH_A_FACE = 1e-3  # the share of its volume by which each further face must enlarge the set
_ROOM = 0.01  # of the set's width, in the bounds on the inputs


def synthesise(problem: Problem) -> Solution | NoShield:
    policy, system = problem.policy, problem.system
    if not policy.outputs:
        return NoShield("polytopes need continuous outputs")
    if (pieces := pieces_of(system, problem.claim.condition, policy.outputs)) is None:
        return NoShield("polytopes need steps and a claim that are piecewise linear")
    if (estimate := pieces.estimate) is None:
        return NoShield("polytopes need inputs from which the state follows linearly")
    noise = np.zeros(len(system.observations))
    noise[list(system.noisy)] = np.abs(system.bounds).max(axis=0)[len(system.disturbances) - len(system.noisy) :]
    for budget in _BUDGETS:
        games = (Game(pieces, estimate, noise, tolerance) for tolerance in _TOLERANCES)
        for game in _best_first(list(_solved(games, budget))):
            clamps = tuple(_clamps(game, policy, problem.claim.name))
            loop = Loop(replace(policy, clamps=policy.clamps + clamps), system, problem.claim)
            if any(check_shield(loop)):
                return Solution(f"an invariant set with {game.n_faces} faces", clamps=clamps)
    return NoShield(f"no invariant set with at most {_BUDGETS[-1]} faces was found that holds all the starts")


def _solved(games: Iterator[Game], budget: int) -> Iterator[Game]:
    for game in games:
        if game.solve(budget):
            yield game
        elif game.n_faces > budget:
            return


def _best_first(games: Sequence[Game]) -> list[Game]:
    """By the volume of their sets, less a price for each face."""
    if not games:
        return []
    ends = np.vstack([game.hull for game in games])
    points = np.random.default_rng(0).uniform(ends.min(axis=0), ends.max(axis=0), (_SAMPLES, ends.shape[1]))
    return sorted(games, key=lambda game: game.region.holds(points).mean() * (_WORTH_A_FACE * game.n_faces - 1))


def _clamps(game: Game, policy: Policy, name: str) -> Iterator[Clamp]:
    """The limits, and then a clamp that bounds nothing: its condition tells the verifier what they avoid."""
    taken = {*policy.inputs.names, *policy.action_names, *(feature.name for feature in policy.features)}
    names = (name for number in range(1, 1 << 30) if (name := f"limit_{number}") not in taken)
    groups: dict[tuple[ex.Condition, int, int], list[ex.Value]] = {}
    for demand in _essential_demands(game):
        low, high = game.pieces.ranges[:, demand.output]
        rows = raised(demand.limits, game.slack(demand.limits)) * (-demand.sign * (high - low) / 2)
        sides = [_linear(row, np.float32) for row in _on_inputs(game, raised(rows, (low + high) / 2))]
        when = _inside(_on_inputs(game, raised(demand.tests, game.slack(demand.tests))))
        limit = ex.Feature(next(names), _joined(ex.Max if demand.sign > 0 else ex.Min, sides))
        groups.setdefault((when, demand.output, demand.sign), []).append(limit)
    for (when, index, sign), limits in groups.items():
        value = _joined(ex.Min if sign > 0 else ex.Max, limits)
        end, output = game.pieces.ranges[int(sign < 0), index], policy.outputs[index]
        if output.low < end < output.high:  # the system clips the output, so a limit must saturate there too
            value = (ex.Max if sign > 0 else ex.Min)((value, ex.Number(end)))
        yield Clamp(name, when, index, **{"high" if sign > 0 else "low": Limit(value)})
    cubes = (_inside(_on_inputs(game, cut.cube)) for cut in game.cuts)
    yield Clamp(name, ex.AnyOf((*_beyond_hull(game), *cubes)), 0)


def _essential_demands(game: Game) -> list[Demand]:
    """Those that the others do not imply within the set."""
    demands, n, m = [each for cut in game.cuts for each in cut.demands if each.sign], game.pieces.n_states, game.pieces.n_outputs
    box = np.hstack([game.box, np.outer([-1.0, 1.0], np.ones(m))])

    def padded(cube: Floats) -> Floats:
        return np.pad(cube, [(0, 0), (0, m)])

    forbidden = [
        np.vstack([padded(each.limits) + each.sign * np.eye(1 + n + m)[1 + n + each.output], padded(each.tests)])
        for each in demands
    ]
    return [demands[place] for place in essential(box, forbidden, [padded(cut.cube) for cut in game.cuts])]


def _beyond_hull(game: Game) -> Iterator[ex.Condition]:
    """Bounds on the inputs, with some room, from which the verifier takes the size of rounding errors."""
    for index in np.flatnonzero(game.estimate[:, 1:].any(axis=0)).tolist():
        row = game.pieces.observed[index]
        low, high = row[0] + np.sort(row[1:] * game.hull, axis=0).sum(axis=1)
        room = _ROOM * (high - low or abs(high) or 1.0)
        yield ex.Compare("<", ex.Input(index), ex.Number(float(f"{low - room:.6g}")))
        yield ex.Compare("<", ex.Number(float(f"{high + room:.6g}")), ex.Input(index))


def _on_inputs(game: Game, rows: Floats) -> Floats:
    return raised(rows[:, 1:] @ game.estimate, rows[:, 0])


def _inside(cube: Floats) -> ex.Condition:
    tests = tuple(ex.Compare("<", _linear(np.append(0, -row[1:]), np.float64), ex.Number(row[0])) for row in cube)
    return tests[0] if len(tests) == 1 else ex.AllOf(tests)


def _linear(row: Floats, precision: type[np.floating]) -> ex.Value:
    terms: list[tuple[float, ex.Value]]
    terms = [(float(precision(weight)), ex.Input(index)) for index, weight in enumerate(row[1:]) if weight]
    if row[0] or not terms:
        terms.append((1.0, ex.Number(float(precision(row[0])))))
    return ex.Sum(*zip(*terms, strict=True))


def _joined(kind: type[ex.Min | ex.Max], parts: Sequence[ex.Value]) -> ex.Value:
    return parts[0] if len(parts) == 1 else kind(tuple(parts))
