"""`dpic verify`: a verdict on each rule and claim of a file, by proof or from a certificate."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dpic.base import storage
from dpic.base.deadline import time_limit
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


@dataclass(frozen=True, kw_only=True)
class _Uncertified(Verification):
    """The verdicts of a run that was asked for a certificate and has none."""

    no_certificate: str

    @property
    def status(self) -> int:
        return super().status or 3

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.no_certificate}"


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
    verification = _verification(loaded, file, [*results, *risks], junit)
    if certificate and (why := _certify(certificate, loaded, rules, file, results, timeout)):
        return _Uncertified(**vars(verification), no_certificate=f"{certificate} is not written: {why}")
    return verification


def recheck(
    certificate: storage.PathLike,
    policy: object = None,
    rules: RuleSource | None = None,
    *,
    timeout: float = DEFAULT_SECONDS,
    junit: storage.PathLike | None = None,
) -> Verification:
    """Prove each claim again from a certificate's sets, with none of the engines that found them.

    The sets are held to `policy` and `rules` if those are given, else to the certificate's own copies. Rules
    about one decision have no certificate, and are proved again directly.
    """
    from dpic.spec.claims import read_claims
    from dpic_verify.closed_loop.certificate.checking import recheck_claims
    from dpic_verify.closed_loop.certificate.container import read_certificate

    if (policy is None) != (rules is None):
        raise DpicError("give both a policy and its rules to check a certificate against, or neither")
    if junit:
        storage.check_output(junit, certificate, policy, rules)
    held = read_certificate(certificate)
    loaded, file = (held.policy, held.rules) if rules is None else (load(policy), read_rules(rules))
    if not file.claims:
        raise DpicError(f"{file.path} has no [[claim]] to recheck")
    bound, claims = bind(file, loaded), read_claims(file, loaded)
    checker = RuleChecker(ENGINES["boxes"](loaded, bound.assume, Clock(timeout)), None)
    note = "a certificate does not cover a rule, so this was decided again directly"
    results: list[Result] = [
        replace(result, assume=file.assume, details=(*result.details, note))
        for result in map(checker.result, bound.rules)
    ]
    return _verification(loaded, file, [*results, *recheck_claims(claims, held.proofs, timeout)], junit)


def _verification(
    policy: Policy, file: RuleFile, results: Iterable[Result], junit: storage.PathLike | None
) -> Verification:
    digests: dict[str, Any] = {"policy_digest": policy.digest, "rules_digest": file.digest}
    stamped = tuple(replace(result, **digests) for result in results)
    assume = file.assume if file.rules else ()
    verification = Verification(results=stamped, assume=assume, rules_file=file.path, **digests)
    if junit:
        storage.write(junit, verification.junit())
    return verification


def _certify(
    path: storage.PathLike,
    policy: Policy,
    source: RuleSource,
    file: RuleFile,
    results: Sequence[Result],
    seconds: float,
) -> str | None:
    """Write a certificate whose very bytes have passed the checker, or say why there is none."""
    from dpic.spec.claims import read_claims
    from dpic_verify.closed_loop.certificate import container
    from dpic_verify.closed_loop.certificate.checking import recheck_claims

    if unproved := [result.name for result in results if result.verdict != "proved"]:
        return f"{unproved[0]!r} is not proved"
    proofs = {}
    for result in results[-len(file.claims) :]:
        certify, proof = vars(result)["certify"], None
        with time_limit(seconds):
            proof = certify and certify()
        if proof is None:
            return f"no sets that the checker accepts were found for {result.name!r} within {seconds:g} s"
        proofs[result.name] = proof
    content = container.certificate_text(policy, source, file, proofs).encode()
    if len(content) > container.MAX_BYTES:
        return f"it would be larger than the limit of {container.MAX_BYTES >> 20} MiB"
    held = container.parse_certificate(content, os.fspath(path))
    for result in recheck_claims(read_claims(held.rules, held.policy), held.proofs, seconds):
        if result.verdict != "proved":
            return f"for {result.name!r}, {result.details[0]}"
    storage.write(path, content)
    return None
