"""The `[system]` table: a built-in model, a model file, the user's own equations, or a model with changes."""

from __future__ import annotations

import graphlib
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dpic.policy import expression as ex
from dpic.policy.actions import Inputs
from dpic.policy.errors import DpicError, suggestion
from dpic.policy.names import Meaning, Names
from dpic.policy.policy import Policy
from dpic.policy.rules import Table, check_keys, place, read_toml
from dpic_verify.closed_loop.equations import EquationParser, Formula
from dpic_verify.closed_loop.tape import Floats

MAX_VARIABLES = 64
MAX_BOUND = 1e50

MODELS = {path.stem: path for path in sorted((Path(__file__).parent / "models").glob("*.toml"))}

_TABLES = ("start", "define", "step", "observe", "disturbance", "noise")
_KEYS = ("ends", "actions", *_TABLES)


@dataclass(frozen=True, eq=False)
class System:
    """Expressions read the state, then the disturbances that are not noise, then the values of `formulas`.

    `start` and `bounds` are (low, high) rows, for the state and for the disturbances. `observations` has an
    entry for each of the policy's inputs. The last disturbances are noise, each added to the input that
    `noisy` names. `environment` is the Gymnasium id that has these very equations, if one does.
    """

    states: tuple[str, ...]
    start: Floats
    disturbances: tuple[str, ...]
    bounds: Floats
    formulas: list[Formula]
    observations: tuple[ex.Value, ...]
    noisy: tuple[int, ...]
    step: tuple[ex.Value, ...]
    ends: ex.Condition
    environment: str | None

    @property
    def is_empty(self) -> bool:
        return bool((self.start[0] > self.start[1]).any())

    def with_noise(self, index: int, name: str, low: float, high: float) -> System:
        return replace(
            self,
            disturbances=(*self.disturbances, f"noise on {name}"),
            bounds=np.hstack([self.bounds, [[low], [high]]]),
            noisy=(*self.noisy, index),
        )


def read_system(
    own: Table, constants: Mapping[str, Meaning], policy: Policy, folder: Path
) -> tuple[System, EquationParser]:
    """The system around a policy's inputs and actions, and the parser that knows its names."""
    table, model = _with_model(own, folder)
    states, disturbances = tuple(table["start"]), tuple(table["disturbance"])
    _check_names(table, constants)
    _check_actions(table.get("actions"), policy)

    names = Names(Inputs((*states, *disturbances), "float64"), policy.heads, policy.outputs, constants)
    parser = EquationParser(names, len(states))
    for name in _in_order(table["define"]):
        with place(f"define.{name}"):
            parser.define(name, table["define"][name])
    start = [_range(parser, "start", *entry) for entry in table["start"].items()]
    bounds = [_range(parser, "disturbance", *entry) for entry in table["disturbance"].items()]
    observations, step = _observations(parser, table, policy.inputs), _step(parser, table)
    with place("ends"):
        ends = state_condition(parser, table.get("ends", False))

    unchanged = model in MODELS and own.keys() <= {"model", "start", "noise"}
    system = System(
        states,
        np.array(start).T.copy(),
        disturbances,
        np.array(bounds).reshape(-1, 2).T.copy(),
        parser.formulas,
        tuple(observations.values()),
        (),
        step,
        ends,
        model if unchanged else None,
    )
    for name, entry in table["noise"].items():
        noise = _range(parser, "noise", name, entry)
        if name in observations:
            system = system.with_noise(list(observations).index(name), name, *noise)
    return system, parser


def state_condition(parser: EquationParser, text: Any) -> ex.Condition:
    condition = parser.condition(text)
    if others := parser.reads(condition):
        raise DpicError(f"this may read only the state, not {min(others)}; keep that in a state variable")
    return condition


def _with_model(own: Table, folder: Path) -> tuple[dict[str, Any], str | None]:
    """The user's entries laid over those of the model that they name, and that model's name."""
    check_keys(own, ("model", *_KEYS))
    model = own.get("model")
    base: Any = {}
    if model is not None:
        if not isinstance(model, str):
            raise DpicError("'model' must be a name in quotes")
        spellings = {key.lower(): name for name in MODELS for key in (name, name.partition("-")[0])}
        model = spellings.get(model.lower(), model)
        if model not in MODELS and not model.lower().endswith(".toml"):
            hint = suggestion(model, MODELS) or f"; name one of {', '.join(MODELS)}, or a .toml file"
            raise DpicError(f"there is no model {model!r}{hint}")
        base = read_toml(MODELS.get(model, folder / model))[0].get("system")
        with place(model):
            if not isinstance(base, Mapping):
                raise DpicError("it has no [system]")
            check_keys(base, _KEYS)
    table = {**base, **own}
    for key in _TABLES:
        if not all(isinstance(source.get(key, {}), Mapping) for source in (base, own)):
            raise DpicError(f"{key!r} must be a table, written [system.{key}]")
        table[key] = {**base.get(key, {}), **own.get(key, {})}
    if not table["start"]:
        raise DpicError("name a 'model', or give the state variables in [system.start]")
    if base and "observe" in own:
        table["observe"] = own["observe"]  # its order matters, so it is replaced whole
    return table, model


