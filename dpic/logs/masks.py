"""Action masks among a log's inputs. They become a shield, so a doubtful one is refused."""

import re
from dataclasses import replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.signature import Head, head_columns
from dpic.logs.columns import MASK, listed
from dpic.logs.log import Log


def with_masks(log: Log) -> Log:
    """The log with its `masks` found and checked, if it has discrete actions and inputs named as masks."""
    tails = {i: match["tail"] for i, name in enumerate(log.input_names) if (match := MASK.fullmatch(name))}
    if not tails or not log.heads:
        return log
    log = _with_unseen_actions(log, list(tails.values()))
    masks, labels = slice(min(tails), max(tails) + 1), [label for head in log.heads for label in head.labels]
    if not masks.stop - masks.start == len(tails) == len(labels) or not _in_order(list(tails.values()), log):
        raise DpicError(
            f"the log has the masks {listed([log.input_names[i] for i in tails])}, but needs one for each "
            f"action, side by side in the order {listed(labels)}; for text, write action_mask_{labels[0]}"
        )
    _check_sense(log, log.obs[:, masks] > 0)
    return replace(log, masks=masks)


def _numbers(tail: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d{1,9}", tail)))


def _with_unseen_actions(log: Log, tails: list[str]) -> Log:
    """The log with every action that the masks number, and not only those that were taken."""
    (head, *others), every = log.heads, sorted({number for tail in tails for number in _numbers(tail)})
    if log.actions is None or others or not set(head.values) < set(every):
        return log
    actions = np.searchsorted(every, head.values)[log.actions]
    return replace(log, heads=(Head(head.name, tuple(every)),), actions=actions)


def _in_order(tails: list[str], log: Log) -> bool:
    """Whether the masks' names end in the actions' labels or, for actions that are numbers, rise."""
    if [tail.lower() for tail in tails] == [label.lower() for head in log.heads for label in head.labels]:
        return True
    numbers = list(map(_numbers, tails))
    has_text = any(isinstance(value, str) for head in log.heads for value in head.values)
    return all(numbers) and numbers == sorted(set(numbers)) and not has_text


def _check_sense(log: Log, allowed: np.ndarray) -> None:
    """Refuse masks that mark the forbidden actions, as those of Unity's Python API do."""
    for place, columns in enumerate(head_columns(map(len, log.heads))):
        own = allowed[:, columns]
        if log.actions is not None and not log.logged:
            own = np.take_along_axis(own, log.actions[:, [place]], axis=1)
        if own.any(axis=1).mean() < 0.5:
            raise DpicError(
                "in most rows the masks forbid the action taken, or every action; "
                "a mask must be 1 where its action is allowed"
            )
