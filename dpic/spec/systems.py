"""The `[system]` table as expressions, paired with a policy's inputs and actions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.action_matching import match_actions
from dpic.base.errors import DpicError
from dpic.base.matching import listed
from dpic.base.signature import Inputs, Output
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.operators import Term
from dpic.policy.policy import Policy
from dpic.spec.entries import Entries
from dpic.spec.equations import EquationParser
from dpic.spec.rules import RuleFile, place

MAX_BOUND = 1e50


@dataclass(frozen=True, eq=False)
class System:
    """A plant. Its expressions read the state, the named disturbances, then `definitions`.

    `flow` has the derivative of some state variables, by their places, which follow it for `period` seconds
    while the action and the other variables are held. Those others then take their `step`, which reads the
    old state. The `step` of a variable that flows is the variable itself. `reward` reads the new state.

    `start` and `bounds` are (low, high) rows, for the state and for the disturbances. The last disturbances
    are noise, each added to the input that `noisy` names. `observations` has an entry for each of the
    policy's inputs. `texts` has `ends` and `fails` as written. `changes` are the entries that differ from
    the file's model, and `environment` is the Gymnasium id that has these very equations, if one does.
    """

    states: tuple[str, ...]
    start: NDArray[np.float64]
    disturbances: tuple[str, ...]
    bounds: NDArray[np.float64]
    definitions: list[Term]
    observations: tuple[Term, ...]
    noisy: tuple[int, ...]
    step: tuple[Term, ...]
    flow: Mapping[int, Term]
    period: float | None
    reward: Term | None
    ends: ex.Condition
    fails: ex.Condition
    texts: Mapping[str, str]
    reads_action: bool
    changes: tuple[str, ...]
    environment: str | None
    observed: tuple[str, ...]  # the observations' names
    outputs: tuple[tuple[float, float], ...]  # the continuous actions' ranges, in the file's order
    defined: Mapping[int, str]  # the names of definitions, by their places among the inputs
    previous: frozenset[int]  # the places of those that `reward` takes from the old state

    @property
    def is_empty(self) -> bool:
        return bool((self.start[0] > self.start[1]).any())


def read_system(file: RuleFile, policy: Policy) -> tuple[System, EquationParser]:
    """A file's system around a policy, and the parser that knows the system's names."""
    entries = Entries.of(file)
    table, built_in = entries.table, file.model.name if file.model and file.model.is_built_in else None
    states, disturbances = tuple(table["start"]), tuple(table["disturbance"])
    if table["outputs"] and "actions" in table:
        raise DpicError("a system has either 'actions' or 'outputs', and this one has both")
    _check_actions(table.get("actions"), policy)

    outputs, places = _paired_outputs(list(table["outputs"]), policy)
    names = Names(Inputs((*states, *disturbances), "float64"), policy.heads, outputs, file.constants)
    parser = EquationParser(names, len(states))
    ranges = [_range(parser, "outputs", *entry) for entry in table["outputs"].items()]
    _clip_outputs(parser, ranges, outputs, places)
    for name in entries.definitions_in_order():
        with place(f"define.{name}"):
            _check_action_name(parser, name, parser.define(name, table["define"][name]))
    start, bounds, noise = (
        [_range(parser, key, *entry) for entry in table[key].items()]
        for key in ("start", "disturbance", "noise")
    )
    (step, flow), observed = _equations(parser, entries), _observations(parser, entries, policy, built_in)
    conditions = {}
    for key in ("ends", "fails"):
        with place(key):
            conditions[key] = parser.state_condition(table.get(key, False))
    entries.check_all_read(observed)
    with place("reward"):
        reward = parser.reward(table["reward"]) if "reward" in table else None
    changes, actions_read = entries.changes(), parser.actions_read(*step, *flow.values())
    if built_in and not actions_read:
        raise DpicError(f"with {'; '.join(changes)}, nothing in {built_in} reads the action")
    for index, name in enumerate(policy.action_names):
        if name in table["define"] and index not in actions_read:
            raise DpicError(f"define.{name} hides the policy's {name!r}, which nothing then reads")
    if unread := [outputs[own].name for own in places if own not in actions_read]:
        raise DpicError(f"outputs.{unread[0]}: no equation reads this")

    system = System(
        states=states,
        start=np.array(start).T.copy(),
        disturbances=(*disturbances, *(f"noise on {name}" for name in table["noise"])),
        bounds=np.array(bounds + noise).reshape(-1, 2).T.copy(),
        definitions=parser.definitions,
        observations=tuple(observed.values()),
        noisy=tuple(map(list(observed).index, table["noise"])),
        step=step,
        flow=flow,
        period=_period(parser, table.get("period"), bool(flow)),
        reward=reward,
        ends=conditions["ends"],
        fails=conditions["fails"],
        texts={key: " ".join(str(table.get(key)).split()) for key in conditions},
        reads_action=bool(actions_read),
        changes=changes,
        environment=None if changes or len(states) > len(entries.base["start"]) else built_in,
        observed=tuple(observed),
        outputs=tuple(ranges),
        defined=parser.defined,
        previous=frozenset(parser.previous),
    )
    return system, parser


def _check_actions(actions: object, policy: Policy) -> None:
    """`actions` is a list of the values that the system takes, or a table that gives each a label."""
    if actions is None:
        return
    if not isinstance(actions, list | Mapping):
        raise DpicError("'actions' must be a list of the values that the action may have, or a table of them")
    labelled = actions if isinstance(actions, Mapping) else {}
    allowed = list(labelled.values() or actions)
    takes = f"the system takes one of the actions {allowed}"
    if len(policy.heads) != 1:
        raise DpicError(f"{takes}, but the policy does not give one choice")
    meant = {str(label).casefold(): value for label, value in labelled.items()}
    for label, value in zip(policy.heads[0].labels, policy.heads[0].values, strict=True):
        if value not in allowed:
            raise DpicError(f"{takes}, but the policy has {value!r}")
        if (other := meant.get(label.casefold(), value)) != value:
            raise DpicError(f"{label!r} is the action {other!r} in the system, but {value!r} in the policy")


def _paired_outputs(names: Sequence[str], policy: Policy) -> tuple[Sequence[Output], list[int]]:
    """The policy's outputs under the system's names, and the place among them of each of those names."""
    if not names:
        return policy.outputs, []
    if len(policy.outputs) != len(names):
        raise DpicError(
            f"the system takes the continuous actions {listed(names)}, "
            f"but the policy has {len(policy.outputs)} such outputs"
        )
    places = match_actions(policy.action_names, names, "the system")
    return [
        replace(output, name=names[places.index(own)]) for own, output in enumerate(policy.outputs)
    ], places


def _clip_outputs(
    parser: EquationParser,
    ranges: Sequence[tuple[float, float]],
    outputs: Sequence[Output],
    places: list[int],
) -> None:
    """Make the outputs' names, and `action`, stand for the actions as the system takes them."""
    taken: list[ex.Value] = []
    for (low, high), own in zip(ranges, places, strict=True):
        is_inside = low <= outputs[own].low and outputs[own].high <= high
        taken.append(ex.Action(own) if is_inside else parser.clip_output(own, low, high))
    if taken:
        parser.names.by_position["action"] = tuple(taken)
        parser.names.meanings["action"] = [taken[0] if len(taken) == 1 else tuple(taken)]


