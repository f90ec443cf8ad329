"""The driving scene from above, with the car pointing up."""

import math
from collections.abc import Collection
from typing import cast

import numpy as np

from dpic.envs.autopilot import world
from dpic.envs.autopilot.world import CAR_HALF_LENGTH, HALF_WIDTH
from dpic.envs.canvas import Canvas, Point

WIDTH, HEIGHT, PIXELS_PER_METRE = 432, 480, 12
CAR_IN_FRAME = (18.0, 33.5)
SIGHT = 50
COATS = ("#ffb020", "#ff6f91", "#b892ff", "#4dd8c0")
SHADOW = "#00000038"


def draw(road: np.ndarray, cars: np.ndarray, walkers: np.ndarray, beams: Collection[int]) -> np.ndarray:
    car = cars[0]

    def project(point: Point) -> Point:
        ahead, right = world.relative(car["x"], car["y"], car["heading"], *point)
        return CAR_IN_FRAME[0] + right, CAR_IN_FRAME[1] - ahead

    canvas = Canvas(WIDTH, HEIGHT, "#8fbf7f", PIXELS_PER_METRE, project)
    _road(canvas, road, int(car["along"]))
    _radar(canvas, car, world.sense(road, cars, walkers)[: world.BEAMS], beams)
    for index, walker in enumerate(walkers):
        course = world.place(road, walker["along"], 0.0)[2] + walker["course"]
        _pedestrian(canvas, walker, course, COATS[index % len(COATS)])
    _car(canvas, car)
    return canvas.frame()


def _road(canvas: Canvas, road: np.ndarray, here: int) -> None:
    def at(along: float, offset: float) -> Point:
        return cast("Point", world.place(road, float(along), float(offset))[:2])

    def paint(start: float, end: float, left: float, right: float, colour: str) -> None:
        steps = np.linspace(start, end, math.ceil(end - start) + 1)
        canvas.polygon([*(at(s, left) for s in steps), *(at(s, right) for s in steps[::-1])], colour)

    first, last = (here - SIGHT) // 4 * 4, here + SIGHT
    paint(first, last, -HALF_WIDTH - 2, HALF_WIDTH + 2, "#d5d2c4")
    paint(first, last, -HALF_WIDTH - 0.4, HALF_WIDTH + 0.4, "#f4f4f0")
    paint(first, last, -HALF_WIDTH, HALF_WIDTH, "#3b414d")
    for along in range(first, last, 4):
        paint(along, along + 2, -0.08, 0.08, "#ffffff90")
        for side in (-1, 1):
            paint(along, along + 2, side * HALF_WIDTH, side * (HALF_WIDTH + 0.4), "#d9574e")
            # Scenery must not draw on the task's random numbers.
            scatter = math.sin(along * 12.9 + side * 4.1)
            if scatter > -0.2:
                spot, radius = at(along, side * (HALF_WIDTH + 5 + 30 * scatter % 7)), 1.3 + 0.6 * scatter
                canvas.disc((spot[0] + 0.3, spot[1] + 0.3), radius, SHADOW)
                canvas.disc(spot, radius, "#4e8f57")
                canvas.disc((spot[0] - 0.3, spot[1] - 0.3), radius * 0.6, "#62a468")
    for column in range(int(2 * HALF_WIDTH)):
        line = world.DESTINATION + column % 2
        paint(line, line + 1, column - HALF_WIDTH, column + 1 - HALF_WIDTH, "#f4f4f0")


def _from(body: np.void, heading: float, ahead: float, right: float = 0.0) -> Point:
    cos, sin = math.cos(heading), math.sin(heading)
    return body["x"] + ahead * cos - right * sin, body["y"] + ahead * sin + right * cos


def _radar(canvas: Canvas, car: np.void, distances: np.ndarray, picked: Collection[int]) -> None:
    bumper = _from(car, car["heading"], CAR_HALF_LENGTH)
    aheads, rights = CAR_HALF_LENGTH + distances * world.BEAM_COS, distances * world.BEAM_SIN
    ends = [_from(car, car["heading"], ahead, right) for ahead, right in zip(aheads, rights, strict=True)]
    canvas.polygon([bumper, *ends], "#ffffff12")
    for end in ends:
        canvas.line([bumper, end], 0.05, "#ffffff40")
    for beam in picked:
        canvas.line([bumper, ends[beam]], 0.17, "#38bdff")
        canvas.disc(ends[beam], 0.25, "#38bdff")


def _pedestrian(canvas: Canvas, walker: np.void, course: float, coat: str) -> None:
    canvas.disc(_from(walker, course, 0.0), 0.85, coat + "48")
    canvas.line([_from(walker, course, 0.0), _from(walker, course, 0.8 + walker["speed"])], 0.1, coat)
    for shoulder in (-0.25, 0.0, 0.25):
        canvas.disc(_from(walker, course, 0.0, shoulder), 0.28, coat)
    canvas.disc(_from(walker, course, 0.05), 0.21, "#4a3226")


def _car(canvas: Canvas, car: np.void) -> None:
    def panel(right_half: list[Point], colour: str) -> None:
        outline = right_half + [(ahead, -right) for ahead, right in reversed(right_half)]
        canvas.polygon([_from(car, car["heading"], *corner) for corner in outline], colour)

    panel([(2.1, 0.7), (1.7, 1.1), (-2.0, 1.1), (-2.3, 0.8)], SHADOW)
    panel([(2.0, 0.5), (1.85, 0.78), (1.4, 0.9), (-1.7, 0.9), (-2.0, 0.68)], "#f7f8fa")
    panel([(1.05, 0.4), (0.9, 0.74), (-1.35, 0.72), (-1.5, 0.4)], "#24364f")
    panel([(0.3, 0.6), (-0.95, 0.6)], "#e3e7ee")
    for side in (-0.58, 0.58):
        canvas.disc(_from(car, car["heading"], 1.8, side), 0.15, "#ffd95a")
        canvas.disc(_from(car, car["heading"], -1.88, side), 0.13, "#e5484d")
