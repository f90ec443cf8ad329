"""The user's own code, named as `module:function`."""

import os
import pkgutil
import sys
from typing import Any

from dpic.base.errors import DpicError


def import_named(name: str) -> Any:
    """The object that `module:attribute` names. As with `python -m`, the module may lie in this folder."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise DpicError(f"cannot import {name}: {type(error).__name__}: {error}") from error
