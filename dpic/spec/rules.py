"""Rule files: TOML with `assume`, `[constants]`, `[define]`, `[system]`, rules, claims and risks."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError, excerpt, suggestion
from dpic.expressions import expression as ex
from dpic.expressions.names import Definition, Meaning, Names
from dpic.expressions.parser import Parser
from dpic.expressions.printer import Printer
from dpic.expressions.syntax import Bindings, constant
from dpic.policy.policy import Policy

MAX_FILE_BYTES = 4 << 20
MAX_RULES = 10_000
MAX_FILE_PARTS = 1_000_000
MAX_NAME = 1000

# tomllib takes time and memory that grow with the square of a dotted key's length.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|'[^'\n]*+'|"(?:[^"\\\n]|\\.)*+")[ \t]*+){32}""")

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Model:
    """The `[system]` table that a `model` entry names. `aliases` maps Gymnasium's names to the model's."""

    name: str
    system: Table
    is_built_in: bool
    aliases: Mapping[str, str]


@dataclass(frozen=True)
class RuleFile:
    """A file's tables, not yet tied to a policy. `lines` has the line of each rule, claim and risk.

    `digest` covers the file's tables and its model's. `constants` has the names of `[constants]` and of
    `[define]`, and `constant_values` the former as written.
    """

    path: str
    digest: str
    assume: tuple[str, ...]
    constants: Mapping[str, Meaning]
    constant_values: Table
    rules: tuple[Table, ...]
    system: Table | None
    model: Model | None
    claims: tuple[Table, ...]
    lines: Mapping[tuple[str, int], int]
    risks: tuple[Table, ...] = ()

    @property
    def definitions(self) -> dict[str, str]:
        """The text of each entry of `[define]`."""
        return {name: own.text for name, own in self.constants.items() if isinstance(own, Definition)}


RuleSource = storage.PathLike | Table | RuleFile


@dataclass(frozen=True)
class Rule:
    """Wherever `when` holds, `require` must. Both may read the inputs and the action."""

    name: str
    when: ex.Condition
    require: ex.Condition
    line: int | None = None

    @property
    def violation(self) -> ex.Condition:
        return ex.AllOf((self.when, ex.Not(self.require)))


@dataclass(frozen=True)
class Rules:
    """A file's rules for one policy's inputs and actions, with loops unrolled."""

    assume: ex.Condition
    rules: tuple[Rule, ...]


def read_rules(source: RuleSource, *, needs_goal: bool = True, checks_risks: bool = False) -> RuleFile:
    """Read a rule file, or take the same tables as a dictionary. A goal is a rule, a claim or a risk.

    A caller that is after the goals must say that it `checks_risks`, or a file with one is refused.
    """
    if isinstance(source, RuleFile):
        return source
    if isinstance(source, Mapping):
        file = _checked(source, "the rules", "", needs_goal)
    else:
        data, text = read_toml(source)
        file = _checked(data, os.fspath(source), text, needs_goal)
    if file.risks and needs_goal and not checks_risks:
        raise DpicError(f"{file.path} has a [[risk]], which this cannot check; keep it in a file of its own")
    return file


def read_toml(path: storage.PathLike) -> tuple[Table, str]:
    """A file's tables, and its text."""
    text = storage.decode(storage.read_bytes(path, MAX_FILE_BYTES), path)
    if _LONG_KEY.search(text):
        raise DpicError(f"{path} has a key with 32 dots or more")
    try:
        return tomllib.loads(text), text
    except (ValueError, RecursionError) as error:
        hint = "; put a condition or a name in straight quotes" if "Invalid value" in str(error) else ""
        raise DpicError(f"{path} is not valid TOML: {excerpt(error)}{hint}") from error


def _checked(data: Table, path: str, text: str, needs_goal: bool) -> RuleFile:
    with place(path):
        check_keys(data, ("assume", "constants", "define", "rule", "system", "claim", "risk"))
        assume = data.get("assume", [])
        assume = [assume] if isinstance(assume, str) else assume
        if not isinstance(assume, list) or not all(isinstance(line, str) for line in assume):
            raise DpicError("'assume' must be a list of conditions, each in quotes")
        rules, claims, risks = (_tables(data, key) for key in ("rule", "claim", "risk"))
        if needs_goal and not (rules or claims or risks):
            raise DpicError("there is no [[rule]] or [[claim]] to prove, and no [[risk]] to check")
        for key in ("constants", "define", "system"):
            if not isinstance(data.get(key, {}), Mapping):
                raise DpicError(f"{key!r} must be one table, written [{key}]")
        constants = _constants(data.get("constants", {}), data.get("define", {}))
        system = data.get("system")
        with place("system"):
            model = _model(system["model"], Path(path).parent) if system and "model" in system else None
        try:
            covered = json.dumps([data, model.system] if model else data, default=str)
        except RecursionError:
            raise DpicError("its tables are nested too deep") from None
    return RuleFile(
        path=path,
        digest=hashlib.sha256(covered.encode()).hexdigest(),
        assume=tuple(assume),
        constants=constants,
        constant_values=data.get("constants", {}),
        rules=rules,
        system=system,
        model=model,
        claims=claims,
        lines=_lines(text),
        risks=risks,
    )


