"""Rounds of fitting trees to the teacher's advice on the states that those trees reach."""

import numpy as np

from dpic.learn import fitting
from dpic.learn.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.online.review import Judge

ALPHAS = (0.0, 0.3, 3.0)  # from the advantage alone to little more than cloning
_MOST_ROUNDS = 16
_ROWS_A_LEAF = 600
_LEAST_ROWS = 6000
_MOST_CELLS = 12_000_000


def imitate(
    arena: Arena,
    judge: Judge,
    first: Lesson,
    shape: Shape,
    steps: float,
    winners: int,
    rounds: int = _MOST_ROUNDS,
) -> list[Body]:
    """The best few trees of all rounds, best first. Each round fits one for each α."""
    rows = min(max(_ROWS_A_LEAF * shape.max_leaves, _LEAST_ROWS), _MOST_CELLS // first.obs.shape[1])
    rounds = min(rounds, arena.affordable(0.6 * steps / len(ALPHAS) / 2))
    end = arena.spent + steps
    lessons, trees, means = [first], [], []
    for done in range(rounds):
        fitted = [_fit(lessons, alpha, shape, rows, arena.rng) for alpha in ALPHAS]
        arena.best = arena.best or fitted[1]
        count = arena.affordable((end - 0.4 * steps - arena.spent) / (rounds - done) / len(fitted), most=100)
        played = arena.play(fitted, count, rows // 8)
        lessons += [Lesson.on(part, judge.tutor, shape) for part in played]
        for tree, part in zip(fitted, played, strict=True):
            trees.append(tree)
            means.append(part.returns.mean())
            if means[-1] >= max(means):
                arena.best = tree if shape == judge.shape else arena.best
                judge.stop_if_enough(arena, tree, part)
    better_half = np.argsort(np.negative(means), kind="stable")[: max(len(trees) // 2, winners)]
    return arena.race([trees[index] for index in better_half], end - arena.spent, winners)


def _fit(lessons: list[Lesson], alpha: float, shape: Shape, rows: int, rng: np.random.Generator) -> Body:
    """Each tree sees another part of the lessons, so that the race has several structures to pick from."""
    chosen = [lesson for lesson in lessons[:-1] if rng.random() < 0.6] + lessons[-1:]
    lesson = Lesson.joined(chosen).sampled(rows, rng).regularised(alpha)
    return fitting.fit(lesson.obs, lesson.goal, shape.max_leaves, splits=shape.splits)
