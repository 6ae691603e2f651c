import math
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import polars_mine as pm
from tests.reference import explore as naive

METHODS = ["pearson", "spearman", "covariance"]
NUMBERS = st.integers(-3, 6).map(float)
NULLABLE_NUMBERS = st.sampled_from([*map(float, range(-3, 6)), None, math.nan])


def compute_matrix(frame, **options):
    values = frame.mine.correlation(**options).to_series(2).to_numpy()
    return values.reshape(math.isqrt(len(values)), -1)


@pytest.mark.parametrize("method", METHODS)
@given(
    st.lists(
        st.tuples(st.booleans(), NULLABLE_NUMBERS, NUMBERS, NULLABLE_NUMBERS),
        min_size=1,
        max_size=25,
    )
)
def test_equals_the_definition_on_pairwise_complete_rows(method, rows):
    schema = {"g": pl.Boolean, **dict.fromkeys("xyz", pl.Float64)}
    frame = pl.DataFrame(rows, schema, orient="row")
    result = frame.mine.correlation(method=method, by="g")
    assert result.height == 9 * frame["g"].n_unique()
    for group, left, right, *actual in result.rows():
        group_rows = frame.filter(g=group)
        assert actual == pytest.approx(
            naive.compute_correlation(group_rows[left], group_rows[right], method), abs=1e-12
        )


def test_equals_numpy_and_scipy_on_long_columns():
    points = np.random.default_rng(0).normal(size=(700, 5)).cumsum(axis=1).round(1)
    frame = pl.DataFrame(points)
    assert compute_matrix(frame) == pytest.approx(np.corrcoef(points.T))
    assert compute_matrix(frame, method="covariance") == pytest.approx(np.cov(points.T))
    assert compute_matrix(frame, method="spearman") == pytest.approx(
        stats.spearmanr(points).statistic
    )
    assert (compute_matrix(frame).diagonal() == 1).all() and (
        compute_matrix(frame) == compute_matrix(frame).T
    ).all()


@pytest.mark.parametrize("last_value", [2.0, math.nan])
@pytest.mark.parametrize(("shift", "scale"), [(1.7e15, 1), (0, 2.0**-600), (0, 2.0**600)])
def test_no_absolute_epsilons(last_value, shift, scale):
    points = np.array([[0, 1], [1, 0], [4, 7], [last_value, 3]])
    transformed = pl.DataFrame(points * scale + shift)
    assert compute_matrix(transformed) == pytest.approx(
        compute_matrix(pl.DataFrame(points)), rel=1e-12
    )


def test_incomplete_rows_do_not_affect_precision():
    frame = pl.DataFrame({"x": [1e15, 0.1, 0.1, 0.1], "y": [None, 1, 2, 4], "z": [1e15, 1, 2, 4]})
    actual = {row[:2]: row[2] for row in frame.mine.correlation().rows()}
    assert actual["x", "y"] is None
    assert actual["y", "z"] == 1


def test_the_default_is_every_column_of_numbers():
    days = [date(2024, 1, day) for day in (1, 3)]
    frame = pl.DataFrame({"*": days, "name": ["a", "b"], "": [True, False], "v": [[0, 1], [4, 1]]})
    frame = frame.with_columns(pl.col("v").cast(pl.Array(pl.Int8, 2)))
    actual = frame.mine.correlation(method="covariance").head(4)
    assert actual["right", "covariance"].rows() == [("*", 2), ("", -1), ("v[0]", 4), ("v[1]", 0)]


def test_errors():
    frame = pl.DataFrame({"name": ["a"], "far": [math.inf]})
    for method in METHODS:
        with pytest.raises(ValueError, match='"far" holds infinity'):
            frame.mine.correlation(method=method)
    with pytest.raises(TypeError, match='"name" is String'):
        frame.mine.correlation(["name", "far"])
    with pytest.raises(ValueError, match="no column of numbers"):
        frame.drop("far").mine.correlation()
    with pytest.raises(ValueError, match='Did you mean "spearman"'):
        frame.mine.correlation(method="spearmann")
    with pytest.raises(pm.LimitError, match="fewer `columns`"):
        pl.DataFrame({"v": np.zeros((1, 200_000))}).mine.correlation()


@pytest.mark.parametrize("method", ["pearson", "spearman", "covariance"])
def test_a_shift_past_53_bits_preserves_the_result(method):
    frame = pl.DataFrame({"x": [1, 2, 3, 9], "y": [2, 1, 5, 7]})
    expected, actual = (rows.mine.correlation(method=method) for rows in (frame, frame + 2**60))
    assert actual[:, 2].to_list() == pytest.approx(expected[:, 2].to_list())


@pytest.mark.parametrize("first_value", [0.3, None])
def test_a_column_that_is_constant_up_to_rounding_has_no_correlation(first_value):
    frame = pl.DataFrame({"x": [first_value, 0.3, 0.3, 0.1 + 0.2], "y": [1, 2, 3, 9]})
    assert frame.mine.correlation()["correlation"].to_list() == [None, None, None, 1]


def test_columns_of_several_cache_panels_equal_numpy():
    columns = np.random.default_rng(0).normal(size=(199, 7000))
    result = pl.DataFrame(list(columns)).mine.correlation()
    np.testing.assert_allclose(result["correlation"], np.corrcoef(columns).ravel(), atol=1e-12)
