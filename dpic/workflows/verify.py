"""`dpic verify`: a verdict on each rule, claim and risk of a file."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.policy.policy import Policy
from dpic.spec.rules import RuleFile, RuleSource, bind, read_rules
from dpic.workflows.risks import Sampling, check_risks
from dpic.workflows.sources import load
from dpic.workflows.states import read_states
from dpic_verify.reports import Verification
from dpic_verify.results import Result
from dpic_verify.step.provers import ENGINES
from dpic_verify.step.verdicts import RuleChecker
from dpic_verify.subject import DEFAULT_SECONDS, Clock

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource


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
    certificate: storage.PathLike | None = None,
    env: "EnvSource | None" = None,
    episodes: int | None = None,
    seed: int | None = None,
    search: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Verification:
    """Prove the rules and claims of a file, or of the same tables as a dictionary, and test its risks.

    `data` is a log or an array of real states. Each rule, claim and risk has `timeout` seconds. The `engine`
    for rules is "boxes" or "z3". `emit_smt`, `junit` and `draw` name files for the rules as SMT-LIB, the
    results as JUnit XML and a picture of the claims. `certificate` names one for `recheck`. If it cannot be
    written, the result is false and says why.

    A risk is tested in `env`, or else in the file's system, on at most so many `episodes` with the seeds from
    `seed` on, by default 0. Up to `search` more episodes look for its mildest failure. `env_kwargs`,
    `max_episode_steps`, `action_masks`, `workers`, `scheduler`, `notify` and `progress` are as for `eval`.
    """
    if engine not in ENGINES:
        raise DpicError(f"the engine is {engine!r}, not one of {', '.join(ENGINES)}")
    for output in filter(None, (emit_smt, junit, draw, certificate)):
        storage.check_output(output, policy, rules, data)
    loaded, file = load(policy), read_rules(rules, checks_risks=True)
    if certificate and file.risks:
        raise DpicError(f"a certificate holds proofs, and a [[risk]] has none; move those out of {file.path}")
    if (draw or certificate) and not file.claims:
        raise DpicError(f"{file.path} has no [[claim]] to {'draw' if draw else 'certify'}")
    if emit_smt and not file.rules:
        raise DpicError(f"{file.path} has no [[rule]] to write as SMT-LIB")
    bound, states = bind(file, loaded), None if data is None else read_states(loaded, data)
    if has_system := bool(file.claims or (file.system is not None and file.rules)):
        from dpic.spec.claims import read_claims
        from dpic_verify.closed_loop import assumptions, deciding, drawing

        claims = read_claims(file, loaded)
        if draw:
            drawing.check_drawing(draw)

    prover = ENGINES[engine](loaded, bound.assume, Clock(timeout))
    sampling = Sampling(
        env, episodes, seed, search, env_kwargs, max_episode_steps, action_masks, workers, scheduler
    )
    risks = check_risks(loaded, file, sampling, timeout, notify, progress)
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
    verification = verification_of(loaded, file, [*results, *risks], junit)
    if certificate:
        from dpic.workflows.certify import certified

        return certified(verification, results, certificate, loaded, rules, file, timeout)
    return verification


def verification_of(
    policy: Policy, file: RuleFile, results: Iterable[Result], junit: storage.PathLike | None
) -> Verification:
    """The results, marked with what they are about, and written to `junit` if that names a file."""
    digests: dict[str, Any] = {"policy_digest": policy.digest, "rules_digest": file.digest}
    stamped = tuple(replace(result, **digests) for result in results)
    assume = file.assume if file.rules else ()
    verification = Verification(results=stamped, assume=assume, rules_file=file.path, **digests)
    if junit:
        storage.write(junit, verification.junit())
    return verification
