"""Distilling in an environment: setting the parts up, and recording what came of it."""

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any, cast

from dpic.base.errors import DpicError
from dpic.base.progress import Progress
from dpic.base.storage import PathLike
from dpic.expressions.expression import Feature, Number
from dpic.expressions.features import read_features
from dpic.learn import advice, domains, runs
from dpic.learn.features.columns import Columns
from dpic.learn.fit.goals import Body
from dpic.learn.resuming import features_of, resumed
from dpic.learn.runs import Learner, Outcome
from dpic.learn.search.cegis import Verifier
from dpic.learn.search.settings import Plan
from dpic.learn.synthesis.structure import blank
from dpic.learn.teaching import Expert
from dpic.learn.template import template_policy
from dpic.learn.timing import TimeLimit, duration
from dpic.policy.policy import Policy
from dpic.rollout.compiled import compiled_evaluator
from dpic.rollout.episodes import Act, Episodes, play
from dpic.rollout.evaluator import Evaluator, GymnasiumEvaluator, task_actor
from dpic.rollout.joint import JointEvaluator
from dpic.rollout.seeds import evaluation_seeds
from dpic.rollout.statistics import interval, state_summary
from dpic.rollout.stopping import Terminated, describe, last_resort, sigterm_raised
from dpic.rollout.task import Task
from dpic.rollout.workers import open_workers
from dpic.spec.claims import read_claims
from dpic.spec.risks import read_risks
from dpic.spec.rules import RuleFile
from dpic.workflows.distill_risks import risk_record, risk_tasks
from dpic.workflows.eval import report_doubts
from dpic.workflows.risks import Sampling
from dpic_verify.subject import DEFAULT_SECONDS

_REPORTED_EPISODES = 100
_LEAST_REPORTED_EPISODES = 5
_MEASURING_SHARE = 0.05  # of the budget, for the teacher's return and again for the tree's
_CHOOSING_SHARE = 0.1  # of a limited time, for the choice among several results
_RISKS_SHARE = 0.25  # and for the tests of risks
_TRIAL_SECONDS = 30.0  # the most for the trials behind advice
_START_SECONDS = 2.0  # for starting and ending the process


class DistillError(DpicError):
    """A distillation failed after it had found a tree. `policy` is the best one so far."""

    def __init__(self, message: str, policy: Policy | None = None) -> None:
        super().__init__(message)
        self.policy = policy


