"""Certificates of systems that move in steps: what is written rechecks, and what is changed does not."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpic
from dpic.base.errors import DpicError
from dpic.tape.interpreter import evaluate
from dpic_verify.closed_loop import certifying
from dpic_verify.closed_loop.certificate import arithmetic, meaning
from dpic_verify.closed_loop.certificate.cases import cases
from dpic_verify.closed_loop.certificate.container import NotShownError
from dpic_verify.closed_loop.certificate.steps import check_steps
from dpic_verify.closed_loop.engines.coordinates import plain_layout
from dpic_verify.closed_loop.engines.identification import sample
from dpic_verify.closed_loop.engines.refinement import bisect_starts, refine
from dpic_verify.closed_loop.engines.templates import polyhedra
from dpic_verify.closed_loop.loops import NEXT
from tests.strategies import policies
from tests.verify.closed_loop.easy_claims import EASY
from tests.verify.closed_loop.worlds import answer, line, loop_of, random_system, switch

SAMPLE = Path(__file__).with_name("certificate.json")
ENGINES = {
    "boxes": lambda loop: refine(loop, plain_layout(sample(loop))),
    "polyhedra": lambda loop: polyhedra(loop, sample(loop)),
    "parts": bisect_starts,
}
CAR = EASY["brakes"]
SHORT = CAR.system | {"start": {"x": [0, 5], "v": [0, 4]}}
CAR_CLAIMS = {
    "boxes": {"always": "x <= 9", "within": 9},
    "polyhedra": {"always": "x <= 9"},
    "parts": {"eventually": "v == 0", "within": 9},
}


def proof_by(shape, loop):
    return certifying.proof_of({loop: answer(ENGINES[shape](loop.reduced))})


def accepts(loop, proof):
    try:
        return bool(check_steps(loop.policy, loop.system, loop.claim, json.loads(json.dumps(proof))))
    except NotShownError:
        return False


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    """The sample's contents. It has a claim for each shape of sets."""
    if os.environ.get("DPIC_REFRESH"):
        claims = [claim | {"name": shape} for shape, claim in CAR_CLAIMS.items()]
        dpic.verify(CAR.loaded(), {"system": SHORT, "claim": claims}, certificate=SAMPLE)
        proofs = {
            shape: proof_by(shape, loop_of(CAR.loaded(), SHORT, **own)) for shape, own in CAR_CLAIMS.items()
        }
        SAMPLE.write_text(json.dumps(json.loads(SAMPLE.read_text()) | {"proofs": proofs}) + "\n")
    return SAMPLE.read_text()


def verdicts(text, tmp_path):
    (path := tmp_path / "changed.json").write_text(text)
    return [result.verdict for result in dpic.recheck(path).results]


def test_the_sample_of_the_format_rechecks(held, tmp_path):
    assert verdicts(held, tmp_path) == ["proved"] * 3
    assert [proof["obligations"][0]["shape"] for proof in json.loads(held)["proofs"].values()] == list(
        ENGINES
    )


def test_a_changed_equation_start_or_tree_fails_on_its_merits(held, tmp_path):
    for old, new in (("0.5 * action", "0.1 * action"), ("[0, 4]", "[0, 9]")):
        assert old in held
        assert verdicts(held.replace(old, new), tmp_path) == ["unknown"] * 3
    rules = json.loads(held)["rules"]
    for test, verdict in (("v > 1", "unknown"), ("v > -2", "proved")):
        policy = CAR._replace(policy=CAR.policy.replace("v > -1", test)).loaded()
        assert [result.verdict for result in dpic.recheck(SAMPLE, policy, rules).results] == [verdict] * 3


def test_a_recheck_tells_of_a_narrowed_start_a_shorter_claim_and_a_changed_model(held, tmp_path):
    data = json.loads(held)
    data["model"] = data["rules"]["system"]
    data["rules"]["system"] = {"model": "car.toml", "start": {"v": 0}, "ends": "x > 1"}
    data["rules"]["claim"][0]["within"] = 2
    (path := tmp_path / "changed.json").write_text(json.dumps(data))
    details = dpic.recheck(path).results[0].details
    assert details[0].startswith("holds from step 0 to step 2 in every episode, until it ends")
    assert list(details[1:3]) == ["the condition is x <= 9", "from x in [0, 5]; v = 0"]
    assert details[-1] == 'with the model changed: ends = "x > 1"'


def test_a_claim_made_false_fails(held, tmp_path):
    data = json.loads(held)
    boxes, faces, parts = data["rules"]["claim"]
    boxes["always"], faces["always"], parts["within"] = "x <= 6.79", "x <= 6.79", 7
    assert verdicts(json.dumps(data), tmp_path) == ["unknown"] * 3


@pytest.mark.parametrize("shape", ["boxes", "polyhedra"])
@pytest.mark.parametrize(
    "change",
    [
        lambda part: part.update(sets=[]),
        lambda part: part["sets"].pop(0),
        lambda part: part.update(sets=[[*row[:-1], row[-1] - 1] for row in part["sets"]]),
        lambda part: part.update(ignored=[1]),
        lambda part: part.update(variables=["v", "x"]),
    ],
)
def test_changed_sets_fail(held, shape, change):
    proof, loop = json.loads(held)["proofs"][shape], loop_of(CAR.loaded(), SHORT, **CAR_CLAIMS[shape])
    change(proof["obligations"][0])
    assert not accepts(loop, proof)


def test_multipliers_are_needed_and_negative_ones_count_for_nothing(held):
    proof, loop = json.loads(held)["proofs"]["polyhedra"], loop_of(CAR.loaded(), SHORT, always="x <= 9")
    [part] = proof["obligations"]
    part["multipliers"] = {
        name: [[a, b, -c] for a, b, c in rows] for name, rows in part["multipliers"].items()
    }
    assert not accepts(loop, proof)


