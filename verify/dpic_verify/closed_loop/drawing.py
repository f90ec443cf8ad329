"""A picture of each claim: the sets that were shown to hold every episode, and the episode that fails."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError, import_extra
from dpic.spec.claims import Claim, Claims
from dpic.spec.systems import System
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.coordinates import plain_layout
from dpic_verify.closed_loop.engines.falsification import random_trials
from dpic_verify.closed_loop.engines.findings import NOTHING_YET, Reach
from dpic_verify.closed_loop.engines.identification import sample
from dpic_verify.closed_loop.engines.refinement import refine
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.results import ClaimResult
from dpic_verify.closed_loop.sets.images import Horizon
from dpic_verify.closed_loop.sets.reachability import Reachability
from dpic_verify.closed_loop.simulation import simulate

_FORMATS = ("png", "svg", "pdf")
_PIXELS = 500
_CELLS = 250_000
_MOST_PANELS = 4
_MOST_BOXES_KEPT = 1 << 21
_SEARCH_WORK = 1.0
_EPISODES, _HORIZON = 12, 500
_SETS, _SAMPLES, _FAILURE = "#9ecae1", "#3b6a8c", "#d62728"


def check_drawing(path: storage.PathLike) -> None:
    """Refuse, before any proof starts, a picture that cannot be made."""
    if _format(path) not in _FORMATS:
        raise DpicError(f"cannot draw {path}: its name must end in .png, .svg or .pdf")
    storage.check_output(path)
    import_extra("matplotlib", "report")


def _format(path: storage.PathLike) -> str:
    return Path(path).suffix[1:].lower()


def draw(claims: Claims, results: Sequence[ClaimResult], path: storage.PathLike) -> None:
    """A row for each claim, and a panel for each pair of state variables."""
    check_drawing(path)
    n_panels = min((len(claims.system.states) + 1) // 2, _MOST_PANELS)
    size = 1 + 5.5 * n_panels, 4.5 * len(results)
    figure = import_extra("matplotlib.figure", "report").Figure(figsize=size, layout="constrained")
    rows = figure.subfigures(len(results), squeeze=False)[:, 0]
    for row, claim, result in zip(rows, claims.claims, results, strict=True):
        row.suptitle(f"{result.name}: {result.verdict}", parse_math=False)
        if result.verdict != "vacuous":
            contents = (_of_flow if claims.system.flow else _of_steps)(claims, claim, vars(result)["reach"])
            _draw_claim(row, n_panels, claims.system, result, *contents)
    with storage.replacing(path) as file:
        figure.savefig(file, format=_format(path), dpi=110)


def _of_steps(claims: Claims, claim: Claim, own: Reach | None) -> tuple[Reach, Iterable[Floats], Floats]:
    """How far the sets go, batches of boxes around them, and simulated episodes."""
    loop, horizon = Loop(claims.policy, claims.system, claim), claim.horizon(_HORIZON)
    trials = random_trials(loop, loop.system.start, _EPISODES, np.random.default_rng(0))
    reach, runs = (
        _drawable(loop, own),
        simulate(loop, trials.starts, trials.disturbances, horizon, recorded=horizon),
    )
    return reach, _reached(loop, reach), runs.track


def _of_flow(claims: Claims, claim: Claim, own: Reach | None) -> tuple[Reach, Iterable[Floats], Floats]:
    from dpic_verify.closed_loop.flow import sampling, verdicts

    played = sampling.Sampler(claims.policy, claims.system).recorded(claim.horizon(_HORIZON), _EPISODES)
    boxes = own.boxes() if isinstance(own, verdicts.Flowpipe) else ()
    return own or NOTHING_YET, boxes, sampling.tracks(played)


def _draw_claim(
    row: Any,
    n_panels: int,
    system: System,
    result: ClaimResult,
    reach: Reach,
    sets: Iterable[Floats],
    tracks: Floats,
) -> None:
    """A state of one variable is drawn against the step, which stands as one more variable."""
    names = (*system.states, "step")
    last = len(system.states) - 1
    pairs = [(min(2 * n, last - 1), min(2 * n + 1, last)) if last else (1, 0) for n in range(n_panels)]
    shadows = [_Shadow(pair) for pair in pairs]
    for boxes in sets:
        for shadow in shadows:
            shadow.add(boxes)

    extent = "may be reached" + ("" if reach.proved else f" by step {reach.steps}")
    panels = row.subplots(1, n_panels, squeeze=False)[0]
    for panel, pair, shadow in zip(panels, pairs, shadows, strict=True):
        shadow.draw(panel, extent)
        for number, track in enumerate(tracks):
            label = None if number else "simulated"
            panel.plot(*_timed(track)[:, pair].T, color=_SAMPLES, linewidth=0.4, alpha=0.6, label=label)
        if result.counterexample:
            points = _timed(np.array(result.counterexample.trajectory))[:, pair]
            panel.plot(*points.T, color=_FAILURE, marker="X", markevery=[-1], label="failing")
        starts = np.column_stack([system.start, [0, 0]])[:, pair]
        panel.plot(starts[[0, 1, 1, 0, 0], 0], starts[[0, 0, 1, 1, 0], 1], color="black", label="starts")
        panel.set(xlabel=names[pair[0]], ylabel=names[pair[1]])
    row.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)


def _timed(track: Floats) -> Floats:
    return np.column_stack([track, np.arange(len(track))])


def _drawable(loop: Loop, reach: Reach | None) -> Reach:
    """The verdict's own sets. If it has none to draw, those of the grid that soon gets furthest."""
    if reach and (reach.grid or (reach.parts is not None and loop.n_states > 1)):
        return reach
    best = NOTHING_YET
    for finding in refine(loop, plain_layout(sample(loop))):
        if isinstance(finding, Reach) and (finding.proved or finding.steps >= best.steps):
            best = finding
        if best.proved or loop.work > _SEARCH_WORK:
            break
    return best


