"""Outputs that hold the means of continuous actions and their log deviations, as RLlib's exports do.

The actions come in groups, one for each Box of the action space. A group's means are followed by its
log deviations.
"""

import numpy as np

from dpic.base.errors import DpicError

_LEAST_CORRELATION = 0.5


class UnknownGroups(DpicError):
    """It is open which of a teacher's `width` outputs are actions."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__(
            f"{name} has {width} outputs, and half may be log deviations, as in RLlib's export; give the "
            f"size of each continuous action, as in --teacher-heads {width // 2}, "
            f"or {width} if all are actions"
        )
        self.width = width


def mean_columns(groups: tuple[int, ...]) -> np.ndarray:
    starts = np.cumsum([0, *groups[:-1]])
    return np.asarray(np.arange(sum(groups)) + np.repeat(starts, groups))


def groups_shown(outputs: np.ndarray, actions: np.ndarray) -> tuple[int, ...] | None:
    """The groups whose means follow the logged actions, if there are such."""
    count = actions.shape[1]
    if outputs.shape[1] != 2 * count:
        return None
    with np.errstate(all="ignore"):  # a column may be constant
        likeness = np.nan_to_num(np.corrcoef(actions.T, outputs.T)[:count, count:])
    groups = [1]
    for action in range(1, count):
        joined, apart = likeness[action, [2 * action - groups[-1], 2 * action]]
        if max(joined, apart) < _LEAST_CORRELATION:
            return None
        groups[-1:] = [groups[-1] + 1] if joined >= apart else [groups[-1], 1]
    return tuple(groups)
