"""Between Gymnasium's spaces and a policy's flat inputs and actions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from dpic.base.errors import DpicError
from dpic.base.floats import ceil_to, floor_to
from dpic.base.naming import entry_names
from dpic.base.signature import Head, Inputs, Output, Whole

ARRAYS = (spaces.Box, spaces.MultiBinary, spaces.MultiDiscrete, spaces.Discrete)


def parts(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    """The members of a Dict or Tuple space, by key or position."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space))  # type: ignore[arg-type]


def input_names(space: spaces.Space[Any]) -> list[str]:
    """A name for each number in a flat observation: a Dict's keys, else `x[0]`, `x[1]` and so on."""
    if isinstance(space, ARRAYS):
        return entry_names("x", math.prod(space.shape or ()))
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise DpicError(f"a tree cannot read {type(space).__name__} observations; wrap the environment")
    names = []
    for key, part in parts(space).items():
        if not isinstance(part, ARRAYS):
            raise DpicError(
                f"a tree cannot read the {type(part).__name__} in part {key!r} of the observation; "
                "wrap the environment in FlattenObservation or FilterObservation"
            )
        count = math.prod(part.shape or ())
        names += [str(key)] if count == 1 else entry_names(str(key), count)
    return names if isinstance(space, spaces.Dict) else entry_names("x", len(names))


def whole_numbers(space: spaces.Space[Any]) -> list[Whole | None]:
    """For each number in a flat observation, its range if it is whole. A discrete space's is a category."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        pairs = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [Whole(start, start + count - 1, is_category=True) for start, count in pairs]
    if isinstance(space, spaces.MultiBinary):
        return [Whole(0, 1)] * math.prod(space.shape)
    if not isinstance(space, spaces.Box):
        return [own for part in parts(space).values() for own in whole_numbers(part)]
    if space.low.dtype.kind == "f":
        return [None] * space.low.size
    low, high = floor_to(space.low.ravel(), "float32"), ceil_to(space.high.ravel(), "float32")
    return list(map(Whole, map(int, low), map(int, high)))


def beyond_ranges(inputs: Inputs, offered: Sequence[Whole | None], source: str) -> str | None:
    """A warning, if an input can have values there that the policy's range for it lacks."""
    for name, own, other in zip(inputs.names, inputs.whole, offered, strict=False):
        if own and not (other and own.low <= other.low and other.high <= own.high):
            offers = f"from {other.low} to {other.high}" if other else "any number"
            return (
                f"the policy takes {name} as a whole number from {own.low} to {own.high}, but in {source} it "
                f"is {offers}; its proofs do not cover the other values"
            )
    return None


def row_reader(space: spaces.Space[Any]) -> Callable[[Any], np.ndarray]:
    """What turns an observation into one flat row. A Discrete observation is its value."""
    if isinstance(space, ARRAYS):
        return np.asarray if len(space.shape or ()) == 1 else np.ravel
    keys = list(parts(space))
    return lambda observation: np.concatenate([np.ravel(observation[key]) for key in keys])


def heads(space: spaces.Space[Any]) -> tuple[Head, ...]:
    """The discrete choices of an action space, with the values that `step` takes. A Box has none."""
    if isinstance(space, spaces.Box):
        return ()
    if isinstance(space, spaces.Discrete):
        return (_head("action", space.start, space.n),)
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(map(_head, _action_names(space.nvec.size), space.start.flat, space.nvec.flat))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = parts(space)
        choices = [part for part in members.values() if isinstance(part, spaces.Discrete)]
        if len(choices) == len(members):
            names = map(str, members) if isinstance(space, spaces.Dict) else _action_names(len(members))
            return tuple(_head(name, part.start, part.n) for name, part in zip(names, choices, strict=True))
    raise DpicError(f"a policy's actions are all discrete or one Box, but the environment takes {space}")


def outputs(space: spaces.Space[Any]) -> tuple[Output, ...]:
    """The continuous actions of an action space, with float32 bounds that lie inside the space's own."""
    if not isinstance(space, spaces.Box):
        return ()
    if space.dtype is None or space.dtype.kind != "f":
        raise DpicError(
            f"the environment's actions are a Box of {space.dtype}; use a MultiDiscrete for those"
        )
    low, high = ceil_to(space.low.ravel(), "float32"), floor_to(space.high.ravel(), "float32")
    return tuple(map(Output, _action_names(len(low)), low, high))


def action_writer(space: spaces.Space[Any]) -> Callable[[Any], Any]:
    """What turns a policy's action, a value or a tuple of them, into what `step` takes."""
    if isinstance(space, spaces.Discrete):
        return int
    if isinstance(space, spaces.Tuple):
        return lambda action: tuple(np.ravel(action).tolist())
    if isinstance(space, spaces.Dict):
        return lambda action: dict(zip(space.spaces, np.ravel(action).tolist(), strict=True))
    dtype, shape = space.dtype, space.shape or ()
    if len(shape) == 1:
        return partial(np.array, dtype=dtype, ndmin=1)
    return lambda action: np.array(action, dtype).reshape(shape)


def _head(name: str, start: Any, count: Any) -> Head:
    return Head(name, tuple(range(int(start), int(start) + int(count))))


def _action_names(count: int) -> list[str]:
    return ["action"] if count == 1 else [f"action_{index}" for index in range(count)]
