"""When rejects count as a flood."""

import pytest

from graphfeed.dlq.flood import RejectRate


@pytest.mark.parametrize(
    ("batches", "trips"),
    [
        ([(99, range(99))], False),
        ([(199, range(100))], True),
        ([(200, range(100))], False),
        ([(5000, []), (500, range(500))], False),
        ([(5000, []), (501, range(501))], True),
        ([(5000, range(1000, 1501))], True),
    ],
)
def test_a_flood_is_100_rejects_and_over_half_of_the_last_thousand(batches, trips):
    gauge = RejectRate()
    assert [gauge.trips(*batch) for batch in batches][-1] is trips
