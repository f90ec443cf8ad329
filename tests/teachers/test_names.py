"""A teacher with names of its own finds its inputs by them."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import dpic
from dpic import DpicError, load_teacher
from dpic.base.signature import Head
from dpic.learn.teaching import Expert
from dpic.rollout.task import open_task
from dpic.teachers.names import Columns
from tests import needs
from tests.teachers.models import MIXED, Noise, Wrapped, assert_acts_alike, model_of, samples

NUMBER = spaces.Box(-3, 3, (1,))
ROAD = spaces.Dict(gap=NUMBER, speed=NUMBER)
ROWS = np.random.default_rng(0).uniform(-3, 3, (400, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """A checkpoint on gap and speed, and its actions on ROWS."""
    model, path = model_of("DQN", ROAD), tmp_path_factory.mktemp("driver") / "driver.zip"
    model.save(path)
    return path, model.predict({"gap": ROWS[:, :1], "speed": ROWS[:, 1:]}, deterministic=True)[0]


@pytest.fixture(scope="module")
def mixed():
    model = model_of("PPO", MIXED)
    batch, rows = samples(MIXED)
    return model.policy, rows, model.predict(batch, deterministic=True)[0]


@pytest.fixture
def distil(tmp_path):
    def distilled(teacher, header, rows, **options):
        np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
        return dpic.distill(teacher, data=tmp_path / "log.csv", max_leaves=32, notify=print, **options)

    return distilled


def tree_on_gap(values=(0, 2)):
    table = needs.module("pandas").DataFrame(ROWS, columns=["gap", "speed"])
    return dpic.load(DecisionTreeClassifier().fit(table, np.where(ROWS[:, 0] > 0, *values)))


def named_env(*names):
    env = Noise(spaces.Box(-3, 3, (len(names),)))
    env.input_names = names
    return env


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Speed,Gap", None),
        ("speed,gap", ["v", "d"]),
        ("speed_mps,gap_m", ["speed", "gap"]),
        ("obs_0,obs_1", ["speed", "gap"]),
    ],
)
def test_a_dict_checkpoint_reads_a_logs_columns_by_name(header, names, driver, distil):
    tree = distil(driver[0], header, ROWS[:, ::-1], input_names=names)
    assert np.mean(tree.predict(ROWS[:, ::-1]) == driver[1]) > 0.9
    assert tree.provenance["source_names"] == header.split(",")


@pytest.mark.parametrize(
    ("header", "names", "message"),
    [
        ("speed_mps,gap_m", None, "takes gap, speed, but log.csv has speed_mps, gap_m; --input-names"),
        ("speed,gap", ["gap", "speed"], "does not move them"),
        ("obs_0,obs_1", ["speed", "distance"], "does not move them"),
    ],
)
def test_names_that_differ_or_cross_are_refused(header, names, message, driver, distil):
    with pytest.raises(DpicError, match=message):
        distil(driver[0], header, ROWS, input_names=names)


@settings(max_examples=20)
@given(order=st.permutations(range(7)), form=st.sampled_from(["{}[{}]", "{}_{}", "{}.{}"]))
def test_columns_in_any_order_give_the_librarys_actions(order, form, mixed):
    policy, rows, expected = mixed
    names = [form.format("speed", 0), form.format("speed", 1), "gear"]
    names += [*(form.format("lamps", lamp) for lamp in range(3)), "time"]
    columns = Columns(tuple(names[place] for place in order), is_log=True)
    teacher = load_teacher(policy, n_inputs=7, columns=columns)
    rows = np.column_stack([rows, np.arange(len(rows))])[:, order]
    assert teacher.act(rows)[:, 0].tolist() == expected.tolist()


def test_a_logged_value_that_a_discrete_input_lacks_is_refused(mixed):
    with pytest.raises(DpicError, match="from 0 to 3 as input 3, not 4"):
        load_teacher(mixed[0], n_inputs=6).act([[0, 0, 4, 0, 0, 0]])


def test_an_environments_names_are_matched_too(driver):
    path, expected = driver
    wider = spaces.Dict([("speed", NUMBER), ("time", NUMBER), ("Gap", NUMBER)])
    rows = np.column_stack([ROWS[:, 1], ROWS.sum(axis=1), ROWS[:, 0]])
    for source in (path, load_teacher(path)):
        for env in (Noise(wider), named_env("speed", "time", "gap")):
            expert = Expert.for_task(source, open_task(env))
            assert [expert.act(row) for row in rows] == expected.tolist()
    with pytest.raises(DpicError, match=r"takes gap, speed, but .* has distance, speed"):
        Expert.for_task(path, open_task(Noise(spaces.Dict(distance=NUMBER, speed=NUMBER))))


def test_a_network_without_names_takes_an_environments_row_as_it_is():
    model = model_of("DQN", spaces.Box(-3, 3, (2,)))
    assert_acts_alike(Expert.for_task(model.policy, open_task(named_env("x2", "x1"))).teacher, model)


def test_a_lone_input_may_take_the_whole_observation_though_a_key_has_its_name(export):
    model = model_of("DQN", spaces.Box(-3, 3, (2,)))
    assert_acts_alike(
        load_teacher(export(model.q_net, {"gap": (1, 2)}, ["q"]), observation_space=ROAD), model
    )


def test_the_inputs_of_an_onnx_model_are_matched_with_a_logs_columns(export, distil):
    module = Wrapped(lambda gap, speed: (gap > 0 * speed).long())
    path = export(module, {"gap": (1, 1), "speed": (1, 1)})
    tree = distil(path, "speed,gap", ROWS[:, ::-1], teacher_options=dpic.TeacherOptions(heads=(2,)))
    assert tree.predict([[-2, 1], [2, -1]]).tolist() == [1, 0]


@pytest.mark.parametrize("values", [(3, 7), ("go", "stop")])
def test_a_tree_teaches_its_own_values_from_inputs_by_name(values, distil):
    tree = distil(tree_on_gap(values), "speed,gap", ROWS[:, ::-1])
    assert tuple(tree.predict([[-2, 1], [2, -1]])) == values


def test_rule_text_finds_its_inputs_in_an_environment(tmp_path):
    class TwoViews(Noise):
        input_names = ("speed", "gap")

        def teacher_observation(self):
            return np.zeros(2)

    dpic.compile(tree_on_gap(), "rules", output=tmp_path / "rules.txt")
    task = open_task(TwoViews(spaces.Box(-3, 3, (2,))))
    renamed = Expert.for_task(
        tmp_path / "rules.txt", task.named(["v", "d"], None), own_names=task.input_names
    )
    for expert in (Expert.for_task(tmp_path / "rules.txt", task), renamed):
        assert [expert.act(row) for row in np.float32([[-2, 1], [2, -1]])] == [0, 2]
    with pytest.raises(DpicError, match=r"takes gap, speed, but .* has v, d"):
        Expert.for_task(tmp_path / "rules.txt", open_task(named_env("v", "d")))


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), RandomForestClassifier(3, random_state=0)])
def test_a_policys_heads_are_paired_by_name(model):
    actions = np.column_stack([ROWS[:, 0] > 0, np.digitize(ROWS[:, 1], [-1, 1])])
    policy = dpic.load(model.fit(ROWS, actions))
    policy = replace(policy, heads=(Head("steer", (0, 1)), Head("gear", (0, 1, 2))))
    env = Noise(spaces.Box(-3, 3, (2,)), spaces.Dict(gear=spaces.Discrete(3), steer=spaces.Discrete(2)))
    teacher = Expert.for_task(policy, open_task(env)).teacher
    assert np.array_equal(teacher.act(ROWS), model.predict(ROWS)[:, ::-1])
