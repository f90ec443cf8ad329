"""An SMT-LIB script under construction, and the operations on doubles that each theory gives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

from dpic.base.floats import Precision
from dpic.policy.boxes import Box

Term = TypeVar("Term")
Model = Mapping[str, Any]


def all_of(parts: Iterable[str]) -> str:
    return _joined("and", parts, "true")


def any_of(parts: Iterable[str]) -> str:
    return _joined("or", parts, "false")


def _joined(operator: str, parts: Iterable[str], neutral: str) -> str:
    kept = [part for part in parts if part != neutral]
    return f"({operator} {' '.join(kept)})" if len(kept) > 1 else kept[0] if kept else neutral


def negated(part: str) -> str:
    return {"true": "false", "false": "true"}.get(part, f"(not {part})")


class Script(ABC, Generic[Term]):
    """Input i is the constant `x<i>`. A theory may rely on `box`, which its user must require."""

    logic: str

    def __init__(self, precision: Precision, box: Box) -> None:
        self.precision, self.box = precision, box
        self._lines: list[str] = []
        self._names: dict[str, str] = {}
        self._declared: set[str] = set()

    def declare(self, name: str, sort: str) -> str:
        if name not in self._declared:
            self._declared.add(name)
            self._lines.append(f"(declare-const {name} {sort})")
        return name

    def define(self, sort: str, text: str) -> str:
        """A name for a term, the same for the same text, so that nothing nests deeply or is written twice."""
        if not text.startswith("("):
            return text
        if text not in self._names:
            self._names[text] = f"t{len(self._names)}"
            self._lines.append(f"(define-fun {self._names[text]} () {sort} {text})")
        return self._names[text]

    def require(self, condition: str) -> None:
        self._lines.append(f"(assert {condition})")

    def text(self) -> str:
        return "\n".join((f"(set-logic {self.logic})", *self._lines, ""))

    @abstractmethod
    def input_is_nan(self, index: int) -> str: ...

    @abstractmethod
    def input_at_most(self, index: int, limit: float) -> str:
        """For a limit of the inputs' precision. It may say anything of NaN."""

    @abstractmethod
    def input_is_whole(self, index: int) -> str:
        """For an input that is finite."""

    @abstractmethod
    def input(self, index: int) -> Term: ...

    @abstractmethod
    def number(self, value: float) -> Term: ...

    @abstractmethod
    def is_nan(self, term: Term) -> str: ...

    @abstractmethod
    def compare(self, operator: str, left: Term, right: Term) -> str: ...

    @abstractmethod
    def choose(self, condition: str, then: Term, otherwise: Term) -> Term: ...

    @abstractmethod
    def add(self, left: Term, right: Term) -> Term: ...

    @abstractmethod
    def multiply(self, weight: float, term: Term) -> Term: ...

    @abstractmethod
    def divide(self, term: Term, divisor: float) -> Term: ...

    @abstractmethod
    def product(self, left: Term, right: Term) -> Term: ...

    @abstractmethod
    def ratio(self, left: Term, right: Term) -> Term: ...

    @abstractmethod
    def root(self, term: Term) -> Term: ...

    @abstractmethod
    def absolute(self, term: Term) -> Term: ...

    @abstractmethod
    def to_float32(self, term: Term) -> Term: ...

    @abstractmethod
    def floor32(self, term: Term) -> Term:
        """The greatest float32 that is no greater, for a number within the range of float32."""

    @abstractmethod
    def value_in(self, model: Model, index: int) -> float:
        """The value of the inputs' precision that a model gives an input, or the nearest thing to one."""

    def total(self, weights: Sequence[float], terms: Sequence[Term]) -> Term:
        """What a `Sum` computes."""
        return reduce(self.add, map(self.multiply, weights, terms))

    def finish(self) -> None:
        """Add what can only be said once all terms are known."""
        return

    def test(self, operator: str, left: Term, right: Term) -> str:
        """A comparison that a rule or a split makes, as opposed to one inside `min` or `abs`."""
        return self.compare(operator, left, right)
