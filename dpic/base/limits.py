"""How large a policy or model that is read from a file may be."""

from dpic.base.errors import DpicError

MAX_INPUTS = 1_000_000
MAX_SCORES = 100_000
MAX_NODES = 50_000_000


def check_size(count: int, limit: int, what: str) -> int:
    """The count, if it is from 1 to the limit."""
    if not 0 < count <= limit:
        raise DpicError(f"the model has {count:,} {what}; dpic reads from 1 to {limit:,}")
    return count
