"""Systems and policies from a few lines of text."""

import tomllib

from dpic.policy.text.reader import read
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic.tape.episodes import Simulator


def simulator(system, policy, claims=({"always": "True"},), **options):
    """`system` is a table or its TOML, and `policy` a Policy or its rule text."""
    policy = read(policy, "policy") if isinstance(policy, str) else policy
    system = tomllib.loads(system) if isinstance(system, str) else system
    found = read_claims(read_rules({"system": system, "claim": list(claims)}), policy)
    return Simulator(found.system, policy, found.claims, **options)


def constant(inputs, value=0):
    return f"inputs: {inputs}\noutput u: from -10 to 10\n\nu = {value}\n"
