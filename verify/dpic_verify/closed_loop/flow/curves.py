"""Each function of one number, over an interval, as a straight line and a bound on its distance from that."""

import math

import numpy as np

from dpic.base.kernels import inner
from dpic.expressions import operators as op
from dpic.tape.interpreter import floor32
from dpic_verify.closed_loop.flow.rounding import HUGE, LIBRARY_ERROR, ROUNDING, TINY, around, nudged


@inner
def tangent(
    operation: int, low: float, high: float, outward: float
) -> tuple[float, float, float, float, float]:
    """The least and the greatest value, and then `slope, shift, error`: f(x) is so near `slope * x + shift`.

    DIVIDE stands for the reciprocal, and MINIMUM and MAXIMUM for the absolute value.
    """
    size = max(abs(low), abs(high))
    if not (abs(low) <= HUGE and abs(high) <= HUGE):
        return math.nan, math.nan, 0.0, 0.0, math.nan
    if operation == op.NEGATE:
        return -high, -low, -1.0, 0.0, 0.0
    if operation == op.FLOAT32:
        return float(np.float32(low)), float(np.float32(high)), 1.0, 0.0, 2.0**-24 * size + 2.0**-149
    if operation == op.FLOOR32:
        error = 2.0**-24 * size + 2.0**-149
        return floor32(low), floor32(high), 1.0, -error, error
    if operation == op.FLOOR:
        return np.floor(low), np.floor(high), 1.0, -0.5, 0.5
    if operation == op.ABSOLUTE or operation == op.MINIMUM or operation == op.MAXIMUM:
        slope = 1.0 if low >= 0 else -1.0 if high <= 0 else (high + low) / (high - low)
        error = 0.5 * max((1 - slope) * max(high, 0.0), (1 + slope) * max(-low, 0.0))
        return max(low, -high, 0.0), size, slope, error, error + ROUNDING * size

    # What is left of the function, less its tangent at the middle, lies from `below` to `above`.
    middle, radius = around(low, high)
    if operation == op.SIN or operation == op.COS:
        value = math.sin(middle) if operation == op.SIN else math.cos(middle)
        slope = math.cos(middle) if operation == op.SIN else -math.sin(middle)
        slack = 4 * LIBRARY_ERROR * (1 + radius) ** 2
        below = -0.5 * radius * radius * min(1.0, max(0.0, value + radius / 3))
        above = 0.5 * radius * radius * min(1.0, max(0.0, radius / 3 - value))
        least, most = value - abs(slope) * radius + below, value + abs(slope) * radius + above
        if abs(slope) > radius + slack:  # it is monotone
            first = math.sin(low) if operation == op.SIN else math.cos(low)
            last = math.sin(high) if operation == op.SIN else math.cos(high)
            least, most = min(first, last), max(first, last)
        least, most = max(least - slack, -1.0), min(most + slack, 1.0)
    else:  # monotone, and convex or concave: the tangent is furthest at an end
        if operation == op.SQRT and low >= 0:
            first, value, last = np.sqrt(low), np.sqrt(middle), np.sqrt(high)
            least, most, slope = nudged(first, -outward), nudged(last, outward), 0.5 / value
        elif operation == op.EXP:
            first, value, last = math.exp(low), math.exp(middle), math.exp(high)
            least, most = (
                max(first * (1 - 4 * LIBRARY_ERROR) - TINY, 0.0),
                last * (1 + 4 * LIBRARY_ERROR) + TINY,
            )
            slope = value
        elif operation == op.DIVIDE and (low > 0 or high < 0):
            first, value, last = 1 / low, 1 / middle, 1 / high
            least, most, slope = nudged(last, -outward), nudged(first, outward), -value * value
        else:
            return math.nan, math.nan, 0.0, 0.0, math.nan
        left, right = first - value - slope * (low - middle), last - value - slope * (high - middle)
        below, above = min(left, right, 0.0), max(left, right, 0.0)
        slack = 8 * LIBRARY_ERROR * (abs(first) + abs(last) + abs(slope) * radius)
    error = 0.5 * (above - below) + slack + ROUNDING * (abs(value) + abs(slope) * size + above - below)
    return least, most, slope, value - slope * middle + 0.5 * (below + above), error
