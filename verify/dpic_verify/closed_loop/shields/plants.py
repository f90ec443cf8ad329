"""The system with its loop opened: where a step leads from boxes of states, under boxes of actions."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from dpic.base.signature import Inputs
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.spec.systems import System
from dpic.tape.lowering import written
from dpic.tape.program import Floats, Program, Tape
from dpic_verify.closed_loop.loops import NEXT, Loop
from dpic_verify.closed_loop.shields.images import Images, Mask, images_of, joined, values_program
from dpic_verify.closed_loop.shields.problem import Problem

_SOURCES_AT_ONCE = 1 << 16
_MOST_CORNERS = 8


def opened(problem: Problem) -> Problem:
    """The problem with a policy that only passes on an action, which it gets as the system's only noise.

    That is a joint action's index, or a value for each output.
    """
    policy, system = problem.policy, problem.system
    count, named = len(policy.outputs) or 1, len(system.disturbances) - len(system.noisy)
    splits = np.arange(0 if policy.outputs else len(policy.joint_actions) - 1)
    right = np.where(splits + 1 < len(splits), splits + 1, ~len(splits))
    tree = Tree(0 * splits, np.asarray(splits + 0.5), splits < 0, ~splits, right, np.ones(len(splits) + 1))
    body: Body
    if policy.outputs:
        formula = tuple(ex.Sum((1.0,), (ex.Input(index),)) for index in range(count))
        body = ContinuousTree(tree, np.array([[output.low for output in policy.outputs]]), (formula,))
    else:
        body = DiscreteTree(tree, np.array(policy.joint_actions))
    inputs = Inputs.numbered(count, "float64")
    system = replace(
        system,
        disturbances=(*system.disturbances[:named], *inputs.names),
        bounds=np.pad(system.bounds[:, :named], [(0, 0), (0, count)]),
        observations=(ex.Number(0),) * count,
        noisy=tuple(range(count)),
    )
    passing = Policy(inputs=inputs, body=body, heads=policy.heads, outputs=policy.outputs)
    return Problem(passing, system, problem.claim)


class OpenLoop:
    """For a system that moves in steps. A box of states has only the variables at the places `axes`.

    Those are the ones that the claim can depend on. `work` counts effort as `Loop.work` does. If it
    `is_certain`, the hopeful images are the same as the others.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.system, self.work = problem, problem.system, 0.0
        self._opened = own = opened(problem)
        # As steps, the derivatives read the same variables.
        steps = tuple(own.system.flow.get(index, term) for index, term in enumerate(own.system.step))
        loop = Loop(own.policy, replace(own.system, step=steps, flow={}), own.claim)
        self.axes = np.flatnonzero(loop.relevant)
        self.names = [self.system.states[axis] for axis in self.axes]
        self.start = self.system.start[:, self.axes]
        self.pushes = self.system.bounds[:, : len(self.system.disturbances) - len(self.system.noisy)]
        self.is_certain = not self.system.flow and bool((self.pushes[0] == self.pushes[1]).all())
        self._step = self._on_axes(loop.reduced.step)
        self.may_start_broken = bool(images_of(loop.start, self._variables(self.start[None])).breaks[0])

    def _on_axes(self, program: Program) -> Program:
        return program._replace(results=program.results[[*range(NEXT), *(NEXT + self.axes)]])

    @cached_property
    def corners(self) -> Floats:
        """Some extreme values of the disturbances, each as a box."""
        wide = np.flatnonzero(self.pushes[0] < self.pushes[1])
        sides = np.zeros((min(2 ** len(wide), _MOST_CORNERS), self.pushes.shape[1]), np.int64)
        sides[:, wide] = np.arange(len(sides))[:, None] >> np.arange(len(wide)) % 3 & 1
        return np.repeat(np.take_along_axis(self.pushes, sides, axis=0)[:, None], 2, axis=1)

    def _variables(self, states: Floats, rest: Floats | None = None) -> Floats:
        """Boxes of all the state's variables, the others being anything, and then the `rest`."""
        rest = self._opened.system.bounds if rest is None else rest
        boxes = np.full((len(states), 2, len(self.system.states) + rest.shape[-1]), math.nan)
        boxes[:, :, self.axes], boxes[:, :, len(self.system.states) :] = states, rest
        return boxes

    def images(self, states: Floats, actions: Floats, wanted: Mask, hopeful: bool = False) -> Images:
        """The image of each box `states[cell]` under `actions[cell, option]`, where that is `wanted`.

        States that break the claim have none. If it is `hopeful`, there is one for each of the `corners`, and
        it need not tell of a break. Otherwise it holds for all disturbances.
        """
        pushes, parts = self.corners if hopeful else self.pushes[None], []
        cells, options = np.nonzero(wanted)
        for rows in np.array_split(np.arange(len(cells)), 1 + len(cells) * len(pushes) // _SOURCES_AT_ONCE):
            cell, option = cells[rows].repeat(len(pushes)), options[rows].repeat(len(pushes))
            rest = np.concatenate([np.tile(pushes, (len(rows), 1, 1)), actions[cell, option]], axis=2)
            parts.append(self.stepped(states[cell], rest, hopeful))
        return joined(parts).spread(wanted.ravel().repeat(len(pushes)))

    def stepped(self, states: Floats, rest: Floats, hopeful: bool) -> Images:
        """One image for each box of states, with its own box of the disturbances and then the action."""
        found = self._moved(self._variables(states, rest), hopeful)
        self.work += found.work
        if (unknown := np.isnan(found.boxes).any(axis=(1, 2))).any():
            owners = found.owners[unknown]
            found.breaks[owners] = found.ends[owners] = True
            found.boxes[unknown] = [[-math.inf], [math.inf]]
        return found

    def _moved(self, sources: Floats, hopeful: bool) -> Images:
        return images_of(self._step, sources)

    def sensed(self) -> tuple[Tape, list[int]]:
        """A tape over the state, the disturbances and the noise, and the policy's inputs on it."""
        system = self.system
        tape = Tape(len(system.states) + len(system.disturbances))
        inputs = named_values(tape, system, self.problem.policy)
        obs = [written(tape, observation, inputs) for observation in system.observations]
        for noise, index in enumerate(system.noisy, len(system.states) + self.pushes.shape[1]):
            obs[index] = tape.apply(op.ADD, obs[index], noise)
        is_single = self.problem.policy.inputs.precision == "float32"
        return tape, [tape.apply(op.FLOAT32, value) for value in obs] if is_single else obs

    def sensed_images(self, tape: Tape, values: list[int], states: Floats) -> Images:
        """For each box of states, boxes that hold some registers of a `sensed` tape."""
        found = images_of(values_program(tape, values), self._variables(states, self.system.bounds))
        self.work += found.work
        return found


def named_values(tape: Tape, system: System, policy: Policy) -> list[int]:
    """What a system's expressions read before there is an action: its variables, then each definition."""
    inputs = list(range(len(system.states) + len(system.disturbances) - len(system.noisy)))
    for definition in system.definitions:
        inputs.append(written(tape, definition, inputs, [tape.number(math.nan)] * len(policy.action_names)))
    return inputs
