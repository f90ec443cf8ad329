"""An algorithm portfolio: the engines take turns on a claim until one has the answer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dpic.base.deadline import check_time
from dpic.tape.program import Floats, is_piecewise_linear
from dpic_verify.closed_loop.engines.barriers import check_shield
from dpic_verify.closed_loop.engines.coordinates import derived_layouts, plain_layout
from dpic_verify.closed_loop.engines.falsification import falsify
from dpic_verify.closed_loop.engines.findings import NOTHING_YET, Engine, Failure, Reach
from dpic_verify.closed_loop.engines.identification import Fit, sample
from dpic_verify.closed_loop.engines.invariants import candidates, check_candidate, needs_invariant
from dpic_verify.closed_loop.engines.refinement import bisect_starts, refine
from dpic_verify.closed_loop.engines.templates import intervals, polyhedra
from dpic_verify.closed_loop.loops import Loop

_LEADER_SHARE = 4.0  # the engine that has followed an `always` furthest gets this many times the work
_HEAD_START = 1.0
_HANDICAP = 0.1  # the work that each other engine gets before one that most claims do not need
_DISTURBED_SHARE = 16.0  # for polyhedra on a piecewise-linear loop with disturbances, where cells do poorly
_SHIELD_SHARE = 64.0  # for the invariant set that a shield names, which is the likeliest proof by far
_Z3_MOST_NODES = 10_000  # Z3 cannot be stopped while it reads a formula, and gets nowhere on larger ones


@dataclass
class _Entry:
    engine: Engine
    spent: float = 0.0
    share: float = 1.0
    leads: bool = False


def search(loop: Loop) -> Iterator[Failure | Reach]:
    """After each turn, the finding that got furthest. It ends with a failing episode or a proof.

    Turns go by `Loop.work`, so the answer is the same on every run that the clock does not cut short. The
    engines get `Loop.reduced`, so their sets say nothing of the variables that the claim cannot depend on.
    """
    reduced = loop.reduced
    for finding in _turns(reduced):
        if reduced is not loop:
            loop.work, reduced.work = loop.work + reduced.work, 0.0
        if isinstance(finding, Failure):
            starts = finding.trial.starts.clip(*loop.system.start)
            finding = replace(finding, trial=replace(finding.trial, starts=starts))
        yield finding


def proofs_with_sets(loop: Loop) -> Iterator[Reach]:
    """One proof after another of a claim that holds, from the engines that keep sets of states."""
    for _, finding in _scheduled(loop, _provers(loop, with_sets=True)):
        if isinstance(finding, Reach) and finding.proved:
            yield finding


def _scheduled(loop: Loop, entries: list[_Entry]) -> Iterator[tuple[_Entry, Failure | Reach | None]]:
    """The next turn always goes to the engine that has spent the least."""
    while entries:
        check_time()
        entry, before = min(entries, key=lambda entry: entry.spent), loop.work
        try:
            finding = next(entry.engine)
        except StopIteration:
            entries.remove(entry)
            continue
        entry.spent += (loop.work - before) / max(entry.share, _LEADER_SHARE if entry.leads else 1.0)
        yield entry, finding


def _turns(loop: Loop) -> Iterator[Failure | Reach]:
    falsifier = falsify(loop)
    best = next(falsifier) or NOTHING_YET
    yield best
    if isinstance(best, Failure):
        return
    entries = [*_provers(loop), _Entry(falsifier)]
    for entry, finding in _scheduled(loop, entries):
        if isinstance(finding, Failure):
            yield finding
            return
        if finding and (finding.proved or (finding.steps, finding.stuck is not None) > (best.steps, False)):
            best = finding if finding.box is not None else replace(finding, box=best.box)
            for other in entries:
                other.leads = other is entry and loop.claim.always
        elif finding and finding.box is not None and best.box is None:
            best = replace(best, box=finding.box)
        yield best
        if best.proved:
            return


def decide(loop: Loop, work: float = math.inf) -> Failure | Reach:
    """A failing episode, a proof, or the finding that got furthest within so much `Loop.work`."""
    findings = search(loop)
    finding = next(findings)
    while loop.work < work and not isinstance(finding, Failure) and not finding.proved:
        finding = next(findings)
    return finding


def _provers(loop: Loop, with_sets: bool = False) -> list[_Entry]:
    steps, claim = sample(loop), loop.claim
    plain, fit = plain_layout(steps), Fit.of(loop, steps)
    entries = [_Entry(refine(loop, layout)) for layout in (plain, *derived_layouts(fit, steps))]
    is_linear = is_piecewise_linear(loop.step)
    share = _DISTURBED_SHARE if is_linear and loop.system.disturbances else 1.0
    entries.append(_Entry(intervals(loop), -_HEAD_START))  # it soon succeeds or gives up
    entries.append(_Entry(polyhedra(loop, steps), 0.0 if is_linear else _HANDICAP, share))
    if needs_invariant(claim):
        # The first candidate is the likeliest to hold, and then it holds soon.
        head_starts = (-_HEAD_START, 0.0)
        entries += map(
            _Entry, (check_candidate(loop, candidate) for candidate in candidates(fit, steps)), head_starts
        )
    if claim.within is not None:
        entries.append(_Entry(bisect_starts(loop)))
    if not with_sets and any(clamp.is_idle for clamp in loop.policy.clamps):
        entries.append(_Entry(check_shield(loop), -_HEAD_START, _SHIELD_SHARE))
    if not with_sets and is_linear and len(loop.step.nodes) <= _Z3_MOST_NODES:
        entries.append(_Entry(_solve(loop, plain.span), _HANDICAP))
    return entries


def _solve(loop: Loop, span: Floats) -> Engine:
    """Z3 is imported only if its turn comes."""
    from dpic_verify.closed_loop.engines.induction import solve

    yield from solve(loop, span)
