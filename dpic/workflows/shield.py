"""`dpic shield`: a policy that obeys a file's rules and keeps to its claims, and what that costs."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.expressions.arrays import Rows
from dpic.policy import writing
from dpic.policy.policy import Policy
from dpic.spec.rules import RuleFile, RuleSource, read_rules
from dpic.workflows.risks import Sampling
from dpic.workflows.sources import load
from dpic.workflows.states import read_states
from dpic.workflows.verify import verify
from dpic_verify.reports import Verification
from dpic_verify.step.shielding import build_shield
from dpic_verify.subject import DEFAULT_SECONDS

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource
    from dpic.workflows.evaluations import Difference, Evaluation

_MEASURED = (
    "mean_return",
    "interval",
    "episodes",
    "held_out",
    "sizes",
    "target_reached",
    "claims_proved",
    "risks",
    "risks_held",
)
_MOST_STATES = 100_000


@dataclass(frozen=True, kw_only=True)
class Shielding:
    """`changed` is the share of `states` whose action changes. Intervals are 95% intervals of the mean.

    The figures before and after come from the same seeds, and `difference` is after less before. `worse` has
    a line for each figure whose interval lies wholly on the bad side, and `remedy` says what to do then.
    `synthesis` describes the part of the shield that was computed from claims.
    """

    worse: tuple[str, ...] = ()
    remedy: str | None = None
    policy: Policy
    verification: Verification
    synthesis: str | None = None
    states: int | None = None
    changed: float | None = None
    episodes: int | None = None
    return_before: float | None = None
    return_after: float | None = None
    interval_before: tuple[float, float] | None = None
    interval_after: tuple[float, float] | None = None
    fails: str | None = None
    failures_before: int | None = None
    failures_after: int | None = None
    failure_rate_before: float | None = None
    failure_rate_after: float | None = None
    difference: "Difference | None" = None

    @property
    def status(self) -> int:
        """The exit status: 1 if the policy has become worse, else that of the verification."""
        return 1 if self.worse else self.verification.status


def shield(
    policy: object,
    rules: RuleSource,
    output: storage.PathLike | None = None,
    *,
    data: Any = None,
    env: "EnvSource | None" = None,
    episodes: int = 1000,
    seed: int = 0,
    fails: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout: float = DEFAULT_SECONDS,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Shielding:
    """Add a shield that enforces the rules and the `always` claims, and save the result to any `output`.

    `verification` has the verdicts on the result: on those, and on the other claims and the risks, which a
    shield may break. Each has `timeout` seconds, and so has the synthesis. Changed decisions are counted on
    `data`, a log or an array, else on the new policy's episodes.

    In `env`, the old and the new policy each play so many `episodes`, from `seed` on. One fails if `fails`
    holds after any step; by default, if any risk's condition does, and without risks as in `eval`.
    `env_kwargs`, `max_episode_steps`, `action_masks`, `workers`, `scheduler`, `notify` and `progress` are as
    for `eval`.
    """
    if output is not None:
        storage.check_output(output, policy, rules, data)
        writing.check_name(output)
    before, file = load(policy), read_rules(rules, checks_risks=True)
    if not (file.rules or file.claims):
        raise DpicError(f"{file.path} has no [[rule]] or [[claim]]; a shield cannot enforce a risk")
    if fails is not None and env is None:
        raise DpicError("--fails counts failures in an environment; give --env too")
    sampling = Sampling(env, None, seed, 0, env_kwargs, max_episode_steps, action_masks, workers, scheduler)
    states = None if data is None else read_states(before, data)
    after, synthesis = _shielded(before, file, timeout, notify, progress)
    settings = vars(sampling) if file.risks else {}
    verification = verify(after, file, timeout=timeout, **settings, notify=notify, progress=progress)

    figures: dict[str, Any] = {}
    if env is not None:
        sampling = replace(sampling, episodes=episodes)
        old, new, visited = _played(before, after, file, sampling, fails, states is None, notify, progress)
        figures, states = _cost(old, new, file), visited if states is None else states
    if states is not None:
        differs = (before.decisions(states) != after.decisions(states)).any(axis=1)
        figures |= {"states": len(states), "changed": float(np.mean(differs))}
    if after != before:
        after = replace(after, provenance=_provenance(before.provenance, file.digest))
    if output is not None:
        after.save(output)
    return Shielding(policy=after, verification=verification, synthesis=synthesis, **figures)


def _shielded(
    policy: Policy, file: RuleFile, seconds: float, notify: Callable[[str], object], progress: Progress
) -> tuple[Policy, str | None]:
    """The policy with its shield, and a line about the part for the claims. Rules can do without that."""
    why = None
    if file.claims:
        from dpic_verify.closed_loop.shielding import for_claims

        progress("finding the safe actions", 0.0)
        shielded, line = for_claims(policy, file, seconds)
        if shielded:
            return shielded, line
        why = line
    if not file.rules:
        raise DpicError(f"{file.path}: {why}")
    ruled = build_shield(policy, file, seconds).apply(policy)
    if why:
        notify(f"the shield enforces only the rules: {why}")
    return ruled, None


def _played(
    before: Policy,
    after: Policy,
    file: RuleFile,
    sampling: Sampling,
    fails: str | None,
    records: bool,
    notify: Callable[[str], object],
    progress: Progress,
) -> "tuple[Evaluation, Evaluation, Rows | None]":
    """Each policy's figures, and if it `records` the inputs in the first of the new one's episodes."""
    from dpic.rollout.failures import judging
    from dpic.rollout.seeds import evaluation_seeds
    from dpic.spec.risks import read_risks
    from dpic.workflows.eval import played_by
    from dpic.workflows.evaluations import evaluations

    seeds = evaluation_seeds(sampling.episodes or 0, sampling.seed or 0)
    with sampling.opened(before, file, notify) as (task, pool):
        if fails is None and file.risks:
            conditions = dict.fromkeys(risk.fails for risk in read_risks(file))
            fails = (
                " or ".join(f"({text}\n)" for text in conditions) if len(conditions) > 1 else min(conditions)
            )
        task = judging(task, fails, before, file.constants)
        old, new = (
            played_by(each, task, seeds, rows, pool, sampling.workers, notify, progress)
            for each, rows in ((before, 0), (after, _MOST_STATES * records))
        )
    columns = task.fitted_to(after).input_places or slice(None)
    visited = after.observations(new.observations[:, columns], 2) if records else None
    first, second = evaluations([old, new], task, seeds, notify)
    return first, second, visited


def _cost(old: "Evaluation", new: "Evaluation", file: RuleFile) -> dict[str, Any]:
    from dpic.workflows.evaluations import difference

    change, worse = difference(new, old), []
    if change.failure_interval and change.failure_interval[0] > 0:
        worse.append(f"failures rise from {old.failures:,} to {new.failures:,} in {new.episodes:,} episodes")
    if change.interval and change.interval[1] < 0:
        worse.append(f"the mean return falls from {old.mean_return:.5g} to {new.mean_return:.5g}")
    remedy = (
        f"learn the tree under the shield, with dpic distill TEACHER --env {new.environment} --rules "
        f"{file.path}, or loosen the rules; dpic replay shows which of them act before failures"
    )
    figures: dict[str, Any] = {
        "worse": tuple(worse),
        "remedy": remedy if worse else None,
        "difference": change,
    }
    for name, own in {"before": old, "after": new}.items():
        figures |= {f"return_{name}": own.mean_return, f"interval_{name}": own.interval}
        figures |= {f"failures_{name}": own.failures, f"failure_rate_{name}": own.failure_rate}
    return figures | {"episodes": new.episodes, "fails": new.fails}


def _provenance(record: Mapping[str, Any], rules_digest: str) -> dict[str, Any]:
    """What was measured without this shield is set apart, since it is no longer true of the policy."""
    measured = {key: value for key, value in record.items() if key in _MEASURED}
    kept = {key: value for key, value in record.items() if key not in _MEASURED}
    return kept | {"rules_digest": rules_digest} | ({"before_shield": measured} if measured else {})
