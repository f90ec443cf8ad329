import math
import pickle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dpic.base.errors import DpicError
from dpic.base.floats import PRECISIONS, narrowed
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.expressions.features import read_features
from dpic.expressions.names import Definition, Names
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
        ("speed**2 / 8 + radar[0] * radar[1] == 7 and speed**-1 == 0.25 and speed**0 == 1", True),
        ("radar[0] / (speed - 4) == inf and isnan(sqrt(x[5])) and sqrt(speed) == 2", True),
        ("clip(speed, 0, radar[0]) == 1 and (speed if radar[2] < 1 else -speed) == -4", True),
        ("speed > 9 if radar[0] > 0 else speed > 0", False),
        ("speed in (1, 4) and radar[2] not in [1] and 2 * speed in range(8, 10)", True),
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
        ("sin(speed) > 0", "IEEE 754 does not fix how sin rounds"),
        ("np.log(speed) > 0", "IEEE 754 does not fix how log rounds"),
        ("speed**0.5 > 1", "whole number, since IEEE 754 .* there is sqrt"),
        ("2**speed > 1", "constant whole number"),
        ("speed**17 > 1", "from -16 to 16"),
        ("speed^2 > 1", "with \\*\\*"),
        ("speed % 2 > 1", "only constants"),
        ("clip(speed, 3, 1) > 1", "wrong order"),
        ("(1 if speed else 2) > 1", "a condition is needed"),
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
    with pytest.raises(DpicError, match="a condition is needed"):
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
        st.builds("{} {} {}".format, texts, st.sampled_from("*/"), texts),
        st.builds("({} if {} < {} else {})".format, texts | constants, texts, constants, texts),
        st.builds("({})**2".format, texts),
        st.builds("sqrt({})".format, texts),
        st.builds("{}({})".format, st.sampled_from(["abs", "-"]), texts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), texts, texts | constants),
    )


@settings(max_examples=300)
@given(
    st.recursive(st.sampled_from("abc"), _extend, max_leaves=5),
    st.lists(st.sampled_from([30.0, 3.0, *ROUND, *SPECIAL]), min_size=3, max_size=3),
)
def test_a_value_is_what_python_computes(text, obs):
    value = Parser(names := Names(Inputs(tuple("abc"), "float64"))).value(text)
    # NumPy's doubles follow IEEE where Python's raise. A square is computed by one product.
    known = {name: np.array(number) for name, number in zip("abc", obs, strict=True)} | {"sqrt": np.sqrt}
    with np.errstate(all="ignore"):
        expected = float(eval(text.replace("**2", "**TWO"), known | {"TWO": _Squared()}))
    again = Parser(names).value(Printer(names).value(value))
    for found in (
        ex.value_of(value, obs),
        ex.value_of(again, obs),
        arrays.value_of(value, np.array([obs]))[0],
    ):
        np.testing.assert_equal(found, expected)  # which tells the two zeros apart


class _Squared:
    __array_ufunc__ = None

    def __rpow__(self, base):
        return np.float64(base) * base


def test_a_definition_is_read_once_where_it_is_used():
    texts = {"stop": "speed**2 / 8", "near": "stop > radar[0]", "turn": "abs(steer)", "unused": "nothing"}
    parser = Parser(Names(INPUTS, HEADS, constants={n: Definition(n, text) for n, text in texts.items()}))
    condition = parser.condition("near and turn == 1 and stop == 2")
    assert ex.holds(condition, OBS, DECISION)
    assert [feature.name for feature in ex.features_in([condition])] == ["stop"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"a": "b + 1", "b": "2 * a"}, "define.a: .*through itself"),
        ({"a": "sped"}, "define.a: .*did you mean 'speed'"),
        ({"a": "b0"} | {f"b{k}": f"b{k + 1} * b{k + 1}" for k in range(20)} | {"b20": "speed"}, "parts"),
    ],
)
def test_a_bad_definition_is_named(texts, message):
    with pytest.raises(DpicError, match=message):
        Parser(Names(INPUTS, constants={n: Definition(n, text) for n, text in texts.items()})).value("a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed / 2", "NAME = EXPRESSION"),
        ("speed == 2", "NAME = EXPRESSION"),
        ("speed = 2 * speed", "is taken"),
        ("if = 2 * speed", "cannot be a name"),
        ("k = 3", "reads no input"),
        ("k = cos(speed)", "IEEE 754"),
    ],
)
def test_a_bad_feature_is_named(text, message):
    with pytest.raises(DpicError, match=message):
        read_features([text], INPUTS)


def test_a_feature_keeps_its_hash_in_another_process():
    (feature,) = read_features(["near = min(radar[0:3]) < speed"], INPUTS)
    assert ex.value_of(feature, OBS) == 1
    assert hash(feature) and "_hash" not in vars(pickle.loads(pickle.dumps(feature)))


def test_a_position_that_is_the_name_of_another_input_is_refused():
    names = Names(Inputs(("x[1]", "x[2]")))
    with pytest.raises(DpicError, match=r"write x\['x\[1\]'\]"):
        Parser(names).value("x[1]")
    assert [Parser(names).value(Printer(names).value(ex.Input(i))).index for i in (0, 1)] == [0, 1]
