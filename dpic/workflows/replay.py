"""`dpic replay`: one episode step by step, or what many failing episodes have in common."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError, suggestion
from dpic.base.matching import listed
from dpic.base.progress import Progress, quiet
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes, total
from dpic.rollout.failures import judging, settled
from dpic.rollout.players import open_pool, player_of
from dpic.rollout.seeds import evaluation_seeds
from dpic.rollout.task import EnvSource, Task, masks_for, open_task
from dpic.spec.risks import Risk, read_risks
from dpic.spec.rules import RuleFile, RuleSource, bind, read_rules
from dpic.workflows.sources import load
from dpic_verify.risk import traces
from dpic_verify.risk.animation import Film
from dpic_verify.risk.counterexamples import Saved, read_counterexample
from dpic_verify.risk.deciding import task_of
from dpic_verify.risk.precursors import Precursor, precursors
from dpic_verify.risk.scenarios import fixed_at
from dpic_verify.risk.steps import decisions_of, table
from dpic_verify.risk.traces import Trace

_EPISODES = 1000
_MOST_COMPARED = 300


@dataclass(frozen=True, kw_only=True)
class Replay:
    """The fields up to `last_state` are about one episode, and the rest about many.

    Steps count from 0. The episode had failed after the step `failed_at`, and the shield changed `overruled`
    decisions. The `precursors` rest on at most 300 failing episodes and 300 others.
    """

    seed: int | None = None
    steps: int | None = None
    total_reward: float | None = None
    failed_at: int | None = None
    overruled: int | None = None
    last_state: dict[str, float] | None = None
    episodes: int | None = None
    failures: int | None = None
    failing_seeds: tuple[int, ...] = ()
    precursors: tuple[Precursor, ...] = ()


def replay(
    policy: object,
    env: EnvSource | None = None,
    output: storage.PathLike | None = None,
    *,
    seed: int | None = None,
    counterexample: object = None,
    rules: RuleSource | None = None,
    name: str | None = None,
    fails: str | None = None,
    episodes: int | None = None,
    before: int = 10,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Replay:
    """Play one `seed` or `counterexample`, and write it to `output`: a .csv of its steps, or a .gif.

    A counterexample is what `verify` returned, or a file of its JSON. `name` picks a result of that, or a
    risk of `rules`, whose condition and ranges then apply. Without `env`, the system of `rules` is used.

    With neither, or with `episodes`, it plays so many, by default 1,000, and finds the leaves and rules that
    were in play in the steps `before` each failure. `output` then gets the first failing episode.

    `fails` and the other keywords are as for `eval`.
    """
    if output is not None:
        if Path(output).suffix.lower() not in (".csv", ".gif"):
            raise DpicError(f"the output's name must end in .csv or .gif, but is {output}")
        storage.check_output(output, policy, rules, counterexample)
    if before < 1:
        raise DpicError(f"--before must be at least 1 step, but is {before}")
    if counterexample is not None and (seed is not None or episodes is not None):
        raise DpicError("a counterexample is one episode already; leave out --seed and --episodes")
    tree, saved = load(policy), None if counterexample is None else read_counterexample(counterexample, name)
    file = _rule_file(rules, saved)
    film = Film() if output is not None and Path(output).suffix.lower() == ".gif" else None
    if saved and not saved.is_about(tree, file):
        notify("the counterexample was found for another policy or rule file, so it may not fail here")
    if saved and saved.kind != "risk":
        if fails is not None:
            raise DpicError(f"--fails does not apply to the counterexample to a {saved.kind}")
        return _written(Replay(), tree, saved.of_proof(tree, file), film, output)

    risk, source = _risk(file, saved.name if saved else name, fails), _source(env, file)
    steps = saved.steps if saved and max_episode_steps is None else max_episode_steps
    with ExitStack() as stack:

        def opened(**more: Any) -> Task:
            keywords, masks = {**(env_kwargs or {}), **more}, masks_for([tree], action_masks)
            task = stack.enter_context(
                closing(open_task(source, keywords, max_episode_steps=steps, masks=masks))
            )
            task = (
                task_of(risk, task, tree, file)
                if risk and file
                else judging(task, fails, tree, file.constants if file else None)
            )
            return stack.enter_context(closing(fixed_at(task, saved.episode.env_kwargs) if saved else task))

        task, result = opened(), Replay(seed=saved.episode.seed if saved else seed)
        task.check_ranges(tree, notify)
        if not saved and (seed is None or episodes is not None):
            seeds = evaluation_seeds(_EPISODES if episodes is None else episodes, seed or 0)
            with open_pool(task, workers, scheduler, notify) as pool:
                played = Episodes.joined(player_of(task, tree, pool, workers).play(seeds, progress))
            result = _compared(task, tree, file, seeds, played, before)
            if not (result.failing_seeds and output):
                return result
            result = replace(result, seed=result.failing_seeds[0])
        if not 0 <= (result.seed or 0) < 1 << 63:
            raise DpicError(f"the seed must not be negative or above 63 bits, but is {result.seed}")
        if saved and result.seed is None:
            trace = saved.played_in(task, tree)
        elif film and (drawn := _rendering(task, opened, notify)):
            trace = film.shoot(drawn, tree, result.seed or 0)
        else:
            (trace,) = traces.of_seeds(task, tree, [result.seed or 0])
    return _written(result, tree, trace, film, output)


def _source(env: EnvSource | None, file: RuleFile | None) -> EnvSource:
    if env is not None:
        return env
    if file is None or file.system is None:
        raise DpicError("name an environment with --env, or a file with a [system] with --rules")
    return file


def _rule_file(rules: RuleSource | None, saved: Saved | None) -> RuleFile | None:
    """By default, a counterexample's own."""
    if rules is None and saved and saved.kind != "rule":
        if not (saved.rules_file and Path(saved.rules_file).is_file()):
            raise DpicError(f"name the file that has {saved.name!r} with --rules")
        rules = saved.rules_file
    return None if rules is None else read_rules(rules, needs_goal=False)


