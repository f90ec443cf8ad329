"""Each verdict on a claim, with the lines that explain it to people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dpic.expressions import operators as op
from dpic.expressions.expression import FALSE
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic.tape.interpreter import evaluate
from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.engines.findings import Reach
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.premises import premises
from dpic_verify.closed_loop.results import ClaimResult, Trajectory
from dpic_verify.closed_loop.sets.affine import LIBRARY_ERROR
from dpic_verify.closed_loop.sets.blame import too_wide


def vacuous(claim: Claim, system: System) -> ClaimResult:
    name = system.states[(system.start[0] > system.start[1]).argmax()]
    details = (f"there is no start, since the range of {name} is empty",)
    return ClaimResult(name=claim.name, verdict="vacuous", details=details)


def over_too_soon(claim: Claim, system: System) -> ClaimResult:
    what = f"every episode ends before step {claim.first}, so the condition is never tested"
    details = what, f"an episode ends where {system.texts['ends']}", *premises(system)
    return ClaimResult(name=claim.name, verdict="vacuous", details=details)


def violated(loop: Loop, episode: Trajectory, fails_in_gymnasium: bool | None) -> ClaimResult:
    claim, system, steps = loop.claim, loop.system, len(episode.actions)
    holds, fails = evaluate(loop.conditions, np.array(episode.trajectory[-1:]))[0]
    since = f" from step {claim.first} on" * (claim.first > 0)
    if claim.always and not holds and steps >= claim.first:
        what = f"the condition fails at step {steps}"
    elif fails:
        what = f"the episode fails at step {steps}, where {system.texts['fails']}"
    elif steps == claim.within:
        what = f"the condition has not held{since} by step {steps}"
    else:
        what = f"the episode ends at step {steps}, before the condition has held{since}"
    details = [
        f"from the start {values(system.states, episode.start, '')}",
        f"{what}, with {values(system.states, episode.trajectory[-1])}",
    ]
    if episode.disturbances and steps:
        details.append(f"--json lists each step's {', '.join(episode.disturbances)}")
    if fails_in_gymnasium:
        details.append(f"replayed in Gymnasium's {system.environment}, which fails too")
    elif fails_in_gymnasium is not None:
        details.append(f"Gymnasium's {system.environment} did not fail: its sin and cos may round otherwise")
    return ClaimResult(name=claim.name, verdict="violated", counterexample=episode, details=tuple(details))


def proved(proofs: Mapping[Loop, Reach], slowest: int | None) -> ClaimResult:
    """There is a proof for each obligation. Some episode of an `eventually` takes `slowest` steps."""
    loop, proof = next(iter(proofs.items()))
    claim, system = loop.claim, loop.system
    steps = claim.within if claim.always else proof.steps
    until = "" if system.ends == FALSE else f" until it ends, which it does where {system.texts['ends']}"
    if not claim.always:
        what = f"holds {_by(claim, proof.steps)}{', the least bound,' * (slowest == steps)} in every episode"
    elif steps is None:
        since = f" from step {claim.first} on" * (claim.first > 0)
        what = f"holds{since} in every episode{until}" if until else f"holds for ever{since} in every episode"
    else:
        what = f"holds from step {claim.first} to step {steps} in every episode{until and ', or' + until}"
    if system.fails != FALSE:
        what += ", and none fails" + ("" if claim.always else f" by step {claim.within}")
    details = [what, *premises(system)]
    methods, trusts = dict.fromkeys(proof.method for proof in proofs.values()), tuple(_trusts(proofs))
    details += [f"by {', and '.join(methods)}", f"trusts {'; '.join(trusts)}"]
    return ClaimResult(
        name=claim.name,
        verdict="proved",
        steps=steps,
        details=tuple(details),
        trusts=trusts,
        reach=_drawn(loop, proof),
        certify=partial(_certified, proofs),
    )


def _certified(proofs: Mapping[Loop, Reach]) -> Proof | None:
    from dpic_verify.closed_loop.certifying import proof_of

    return proof_of(proofs)


def _drawn(loop: Loop, reach: Reach) -> Reach | None:
    """A finding, if its sets can be computed again from the whole loop's one `step`."""
    has_sets = reach.grid is not None or reach.parts is not None
    return (
        reach if has_sets and loop.reduced is loop and not (loop.claim.first and reach.grid is None) else None
    )


def _by(claim: Claim, last: int) -> str:
    return f"at some step from {claim.first} to {last}" if claim.first else f"by step {last}"


def _trusts(proofs: Mapping[Loop, Reach]) -> Iterator[str]:
    loop = next(iter(proofs))
    yield f"the equations{f' of {loop.system.environment}' if loop.system.environment else ''}, run in double"
    used = [op.OPERATORS[number].name for number in (op.SIN, op.COS, op.EXP) if number in loop.step.ops[:, 0]]
    if used:
        yield f"{' and '.join(map(str, used))} to within {LIBRARY_ERROR:g}"
    if any(proof.method.startswith("Z3") for proof in proofs.values()):
        yield "Z3"


def unknown(claim: Claim, reaches: Mapping[Loop, Reach], slowest: int | None, seconds: float) -> ClaimResult:
    details = [f"neither a proof nor a failing episode was found in {seconds:g} s"]
    if slowest is not None:
        details.append(f"the slowest of the simulated episodes got there at step {slowest}")
    for loop, reach in reaches.items():
        if reach.proved and not loop.claim.always:
            details.append(
                f"the condition holds {_by(claim, reach.steps)} in every episode, by {reach.method}"
            )
        elif reach.steps >= 0:
            what = "no episode fails" if loop.claim.always else "no episode ends short of the condition"
            first, last = 0, claim.within if reach.proved else reach.steps
            if claim.always and reach.steps >= claim.first:
                what, first = "the condition holds", claim.first
            details.append(f"{what} from step {first} to step {last}, by {reach.method}")
        if reach.stuck is not None:
            names = [name for name, kept in zip(loop.system.states, loop.relevant, strict=True) if kept]
            near = values(names, reach.stuck[loop.relevant], ".3g")
            details.append(f"the proof could not rule out states near {near}")
        if not reach.proved and reach.box is not None and (wide := too_wide(loop, reach.box)) is not None:
            name, (low, high) = loop.system.states[wide], reach.box[:, wide]
            details.append(f"its set of states was too wide in {name}, from {low:.6g} to {high:.6g}")
    own = next(iter(reaches.values()), None)
    drawn = own and _drawn(next(iter(reaches)), own)
    steps = own.steps if claim.always and own and own.steps >= claim.first else None
    return ClaimResult(name=claim.name, verdict="unknown", steps=steps, details=tuple(details), reach=drawn)


def values(names: Sequence[str], numbers: Iterable[float], form: str = ".6g") -> str:
    return ", ".join(f"{name} = {number:{form}}" for name, number in zip(names, numbers, strict=True))