def _check_names(table: Table, constants: Mapping[str, Meaning]) -> None:
    if sum(len(table[key]) for key in ("start", "disturbance", "noise")) > MAX_VARIABLES:
        raise DpicError(f"a system may have {MAX_VARIABLES} state variables, disturbances and noises in all")
    owners = {"action": "the policy"} | dict.fromkeys(constants, "[constants]")
    for key in ("start", "disturbance", "define"):
        for name in table[key]:
            if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
                raise DpicError(f"{key}: {name!r} cannot be a name in an equation")
            if name in owners:
                raise DpicError(f"{key}: {name!r} is already a name of {owners[name]}")
            owners[name] = f"[system.{key}]"


def _check_actions(allowed: Any, policy: Policy) -> None:
    if allowed is None:
        return
    if not isinstance(allowed, list):
        raise DpicError("'actions' must be a list of the values that the action may have")
    if len(policy.heads) != 1:
        raise DpicError(
            f"the system takes one of the actions {allowed}, but the policy does not give one choice"
        )
    for value in policy.heads[0].values:
        if value not in allowed:
            raise DpicError(f"the system takes one of the actions {allowed}, but the policy has {value!r}")


def _in_order(definitions: Table) -> list[str]:
    """Each name after those that its definition uses."""
    uses = {
        name: [word for word in re.findall(r"""(?<![\w'"])\w+""", str(text)) if word in definitions]
        for name, text in definitions.items()
    }
    try:
        return list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        raise DpicError(f"define: {error.args[1][0]!r} is defined through itself") from None


def _range(parser: EquationParser, key: str, name: str, entry: Any) -> tuple[float, float]:
    with place(f"{key}.{name}"):
        ends = [entry, entry] if key == "start" and not isinstance(entry, list) else entry
        if not isinstance(ends, list) or len(ends) != 2:
            raise DpicError("this must be a range, written [low, high]")
        low, high = map(parser.value, ends)
        if not all(isinstance(end, ex.Number) and abs(end.value) <= MAX_BOUND for end in (low, high)):
            raise DpicError(f"a range's ends must be constants, at most {MAX_BOUND:g} in size")
        if key != "start" and low.value > high.value:
            raise DpicError("the range is empty; write its lower end first")
        return low.value, high.value


def _step(parser: EquationParser, table: Table) -> tuple[ex.Value, ...]:
    with place("step"):
        check_keys(table["step"], table["start"])
    step = []
    for name in table["start"]:
        with place(f"step.{name}"):
            if name not in table["step"]:
                raise DpicError(f'this equation is missing; write {name} = "{name}" if it stays as it is')
            step.append(parser.value(table["step"][name]))
    return tuple(step)


def _observations(parser: EquationParser, table: Table, inputs: Inputs) -> dict[str, ex.Value]:
    """The observations that the policy takes, in its order."""
    observed = {}
    for name, text in (table["observe"] or {name: name for name in table["start"]}).items():
        with place(f"observe.{name}"):
            observed[name] = parser.value(text)
            if "the action" in parser.reads(observed[name]):
                raise DpicError(
                    "an observation cannot read the action; keep the last one in a state variable"
                )
    with place("noise"):
        check_keys(table["noise"], observed)
    return {name: observed[name] for name in _matched(inputs.names, list(observed))}


def _matched(inputs: tuple[str, ...], observed: list[str]) -> list[str]:
    """The observation for each input: by name if all have one, else by position."""
    spelled = {name.lower(): name for name in observed}
    named = [name if name in observed else spelled.get(name.lower()) for name in inputs]
    if None not in named and len(set(named)) == len(named):
        return [name for name in named if name is not None]
    if len(inputs) == len(observed) and all(
        name in (None, own) for name, own in zip(named, observed, strict=True)
    ):
        return observed
    takes = ", ".join(inputs[:8]) + (f" and {len(inputs) - 8} more" if inputs[8:] else "")
    raise DpicError(f"the policy takes {takes}, but the system's observations are {', '.join(observed)}")
