"""Whether a tree is far below its teacher, and which option is likeliest to help, by what its run saw."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpic.base.deadline import check_time, time_limit
from dpic.expressions.expression import inputs_in
from dpic.learn.fit import editing, fitting
from dpic.learn.fit.splitting import Problem
from dpic.learn.runs import Outcome
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.racing import standard_error
from dpic.learn.search.settings import Plan
from dpic.learn.synthesis.structure import blank
from dpic.learn.teaching import Expert
from dpic.learn.timing import duration
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes
from dpic.rollout.evaluator import Evaluator
from dpic.rollout.seeds import evaluation_seeds


@dataclass(frozen=True)
class Advice:
    option: str  # as it is typed, with its value
    reason: str


@dataclass(frozen=True)
class Result:
    """A finished run. Its tree `played` the seeds that the teacher has `shown`, and states were recorded."""

    outcome: Outcome
    plan: Plan
    seconds: float | None  # the limit that the user set
    teacher: Expert
    evaluator: Evaluator
    played: Episodes
    shown: Episodes

    @property
    def gap(self) -> float:
        return float(self.shown.returns.mean() - self.played.returns.mean())

    @property
    def policy(self) -> Policy:
        return replace(self.evaluator.template, body=self.outcome.tree)


def is_far_below(result: Result) -> bool:
    """Whether the gap is beyond luck, and a fair share of the teacher's return and of its lead on idling."""
    teacher, shares = result.shown.returns, result.plan.settings.far_shares
    if result.gap <= max(shares[0] * abs(teacher.mean()), standard_error(teacher - result.played.returns)):
        return False
    [idle] = result.evaluator.play([(blank(result.evaluator.template), evaluation_seeds(2))])
    return bool(result.gap > shares[1] * (teacher.mean() - idle.returns.mean()))


def advice(result: Result, seconds: float = math.inf) -> Advice:
    """The first that applies. What takes longer than the `seconds` to find out is passed over."""
    with time_limit(seconds):
        for found in _candidates(result):
            return found
    return _longer(result, "nothing in the tree's form was seen to hold it back")


def _candidates(result: Result) -> Iterator[Advice]:
    plan, policy, settings = result.plan, result.policy, result.plan.settings
    is_axis = plan.splits == "axis" and all(
        len(inputs_in([total])) < 2 for total in result.outcome.tree.tree.sums
    )
    if plan.method:
        yield Advice("the default method", f"--method {plan.method} does not search on return")
    if policy.outputs and not plan.linear_leaves:
        yield Advice("--leaf-model linear", "its leaves are constants")
    longest = max((len(inputs_in([total])) for total in policy.sums), default=0)
    if plan.max_terms and plan.max_terms <= longest < len(policy.inputs):
        yield Advice(f"--max-terms {2 * plan.max_terms}", "its sums are as long as allowed")
    more = Advice(f"--max-leaves {2 * plan.max_leaves}", "it has used its leaves")
    is_full = policy.n_leaves >= settings.full_share * plan.max_leaves
    saving = 0.0
    if policy.heads:
        saving, form = _best_form(result, is_axis, is_full)
        if saving >= settings.telling_saving:
            yield form
    elif is_axis and policy.n_leaves > 1:
        yield Advice("--splits linear", "each split tests one input")
    episodes = int(result.outcome.steps / result.played.lengths.mean())
    if episodes < settings.few_episodes:
        yield _longer(result, f"the budget came to only about {episodes} episodes")
    if (halfway := result.outcome.halfway) and halfway is not result.outcome.tree:
        check_time()
        [earlier] = result.evaluator.play([(halfway, evaluation_seeds(len(result.played.returns)))])
        if (
            gain := result.played.returns.mean() - earlier.returns.mean()
        ) > settings.rising_share * result.gap:
            yield _longer(result, f"the second half of the run still gained {gain:.3g}")
    if saving > 0:
        yield form
    if is_full:
        yield more


def _longer(result: Result, reason: str) -> Advice:
    factor, steps = result.plan.settings.longer_factor, result.plan.steps
    is_timed = result.seconds and not 0 < steps <= 2 * result.outcome.steps
    budget = f"--time {duration(factor * result.seconds)}" if result.seconds and is_timed else ""
    return Advice(budget or f"--steps {factor * steps}", reason)


def _best_form(result: Result, is_axis: bool, is_full: bool) -> tuple[float, Advice]:
    """The share of the teacher's costs that a trial tree of another form saves, on held-out states."""
    plan, played, whole = result.plan, result.played, result.policy.inputs.whole
    rows = np.unique(np.linspace(0, played.steps - 1, plan.settings.trial_rows).astype(int))
    seen = played.teacher_observations
    some = replace(
        played, observations=played.observations[rows], teacher_observations=seen[rows] if len(seen) else seen
    )
    data = Dataset.labelled(result.teacher, False, some).regularised(plan.settings.alphas[1])
    train, test = map(data.take, np.array_split(np.arange(len(rows)), 2))

    def cost(leaves: int, splits: str) -> float:
        tree = fitting.fit(
            train.obs, train.goal, leaves, splits=splits, whole=whole, progress=lambda *_: check_time()
        )
        return editing.total_loss(fitting.draft_of(tree), Problem(test.obs, test.goal, whole=whole))

    own = "axis" if is_axis else "linear"
    forms = {f"--max-leaves {2 * plan.max_leaves}": (2 * plan.max_leaves, own)} if is_full else {}
    forms |= {"--splits linear": (plan.max_leaves, "linear")} if is_axis else {}
    if not forms or len(rows) < 2 or not (usual := cost(plan.max_leaves, own)):
        return 0.0, Advice("", "")
    saving, option = max((1 - cost(*form) / usual, option) for option, form in forms.items())
    return saving, Advice(
        option, f"in a trial, that cut the cost of departing from the teacher by {saving:.0%}"
    )
