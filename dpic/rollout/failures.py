"""What counts as a failure in a task: `watching` sets it, and `Episodes.failed` then tells it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from dpic.base.errors import DpicError, suggestion
from dpic.base.floats import Precision
from dpic.base.matching import listed
from dpic.base.signature import Head, Inputs
from dpic.expressions.expression import FALSE
from dpic.expressions.names import Meaning, Names
from dpic.policy.policy import Policy
from dpic.rollout import spaces
from dpic.rollout.task import Task
from dpic.spec.failures import Failure, parse_failure, spelled
from dpic.spec.rules import place

_NO_SUCCESS = "(terminated or truncated) and not info.is_success"


def watching(
    task: Task, condition: str, policy: Policy | None = None, constants: Mapping[str, Meaning] | None = None
) -> Task:
    """The task in which an episode fails if `condition` holds after any step, whichever policy plays.

    The condition may use the environment's names and those of `policy`, whose order `x[i]` follows.
    """
    names, inputs, actions = _names(task, policy, constants)
    failure = parse_failure(
        condition, names, inputs, actions, task.system.system.states if task.system else ()
    )
    for reading in failure.readings:
        if reading.kind == "input" and reading.place >= task.n_observed:
            raise DpicError("a condition cannot read an action mask that is not part of the observation")
        if task.system and reading.key and (reading.key != ("failed",) or reading.kind == "text"):
            raise DpicError(
                f"a system's info has only info.failed, true or false, and no {spelled(reading.key)}"
            )
    return replace(task, fails=failure)


def judging(
    task: Task, fails: str | None, policy: Policy | None, constants: Mapping[str, Meaning] | None = None
) -> Task:
    """`watching` for the condition of `--fails`, or else a system's `fails` or an end without success.

    Whether an environment reports success shows only in its episodes: see `settled`.
    """
    if fails is not None:
        with place("--fails"):
            return watching(
                task, fails, policy, constants or (task.system.file.constants if task.system else None)
            )
    if task.system and task.system.system.fails == FALSE:
        return task
    bare = Names(Inputs.numbered(1))  # the environment's own names could hide those of the condition
    if task.system:
        own = replace(parse_failure("info.failed", bare, [0], []), text=task.system.system.texts["fails"])
        return replace(task, fails=own)
    return replace(task, fails=replace(parse_failure(_NO_SUCCESS, bare, [0], []), at_end=True))


def settled(task: Task, found: Collection[str], episodes: int) -> Task:
    """The task from `judging`, with no condition if it turned out to report no success. See `check_keys`."""
    if task.fails and task.fails.at_end and unseen_keys(task, found):
        return replace(task, fails=None)
    check_keys(task, found, episodes)
    return task


def unseen_keys(task: Task, found: Collection[str]) -> list[str]:
    """The keys of `info` that the task's condition reads and that are not among the `Episodes.found`."""
    keys = task.fails.keys if task.fails and not task.system else ()
    return [name for name in map(spelled, keys) if name not in found]


def check_keys(task: Task, found: Collection[str], episodes: int) -> None:
    """Refuse a condition on a key that no step had, since it would count no failure whatever happened."""
    for name in unseen_keys(task, found):
        others = sorted({str(each) for each in found if " == " not in each})
        hint = suggestion(name, others) or (
            f"; it had {listed(others)}" if others else "; its info was empty"
        )
        raise DpicError(f"no step of {episodes:,} episodes of {task.name} had {name}{hint}")


def unseen_texts(failure: Failure, found: Collection[str]) -> list[str]:
    """A line for each key that never had a text that it is compared with, which may be misspelt."""
    lines = []
    for key in failure.keys:
        lead = f"{spelled(key)} == "
        seen = sorted({each.removeprefix(lead) for each in map(str, found) if each.startswith(lead)})
        wanted = [repr(each.text) for each in failure.readings if each.kind == "text" and each.key == key]
        if seen and (never := [text for text in wanted if text not in seen]):
            lines.append(f"{spelled(key)} was never {' or '.join(never)}; it was {listed(seen)}")
    return lines


def _names(
    task: Task, policy: Policy | None, constants: Mapping[str, Meaning] | None
) -> tuple[Names, list[int], list[int]]:
    """The names, with the environment's place for each of their inputs and each of their actions."""
    own = Names(Inputs(task.input_names, _precision(task)), task.policy_heads, task.outputs, constants)
    inputs, actions = list(range(len(task.input_names))), list(range(len(task.action_names)))
    if policy is None:
        return own, inputs, actions
    fitted = task.fitted_to(policy)
    taken = list(fitted.input_places or range(len(policy.inputs)))
    others = [place for place in inputs if place not in set(taken)]
    actions = np.argsort(fitted.action_places or actions).tolist()
    heads = [_with_labels(task.policy_heads[actions[k]], head) for k, head in enumerate(policy.heads)]
    spellings = (*policy.inputs.names, *(task.input_names[place] for place in others))
    names = Names(replace(own.inputs, names=spellings), heads, policy.outputs, constants)
    for kind, places, offered in (
        ("x", taken + others, task.input_names),
        ("action", actions, task.action_names),
    ):
        for meaning, index in zip(names.by_position[kind], places, strict=True):
            names.meanings.setdefault(offered[index], [meaning])
    return names, taken + others, actions


def _with_labels(offered: Head, own: Head) -> Head:
    """All of the environment's choices, under the policy's name and labels where it has some."""
    if not set(own.values) <= set(offered.values):
        return own
    labels = {
        value: label for value, label in zip(own.values, own.labels, strict=True) if label != str(value)
    }
    merged = tuple(labels.get(*pair) for pair in zip(offered.values, offered.labels, strict=True))
    return Head(own.name, offered.values, merged if len(set(merged)) == len(merged) else offered.labels)


def _precision(task: Task) -> Precision:
    space = task.observation_space
    parts = [space] if isinstance(space, spaces.ARRAYS) else spaces.parts(space).values()
    kinds = {part.dtype for part in parts if np.issubdtype(part.dtype, np.floating)}
    return "float32" if kinds == {np.dtype(np.float32)} else "float64"
