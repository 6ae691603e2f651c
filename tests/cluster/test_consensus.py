import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import polars_mine as pm
from polars_mine.core import memory
from tests.reference import kmeans as reference


def run_consensus(label_matrix, *args, **options):
    return pl.DataFrame(np.array(label_matrix), orient="row").mine.consensus(
        cs.all(), *args, **options
    )


def generate_noisy_labels(row_count, k, column_count):
    """Return columns of permuted true labels with 10% replaced at random, and the true labels."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, k, row_count)
    label_matrix = np.stack([rng.permutation(k)[truth] for _ in range(column_count)], axis=1)
    return np.where(
        rng.random(label_matrix.shape) < 0.1, rng.integers(0, k, label_matrix.shape), label_matrix
    ), truth


def test_result_is_invariant_to_label_names():
    rows = pl.DataFrame(
        {"*": [7, 3, 7, 5, 3], "": list("abacb"), "^x$": [0.5, 1.5, 0.5, 9, 1.5]}
    ).with_columns(kind=pl.nth(1).cast(pl.Categorical))
    actual = rows.mine.consensus(cs.all())
    assert actual["cluster"].to_list() == [0, 1, 0, 2, 1]
    assert actual["agreement"].to_list() == [1] * 5


@pytest.mark.parametrize("row_count", [100, pytest.param(100_000, marks=pytest.mark.compiled)])
def test_recovers_truth_from_noisy_labels(row_count):
    label_matrix, truth = generate_noisy_labels(row_count, 4, 7)
    actual = run_consensus(label_matrix).with_columns(truth=truth)
    assert actual.mine.compare_clusters("truth", "cluster")["adjusted_rand"].item() > 0.995


@pytest.mark.filterwarnings("ignore:.*too few distinct")
@given(st.lists(st.tuples(*[st.integers(-1, 2)] * 3), min_size=1, max_size=12), st.integers(1, 3))
def test_agreement_is_the_mean_co_association(label_matrix, k):
    actual, label_matrix = run_consensus(label_matrix, k), np.array(label_matrix)
    noise = (label_matrix == -1).mean(axis=1)
    assert ((actual["cluster"] == -1).to_numpy() == (noise > 0.5)).all()
    expected = np.where(
        noise > 0.5, noise, reference.compute_agreement(label_matrix, actual["cluster"])
    )
    assert_allclose(actual["agreement"], expected)


def test_maximizes_total_agreement():
    label_matrix = [[0, 0, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1], [1, 2, 1], [2, 2, 0], [2, 2, 2]]
    max_agreement = max(
        reference.compute_agreement(label_matrix, labels).sum()
        for labels in reference.enumerate_labelings(7, 3)
    )
    assert run_consensus(label_matrix, 3)["agreement"].sum() == pytest.approx(max_agreement)


def test_minus_one_can_be_a_cluster():
    assert run_consensus([[-1, -1], [1, 1]], noise="cluster")["cluster"].to_list() == [0, 1]


def test_missing_labels_give_null():
    rows = pl.DataFrame({"a": [0, None, 1, 1], "b": [0.0, 0, np.nan, 1]})
    assert rows.mine.consensus(["a", "b"])["cluster", "agreement"].rows() == [
        (0, 1),
        (None, None),
        (None, None),
        (1, 1),
    ]


def test_too_many_labels_raise_limit_error(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**28)
    with pytest.raises(pm.LimitError, match="fewer distinct labels"):
        run_consensus(np.arange(10_000)[:, None])


def test_lists_are_not_labels():
    with pytest.raises(TypeError, match="one label per row"):
        pl.LazyFrame({"a": [[1]]}).mine.consensus("a")
