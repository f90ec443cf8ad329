"""Many trees that differ only in their numbers. Compiled episodes play them without building any."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.parameters import Parameters
from dpic.policy.bodies import ContinuousTree
from dpic.tape.trees import ONE, Shape


class Layout:
    """The linear map from a vector of `parameters` to the numbers of a `shape` that has room for them all."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    @cached_property
    def _dense(self) -> Body:
        return self.parameters.tree(self.parameters.start, dense=True)

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.parameters.policy, self._dense)

    @cached_property
    def _slopes(self) -> np.ndarray:
        shape, parameters, body = self.shape, self.parameters, self._dense
        slopes = np.zeros((len(parameters.start), len(shape.numbers)))
        for affine, numbers in zip(parameters.affines, parameters.slices, strict=True):
            places = np.flatnonzero(shape.owners == affine.node)
            if affine.node < 0:
                assert isinstance(body, ContinuousTree)
                sizes = [len(total.parts) if total else 1 for total in body.formula[~affine.node]]
                places = np.split(places, np.cumsum(sizes))[affine.output]
            [offset], weights = places[shape.inputs[places] == ONE], places[shape.inputs[places] != ONE]
            sign = 1 if affine.node < 0 else -1  # a threshold is minus the offset
            slopes[numbers.start, offset] = sign * affine.scale
            if affine.free_weights and len(weights):
                own = np.arange(numbers.start + 1, numbers.stop)
                slopes[own, weights] = affine.scale / affine.spread
                slopes[own, offset] = -sign * affine.scale * affine.centre / affine.spread
        return slopes

    def numbers(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(self.shape.numbers + (vectors - self.parameters.start) @ self._slopes)


@dataclass(frozen=True)
class Variants:
    """A tree for each row of `vectors`."""

    layout: Layout
    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    def __iter__(self) -> Iterator[Body]:
        return map(self.layout.parameters.tree, self.vectors)

    @property
    def numbered(self) -> tuple[Shape, np.ndarray]:
        return self.layout.shape, self.layout.numbers(self.vectors)
