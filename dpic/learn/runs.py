"""One run of a method at one size, and runs at several sizes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dpic.base.deadline import time_limit
from dpic.base.progress import Progress, quiet
from dpic.expressions.expression import Feature
from dpic.learn import domains, paper
from dpic.learn.features import ranges
from dpic.learn.features.adapters import ColumnEvaluator, ColumnVerifier
from dpic.learn.features.columns import Columns
from dpic.learn.fit.goals import Body
from dpic.learn.oblique.stages import oblique_stages, suits
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.cegis import Verifier, search_until_proved
from dpic.learn.search.dagger import Dagger, fit
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.feasibility import fittest, review
from dpic.learn.search.racing import is_good_enough, race, surely_beats
from dpic.learn.search.settings import Plan
from dpic.learn.search.stages import Stage, default_stages, run_stages
from dpic.learn.synthesis.growing import synthesise
from dpic.learn.synthesis.margins import Margins
from dpic.learn.synthesis.structure import blank
from dpic.learn.teaching import Expert
from dpic.rollout.episodes import Act, Episodes, play
from dpic.rollout.evaluator import Evaluator, task_actor
from dpic.rollout.seeds import training_seeds
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers
from dpic.spec.claims import Claims
from dpic.spec.systems import System

BUDGETS = ((1e-4, 6_000_000), (4e-4, 2_500_000), (1e-3, 1_000_000), (1e-2, 100_000), (math.inf, 20_000))
"""The default steps, by the most seconds that one takes. Wide tiers keep a busy machine from moving it."""

COMPILED_BUDGET, FLOW_BUDGET = 400_000_000, 150_000_000
"""The same for direct policy search in compiled episodes. It mostly ends by itself well before."""

COMPILED_RATE = 3e6
"""A first guess at the steps a second of a search in compiled episodes."""


@dataclass(frozen=True)
class Outcome:
    tree: Body
    steps: int
    enough: bool = False  # it reaches the target, or the top return in every episode
    proved: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # those that a method of the paper chose
    halfway: Body | None = None  # the best tree when half of the budget was spent


@dataclass(frozen=True)
class Learner:
    """What stays the same from run to run. `checkpoint` is told of each run's best tree so far.

    Without a teacher, or with `claims`, a run is direct policy search. Else it is the `stages`.
    """

    teacher: Expert | None
    evaluator: Evaluator
    workers: Workers = field(default_factory=Workers)  # for fits; the evaluator has its own for episodes
    verifier: Verifier | None = None
    checkpoint: Callable[[Outcome], object] = lambda _: None
    stages: Callable[[Dagger, float, BudgetedEvaluator], list[Stage]] | None = (
        None  # by default, as suit the task
    )
    claims: Claims | None = None
    features: tuple[Feature, ...] = ()  # the user's; a run adds the ranges of arrays that pay

    def run(self, plan: Plan, progress: Progress = quiet) -> Outcome:
        """Learn one tree. If time is limited, the best so far is the result when it is up."""
        plan = replace(plan, whole=self.evaluator.template.inputs.whole)
        overtime = plan.settings.overtime_shares[bool(self.verifier)]
        evaluator = BudgetedEvaluator(self.evaluator, plan.within(1 - overtime), progress)
        shown = _demonstration(self.teacher, evaluator) if self.teacher and not plan.method else None
        columns, learner = self._columns(shown, plan), self
        if columns.features:  # from here on, trees read them as inputs
            evaluator.inner = ColumnEvaluator.around(self.evaluator, columns)
            evaluator.plan = replace(evaluator.plan, start=plan.start and columns.tree(plan.start))
            learner = replace(self, verifier=self.verifier and ColumnVerifier(self.verifier, columns))
            shown = shown and columns.episodes(shown)
        found: list[tuple[float, Outcome]] = []

        def checkpoint(tree: Body, proved: bool = False) -> None:
            if plan.time and not found:
                stack.enter_context(time_limit(plan.time.left))
            evaluator.best, done = tree, evaluator.spent / evaluator.plan.steps
            found.append((done, Outcome(columns.body(tree), evaluator.steps, proved=proved)))
            self.checkpoint(found[-1][1])

        with ExitStack() as stack:
            if evaluator.plan.start:
                checkpoint(evaluator.plan.start)
            if self.teacher is None or self.claims:
                outcome = learner._by_synthesis(columns, shown, evaluator, checkpoint)
            elif shown is None:
                outcome = learner._by_the_paper(self.teacher, columns, evaluator, checkpoint)
            else:
                outcome = learner._by_stages(self.teacher, shown, evaluator, checkpoint)
            found.append((1.0, replace(outcome, tree=columns.body(outcome.tree))))
        halfway = next((each.tree for done, each in reversed(found) if done <= 0.5), None)
        return replace(found[-1][1], steps=evaluator.steps, halfway=halfway)

    def resumed(self, plan: Plan) -> Outcome:
        """The tree that the plan goes on from, and whether its claims are proved."""
        assert plan.start
        policy, proved = replace(self.evaluator.template, body=plan.start), False
        if self.verifier:
            with time_limit(plan.time.left / 2 if plan.time else math.inf):
                proved = self.verifier.examine(policy, plan.settings.last_proof_work).proved
        return Outcome(plan.start, 0, proved=proved)

    def unless_worse(self, new: Outcome, old: Outcome, plan: Plan) -> Outcome:
        """The new tree if it is better by the claims, or else by the risks, or else surely by its return."""
        if new.tree is old.tree:
            return old if old.proved else new
        evaluator = self._judge(plan)
        if self.verifier:
            shortfall, template = self.verifier.shortfall, self.evaluator.template
            own, other = (
                (not each.proved, shortfall(replace(template, body=each.tree))) for each in (new, old)
            )
            if own != other:
                return new if own < other else old
        if plan.limits:
            return new if fittest([old.tree, new.tree], evaluator) is new.tree else old
        steps = evaluator.left * (1 if plan.time else plan.settings.resume_share)
        return new if surely_beats(new.tree, old.tree, steps, evaluator) else old

    def sweep(self, plan: Plan, progress: Progress) -> Iterator[Outcome]:
        """A run at 2, 4, 8... leaves, up to the most that are allowed."""
        sizes = _doubling(plan.max_leaves)
        for index, leaves in enumerate(sizes):
            part = plan.within(1 / (len(sizes) - index))
            yield self._run_at(leaves, part, progress, index / len(sizes), 1 / len(sizes))

    def smallest(self, plan: Plan, progress: Progress) -> Iterator[Outcome]:
        """Runs at doubling sizes until one reaches the target, then at the sizes between, by bisection."""
        sizes, fails, reaches, done = iter(_doubling(plan.max_leaves)), 0, None, 0.0
        while fails + 1 < (reaches or plan.max_leaves + 1):
            leaves = (fails + reaches) // 2 if reaches else next(sizes)
            open_sizes = (reaches or plan.max_leaves + 1) - fails - 1
            part = plan.within(1 / min(open_sizes.bit_length(), 4))
            yield (outcome := self._run_at(leaves, part, progress, done, (1 - done) / 4))
            if plan.time and plan.time.end <= time.monotonic():
                return
            done += (1 - done) / 4
            fails, reaches = (fails, outcome.tree.tree.n_leaves) if outcome.enough else (leaves, reaches)

    def choose(self, outcomes: list[Outcome], plan: Plan) -> Outcome:
        """The winner of a race among the finalists, or under a risk the fittest of them."""
        rivals = {outcome.tree: outcome for outcome in finalists(outcomes)}
        evaluator = self._judge(plan)
        if plan.limits:
            return rivals[fittest(list(rivals), evaluator)]
        if len(rivals) > 1:
            evaluator.compare([outcomes[-1].tree], 1)  # to know how long an episode is
        return rivals[race(list(rivals), evaluator.left / (1 if plan.time else 20), evaluator)]

    def _judge(self, plan: Plan) -> BudgetedEvaluator:
        """For choosing among the runs' results, on other seeds than theirs."""
        return BudgetedEvaluator(self.evaluator, replace(plan.within(1), seed=plan.seed + 1))

    def _run_at(self, leaves: int, plan: Plan, progress: Progress, done: float, share: float) -> Outcome:
        sized = replace(plan, max_leaves=leaves)
        return self.run(sized, lambda stage, part: progress(f"{leaves} leaves: {stage}", done + share * part))

    def _columns(self, shown: Episodes | None, plan: Plan) -> Columns:
        given = Columns(self.evaluator.template, self.features)
        if plan.method or not ranges.arrays_of(given.raw):
            return given
        if self.teacher is None or shown is None:
            return ranges.with_coarse_ranges(given)
        goal = Dataset.labelled(self.teacher, plan.linear_leaves, shown).goal
        return ranges.with_paying_ranges(given, shown.observations, goal, plan.max_leaves)

    def _by_synthesis(
        self,
        columns: Columns,
        shown: Episodes | None,
        evaluator: BudgetedEvaluator,
        checkpoint: Callable[[Body, bool], None],
    ) -> Outcome:
        imitations = self._imitations(self.teacher, shown, evaluator) if self.teacher and shown else iter(())
        margins = Margins(self.claims, evaluator.rng, columns) if self.claims else None
        found = synthesise(
            evaluator, imitations, margins, self.verifier, lambda each: checkpoint(each.tree, each.proved)
        )
        return Outcome(found.tree, evaluator.steps, found.enough, found.proved)

    def _imitations(self, teacher: Expert, shown: Episodes, evaluator: BudgetedEvaluator) -> Iterator[Body]:
        """DAgger's best tree at each of some doubling sizes. Linear leaves can do without any split."""
        plan, settings = evaluator.plan, evaluator.settings
        label = partial(Dataset.labelled, teacher, plan.linear_leaves, max_terms=plan.max_terms)
        data = label(shown)
        for leaves in [1] * plan.linear_leaves + _doubling(min(plan.max_leaves, 16)):
            evaluator.plan, dagger = replace(plan, max_leaves=leaves), Dagger(label, data, self.workers)
            tree = blank(evaluator.inner.template)
            for _ in range(settings.imitation_rounds):
                tree = dagger.round(tree, plan.steps / 200, evaluator)
            evaluator.plan = plan
            yield tree

    def _by_stages(
        self,
        teacher: Expert,
        shown: Episodes,
        evaluator: BudgetedEvaluator,
        checkpoint: Callable[[Body], None],
    ) -> Outcome:
        plan, settings = evaluator.plan, evaluator.settings
        label = partial(Dataset.labelled, teacher, plan.linear_leaves, max_terms=plan.max_terms)
        data, top_return = [label(shown)], shown.returns.max()
        domain = domains.labelled(teacher, label, shown, evaluator)
        # Wide sums cannot hold a feature that divides by zero, though a plain split can.
        needs_plain = plan.chooses_splits and not np.isfinite(shown.observations).all()
        is_oblique = not (self.stages or self.verifier or needs_plain) and suits(teacher, evaluator)
        stages_of = self.stages or (oblique_stages if is_oblique else default_stages)
        first = replace(plan, max_leaves=1) if is_oblique and plan.linear_leaves else plan  # soon replaced
        checkpoint(clone := plan.start or fit(first, (data[0].beside(domain), None)))
        review(clone, evaluator)
        if plan.start:
            data += map(label, evaluator.compare([plan.start], len(shown.returns), settings.states))
        low_reward = float(np.quantile(shown.rewards_ahead, settings.fall_quantile))

        def search(steps: float, start: Body | None, obs: np.ndarray | None) -> tuple[Body, bool]:
            if obs is not None and len(obs) and not (teacher.sees_more or teacher.task.mask_source):
                data.append(label(replace(shown, observations=obs[: settings.states])))
            # A tree to build on counts as the best until the race among imitation's trees.
            known = {start: math.inf} if start else {}
            dagger = Dagger(label, Dataset.joined(data), self.workers, known, low_reward, domain=domain)
            evaluator.penalty.reviewed.clear()  # an earlier search's trees may break a claim
            kept = settings.resume_share * steps * bool(domain and not plan.limits)
            stages = stages_of(dagger, max(steps - kept, 1), evaluator)
            tree, reached = run_stages(
                stages, start or clone, steps - kept, evaluator, top_return, checkpoint
            )
            if kept and not reached:
                tree = domains.unless_no_better(tree, dagger, min(kept, evaluator.left), evaluator)
            return domains.completed(tree, dagger.data, domain, evaluator) if domain else tree, reached

        if self.verifier is None:
            tree, reached = search(evaluator.left, plan.start, None)
            return Outcome(tree, evaluator.steps, reached)
        tree, enough, proved = search_until_proved(
            search, self.verifier, evaluator, shown.returns, self.workers
        )
        enough = is_good_enough(tree, evaluator, top_return) if enough is None else enough
        return Outcome(tree, evaluator.steps, enough, proved)

    def _by_the_paper(
        self,
        teacher: Expert,
        columns: Columns,
        evaluator: BudgetedEvaluator,
        checkpoint: Callable[[Body], None],
    ) -> Outcome:
        """Up to half of the budget goes to states, and the rest to choosing among trees on common seeds."""
        plan, settings = evaluator.plan, evaluator.settings
        assert plan.method is not None
        rounds = min(max(plan.steps // settings.viper_round_steps, 10), 40)
        samples, scorings = paper.calls(plan.method, rounds)
        rows = min(plan.steps // 2, settings.paper_rows)
        seeds, means = list[int](), list[float]()

        def sample(tree: Body | None) -> tuple[np.ndarray, np.ndarray]:
            policy = tree and replace(columns.raw, body=columns.body(tree))
            act = task_actor(teacher.task, policy) if policy else teacher.act
            played = evaluator.visit(teacher.task, act, rows // samples, plan.steps / 2 / samples)
            return columns.rows(played.observations), teacher.scores(played)

        def score(tree: Body) -> float:
            if not seeds:
                if plan.time:
                    evaluator.compare([tree], 2)  # to know how long an episode takes
                episodes = evaluator.episodes_in((plan.steps - rows) / scorings, most=settings.paper_episodes)
                seeds.extend(evaluator.fresh_seeds(episodes))
            means.append(evaluator.play([(tree, seeds)])[0].returns.mean())
            if means[-1] == max(means):
                checkpoint(tree)
            return means[-1]

        evaluator.announce(f"learning by {plan.method}")
        tree, chosen = paper.paper_tree(
            plan.method,
            plan.max_leaves,
            sample=sample,
            score=score,
            heads=teacher.heads,
            rounds=rounds,
            seed=plan.seed,
        )
        return Outcome(tree, evaluator.steps, settings=chosen)


def _demonstration(teacher: Expert, evaluator: BudgetedEvaluator) -> Episodes:
    plan, settings = evaluator.plan, evaluator.settings
    evaluator.announce("watching the teacher")
    wanted = max(settings.demonstration_steps, settings.demonstration_steps_a_leaf * plan.max_leaves)
    most = settings.demonstration_share * plan.steps
    return evaluator.visit(teacher.task, teacher.act, int(min(wanted, most)), most)


def finalists(outcomes: list[Outcome]) -> list[Outcome]:
    """The smallest tree that is good enough, else all of them. A proof comes before either."""
    rivals = [outcome for outcome in outcomes if outcome.proved] or outcomes
    good = [outcome for outcome in rivals if outcome.enough]
    return [min(good, key=lambda outcome: outcome.tree.tree.n_leaves)] if good else rivals


def compiled_steps(system: System, is_direct: bool) -> int:
    """The budget for compiled episodes, in direct policy search or in the stages."""
    return BUDGETS[0][1] if not is_direct else FLOW_BUDGET if system.flow else COMPILED_BUDGET


def default_steps(task: Task, act: Act) -> int:
    """The budget for an environment of this speed."""
    seconds = step_seconds(task, act)
    return next(steps for slowest, steps in BUDGETS if seconds <= slowest)


def step_seconds(task: Task, act: Act) -> float:
    """From about a hundred timed steps."""
    marks = []

    def timed(row: np.ndarray) -> Any:
        marks.append(time.perf_counter())
        action = act(row)
        marks.append(time.perf_counter())
        return action

    task = replace(task, max_episode_steps=min(100, task.max_episode_steps))
    play(task, timed, training_seeds(0), enough=lambda _, lengths: sum(lengths) >= 100)
    return max(float(np.quantile(np.diff(marks)[1::2], 0.25)), 1e-6)


def _doubling(most: int) -> list[int]:
    return [*(1 << power for power in range(1, (most - 1).bit_length())), most]
