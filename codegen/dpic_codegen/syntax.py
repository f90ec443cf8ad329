"""A language's table of syntax. `dpic_templates/syntax.toml` explains each entry."""

import re
import tomllib
from pathlib import Path
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError, suggestion
from dpic_codegen.rendering import TEMPLATES

_BLANK = re.compile(r"\$(\w+)|\$\{\{(\w+)\}\}")


class Syntax:
    """The shared table, overridden by the target's and then by the user's. It notes which forms are used."""

    def __init__(self, target: str, own: Path | None = None) -> None:
        self._entries = _read(TEMPLATES) | _read(TEMPLATES / target)
        if own and (own / "syntax.toml").exists():
            self._entries |= _checked(_read(own), self._entries, own / "syntax.toml")
        self._formats = {key: _format(form) for key, form in self._entries.items() if isinstance(form, str)}
        self.used: set[str] = set()

    def __getitem__(self, setting: str) -> Any:
        return self._entries[setting]

    def __call__(self, form: str, variant: str = "", /, **blanks: object) -> str:
        """A form with its blanks filled. The entry `form_variant` is preferred where there is one."""
        self.used.add(form)
        if variant and f"{form}_{variant}" in self._formats:
            self.used.add(form := f"{form}_{variant}")
        try:
            return self._formats[form].format_map(blanks)
        except (KeyError, IndexError) as error:
            known = ", ".join(f"${blank}" for blank in blanks) or "none"
            raise DpicError(f"syntax.toml: {form!r} has an unknown blank; its blanks are {known}") from error


def _read(folder: Path) -> dict[str, Any]:
    path = folder / "syntax.toml"
    try:
        return tomllib.loads(storage.decode(storage.read_bytes(path), path))
    except tomllib.TOMLDecodeError as error:
        raise DpicError(f"{path} is not valid TOML: {error}") from error


def _checked(entries: dict[str, Any], known: dict[str, Any], path: Path) -> dict[str, Any]:
    for key, value in entries.items():
        model = known.get(key, known.get(key.rpartition("_")[0]))
        if model is None:
            raise DpicError(f"{path} has the unknown entry {key!r}{suggestion(key, known)}")
        if type(value) is not type(model):
            raise DpicError(f"{path}: {key!r} must be a value like {model!r}")
    if entries.get("decimals", "exact") not in ("exact", "close", "short"):
        raise DpicError(f"{path}: decimals must be 'exact', 'close' or 'short'")
    if not re.fullmatch(r"[^%]*%\d*[dox][^%]*", entries.get("escape", "%x")):
        raise DpicError(f"{path}: escape must hold one number's format, such as %04x")
    return entries


def _format(form: str) -> str:
    """`$name` as `str.format` wants it, which is several times quicker than `string.Template`."""
    return _BLANK.sub(lambda blank: f"{{{blank[1] or blank[2]}}}", form.replace("{", "{{").replace("}", "}}"))
