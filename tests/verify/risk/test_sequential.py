import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpic_verify.risk.sequential import RateTest


def one_at_a_time(limit, confidence, outcomes):
    """The two mixtures of likelihood ratios, multiplied out an episode at a time."""
    weights = 0.5 ** np.arange(1, 13)
    odds = limit / (1 - limit) * 10 ** np.outer([-2, 2], weights)
    rates, ratios = odds / (1 + odds), np.ones_like(odds)
    for count, failed in enumerate(outcomes, 1):
        ratios *= rates / limit if failed else (1 - rates) / (1 - limit)
        for verdict, evidence in zip(("held", "violated"), ratios @ weights, strict=True):
            if evidence >= 1 / (1 - confidence):
                return verdict, count, outcomes[:count].sum()
    return "unknown", len(outcomes), outcomes.sum()


@given(st.floats(0.01, 0.95), st.floats(0.6, 0.999), st.floats(0, 2), st.lists(st.integers(0, 400)))
def test_any_batches_give_what_one_episode_at_a_time_gives(limit, confidence, factor, cuts):
    outcomes = np.random.default_rng(len(cuts)).random(400) < limit * factor
    test = RateTest(limit, confidence)
    for batch in np.split(outcomes, sorted(cuts)):
        test.take(batch)
    assert (test.verdict, test.episodes, test.failures) == one_at_a_time(limit, confidence, outcomes)


@pytest.mark.parametrize(("rate", "wrong"), [(0.2001, "held"), (0.2, "violated")])
def test_a_wrong_verdict_is_no_more_common_than_the_confidence_allows(rate, wrong):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(500):
        (test := RateTest(0.2, 0.9)).take(rng.random(3000) < rate)
        verdicts.append(test.verdict)
    assert 5 < verdicts.count(wrong) <= 50
