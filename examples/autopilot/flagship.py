"""Distil the driver, find where it steers toward an obstacle, shield it, prove the rule, and drive the C.

From the root of a clone, with a C compiler as `cc`:

    python -m examples.autopilot.flagship FOLDER
"""

import ctypes
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import gymnasium
import numpy as np

import dpic
import dpic.envs
from dpic_verify.reports import Verification

ENV = "dpic/Autopilot-v0"
RULES = Path(__file__).with_name("rules.toml")
SAMPLES, LEAVES, EPISODES = 200_000, 64, 1000


@dataclass(frozen=True)
class Trial:
    """What came of some episodes: how each ended, and every state on the way."""

    mean_return: float
    outcomes: Counter[str]
    states: np.ndarray


@dataclass(frozen=True)
class Stage:
    policy: dpic.Policy
    trial: Trial
    verification: Verification


def run(folder: Path, samples: int = SAMPLES, episodes: int = EPISODES) -> tuple[Stage, Stage]:
    """The driver before and after its shield. `folder` gets both policies and the C."""
    folder.mkdir(parents=True, exist_ok=True)
    tree = dpic.distill(
        "bundled:autopilot", ENV, max_leaves=LEAVES, steps=samples, workers=1, output=folder / "driver.pkl"
    )
    unshielded = try_out(ENV, tree.act, episodes)
    before = Stage(tree, unshielded, dpic.verify(tree, RULES, data=unshielded.states))

    safe = dpic.shield(tree, RULES, folder / "safe.pkl").policy
    dpic.compile(safe, "c", output=folder / "policy.c")
    shielded = try_out(ENV, built(folder / "policy.c"), episodes)
    return before, Stage(safe, shielded, dpic.verify(safe, RULES, data=shielded.states))


def loaded(source: Path) -> ctypes.CDLL:
    """Generated C, built as a shared library."""
    library = source.with_suffix(".so").resolve()
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return ctypes.CDLL(str(library))


def built(source: Path) -> Callable[[np.ndarray], tuple[int, ...]]:
    """The generated `void policy_act(const float *obs, int *out)`, as a function of one observation."""
    policy_act = loaded(source).policy_act
    steer_and_throttle = (ctypes.c_int * 2)()

    def act(observation: np.ndarray) -> tuple[int, ...]:
        policy_act(ctypes.c_void_p(observation.ctypes.data), steer_and_throttle)
        return tuple(steer_and_throttle)

    return act


def try_out(env_id: str, act: Callable[[np.ndarray], Any], episodes: int) -> Trial:
    """A plain Gymnasium loop on the seeds from 0, which dpic never learns from."""
    env = gymnasium.make(env_id)
    total, outcomes, states = 0.0, Counter[str](), []
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            states.append(observation)
            observation, reward, terminated, truncated, info = env.step(act(observation))
            total += float(reward)
        outcomes[info.get("outcome", "time")] += 1
    return Trial(total / episodes, outcomes, np.array(states))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--samples", default=SAMPLES, help="Environment steps to learn from.")
@click.option("--episodes", default=EPISODES, help="Drives before the shield, and after.")
def main(folder: Path, samples: int, episodes: int) -> None:
    before, after = run(folder, samples, episodes)
    for title, stage in ("The distilled tree", before), ("Shielded, as compiled C", after):
        endings = ", ".join(f"{outcome} {count}" for outcome, count in stage.trial.outcomes.most_common())
        click.echo(f"{title}: return {stage.trial.mean_return:.2f}; {endings}\n{stage.verification}\n")
    after.verification.assert_proved()


if __name__ == "__main__":
    main()
