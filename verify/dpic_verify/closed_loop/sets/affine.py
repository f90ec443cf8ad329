"""Affine arithmetic (de Figueiredo and Stolfi, 2004), with an interval beside each form.

The forms of a state's variables together are a zonotope. `forms[r]` is (LOW, HIGH, CENTRE, ERROR, SPREAD,
slopes...). Over a box of variables, each scaled to run from -1 to 1, the double in register r lies from LOW
to HIGH, and within ERROR of CENTRE + slopes · variables. SPREAD is the sum of the slopes' sizes. If a
register may be NaN, its LOW and HIGH are NaN. If it may be beyond OVERFLOW, only they say anything.

Rounding to nearest never reverses an order, so an operation on an interval's ends bounds the rounded results
exactly, and whole numbers stay whole. The affine form keeps the relations between registers; every rounding,
the tape's and the form's own, goes outward into ERROR.
"""

import math

import numpy as np

from dpic.base.kernels import inner
from dpic.expressions import operators as op
from dpic.tape.interpreter import floor32
from dpic.tape.program import Floats

LOW, HIGH, CENTRE, ERROR, SPREAD, SLOPES = range(6)

# 512 roundings: more than any one operation makes on a form of 96 slopes, the most there are.
ROUNDING = 2.0**-44
UNDERFLOW = 1e-100
OVERFLOW = 1e100
LIBRARY_ERROR = 1e-14  # trusted of sin and cos; of exp, relative to its value


@inner
def set_interval(forms: Floats, target: int, low: float, high: float) -> None:
    """A register of which only its bounds are known."""
    forms[target, LOW], forms[target, HIGH] = low, high
    forms[target, CENTRE] = low if low == high else 0.5 * (low + high)
    forms[target, ERROR] = (
        0.0 if low == high else 0.5 * (high - low) + ROUNDING * (abs(low) + abs(high)) + UNDERFLOW
    )
    if abs(low) > OVERFLOW or abs(high) > OVERFLOW:
        forms[target, CENTRE], forms[target, ERROR] = 0.0, math.inf
    for column in range(SPREAD, forms.shape[1]):
        forms[target, column] = 0.0


@inner
def size(forms: Floats, register: int) -> float:
    total: float = abs(forms[register, CENTRE]) + forms[register, SPREAD] + forms[register, ERROR]
    return total


@inner
def settle(forms: Floats, target: int, low: float, high: float, centre: float, error: float) -> None:
    """Finish a register whose slopes are written: round outward, and let each half narrow the other."""
    spread = 0.0
    for column in range(SLOPES, forms.shape[1]):
        spread += abs(forms[target, column])
    error += ROUNDING * (abs(centre) + spread + error) + UNDERFLOW
    if math.isnan(low) or math.isnan(high):
        set_interval(forms, target, math.nan, math.nan)
    elif not (2 * error < high - low and max(-low, high) <= OVERFLOW and abs(centre) + spread <= OVERFLOW):
        set_interval(forms, target, low, high)
    else:
        forms[target, LOW] = max(low, centre - (spread + error))
        forms[target, HIGH] = min(high, centre + (spread + error))
        forms[target, CENTRE], forms[target, ERROR], forms[target, SPREAD] = centre, error, spread


@inner
def _arithmetic(operation: int, a: float, b: float) -> float:
    return a * b if operation == op.MULTIPLY else a / b


