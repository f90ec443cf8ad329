from hypothesis import example, given
from hypothesis import strategies as st

from dpic.base import floats


@given(st.floats(allow_nan=False))
def test_floor_and_ceiling_are_the_adjacent_float32_values(value):
    low, high = floats.floor_to(value, "float32"), floats.ceil_to(value, "float32")
    assert floats.representable([low, high], "float32")
    assert low == value == high or (low < value < high and floats.above(low, "float32") == high)


@given(st.floats(allow_nan=False, width=32))
@example(floats.nearest(7.0385307e-26, "float32"))  # its shortest decimal rounds wrongly through a double
def test_the_shortest_decimal_reads_back(value):
    assert floats.nearest(float(floats.shortest(value, "float32")), "float32") == value


def test_a_float32_prints_as_it_was_typed():
    assert floats.shortest(floats.nearest(0.671, "float32"), "float32") == "0.671"
