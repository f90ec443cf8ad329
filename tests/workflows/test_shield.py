import pytest

import dpic
from tests.verify.risk.hazards import WALKER, Reporting, policy

ENV = "tests.verify.risk.hazards:Reporting"
HARMFUL = "[[rule]]\nwhen = 'noise > 0 and place > 0'\nrequire = 'move == on'\n"
HARMLESS = "[[rule]]\nwhen = 'abs(place) < 0.1'\nrequire = 'move == stay'\n"
RISK = "[[risk]]\nfails = 'place > 0.9'\nat_most = 0.05\n"


@pytest.fixture
def shield(cli, tmp_path):
    def run(rules, *options):
        (tmp_path / "tree.txt").write_text(WALKER)
        (tmp_path / "rules.toml").write_text(rules)
        return cli(
            "shield", tmp_path / "tree.txt", tmp_path / "rules.toml", "-o", tmp_path / "safe.pkl", *options
        )

    return run


def test_a_shield_that_does_harm_says_so_first_though_it_is_proved(shield, tmp_path):
    outcome = shield(HARMFUL, "--env", ENV, "--fails", "place > 0.9", "--episodes", 100)
    failures = dpic.eval(tmp_path / "safe.pkl", ENV, fails="place > 0.9").failures
    first, second, *_ = outcome.out.splitlines()
    assert outcome.status == 1 and "1 proved" in outcome.out
    assert f"worse: failures rise from 0 to {failures} in 100 episodes, and the mean return falls" in first
    assert "dpic distill" in second


def test_more_failures_alone_are_worse(shield):
    outcome = shield(HARMLESS, "--env", ENV, "--fails", "move == stay", "--episodes", 100, "--json")
    assert outcome.status == 1 and len(outcome.json["worse"]) == 1
    assert outcome.json["return_after"] > outcome.json["return_before"]


def test_a_harmless_shield_passes_and_plays_only_what_it_reports():
    seeds, rules = [], {"rule": [{"when": "abs(place) < 0.1", "require": "move == stay"}]}
    result = dpic.shield(policy(WALKER), rules, env=Reporting(seeds=seeds), episodes=30, seed=7)
    assert (result.status, result.worse, result.states) == (0, (), 90)
    assert result.failures_before == result.failures_after > 0
    assert seeds[1:] == [*range(7, 37)] * 2  # after the one reset that opens an environment


def test_a_files_risk_is_tested_and_gives_the_condition(shield, tmp_path):
    assert "--env" in shield(HARMFUL + RISK).refusal and not (tmp_path / "safe.pkl").exists()
    result = shield(HARMFUL + RISK, "--env", ENV, "--episodes", 100, "--json").json
    assert [each["verdict"] for each in result["verification"]["results"]] == ["proved", "violated"]
    assert (result["fails"], result["failures_before"]) == ("place > 0.9", 0)
