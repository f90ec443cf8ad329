"""The verdict on a claim about a system with `flow`, with the lines that explain it to people."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.base.deadline import time_limit
from dpic.base.progress import Progress
from dpic.expressions import operators as op
from dpic.expressions.expression import FALSE
from dpic.spec.claims import Claim, Claims
from dpic.tape.interpreter import evaluate
from dpic.tape.program import Floats
from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.engines.findings import Reach
from dpic_verify.closed_loop.flow import periods
from dpic_verify.closed_loop.flow.following import Attempt, Follower, load_kernels
from dpic_verify.closed_loop.flow.plants import CONDITION, FAILED, Plant, plant_of
from dpic_verify.closed_loop.flow.rounding import LIBRARY_ERROR
from dpic_verify.closed_loop.flow.searching import Search
from dpic_verify.closed_loop.premises import premises, ranges
from dpic_verify.closed_loop.results import ClaimResult, Trajectory
from dpic_verify.closed_loop.wording import values

_WORK_WITHOUT_SIMULATION = 0.3
_WORK_OF_LOADING = 1.0  # simulation's kernels: a proof that is under way goes on for as long without them
_METHOD = "zonotopes and validated integration"
_WORK_OF_A_DRAWING = 5.0  # for each piece


@dataclass(frozen=True, kw_only=True)
class FlowTrajectory(Trajectory):
    """It breaks the claim at `time`, in seconds. If that is between two decisions, so is its last state.

    `disturbances` have `parts` entries for each step, which hold for equal parts of its period.
    """

    time: float
    parts: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Flowpipe(Reach):
    """`boxes` gives batches of boxes around the state and the step, for a picture."""

    boxes: Callable[[], Iterator[Floats]]


def decide(claims: Claims, claim: Claim, seconds: float, progress: Progress) -> ClaimResult:
    """The time in which kernels are compiled or loaded does not count."""
    policy, system, search = claims.policy, claims.system, None
    load_kernels()
    end = time.monotonic() + seconds

    def run(search: Search, work: float) -> None:
        for _ in search.turns(work):
            left = (end - time.monotonic()) / seconds if 0 < seconds < math.inf else 1.0
            progress(f"{claim.name}: {len(search.direct.proved)} pieces proved", 1 - min(max(left, 0), 1))

    with time_limit(seconds):
        search = Search(policy, system, claim)
        run(search, _WORK_WITHOUT_SIMULATION * (claim.within is not None))
        if search.direct.proved:
            run(search, _WORK_OF_LOADING)
    if search and not search.is_decided and (left := end - time.monotonic()) > 0:
        _load_simulation()
        end = time.monotonic() + left
        with time_limit(left):
            search.add_simulation()
            run(search, math.inf)
    if search and search.is_decided:
        return _proved(search) if search.proof else _violated(search)
    details = (f"neither a proof nor a failing episode was found in {seconds:g} s",)
    return (
        _unknown(search, details)
        if search
        else ClaimResult(name=claim.name, verdict="unknown", details=details)
    )


def _load_simulation() -> None:
    from dpic_verify.closed_loop.flow.sampling import load_simulation

    load_simulation()


def _proved(search: Search) -> ClaimResult:
    claim, provers = search.plant.claim, search.proof
    steps = claim.within if claim.always else provers[0].arrival
    pieces = sum(len(prover.proved) for prover in provers)
    method = f"{_METHOD}, in {pieces} piece{'s' * (pieces > 1)}"
    method += ", with a box to which every episode returns" * (len(provers) > 1)
    reach = Flowpipe(steps or 0, method, True, boxes=partial(_boxes, search))
    return replace(proved(search.plant, steps, method), reach=reach, certify=partial(_certify, search))


def proved(plant: Plant, steps: int | None, method: str) -> ClaimResult:
    claim, system, period = plant.claim, plant.system, plant.programs.period
    if not claim.always:
        what = (
            f"holds at some step from {claim.first} to {steps}" if claim.first else f"holds by step {steps}"
        )
    elif steps is None:
        what = "holds at every instant" + f" from step {claim.first} on" * (claim.first > 0)
        what += ", for ever," * (system.ends == FALSE)
    elif steps == claim.first:
        what = f"holds at step {steps} ({steps * period:g} s)"
    else:
        what = f"holds at every instant from step {claim.first} to step {steps} ({steps * period:g} s)"
    what += " in every episode"
    if claim.always and system.ends != FALSE:
        what += f"{', or' * (steps is not None)} until it ends, which it does where {system.texts['ends']}"
    if system.fails != FALSE:
        what += ", and none fails" + ("" if claim.always else f" by step {claim.within}")
    details = [what, *premises(system)]
    if idle := [name for index, name in enumerate(system.states) if index not in plant.followed]:
        details.append(f"it does not depend on {', '.join(idle)}, whose equations were not followed")
    trusts = tuple(_trusts(plant))
    details += [f"by {method}", f"trusts {'; '.join(trusts)}"]
    return ClaimResult(name=claim.name, verdict="proved", details=tuple(details), steps=steps, trusts=trusts)


def _certify(search: Search) -> Proof | None:
    from dpic_verify.closed_loop.flow.certifying import proof_of

    return proof_of(search.proof)


def _trusts(plant: Plant) -> Iterator[str]:
    yield "the equations, with each flow in real numbers and the rest in double"
    yield "that each decision takes no time"
    operations = np.concatenate(
        [program.ops[:, 0] for program in (plant.programs.decide, plant.programs.flow)]
    )
    if used := [
        str(op.OPERATORS[number].name) for number in (op.SIN, op.COS, op.EXP) if number in operations
    ]:
        yield f"{' and '.join(used)} to within {LIBRARY_ERROR:g}"


def _violated(search: Search) -> ClaimResult:
    assert search.violation and search.refuter
    plant, episode, enclosure = search.refuter.plant, search.violation.episode, search.violation.enclosure
    policy, system, claim, step = plant.policy, plant.system, plant.claim, enclosure.step
    n_states, is_between = len(system.states), enclosure.share > 0
    states = enclosure.track[: step + 1, :2].mean(axis=1)
    pushes = episode.schedule[np.arange(step + 1) % len(episode.schedule)]
    variables = np.zeros((step + 1, plant.programs.n_variables))
    variables[:, : n_states + pushes.shape[2]] = np.hstack([states, pushes[:, 0]])
    inputs = evaluate(plant.view, variables)
    actions = [policy.action_of(tuple(decision)) for decision in policy.decisions(inputs).tolist()]
    taken, last = step + is_between, enclosure.case.centre[:n_states]
    moment = enclosure.reached * plant.programs.period
    trajectory = FlowTrajectory(
        input=tuple(inputs[0].tolist()),
        action=actions[0],
        state_names=system.states,
        start=tuple(episode.start.tolist()),
        trajectory=tuple(map(tuple, [*states.tolist(), *[last.tolist()] * is_between])),
        actions=tuple(actions[:taken]),
        disturbances={
            name: tuple(pushes[:taken, :, i].ravel().tolist()) for i, name in enumerate(system.disturbances)
        },
        replayed_in=None,
        time=moment,
        parts=pushes.shape[1],
    )
    when = (
        f"at {moment:.9g} s, between steps {step} and {step + 1}"
        if is_between
        else f"at step {step} ({moment:g} s)"
    )
    since = f" from step {claim.first} on" * (claim.first > 0)
    if enclosure.culprit == FAILED:
        what = f"the episode fails {when}, where {system.texts['fails']}"
    elif claim.always:
        what = f"the condition fails {when}"
    elif enclosure.culprit == CONDITION:
        what = f"the condition has not held{since} by step {step}"
    else:
        what = f"the episode ends {when}, before the condition has held{since}"
    details = [
        f"from the start {values(system.states, episode.start, '')}",
        f"{what}, with {values(system.states, trajectory.trajectory[-1])}",
    ]
    if system.disturbances and taken:
        each = f", in {trajectory.parts} equal parts of its period" * (trajectory.parts > 1)
        details.append(f"--json lists each step's {', '.join(system.disturbances)}{each}")
    details.append("confirmed by an enclosure of this episode")
    return ClaimResult(name=claim.name, verdict="violated", counterexample=trajectory, details=tuple(details))


def _unknown(search: Search, opening: tuple[str, ...]) -> ClaimResult:
    plant, details, steps = search.plant, list(opening), None
    claim, system, reach = plant.claim, plant.system, None
    if worst := search.direct.worst():
        piece, attempt = worst
        last = attempt.step - 1
        if claim.always and last >= claim.first:
            steps = last
            details.append(f"the condition holds from step {claim.first} to step {last}, by {_METHOD}")
        elif last >= 0:
            details.append(f"no episode fails up to step {last}, by {_METHOD}")
        details.append(_obstacle(plant, attempt))
        details.append(f"that was from {ranges(system.states, piece.box)}")
        reach = Flowpipe(last, _METHOD, boxes=partial(_boxes, search))
    if search.refuter and (doubted := search.refuter.doubted):
        start = values(system.states, doubted.start, "")
        details.append(
            f"simulation could not solve the equations from {start}"
            if doubted.is_unsolved
            else f"simulation fails from {start}, but no enclosure could confirm it"
        )
    return ClaimResult(name=claim.name, verdict="unknown", steps=steps, details=tuple(details), reach=reach)


def _obstacle(plant: Plant, attempt: Attempt) -> str:
    """What stopped an attempt. The variable to blame is the one whose range moves the margin most."""
    names, moment = plant.system.states, attempt.reached * plant.programs.period
    if attempt.status == periods.GOING:
        return "beyond that, no box was found to which every episode returns"
    if attempt.status == periods.UNBOUNDED and attempt.culprit >= len(names):
        return f"at {moment:.6g} s the action or a step had no finite bound"
    box = attempt.case.head[:2, : len(names)]
    if attempt.status == periods.UNBOUNDED:
        blamed, what = attempt.culprit, "its derivative had no bound"
    elif attempt.status == periods.SPENT:
        blamed, what = int(np.argmax(box[1] - box[0])), "the substeps became too many"
    else:
        points = np.zeros((2, len(names), plant.programs.n_variables))
        points[..., : len(names)] = np.where(np.eye(len(names)), box[:, None], box.mean(axis=0))
        margins = evaluate(plant.margins, points.reshape(-1, plant.programs.n_variables))[
            :, int(attempt.culprit == FAILED)
        ]
        least = np.nan_to_num(margins.reshape(2, -1).min(axis=0), nan=-np.inf)
        blamed = int(np.lexsort((box[0] - box[1], least))[0])
        what = (
            "a failure could not be ruled out" if attempt.culprit == FAILED else "the condition was in doubt"
        )
    low, high = box[:, blamed]
    span = f"[{low:.6g}, {high:.6g}]"
    return f"the width of {names[blamed]} defeated the proof at {moment:.6g} s: in {span}, {what}"


def _boxes(search: Search) -> Iterator[Floats]:
    """The sets of the proof, or of the best attempt at one, with every variable followed."""
    plant = plant_of(search.plant.policy, search.plant.system, search.plant.claim, whole=True)
    worst = None if search.proof else search.direct.worst()
    for prover in search.proof or [search.direct]:
        goal = replace(prover.goal, last=worst[1].step) if worst else prover.goal
        pieces = [*prover.proved, *(piece for piece, _ in prover.open)]
        for piece in pieces:
            track = (
                Follower(plant.programs, prover.plant.claim, goal, piece.precision)
                .attempt(piece.box, _WORK_OF_A_DRAWING)
                .track
            )
            for where, length in ((periods.AT_DECISION, 0), (periods.IN_PERIOD, 1)):
                steps = np.flatnonzero(np.isfinite(track[:, where : where + 2]).all(axis=(1, 2)))
                if len(steps):
                    times = np.column_stack([steps, steps + length])[..., None]
                    yield np.concatenate([track[steps, where : where + 2], times], axis=2)
