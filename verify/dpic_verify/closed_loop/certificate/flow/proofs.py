"""A proof of the kind `flowpipe`: its data, and the check that its pieces cover every episode."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpic.base.deadline import timed
from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.rules import check_keys
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.flow.episodes import FINEST, Episodes
from dpic_verify.closed_loop.certificate.flow.substeps import ClosedLoop, Decision, Rates
from dpic_verify.closed_loop.certificate.flow.zonotopes import (
    HUGE,
    MAX_GENERATORS,
    MAX_VARIABLES,
    TINY,
    Array,
    Sets,
)

LISTS = "boxes", "cuts", "substeps", "merges"
_NUMBERS_AT_ONCE = 1 << 17  # in the generators of the pieces that are followed together


def check(policy: Policy, system: System, claim: Claim, proof: Proof) -> list[str]:
    """Lines that say what the proof shows."""
    check_keys(proof, ("kind", "followed", "start", "home", "return"))
    names = _listed(proof.get("followed"), "followed")
    if "home" in proof and claim.always:  # what holds for ever holds up to any step
        claim = replace(claim, within=None)
    loop = ClosedLoop(policy, system, claim, [row for row, name in enumerate(system.states) if name in names])
    if names != [system.states[row] for row in loop.followed]:
        raise NotShownError("it follows other variables than the system has")
    if loop.size > MAX_VARIABLES:
        raise NotShownError(f"the checker takes up to {MAX_VARIABLES} variables")
    if (system.period or 0) < TINY:  # its substeps would underflow
        raise NotShownError(f"the checker takes periods of {TINY:g} seconds or more")
    home = _numbers(proof["home"], (2, len(names)), "home") if "home" in proof else None
    if home is not None and (home[0] > home[1]).any():
        raise NotShownError("its home is empty")
    if home is not None and not claim.always:
        raise NotShownError("it is for a claim with 'always'")
    count = _check_stage(loop, proof.get("start"), system.start[:, loop.followed], 0, home)
    if home is not None:  # from this step on, all steps are alike
        count += _check_stage(loop, proof.get("return"), home, max(claim.first, 1), home)
    idle = ", ".join(name for name in system.states if name not in names)
    return [
        *[f"it does not depend on {idle}, whose equations were not followed"] * bool(idle),
        f"rechecked at every instant, from {count} box{'es' * (count > 1)} of states"
        + ", with a box to which every episode returns" * (home is not None),
        "trusts the equations, with each flow in real numbers and the rest in double; "
        "that each decision takes no time; sin, cos and exp to within 1e-14",
    ]


def batches(loop: ClosedLoop, generators: Sequence[int]) -> Iterator[tuple[int, Array]]:
    """Pieces with equal numbers of generators, few enough to follow together."""
    for most in sorted(set(generators)):
        pieces = np.flatnonzero(np.equal(generators, most))
        for batch in np.array_split(
            pieces, min(1 + len(pieces) * most * loop.size // _NUMBERS_AT_ONCE, len(pieces))
        ):
            yield most, batch


def _check_stage(loop: ClosedLoop, stage: Any, box: Array, first: int, home: Array | None) -> int:
    if not isinstance(stage, dict):
        raise DpicError("'start', and with a 'home' also 'return', must be a table")
    check_keys(stage, ("halvings", "pieces"))
    boxes, pieces = (
        _halved(box, _listed(stage.get("halvings"), "halvings")),
        _listed(stage.get("pieces"), "pieces"),
    )
    if len(boxes) != len(pieces):
        raise NotShownError(f"its halvings make {len(boxes)} pieces, and it has {len(pieces)}")
    guide = _Reader(loop, pieces)
    least = len(loop.system.states)
    generators = [_whole(piece.get("generators"), least, MAX_GENERATORS, "generators") for piece in pieces]
    for most, batch in batches(loop, generators):
        Episodes(loop, guide, most, first, home).follow(np.array([boxes[place] for place in batch]), batch)
    return len(pieces)


def _halved(box: Array, halvings: list[Any]) -> list[Array]:
    """Each halving leaves the lower half in the box's place, and puts the upper half last."""
    boxes = [box]
    for halving in timed(halvings):
        place, axis = _listed(halving, "a halving", 2)
        place, axis = (
            _whole(place, 0, len(boxes) - 1, "a piece"),
            _whole(axis, 0, box.shape[1] - 1, "an axis"),
        )
        lower, upper = boxes[place].copy(), boxes[place].copy()
        lower[1, axis] = upper[0, axis] = boxes[place][:, axis].mean()
        boxes[place] = lower
        boxes.append(upper)
    return boxes


