"""Sizes, times and arrays, as people write them."""

import pytest

from berth.cli.common.options import size
from berth.cli.run import array, duration


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (size, "512", 512 << 20),
        (size, "1.5g", 3 << 29),
        (size, "16GB", 16 << 30),
        (size, "16Gi", 16 << 30),
        (duration, "1h30m", 5400),
        (duration, "01:30:00", 5400),
        (duration, "2-00:00:01", 172801),
        (array, "3,0-4:2%5", ((0, 2, 3, 4), 5)),
        (array, "7", ((7,), 0)),
    ],
)
def test_what_is_read(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("read", "text"),
    [
        *((size, text) for text in ("", "0", "-1G", "1,5G", "1K", "9999T")),
        *((duration, text) for text in ("", "0s", "30", "1:30", "1m1h")),
        *((array, text) for text in ("", "1,", "0-9:0", "0-9%0", "0-9%")),
    ],
)
def test_what_is_refused(read, text):
    with pytest.raises(ValueError, match="is not"):
        read(text)
