import multiprocessing
from itertools import product

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

from dpic import DpicError
from dpic.base.floats import shortest
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions.expression import Input, Sum
from dpic.learn.fit import draft, editing, fitting
from dpic.learn.fit.costs import advantage_costs, head_columns
from dpic.learn.fit.draft import Split
from dpic.learn.fit.goals import CRITERIA, Costs, Targets, leaf_values
from dpic.learn.fit.splitting import Problem
from dpic.policy import batch
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy

seeds = st.integers(0, 2**32)


def noisy(seed, samples=120, heads=(3,), weighted=False):
    """Inputs of several kinds, with ties and non-finite values, and costs that partly follow them."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(samples, 4)).astype(np.float32)
    obs[:, 1] = obs[:, 1].round()
    scores = obs @ rng.normal(size=(4, sum(heads))) + rng.normal(size=(samples, sum(heads)))
    obs[rng.integers(samples, size=6), 2] = [np.inf, -np.inf, np.nan] * 2
    weight = rng.integers(4, size=samples) if weighted else None
    return obs, Costs(advantage_costs(scores, heads), heads, weight)


def policy_of(body, obs, goal):
    inputs = Inputs.numbered(obs.shape[1])
    if isinstance(goal, Costs):
        return Policy(
            inputs=inputs, body=body, heads=[Head.numbered(n, f"h{i}") for i, n in enumerate(goal.heads)]
        )
    outputs = [Output(f"a{i}", *ends) for i, ends in enumerate(zip(goal.low, goal.high, strict=True))]
    return Policy(inputs=inputs, body=body, outputs=outputs)


def draft_of(body):
    return draft.from_tree(body.tree, leaf_values(body))


def impurity(goal, criterion, rows):
    """Section 3.2 of the paper, times the node's weight."""
    weight = np.ones(len(goal.table)) if goal.weight is None else goal.weight
    total = 0.0
    for columns in head_columns(goal.heads):
        table = goal.table[rows, columns].astype(float)
        if criterion in ("error", "entropy"):
            right = np.eye(table.shape[1])[table.argmin(axis=1)]
            table = right if criterion == "entropy" else 1 - right
        sums = weight[rows] @ table
        if criterion.endswith("entropy"):
            total -= xlogy(sums, sums / (sums.sum() or 1)).sum()
        elif criterion == "cost_harmonic":
            total += 1 / (1 / sums).sum() if sums.all() else 0
        else:
            total += sums.min()
    return total


def best_gain(obs, rows, impurity_of, min_leaf=1):
    gains = []
    for column in obs[rows].T:
        for threshold in np.unique(column[column < np.inf]):
            left, right = rows[column <= threshold], rows[~(column <= threshold)]
            if min(len(left), len(right)) >= min_leaf:
                gains.append(impurity_of(rows) - impurity_of(left) - impurity_of(right))
    return max(gains)


@given(
    seeds,
    st.sampled_from(list(CRITERIA)),
    st.sampled_from([(2,), (5,), (3, 2)]),
    st.booleans(),
    st.integers(1, 9),
)
def test_a_split_gains_as_much_as_the_best_of_an_exhaustive_search(
    seed, criterion, heads, weighted, min_leaf
):
    obs, goal = noisy(seed, 50, heads, weighted)
    problem = Problem(obs, goal, min_leaf=min_leaf)
    (offer,) = problem.finder(criterion)([problem.rows], None)
    sides = offer.split().divide(obs, problem.rows)
    attained = impurity(goal, criterion, problem.rows) - sum(
        impurity(goal, criterion, side) for side in sides
    )
    best = best_gain(obs, problem.rows, lambda rows: impurity(goal, criterion, rows), min_leaf)
    assert attained == pytest.approx(best, abs=1e-5)
    assert offer.gain == pytest.approx(best, abs=1e-5)
    assert min(map(len, sides)) >= min_leaf


