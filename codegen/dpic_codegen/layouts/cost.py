"""What a policy costs in firmware."""

from dataclasses import dataclass

from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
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
    in_shield = policy.expressions[len(policy.sums) :]
    comparisons = sum(map(_on_a_path, policy.trees)) + sum(map(_tests, in_shield))
    return Cost(comparisons, w.table_bytes, w.needs_doubles)


def _on_a_path(tree: Tree) -> int:
    def at_split(split: int, left: int, right: int) -> int:
        return max(1, _tests(tree.term_of(split))) + max(left, right)

    return tree.fold([0] * tree.n_leaves, at_split)[tree.root] if tree.sums else tree.depth


def _tests(expression: ex.Expression) -> int:
    """The most that computing it takes. A set is searched by halves."""
    inner = list(map(_tests, ex.children(expression)))
    if isinstance(expression, ex.Conditional):
        return inner[0] + max(inner[1:])
    own = len(expression.values).bit_length() if isinstance(expression, ex.Among) else 0
    return sum(inner) + own + isinstance(expression, ex.Compare | ex.IsNan)
