import numpy as np
import pytest

from polars_mine.statistics.sorting import sort_with_tags


@pytest.mark.parametrize("tag_count", [1, 3, 64, 2**20])
@pytest.mark.parametrize(
    "distinct_values",
    [[0.0], [-0.0, 0.0, 1.5, -2.25, 0.1], [5e-324, -1e-323, 0.0], [1e308, -1e-300, 1.0]],
)
def test_tags_follow_values_for_any_exponent_range(distinct_values, tag_count):
    rng = np.random.default_rng(0)
    values, tags = rng.choice(distinct_values, 300), rng.integers(0, tag_count, 300, np.uint32)
    pairs = sorted(zip(values, tags))
    sort_with_tags(values, tags, np.array([0, 300]), tag_count)
    assert (values[1:] >= values[:-1]).all()
    assert sorted(zip(values, tags)) == pairs
