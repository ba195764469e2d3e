from decimal import Decimal

import pytest
from msgspec import Raw

from callsheet.jsontext import encode_for_wire
from callsheet.messages import Usage


@pytest.mark.parametrize(
    "value",
    [Decimal("0.012"), Raw(b'{"id":0.12345678901234567890}'), float("nan"), (Usage(1), "中")],
)
def test_half_an_emoji_changes_no_other_value(value):
    sent = encode_for_wire({"cut\ud83d": ["\ud83d"], "value": value})
    assert sent == encode_for_wire({"cut?": ["?"], "value": value})
