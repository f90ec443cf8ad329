"""Pairing a policy's heads or outputs with an environment's."""

from collections.abc import Sequence

from dpic.base.errors import DpicError
from dpic.base.matching import listed
from dpic.base.signature import Head


def match_actions(given: Sequence[str], taken: Sequence[str], source: str) -> list[int]:
    """For each head or output that `source` takes, its place among as many that a policy gives.

    They are paired by name if all names are shared. Else by position, and no shared name may have moved.
    """
    if sorted(given) == sorted(taken):
        return list(map(given.index, taken))
    own, other = [name.casefold() for name in given], [name.casefold() for name in taken]
    if sorted(own) == sorted(set(other)):
        return list(map(own.index, other))
    for name, folded, facing in zip(given, own, other, strict=True):
        if folded != facing and folded in other:
            raise DpicError(
                f"the policy gives {listed(given)}, but {source} takes {listed(taken)}, "
                f"with {name!r} in another place"
            )
    return list(range(len(given)))


def check_labels(head: Head, known: Head, source: str) -> None:
    """Refuse a label that `source` gives to another value. A value that is its own label says nothing."""
    labels = dict(zip(known.values, known.labels, strict=True))
    meanings = {label.casefold(): value for value, label in labels.items() if label != str(value)}
    for value, label in zip(head.values, head.labels, strict=True):
        meant = meanings.get(label.casefold(), value)
        if meant != value and label not in (str(value), labels.get(value)):
            raise DpicError(f"the policy's action {label!r} is {value}, but in {source} it is {meant}")
