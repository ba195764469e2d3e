"""Plain numbers skip the walks in Python, which must change no verdict and no spelling."""

from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from callsheet.tools.shape import Parsed, Shape

numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?(e-?[0-9])?", fullmatch=True)
kinds = st.sampled_from([int, float, Decimal, int | float, int | str, object])


@given(numbers, kinds)
def test_a_number_reads_the_same_beside_one_that_needs_care(number, kind):
    shape = Shape.of(tuple[kind, float])
    alone, beside = shape.check(f"[{number},1]"), shape.check(f"[{number},1.0]")
    assert type(alone) is type(beside)
    if isinstance(alone, Parsed):
        assert (repr(alone.value), alone.repairs) == (repr(beside.value), beside.repairs)
        assert shape.shown(alone) == shape.shown(beside)
