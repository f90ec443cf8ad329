"""The verdict on each claim of a file, within a time limit."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dpic.base.deadline import seconds_left, time_limit
from dpic.base.progress import Progress, quiet
from dpic.expressions.expression import FALSE
from dpic.spec.claims import Claim, Claims
from dpic_verify.closed_loop import wording
from dpic_verify.closed_loop.engines.falsification import affordable, played, random_trials
from dpic_verify.closed_loop.engines.findings import NOTHING_YET, Failure, Reach
from dpic_verify.closed_loop.engines.portfolio import decide, search
from dpic_verify.closed_loop.loops import Loop, obligations
from dpic_verify.closed_loop.premises import caveats
from dpic_verify.closed_loop.replay import trajectory_of
from dpic_verify.closed_loop.results import ClaimResult
from dpic_verify.closed_loop.sets.formulas import load_formulas
from dpic_verify.closed_loop.sets.reachability import load_kernels
from dpic_verify.closed_loop.shields.problem import is_enforced, problem_of, trees_of

_TIGHTENING_WORK = 2.0
_LEAST_SHARE = 0.1  # of the time limit, for what follows a shield's proof, and for ruling out vacuity


def decide_claims(claims: Claims, seconds: float, progress: Progress = quiet) -> tuple[ClaimResult, ...]:
    """Each claim gets up to `seconds`. The first run after an install compiles kernels before they start."""

    def report(number: int, stage: str, done: float) -> None:
        progress(stage, (number + done) / len(claims.claims))

    if claims.claims and not claims.system.flow:
        load_kernels()
    if any(clamp.is_idle for clamp in claims.policy.clamps):
        load_formulas()
    results = []
    by_shield, left = _by_shield(claims, seconds, progress)
    for number, claim in enumerate(claims.claims):
        own = left if is_enforced(claim) else seconds
        result = by_shield.get(claim) or _unless_vacuous(claims, claim, own, partial(report, number))
        details = (*result.details, *caveats(claims))
        results.append(replace(result, line=claim.line, changes=claims.system.changes, details=details))
    return tuple(results)


def _by_shield(claims: Claims, seconds: float, progress: Progress) -> tuple[dict[Claim, ClaimResult], float]:
    """The claims that a tree of allowed actions proves, and the time that it leaves for them otherwise."""
    problem = problem_of(claims)
    if problem is None or claims.system.is_empty or not any(map(trees_of, claims.policy.shield)):
        return {}, seconds
    from dpic_verify.closed_loop.shields import games, proving

    games.load_kernels(problem)
    progress("checking the shield", 0.0)
    end, found = time.monotonic() + seconds, {}
    with time_limit((1 - _LEAST_SHARE) * seconds):
        found = proving.verdicts(problem, list(filter(is_enforced, claims.claims)))
    return found, max(round(end - time.monotonic()), _LEAST_SHARE * seconds)


def _unless_vacuous(claims: Claims, claim: Claim, seconds: float, progress: Progress) -> ClaimResult:
    """An `always` says nothing if every episode ends before its first step: then even False would hold."""
    end = time.monotonic() + seconds
    result = _decide(claims, claim, seconds, progress)
    if not (result.verdict == "proved" and claim.always and claim.first > 1 and claims.system.ends != FALSE):
        return result
    never = replace(claim, condition=FALSE, within=claim.first)
    verdict = _decide(claims, never, max(end - time.monotonic(), _LEAST_SHARE * seconds), quiet).verdict
    if verdict == "proved":
        return wording.over_too_soon(claim, claims.system)
    doubt = [f"no episode was found that lasts until step {claim.first}"] * (verdict == "unknown")
    return replace(result, details=(*result.details, *doubt))


def _decide(claims: Claims, claim: Claim, seconds: float, progress: Progress) -> ClaimResult:
    system, end = claims.system, time.monotonic() + seconds
    if system.is_empty:
        return wording.vacuous(claim, system)
    if system.flow:
        from dpic_verify.closed_loop.flow import verdicts

        return verdicts.decide(claims, claim, seconds, progress)
    reaches: dict[Loop, Reach] = {}
    failed: tuple[Loop, Failure] | None = None
    slowest = None
    with time_limit(seconds):
        loops = obligations(claims.policy, system, claim)
        reaches = dict.fromkeys(loops, NOTHING_YET)
        slowest = None if claim.always else _slowest(loops[0])
        searches = {loop: search(loop) for loop in loops}
        while not failed and (unproved := [loop for loop in loops if not reaches[loop].proved]):
            loop = min(unproved, key=lambda loop: loop.work)
            if isinstance(finding := next(searches[loop]), Failure):
                failed = loop, finding
                continue
            reaches[loop] = finding
            done = 1 - min(seconds_left() / seconds, 1.0) if 0 < seconds < np.inf else 0.0
            progress(f"{claim.name}: followed to step {max(finding.steps, 0)}", done)
        if not failed and slowest is not None:
            for proof, steps in _tightened(loops[0], reaches[loops[0]], slowest):
                reaches[loops[0]], slowest = proof, steps
    if failed:
        return wording.violated(failed[0], *trajectory_of(*failed, end))
    if reaches and all(reach.proved for reach in reaches.values()):
        return wording.proved(reaches, slowest)
    return wording.unknown(claim, reaches, slowest, seconds)


def _tightened(loop: Loop, proof: Reach, slowest: int) -> Iterator[tuple[Reach, int]]:
    """Ever closer bounds for an `eventually`: a proof, and a number of steps that some episode needs."""
    work = _TIGHTENING_WORK
    while slowest < proof.steps and work > 0:
        tighter = Loop(loop.policy, loop.system, replace(loop.claim, within=slowest))
        finding = decide(tighter, work)
        work -= tighter.work
        if isinstance(finding, Failure):
            slowest = _slowest(loop, finding)
        elif finding.proved:
            proof = finding
        yield proof, slowest


def _slowest(loop: Loop, known: Failure | None = None) -> int:
    """The most steps that a known episode, or else a few simulated ones, take."""
    assert loop.claim.within is not None
    count, rng = affordable(loop, loop.claim.within, 2_000_000, 1000), np.random.default_rng(4)
    trials = known.trial if known else random_trials(loop, loop.system.start, count, rng, 0.1)
    return int(played(loop, trials, loop.claim.within)[0].steps.max())
