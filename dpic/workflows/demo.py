"""`dpic demo`: the whole flow on the bundled cart-pole teacher."""

from dataclasses import dataclass
from pathlib import Path

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.policy.policy import Policy
from dpic.workflows.compile import compile
from dpic.workflows.distill import distill
from dpic.workflows.verify import verify
from dpic_verify.reports import Verification

_RULES = """\
[system]
model = "CartPole-v1"

[[claim]]
name = "the pole stays up and the cart on its track"
always = "abs(angle) <= angle_limit and abs(position) <= position_limit"
"""


@dataclass(frozen=True)
class Demo:
    """The tree, whose provenance has its return and the teacher's, its verdicts, and the files written."""

    policy: Policy
    verification: Verification
    files: tuple[Path, ...]


def demo(output: storage.PathLike = "dpic-demo", *, progress: Progress = quiet) -> Demo:
    """Distil, compile and prove a controller in the folder `output`. A `rules.toml` there is used as is."""
    tree, code, header, rules = (
        Path(output, name) for name in ("tree.pkl", "policy.c", "policy.h", "rules.toml")
    )
    try:
        Path(output).mkdir(exist_ok=True)
    except OSError as error:
        raise DpicError(f"cannot make the folder {output}: {error.strerror}") from error
    if not rules.exists():
        storage.write(rules, _RULES)
    policy = distill(
        "bundled:cartpole",
        "CartPole-v1",
        max_leaves=2,
        splits="linear",
        steps=800_000,
        rules=rules,
        output=tree,
        workers=1,  # the job is over before more would have started
        progress=progress,
    )
    if policy.provenance.get("interrupted"):
        raise KeyboardInterrupt
    compile(tree, output=code)
    return Demo(policy, verify(tree, rules, progress=progress), (tree, code, header, rules))
