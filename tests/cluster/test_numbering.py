from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_mine.cluster.numbering import compute_cluster_means, number_clusters
from polars_mine.core.groups import Groups

SMALL_INTEGERS = st.integers(0, 2)


@given(
    st.lists(
        st.tuples(SMALL_INTEGERS, st.sampled_from([-1, 0, 3, 4]), SMALL_INTEGERS, SMALL_INTEGERS)
    )
)
def test_clusters_ascend_by_their_means_and_then_by_first_row(rows):
    rows = sorted(rows, key=lambda row: row[0])
    frame = pl.DataFrame(rows, dict.fromkeys(["g", "label", "x", "y"], pl.Int64), orient="row")
    members = {}
    for group, label, *values in rows:
        if label >= 0:
            members.setdefault((group, label), []).append(values)
    means = {
        key: [Fraction(sum(x), len(x)) for x in zip(*values)] for key, values in members.items()
    }
    order = sorted(means, key=lambda key: (key[0], means[key]))

    shifted = frame.select(pl.col("x", "y") + 1.7e9)
    clusters = number_clusters(shifted, Groups.from_frame(frame, ["g"]), frame["label"].to_numpy())
    assert clusters.original_labels.tolist() == [label for _, label in order]
    assert clusters.size.tolist() == [len(members[key]) for key in order]
    assert clusters.labels.tolist() == [
        [key for key in order if key[0] == group].index((group, label)) if label >= 0 else -1
        for group, label, *_ in rows
    ]
    actual = compute_cluster_means(clusters, frame["x", "y"].to_numpy().astype(float))
    expected = np.array([means[key] for key in order], float).reshape(-1, 2)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    "verb", ["kmeans", "bisecting_kmeans", "birch", "kmedoids", "hierarchical"]
)
def test_k_may_follow_the_columns(verb):
    actual = getattr(pl.DataFrame({"x": [9, 0, 1, 10]}).mine, verb)("x", 2)
    assert actual["cluster"].to_list() == [1, 0, 0, 1]
