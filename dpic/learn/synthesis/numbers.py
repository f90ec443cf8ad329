"""Better numbers for a tree of a given structure, and then fewer and shorter ones."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.parameters import Parameters
from dpic.learn.search.variants import Layout, Variants
from dpic.learn.synthesis.cma import Strategy
from dpic.learn.synthesis.objective import Objective, Score
from dpic.policy.bodies import ContinuousTree

_SHIFTED = 7  # trees that are tried, to set the units
_SHRINKINGS = 3


def evolve(tree: Body, objective: Objective, generations: int, sigma: float) -> Body:
    """The tree with better numbers. A much better tree visits other states, so the search restarts."""
    settings = objective.evaluator.settings
    for _ in range(settings.restarts):
        old, tree = tree, _evolve_once(tree, objective, generations, sigma)
        score, before = objective.full([tree, old])
        if not score.leads(before, settings.restart_gain):
            break
    return tree


def _evolve_once(tree: Body, objective: Objective, generations: int, sigma: float) -> Body:
    """The best tree that CMA-ES finds before it stalls."""
    evaluator, settings = objective.evaluator, objective.evaluator.settings
    if evaluator.left <= 0 or not (parameters := _parameters(tree, objective, [tree])).affines:
        return tree
    if isinstance(tree, ContinuousTree):  # an input that this tree holds still may move under its samples
        is_offset = np.concatenate(
            [
                [each.node < 0 and objective.only in (None, each.output)] + [0] * len(each.inputs)
                for each in parameters.affines
            ]
        )
        shifts = sigma * is_offset * evaluator.rng.standard_normal((_SHIFTED, len(is_offset)))
        parameters = _parameters(tree, objective, [tree, *map(parameters.tree, parameters.start + shifts)])
    if not parameters.affines:
        return tree
    limit = max(objective.saturation, *parameters.saturation(parameters.start[None]))
    layout = Layout(parameters)
    units = _units(layout, objective, sigma)
    if not (free := units > 0).any():
        return tree
    units = units[free]
    strategy = Strategy(np.zeros(len(units)), sigma, settings.population, evaluator.rng)

    def filled(numbers: np.ndarray) -> np.ndarray:
        vectors = np.tile(parameters.start, (len(numbers), 1))
        vectors[:, free] += units * numbers
        return vectors

    [score] = objective.full([tree])
    marked, idle = None, 0
    for generation in range(1, generations + 1):
        samples = filled(strategy.ask())
        scores, excess = (
            objective.quick(Variants(layout, samples)),
            parameters.saturation(samples).clip(min=limit),
        )
        order = sorted(range(len(samples)), key=lambda place: (excess[place], scores[place]))
        strategy.tell(order)
        if is_flat := min(scores) == max(scores):
            strategy.sigma = min(strategy.sigma * 1.5, 10.0)
        is_last = generation == generations or evaluator.left <= 0
        if generation % settings.generations_a_check and not is_last:
            continue
        rivals = list(map(parameters.tree, [*filled(strategy.mean[None]), samples[order[0]]]))
        own, rival = min(zip(objective.full(rivals), rivals, strict=True), key=lambda pair: pair[0])
        if own < score:
            tree, score = rival, own
        # The first samples are mostly worse than the given tree, so progress is that of the samples alone.
        gain = settings.least_gain if own.is_safe and objective.wanted is not None else settings.least_repair
        marked, idle = (own, 0) if not marked or own.leads(marked, gain) else (marked, idle + 1 + is_flat)
        if is_last or idle >= 1 + free.sum() ** 0.5:
            break
    return tree


def _units(layout: Layout, objective: Objective, sigma: float) -> np.ndarray:
    """A factor for each number: less than 1 for outputs whose changes do far more harm than another's."""
    parameters, rng = layout.parameters, objective.evaluator.rng
    owners = np.concatenate(
        [[each.output if each.node < 0 else -1] * len(each.start) for each in parameters.affines]
    )
    units, outputs = parameters.free.astype(float), np.unique(owners[owners >= 0])

    if objective.only is not None:
        return np.asarray(units * ((owners < 0) | (owners == objective.only)))

    def usual_score(output: int) -> Score:
        changes = sigma * units * (owners == output) * rng.standard_normal((_SHIFTED, len(units)))
        return sorted(objective.quick(Variants(layout, parameters.start + changes)))[_SHIFTED // 2]

    scores = {output: usual_score(output) for output in outputs} if len(outputs) > 1 else {}
    for output, score in scores.items():
        for _ in range(_SHRINKINGS):
            if not min(scores.values()).leads(score, 0.5):
                break
            units[owners == output] /= 5
            score = usual_score(output)
    return units


def gentler(tree: Body, objective: Objective) -> Body:
    """With its formulas drawn towards the middle of their ranges, as far as the margins allow."""
    parameters = _parameters(tree, objective, [tree])
    for factor in (0.1, 0.2, 0.35, 0.6) if parameters.affines else ():
        vector = parameters.start.copy()
        for affine, places in zip(parameters.affines, parameters.slices, strict=True):
            if affine.node < 0 and affine.start[1:].any():
                output = parameters.policy.outputs[affine.output]
                vector[places] *= factor
                vector[places.start] += (1 - factor) * (output.low / 2 + output.high / 2) / affine.scale
        if (vector != parameters.start).any() and objective.full([other := parameters.tree(vector)])[
            0
        ].is_safe:
            return other
    return tree


def simplified(tree: Body, objective: Objective) -> Body:
    """Without the weights that gain next to nothing, and with the shortest numbers that do as well."""
    parameters = _parameters(tree, objective, [tree])
    if not parameters.affines:
        return tree
    [score], slack = objective.full([tree]), objective.evaluator.settings.least_gain

    def does_as_well(other: Body) -> bool:
        return not score.leads(objective.full([other])[0], slack)

    vector = parameters.start
    for places, numbers in _removals(parameters):
        trial = vector.copy()
        trial[places] = numbers
        if objective.evaluator.left > 0 and (trial != vector).any() and does_as_well(parameters.tree(trial)):
            vector = trial
    rounded = (parameters.tree(vector, resolution) for resolution in (0.1, 0.01, 1e-3, 1e-4, 0.0))
    return next(filter(does_as_well, rounded), tree)


def _removals(parameters: Parameters) -> Iterator[tuple[slice, np.ndarray]]:
    """New values for parts of the vector: a constant for a formula, then 0 for each weight, least first."""
    start, weights = parameters.start, list[int]()
    for affine, places in zip(parameters.affines, parameters.slices, strict=True):
        own = [places.start + 1 + k for k in np.argsort(np.abs(affine.start[1:]))] * affine.free_weights
        weights += own[:-1] if affine.node >= 0 else own
        if affine.node < 0:
            zeros, output = np.zeros(len(affine.inputs)), parameters.policy.outputs[affine.output]
            yield places, np.append(start[places.start], zeros)
            yield places, np.append((output.low / 2 + output.high / 2) / affine.scale, zeros)
    for place in sorted(weights, key=lambda place: abs(start[place])):
        yield slice(place, place + 1), np.zeros(1)


def _parameters(tree: Body, objective: Objective, players: Sequence[Body]) -> Parameters:
    evaluator = objective.evaluator
    tried = min(evaluator.settings.inputs_evolved, evaluator.plan.max_terms or sys.maxsize)
    plan = replace(evaluator.plan, settings=replace(evaluator.settings, inputs_tried=tried))
    policy = replace(evaluator.inner.template, body=tree)
    return Parameters(policy, objective.states(*players), plan, evaluator.rng)
