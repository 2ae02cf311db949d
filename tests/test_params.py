import pytest

from owd_core.errors import OwdError


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.stesp", 3, "train.stesp: unknown key"),
        ("trian.steps", 3, "trian.steps: unknown key"),
        ("mine.threshold", 1.5, "mine.threshold: .* less than or equal to 1, not 1.5"),
        ("precision", "int8", "precision: .*'bf16' or 'fp32'"),
        ("mine.attention", "fusion", "mine.attention.*align.mlm_itm"),
    ],
)
def test_a_bad_key_or_value_is_refused_by_name(params, key, value, message):
    with pytest.raises(OwdError, match=message):
        params.changed({"align.mlm_itm": False, key: value})
