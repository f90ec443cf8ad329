"""From a Policy to the text of a target."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from dpic.base.errors import DpicError
from dpic.policy.bodies import Ensemble
from dpic.policy.policy import Policy
from dpic_codegen import literals
from dpic_codegen.layouts.lowering import lower
from dpic_codegen.rendering import render
from dpic_codegen.syntax import Syntax
from dpic_codegen.targets.header import Options, header
from dpic_codegen.targets.table import TARGETS
from dpic_codegen.writer import REAL, Writer

GOALS = ("speed", "size", "readable")


def generate(policy: Policy, options: Options, own: Path | None = None) -> tuple[str, str | None]:
    """The one self-contained file, and its header file if any. `own` is a folder of the user's templates."""
    _check(options, own)
    target = TARGETS[options.target]
    if target.module:
        return import_module(target.module).generate(policy, options.name, own), None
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
    return code, render(options.target, "header.j2", own, **context) if target.header_suffix else None


def interface(w: Writer, options: Options) -> dict[str, Any]:
    """What a template must know to declare or to call the entry points."""
    policy, body = w.policy, w.policy.body
    if isinstance(body, Ensemble):
        n_scores, scores_type = len(body.base), w.type(REAL[body.precision])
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
        "Name": w.class_name,
        "n_inputs": len(policy.inputs),
        "n_actions": len(policy.action_names),
        "n_scores": n_scores,
        "single": len(policy.heads) == 1,
        "real": w.type(w.real),
        "action_type": w.type("value" if policy.heads else "float"),
        "scores_type": scores_type,
        "labels": labels,
        "largest_value": max(
            (abs(int(v)) for h in policy.heads if h.is_integer for v in h.values), default=0
        ),
    }


def _check(options: Options, own: Path | None) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", options.name):
        raise DpicError(f"the name {options.name!r} must be a letter and then up to 62 letters, digits or _")
    if options.optimize not in GOALS:
        raise DpicError(f"optimize is {options.optimize!r}, not one of {', '.join(GOALS)}")
    if own and not any(own.glob("*.j2")) and not (own / "syntax.toml").exists():
        raise DpicError(f"{own} is not a folder that holds policy.j2 or syntax.toml")
