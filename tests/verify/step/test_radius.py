import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpic
from dpic.base import floats
from dpic.base.spans import step
from tests.strategies import policies
from tests.verify.cases import steering
from tests.verify.questions import grid


@given(
    policies(linear=False, n_inputs=2, shielded=False) | policies(["heads"], linear=False, n_inputs=2),
    st.integers(0, 99),
)
def test_the_radius_is_the_least_that_exhaustive_search_finds(policy, seed):
    rng, (edges, whole) = np.random.default_rng(seed), grid([policy])
    states = floats.narrowed(
        rng.choice([*rng.normal(size=9), 0, 0.5, math.nan, math.inf], (3, 2)), policy.inputs.precision
    )
    scale = rng.choice([1, 0.1, 3], 2)
    for state, result in zip(states, dpic.robustness(policy, states, scale=scale).results, strict=True):
        rows = np.concatenate([np.where(keep, state, edges) for keep in ([0, 0], [0, 1], [1, 0])])
        rows = np.where(np.isfinite(state) & np.isfinite(rows), rows, state)
        flips = rows[(policy.decisions(rows) != policy.decisions([state])).any(axis=1)]
        with np.errstate(all="ignore"):
            moves = np.where(np.isfinite(state), np.abs(flips.astype(float) - state) / scale, 0)
        assert whole and result.exact
        assert result.radius == pytest.approx(moves.max(axis=1).min(initial=math.inf), rel=1e-11, abs=0)
        if result.nearest_input:
            assert result.action != result.nearest_action == policy.act(result.nearest_input)


def test_only_the_inputs_that_must_change_do():
    policy = steering(("a <= 1", ("b <= 5", "left", "right"), ("b <= 0.25", "right", "right")))
    (result,) = dpic.robustness(policy, [0, 0.5, 9]).results
    assert result.nearest_input == (step(1.0, 1, "float32"), 0.5, 9)
    assert dpic.robustness(policy, [0, 0.5, 9], scale=[1, 10, 1]).results[0].radius == pytest.approx(0.45)


def test_the_radius_to_linear_splits_is_bracketed_closely():
    policy = steering(("a + 2 * b <= 3", "left", ("a - c <= 0", "left", "right")))
    (result,) = dpic.robustness(policy, [0, 0, 4]).results
    assert 1.99 < result.at_least <= result.radius == pytest.approx(2, rel=1e-4)


def test_the_command_reports_a_state_or_a_log(cli, tmp_path):
    steering(("a <= 1", "left", "right")).save(tree := tmp_path / "tree.pkl")
    assert "a from 3 to 1" in cli("robustness", tree, "--state", "3,0,0").out
    (log := tmp_path / "log.csv").write_text("c,b,a\n0,0,3\n0,0,1.5\n")
    assert [each["radius"] for each in cli("robustness", tree, "--data", log, "--json").json["results"]] == [
        2,
        0.5,
    ]
    assert "0.5, at state 1" in cli("robustness", tree, "--data", log).out
    assert "3 inputs" in cli("robustness", tree, "--state", "1,2").refusal
    assert "scale" in cli("robustness", tree, "--state", "1,2,3", "--scale", "0").refusal
    assert "either" in cli("robustness", tree).refusal