def _period(parser: EquationParser, entry: object, flows: bool) -> float | None:
    with place("period"):
        if (entry is None) == flows:
            needed = "flow needs this, the seconds for which an action is held"
            raise DpicError(needed if flows else "nothing reads this, since no variable has a flow")
        if entry is None:
            return None
        seconds = parser.meaning(entry)
        if not (isinstance(seconds, ex.Number) and 0 < seconds.value <= MAX_BOUND):
            raise DpicError("this must be a constant number of seconds, above zero")
        return seconds.value


def _check_action_name(parser: EquationParser, name: str, term: Term) -> None:
    """Refuse to give the name of one of the policy's outputs or labels to another of them."""
    if isinstance(term, ex.Compare) and term.operator == "==":
        parser.check_label(name, term.left, term.right)
    places, own = parser.actions_read(term), [own.casefold() for own in parser.names.action_names]
    if places and name.casefold() in own and (own_place := own.index(name.casefold())) not in places:
        raise DpicError(f"this reads action[{min(places)}], but the policy's {name!r} is action[{own_place}]")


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


def _equations(parser: EquationParser, entries: Entries) -> tuple[tuple[Term, ...], dict[int, Term]]:
    """The `step` and the `flow` of a System."""
    table, states, step, flow = entries.table, entries.table["start"], list[Term](), dict[int, Term]()
    for key in ("step", "flow"):
        for name in table[key]:
            if name not in states:
                raise DpicError(
                    f"{key}: there is no key {name!r}{entries.hint(name, states, 'the state is')}"
                )
    for index, name in enumerate(states):
        key = "flow" if name in table["flow"] or (table["flow"] and name not in table["step"]) else "step"
        equations = table[key]
        if name not in equations and entries.base["start"] and name not in entries.base["start"]:
            hint = entries.hint(name, entries.base["start"], "its state is")
            raise DpicError(f"start.{name}: the model has no such variable, and no {key} gives it one{hint}")
        with place(f"{key}.{name}"):
            if name not in equations:
                still = name if key == "step" else "0"
                raise DpicError(f'this equation is missing; write {name} = "{still}" if it stays as it is')
            if key == "flow" and name in table["step"]:
                raise DpicError("a variable has either a flow or a step, and this one has both")
            term = parser.value(equations[name])
            _check_action_name(parser, name, term)
        step.append(term if key == "step" else ex.Input(index))
        flow |= {index: term} if key == "flow" else {}
    return tuple(step), flow


def _observations(
    parser: EquationParser, entries: Entries, policy: Policy, built_in: str | None
) -> dict[str, Term]:
    """The observations that the policy takes, in its order."""
    offered = {}
    for name, text in entries.table["observe"].items():
        with place(f"observe.{name}"):
            offered[name] = parser.value(text)
            if parser.actions_read(offered[name]):
                raise DpicError(
                    "an observation cannot read the action; keep the last one in a state variable"
                )
    # A provenance vouches for the model's own observations, and not for those that replace them.
    names, origin = list(offered), None if entries.own["observe"] else built_in
    remedy = 'observe.NAME = "..." under [system] says what each input is'
    places = policy.match_inputs(list(map(str, names)), "the system", remedy=remedy, origin=origin)
    return {names[index]: offered[names[index]] for index in places}
