"""A failing episode, checked against the Policy itself and played again in Gymnasium."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from dpic.base.deadline import time_limit, timed
from dpic.tape.interpreter import evaluate
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.falsification import played
from dpic_verify.closed_loop.engines.findings import Failure, Trials
from dpic_verify.closed_loop.loops import BROKEN, GOING, Loop
from dpic_verify.closed_loop.results import Trajectory
from dpic_verify.closed_loop.simulation import simulate

_LEAST_SECONDS = 0.3


def place(env: Any, state: Floats) -> None:
    """Put a built-in model's environment, once it is reset, in a state."""
    env.unwrapped.state = np.array(state, dtype=np.float64)


def trajectory_of(loop: Loop, failure: Failure, end: float) -> tuple[Trajectory, bool | None]:
    """The episode, and whether it fails in Gymnasium too, or None if it was not played there.

    A shorter start and the replay are given up soon after `end`, a time on the monotonic clock.
    """
    with time_limit(max(end - time.monotonic(), _LEAST_SECONDS)):
        failure = _shortened(loop, failure)
    policy, system, steps, trial = loop.policy, loop.system, failure.steps, failure.trial
    states = simulate(loop, trial.starts, trial.disturbances, steps, recorded=steps).track[0]
    pushes = trial.unrolled(steps + 1)[0]
    inputs, decisions = np.hsplit(evaluate(loop.view, np.hstack([states, pushes])), [len(policy.inputs)])
    own = policy.decisions(inputs)
    if not np.array_equal(own, decisions):
        raise AssertionError("the simulated policy differs from the policy")
    actions = [policy.action_of(tuple(decision)) for decision in own.tolist()]
    in_gymnasium = _fails_in_gymnasium(loop, states[0], pushes, end)
    episode = Trajectory(
        input=tuple(inputs[0].tolist()),
        action=actions[0],
        state_names=system.states,
        start=tuple(states[0].tolist()),
        trajectory=tuple(map(tuple, states.tolist())),
        actions=tuple(actions[:steps]),
        disturbances=dict(zip(system.disturbances, map(tuple, pushes[:steps].T.tolist()), strict=True)),
        replayed_in=system.environment if in_gymnasium else None,
    )
    return episode, in_gymnasium


def _shortened(loop: Loop, failure: Failure) -> Failure:
    """The same failure from a start with as few digits as will do."""
    starts = np.array(
        [[float(f"{value:.{digits}g}") for value in failure.trial.starts[0]] for digits in range(1, 18)]
    )
    for start in np.clip(starts, *loop.system.start):
        if shorter := played(loop, Trials(start[None], failure.trial.disturbances), failure.steps)[1]:
            return shorter
    raise AssertionError("a failing episode does not fail again")


def _fails_in_gymnasium(loop: Loop, start: Floats, noise: Floats, end: float) -> bool | None:
    """The environment moves the state. The model's observations, with their noise, show it to the policy."""
    if loop.system.environment is None:
        return None
    import gymnasium

    policy, state, ended = loop.policy, start, False
    env: Any = gymnasium.make(loop.system.environment).unwrapped
    with env, time_limit(max(end - time.monotonic(), _LEAST_SECONDS)):
        env.reset(seed=0)
        place(env, start)
        outcome = evaluate(loop.simulated_start, state[None])[0]
        for step, row in enumerate(timed(noise[:-1]), 1):
            if ended or not outcome[GOING]:
                break
            action = policy.act(evaluate(loop.view, np.append(state, row)[None])[0, : len(policy.inputs)])
            is_choice = isinstance(env.action_space, gymnasium.spaces.Discrete)
            ended = env.step(
                np.array(action, int).item() if is_choice else np.array(action, np.float32).reshape(1)
            )[2]
            state = np.array(env.state, dtype=np.float64)
            judge = loop.simulated_start if step < loop.claim.first else loop.simulated_state
            outcome = evaluate(judge, state[None])[0]
        return bool(outcome[BROKEN] or (outcome[GOING] and not loop.claim.always))
    return None
