"""The README's picture: the tree, and its action in a moment of a real drive, before the shield and after."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dpic.envs.autopilot import picture, world
from dpic.envs.autopilot.env import Autopilot
from dpic.policy.wording import Wording
from dpic_codegen.rule_text import tree_lines
from examples.autopilot.flagship import Stage

CLOSE = 3.5  # as in rules.toml
LISTED_LINES, SEARCHED_EPISODES, SEARCHED_STEPS = 16, 200, 150
RED, GREEN = "#d9363e", "#1f9d55"


def draw(before: Stage, after: Stage, output: Path) -> None:
    env, state = moment(before)
    frame = env.draw(np.flatnonzero(state[: world.BEAMS // 2] < CLOSE).tolist())
    figure = Figure((12, 4.5), layout="constrained")
    panels = figure.subplots(1, 3, width_ratios=(1.3, 1, 1))
    listing(panels[0], before)
    scene(panels[1], frame, before, state, RED)
    scene(panels[2], frame, after, state, GREEN)
    for axes, command in zip(panels, ("distill", "verify", "shield"), strict=True):
        axes.set(xticks=[], yticks=[])
        axes.set_title(f"dpic {command}", family="monospace", weight="bold", size=15)
    panels[0].set_xlabel(f"A neural driver as a tree of {before.policy.trees[0].n_leaves} leaves", size=13)
    claims = "It can steer toward a close obstacle", "Now it never does, and it brakes"
    for axes, claim, stage in zip(panels[1:], claims, (before, after), strict=True):
        axes.set_xlabel(f"{claim}\n{stage.trial.collisions:.0f} collisions in 1,000 drives", size=13)
    figure.savefig(output, dpi=120)


def listing(axes: Any, stage: Stage) -> None:
    lines = [line.replace("    ", "  ") for line in tree_lines(Wording(stage.policy))]
    axes.set_facecolor("#1c2236")
    for row, line in enumerate([*lines[:LISTED_LINES], "..."]):
        colour = "#ffd95a" if "steer" in line else "#eef1f7"
        height = 1 - (row + 1.4) / (LISTED_LINES + 2)
        axes.text(0.04, height, line, color=colour, family="monospace", size=11, clip_on=True)


def moment(before: Stage) -> tuple[Autopilot, np.ndarray]:
    """Of the real states in which the tree steers left toward a close pedestrian, the plainest to see."""
    env, moments = Autopilot(), []
    ahead, offset = (env.input_names.index(f"pedestrian_{name}[0]") for name in ("distance", "offset"))
    for seed in range(SEARCHED_EPISODES):
        state, _ = env.reset(seed=seed)
        for _ in range(SEARCHED_STEPS):
            action = before.policy.act(state)
            close = state[: world.BEAMS // 2].min() < CLOSE and 0 < state[ahead] < CLOSE
            if close and -CLOSE < state[offset] < -1 and action[0] < 0:
                moments.append((2 * state[ahead] - action[0], deepcopy(env), state))
            state, _, ended, _, _ = env.step(action)
            if ended:
                break
    return max(moments, key=lambda found: found[0])[1:]


def scene(axes: Any, frame: np.ndarray, stage: Stage, state: np.ndarray, colour: str) -> None:
    """The frame, with an arrow along the arc that the policy's steering gives."""
    steer = stage.policy.act(state)[0]
    headings = np.linspace(0, 9, 30) * np.tan(steer * world.STEER_NOTCH) / world.WHEELBASE
    path = np.cumsum([np.sin(headings), -np.cos(headings)], axis=1).T * 9 / 30
    arc = (path + picture.CAR_IN_FRAME - (0, world.CAR_HALF_LENGTH)) * picture.PIXELS_PER_METRE
    axes.imshow(frame, interpolation="lanczos")
    axes.plot(*arc[:-3].T, color=colour, linewidth=5, solid_capstyle="round")
    axes.annotate("", arc[-1], arc[-5], arrowprops={"color": colour, "width": 3, "headwidth": 16})
    verdict = f"{stage.verification.results[0].verdict}: steer = {steer}"
    box = {"facecolor": colour, "edgecolor": "none", "boxstyle": "round,pad=0.5"}
    axes.text(0.5, 0.91, verdict, color="white", size=14, ha="center", bbox=box, transform=axes.transAxes)
    axes.set(xlim=(76, 356), ylim=(450, 152), aspect="auto")
