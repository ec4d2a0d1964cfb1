import math

from hypothesis import given
from hypothesis import strategies as st

from brittle.studies.bisection import smallest_count, smallest_size


@given(st.integers(1, 500), st.sampled_from([1.2, math.inf]))
def test_a_count_is_found_exactly_up_to_ten_and_within_the_ratio_above(truth, stride):
    found = smallest_count(lambda count: count >= truth, 0, 500, 1.1, stride=stride)
    assert truth <= found <= max(truth, 1.1 * (truth - 1))


@given(st.floats(1e-4, 9), st.floats(1e-3, 10))
def test_a_size_is_bracketed_from_any_guess(truth, guess):
    known = {}
    low, high = smallest_size(lambda size: size >= truth, known, guess, stride=1.1, ratio=1.1, most=10)
    assert low < truth <= high <= 1.101 * low and len(known) < 20


def test_the_ends_of_the_range():
    assert smallest_size(lambda size: False, {}, 1, stride=2, ratio=1.1, most=7.25) == (7.25, math.inf)
    assert smallest_size(lambda size: True, {}, 1, stride=2, ratio=1.1, most=10) == (0, 1e-5)
