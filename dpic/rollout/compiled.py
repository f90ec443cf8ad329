"""Compiled episodes for a task that has equations, and the choice between them and Gymnasium's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes
from dpic.rollout.evaluator import Evaluator, GymnasiumEvaluator, Job, subsampled
from dpic.rollout.models import built_in_model
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers
from dpic.spec.environments import Environment
from dpic.spec.rules import place
from dpic.tape.episodes import Played, Simulator

_RECORDED_NUMBERS = 20_000_000


def evaluator_for(task: Task, template: Policy, workers: Workers | None = None) -> Evaluator:
    """The fastest way to play trees in a task, whose heads `template` has as `task.policy_heads`.

    That is compiled episodes for a system file, and for a Gymnasium task that a built-in model matches. A
    return that is reported for the latter must still come from a `GymnasiumEvaluator`.
    """
    if found := ((task.system, task.max_episode_steps) if task.system else built_in_model(task)):
        return CompiledEvaluator(task, template, *found)
    return GymnasiumEvaluator(task, template, workers or Workers())


class CompiledEvaluator:
    """Plays a system's equations, on all cores. `simulator` can also play many numbers for one tree."""

    def __init__(self, task: Task, template: Policy, environment: Environment, steps: int) -> None:
        self.template, self.steps, self._where = template, steps, f"{environment.file.path}, system"
        fitted = task.fitted_to(template)
        inputs = fitted.input_places or range(len(template.inputs))
        actions = fitted.action_places or range(len(template.action_names))
        self.simulator = Simulator(*environment.around(template, inputs, actions))

    def play(self, jobs: Sequence[Job], states: int = 0) -> list[Episodes]:
        if not states:
            return list(map(self._episodes, self.simulator.play_trees(jobs, self.steps)))
        # Recording keeps every step until the samples are drawn, so it goes by batches of a bounded size.
        width = len(self.simulator.system.states) + len(self.template.inputs) + 4
        size = max(_RECORDED_NUMBERS // (self.steps * width), 1)
        return [
            Episodes.joined(
                [self._recorded(tree, seeds[k : k + size], states) for k in range(0, len(seeds), size)]
            )
            for tree, seeds in jobs
        ]

    def play_template(self, seeds: Sequence[int]) -> Episodes:
        """The template's own episodes. It may be an ensemble."""
        return self._episodes(self.simulator.play(seeds, self.steps))

    def _episodes(self, played: Played) -> Episodes:
        if played.faults.any():
            with place(self._where):
                self.simulator.check(played)
        nothing = np.empty(0)
        return Episodes(played.returns, played.lengths, nothing, nothing, played.failed)

    def _recorded(self, tree: DiscreteTree | ContinuousTree, seeds: Sequence[int], states: int) -> Episodes:
        (played,) = self.simulator.play_trees([(tree, seeds)], self.steps, record=True)
        rows = played.observations[played.taken].astype(np.float32)
        return subsampled(replace(self._episodes(played), observations=rows), seeds, states)
