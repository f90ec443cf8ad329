"""The duel from the side."""

import numpy as np

from dpic.envs.canvas import Canvas, Point
from dpic.envs.fighting import duel

WIDTH, HEIGHT, PIXELS_PER_METRE = 672, 288, 48
MARGIN, HORIZON = 1.0, 5.0
COLOURS = ("#38bdff", "#ff6f61")
INK = "#eef1f7"

# How far the body leans, and where the sword hand and the sword's tip are, as (forward, up).
POSES: dict[str, tuple[float, Point, Point]] = {
    "standing": (0.05, (0.4, 1.15), (0.85, 1.8)),
    "guarding": (-0.08, (0.42, 1.0), (0.42, 1.9)),
    "winding up": (-0.15, (-0.15, 1.9), (-0.85, 2.3)),
    "striking": (0.3, (0.75, 1.3), (1.5, 1.25)),
    "stunned": (-0.38, (0.05, 0.9), (0.5, 0.25)),
}


def draw(fighters: np.ndarray, tick: int) -> np.ndarray:
    canvas = Canvas(WIDTH, HEIGHT, "#1c2236", PIXELS_PER_METRE, lambda at: (at[0] + MARGIN, HORIZON - at[1]))
    canvas.disc((9.5, 2.6), 0.8, "#f5e9c830")
    canvas.polygon(
        [(-1, 0), (-1, 1.2), (1.5, 2.4), (4, 1), (6.5, 2), (9, 0.8), (13, 2.2), (13, 0)], "#28304a"
    )
    canvas.line([(-MARGIN, -0.5), (duel.ARENA + MARGIN, -0.5)], 1.0, "#3b4260")
    canvas.text((duel.ARENA / 2, 4.45), str(duel.TICKS - tick), 0.5, INK)
    for side, fighter in enumerate(fighters):
        _gauge(canvas, side, 4.55, 0.3, fighter["health"] / duel.HEALTH[side], COLOURS[side])
        _gauge(canvas, side, 4.22, 0.12, fighter["mana"] / duel.FULL_MANA, "#b892ff")
        _figure(canvas, side, fighter)
    return canvas.frame()


def _gauge(canvas: Canvas, side: int, height: float, thickness: float, share: float, colour: str) -> None:
    start, length = (duel.ARENA + 0.5, -5.5) if side else (-0.5, 5.5)
    canvas.line([(start, height), (start + length, height)], thickness, "#ffffff20")
    if share > 0:
        canvas.line([(start, height), (start + length * share, height)], thickness, colour)


def _pose(fighter: np.void) -> str:
    if fighter["stun"]:
        return "stunned"
    if fighter["windup"]:
        return "winding up"
    if fighter["action"] < duel.ATTACKS:
        return "striking"
    return "guarding" if fighter["action"] == duel.GUARD else "standing"


def _figure(canvas: Canvas, side: int, fighter: np.void) -> None:
    def at(forward: float, up: float) -> Point:
        return fighter["position"] + (-forward if side else forward), up

    pose, colour = _pose(fighter), COLOURS[side]
    lean, hand, tip = POSES[pose]
    canvas.line([at(-0.4, 0), at(-0.2, 0.45), at(0, 0.85), at(0.28, 0.48), at(0.3, 0)], 0.15, colour)
    canvas.line([at(0, 0.8), at(lean, 1.45)], 0.24, colour)
    canvas.line([at(lean, 1.38), at(*hand)], 0.12, colour)
    canvas.disc(at(lean * 1.3, 1.7), 0.21, colour)
    canvas.line([at(*hand), at(*tip)], 0.06, INK)
    canvas.text(at(-0.3, -0.45), pose if fighter["stun"] else duel.ACTIONS[fighter["action"]], 0.3, colour)
    if fighter["combo"]:
        canvas.text(at(0, 2.75), f"combo {fighter['combo']}", 0.34, "#ffd95a")
