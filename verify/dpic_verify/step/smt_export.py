"""Rules and the whole policy as an SMT-LIB file, for another solver to check."""

from __future__ import annotations

from collections.abc import Sequence

from dpic.expressions import expression as ex
from dpic.spec.rules import Rule
from dpic_verify.results import Result
from dpic_verify.smt.coarse import Coarse
from dpic_verify.smt.encoder import Encoder
from dpic_verify.smt.floats import Floats
from dpic_verify.smt.reals import Reals
from dpic_verify.smt.z3_solver import solve
from dpic_verify.step.provers import Prover
from dpic_verify.subject import Undecided


def smt_file(prover: Prover, rules: Sequence[Rule], results: Sequence[Result]) -> str:
    """A script for each rule, which is `unsat` if no input breaks it."""
    header = f"; dpic verify of policy {prover.policy.digest}. Input i is x<i>, and unsat proves a rule.\n"
    scripts = (
        f"; rule {rule.name!a}: {result.verdict}\n{_script(prover, rule, result)}(check-sat)\n"
        for rule, result in zip(rules, results, strict=True)
    )
    return header + "(reset)\n".join(scripts)


def _script(prover: Prover, rule: Rule, result: Result) -> str:
    """In the first theory that does not leave open a rule that was not found violated."""
    goal, subject = ex.AllOf((prover.assume, rule.violation)), prover.subject
    for theory in (Coarse, Reals):
        Encoder(subject, reals := theory(subject.precision, prover.assumed_box)).require(goal)
        prover.clock.restart()
        try:
            if result.verdict == "violated" or reals.is_exact or solve(reals, prover.clock) is None:
                return reals.text()
        except Undecided:
            return reals.text()
    Encoder(subject, floats := Floats(subject.precision, {})).require(goal)
    return floats.text()
