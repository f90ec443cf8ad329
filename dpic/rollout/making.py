"""Making an environment from whatever names it, and a way to make more of it in any process."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import gymnasium

import dpic.envs  # noqa: F401  (registers the dpic/... ids)
from dpic.base.errors import DpicError, import_extra
from dpic.rollout.imports import import_named
from dpic.spec.rules import RuleFile

if TYPE_CHECKING:
    from dpic.envs.system import SystemEnv


def first_instance(
    env: Any, kwargs: dict[str, Any], max_episode_steps: int | None
) -> tuple[str, Callable[..., gymnasium.Env], gymnasium.Env]:
    """The environment's name, a way to make more of it, and one instance."""
    if isinstance(env, os.PathLike | RuleFile) or (isinstance(env, str) and env.lower().endswith(".toml")):
        from dpic.envs.system import make_env

        if kwargs:
            raise DpicError("a system file takes no keyword arguments; change its constants in the file")
        system = make_env(env, max_episode_steps=max_episode_steps)
        return system.name, partial(type(system), system.environment, system.steps), system
    if isinstance(env, gymnasium.Env):
        if kwargs:
            raise DpicError("an environment that is already made takes no keyword arguments")
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        return env.name if is_system(env) else name, lambda: env, env
    name = env if isinstance(env, str) else getattr(env, "__name__", "the environment")
    make = (
        partial(_make_named, env, max_episode_steps, **kwargs)
        if isinstance(env, str)
        else partial(env, **kwargs)
    )
    instance = made(name, make)
    if instance.spec and instance.spec.id == env:
        # A worker has not run the code that registered this id, so it gets the registration itself.
        make = partial(_make_registered, gymnasium.spec(env), max_episode_steps, **kwargs)
    return name, make, instance


def made(name: str, make: Callable[[], Any]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            instance = make()
    except DpicError:
        raise
    except Exception as error:  # the user's code, which may raise anything
        if getattr(error.__cause__, "name", None) == "mujoco":
            import_extra("mujoco", "mujoco")
        raise DpicError(f"cannot make {name}: {error}") from error
    if not isinstance(instance, gymnasium.Env):
        raise DpicError(f"{name} gives a {type(instance).__name__}, not a Gymnasium environment")
    return instance


def is_system(env: gymnasium.Env) -> "TypeGuard[SystemEnv]":
    """By its module, so that other tasks need not import the compiler of equations."""
    return type(env).__module__ == "dpic.envs.system"


def _make_named(name: str, max_episode_steps: int | None, /, **kwargs: Any) -> gymnasium.Env:
    module, _, last = name.rpartition(":")
    if module and last.replace(".", "_").isidentifier():
        return cast("gymnasium.Env", import_named(name)(**kwargs))
    if module:
        import_named(module)  # Gymnasium's own `module:Name-v0`: the import registers the id
    return _make_registered(last, max_episode_steps, **kwargs)


def _make_registered(spec: Any, max_episode_steps: int | None, /, **kwargs: Any) -> gymnasium.Env:
    return gymnasium.make(
        spec, **{"max_episode_steps": max_episode_steps, "disable_env_checker": True, **kwargs}
    )
