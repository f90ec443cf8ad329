import dataclasses
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpic
from dpic.base.signature import Head, Inputs
from dpic.expressions import arrays
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.text.reader import read
from dpic.policy.tree import Tree
from dpic_codegen.rule_text import generate
from tests import strategies

# Format 1. This text must always open.
SAMPLE = """\
format: 1
precision: float32
inputs: speed, radar[0..2]
action steer: left = -1, ahead = 0, right = 1
action brake: 'off', 'on'

if radar[0] <= 2.5:
    steer = right, brake = off  @1  # 50.0%
elif speed - 0.5 * radar[1] > 10:
    steer = ahead, brake = on  @2  # 25.0%
else:
    steer = left, brake = off  @3  # 25.0%

rule 'keep clear':
    when radar[2] < 1
    forbid steer = right

leaf 1: share 0.5, cost 3 1 0 0 1
leaf 2: share 0.25, cost 1 0 1 2 0
leaf 3: share 0.25, cost 0 1 3 0 1
"""
HEADER = "inputs: a, b\naction: no, yes\n"
ODD_NAMES = [
    "class",
    "2nd",
    "a b",
    "größe",
    "*/",
    '"; x',
    "#",
    "a: b",
    "if",
    "x[1]",
    "x",
    "inf",
    "",
    "it's",
    "≤",
    "a\nb",
]
ODD_NAMES += [
    "tree",
    "leaf",
    "a, b",
    "a = b",
    "@1",
    "-1",
    "0",
    "ELSE",
    "r[0..2]",
    "“q”",
    "\\",
    "(1 if NaN)",
    "a.b",
    "ﬁ",
]


def test_the_sample_of_format_1_opens_and_is_what_is_written():
    policy = read(SAMPLE, "sample")
    assert policy.act([0, 1, 9, 9]) == (1, "off")
    assert policy.act([0, 1, 9, 0]) == (0, "off")
    assert policy.act([20, 9, 9, 9]) == (0, "on")
    assert policy.act([math.nan] * 4) == (-1, "off")
    written = [line for line in generate(policy).splitlines() if not line.startswith("#")]
    assert written == SAMPLE.replace("format: 1", "format: 3").splitlines()


@pytest.mark.parametrize(
    ("heading", "condition", "speed", "action"),
    [
        ("", "speed / 10 <= 3", 30, 1),
        ("", "(speed - 10) / 10 <= 2", 30, 1),
        ("", "0.1 * speed <= 1", 10, 1),
        ("weights: float32", "speed / 10 <= 3", 30, 1),
        ("weights: float32", "0.1 * speed <= 1", 10, 0),
        ("format: 1", "speed / 10 <= 3", 30, 0),
    ],
)
def test_factors_are_doubles_unless_the_text_says_otherwise(heading, condition, speed, action):
    policy = read(f"{heading}\ninputs: speed\naction: no, yes\nif {condition}: yes\nelse: no", "text")
    assert policy.act([speed]) == action
    assert read(generate(policy), "text") == policy


@settings(max_examples=100)
@given(strategies.policies())
def test_every_policy_comes_back_as_the_same_function(policy):
    back = read(generate(policy), "text")
    rows = strategies.edge_rows(policy)
    assert back.decisions(rows).tobytes() == policy.decisions(rows).tobytes()
    if not policy.guards and not policy.clamps:  # the parser may group a condition's sums in its own way
        assert back == policy
    assert read(generate(back), "text") == back


@settings(max_examples=60)
@given(strategies.policies(nonlinear=True, n_splits=3))
def test_features_sets_and_limits_come_back_as_the_same_function(policy):
    back = read(generate(policy), "text")
    rows = strategies.edge_rows(policy)
    assert back.decisions(rows).tobytes() == policy.decisions(rows).tobytes()
    assert {feature.name for feature in back.features} == {feature.name for feature in policy.features}


@pytest.mark.parametrize("test", ["a <= 1", "a >= 1", "a == 1", "a != 1"])
def test_a_leaf_may_hold_a_comparison(test):
    policy = read(f"inputs: a\noutput u: from 0 to 9\nu = 2 if {test} else 3", "text")
    assert policy.act([1]) == ((3,) if test == "a != 1" else (2,))
    assert read(generate(policy), "text") == policy


