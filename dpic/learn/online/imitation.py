"""Rounds of fitting trees to the teacher's advice on the states that those trees reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpic.learn.fit import fitting
from dpic.learn.fit.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.online.review import Judge
from dpic.rollout.episodes import Episodes

ALPHAS = (0.0, 0.2, 2.0)  # from the advantage alone to little more than cloning
ROUNDS = 24
_ROUNDS_WITH_WEIGHTS = 6  # such trees are slow to fit, and tuning does more for them
_ROUNDS_A_SEASON = 6  # after each, the worst recipe gives way to the best
_FRESH_ROUNDS = 3
_MOST_FRESH_LEAVES = 8
_ROWS_A_LEAF = 750
_LEAST_ROWS = 5000
_MOST_CELLS = 12_000_000
_RACE_SHARE = 0.4
_RARELY = 0.05


@dataclass(frozen=True)
class _Recipe:
    """`focus` is the share of the states that come from just before a mishap."""

    alpha: float
    focus: float = 0.0

    def lesson(self, seen: Lesson, mishaps: Lesson | None, rows: int, rng: np.random.Generator) -> Lesson:
        # Each tree gets another sample, so that the race has several structures to pick from.
        rows = min(rows, len(seen.obs) * 4 // 5 + 1)
        parts = [mishaps.sampled(int(self.focus * rows), rng)] if mishaps and self.focus * rows >= 1 else []
        parts.append(seen.sampled(rows - sum(len(part.obs) for part in parts), rng))
        return Lesson.joined(parts).regularised(self.alpha)


_RECIPES = (*map(_Recipe, ALPHAS), _Recipe(ALPHAS[1], focus=0.4))


def imitate(
    arena: Arena,
    judge: Judge,
    lessons: list[Lesson],
    shape: Shape,
    steps: float,
    winners: int,
    most_rounds: int,
) -> list[Body]:
    """The best few trees of all rounds, best first. A round fits one by each recipe, and adds a lesson."""
    rows = min(max(_ROWS_A_LEAF * shape.max_leaves, _LEAST_ROWS), _MOST_CELLS // lessons[0].obs.shape[1])
    rounds = min(most_rounds, _ROUNDS_WITH_WEIGHTS) if shape.has_weights else most_rounds
    rounds = arena.affordable((1 - _RACE_SHARE) * steps / len(_RECIPES) / 1.5, most=rounds)
    end = arena.spent + steps
    recipes, fitted, trees, means, mishaps = list(_RECIPES), list[Body](), [], [], list[Lesson]()
    for done in range(rounds):
        seen, before_mishaps = Lesson.joined(lessons), Lesson.joined(mishaps) if mishaps else None
        samples = [recipe.lesson(seen, before_mishaps, rows, arena.rng) for recipe in recipes]
        # A small tree is best fitted afresh. A large one has more to lose by that than to find.
        builds_on = done >= _FRESH_ROUNDS and shape.max_leaves > _MOST_FRESH_LEAVES
        starts: Sequence[Body | None] = fitted if builds_on else [None] * len(recipes)
        fitted = arena.workers.map(partial(_fit, shape), list(zip(samples, starts, strict=True)))
        arena.best = arena.best or fitted[0]
        share = (end - _RACE_SHARE * steps - arena.spent) / (rounds - done) / len(fitted)
        played = arena.play(fitted, arena.affordable(share, most=100), rows // 8)
        together = Episodes.joined(played)
        lessons.append(Lesson.on(together, judge.tutor, shape))
        mishaps += _before_mishaps(lessons[-1], together, judge.shown, arena.rng)
        for tree, part in zip(fitted, played, strict=True):
            trees.append(tree)
            means.append(part.returns.mean())
            if means[-1] >= max(means) and shape == judge.shape:
                arena.best = tree
            judge.stop_if_enough(arena, tree, part)
        if (done + 1) % _ROUNDS_A_SEASON == 0:
            merit = np.reshape(means, (-1, len(recipes)))[1 - _ROUNDS_A_SEASON :].mean(axis=0)
            worst, best = merit.argmin(), merit.argmax()
            recipes[worst], fitted[worst] = recipes[best], fitted[best]
    entrants = max(arena.affordable((end - arena.spent) / 3, most=len(trees) // 2), winners)
    best_first = np.argsort(np.negative(means), kind="stable")
    return arena.race([trees[index] for index in best_first[:entrants]], end - arena.spent, winners)


def _before_mishaps(
    lesson: Lesson, played: Episodes, shown: Episodes, rng: np.random.Generator
) -> list[Lesson]:
    """States drawn by how far the next rewards fell below what the teacher nearly always gets, if any did.

    Costs say which mistakes the teacher minds, and not which end in a crash. These states are a tiny
    share of all, but hold the mistakes that lose the return.
    """
    blame = (np.quantile(shown.outlooks, _RARELY) - played.outlooks).clip(min=0)
    if not blame.any():
        return []
    count = min(len(blame) // 5 + 1, 8 * int(np.count_nonzero(blame)))
    return [lesson.take(rng.choice(len(blame), count, p=blame / blame.sum()))]


def _fit(shape: Shape, job: tuple[Lesson, Body | None]) -> Body:
    lesson, start = job
    fit = fitting.fit if start is None else partial(fitting.refit, start)
    return fit(lesson.obs, lesson.goal, shape.max_leaves, splits=shape.splits)
