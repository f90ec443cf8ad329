"""Smooth shapes on an RGB frame, drawn in a scene's own units."""

from collections.abc import Callable, Iterable

import numpy as np

from dpic.base.errors import import_extra

Point = tuple[float, float]

_OVERSAMPLING = 3  # Pillow does not smooth edges, so it draws large and shrinks


class Canvas:
    """`project` takes a point of the scene to the frame, in units of `scale` pixels from the top left.

    Colours are "#rrggbb" or "#rrggbbaa".
    """

    def __init__(
        self, width: int, height: int, background: str, scale: float, project: Callable[[Point], Point]
    ) -> None:
        size = (width * _OVERSAMPLING, height * _OVERSAMPLING)
        self._image = import_extra("PIL.Image", "report").new("RGB", size, background)
        self._pen = import_extra("PIL.ImageDraw", "report").Draw(self._image, "RGBA")
        self._scale = scale * _OVERSAMPLING
        self._project = project

    def polygon(self, corners: Iterable[Point], colour: str) -> None:
        self._pen.polygon([self._pixel(corner) for corner in corners], colour)

    def line(self, points: Iterable[Point], width: float, colour: str) -> None:
        pixels = [self._pixel(point) for point in points]
        self._pen.line(pixels, colour, max(round(width * self._scale), 1), joint="curve")

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        self._pen.circle(self._pixel(centre), radius * self._scale, colour)

    def text(self, centre: Point, text: str, size: float, colour: str) -> None:
        self._pen.text(self._pixel(centre), text, colour, anchor="mm", font_size=size * self._scale)

    def frame(self) -> np.ndarray:
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: Point) -> Point:
        x, y = self._project(point)
        return x * self._scale, y * self._scale
