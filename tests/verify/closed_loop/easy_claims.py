"""Plainly true claims, each with a false twin: a policy, a system, the claim, and what makes it false."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import dpic


class Easy(NamedTuple):
    policy: str
    system: dict
    claim: dict
    twin: dict

    def loaded(self):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "policy.txt")).write_text(self.policy)
            return dpic.load(path)

    def rules(self, **changes):
        return {"system": self.system, "claim": [self.claim | changes]}


def _switch(inputs, test):
    return (
        f"inputs: {inputs}\naction: off = 0, on = 1\nif {test}:\n    action = on\nelse:\n    action = off\n"
    )


def _law(inputs, formula, low, high):
    return f"inputs: {inputs}\noutput u: from {low} to {high}\nu = {formula}\n"


def _easy(policy, variables, true, false, disturbance=None, noise=None, **more):
    """`variables` has each one's start and step."""
    system = {
        "start": {name: start for name, (start, _) in variables.items()},
        "step": {name: step for name, (_, step) in variables.items()},
        "disturbance": disturbance or {},
        "noise": noise or {},
    }
    key = more.pop("key", "always")
    return Easy(policy, system, {key: true, **more}, {key: false})


def _room(extra, true="18 <= t <= 22", false="18 <= t <= 21.9", **more):
    room = {"t": ([18, 22], "t + 0.6 * action - 0.02 * (t - 5) + draught")}
    return _easy(_switch("t", "t <= 20"), room | extra, true, false, {"draught": [-0.1, 0.1]}, **more)


def _one(step, true, false, start=(0, 1), **more):
    return _easy(_switch("p", "p <= 0.5"), {"p": (list(start), step)}, true, false, **more)


def _car(speed, true, false, test="v > -1", top=20, place="x + 0.1 * v", **more):
    return _easy(_switch("x, v", test), {"x": ([0, 5], place), "v": ([0, top], speed)}, true, false, **more)


def _follower(formula, top, lead, true, false):
    variables = {
        "gap": ([60, 80], "min(gap + 0.1 * (lead - v), 200)"),
        "v": ([20, 25], f"clip(v + 0.1 * a, 0, {top})"),
        "lead": ([20, 25], "clip(lead + 0.1 * push, 0, 35)"),
        "a": (0, "a + 0.2 * (u - a)"),
    }
    policy = (
        f"inputs: gap, v, lead\noutput u: from -6 to 2\nif gap <= 10:\n    u = -6\nelse:\n    u = {formula}\n"
    )
    return _easy(policy, variables, true, false, {"push": lead}, {"gap": [-0.5, 0.5]})


_WIND, _BRAKE = {"w": [-0.1, 0.1]}, "max(v - 0.5 * action, 0)"
_MASS = {"x": ([-1, 1], "x + 0.1 * v"), "v": ([-1, 1], "v + 0.1 * (u + w)")}
_LAGGED = _MASS | {"v": ([-1, 1], "v + 0.1 * (a + w)"), "a": (0, "a + 0.3 * (u - a)")}
_SPRING = _law("x, v", "-1 * x - 1.5 * v", -2, 2)

EASY = {
    "a clock": _room({"clock": (0, "clock + 1")}),
    "an odometer": _room({"used": (0, "used + 0.1 * action * t")}),
    "two counters in a chain": _room({"a": (0, "a + 1"), "b": ([0, 1], "b + a * t")}),
    "an extra that becomes NaN": _room({"z": ([1, 2], "z * z - z * t")}),
    "a clock that the claim reads": _room({"n": (0, "n + 1")}, "n < 30 or t <= 21", "n < 3 or t <= 21"),
    "a meter that never runs back": _room({"e": (0, "e + 0.1 * action")}, "e >= 0 and t >= 18", "e <= 50"),
    "settles for ever": _room({"n": (0, "n + 1")}, "t <= 21", "t <= 20.2", **{"from": 20}),
    "settles for a time": _room({}, "t <= 21", "t <= 20.2", within=200, **{"from": 20}),
    "warms again": _room({}, "t > 20", "t > 21", key="eventually", within=60, **{"from": 30}),
    "decay": _one("0.9 * p", "p >= 0", "p > 0"),
    "decay by the action": _one("(0.5 if action == on else 0.9) * p", "p >= 0", "p >= 1e-200", (0.5, 1)),
    "growth": _one("1.1 * p + action", "p >= 0", "p < 1e30"),
    "growth downward": _one("2 * p - action", "p <= 0", "p > -1e200", (-1, 0)),
    "squares": _one("p * p", "0 <= p <= 1", "0 < p <= 1", (0.1, 1)),
    "a walk with a floor": _one("max(p + w, 0)", "p >= 0", "p > 0", (0.5, 1), disturbance=_WIND),
    "a size": _one("abs(p + w - action)", "p >= 0", "p >= 0.41", (0.5, 1), disturbance=_WIND),
    "a root": _one("sqrt(p + 1 + action) + p", "p >= 0", "p <= 400"),
    "a count": _one("p + 1 + action", "p >= 3", "p >= 3.1", (3, 4)),
    "a clip": _car("clip(v + action, 0, 30)", "v <= 30", "v < 30"),
    "a clip of a curve": _car("min(v + 0.3 + sin(x) * action, 30)", "v <= 30", "v <= 29.9"),
    "a clip that is disturbed": _car(
        "clip(v + w + 0.01 * x, 0, 30)", "0 <= v <= 30", "v < 30", disturbance=_WIND
    ),
    "never backward": _car("clip(v + w, 0, 30)", "x >= 0", "x <= 900", disturbance=_WIND),
    "brakes": _car(_BRAKE, "x <= 100", "x <= 45.9"),
    "brakes gently": _car("max(v - 0.02 * action, 0)", "x <= 2000", "x <= 1000"),
    "brakes on ice": _car("max(v - 0.4 * action + w, 0)", "x <= 100", "x <= 70", disturbance=_WIND),
    "brakes by drag": _car("(1 - 0.1 * action) * v", "x <= 50", "x <= 24.9"),
    "brakes by drag and friction": _car("max(v - 0.002 * v * v - 0.1 * action, 0)", "x <= 150", "x <= 50"),
    "brakes at a sign": _car("clip(v + 0.2 - 0.7 * action, 0, 20)", "x <= 130", "x <= 92", "x > 50"),
    "brakes by its speed": _car(
        "clip(v + 0.2 - 0.7 * action, 0, 20)", "x <= 130", "x <= 99", "x + 3 * v > 100"
    ),
    "a disturbed mass": _easy(_SPRING, _MASS, "abs(x) <= 4", "abs(x) <= 1.2", _WIND, {"x": [-0.05, 0.05]}),
    "a mass with a lag": _easy(_SPRING, _LAGGED, "abs(x) <= 4", "abs(x) <= 1.3", _WIND, {"x": [-0.05, 0.05]}),
    "a mass settles": _easy(_SPRING, _MASS, "abs(x) <= 0.5", "abs(x) <= 0.09", _WIND, **{"from": 100}),
    "a follower": _follower("0.2 * gap - 1.2 * v + 0.8 * lead - 4", 30, [-3, 2], "gap >= 2", "gap >= 21"),
    "a slower follower": _follower(
        "0.15 * gap - 1 * v + 0.6 * lead - 4", 25, [-2, 2], "gap >= 5", "gap >= 28"
    ),
}
SLOW = ("brakes gently", "brakes at a sign", "brakes by its speed", "a follower")  # left to the benchmark
