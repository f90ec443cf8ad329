"""Random nonlinear rules as text, policies with features, and what Python itself computes from them."""

import math
import re
from dataclasses import replace

import numpy as np

from dpic.base.signature import Inputs
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.policy.shield import Clamp, Guard, Limit
from dpic.policy.tree import split_on
from tests.verify.cases import steering, turning

NAMES = "abc"
EDGES = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e-45, -1e-45, 3e38, -3e38, 1.0, -2.0, 0.1, 3.0]
WIDE_EDGES = [*EDGES, 5e-324, -1e-200, 1e200, 1.7e308]
_FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / {})",
    "({} / {})",
    "({})**2",
    "({})**3",
    "sqrt({})",
    "abs({})",
    "min({}, {})",
    "max({}, {})",
    "clip({}, -1, 2)",
    "({} if {test} else {})",
    "(-{})",
    "({} / 3)",
    "(0 * {})",
]
_CONSTANTS = ["0", "1", "2", "0.5", "-1", "3", "-0.25"]


def value(rng, depth, names=NAMES):
    """It reads some input."""
    if not depth or rng.random() < 0.15:
        return str(rng.choice(list(names)))
    form = str(rng.choice(_FORMS))
    parts = [value(rng, depth - 1, names) for _ in range(form.count("{}"))]
    if len(parts) == 2 and "/" not in form and rng.random() < 0.3:
        parts[rng.integers(2)] = str(rng.choice(_CONSTANTS))
    return form.format(*parts, test=condition(rng, depth - 1, names) if "test" in form else "")


def condition(rng, depth, names=NAMES):
    kind, left = rng.random(), value(rng, depth, names)
    if kind < 0.08:
        return f"isnan({left})"
    if kind < 0.16:
        return f"{left} in (0, 1, 3)"
    right = rng.choice(_CONSTANTS) if rng.random() < 0.6 else value(rng, max(depth - 1, 0), names)
    return f"{left} {rng.choice(['<', '<=', '>', '>=', '==', '!='], p=[0.22] * 4 + [0.06] * 2)} {right}"


class _Power:
    def __init__(self, exponent):
        self.exponent = exponent

    __array_ufunc__ = None

    def __rpow__(self, base):
        return math.prod([base] * self.exponent)


def python(text):
    """The text as a function of named doubles. numpy's scalars give IEEE's results where Python raises."""
    text = re.sub(r"(?<![\w.*])\d+(\.\d+)?", r"double(\g<0>)", re.sub(r"\*\*(\d)", r"**power\1", text))
    code = compile(text, "rule", "eval")
    known = {"double": np.float64, "power2": _Power(2), "power3": _Power(3), "sqrt": np.sqrt}
    known |= {"isnan": math.isnan, "clip": lambda x, low, high: min(max(x, low), high)}

    def computed(point, **more):
        with np.errstate(all="ignore"):
            return eval(code, known | dict(zip(NAMES, map(np.float64, point), strict=True)) | more)

    return computed


def featured_policy(rng, is_continuous, precision="float32", whole=()):
    """A small policy whose splits, leaves and shield are nonlinear, and some conditions that it tests."""
    inputs, tests = Inputs(tuple(NAMES), precision, whole), []
    parser = Parser(Names(inputs))

    def shape(depth):
        if not depth or rng.random() < 0.2:
            if not is_continuous:
                return rng.permutation(3).tolist()
            return f"1 * ({value(rng, 1)}) + 0" if rng.random() < 0.4 else float(rng.choice([-1, 0, 0.5, 2]))
        term = f"1 * ({value(rng, 2)})" if rng.random() < 0.7 else rng.choice(list(NAMES))
        tests.append(f"{term} {rng.choice(['<=', '>'])} {rng.choice(_CONSTANTS)}")
        return tests[-1], shape(depth - 1), shape(depth - 1)

    policy = replace((turning if is_continuous else steering)(shape(3), precision=precision), inputs=inputs)
    tree = policy.body.tree
    sums = [ex.Sum((1,), (ex.Feature(f"f{at}", total),)) for at, total in enumerate(tree.sums)]
    if sums and rng.random() < 0.3:
        sums[0] = split_on(ex.Among(ex.Input(0), (-1, 1, 2)))
    policy = replace(policy, body=replace(policy.body, tree=replace(tree, sums=tuple(sums))))
    guards, clamps = [], []
    for _ in range(rng.integers(3)):
        tests.append(condition(rng, 2) if rng.random() < 0.6 else "True")
        when = parser.condition(tests[-1])
        if is_continuous:
            ends = [Limit(parser.value(value(rng, 1)), bool(rng.random() < 0.3)) for _ in range(2)]
            sides = ({"low": ends[0]}, {"high": ends[1]}, {"low": ends[0], "high": ends[1]}, {"low": 0.5})
            clamps.append(Clamp("old", when, 0, **sides[rng.integers(4)]))
        else:
            guards.append(Guard("old", when, (rng.integers(3),)))
    return replace(policy, guards=tuple(guards), clamps=tuple(clamps)), tests


def demand(rng, is_continuous):
    if not is_continuous:
        return str(rng.choice(["steer != 0", "steer >= 0", "steer == -1", f"steer * a <= {value(rng, 1)}"]))
    own = rng.choice(["torque", "torque", "-torque", "abs(torque)"])
    limit = value(rng, 1) if rng.random() < 0.6 else rng.choice(_CONSTANTS)
    return f"{own} {rng.choice(['<', '<=', '>', '>='])} {limit}"
