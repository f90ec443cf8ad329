"""An environment as a value: how to make it in any process, and what a policy sees and does there."""

import os
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

import gymnasium
import numpy as np

from dpic.base import naming
from dpic.base.action_matching import check_labels, match_actions
from dpic.base.errors import DpicError
from dpic.base.matching import check_renaming
from dpic.base.signature import ActionValue, Head, Output, Whole
from dpic.policy.policy import Policy
from dpic.rollout import spaces, wrappers
from dpic.rollout.known_names import known_names
from dpic.rollout.making import first_instance, is_system, made
from dpic.rollout.stopping import describe
from dpic.spec.rules import RuleFile

if TYPE_CHECKING:
    from dpic.spec.environments import Environment
    from dpic.spec.failures import Failure

DEFAULT_EPISODE_STEPS = 10_000
"""Where an episode is cut if the environment states no limit. A poor tree may never end one."""

MASK = "action_mask"

_this_thread = threading.local()


@dataclass(frozen=True, kw_only=True)
class Task:
    """`masks` are the inputs that allow each action. `mask_source` adds them if the observation has none."""

    name: str
    make: Callable[..., gymnasium.Env]
    kwargs: Mapping[str, Any]
    max_episode_steps: int
    states_limit: bool
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    input_names: tuple[str, ...]
    heads: tuple[Head, ...]
    outputs: tuple[Output, ...]
    masks: slice | None = None
    mask_source: Callable[[gymnasium.Env, dict[str, Any]], Any] | None = None
    teacher_shape: tuple[int, ...] | None = None  # of `teacher_observation()`, where there is one
    input_places: tuple[int, ...] | None = None  # set by `fitted_to`: each policy input's place in a row
    action_places: tuple[int, ...] | None = None  # and each head's or output's place in the policy's action
    allows_nan: bool = False  # a policy has an action for a dead sensor; teachers and learning do not
    system: "Environment | None" = None  # where the environment is a system file
    action_indices: Mapping[ActionValue, int] | None = (
        None  # set by `fitted_to`, from `policy_heads` to `heads`
    )
    fails: "Failure | None" = None  # set by `failures.watching`: what `Episodes.failed` then tells
    vary: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # set by `varying`
    borrowed: bool = False  # the caller's own instance: never copied, never closed
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def env(self) -> gymnasium.Env:
        """This thread's one instance, which lives from job to job since making one can be slow."""
        if getattr(_this_thread, "key", None) != self.key:
            _keep(self, self.make())
        return cast("gymnasium.Env", _this_thread.env)

    def varying(self, ranges: Mapping[str, tuple[float, float]]) -> "Task":
        """The task in which each episode draws these keyword arguments of the environment uniformly."""
        if not ranges:
            return self
        if self.system:
            raise DpicError("a system has no keyword arguments; give the range under start or disturbance")
        if self.borrowed:
            raise DpicError("an environment that is already made cannot vary; pass its id or a function")
        if fixed := [name for name in ranges if name in self.kwargs]:
            raise DpicError(f"--env-kwargs sets {fixed[0]!r} too; leave it out there")
        return replace(self, vary=ranges, key=uuid.uuid4().hex)

    def drawn(self, seed: int) -> dict[str, float]:
        """The varied keyword arguments of a seed's episode, independent of all that the seed draws in it."""
        shares = np.random.default_rng([1, 1, seed]).random(len(self.vary)).tolist()
        return {
            name: low + (high - low) * share
            for (name, (low, high)), share in zip(sorted(self.vary.items()), shares, strict=True)
        }

    def env_for(self, seed: int) -> gymnasium.Env:
        """`env`, made anew for this seed's episode if the task varies."""
        if self.vary:
            _keep(self, made(self.name, partial(self.make, **self.drawn(seed))))
        return self.env

    @property
    def n_observed(self) -> int:
        """How many inputs come from the observation itself."""
        return self.masks.start if self.masks and self.mask_source else len(self.input_names)

    @property
    def whole(self) -> tuple[Whole | None, ...]:
        """For each of `input_names`, its range if the observation's space says that it is whole."""
        observed = spaces.whole_numbers(self.observation_space)
        return (*observed, *[None] * (len(self.input_names) - len(observed)))

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(head.name for head in self.heads) + tuple(output.name for output in self.outputs)

    @property
    def policy_heads(self) -> tuple[Head, ...]:
        """The heads of a policy for this task. They differ from `heads`, which teachers and `step` go by,
        where a system's actions are not 0, 1, 2...: its environment takes their indices.
        """
        if self.system and self.heads:
            return (replace(self.heads[0], values=self.system.blank.heads[0].values),)
        return self.heads

    def teacher_observation(self) -> Any:
        """What the teacher sees now, by the outermost layer of the environment that has such a method."""
        return self.env.get_wrapper_attr("teacher_observation")()

    def close(self) -> None:
        if getattr(_this_thread, "key", None) == self.key:
            _release()

    def named(self, inputs: Sequence[str] | None, actions: naming.ActionNames | None) -> "Task":
        """The task with other names for its inputs or actions. Inputs added for masks keep theirs."""
        task = self
        if inputs is not None:
            own = self.n_observed
            task = replace(task, input_names=(*naming.expanded(inputs, own), *self.input_names[own:]))
        if actions is not None and self.heads:
            task = replace(task, heads=naming.named_heads(self.heads, actions))
        elif actions is not None:
            task = replace(task, outputs=naming.named_outputs(self.outputs, actions))
        return task

    def renamed(self, inputs: Sequence[str] | None, actions: naming.ActionNames | None) -> "Task":
        """`named`, for a user's names, which may not move any of the environment's own."""
        task = self.named(inputs, actions)
        check_renaming(self.input_names[: self.n_observed], task.input_names[: self.n_observed], self.name)
        places = self._match_actions(task)
        if places != sorted(places):
            raise DpicError(f"--action-names cannot reorder the actions of {self.name}")
        return task

    def fitted_to(self, policy: Policy) -> "Task":
        """The task as this policy sees it: inputs and actions in its order, and added masks if it has any.

        A policy that does not fit is refused.
        """
        task, names = self, policy.inputs.names
        if self.mask_source and len(names) <= self.n_observed and f"{MASK}[0]" not in names:
            task = replace(
                self, input_names=self.input_names[: self.n_observed], masks=None, mask_source=None
            )
        inputs = policy.match_inputs(task.input_names, self.name, origin=self.name)
        actions = replace(self, heads=self.policy_heads)._match_actions(policy)
        values = self.policy_heads[0].values if self.policy_heads != self.heads else ()
        return replace(
            task,
            action_indices={value: index for index, value in enumerate(values)} or None,
            allows_nan=True,
            input_places=None if inputs == list(range(len(task.input_names))) else tuple(inputs),
            action_places=None if actions == sorted(actions) else tuple(actions),
        )

    def check_ranges(self, policy: Policy, notify: Callable[[str], object]) -> None:
        """Say if the policy may meet values here that its proofs leave out."""
        whole = (fitted := self.fitted_to(policy)).whole
        offered = [whole[place] for place in fitted.input_places or range(len(whole))]
        if doubt := spaces.beyond_ranges(policy.inputs, offered, self.name):
            notify(doubt)

    def adapted(self, act: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
        """The fitted policy's `act`, taking rows and giving actions in the environment's order."""
        if self.input_places is None and self.action_places is None and self.action_indices is None:
            return act
        columns = slice(None) if self.input_places is None else np.array(self.input_places)
        ordered: Callable[[Any], Any] = (
            itemgetter(*self.action_places) if self.action_places else lambda action: action
        )
        ordered = self.action_indices.__getitem__ if self.action_indices else ordered
        return lambda row: ordered(act(row[columns]))

    def _match_actions(self, policy: "Policy | Task") -> list[int]:
        if (len(policy.heads), len(policy.outputs)) == (len(self.heads), len(self.outputs)):
            places = match_actions(policy.action_names, self.action_names, self.name)
            pairs = [(policy.heads[places[index]], known) for index, known in enumerate(self.heads)]
            # Stable-Baselines3 counts actions from 0 whatever the space's start, as do the trees it teaches.
            origin = policy.provenance.get("environment") if isinstance(policy, Policy) else None
            is_from_here = origin == self.name and not self.system
            if all(
                set(head.values) <= set(known.values)
                or (is_from_here and head.values == tuple(range(len(known))))
                for head, known in pairs
            ):
                for head, known in pairs:
                    check_labels(head, known, self.name)
                return places
        given = " × ".join(str(list(head.values)) for head in policy.heads)
        takes = list(self.heads[0].values) if self.system and self.heads else self.action_space
        raise DpicError(
            f"the policy's actions are {given or f'{len(policy.outputs)} continuous values'}, "
            f"but {self.name} takes {takes}"
        )


EnvSource = str | os.PathLike[str] | Callable[..., gymnasium.Env] | gymnasium.Env | RuleFile | Task


def open_task(
    env: EnvSource,
    kwargs: Mapping[str, Any] | None = None,
    *,
    max_episode_steps: int | None = None,
    masks: bool | None = None,
) -> Task:
    """From a Gymnasium id, `module:function`, a system file, a function or an instance.

    Masks are taken from `action_masks()` or an observation's "action_mask" part unless `masks` is false, and
    from the "action_mask" of `info` only if it is true, since there they are often no more than advice.
    """
    if isinstance(env, Task):
        return env
    if max_episode_steps is not None and max_episode_steps < 1:
        raise DpicError(f"the limit of an episode must be at least 1 step, but is {max_episode_steps}")
    name, make, instance = first_instance(env, dict(kwargs or {}), max_episode_steps)
    limit = max_episode_steps or (instance.spec and instance.spec.max_episode_steps)
    if is_system(instance):
        limit = min(limit or instance.steps, instance.steps)
    task = Task(
        name=name,
        make=make,
        kwargs=dict(kwargs or {}),
        max_episode_steps=limit or DEFAULT_EPISODE_STEPS,
        states_limit=bool(limit),
        observation_space=instance.observation_space,
        action_space=instance.action_space,
        input_names=tuple(spaces.input_names(instance.observation_space)),
        heads=spaces.heads(instance.action_space),
        outputs=spaces.outputs(instance.action_space),
        system=instance.environment if is_system(instance) else None,
        borrowed=instance is env,
    )
    _keep(task, instance)
    try:
        return _examined(task, masks)
    except DpicError:
        raise
    except Exception as error:  # the user's code, which may raise anything
        raise DpicError(f"{name} failed as it started: {describe(error)}") from error


def masks_for(policies: Sequence[Policy], asked: bool | None) -> bool | None:
    """The `masks` of `open_task`: as the user asked, or else true if a policy takes masks."""
    takes_masks = any(f"{MASK}[0]" in policy.inputs.names for policy in policies)
    return True if asked is None and takes_masks else asked


def _examined(task: Task, masks: bool | None) -> Task:
    """The task with what only a running environment shows: the teacher's view, masks and names."""
    info, observing = wrappers.first_reset(task.env)
    if task.env.has_wrapper_attr("teacher_observation"):
        task = replace(task, teacher_shape=np.shape(task.teacher_observation()))
    if task.heads and masks is not False:
        task = _with_masks(task, info, required=bool(masks))
    return _with_own_names(task, observing)


def _keep(task: Task, env: gymnasium.Env) -> None:
    _release()
    _this_thread.key, _this_thread.env, _this_thread.owned = task.key, env, not task.borrowed


def _release() -> None:
    if getattr(_this_thread, "owned", False):
        with suppress(Exception):  # after a failure it would hide the cause, and after success the result
            _this_thread.env.close()
    vars(_this_thread).clear()


def _mask_by_method(env: gymnasium.Env, info: dict[str, Any]) -> Any:
    return env.get_wrapper_attr("action_masks")()


def _mask_in_info(env: gymnasium.Env, info: dict[str, Any]) -> Any:
    return info[MASK]


def _with_masks(task: Task, info: dict[str, Any], required: bool) -> Task:
    wanted = naming.entry_names(MASK, sum(map(len, task.heads)))
    if wanted[0] in task.input_names:
        start, source = task.input_names.index(wanted[0]), None
        count = sum(name.startswith(f"{MASK}[") for name in task.input_names)
    elif task.env.has_wrapper_attr("action_masks") or (required and MASK in info):
        source = _mask_by_method if task.env.has_wrapper_attr("action_masks") else _mask_in_info
        start, count = len(task.input_names), np.hstack(source(task.env, info)).size
        task = replace(task, input_names=(*task.input_names, *wanted))
    elif required:
        raise DpicError(f"{task.name} has no action_masks() and no {MASK!r} in its observation or info")
    else:
        return task
    if count != len(wanted):
        raise DpicError(f"the action mask of {task.name} has {count} entries for {len(wanted)} actions")
    return replace(task, masks=slice(start, start + count), mask_source=source)


def _with_own_names(task: Task, observing: Sequence[gymnasium.Env]) -> Task:
    """Apply the outermost names that no wrapper has made untrue."""
    inputs = _names_in(observing, "input_names")
    actions = _names_in(wrappers.acting_alike(task.env), "action_names")
    with suppress(DpicError):  # an attribute of that name may mean something else
        task = task.named(inputs, None)
    return task.named(None, actions)


def _names_in(layers: Sequence[gymnasium.Env], attribute: str) -> Any:
    for layer in layers:
        if (names := getattr(layer, attribute, None)) is not None:
            return names
    return known_names(layers[-1]).get(attribute)
