"""Where it is open what a network's outputs mean, dpic asks."""

import numpy as np
import pytest
from gymnasium import spaces

import dpic
from dpic import DpicError, TeacherOptions, load_teacher
from tests.teachers.models import BOX, TORQUES, Wrapped, assert_acts_alike, model_of, samples, torch

nn = torch.nn
ROWS = samples(BOX, 200)[1]
CENTRE, REACH = torch.tensor([0, 2.5]), torch.tensor([2, 2.5])


class Actor(nn.Module):
    """Gives the mean and the log deviation, as CleanRL's SAC does."""

    def __init__(self, body, mean, log_std, ending=lambda mean: mean):
        super().__init__()
        self.body, self.fc_mean, self.fc_logstd, self.ending = body, mean, log_std, ending

    def forward(self, seen):
        hidden = self.body(seen)
        return self.ending(self.fc_mean(hidden)), self.fc_logstd(hidden).tanh()


def actor_ending_in(ending):
    return Actor(nn.Linear(5, 4), nn.Linear(4, 2), nn.Linear(4, 2), ending)


def fitted(source, actions=TORQUES, **options):
    return load_teacher(source, TeacherOptions(**options), observation_space=BOX, action_space=actions)


def for_godot(export, body):
    policy = Wrapped(lambda seen, state: (body(seen), state), body)
    return export(policy, {"obs": (1, 5), "state_ins": (1,)}, ["output", "state_outs"])


def log_of(actions, path):
    names = [f"obs_{i}" for i in range(5)] + [f"action_{i}" for i in range(actions.shape[1])]
    np.savetxt(
        path / "log.csv", np.hstack([ROWS, actions]), delimiter=",", header=",".join(names), comments=""
    )
    return path / "log.csv"


def test_a_sac_actor_without_its_tanh_is_asked_about(export):
    model = model_of("SAC", actions=TORQUES)
    body, actor = model.actor.latent_pi, model.actor
    mean = nn.Sequential(body, actor.mu)
    for source in (export(mean, {"obs": (1, 5)}), mean, Actor(body, actor.mu, actor.log_std)):
        with pytest.raises(DpicError, match="does not say how its outputs become actions"):
            fitted(source)
        assert_acts_alike(fitted(source, outputs="tanh"), model)


def test_a_network_that_scales_its_own_actions_is_taken_at_its_word(export):
    module = actor_ending_in(lambda mean: mean.tanh() * REACH + CENTRE)
    expected = module(torch.tensor(ROWS))[0].detach()
    for source in (module, export(module, {"obs": (1, 5)})):
        np.testing.assert_allclose(fitted(source).act(ROWS), expected, atol=1e-5)


def test_a_module_that_ends_in_the_tanh_function_is_asked_about():
    with pytest.raises(DpicError, match="ends in tanh"):
        fitted(actor_ending_in(torch.tanh))


def test_the_log_deviations_of_an_rllib_export_are_no_actions(export):
    body = nn.Linear(5, 4)
    path, outputs = for_godot(export, body), body(torch.tensor(ROWS)).detach().clamp(-1, 1)
    np.testing.assert_allclose(fitted(path).act(ROWS), outputs[:, :2] * REACH + CENTRE, atol=1e-5)
    with pytest.raises(DpicError, match="half may be log deviations"):
        fitted(path, None, outputs="scaled")
    for heads, columns in [((2,), [0, 1]), ((1, 1), [0, 2]), ((4,), [0, 1, 2, 3])]:
        teacher = fitted(path, None, outputs="scaled", heads=heads)
        np.testing.assert_allclose(teacher.act(ROWS), outputs[:, columns], atol=1e-5)


@pytest.mark.parametrize("columns", [[0, 1, 2], [0, 1, 4], [0, 2, 3], [0, 2, 4], [0, 1, 2, 3, 4, 5]])
def test_logged_actions_show_which_outputs_are_means(columns, export, tmp_path):
    body = nn.Linear(5, 6)
    body.weight.data /= 5
    actions = body(torch.tensor(ROWS)).detach().numpy()[:, columns]
    options = {"teacher_options": TeacherOptions(outputs="scaled"), "max_leaves": 1, "notify": print}
    for teacher in (for_godot(export, body), body):
        tree = dpic.distill(teacher, data=log_of(actions, tmp_path), **options)
        assert (np.abs(tree.predict(ROWS) - actions).mean(axis=0) < 0.3 * actions.std(axis=0)).all()


def test_outputs_are_not_taken_for_q_values_beside_continuous_actions(tmp_path):
    with pytest.raises(DpicError, match="were read as Q-values"):
        dpic.distill(nn.Linear(5, 2), data=log_of(ROWS[:, :2], tmp_path))


def test_an_export_that_counts_from_zero_is_asked_about_where_the_actions_do_not(export):
    model, actions = model_of("DQN"), spaces.Discrete(3, start=-1)
    path = export(model.policy, {"obs": (1, 5)})
    with pytest.raises(DpicError, match="counts its actions from 0"):
        fitted(path, actions)
    assert_acts_alike(fitted(path, actions, outputs="logits"), model)
