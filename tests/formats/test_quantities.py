import pytest

from berth.model.quantities import QuantityError, to_millis, whole
from berth.model.resources import MAX_AMOUNT


@pytest.mark.parametrize(
    ("quantity", "millis"),
    [
        ("100m", 100),
        (0.1, 100),
        (2, 2000),
        (".5", 500),
        ("1n", 1),
        ("1001u", 2),
        ("1k", 10**6),
        ("12e2", 12 * 10**5),
        ("1E", 10**21),
        ("1.1Gi", 1_181_116_006_400),
        ("9007199254740993", 9_007_199_254_740_993_000),
        ("1." + "0" * 100 + "1", 1001),
        ("-1m", -1),
        (None, 0),
        ("1e999999999999", MAX_AMOUNT * 1000),
        ("1e-999999999999", 1),
        ("0e999999999999", 0),
        pytest.param("9" * 100_000, MAX_AMOUNT * 1000, id="many digits"),
    ],
)
def test_quantities_are_exact_thousandths_rounded_up(quantity, millis):
    assert to_millis(quantity) == millis


@pytest.mark.parametrize(
    ("quantity", "advice"),
    [
        ("1GB", "write 1Gi or 1G"),
        ("4 GiB", "write 4Gi"),
        ("64K", "write 64Ki or 64k"),
        ("1,5", "decimal point"),
        ("lots", "such as 2, 500m or 4Gi"),
        ("\N{ARABIC-INDIC DIGIT ONE}", "such as"),
    ],
)
def test_a_bad_quantity_comes_with_advice(quantity, advice):
    with pytest.raises(QuantityError, match=advice):
        to_millis(quantity)


def test_whole_units_round_up_are_capped_and_omit_zeros():
    amounts = {"cpu": 1500, "memory": 1500, "a/none": 0, "a/vast": MAX_AMOUNT * 5000}
    assert whole(amounts) == {"cpu": 1500, "memory": 2, "a/vast": MAX_AMOUNT}
