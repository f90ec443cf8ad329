"""Distil a neural policy into a small tree, compile it, and prove it safe."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that a command pays only for what it needs.
_EXPORTS = {
    "DistillError": "dpic.workflows.distill_online",
    "DpicError": "dpic.base.errors",
    "DpicTree": "dpic.learn.estimator",
    "LogFile": "dpic.workflows.states",
    "LogOptions": "dpic.logs.options",
    "Policy": "dpic.policy.policy",
    "TeacherOptions": "dpic.teachers.options",
    "Verification": "dpic_verify.reports",
    "check": "dpic.workflows.check",
    "collect": "dpic.workflows.collect",
    "compile": "dpic.workflows.compile",
    "demo": "dpic.workflows.demo",
    "diff": "dpic.workflows.diff",
    "distill": "dpic.workflows.distill",
    "eval": "dpic.workflows.eval",
    "explain": "dpic.workflows.explain",
    "fitted_q": "dpic.teachers.train.fitted_q",
    "info": "dpic.workflows.info",
    "load": "dpic.workflows.sources",
    "load_teacher": "dpic.teachers.loading",
    "make_env": "dpic.envs.system",
    "recheck": "dpic.workflows.recheck",
    "replay": "dpic.workflows.replay",
    "report": "dpic.workflows.report",
    "robustness": "dpic.workflows.robustness",
    "shield": "dpic.workflows.shield",
    "train": "dpic.workflows.train",
    "verify": "dpic.workflows.verify",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'dpic' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_EXPORTS[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
