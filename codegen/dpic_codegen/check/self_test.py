"""A C file of test vectors and a runner, for a board that dpic cannot reach."""

import numpy as np

from dpic.policy.policy import Policy
from dpic_codegen.check.probes import Probes
from dpic_codegen.layouts import keys
from dpic_codegen.rendering import render
from dpic_codegen.syntax import Syntax
from dpic_codegen.targets import source
from dpic_codegen.targets.header import Options
from dpic_codegen.writer import BYTES, Writer


def self_test(policy: Policy, options: Options, probes: Probes) -> str:
    """C that runs the probes. Inputs are written as bits, so the compiler under test cannot change them."""
    w = Writer(policy, Syntax("c"), f"{options.name}_test")
    size, is_change = BYTES[w.real], probes.changed < probes.n_inputs
    bits = probes.values[is_change].astype(f"f{size}").view(f"u{size}")
    w.indices(
        "changed", probes.changed.tolist(), f"Which input changes next; {probes.n_inputs} ends a vector."
    )
    w.table("bits", keys.key_kind(w), keys.hexadecimal(bits.tolist()))
    answers = probes.answers.ravel()
    if policy.outputs:
        w.table("answers", "float", answers.tolist())
    else:
        w.table("answers", "value", answers.astype(np.int64).tolist())
    return render(
        "c",
        "self_test.j2",
        **source.interface(w, options),
        tables=w.definitions.values(),
        key=w.type(keys.key_kind(w)),
        count=len(probes.answers),
    )
