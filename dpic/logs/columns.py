"""Which of a table's columns are inputs, and which say what the policy made of them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

from dpic.base.errors import DpicError, suggestion
from dpic.base.signature import Head
from dpic.files.tensors import natural_key
from dpic.logs.options import LogOptions

_TAIL = r"(?:[ _.:-]|(?=[\[(\d]))(?P<tail>.+)"
MASK = re.compile(rf"action[ _]?masks?{_TAIL}", re.I)
_Q = re.compile(rf"(?:q[ _-]?val(?:ue)?s?|(?:action[ _]?)?logits?|qs?){_TAIL}", re.I)
_PROBABILITY = re.compile(rf"(?:action[ _]?)?prob(?:ability|abilities|a|s)?{_TAIL}", re.I)
_ACTION = re.compile(r"(?:chosen[ _]?|best[ _]?)?(?:action|act)s?(?:[ _]?(?:id|index|idx|taken))?", re.I)
_ACTION_PART = re.compile(
    rf"(?!action[ _]?mask)(?:(?:discrete|continuous)[ _]?)?(?:action|act)s?(?:{_TAIL})?", re.I
)
_WEIGHT = re.compile(r"sample[ _]?weights?", re.I)
_SUMMARY = "(?:max|min|mean|avg|best|chosen|taken|selected|target)"
# What is known only once the action is chosen, and what only counts rows. A unit may follow in brackets.
BOOKKEEPING = re.compile(
    r"(?:|unnamed: \d+|__index_level_\d+__|index|id|t|time(?:[ _]?(?:stamp|s|ms))?|date(?:time)?|seed"
    r"|notes?|remarks?|comments?|infos?(?:\..*)?|next[ _.]?(?:obs|observation|state|action).*"
    r"|(?:episode|ep|env|agent|step|time[ _]?step|frame|tick)"
    r"(?:[ _]?(?:id|index|idx|no|num|number|count|start))?"
    r"|(?:(?:episode|total|cumulative|step)[ _]?)?(?:rewards?|returns?)|advantages?|value[ _]?estimate"
    r"|(?:is[ _]?)?(?:dones?|terminated|truncated|terminals?)|(?:action[ _]?)?(?:log[ _]?p(?:robs?)?|prob)"
    rf"|q[ _]?value|{_SUMMARY}[ _]?(?:q|prob)|(?:q|prob)(?:[ _]?value)?[ _]?{_SUMMARY})(?: ?\(\D*\))?",
    re.I,
)


@dataclass(frozen=True)
class Roles:
    """Indices of columns. Of `q` and `probabilities`, at most one has any."""

    inputs: list[int]
    q: list[int]
    probabilities: list[int]
    actions: list[int]
    weight: list[int]

    def described(self, names: Sequence[str]) -> str:
        used = {index for role in fields(self) for index in getattr(self, role.name)}
        parts = {
            "inputs": self.inputs,
            "Q-values or logits": self.q,
            "probabilities": self.probabilities,
            "actions": self.actions,
            "weights": self.weight,
            "not used": [index for index, name in enumerate(names) if name and index not in used],
        }
        return "; ".join(f"{role}: {listed([names[i] for i in own])}" for role, own in parts.items() if own)


def listed(names: Sequence[str]) -> str:
    shown = names if len(names) <= 10 else [*names[:4], f"{len(names) - 6} more", *names[-2:]]
    return ", ".join(name if name.isprintable() and len(name) < 80 else repr(name[:40]) for name in shown)


def matching(patterns: Sequence[str], names: Sequence[str], what: str = "column") -> list[int]:
    """The names that patterns pick, in the patterns' order. `obs` also picks `obs[0]`, `obs[1]` and so on."""
    picked: list[int] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        wanted = re.compile(".*".join(map(re.escape, pattern.split("*"))) + r"(\[\d+\])?", re.I)
        exact = [index for index, name in enumerate(names) if name == pattern]
        found = exact or [index for index, name in enumerate(names) if wanted.fullmatch(name)]
        if not found:
            hint = suggestion(pattern, names) or f"; there are {listed(names)}"
            raise DpicError(f"the log has no {what} {pattern!r}{hint}")
        picked += _in_numerical_order(found, names)
    return list(dict.fromkeys(picked))


