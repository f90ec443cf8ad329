"""Shields for piecewise-linear plants of any number of variables: limits on the outputs, from polytopes.

`backward` finds the set, at ever finer tolerances. The largest one that fits the budget of faces becomes
clamps, and is given out only if `engines.barriers` proves the claim under them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Limit
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.barriers import check_shield, usable_outputs
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.pieces import pieces_of
from dpic_verify.closed_loop.shields.parts import yielding
from dpic_verify.closed_loop.shields.polytopes.backward import Demand, Game
from dpic_verify.closed_loop.shields.polytopes.regions import essential, raised
from dpic_verify.closed_loop.shields.problem import NoShield, Problem, Solution
from dpic_verify.closed_loop.wording import values

_TOLERANCES = 0.4 * 0.6 ** np.arange(12)
_BUDGET = 224  # of faces times (variables + 3), which fits in 8 KB on a Cortex-M4
_MOST_FACES = 96  # for a plant that has no shield within the budget
_NEAR = 0.15  # of the box: the part in which volume counts
_SAMPLES = 50_000
_WORTH_A_FACE = 1e-3  # the share of its volume by which each further face must enlarge the set
_FURTHEST = 1e24  # a double that has small numbers added to it stops growing before this
_ROOM = 0.01  # of the set's width, in the bounds on the inputs


def synthesise(problem: Problem) -> Solution | NoShield | None:
    """None unless the outputs are continuous and bounded, the steps piecewise linear, and the state seen."""
    policy, system = problem.policy, problem.system
    pieces = pieces_of(system, problem.claim.condition, usable_outputs(policy)) if policy.outputs else None
    if pieces is None or pieces.estimate is None or np.abs(pieces.ranges).max() > _FURTHEST:
        return None
    noise, sizes = np.zeros(len(system.observations)), np.abs(system.bounds).max(axis=0, initial=0)
    noise[list(system.noisy)] = sizes[len(sizes) - len(system.noisy) :]
    for is_fenced in False, True:
        games, lost = _solved(Game(pieces, pieces.estimate, noise, each, is_fenced) for each in _TOLERANCES)
        for game in _best_first(games):
            clamps = tuple(_clamps(game, policy, problem.claim.name))
            if any(check_shield(Loop(replace(policy, clamps=policy.clamps + clamps), system, problem.claim))):
                return Solution(
                    f"limits that keep the state within {game.n_faces} linear faces", clamps=clamps
                )
        if not any(game.is_open.any() for game in games):
            break
    if games:
        return NoShield(
            "an invariant set was found, but no proof of it" + " under the rules" * bool(policy.shield)
        )
    if lost is None:
        return NoShield(f"no invariant set with at most {_MOST_FACES} faces was found")
    start = values([system.states[variable] for variable in pieces.kept], lost)
    return NoShield(f"no invariant set was found that holds the start {start}")


def _solved(games: Iterable[Game]) -> tuple[list[Game], Floats | None]:
    """Those of ever finer games that are solved, and the last start that another lost."""
    solved, lost = list[Game](), None
    for game in games:
        if game.solve(_BUDGET // (game.pieces.n_states + 3) if solved else _MOST_FACES):
            solved.append(game)
        elif game.lost is None:  # a finer one would need more faces still
            break
        else:
            lost = game.lost
    return solved, lost


def _best_first(games: Sequence[Game]) -> list[Game]:
    """By the volume of their sets, less a price for each face."""
    if not games:
        return []
    ends = np.vstack([game.hull for game in games]).clip(*_NEAR * games[0].pieces.far)
    points = np.random.default_rng(0).uniform(ends.min(axis=0), ends.max(axis=0), (_SAMPLES, ends.shape[1]))
    return sorted(
        games, key=lambda game: game.region.holds(points).mean() * (_WORTH_A_FACE * game.n_faces - 1)
    )


def _clamps(game: Game, policy: Policy, name: str) -> Iterator[Clamp]:
    """The limits, and then a clamp that bounds nothing: its condition tells the verifier what they avoid."""
    taken = {*policy.inputs.names, *policy.action_names, *(feature.name for feature in policy.features)}
    names = (own for own in map("limit_{}".format, itertools.count(1)) if own not in taken)
    groups: dict[tuple[ex.Condition, int, int], list[ex.Value]] = {}
    for demand in _essential_demands(game):
        low, high = game.pieces.ranges[:, demand.output]
        rows = raised(demand.limits, game.slack(demand.limits)) * (-demand.sign * (high - low) / 2)
        sides = [_linear(row, np.float32) for row in _on_inputs(game, raised(rows, (low + high) / 2))]
        when = _inside(_on_inputs(game, raised(demand.tests, game.slack(demand.tests))))
        limit = ex.Feature(next(names), _joined(ex.Max if demand.sign > 0 else ex.Min, sides))
        groups.setdefault((when, demand.output, demand.sign), []).append(limit)
    ruled = {clamp.output for clamp in policy.clamps}
    for (when, index, sign), limits in groups.items():
        value = _joined(ex.Min if sign > 0 else ex.Max, limits)
        end, output = game.pieces.ranges[int(sign < 0), index], policy.outputs[index]
        if output.low < end < output.high:  # the system or a rule clips it, so a limit saturates there
            value = (ex.Max if sign > 0 else ex.Min)((value, ex.Number(end)))
        if index in ruled:  # outside the set limits may cross, and that would lift the rules too
            value = yielding(policy, index, value, sign > 0)
        yield (clamp := Clamp(name, when, index, **{"high" if sign > 0 else "low": Limit(value)}))
        policy = replace(policy, clamps=(*policy.clamps, clamp))
    cubes = (_inside(_on_inputs(game, cut.cube)) for cut in game.cuts)
    yield Clamp(name, ex.AnyOf((*_beyond_hull(game), *cubes)), 0)


def _essential_demands(game: Game) -> list[Demand]:
    """Those that the others do not imply within the set."""
    demands, n, m = (
        [each for cut in game.cuts for each in cut.demands if each.sign],
        game.pieces.n_states,
        game.pieces.n_outputs,
    )
    box = np.hstack([game.box, np.outer([-1.0, 1.0], np.ones(m))])

    def padded(cube: Floats) -> Floats:
        return np.pad(cube, [(0, 0), (0, m)])

    forbidden = [
        np.vstack(
            [padded(each.limits) + each.sign * np.eye(1 + n + m)[1 + n + each.output], padded(each.tests)]
        )
        for each in demands
    ]
    return [demands[place] for place in essential(box, forbidden, [padded(cut.cube) for cut in game.cuts])]


def _beyond_hull(game: Game) -> Iterator[ex.Condition]:
    """Bounds on the inputs, with some room, from which the verifier takes the size of rounding errors."""
    hull = game.hull + _ROOM * np.outer([-1, 1], np.ptp(game.hull, axis=0) + _ROOM * np.abs(game.hull[1]))
    hull = np.where(game.is_open, np.copysign(_FURTHEST, hull), hull)
    for index in np.flatnonzero(game.estimate[:, 1:].any(axis=0)).tolist():
        row = game.pieces.observed[index]
        low, high = row[0] + np.sort(row[1:] * hull, axis=0).sum(axis=1)
        value = ex.Sum((1,), (ex.Input(index),))  # in rule text, a bare input would round the bound
        yield ex.Compare("<", value, ex.Number(float(f"{low:.6g}")))
        yield ex.Compare("<", ex.Number(float(f"{high:.6g}")), value)


def _on_inputs(game: Game, rows: Floats) -> Floats:
    return raised(rows[:, 1:] @ game.estimate, rows[:, 0])


def _inside(cube: Floats) -> ex.Condition:
    tests = tuple(
        ex.Compare("<", _linear(np.append(0, -row[1:]), np.float64), ex.Number(row[0])) for row in cube
    )
    return tests[0] if len(tests) == 1 else ex.AllOf(tests)


def _linear(row: Floats, precision: type[np.floating]) -> ex.Value:
    terms: list[tuple[float, ex.Value]]
    terms = [(float(precision(weight)), ex.Input(index)) for index, weight in enumerate(row[1:]) if weight]
    if row[0] or not terms:
        terms.append((1.0, ex.Number(float(precision(row[0])))))
    return ex.Sum(*zip(*terms, strict=True))


def _joined(kind: type[ex.Min | ex.Max], parts: Sequence[ex.Value]) -> ex.Value:
    return parts[0] if len(parts) == 1 else kind(tuple(parts))
