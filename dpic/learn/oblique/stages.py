"""The stages for a tree of wide sums, and the choice between them and those of `learn.search`.

| Stage | Module |
|---|---|
| Rounds of DAgger with a soft tree, and a race among their hard trees | `imitation` |
| Cycles of policy gradient, each of which ends in a match with the best tree so far | `gradient` |
| Half-way, a race among ever shorter sums, with a price on each term | `terms` |
"""

from dataclasses import replace

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.oblique.exploring import stepped_parts
from dpic.learn.oblique.gradient import Ascent
from dpic.learn.oblique.imitation import SoftDagger
from dpic.learn.oblique.model import Model, Units
from dpic.learn.oblique.terms import shortened
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dagger import Dagger
from dpic.learn.search.racing import beats, race
from dpic.learn.search.stages import Stage, default_stages, last_stages
from dpic.learn.teaching import Expert
from dpic.policy.bodies import count_parameters
from dpic.policy.tree import condition_of


def suits(teacher: Expert, evaluator: BudgetedEvaluator) -> bool:
    """Whether a run gets these stages. The others do more with cheap episodes, or with whole numbers."""
    plan, settings, template = evaluator.plan, evaluator.settings, evaluator.inner.template
    fits = plan.linear_leaves if template.outputs else len(template.inputs) <= settings.most_discrete_inputs
    return (
        fits
        and (len(template.outputs) > 1 or (plan.steps >= settings.least_oblique_steps and not plan.limits))
        and (plan.splits == "linear" or plan.chooses_splits)
        and 2 - bool(template.outputs) <= plan.max_leaves <= settings.most_oblique_leaves
        and len(template.inputs) <= settings.most_oblique_inputs
        and not (plan.start and any(map(condition_of, plan.start.tree.sums)))
        and bool(stepped_parts(evaluator.inner))
        and not (template.inputs.whole or teacher.task.mask_source or teacher.sees_more)
    )


def oblique_stages(dagger: Dagger, steps: float, evaluator: BudgetedEvaluator) -> list[Stage]:
    """Imitate, climb, shorten the sums, and climb again."""
    settings, units = evaluator.settings, Units.of(dagger.data.obs, dagger.data.goal)
    if not len(units.inputs):
        return default_stages(dagger, steps, evaluator)
    imitation, climb = SoftDagger(dagger, units), _Climb(units)
    share = min(max(settings.soft_share, settings.soft_steps / steps), 0.5)
    in_rounds = (1 - settings.selection_share) * share
    rounds = int(np.clip(in_rounds * steps / settings.soft_round_steps, *settings.soft_rounds))
    rounds = evaluator.episodes_in(in_rounds * steps, most=rounds)
    half = (1 - share) / 2
    cycles = evaluator.episodes_in(half * steps / settings.climb_episodes, most=settings.climb_cycles)
    climbing = [Stage("following the policy gradient", climb.cycle, half / cycles, optional=True)] * cycles
    # A tree of plain splits or short sums is easier to read, and the run ends if one is good enough.
    plain = settings.plain_rounds * (not len(units.low))
    return [
        *[Stage("imitating the teacher", dagger.round, in_rounds / rounds)] * plain,
        *[Stage("imitating the teacher", imitation.round, in_rounds / rounds)] * rounds,
        Stage("imitating the teacher", dagger.select, share - in_rounds),
        *climbing,
        Stage("shortening the sums", climb.shorten, settings.pruning_share, always=True),
        *climbing,
        Stage("choosing among the trees", climb.choose, settings.pruning_share / 2),
        *last_stages(dagger, evaluator),
    ]


class _Climb:
    """The gradient goes on from its own last tree, even while an earlier one is better."""

    def __init__(self, units: Units) -> None:
        self._units = units
        self._ascent: Ascent | None = None
        self._trees: list[Body] = []

    def cycle(self, tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        settings, begin = evaluator.settings, evaluator.spent
        if self._ascent is None:
            self._ascent = Ascent(Model.of(tree, self._units), self._states(tree, evaluator), evaluator)
            self._ascent.free |= not evaluator.plan.max_terms
        ascent, weights = self._ascent, list[np.ndarray]()
        while ascent.free.size and evaluator.spent - begin < (1 - settings.check_share) * steps:
            ascent.step()
            weights.append(ascent.model.weights)
        if not weights:
            return tree
        # The weights jitter about the path, so the average of the late ones is usually nearer to it.
        new = replace(ascent.model, weights=np.mean(weights[len(weights) // 2 :], axis=0)).body(ascent.rows)
        self._trees.append(new)
        # A match has few episodes, and the later tree is the better bet.
        return tree if beats(tree, new, settings.check_share * steps, evaluator) else new

    def shorten(self, tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        settings, model = evaluator.settings, Model.of(tree, self._units)
        if not model.weights.size or evaluator.episodes_in(steps) < 2 * len(settings.term_losses):
            return tree
        [played] = evaluator.compare([tree], 2, settings.soft_round_steps, raw=True)
        rows = self._units.rows(played.observations)
        if self._ascent:
            rows = np.vstack([rows, self._ascent.rows])
        count = count_parameters(tree)
        rivals = [
            shortened(model, rows, None, loss / count, settings).body(rows) for loss in settings.term_losses
        ]
        rivals = list({count_parameters(each): each for each in (*rivals, tree)}.values())
        price = settings.term_price * abs(played.returns.mean()) / model.weights.size
        best = race(rivals, min(steps, 2 * settings.pruning_share * evaluator.plan.steps), evaluator, price)
        if self._ascent:
            self._ascent.restart(Model.of(best, self._units))
        self._trees = [best]
        return best

    def choose(self, tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        """A race among the last trees, since each match had few episodes."""
        rivals = list(dict.fromkeys([tree, *reversed(self._trees)]))[:4]
        rivals = rivals[: evaluator.episodes_in(steps / 2)]
        return race(rivals, min(steps, evaluator.settings.pruning_share * evaluator.plan.steps), evaluator)

    def _states(self, tree: Body, evaluator: BudgetedEvaluator) -> np.ndarray:
        return self._units.rows(evaluator.compare([tree], 2, evaluator.settings.states)[0].observations)
