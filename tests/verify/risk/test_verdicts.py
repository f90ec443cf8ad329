import re
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest

import dpic
from dpic.rollout.seeds import FIRST_TRAINING_SEED
from dpic.spec.rules import read_rules
from tests.verify.risk.hazards import DRIFT, STEERER, WALKER, Reporting, noises, policy

ENV = "tests.verify.risk.hazards:Reporting"
FALLS = "[[risk]]\nname = 'falls are rare'\nfails = \"info.outcome == 'fell'\"\nat_most = {}\n"
RULE = "[[rule]]\nrequire = 'move != stay'\n"


@pytest.fixture
def verify(cli, tmp_path):
    def run(rules, *options, tree=WALKER, command="verify"):
        (tmp_path / "tree.txt").write_text(tree)
        (tmp_path / "rules.toml").write_text(rules)
        flag = ["--rules"] * (command == "report")
        return cli(command, tmp_path / "tree.txt", *flag, tmp_path / "rules.toml", *options)

    return run


@pytest.mark.parametrize(
    ("at_most", "verdict", "status"), [(0.3, "held", 0), (0.01, "violated", 1), (0.1, "unknown", 3)]
)
def test_each_verdict_has_its_status_junit_and_annotation(
    verify, tmp_path, monkeypatch, at_most, verdict, status
):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    options = "--env", ENV, "--episodes", 300, "--json", "--junit", tmp_path / "junit.xml"
    outcome = verify(RULE + FALLS.format(at_most), *options)
    rule, risk = outcome.json["results"]
    assert (outcome.status, rule["verdict"], risk["verdict"]) == (status, "proved", verdict)
    assert risk["failing_seeds"] == np.flatnonzero(noises(risk["episodes"]) > 0.8).tolist()
    assert risk["failures"] == len(risk["failing_seeds"]) and (risk["episodes"] < 300) == (status != 3)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", str(min(status, 1)))
    assert (f"line=3,title={verdict}" in outcome.err) == bool(status)


def test_a_risk_that_held_passes_but_is_not_proved():
    result = dpic.verify(policy(WALKER), tomllib.loads(FALLS.format(0.5)), env=Reporting)
    result.assert_passed()
    assert result.passed and "proved" not in str(result)
    with pytest.raises(AssertionError, match="is not proved"):
        result.assert_proved()


def test_it_stops_soon_after_the_evidence_allows_and_on_no_training_seed():
    seeds = []
    (result,) = dpic.verify(
        policy(WALKER), tomllib.loads(FALLS.format(0.2)), env=Reporting(seeds=seeds)
    ).results
    assert result.episodes < len(seeds) <= 1.1 * result.episodes + 2
    assert max(seeds) < FIRST_TRAINING_SEED


def test_no_time_gives_unknown():
    (result,) = dpic.verify(
        policy(WALKER), tomllib.loads(FALLS.format(0.5)), env=Reporting, timeout=0
    ).results
    assert (result.verdict, result.episodes) == ("unknown", 0)


def test_workers_give_the_same_result_also_where_the_environment_varies():
    rules = tomllib.loads(FALLS.format(0.2) + "vary.gust = [0, 0.6]")
    one, two = (dpic.verify(policy(WALKER), rules, env=ENV, workers=count, search=100) for count in (1, 2))
    assert one == two and one.results[0].verdict == "violated"  # 25% fall, and 10% with no gust


