"""Whether a Gymnasium task is exactly what one of the built-in models describes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from dpic.envs.system import SystemEnv
from dpic.rollout import spaces, wrappers
from dpic.rollout.task import Task
from dpic.spec.environments import Environment, read_environment

_MODELS = {
    "acrobot.AcrobotEnv": "Acrobot-v1",
    "cartpole.CartPoleEnv": "CartPole-v1",
    "continuous_mountain_car.Continuous_MountainCarEnv": "MountainCarContinuous-v0",
    "mountain_car.MountainCarEnv": "MountainCar-v0",
    "pendulum.PendulumEnv": "Pendulum-v1",
}
_PACKAGE = "gymnasium.envs.classic_control."
_SET_BY_USE = {"spec", "state", "last_u", "steps_beyond_terminated", "_np_random", "_np_random_seed"}
_PROBES = 200


def built_in_model(task: Task) -> tuple[Environment, int] | None:
    """The task's model and the length of its episodes, or None if anything about the task is changed."""
    *outer, bare = wrappers.layers_of(task.env)
    kind = type(bare)
    name = _MODELS.get(f"{kind.__module__}.{kind.__qualname__}".removeprefix(_PACKAGE))
    if name is None or not kind.__module__.startswith(_PACKAGE) or task.masks or task.teacher_shape:
        return None
    if not all(type(layer) in (OrderEnforcing, PassiveEnvChecker, TimeLimit) for layer in outer):
        return None
    if any({"step", "reset"} & vars(layer).keys() for layer in outer) or not _is_as_made(bare):
        return None
    model = read_environment({"system": {"model": name}})
    limits = [vars(layer)["_max_episode_steps"] for layer in outer if isinstance(layer, TimeLimit)]
    return (model, min([task.max_episode_steps, *limits])) if _behaves_as(kind(), model) else None


def _is_as_made(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether its attributes are those of one that is made with no arguments."""
    own, fresh = ({k: v for k, v in vars(e).items() if k not in _SET_BY_USE} for e in (env, type(env)()))
    return own.keys() == fresh.keys() and all(
        np.array_equal(own[key], value) if isinstance(value, np.ndarray) else np.all(own[key] == value)
        for key, value in fresh.items()
    )


def _behaves_as(env: Any, model: Environment) -> bool:
    """Compare starts, and steps from states of all sizes: the class may be patched, or of another version."""
    twin, rng = SystemEnv(model, 1), np.random.default_rng(0)
    if twin.action_space != env.action_space:
        return False
    write, space = spaces.action_writer(env.action_space), twin.action_space
    space.seed(0)
    for seed in range(_PROBES):
        results = [[each.reset(seed=seed)[0]] for each in (env, twin)]
        state = rng.normal(size=len(twin.state)) * 10 ** rng.uniform(-2, 1.2, len(twin.state))
        env.state, twin.state = state.copy(), state
        action = write(space.sample())
        for each, result in zip((env, twin), results, strict=True):
            result += each.step(action)[:3]
        theirs, ours = (np.hstack(result) for result in results)
        if theirs.shape != ours.shape or not np.allclose(theirs, ours, rtol=1e-5, atol=1e-6):
            return False
    return True
