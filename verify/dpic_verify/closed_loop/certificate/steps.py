"""The checker for a system that moves in steps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.expressions.expression import FALSE, TRUE
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.rules import check_keys
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.arithmetic import LIBRARY_ERROR
from dpic_verify.closed_loop.certificate.cells import Cells
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.grids import Grid
from dpic_verify.closed_loop.certificate.parts import Parts
from dpic_verify.closed_loop.certificate.polyhedra import Polyhedra
from dpic_verify.closed_loop.certificate.stages import Stages

_SHAPES: dict[str, tuple[type[Stages], tuple[str, ...]]] = {
    "boxes": (Grid, ("into", "back", "ellipsoids", "origin", "width", "sets")),
    "polyhedra": (Polyhedra, ("directions", "sets", "multipliers")),
    "parts": (Parts, ("halvings",)),
    "cells": (Cells, ("nodes", "cuts")),
}


def check_steps(policy: Policy, system: System, claim: Claim, proof: Proof) -> list[str]:
    """The first obligation is the claim. An `eventually` has a second: that no episode fails."""
    check_keys(proof, ("kind", "obligations", "together_with"))
    parts, claims, counts = proof.get("obligations"), [claim], []
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        raise DpicError("it holds no list of obligations")
    if not claim.always and system.fails != FALSE:
        claims.append(replace(claim, always=True, condition=TRUE, first=0))
    if len(parts) < len(claims):
        raise NotShownError("it has too few obligations")
    for own, part in zip(claims, parts, strict=False):
        if (shape := str(part.get("shape"))) not in _SHAPES:
            raise DpicError(f"there is no shape of sets {shape!r:.40}")
        kind, keys = _SHAPES[shape]
        check_keys(part, ("shape", "variables", "ignored", "last", *keys))
        with np.errstate(all="ignore"):
            (stages := kind(policy, system, own, part)).check()
        counts.append(f"{shape} ({len(stages):,})")
    return [
        f"no episode breaks the claim, by the certificate's {' and '.join(counts)}",
        f"trusts the equations, run in double; sin, cos and exp to within {LIBRARY_ERROR:g}; dpic's checker",
    ]
