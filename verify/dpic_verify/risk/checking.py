"""All that `dpic verify` says of a risk: the verdict on its rate, and its mildest failure."""

import time
from dataclasses import replace
from itertools import compress

from dpic.base.matching import listed
from dpic.base.progress import Progress
from dpic.expressions.expression import FALSE
from dpic.policy.policy import Policy
from dpic.rollout.players import compiled, player_of
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers
from dpic.spec.risks import Risk
from dpic.spec.rules import place
from dpic_verify.risk.deciding import decide_exactly, decide_risk
from dpic_verify.risk.exact import exact_failure
from dpic_verify.risk.results import FailingEpisode, RiskResult
from dpic_verify.risk.scenarios import KeywordScenarios, Scenarios, SystemScenarios
from dpic_verify.risk.search import Search

SYSTEM_EPISODES, KEYWORD_EPISODES = 10_000, 1000

_SEARCH_SHARE = 0.25  # of the time limit, at most
_MOST_SAMPLED = 100
_MOST_RECOUNTED = 2000


def check_risk(
    risk: Risk,
    task: Task,
    policy: Policy,
    seeds: range,
    search_episodes: int | None,
    pool: Workers,
    threads: int | None,
    seconds: float,
    progress: Progress,
) -> RiskResult:
    """`task` is from `task_of`. The search comes first, since the test may use all the time that is left."""
    player = player_of(task, policy, pool, threads)
    with place(risk.where):
        exact = exact_failure(task, policy)
    if isinstance(found_exactly := decide_exactly(risk, task, exact, player, seeds, seconds), RiskResult):
        return found_exactly
    why = found_exactly.why_sampled

    def decided(spent: float) -> RiskResult:
        result = decide_risk(risk, task, player, seeds, seconds, progress, spent)
        notes = [f"sampled and not computed, since {why}"] if why else _uncounted(task, policy, seeds, result)
        return replace(result, details=(*result.details, *notes), why_sampled=why)

    if search_episodes == 0 or not (task.system or task.vary):
        return decided(0)
    scenarios: Scenarios
    with place(risk.where):
        if task.system:
            scenarios, budget, idle = SystemScenarios(task, policy, threads), SYSTEM_EPISODES, []
        else:
            scenarios, budget = (keywords := KeywordScenarios(task, policy, pool)), KEYWORD_EPISODES
            idle = keywords.without_effect()
        search, began, stage = Search(scenarios), time.monotonic(), f"{risk.name}: searching"
        found = search.run(
            search_episodes or budget, _SEARCH_SHARE * seconds, lambda done: progress(stage, done)
        )
    result = decided(min(time.monotonic() - began, _SEARCH_SHARE * seconds))
    candidates = [*filter(None, [found]), *map(scenarios.sampled, result.failing_seeds[:_MOST_SAMPLED])]
    mildest = min(candidates, key=lambda episode: episode.severity, default=None)
    details = [
        f"{name} made no difference to the episodes tried; does another keyword switch it on?"
        for name in idle
    ]
    if mildest:
        details.append(
            f"the mildest failure found, in {search.episodes:,} more episodes, has {_described(mildest)}"
        )
    elif search.episodes:
        details.append(f"a search of {search.episodes:,} more episodes found no failure")
    return replace(
        result, details=(*result.details, *details), searched=search.episodes, mildest_failure=mildest
    )


def _uncounted(task: Task, policy: Policy, seeds: range, result: RiskResult) -> list[str]:
    """A system's own `fails` ends an episode, and so can keep the risk's condition from ever holding."""
    if (
        not (task.system and task.system.system.fails != FALSE and result.episodes)
        or result.verdict == "violated"
    ):
        return []
    first = seeds[: min(result.episodes, _MOST_RECOUNTED)]
    failed = compiled(replace(task, fails=None), policy).play_template(first).failed
    if missed := set(compress(first, failed)) - set(result.failing_seeds):
        return [
            f"{len(missed):,} of the first {len(first):,} episodes reached the system's own 'fails' and are "
            "not counted; to count them, add 'or info.failed'"
        ]
    return []


def _described(episode: FailingEpisode) -> str:
    parts = [f"{name} = {value:.6g}" for name, value in (episode.start | episode.env_kwargs).items()]
    for name, values in episode.disturbances.items():
        low, high = f"{min(values):.3g}", f"{max(values):.3g}"
        parts.append(f"{name} = {low}" if low == high else f"{name} from {low} to {high}")
    return listed([*parts, *[f"the seed {episode.seed}"] * (episode.seed is not None)])
