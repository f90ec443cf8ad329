"""A policy, a system with `flow` and a claim, as three programs over one list of variables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpic.base.errors import DpicError
from dpic.expressions import operators as op
from dpic.expressions.expression import Not
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic.tape.lowering import decision, robustness, written
from dpic.tape.program import Floats, Integers, Program, Tape
from dpic_verify.closed_loop.flow.rounding import TINY

CONDITION, FAILED, ENDED, HELD = range(4)  # the results of `decide`; `watch` has the first two


class Programs(NamedTuple):
    """The variables are the state, the disturbances, the noise, and last those that a decision sets.

    Those hold the action, and then the next value of each variable in `stepping`, until the period is over.
    `decide` gives them from HELD on. `flow` gives the derivative of each variable in `moving`. `bounds` has
    (low, high) rows for the disturbances and the noise, of which the first `n_pushes` may act on the flow.
    """

    decide: Program
    watch: Program
    flow: Program
    moving: Integers
    stepping: Integers
    bounds: Floats
    n_states: int
    n_pushes: int
    n_variables: int
    period: float


@dataclass(frozen=True, eq=False)
class Plant:
    """Only the state variables that are `followed` change. `view` gives the policy's inputs.

    `margins` gives the robustness of the condition, and of not failing.
    """

    policy: Policy
    system: System
    claim: Claim
    programs: Programs
    view: Program
    margins: Program
    followed: list[int]


def plant_of(policy: Policy, system: System, claim: Claim, whole: bool = False) -> Plant:
    """Unless the `whole` state is asked for, what the claim cannot depend on stands still."""
    if (system.period or 0) < TINY:  # its substeps would underflow
        raise DpicError(f"period: a proof needs at least {TINY:g} seconds")
    n_states, n_given = len(system.states), len(system.states) + len(system.disturbances)
    n_named, n_actions = n_given - len(system.noisy), len(policy.action_names)
    stepping = [index for index in range(n_states) if index not in system.flow]
    n_variables = n_given + n_actions + len(stepping)
    tape, held = Tape(n_variables), range(n_given, n_given + n_actions)

    def inputs(action: Sequence[int]) -> list[int]:
        registers = list(range(n_named))
        for definition in system.definitions:
            registers.append(written(tape, definition, registers, action))
        return registers

    now = inputs([tape.number(math.nan)] * n_actions)
    conditions = [written(tape, part, now) for part in (claim.condition, system.fails, system.ends)]
    obs = [written(tape, observation, now) for observation in system.observations]
    for noise, index in enumerate(system.noisy, n_named):
        obs[index] = tape.apply(op.ADD, obs[index], noise)
    if policy.inputs.precision == "float32":
        obs = [tape.apply(op.FLOAT32, value) for value in obs]
    action = decision(tape, policy, obs)
    deciding, holding = inputs(action), inputs(held)
    equations = {index: written(tape, system.step[index], deciding, action) for index in stepping}
    equations |= {index: written(tape, term, holding, held) for index, term in system.flow.items()}

    sources = equations | dict(zip(held, action, strict=True))
    needed = set(sources) if whole else _needed(tape, conditions, sources)
    moving = sorted(needed & set(system.flow))
    sets = [sources[row] if row in needed else tape.false for row in held]
    sets += [equations[index] if index in needed else index for index in stepping]
    programs = Programs(
        tape.program([*conditions, *sets]),
        tape.program(conditions[:ENDED]),
        tape.program([equations[index] for index in moving]),
        np.array(moving, np.int64),
        np.array(stepping, np.int64),
        np.array(system.bounds, np.float64, order="C"),
        n_states,
        n_named - n_states,
        n_variables,
        float(system.period or 0),
    )
    margins = [robustness(tape, part, now) for part in (claim.condition, Not(system.fails))]
    followed = [index for index in range(n_states) if index in needed]
    return Plant(policy, system, claim, programs, tape.program(obs), tape.program(margins), followed)


def _needed(tape: Tape, results: Sequence[int], sources: dict[int, int]) -> set[int]:
    """The variables that results read, and those that their sources read in turn."""
    needed: set[int] = set()
    while fresh := (tape.needed(results)[0] & set(sources)) - needed:
        needed |= fresh
        results = [sources[variable] for variable in fresh]
    return needed
