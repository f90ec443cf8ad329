"""Train a DQN or PPO teacher with Stable-Baselines3.

The network learns on standardised inputs. A checkpoint has that step folded into its first layer, so it is
an ordinary Stable-Baselines3 model that takes the environment's own units and needs no file beside it.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatten, flatten_space
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation

from dpic.base.errors import DpicError, import_extra, suggestion
from dpic.base.progress import Progress, quiet
from dpic.base.storage import PathLike, read_bytes
from dpic.files import archives
from dpic.files.tensors import read_state_dict
from dpic.rollout.seeds import training_seeds
from dpic.rollout.task import Task

STEPS = {"dqn": 100_000, "ppo": 500_000}
SETTINGS: dict[str, dict[str, Any]] = {
    "dqn": {
        "n_envs": 4,
        "net_arch": [128, 128],
        "learning_rate": 5e-4,
        "batch_size": 128,
        "buffer_size": 200_000,
        "learning_starts": 1000,
        "train_freq": 8,
        "gradient_steps": 8,
        "target_update_interval": 128,
        "exploration_fraction": 0.2,
        "n_steps": 5,
    },
    "ppo": {
        "n_envs": 16,
        "net_arch": [64, 64],
        "learning_rate": 1e-3,
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 6,
        "ent_coef": 0.01,
    },
}
FIRST_LAYERS = (
    "mlp_extractor.policy_net.0",
    "mlp_extractor.value_net.0",
    "q_net.q_net.0",
    "q_net_target.q_net.0",
)
CHECKPOINTS = 20
SCALE_SAMPLES = 4000
MAX_INPUTS = 4096


@dataclass(frozen=True)
class Scale:
    """The network in training sees (input - centre) / spread."""

    centre: np.ndarray
    spread: np.ndarray

    def inverse(self) -> "Scale":
        return Scale(-self.centre / self.spread, 1 / self.spread)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Networks this small gain nothing from more, and a seed then gives one result on any number of cores."""
    torch = import_extra("torch", "torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def train_network(
    task: Task,
    algo: str,
    checkpoint: Callable[[Any], bool],
    *,
    steps: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    resume: PathLike | None = None,
    progress: Progress = quiet,
) -> None:
    """Train, and hand `checkpoint` the model after each twentieth of the steps. It says whether to go on."""
    library = import_extra("stable_baselines3", "torch")
    total = steps or STEPS[algo]
    seed = next(training_seeds(seed))
    arguments = _checked(getattr(library, algo.upper()), algo, settings or {})
    vectors = library.common.vec_env

    with closing(_teacher_view(task)) as env:
        exported = _new_model(library, algo, env, arguments, seed)
        scale = _measure_scale(env, seed)
    envs = vectors.DummyVecEnv([lambda: _standardised(_teacher_view(task), scale)] * arguments["n_envs"])
    if algo == "ppo":
        envs = vectors.VecNormalize(envs, norm_obs=False, gamma=exported.gamma)
    model = _new_model(library, algo, envs, arguments, seed)
    if resume is not None:
        _resume(model, resume, scale)
    made, going = 0, True

    def export() -> bool:
        exported.policy.load_state_dict(_folded(model.policy.state_dict(), scale))
        exported.num_timesteps = model.num_timesteps
        return checkpoint(exported)

    def after_step(_locals: object, _globals: object) -> bool:
        nonlocal made, going
        done = min(model.num_timesteps / total, 1.0)
        if made < int(done * CHECKPOINTS) < CHECKPOINTS:
            made, going = int(done * CHECKPOINTS), export()
        progress("training", done)
        return going

    with closing(envs):
        model.learn(total, callback=after_step, log_interval=None)
    if going:
        export()


