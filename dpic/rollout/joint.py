"""One evaluator for several risks, each of which has its own condition and may vary the environment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes
from dpic.rollout.evaluator import Evaluator, Job


@dataclass(frozen=True)
class JointEvaluator:
    """Plays each seed in each of its parts. See `combined`."""

    parts: Sequence[Evaluator]

    @property
    def template(self) -> Policy:
        return self.parts[0].template

    def play(self, jobs: Sequence[Job], states: int = 0) -> list[Episodes]:
        each = [part.play(jobs, -(-states // len(self.parts))) for part in self.parts]
        return list(map(combined, zip(*each, strict=True)))

    def shortened(self, share: float) -> "JointEvaluator":
        return JointEvaluator([part.shortened(share) for part in self.parts])


def parts_of(evaluator: Evaluator) -> Sequence[Evaluator]:
    return evaluator.parts if isinstance(evaluator, JointEvaluator) else [evaluator]


def combined(parts: Sequence[Episodes]) -> Episodes:
    """For each seed the mean return, the steps in all, and in `failed` a column for each part."""
    if len(parts) == 1:
        return parts[0]
    return replace(
        Episodes.joined(parts),
        returns=np.mean([part.returns for part in parts], axis=0),
        lengths=np.sum([part.lengths for part in parts], axis=0),
        failed=np.column_stack([part.failed for part in parts]),
    )
