"""Small systems with `flow`, written as a user would."""

import tomllib

from dpic.policy.text import reader
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic_verify.closed_loop.deciding import decide_claims


def policy_of(body, inputs="x", head="output u: from -10 to 10"):
    return reader.read(f"inputs: {inputs}\n{head}\n\n{body}\n", "policy.txt")


def rules_of(system, claim):
    return tomllib.loads(f"[system]\n{system}\n[[claim]]\n{claim}".replace("; ", "\n"))


def claims_of(policy, system, claim):
    return read_claims(read_rules(rules_of(system, claim)), policy)


def decided(policy, system, claim, seconds=10):
    return decide_claims(claims_of(policy, system, claim), seconds)[0]
