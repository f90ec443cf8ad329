"""Bounds on rounding errors, and sums and products that are rounded outward."""

from dpic.base.kernels import inner

ROUNDING = 2.0**-48  # 32 roundings: more than any formula on single numbers makes
SUMS = 2.0**-38  # 32,768 roundings: more than any sum over a set's variables and generators makes
TINY = 1e-100  # more than all that underflows, while nothing exceeds HUGE
HUGE = 1e100
LIBRARY_ERROR = 1e-14  # trusted of sin and cos; of exp, relative to its value

DOWN, NEAREST, UP = -1.0, 0.0, 1.0
_SMALL = 1e-290


@inner
def nudged(value: float, way: float) -> float:
    """At least the next double that way. Zero stays zero."""
    return value + way * 2.0**-52 * abs(value) if way else value


@inner
def add(a: float, b: float, way: float) -> float:
    """A sum that is exact stays so: Knuth's TwoSum gives what rounding lost."""
    total = a + b
    part = total - a
    lost = (a - (total - part)) + (b - part)
    return nudged(total, way) if lost * way > 0 else total


@inner
def scaled(a: float, b: float, divide: bool, way: float) -> float:
    """A product or a quotient. Rounding never takes it past zero."""
    value = a / b if divide else a * b
    if way and abs(value) < _SMALL and a != 0 and b != 0:
        return way * 2 * _SMALL if ((a > 0) == (b > 0)) == (way > 0) else 0.0
    return nudged(value, way)


@inner
def around(low: float, high: float) -> tuple[float, float]:
    """The middle of an interval, and no less than the distance from there to either end."""
    middle = 0.5 * (low + high)
    return middle, max(add(high, -middle, UP), add(middle, -low, UP))
