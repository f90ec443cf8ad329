"""Compiled episodes for a task that has equations."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from dpic.base.floats import narrowed
from dpic.expressions.expression import Action
from dpic.expressions.names import action_of
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes, mean_rewards_ahead
from dpic.rollout.evaluator import Job, subsampled
from dpic.rollout.models import built_in_model
from dpic.rollout.task import Task
from dpic.spec.environments import Environment
from dpic.spec.rules import place
from dpic.tape.episodes import Played, Simulator
from dpic.tape.trees import Shape
from dpic.tape.watching import Watched

_RECORDED_NUMBERS = 20_000_000
_DIVERGED = -1e30


def compiled_evaluator(task: Task, template: Policy) -> "CompiledEvaluator | None":
    """For a system file, and for a Gymnasium task that a built-in model matches. It is for searches.

    `template` has the task's `policy_heads`. A return that is reported must come from the task itself.
    """
    if not task.system and (task.vary or (task.fails and task.fails.keys)):
        return None  # a built-in model has neither the keyword arguments nor the `info`
    found = (task.system, task.max_episode_steps) if task.system else built_in_model(task)
    return found and CompiledEvaluator(task, template, *found, forgiving=True)


class CompiledEvaluator:
    """Plays a system's equations, on all cores. `Episodes.failed` follows `task.fails`.

    Equations that give no finite answer are an error. A search tries trees that drive any plant to overflow,
    so if `forgiving`, such an episode only has the worst of returns, unless that was its first step.
    """

    def __init__(
        self, task: Task, template: Policy, environment: Environment, steps: int, forgiving: bool = False
    ) -> None:
        self.environment, self._forgiving = environment, forgiving
        self.template, self.steps, self._where = template, steps, f"{environment.file.path}, system"
        fitted = task.fitted_to(template)
        inputs = fitted.input_places or range(len(template.inputs))
        actions = fitted.action_places or range(len(template.action_names))
        system, policy = environment.around(template, inputs, actions)
        watched = None
        if task.fails:
            watched = Watched(task.fails, environment.system, _taken(task, policy, fitted.action_places))
        self.simulator = Simulator(system, policy, watched=watched)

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

    def play_numbers(self, shape: Shape, numbers: np.ndarray, seeds: np.ndarray) -> Episodes:
        """For each row of numbers in turn, the episodes of its row of seeds."""
        return self._episodes(self.simulator.play_seeds(shape.candidates(numbers), seeds, self.steps))

    def shortened(self, share: float) -> "CompiledEvaluator":
        other = copy(self)
        other.steps = math.ceil(share * self.steps)
        return other

    def computing(self, body: DiscreteTree | ContinuousTree) -> "CompiledEvaluator":
        """The same, but quick for any tree that reads only features of this body."""
        other = copy(self)
        other.simulator = self.simulator.around(body)
        return other

    def play_template(self, seeds: Sequence[int]) -> Episodes:
        """The template's own episodes. It may be an ensemble."""
        return self._episodes(self.simulator.play(seeds, self.steps))

    def _episodes(self, played: Played) -> Episodes:
        returns = played.returns
        if played.faults.any():
            with place(self._where):
                self.simulator.check(played[played.lengths <= 1] if self._forgiving else played)
            returns = np.where(played.faults, _DIVERGED, returns)
        nothing = np.empty(0)
        return Episodes(
            returns.clip(min=_DIVERGED) if self._forgiving else returns,
            played.lengths,
            nothing,
            nothing,
            played.failed,
        )

    def _recorded(self, tree: DiscreteTree | ContinuousTree, seeds: Sequence[int], states: int) -> Episodes:
        (played,) = self.simulator.play_trees([(tree, seeds)], self.steps, record=True)
        rows = narrowed(played.observations[played.taken], "float32").astype(np.float32)
        ahead = [
            mean_rewards_ahead(rewards[:length].tolist(), ended)
            for rewards, length, ended in zip(played.rewards, played.lengths, played.ended, strict=True)
        ]
        recorded = replace(self._episodes(played), observations=rows, rewards_ahead=np.concatenate(ahead))
        return subsampled(recorded, seeds, states)


def _taken(task: Task, policy: Policy, places: Sequence[int] | None) -> list[Action]:
    """Each of the environment's actions, as a failure's condition reads it from the policy's decision."""
    actions = list(map(Action, places or range(len(policy.outputs))))
    for offered, head in zip(task.policy_heads, policy.heads, strict=True):
        numbers = dict(zip(offered.values, action_of(0, offered).values or (), strict=True))
        actions.append(Action(0, tuple(numbers[value] for value in head.values)))
    return actions
