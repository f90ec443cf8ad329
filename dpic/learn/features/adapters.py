"""An evaluator and a verifier for trees on columns. What they play and prove is the body that is saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dpic.learn.features.columns import Columns
from dpic.learn.fit.goals import Body
from dpic.policy.policy import Policy
from dpic.rollout.compiled import CompiledEvaluator
from dpic.rollout.episodes import Episodes
from dpic.rollout.evaluator import Evaluator, Job
from dpic.rollout.joint import JointEvaluator, parts_of


@dataclass(frozen=True)
class ColumnEvaluator:
    """Its recorded states have the columns."""

    inner: Evaluator
    columns: Columns

    @classmethod
    def around(cls, evaluator: Evaluator, columns: Columns) -> Self:
        """Compiled episodes then hold the features after the inputs, so they also play numbers directly."""
        every = columns.with_every_feature.body
        assert isinstance(every, Body)
        parts = [p.computing(every) if isinstance(p, CompiledEvaluator) else p for p in parts_of(evaluator)]
        return cls(JointEvaluator(parts) if parts[1:] else parts[0], columns)

    @property
    def template(self) -> Policy:
        return self.columns.template

    def play(self, jobs: Sequence[Job], states: int = 0) -> list[Episodes]:
        played = self.inner.play([(self.columns.body(tree), seeds) for tree, seeds in jobs], states)
        return list(map(self.columns.episodes, played))

    def shortened(self, share: float) -> Self:
        return replace(self, inner=self.inner.shortened(share))


@dataclass(frozen=True)
class ColumnVerifier:
    """A `cegis.Verifier` around another."""

    inner: Any
    columns: Columns

    def shortfall(self, policy: Policy) -> float:
        return float(self.inner.shortfall(self.columns.policy(policy)))

    def margin_shortfall(self, policy: Policy) -> float:
        return float(self.inner.margin_shortfall(self.columns.policy(policy)))

    def examine(self, policy: Policy, work: float) -> Any:
        return self.inner.examine(self.columns.policy(policy), work)

    def observations(self, policy: Policy, starts: np.ndarray) -> np.ndarray:
        return self.columns.rows(self.inner.observations(self.columns.policy(policy), starts))
