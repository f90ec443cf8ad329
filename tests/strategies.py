"""Random policies of every kind, and the inputs on which evaluators are likeliest to differ."""

import math
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from dpic.base import floats
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, Member, with_trees
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard, Limit
from dpic.policy.tree import Tree, split_on

KINDS = ("tree", "heads", "continuous", "ensemble", "ensemble-heads", "ensemble-continuous")
SPECIAL = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e-45, -1e-45, 5e-324, 3.4028234e38, -3.4028234e38, 1e17]
ROUND = [0.0, 0.5, 1.0, -1.0, 2.0, 0.1, 0.671, -0.3]


def random_number(rng, precision):
    kind = rng.random()
    extreme = [value for value in SPECIAL if not math.isnan(value)]
    return floats.nearest(
        rng.choice(ROUND if kind < 0.5 else extreme) if kind < 0.6 else rng.normal(), precision
    )


def random_sum(rng, n_inputs, offset=False, typed=False):
    """With `typed`, it may be as people write them: with double weights, quotients, brackets and numbers."""
    if typed and rng.random() < 0.6:
        inner = random_sum(rng, n_inputs, rng.random() < 0.3)
        first, second = (ex.Input(index) for index in rng.integers(n_inputs, size=2))
        divisor = rng.choice([10, 3, -0.7, 4, 1e-3])
        parts = (
            (
                first,
                ex.Quotient(first, divisor),
                ex.Quotient(inner, divisor),
                inner,
            )[rng.integers(4)],
            second,
        )
        count = rng.integers(1, 3)
        weights = rng.choice([1, -1, 0.1, 1 / 3], count).tolist()
        extra = offset or rng.random() < 0.2
        return ex.Sum(weights + [1] * extra, [*parts[:count]] + [ex.Number(rng.normal())] * extra)
    indices = rng.permutation(n_inputs)[: rng.integers(1, 4)]
    weights = [floats.nearest(rng.choice([1, -1, 0.5, 0.1, 7, rng.normal()]), "float32") for _ in indices]
    parts = [ex.Input(index) for index in indices]
    return ex.Sum((*weights, 1), (*parts, ex.Number(rng.normal()))) if offset else ex.Sum(weights, parts)


def random_tree(rng, inputs, n_splits, linear=False, shared=False, typed=False):
    """With `shared`, some splits lead to a node that has another parent."""
    size = 2 * n_splits + 1
    term, left, right = np.zeros(size, int), np.full(size, -1), np.full(size, -1)
    threshold, sums, leaves = np.zeros(size), [], [0]
    for child in range(1, size, 2):
        node = leaves.pop(rng.integers(len(leaves)))
        left[node], right[node] = child, child + 1
        leaves += [child, child + 1]
        if linear and rng.random() < 0.5:
            term[node], threshold[node] = ~len(sums), random_number(rng, "float64")
            sums.append(random_sum(rng, len(inputs), typed=typed))
        else:
            term[node], threshold[node] = rng.integers(len(inputs)), random_number(rng, inputs.precision)
    if shared:
        for node in np.flatnonzero(left >= 0):
            if left[right[node]] >= 0 and rng.random() < 0.4:
                right[right[node]] = left[node]
    nan_left, weight = rng.random(size) < 0.5, rng.random(size)
    return Tree.from_nodes(
        term=term, threshold=threshold, nan_left=nan_left, left=left, right=right, weight=weight, sums=sums
    )[0]


def random_value(rng, inputs, depth, typed=False):
    kind = rng.integers(6 if depth else 2)
    if kind < 2:
        is_sum = rng.random() < 0.3
        return random_sum(rng, len(inputs), typed=typed) if is_sum else ex.Input(rng.integers(len(inputs)))
    parts = (random_value(rng, inputs, depth - 1, typed), random_value(rng, inputs, depth - 1, typed))
    if typed and rng.random() < 0.3:
        return ex.Quotient((ex.Min, ex.Max)[rng.integers(2)](parts), rng.choice([10, -3]))
    weights = (floats.nearest(0.1, "float32"), -1, 1)
    return (ex.Abs(parts[0]), ex.Min(parts), ex.Max(parts), ex.Sum(weights, (*parts, ex.Number(0.1))))[
        kind - 2
    ]


