"""The prover's and the checker's sets, against SciPy's integrators on drawn systems."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic_verify.closed_loop.certificate.flow.episodes import Episodes
from dpic_verify.closed_loop.certificate.flow.substeps import ClosedLoop
from dpic_verify.closed_loop.certificate.flow.terms import Logic, Scope
from dpic_verify.closed_loop.flow import certifying, periods
from dpic_verify.closed_loop.flow.following import Follower, Goal, Precision
from dpic_verify.closed_loop.flow.plants import plant_of
from dpic_verify.closed_loop.flow.proving import Piece
from tests.verify.closed_loop.flow.flows import claims_of, policy_of

STEPS, PERIOD, TOLERANCE = 4, 0.125, 1e-8
SMOOTH = (
    "x * y",
    "sin(3 * x)",
    "cos(x + y)",
    "exp(-y**2)",
    "sqrt(1 + x**2)",
    "x / (2 + y**2)",
    "-y**3",
    "d * x",
)
# SciPy cannot follow a slide, so a jump in one variable's derivative is at a value of the clock.
KINKED = "abs(x - y)", "clip(3 * x, -0.4, 0.3)", "max(x, y, 0.1)", "(x if t > 0.2 else -1)", "floor(5 * t)"
FUNCTIONS = vars(math) | {"clip": lambda value, low, high: min(max(value, low), high)}


def drawn(seed):
    """A policy, two derivatives and a box of starts. Of three systems one is stiff, and one has jumps."""
    rng = np.random.default_rng(seed)
    terms = SMOOTH + KINKED * 3 * (seed % 3 == 1)
    rates = [
        " + ".join(f"{rng.uniform(-1.5, 1.5):.2f} * {term}" for term in rng.choice(terms, 3)) for _ in "xy"
    ]
    rates = [f"{rates[0]} + y + d", f"{rates[1]} + u" + " - 40 * (y - x)" * (seed % 3 == 2)]
    centre, radius = rng.uniform(-0.6, 0.6, 2), 10 ** rng.uniform(-4, -0.8)
    left, right = (f"{a:.2f} * x + {b:.2f} * y + {c:.2f}" for a, b, c in rng.uniform(-1, 1, (2, 3)))
    policy = policy_of(
        f"if x - y <= {centre[0] - centre[1]:.6f}:\n    u = {left}\nelse:\n    u = {right}", "x, y"
    )
    return policy, rates, np.array([[*centre - radius, 0], [*centre + radius, 0]]), radius, rng


def solved(policy, rates, start, push, rng):
    """The states at three instants of each period, its start first. The disturbance switches at each."""
    code, state, states = compile(f"{rates[0]}, {rates[1]}, 1", "", "eval"), start, []

    def derivative(_, state, held):
        return eval(code, FUNCTIONS | held | dict(zip("xyt", state, strict=True)))

    for _ in range(STEPS):
        (u,) = policy.act(np.add(state[:2], [push * rng.choice([-1, 1]), 0]))
        for span in np.diff([0, *np.sort(rng.uniform(0, PERIOD, 2)), PERIOD]):
            states.append(state)
            held = {"u": u, "d": push * rng.choice([-1, 1])}
            state = solve_ivp(derivative, (0, span), state, "LSODA", rtol=1e-11, atol=1e-12, args=[held]).y[
                :, -1
            ]
    return np.reshape(states, (STEPS, 3, 3)), state


@pytest.mark.parametrize("seed", range(9))
def test_the_sets_hold_every_solution(seed):
    policy, rates, box, push, rng = drawn(seed)
    starts = "; ".join(f"start.{name} = {ends}" for name, ends in zip("xyt", box.T.tolist(), strict=True))
    system = f"period = {PERIOD}; {starts}; flow = {{ x = '{rates[0]}', y = '{rates[1]}', t = '1' }}"
    system += f"; disturbance.d = [{-push}, {push}]; noise.x = [{-push}, {push}]"
    claims = claims_of(policy, system, f"always = 'x + y + t < 1000'; within = {STEPS}")
    plant, precision = (
        plant_of(policy, claims.system, claims.claims[0]),
        Precision(seed % 2, 12, 1 + seed // 3),
    )
    attempt = Follower(plant.programs, plant.claim, Goal(0, STEPS), precision).attempt(box, 10)
    loop = ClosedLoop(policy, plant.system, plant.claim, range(3))
    guide = certifying._Writer(loop, plant, Goal(0, STEPS), [Piece(box, precision)])
    Episodes(loop, guide, 15, 0, None).follow(box[None], np.zeros(1, int))
    assert (attempt.status, guide.refused) == (periods.DONE, set())

    def assert_within(boxes, states):
        assert (boxes[..., 0, :] - TOLERANCE <= states).all()
        assert (states <= boxes[..., 1, :] + TOLERANCE).all()

    for corner in ([0, 0], [0, 1], [1, 0], [1, 1], rng.random(2)):
        states, last = solved(policy, rates, box[0] + [*corner, 0] * (box[1] - box[0]), push, rng)
        for boxes in (attempt.track[:, :2], np.array(guide.records[0]["boxes"])):
            assert_within(boxes, np.vstack([states[:, 0], last]))
        assert_within(attempt.track[:STEPS, None, 2:], states)


X, Y = ex.Input(0), ex.Input(1)
MIXED = ex.Sum((0.7, -1.3, 1), (X, Y, ex.Number(0.1)))
SQUARE = ex.Power(MIXED, 2)


@pytest.mark.parametrize(
    ("term", "function"),
    [
        *(
            (op.Apply(number, (MIXED,)), lambda z, _, number=number: op.OPERATORS[number].meaning(z))
            for number in (op.SIN, op.COS, op.EXP, op.FLOOR, op.FLOAT32)
        ),
        (ex.Sqrt(MIXED), lambda z, _: np.sqrt(z)),
        (ex.Feature("mixed", MIXED), lambda z, _: z),
        (SQUARE, lambda z, _: z * z),
        (ex.Product(MIXED, Y), np.multiply),
        (ex.Ratio(MIXED, Y), np.divide),
        (ex.Abs(MIXED), lambda z, _: abs(z)),
        (ex.Min((MIXED, Y)), np.minimum),
        (ex.Max((MIXED, Y)), np.maximum),
        (ex.Conditional(ex.Compare("<", MIXED, Y), SQUARE, Y), lambda z, y: np.where(z < y, z * z, y)),
    ],
)
def test_each_of_the_checkers_forms_holds_its_function(term, function):
    rng, claims = np.random.default_rng(0), claims_of(*SQUARE_LOOP)
    centre, radius = rng.uniform(-3, 3, (400, 1, 2)), 10 ** rng.uniform(-12, 0.5, (400, 1, 1))
    boxes = centre + radius * [[-1], [1]]
    sets = ClosedLoop(claims.policy, claims.system, claims.claims[0], [0, 1]).boxes(boxes, np.arange(400))
    points = (centre + radius * rng.uniform(-2, 2, (400, 60, 2))).clip(boxes[:, :1], boxes[:, 1:])
    with np.errstate(all="ignore"):
        logic = Logic(sets.released(np.arange(2)), 0)
        form = logic.narrow(Scope("", logic, logic.variable, 2).value(term))
        values = function(0.7 * points[..., 0] - 1.3 * points[..., 1] + 0.1, points[..., 1]).T
    line = (
        form.line.value + ((points - sets.centre[:, None, :2]) * form.line.slopes[:, None, :2]).sum(axis=2).T
    )
    known = ~np.isnan(form.low)
    assert known.mean() > 0.3
    assert ((form.low <= values) & (values <= form.high) & (abs(values - line) <= form.line.error))[
        :, known
    ].all()


SQUARE_LOOP = (
    policy_of("u = 0", "x, y"),
    "period = 1; start = { x = 0, y = 0 }; flow = { x = 'y', y = 'u' }",
    "always = 'x < 1'",
)
