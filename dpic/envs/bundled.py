"""The teachers that come with dpic. `bundled:NAME` stands for one wherever a teacher is asked for."""

from pathlib import Path

from dpic.base.errors import DpicError

PREFIX = "bundled:"
FOLDER = Path(__file__).parent / "weights"


def teacher_path(name: str) -> Path:
    """The weights file of `bundled:NAME`."""
    paths = {PREFIX + path.stem: path for path in sorted(FOLDER.glob("*.safetensors"))}
    if name.lower() not in paths:
        raise DpicError(f"there is no teacher {name}; dpic comes with {', '.join(paths)}")
    return paths[name.lower()]
