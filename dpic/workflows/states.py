"""Real states for a policy, from a log or an array."""

import os
from typing import Any

import numpy as np

from dpic.policy.batch import Rows
from dpic.policy.errors import DpicError
from dpic.policy.policy import Policy


def read_states(policy: Policy, source: Any) -> Rows:
    """A row for each state. A log's columns are taken by name if it has every input's, else in order."""
    if isinstance(source, str | os.PathLike):
        source = _logged(policy, source)
    rows = policy.observations(source, 1)[None] if np.ndim(source) == 1 else policy.observations(source, 2)
    if not len(rows):
        raise DpicError("there are no states")
    return rows


def _logged(policy: Policy, path: Any) -> Rows:
    from dpic.learn.logs.reading import read_log

    log, names = read_log(path, labelled=False), [name.lower() for name in policy.inputs.names]
    columns = {name.lower(): column for column, name in enumerate(log.input_names)}
    if len(set(names)) == len(names) and columns.keys() >= set(names):
        return log.obs[:, [columns[name] for name in names]]
    if len(log.input_names) != len(names):
        raise DpicError(f"the policy has {len(names)} inputs, and {path} has {len(log.input_names)}")
    for column, name in enumerate(names):
        if columns.get(name, column) != column and names.count(name) == 1:
            raise DpicError(
                f"{path} has {name!r} in another place than the policy, and lacks its other names"
            )
    return log.obs