class _Reader:
    """The guide that takes each choice from a piece's lists, in order."""

    def __init__(self, loop: ClosedLoop, pieces: list[Any]) -> None:
        if not all(isinstance(piece, dict) for piece in pieces):
            raise DpicError("each piece must be a table")
        for piece in pieces:
            check_keys(piece, ("generators", *LISTS))
        self._loop = loop
        self._lists = [{key: iter(_listed(piece.get(key), key)) for key in LISTS} for piece in pieces]

    def _next(self, piece: int, key: str) -> Any:
        for entry in itertools.islice(self._lists[piece][key], 1):
            return entry
        raise NotShownError(f"the {key} of piece {piece} run out before its episodes are over")

    def box(self, piece: int, low: Array, high: Array) -> Array:
        return _numbers(self._next(piece, "boxes"), (2, len(low)), "a box")

    def cuts(self, decision: Decision, step: int) -> list[str | None]:
        names = [self._next(piece, "cuts") for piece in decision.logic.sets.piece]
        if not all(name is None or isinstance(name, str) for name in names):
            raise DpicError("a cut must be the name of a test, or null")
        return names

    def substeps(self, sets: Sets, step: int, ticks: Array, last: Rates | None) -> tuple[Array, Array, Array]:
        rows = [_listed(self._next(piece, "substeps"), "a substep", 3) for piece in sets.piece]
        levels = np.array([_whole(row[0], 0, FINEST, "a substep's level") for row in rows])
        bounds = _numbers(
            [row[1:] for row in rows], (len(rows), 2, len(self._loop.moving)), "a substep's rates"
        )
        return levels, bounds[:, 0], bounds[:, 1]

    def merges(self, piece: int, sets: list[Sets]) -> Iterator[tuple[int, int, Array]]:
        for merge in _listed(self._next(piece, "merges"), "a step's merges"):
            *places, frame = _listed(merge, "a merge", 3)
            first, second = (_whole(place, 0, 1 << 30, "a set's place") for place in places)
            if max(first, second) >= len(sets):
                raise NotShownError(f"piece {piece} merges a set that is not there")
            frame = _numbers(frame, (len(self._loop.system.states),) * 2, "a frame")
            if not np.linalg.slogdet(frame)[0]:
                raise DpicError("a frame has no inverse")
            yield first, second, frame

    def refuse(self, pieces: Array, step: int, why: str) -> None:
        raise NotShownError(f"at step {step} of piece {pieces[0]}, {why}")


def _listed(value: Any, what: str, length: int | None = None) -> list[Any]:
    if not isinstance(value, list) or length not in (None, len(value)):
        raise DpicError(f"{what} must be a list" + f" of {length} entries" * (length is not None))
    return value


def _whole(value: Any, least: int, most: int, what: str) -> int:
    if type(value) is not int or not least <= value <= most:
        raise DpicError(f"{what} must be a whole number from {least} to {most}")
    return value


def _numbers(value: Any, shape: tuple[int, ...], what: str) -> Array:
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "if" or array.shape != shape or not (np.abs(array) <= HUGE).all():
        raise DpicError(f"{what} must be {' by '.join(map(str, shape[-2:]))} numbers, none beyond {HUGE:g}")
    return array.astype(np.float64)
