"""The methods of shield synthesis, tried in turn."""

from __future__ import annotations

from collections.abc import Callable

from dpic.base.deadline import time_limit
from dpic.expressions.expression import FALSE
from dpic_verify.closed_loop.sets.formulas import load_formulas
from dpic_verify.closed_loop.shields import fitting
from dpic_verify.closed_loop.shields.games import load_kernels
from dpic_verify.closed_loop.shields.polytopes import limits
from dpic_verify.closed_loop.shields.problem import (
    NoShield,
    Problem,
    Solution,
)

Method = Callable[[Problem], Solution | NoShield | None]
"""It gives None for a problem that is not of its kind."""


def _methods(problem: Problem) -> list[Method]:
    """Polytopes are quicker and smaller, but make no use of an episode's end."""
    methods: list[Method] = [limits.synthesise, fitting.synthesise]
    return methods if problem.system.ends == FALSE else methods[::-1]


def synthesise(problem: Problem, seconds: float) -> Solution | NoShield:
    """The first shield that a method finds, or else a proof that there is none, or the first reason given."""
    if problem.system.is_empty:
        return NoShield("there is no start")
    reasons: list[NoShield] = []
    load_kernels(problem)
    load_formulas()
    with time_limit(seconds):
        for method in _methods(problem):
            found = method(problem)
            if isinstance(found, Solution) or (found and found.certain):
                return found
            reasons += filter(None, [found])
        return reasons[0]
    return NoShield(f"none was found in {seconds:g} s; --timeout gives more")
