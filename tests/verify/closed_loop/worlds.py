"""Small policies and systems, fixed and random."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dpic.base.signature import Head, Inputs
from dpic.expressions.expression import Input, Sum
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic.workflows.sources import load
from dpic_verify.closed_loop.deciding import decide_claims
from dpic_verify.closed_loop.engines.findings import Failure
from dpic_verify.closed_loop.loops import Loop

EXAMPLES = Path(__file__).parents[3] / "examples" / "closed-loop"


def example(name):
    [tree] = (EXAMPLES / name).glob("tree.*")
    return load(tree), read_rules(EXAMPLES / name / "rules.toml")


def switch(n_inputs=1, on=0, at=0.0, values=(0, 1), names=None, precision="float32"):
    """The first action up to the threshold, and the last beyond it."""
    tree = Tree([on], [at], [False], [~0], [~1], [0.5, 0.5])
    inputs = Inputs(names, precision) if names else Inputs.numbered(n_inputs, precision)
    return Policy(
        inputs=inputs, heads=[Head("action", values)], body=DiscreteTree(tree, [[0], [len(values) - 1]])
    )


def balancer(*weights):
    """Push right where a weighted sum of the inputs is positive."""
    total = Sum(tuple(np.float32(weights).tolist()), tuple(map(Input, range(len(weights)))))
    tree = Tree([-1], [0.0], [False], [~0], [~1], [0.5, 0.5], sums=[total])
    return replace(switch(len(weights)), body=DiscreteTree(tree, [[0], [1]]))


UPRIGHT = "abs(angle) <= angle_limit and abs(position) <= position_limit"
WITH_THE_VELOCITY = switch(2, on=1, values=(0, 1, 2))


def claims_of(policy, system, **claim):
    system = {"model": system} if isinstance(system, str) else system
    return read_claims(read_rules({"system": system, "claim": [claim]}), policy)


def loop_of(policy, system, **claim):
    claims = claims_of(policy, system, **claim)
    return Loop(policy, claims.system, claims.claims[0])


def decided(policy, system, seconds=30, **claim):
    return decide_claims(claims_of(policy, system, **claim), seconds)[0]


def line(step, start=(0, 1), **more):
    """A system with the one variable s."""
    return {"start": {"s": list(start)}, "step": {"s": step}, **more}


def answer(method, turns=10**6):
    """A method's failure or proof, or None if it has neither after some turns."""
    for _, finding in zip(range(turns), method, strict=False):
        if isinstance(finding, Failure) or (finding and finding.proved):
            return finding
    return None


def random_equation(rng, names, depth, linear=False):
    def part():
        return random_equation(rng, names, depth - 1, linear)

    def test():
        return random_test(rng, names, depth - 1, linear)

    def number():
        return repr(float(rng.choice([0, 1, -1, 0.5, 0.1, 3, round(rng.normal(), 3)])))

    if depth == 0:
        return str(rng.choice(names))
    piecewise = [
        lambda: f"({part()} + {part()})",
        lambda: f"({part()} - {part()} + {number()})",
        lambda: f"({number()} * {part()})",
        lambda: f"(-{part()} / 3)",
        lambda: f"{rng.choice(['min', 'max'])}({part()}, {rng.choice([part(), number()])})",
        lambda: f"clip({part()}, -0.5, 1)",
        lambda: f"{rng.choice(['abs', 'float32'])}({part()})",
        lambda: f"({part()} if {test()} else {rng.choice([part(), number()])})",
    ]
    curved = [
        lambda: f"({part()} * {part()})",
        lambda: f"({part()} / ({part()} + {number()}))",
        lambda: f"({part()}**{rng.integers(2, 4)})",
        lambda: f"{rng.choice(['sin', 'cos', 'exp', 'floor', 'sqrt'])}({part()})",
        lambda: f"{rng.choice(['sin', 'cos'])}({number()} * {part()})",
        lambda: f"sqrt(abs({part()}))",
    ]
    kinds = piecewise if linear else piecewise + curved
    return kinds[rng.integers(len(kinds))]()


def random_test(rng, names, depth, linear=False):
    def comparison():
        left, right = (random_equation(rng, names, rng.integers(depth + 1), linear) for _ in range(2))
        return f"{left} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {rng.choice([right, '0', '0.5'])}"

    return str(
        rng.choice(
            [
                comparison(),
                f"not ({comparison()})",
                *(f"{comparison()} {word} {comparison()}" for word in ("and", "or")),
            ]
        )
    )


def random_system(rng, policy, linear=False):
    """A state variable for each input. Each moves a part of the way toward a random expression."""
    states = [f"s{index}" for index in range(len(policy.inputs))]
    lows = np.where(
        rng.random(len(states)) < 0.5, rng.integers(-2, 3, len(states)) / 2, rng.normal(size=len(states))
    )
    widths = rng.choice([0, 1e-6, 0.1, 0.5, 1], len(states))
    system = {
        "start": {
            name: [float(low), float(low + width)]
            for name, low, width in zip(states, lows, widths, strict=True)
        }
    }
    system["define"] = {
        f"u{index}": f"1 if action[{index}] == {head.labels[0]!r} else -0.5"
        for index, head in enumerate(policy.heads)
    } | {f"u{index}": f"clip(action[{index}], -3, 3)" for index in range(len(policy.outputs))}
    names = [*states, *states, *system["define"]]
    if rng.random() < 0.4:
        system |= {"disturbance": {"wind": [-0.1, 0.05]}, "noise": {"s0": [-0.02, 0.02]}}
        names.append("wind")
    if rng.random() < 0.3:
        system["ends"] = random_test(rng, states, 1, linear)
    if rng.random() < 0.2:
        system["fails"] = f"s0 > {rng.choice([1, 2])}"
    system["step"] = {
        name: f"{rng.choice([0, 0.7, 0.9])} * {name} + 0.2 * u0"
        f" + {rng.choice([0.2, 1])} * {random_equation(rng, names, 2, linear)}"
        for name in states
    }
    if "disturbance" in system:
        system["step"]["s0"] += " + 0.1 * wind"
    return system