def _model(name: object, folder: Path) -> Model:
    """A built-in model, whose version may be left out, or a file in the rule file's folder."""
    if not isinstance(name, str):
        raise DpicError("'model' must be a name in quotes")
    built_in = {path.stem: path for path in sorted(Path(__file__).with_name("models").glob("*.toml"))}
    spellings = {key.lower(): full for full in built_in for key in (full, full.partition("-")[0])}
    name = spellings.get(name.lower(), name)
    if name not in built_in and not name.lower().endswith(".toml"):
        hint = suggestion(name, built_in) or f"; name one of {', '.join(built_in)}, or a .toml file"
        raise DpicError(f"there is no model {name!r}{hint}")
    tables = read_toml(built_in.get(name, folder / name))[0]
    if not isinstance(tables.get("system"), Mapping):
        raise DpicError(f"{name} has no [system]")
    # A model's file may be a rule file in its own right, whose goals are checked from there.
    own = ("system", "aliases", "assume", "rule", "claim", "risk")
    if others := [key for key in tables if key not in own]:
        raise DpicError(f"{name}: only a model's [system] is read; move {excerpt(others[0])!r} to this file")
    aliases = tables.get("aliases", {})
    if not isinstance(aliases, Mapping):
        raise DpicError(f"{name}: 'aliases' must be one table, written [aliases]")
    return Model(name, tables["system"], name in built_in, aliases)


def _tables(data: Table, key: str) -> tuple[Table, ...]:
    tables = data.get(key, [])
    if not isinstance(tables, list) or not all(isinstance(table, Mapping) for table in tables):
        raise DpicError(f"start each {key} with [[{key}]], in double brackets")
    return tuple(tables)


def _constants(table: Table, definitions: Table) -> dict[str, Meaning]:
    constants, misplaced = {}, ("assume", "when", "require", "rule", "claim", "risk")
    for name, value in table.items():
        with place(f"constant {name!r}"):
            if name in misplaced:
                raise DpicError("this key does not belong under [constants]")
            constants[name] = constant(value)
    for name, text in definitions.items():
        with place(f"define.{excerpt(name)}"):
            ex.check_name(name)
            if name in misplaced:
                raise DpicError("this key does not belong under [define]")
            if name in constants:
                raise DpicError("this is already a name of [constants]")
            if not isinstance(text, str | int | float):
                raise DpicError("this must be a number, or an expression in quotes")
            constants[name] = Definition(name, str(text))
    return constants


def _lines(text: str) -> dict[tuple[str, int], int]:
    lines, seen = {}, Counter[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"\s*\[\[\s*(rule|claim|risk)\s*\]\]", line):
            lines[match[1], seen[match[1]]] = number
            seen[match[1]] += 1
    return lines


@contextmanager
def place(where: str) -> Iterator[None]:
    """Say where in the file a mistake is."""
    try:
        yield
    except DpicError as error:
        raise DpicError(f"{where}: {error}") from None


def check_keys(table: Table, known: Collection[str]) -> None:
    """An unknown key is refused, since a typo must not drop a condition."""
    for key in table:
        if key == "assume" and key not in known:
            raise DpicError("'assume' belongs at the top of the file, above the first table")
        if key not in known:
            hint = suggestion(str(key), known) or f"; the keys are {', '.join(known)}"
            raise DpicError(f"there is no key {str(key)[:60]!r}{hint}")


def bind(file: RuleFile, policy: Policy) -> Rules:
    """Parse a file's conditions in a policy's names."""
    names = Names(policy.inputs, policy.heads, policy.outputs, file.constants, policy.features)
    parser = Parser(names, MAX_FILE_PARTS)
    with place(file.path):
        assume = assumption(file.assume, parser)
    rules: dict[str, Rule] = {}
    for number, table in enumerate(file.rules):
        line, name = file.lines.get(("rule", number)), table.get("name", f"rule {number + 1}")
        with place(file.path + (f":{line}" if line else "") + f", rule {str(name)[:100]!r}"):
            for rule in _unrolled(table, name, line, parser):
                if rules.setdefault(rule.name, rule) is not rule:
                    raise DpicError(f"two rules are named {rule.name!r}")
                if len(rules) > MAX_RULES:
                    raise DpicError(f"a file may unroll to {MAX_RULES} rules")
    return Rules(assume, tuple(rules.values()))


def assumption(texts: Iterable[str], parser: Parser) -> ex.Condition:
    with place("assume"):
        assume = ex.AllOf(tuple(map(parser.condition, texts)))
        if any(isinstance(node, ex.Action) for node in ex.walk(assume)):
            raise DpicError("an assumption may read only inputs")
    return assume


def _unrolled(table: Table, name: str, line: int | None, parser: Parser) -> Iterator[Rule]:
    """The rule for each round of its loop."""
    check_keys(table, ("name", "for", "when", "require"))
    for key, text in table.items():
        if not isinstance(text, str):
            raise DpicError(f"{key!r} must be text in quotes")
    if "require" not in table:
        raise DpicError("it has no 'require'")
    with place("for"):
        rounds = parser.loop(table["for"]) if "for" in table else [{}]
        if not rounds:
            raise DpicError("the loop is empty, so nothing would be proved")
    for bindings in rounds:
        with place("when"):
            when = parser.condition(table.get("when", "True"), bindings)
        with place("require"):
            require = parser.condition(table["require"], bindings)
        yield Rule(_filled(name, bindings, parser.names), when, require, line)


def _filled(name: str, bindings: Bindings, names: Names) -> str:
    """A looped rule's name: each `{variable}` is replaced, and a variable that it lacks is appended."""
    for variable, meaning in bindings.items():
        text = meaning if isinstance(meaning, str) else Printer(names).value(meaning)
        marker = f"{{{variable}}}"
        name = name.replace(marker, text) if marker in name else f"{name} ({variable} = {text})"
        if len(name) > MAX_NAME:
            raise DpicError(f"a looped rule's name may have at most {MAX_NAME} characters")
    return name