@given(seeds)
def test_a_regression_split_gains_as_much_as_the_best_of_an_exhaustive_search(seed):
    obs, costs = noisy(seed, 40)
    actions, curvature = costs.table[:, :2] + 1000, costs.table[:, 1:] + 0.1
    goal = Targets(actions, np.full(2, -np.inf), np.full(2, np.inf), curvature)

    def squared(rows):
        mean = np.average(actions[rows].astype(float), axis=0, weights=curvature[rows])
        return (curvature[rows] * (actions[rows] - mean) ** 2).sum()

    (offer,) = Problem(obs, goal).finder("cost")([np.arange(40)], None)
    assert offer.gain == pytest.approx(best_gain(obs, np.arange(40), squared), rel=1e-4)


def test_the_threshold_is_exact_inside_its_bin():
    obs = np.random.default_rng(0).random((50_000, 3), dtype=np.float32)
    goal = Costs(np.eye(2)[(obs[:, 1] > 0.123456).astype(int)], (2,))
    body = fitting.grow(obs, goal, 8)
    assert (body.tree.n_leaves, fitting.mean_cost(body, obs, goal)) == (2, 0)


def test_histograms_by_subtraction_give_the_offers_that_counting_gives():
    obs, goal = noisy(0, 20_000)
    problem = Problem(obs, goal)
    finder = problem.finder("cost_entropy")
    (parent,) = finder([problem.rows], None)
    sides = parent.split().divide(obs, problem.rows)
    assert parent.histograms is not None
    for subtracted, counted in zip(finder(sides, parent), finder(sides, None), strict=True):
        assert subtracted.split() == counted.split()
        assert subtracted.gain == pytest.approx(counted.gain)


def wide_digest():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(12_000, 40)).astype(np.float32)
    goal = Costs(advantage_costs(np.tanh(obs @ rng.normal(size=(40, 3)))), (3,))
    return policy_of(fitting.grow(obs, goal, 12), obs, goal).digest


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_tree_is_the_same_on_any_number_of_threads_and_in_a_forked_child(monkeypatch):
    digests = set()
    for threads in (1, 2, 7):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        digests.add(wide_digest())
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(wide_digest()), daemon=True)
    child.start()
    assert digests == {results.get(timeout=60)}
    child.join()


def test_growth_takes_the_leaf_with_most_to_gain_first():
    obs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    table = np.array([[0, 1, 99, 99], [1, 0, 99, 99], [99, 99, 0, 5], [99, 99, 5, 0]])
    goal = Costs(table, (4,))
    assert policy_of(fitting.grow(obs, goal, 3, criterion="cost"), obs, goal).predict(obs).tolist() == [
        0,
        0,
        2,
        3,
    ]


def test_growth_passes_through_a_split_that_gains_nothing():
    obs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    goal = Costs(np.eye(2)[[0, 1, 1, 0]], (2,))
    assert fitting.mean_cost(fitting.grow(obs, goal, 4), obs, goal) == 0


def test_a_chain_deeper_than_the_recursion_limit_is_tidied_and_pruned():
    obs = np.arange(1100, dtype=np.float32)[:, None]
    goal = Costs(np.eye(2)[np.arange(1100) % 2], (2,))
    root = draft.Node()
    for threshold in range(1099):
        root = draft.Node(None, Split(Input(0), threshold), (root, draft.Node()))
    body = fitting.tidy(fitting.label(draft.to_tree(root, [1] * 1100), obs, goal), obs, goal)
    assert (body.tree.depth, fitting.mean_cost(body, obs, goal)) == (1099, 0)
    root = draft_of(body)
    editing.prune(root, Problem(obs, goal), 3)
    assert len(draft.leaves(root)) == 2


floats = st.floats(width=32, allow_nan=False)


@given(floats, floats)
def test_a_threshold_separates_any_two_values(first, second):
    below, above = sorted((first, second))
    if below < above:
        threshold = Split.between(Input(0), below, above).threshold
        assert below <= threshold < above
        assert threshold == np.float32(threshold)


