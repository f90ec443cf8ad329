"""Verdicts on random policies and rules, against exhaustive search and against the other engine."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpic
from dpic.base import floats
from dpic.expressions import arrays
from dpic.policy import batch
from dpic.policy.bodies import Ensemble
from dpic.spec.rules import bind, read_rules
from tests.strategies import KINDS, ROUND, SPECIAL, policies
from tests.verify.questions import breaks, random_file, survey

seeds = st.integers(0, 2**32)


def share(fraction):
    return settings(max_examples=round(settings().max_examples * fraction))


def check(policy, tables, complete, **options):
    """If the grid is `complete` for these rules, the verdict must be the one that it gives."""
    rows, whole, applies, broken = survey(policy, tables)
    results = dpic.verify(policy, tables, **options).results
    for number, result in enumerate(results):
        assert "fault" not in " ".join(result.details)
        seen = "violated" if broken[number].any() else "proved" if applies[number].any() else "vacuous"
        if complete and whole:
            assert result.verdict == seen
        if result.verdict == "violated":
            point = result.counterexample.input
            assert breaks(policy, tables, number, point)
            assert result.counterexample.action == policy.act(point)
            if complete and np.isfinite(rows[broken[number]]).all(axis=1).any():
                assert np.isfinite(point).all()
            if result.leaves and not isinstance(policy.body, Ensemble):
                leaves = len(set(batch.leaves(policy.body.tree, rows[broken[number]])))
                assert result.leaves >= leaves or not result.all_leaves_counted
                assert result.leaves == leaves or not (complete and whole)
        elif result.verdict != "unknown":
            assert seen != "violated"
            assert seen == "vacuous" or result.verdict == "proved"
    return [result.verdict for result in results]


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data(), seed=seeds)
def test_boxes_agree_with_exhaustive_search(kind, data, seed):
    policy = data.draw(policies([kind], linear=False))
    check(policy, random_file(seed, policy), complete=True)


@pytest.mark.parametrize("kind", KINDS)
@share(0.2)
@given(data=st.data(), seed=seeds)
def test_the_whole_tree_encoding_agrees_with_exhaustive_search(kind, data, seed):
    policy, is_tree = data.draw(policies([kind], linear=False)), "ensemble" not in kind
    check(policy, random_file(seed, policy), complete=is_tree, engine="z3", timeout=60 if is_tree else 0.2)


@pytest.mark.parametrize("kind", KINDS)
@share(0.2)
@given(data=st.data(), seed=seeds)
def test_with_arithmetic_no_engine_contradicts_the_search_or_the_other(kind, data, seed):
    policy = data.draw(policies([kind]))
    tables = random_file(seed, policy, arithmetic=True, entangled=True)
    verdicts = [check(policy, tables, False, engine=engine, timeout=0.2) for engine in ("boxes", "z3")]
    assert all(one == other or "unknown" in (one, other) for one, other in zip(*verdicts, strict=True))


@share(2)
@given(policies(["tree", "continuous"], n_inputs=3, linear=True), seeds)
def test_with_arithmetic_on_few_values_the_verdict_is_that_of_trying_them_all(policy, seed):
    rng, precision = np.random.default_rng(seed), policy.inputs.precision
    pool = [*ROUND, 1e17, -1e17, *(SPECIAL if seed % 2 else ())]
    middles = floats.narrowed(rng.choice(pool, (3, 3)), precision)
    axes = np.hstack([middles, floats.above(middles, precision)]).tolist()
    tables = random_file(seed, policy, arithmetic=True, entangled=True)
    tables["assume"] = [
        " or ".join(f"x[{index}] == {value}" if value == value else f"isnan(x[{index}])" for value in axis)
        for index, axis in enumerate(axes)
    ]
    rows = floats.narrowed(list(itertools.product(*axes)), precision)
    results, decisions = dpic.verify(policy, tables, timeout=0.5).results, policy.decisions(rows)
    for rule, result in zip(bind(read_rules(tables), policy).rules, results, strict=True):
        applies, broken = (arrays.holds(each, rows, decisions).any() for each in (rule.when, rule.violation))
        assert "fault" not in " ".join(result.details)
        assert result.verdict in ("unknown", "violated" if broken else "proved" if applies else "vacuous")
