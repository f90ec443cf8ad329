"""The verdict on each claim, and what it tells people."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpic.policy.progress import Progress, quiet
from dpic_verify.closed_loop import tape as op
from dpic_verify.closed_loop.claims import Claims
from dpic_verify.closed_loop.falsifying import affordable, played, random_trials
from dpic_verify.closed_loop.findings import Failure, Reach
from dpic_verify.closed_loop.forms import LIBRARY_ERROR
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.racing import race
from dpic_verify.closed_loop.replay import trajectory_of
from dpic_verify.closed_loop.results import ClaimResult
from dpic_verify.closed_loop.tape import Floats

_TIGHTENING_WORK = 2.0


def decide_claims(claims: Claims, seconds: float, progress: Progress = quiet) -> tuple[ClaimResult, ...]:
    """Each claim gets up to `seconds`."""

    def report(number: int, stage: str, done: float) -> None:
        progress(stage, (number + done) / len(claims.claims))

    return tuple(
        _decide(Loop(claims.policy, claims.system, claim), seconds, partial(report, number))
        for number, claim in enumerate(claims.claims)
    )


def _decide(loop: Loop, seconds: float, progress: Progress) -> ClaimResult:
    claim, system = loop.claim, loop.system
    result = partial(ClaimResult, name=claim.name, line=claim.line)
    if system.is_empty:
        name = system.states[(system.start[0] > system.start[1]).argmax()]
        return result(verdict="vacuous", details=(f"there is no start, since the range of {name} is empty",))
    began = time.monotonic()
    finding = race(loop, seconds, progress=progress)
    if isinstance(finding, Failure):
        return result(verdict="violated", **_violation(loop, finding))
    if not finding.proved:
        return result(verdict="unknown", reach=finding, **_shortcoming(loop, finding, seconds))
    return result(verdict="proved", **_proof(loop, finding, began + seconds))


def _violation(loop: Loop, failure: Failure) -> dict[str, Any]:
    claim, episode = loop.claim, trajectory_of(loop, failure)
    steps = len(episode.actions)
    if claim.always:
        what = f"the condition fails at step {steps}"
    elif steps == claim.within:
        what = f"the condition has not held by step {steps}"
    else:
        what = f"the episode ends at step {steps}, before the condition has held"
    details = [
        f"from the start {_state(loop, episode.start, '')}",
        f"{what}, with {_state(loop, episode.trajectory[-1])}",
    ]
    if episode.disturbances and steps:
        details.append(f"--json lists each step's {', '.join(episode.disturbances)}")
    if episode.replayed_in:
        details.append(f"replayed in Gymnasium's {episode.replayed_in}, which fails too")
    elif loop.system.environment:
        details.append(
            f"Gymnasium's {loop.system.environment} did not fail: its sin and cos may round otherwise"
        )
    return {"counterexample": episode, "details": tuple(details)}


def _proof(loop: Loop, proof: Reach, deadline: float) -> dict[str, Any]:
    claim, steps = loop.claim, loop.claim.within
    if claim.always:
        what = "holds for ever" if steps is None else f"holds from step 0 to step {steps}"
    else:
        proof, slowest = _tightened(loop, proof, deadline)
        steps = proof.steps
        what = f"holds by step {steps}" + (", the least bound," if slowest == steps else "")
    details = [f"{what} in every episode", f"from {_ranges(loop.system.states, loop.system.start)}"]
    if loop.system.disturbances:
        details.append(f"at each step, any {_ranges(loop.system.disturbances, loop.system.bounds)}")
    trusts = _trusts(loop, proof)
    details += [f"by {proof.method}", f"trusts {'; '.join(trusts)}"]
    return {"steps": steps, "details": tuple(details), "trusts": trusts, "reach": proof}


def _tightened(loop: Loop, proof: Reach, deadline: float) -> tuple[Reach, int]:
    """The least bound that a little more time proves, and a number of steps that some episode needs."""
    work, slowest = _TIGHTENING_WORK, _slowest(loop)
    while slowest < proof.steps and work > 0 and (left := deadline - time.monotonic()) > 0:
        tighter = Loop(loop.policy, loop.system, replace(loop.claim, within=slowest))
        finding = race(tighter, left, work)
        work -= tighter.work
        if isinstance(finding, Failure):
            slowest = _slowest(loop, finding)
        elif finding.proved:
            proof = finding
    return proof, slowest


def _slowest(loop: Loop, known: Failure | None = None) -> int:
    """The most steps that a few simulated episodes take."""
    assert loop.claim.within is not None
    count = affordable(loop, loop.claim.within, 2_000_000, 1000)
    trials = (
        known.trial if known else random_trials(loop, loop.system.start, count, np.random.default_rng(4), 0.1)
    )
    return int(played(loop, trials, loop.claim.within)[0].steps.max())


def _trusts(loop: Loop, proof: Reach) -> tuple[str, ...]:
    environment = loop.system.environment
    trusts = [f"the equations{f' of {environment}' if environment else ''}, run in double"]
    functions = {"sin": op.SIN, "cos": op.COS, "exp": op.EXP}
    if used := [name for name, operation in functions.items() if operation in loop.step.ops[:, 0]]:
        trusts.append(f"{' and '.join(used)} to within {LIBRARY_ERROR:g}")
    return (*trusts, "Z3") if proof.method.startswith("Z3") else tuple(trusts)


def _shortcoming(loop: Loop, reach: Reach, seconds: float) -> dict[str, Any]:
    details = [f"neither a proof nor a failing episode was found in {seconds:g} s"]
    if not loop.claim.always:
        details.append(f"the slowest of the simulated episodes got there at step {_slowest(loop)}")
    if reach.steps >= 0:
        what = "the condition holds" if loop.claim.always else "no episode ends short of the condition"
        details.append(f"{what} from step 0 to step {reach.steps}, by {reach.method}")
    if reach.stuck is not None:
        details.append(f"the proof could not rule out states near {_state(loop, reach.stuck, '.3g')}")
    return {
        "steps": reach.steps if loop.claim.always and reach.steps >= 0 else None,
        "details": tuple(details),
    }


def _state(loop: Loop, values: Iterable[float], form: str = ".6g") -> str:
    return ", ".join(
        f"{name} = {value:{form}}" for name, value in zip(loop.system.states, values, strict=True)
    )


def _ranges(names: Sequence[str], box: Floats) -> str:
    """Names with the same range share it."""
    sharing = defaultdict(list)
    for name, low, high in zip(names, *box, strict=True):
        sharing[f"= {low:.9g}" if low == high else f"in [{low:.9g}, {high:.9g}]"].append(name)
    return "; ".join(f"{', '.join(group)} {span}" for span, group in sharing.items())