@given(st.integers(-30_000, 30_000), st.integers(1, 3000))
def test_no_shorter_decimal_separates_the_same_values(start, gap):
    def digits(value):
        return len(shortest(value, "float32").replace("-", "").replace(".", "").strip("0"))

    candidates = (np.arange(start, start + gap + 1) / 1000).astype(np.float32).tolist()
    threshold = Split.between(Input(0), candidates[0], candidates[-1]).threshold
    assert digits(threshold) == min(map(digits, candidates[:-1]))


@given(seeds, st.sampled_from([(3,), (2, 2)]), st.booleans())
def test_leaves_hold_their_samples_share_mean_costs_and_cheapest_action(seed, heads, weighted):
    obs, goal = noisy(seed, heads=heads, weighted=weighted)
    body = fitting.fit(obs, goal, 5)
    weight = np.ones(len(obs)) if goal.weight is None else goal.weight
    reached = batch.leaves(body.tree, obs)
    assert body.tree.n_leaves <= 5
    for leaf in range(body.tree.n_leaves):
        here = weight * (reached == leaf)
        assert body.tree.share[leaf] == pytest.approx(here.sum() / weight.sum())
        assert body.cost[leaf] == pytest.approx(np.average(goal.table, axis=0, weights=here), abs=1e-5)
    greedy = fitting.grow(obs, goal, 5)
    assert greedy.action.tolist() == [
        [row[own].argmin() for own in head_columns(heads)] for row in greedy.cost
    ]


@given(seeds)
def test_tidying_keeps_every_action_and_leaves_no_idle_split(seed):
    obs, goal = noisy(seed)
    tree = fitting.grow(*noisy(seed + 1), 20).tree
    body = DiscreteTree(tree, np.random.default_rng(seed).integers(2, size=(tree.n_leaves, 1)))
    tidied = fitting.tidy(body, obs, goal)
    assert (policy_of(tidied, obs, goal).predict(obs) == policy_of(body, obs, goal).predict(obs)).all()
    assert tidied.tree.share.all()
    twins = [(~left, ~right) for *_, left, right in tidied.tree.splits if max(left, right) < 0]
    assert all(tidied.action[left] != tidied.action[right] for left, right in twins)


def prunings(node, obs, goal, rows):
    """The leaves and cost of every subtree."""
    yield 1, goal.table[rows].sum(axis=0, dtype=float).min()
    if node.split is not None:
        sides = zip(node.children, node.split.divide(obs, rows), strict=True)
        for left, right in product(*(prunings(child, obs, goal, side) for child, side in sides)):
            yield left[0] + right[0], left[1] + right[1]


@given(seeds, st.integers(1, 8))
def test_pruning_finds_the_cheapest_subtree(seed, budget):
    obs, goal = noisy(seed)
    root, problem = draft_of(fitting.grow(obs, goal, 10)), Problem(obs, goal)
    least = min(cost for leaves, cost in prunings(root, obs, goal, problem.rows) if leaves <= budget)
    editing.prune(root, problem, budget)
    assert len(draft.leaves(root)) <= budget
    assert editing.total_loss(root, problem) == pytest.approx(least)


@given(seeds)
def test_refitting_never_raises_the_cost(seed):
    root, problem = draft_of(fitting.grow(*noisy(seed + 1), 8)), Problem(*noisy(seed, weighted=True))
    before = editing.total_loss(root, problem)
    editing.refit(root, problem, passes=2)
    assert editing.total_loss(root, problem) <= before + 1e-9


def test_a_rare_costly_state_counts_though_the_cycles_run_on_a_sample(monkeypatch):
    monkeypatch.setattr(fitting, "_AMPLE_ROWS", 20)
    monkeypatch.setattr(fitting, "_AMPLE_ROWS_A_LEAF", 1)
    obs = np.arange(5000, dtype=np.float32)[:, None]
    goal = Costs(np.where(obs == 0, [1000, 0], np.eye(2)[(obs[:, 0] < 2500).astype(int)]), (2,))
    assert fitting.mean_cost(fitting.fit(obs, goal, 3), obs, goal) == 0


