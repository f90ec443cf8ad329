"""scikit-learn's categorical inputs: its encoder gives each known value a code, and splits test codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpic.importers import routing
from dpic.importers.model import Model, unsupported

Codes = dict[float, int]


def _categories(state: dict[str, Any]) -> dict[int, list[Any]]:
    """Each categorical input's values, in the order of their codes. A missing value has no code."""
    if state.get("is_categorical_") is None:
        return {}
    if state.get("_preprocessor") is None:
        raise unsupported("a tree with categories, taken from the forest that encodes them,")
    (_, encoder, _), *_ = state["_preprocessor"].state["transformers_"]
    inputs = np.flatnonzero(state["is_categorical_"]).tolist()
    return {
        index: [value for value in values.tolist() if value is not None and value == value]
        for index, values in zip(inputs, encoder.state["categories_"], strict=True)
    }


def _is_text(values: Sequence[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def input_codes(state: dict[str, Any]) -> dict[int, Codes]:
    """For each categorical input, the code of each number that it knows. Text is given as its code."""
    return {
        index: {float(code if isinstance(value, str) else value): code for code, value in enumerate(values)}
        for index, values in _categories(state).items()
    }


def with_text_noted(model: Model, state: dict[str, Any]) -> Model:
    """The model with its text categories listed, since their codes need not be the data frame's."""
    text = {index: values for index, values in _categories(state).items() if _is_text(values)}
    if not text:
        return model
    names = ", ".join(model.inputs.names[index] for index in text)
    notice = (
        f"the categories of {names} are text. The policy takes a category's place in sorted order, from 0, "
        "as dpic info --json lists them"
    )
    return replace(model, notes={"categories": list(text.values())}, notices=(*model.notices, notice))


def category_route(
    codes: Codes, code_goes_left: Callable[[int], bool], nan_left: bool, truncates: bool = False
) -> routing.Route:
    """A split on categories' codes. An unknown value is missing; if it `truncates`, 2.5 is category 2."""

    def goes_left(value: float) -> bool:
        code = codes.get(value // 1 if truncates else value)
        return nan_left if code is None else code_goes_left(code)

    marks = [*codes, *(value + 1 for value in codes if truncates)]
    return routing.Route(goes_left, routing.edges_around(marks, "float64"))


def in_bitset(words: Sequence[int], code: int) -> bool:
    return bool(words[code // 32] >> code % 32 & 1)


def hash_is_odd(words: Sequence[int], code: int) -> bool:
    """An extra tree's random split: Wellons's lowbias32 hash of the code, seeded by the first word."""
    mixed = words[0] ^ code
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        mixed = (mixed ^ mixed >> shift) * factor % 2**32
    return bool((mixed ^ mixed >> 16) & 1)
