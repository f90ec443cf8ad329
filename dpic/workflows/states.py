"""Real states for a policy, from a log, a data frame or an array."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dpic.base.errors import DpicError, excerpt
from dpic.base.matching import listed
from dpic.base.storage import PathLike
from dpic.expressions.arrays import Rows
from dpic.policy.policy import Policy

_REMEDY = "--input-columns names the log's column for each of the policy's inputs, in order"


@dataclass(frozen=True)
class LogFile:
    """A log's path, with the log's column for each of a policy's inputs where their names differ."""

    path: PathLike
    input_columns: Sequence[str] = ()

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)


def read_states(policy: Policy, source: Any) -> Rows:
    """A row for each state. Columns are paired with the inputs by `Policy.match_inputs`."""
    if isinstance(source, str | os.PathLike):
        source = _logged_states(policy, source if isinstance(source, LogFile) else LogFile(source))
    try:
        is_one_state = np.ndim(source) == 1
    except ValueError as error:
        raise DpicError(f"the states must be rows of numbers: {excerpt(error)}") from error
    rows = policy.observations(source, 1)[None] if is_one_state else policy.observations(source, 2)
    if not len(rows):
        raise DpicError("there are no states")
    return rows


def _logged_states(policy: Policy, file: LogFile) -> np.ndarray:
    from dpic.logs.reading import read_observations

    names, learnt_as = policy.inputs.names, policy.provenance.get("source_names")
    wanted = [*names, *map(str, learnt_as if isinstance(learnt_as, list) else ())]
    choose = partial(policy.match_inputs, source=str(file), remedy=_REMEDY, origin=os.path.basename(file))
    log = read_observations(file.path, wanted, choose, file.input_columns)
    if len(log.input_names) != len(names):
        raise DpicError(
            f"the policy takes {listed(names)}, but --input-columns gives {listed(log.input_names)}; "
            "name one column for each input"
        )
    return log.obs
