"""The categories of the data frame that a LightGBM or XGBoost model was fitted on."""

from collections.abc import Sequence
from typing import Any

from dpic.importers.model import unsupported


def listed_categories(columns: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """A note of each categorical column's values, in the order of their codes, which the policy takes.

    The libraries read a number in an array as a code, and in a data frame as a value. Where those differ,
    either reading would be silently wrong for some callers.
    """
    for values in columns:
        if not all(isinstance(value, str) or value == code for code, value in enumerate(values)):
            raise unsupported(
                f"a column whose categories, {str(list(values))[:40]}, are numbers other than their codes,",
                "fit the model on the column's .cat.codes, or on categories 0, 1, 2 ...",
            )
    return {"categories": [list(values) for values in columns]} if columns else {}
