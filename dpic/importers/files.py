"""A file's bytes to the Policy that they hold, told by the contents and never by the name."""

import json
import re
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.files.pickles import is_pickle, unpickle
from dpic.importers.options import Options
from dpic.policy import reading as files
from dpic.policy.policy import Policy

MAX_CONTAINERS = 5_000_000

_DISTIL_IT = "make a tree from it with: dpic distill FILE --env ID --max-leaves 32 -o tree.pkl"


def read_policy(data: bytes, path: str, regressor: str | None, options: Options) -> Policy:
    """The policy in a file's bytes. Each reader is imported only when its kind of file is met."""
    if is_pickle(data):
        contents = unpickle(data, path)
    elif data.startswith((b"{L", b"{i", b"{U", b"{#")):
        from dpic.files.ubjson import parse

        contents = parse(data, path)
    else:
        contents = _text_contents(data, path)
    if files.is_policy_data(contents):
        return files.from_data(contents, path, len(data))
    if isinstance(contents, str) and not contents.startswith(("tree\nversion=", "tree\r\nversion=")):
        from dpic.policy.text.reader import read

        return read(contents, path)
    from dpic.importers.objects import from_contents

    return from_contents(contents, path, regressor, options)


def _text_contents(data: bytes, path: str) -> Any:
    """What a JSON file holds, or else the text."""
    if wrong_kind := _wrong_kind(data):
        raise DpicError(f"{path} is {wrong_kind}")
    text = storage.decode(data, path)
    if not text.lstrip().startswith(("{", "[\n", "[{", "[\r")):
        return text
    if text.count("[") + text.count("{") > MAX_CONTAINERS:  # an empty one takes 30 times its text in memory
        raise DpicError(f"{path} holds more than the limit of {MAX_CONTAINERS:,} lists and objects")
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
