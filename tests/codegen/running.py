"""Many policies through one run of a target's real toolchain."""

import shutil
from functools import cache

import numpy as np

from dpic.base import floats
from dpic.base.signature import Head, Inputs
from dpic.policy.bodies import DiscreteTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic_codegen.check import toolchains
from dpic_codegen.check.probes import probes
from dpic_codegen.syntax import Syntax
from dpic_codegen.targets import source, table
from dpic_codegen.targets.header import Options
from tests import needs

TARGETS = [name for name, target in table.TARGETS.items() if target.toolchain]
STRICT = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wdouble-promotion -Werror"

_probes = cache(probes)


def need_toolchain(target):
    tools = table.TARGETS[target].toolchain
    for first in (command.split()[0] for command in tools.commands):
        if first != "$PYTHON" and not first.startswith("./"):
            names = tools.defaults.get(first[1:], first).split("|")
            needs.program(next(filter(shutil.which, names), names[0]))


def job(policy, target, number=0, optimize="speed", scores=False, n_random=100, crossed=True):
    options = Options(target, f"p{number}", optimize, scores)
    has_scores, wide = scores or isinstance(policy.body, Ensemble), not Syntax(target)["typed"]
    chosen = _probes(policy, wide=wide, scores=has_scores, n_random=n_random, crossed=crossed)
    return toolchains.Job(source.generate(policy, options)[0].encode(), policy, options, chosen)


def disagreements(target, jobs):
    """For each job that has any, its first input with the right and the given answers."""
    need_toolchain(target)
    found = []
    for one, answers in zip(jobs, toolchains.run(target, jobs), strict=True):
        if len(wrong := toolchains.wrong_rows(one.probes, answers)):
            row = wrong[0]
            found.append((one.options, one.probes.row(row), one.probes.answers[row], answers[row]))
    return found


def assert_agree(target, policies, goals=("speed",), **options):
    pairs = [(policy, goal) for policy in policies for goal in goals]
    jobs = [job(policy, target, k, goal, **options) for k, (policy, goal) in enumerate(pairs)]
    assert disagreements(target, jobs) == []


def search_tree(thresholds, precision="float32", head=None, chain=False):
    """A tree on one input with a leaf between each two thresholds, whose neighbours act differently."""
    marks = np.unique(floats.narrowed(thresholds, precision))
    threshold, left, right, action = [], [], [], []
    pending = [(0, len(marks), None, 0)]
    while pending:
        low, high, children, parent = pending.pop()
        node = len(threshold) if low < high else ~len(action)
        if children is not None:
            children[parent] = node
        if low == high:
            action.append([low % len(head or "abc")])
            continue
        middle = low if chain else (low + high) // 2
        threshold.append(marks[middle]), left.append(0), right.append(0)
        pending += (middle + 1, high, right, node), (low, middle, left, node)
    count = len(threshold)
    tree = Tree(
        np.zeros(count), threshold, np.arange(count) % 3 == 0, left, right, np.ones(count + 1) / (count + 1)
    )
    body = DiscreteTree(tree, action)
    return Policy(inputs=Inputs.numbered(1, precision), heads=[head or Head.numbered(3)], body=body)
