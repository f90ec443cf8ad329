"""What a policy costs in firmware."""

from dataclasses import dataclass

from dpic.policy.policy import Policy
from dpic_codegen.graph import tests_of
from dpic_codegen.layouts.lowering import lower
from dpic_codegen.syntax import Syntax
from dpic_codegen.writer import Writer


@dataclass(frozen=True)
class Cost:
    """The most tests of splits and of a shield's conditions in one call, and the tables of the smallest C."""

    comparisons: int
    table_bytes: int
    needs_doubles: bool


def cost(policy: Policy) -> Cost:
    w = Writer(policy, Syntax("c"), "policy")
    lower(w, "size", with_scores=False)
    comparisons = sum(tree.depth for tree in policy.trees) + len(tests_of(policy))
    return Cost(comparisons, w.table_bytes, w.needs_doubles)
