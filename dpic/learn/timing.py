"""A budget of time. A search counts in steps, so time is turned into steps at a nominal rate."""

import math
import re
from dataclasses import dataclass
from time import monotonic

from dpic.base.errors import DpicError

_UNITS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d+\.?\d*|\.\d+)\s*([hms])\s*"


@dataclass(frozen=True)
class TimeLimit:
    end: float  # on the monotonic clock
    rate: float  # a guess at the steps a second, which the search corrects as it goes
    most_steps: float = math.inf  # a budget of steps that holds too

    @property
    def left(self) -> float:
        """Seconds. They are never 0, so that they can be divided by."""
        return max(self.end - monotonic(), 1e-3)


def seconds_in(time: float | str) -> float:
    """From a number of seconds, or from text such as `90s`, `10m` or `1h30m`."""
    text = str(time).strip().lower().replace("min", "m")
    try:
        parts = re.findall(_PART, text) if re.fullmatch(f"({_PART})+", text) else [(text, "s")]
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise DpicError(f"the time must be a duration such as 90s, 10m or 1h30m, not {time!r}")
    return seconds


def duration(seconds: float) -> str:
    """As `seconds_in` reads it, in its two greatest units."""
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((minutes // 60, minutes % 60, rest if minutes < 60 else 0), _UNITS, strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"