def random_condition(rng, inputs, depth=2, arithmetic=True, typed=False):
    kind = rng.integers(8 if depth else 5)
    if kind >= 5:
        parts = tuple(
            random_condition(rng, inputs, depth - 1, arithmetic, typed) for _ in range(rng.integers(1, 4))
        )
        return (ex.Not(parts[0]), ex.AllOf(parts), ex.AnyOf(parts))[kind - 5]
    plain = ex.Input(rng.integers(len(inputs)))
    value = random_value(rng, inputs, rng.integers(2), typed) if arithmetic else plain
    if kind == 4:
        return ex.IsNan(value)
    other = plain if arithmetic and rng.random() < 0.2 else ex.Number(random_number(rng, inputs.precision))
    return ex.Compare(
        ("<", "<=", "<", "==")[kind], *((value, other) if rng.random() < 0.5 else (other, value))
    )


def random_formula(rng, inputs, depth=2):
    """A value with any of the operators that a feature may have. Each of its operations reads an input."""
    if not depth:
        return ex.Input(rng.integers(len(inputs)))
    first, second = (random_formula(rng, inputs, rng.integers(depth)) for _ in range(2))
    number = ex.Number(rng.choice([*ROUND, -0.0, 3.0]))
    either = (first, number)[rng.random() < 0.3]
    return [
        lambda: ex.Product(first, second),
        lambda: ex.Ratio(either, second),
        lambda: ex.Ratio(second, ex.Sum((rng.choice([0.0, -0.0, 1, -1]), 1), (first, number))),
        lambda: ex.Power(first, rng.integers(2, 6)),
        lambda: ex.Sqrt(first),
        lambda: ex.Abs(first),
        lambda: (ex.Min, ex.Max)[rng.integers(2)]((second, either)),
        lambda: ex.Sum((0.1, -1), (first, second)),
        lambda: ex.Conditional(random_test(rng, inputs, depth - 1), either, second),
        lambda: ex.Feature(f"f{rng.integers(2**32)}", ex.Sum((1, -1), (first, second))),
    ][rng.integers(10)]()


def random_test(rng, inputs, depth=2):
    """A comparison of a formula, or a set."""
    value = random_formula(rng, inputs, rng.integers(depth + 1))
    numbers = [random_number(rng, inputs.precision) for _ in range(rng.integers(1, 12))]
    if rng.random() < 0.3:
        return ex.Among(value, numbers)
    other = ex.Number(numbers[0]) if rng.random() < 0.7 else random_formula(rng, inputs, 0)
    return ex.Compare(
        ("<", "<=")[rng.integers(2)], *((value, other) if rng.random() < 0.5 else (other, value))
    )


def made_nonlinear(rng, policy):
    """The policy with formulas in the places of some of its sums, conditions and bounds."""

    def formula():
        value = random_formula(rng, policy.inputs, rng.integers(1, 4))
        return ex.Feature(f"f{rng.integers(2**32)}", value) if rng.random() < 0.4 else value

    def tree(old):
        chosen = np.flatnonzero(rng.random(old.n_splits) < 0.5)
        term, threshold, sums = old.term.copy(), old.threshold.copy(), list(old.sums)
        for split in chosen:
            term[split] = ~len(sums)
            if rng.random() < 0.3:
                threshold[split] = 0.5
                sums.append(split_on(random_test(rng, policy.inputs)))
            else:
                sums.append(ex.Sum((1,), (formula(),)))
        used = {k: place for place, k in enumerate(dict.fromkeys(term[term < 0].tolist()))}
        term = [~used[k] if k < 0 else k for k in term.tolist()]
        return replace(old, term=term, threshold=threshold, sums=[sums[~k] for k in used])

    def part(old):
        old = replace(old, when=random_test(rng, policy.inputs)) if rng.random() < 0.6 else old
        ends = [end for end in ("low", "high") if isinstance(old, Clamp) and rng.random() < 0.6]
        return replace(old, **{end: Limit(formula(), rng.random() < 0.4) for end in ends})

    body = with_trees(policy.body, tree)
    if isinstance(body, ContinuousTree):
        rows = [
            [ex.Sum((1,), (formula(),)) if rng.random() < 0.5 else f for f in row] for row in body.formula
        ]
        body = replace(body, formula=rows)
    return replace(policy, body=body, guards=map(part, policy.guards), clamps=map(part, policy.clamps))


