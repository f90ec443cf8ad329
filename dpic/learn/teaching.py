"""A teacher at work in an environment: playing episodes, and saying what actions cost."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dpic.base.errors import DpicError
from dpic.learn.fit import costs
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.task import Task
from dpic.teachers.loading import load_teacher
from dpic.teachers.names import Columns
from dpic.teachers.options import TeacherOptions
from dpic.teachers.teacher import Teacher


@dataclass(frozen=True, eq=False)
class Expert:
    """Imitation learning's expert: a teacher that is fitted to a task. It obeys the task's action masks."""

    teacher: Teacher
    task: Task
    sees_more: bool = False  # whether it takes the environment's `teacher_observation()`

    @classmethod
    def for_task(
        cls, source: Any, task: Task, options: TeacherOptions | None = None, own_names: Sequence[str] = ()
    ) -> "Expert":
        """Load a teacher for the first of the task's views that it fits, or say why it fits none.

        `own_names` are those that the task's inputs had before a user renamed them.
        """
        columns = Columns(task.input_names, task.name, tuple(own_names))
        views: list[tuple[Any, bool]] = [(task.observation_space, False)]
        if task.teacher_shape is not None:
            views.insert(0, (Box(-np.inf, np.inf, task.teacher_shape), True))
        if task.mask_source:  # a tree that has learnt with masks takes them as inputs
            views.append((Box(-np.inf, np.inf, (len(task.input_names),)), False))
        faults = []
        for space, sees_more in views:
            try:
                load = partial(
                    load_teacher,
                    source,
                    observation_space=space,
                    action_space=task.action_space,
                    separate_observation=sees_more or bool(task.system),  # equations give no pixels
                    named_actions=task.heads or task.outputs,
                    columns=columns.first(task.n_observed if space is task.observation_space else None),
                )
                teacher = _loaded(load, options or TeacherOptions(), task)
                return cls(teacher, _with_values_of(teacher, task), sees_more)
            except DpicError as fault:
                faults.append(fault)
        raise faults[0]

    @cached_property
    def heads(self) -> tuple[int, ...]:
        return tuple(map(len, self.task.heads))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array([(output.low, output.high) for output in self.task.outputs], np.float32).T
        return low, high

    def act(self, row: np.ndarray) -> Any:
        """The action for the observation that the task's environment has just given."""
        rows = seen = row[None]
        if self.sees_more:
            seen = np.ravel(self.task.teacher_observation())[None]
        action = self._actions(rows, seen)[0]
        return action[0] if len(self.heads) == 1 else action

    def play(self, seeds: Iterable[int], *, record: bool = False) -> Episodes:
        return play(self.task, self.act, seeds, record=record)

    def scores(self, episodes: Episodes) -> np.ndarray:
        """Q-values or logits for each recorded step, with minus infinity for a masked action."""
        return self._scores(episodes.observations, self._seen(episodes))

    def actions(self, episodes: Episodes) -> np.ndarray:
        """For each recorded step, the value of each head or output."""
        return self._actions(episodes.observations, self._seen(episodes))

    def curvature(self, episodes: Episodes, actions: np.ndarray) -> np.ndarray:
        """What a squared error in each action costs: by the critic, else by the teacher's noise."""
        rows = self._seen(episodes)[:, : self.teacher.n_inputs]
        with np.errstate(over="ignore"):  # the span of an unbounded action is infinite
            return costs.teacher_curvature(self.teacher, rows, actions, *self.bounds)

    def _seen(self, episodes: Episodes) -> np.ndarray:
        return episodes.teacher_observations if self.sees_more else episodes.observations

    def _scores(self, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        seen = seen[:, : self.teacher.n_inputs]
        if self.teacher.has_scores:
            scores = self.teacher.scores(seen)
        else:
            scores = -costs.cloning_costs(self.teacher.act(seen), self.heads)
        if self.task.masks is None:
            return scores
        return costs.masked(scores, rows[:, self.task.masks] > 0, self.heads)

    def _actions(self, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        if self.task.masks is not None:
            return np.asarray(self.teacher.best(self._scores(rows, seen)) + self._first_values)
        actions = self.teacher.act(seen[:, : self.teacher.n_inputs])
        return actions.clip(*self.bounds) if self.task.outputs else actions + self._first_values

    @cached_property
    def _first_values(self) -> np.ndarray:
        return np.array([head.values[0] for head in self.task.heads])


def _loaded(load: Callable[[TeacherOptions], Teacher], options: TeacherOptions, task: Task) -> Teacher:
    """A system file's controller gives actions in the file's units, unless it or the user says otherwise."""
    try:
        return load(options)
    except DpicError as doubt:
        if options.outputs or not (task.system and task.outputs):
            raise
        try:
            teacher = load(replace(options, outputs="continuous"))
        except DpicError:
            raise doubt from None
    options.notify(
        f"{teacher.name} is taken to give actions in the units of {task.name}; "
        "if its outputs are meant to go through tanh, pass --teacher-outputs tanh"
    )
    return teacher


def _with_values_of(teacher: Teacher, task: Task) -> Task:
    """The task, with the actions that the teacher was trained with if its space has others."""
    if not teacher.own_heads:
        return task
    heads = []
    for head, own in zip(task.heads, teacher.own_heads, strict=True):
        labels = dict(zip(head.values, head.labels, strict=True))
        heads.append(
            replace(head, values=own.values, labels=tuple(labels.get(v, str(v)) for v in own.values))
        )
    return replace(task, heads=tuple(heads))