def test_a_system_gives_the_same_result_compiled_and_stepped(tmp_path):
    (tmp_path / "drift.toml").write_text(DRIFT + "[[risk]]\nfails = 'abs(place) > 0.9'\nat_most = 0.12")
    (own,) = dpic.verify(policy(STEERER), tmp_path / "drift.toml", max_episode_steps=5).results

    def wrapped():
        import gymnasium

        env = dpic.make_env(tmp_path / "drift.toml", max_episode_steps=5)
        return gymnasium.wrappers.TransformAction(
            env, lambda a: (a + 1) // 2, gymnasium.spaces.Discrete(3, start=-1)
        )

    (stepped,) = dpic.verify(policy(STEERER), tmp_path / "drift.toml", env=wrapped).results
    assert (own.verdict, own.episodes, own.failing_seeds) == ("held", stepped.episodes, stepped.failing_seeds)
    assert own.failures


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        (FALLS.format(0.5), (), "has a [[risk]] and no [system]; name an environment with --env"),
        (RULE, ("--env", ENV), "--env is for risks"),
        (FALLS.format(0.5).replace("outcome", "result"), ("--env", ENV), "no step of 1,000 episodes"),
        (FALLS.format(0), ("--env", ENV), "no number of episodes shows a rate of 0"),
        (FALLS.format(5), ("--env", ENV), "between 0 and 1"),
        (FALLS.format("nan"), ("--env", ENV), "between 0 and 1"),
        (FALLS.format(0.5) + "confidence = 99", ("--env", ENV), "between 0.5 and 1"),
        (FALLS.format(0.5) + "confidance = 0.9", ("--env", ENV), "did you mean 'confidence'"),
        (FALLS.format(0.5) * 2, ("--env", ENV), "two risks have this name"),
        (FALLS.format(0.5) + "vary.gust = [1, 0]", ("--env", ENV), "the range is empty"),
        (FALLS.format(0.5) + "vary.rain = [0, 1]", ("--env", ENV), "unexpected keyword argument 'rain'"),
        (
            FALLS.format(0.5) + "vary.gust = [0, 1]",
            ("--env", ENV, "--env-kwargs", '{"gust": 1}'),
            "sets 'gust' too",
        ),
        (FALLS.format(0.5), ("--env", ENV, "--seed", 1 << 30), "training has the rest"),
    ],
)
def test_a_risk_that_cannot_be_checked_as_written_is_refused(verify, rules, options, message):
    assert message in verify(rules, *options).refusal


def test_a_system_refuses_what_it_does_not_have(verify):
    assert "no info.outcome" in verify(DRIFT + FALLS.format(0.5), tree=STEERER).refusal
    risk = "[[risk]]\nfails = 'place > 1'\nat_most = 0.1\nvary.wind = [0, 1]"
    assert "no keyword arguments" in verify(DRIFT + risk, tree=STEERER).refusal


def test_the_report_counts_risks_apart_from_proofs(verify, tmp_path):
    rules, page = RULE + FALLS.format(0.5), tmp_path / "report.html"
    assert "--env" in verify(rules, "-o", page, command="report").refusal
    assert verify(rules, "-o", page, "--env", ENV, command="report").status == 0
    assert re.findall(r"<dt>(proved|risks held)</dt>\s*<dd>(.*?)<", page.read_text()) == [
        ("proved", "1 of 1"),
        ("risks held", "1 of 1"),
    ]


def test_episodes_that_a_systems_own_failure_cuts_short_are_pointed_out():
    faller = policy("inputs: angle\naction: left, right\nright")

    def result(condition):
        rules = {"system": {"model": "CartPole-v1"}, "risk": [{"fails": condition, "at_most": 0.1}]}
        return dpic.verify(faller, rules, search=0).results[0]

    held = result("abs(position) > 2")
    assert held.verdict == "held" and f"{held.episodes} of the first {held.episodes} " in held.details[-1]
    assert result("abs(position) > 2 or info.failed").verdict == "violated"


def test_a_command_that_does_not_test_risks_refuses_a_file_with_one(cli, verify, tmp_path):
    claim = DRIFT + "[[claim]]\nalways = 'abs(place) < 9'\nwithin = 0\n"
    risky, certificate = claim + "[[risk]]\nfails = 'place > 1'\nat_most = 0.5", tmp_path / "proof.json"
    assert "[[risk]]" in verify(risky, "--certificate", certificate, tree=STEERER).refusal
    with pytest.raises(dpic.DpicError, match=r"has a \[\[risk\]\]"):
        read_rules(tomllib.loads(risky))
