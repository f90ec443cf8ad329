"""`dpic verify`: a verdict on each rule and claim of a file."""

from dataclasses import replace
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.spec.rules import RuleSource, bind, read_rules
from dpic.workflows.sources import load
from dpic.workflows.states import read_states
from dpic_verify.reports import Verification
from dpic_verify.results import Result
from dpic_verify.step.provers import ENGINES
from dpic_verify.step.verdicts import RuleChecker
from dpic_verify.subject import DEFAULT_SECONDS, Clock


def verify(
    policy: object,
    rules: RuleSource,
    *,
    data: Any = None,
    timeout: float = DEFAULT_SECONDS,
    engine: str = "boxes",
    emit_smt: storage.PathLike | None = None,
    junit: storage.PathLike | None = None,
    draw: storage.PathLike | None = None,
    progress: Progress = quiet,
) -> Verification:
    """Prove a rule file, or the same tables as a dictionary, of a policy.

    `data` is a log or an array of real states. Each rule and claim has `timeout` seconds. `emit_smt`, `junit`
    and `draw` name files for the rules as SMT-LIB, the results as JUnit XML and a picture of the claims.
    """
    if engine not in ENGINES:
        raise DpicError(f"the engine is {engine!r}, not one of {', '.join(ENGINES)}")
    for output in filter(None, (emit_smt, junit, draw)):
        storage.check_output(output, policy, rules, data)
    loaded, file = load(policy), read_rules(rules)
    if (draw and not file.claims) or (emit_smt and not file.rules):
        wanted = "[[claim]] to draw" if draw and not file.claims else "[[rule]] to write as SMT-LIB"
        raise DpicError(f"{file.path} has no {wanted}")
    bound, states = bind(file, loaded), None if data is None else read_states(loaded, data)
    if has_system := bool(file.claims or file.system is not None):
        from dpic.spec.claims import read_claims
        from dpic_verify.closed_loop import assumptions, deciding, drawing

        claims = read_claims(file, loaded)
        if draw:
            drawing.check_drawing(draw)

    prover = ENGINES[engine](loaded, bound.assume, Clock(timeout))
    checker, results, caveats = RuleChecker(prover, states), list[Result](), list[str]()
    if has_system and bound.rules:
        caveats += filter(None, [assumptions.outside_assumption(claims, bound.assume, timeout)])
    for number, rule in enumerate(bound.rules):
        progress(rule.name, number / len(bound.rules))
        result = checker.result(rule)
        results.append(replace(result, assume=file.assume, details=(*result.details, *caveats)))
    if emit_smt:
        from dpic_verify.step.smt_export import smt_file

        storage.write(emit_smt, smt_file(prover, bound.rules, results))
    if has_system:
        results += (decided := deciding.decide_claims(claims, timeout, progress))
        if draw:
            drawing.draw(claims, decided, draw)

    digests: dict[str, Any] = {"policy_digest": loaded.digest, "rules_digest": file.digest}
    stamped = tuple(replace(result, **digests) for result in results)
    assume = file.assume if file.rules else ()
    verification = Verification(results=stamped, assume=assume, rules_file=file.path, **digests)
    if junit:
        storage.write(junit, verification.junit())
    return verification
