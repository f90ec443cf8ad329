import csv
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import dpic
from tests import needs
from tests.verify.risk.hazards import DRIFT, NEEDLE, STEERER, WALKER, Reporting, noises

ENV = "tests.verify.risk.hazards:Reporting"
WAITING = {"rule": [{"name": "=wait", "when": "noise > 0.5", "require": "move == stay"}]}
CLAIM = "[[claim]]\nname = 'near'\nalways = 'abs(place) < 1.05'\nwithin = 3\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("walker.txt").write_text(WALKER)
    Path("steerer.txt").write_text(STEERER)


def rows_of(path="steps.csv"):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def verified(cli, tree, text, *options):
    Path("rules.toml").write_text(text)
    Path("found.json").write_text(cli("verify", tree, "rules.toml", "--json", *options).out)
    return json.loads(Path("found.json").read_text())["results"][0]


def test_the_table_has_what_the_tree_and_the_shield_did_in_the_episode_of_eval():
    safe, seed = dpic.shield("walker.txt", WAITING).policy, int(np.argmax(noises(60) > 0.8))
    result, rows = dpic.replay(safe, Reporting, "steps.csv", seed=seed), rows_of()
    env = Reporting()
    observation = env.reset(seed=seed)[0]
    for row in rows:
        assert np.float32([row["place"], row["noise"]]).tolist() == observation.tolist()
        leaf = int(observation[0] > 0)
        assert (row["leaf"], row["tree_move"], row["shield_move"]) == (
            str(leaf),
            ("on", "back")[leaf],
            "stay",
        )
        observation, reward, *_ = env.step(0)
        assert (float(row["reward"]), row["overruled_by"]) == (float(reward), "'=wait")
    assert [(row["failed"], row["info.outcome"]) for row in rows] == [("0", ""), ("0", ""), ("1", "fell")]
    assert (result.total_reward,) == dpic.eval(safe, Reporting, seed=seed, episodes=1).returns
    assert (result.failed_at, result.overruled) == (2, 3)


def test_the_rule_that_acts_before_failures_stands_out(cli):
    dpic.shield("walker.txt", WAITING, "safe.pkl")
    result = dpic.replay("safe.pkl", Reporting, episodes=200)
    first, noise = result.precursors[0], noises(200)
    assert (first.kind, first.name, first.before_failures) == ("overrules", "=wait", 1)
    assert first.otherwise == pytest.approx(np.mean(noise[noise <= 0.8] > 0.5))
    outcome = cli("replay", "safe.pkl", "--env", ENV, "--episodes", 200, "-o", "steps.csv")
    assert "'=wait' overrules the tree" in outcome.out and rows_of()[-1]["failed"] == "1"


def test_only_the_steps_just_before_a_failure_count():
    result = dpic.replay(
        "walker.txt", Reporting, fails="place < -0.3 and info.time == 1", episodes=100, before=1
    )
    assert [(each.leaf, each.name, each.before_failures) for each in result.precursors] == [
        (0, "move = on", 1)
    ]


@pytest.mark.parametrize(
    "text", [NEEDLE, DRIFT + "[[risk]]\nfails = 'spare > 2.3'\nat_most = 0.5"], ids=["start", "disturbances"]
)
def test_the_mildest_failure_of_a_system_fails_again(cli, text):
    found = verified(cli, "steerer.txt", text, "--max-episode-steps", 4, "--search", 900)["mildest_failure"]
    result = cli("replay", "steerer.txt", "--counterexample", "found.json", "-o", "steps.csv", "--json").json
    assert result["failed_at"] is not None
    assert {name: float(rows_of()[0][f"state.{name}"]) for name in found["start"]} == found["start"] != {}


def test_the_mildest_failure_and_the_failing_seeds_of_a_varied_environment_fail_again(cli):
    text = "[[risk]]\nfails = 'info.load > 1.5'\nat_most = 0.01\nvary.gust = [0, 2]"
    found = verified(cli, "walker.txt", text, "--env", ENV, "--search", 100)
    for how in (
        ("--counterexample", "found.json"),
        ("--rules", "rules.toml", "--seed", found["failing_seeds"][0]),
    ):
        assert cli("replay", "walker.txt", "--env", ENV, *how, "--json").json["failed_at"] == 0


def test_the_counterexample_to_a_claim_is_played_for_its_own_policy_and_for_another(cli):
    found = verified(cli, "steerer.txt", DRIFT + CLAIM)["counterexample"]
    arguments = "--counterexample", "found.json", "--json"
    result = cli("replay", "steerer.txt", *arguments, "-o", "steps.csv").json
    assert list(result["last_state"].values()) == found["trajectory"][-1]
    assert result["failed_at"] == len(found["actions"]) - 1 == len(rows_of()) - 1
    Path("other.txt").write_text(STEERER.replace("<= 0", "<= 0.01"))
    assert "another policy" in cli("replay", "other.txt", *arguments).err


def test_the_counterexample_to_a_rule_is_one_step():
    verification = dpic.verify("walker.txt", WAITING)
    dpic.replay("walker.txt", output="steps.csv", counterexample=verification)
    (row,) = rows_of()
    assert float(row["noise"]) > 0.5 and row["shield_move"] != "stay"


def test_an_animation_has_the_environments_pictures_or_else_curves():
    image = needs.module("PIL.Image")

    class Drawn(Reporting):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

        def __init__(self, render_mode=None):
            super().__init__(length=900)
            self.render_mode = render_mode

        def render(self):
            return np.full((8, 8, 3), (255 * (self.time == 900), 0, 0), np.uint8)

    dpic.replay("walker.txt", Drawn, "drawn.gif", seed=0)
    with image.open("drawn.gif") as film:
        film.seek(film.n_frames - 1)
        assert 200 < film.n_frames < 403 and film.convert("RGB").getpixel((0, 0)) == (255, 0, 0)
    steps = dpic.replay(
        "steerer.txt", output="curves.gif", rules=tomllib.loads(DRIFT), seed=1, max_episode_steps=5
    ).steps
    with image.open("curves.gif") as film:
        assert film.n_frames == steps + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--seed", 0), "--env"),
        (("--env", ENV, "--seed", 0, "-o", "steps.txt"), ".csv or .gif"),
        (("--env", ENV, "--seed", -1), "negative"),
        (("--env", "tests.rollout.toys:Named", "--episodes", 3), "give --fails"),
        (("--env", ENV, "--episodes", 3, "--fails", "info.crash"), "had info.crash"),
        (("--env", ENV, "--counterexample", "walker.txt"), "not as dpic verify --json writes it"),
        (("--env", ENV, "--counterexample", "walker.txt", "--seed", 1), "one episode already"),
    ],
)
def test_what_cannot_be_played_is_refused(cli, options, message):
    assert message in cli("replay", "walker.txt", *options).refusal
