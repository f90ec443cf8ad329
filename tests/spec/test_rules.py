import random
import re

import pytest

import dpic
from dpic.base.errors import DpicError
from dpic.spec.rules import bind, read_rules
from tests.verify.cases import steering

POLICY = steering("left", ("radar[0]", "radar[1]", "speed"))
RULE = '[[rule]]\nname = "near"\nwhen = "radar[0] < 2"\nrequire = "steer >= 0"\n'


@pytest.fixture
def read(tmp_path):
    def call(content):
        (path := tmp_path / "rules.toml").write_bytes(content.encode())
        return read_rules(path)

    return call


def test_loops_give_a_named_rule_a_round(read):
    loop = "for = \"i in BEAMS for side in ['left', 'right'] if i < 2\""
    text = f'[[rule]]\nname = "beam {{i}}"\n{loop}\nrequire = "steer != side"\n'
    rules = bind(read(f"[constants]\nBEAMS = [0, 1, 5]\n\n{text}"), POLICY).rules
    assert [rule.name for rule in rules] == [
        f"beam {i} (side = {side})" for i in (0, 1) for side in ("left", "right")
    ]
    assert {rule.line for rule in rules} == {4}


def test_a_file_saved_on_windows_is_the_same_file(read):
    assert read("\ufeff" + RULE.replace("\n", "  # a comment\r\n")) == read(RULE)
    assert read(RULE.replace("2", "3")).digest != read(RULE).digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("# nothing\n", r"no \[\[rule\]\]"),
        ("[[rule]\n", "not valid TOML.*line 1"),
        (RULE.replace("[[rule]]", "[[rules]]"), "no key 'rules'; did you mean 'rule'"),
        (RULE.replace("[[rule]]", "[rule]"), "double brackets"),
        (
            RULE.replace("when", "When"),
            "rules.toml:1, rule 'near': there is no key 'When'; did you mean 'when'",
        ),
        (
            RULE.replace("radar[0]", "rader[0]"),
            r"rule 'near': when: at 'rader\[0\]'.*did you mean 'radar\[0\]'",
        ),
        (RULE.replace('require = "steer >= 0"', ""), "no 'require'"),
        (RULE.replace('"steer >= 0"', "true"), "text in quotes"),
        (RULE + 'assume = ["speed > 0"]', "at the top of the file"),
        ('[constants]\nassume = ["speed > 0"]\n' + RULE, "does not belong"),
        ('assume = ["steer > 0"]\n' + RULE, "only inputs"),
        ("assume = 3\n" + RULE, "list of conditions"),
        ("[constants]\nspeed = 3\n" + RULE.replace("radar[0]", "speed"), "names 2 things"),
        ("[constants]\nNEAR = nan\n" + RULE, "constant 'NEAR'.*NaN"),
        ("[constants]\nNEAR = 1979-05-27\n" + RULE, "must be a number"),
        (RULE + 'for = "i in range(0)"', "loop is empty"),
        (RULE.replace("near", "n" * 1000) + 'for = "i in [1]"', "at most 1000 characters"),
        (RULE.replace('"radar[0] < 2"', "radar[0] < 2"), "line 3.*straight quotes"),
        ("a." * 200_000 + "a = 1", "32 dots"),
        (
            "[system]\na = " + ("{" + "a." * 30 + "a = ") * 99 + "1" + "}" * 99 + "\n" + RULE,
            "nested too deep",
        ),
        (RULE + 'for = "range(2)"', "such as 'i in range"),
        (RULE + 'for = "i in range(10001)"', "may unroll to 10000 rules"),
        (RULE + RULE, "two rules are named 'near'"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda text: repr(text[-25:]),
)
def test_a_mistake_is_named_with_its_place(read, text, message):
    with pytest.raises(DpicError, match=message):
        bind(read(text), POLICY)


