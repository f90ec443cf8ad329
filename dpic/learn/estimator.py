"""The offline learner as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dpic.base.errors import DpicError
from dpic.base.matching import match_names
from dpic.base.signature import Head, Inputs
from dpic.expressions.features import read_features
from dpic.learn.features.columns import Columns
from dpic.learn.features.ranges import with_paying_ranges
from dpic.learn.fit import draft, fitting
from dpic.learn.fit.costs import advantage_costs, cloning_costs
from dpic.learn.fit.goals import DEFAULT_CRITERION, Costs
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy

_VALUES_A_LEAF = 2000
_REMEDY = "rename its columns, or pass an array"


class DpicTree(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A decision tree that chooses actions so as to lose little value.

    `fit(X, Q)` takes a column of Q-values or logits for each action, with minus infinity for a masked action.
    `fit(X, labels)` clones the labels.

    Parameters
    ----------
    max_leaves : the budget of leaves.
    criterion : what a split lowers. "error" and "entropy" look only at the best action; "cost",
        "cost_entropy" and "cost_harmonic" at what each action costs.
    value : a state's value, from which costs are measured: "max" of Q, or "soft", its log-sum-exp.
    alpha : added to the cost of every action but the best, in the units of Q.
    splits : "axis" tests one input, "linear" a weighted sum of those that pay.
    refine : also re-optimise each node with the rest fixed, in a few cycles. Slower, for a lower cost.
    heads : the number of actions in each head, where Q holds several heads side by side.
    min_samples_leaf : the fewest samples that a new split may leave on either side.
    features : values that the tree may use beside the inputs, such as "ttc = gap / closing". With `refine`,
        it also tries minima and maxima over ranges of columns such as `radar[0]`, `radar[1]` and so on.

    Attributes
    ----------
    policy_ : the tree as a `dpic.Policy`, to save, compile and verify.
    classes_ : the labels, or the indices of Q's columns; with several heads, a list of these.
    """

    def __init__(
        self,
        max_leaves: int = 64,
        *,
        criterion: str = DEFAULT_CRITERION,
        value: str = "max",
        alpha: float = 0.0,
        splits: str = "axis",
        refine: bool = False,
        heads: Sequence[int] | None = None,
        min_samples_leaf: int = 1,
        features: Sequence[str] = (),
    ) -> None:
        self.max_leaves = max_leaves
        self.criterion = criterion
        self.value = value
        self.alpha = alpha
        self.splits = splits
        self.refine = refine
        self.heads = heads
        self.min_samples_leaf = min_samples_leaf
        self.features = features

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to Q-values or logits of shape (samples, actions), or to labels."""
        self._check_parameters()
        obs = validate_data(self, X, dtype=np.float32, order="C", ensure_all_finite=False)
        targets = self._targets(y)
        check_consistent_length(obs, targets)
        if targets.ndim == 1:
            check_classification_targets(targets)
            labels, chosen = np.unique(targets, return_inverse=True)
            classes, costs = [labels], cloning_costs(chosen, [len(labels)])
        else:
            sizes = self._sizes(targets)
            classes = [np.arange(size) for size in sizes]
            costs = advantage_costs(targets, sizes, soft=self.value == "soft", alpha=self.alpha)
        weight = None if sample_weight is None else np.asarray(sample_weight)
        goal = Costs(costs, tuple(map(len, classes)), weight)
        options: dict[str, Any] = {"splits": self.splits, "criterion": self.criterion}
        learn = fitting.fit if self.refine else partial(fitting.grow, spare=self._spare_leaves(obs))

        names, self._score_names = _column_names(X), _column_names(y) if targets.ndim == 2 else None
        inputs = Inputs.numbered(obs.shape[1]) if names is None else Inputs(tuple(names))
        leaf = DiscreteTree(draft.to_tree(draft.Node(), [1.0]), np.zeros((1, len(classes)), np.int64))
        columns = Columns(
            Policy(inputs=inputs, body=leaf, heads=_heads(classes)), read_features(self.features, inputs)
        )
        if self.refine:
            columns = with_paying_ranges(columns, obs, goal, self.max_leaves)
        tree = learn(columns.rows(obs), goal, self.max_leaves, min_leaf=self.min_samples_leaf, **options)
        self.classes_ = classes[0] if len(classes) == 1 else classes
        self.policy_ = replace(columns.raw, body=columns.body(tree))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The action for each row; with several heads, a column for each."""
        decisions = self._decisions(X)
        return self.classes_[decisions[:, 0]] if decisions.shape[1] == 1 else decisions

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """For Q-values, minus the mean value lost against the best action. For labels, the accuracy."""
        targets = self._targets(y)
        if targets.ndim == 1:
            return float(super().score(X, targets, sample_weight))
        decisions = self._decisions(X)
        if self._score_names and (names := _column_names(y)):
            targets = targets[:, match_names(self._score_names, names, "Q", taker="the tree", remedy=_REMEDY)]
        check_consistent_length(decisions, targets, sample_weight)
        sizes = self._sizes(targets)
        if sizes != tuple(map(len, self.policy_.heads)):
            raise DpicError(f"Q has {sum(sizes)} columns, but had {self.policy_.columns[-1].stop} in fit")
        columns = decisions + [head.start for head in self.policy_.columns]
        lost = np.take_along_axis(advantage_costs(targets, sizes), columns, axis=1).sum(axis=1, dtype=float)
        return -float(np.average(lost, weights=None if sample_weight is None else np.asarray(sample_weight)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _spare_leaves(self, obs: np.ndarray) -> int:
        """Growing past the budget lowers the cost, and beside enough data takes little time.

        The paper's criteria stay greedy, as it has them.
        """
        ample = obs.size >= _VALUES_A_LEAF * self.max_leaves
        return self.max_leaves // 2 if ample and self.criterion == DEFAULT_CRITERION else 0

    def _decisions(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "policy_")
        if names := _column_names(X):
            X = np.asarray(X)[:, self.policy_.match_inputs(names, "the data frame", remedy=_REMEDY)]
            obs = check_array(X, dtype=np.float32, ensure_all_finite=False)
        else:
            obs = validate_data(self, X, reset=False, dtype=np.float32, ensure_all_finite=False)
        return self.policy_.decisions(obs)

    def _targets(self, y: ArrayLike | None) -> np.ndarray:
        if y is None:
            raise DpicError("DpicTree requires y to be passed, but the target y is None")
        targets = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name="y")
        if targets.ndim == 1 or targets.shape[1] == 1:
            return np.asarray(
                check_array(column_or_1d(targets, warn=True), dtype=None, ensure_2d=False, input_name="y")
            )
        return np.asarray(
            check_array(targets, dtype=(np.float64, np.float32), ensure_all_finite=False, input_name="y")
        )

    def _sizes(self, scores: np.ndarray) -> tuple[int, ...]:
        sizes = scores.shape[1:] if self.heads is None else tuple(self.heads)
        if sum(sizes) != scores.shape[1] or min(sizes) < 1:
            raise DpicError(f"heads of {sizes} actions do not fit the {scores.shape[1]} columns of Q")
        return sizes

    def _check_parameters(self) -> None:
        for name in ("max_leaves", "min_samples_leaf"):
            if not isinstance(count := getattr(self, name), Integral) or int(count) < 1:
                raise DpicError(f"{name} must be a whole number of at least 1, not {count!r}")
        if not isinstance(self.alpha, Real) or not 0 <= self.alpha < np.inf:
            raise DpicError(f"alpha must be a finite number of at least 0, not {self.alpha!r}")
        if isinstance(self.features, str):
            raise DpicError("features must be a list of texts, such as ['ttc = gap / closing']")
        if self.value not in ("max", "soft"):
            raise DpicError(f"value must be 'max' or 'soft', not {self.value!r}")


def _column_names(table: Any) -> list[str] | None:
    """Those of a data frame, unless they only count its columns from 0."""
    names = list(map(str, getattr(table, "column_names", getattr(table, "columns", ()))))
    return None if names == list(map(str, range(len(names)))) else names


def _heads(classes: Sequence[np.ndarray]) -> tuple[Head, ...]:
    names = ["action"] if len(classes) == 1 else [f"action[{index}]" for index in range(len(classes))]
    return tuple(Head(name, tuple(labels.tolist())) for name, labels in zip(names, classes, strict=True))
