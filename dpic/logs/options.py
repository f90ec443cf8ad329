"""What a user can say about a log, where its own names do not."""

from collections.abc import Sequence
from dataclasses import dataclass

ACTION_TYPES = ("discrete", "continuous")


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """Columns of a table, or arrays of an npz file, by name. Case does not matter, and `*` is any text."""

    input_columns: Sequence[str] = ()
    q_columns: Sequence[str] = ()
    probability_columns: Sequence[str] = ()
    action_columns: Sequence[str] = ()
    ignore_columns: Sequence[str] = ()
    action_type: str | None = None