def _checked(kind: type, algo: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults with the user's settings over them: any argument of the library that is a number."""
    known = {
        name: parameter.default
        for name, parameter in inspect.signature(kind).parameters.items()
        if isinstance(parameter.default, int | float) or name in ("target_kl", "clip_range_vf")
    } | SETTINGS[algo]
    for name, value in given.items():
        if name not in known or name.startswith("_"):
            raise DpicError(f"{algo} has no setting {name!r}{suggestion(name, known)}")
        if name == "net_arch":
            wanted = "a list of layer sizes, such as [64, 64]"
            fits = isinstance(value, list | tuple) and value and all(map(_is_count, value))
        elif _is_count(known[name]) and name not in ("learning_starts", "max_grad_norm"):
            wanted, fits = "a whole number above 0", _is_count(value)
        else:
            wanted, fits = "a number, 0 or more", isinstance(value, int | float) and 0 <= value < math.inf
        if not fits:
            raise DpicError(f"the setting {name} must be {wanted}, but is {value!r}")
    return SETTINGS[algo] | dict(given)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _teacher_view(task: Task) -> gymnasium.Env:
    """A new environment with the teacher's observation as one vector, and actions that count from zero."""
    env: gymnasium.Env = TimeLimit(task.make(), task.max_episode_steps)
    if task.teacher_shape:
        observe, own = env.get_wrapper_attr("teacher_observation"), Box(-np.inf, np.inf, task.teacher_shape)
        if env.has_wrapper_attr("teacher_observation_space"):
            own = env.get_wrapper_attr("teacher_observation_space")
        env = TransformObservation(env, lambda _: observe(), own)
    space, actions = env.observation_space, env.action_space
    flat = flatten_space(space)
    if not isinstance(flat, Box) or flat.shape[0] > MAX_INPUTS:
        raise DpicError(f"training takes at most {MAX_INPUTS} inputs, so not the observations {space}")
    with np.errstate(over="ignore"):
        vectors = Box(flat.low.astype(np.float32), flat.high.astype(np.float32))
    env = TransformObservation(env, lambda seen: np.asarray(flatten(space, seen), np.float32), vectors)
    if isinstance(actions, Discrete):
        return TransformAction(env, lambda index: int(index + actions.start), Discrete(actions.n))
    if isinstance(actions, MultiDiscrete):
        return TransformAction(env, lambda indices: indices + actions.start, MultiDiscrete(actions.nvec))
    return env


def _measure_scale(env: gymnasium.Env, seed: int) -> Scale:
    """Each input's mean and deviation in random play, widened where the space's bounds promise more."""
    env.action_space.seed(seed)
    seen = [env.reset(seed=seed)[0]]
    while len(seen) < SCALE_SAMPLES:
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if terminated or truncated else observation)
    if not np.isfinite(seen).all():
        raise DpicError("the environment's observations hold NaN or infinity, which a network cannot take")
    space = env.observation_space
    assert isinstance(space, Box)
    width = space.high.astype(np.float64) - space.low
    spread = np.maximum(np.std(seen, axis=0), np.where(width < 1e4, width / 8, 0))  # huge means unbounded
    spread[spread < 1e-6] = 1
    return Scale(np.mean(seen, axis=0), spread.astype(np.float32))


def _standardised(env: gymnasium.Env, scale: Scale) -> gymnasium.Env:
    space = Box(-np.inf, np.inf, scale.centre.shape)
    return TransformObservation(env, lambda seen: (seen - scale.centre) / scale.spread, space)


def _new_model(library: Any, algo: str, env: Any, settings: Mapping[str, Any], seed: int) -> Any:
    """An untrained model whose learning rate falls to zero over the run."""
    if algo == "dqn" and not isinstance(env.action_space, Discrete):
        raise DpicError(f"dqn needs one discrete action, not {env.action_space}; use ppo")
    arguments = {name: value for name, value in settings.items() if name != "n_envs"}
    arguments["policy_kwargs"] = {"net_arch": list(arguments.pop("net_arch"))}
    arguments["learning_rate"] = library.common.utils.LinearSchedule(arguments["learning_rate"], 0.0, 1.0)
    try:
        # The library warns when one environment's steps do not fill whole batches, and the export has one.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = getattr(library, algo.upper())("MlpPolicy", env, seed=seed, device="cpu", **arguments)
    except (AssertionError, ValueError, MemoryError) as error:
        raise DpicError(f"Stable-Baselines3 refuses these settings: {error}") from error
    model.set_logger(library.common.logger.Logger(None, []))  # the default makes a temporary folder
    return model


def _folded(weights: Mapping[str, Any], scale: Scale) -> dict[str, Any]:
    """Weights that give on x what `weights` give on (x - centre) / spread."""
    folded = dict(weights)
    for layer in FIRST_LAYERS:
        if f"{layer}.weight" in weights:
            matrix = weights[f"{layer}.weight"]
            matrix = matrix / matrix.new_tensor(scale.spread)
            folded[f"{layer}.weight"] = matrix
            folded[f"{layer}.bias"] = weights[f"{layer}.bias"] - matrix @ matrix.new_tensor(scale.centre)
    return folded


def _resume(model: Any, path: PathLike, scale: Scale) -> None:
    """Start from a checkpoint's weights. The library's own loader would run the pickles beside them."""
    name = str(path)
    with archives.reading(name, ".zip checkpoint"):
        saved = read_state_dict(archives.Archive(read_bytes(path), name).read("policy.pth"), name)
    fresh = model.policy.state_dict()
    if {key: array.shape for key, array in saved.items()} != {key: t.shape for key, t in fresh.items()}:
        raise DpicError(f"{name} was trained with another algorithm, environment or net_arch")
    weights = {key: fresh[key].new_tensor(array) for key, array in saved.items()}
    model.policy.load_state_dict(_folded(weights, scale.inverse()))
