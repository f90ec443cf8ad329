"""Deciding one claim: the methods take turns until one has the answer or the time is up."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from dpic.policy.progress import Progress, quiet
from dpic_verify.closed_loop.falsifying import falsify
from dpic_verify.closed_loop.findings import NOTHING_YET, Failure, Method, Reach
from dpic_verify.closed_loop.fitting import Fit, sample
from dpic_verify.closed_loop.frames import derived_layouts, plain_layout
from dpic_verify.closed_loop.guessing import confirm, guesses, needs_invariant
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.proving import divide, refine
from dpic_verify.closed_loop.reaching import enclosure
from dpic_verify.closed_loop.tape import Floats, is_piecewise_linear

_LEADER_SHARE = 4.0
_HEAD_START = 1.0
_Z3_HANDICAP = 0.1  # the work that each other method gets first, since most claims need no more


@dataclass
class _Runner:
    method: Method
    spent: float = 0.0


def race(
    loop: Loop, seconds: float = math.inf, work: float = math.inf, progress: Progress = quiet
) -> Failure | Reach:
    """A failing episode, a proof, or the attempt that got furthest within the seconds and the `Loop.work`.

    Turns go by work, so the answer is the same on every run that the clock does not cut short.
    """
    falsifier = falsify(loop)
    if failure := next(falsifier):
        return failure
    enclosure(loop, loop.start, loop.system.start)  # a first run compiles the prover, before the clock starts
    deadline, best, leader = time.monotonic() + seconds, NOTHING_YET, None
    runners = [*_provers(loop), _Runner(falsifier)]
    while (left := deadline - time.monotonic()) > 0 and loop.work < work:
        progress(f"{loop.claim.name}: followed to step {max(best.steps, 0)}", 1 - left / seconds)
        runner, before = min(runners, key=lambda runner: runner.spent), loop.work
        try:
            finding = next(runner.method)
        except StopIteration:
            runners.remove(runner)
            continue
        runner.spent += (loop.work - before) / (_LEADER_SHARE if runner is leader else 1.0)
        if isinstance(finding, Failure) or (finding and finding.proved):
            return finding
        if finding and (
            finding.steps > best.steps or (finding.steps == best.steps and finding.stuck is not None)
        ):
            best, leader = finding, runner if loop.claim.always else None
    return best


def _provers(loop: Loop) -> list[_Runner]:
    steps, claim = sample(loop), loop.claim
    plain, fit = plain_layout(steps), Fit.of(loop, steps)
    runners = [_Runner(refine(loop, layout)) for layout in (plain, *derived_layouts(fit, steps))]
    if needs_invariant(claim):
        # The first guess is the likeliest to hold, and then it holds soon.
        head_starts = (-_HEAD_START, 0.0)
        runners += map(_Runner, (confirm(loop, guess) for guess in guesses(fit, steps)), head_starts)
    if claim.within is not None:
        runners.append(_Runner(divide(loop)))
    if is_piecewise_linear(loop.step):
        runners.append(_Runner(_solve(loop, plain.span), _Z3_HANDICAP))
    return runners


def _solve(loop: Loop, span: Floats) -> Method:
    from dpic_verify.closed_loop.solving import solve

    yield from solve(loop, span)
