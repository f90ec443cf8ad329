"""`dpic verify --certificate`: write the proofs of a file's claims, once they have passed the checker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from dpic.base import storage
from dpic.base.deadline import time_limit
from dpic.policy.policy import Policy
from dpic.spec.claims import read_claims
from dpic.spec.rules import RuleFile, RuleSource
from dpic_verify.closed_loop.certificate import container
from dpic_verify.closed_loop.certificate.checking import recheck_claims
from dpic_verify.closed_loop.results import ClaimResult
from dpic_verify.reports import Verification
from dpic_verify.results import Result


@dataclass(frozen=True, kw_only=True)
class _Uncertified(Verification):
    """The verdicts of a run that was asked for a certificate and has none."""

    no_certificate: str

    @property
    def status(self) -> int:
        return super().status or 3

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.no_certificate}"


def certified(
    verification: Verification,
    results: Sequence[Result],
    path: storage.PathLike,
    policy: Policy,
    source: RuleSource,
    file: RuleFile,
    seconds: float,
) -> Verification:
    """The verdicts, and why no certificate was written if none was. `results` are the provers' own."""
    if why := _write(path, policy, source, file, results, seconds):
        return _Uncertified(**vars(verification), no_certificate=f"{path} is not written: {why}")
    return verification


def _write(
    path: storage.PathLike,
    policy: Policy,
    source: RuleSource,
    file: RuleFile,
    results: Sequence[Result],
    seconds: float,
) -> str | None:
    """Write a certificate whose very bytes have passed the checker, or say why there is none."""
    if unproved := [result.name for result in results if result.verdict != "proved"]:
        return f"{unproved[0]!r} is not proved"
    proofs = {}
    for result in [result for result in results if isinstance(result, ClaimResult)]:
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
    for checked in recheck_claims(read_claims(held.rules, held.policy), held.proofs, seconds):
        if checked.verdict != "proved":
            return f"for {checked.name!r}, {checked.details[0]}"
    storage.write(path, content)
    return None