@pytest.mark.parametrize(
    "text",
    [
        "assume = [" + '"all(speed > i for i in range(100))",' * 5 + "]\n" + RULE,
        '[[rule]]\nfor = "i in range(100) if i == 0"\nrequire = "True"\n' * 5,
    ],
    ids=["assume", "for"],
)
def test_every_part_of_a_file_counts_toward_its_limit(read, monkeypatch, text):
    monkeypatch.setattr("dpic.spec.rules.MAX_FILE_PARTS", 1000)
    with pytest.raises(DpicError, match="file has more than 1000 parts"):
        bind(read(text), POLICY)


def test_a_mangled_file_is_verified_or_refused_in_one_line(read):
    whole = (
        'assume = ["0 <= speed <= 30", "isfinite(x[0])"]\n[constants]\nNEAR = 2.0\nSIDE = [0, 1]\n'
        '[[rule]]\nname = "beam {i}"\nfor = "i in SIDE if i < 2"\nrequire = "steer in (ahead, right)"\n'
        'when = "any(abs(r) < NEAR for r in radar[0:2]) or min(radar[i], 9) - speed / 2 < 1"\n'
    )
    words, rng, outcomes = re.findall(r"\w+|.", whole, re.DOTALL), random.Random(0), set()
    odd = ["1e999", "-1", "10**99", "inf", "nan", "''", "()", "[]", "None", "1j", "not ", "action", "\0", "é"]
    for _ in range(1000):
        mangled = list(words)
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(mangled))
            mangled[start : start + rng.choice([0, 1, 1, 3])] = rng.choice(
                [[], [rng.choice(words + odd * 4)]]
            )
        text = "".join(mangled)
        try:
            outcomes.add(dpic.verify(POLICY, read(rng.choice([text] * 9 + [text[:start]])), timeout=1).status)
        except DpicError as error:
            assert "\n" not in str(error)
            outcomes.add(2)
    assert outcomes >= {1, 2}


CAR = "inputs: gap, speed\naction: go = 0, brake = 1\nif speed**2 / 8 + 6 > gap: brake\nelse: go"
DEFINED = """
[define]
close = "stopping > gap"
stopping = "speed**2 / (2 * brakes) + 2"
brakes = 6
[system]
actions = [0, 1]
start = { gap = [60, 80], speed = [0, 20] }
define.push = "-brakes if action == 1 else 1"
step = { gap = "gap - 0.1 * speed", speed = "clip(speed + 0.1 * push, 0, 20)" }
[[rule]]
when = "close and speed >= 0"
require = "action == brake"
[[claim]]
always = "not close"
within = 30
[[risk]]
fails = "close"
at_most = 0.1
"""


@pytest.mark.parametrize(("brakes", "verdicts"), [(6, {"proved", "held"}), (1, {"violated"})])
def test_definitions_serve_rules_claims_risks_and_equations(tmp_path, brakes, verdicts):
    (tmp_path / "car.txt").write_text(CAR)
    (file := tmp_path / "car.toml").write_text(DEFINED.replace("brakes = 6", f"brakes = {brakes}"))
    assert {result.verdict for result in dpic.verify(tmp_path / "car.txt", file).results} == verdicts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[define]\nassume = "speed > 0"', "does not belong under"),
        ('[define]\n"a b" = "speed"', "cannot be a name"),
        ("[define]\nnear = [1, 2]", "an expression in quotes"),
        ('[constants]\nnear = 1\n[define]\nnear = "speed"', "already a name of"),
        ('[define]\nspeed = "2 * radar[0]"\n[[rule]]\nrequire = "speed > 0"', "names 2 things"),
        ('[define]\nnear = "sin(speed)"\n[[rule]]\nrequire = "near > 0"', "define.near: .*IEEE 754"),
    ],
)
def test_a_bad_definition_is_refused(read, text, message):
    with pytest.raises(DpicError, match=message):
        bind(read(f"{text}\n{RULE}"), POLICY)