@inner
def compute(forms: Floats, operation: int, target: int, a: int, b: int) -> None:
    """An operation, as `weight_a * a + weight_b * b + offset` within `error`, from `low` to `high`."""
    a_low, a_high, b_low, b_high = forms[a, LOW], forms[a, HIGH], forms[b, LOW], forms[b, HIGH]
    weight_a, weight_b, offset, error = 1.0, 0.0, 0.0, 0.0
    a_middle, a_radius = 0.5 * (a_low + a_high), radius_of(a_low, a_high)
    b_middle, b_radius = 0.5 * (b_low + b_high), radius_of(b_low, b_high)
    if math.isnan(a_low) or math.isnan(b_low):
        low = high = math.nan
    elif operation == op.ADD:
        low, high, weight_b = a_low + b_low, a_high + b_high, 1.0
        low = math.nan if math.isnan(a_low + b_high) or math.isnan(a_high + b_low) else low
    elif operation == op.SUBTRACT:
        low, high, weight_b = a_low - b_high, a_high - b_low, -1.0
        low = math.nan if math.isnan(a_low - b_low) or math.isnan(a_high - b_high) else low
    elif operation == op.NEGATE:
        low, high, weight_a = -a_high, -a_low, -1.0
    elif operation <= op.DIVIDE:
        first, second = _arithmetic(operation, a_low, b_low), _arithmetic(operation, a_high, b_high)
        third, fourth = _arithmetic(operation, a_low, b_high), _arithmetic(operation, a_high, b_low)
        low, high = min(first, second, third, fourth), max(first, second, third, fourth)
        a_size, b_size = max(-a_low, a_high), max(-b_low, b_high)
        if (
            math.isnan(abs(first) + abs(second) + abs(third) + abs(fourth))
            or (b_low <= 0 <= b_high and (operation == op.DIVIDE or a_size == math.inf))
            or (a_low <= 0 <= a_high and operation == op.MULTIPLY and b_size == math.inf)
        ):
            low = high = math.nan
        elif operation == op.MULTIPLY:
            weight_a, weight_b, offset, error = b_middle, a_middle, -a_middle * b_middle, a_radius * b_radius
            low = max(low, 0.0) if a == b else low
        else:
            weight_a, offset = 1 / b_middle, a_middle / b_middle
            weight_b = -offset / b_middle
            # For steps da, db from the middles, the remainder is (offset db - da) db / (b b_middle).
            error = (
                (a_radius + abs(offset) * b_radius)
                / min(abs(b_low), abs(b_high))
                * (b_radius / abs(b_middle))
            )
            error = error if abs(b_middle) >= UNDERFLOW else math.inf
    elif operation <= op.MAXIMUM:
        least = operation == op.MINIMUM
        low = min(a_low, b_low) if least else max(a_low, b_low)
        high = min(a_high, b_high) if least else max(a_high, b_high)
        above, below = a_high - b_low, b_high - a_low  # how far a may be above b, and below it
        share = 1.0 if below <= 0 else 0.0 if above <= 0 else above / (above + below)
        if below > 0 and above > 0:  # the chord of max(a - b, 0), moved halfway to the kink
            error = 0.5 * max(share * below, (1 - share) * above)
            offset = -error if least else error
        weight_a, weight_b = (1 - share, share) if least else (share, 1 - share)
    else:
        low, high, weight_a, value, error = _function(operation, a_low, a_high, a_middle, a_radius)
        offset = value - weight_a * a_middle
        error += ROUNDING * abs(value)

    centre, scale = offset, abs(offset)
    if weight_a != 0:  # zero times an infinite constant would be NaN
        centre, scale = centre + weight_a * forms[a, CENTRE], scale + abs(weight_a) * size(forms, a)
    if weight_b != 0:
        centre, scale = centre + weight_b * forms[b, CENTRE], scale + abs(weight_b) * size(forms, b)
    error += abs(weight_a) * forms[a, ERROR] + abs(weight_b) * forms[b, ERROR] + ROUNDING * scale
    for column in range(SLOPES, forms.shape[1]):
        forms[target, column] = weight_a * forms[a, column] + weight_b * forms[b, column]
    settle(forms, target, low, high, centre, error)


@inner
def radius_of(low: float, high: float) -> float:
    """No less than the distance from the rounded middle of an interval to either end."""
    return 0.5 * (high - low) + 2.0**-51 * (abs(low) + abs(high)) + 1e-150


@inner
def _function(operation: int, low: float, high: float, middle: float, radius: float) -> tuple[float, ...]:
    """A function's bounds over an interval, then its slope and value at the middle, and that line's error."""
    if operation in (op.SIN, op.COS) and max(-low, high) > OVERFLOW:
        return math.nan, math.nan, 0.0, 0.0, 0.0
    if operation == op.ABSOLUTE:
        slope = 1.0 if low >= 0 else -1.0 if high <= 0 else (high + low) / (high - low)
        error = 0.5 * max((1 - slope) * max(high, 0.0), (1 + slope) * max(-low, 0.0))
        return max(low, -high, 0.0), max(high, -low), slope, slope * middle + error, error
    if operation == op.FLOAT32:
        error = 2.0**-24 * max(abs(low), abs(high)) + 2.0**-149
        return float(np.float32(low)), float(np.float32(high)), 1.0, middle, error
    if operation == op.FLOOR32:
        error = 2.0**-24 * max(abs(low), abs(high)) + 2.0**-149
        return floor32(low), floor32(high), 1.0, middle - error, error
    if operation == op.FLOOR:
        return np.floor(low), np.floor(high), 1.0, middle - 0.5, 0.5
    if operation == op.SQRT:
        least, value = np.sqrt(low), np.sqrt(middle)
        return least, np.sqrt(high), 0.5 / value, value, 0.125 * (radius / low) * (radius / least)
    if operation == op.EXP:
        least, value, most = min(math.exp(low), OVERFLOW), math.exp(middle), math.exp(high)
        slack = 4 * LIBRARY_ERROR
        error = most * (0.5 * radius * radius + slack * (1 + radius))
        return least * (1 - slack) - UNDERFLOW, most * (1 + slack) + UNDERFLOW, value, value, error
    sine, cosine = math.sin(middle), math.cos(middle)
    value, slope = (sine, cosine) if operation == op.SIN else (cosine, -sine)
    error = 0.5 * radius * radius * min(1.0, abs(value) + LIBRARY_ERROR + radius) + LIBRARY_ERROR * (
        3 + radius
    )
    reach = (abs(slope) * radius + error) * (1 + ROUNDING)
    return max(value - reach, -1.0), min(value + reach, 1.0), slope, value, error
