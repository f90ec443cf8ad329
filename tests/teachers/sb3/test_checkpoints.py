import io
import json
import pickle
import subprocess
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dpic
from dpic import DpicError, TeacherOptions, load_teacher
from dpic.learn.teaching import Expert
from dpic.rollout.task import open_task
from dpic.teachers.network import ACTIVATIONS
from tests import needs
from tests.teachers.models import (
    BOX,
    CHOICE,
    MIXED,
    TORQUES,
    Noise,
    assert_acts_alike,
    contrib,
    model_of,
    samples,
    sb3,
    torch,
)

SDE = {"use_sde": True}
KINDS = {
    "dqn": lambda: model_of("DQN"),
    "qrdqn": lambda: model_of("QRDQN", n_quantiles=7),
    "a2c": lambda: model_of("A2C", net_arch={"pi": [9], "vf": [4, 4]}),
    "trpo": lambda: model_of("TRPO"),
    "maskable": lambda: model_of("MaskablePPO", actions=spaces.MultiDiscrete([2, 3])),
    "no hidden layer": lambda: model_of("PPO", net_arch=[]),
    "deep": lambda: model_of("DQN", net_arch=[16] * 6, activation_fn=torch.nn.Tanh),
    "heads": lambda: model_of("PPO", actions=spaces.MultiDiscrete([3, 2, 4])),
    "buttons": lambda: model_of("PPO", actions=spaces.MultiBinary(3)),
    "maskable buttons": lambda: model_of("MaskablePPO", actions=spaces.MultiBinary(3)),
    "heads from -1": lambda: model_of("PPO", actions=spaces.MultiDiscrete([3, 2], start=[-1, 4])),
    "grid of actions": lambda: model_of("SAC", actions=spaces.Box(-2, 3, (2, 2)), net_arch=[]),
    "grid of lamps": lambda: model_of("A2C", spaces.MultiBinary((2, 3)), share_features_extractor=False),
    "discrete input": lambda: model_of("PPO", spaces.Discrete(9)),
    "discrete inputs": lambda: model_of("DQN", spaces.MultiDiscrete([3, 5])),
    "grid": lambda: model_of("PPO", spaces.Box(-3, 3, (3, 2))),
    "dict": lambda: model_of("PPO", MIXED),
    "gaussian": lambda: model_of("PPO", actions=TORQUES),
    "gsde": lambda: model_of("A2C", actions=TORQUES, settings=SDE),
    "squashed gsde": lambda: model_of("PPO", actions=TORQUES, settings=SDE, squash_output=True),
    "sac": lambda: model_of("SAC", MIXED, TORQUES),
    "sac gsde": lambda: model_of("SAC", actions=TORQUES, settings=SDE, clip_mean=0.7),
    "tqc": lambda: model_of("TQC", actions=TORQUES),
    "td3": lambda: model_of("TD3", actions=TORQUES),
    "ddpg": lambda: model_of("DDPG", actions=TORQUES),
    "ars": lambda: model_of("ARS", actions=TORQUES),
    "ars without bias": lambda: model_of("ARS", with_bias=False, activation_fn=torch.nn.Tanh),
    "linear ars": lambda: model_of("ARS", actions=TORQUES, policy="LinearPolicy"),
    "squashed linear ars": lambda: model_of(
        "ARS", actions=TORQUES, policy="LinearPolicy", squash_output=True
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(model):
        model.save(tmp_path / "model.zip")
        return tmp_path / "model.zip"

    return save


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_acts_as_the_library_does(kind, saved):
    model = KINDS[kind]()
    assert_acts_alike(pickle.loads(pickle.dumps(load_teacher(saved(model)))), model)


@pytest.mark.parametrize("kind", KINDS)
def test_a_live_policy_acts_as_the_library_does(kind):
    model = KINDS[kind]()
    assert_acts_alike(load_teacher(model.policy), model)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_gives_the_networks_own_q_values(name, saved):
    activation = next(getattr(torch.nn, each) for each in dir(torch.nn) if each.lower() == name)
    model = model_of("DQN", activation_fn=activation)
    _, rows = samples(BOX)
    expected = model.q_net(torch.tensor(rows)).detach()
    np.testing.assert_allclose(load_teacher(saved(model)).scores(rows), expected, atol=1e-4)


def test_relu_where_the_default_is_tanh_gives_the_networks_own_logits(saved):
    model = model_of("PPO", activation_fn=torch.nn.ReLU)
    _, rows = samples(BOX)
    teacher = load_teacher(saved(model))
    expected = model.policy.get_distribution(torch.tensor(rows)).distribution.logits.detach()
    assert teacher.kind == "logits"
    np.testing.assert_allclose(torch.tensor(teacher.scores(rows)).log_softmax(1), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["sac", "td3", "ddpg", "tqc"])
def test_the_critic_values_actions_in_the_environments_units(kind, saved):
    model = KINDS[kind]()
    (batch, rows), (_, actions) = samples(model.observation_space), samples(TORQUES)
    scaled = torch.tensor(model.policy.scale_action(actions))
    values = model.critic(model.policy.obs_to_tensor(batch)[0], scaled)
    expected = (values.flatten(1) if kind == "tqc" else torch.hstack(values)).mean(1).detach()
    np.testing.assert_allclose(load_teacher(saved(model)).values(rows, actions), expected, atol=1e-4)


def test_a_gaussian_policy_keeps_its_noise_and_bounds(saved):
    model = KINDS["gaussian"]()
    teacher = load_teacher(saved(model))
    assert teacher.std == pytest.approx(model.policy.log_std.exp().tolist())
    assert (teacher.low, teacher.high, teacher.gamma) == ((-2, 0), (2, 5), 0.99)


def test_dict_keys_in_another_order_are_matched_by_name(saved):
    model = KINDS["dict"]()
    reordered = spaces.Dict(list(MIXED.spaces.items())[::-1])
    assert list(reordered) != list(MIXED)
    assert_acts_alike(load_teacher(saved(model), observation_space=reordered), model, reordered)


def test_a_network_trained_on_flattened_observations_takes_the_original_ones(saved):
    model = model_of("PPO", spaces.flatten_space(MIXED))
    batch, rows = samples(MIXED)
    flat = [spaces.flatten(MIXED, {key: batch[key][row] for key in batch}) for row in range(len(rows))]
    teacher = load_teacher(saved(model), observation_space=MIXED)
    assert teacher.act(rows)[:, 0].tolist() == model.predict(np.array(flat), deterministic=True)[0].tolist()


class Doubling(sb3.common.torch_layers.FlattenExtractor):
    def forward(self, observations):
        return 2 * observations + 1


class Contrary(sb3.common.policies.ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 2 - super()._predict(observation, deterministic)


class Reversing(sb3.common.policies.ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent):
        return super()._get_action_dist_from_latent(-latent)


@pytest.mark.parametrize(
    ("custom", "cause"),
    [
        ({"activation_fn": lambda: torch.nn.LeakyReLU(0.5)}, "an activation"),
        ({"activation_fn": torch.nn.PReLU}, "an activation"),
        ({"features_extractor_class": Doubling}, "a features extractor"),
        ({"policy": Reversing}, "a policy class"),
    ],
)
def test_custom_code_is_refused_in_a_file_and_run_in_a_live_model(custom, cause, saved):
    model = model_of("PPO", **custom)
    with pytest.raises(DpicError, match=f"{cause}.*cannot rebuild from a file"):
        load_teacher(saved(model))
    assert_acts_alike(load_teacher(model), model)


def test_a_live_model_that_was_changed_after_it_was_built_is_not_rebuilt():
    model = model_of("PPO")
    model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    assert_acts_alike(load_teacher(model), model)


def test_a_live_model_gives_the_teacher_of_its_checkpoint_and_may_go_on_training(saved):
    model = model_of("A2C").learn(10)
    live, stored = load_teacher(model), load_teacher(saved(model))
    model.learn(10)
    _, rows = samples(BOX)
    assert live.digest == stored.digest and np.array_equal(live.scores(rows), stored.scores(rows))


def test_a_recurrent_policy_is_refused(saved):
    model = model_of("RecurrentPPO", policy="MlpLstmPolicy", lstm_hidden_size=4)
    for source in (saved(model), model):
        with pytest.raises(DpicError, match="is recurrent"):
            load_teacher(source)


def test_an_image_policy_teaches_only_a_tree_that_has_other_inputs(saved):
    screen = spaces.Box(0, 255, (36, 44, 3), np.uint8)
    model = model_of("DQN", screen, policy="CnnPolicy", features_extractor_kwargs={"features_dim": 8})
    with pytest.raises(DpicError, match="looks at images"):
        load_teacher(saved(model))
    batch, rows = samples(screen, 3)
    teacher = load_teacher(saved(model), observation_space=screen, separate_observation=True)
    expected = model.q_net(model.policy.obs_to_tensor(batch)[0]).detach()
    np.testing.assert_allclose(teacher.scores(rows), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "observations", "actions", "message"),
    [
        ("dqn", spaces.Box(0, 1, (4,)), CHOICE, "takes 5 inputs, but the observations have 4"),
        ("dqn", BOX, spaces.Discrete(2), "has 3 discrete actions, but the environment has 2"),
        ("dqn", BOX, TORQUES, "the environment has continuous actions of size 2"),
        ("grid", spaces.Box(0, 1, (3,)), CHOICE, "stacked frames"),
        ("grid", spaces.Box(0, 1, (2, 3)), CHOICE, r"shape \(3, 2\) where there is one of \(2, 3\)"),
        ("td3", BOX, spaces.Box(-1, 1, (2,)), r"acts from \[-2, 0\] to \[2, 5\]"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(kind, observations, actions, message, saved):
    with pytest.raises(DpicError, match=message):
        load_teacher(saved(KINDS[kind]()), observation_space=observations, action_space=actions)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: model_of("CrossQ", actions=TORQUES).policy, "continuous"),
        (lambda: contrib.ARS("MlpPolicy", Noise(), zero_policy=False, seed=0), "actions"),
        (lambda: model_of("QRDQN", n_quantiles=3).policy.quantile_net, "actions"),
        (lambda: model_of("DQN", spaces.Discrete(9)).q_net, "actions"),
        (lambda: model_of("PPO", policy=Contrary), "actions"),
    ],
)
def test_a_live_model_that_chooses_in_its_own_way_acts_as_its_predict(make, kind):
    model = make()
    teacher = load_teacher(model)
    assert teacher.kind == kind
    assert_acts_alike(teacher, model)


def test_a_model_on_actions_from_minus_one_plays_and_teaches_those_of_its_training(saved):
    class Recording(Noise):
        def step(self, action):
            taken.append(action)
            return super().step(action)

    taken, space = [], spaces.Discrete(3, start=-1)
    model = model_of("PPO", actions=space, settings={"n_steps": 64}, env=Recording(BOX, space)).learn(64)
    assert set(taken) == {0, 1, 2}
    _, rows = samples(BOX)
    expected = model.predict(rows, deterministic=True)[0].tolist()
    for source in (saved(model), model.policy):
        expert = Expert.for_task(source, open_task(Noise(BOX, space)))
        assert [expert.act(row) for row in rows] == expected
        assert expert.task.heads[0].values == (0, 1, 2)
    tree = dpic.distill(model, Noise(BOX, space), max_leaves=2, steps=1000, workers=1)
    assert tree.heads[0].values == (0, 1, 2)
    assert dpic.eval(tree, Noise(BOX, space), episodes=2).episodes == 2
    shifted = model_of("PPO")  # as when a wrapper moved the actions for training
    expert = Expert.for_task(shifted.policy, open_task(Noise(BOX, space)))
    assert [expert.act(row) + 1 for row in rows] == shifted.predict(rows, deterministic=True)[0].tolist()


def test_discrete_observations_that_the_library_encodes_otherwise_are_refused(saved):
    model = model_of("PPO", spaces.Discrete(4, start=1))
    for source in (saved(model), model):
        with pytest.raises(DpicError, match="does not start at 0"):
            load_teacher(source)
    with pytest.raises(DpicError, match=r"of \[3, 5\] values where there are \[5, 3\]"):
        load_teacher(saved(KINDS["discrete inputs"]()), observation_space=spaces.MultiDiscrete([5, 3]))


def test_an_unknown_setting_or_tensor_is_refused_by_name(saved):
    model = model_of("PPO")
    model.policy.register_buffer("input_scale", torch.ones(5))
    with pytest.raises(DpicError, match="a tensor, 'input_scale'"):
        load_teacher(saved(model))
    model.policy_kwargs["temperature"] = 2
    with pytest.raises(DpicError, match="a setting, 'temperature'"):
        load_teacher(saved(model))


def test_an_option_that_a_checkpoint_would_ignore_is_refused(saved):
    with pytest.raises(DpicError, match="describes its own network"):
        load_teacher(saved(KINDS["dqn"]()), TeacherOptions(activation="tanh"))


def test_diverged_weights_are_refused(saved):
    model = KINDS["dqn"]()
    model.q_net.q_net[2].bias.data[0] = torch.nan
    with pytest.raises(DpicError, match="weights are NaN"):
        load_teacher(saved(model))


def test_the_shared_layers_of_version_1_come_before_the_policys_own(saved, tmp_path):
    model = model_of("PPO")
    weights = {
        key.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"): tensor
        for key, tensor in model.policy.state_dict().items()
    }
    with zipfile.ZipFile(saved(model)) as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        old.writestr("data", new.read("data"))
        with old.open("policy.pth", "w") as file:
            torch.save(weights, file)
    assert_acts_alike(load_teacher(tmp_path / "old"), model)


def test_every_zoo_checkpoint_acts_as_the_librarys_network_with_its_weights():
    paths = [path for path in sorted(needs.zoo().glob("*/*/*.zip")) if _is_installed_task(path)]
    assert paths
    for path in paths:
        env = gymnasium.make(path.stem.replace("-v2", "-v3"))
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
            weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        layers = {"net_arch": None} | data["policy_kwargs"]
        layers = {key: layers[key] for key in ("net_arch", "n_quantiles") if key in layers}
        settings = SDE if data["use_sde"] else {}
        model = model_of(path.parts[-3].upper(), env=env, settings=settings, **layers)
        model.policy.load_state_dict(weights)
        teacher = load_teacher(path, TeacherOptions(vecnormalize="none"), action_space=env.action_space)
        assert_acts_alike(teacher, model, spaces.Box(-1, 1, env.observation_space.shape))
        assert load_teacher(path).recorded_return is not None


def test_the_zoos_ars_checkpoint_acts_as_the_librarys_policy_with_its_weights():
    path, space = needs.zoo("ars/Hopper-v3_1/Hopper-v3.zip"), spaces.Box(-1, 1, (11,))
    model = model_of("ARS", space, spaces.Box(-1, 1, (3,)), "LinearPolicy")
    with zipfile.ZipFile(path) as archive:
        model.set_parameters(
            {"policy": torch.load(io.BytesIO(archive.read("policy.pth")), weights_only=True)}
        )
    assert_acts_alike(load_teacher(path, TeacherOptions(vecnormalize="none")), model)


def _is_installed_task(path):
    tasks = ("CartPole", "MountainCar", "Acrobot", "Pendulum-v1", "LunarLander", "BipedalWalker-")
    return path.stem.startswith(tasks) and path.parts[-3] in ("a2c", "dqn", "ppo", "qrdqn", "sac")


def test_a_checkpoint_opens_without_torch(saved):
    code = (
        "import sys, dpic; dpic.load_teacher(sys.argv[1]); assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, saved(KINDS["sac"]())], check=True)
