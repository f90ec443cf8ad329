"""Rounds of fitting trees to the teacher's advice on the states that those trees reach."""

from functools import partial

import numpy as np

from dpic.learn import fitting
from dpic.learn.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.online.review import Judge

ALPHAS = (0.0, 0.2, 2.0)  # from the advantage alone to little more than cloning
ROUNDS = 20
_ROUNDS_WITH_WEIGHTS = 7  # such trees are slow to fit, and tuning does more for them
_ROUNDS_TO_JUDGE_ALPHAS = 5
_ROWS_A_LEAF = 750
_LEAST_ROWS = 5000
_MOST_CELLS = 12_000_000
_RACE_SHARE = 0.4


def imitate(
    arena: Arena,
    judge: Judge,
    lessons: list[Lesson],
    shape: Shape,
    steps: float,
    winners: int,
    most_rounds: int,
) -> list[Body]:
    """The best few trees of all rounds, best first. A round fits one for each α, and adds to `lessons`."""
    rows = min(max(_ROWS_A_LEAF * shape.max_leaves, _LEAST_ROWS), _MOST_CELLS // lessons[0].obs.shape[1])
    rounds = min(most_rounds, _ROUNDS_WITH_WEIGHTS) if shape.has_weights else most_rounds
    rounds = arena.affordable((1 - _RACE_SHARE) * steps / len(ALPHAS) / 2, most=rounds)
    end = arena.spent + steps
    alphas, trees, means = list(ALPHAS), [], []
    for done in range(rounds):
        seen = Lesson.joined(lessons)
        # Each tree gets another sample, so that the race has several structures to pick from.
        samples = [
            seen.sampled(min(rows, len(seen.obs) * 4 // 5 + 1), arena.rng).regularised(a) for a in alphas
        ]
        fitted = arena.workers.map(partial(_fit, shape), samples)
        arena.best = arena.best or fitted[0]
        share = (end - _RACE_SHARE * steps - arena.spent) / (rounds - done) / len(fitted)
        played = arena.play(fitted, arena.affordable(share, most=100), rows // 8)
        lessons += [Lesson.on(part, judge.tutor, shape) for part in played]
        for tree, part in zip(fitted, played, strict=True):
            trees.append(tree)
            means.append(part.returns.mean())
            if means[-1] >= max(means) and shape == judge.shape:
                arena.best = tree
            judge.stop_if_enough(arena, tree, part)
        if done + 1 == _ROUNDS_TO_JUDGE_ALPHAS:
            merit = np.reshape(means, (-1, len(alphas)))[1:].mean(axis=0)
            alphas[merit.argmin()] = alphas[merit.argmax()]
    better_half = np.argsort(np.negative(means), kind="stable")[: max(len(trees) // 2, winners)]
    return arena.race([trees[index] for index in better_half], end - arena.spent, winners)


def _fit(shape: Shape, lesson: Lesson) -> Body:
    return fitting.fit(lesson.obs, lesson.goal, shape.max_leaves, splits=shape.splits)
