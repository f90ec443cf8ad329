import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dpic.base.errors import DpicError
from dpic.base.floats import PRECISIONS, narrowed
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.expressions.printer import Printer
from dpic.expressions.syntax import constant
from tests.strategies import ROUND, SPECIAL, random_condition

INPUTS = Inputs(("radar[0]", "radar[1]", "radar[2]", "speed", "enemy[1].hp", "a b"))
HEADS = (Head("steer", (-1, 0, 1), ("left", "ahead", "right")), Head("gear", ("low", "high")))
NAMES = Names(INPUTS, HEADS, constants={"NEAR": constant(2), "SIDE": constant([0, 2])})
OBS, DECISION = [1.0, 5.0, math.nan, 4.0, 7.0, -2.0], (0, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("radar[0] < NEAR", True),
        ("0 <= speed <= 3", False),
        ("x[3] == speed == 4", True),
        ("enemy[2 - 1].hp == 7 and x['a b'] == -2", True),
        ("radar[1] - 0.5 * speed == 3", True),
        ("-(radar[1] - speed) / 2 == -0.5", True),
        ("radar[2] < 1 or radar[2] >= 1 or radar[2] == radar[2]", False),
        ("radar[2] != 1", True),
        ("min(radar) == 1 and isnan(min(radar[2], 1)) and isnan(abs(radar[2])) and max(radar) == 5", True),
        ("7.5 * speed / 10 <= 3 and 0.1 * (speed - 1) > 0.3", True),
        ("isfinite(speed) and not isfinite(radar[2]) and speed < inf", True),
        ("any(radar[i] > 4 for i in SIDE)", False),
        ("all(r > 0 or isnan(r) for r in radar)", True),
        ("sum(radar[i] * j for i in range(len(radar)) if i % 3 != 2 for j in (1, 2)) == 18", True),
        ("steer == 'left' and steer == left and steer == -1 and steer < 0", True),
        ("left == steer != ahead", True),
        ("all(radar[i] > 9 for i in range(3, 3))", True),
        ("steer in (ahead, 'right')", False),
        ("gear == 'high' and action[1] not in ['low']", True),
        ("speed > 9  # a comment ends at its line\n  or speed == 4", True),
    ],
)
def test_conditions_mean_what_they_say_and_print_back(text, expected):
    condition = Parser(NAMES).condition(text)
    assert ex.holds(condition, OBS, DECISION) == expected
    assert Parser(NAMES).condition(Printer(NAMES).condition(condition)) == condition


def test_only_a_literal_beside_an_input_is_rounded():
    parser = Parser(Names(Inputs(("a",)), outputs=[Output("torque")]))
    assert parser.condition("0.1 < a").left.value == float(np.float32(0.1))
    assert parser.condition("a + 0 < 0.1").right.value == 0.1
    assert parser.condition("torque < 0.1").right.value == 0.1
    assert Parser(Names(Inputs(("a",), "float64"))).condition("a < 0.1").right.value == 0.1


def test_sums_keep_their_order():
    parser = Parser(Names(Inputs.numbered(3, "float64")))
    obs = [1e17, 1.0, 1e17]
    assert ex.value_of(parser.value("x[0] + x[1] - x[2]"), obs) == 0
    assert ex.value_of(parser.value("x[1] + (x[0] - x[2])"), obs) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sped > 1", "at 'sped'.*did you mean 'speed'"),
        ("radar[3] > 1", "from 0 to 2"),
        ("radar[-1] > 1", r"no radar\[-1\]"),
        ("min(radar[1:9]) > 1", "from 0 to 3"),
        ("all(radar[i] > 1 for i in range(2, 0))", "wrong order"),
        ("any(r > 1 for r in radar[2:1])", "wrong order"),
        ("sum(speed for i in range(999)) in range(999)", "unrolled"),
        ("steer == 'lft'", "did you mean 'left'"),
        ("steer != 2", "never 2"),
        ("gear > 0", "no numeric values"),
        ("speed < '2.0'", "not the text '2.0'"),
        ("speed * speed > 1", "linear"),
        ("1 / speed > 1", "linear"),
        ("inf * speed > 1", "must be finite"),
        ("speed", "a condition is needed"),
        ("speed > 1 && speed < 2", "at '& speed < 2'.*and, or"),
        ("(speed > 1) & (speed < 2)", "'and' and 'or'"),
        ("speed > 1] or [True", "one expression"),
        ("", "one expression"),
        ("math.isnan(speed)", "did you mean 'isnan'"),
        ("__import__('os').system('true')", "only a name"),
        ("(lambda: True)", "do not have"),
        ("speed > 1 / 0", "no value"),
        ("speed > inf - inf", "NaN"),
        ("any(True for i in range(3) if speed > 1)", "only constants"),
        ("any(True for i in range(10**30))", "at most"),
        ("any(True for i in range(999) for j in range(999))", "unrolled"),
        ("not " * 60 + "True", "nested"),
        ("any(True " + "for i in [1] " * 2000 + ")", "nested"),
        ("speed + " * 10_000 + "1 > 0", "too long"),
        ("(" * 5000, "syntax"),
        ("speed\0", "syntax"),
    ],
    ids=lambda text: repr(text[:30]),
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(DpicError, match=message):
        Parser(NAMES).condition(text)


