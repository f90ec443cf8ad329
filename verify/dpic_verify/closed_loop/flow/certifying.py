"""A proof as plain data, which `certificate.flows` checks."""

from __future__ import annotations

from collections.abc import Sequence

from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.flow.proving import Prover


def proof_of(provers: Sequence[Prover]) -> Proof | None:
    return None
