"""`dpic verify --recheck`: a verdict on each claim from a certificate."""

from dataclasses import replace

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.spec.rules import RuleSource, bind, read_rules
from dpic.workflows.sources import load
from dpic.workflows.verify import verification_of
from dpic_verify.reports import Verification
from dpic_verify.results import Result
from dpic_verify.step.provers import ENGINES
from dpic_verify.step.verdicts import RuleChecker
from dpic_verify.subject import DEFAULT_SECONDS, Clock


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
    return verification_of(loaded, file, [*results, *recheck_claims(claims, held.proofs, timeout)], junit)
