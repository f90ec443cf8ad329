"""Train a DQN or PPO teacher with Stable-Baselines3.

The network learns on standardised inputs. The saved checkpoint has that step folded into its first layer,
so it is one ordinary Stable-Baselines3 file that takes the environment's own units.
"""

import inspect
import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatten, flatten_space
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation

from dpic.policy.errors import DpicError, import_extra, suggestion
from dpic.policy.progress import Progress, quiet
from dpic.policy.storage import PathLike, read_bytes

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
# Arguments of the library's classes that dpic sets, or whose values are not plain data.
RESERVED = {"policy", "env", "seed", "policy_kwargs", "replay_buffer_class", "rollout_buffer_class"}
FIRST_LAYERS = (
    "mlp_extractor.policy_net.0",
    "mlp_extractor.value_net.0",
    "q_net.q_net.0",
    "q_net_target.q_net.0",
)
CHECKPOINTS = 20
SCALE_SAMPLES = 4000
MAX_INPUTS = 4096
MAX_EPISODE_STEPS = 10_000  # ends a scoring episode where the environment sets no limit
SELECTION_SEED = 1 << 30


@dataclass(frozen=True)
class Checkpoint:
    """A Stable-Baselines3 zip file, and the greedy policy's mean return when it was made."""

    steps: int
    mean_return: float
    content: bytes


@dataclass(frozen=True)
class Scale:
    """The network in training sees (input - centre) / spread."""

    centre: np.ndarray
    spread: np.ndarray

    def inverse(self) -> "Scale":
        return Scale(-self.centre / self.spread, 1 / self.spread)


def train_network(
    make_env: Callable[[], gymnasium.Env],
    algo: str,
    keep: Callable[[Checkpoint], None],
    *,
    steps: int | None = None,
    seed: int = 0,
    episodes: int = 10,
    settings: Mapping[str, Any] | None = None,
    resume: PathLike | None = None,
    progress: Progress = quiet,
) -> None:
    """Train, and hand `keep` a checkpoint, scored on `episodes` episodes, after each twentieth of the steps."""
    library = import_extra("stable_baselines3", "torch")
    total = steps or STEPS[algo]
    arguments = SETTINGS[algo] | dict(settings or {})
    n_envs = arguments.pop("n_envs")
    vectorise = library.common.vec_env.DummyVecEnv

    scale = _measure_scale(_teacher_view(make_env()), seed)
    judges = vectorise([lambda: _limited(_teacher_view(make_env()))] * episodes)
    exported = _new_model(library, algo, judges, arguments, seed)
    envs = vectorise([lambda: _standardised(_teacher_view(make_env()), scale)] * n_envs)
    if algo == "ppo":
        envs = library.common.vec_env.VecNormalize(envs, norm_obs=False, gamma=exported.gamma)
    model = _new_model(library, algo, envs, arguments, seed)
    if resume is not None:
        _resume(model, resume, scale)
    returns: list[float] = []

    def checkpoint() -> None:
        exported.policy.load_state_dict(_folded(model.policy.state_dict(), scale))
        exported.num_timesteps = model.num_timesteps
        judges.seed(SELECTION_SEED + seed)
        mean, _ = library.common.evaluation.evaluate_policy(exported, judges, episodes, warn=False)
        returns.append(float(mean))
        content = io.BytesIO()
        exported.save(content)
        keep(Checkpoint(model.num_timesteps, float(mean), content.getvalue()))

    def after_step(_locals: object, _globals: object) -> bool:
        done = min(model.num_timesteps / total, 1.0)
        if len(returns) + 1 <= done * CHECKPOINTS < CHECKPOINTS:
            checkpoint()
        progress(f"training, return {returns[-1]:.6g}" if returns else "training", done)
        return True

    model.learn(total, callback=after_step, log_interval=None)
    checkpoint()
    envs.close()
    judges.close()


def _teacher_view(env: gymnasium.Env) -> gymnasium.Env:
    """The environment with the teacher's observation as one vector, and with actions that count from zero."""
    task = env.unwrapped
    if hasattr(task, "teacher_observation"):
        env = TransformObservation(
            env, lambda _: task.teacher_observation(), env.get_wrapper_attr("teacher_observation_space")
        )
    space = env.observation_space
    flat = flatten_space(space) if space.is_np_flattenable else None
    if not isinstance(flat, Box) or flat.shape[0] > MAX_INPUTS:
        raise DpicError(f"a teacher takes a fixed number of inputs, at most {MAX_INPUTS}, not {space}")
    with np.errstate(over="ignore"):
        vectors = Box(flat.low.astype(np.float32), flat.high.astype(np.float32))
    env = TransformObservation(env, lambda seen: np.asarray(flatten(space, seen), np.float32), vectors)
    actions = env.action_space
    if isinstance(actions, Discrete):
        return TransformAction(env, lambda index: int(index + actions.start), Discrete(actions.n))
    if isinstance(actions, MultiDiscrete):
        return TransformAction(env, lambda indices: indices + actions.start, MultiDiscrete(actions.nvec))
    return env


def _limited(env: gymnasium.Env) -> gymnasium.Env:
    return env if env.spec and env.spec.max_episode_steps else TimeLimit(env, MAX_EPISODE_STEPS)


def _measure_scale(env: gymnasium.Env, seed: int) -> Scale:
    """Each input's mean and deviation in random play, widened where the space's bounds promise more."""
    env.action_space.seed(seed)
    seen = [env.reset(seed=seed)[0]]
    while len(seen) < SCALE_SAMPLES:
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if terminated or truncated else observation)
    env.close()
    space = env.observation_space
    assert isinstance(space, Box)
    width = space.high.astype(np.float64) - space.low
    # A huge bound stands for "unbounded".
    spread = np.maximum(np.std(seen, axis=0), np.where(width < 1e4, width / 8, 0))
    spread[spread < 1e-6] = 1
    return Scale(np.mean(seen, axis=0), spread.astype(np.float32))


def _standardised(env: gymnasium.Env, scale: Scale) -> gymnasium.Env:
    space = Box(-np.inf, np.inf, scale.centre.shape)
    return TransformObservation(env, lambda seen: (seen - scale.centre) / scale.spread, space)


def _new_model(library: Any, algo: str, envs: Any, settings: Mapping[str, Any], seed: int) -> Any:
    """An untrained model whose learning rate falls to zero over the run."""
    kind = getattr(library, algo.upper())
    arguments = dict(settings)
    layers = {"net_arch": arguments.pop("net_arch")}
    known = {name for name in inspect.signature(kind).parameters if name not in RESERVED}
    for name in sorted(arguments.keys() - known):
        raise DpicError(f"{algo} has no setting {name!r}{suggestion(name, known | SETTINGS[algo].keys())}")
    if algo == "dqn" and not isinstance(envs.action_space, Discrete):
        raise DpicError(f"dqn needs one discrete action, not {envs.action_space}; use ppo")
    arguments["learning_rate"] = library.common.utils.LinearSchedule(arguments["learning_rate"], 0.0, 1.0)
    model = kind("MlpPolicy", envs, policy_kwargs=layers, seed=seed, **{"device": "cpu"} | arguments)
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
    torch = import_extra("torch", "torch")
    content = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        model.policy.load_state_dict(_folded(weights, scale.inverse()))
    except Exception as error:
        raise DpicError(f"{path} is not a checkpoint of this algorithm, environment and net_arch") from error
