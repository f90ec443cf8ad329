"""Every target. A new one is an entry here and a folder of the same name in `dpic_templates`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dpic.base.errors import DpicError, suggestion


@dataclass(frozen=True)
class Toolchain:
    """How `dpic check` builds and runs code, in a folder that holds it and the filled `driver.j2`.

    `commands` run in turn, and the last gives the answers. In them, `a|b` is the first of those programs on
    the PATH, `$JOBS` is the files of code, `$PYTHON` this interpreter, and any other `$NAME` is taken from
    the environment or else from `defaults`.
    """

    driver: str
    job: str  # the file of the code under test; it may hold {number} and {Name}
    commands: tuple[str, ...]
    defaults: Mapping[str, str] = field(default_factory=dict)
    reads_float32: bool = False  # the driver takes float32 inputs as they are, not as doubles
    runs_batches: bool = False  # each row of answers ends with those of the batch entry point


@dataclass(frozen=True)
class Target:
    """Code has a `toolchain`. A description of a policy has a `module`, with a `generate` of its own."""

    suffixes: tuple[str, ...]
    toolchain: Toolchain | None = None
    aliases: tuple[str, ...] = ()
    header_suffix: str = ""  # of the second file, which `header.j2` gives
    module: str = ""


TARGETS = {
    "c": Target(
        (".c", ".h", ".cpp", ".cc"),
        Toolchain(
            "driver.c",
            "job{number}.c",
            ("$CC $CFLAGS driver.c -o driver.exe", "./driver.exe"),
            {"CC": "cc|gcc|clang", "CFLAGS": "-O2"},
            reads_float32=True,  # a cast under the user's flags might flush a subnormal number
            runs_batches=True,
        ),
        header_suffix=".h",
    ),
    "python": Target(
        (".py",), Toolchain("driver.py", "job{number}.py", ("$PYTHON -I -S driver.py",)), ("py",)
    ),
    "javascript": Target(
        (".js", ".mjs"), Toolchain("driver.mjs", "job{number}.mjs", ("node driver.mjs",)), ("js",)
    ),
    "csharp": Target(
        (".cs",),
        Toolchain(
            "driver.cs",
            "job{number}.cs",
            ("mcs -optimize+ -codepage:utf8 -out:driver.exe driver.cs $JOBS", "mono driver.exe"),
        ),
        ("cs", "c#"),
    ),
    "gdscript": Target(
        (".gd",),
        Toolchain(
            "driver.gd",
            "job{number}.gd",
            ("godot3-server|godot3|godot|godot4 --headless --no-window --path . -s driver.gd",),
        ),
        ("gd",),
    ),
    "lua": Target(
        (".lua",),
        Toolchain("driver.lua", "job{number}.lua", ("$LUA driver.lua",), {"LUA": "lua5.4|lua5.3|luajit|lua"}),
    ),
    "rust": Target(
        (".rs",),
        Toolchain(
            "driver.rs", "job{number}.rs", ("rustc --edition=2021 driver.rs -o driver.exe", "./driver.exe")
        ),
        ("rs",),
    ),
    "rules": Target((".txt", ".rules"), module="dpic_codegen.rule_text"),
    "dot": Target((".dot", ".gv"), module="dpic_codegen.targets.dot"),
}


def target_named(word: str) -> str:
    """The name of the target that a user's word means."""
    for name, target in TARGETS.items():
        if word.lower() in (name, *target.aliases):
            return name
    hint = suggestion(word, TARGETS) or f"; the targets are {', '.join(TARGETS)}"
    raise DpicError(f"there is no target {word!r}{hint}")


def target_of(path: Path) -> str | None:
    """The target that a file's name implies."""
    return next((name for name, target in TARGETS.items() if path.suffix.lower() in target.suffixes), None)


def header_beside(path: Path, name: str) -> Path | None:
    """Where the header of a file of code goes, if the target has one and the file is not named as one."""
    target, suffix = TARGETS[name], path.suffix.lower()
    has_header = target.header_suffix not in ("", suffix) and suffix in target.suffixes
    return path.with_suffix(target.header_suffix) if has_header else None