@pytest.mark.parametrize(
    "limit", ["0.1 * gear", "0.1 * gear**3", "0.3 / gear", "max(0.1, sqrt(gear - 2))", "gear / gear / 10"]
)
def test_a_shield_for_arithmetic_on_the_action_comes_back_as_the_same_function(limit):
    policy = read("inputs: speed\naction gear: 0, 1, 2, 3\ngear = 1", "text")
    rules = {
        "assume": "speed <= 0.5",
        "rule": [{"require": f"not (speed > {limit}) or speed > 0.7 or gear == 2"}],
    }
    shielded = dpic.shield(policy, rules).policy
    assert dpic.diff(shielded, read(generate(shielded), "text")).verdict == "equal"


def test_a_feature_whose_name_is_taken_is_written_under_another():
    policy = read("inputs: a, b\naction: no, yes\nfeature c: a * b\nif c > 1: yes\nelse: no", "text")
    renamed = dataclasses.replace(policy, inputs=Inputs(("c", "b")))
    assert "feature c_2: c * b\n" in generate(renamed)
    assert [read(generate(renamed), "text").act([2, b]) for b in (0.5, 0.6)] == [0, 1]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("feature a: 2 * b", "line 3: the name 'a' is taken"),
        ("feature c: d\nfeature d: a", "line 3: .*no input, action or constant 'd'"),
        ("feature c: tanh(a)", "line 3: .*IEEE 754"),
        ("feature c:\n  if a < 1: 2", "line 4: this needs an 'else'"),
        ("category a: from 0 to 2.5", "line 3: write whole numbers"),
        ("whole a: from 3 to 2", "line 3: .*lower end first"),
        ("whole a, a: from 0 to 2", "line 3: name inputs"),
        ("u = 0\nrule r:\nwhen True\nkeep u at most a, below b", "line 6: write one lower bound"),
    ],
)
def test_a_mistake_in_a_feature_a_range_or_a_limit_is_named(lines, message):
    with pytest.raises(dpic.DpicError, match=message):
        read(f"inputs: a, b\noutput u: from -1 to 1\n{lines}" + "\nu = 0" * ("u = 0" not in lines), "text")


@given(strategies.policies())
def test_lines_as_dpic_writes_them_mean_what_the_whole_grammar_says(policy):
    text = generate(policy)
    respaced = re.sub(r"(?m)^( *)(.+)", lambda line: line[1] + line[2].replace(" ", "  ") + " ", text)
    assert read(respaced.replace("rule  'rule  ", "rule 'rule "), "text") == read(text, "text")


@settings(max_examples=100)
@given(strategies.policies(n_inputs=3), st.data())
def test_names_stay_text(policy, data):
    def names(count, unique=True):
        name = st.sampled_from(ODD_NAMES) | st.text(max_size=4)
        return tuple(data.draw(st.lists(name, min_size=count, max_size=count, unique=unique)))

    titles = names(len(policy.action_names))
    renamed = dataclasses.replace(
        policy,
        inputs=Inputs(names(3, unique=False), policy.inputs.precision),
        heads=[
            Head(title, head.values, names(len(head)))
            for head, title in zip(policy.heads, titles, strict=False)
        ],
        outputs=[
            dataclasses.replace(o, name=title) for o, title in zip(policy.outputs, titles, strict=False)
        ],
    )
    back, rows = read(generate(renamed), "text"), strategies.edge_rows(policy)
    assert (back.inputs, back.heads, back.outputs) == (renamed.inputs, renamed.heads, renamed.outputs)
    assert back.decisions(rows).tobytes() == policy.decisions(rows).tobytes()


