import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tests.reference import cluster_metrics as reference

LABELS = st.lists(st.tuples(st.sampled_from("abc"), st.integers(-1, 3)), min_size=1, max_size=25)


@given(LABELS)
def test_matches_the_definitions(pairs):
    truth, cluster = zip(*pairs)
    result = pl.DataFrame({"truth": truth, "cluster": cluster}).mine.compare_clusters("truth")
    assert result.row(0, named=True) == pytest.approx(
        reference.compute_agreement(truth, cluster), abs=1e-12
    )


@pytest.mark.compiled
def test_pair_counts_do_not_overflow():
    row = pl.int_range(300_000)
    frame = pl.select(truth=row // 100_000, cluster=row // 160_000)
    result = frame.mine.compare_clusters("truth")
    assert result["adjusted_rand"][0] == pytest.approx(metrics.adjusted_rand_score(*frame))
    assert result["nmi"][0] == pytest.approx(metrics.normalized_mutual_info_score(*frame))


def test_per_cluster_reports_majority_class():
    frame = pl.DataFrame({"kind": list("aabbbbc"), "cluster": [0, 0, 0, 1, 1, 1, -1]})
    result = frame.mine.compare_clusters("kind", per_cluster=True, noise="exclude")
    assert result["cluster", "kind", "size"].rows() == [(0, "a", 3), (1, "b", 3)]
    assert result["precision", "recall"].rows() == [(2 / 3, 1), (1, 3 / 4)]


def test_missing_labels_are_ignored():
    frame = pl.DataFrame(
        {"count": [1, 1, 2, None, float("nan"), 2], "size": [*"xxyxy", None]}, strict=False
    )
    assert frame.mine.compare_clusters("count", "size")["adjusted_rand"][0] == 1


def test_a_column_agrees_with_itself():
    assert pl.DataFrame({"a": [0, 0, 1]}).mine.compare_clusters("a", "a")["nmi"][0] == 1


def test_invalid_label_columns_raise():
    frame = pl.LazyFrame({"cluster": [0], "tags": [["a"]], "kind": ["a"]})
    with pytest.raises(TypeError, match="one label per row"):
        frame.mine.compare_clusters("tags")
    with pytest.raises(ValueError, match="both name"):
        frame.mine.compare_clusters("kind", by="kind")
