"""A failure's condition in a Gymnasium episode: readings are taken step by step, and judged at its end."""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.expressions.names import action_of
from dpic.rollout import spaces
from dpic.rollout.task import Task
from dpic.spec.failures import Failure, Key, Reading, spelled

_MOST_FOUND = 200
_SIGNS = (-math.inf, math.inf)


class Watcher:
    """`found` has keys that `info` had, and texts in the keys that are read, as a condition spells them."""

    def __init__(self, task: Task, failure: Failure) -> None:
        self.found: set[str] = set()
        self._task, self._failure, self._row = task, failure, spaces.row_reader(task.observation_space)
        self._readers = [self._reader(reading) for reading in failure.readings]
        self._reads_inputs = any(reading.kind == "input" for reading in failure.readings)
        self._steps: list[list[float]] = []

    def take(
        self, action: Any, observation: Any, reward: float, terminated: bool, truncated: bool, info: Any
    ) -> None:
        """Note what the condition reads of a step. Nothing is kept that the environment could change."""
        if terminated or truncated:
            self._note([spelled((key,)) for key in info] if self._failure.keys else ())
        elif self._failure.at_end:
            return
        row = self._row(observation) if self._reads_inputs else None
        step = row, action, reward, terminated, truncated, info
        self._steps.append([read(step) for read in self._readers])

    def finish(self) -> tuple[NDArray[np.bool_], float]:
        """Whether the condition held after each step that was taken in, and its least margin."""
        readings, self._steps = iter(np.array(self._steps, np.float64).T), []
        columns = self._failure.columns
        table = np.zeros((0, 0))
        with np.errstate(all="ignore"):
            for index, column in enumerate(columns):
                if column is not None:
                    values = next(readings) if isinstance(column, Reading) else _computed(column, table)
                    table = table if len(table) else np.zeros((len(values), len(columns)), order="F")
                    table[:, index] = values
            margins = -_robustness(self._failure.condition, table)
        return arrays.holds(self._failure.condition, table), float(np.fmin.reduce(margins, initial=math.inf))

    def _note(self, names: Sequence[str]) -> None:
        if len(self.found) < _MOST_FOUND:
            self.found.update(name[:200] for name in names[:_MOST_FOUND])

    def _reader(self, reading: Reading) -> Callable[[Any], Any]:
        place, system = reading.place, self._task.system
        match reading.kind:
            case "input":
                return lambda step: step[0].item(place)
            case "state":
                return lambda _: self._task.env.get_wrapper_attr("state")[place]
            case "action" if system and system.blank.heads:
                numbers = action_of(0, system.blank.heads[0]).values or ()
                return lambda step: numbers[int(np.ravel(step[1])[0])]
            case "action":
                return lambda step: np.ravel(step[1]).item(place)
            case "reward":
                return lambda step: step[2]
            case "terminated":
                return lambda step: _SIGNS[bool(step[3])]
            case "truncated":
                return lambda step: _SIGNS[bool(step[4])]
        return partial(self._from_info, reading, spelled(reading.key))

    def _from_info(self, reading: Reading, name: str, step: Any) -> float:
        value, kind = _entry(step[5], reading.key), reading.kind
        if value is _MISSING:
            return math.nan if kind == "number" else -math.inf
        self.found.add(name)
        if value is None:
            return math.nan if kind == "number" else -math.inf
        if kind == "has":
            return math.inf
        if kind == "text" and isinstance(value, str | Enum):
            texts = [value.name, value.value] if isinstance(value, Enum) else [str(value)]
            if reading.text in texts:
                self.found.add(f"{name} == {reading.text!r}")
                return math.inf
            self._note([f"{name} == {texts[0]!r}"])
            return -math.inf
        if kind != "text" and isinstance(value, Real):
            return float(value) if kind == "number" else _SIGNS[bool(value)]
        wanted = {"text": "text", "number": "a number", "truth": "true or false"}[kind]
        raise DpicError(f"it takes {name} as {wanted}, but that is {value!r:.60}")


_MISSING = object()


def _entry(info: Any, key: Key) -> Any:
    """What `info` holds under a key, as a plain Python value if it is one number or text."""
    value = info
    for part in key:
        if isinstance(value, Mapping):
            value = value.get(part, _MISSING)
        elif isinstance(part, int) and (isinstance(value, list | tuple) or np.ndim(value)):
            value = value[part] if -len(value) <= part < len(value) else _MISSING
        else:
            return _MISSING
    return value.item() if hasattr(value, "item") and math.prod(np.shape(value)) == 1 else value


def _computed(term: op.Term, table: NDArray[np.float64]) -> NDArray[Any]:
    if isinstance(term, op.Apply):
        meaning = op.OPERATORS[term.operator].meaning
        return np.asarray(meaning(*(_computed(part, table) for part in term.parts)))
    return arrays.holds(term, table) if isinstance(term, ex.Condition) else arrays.value_of(term, table)


def _robustness(condition: ex.Condition, table: NDArray[np.float64]) -> NDArray[np.float64]:
    """By how much a condition holds at each step, negative where it does not. It only guides searches."""
    match condition:
        case ex.Compare(operator, left, right):
            gap = arrays.value_of(right, table) - arrays.value_of(left, table)
            return -abs(gap) if operator == "==" else gap
        case ex.Among():
            return _robustness(condition.equalities, table)
        case ex.Not(part):
            return -_robustness(part, table)
        case ex.AllOf(parts) | ex.AnyOf(parts) if parts:
            join = np.fmin if isinstance(condition, ex.AllOf) else np.fmax
            return reduce(join, (_robustness(part, table) for part in parts))
    return np.where(arrays.holds(condition, table), math.inf, -math.inf)
