"""Where a policy comes from: a file of any kind that dpic reads, or a live object."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.naming import ActionNames, expanded, named_heads, named_outputs
from dpic.importers.files import read_policy
from dpic.importers.options import Iterations, Options
from dpic.policy.policy import Policy

Regressor = Literal["q", "continuous"]


@dataclass(frozen=True)
class PolicyFile:
    """A path that carries the options of `load`, so that a command can pass both as one argument."""

    path: str
    options: dict[str, Any]

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


def load(
    source: object,
    *,
    regressor: Regressor | None = None,
    input_names: Sequence[str] | None = None,
    action_names: ActionNames | None = None,
    missing: float | None = None,
    classes: Sequence[Any] | None = None,
    iterations: Iterations | None = None,
    notify: Callable[[str], object] = warnings.warn,
) -> Policy:
    """The policy in a file, told by its contents, or in a fitted scikit-learn, LightGBM or XGBoost model.

    `regressor` says whether a regressor's outputs are Q-values or continuous actions. `input_names` rename
    the inputs. `action_names` are the labels of the actions, head after head, or the names of the outputs.

    The next three give what a booster or its file does not hold: the value that means `missing` to XGBoost,
    LightGBM's `classes` in sorted order, and whether XGBoost uses "all" `iterations` or stops at the "best".
    `notify` is told what the import assumed without them, and about ties that it could not settle.
    """
    if isinstance(source, PolicyFile):
        return load(source.path, **source.options)
    if regressor not in (None, "q", "continuous"):
        raise DpicError(f"regressor is {regressor!r}, not 'q' or 'continuous'")
    notices: list[str] = []
    options = Options(missing, classes, iterations, notices.append)
    if isinstance(source, str | os.PathLike):
        policy = read_policy(storage.read_bytes(source), os.fspath(source), regressor, options)
    else:
        policy = _from_object(source, regressor, options)
    policy = _named(policy, input_names, action_names)
    for notice in notices:
        notify(notice)
    return policy


def _named(policy: Policy, input_names: Sequence[str] | None, action_names: ActionNames | None) -> Policy:
    if input_names is not None:
        names = expanded(input_names, len(policy.inputs))
        policy = replace(policy, inputs=replace(policy.inputs, names=names))
    if action_names is None:
        return policy
    if policy.heads:
        return replace(policy, heads=named_heads(policy.heads, action_names))
    return replace(policy, outputs=named_outputs(policy.outputs, action_names))


def _from_object(source: object, regressor: Regressor | None, options: Options) -> Policy:
    policy = getattr(source, "policy_", source)
    if isinstance(policy, Policy):
        return policy
    from dpic.importers.objects import from_live

    return from_live(source, regressor, options)
