"""The induction that a certificate makes: stage k's sets hold each state at step k that must be followed.

So the starts lie in stage 0, a step leads from each stage into the next, and no step breaks the claim. The
last stage leads into itself, unless it is empty or the claim is over by then.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.claims import MAX_STEPS, Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.arithmetic import Floats, Form, variable
from dpic_verify.closed_loop.certificate.cases import Case, Integers, cases
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.meaning import Scope, acting, system_scope

START = -1  # the stage before step 0
_BOXES_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Image:
    """One case of a step from some sets. `sources` are their places, for each of the case's boxes.

    `old` is the state and `coordinates` the box's own variables. `new` is None if the claim is broken.
    """

    case: Case
    sources: Integers
    coordinates: list[Form]
    old: list[Form]
    new: list[Form] | None


def numbers(proof: Proof, key: str, *shape: int, finite: bool = True) -> Floats:
    """An array from a proof, whose first axis has any length if `shape` gives it as -1."""
    entry: Any = proof.get(key)
    try:
        array = np.zeros((0, *shape[1:])) if entry == [] and shape else np.array(entry, np.float64)
    except (TypeError, ValueError, OverflowError):
        array = np.array(math.nan)
    fits = array.ndim == len(shape) and all(
        size in (-1, own) for size, own in zip(shape, array.shape, strict=True)
    )
    if not fits or np.isnan(array).any() or (finite and np.isinf(array).any()):
        raise DpicError(f"{key!r} is missing, or is not numbers in the shape that this system needs")
    return array


def whole(values: Floats, what: str, least: float, most: float) -> Integers:
    if not ((values == np.floor(values)) & (least <= values) & (values <= most)).all():
        raise DpicError(f"{what} must be whole, and from {least:.0f} to {most:.0f}")
    return values.astype(np.int64)


class Stages:
    """Sets, each with a `stage` and a (low, high) box. Subclasses say what else bounds them.

    The sets hold the state with each `ignored` variable replaced by 0. Whatever reads one may get any value.
    """

    stage: Integers
    boxes: Floats

    def __init__(self, policy: Policy, system: System, claim: Claim, proof: Proof) -> None:
        self.policy, self.system, self.claim, self.n = policy, system, claim, len(system.states)
        if proof.get("variables") != list(system.states):
            raise NotShownError("its sets are of other state variables")
        self.last = int(whole(numbers(proof, "last"), "'last'", 0, 2 * MAX_STEPS))
        self.ignored = np.isin(
            range(self.n), whole(numbers(proof, "ignored", -1), "'ignored'", 0, self.n - 1)
        )
        self.start = np.where(self.ignored, 0.0, system.start)

    def state(self, case: Case, coordinates: list[Form], sources: Integers) -> list[Form] | None:
        """The state at a point of a box, or None if that point is not in the set `sources[box]`."""
        return coordinates

    def __len__(self) -> int:
        return len(self.stage)

    def start_boxes(self) -> Floats:
        return self.start[None]

    def escapes(self, image: Image, stages: Integers) -> Integers:
        """The boxes of a case, from sets of these stages, that are not shown to lead into the next stage."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise NotShownError unless the sets prove the claim."""
        claim, ends = self.claim, not (self.stage == self.last).any()
        within = math.inf if claim.within is None else claim.within
        if not (ends and self.last <= within) and not claim.always:
            raise NotShownError(f"its sets do not run out by step {within}")
        if not ends and self.last < claim.first:
            raise NotShownError(f"its sets repeat before step {claim.first}")
        for image, stages in self.images(np.flatnonzero(self.stage < within), with_starts=True):
            if len(failed := self.escapes(image, stages)):
                source, stage = image.sources[failed[0]], stages[failed[0]]
                where = "a start" if stage == START else f"a step from set {source}, of stage {stage},"
                raise NotShownError(f"{where} may {'leave the sets' if image.new else 'break the claim'}")

    def images(self, sources: Integers, with_starts: bool) -> Iterator[tuple[Image, Integers]]:
        """The cases of a step from some sets that go on or break the claim, with each box's stage."""
        if with_starts:
            boxes = self.start_boxes()
            for image in self._images(boxes, np.full(len(boxes), START), None):
                yield image, image.sources
        steps = np.clip(self.stage[sources], self.claim.first - 2, self.claim.first)  # no others differ
        for step in np.unique(steps).tolist():
            chosen = sources[steps == step]
            for image in self._images(self.boxes[chosen], chosen, step):
                yield image, self.stage[image.sources]

    def _images(self, boxes: Floats, sources: Integers, step: int | None) -> Iterator[Image]:
        disturbances = np.broadcast_to(self.system.bounds, (len(boxes), *self.system.bounds.shape))
        boxes = np.concatenate([boxes, disturbances], axis=2)
        for first in range(0, len(boxes), _BOXES_AT_ONCE):
            batch = slice(first, first + _BOXES_AT_ONCE)
            yield from filter(
                None, (image for _, image in cases(boxes[batch], partial(self._step, sources[batch], step)))
            )

    def _step(self, sources: Integers, step: int | None, case: Case) -> Image | None:
        """The step after `step`, or with None the start."""
        variables, system = [variable(case.box, axis) for axis in range(case.box.shape[1])], self.system
        coordinates, disturbances = variables[: self.boxes.shape[2]], variables[self.boxes.shape[2] :]
        if (old := self.state(case, coordinates, sources[case.rows])) is None:
            return None
        if step is None:
            ends = zip(old, *(map(case.number, side) for side in self.start.tolist()), strict=True)
            if not all(
                case.less(low, value, False) and case.less(value, high, False) for value, low, high in ends
            ):
                return None
            new = old
        else:
            known = self._readable(case, old)
            if self._outcome(system_scope(case, system, known), step, False) != "goes on":
                return None
            scope, pairs = (
                acting(case, self.policy, system, known + disturbances),
                zip(system.step, self.ignored, strict=True),
            )
            new = [case.number(0.0) if ignored else scope.value(equation) for equation, ignored in pairs]
        after = system_scope(case, system, self._readable(case, new))
        outcome = self._outcome(after, 0 if step is None else step + 1, step is not None)
        image = Image(case, sources[case.rows], coordinates, old, None if outcome == "breaks" else new)
        return None if outcome == "is over" else image

    def _readable(self, case: Case, state: list[Form]) -> list[Form]:
        return [
            case.number(math.nan) if ignored else value
            for value, ignored in zip(state, self.ignored, strict=True)
        ]

    def _outcome(self, state: Scope, step: int, may_end: bool) -> str:
        """Whether an episode breaks the claim at a step, is over, or goes on."""
        claim, system = self.claim, self.system
        if state.condition(system.fails):
            return "breaks"
        if step >= claim.first and state.condition(claim.condition) != claim.always:
            return "breaks" if claim.always else "is over"
        if may_end and state.condition(system.ends):
            return "is over" if claim.always else "breaks"
        return "goes on"