def distill_online(
    task: Task,
    expert: Expert | None,
    plan: Plan,
    sweep: bool,
    file: RuleFile | None,
    workers: int | None,
    scheduler: str | None,
    notify: Callable[[str], object],
    progress: Progress,
    *,
    output: PathLike | None = None,
    source_names: Sequence[str] = (),
    features: Sequence[str] = (),
    seconds: float | None = None,
    began: float | None = None,
    start: Policy | None = None,
) -> Policy:
    """A plan of no steps gets the default budget. `output` gets the best tree, however the work ends.

    `seconds` limit all of the work, from when it `began` on the monotonic clock. It goes on from `start`.
    """
    if plan.method and not task.heads:
        raise DpicError(f"the paper's methods are for discrete actions; drop --method {plan.method}")
    origin: dict[str, Any] = {"source_names": source_names or task.input_names}
    began = began or time.monotonic()
    end = began + (max(seconds - _START_SECONDS, seconds / 2) if seconds else math.inf)
    progress = _with_time_left(progress, began, end)
    template = replace(template_policy(replace(task, heads=task.policy_heads)), provenance=origin)
    if start:
        earlier, origin = resumed(start, task, template), {**origin, "resumed_from": start.digest}
        widest = max((sum(not isinstance(p, Number) for p in s.parts) for s in earlier.sums), default=0)
        if plan.max_terms and widest > plan.max_terms:
            raise DpicError(
                f"the resumed tree has a sum of {widest} terms; raise --max-terms, or give it as the teacher"
            )
        template = replace(earlier, body=template.body)
        plan = replace(plan, start=cast(Body, earlier.body))
    columns = shielded_columns(template, features, file, features_of(plan.start) if plan.start else ())
    template = columns.raw
    verifier = _verifier(template, file, plan)
    is_direct = expert is None or bool(verifier and task.system)
    claims = read_claims(file, template) if file and verifier and is_direct else None
    tasks = [task]
    if file and file.risks:
        if plan.method:
            raise DpicError(f"--method {plan.method} is as in the paper, and cannot learn under a risk")
        tasks = risk_tasks(task, template, file, notify)
        plan = replace(plan, limits=tuple(risk.at_most for risk in read_risks(file)))
    # The paper's methods are kept as they were published, in Gymnasium.
    models = [None if plan.method or scheduler else compiled_evaluator(own, template) for own in tasks]
    compiled = models[0] if all(models) else None
    if not (plan.steps or seconds):
        budget = runs.compiled_steps(compiled.simulator.system, is_direct) if compiled else None
        plan = replace(plan, steps=_default_steps(task, template, plan, budget, notify))
    allowed, measuring = (plan.steps or math.inf) * _MEASURING_SHARE, time.monotonic()
    until = measuring + (end - began) * _MEASURING_SHARE
    shown = _try_teacher(expert, allowed, until, notify, progress) if expert else None
    measuring = time.monotonic() - measuring if shown else until - measuring
    finished: list[Outcome] = []
    latest: deque[Outcome] = deque(maxlen=1)  # the best tree of the run under way
    chosen: Outcome | None = None
    before: Outcome | None = None  # the tree that the run goes on from

    def saved(outcome: Outcome, figures: dict[str, Any]) -> Policy:
        record = _origin(task, expert, plan, outcome, file, seconds) | origin | figures
        record |= {} if plan.target is None else {"target_reached": outcome.enough}
        record |= {} if verifier is None else {"claims_proved": outcome.proved}
        policy = replace(template, body=outcome.tree, provenance=record)
        if output is not None:
            policy.save(output)
        return policy

    def kept(cause: BaseException) -> Policy | None:
        """It is not measured: the environment may be what failed, or hangs."""
        if (best := chosen or next(reversed(runs.finalists(finished) or latest), None)) is None:
            return None
        best = before if before and before.proved > best.proved else best
        steps = sum(outcome.steps for outcome in (*finished, *latest))
        return saved(best, {"steps": steps, "interrupted": True, "stopped_by": describe(cause)})

    with (
        sigterm_raised(),
        last_resort(lambda cause: stop_message(describe(cause), output if kept(cause) else None)),
        open_workers(task, 1 if compiled and workers is None else workers, scheduler, notify) as pool,
    ):
        try:
            evaluator = GymnasiumEvaluator(task, template, pool)
            parts = [model or replace(evaluator, task=own) for model, own in zip(models, tasks, strict=True)]
            searched = JointEvaluator(parts) if parts[1:] else parts[0]
            learner = Learner(
                expert, searched, pool, verifier, latest.append, claims=claims, features=columns.features
            )
            searching, has_rivals = plan, sweep or plan.target is not None or start is not None
            if seconds:
                step = 1 / runs.COMPILED_RATE if compiled else runs.step_seconds(task, _idle(task, template))
                limit = TimeLimit(end, (1 if compiled else pool.count) / step, plan.steps or math.inf)
                searching = replace(plan, time=_for_searching(limit, plan, sweep, seconds, measuring))
            if start:
                latest.append(before := learner.resumed(searching))
            for outcome in _outcomes(
                learner, searching.within(1 - _CHOOSING_SHARE * has_rivals), sweep, progress
            ):
                finished.append(outcome)
                latest.clear()
            chosen = learner.choose(finished, searching)
            chosen = learner.unless_worse(chosen, before, searching) if before else chosen
            progress("measuring the tree", 1.0)
            figures, played = _measured(
                chosen, finished, evaluator, shown, plan, allowed, measuring if seconds else math.inf
            )
            inputs = domains.confirmed(template.inputs, played.observations, task.name, notify)
            template = replace(template, inputs=inputs)
            if file and file.risks:
                sampling = Sampling(task, workers=workers if task.system else pool.count, scheduler=scheduler)
                now = time.monotonic()
                each = (
                    max((end - now) / len(plan.limits), 1) if seconds else max(now - began, DEFAULT_SECONDS)
                )
                tested = replace(template, body=chosen.tree)
                figures |= risk_record(tested, file, sampling, each, notify, progress)
            if expert and shown:
                result = advice.Result(chosen, plan, seconds, expert, evaluator, played, shown)
                figures["far_below_teacher"] = is_far = advice.is_far_below(result)
                if is_far and not (plan.target is not None and chosen.enough):
                    trials = min(end - time.monotonic(), _TRIAL_SECONDS)
                    figures["advice"] = asdict(advice.advice(result, trials))
            return saved(chosen, figures)
        except BaseException as cause:
            if (policy := kept(cause)) is None:
                raise
            if isinstance(cause, Terminated):
                cause.policy = policy
                raise
            if isinstance(cause, KeyboardInterrupt):
                return policy
            raise DistillError(stop_message(describe(cause), output), policy) from cause


