"""The one rule that pairs a policy's inputs with what an environment, system, log or other policy offers."""

import re
from collections.abc import Sequence

from dpic.base.errors import DpicError

RENAME = "--input-names gives the policy's inputs those names"

# What libraries and loggers call a column that nobody has named: x[0], obs_0, f0, Column_0, or just 0.
_NUMBERED = re.compile(
    r"(|x|f|s|o|obs|observations?|states?|inputs?|features?|columns?|col)[ _.\[]?([0-9]{1,9})\]?", re.I
)
_MOST_LISTED = 12


def match_names(
    wanted: Sequence[str],
    offered: Sequence[str],
    source: str,
    *,
    taker: str = "the policy",
    remedy: str = RENAME,
    learnt_as: Sequence[str] | None = None,
) -> list[int]:
    """For each name that `taker` wants, its place among those that `source` offers.

    1. If every name is offered, letter case aside: by name, and further ones are left.
    2. If the names that the inputs had where they were learnt, `learnt_as`, are offered: by those.
    3. If one side has only numbered names, such as `x[0]` or `obs_0`: by position, if the counts agree and no
       name that both sides have would move.

    Anything else is an error, which shows both lists and ends with `remedy`.
    """
    if list(offered) == list(wanted):
        return list(range(len(wanted)))
    is_nameless = all(name == f"x[{place}]" for place, name in enumerate(offered))
    for names in filter(None, (wanted, learnt_as)) if len(offered) == len(wanted) or not is_nameless else ():
        if (places := _by_name(names, offered, source)) is not None:
            return places
    # Inputs that were only numbered by a user still have the names that they were learnt under.
    own = learnt_as if learnt_as and are_numbered(wanted) else wanted
    if (places := _by_position(own, offered)) is not None:
        return places
    lists = f"{taker} takes {listed(wanted)}, but {source} has {listed(offered)}"
    if len(wanted) != len(offered):
        lists += f" ({len(offered)} for {len(wanted)} inputs)"
    can_rename = len(wanted) <= len(offered) and not is_nameless
    raise DpicError(f"{lists}; {remedy}" if can_rename else lists)


def check_renaming(own: Sequence[str], given: Sequence[str], source: str) -> None:
    """Refuse new names that move one of the source's own, since matching by name would then cross them."""
    if are_numbered(own):
        return
    places = {name.casefold(): place for place, name in enumerate(own)}
    for place, name in enumerate(given):
        if own[place].casefold() != name.casefold() and name.casefold() in places:
            raise DpicError(
                f"--input-names puts {name!r} in another place than {source} does, which has {listed(own)}; "
                "it renames inputs in their order, and does not move them"
            )


def are_numbered(names: Sequence[str]) -> bool:
    """Whether names only count their columns, and so say nothing of what is in them."""
    return _counted_order(names) is not None


def listed(names: Sequence[str]) -> str:
    """Names for a one-line message."""
    shown = names if len(names) <= _MOST_LISTED else [*names[: _MOST_LISTED - 2], "...", names[-1]]
    return ", ".join(name[:60] for name in shown)


def _by_name(wanted: Sequence[str], offered: Sequence[str], source: str) -> list[int] | None:
    candidates: dict[str, list[int]] = {}
    for place, name in enumerate(offered):
        candidates.setdefault(name.casefold(), []).append(place)
    if not all(name.casefold() in candidates for name in wanted):
        return None
    places = []
    for name in wanted:
        near = candidates[name.casefold()]
        found = [place for place in near if offered[place] == name] or near
        if len(found) > 1:
            raise DpicError(f"{source} has {len(found)} columns named {name!r}, so they cannot be told apart")
        places.append(found[0])
    return places if len(set(places)) == len(places) else None


def _by_position(wanted: Sequence[str], offered: Sequence[str]) -> list[int] | None:
    """A common ending, such as the inputs of an action mask, does not count as having names."""
    if len(wanted) != len(offered):
        return None
    for count in (len(wanted), _before_common_ending(wanted, offered)):
        own, other = _counted_order(wanted[:count]), _counted_order(offered[:count])
        if own is not None or other is not None:
            pairs = dict(zip(own or range(count), other or range(count), strict=True))
            places = [pairs.get(place, place) for place in range(len(wanted))]
            facing = {
                offered[at].casefold(): name.casefold() for name, at in zip(wanted, places, strict=True)
            }
            moves = any(facing.get(name, name) != name for name in map(str.casefold, wanted))
            return None if moves else places
    return None


def _before_common_ending(wanted: Sequence[str], offered: Sequence[str]) -> int:
    count = len(wanted)
    while count and wanted[count - 1].casefold() == offered[count - 1].casefold():
        count -= 1
    return count


def _counted_order(names: Sequence[str]) -> list[int] | None:
    """If the names are one word with the numbers from 0 or from 1: their places, in the numbers' order."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(matches) != len(names) or len({match[1].casefold() for match in matches}) != 1:
        return None
    places = {int(match[2]): place for place, match in enumerate(matches)}
    first = 0 if 0 in places else 1
    numbers = range(first, first + len(names))
    return [places[number] for number in numbers] if places.keys() == set(numbers) else None
