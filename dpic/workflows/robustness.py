"""`dpic robustness`: how far each state is from another decision."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.expressions import expression as ex
from dpic.workflows.sources import load
from dpic.workflows.states import read_states
from dpic_verify.step.phrases import Phrases
from dpic_verify.step.provers import BoxProver
from dpic_verify.step.radius import Radius, radii
from dpic_verify.subject import DEFAULT_SECONDS, Clock


@dataclass(frozen=True)
class Robustness:
    """A result for each state, in order."""

    results: tuple[Radius, ...]
    policy_digest: str


def robustness(
    policy: object,
    states: Any,
    *,
    scale: ArrayLike | None = None,
    timeout: float = DEFAULT_SECONDS,
    progress: Progress = quiet,
) -> Robustness:
    """The radius of one state, of each row of an array, or of each state of a log.

    A change of an input is measured in its `scale`, by default 1. Each state has `timeout` seconds.
    """
    loaded = load(policy)
    rows, count = read_states(loaded, states), len(loaded.inputs)
    units = np.asarray(1.0 if scale is None else scale, dtype=np.float64)
    if units.ndim > 1 or units.size not in (1, count) or not ((units > 0) & (units < np.inf)).all():
        raise DpicError(f"the scale must be one positive number, or one for each of {count} inputs")
    prover = BoxProver(loaded, ex.TRUE, Clock(timeout))
    if whole := prover.subject.whole:
        if len(odd := np.flatnonzero(~prover.subject.allows_each(rows))):
            raise DpicError(
                f"state {odd[0]} does not fit; the policy needs whole numbers: {Phrases(loaded).whole(whole)}"
            )
        rows = np.where(np.isin(range(count), list(whole)) & (rows == 0), abs(rows), rows)
    return Robustness(tuple(radii(prover, rows, np.resize(units, count), progress)), loaded.digest)
