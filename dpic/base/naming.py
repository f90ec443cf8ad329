"""Giving inputs and actions the names that a user or an environment has for them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpic.base.errors import DpicError
from dpic.base.signature import Head, Output, head_columns

ActionNames = Sequence[str] | Mapping[str, Sequence[str]]
"""Labels, head after head; or the names of the heads or outputs; or each head's name with its labels."""


def entry_names(name: str, count: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(count)]


def expanded(names: Sequence[str], count: int) -> tuple[str, ...]:
    """`count` input names. Where fewer are given, `radar[64]` stands for `radar[0]` to `radar[63]`."""
    found = _listed(names, "input")
    if len(found) < count:
        found = []
        for name in names:
            array = re.fullmatch(r"(.+)\[(\d{1,6})\]", name)
            found += entry_names(array[1], int(array[2])) if array else [name]
    _check_count(found, count, "input")
    return tuple(found)


def named_heads(heads: Sequence[Head], names: ActionNames) -> tuple[Head, ...]:
    if not isinstance(names, Mapping):
        given, columns = _listed(names, "action"), head_columns(map(len, heads))
        if len(given) == len(heads) > 1:
            return tuple(replace(head, name=name) for head, name in zip(heads, given, strict=True))
        _check_count(given, columns[-1].stop, "action")
        names = {head.name: given[own] for head, own in zip(heads, columns, strict=True)}
    _check_count(list(names), len(heads), "head")
    return tuple(
        replace(head, name=name, labels=tuple(map(str, labels)) or head.labels)
        for head, (name, labels) in zip(heads, names.items(), strict=True)
    )


def named_outputs(outputs: Sequence[Output], names: ActionNames) -> tuple[Output, ...]:
    _check_count(_listed(names, "action"), len(outputs), "action")
    return tuple(replace(output, name=name) for output, name in zip(outputs, names, strict=True))


def _listed(names: ActionNames, what: str) -> list[str]:
    if isinstance(names, str):
        raise DpicError(f"{what} names must be a list, not one string")
    return list(names)


def _check_count(names: Sequence[str], count: int, what: str) -> None:
    if len(names) != count:
        raise DpicError(f"the policy has {count} {what}s, but {len(names)} {what} names were given")
