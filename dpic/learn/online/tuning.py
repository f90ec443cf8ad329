"""Search on return over a tree's numbers, by a separable natural evolution strategy.

One episode says little about one tree, but a whole generation of mirrored pairs on common seeds says
which way to move every number at once.
"""

from functools import partial

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.fit.regression import MAX_TERMS
from dpic.learn.online.arena import Arena, Pitch
from dpic.learn.online.dials import Panel, panel
from dpic.learn.online.review import Judge
from dpic.rollout.episodes import Episodes

_PAIRS = 24
_PAIRS_A_SEED = 4
_LEAST_GENERATIONS = 4
_WANTED_GENERATIONS = 30
_FIRST_SIGMA = 0.2
_MEAN_RATE = 1.5
_SIGMA_RATE = 0.25
_THINNING = (0.35, 0.7)  # the part of the steps in which sums lose their surplus terms
_FAINT = 0.15
_RACE_SHARE = 0.12


def tune(arena: Arena, judge: Judge, body: Body, steps: float) -> Body:
    """The tree with better numbers, or as it was if a race finds them no better."""
    if arena.affordable(steps) < 2 * _PAIRS * _LEAST_GENERATIONS:
        return body
    begin = arena.spent
    board = panel(body, judge.review(arena, body, 16).lesson, judge.shape, arena.rng)
    if not board.dials:
        return body
    mean = np.concatenate([dial.start for dial in board.dials])
    free = [np.append(True, np.full(len(dial.inputs), dial.free_weights)) for dial in board.dials]
    sigma = _FIRST_SIGMA * np.concatenate(free)
    late, done = [], 0.0
    while done < 1:
        mean, sigma = _generation(arena, board, mean, sigma, steps / _WANTED_GENERATIONS)
        done = (arena.spent - begin) / (steps * (1 - _RACE_SHARE))
        _thin(board, mean, sigma, np.interp(done, _THINNING, (0, 1)))
        if done >= _THINNING[1]:
            late.append(mean)
    # The mean jitters about the optimum, so the mean of the late means is usually nearer to it.
    tuned = board.body(np.mean(late, axis=0) * (mean != 0), short=True)
    return arena.challenge(body, [tuned], steps * _RACE_SHARE * 1.5)


def _generation(
    arena: Arena, board: Panel, mean: np.ndarray, sigma: np.ndarray, steps: float
) -> tuple[np.ndarray, np.ndarray]:
    noise = arena.rng.standard_normal((_PAIRS, len(mean)))
    groups = [arena.sample_seeds(steps / (2 * _PAIRS)) for _ in range(_PAIRS // _PAIRS_A_SEED)]
    jobs = [
        (mean + np.outer((1, -1), sigma * row), groups[at // _PAIRS_A_SEED]) for at, row in enumerate(noise)
    ]
    played = [part for pair in arena.workers.map(partial(_pair, arena.pitch, board), jobs) for part in pair]
    arena.pay(played)
    returns = np.array([part.returns.mean() for part in played]).reshape(len(groups), -1)
    advantage = returns - returns.mean(axis=1, keepdims=True)
    if not advantage.any():
        return mean, np.minimum(sigma * 1.3, 1.0)  # a plateau: look further afield
    plus, minus = (advantage / advantage.std()).clip(-3, 3).reshape(_PAIRS, 2).T[:, :, None]
    slope = ((plus - minus) / 2 * noise).mean(axis=0)
    widening = ((plus + minus) / 2 * (noise**2 - 1)).mean(axis=0)
    return mean + _MEAN_RATE * sigma * slope, sigma * np.exp(_SIGMA_RATE * widening)


def _pair(pitch: Pitch, board: Panel, job: tuple[np.ndarray, list[int]]) -> list[Episodes]:
    vectors, seeds = job
    return [pitch.play(board.body(vector), seeds) for vector in vectors]


def _thin(board: Panel, mean: np.ndarray, sigma: np.ndarray, done: float) -> None:
    """Fix each sum's faintest weights at zero, a few at a time so that the others can make up for them."""
    for dial, numbers in zip(board.dials, board.slices, strict=True):
        if dial.free_weights and done > 0:
            weights, spreads = mean[numbers][1:], sigma[numbers][1:]
            allowed = int(len(weights) + done * (MAX_TERMS - len(weights)))
            rank = np.argsort(np.argsort(-np.abs(weights), kind="stable"))
            faint = (np.abs(weights) < _FAINT * done) & ((rank > 0) | (dial.output is not None)) & (done < 1)
            dropped = faint | (rank >= allowed)
            weights[dropped], spreads[dropped] = 0, 0
