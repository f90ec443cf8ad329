"""Distil the driver, shield it, prove the rules, and count collisions in the compiled C.

From the root of a clone, with a C compiler as `cc`:

    python -m examples.autopilot.flagship FOLDER
"""

import ctypes
import subprocess
import tomllib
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

ENV = "dpic/Autopilot-v0"
RULES = Path(__file__).with_name("rules.toml")
SAMPLES, LEAVES, EPISODES = 200_000, 64, 2000
FIRST_ROAD = 20_000  # a seed; neither learning nor the choice of the rules' numbers has seen these roads


@dataclass(frozen=True)
class Trial:
    """What came of some episodes: how each ended, and every state on the way."""

    mean_return: float
    outcomes: Counter[str]
    states: np.ndarray

    @property
    def collisions(self) -> float:
        """In 1,000 drives."""
        return 1000 * (self.outcomes["curb"] + self.outcomes["pedestrian"]) / self.outcomes.total()


@dataclass(frozen=True)
class Stage:
    title: str
    policy: dpic.Policy
    trial: Trial
    verification: dpic.Verification


def run(folder: Path, samples: int = SAMPLES, episodes: int = EPISODES, leaves: int = LEAVES) -> list[Stage]:
    """The driver with no shield, with the radar's rule alone, and with all. `folder` gets the files."""
    folder.mkdir(parents=True, exist_ok=True)
    tree = dpic.distill(
        "bundled:autopilot", ENV, max_leaves=leaves, steps=samples, workers=1, output=folder / "driver.pkl"
    )
    radar = {"rule": tomllib.loads(RULES.read_text())["rule"][:1]}
    stages = []
    for name, title, policy, rules in (
        ("driver", "Distilled", tree, radar),
        ("radar", "With the radar's rule", dpic.shield(tree, radar).policy, radar),
        ("safe", "With all four rules", dpic.shield(tree, RULES, folder / "safe.pkl").policy, RULES),
    ):
        dpic.compile(policy, "c", output=folder / f"{name}.c")
        trial = try_out(ENV, built(folder / f"{name}.c"), episodes, FIRST_ROAD)
        stages.append(Stage(title, policy, trial, dpic.verify(policy, rules, data=trial.states)))
    return stages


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


def try_out(env_id: str, act: Callable[[np.ndarray], Any], episodes: int, first: int = 0) -> Trial:
    """A plain Gymnasium loop on the seeds from `first`, which dpic never learns from."""
    env = gymnasium.make(env_id)
    total, outcomes, states = 0.0, Counter[str](), []
    for seed in range(first, first + episodes):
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
@click.option("--episodes", default=EPISODES, help="Drives for each policy.")
def main(folder: Path, samples: int, episodes: int) -> None:
    for stage in (stages := run(folder, samples, episodes)):
        trial = stage.trial
        click.echo(
            f"{stage.title}: {trial.collisions:.0f} collisions in 1,000; return {trial.mean_return:.2f}"
        )
        click.echo(f"{stage.verification}\n")
    stages[-1].verification.assert_proved()


if __name__ == "__main__":
    main()
