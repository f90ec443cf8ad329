import re
import time
from dataclasses import replace

import pytest

import dpic
from dpic.base import deadline
from dpic.learn.timing import duration, seconds_in
from tests.rollout import toys

RULES = {"rule": [{"name": "never back when behind", "when": "place < -0.5", "require": "move != back"}]}


def distill(teacher=toys.line_teacher, env=toys.Named, **options):
    return dpic.distill(teacher, env, **{"workers": 1, "notify": lambda _: None, **options})


@pytest.fixture(scope="module")
def good():
    return distill(max_leaves=3, steps=4000)


@pytest.fixture
def clock(monkeypatch):
    """Each reading takes a millisecond, so that a run's course does not depend on the machine."""
    now = [0.0]

    def read():
        now[0] += 1e-3
        if now[0] >= deadline._LIMIT.get().end:  # in place of its timer
            deadline.time_is_up().fill(True)
        return now[0]

    for module in ("learn.timing", "learn.search.budget", "workflows.distill"):
        monkeypatch.setattr(f"dpic.{module}.monotonic", read)
    monkeypatch.setattr(time, "monotonic", read)

    class Slow(toys.Named):
        def step(self, action):
            now[0] += 0.04
            return super().step(action)

    monkeypatch.setattr("dpic.learn.runs.step_seconds", lambda *_: 0.015)  # a poor guess
    return read, Slow


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (2.5, 2.5), ("10m", 600), ("10 min", 600), ("1h30m", 5400), (".5H", 1800)],
)
def test_durations_are_read_and_written(text, seconds):
    assert seconds_in(text) == seconds
    assert seconds_in(duration(seconds)) == round(seconds)


@pytest.mark.parametrize("text", ["", "0", "-1m", "10M steps", "nan", "inf", "5ms", "1m30"])
def test_other_durations_are_refused(text):
    with pytest.raises(dpic.DpicError, match="such as 90s"):
        distill(time=text)


@pytest.mark.parametrize(
    "options",
    [{}, {"teacher": None}, {"sweep": True}, {"target_return": 0}, {"method": "viper"}, {"steps": 10**9}],
    ids=str,
)
def test_every_kind_of_run_keeps_to_its_time(options, clock):
    (now, env), lines = clock, []
    policy = distill(env=env, max_leaves=4, time="2m", progress=lambda *line: lines.append(line), **options)
    assert 40 < now() <= 120
    assert policy.provenance["settings"]["time"] == 120
    assert policy.provenance["mean_return"] > -4 or "teacher" in options  # which needs more episodes
    assert any(re.search(r"best return -[\d.]+ in \d+ episodes?, \w+ left", text) for text, _ in lines)
    assert [done for _, done in lines] == sorted(done for _, done in lines)


def test_steps_that_are_given_too_still_end_the_run():
    assert distill(max_leaves=3, time="1h", steps=2000).provenance["steps"] < 2600


@pytest.mark.parametrize("teacher", [lambda obs: -toys.line_teacher(obs), None])
def test_a_resumed_tree_stays_unless_a_better_is_found(teacher, good):
    record = distill(teacher, resume=good, steps=1500).provenance
    assert record["mean_return"] >= record["resumed_return"]
    assert (record["resumed_from"], record["settings"]["max_leaves"]) == (good.digest, 3)


def test_a_poor_tree_grows_under_its_own_shield():
    poor = dpic.shield(distill(max_leaves=1, steps=1000), RULES).policy
    policy = distill(resume=poor, max_leaves=3, steps=3000)
    assert policy.guards == poor.guards != ()
    assert policy.provenance["mean_return"] > policy.provenance["resumed_return"] + 1
    assert distill(resume=policy, rules=RULES, steps=500).guards == poor.guards


def test_a_resumed_tree_acts_as_before_with_its_features_and_shield():
    def teacher(obs):
        return toys.line_teacher(obs[:, :1] + obs[:, :1] * obs[:, 1:] * 9)

    learnt = distill(teacher, features=["mix = place + 9 * place * noise"], max_leaves=2, steps=300)
    earlier = dpic.shield(learnt, RULES).policy
    assert earlier.features
    policy = distill(resume=earlier, steps=200)
    assert policy.guards == earlier.guards
    episodes = policy.provenance["episodes"]
    assert (
        policy.provenance["resumed_return"] == dpic.eval(earlier, toys.Named, episodes=episodes).mean_return
    )


def test_a_tree_that_cannot_be_resumed_is_refused(good):
    with pytest.raises(dpic.DpicError, match="has 3 leaves; raise --max-leaves"):
        distill(resume=good, max_leaves=2)
    with pytest.raises(dpic.DpicError, match="start afresh"):
        distill(resume=good, sweep=True)
    with pytest.raises(dpic.DpicError, match="inputs"):
        distill(None, "CartPole-v1", resume=good)
    fewer = replace(good.heads[0], values=(1, 0, -1), labels=("on", "stay", "back"))
    with pytest.raises(dpic.DpicError, match="in their order"):
        distill(resume=replace(good, heads=(fewer,)))


def test_the_last_line_names_an_option_that_then_helps(cli, tmp_path):
    command = (
        "distill",
        "tests.rollout.toys:line_teacher",
        "--env",
        "tests.rollout.toys:Line",
        "--workers",
        1,
    )
    command += ("--steps", 3000, "--splits", "axis", "-o", tmp_path / "tree.pkl")
    line = cli(*command, "--max-leaves", 1).err.splitlines()[-1]
    option = re.fullmatch(r"the tree is far below its teacher, -\S+ against -\S+; try (.+?): .+", line)[1]
    assert option == "--max-leaves 2"
    before = dpic.load(tmp_path / "tree.pkl").provenance
    assert (before["far_below_teacher"], before["advice"]["option"]) == (True, option)
    cli(*command, *option.split())
    assert dpic.load(tmp_path / "tree.pkl").provenance["mean_return"] > before["mean_return"] + 1


def test_a_tree_at_its_teachers_level_gets_no_advice(good):
    assert good.provenance["far_below_teacher"] is False
    assert "advice" not in good.provenance