def _risk(file: RuleFile | None, name: str | None, fails: str | None) -> Risk | None:
    """The risk of that name, or the file's only one."""
    risks = {risk.name: risk for risk in read_risks(file)} if file else {}
    if name is not None and name not in risks:
        hint = suggestion(name, risks) or "; for a rule or a claim, give --counterexample"
        raise DpicError(f"{file.path} has no risk {name!r}{hint}" if file else "--name needs --rules")
    if name is None and len(risks) > 1:
        raise DpicError(f"pick one of the risks with --name: {listed(list(risks))}")
    if risks and fails is not None:
        raise DpicError("the risk has a condition already; leave out --fails or --rules")
    return risks[name] if name is not None else next(iter(risks.values()), None)


def _compared(
    task: Task, policy: Policy, file: RuleFile | None, seeds: range, played: Episodes, before: int
) -> Replay:
    if settled(task, set(played.found.tolist()), len(seeds)).fails is None:
        raise DpicError(f"{task.name} does not say when an episode fails; give --fails, or --seed for one")
    failing, others = ((seeds.start + np.flatnonzero(each)) for each in (played.failed, ~played.failed))
    failed, passed = (
        traces.of_seeds(task, policy, each[:_MOST_COMPARED].tolist()) for each in (failing, others)
    )
    return Replay(
        episodes=len(seeds),
        failures=len(failing),
        failing_seeds=tuple(failing.tolist()),
        precursors=precursors(policy, bind(file, policy).rules if file else (), failed, passed, before),
    )


def _rendering(task: Task, opened: Callable[..., Task], notify: Callable[[str], object]) -> Task | None:
    """The task with an environment that gives pictures, if it can."""
    if "rgb_array" not in task.env.metadata.get("render_modes", ()):
        return None
    try:
        task = task if task.env.render_mode == "rgb_array" else opened(render_mode="rgb_array")
        task.env.reset(seed=0)
        task.env.render()
    except Exception as error:  # the user's code, or a library for drawing that is missing
        notify(f"{task.name} gives no pictures, so its inputs are drawn: {error}")
        return None
    return task


def _written(
    result: Replay, policy: Policy, trace: Trace, film: Film | None, output: storage.PathLike | None
) -> Replay:
    decided = decisions_of(policy, trace.inputs)
    if output is not None:
        storage.write(output, film.gif(policy, trace, decided) if film else table(policy, trace, decided))
    return replace(
        result,
        steps=len(trace.rewards),
        total_reward=None if np.isnan(trace.rewards).any() else total(trace.rewards.tolist()),
        failed_at=trace.failed_at,
        overruled=int((decided.own != decided.final).any(axis=1).sum()),
        last_state=dict(zip(trace.system.states, trace.states[-1].tolist(), strict=True))
        if trace.system
        else None,
    )
