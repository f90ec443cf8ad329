"""Real states for a policy, from a log or an array."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from dpic.policy.batch import Rows
from dpic.policy.errors import DpicError, excerpt
from dpic.policy.floats import narrowed
from dpic.policy.policy import Policy


def read_states(policy: Policy, source: Any) -> Rows:
    """A row for each state. A log's or a data frame's columns are taken by name if it has every input's."""
    if isinstance(source, str | os.PathLike):
        from dpic.learn.logs.reading import read_observations

        log = read_observations(source, policy.inputs.names)
        source = log.obs[:, _columns(policy, log.input_names, os.fspath(source))]
    elif hasattr(source, "columns"):
        source = np.asarray(source)[:, _columns(policy, list(map(str, source.columns)), "the data frame")]
    try:
        states = narrowed(source, policy.inputs.precision)
    except (TypeError, ValueError) as error:
        raise DpicError(f"the states must be rows of numbers: {excerpt(error)}") from error
    rows = policy.observations(states, 1)[None] if states.ndim == 1 else policy.observations(states, 2)
    if not len(rows):
        raise DpicError("there are no states")
    return rows


def _columns(policy: Policy, header: Sequence[str], source: str) -> list[int]:
    """The column of each input: by name, else in order."""
    names = [name.lower() for name in policy.inputs.names]
    columns = {name.lower(): column for column, name in enumerate(header)}
    if len(set(names)) == len(names) and columns.keys() >= set(names):
        return [columns[name] for name in names]
    if len(header) != len(names):
        lacking = next((f", none named {name!r}" for name in names if name not in columns), "")
        raise DpicError(f"the policy has {len(names)} inputs, and {source} has {len(header)}{lacking}")
    for column, name in enumerate(names):
        if columns.get(name, column) != column and names.count(name) == 1:
            raise DpicError(
                f"{source} has {name!r} in another place than the policy, and lacks its other names"
            )
    return list(range(len(names)))