@pytest.mark.parametrize("nan_left", [False, True])
def test_a_chain_of_depth_1000_comes_back_and_stays_narrow(nan_left):
    splits = np.arange(1000)
    left = np.append(splits[1:], ~0)
    tree = Tree(splits * 0, -splits, np.full(1000, nan_left), left, ~(1000 - splits), np.full(1001, 1 / 1001))
    body = DiscreteTree(tree, np.arange(1001)[:, None] % 2)
    policy = Policy(inputs=Inputs(("a",)), heads=(Head.numbered(2),), body=body)
    text = generate(policy)
    assert read(text, "text") == policy
    assert max(map(len, text.splitlines())) < 110


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace("    ", ""),
        lambda text: text.replace("elif", "Else If").replace("else:", "ELSE").replace("inputs", "Inputs"),
        lambda text: text.replace("steer = right, ", "Steer=RIGHT\n    "),
        lambda text: text.replace("steer = left, brake = off", "brake = 'off'; steer = -1"),
        lambda text: text.replace("2.5:\n   ", "2.5:"),
        lambda text: text.replace("2.5:", "2.5 then"),
        lambda text: text.replace("<=", "≤").replace("'keep clear'", "“keep clear”").replace(" - ", "\xa0− "),
        lambda text: text.replace("format: 1\nprecision: float32\n", "# it's mine (really\n").rstrip(),
        lambda text: text.replace("radar[0..2]", "radar[0],\ninputs: radar[1..2]"),
    ],
)
def test_the_way_that_people_type_and_save_it_changes_nothing(tmp_path, edit):
    (tmp_path / "edited").write_bytes(edit(SAMPLE).encode())
    assert dpic.load(tmp_path / "edited") == read(SAMPLE, "sample")


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    "condition",
    [
        *(
            f"a {sign} {bound}"
            for sign in ("<", "<=", ">", ">=", "==", "!=")
            for bound in ("0.1", "0", "inf", "-inf")
        ),
        *("0 < a <= 0.1 and not b > 1", "isnan(a) or a - b >= 0.1", "a in (0, 1)", "isfinite(b)", "1 < 2"),
        *("abs(a) < 0.1", "abs(a + b) >= 1", "abs(a) == 1", "abs(a) > -1", "all(v < 1 for v in x)"),
    ],
)
def test_a_designers_condition_means_what_it_does_in_a_rule_file(precision, condition):
    policy = read(f"precision: {precision}\n{HEADER}if {condition}: yes\nelse: return no", "text")
    marks = np.array([0, 0.1, -0.1, 1, -1, np.inf, -np.inf, np.nan], dtype=precision)
    values = np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf)])
    rows = np.array([(a, b) for a in values for b in values])
    expected = arrays.holds(Parser(Names(policy.inputs)).condition(condition), rows)
    assert (policy.predict(rows) == expected).all()


def test_a_new_leaf_needs_no_statistics():
    edited = SAMPLE.replace("else:", "elif speed < 0:\n    steer = ahead, brake = on\nelse:")
    policy = read(edited, "text")
    assert policy.act([-1, 9, 9, 9]) == (0, "on")
    assert sorted(policy.body.tree.share) == [0, 0.25, 0.25, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My controller\n" + HEADER + "no", "line 1: 'My controller' is no heading"),
        ("format: 4\n" + HEADER + "no", "line 1: the format is '4'"),
        (HEADER, "there is no tree"),
        (HEADER + "if c < 1: no\nelse: yes", "line 3: .*no input.* 'c'"),
        (HEADER + "if a < 0,5: no\nelse: yes", "line 3: this must be one expression"),
        (HEADER + "if a < 1: no\nelse: yess", "line 4: .*did you mean 'yes'"),
        (HEADER + "if a < 1: no", "line 3: this needs an 'else'"),
        (HEADER + "if a < 1:\n  if b < 1:\n    no\nelse:\n  yes", "line 4: this needs an 'else'"),
        (HEADER + "if a < 1:\nelse: yes", "line 3: an action or an 'if' must follow"),
        (HEADER + "if a < 1: no\nelse b > 1: yes", "line 4: 'else' takes no condition"),
        (HEADER + "if a < 1: no\nelse: yes\nelse: no", "line 5: this 'else' has no 'if'"),
        (HEADER + "if a < 1: no\nelse: yes\nif b < 1: no", "line 5: nothing leads here"),
        (HEADER + "if a < 1: no\nelse: yes\nno", "line 5: 'action' is set twice"),
        (HEADER + "go to part 2", "line 3: this tree has no part 2"),
        (HEADER + "go to part 1\npart 1:\nif a < 1: no\nelse: go to part 1", "line 3: .*cycle"),
        (HEADER + "no\nrule r:\nforbid no\nwhen a < 1", "line 5: .*must start with 'when'"),
        (HEADER + "no @1\nleaf 1: cost 1", "line 4: .*2 numbers"),
        (HEADER + "no @2\nleaf 1: cost 0 1\nrule r:\nwhen a < 1\nforbid no", "line 3: .*no line 'leaf 2:'"),
        (SAMPLE.removesuffix(", cost 0 1 3 0 1\n"), "line 20: this gives no cost, as line 18 does"),
        (SAMPLE.replace(", brake = on", ""), "line 10: this does not set 'brake'"),
        ("inputs: a\noutput u: from 0 to 1\nu = 2", "line 3: 2 is outside the bounds"),
        ("inputs: a\noutput u: from 0 to 1\nu = 0,5", "line 3: .*comma meant as a point"),
        ("inputs: a[3..0], b\naction: no\nno", "line 1: .*lower index first"),
        ("inputs: a[0..999999999]\naction: no\nno", "line 1: .*inputs"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(dpic.DpicError, match=message):
        read(text, "text")