def test_pythons_own_warnings_are_not_shown(recwarn):
    with pytest.raises(DpicError, match="do not have"):
        Parser(NAMES).condition("speed > 1if True else 2")
    assert not recwarn


def test_awkward_names_print_as_what_reads_back():
    awkward = (
        "class",
        "2nd",
        "größe",
        '"; x',
        "twin",
        "twin",
        "x[0]",
        "inf",
        "µ",
        "μ",
        "True",
        "x",
        "a\nb",
        "",
    )
    names = Names(Inputs(awkward))
    for index in range(len(awkward)):
        condition = ex.Compare("<", ex.Input(index), ex.Number(math.inf))
        assert Parser(names).condition(Printer(names).condition(condition)) == condition
    assert Printer(names).value(ex.Input(2)) == "größe"
    with pytest.raises(DpicError, match="names 2 things"):
        Parser(names).value("twin")


@given(st.lists(st.text("ax.[]01, ", max_size=7) | st.text(max_size=3), min_size=1, max_size=6))
@example(
    [
        "a[0][1]",
        "a[0,1]",
        "a[1].b",
        "a[01]",
        "a[1]b",
        "a.[1]",
        "x[0].a",
        "a.if",
        "action[0]",
        "ｉｆ",
        "a[1]\n",
    ]
)
def test_any_name_prints_as_what_reads_back(texts):
    names = Names(Inputs(tuple(texts)), HEADS)
    for value in map(ex.Input, range(len(texts))):
        assert Parser(names).value(Printer(names).value(value)) == value


def test_a_very_long_sum_reads_back():
    names = Names(Inputs.numbered(4000))
    term = ex.Sum([(-1) ** i * (1 + i % 3) for i in range(4000)], map(ex.Input, range(4000)))
    assert Parser(names).value(Printer(names).value(term)) == term


@given(st.integers(0, 2**32), st.sampled_from(PRECISIONS), st.sampled_from(PRECISIONS))
def test_printing_keeps_the_function(seed, precision, numbers):
    rng, names = np.random.default_rng(seed), Names(Inputs.numbered(3, precision))
    condition = random_condition(rng, Inputs.numbered(3, numbers), depth=3)
    again = Parser(names).condition(Printer(names).condition(condition))
    marks = [node.value for node in ex.walk(condition) if isinstance(node, ex.Number)]
    rows = narrowed(rng.choice(marks + SPECIAL + ROUND, (300, 3)), precision)
    assert (arrays.holds(again, rows) == arrays.holds(condition, rows)).all()
    assert again == condition or (precision, numbers) == ("float32", "float64")


def _extend(texts):
    constants = st.sampled_from(["0.1", "3", "10", "-0.7", "1e300", "(1 / 3)"])
    return st.one_of(
        st.builds("({} {} {})".format, texts, st.sampled_from("+-"), texts | constants),
        st.builds("{} {} {}".format, texts, st.sampled_from("+-"), texts | constants),
        st.builds("{} {} {}".format, texts, st.sampled_from("*/"), constants),
        st.builds("{} * {}".format, constants, texts),
        st.builds("{}({})".format, st.sampled_from(["abs", "-"]), texts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), texts, texts | constants),
    )


@settings(max_examples=300)
@given(
    st.recursive(st.sampled_from("abc"), _extend, max_leaves=5),
    st.lists(st.sampled_from([30.0, 3.0, *ROUND, *SPECIAL]), min_size=3, max_size=3),
)
def test_a_value_is_what_python_computes(text, obs):
    value = Parser(Names(Inputs(tuple("abc"), "float64"))).value(text)
    expected = eval(text, dict(zip("abc", obs, strict=True)))
    np.testing.assert_equal(ex.value_of(value, obs) + 0.0, expected + 0.0)
    np.testing.assert_equal(arrays.value_of(value, np.array([obs]))[0] + 0.0, expected + 0.0)


def test_a_position_that_is_the_name_of_another_input_is_refused():
    names = Names(Inputs(("x[1]", "x[2]")))
    with pytest.raises(DpicError, match=r"write x\['x\[1\]'\]"):
        Parser(names).value("x[1]")
    assert [Parser(names).value(Printer(names).value(ex.Input(i))).index for i in (0, 1)] == [0, 1]
