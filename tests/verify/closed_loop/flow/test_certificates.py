"""Certificates about flows: each kind of proof rechecks, and none survives a change that matters."""

import copy
import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import dpic
from dpic.base.errors import DpicError
from dpic.expressions.expression import Compare, Input, Number
from dpic.policy.bodies import Ensemble, Member
from dpic.policy.shield import Guard
from dpic.workflows.recheck import recheck
from dpic_verify.closed_loop.certificate.checking import recheck_claims
from tests.verify.closed_loop.flow.flows import claims_of, decided, policy_of, rules_of
from tests.verify.closed_loop.flow.test_verdicts import DAMPING, HEATER, IDLE, LAG, RAMP, ROOM, SWING, UNIT

SAMPLE = Path(__file__).with_name("sample.json")
PLAIN = DAMPING, LAG, "always = 'abs(x) < 1.3'; within = 6"
FOR_EVER = HEATER, ROOM, "always = '18 < x < 22'"
BANG = policy_of("if x <= 0:\n    u = 1\nelse:\n    u = -1")
CUT = BANG, "period = 0.25; start.x = [-1, 1]; flow.x = 'u'", "always = 'abs(x) < 0.3'; from = 6; within = 8"


@cache
def proof_for(policy, system, claim):
    return json.loads(json.dumps(decided(policy, system, claim).certify()))


def rechecked(proof, policy, system, claim):
    claims = claims_of(policy, system, claim)
    return recheck_claims(claims, {claims.claims[0].name: proof}, 30)[0]


@pytest.mark.parametrize(
    "case",
    [
        PLAIN,
        FOR_EVER,
        CUT,
        (UNIT, RAMP, "always = 'x >= 0'; within = 0"),
        (UNIT, RAMP, "always = 'x >= 0'; within = 3"),
        (UNIT, RAMP + "; start.k = 0; step.k = 'k + 1'", "eventually = 'k == 4'; within = 4"),
        (UNIT, RAMP + "; start.y = 1; flow.y = 'y**2'; ends = 'x > 2.5'", "always = 'x < 3.01'"),
        (
            IDLE,
            "period = 0.1; start.x = [0.9, 1]; flow.x = 'u - 500 * x'",
            "eventually = 'x < 0.01'; within = 1",
        ),
        (
            IDLE,
            "period = 1; start.x = 0.3; flow.x = 'u + (-1 if x > 0 else 1)'",
            "eventually = 'abs(x) < 0.3'; from = 2; within = 2",
        ),
    ],
)
def test_each_kind_of_proof_rechecks(case):
    assert rechecked(proof_for(*case), *case).verdict == "proved"


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        (PLAIN, "1.3", "1.1"),
        (PLAIN, "within = 6", "within = 7"),
        (PLAIN, "; within = 6", ""),
        (PLAIN, "'u'", "'u + 1'"),
        (PLAIN, "x = [-1, 1]", "x = [-1, 1.2]"),
        (PLAIN, "period = 0.1", "period = 0.2"),
        (PLAIN, "period", "noise.v = [-1, 1]; period"),
        (PLAIN, "period", "fails = 'x > 1.1'; period"),
        (FOR_EVER, "d = [-1, 1]", "d = [-1, 9]"),
        (FOR_EVER, "always = '18 < x < 22'", "eventually = 'x > 30'; within = 50"),
        (CUT, "from = 6", "from = 2"),
        ((IDLE, SWING, "always = 'x < 1.1'; within = 1"), "1.1", "0.99"),
        ((UNIT, RAMP, "always = 'x > 2.9'; from = 3; within = 4"), "from = 3", "from = 2"),
        ((UNIT, RAMP, "eventually = 'x > 2.9'; within = 3"), "within = 3", "within = 2"),
        ((UNIT, RAMP, "eventually = 'x > 2.9'; within = 3"), "period", "ends = 'x > 1.5'; period"),
    ],
)
def test_a_changed_equation_or_claim_fails(case, old, new):
    policy, *texts = case
    assert (
        rechecked(proof_for(*case), policy, *(text.replace(old, new) for text in texts)).verdict == "unknown"
    )


@pytest.mark.parametrize(
    "body", ["if x <= 0.3:\n    u = 1\nelse:\n    u = -1", "if x <= 0:\n    u = 1\nelse:\n    u = 1.1"]
)
def test_a_changed_tree_fails(body):
    assert rechecked(proof_for(*CUT), policy_of(body), *CUT[1:]).verdict == "unknown"


def changed(proof, path, value):
    proof = part = copy.deepcopy(proof)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return proof


