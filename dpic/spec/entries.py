"""A `[system]` table as text: the file's entries laid over its model's, and which of them are read."""

from __future__ import annotations

import graphlib
import json
import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from dpic.base.errors import DpicError, suggestion
from dpic.base.matching import listed
from dpic.spec.rules import RuleFile, Table, check_keys, place

MAX_VARIABLES = 64

_TABLES = ("start", "define", "step", "flow", "observe", "outputs", "disturbance", "noise")
_KEYS = ("ends", "fails", "actions", "period", "reward", *_TABLES)
_MISPLACED = (
    "ends",
    "fails",
    "actions",
    "period",
    "reward",
    "model",
    "within",
    "from",
    "always",
    "eventually",
)
_NAME_OR_NOT = re.compile(r"""'[^']*'|"[^"]*"|#.*|\b([^\W\d]\w*)""")  # only a name is captured


@dataclass(frozen=True)
class Entries:
    """`table` has the file's `own` entries over the `base` of its model. Each has every key of `_TABLES`."""

    file: RuleFile
    own: Table
    base: Table
    table: Table

    @classmethod
    def of(cls, file: RuleFile) -> Entries:
        own = _filled(file.system or {}, ("model", *_KEYS))
        with place(file.model.name if file.model else ""):
            base = _filled(file.model.system if file.model else {}, _KEYS)
        table = base | own | {key: base[key] | own[key] for key in _TABLES}
        if not table["start"]:
            raise DpicError("name a 'model', or give the state variables in [system.start]")
        # The order of observations matters, so a model's are replaced whole.
        table["observe"] = own["observe"] or base["observe"] or {name: name for name in table["start"]}
        for key, other in (
            ("step", "flow"),
            ("flow", "step"),
        ):  # an equation replaces the model's of either kind
            table[key] = {
                name: text for name, text in table[key].items() if name in own[key] or name not in own[other]
            }
        entries = cls(file, own, base, table)
        entries._check_names()
        return entries

    def _check_names(self) -> None:
        if sum(len(self.table[key]) for key in ("start", "disturbance", "noise")) > MAX_VARIABLES:
            raise DpicError(
                f"a system may have {MAX_VARIABLES} state variables, disturbances and noises in all"
            )
        owners = {"action": "the policy"} | dict.fromkeys(self.file.constants, "[constants]")
        owners |= dict.fromkeys(self.file.definitions, "[define]")
        if list(self.table["outputs"]) == ["action"]:
            del owners["action"]
        for key in ("start", "disturbance", "outputs", "define"):
            for name in self.table[key]:
                if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
                    raise DpicError(f"{key}: {name!r} cannot be a name in an equation")
                if name in owners:
                    remedy = f"; to change the model's, write {key}.{name} under [system]"
                    is_change = name in self.base[key] and name in self.file.constants
                    raise DpicError(
                        f"{key}: {name!r} is already a name of {owners[name]}{remedy * is_change}"
                    )
                owners[name] = f"[system.{key}]"

    def definitions_in_order(self) -> list[str]:
        """Each name after those that its definition uses."""
        definitions = self.table["define"] | self.file.definitions
        uses = {
            name: [used for used in _names(text) if used in definitions] for name, text in definitions.items()
        }
        try:
            order = graphlib.TopologicalSorter(uses).static_order()
            return [name for name in order if name in self.table["define"]]
        except graphlib.CycleError as error:
            raise DpicError(f"define: {error.args[1][0]!r} is defined through itself") from None

    def check_all_read(self, observed: Iterable[str]) -> None:
        """Refuse an entry that would have no effect, given the observations that the policy takes.

        A system of the user's own may have spare definitions, state variables and observations. Over a model
        they are refused, since they were meant to change it.
        """
        table, own, file = self.table, self.own, self.file
        taken = {name: table["observe"][name] for name in observed}
        for key, names in (("noise", table["noise"]), ("observe", own["observe"] if file.model else ())):
            for name in names:
                if name not in taken:
                    hint = self.hint(name, taken, "the observations that it takes are")
                    raise DpicError(f"{key}.{name}: the policy does not take this observation{hint}")

        rules = [[rule.get(key) for key in ("for", "when", "require")] for rule in file.rules]
        texts = [rules, list(file.assume), [risk.get("fails") for risk in file.risks]]
        in_rules = _closure(texts, file.definitions)
        ranges = [list(table[key].values()) for key in ("start", "disturbance", "noise")]
        claims = [[claim.get("always"), claim.get("eventually")] for claim in file.claims]
        read = self._reached(
            [self._dynamics(taken.values()), ranges, claims, table.get("reward"), table.get("period")]
        )
        spare = {
            "define": table["define"],
            "constants": file.constants,
            "observe": table["observe"].keys() - taken,
        }
        for key, names in spare.items():  # TOML puts a key into the table above it
            for name in names:
                meant = get_close_matches(str(name).lower(), _MISPLACED, 1, 0.8)
                if meant and _spelling(name) not in read | in_rules:
                    raise DpicError(
                        f"{key}.{name}: nothing reads this; if it is meant as {meant[0]!r}, "
                        "move it up to just below its own table's heading"
                    )
        added = {"disturbance": table["disturbance"]}
        if file.model:
            constants = [name for name in file.constants if _spelling(name) not in in_rules]
            added |= {"start": own["start"], "define": own["define"], "constants": constants}
        for key, names in added.items():
            for name in names:
                if _spelling(name) not in read:
                    known = [
                        used for used in self.base["start" if key == "start" else "define"] if used in read
                    ]
                    hint = "" if key == "disturbance" else self.hint(name, known, "the model has")
                    raise DpicError(f"{key}.{name}: nothing reads this{hint}{_REMEDIES.get(key, '')}")

    def hint(self, name: str, known: Iterable[str], lead: str) -> str:
        """The tail of a message: which known name was meant, by Gymnasium's name for it or by spelling."""
        known, aliases = list(known), self.file.model.aliases if self.file.model else {}
        if (meant := aliases.get(str(name).lower())) in known:
            return f"; did you mean {meant!r}?"
        return suggestion(str(name), known) or (f"; {lead} {listed(known)}" if known else "")

    def changes(self) -> tuple[str, ...]:
        """The constants and equations by which the system differs from its model, each as `key = value`."""
        if not self.file.model:
            return ()
        own, base = self.own, self.base
        read = self._reached(self._dynamics(self.table["observe"].values()))
        changed = {
            key: own[key]
            for key in ("ends", "fails", "actions", "period")
            if own.get(key, None) not in (None, base.get(key))
        }
        is_reordered = list(own["observe"]) != list(base["observe"])
        for key in ("define", "step", "flow", "observe", "outputs"):
            for name, value in own[key].items():
                counts = key != "define" or name in base[key] or _spelling(name) in read
                if counts and (value != base[key].get(name) or (key == "observe" and is_reordered)):
                    changed[f"{key}.{name}"] = value
        for name, value in self.file.constant_values.items():
            if _spelling(name) in read:
                changed[f"constants.{name}"] = value
        changed |= {f"define.{name}": text for name, text in self.file.definitions.items() if name in read}
        return tuple(f"{key} = {json.dumps(value, default=str)}" for key, value in changed.items())

    def _dynamics(self, observations: Iterable[Any]) -> list[Any]:
        """The texts that say how an episode goes. A variable added to a model counts only once it is read."""
        states = list(self.base["start"] or self.table["start"])
        return [states, list(observations), self.table.get("ends"), self.table.get("fails")]

    def _reached(self, texts: Any) -> set[str]:
        """The names that some texts read, directly or through definitions and equations."""
        table = self.table
        behind = {
            _spelling(name): text for key in ("define", "step", "flow") for name, text in table[key].items()
        }
        if not any("x" in table[key] for key in ("start", "disturbance", "define")):
            behind["x"] = [*table["start"], *table["disturbance"]]  # the variables by position
        return _closure(texts, behind | self.file.definitions)


_REMEDIES = {
    "constants": " (a model is changed by define.NAME under [system])",
    "disturbance": " (add it to an equation under step, flow or define)",
}


def _filled(system: Table, keys: tuple[str, ...]) -> dict[str, Any]:
    check_keys(system, keys)
    for key in _TABLES:
        if not isinstance(system.get(key, {}), Mapping):
            raise DpicError(f"{key!r} must be a table, written [system.{key}]")
    return {**system, **{key: dict(system.get(key, {})) for key in _TABLES}}


def _closure(texts: Any, behind: Mapping[str, Any]) -> set[str]:
    """The names in some texts, and those in the texts `behind` each name that is met."""
    read, pending = set[str](), _names(texts)
    while pending:
        if (name := pending.pop()) not in read:
            read.add(name)
            pending += _names(behind.get(name))
    return read


def _names(text: object) -> list[str]:
    """The names in an expression's text, or in nested lists of texts."""
    if isinstance(text, list):
        return [name for part in text for name in _names(part)]
    return list(filter(None, _NAME_OR_NOT.findall(_spelling(text)))) if isinstance(text, str) else []


def _spelling(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name))  # as Python's parser reads a name