def assign(names: Sequence[str], options: LogOptions) -> Roles:
    """The roles that the options give, and for the other columns those that their names suggest."""
    inputs = matching(options.input_columns, names)
    q, probabilities = matching(options.q_columns, names), matching(options.probability_columns, names)
    actions, ignored = matching(options.action_columns, names), matching(options.ignore_columns, names)
    if q and probabilities:
        raise DpicError("give --q-columns or --probability-columns, not both")
    labels = {*q, *probabilities, *actions, *ignored}
    free = dict.fromkeys(sorted(set(range(len(names))) - labels - set(inputs)))

    def take(pattern: re.Pattern[str], least: int = 1) -> list[int]:
        found = [index for index in free if pattern.fullmatch(names[index])]
        if len(found) < least or all(_is_coordinate(names[index]) for index in found):
            return []
        for index in found:
            del free[index]
        return found

    take(BOOKKEEPING)
    named_q, named_probabilities = take(_Q, least=2), take(_PROBABILITY, least=2)
    if not (q or probabilities or actions):
        q, probabilities = (named_q, []) if named_q else ([], named_probabilities)
    action, parts = take(_ACTION), take(_ACTION_PART)
    actions = actions or action[:1] or _in_numerical_order(parts, names)
    weight = take(_WEIGHT)[:1]
    if inputs:
        inputs = [index for index in inputs if index not in labels]
    else:
        inputs = _in_numerical_order(_without_next_state(list(free), names), names)
    for name, count in Counter(names[index] for index in (*q, *probabilities, *actions)).items():
        if count > 1:
            raise DpicError(f"the log has {count} columns named {name[:40]!r}")
    return Roles(inputs, q, probabilities, actions, weight)


def _without_next_state(columns: list[int], names: Sequence[str]) -> list[int]:
    """The columns, less `next_speed` and the like if every input has one. Those reveal the action."""
    stems = {index: re.sub(r"^next[ _.]?|[ _.]?next$", "", names[index].lower()) for index in columns}
    now = [index for index in columns if stems[index] == names[index].lower()]
    later = {stems[index] for index in set(columns).difference(now)}
    return now if later == {stems[index] for index in now if not MASK.fullmatch(names[index])} else columns


def _in_numerical_order(columns: list[int], names: Sequence[str]) -> list[int]:
    """Columns that were sorted as text, `obs_1`, `obs_10`, `obs_2`, go back in the order of their numbers."""
    families: dict[tuple[str, ...], list[int]] = {}
    for index in columns:
        families.setdefault(tuple(re.split(r"\d+", names[index])), []).append(index)
    moved: dict[int, int] = {}
    for family in families.values():
        if family == sorted(family, key=names.__getitem__):
            ordered = sorted(family, key=lambda index: natural_key(names[index]))
            moved |= dict(zip(family, ordered, strict=True))
    return [moved.get(index, index) for index in columns]


def _is_coordinate(name: str) -> bool:
    """Whether a name such as `q_x` is part of a quaternion, and not the value of an action called x."""
    return bool(re.fullmatch(r"q\W?_?[wxyz]\W?", name, re.I))


def scored_heads(names: Sequence[str], columns: Sequence[int]) -> tuple[tuple[Head, ...], list[int]]:
    """The heads that score columns name, and the columns in the heads' order.

    `q_left` labels an action, `q_2` and `q[2]` give its value, and `q_steer[2]` also its head.
    """
    groups: dict[str, list[tuple[str, int]]] = {}
    for column in columns:
        match = _Q.fullmatch(names[column]) or _PROBABILITY.fullmatch(names[column])
        tail = match["tail"] if match else names[column]
        entry = re.fullmatch(r"(.*)[\[(](.+)[\])]", tail)
        head, label = entry.groups() if entry else ("", tail)
        groups.setdefault(head, []).append((label, column))
    heads, order = [], []
    for name, entries in groups.items():
        title = name if name and len(groups) > 1 else "action"
        if all(re.fullmatch(r"-?\d{1,9}", label) for label, _ in entries):
            entries.sort(key=lambda entry: int(entry[0]))
            heads.append(Head(title, tuple(int(label) for label, _ in entries)))
        else:
            heads.append(Head(title, tuple(range(len(entries))), tuple(label for label, _ in entries)))
        order += [column for _, column in entries]
    return tuple(heads), order
