"""The targets, and the way from a Policy to the text of one."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from dpic.policy.bodies import Ensemble
from dpic.policy.errors import DpicError, suggestion
from dpic.policy.policy import Policy
from dpic_codegen import literals
from dpic_codegen.header import Options, header
from dpic_codegen.lowering import lower
from dpic_codegen.rendering import render
from dpic_codegen.syntax import Syntax
from dpic_codegen.writer import Writer

SUFFIXES = {
    "c": (".c", ".h", ".cpp", ".cc"),
    "python": (".py",),
    "javascript": (".js", ".mjs"),
    "csharp": (".cs",),
    "gdscript": (".gd",),
    "lua": (".lua",),
    "rust": (".rs",),
    "rules": (".txt", ".rules"),
    "dot": (".dot", ".gv"),
}
GOALS = ("speed", "size", "readable")

# These show a policy and do not run it, so they need no lowering. Each module has a `generate` of its own.
DESCRIPTIONS = {"rules": "dpic_codegen.rule_text", "dot": "dpic_codegen.dot"}

_ALIASES = {
    "js": "javascript",
    "cs": "csharp",
    "c#": "csharp",
    "gd": "gdscript",
    "py": "python",
    "rs": "rust",
}


def target_named(name: str) -> str:
    target = _ALIASES.get(name.lower(), name.lower())
    if target not in SUFFIXES:
        hint = suggestion(name, SUFFIXES) or f"; the targets are {', '.join(SUFFIXES)}"
        raise DpicError(f"there is no target {name!r}{hint}")
    return target


def target_of(path: Path) -> str | None:
    """The target that a file's name implies."""
    return next((target for target, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes), None)


def header_beside(path: Path) -> Path | None:
    """Where the header of a C file goes."""
    return path.with_suffix(".h") if path.suffix.lower() in (".c", ".cpp", ".cc") else None


def generate(policy: Policy, options: Options, own: Path | None = None) -> tuple[str, str | None]:
    """The one self-contained file, and for C its header file. `own` is a folder of the user's templates."""
    _check(options, own)
    if options.target in DESCRIPTIONS:
        return import_module(DESCRIPTIONS[options.target]).generate(policy, options.name, own), None
    w = Writer(policy, Syntax(options.target, own), options.name, own)
    program = lower(w, options.optimize, options.scores)
    context = interface(w, options) | {
        "header": header(w, options),
        "program": program,
        "definitions": list(w.definitions.values()),
        "used": w.syntax.used,
        "doubles": w.needs_doubles,
        "body": lambda lines: "\n".join(w.indented(w.reading(lines))),
    }
    code = render(options.target, "policy.j2", own, **context)
    return code, render("c", "header.j2", own, **context) if options.target == "c" else None


def interface(w: Writer, options: Options) -> dict[str, Any]:
    """What a template must know to declare or to call the entry points."""
    policy, body = w.policy, w.policy.body
    if isinstance(body, Ensemble):
        n_scores, scores_type = len(body.base), w.type("float" if body.precision == "float32" else "double")
    else:
        n_scores, scores_type = sum(map(len, policy.heads)) * options.scores, w.type("double")
    labels = {
        f"_{k}" if len(policy.heads) > 1 else "": [literals.string(w.syntax, label) for label in head.labels]
        for k, head in enumerate(policy.heads)
        if not head.is_integer
    }
    return {
        "policy": policy,
        "name": options.name,
        "NAME": options.name.upper(),
        "Name": "".join(word[:1].upper() + word[1:] for word in options.name.split("_")),
        "n_inputs": len(policy.inputs),
        "n_actions": len(policy.action_names),
        "n_scores": n_scores,
        "single": len(policy.heads) == 1,
        "real": w.type(w.real),
        "action_type": w.type("value" if policy.heads else "float"),
        "scores_type": scores_type,
        "labels": labels,
        "largest_value": max((abs(v) for h in policy.heads if h.is_integer for v in h.values), default=0),  # type: ignore[arg-type]
    }


def _check(options: Options, own: Path | None) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", options.name):
        raise DpicError(f"the name {options.name!r} must be a letter and then up to 62 letters, digits or _")
    if options.optimize not in GOALS:
        raise DpicError(f"optimize is {options.optimize!r}, not one of {', '.join(GOALS)}")
    if own and not any(own.glob("*.j2")) and not (own / "syntax.toml").exists():
        raise DpicError(f"{own} is not a folder that holds policy.j2 or syntax.toml")
