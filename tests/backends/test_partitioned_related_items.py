import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.patterns.test_related_items import build_frame, generate_baskets


@pytest.mark.parametrize(
    ("verb", "by"), [("find_related_items", "shop"), ("find_substitutes", None)]
)
def test_backend_equals_memory(verb, by, backend):
    row = pl.int_range(pl.len())
    frame = build_frame(generate_baskets(1500, 50, 5)).with_columns(shop=row % 2, n=row % 3)
    find_pairs = getattr(frame.mine, verb)
    expected = find_pairs(weight="n", by=by)
    assert expected.height
    assert_frame_equal(find_pairs(weight="n", by=by, backend=backend), expected, check_exact=True)
