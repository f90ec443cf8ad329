"""The methods of shield synthesis, tried in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from dpic.base.deadline import time_limit
from dpic.expressions.expression import FALSE
from dpic.policy.policy import Policy
from dpic.spec.claims import read_claims
from dpic.spec.rules import RuleFile
from dpic_verify.closed_loop.sets.formulas import load_formulas
from dpic_verify.closed_loop.shields import fitting
from dpic_verify.closed_loop.shields.games import load_kernels
from dpic_verify.closed_loop.shields.polytopes import limits
from dpic_verify.closed_loop.shields.problem import (
    NoShield,
    Problem,
    Solution,
    problem_of,
    synthesised,
    without_trees,
)
from dpic_verify.step.shielding import Shield, build_shield

Method = Callable[[Problem], Solution | NoShield | None]
"""It gives None for a problem that is not of its kind."""


def _methods(problem: Problem) -> list[Method]:
    """Polytopes are quicker and smaller, but make no use of an episode's end."""
    methods: list[Method] = [limits.synthesise, fitting.synthesise]
    return methods if problem.system.ends == FALSE else methods[::-1]


def for_claims(policy: Policy, file: RuleFile, seconds: float) -> tuple[Policy | None, str]:
    """The policy with a shield for a file's rules and claims, and a line about it. Or None, and why.

    It replaces any shield that the policy has from claims.
    """
    problem = problem_of(read_claims(file, policy))
    if problem is None:
        return None, "a shield enforces `fails`, and claims with `always` and no `from`; there are none"
    name = problem.claim.name
    old = [own for own in synthesised(policy) if own != name]
    base = reduce(without_trees, [name, *old], policy)
    ruled = build_shield(base, file, seconds).apply(base) if file.rules else base
    found = synthesise(replace(problem, policy=ruled), seconds)
    if isinstance(found, NoShield):
        return None, f"{name!r} {'can have no shield' if found.certain else 'got no shield'}: {found.reason}"
    summary = "".join([found.summary, *(f"; it replaces the shield for {own!r}" for own in old)])
    return Shield(found.guards, found.clamps).apply(ruled), summary


def synthesise(problem: Problem, seconds: float) -> Solution | NoShield:
    """The first shield that a method finds, or else a proof that there is none, or the first reason given."""
    if problem.system.is_empty:
        return NoShield("there is no start")
    reasons = []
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
