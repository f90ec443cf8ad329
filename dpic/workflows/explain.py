"""`dpic explain`: which inputs matter to a policy, and why it acts as it does in one state."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base.errors import DpicError
from dpic.base.signature import ActionValue
from dpic.explanation import importance
from dpic.explanation.decision import by_formula, reasons
from dpic.explanation.features import definitions
from dpic.explanation.ranges import recorded
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.wording import Wording
from dpic.workflows.sources import load
from dpic.workflows.states import read_states
from dpic_verify.subject import DEFAULT_SECONDS


@dataclass(frozen=True)
class Share:
    """An input's part of the importance. Lists of these run from the greatest, and leave out zeros."""

    name: str
    index: int
    share: float


@dataclass(frozen=True)
class FeatureShare:
    """The part of the importance that comes through a feature. The inputs behind it have that part too."""

    name: str
    definition: str
    share: float


@dataclass(frozen=True)
class Flip:
    """The nearest input with another action or, where leaves hold formulas, under another formula.

    It is not `exact` if time ran out before that was proved.
    """

    input: tuple[float, ...]
    action: ActionValue | tuple[ActionValue, ...]
    changed: tuple[int, ...]  # the inputs that differ
    distance: float
    exact: bool


@dataclass(frozen=True)
class Decision:
    """Why the policy acts as it does at one input."""

    input: tuple[float, ...]
    action: ActionValue | tuple[ActionValue, ...]
    reasons: tuple[str, ...]
    importance: tuple[Share, ...]
    flip: Flip | None  # None where none was found
    cannot_flip: bool  # proved


@dataclass(frozen=True)
class Explanation:
    """The importance of each input, and one decision if a state was given."""

    importance: tuple[Share, ...]
    by_action: dict[str, tuple[Share, ...]]  # for one tree with discrete actions
    decision: Decision | None
    states: int | None  # how many the importance was measured on, if not on the tree's own samples
    features: tuple[FeatureShare, ...] = ()


def explain(
    policy: object,
    state: ArrayLike | Mapping[str, float] | None = None,
    *,
    data: object = None,
    index: int | None = None,
    timeout: float = DEFAULT_SECONDS,
) -> Explanation:
    """The inputs' importance; with a `state`, as numbers or by name, also the decision there.

    With `data`, a log or an array, importance is measured on its states, and `index` picks one as `state`.
    `timeout` limits the search for the nearest change that flips the action, in seconds.
    """
    found = load(policy)
    wording, states = Wording(found), None if data is None else read_states(found, data)
    if index is not None:
        if states is None or state is not None:
            raise DpicError("--index picks a state of --data; give that, and no --state")
        if not 0 <= index < len(states):
            raise DpicError(f"the log's states are numbered from 0 to {len(states) - 1}, not {index}")
        state = states[index]
    decision = None if state is None else _decision(found, _observation(found, state), timeout)
    by_action = {}
    if isinstance(found.body, DiscreteTree):
        actions = (
            wording.setting(place, i) for place, head in enumerate(found.heads) for i in range(len(head))
        )
        rows = zip(actions, importance.action_importance(found, states), strict=True)
        by_action = {action: _ranked(found, row) for action, row in rows if row.any()}
    overall = _ranked(found, importance.overall_importance(found, states))
    shares = zip(
        definitions(found).items(), importance.feature_importance(found, states).tolist(), strict=True
    )
    features = sorted(
        (FeatureShare(*named, share) for named, share in shares if share), key=lambda f: -f.share
    )
    return Explanation(overall, by_action, decision, None if states is None else len(states), tuple(features))


def _observation(policy: Policy, state: ArrayLike | Mapping[str, float]) -> list[float]:
    if isinstance(state, Mapping):
        places = policy.match_inputs(list(map(str, state)), "the state", remedy="or give a list of numbers")
        state = np.take(list(state.values()), places)
    return list(policy.observations(state, 1).tolist())


def _ranked(policy: Policy, shares: NDArray[np.float64]) -> tuple[Share, ...]:
    order = np.argsort(-shares, kind="stable").tolist()
    return tuple(Share(policy.inputs.names[i], i, float(shares[i])) for i in order if shares[i])


def _decision(policy: Policy, obs: list[float], timeout: float) -> Decision:
    flip, cannot_flip = _flip(policy, obs, timeout)
    shares = _ranked(policy, importance.decision_importance(policy, [obs])[0])
    return Decision(
        tuple(obs), policy.act(obs), tuple(reasons(Wording(policy), obs)), shares, flip, cannot_flip
    )


def _flip(policy: Policy, obs: list[float], timeout: float) -> tuple[Flip | None, bool]:
    """A change is measured against the input's range in distilling, if known, else in its own units."""
    from dpic.workflows.robustness import robustness

    ranges = recorded(policy, "input_range", len(obs), 2)
    scale = None if ranges is None else [high - low if high > low else 1.0 for low, high in ranges.tolist()]
    (nearest,) = robustness(by_formula(policy) or policy, obs, scale=scale, timeout=timeout).results
    if nearest.nearest_input is None:
        return None, nearest.exact
    action = policy.act(nearest.nearest_input)
    pairs = enumerate(zip(obs, nearest.nearest_input, strict=True))
    changed = tuple(i for i, (old, new) in pairs if old != new and not (math.isnan(old) and math.isnan(new)))
    return Flip(nearest.nearest_input, action, changed, nearest.radius, nearest.exact), False