def _reached(loop: Loop, reach: Reach) -> Iterator[Floats]:
    """Batches of boxes, around the state and the step."""

    def spanning(boxes: Floats, first: float, last: float) -> Floats:
        return np.concatenate([boxes, np.broadcast_to([[first], [last]], (len(boxes), 2, 1))], axis=2)

    if reach.parts is not None:
        attempt = Reachability(loop, plain_layout(sample(loop)).grid(_CELLS ** (1 / loop.n_states)))
        collections.deque(attempt.advance(loop.step, reach.parts, Horizon(reach.steps, 1, False)), maxlen=0)
        yield spanning(np.concatenate([reach.parts, attempt.boxes]), 0, reach.steps)
    elif reach.grid:
        attempt, step = Reachability(loop, reach.grid), -1
        for _ in attempt.run():
            if attempt.steps > step and len(attempt.fresh):
                step = attempt.steps
                last = step + 1 if step < reach.grid.accumulate_from else reach.steps + 1
                yield spanning(attempt.around(attempt.fresh), step - 0.5, last - 0.5)
            if attempt.steps == reach.steps:
                break


class _Shadow:
    """The union of boxes, seen along all but two axes."""

    def __init__(self, pair: tuple[int, int]) -> None:
        self.pair, self.count = pair, 0
        self.boxes: list[Floats] = []

    def add(self, boxes: Floats) -> None:
        self.boxes.append(boxes[:, :, self.pair])
        self.count += len(boxes)
        if self.count > _MOST_BOXES_KEPT:  # keep the pixels that they cover in their stead
            covered, (low, high) = self._pixels()
            corners = np.argwhere(covered)[:, None] + np.array([[0.01], [0.99]])
            self.boxes, self.count = [low + corners * (high - low) / _PIXELS], len(corners)

    def _pixels(self) -> tuple[np.ndarray, Floats]:
        boxes = np.concatenate(self.boxes)
        low, high = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
        high = np.maximum(high, low + 1e-6 * (1 + np.abs(low)))
        corners = np.minimum((boxes - low) / (high - low) * _PIXELS, _PIXELS - 1).astype(int) + np.array(
            [[0], [1]]
        )
        counts = np.zeros((_PIXELS + 1, _PIXELS + 1), np.int64)
        for across, up in np.ndindex(2, 2):
            np.add.at(counts, (corners[:, across, 0], corners[:, up, 1]), 1 if across == up else -1)
        return counts.cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0, np.array([low, high])

    def draw(self, panel: Any, label: str) -> None:
        if self.boxes:
            covered, span = self._pixels()
            colours = import_extra("matplotlib.colors", "report").ListedColormap(["none", _SETS])
            panel.use_sticky_edges = False
            panel.imshow(
                covered.T, colours, vmin=0, vmax=1, aspect="auto", origin="lower", extent=span.T.ravel()
            )
            panel.fill([], [], color=_SETS, label=label)