def random_policy(
    seed,
    kind="tree",
    *,
    n_inputs=3,
    n_splits=6,
    precision="float32",
    linear=False,
    shared=False,
    shielded=False,
    typed=False,
    nonlinear=False,
):
    rng = np.random.default_rng(seed)
    inputs = Inputs.numbered(n_inputs, precision)
    heads, outputs = (), ()
    if kind.endswith("continuous"):
        outputs = (Output("torque", -2, 2), Output("brake"))[: rng.integers(1, 3)]
    elif kind.endswith("heads"):
        heads = (Head("steer", (-1, 0, 1), ("left", "ahead", "right")), Head("throttle", (0, 5)))
    else:
        heads = (Head("action", ((0, 1), (3, 7, -2), ("stay", "go", "turn"))[rng.integers(3)]),)
    width = sum(map(len, heads)) + len(outputs)

    def tree():
        return random_tree(rng, inputs, n_splits, linear, shared, typed)

    def numbers(*shape, precision="float64"):  # half are tenths, whose sums tie or differ only by rounding
        values = np.where(rng.random(shape) < 0.5, rng.integers(-3, 4, shape) / 10, rng.normal(size=shape))
        return floats.narrowed(values, precision)

    if kind.startswith("ensemble"):
        summed, wide = floats.PRECISIONS[rng.integers(2)], rng.random() < 0.5
        members = [
            Member(t, numbers(t.n_leaves, width if wide else 1, precision=summed), 0 if wide else k % width)
            for k, t in enumerate(tree() for _ in range(rng.integers(2, 7)))
        ]
        body = Ensemble(members, numbers(width, precision=summed), np.full(width, rng.choice([1, 3])), summed)
        body = replace(body, sorts=typed and bool(outputs))
    elif outputs:
        t = tree()
        formula = [
            [
                random_sum(rng, n_inputs, True, typed) if linear and rng.random() < 0.7 else None
                for _ in outputs
            ]
            for _ in range(t.n_leaves)
        ]
        body = ContinuousTree(t, numbers(t.n_leaves, width, precision="float32").clip(-2, 2), formula)
    else:
        t = tree()
        action = np.column_stack([rng.integers(len(head), size=t.n_leaves) for head in heads])
        ranking = ({"cost": abs(numbers(t.n_leaves, width))}, {"score": numbers(t.n_leaves, width)}, {})
        body = DiscreteTree(t, action, **ranking[rng.integers(3)])

    guards, clamps = [], []
    for number in range(rng.integers(1, 4) if shielded else 0):
        rule, when = f"rule {number}", random_condition(rng, inputs, arithmetic=linear, typed=typed)
        if heads:
            joint = math.prod(map(len, heads))
            guards.append(Guard(rule, when, rng.permutation(joint)[: rng.integers(1, joint)]))
        else:
            bound = {("low", "high")[rng.integers(2)]: numbers(1, precision="float32")[0]}
            clamps.append(Clamp(rule, when, rng.integers(width), **bound))
    policy = Policy(inputs=inputs, heads=heads, outputs=outputs, body=body, guards=guards, clamps=clamps)
    return made_nonlinear(rng, policy) if nonlinear else policy


def policies(kinds=KINDS, **fixed):
    """Policies of the given kinds. Any keyword of `random_policy` may be fixed, or given a strategy."""
    drawn = {
        "n_inputs": st.integers(1, 4),
        "n_splits": st.integers(0, 8),
        "precision": st.sampled_from(floats.PRECISIONS),
        "linear": st.booleans(),
        "shared": st.booleans(),
        "shielded": st.booleans(),
        "typed": st.booleans(),
    } | {
        name: value if isinstance(value, st.SearchStrategy) else st.just(value)
        for name, value in fixed.items()
    }
    return st.builds(random_policy, st.integers(0, 2**32), st.sampled_from(kinds), **drawn)


def edge_values(policy):
    """Every threshold and shield constant with its neighbours, and the special floats."""
    nodes = [node for part in policy.shield for node in ex.walk(part.when)]
    constants = [node.value for node in nodes if isinstance(node, ex.Number)]
    sets = (node for each in policy.expressions for node in ex.walk(each) if isinstance(node, ex.Among))
    constants += [value for among in sets for value in among.values]
    precision = policy.inputs.precision
    marks = floats.narrowed(np.concatenate([constants, *(t.threshold for t in policy.trees)]), precision)
    edges = [marks, floats.above(marks, precision), floats.below(marks, precision), SPECIAL]
    return floats.narrowed(np.concatenate(edges), precision)


def edge_rows(policy, count=200, seed=0):
    """Observations in the policy's precision, mixing edge values with ordinary ones."""
    rng, shape = np.random.default_rng(seed), (count, len(policy.inputs))
    mixed = np.where(rng.random(shape) < 0.7, rng.choice(edge_values(policy), shape), rng.normal(size=shape))
    return floats.narrowed(mixed, policy.inputs.precision)
