"""The names that a teacher has for its inputs, paired with an environment's or a log's by `match_names`."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dpic.base.errors import DpicError
from dpic.base.matching import are_numbered, check_renaming, match_names
from dpic.base.naming import entry_names
from dpic.policy.policy import Policy
from dpic.teachers.spaces import Layout

_REMEDY = "--input-names gives its inputs the teacher's names"
_ENTRY = re.compile(r"(.+?)(?:\[(\d+)\])?", re.DOTALL)
_SPELLINGS = ("{}[{}]", "{}_{}", "{}.{}", "{}{}")
# What torch.onnx calls an input that was given no name.
_GENERATED = re.compile(r".*::.*|(input|obs|x)\.\d+")


@dataclass(frozen=True)
class Columns:
    """What an environment or a log calls the numbers in a row."""

    names: tuple[str, ...]
    source: str = "the observation"  # the environment's id, or the log's file name
    own_names: tuple[str, ...] = ()  # before --input-names, if that changed them
    is_log: bool = False  # its columns may be in any order, where an environment's are as in training

    def first(self, count: int | None) -> "Columns":
        return replace(self, names=self.names[:count], own_names=self.own_names[:count])


def column_names(layout: Layout) -> tuple[str, ...]:
    """As a tree would name them: by a Dict's keys, else `x[0]`, `x[1]` and so on."""
    if not all(part.key for part in layout.parts):
        return tuple(entry_names("x", layout.size))
    sizes = ((part.key, len(part.low)) for part in layout.parts)
    return tuple(name for key, size in sizes for name in ([key] if size == 1 else entry_names(key, size)))


def has_names(layout: Layout) -> bool:
    """Whether the keys tell the parts apart. A lone key, or keys that only count the parts, do not."""
    keys = [part.key for part in layout.parts]
    return len(keys) > 1 and not are_numbered(keys) and not any(map(_GENERATED.fullmatch, keys))


def are_offered(wanted: Sequence[str], offered: Sequence[str]) -> bool:
    return {name.casefold() for name in wanted} <= {name.casefold() for name in offered}


def matched_parts(own: Layout, given: Layout) -> list[int] | None:
    """For each of the teacher's parts, its place in a Dict or Tuple observation, if the keys settle that."""
    wanted, offered = ([part.key for part in layout.parts] for layout in (own, given))
    if not (all(wanted) and all(offered)):
        return None
    try:
        places = match_names(wanted, offered, "the observation")
    except DpicError:  # --input-names may still pair their columns
        return None
    takes_all = len(wanted) == 1 < len(offered) and own.size in (given.size, given.one_hot_size)
    return None if takes_all else places  # a lone input of the whole observation may bear one part's name


def network_places(name: str, wanted: Sequence[str], are_names: bool, columns: Columns) -> list[int] | None:
    """Where a network's inputs are among the columns; None if a side is nameless and the counts differ."""

    def match(offered: Sequence[str]) -> list[int] | None:
        spelt = _spelt_as(wanted, offered)
        if not are_names and (are_numbered(spelt) or not are_offered(spelt, offered)):
            spelt = entry_names("x", len(wanted))
        if len(spelt) != len(offered) and (are_numbered(spelt) or are_numbered(offered)):
            return None
        return match_names(spelt, offered, columns.source, taker=name, remedy=_REMEDY)

    return (
        _by_either_names(match, wanted, columns) if are_names else match(columns.own_names or columns.names)
    )


def policy_places(policy: Policy, columns: Columns) -> list[int] | None:
    """Where a policy's inputs are among the columns; None if it is nameless and the counts differ."""
    wanted = policy.inputs.names

    def match(offered: Sequence[str]) -> list[int] | None:
        if are_numbered(wanted) and len(wanted) != len(offered):
            return None
        return policy.match_inputs(offered, columns.source, remedy=_REMEDY, origin=columns.source)

    return _by_either_names(match, wanted, columns)


def _by_either_names(
    match: Callable[[Sequence[str]], list[int] | None], wanted: Sequence[str], columns: Columns
) -> list[int] | None:
    """--input-names may give the teacher's names to the columns, or other names than theirs to the tree."""
    if not columns.own_names or (are_offered(wanted, columns.names) and not are_numbered(wanted)):
        return match(columns.names)
    if are_numbered(columns.own_names):
        with suppress(DpicError):
            return match(columns.names)
        if len(wanted) == len(columns.names):
            check_renaming(wanted, columns.names, "the teacher")
    with suppress(DpicError):
        return match(columns.own_names)
    return match(columns.names)


def _spelt_as(wanted: Sequence[str], offered: Sequence[str]) -> list[str]:
    """An array's entries have no names of their own, so `pos[0]` is written as the source does: `pos_0`."""
    known = {name.casefold() for name in offered}
    spelt = []
    for name in wanted:
        entry = _ENTRY.fullmatch(name)
        forms = [name, *(form.format(entry[1], entry[2] or 0) for form in _SPELLINGS if entry)]
        spelt.append(next((form for form in forms if form.casefold() in known), name))
    return spelt