def stop_message(cause: str, output: PathLike | None) -> str:
    return cause if output is None else f"{cause}; the best tree so far is in {output}"


def _for_searching(limit: TimeLimit, plan: Plan, sweep: bool, seconds: float, measuring: float) -> TimeLimit:
    """Less the time for what follows. Measuring a tree takes about as long as it did for the teacher."""
    trees = plan.max_leaves.bit_length() if sweep or plan.target is not None else 2
    kept_back = min(measuring * trees, seconds / 4) + _RISKS_SHARE * seconds * bool(plan.limits)
    return replace(limit, end=limit.end - kept_back)


def _with_time_left(progress: Progress, began: float, end: float) -> Progress:
    """Without an `end`, the time left is estimated from the pace so far."""

    def show(stage: str, done: float) -> None:
        passed = time.monotonic() - began
        if end < math.inf:
            progress(
                f"{stage}, {duration(max(end - began - passed, 0))} left", min(passed / (end - began), 1.0)
            )
        elif _MEASURING_SHARE < done < 1:
            progress(f"{stage}, about {duration(passed / done - passed)} left", done)
        else:
            progress(stage, done)

    return show


def _idle(task: Task, template: Policy) -> Act:
    return task_actor(task, replace(template, body=blank(template)))


def _outcomes(learner: Learner, plan: Plan, sweep: bool, progress: Progress) -> Iterable[Outcome]:
    if plan.target is not None:
        return learner.smallest(plan, progress)
    return learner.sweep(plan, progress) if sweep else [learner.run(plan, progress)]


def shielded_columns(
    template: Policy, features: Sequence[str], file: RuleFile | None, earlier: Sequence[Feature] = ()
) -> Columns:
    """The features, and the template under the shield of the file's rules, which may name them."""
    columns = Columns(template, tuple(dict.fromkeys((*read_features(features, template.inputs), *earlier))))
    if file is None or not file.rules:
        return columns
    from dpic_verify.step.shielding import build_shield

    policy = columns.with_every_feature
    return replace(columns, raw=replace(build_shield(policy, file).apply(policy), body=template.body))


def _verifier(template: Policy, file: RuleFile | None, plan: Plan) -> Verifier | None:
    if file is None or not file.claims:
        return None
    if plan.method:
        raise DpicError(f"--method {plan.method} is as in the paper, and cannot learn from claims")
    from dpic_verify.closed_loop.feedback import Feedback

    verifier = Feedback(file)
    verifier.shortfall(template)  # a mistake in the claims shows now, and not after the first trees
    return verifier


def _default_steps(
    task: Task, template: Policy, plan: Plan, budget: int | None, notify: Callable[[str], object]
) -> int:
    """`budget` is that of compiled episodes, if they are used."""
    budget = budget or runs.default_steps(task, _idle(task, template))
    steps = budget if plan.target is None else budget // 3
    if budget < runs.BUDGETS[0][1]:
        notify(f"{task.name} is slow to step, so the budget is {steps:,} steps; --steps sets another")
    return steps


