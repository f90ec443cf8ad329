"""Where a policy comes from: a file of any kind that dpic reads, or a live object."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from dpic.policy import files, storage
from dpic.policy.errors import DpicError
from dpic.policy.naming import ActionNames, expanded, named_heads, named_outputs
from dpic.policy.pickles import is_pickle, unpickle
from dpic.policy.policy import Policy

Regressor = Literal["q", "continuous"]

_DISTIL_IT = "make a tree from it with: dpic distill FILE --env ID --max-leaves 32 -o tree.pkl"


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
) -> Policy:
    """The policy in a file, told by its contents, or in a fitted scikit-learn, LightGBM or XGBoost model.

    `regressor` says whether a regressor's outputs are Q-values or continuous actions. `action_names` are the
    labels of the actions, head after head, or the names of the continuous outputs.
    """
    if isinstance(source, PolicyFile):
        return load(source.path, **source.options)
    if regressor not in (None, "q", "continuous"):
        raise DpicError(f"regressor is {regressor!r}, not 'q' or 'continuous'")
    if isinstance(source, str | os.PathLike):
        policy = _from_file(os.fspath(source), regressor)
    else:
        policy = _from_object(source, regressor)
    if input_names is not None:
        names = expanded(input_names, len(policy.inputs))
        policy = replace(policy, inputs=replace(policy.inputs, names=names))
    if action_names is None:
        return policy
    if policy.heads:
        return replace(policy, heads=named_heads(policy.heads, action_names))
    return replace(policy, outputs=named_outputs(policy.outputs, action_names))


def _from_object(source: object, regressor: Regressor | None) -> Policy:
    policy = getattr(source, "policy_", source)
    if isinstance(policy, Policy):
        return policy
    from dpic.importers.objects import from_live

    return from_live(source, regressor)


def _from_file(path: str, regressor: Regressor | None) -> Policy:
    data = storage.read_bytes(path)
    if is_pickle(data):
        contents = unpickle(data, path)
    elif data.startswith((b"{L", b"{i", b"{U", b"{#")):
        from dpic.importers.ubjson import parse

        contents = parse(data, path)
    else:
        contents = _text_contents(data, path)
    if files.is_policy_data(contents):
        return files.from_data(contents, path, len(data))
    if isinstance(contents, str) and not contents.startswith(("tree\nversion=", "tree\r\nversion=")):
        from dpic.importers.rule_text import read

        return read(contents, path)
    from dpic.importers.objects import from_contents

    return from_contents(contents, path, regressor)


def _text_contents(data: bytes, path: str) -> Any:
    """What a JSON file holds, or else the text."""
    if wrong_kind := _wrong_kind(data):
        raise DpicError(f"{path} is {wrong_kind}")
    text = storage.decode(data, path)
    if not text.lstrip().startswith(("{", "[\n", "[{", "[\r")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DpicError(f"{path} is not valid JSON: {error}") from error


def _wrong_kind(data: bytes) -> str | None:
    """What a file is and what to do about it, for the kinds that are often taken for a policy."""
    head = data[:4096]
    if head.startswith(b"PAR1") or (head.startswith(b"PK\x03\x04") and b".npy" in head[:300]):
        return "a log, not a tree; make a tree from it with: dpic distill FILE --max-leaves 32 -o tree.pkl"
    if head.startswith(b"PK\x03\x04"):
        return f"a zip archive, such as a teacher's checkpoint, not a tree; {_DISTIL_IT}"
    if head[4:10] == b'\0\0\0\0{"':
        return f"a network's weights, not a tree; {_DISTIL_IT}"
    if head.startswith(b"\x08") and head[2:3] in (b"\x12", b"\x3a"):
        return f"an ONNX model, not a tree; {_DISTIL_IT}"
    if head.startswith((b"binf", b"CONFIG-offset")) or b"\x06\0\0\0\0\0\0\0gbtree" in head:
        return "in XGBoost's retired binary format; save it again with save_model('model.json')"
    if re.search(rb"(?m)^\[\[(rule|claim)\]\]", head):
        return "a rule file, not a policy; the policy comes first: dpic verify POLICY RULES"
    return None
