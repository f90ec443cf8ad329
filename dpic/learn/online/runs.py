"""One run of a method at one size, and runs at several sizes."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dpic.base.progress import Progress, quiet
from dpic.learn import paper
from dpic.learn.fit.goals import Body
from dpic.learn.online.arena import Arena, Pitch
from dpic.learn.online.claims import Examiner, search_until_proved
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.online.method import Stages, search, watch
from dpic.learn.online.review import Judge
from dpic.learn.teaching import Tutor
from dpic.rollout.episodes import play, visit
from dpic.rollout.seeds import training_seeds
from dpic.rollout.workers import Workers

BUDGETS = ((1e-4, 6_000_000), (4e-4, 2_500_000), (1e-3, 1_000_000), (1e-2, 100_000), (math.inf, 20_000))
"""The default steps, by the most seconds that one takes. Wide tiers keep load from moving it."""

_TIMED_STEPS = 100
_PAPER_ROWS = 400_000
_PAPER_EPISODES = 300
_STEPS_A_VIPER_ROUND = 100_000


@dataclass(frozen=True)
class School:
    """Who teaches, where trees play, and who examines them."""

    tutor: Tutor
    pitch: Pitch
    workers: Workers
    examiner: Examiner | None = None
    history: "History" = field(default_factory=lambda: History())


@dataclass(frozen=True)
class Plan:
    shape: Shape
    steps: int
    seed: int = 0
    method: str | None = None  # one of the paper's
    target: float | None = None
    stages: Stages = field(default_factory=Stages)


@dataclass(frozen=True)
class Outcome:
    body: Body
    steps: int
    enough: bool = False  # it reaches the target, or the top return in every episode
    proved: bool = False
    interrupted: bool = False
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class History:
    """The finished runs and the one under way, so that a tree is left whenever the work is stopped."""

    outcomes: list[Outcome] = field(default_factory=list)
    arena: Arena | None = None
    chosen: Outcome | None = None

    def best(self) -> Outcome | None:
        """The best tree so far, with all the steps spent. It is found without playing any episode."""
        found = self.chosen or next(reversed(_finalists(self.outcomes)), None)
        if found is None and self.arena and self.arena.best:
            found = Outcome(self.arena.best, 0)
        steps = sum(outcome.steps for outcome in self.outcomes) + (self.arena.spent if self.arena else 0)
        return found and replace(found, steps=steps, interrupted=True)


def default_steps(tutor: Tutor) -> int:
    """The budget for an environment of this speed."""
    marks = []

    def timed(row: np.ndarray) -> Any:
        marks.append(time.perf_counter())
        action = tutor.act(row)
        marks.append(time.perf_counter())
        return action

    task = replace(tutor.task, max_episode_steps=min(_TIMED_STEPS, tutor.task.max_episode_steps))
    play(task, timed, training_seeds(0), enough=lambda _, lengths: sum(lengths) >= _TIMED_STEPS)
    seconds = np.quantile(np.diff(marks)[1::2], 0.25)
    return next(steps for slowest, steps in BUDGETS if seconds <= slowest)


def run(school: School, plan: Plan, progress: Progress) -> Outcome:
    """Learn one tree."""
    arena = school.history.arena = _arena(school, plan, progress)
    found = _by_the_paper(arena, school, plan) if plan.method else _by_default(arena, school, plan)
    assert arena.best is not None
    school.history.outcomes.append(outcome := Outcome(arena.best, arena.spent, **found))
    school.history.arena = None
    return outcome


def sweep(school: School, plan: Plan, progress: Progress) -> list[Outcome]:
    """A run at 2, 4, 8... leaves, up to the most that are allowed."""
    outcomes: list[Outcome] = []
    sizes = list(_doubling(plan.shape.max_leaves))
    for index, leaves in enumerate(sizes):
        outcomes.append(_run_at(leaves, school, plan, progress, index / len(sizes), 1 / len(sizes)))
    return outcomes


def smallest(school: School, plan: Plan, progress: Progress) -> list[Outcome]:
    """Runs at doubling sizes until one reaches the target, then at the sizes between, by bisection."""
    outcomes: list[Outcome] = []
    sizes = _doubling(plan.shape.max_leaves)
    fails, reaches = 0, None
    while fails + 1 < (reaches or plan.shape.max_leaves + 1):
        leaves = (fails + reaches) // 2 if reaches else next(sizes)
        done = 1 - 0.75 ** len(outcomes)
        outcomes.append(_run_at(leaves, school, plan, progress, done, (1 - done) / 4))
        if outcomes[-1].enough:
            reaches = outcomes[-1].body.tree.n_leaves
        else:
            fails = leaves
    return outcomes


def chosen(outcomes: list[Outcome], school: School, plan: Plan) -> Outcome:
    """The smallest tree that was good enough, else the winner of a race. A proof comes before either."""
    rivals = _finalists(outcomes)
    if len(rivals) == 1:
        return rivals[0]
    arena = _arena(school, replace(plan, seed=plan.seed + 1), quiet)
    arena.pay([school.pitch.play(rivals[0].body, arena.fresh(1))])  # to know what an episode costs
    [winner] = arena.race([outcome.body for outcome in rivals], plan.steps / 20)
    return next(outcome for outcome in rivals if outcome.body is winner)


def _finalists(outcomes: list[Outcome]) -> list[Outcome]:
    rivals = [outcome for outcome in outcomes if outcome.proved] or outcomes
    good = [outcome for outcome in rivals if outcome.enough]
    return [min(good, key=lambda outcome: outcome.body.tree.n_leaves)] if good else rivals


def _arena(school: School, plan: Plan, progress: Progress) -> Arena:
    rng = np.random.default_rng([plan.seed, 1])
    return Arena(school.pitch, school.workers, training_seeds(plan.seed), rng, plan.steps, progress)


def _doubling(most: int) -> Iterator[int]:
    yield from (1 << power for power in range(1, (most - 1).bit_length()))
    yield most


def _run_at(
    leaves: int, school: School, plan: Plan, progress: Progress, done: float, share: float
) -> Outcome:
    sized = replace(plan, shape=replace(plan.shape, max_leaves=leaves))
    return run(school, sized, lambda stage, part: progress(f"{leaves} leaves: {stage}", done + share * part))


def _by_default(arena: Arena, school: School, plan: Plan) -> dict[str, Any]:
    shown = watch(arena, school.tutor, plan.shape)
    judge = Judge(school.tutor, plan.shape, shown, plan.target)
    if school.examiner is not None:
        enough, proved = search_until_proved(arena, judge, shown, school.examiner, plan.stages)
        return {"enough": enough, "proved": proved}
    return {
        "enough": search(arena, judge, Lesson.on(shown, school.tutor, plan.shape), arena.left, plan.stages)
    }


def _by_the_paper(arena: Arena, school: School, plan: Plan) -> dict[str, Any]:
    """Up to half of the budget goes to states, and the rest to choosing among trees on common seeds."""
    assert plan.method is not None
    tutor = school.tutor
    rounds = min(max(plan.steps // _STEPS_A_VIPER_ROUND, 10), 40)
    samples, scorings = paper.calls(plan.method, rounds)
    rows = min(plan.steps // 2, _PAPER_ROWS)
    seeds: list[int] = []
    best_mean = -math.inf

    def sample(body: Body | None) -> tuple[np.ndarray, np.ndarray]:
        steps = rows // samples
        if body is None:
            played = visit(tutor.task, tutor.act, steps, arena.seeds)
        else:
            played = arena.pitch.play(
                body, arena.seeds, record=True, enough=lambda _, lengths: sum(lengths) >= steps
            )
        arena.pay([played])
        return played.observations, tutor.scores(played)

    def score(body: Body) -> float:
        nonlocal best_mean
        if not seeds:
            seeds.extend(arena.fresh(arena.affordable((plan.steps - rows) / scorings, most=_PAPER_EPISODES)))
        mean = float(arena.replay([body], seeds)[0].returns.mean())
        if mean > best_mean:
            arena.best, best_mean = body, mean
        return mean

    arena.announce(f"learning by {plan.method}")
    arena.best, settings = paper.paper_tree(
        plan.method,
        plan.shape.max_leaves,
        sample=sample,
        score=score,
        heads=tutor.heads,
        rounds=rounds,
        seed=plan.seed,
    )
    return {"settings": settings}
