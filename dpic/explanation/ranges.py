"""The values that a policy's inputs usually have."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dpic.policy.policy import Policy

_HUGE = 1e30  # a threshold beyond this only sets missing values apart
_MOST_STEPS = 1000  # on a slider that shows all of a whole number's values


def recorded(policy: Policy, key: str, *shape: int) -> NDArray[np.float64] | None:
    """Finite numbers from the provenance, which a file may fill with anything."""
    try:
        values = np.array(policy.provenance[key], dtype=np.float64)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return values if values.shape == shape and np.isfinite(values).all() else None


def input_ranges(policy: Policy) -> NDArray[np.float64]:
    """A low and a high for each input: those met in distilling, widened to hold the input's thresholds."""
    term = np.concatenate([tree.term for tree in policy.trees])
    threshold = np.concatenate([tree.threshold for tree in policy.trees])
    tested = (term >= 0) & (np.abs(threshold) < _HUGE)
    met = recorded(policy, "input_range", len(policy.inputs), 2)
    low, high = np.full((2, len(policy.inputs)), np.nan) if met is None else np.sort(met).T.copy()
    np.fmin.at(low, term[tested], threshold[tested])
    np.fmax.at(high, term[tested], threshold[tested])
    low, high = np.nan_to_num(low), np.nan_to_num(high)
    margin = np.where(high > low, (high - low) * (0.25 if met is None else 0.02), np.maximum(np.abs(low), 1))
    ranges = np.column_stack([low - margin, high + margin])
    for index, whole in enumerate(policy.inputs.whole):
        if whole and (whole.is_category or whole.high - whole.low <= _MOST_STEPS):
            ranges[index] = whole.low, whole.high
        elif whole:
            ranges[index] = np.rint(ranges[index]).clip(float(whole.low), float(whole.high))
    return ranges


def typical_state(policy: Policy) -> NDArray[np.float64]:
    met = recorded(policy, "input_typical", len(policy.inputs))
    return input_ranges(policy).mean(axis=1) if met is None else met
