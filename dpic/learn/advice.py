"""Whether a tree is far below its teacher, and which option is likeliest to help, by what its run saw."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dpic.base.deadline import check_time, seconds_left, time_limit
from dpic.expressions.expression import Number, Sum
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


def advice(result: Result, seconds: float) -> Advice:
    """The first that applies. A trial that would take longer than the `seconds` is passed over."""
    plan, policy, settings = result.plan, result.policy, result.plan.settings
    if plan.method:
        return Advice("the default method", f"--method {plan.method} does not search on return")
    if policy.outputs and not plan.linear_leaves:
        return Advice("--leaf-model linear", "its leaves are constants")
    if plan.max_terms and plan.max_terms <= _longest(policy.sums) < len(policy.inputs):
        return Advice(f"--max-terms {2 * plan.max_terms}", "its sums are as long as allowed")
    is_axis = plan.splits == "axis" and _longest(result.outcome.tree.tree.sums) < 2
    is_full = policy.n_leaves >= settings.full_share * plan.max_leaves
    saving, option, gain = 0.0, "", 0.0
    with time_limit(seconds):
        if policy.heads or is_axis:  # these fits say little about a tree of wide sums
            saving, option = _best_form(result, is_axis, is_full)
        gain = _late_gain(result) if saving < settings.telling_saving else gain
    form = Advice(option, f"in a trial fit, that cut the cost of its mistakes by {saving:.0%}")
    if saving >= settings.telling_saving:
        return form
    if (episodes := int(result.outcome.steps / result.played.lengths.mean())) < settings.few_episodes:
        return _longer(result, f"the budget came to only about {episodes} episodes")
    if gain > settings.rising_share * result.gap:
        return _longer(result, f"the second half of the run still gained {gain:.3g}")
    if saving > 0:
        return form
    if is_full:
        return Advice(f"--max-leaves {2 * plan.max_leaves}", "it has used its leaves")
    return _longer(result, "it has leaves to spare")


def _longest(sums: Iterable[Sum]) -> int:
    return max((sum(not isinstance(part, Number) for part in total.parts) for total in sums), default=0)


def _late_gain(result: Result) -> float:
    """How far the tree leads the best one of the first half of its run."""
    halfway, returns = result.outcome.halfway, result.played.returns
    if halfway is None or halfway is result.outcome.tree or not seconds_left():
        return 0.0
    [earlier] = result.evaluator.play([(halfway, evaluation_seeds(len(returns)))])
    return float(returns.mean() - earlier.returns.mean())


def _longer(result: Result, reason: str) -> Advice:
    factor, steps = result.plan.settings.longer_factor, result.plan.steps
    if result.seconds and not 0 < steps <= 2 * result.outcome.steps:  # the time ran out first
        return Advice(f"--time {duration(factor * result.seconds)}", reason)
    return Advice(f"--steps {factor * steps}", reason)


def _best_form(result: Result, is_axis: bool, is_full: bool) -> tuple[float, str]:
    """The share of the teacher's costs on held-out states that another form of tree saves, and its option."""
    plan, played, whole = result.plan, result.played, result.policy.inputs.whole
    rows = np.unique(np.linspace(0, played.steps - 1, plan.settings.trial_rows).astype(int))
    seen = played.teacher_observations
    some = replace(
        played, observations=played.observations[rows], teacher_observations=seen[rows] if len(seen) else seen
    )
    data = Dataset.labelled(result.teacher, plan.linear_leaves, some).regularised(plan.settings.alphas[1])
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
        return 0.0, ""
    return max((1 - cost(*form) / usual, option) for option, form in forms.items())