@pytest.mark.parametrize("junk", [None, "text", [[]], [[1], [1, 2]], {}, -1, 0.5, [math.nan], [10**400]])
def test_a_malformed_proof_is_refused_or_fails_but_never_crashes(held, junk):
    for shape, proof in json.loads(held)["proofs"].items():
        loop, [part] = loop_of(CAR.loaded(), SHORT, **CAR_CLAIMS[shape]), proof["obligations"]
        for key in [*part, "stray"]:
            try:
                assert not accepts(loop, proof | {"obligations": [part | {key: junk}]})
            except DpicError as error:
                assert "\n" not in str(error)


@pytest.mark.parametrize("shape", ENGINES)
def test_sets_prove_only_the_steps_that_they_cover(shape):
    def loop(system=(), **claim):
        return loop_of(switch(), line("s + 1", (0, 0.5), **dict(system)), **claim)

    claim = {"always": "2.9 < s < 6", "from": 3, "within": 5}
    proof = proof_by(shape, loop(**claim))
    assert accepts(loop(**claim), proof)
    assert not accepts(loop(**claim | {"from": 2}), proof)
    assert not accepts(loop(**claim | {"within": 6}), proof)
    assert not accepts(loop(always="2.9 < s < 6", **{"from": 3}), proof)
    assert not accepts(loop({"fails": "1.4 < s < 1.6"}, **claim), proof)
    claim = {"eventually": "2.9 < s < 3.6", "within": 5}
    proof = proof_by(shape, loop(**claim))
    assert accepts(loop(**claim), proof)
    assert not accepts(loop(**claim | {"within": 2}), proof)
    assert not accepts(loop(**claim | {"from": 4}), proof)
    assert not accepts(loop({"ends": "s > 2.4"}, **claim), proof)
    assert not accepts(loop({"fails": "s > 5"}, **claim), proof | {"obligations": proof["obligations"] * 2})


@pytest.mark.parametrize(
    "name", ["an extra that becomes NaN", "growth", "a clip of a curve", "warms again", "a disturbed mass"]
)
def test_an_easy_claim_gets_a_certificate_that_does_not_prove_its_false_twin(name, tmp_path):
    easy, path = EASY[name], tmp_path / "proof.json"
    assert dpic.verify(easy.loaded(), easy.rules(), certificate=path)
    assert dpic.recheck(path)
    assert dpic.recheck(path, easy.loaded(), easy.rules(**easy.twin)).status == 3


def test_an_eventually_also_certifies_that_no_episode_fails_later(tmp_path):
    rules = {"system": line("s + 1", fails="s > 7"), "claim": [{"eventually": "s > 2", "within": 5}]}
    assert dpic.verify(switch(), rules, certificate=tmp_path / "proof.json")
    rules["system"]["fails"] = "s > 5.9"
    assert not dpic.recheck(tmp_path / "proof.json", switch(), rules)


def test_where_no_sets_are_found_in_time_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(certifying, "_MOST_REPAIRS", 0)
    monkeypatch.setattr(certifying, "proofs_with_sets", lambda loop: ())
    result = dpic.verify(EASY["decay"].loaded(), EASY["decay"].rules(), certificate=tmp_path / "proof.json")
    assert (result.status, list(tmp_path.iterdir())) == (3, [])
    assert "no sets that the checker accepts" in str(result).splitlines()[-1]


def test_a_tie_in_a_minimum_is_not_lost_when_its_box_shrinks():
    def compute(case):
        x, scope = arithmetic.variable(case.box, 0), meaning.Scope(case, None)
        scope.minimum(case.number(1.0), x)
        return case.less(x, case.number(1.0))

    with np.errstate(all="ignore"):
        assert {result for _, result in cases(np.array([[[0.0], [1.0]]]), compute)} == {True, False}


@settings(max_examples=settings.default.max_examples * 2)
@given(policies(nonlinear=st.booleans()), st.integers(0, 2**32))
def test_each_simulated_step_lies_in_one_of_the_checkers_cases(policy, seed):
    rng = np.random.default_rng(seed)
    loop = loop_of(policy, random_system(rng, policy), always="True")
    low = np.round(rng.normal(size=loop.n_variables), rng.integers(3)) * rng.choice([1, 1, 1, 1e-30, 1e39])
    box = np.array([low, low + rng.choice([0, 1e-9, 0.1, 1], len(low)) * (np.abs(low) + rng.integers(2))])
    points = np.where(
        rng.random((30, len(low))) < 0.4, box[rng.integers(2, size=30)], rng.uniform(*box, (30, len(low)))
    )
    following, found = evaluate(loop.step, points)[:, NEXT:], np.zeros(30, bool)

    def step(case):
        variables = [arithmetic.variable(case.box, axis) for axis in range(len(low))]
        return list(map(meaning.acting(case, policy, loop.system, variables).value, loop.system.step))

    with np.errstate(all="ignore"):
        for count, (case, forms) in enumerate(cases(box[None], step)):
            if count > 60:
                return
            least, most = case.box[:, :, 0]
            middle, radius = arithmetic.around(least, most)
            scaled = np.where(radius > 0, (points.astype(np.longdouble) - middle) / radius, 0)
            inside = ((least <= points) & (points <= most)).all(axis=1)
            for form, value in zip(forms, following.T, strict=True):
                near = np.abs(form.terms[0] + scaled @ form.terms[1:, 0] - value) <= form.error
                inside &= np.isnan(form.low) | (
                    (form.low <= value) & (value <= form.high) & (near | np.isinf(form.error))
                )
            found |= inside
    assert found.all()
