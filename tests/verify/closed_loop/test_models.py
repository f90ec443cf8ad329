import gymnasium
import numpy as np
import pytest

from dpic.base.signature import Inputs, Output
from dpic.expressions.expression import Input, Sum
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.tape.interpreter import evaluate
from dpic_verify.closed_loop.loops import BROKEN, NEXT
from dpic_verify.closed_loop.replay import place
from tests.verify.closed_loop.worlds import WITH_THE_VELOCITY, loop_of, switch

SWING = Policy(
    inputs=Inputs.numbered(3),
    outputs=[Output("torque", -3, 3)],
    body=ContinuousTree(
        Tree([], [], [], [], [], [1.0]), [[0.0]], [[Sum((0.5, -1.25), (Input(2), Input(1)))]]
    ),
)
CASES = [
    ("MountainCar-v0", WITH_THE_VELOCITY, [[-1.2, -0.07], [0.6, 0.07]]),
    ("MountainCar-v0", switch(2, on=1, values=(1, 0)), [[-1.2, -0.07], [0.6, 0.07]]),
    ("CartPole-v1", switch(4, on=3), [[-2.4, -2, -0.21, -2], [2.4, 2, 0.21, 2]]),
    ("Pendulum-v1", SWING, [[-7, -8], [7, 8]]),
]


@pytest.mark.parametrize(("name", "policy", "box"), CASES)
def test_a_built_in_model_steps_observes_and_ends_as_gymnasium_does(name, policy, box):
    loop, env = loop_of(policy, name, eventually="False", within=1), gymnasium.make(name).unwrapped
    identical = []
    for state in np.random.default_rng(0).uniform(*box, (60, len(box[0]))):
        env.reset(seed=0)
        place(env, state)
        for _ in range(25):
            action = policy.act(evaluate(loop.view, state[None])[0, : len(policy.inputs)])
            obs, _, ended, _, _ = env.step(np.float32(action) if policy.outputs else action)
            results = evaluate(loop.simulated_step, state[None])[0]
            state = np.array(env.state, dtype=float)
            # NumPy may bring its own sin and cos, which differ from the C library's in the last place.
            np.testing.assert_allclose(results[NEXT:], state, rtol=0, atol=4e-15)
            identical.append((results[NEXT:] == state).all())
            assert results[BROKEN] == ended
            assert evaluate(loop.view, state[None])[0, : len(obs)].tolist() == obs.tolist()
            if ended:
                break
    assert np.mean(identical) > 0.9


@pytest.mark.parametrize(("name", "policy", "_"), CASES[1:])
def test_a_built_in_model_starts_where_gymnasium_does(name, policy, _):
    env, (low, high) = gymnasium.make(name).unwrapped, loop_of(policy, name, always="True").system.start
    starts = np.array([(env.reset(seed=seed), env.state)[1] for seed in range(500)])
    assert ((low <= starts) & (starts <= high)).all()
    assert (np.ptp(starts, axis=0) >= 0.98 * (high - low)).all()