def _try_teacher(
    expert: Expert, steps: float, until: float, notify: Callable[[str], object], progress: Progress
) -> Episodes:
    """Measure the teacher before the long work, so that a wrong set-up is told at once."""
    if expert.teacher.kind == "actions":
        notify(
            f"{expert.teacher.name} gives only actions, so dpic is cloning it before it searches on return"
        )

    def enough(_: list[float], lengths: list[int]) -> bool:
        progress("measuring the teacher", 0.0)
        return len(lengths) >= _LEAST_REPORTED_EPISODES and (
            sum(lengths) >= steps or time.monotonic() >= until
        )

    shown = play(expert.task, expert.act, evaluation_seeds(_REPORTED_EPISODES), enough=enough)
    report_doubts(shown, expert.task, expert, notify)
    return shown


def _measured(
    chosen: Outcome,
    outcomes: list[Outcome],
    evaluator: Evaluator,
    shown: Episodes | None,
    plan: Plan,
    steps: float,
    seconds: float,
) -> tuple[dict[str, Any], Episodes]:
    """The figures of the provenance, and the tree's episodes. The seeds have had no say in its choice.

    They are the teacher's, or without one as many as the `steps` and `seconds` allow.
    """
    began = time.monotonic()
    seeds = evaluation_seeds(len(shown.returns) if shown else _LEAST_REPORTED_EPISODES)
    [played] = evaluator.play([(chosen.tree, seeds)], states=sys.maxsize)
    times = min(steps / played.steps, seconds / max(time.monotonic() - began, 1e-3))
    if not shown and (count := int(min(len(seeds) * times, _REPORTED_EPISODES))) > len(seeds):
        seeds = evaluation_seeds(count)
        [played] = evaluator.play([(chosen.tree, seeds)], states=sys.maxsize)
    record = {"steps": sum(outcome.steps for outcome in outcomes), "episodes": len(seeds), **_figures(played)}
    if shown:
        record |= {"teacher_return": shown.returns.mean(), "teacher_interval": interval(shown.returns)}
    if plan.start:
        earlier = played if plan.start is chosen.tree else evaluator.play([(plan.start, seeds)])[0]
        record |= {"resumed_return": earlier.returns.mean(), "resumed_interval": interval(earlier.returns)}
    record |= state_summary(played.observations)
    if len(outcomes) > 1:
        trees = sorted((outcome.tree for outcome in outcomes), key=lambda body: body.tree.n_leaves)
        curve = zip(trees, evaluator.play([(body, seeds) for body in trees]), strict=True)
        record["sizes"] = [{"leaves": body.tree.n_leaves, **_figures(part)} for body, part in curve]
    return record, played


def _origin(
    task: Task,
    expert: Expert | None,
    plan: Plan,
    chosen: Outcome,
    file: RuleFile | None,
    seconds: float | None,
) -> dict[str, Any]:
    settings = {
        "method": plan.method or "default",
        "max_leaves": plan.max_leaves,
        "splits": "auto" if plan.chooses_splits else plan.splits,
        "max_terms": plan.max_terms,
        "leaf_model": None if task.heads else "linear" if plan.linear_leaves else "constant",
        "steps": plan.steps or None,
        "time": seconds,
        "seed": plan.seed,
        "target_return": plan.target,
        "env_kwargs": repr(dict(task.kwargs)) if task.kwargs else None,
        "max_episode_steps": task.max_episode_steps,
        "rules_digest": file and file.digest,
        **chosen.settings,
    }
    teacher = expert and expert.teacher
    return {
        **({"teacher": os.path.basename(teacher.name), "teacher_digest": teacher.digest} if teacher else {}),
        "environment": task.name,
        "settings": {name: value for name, value in settings.items() if value is not None},
    }


def _figures(played: Episodes) -> dict[str, Any]:
    return {"mean_return": played.returns.mean(), "interval": interval(played.returns)}
