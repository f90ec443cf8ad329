import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dpic.base import floats
from dpic.policy.thresholds import upper_edges


@given(st.floats(width=32, allow_nan=False) | st.sampled_from([-math.inf, floats.FLOAT32_MAX, -(2.0**-149)]))
def test_an_edge_is_the_last_double_that_rounds_to_its_value(value):
    edge = upper_edges(value)
    assert floats.nearest(edge, "float32") == value
    assert value == math.inf or floats.nearest(np.nextafter(edge, np.inf), "float32") > value
