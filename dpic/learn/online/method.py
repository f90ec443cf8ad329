"""The default method, stage by stage."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dpic.learn.fit import fitting
from dpic.learn.fit.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.imitation import ROUNDS, imitate
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.online.reshaping import prune, reshape
from dpic.learn.online.review import Enough, Judge
from dpic.learn.online.tuning import tune
from dpic.learn.teaching import Tutor
from dpic.rollout.episodes import Episodes, visit

_LEAST_SHOWN = 10_000
_SHOWN_A_LEAF = 400
_IMITATION_EPISODES = 300  # imitation gains the most from an episode, so a small budget goes to it first
_IMITATION_SHARES = (16, 64), (0.1, 0.35)  # by leaves: an edit does less for a large tree
_PRUNING_SHARE = 0.3
_EPISODES_A_PRUNED_LEAF = 120
_LARGE_ROUNDS = 6
_FAR_BEHIND = 0.6  # standard deviations of the return
_EPISODES_A_LINEAGE = 12_000
_MOST_LINEAGES = 8
_FIRST_CYCLE_EPISODES = 2500
_IDLE_CYCLES = 3
_TIDY_ROWS = 50_000


@dataclass(frozen=True)
class Stages:
    """Switches for measuring what each stage adds."""

    rounds: bool = True
    pruning: bool = True
    reshaping: bool = True
    tuning: bool = True


def watch(arena: Arena, tutor: Tutor, shape: Shape) -> Episodes:
    """The teacher's own episodes, from which imitation starts."""
    arena.announce("watching the teacher")
    steps = min(0.15 * arena.budget, max(_LEAST_SHOWN, _SHOWN_A_LEAF * shape.max_leaves))
    shown = visit(tutor.task, tutor.act, int(steps), arena.seeds)
    arena.pay([shown])
    return shown


def search(
    arena: Arena, judge: Judge, first: Lesson, steps: float, stages: Stages, start: Body | None = None
) -> bool:
    """Leave the best tree that the steps find in `arena.best`. Says whether it was good enough to stop at."""
    end = arena.spent + 0.98 * steps
    lessons = [first]
    try:
        lineages = _first_trees(arena, judge, lessons, steps, stages)
        best = _last_one_standing(
            arena, judge, [start, *lineages] if start else lineages, end - arena.spent, stages
        )
        arena.announce("searching on return")
        best = _improve(arena, judge, best, end - arena.spent, stages, keep=True)
        arena.best = _tidied(arena, judge, best, lessons, 0.015 * steps)
        if judge.target is not None:
            judge.review(arena, arena.best, arena.affordable(0.005 * steps, most=100))
    except Enough:
        return True
    return False


def _first_trees(
    arena: Arena, judge: Judge, lessons: list[Lesson], budget: float, stages: Stages
) -> list[Body]:
    shape = judge.shape
    share = float(np.interp(shape.max_leaves, *_IMITATION_SHARES))
    steps = max(share * budget, min(0.9 * budget, arena.cost(_IMITATION_EPISODES)))
    count = min(max(arena.affordable(budget) // _EPISODES_A_LINEAGE, 1), _MOST_LINEAGES)
    arena.announce("imitating the teacher")
    trees = imitate(arena, judge, lessons, shape, steps, count, ROUNDS if stages.rounds else 1)
    arena.best = trees[0]
    affordable = arena.affordable(_PRUNING_SHARE * budget) >= _EPISODES_A_PRUNED_LEAF * shape.max_leaves
    if stages.pruning and affordable and not shape.has_weights and _is_far_behind(arena, judge, trees[0]):
        arena.announce("growing a large tree")
        larger = replace(shape, max_leaves=3 * shape.max_leaves)
        [large] = imitate(arena, judge, lessons, larger, steps / 2, 1, _LARGE_ROUNDS)
        arena.announce("pruning it by return")
        arena.best = arena.challenge(
            trees[0], [prune(arena, judge, large, _PRUNING_SHARE * budget)], steps / 3
        )
        return [arena.best]
    return trees


def _is_far_behind(arena: Arena, judge: Judge, body: Body) -> bool:
    """Whether a larger tree may know something worth keeping. If not, the steps do more in other stages."""
    [played] = arena.play([body], arena.affordable(0.005 * arena.budget, most=200))
    spread = min(judge.shown.returns.std(), played.returns.std())
    return bool(judge.shown.returns.mean() - played.returns.mean() > _FAR_BEHIND * spread > 0)


def _last_one_standing(
    arena: Arena, judge: Judge, lineages: list[Body], budget: float, stages: Stages
) -> Body:
    """Improve several trees a little, then the better half some more: a poor start can lead further."""
    heats = (len(lineages) - 1).bit_length()
    steps = budget / (heats + 1.5)
    while len(lineages) > 1:
        arena.announce(f"improving {len(lineages)} trees")
        lineages = [_improve(arena, judge, body, 0.92 * steps / len(lineages), stages) for body in lineages]
        lineages = arena.race(lineages, 0.08 * steps, (len(lineages) + 1) // 2)
        arena.best = lineages[0]
    return lineages[0]


def _improve(
    arena: Arena, judge: Judge, body: Body, steps: float, stages: Stages, keep: bool = False
) -> Body:
    """Tune the numbers and edit the structure by turns, until the steps are spent or nothing changes."""
    reshaping_share = (0.3 if judge.shape.has_weights else 0.65) if stages.tuning else 1.0
    end, idle = arena.spent + steps, 0
    # Each cycle is longer than the last: the gains that are left take more episodes to tell from luck.
    cycles = max(math.isqrt(2 * arena.affordable(steps) // _FIRST_CYCLE_EPISODES), 1)
    for number in range(1, cycles + 1):
        cycle = (end - arena.spent) * number / sum(range(number, cycles + 1))
        before, cycle_end = body, arena.spent + cycle
        if stages.reshaping:
            body = reshape(arena, judge, body, reshaping_share * cycle)
            arena.best = body if keep else arena.best
        if stages.tuning:
            body = tune(arena, judge, body, cycle_end - arena.spent)
            arena.best = body if keep else arena.best
        idle = idle + 1 if body is before else 0
        if idle == _IDLE_CYCLES:
            break
    return body


def _tidied(arena: Arena, judge: Judge, body: Body, lessons: list[Lesson], steps: float) -> Body:
    """The same decisions on its own and earlier trees' states, with no idle split and short thresholds."""
    [played] = arena.play([body], arena.affordable(steps, most=1000), _TIDY_ROWS)
    earlier = Lesson.joined(lessons).sampled(_TIDY_ROWS, arena.rng)
    lesson = Lesson.joined([earlier, Lesson.on(played, judge.tutor, judge.shape)])
    return fitting.tidy(body, lesson.obs, lesson.goal)
