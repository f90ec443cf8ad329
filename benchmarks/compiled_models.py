"""The models and inputs that the compilers are measured on, and the peers' code for them. Made once."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import RUNS

FOLDER = RUNS / "compiled"
PEERS = FOLDER / "peers"
HERE = Path(__file__).parent
FITTED, TIMED = 40_000, 20_000


@dataclass(frozen=True)
class Case:
    """A scikit-learn tree of so many splits, or for 0 splits a LightGBM model of 100 trees."""

    splits: int
    inputs: int

    def __str__(self) -> str:
        return f"{self.splits:,} × {self.inputs}" if self.splits else f"100 trees × {self.inputs}"

    @property
    def folder(self) -> Path:
        return FOLDER / f"{self.splits}x{self.inputs}"

    @property
    def rows(self) -> np.ndarray:
        """Steps that no model was fitted to, in the order they were played."""
        return played(self.inputs)[0][FITTED:]


TREES = [Case(splits, inputs) for inputs in (8, 200) for splits in (31, 255, 4095)]
ENSEMBLES = [Case(0, 8), Case(0, 200)]


@cache
def played(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Observations and actions of a scripted pilot that sees its inputs with noise."""
    path = FOLDER / f"played-{inputs}.npz"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.savez(path, *map(np.array, zip(*_steps(inputs), strict=True)))
    return tuple(np.load(path).values())


def _steps(inputs: int):
    import gymnasium
    from gymnasium.envs.box2d.lunar_lander import heuristic

    import dpic.envs  # noqa: F401  (registers the driving task)

    env = gymnasium.make("LunarLander-v3" if inputs == 8 else "dpic/Autopilot-v0")
    rng, (obs, _) = np.random.default_rng(0), env.reset(seed=0)
    for _ in range(FITTED + TIMED):
        if inputs == 8:
            action = label = heuristic(env.unwrapped, obs + np.pad(0.03 * rng.normal(size=6), (0, 2)))
        else:
            seen = dict(zip(env.unwrapped.input_names, obs, strict=True))
            room = (obs[32:64].mean() - obs[:32].mean()) / 10
            label = int(np.clip(round(seen["lane_bearing"] / 5 + room + 0.5 * rng.normal()), -5, 5)) + 5
            action = (label - 5, 2 if seen["speed"] < 8 else -1)
        yield np.resize(obs, inputs), label  # the driving task has a few less than 200, so its first repeat
        obs, _, ended, cut, _ = env.step(action)
        if ended or cut:
            obs, _ = env.reset()


def prepare() -> None:
    """Fit what is not yet fitted, and have the peers export it."""
    from lightgbm import LGBMClassifier
    from sklearn.tree import DecisionTreeClassifier

    python = PEERS / "bin" / "python"
    if not (PEERS / "bin" / "m2cgen").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-qr", HERE / "requirements-compilers.txt"], check=True
        )
    missing = [case for case in TREES + ENSEMBLES if not (case.folder / "tl2cgen" / "main.c").exists()]
    for case in missing:
        obs, actions = (column[:FITTED] for column in played(case.inputs))
        if case.splits:
            model = DecisionTreeClassifier(max_leaf_nodes=case.splits + 1, random_state=0).fit(obs, actions)
        else:
            model = LGBMClassifier(n_jobs=1, verbose=-1).fit(obs, actions > actions.mean())
        shutil.rmtree(case.folder, ignore_errors=True)
        case.folder.mkdir()
        (case.folder / "model.pkl").write_bytes(pickle.dumps(model))
    if missing:
        subprocess.run(
            [python, "-P", HERE / "compiled_peers.py", *(case.folder for case in missing)], check=True
        )
