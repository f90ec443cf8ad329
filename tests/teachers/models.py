"""Small Stable-Baselines3 models, and what the library itself makes of them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from dpic.rollout.spaces import row_reader
from tests import needs

torch = needs.module("torch")
sb3 = needs.module("stable_baselines3")
contrib = needs.module("sb3_contrib")

BOX = spaces.Box(-3, 3, (5,))
CHOICE = spaces.Discrete(3)
TORQUES = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))
MIXED = spaces.Dict(
    [("speed", spaces.Box(0, 9, (2,))), ("gear", spaces.Discrete(4)), ("lamps", spaces.MultiBinary(3))]
)


class Noise(gymnasium.Env):
    def __init__(self, observations=BOX, actions=CHOICE):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


class Wrapped(torch.nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.inner = function, torch.nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs)


def model_of(algo, observations=BOX, actions=CHOICE, policy=None, env=None, settings=(), **layers):
    """Untrained, with weights large enough that every activation and bound matters."""
    kind = getattr(sb3, algo, None) or getattr(contrib, algo)
    policy = policy or ("MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy")
    off_policy = issubclass(kind, sb3.common.off_policy_algorithm.OffPolicyAlgorithm)
    model = kind(
        policy,
        env or Noise(observations, actions),
        policy_kwargs=layers if policy == "LinearPolicy" else {"net_arch": [24, 16]} | layers,
        seed=0,
        **({"buffer_size": 50} if off_policy else {}) | dict(settings),
    )
    model.set_logger(sb3.common.logger.Logger(None, []))
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights.normal_(0, 2 / weights.shape[1] ** 0.5 if weights.ndim == 2 else 0.1)
    return model


def samples(space, count=40):
    """Observations as the library batches them, and as rows."""
    space.seed(1)
    each = [space.sample() for _ in range(count)]
    rows = np.array([row_reader(space)(observation) for observation in each], np.float32)
    if isinstance(space, spaces.Dict):
        return {key: np.array([observation[key] for observation in each]) for key in space}, rows
    return np.array(each), rows


def assert_acts_alike(teacher, model, space=None, normalise=lambda batch: batch):
    batch, rows = samples(space or model.observation_space)
    expected = model.predict(normalise(batch), deterministic=True)[0].reshape(len(rows), -1)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(teacher.act(rows), expected, atol=2e-4)
