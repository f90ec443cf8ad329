"""A first tree, and changes of structure that pay: a leaf more, or a leaf less."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from dpic.learn.fit import draft
from dpic.learn.fit.goals import Body, Costs, Goal, Targets
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.mutations import Mutator
from dpic.learn.synthesis.numbers import evolve, simplified
from dpic.learn.synthesis.objective import Objective
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy


def blank(template: Policy) -> Body:
    """One leaf: the first action, or the middle of each output's range."""
    if isinstance(template.body, ContinuousTree):
        return replace(template.body, constant=_ranges(template).mean(axis=0)[None].astype(np.float32))
    assert isinstance(template.body, Body)
    return template.body


def first_tree(objective: Objective, imitations: Sequence[Body]) -> Body:
    """The best of several short searches: from a teacher's trees, and from a blank one.

    Some begin on short episodes, in which an unstable plant has not yet run away. Every other one begins on
    the return alone, which may show a way where the claims show none.
    """
    evaluator, settings = objective.evaluator, objective.evaluator.settings
    template, generations = evaluator.inner.template, settings.short_generations
    empty = blank(template)
    found = [evolve(tree, objective, generations, settings.fine_sigma) for tree in imitations]
    size = max(len(template.outputs) * (len(template.inputs) + 1), settings.ample_numbers // 4)
    for number, horizons in zip(range(settings.most_starts), cycle(settings.first_horizons), strict=False):
        tree, aim = empty, objective if number % 2 else replace(objective, margins=None)
        for stage in (*map(aim.shortened, horizons), objective):
            if tree is not empty:  # what paid on shorter episodes may do harm on these
                judge = stage if aim.margins else replace(stage, margins=None)
                tree = judge.best([simplified(tree, judge), empty])
            tree = evolve(
                tree, stage, generations, settings.wide_sigma if tree is empty else settings.fine_sigma
            )
        found += tree, empty
        found, spent = [objective.best(found)], evaluator.spent / evaluator.plan.steps
        is_ample = (number > 0 and spent > settings.first_shares[0]) or (
            number + 1
        ) * size >= settings.ample_numbers
        if spent > settings.first_shares[1] or (is_ample and objective.full(found)[0].is_safe):
            break
    return found[0]


def with_one_output(objective: Objective) -> tuple[Body, Objective] | None:
    """A leaf that keeps the claims by one of several outputs, if any does, and the objective to stay so."""
    evaluator, settings = objective.evaluator, objective.evaluator.settings
    template = evaluator.inner.template
    for output in range(len(template.outputs)) if len(template.outputs) > 1 else ():
        alone = replace(objective, wanted=0.0, only=output)
        tree = evolve(blank(template), alone, settings.short_generations, settings.wide_sigma)
        if alone.full([tree])[0].is_safe:
            return tree, alone
    return None


def grown(tree: Body, objective: Objective, others: Sequence[Body]) -> Body:
    """The best of some trees that differ by a split or a leaf, and of `others`, each of them tuned."""
    evaluator, settings = objective.evaluator, objective.evaluator.settings
    mutator = _mutator(tree, objective)
    count = min(evaluator.episodes_in(evaluator.left / len(objective.seeds), least=8), settings.proposals)
    rivals = mutator.mutants(count) or [tree]
    scores = objective.quick([tree, *rivals])
    # A mutant that plays just as the tree does would crowd out those that differ.
    order = sorted(range(len(rivals)), key=lambda k: (scores[k + 1] == scores[0], scores[k + 1]))
    rivals = [rivals[place] for place in order[: 1 + count // 12]]
    rivals.sort(key=dict(zip(rivals, objective.full(rivals), strict=True)).__getitem__)
    if evaluator.plan.linear_leaves:
        rivals = [rivals[0], *filter(None, (mutator.apply(mutator.divide(), merge=False) for _ in range(2)))]
    generations = settings.short_generations if evaluator.plan.has_weights else settings.generations_a_check
    tuned = [evolve(rival, objective, generations, settings.fine_sigma) for rival in [*rivals[:3], *others]]
    return objective.best(tuned)


def pruned(tree: Body, objective: Objective, slack: float) -> Body:
    """Without the splits whose loss costs less than a share `slack` of the return, in all."""
    [score] = objective.full([tree])
    while tree.tree.n_splits:
        mutator = _mutator(tree, objective)
        cuts = [{node: child} for node in draft.nodes(mutator.root) for child in node.children]
        smaller = list(filter(None, map(mutator.apply, cuts)))
        scores = objective.quick(smaller)
        smaller = [smaller[k] for k in sorted(range(len(smaller)), key=scores.__getitem__)[:3]]
        if score.leads(objective.full([best := objective.best(smaller)])[0], slack):
            break
        tree = best
    return tree


def with_shares(tree: Body, objective: Objective) -> Body:
    """The same function, with each leaf's share taken from the tree's own states."""
    leaves = [tree.tree.leaf(row) for row in objective.states(tree).tolist()]
    shares = np.bincount(leaves, minlength=tree.tree.n_leaves) / max(len(leaves), 1)
    return replace(tree, tree=replace(tree.tree, share=shares))


def _mutator(tree: Body, objective: Objective) -> Mutator:
    """With no teacher's costs to guide it: all actions cost the same, and new constants are random."""
    evaluator, obs = objective.evaluator, objective.states(tree)
    plan, template = evaluator.plan, evaluator.inner.template
    goal: Goal
    if heads := tuple(map(len, template.heads)):
        goal = Costs(np.zeros((len(obs), sum(heads))), heads)
    else:
        low, high = _ranges(template)
        goal = Targets(evaluator.rng.uniform(low, high, (len(obs), len(low))), low, high)
    unguided = replace(plan, settings=replace(plan.settings, guided_share=0.0))
    return Mutator(tree, Dataset(obs, goal), unguided, evaluator.rng)


def _ranges(template: Policy) -> np.ndarray:
    """A row of low and a row of high bounds. An output without bounds is tried near 0."""
    bounds = np.array([(output.low, output.high) for output in template.outputs]).T
    near = np.clip(0.0, *bounds) + np.array([[-1.0], [1.0]])
    return np.where(np.abs(bounds) < 1e30, bounds, near)
