"""What to tell the user when a system's equations give no finite answer: the key, and the cause."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dpic.base.matching import listed
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.tape.assembler import Assembler, Value
from dpic.tape.plant import Plant
from dpic.tape.program import Floats
from dpic.tape.stepping import STEP, STUCK, Stepper

_AHEAD = (0, 1e-15, 1e-12, 1e-9, 1e-6)  # shares of the period


def fault_message(stepper: Stepper, lane: Floats) -> str:
    """From the rows of a lane that has a fault."""
    system, tape = stepper.system, Assembler()  # it computes what is constant

    def constants(variables: Sequence[Value]) -> Sequence[Value]:
        return list(map(tape.constant, lane[stepper.code.rows(variables)]))

    before = Plant(
        system, constants(stepper.state), constants(stepper.disturbances), constants(stepper.decision)
    )
    flowed = constants(stepper.flowed)
    if lane[stepper.code.rows([stepper.fault])[0]] == STUCK:
        cause, shown = _flow_cause(before.at(flowed)), flowed
    else:
        cause, shown = _step_cause(before, flowed)
    where = listed([f"{name} = {_number(v):.6g}" for name, v in zip(system.states, shown, strict=True)])
    return f"{cause}, in step {lane[STEP]:.0f} at {where}"


def _step_cause(before: Plant, flowed: Sequence[Value]) -> tuple[str, Sequence[Value]]:
    system = before.system
    for name, term in zip(system.observed, system.observations, strict=True):
        if math.isnan(_number(before.value(term))):
            return _cause(before, term, f"observe.{name}"), before.state
    for name, term in zip(system.states, system.step, strict=True):
        if not _is_finite(before, term):
            return _cause(before, term, f"step.{name}"), before.state
    assert system.reward is not None
    after = before.stepped(flowed)
    return _cause(after, system.reward, "reward"), after.state


def _flow_cause(plant: Plant) -> str:
    """The integration stops just short of where the equations have no value, so this looks a little ahead."""
    system = plant.system
    slopes = {place: plant.value(term) for place, term in system.flow.items()}
    for seconds in (share * (system.period or 0) for share in _AHEAD):
        moved = [x + slopes[k] * seconds if k in slopes and seconds else x for k, x in enumerate(plant.state)]
        ahead = plant.at(moved)
        for place, term in system.flow.items():
            if not _is_finite(ahead, term):
                return _cause(ahead, term, f"flow.{system.states[place]}")
    fastest = max(slopes, key=lambda place: abs(_number(slopes[place])))
    return (
        f"flow.{system.states[fastest]}: the solution grows without bound, or changes too fast to follow "
        f"through a period (its rate is {_number(slopes[fastest]):.3g})"
    )


def _cause(plant: Plant, term: op.Term, key: str) -> str:
    """Follow a value that is not finite down to the operation that first gave one."""
    system = plant.system
    first = len(system.states) + len(system.disturbances) - len(system.noisy)
    while True:
        parts = op.children(term)
        if isinstance(term, ex.Conditional):
            parts = (parts[1] if _number(plant.value(parts[0])) else parts[2],)
        elif isinstance(term, ex.Input) and term.index >= first:
            parts, name = (system.definitions[term.index - first],), system.defined.get(term.index)
            key = f"define.{name}" if name else key
            plant = plant.earlier if plant.earlier and term.index in system.previous else plant
        if not (worse := [part for part in parts if not _is_finite(plant, part)]):
            break
        term = worse[0]
    if isinstance(term, ex.Sqrt):
        return f"{key}: this takes the square root of a negative number"
    if isinstance(term, ex.Ratio) and not _number(plant.value(parts[1])):
        return f"{key}: this divides by zero"
    return f"{key}: this overflows" if parts else f"{key}: this is not a finite number"


def _number(value: Value) -> float:
    return value.tape.constants[value.register]


def _is_finite(plant: Plant, term: op.Term) -> bool:
    return math.isfinite(_number(plant.value(term)))
