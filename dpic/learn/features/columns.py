"""The one place where features become columns to learn from, and a tree on those columns a policy's body.

Fitting and searching see a policy that has a further plain input for each feature. Such an input is a
float32, and a feature is a double. So a column holds its feature rounded up to six digits, which float32
tells apart, and a threshold is rounded down to six. A row then takes the same side in both forms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dpic.base.floats import narrowed
from dpic.expressions import arrays
from dpic.expressions.expression import Feature, Input, Sum, Value
from dpic.learn.fit import draft
from dpic.learn.fit.draft import Node, Split, Term
from dpic.learn.fit.goals import Body
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes

_DIGITS = 6
_BLOCK = 4096  # rows, which stay in the cache while their features are computed


@dataclass(frozen=True)
class Columns:
    """The inputs of `raw`, a policy of one leaf, and then the `features`."""

    raw: Policy
    features: tuple[Feature, ...] = ()

    @cached_property
    def template(self) -> Policy:
        """The policy that the learner sees. It has the same actions and shield."""
        inputs, count = self.raw.inputs, len(self.features)
        names = (*inputs.names, *(f"column of {feature.name}" for feature in self.features))
        whole = inputs.whole and (*inputs.whole, *[None] * count)
        return replace(self.raw, inputs=replace(inputs, names=names, whole=whole))

    @cached_property
    def with_every_feature(self) -> Policy:
        """A policy that reads each feature, in order: for rules to name, and compiled episodes to compute."""
        if not self.features:
            return self.raw
        leaf, split = self.raw.body, Split(Sum((1.0,) * len(self.features), self.features), 0.0)
        tree = draft.to_tree(Node(None, split, (Node(), Node())), [1.0, 1.0])
        if isinstance(leaf, ContinuousTree):
            return replace(self.raw, body=ContinuousTree(tree, leaf.constant[[0, 0]]))
        assert isinstance(leaf, DiscreteTree)
        return replace(self.raw, body=DiscreteTree(tree, leaf.action[[0, 0]]))

    def rows(self, obs: np.ndarray) -> np.ndarray:
        """The observations, with a column for each feature."""
        if not self.features or not obs.size:
            return obs
        count = len(self.raw.inputs)
        table = np.empty((len(obs), count + len(self.features)), np.float32)
        table[:, :count] = narrowed(obs, "float32")
        for start in range(0, len(table), _BLOCK):
            block = table[start : start + _BLOCK]
            values = np.column_stack([arrays.value_of(feature, block) for feature in self.features])
            block[:, count:] = narrowed(_rounded_up(values), "float32")
        return table

    def episodes(self, played: Episodes) -> Episodes:
        return replace(played, observations=self.rows(played.observations))

    def body(self, tree: Body) -> Body:
        """A tree on the columns as a body for `raw`, which holds just the features that the tree reads."""
        if not self.features:
            return tree
        features = {Input(place): each for place, each in enumerate(self.features, len(self.raw.inputs))}

        def split(term: Term, threshold: float) -> tuple[Term, float]:
            if isinstance(term, Input) and term in features:
                return Sum((1.0,), (features[term],)), _decimal_at_most(threshold)
            return term, threshold

        return _rewritten(tree, split, dict(features.items()))

    def policy(self, learnt: Policy) -> Policy:
        """The policy that one on the columns stands for."""
        assert isinstance(learnt.body, Body)
        return replace(self.raw, body=self.body(learnt.body))

    def tree(self, body: Body) -> Body:
        """The inverse of `body`. A threshold of more than six digits is rounded."""
        places = {each: Input(place) for place, each in enumerate(self.features, len(self.raw.inputs))}
        plain: dict[Term, Input] = {Sum((1.0,), (feature,)): place for feature, place in places.items()}

        def split(term: Term, threshold: float) -> tuple[Term, float]:
            if term in plain:
                return plain[term], float(narrowed(threshold, "float32"))
            return term, threshold

        return _rewritten(body, split, dict(places.items()))


def _rewritten(
    body: Body, split: Callable[[Term, float], tuple[Term, float]], parts: dict[Value, Value]
) -> Body:
    """With each split changed by `split`, and then some `parts` of all sums replaced."""

    def total(old: Sum) -> Sum:
        return Sum(old.weights, tuple(parts.get(part, part) for part in old.parts))

    tree, sums = body.tree, dict[Sum, int]()
    pairs = [split(tree.term_of(index), threshold) for index, threshold in enumerate(tree.threshold.tolist())]
    terms = [t.index if isinstance(t, Input) else ~sums.setdefault(total(t), len(sums)) for t, _ in pairs]
    tree = replace(tree, term=np.array(terms), threshold=np.array([t for _, t in pairs]), sums=tuple(sums))
    if isinstance(body, DiscreteTree):
        return replace(body, tree=tree)
    return replace(body, tree=tree, formula=tuple(tuple(f and total(f) for f in row) for row in body.formula))


def _rounded_up(values: np.ndarray) -> np.ndarray:
    """The least decimal of six digits that is not below each value, as the double nearest to it."""
    with np.errstate(all="ignore"):
        shift = _DIGITS - 1 - np.nan_to_num(np.floor(np.log10(np.abs(values)))).clip(-45, 45)
        # Only positive powers of ten are exact.
        up, down = 10 ** shift.clip(min=0), 10 ** (-shift).clip(min=0)
        nearest = np.rint(values * up / down)
        return np.asarray((nearest + (nearest * down / up < values)) * down / up)


def _decimal_at_most(threshold: float) -> float:
    """The greatest decimal of six digits whose float32 is not above a float32."""
    nearest = float(f"{threshold:.{_DIGITS}g}")
    return nearest if narrowed(nearest, "float32") <= threshold else -float(_rounded_up(np.array(-threshold)))
