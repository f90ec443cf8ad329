"""What a test needs from the machine. Without it a test skips, but in CI it fails."""

import importlib
import os
import shutil
from pathlib import Path

import pytest


def _missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def program(name):
    return shutil.which(name) or _missing(name)


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return _missing(name)


def zoo(relative=""):
    """A path in the clone of DLR-RM/rl-trained-agents that DPIC_ZOO names."""
    if "DPIC_ZOO" not in os.environ:
        pytest.skip("needs DPIC_ZOO", allow_module_level=True)
    path = Path(os.environ["DPIC_ZOO"], relative).resolve()
    return path if path.exists() else _missing(str(path))