FIRST = "start", "pieces", 0


@pytest.mark.parametrize(
    ("case", "path", "value", "cause"),
    [
        (PLAIN, (*FIRST, "boxes", 0, 1, 0), -0.9999, "outside their box"),
        (PLAIN, (*FIRST, "substeps", 0, 2, 1), 0, "may leave its bounds"),
        (PLAIN, (*FIRST, "substeps", 0), [0, [9, 9], [-9, -9]], "may leave its bounds"),
        (PLAIN, (*FIRST, "substeps"), [], "run out"),
        (PLAIN, ("start", "pieces"), [], "halvings make"),
        (PLAIN, ("followed", 0), "y", "other variables"),
        (FOR_EVER, ("home",), [[0], [100]], "at step 1"),
        (FOR_EVER, ("home",), [[100], [0]], "empty"),
    ],
)
def test_a_changed_set_fails(case, path, value, cause):
    assert cause in rechecked(changed(proof_for(*case), path, value), *case).details[0]


def test_a_variable_that_is_not_followed_is_not_known():
    case = UNIT, RAMP + "; start.y = 0; flow.y = '1'", "always = 'x < 5'; within = 3"
    assert proof_for(*case)["followed"] == ["x"]
    assert rechecked(proof_for(*case), *case[:2], "always = 'y < 1'; within = 3").verdict == "unknown"


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("start",), 3),
        (("start", "halvings"), [[7, 0]]),
        ((*FIRST, "generators"), 10**9),
        ((*FIRST, "boxes", 0), [[1], [2, 3]]),
        ((*FIRST, "boxes", 0, 0, 0), float("nan")),
        ((*FIRST, "substeps", 0, 0), -1),
        ((*FIRST, "cuts", 0), [1]),
        ((*FIRST, "more"), 1),
    ],
)
def test_a_malformed_proof_is_refused(path, value):
    with pytest.raises(DpicError):
        rechecked(changed(proof_for(*PLAIN), path, value), *PLAIN)


def test_substeps_that_underflow_prove_nothing():
    piece = {"generators": 1, "boxes": [[[-1], [1]]] * 2, "cuts": [None] * 2, "merges": []}
    pieces = [piece | {"substeps": [[1, [0], [2e99]]] * 2}]
    proof = {"kind": "flowpipe", "followed": ["x"], "start": {"halvings": [], "pieces": pieces}}
    case = IDLE, "period = 5e-324; start.x = 0; flow.x = 'u + 1e99'", "always = 'x < 1e-230'; within = 1"
    assert rechecked(proof, *case).verdict == "unknown"


def test_deeply_nested_definitions_get_no_certificate_and_no_traceback():
    chain = "".join(f"; define.a{n + 1} = 'a{n} + 1e-9'" for n in range(400))
    system = "period = 1; start.x = 0; flow.x = 'a400'; define.a0 = 'u'" + chain
    claim = "always = 'x >= 0'; within = 3"
    assert decided(UNIT, system, claim).certify() is None
    assert "nested too deeply" in rechecked(proof_for(UNIT, RAMP, claim), UNIT, system, claim).details[0]


def test_an_ensemble_and_a_shield_are_part_of_the_policy():
    halves = [Member(HEATER.body.tree, [[0, 0.5], [0.5, 0]])] * 2
    forest = replace(HEATER, body=Ensemble(halves, [0, 0], [2, 2], "float32"))
    claim = "always = '18 < x < 22'; within = 8"
    for policy in (forest, HEATER):
        safe, cold = (
            replace(policy, guards=[Guard("cools", Compare("<", Number(limit), Input(0)), (1,))])
            for limit in (19.9, 10)
        )
        proof = proof_for(safe, ROOM, claim)
        assert rechecked(proof, safe, ROOM, claim).verdict == "proved"
        assert rechecked(proof, cold, ROOM, claim).verdict == "unknown"


def test_verify_writes_a_certificate_that_rechecks(tmp_path):
    assert dpic.verify(CUT[0], rules_of(*CUT[1:]), certificate=tmp_path / "proof.json")
    assert recheck(tmp_path / "proof.json")


def test_the_sample_rechecks_with_no_engine_loaded():
    script = "import sys, dpic.workflows.recheck as v; assert v.recheck(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, SAMPLE], capture_output=True, text=True, check=True)
    engines = (
        "numba",
        "dpic.tape",
        *(f"dpic_verify.closed_loop.{name}" for name in ("flow", "sets", "engines")),
    )
    assert not [name for name in done.stdout.split() if name.startswith(engines)]
