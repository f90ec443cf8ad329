"""`dpic shield`: a policy that obeys a file's rules, and what that costs."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.expressions.arrays import Rows
from dpic.policy import writing
from dpic.policy.policy import Policy
from dpic.spec.rules import RuleSource, read_rules
from dpic.workflows.sources import load
from dpic.workflows.states import read_states
from dpic.workflows.verify import verify
from dpic_verify.reports import Verification
from dpic_verify.step.shielding import build_shield
from dpic_verify.subject import DEFAULT_SECONDS

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource, Task

_MEASURED = ("mean_return", "interval", "episodes", "held_out", "sizes", "target_reached", "claims_proved")
_MOST_STATES = 100_000


@dataclass(frozen=True, kw_only=True)
class Shielding:
    """`changed` is the share of `states` whose action changes. Intervals are 95% intervals of the mean."""

    policy: Policy
    verification: Verification
    states: int | None = None
    changed: float | None = None
    return_before: float | None = None
    return_after: float | None = None
    interval_before: tuple[float, float] | None = None
    interval_after: tuple[float, float] | None = None


def shield(
    policy: object,
    rules: RuleSource,
    output: storage.PathLike | None = None,
    *,
    data: Any = None,
    env: "EnvSource | None" = None,
    episodes: int = 100,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    timeout: float = DEFAULT_SECONDS,
    progress: Progress = quiet,
) -> Shielding:
    """Add a shield that enforces the rules, and save the result if there is an `output`.

    `verification` has the verdicts on the result: on the rules, and on the claims, which a shield may break.

    Changed decisions are counted on `data`, a log or an array, else on the new policy's episodes in `env`.
    """
    if output is not None:
        storage.check_output(output, policy, rules, data)
        writing.check_name(output)
    before, file = load(policy), read_rules(rules)
    if not file.rules:
        raise DpicError(f"{file.path} has no [[rule]]; a shield enforces rules, not claims")
    states = None if data is None else read_states(before, data)
    after = build_shield(before, file, timeout).apply(before)
    verification = verify(after, file, timeout=timeout, progress=progress)

    figures: dict[str, Any] = {}
    if env is not None:
        from dpic.rollout.task import open_task

        with closing(
            open_task(env, env_kwargs, max_episode_steps=max_episode_steps, masks=action_masks)
        ) as task:
            figures = _returns(before, after, task, episodes, seed, progress)
            states = _visited(after, task, episodes, seed) if states is None else states
    if states is not None:
        differs = (before.decisions(states) != after.decisions(states)).any(axis=1)
        figures |= {"states": len(states), "changed": float(np.mean(differs))}
    if after != before:
        after = replace(after, provenance=_provenance(before.provenance, file.digest))
    if output is not None:
        after.save(output)
    return Shielding(policy=after, verification=verification, **figures)


def _returns(
    before: Policy, after: Policy, task: "Task", episodes: int, seed: int, progress: Progress
) -> dict[str, Any]:
    from dpic.workflows.eval import eval

    figures: dict[str, Any] = {}
    for name, policy in {"before": before, "after": after}.items():
        played = eval(policy, task, episodes=episodes, seed=seed, progress=progress)
        figures |= {f"return_{name}": played.mean_return, f"interval_{name}": played.interval}
    return figures


def _visited(policy: Policy, task: "Task", episodes: int, seed: int) -> Rows:
    from dpic.rollout.actor import actor
    from dpic.rollout.episodes import visit
    from dpic.rollout.seeds import evaluation_seeds

    played = visit(task.fitted_to(policy), actor(policy), _MOST_STATES, evaluation_seeds(episodes, seed))
    return policy.observations(played.observations, 2)


def _provenance(record: Mapping[str, Any], rules_digest: str) -> dict[str, Any]:
    """What was measured without this shield is set apart, since it is no longer true of the policy."""
    measured = {key: value for key, value in record.items() if key in _MEASURED}
    kept = {key: value for key, value in record.items() if key not in _MEASURED}
    return kept | {"rules_digest": rules_digest} | ({"before_shield": measured} if measured else {})
