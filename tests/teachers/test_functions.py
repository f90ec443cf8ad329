import pickle
import sys

import numpy as np
import pytest
from gymnasium import spaces
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier

import dpic
from dpic import DpicError, TeacherOptions, load_teacher
from tests.teachers.models import BOX, CHOICE, TORQUES, samples, torch

nn = torch.nn
WEIGHT = np.random.default_rng(0).normal(size=(5, 3))
ROWS = samples(BOX)[1]


def teacher_of(source, observations=BOX, actions=CHOICE, **options):
    return load_teacher(
        source, TeacherOptions(**options), observation_space=observations, action_space=actions
    )


def softmax_of_one(observation):
    weights = np.exp(observation @ WEIGHT)
    return weights / weights.sum()


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda rows: rows @ WEIGHT, "q"),
        (lambda observation: WEIGHT.T @ observation, "q"),
        (lambda observation: [float(observation @ column) for column in WEIGHT.T], "q"),
        (softmax_of_one, "logits"),
        (lambda rows: (rows @ WEIGHT).argmax(axis=1), "actions"),
        (lambda observation: np.argmax(observation @ WEIGHT), "actions"),
    ],
)
def test_a_function_of_a_batch_or_of_one_observation_teaches(function, kind):
    teacher = teacher_of(function)
    assert teacher.kind == kind
    assert teacher.act(ROWS)[:, 0].tolist() == (ROWS @ WEIGHT).argmax(axis=1).tolist()
    assert teacher.act(ROWS[:0]).shape == (0, 1)


def test_actions_that_start_below_zero_become_indices():
    teacher = teacher_of(lambda seen: int(np.sign(seen[0])), actions=spaces.Discrete(3, start=-1))
    assert teacher.act(ROWS)[:, 0].tolist() == (np.sign(ROWS[:, 0]) + 1).tolist()
    with pytest.raises(DpicError, match="gives only actions"):
        teacher.scores(ROWS)


def test_continuous_actions_are_clipped_scaled_or_squashed_as_told():
    for outputs, expected in [(None, [0.5, 0]), ("scaled", [1, 1.25]), ("tanh", [0.924234, 1.344707])]:
        teacher = teacher_of(lambda _: [0.5, -0.5], actions=TORQUES, outputs=outputs)
        assert teacher.act(ROWS[:1])[0] == pytest.approx(expected)


def test_a_function_cannot_change_the_callers_observations():
    def negating(rows):
        rows *= -1
        return rows @ WEIGHT

    rows = ROWS.copy()
    teacher_of(negating).scores(rows)
    assert np.array_equal(rows, ROWS)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows: rows[:, :2], "has 2 outputs, but there are 3 actions"),
        (lambda _: 7, "gives 7, which is not one of the actions"),
        (lambda _: 0.5, "gives 0.5, which is not one of the actions"),
        (lambda rows: np.where(rows[:, :3] > 2.9, np.nan, rows[:, :3]), r"gives nan for the observation \["),
        (lambda rows: np.random.default_rng().normal(size=(len(rows), 3)), "different outputs"),
        (lambda rows: 1 / 0, "raised ZeroDivisionError"),
        (lambda rows: None, "not numbers"),
        (3, "cannot be a teacher"),
    ],
)
def test_a_faulty_function_gets_one_line(function, message):
    with pytest.raises(DpicError, match=message):
        teacher_of(function).act(np.vstack([ROWS, np.full(5, 3)]))


def test_a_module_is_copied_and_run_in_evaluation_mode():
    module = nn.Sequential(nn.Linear(5, 8), nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 3)).double()
    teacher = load_teacher(module)
    assert module.training
    expected = module.eval()(torch.tensor(ROWS).double()).detach()
    module[0].weight.data.zero_()
    np.testing.assert_allclose(teacher.scores(ROWS), expected)


def test_a_module_gets_discrete_observations_one_hot_if_it_needs_them():
    module = nn.Linear(4, 3, bias=False)
    teacher = teacher_of(module, spaces.Discrete(4, start=2))
    np.testing.assert_allclose(teacher.scores([[2], [5]]), module.weight.detach().T[[0, 3]])


@pytest.mark.parametrize(
    ("module", "actions", "message"),
    [
        (nn.LSTM(5, 3), CHOICE, "is recurrent"),
        (nn.Sequential(nn.Linear(5, 2), nn.Tanh()), TORQUES, "ends in tanh"),
    ],
)
def test_a_module_whose_meaning_is_open_is_refused(module, actions, message):
    with pytest.raises(DpicError, match=message):
        teacher_of(module, actions=actions)


def test_module_colon_function_names_a_teacher_or_what_makes_one(tmp_path, monkeypatch):
    (tmp_path / "my_pilot.py").write_text("def act(seen): return int(seen[1] > 0)\ndef make(): return act\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("my_pilot:act", "my_pilot:make"):
        assert teacher_of(name).act(ROWS)[:, 0].tolist() == (ROWS[:, 1] > 0).tolist()
    with pytest.raises(DpicError, match="cannot import my_pilot:fly"):
        teacher_of("my_pilot:fly")


@pytest.mark.parametrize(
    ("model", "kind"),
    [(RandomForestClassifier(3, random_state=0), "q"), (DecisionTreeClassifier(), "actions")],
)
@pytest.mark.parametrize("name", ["tree.pkl", "tree.json"])
def test_a_policy_teaches_its_own_actions_though_it_lacks_one(model, kind, name, tmp_path):
    dpic.load(model.fit(ROWS, np.where(ROWS[:, 0] > 0, 2, 0))).save(tmp_path / name)
    teacher = teacher_of(tmp_path / name)
    assert teacher.kind == kind
    for rows in (ROWS, ROWS[:3]):
        assert teacher.act(rows)[:, 0].tolist() == model.predict(rows).tolist()
    with pytest.raises(DpicError, match="has the action 2, which the environment does not"):
        teacher_of(tmp_path / name, actions=spaces.Discrete(2))


def test_a_pickled_regressor_teaches_its_q_values(tmp_path):
    forest = RandomForestRegressor(3, random_state=0).fit(ROWS, ROWS @ WEIGHT)
    (tmp_path / "q.pkl").write_bytes(pickle.dumps(forest))
    assert np.array_equal(teacher_of(tmp_path / "q.pkl").scores(ROWS), forest.predict(ROWS))
