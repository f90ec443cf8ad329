import tomllib

import pytest

import dpic
from tests.verify.risk.hazards import DRIFT, NEEDLE, STEERER, WALKER, Reporting, policy


def result_of(tree, text, **options):
    return dpic.verify(policy(tree), tomllib.loads(text), **options).results[0]


def test_one_failing_start_in_100_000_is_found_and_does_not_count_toward_the_rate():
    searched, plain = (result_of(STEERER, NEEDLE, max_episode_steps=2, search=n) for n in (1000, 0))
    assert (searched.verdict, searched.failures, searched.episodes) == ("held", 0, plain.episodes)
    assert (searched.searched, plain.mildest_failure) == (1000, None)
    start = searched.mildest_failure.start
    assert (start["a"] - 0.6) ** 2 + (start["b"] + 0.3) ** 2 < 4e-5 / 3.14159


def test_the_failure_is_the_mildest_over_starts_and_disturbances():
    text = """
    [system]
    actions = [-1, 1]
    start = { place = [-1, 1], other = [0, 10] }
    disturbance.wind = [-1, 1]
    step = { place = "place + wind + 0 * action", other = "other" }
    [[risk]]
    fails = "place > 2.5"
    at_most = 0.5
    """
    # The least place² + wind² with place + 3 wind = 2.5 is at (0.25, 0.75), and `other` stays in its middle.
    mildest = result_of(STEERER, text, max_episode_steps=3, search=3000).mildest_failure
    assert mildest.severity == pytest.approx((0.625 / 3) ** 0.5, rel=0.02)
    assert mildest.start == pytest.approx({"place": 0.25, "other": 5}, abs=0.25)


def test_a_failure_that_needs_the_disturbance_to_turn_is_found():
    text = """
    [system]
    actions = [-1, 1]
    start = { place = 0, peak = 0 }
    disturbance.wind = [-1, 1]
    step = { place = "place + wind + 0 * action", peak = "max(peak, place)" }
    [[risk]]
    fails = "peak > 12 and place < -12"
    at_most = 0.5
    """
    assert result_of(STEERER, text, max_episode_steps=48, search=3000).mildest_failure


def test_a_safe_system_has_no_failure_to_show():
    result = result_of(
        STEERER, DRIFT + "[[risk]]\nfails = 'place > 2'\nat_most = 0.5", max_episode_steps=9, search=300
    )
    assert result.mildest_failure is None and "300 more episodes found no failure" in result.details[-1]


def test_keywords_are_searched_and_one_without_effect_is_named():
    text = "[[risk]]\nfails = 'info.load > 2.9'\nat_most = 0.1\nvary = { gust = [0, 2], idle = [1, 2] }"
    result = result_of(WALKER, text, env=Reporting, search=600)
    assert result.verdict == "held" and 1.9 < result.mildest_failure.env_kwargs["gust"] < 1.97
    assert result.mildest_failure.env_kwargs["idle"] < 1.2  # near the environment's own value
    assert [line.split()[0] for line in result.details if "no difference" in line] == ["idle"]
