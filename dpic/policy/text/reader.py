"""Rule text, as `dpic compile --target rules` writes it and as people edit it, to a Policy."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX, PRECISIONS, Precision, above, below, narrowed, nearest
from dpic.base.limits import MAX_INPUTS, check_size
from dpic.base.signature import Head, Inputs, Output, Whole, joint_actions
from dpic.expressions import expression as ex
from dpic.expressions import version_1
from dpic.expressions.features import add_feature
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.expressions.syntax import Bindings
from dpic.policy.bodies import Body, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.shield import MAX_JOINT_ACTIONS, Clamp, Guard, Limit
from dpic.policy.text import leaves as rule_leaves
from dpic.policy.text.leaves import Actions
from dpic.policy.text.tree import Block, read_tree, read_value
from dpic.policy.text.words import (
    HEADINGS,
    QUOTED,
    VERSION,
    Line,
    LineError,
    items,
    lines_of,
    literal,
    number,
    split,
    unquoted,
)

_HAS_INPUTS = re.compile(r"(?:^|\r)[^\S\r\n]*inputs\s*:", re.IGNORECASE | re.MULTILINE)
_RUN = re.compile(r"(.+)\[(\d{1,9})\.\.(\d{1,9})\]")
_RANGE = re.compile(r"(?:from\s+)?(\S+)\s+to\s+(\S+)", re.IGNORECASE)
_KEEP = re.compile(rf"((?>{QUOTED})|.*?\S)\s++((?:from|at least|at most|above|below)\s.*)", re.IGNORECASE)
_END = re.compile(r"(at least|at most|above|below)\s+(.*)", re.IGNORECASE)


@dataclass
class _Outline:
    headings: dict[str, list[Line]] = field(default_factory=lambda: defaultdict(list))
    trees: list[list[Block]] = field(default_factory=list)  # each tree, then its parts
    rules: list[Block] = field(default_factory=list)
    features: list[Block] = field(default_factory=list)

    def only(self, keyword: str) -> Line | None:
        lines = self.headings[keyword]
        if len(lines) > 1:
            raise lines[1].error(f"there is already a {keyword!r} line")
        return lines[0] if lines else None


def read(text: str, name: str) -> Policy:
    if not _HAS_INPUTS.search(text):
        raise DpicError(f"{name} is not a policy or a model that dpic reads; rule text has an 'inputs:' line")
    try:
        outline = _outline(text)
        inputs = _inputs(outline)
        actions = _actions(outline)
        for_trees, for_shield = _parsers(outline, Names(inputs))
        for feature in outline.features:
            with feature.heading:
                add_feature(for_shield.names, feature.heading.name, read_value(feature, for_shield))
        body = _body(outline, actions, for_trees)
        shield = [part for rule in outline.rules for part in _rule(rule, actions, for_shield)]
        return Policy(
            inputs=inputs,
            heads=actions.heads,
            outputs=actions.outputs,
            body=body,
            guards=tuple(part for part in shield if isinstance(part, Guard)),
            clamps=tuple(part for part in shield if isinstance(part, Clamp)),
            provenance={"imported_from": "rule text"},
        )
    except DpicError as error:
        raise DpicError(f"{name}{',' if isinstance(error, LineError) else ':'} {error}") from error


def _outline(text: str) -> _Outline:
    outline, block = _Outline(), None
    for line in lines_of(text):
        if line.keyword == "format" and line.text not in map(str, range(1, VERSION + 1)):
            raise line.error(f"the format is {line.text[:20]!r}, and this dpic reads {VERSION}; upgrade dpic")
        if line.keyword in (*HEADINGS, "leaf"):
            outline.headings[line.keyword].append(line)
            block = None
        elif line.keyword == "feature":
            outline.features.append(Block(line, [replace(line, keyword="")] if line.text else []))
            block = None if line.text else outline.features[-1]
        elif line.keyword in ("tree", "part", "rule"):
            if line.text:
                raise line.error("put what follows the colon on a line of its own")
            block = Block(line)
            if line.keyword == "tree":
                outline.trees.append([block])
            elif line.keyword == "rule":
                outline.rules.append(block)
            elif outline.trees:
                outline.trees[-1].append(block)
            else:
                raise line.error("a part must follow its tree")
        elif block and not (block.heading.keyword == "feature" and line.indent <= block.heading.indent):
            block.lines.append(line)
        elif outline.headings["inputs"] and not outline.trees:  # a lone tree needs no heading
            outline.trees.append([block := Block(line, [line])])
        else:
            raise line.error(f"{line.text[:40]!r} is no heading, and is in no tree; a comment starts with #")
    return outline


class _Float32Weights(Parser):
    """Rounds each factor to float32."""

    def multiply(self, left: Any, right: Any) -> Any:
        if not isinstance(product := super().multiply(left, right), ex.Sum):
            return product
        (factor,) = product.weights
        weight = nearest(factor, "float32")
        if math.isinf(weight) or (factor and not weight):
            raise DpicError(f"the factor {factor:g} is outside the range of float32")
        return ex.Sum((weight,), product.parts)


class _Version1(_Float32Weights):
    """Text headed `format: 1`, in which to divide is to multiply by the reciprocal."""

    refuses_clashes = False

    def divide(self, left: Any, right: Any) -> Any:
        exact = super().divide(left, right)
        return self.multiply(ex.Number(1 / exact.divisor), left) if isinstance(exact, ex.Quotient) else exact

    def condition(self, text: str, bindings: Bindings | None = None) -> ex.Condition:
        return version_1.migrated(super().condition(text, bindings))


def _parsers(outline: _Outline, names: Names) -> tuple[Parser, Parser]:
    """One for the trees, and one for the shield."""
    if (version := outline.only("format")) and version.text == "1":
        return _Version1(names), _Version1(names)
    rounds = _precision(outline.only("weights"), "float64") == "float32"
    return _Float32Weights(names) if rounds else Parser(names), Parser(names)


def _precision(line: Line | None, default: Precision) -> Precision:
    if line is None:
        return default
    for precision in PRECISIONS:
        if line.text.lower() == precision:
            return precision
    raise line.error(f"{line.text[:40]!r} is not float32 or float64")


def _inputs(outline: _Outline) -> Inputs:
    names: list[str] = []
    for line in outline.headings["inputs"]:
        with line:
            for item in items(line.text):
                run = _RUN.fullmatch(item)
                indices = range(int(run[2]), int(run[3]) + 1) if run else range(1)
                if not indices:
                    raise DpicError(f"{item[:40]!r} names no input; put the lower index first")
                check_size(len(names) + len(indices), MAX_INPUTS, "inputs")
                names += (f"{run[1]}[{index}]" if run else unquoted(item) for index in indices)
    inputs = Inputs(tuple(names), _precision(outline.only("precision"), "float32"))
    lines = outline.headings["whole"] + outline.headings["category"]
    return replace(inputs, whole=_whole(lines, inputs)) if lines else inputs


def _whole(lines: list[Line], inputs: Inputs) -> tuple[Whole | None, ...]:
    """Each line is `whole` or `category`, some inputs, and their range."""
    parser, found = Parser(Names(inputs)), dict[int, Whole]()
    for line in lines:
        with line:
            if not (ends := _RANGE.fullmatch(line.text)) or {type(literal(e)) for e in ends.groups()} != {
                int
            }:
                raise DpicError(f"write whole numbers, as in '{line.keyword} cell: from 0 to 9'")
            meanings = [parser.meaning(item) for item in items(line.name) or [""]]
            for each in (part for own in meanings for part in (own if isinstance(own, tuple) else [own])):
                if not isinstance(each, ex.Input) or each.index in found:
                    raise DpicError("name inputs before the colon, each on one such line")
                found[each.index] = Whole(int(ends[1]), int(ends[2]), line.keyword == "category")
    return tuple(map(found.get, range(len(inputs))))


def _actions(outline: _Outline) -> Actions:
    heads, outputs = [], []
    for line in outline.headings["action"]:
        with line:
            choices = [_choice(item, place) for place, item in enumerate(items(line.text))]
            labels, values = tuple(label for label, _ in choices), tuple(value for _, value in choices)
            heads.append(Head(unquoted(line.name or "action"), values, labels))
    for line in outline.headings["output"]:
        with line:
            outputs.append(Output(unquoted(line.name or "action"), *_bounds(line.text)))
    if bool(heads) == bool(outputs):
        raise DpicError("rule text needs either 'action:' lines or 'output:' lines")
    return Actions(heads, outputs)


def _choice(item: str, place: int) -> tuple[str, int | float | str]:
    """`label = value`, or a value that is its own label, or a label whose value is its place."""
    *label, text = split(item, "=")
    value = literal(text)
    if value is not None and len(label) <= 1:
        return unquoted(label[0]) if label else str(value), value
    if label:
        raise DpicError(f"in {item[:40]!r}, the value must be a number or text in quotes")
    return item, place


def _bounds(text: str) -> list[float]:
    if not (match := _RANGE.fullmatch(text)):
        raise DpicError(f"write a range such as 'from -1 to 1' for {text[:40]!r}")
    return [min(max(nearest(number(end), "float32"), -FLOAT32_MAX), FLOAT32_MAX) for end in match.groups()]


def _body(outline: _Outline, actions: Actions, parser: Parser) -> Body:
    if not outline.trees:
        raise DpicError("there is no tree: no 'if' and no action")
    statistics = rule_leaves.read_statistics(outline.headings["leaf"], len(actions.scores.names))
    trees = []
    for main, *parts in outline.trees:
        tree, leaves = read_tree(main, parts, parser)
        trees.append((rule_leaves.with_shares(tree, leaves, statistics), leaves))
    if (scores := outline.only("scores")) is not None:
        precision = _precision(scores, "float64")
        members = tuple(rule_leaves.member(tree, leaves, actions, precision) for tree, leaves in trees)
        base, divisor = np.zeros(len(actions.scores.names)), np.ones(len(actions.scores.names))
        for keyword, row in (("start", base), ("divide", divisor)):
            given = rule_leaves.named_scores(outline.headings[keyword], actions, "=")
            row[list(given)] = narrowed(list(given.values()), precision)
        if (order := outline.only("outputs")) and order.text.lower() != "sorted":
            raise order.error("write 'outputs: sorted', or an 'output NAME:' line for each output")
        return Ensemble(members, base, divisor, precision, sorts=bool(order))
    summing = [line for keyword in ("start", "divide", "outputs") for line in outline.headings[keyword]]
    summing += (main.heading for main, *_ in outline.trees[1:])
    if summing:
        raise summing[0].error("trees whose scores are summed need a line 'scores: float64'")
    ((tree, leaves),) = trees
    if actions.outputs:
        return rule_leaves.continuous(tree, leaves, actions, parser)
    return rule_leaves.discrete(tree, leaves, actions, statistics)


def _rule(rule: Block, actions: Actions, parser: Parser) -> list[Guard | Clamp]:
    """`when` a condition, then what to `forbid`, or which outputs to `keep` in a range."""
    verb = "keep" if actions.outputs else "forbid"
    if len(rule.lines) < 2:
        raise rule.heading.error(f"a rule needs a 'when' line, then {verb!r} lines")
    first, *demands = rule.lines
    for line, keyword in ((first, "when"), *((line, verb) for line in demands)):
        if line.keyword != keyword:
            raise line.error(f"this line of the rule must start with {keyword!r}")
    with rule.heading:
        name = unquoted(rule.heading.name)
    with first:
        when = parser.condition(first.text)
    if actions.heads:
        return [Guard(name, when, tuple(joint for line in demands for joint in _forbidden(line, actions)))]
    clamps: list[Guard | Clamp] = []
    for line in demands:
        with line:
            if not (match := _KEEP.fullmatch(line.text)):
                raise DpicError("write: keep OUTPUT from LOW to HIGH, or: keep OUTPUT at most FORMULA")
            is_range = match[2][:4].lower() == "from"
            low, high = _bounds(match[2]) if is_range else _ends(match[2], parser)
            clamps.append(Clamp(name, when, actions.names[match[1]], low, high))
    return clamps


def _ends(text: str, parser: Parser) -> tuple[float | Limit, float | Limit]:
    """`at least` or `above` a formula, `at most` or `below` one, or both with a comma between."""
    ends: dict[bool, float | Limit] = {}
    for item in items(text):
        way = match[1].lower() if (match := _END.fullmatch(item)) else ""
        is_upper, strict = way in ("at most", "below"), way in ("above", "below")
        if not match or is_upper in ends:
            raise DpicError("write one lower bound, with 'at least' or 'above', and one upper bound at most")
        if isinstance(value := parser.value(match[2]), ex.Number):
            near = nearest(value.value, "float32")
            near = float((below if is_upper else above)(near, "float32")) if strict else near
            ends[is_upper] = min(max(near, -FLOAT32_MAX), FLOAT32_MAX)
        else:
            ends[is_upper] = Limit(value, strict)
    return ends.get(False, -FLOAT32_MAX), ends.get(True, FLOAT32_MAX)


def _forbidden(line: Line, actions: Actions) -> list[int]:
    """The joint actions that agree with the line. A head that it leaves out may have any value."""
    with line:
        if np.prod([float(len(head)) for head in actions.heads]) > MAX_JOINT_ACTIONS:
            raise DpicError(f"a shield takes at most {MAX_JOINT_ACTIONS} joint actions")
        fixed = {head: actions.labels[head][label] for _, head, label in actions.settings([line])}
        if not fixed:
            raise DpicError("name the action to forbid")
    joints = enumerate(joint_actions(actions.heads))
    return [joint for joint, indices in joints if all(indices[head] == fixed[head] for head in fixed)]
