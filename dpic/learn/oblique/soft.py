"""Fitting a soft tree, whose splits are logistic functions (Irsoy, Yildiz and Alpaydin, 2012).

The loss is each leaf's own, times the chance of reaching that leaf, as in the competing experts of Jacobs,
Jordan, Nowlan and Hinton (1991). The splits are made steeper as the fit goes on, so that the hard tree
comes to act as the soft one does.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dpic.base.deadline import check_time
from dpic.base.signature import head_columns
from dpic.learn.fit.costs import cheapest
from dpic.learn.fit.goals import Costs, Goal, Targets
from dpic.learn.oblique.adam import BATCH, Adam
from dpic.learn.oblique.model import Model, Units, whitening

_RATE = 0.01
_LAST_STEEPNESS = 10.0
_MOST_STAKE = 10.0  # times the mean: a critic is far off in a few states
_AT_BOUND = 0.02  # in standard units

Losses = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a batch's places, rows and chances of each leaf, to each leaf's losses and the leaves' gradient."""


def random_model(units: Units, leaves: int, rng: np.random.Generator) -> Model:
    """A balanced tree of shallow splits."""
    children = np.arange(1, 2 * leaves - 1).reshape(-1, 2)
    children = np.where(children < leaves - 1, children, ~(children - leaves + 1))
    width = len(units.inputs) + 1
    weights = rng.standard_normal((leaves - 1 + leaves * len(units.low), width)) / width**0.5
    weights[: leaves - 1] *= 0.3
    weights[leaves - 1 :] *= 0.03
    return Model(units, children, weights, np.empty(0))


def fitted(
    model: Model, rows: np.ndarray, goal: Goal, updates: int, steepness: float, rng: np.random.Generator
) -> Model:
    """The model after some updates, over which its splits go from `steepness` to nearly hard."""
    white, count = whitening(rows), model.n_splits
    samples, weights = rows @ white, (model.weights @ np.linalg.inv(white)).astype(np.float32)
    splits, leaves = weights[:count], weights[count:]
    if isinstance(goal, Targets):
        losses = _squared_errors(leaves, goal, model.units)
    else:
        leaves = _first_logits(model, goal, rng)
        losses = _expected_costs(leaves, goal)
    adam, (left, right) = Adam([splits, leaves], _RATE), model.paths
    for done in (np.arange(updates) / updates).tolist():
        check_time()
        batch = samples[places := rng.integers(len(samples), size=BATCH)]
        margins = (steepness * (_LAST_STEEPNESS / steepness) ** done * splits @ batch.T).clip(-20, 20)
        surprise = np.log1p(np.exp(margins))  # of going left
        chances = np.exp(-np.minimum(left.T @ surprise + right.T @ (surprise - margins), 20))
        loss, gradient = losses(places, batch, chances)
        loss, rightwards = chances * loss, np.exp(margins - surprise)
        adam.step([((right @ loss) * (1 - rightwards) - (left @ loss) * rightwards) @ batch, gradient], done)
    model = replace(model, weights=(weights @ white).astype(np.float64))
    return labelled(model, rows, goal) if isinstance(goal, Costs) else model


def labelled(model: Model, rows: np.ndarray, goal: Costs) -> Model:
    """With the action of least cost in each leaf of the hard tree."""
    reached = model.reached(model.margins(rows) > 0)
    costs = (reached @ goal.table / np.maximum(reached.sum(axis=1, keepdims=True), 1)).astype(np.float64)
    return replace(model, actions=cheapest(costs, goal.heads), costs=costs)


def _squared_errors(leaves: np.ndarray, goal: Targets, units: Units) -> Losses:
    targets = units.outputs(goal.actions)
    stakes = goal.stakes * units.output_spread**2
    stakes = np.minimum(stakes / (stakes.mean() or 1), _MOST_STAKE).astype(np.float32)
    # Where the teacher is at a bound, a sum may go any way past it.
    least = np.where(targets <= units.outputs(units.low) + _AT_BOUND, 0, -np.inf).astype(np.float32)
    most = np.where(targets >= units.outputs(units.high) - _AT_BOUND, 0, np.inf).astype(np.float32)
    table = np.hstack([targets, stakes, least, most])

    def losses(places: np.ndarray, batch: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        target, stake, low, high = np.ascontiguousarray(table[places].T).reshape(4, -1, len(places))
        errors = (leaves @ batch.T).reshape(len(chances), *target.shape) - target
        errors = np.minimum(np.maximum(errors, low), high)
        pull = stake * errors
        return (pull * errors).sum(axis=1), (pull * chances[:, None]).reshape(len(leaves), -1) @ batch

    return losses


def _first_logits(model: Model, goal: Costs, rng: np.random.Generator) -> np.ndarray:
    logits = 0.3 * rng.standard_normal((model.n_splits + 1, sum(goal.heads)), np.float32)
    for columns, actions in zip(head_columns(goal.heads), model.actions.T, strict=False):
        logits[np.arange(len(logits)), columns.start + actions] += 2
    return logits


def _expected_costs(logits: np.ndarray, goal: Costs) -> Losses:
    table = np.minimum(goal.table / (goal.table.mean() or 1), _MOST_STAKE)
    head = np.repeat(np.arange(len(goal.heads)), goal.heads)
    same_head = (head[:, None] == head).astype(np.float32)

    def losses(places: np.ndarray, _: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds, costs = np.exp(logits.clip(-15, 15)), table[places]
        odds /= odds @ same_head
        pull = odds * (chances @ costs)
        return odds @ costs.T, pull - odds * (pull @ same_head)

    return losses
