"""Plainly true claims are proved and their false twins are not; `from`; polyhedra against brute force."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import dpic
from dpic_verify.closed_loop import wording
from dpic_verify.closed_loop.engines import portfolio
from dpic_verify.closed_loop.engines.coordinates import plain_layout
from dpic_verify.closed_loop.engines.falsification import random_trials
from dpic_verify.closed_loop.engines.findings import Reach
from dpic_verify.closed_loop.engines.identification import sample
from dpic_verify.closed_loop.engines.induction import solve
from dpic_verify.closed_loop.engines.refinement import bisect_starts, refine
from dpic_verify.closed_loop.engines.templates import intervals, polyhedra
from dpic_verify.closed_loop.sets import simplex
from dpic_verify.closed_loop.sets.polyhedra import Polyhedra, Template, axes
from dpic_verify.closed_loop.simulation import simulate
from tests.strategies import policies
from tests.verify.closed_loop.easy_claims import EASY, SLOW
from tests.verify.closed_loop.worlds import answer, decided, line, loop_of, random_system, switch

SEEDS = st.integers(0, 2**32)


@pytest.mark.parametrize("name", [name for name in EASY if name not in SLOW])
def test_an_easy_claim_is_proved(name):
    assert dpic.verify(EASY[name].loaded(), EASY[name].rules()).results[0].verdict == "proved"


@pytest.mark.parametrize("name", EASY)
def test_neither_intervals_nor_polyhedra_prove_a_false_twin(name):
    easy = EASY[name]
    loop = loop_of(easy.loaded(), easy.system, **easy.claim | easy.twin).reduced
    assert answer(intervals(loop), 300) is None
    assert answer(polyhedra(loop, sample(loop)), 150) is None


def engines(loop):
    steps = sample(loop)
    plain = plain_layout(steps)
    yield from (refine(loop, plain), intervals(loop), polyhedra(loop, steps), solve(loop, plain.span))
    if loop.claim.within is not None:
        yield bisect_starts(loop)


@pytest.mark.parametrize("first", [0, 1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    ("claim", "holds"),
    [
        ({"always": "s >= 2.9"}, lambda first: first >= 3),
        ({"always": "s < 2 or s > 2.6", "within": 5}, lambda first: first >= 3),
        ({"always": "s > 0.6", "within": 5}, lambda first: first >= 1),
        ({"eventually": "2.9 < s < 3.6", "within": 5}, lambda first: first <= 3),
        ({"eventually": "s < 0.6", "within": 5}, lambda first: first == 0),
    ],
)
def test_every_engine_counts_from_the_very_step_that_the_claim_names(claim, holds, first):
    system, claim = line("min(s + 1, 6)", (0, 0.5)), claim | {"from": first}
    for engine in engines(loop_of(switch(), system, **claim)):
        assert isinstance(answer(engine, 40), Reach) == holds(first), engine
    assert decided(switch(), system, **claim).verdict == ("proved" if holds(first) else "violated")


def test_a_verdict_names_the_first_step_and_a_failure_before_it_still_counts():
    system, claim = line("s + 1", (0, 0.5)), {"always": "s >= 3", "from": 3, "within": 9}
    assert decided(switch(), system, **claim).details[0] == "holds from step 3 to step 9 in every episode"
    result = decided(switch(), system | {"fails": "1 <= s < 2"}, **claim)
    assert result.details[1].startswith("the episode fails at step 1")


def test_a_variable_that_only_the_policy_or_the_end_reads_is_kept():
    system = {"start": {"a": 0, "b": 0, "c": 0}, "step": {"a": "a + 1", "b": "action", "c": "c + b"}}
    assert loop_of(switch(3), system, always="b < 1").relevant.tolist() == [True, True, False]
    assert loop_of(switch(3), system | {"fails": "c > 9"}, always="a >= 0").relevant.all()
    result = decided(switch(3, at=40), system | {"start": {"a": 0, "b": 0, "c": [3, 4]}}, always="b < 1")
    assert result.counterexample.trajectory[-1] == (42, 1, 3)


def test_an_unknown_names_the_variable_whose_width_defeated_it():
    start = {"calm": [0, 100], "wild": [0.1, 0.9]}
    step = {"calm": "calm", "wild": "3.9 * wild * (1 - wild)"}
    loop = loop_of(switch(2), {"start": start, "step": step}, always="wild + 1e-9 * calm != 0.123456")
    reach = portfolio.decide(loop, 0.05)
    assert "too wide in wild" in wording.unknown(loop.claim, {loop: reach}, None, 1).details[-1]


@given(SEEDS)
def test_the_simplex_method_bounds_a_linear_program_and_closely(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 6), rng.integers(1, 12)
    rows = rng.normal(size=(m, 1 + n)) * (rng.random((m, 1 + n)) < 0.8) + np.eye(1, 1 + n)
    objective = rng.normal(size=n)
    bound = simplex.maximum(rows, objective, -math.inf, simplex.tableau_for(m, n))
    best = linprog(-objective, rows[:, 1:], rows[:, 0], bounds=(-1, 1))
    assert bound == -math.inf if best.status == 2 else -best.fun - 1e-9 <= bound <= -best.fun + 1e-6


def random_claim(rng):
    claims = [{"always": "True"}, {"always": "abs(s0) < 3"}, {"always": "s0 < 1", "within": 8}]
    return [*claims, {"eventually": "s0 > 0", "within": 12}][rng.integers(4)] | {
        "from": int(rng.choice([0, 0, 1, 3]))
    }


@given(policies(), SEEDS)
def test_every_simulated_state_is_inside_the_polyhedra(policy, seed):
    rng, n, horizon = np.random.default_rng(seed), len(policy.inputs), 14
    loop = loop_of(policy, random_system(rng, policy, rng.integers(2)), **random_claim(rng))
    directions = np.vstack([axes(n), rng.normal(size=(rng.integers(8), n))])
    accumulate_from = rng.choice([0, 3, math.inf]) if loop.claim.always else math.inf
    template = Template(directions, np.full(len(directions), 0.01), rng.integers(4), accumulate_from)
    attempt = Polyhedra(loop, template)
    list(itertools.islice(attempt.run(), horizon))
    trials = random_trials(loop, loop.system.start, 40, rng)
    runs = simulate(loop, trials.starts, trials.disturbances, loop.claim.horizon(horizon), recorded=horizon)
    history = attempt.history + attempt.history[-1:] * horizon * attempt.proved
    for step, sets in enumerate(history[:horizon]):
        states = runs.track[runs.steps > step, step].astype(np.longdouble)
        with np.errstate(invalid="ignore"):
            extents = np.hstack([-states, states, states @ directions[2 * n :].T])
        assert all(any(not (extent > bounds).any() for bounds in sets.values()) for extent in extents)
    assert not (runs.failed & (attempt.proved | (runs.steps < len(history) - 1))).any()


@given(policies(), SEEDS)
def test_dropping_variables_changes_no_episode(policy, seed):
    rng = np.random.default_rng(seed)
    loop = loop_of(policy, random_system(rng, policy), **random_claim(rng))
    trials = random_trials(loop, loop.system.start, 20, rng)
    whole = simulate(loop, trials.starts, trials.disturbances, 12)
    part = simulate(loop.reduced, trials.starts * loop.relevant, trials.disturbances, 12)
    assert (whole.steps.tolist(), whole.failed.tolist()) == (part.steps.tolist(), part.failed.tolist())
