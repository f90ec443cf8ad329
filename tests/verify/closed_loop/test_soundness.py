"""Whatever can be simulated must be inside what was computed, and what fails must never be proved."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.tape.interpreter import evaluate
from dpic_verify.closed_loop.engines import coordinates
from dpic_verify.closed_loop.engines.falsification import random_trials
from dpic_verify.closed_loop.engines.findings import Failure, Reach
from dpic_verify.closed_loop.engines.identification import Fit, sample
from dpic_verify.closed_loop.engines.induction import solve
from dpic_verify.closed_loop.engines.invariants import candidates, check_candidate
from dpic_verify.closed_loop.engines.refinement import bisect_starts, refine
from dpic_verify.closed_loop.loops import GIVEN, GOING, NEXT
from dpic_verify.closed_loop.sets.affine import CENTRE, ERROR, HIGH, LOW, SLOPES
from dpic_verify.closed_loop.sets.ellipsoids import Ellipsoid, with_levels
from dpic_verify.closed_loop.sets.images import Horizon
from dpic_verify.closed_loop.sets.reachability import Grid, Reachability, enclosure, plain_frame
from dpic_verify.closed_loop.simulation import simulate
from tests.strategies import policies
from tests.verify.closed_loop.worlds import (
    UPRIGHT,
    answer,
    balancer,
    example,
    line,
    loop_of,
    random_equation,
    random_system,
    switch,
)

SEEDS = st.integers(0, 2**32)
MANY = settings(max_examples=settings.default.max_examples * 4)


@MANY
@given(SEEDS)
def test_each_register_lies_in_its_interval_and_near_its_affine_form(seed):
    rng = np.random.default_rng(seed)
    system = {"start": {"a": 0, "b": 0}, "step": {name: random_equation(rng, ["a", "b"], 3) for name in "ab"}}
    loop = loop_of(switch(2), system, always="True")
    program = loop.step
    low = rng.normal(size=2) * rng.choice([0, 1e-30, 1, 1, 1, 1e9, 1e40], 2)
    box = np.array(
        [low, low + rng.choice([0, 1e-15, 1e-9, 0.01, 1, 10], 2) * (np.abs(low) + rng.integers(2))]
    )
    rows = random_trials(loop, box, 12, rng).starts
    values = evaluate(program._replace(results=np.arange(len(program.constants))), rows)

    forms = enclosure(loop, program, box)
    # The forms of the two variables say how they are scaled.
    scales = [(Fraction(form[CENTRE]), Fraction(form[SLOPES + axis])) for axis, form in enumerate(forms[:2])]
    for row, registers in zip(rows, values, strict=True):
        scaled = [
            (Fraction(x) - middle) / radius if radius else 0
            for x, (middle, radius) in zip(row, scales, strict=True)
        ]
        for value, form in zip(registers, forms, strict=False):
            assert math.isnan(form[LOW]) or form[LOW] <= value <= form[HIGH], system
            if np.isfinite(form).all():
                affine = Fraction(form[CENTRE]) + sum(
                    Fraction(s) * e for s, e in zip(form[SLOPES:], scaled, strict=True)
                )
                assert abs(Fraction(value) - affine) <= form[ERROR], system


def inside(points, boxes):
    return ((boxes[:, 0] <= points[:, None]) & (points[:, None] <= boxes[:, 1])).all(axis=2).any(axis=1).all()


def check_containment(loop, grid, rng, horizon):
    """Gives the number of states that were checked."""
    trials = random_trials(loop, loop.system.start, 40, rng)
    runs = simulate(loop, trials.starts, trials.disturbances, horizon, recorded=horizon)
    going = evaluate(loop.simulated_start, runs.track[np.arange(40), runs.steps])[:, GOING] != 0
    followed = runs.steps + (going & (runs.steps == 0))  # the last state of an episode needs no box

    def check(step):
        states = runs.track[followed > step, step]
        exact = np.where(
            grid.frame.plain[:n], states, states.astype(np.longdouble) @ grid.frame.into[:n, :n].T
        )
        assert inside(exact, attempt.boxes[:, :, :n])
        return len(states)

    attempt, done, count, n = Reachability(loop, grid), -1, 0, loop.n_states
    for _ in attempt.run():
        if len(attempt.boxes) > 20_000 or done == horizon:
            break
        if attempt.steps > done:
            done, count = attempt.steps, count + check(attempt.steps)
    if attempt.proved:
        assert not runs.failed.any()
        count += sum(map(check, range(done, horizon)))
    assert not (runs.failed & (runs.steps <= done) & (runs.steps != loop.claim.within)).any()
    return count


@MANY
@given(policies(nonlinear=st.booleans()), SEEDS)
def test_every_simulated_state_is_inside_the_computed_sets(policy, seed):
    rng, n = np.random.default_rng(seed), len(policy.inputs)
    claim = [{"always": "True"}, {"always": "abs(s0) < 3"}, {"eventually": "s0 > 1", "within": 12}][
        rng.integers(3)
    ]
    loop = loop_of(policy, random_system(rng, policy), **claim)
    ellipsoids = (random_ellipsoid(rng, n),) * rng.integers(2)
    axes = n + len(ellipsoids)
    into = np.eye(axes)
    into[:n, :n] += rng.normal(size=(n, n)) * (rng.random((n, 1)) < 0.5) * rng.integers(2) / 2
    width = np.append(rng.choice([0.25, 0.3, 1, 100], n), [1e4] * len(ellipsoids))
    accumulate_from = rng.choice([0, 3, math.inf]) if loop.claim.always else math.inf
    candidate = np.sort(rng.normal(size=(2, axes)) / 3, axis=0) if rng.integers(2) else None
    frame, origin = coordinates.framed(into) or plain_frame(axes), rng.choice([0, 0.1], axes)
    check_containment(
        loop, Grid(frame, origin, width, width / 16, accumulate_from, ellipsoids, candidate), rng, 12
    )


def random_ellipsoid(rng, n):
    centre, rate, *row = rng.normal(size=n + 2) + 1j * rng.normal(size=n + 2)
    return Ellipsoid(np.array(row), centre, rate)


@MANY
@given(SEEDS, st.sampled_from([1e-200, 1e-9, 1, 1e30]))
def test_an_ellipsoid_never_drops_a_real_state_even_where_it_is_tight(seed, scale):
    rng = np.random.default_rng(seed)
    rate = complex(*rng.normal(size=2))
    step = {"a": f"{rate.real} * a - {rate.imag} * b", "b": f"{rate.imag} * a + {rate.real} * b"}
    loop = loop_of(switch(2), {"start": {"a": 0, "b": 0}, "step": step}, always="True")
    ellipsoids = [Ellipsoid(np.array([1, 1j]), 0j, rate), random_ellipsoid(rng, 2)]
    rows = np.pad(rng.normal(size=(50, 2)) * scale, [(0, 0), (0, 2)])
    rows = evaluate(with_levels(loop.start, 2, 2, ellipsoids, first=True), rows)[:, NEXT:]
    program = with_levels(loop.step, 2, 2, ellipsoids, first=False)
    for _ in range(5):
        results = evaluate(program, rows)
        assert results[:, GIVEN].all()
        rows = results[:, NEXT:]


def test_a_candidate_invariant_holds_the_episodes_and_proves_no_bound_that_they_reach():
    policy = balancer(0.6, 0.5, 8, 1)
    loop = loop_of(policy, "CartPole-v1", always=UPRIGHT)
    steps = sample(loop)
    candidate = candidates(Fit.of(loop, steps), steps)[0]
    assert check_containment(loop, candidate.grid(1.2, 0), np.random.default_rng(0), 80) > 3000
    reached = float(np.abs(steps.after[steps.age > 30, 0]).max())
    loop = loop_of(policy, "CartPole-v1", always=f"abs(position) < {reached!r}")
    assert answer(check_candidate(loop, candidate), 60) is None


def test_a_start_box_too_thin_to_cut_is_still_followed():
    loop = loop_of(switch(), line("s * 2", (0, 5e-324)), always="s < 1e-200")
    span = coordinates.Layout("", plain_frame(1), loop.system.start, np.ones(1))
    attempt = Reachability(loop, span.grid(1000))
    list(attempt.run())
    assert attempt.stuck is not None


@MANY
@given(policies(), SEEDS)
def test_every_simulated_state_is_inside_the_forms_carried_from_step_to_step(policy, seed):
    rng, n = np.random.default_rng(seed), len(policy.inputs)
    loop = loop_of(policy, random_system(rng, policy), always="True")
    attempt = Reachability(loop, Grid(plain_frame(n), np.zeros(n), np.full(n, 0.5), np.ones(n), 0))
    work = attempt.advance(loop.step, loop.system.start[None], Horizon(4, 4, False))
    if all(len(attempt.boxes) < 5000 for _ in work) and attempt.stuck is None and not attempt.exhausted:
        trials = random_trials(loop, loop.system.start, 60, rng)
        runs = simulate(loop, trials.starts, trials.disturbances, 5, recorded=4)
        assert inside(runs.track[runs.steps == 5, 4], attempt.boxes)


@pytest.mark.parametrize("name", ["mountain-car", "cart-pole", "pong"])
def test_the_examples_stay_inside_their_sets_in_every_frame(name):
    policy, file = example(name)
    loop = loop_of(policy, file.system, **file.claims[0])
    steps = sample(loop)
    for layout in (coordinates.plain_layout(steps), *coordinates.derived_layouts(Fit.of(loop, steps), steps)):
        grid = layout.grid(3 if loop.claim.always else 40, 5 if loop.claim.always else math.inf)
        assert check_containment(loop, grid, np.random.default_rng(0), 30) >= 40


def provers(loop):
    steps = sample(loop)
    plain = coordinates.plain_layout(steps)
    yield from (
        refine(loop, layout) for layout in (plain, *coordinates.derived_layouts(Fit.of(loop, steps), steps))
    )
    yield bisect_starts(loop)


@given(policies(), SEEDS, st.booleans())
def test_a_bound_that_one_episode_just_reaches_is_never_proved(policy, seed, linear):
    rng = np.random.default_rng(seed)
    system = random_system(rng, policy, linear)
    free = loop_of(policy, system, always="True", within=3)
    trials = random_trials(free, free.system.start, 100, rng)
    track = simulate(free, trials.starts, trials.disturbances, 3, recorded=3).track[..., 0]
    loop = loop_of(policy, system, always=f"s0 < {float(track[np.isfinite(track)].max())!r}", within=3)
    methods = list(provers(loop))
    if linear:
        methods.append(solve(loop, coordinates.plain_layout(sample(loop)).span))
    assert not any(isinstance(answer(method, 12), Reach) for method in methods)


@given(
    st.floats(0.01, 0.99), st.sampled_from([0, 1e-15, 1e-9, 1e-5]), st.sampled_from(["s", "s * s", "sin(s)"])
)
@settings(max_examples=15)
def test_a_claim_that_fails_on_a_sliver_of_starts_is_never_proved(start, width, bend):
    system = line(f"0.5 * {bend}")
    second = float(
        simulate(
            loop_of(switch(), system, always="True"), np.array([[start]]), np.zeros((1, 1, 0)), 2, 2
        ).track[0, 2, 0]
    )
    system = {
        "start": {"s": [0, 1], "t": 0},
        "step": {
            "s": f"9 if t == 2 and abs(s - {second!r}) <= {width} else 0.5 * {bend}",
            "t": "min(t + 1, 3)",
        },
    }
    for claim in ({"always": "s < 2"}, {"eventually": "t == 3 and s < 2", "within": 3}):
        loop = loop_of(switch(2), system, **claim)
        plain = coordinates.plain_layout(sample(loop))
        methods = [refine(loop, plain), *([bisect_starts(loop)] if loop.claim.within else [])]
        methods += [solve(loop, plain.span)] if bend == "s" else []
        assert not any(isinstance(answer(method, 25), Reach) for method in methods)


def test_halving_the_starts_finds_a_sliver_that_sampling_cannot():
    loop = loop_of(switch(), line("9 if abs(sin(s) - 0.3) < 1e-11 else s"), always="s < 2", within=2)
    failure = answer(bisect_starts(loop))
    assert isinstance(failure, Failure)
    assert abs(math.sin(failure.trial.starts[0, 0]) - 0.3) < 1e-11


@pytest.mark.parametrize(
    ("step", "start", "condition"),
    [
        ("(s + 1e17) - 1e17", (1, 2), "s >= 1"),  # 0 in double
        ("s + 1e-17 - s", (1, 2), "s > 0"),
        ("float32(s)", (0.1, 0.1), "s <= 0.1"),
        ("action - 0.5", (1e-50, 1e-49), "s > 0"),  # the policy sees 0
        ("s * 1e-200 * 1e-200", (1, 2), "s > 0"),
    ],
)
def test_what_holds_only_in_real_arithmetic_is_never_proved(step, start, condition):
    loop = loop_of(switch(), line(step, start), always=condition, within=1)
    assert simulate(loop, loop.system.start, np.zeros((2, 1, 0)), 1).failed.all()
    methods = itertools.chain(provers(loop), [solve(loop, np.array([[-1.0], [3.0]]))])
    assert not any(isinstance(answer(method, 12), Reach) for method in methods)


@pytest.mark.parametrize("bend", ["s", "sin(s)"])
def test_no_engine_proves_a_claim_past_a_sliver_of_failures(bend):
    system = line(f"0.5 * {bend} + 2", fails="abs(s - 2.3) < 1e-9")
    for claim in ({"always": "s < 9"}, {"eventually": "s > 1", "within": 1}):
        loop = loop_of(switch(), system, **claim)
        plain = coordinates.plain_layout(sample(loop))
        engines = [refine(loop, plain), *([bisect_starts(loop)] if loop.claim.within else [])]
        engines += [solve(loop, plain.span)] if bend == "s" else []
        assert not any(isinstance(answer(engine, 25), Reach) for engine in engines)
