"""What the outputs of a network or a function mean, where no checkpoint says."""

import re
from dataclasses import dataclass, replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.teachers.gaussians import mean_columns
from dpic.teachers.network import Bound, Encode, Network, Stage
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting

CONTINUOUS = ("continuous", "scaled", "tanh")
# The last layer of PPO's policy in Stable-Baselines3 and in CleanRL, whose outputs are clipped to the bounds.
CLIPPED_LAYER = re.compile(r"action_net|actor_mean")
_LEAST_PROBABILITY = 1e-12  # an underflow to 0 must not read as an action that is ruled out


@dataclass(frozen=True, eq=False)
class Indices:
    """From the environment's actions to indices from 0."""

    name: str
    first: np.ndarray
    counts: np.ndarray

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        indices = actions - self.first
        wrong = ~((indices >= 0) & (indices < self.counts) & (indices == np.floor(indices)))
        if wrong.any():
            raise DpicError(f"{self.name} gives {actions[wrong][0]}, which is not one of the actions")
        return np.asarray(indices.astype(np.int64))


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities.astype(np.float32), _LEAST_PROBABILITY))


def refuse_open_squashing(name: str, setting: Setting) -> None:
    """For a network that ends in a linear layer: PPO clips such outputs, and SAC passes them through tanh."""
    actions = setting.continuous_actions
    if actions and not setting.options.outputs and np.isfinite([actions.low, actions.high]).all():
        raise DpicError(
            f"{name} does not say how its outputs become actions; pass --teacher-outputs continuous "
            "if they are clipped to the bounds, as in PPO, or tanh if they are squashed, as in SAC"
        )


def interpreted(
    name: str, forward: Stage, probes: np.ndarray, setting: Setting, hint: str | None = None
) -> Teacher:
    """A teacher from a function of rows, tried on `probes`. `hint` is what its source takes outputs to be."""
    with np.errstate(all="ignore"):  # made-up observations may overflow where real ones do not
        sample = forward(probes)
    width = sample.shape[1]
    heads = setting.options.heads or (setting.actions.heads if setting.actions else ())
    meaning = setting.options.outputs or _meaning(name, sample, heads, hint, setting)
    teacher = Teacher("q", forward, probes.shape[1], heads or (width,), name=name)
    if meaning in CONTINUOUS:
        return _continuous(teacher, meaning, width, setting)
    if meaning == "actions" and not heads:
        raise DpicError(f"{name} gives only actions; say how many there are with --teacher-heads N")
    if width != (len(heads) if meaning == "actions" else sum(teacher.heads)):
        raise DpicError(f"{name} has {width} outputs, but there are {' + '.join(map(str, heads))} actions")
    if meaning == "actions":
        first = setting.actions.low if setting.actions and setting.actions.heads == heads else np.zeros(width)
        return replace(
            teacher, kind="actions", forward=Network((forward, Indices(name, first, np.array(heads))))
        )
    if meaning == "probabilities":
        return replace(teacher, kind="logits", forward=Network((forward, log_probabilities)))
    return replace(teacher, kind="logits" if meaning == "logits" else "q")


def _meaning(
    name: str, sample: np.ndarray, heads: tuple[int, ...], hint: str | None, setting: Setting
) -> str:
    width = sample.shape[1]
    if setting.continuous_actions:
        return hint if hint is not None and hint in CONTINUOUS else "continuous"
    if width == len(heads) != sum(heads) or (not heads and sample.dtype.kind != "f"):
        return "actions"
    if _are_probabilities(sample, heads or (width,)):
        return "probabilities"
    if heads:
        return "logits" if hint == "logits" else "q"
    if hint is None or (width == 1 and hint not in CONTINUOUS):
        raise DpicError(
            f"{name} does not say what its {width} outputs are; give --teacher-outputs logits or q for "
            "discrete actions (with --teacher-heads 3,2 for several), scaled for continuous ones from "
            "-1 to 1, or continuous for others"
        )
    return hint


def _are_probabilities(sample: np.ndarray, heads: tuple[int, ...]) -> bool:
    if sum(heads) != sample.shape[1] or min(heads) < 2 or not (sample >= 0).all():
        return False
    return np.allclose(np.add.reduceat(sample, np.cumsum([0, *heads[:-1]]), axis=1), 1, atol=1e-3)


def _continuous(teacher: Teacher, meaning: str, width: int, setting: Setting) -> Teacher:
    """Without an environment that fits, squashed actions stay in [-1, 1] and others are unbounded."""
    groups = setting.options.heads
    if 2 * sum(groups) == width:
        width = sum(groups)
        means = Encode(mean_columns(groups), np.full(width, np.nan))
        teacher = replace(teacher, forward=Network((teacher.forward, means)))
    elif groups and sum(groups) != width:
        raise DpicError(f"{teacher.name} has {width} outputs, but there are {sum(groups)} continuous actions")
    high = np.full(width, np.inf if meaning == "continuous" else 1, np.float32)
    low = -high
    if (actions := setting.continuous_actions) and actions.size == width:
        low, high = actions.low.astype(np.float32), actions.high.astype(np.float32)
    if meaning != "continuous" and not np.isfinite([low, high]).all():
        raise DpicError(f"the outputs of {teacher.name} cannot be scaled to actions that have no bounds")
    squash = (np.tanh,) if meaning == "tanh" else ()
    forward = Network((teacher.forward, *squash, Bound(low, high, stretch=meaning != "continuous")))
    bounds = tuple(low.tolist()), tuple(high.tolist())
    return Teacher("continuous", forward, teacher.n_inputs, (), *bounds, name=teacher.name)