def test_refitting_mends_a_root_that_greedy_growth_misplaces():
    obs = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype(np.float32)
    goal = Costs(np.eye(2)[((obs[:, 0] > 0) ^ (obs[:, 1] > 0)).astype(int)], (2,))
    assert fitting.mean_cost(fitting.grow(obs, goal, 4), obs, goal) > 0.1
    assert fitting.mean_cost(fitting.fit(obs, goal, 4), obs, goal) == 0


def test_a_linear_split_finds_the_few_inputs_that_matter_with_short_weights():
    obs = np.random.default_rng(0).normal(size=(6000, 30)).astype(np.float32)
    obs[:, 7] = 100 * obs[:, 7] + 500
    margin = 2 * obs[:, 3] - 0.01 * obs[:, 7] + 0.6 * obs[:, 20] + 4
    body = fitting.fit(
        obs, Costs(advantage_costs(np.column_stack([margin, -margin])), (2,)), 2, splits="linear"
    )
    assert body.tree.sums == (Sum(np.float32([1, -0.005, 0.3]), (Input(3), Input(7), Input(20))),)
    assert body.tree.threshold.tolist() == [-2]


def test_linear_splits_stay_on_one_input_where_that_is_enough():
    obs = np.random.default_rng(0).normal(size=(2000, 5)).astype(np.float32)
    goal = Costs(np.eye(2)[(obs[:, 2] > 0.5).astype(int)], (2,))
    assert fitting.fit(obs, goal, 4, splits="linear").tree.term.tolist() == [2]


def test_a_linear_leaf_recovers_a_clipped_law():
    obs = np.random.default_rng(0).normal(size=(3000, 10)).astype(np.float32)
    law = (2 * obs[:, [1]] - 0.5 * obs[:, [4]] + 0.25).clip(-1, 1)
    goal = Targets(law, np.array([-1]), np.array([1]), linear=True)
    body = fitting.fit(obs, goal, 1)
    assert body.formula[0][0].weights == (2, -0.5, 1)
    assert policy_of(body, obs, goal).predict(obs) == pytest.approx(law, abs=1e-5)


@pytest.mark.parametrize(("splits", "tilt"), [("axis", 0), ("linear", 1)])
def test_linear_leaves_are_split_where_the_law_changes_though_the_mean_does_not(splits, tilt):
    obs = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    law = np.where(obs[:, 0] + tilt * obs[:, 3] > 0.3, obs[:, 1], -obs[:, 2])[:, None]
    goal = Targets(law, np.array([-9]), np.array([9]), linear=True)
    assert fitting.mean_cost(fitting.fit(obs, goal, 2, splits=splits), obs, goal) < 0.01


def test_a_constant_leaf_leans_to_the_samples_with_more_curvature():
    goal = Targets(np.array([[0.0], [1.0]]), np.array([-1]), np.array([1]), np.array([[1], [3]]))
    assert fitting.fit(np.zeros((2, 1)), goal, 4).constant.tolist() == [[0.75]]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_cost_that_is_fitted_is_the_cost_of_the_policy(seed, continuous):
    obs, goal = noisy(seed, [3, 30, 300][seed % 3])
    obs[:, 3] *= [1e-30, 1e30][seed % 2]
    if continuous:
        goal = Targets(goal.table[:, :2], np.zeros(2), np.full(2, 3), linear=True)
    body = fitting.fit(obs, goal, 3, splits="linear")
    acted = policy_of(body, obs, goal).decisions(obs)
    lost = (acted - goal.actions) ** 2 if continuous else np.take_along_axis(goal.table, acted, axis=1)
    assert fitting.mean_cost(body, obs, goal) == pytest.approx(lost.sum(axis=1).mean(), rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("weight", [[1, -1], [0, 0], [1, np.nan], [1]])
def test_weights_that_mean_nothing_are_refused(weight):
    with pytest.raises(DpicError, match="weights"):
        Costs(np.eye(2), (2,), np.array(weight))
