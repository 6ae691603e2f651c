import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

import polars_mine as pm
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import to_matrix
from polars_mine.statistics import scaling
from tests.contract.cases import make_table
from tests.reference import preprocessing as naive

COLUMN_METHODS = ["zscore", "minmax", "robust", "maxabs", "log", "rank"]
METHODS = [*COLUMN_METHODS, "l1", "l2"]
XYZ = ["x", "y", "z"]
VECTOR_DTYPE = pl.Array(pl.Float64, 3)


def normalize_values(values, **options):
    return pl.Series(values).mine.normalize(**options).to_list()


@pytest.mark.parametrize("method", COLUMN_METHODS)
@given(st.lists(st.integers(-6, 6).map(lambda n: n / 4), min_size=1, max_size=20))
def test_matches_reference_and_skips_missing_values(method, values):
    result = normalize_values([*values, None, math.nan], method=method)
    assert result[:-2] == pytest.approx(naive.scale_values(values, method), abs=1e-12)
    assert result[-2:] == [None, None]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("by", [None, "shop"])
def test_verb_model_expression_and_matrix_agree(method, by):
    frame = make_table()
    expected = frame.mine.normalize(XYZ, method=method, by=by)
    model = frame.mine.fit(pm.Normalize(XYZ, method=method, by=by))
    assert_frame_equal(frame.mine.apply(model), expected, rel_tol=1e-12)

    expr = pl.struct(XYZ).mine.normalize(method=method)
    assert_frame_equal(frame.select(expr.over(by) if by else expr).unnest("x"), expected[XYZ])

    groups = Groups.from_frame(frame, [by] if by else [])
    rows = groups.sort_by_group(frame[XYZ])
    scales = scaling.fit_scales(method, rows, groups)
    matrix = scaling.scale_rows(method, scales, rows, groups.ids)
    np.testing.assert_allclose(matrix, to_matrix(groups.sort_by_group(expected[XYZ])), atol=1e-12)
    if method in COLUMN_METHODS:
        restored = scaling.unscale_rows(method, scales, matrix, groups.ids)
        np.testing.assert_allclose(restored, to_matrix(rows))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("by", [None, "shop"])
def test_array_elements_are_scaled_as_columns(method, by):
    frame = make_table().with_columns(v=pl.concat_arr(XYZ))
    expected = frame.mine.normalize(XYZ, method=method, by=by).select(pl.concat_arr(XYZ))
    model = frame.mine.fit(pm.Normalize("v", method=method, by=by))
    for result in (frame.mine.normalize("v", method=method, by=by), frame.mine.apply(model)):
        assert result.schema["v"] == VECTOR_DTYPE
        np.testing.assert_allclose(to_matrix(result[["v"]]), to_matrix(expected), atol=1e-12)


@pytest.mark.parametrize("method", ["zscore", "l2"])
def test_null_and_nested_arrays_keep_their_shape(method):
    squares = pl.Series([[[1, 2], [3, 4]], None, [[0, 5], [1, 1]]], dtype=pl.Array(int, (2, 2)))
    result = squares.mine.normalize(method=method)
    assert result.dtype == pl.Array(pl.Float64, (2, 2))
    assert result.is_null().to_list() == [False, True, False]


def test_zscore_matches_textbook_example():
    ages = pl.DataFrame({"age": [55, 43, 37, 82, 23, 46, 38, 50, 29, 42]})
    assert ages.mine.fit(pm.Normalize("age")).summary().row(0) == pytest.approx(
        ("age", 44.5, 16.18813)
    )


def test_no_absolute_epsilons():
    for method in ("zscore", "minmax", "robust", "rank"):
        assert normalize_values([0.1, 0.1, 0.1], method=method) == [0, 0, 0]
        assert normalize_values([7], method=method) == [0]
    assert normalize_values([1e-20, 2e-20, 3e-20], method="minmax") == pytest.approx([0, 0.5, 1])
    assert normalize_values([1.7e9 + 1, 1.7e9 + 2, 1.7e9 + 3]) == pytest.approx(
        [-1, 0, 1], abs=1e-12
    )


@pytest.mark.parametrize("value", [0.1, 0.7, -0.1])
def test_a_constant_column_gives_zeros_without_a_sign(value):
    assert str(pl.Series([value] * 3).mine.normalize().to_list()) == "[0.0, 0.0, 0.0]"


def test_ends_of_the_range_are_exact():
    assert normalize_values([0, 49, 49], method="minmax") == [0, 1, 1]
    assert normalize_values([-49, 49], method="maxabs") == [-1, 1]
    assert normalize_values([0, 49], method="minmax", feature_range=(0.1, 0.3)) == [0.1, 0.3]


def test_options():
    assert normalize_values([0, 2], ddof=0) == [-1, 1]
    assert normalize_values([0, 1, 5], method="robust", spread="mean_deviation") == pytest.approx(
        [-0.6, 0, 2.4]
    )


def test_unit_rows():
    frame = pl.DataFrame({"a": [3, 0, None], "b": [-4.0, 0.0, 1.0]})
    assert frame.mine.normalize(cs.all(), method="l2").rows() == [(0.6, -0.8), (0, 0), (None, None)]
    assert frame.mine.normalize(cs.all(), method="l1").row(0) == pytest.approx((3 / 7, -4 / 7))


@pytest.mark.parametrize(
    "values",
    [
        [date(2024, 1, 1), date(2024, 1, 3), date(2024, 1, 5)],
        [datetime(2024, 1, 1, 1), datetime(2024, 1, 1, 2), datetime(2024, 1, 1, 3)],
        [timedelta(0), timedelta(hours=1), timedelta(hours=2)],
        [Decimal("1.5"), Decimal("2.5"), Decimal("3.5")],
        pl.Series([0, 100, 200], dtype=pl.UInt8),
        pl.Series([1, 2, 3], dtype=pl.Float32),
    ],
)
def test_every_numeric_dtype_round_trips(values):
    frame = pl.DataFrame({"x": values})
    model = frame.mine.fit(pm.Normalize("x"))
    result = frame.mine.apply(model)
    assert result["x"].to_list() == pytest.approx([-1, 0, 1], abs=1e-6)
    original = frame if frame["x"].dtype.is_temporal() else frame.cast(pl.Float64)
    assert_frame_equal(model.invert(result), original)


@pytest.mark.parametrize("method", COLUMN_METHODS)
@pytest.mark.parametrize("by", [None, "shop"])
def test_invert_restores_the_units(method, by):
    frame = make_table().with_columns(constant=0.1, v=pl.concat_arr("z", -pl.col("z")))
    options = {"feature_range": (-1, 4)} if method == "minmax" else {}
    model = frame.mine.fit(pm.Normalize([*XYZ, "constant", "v"], method=method, by=by, **options))
    restored = model.invert(frame.lazy().mine.apply(model)).collect()
    assert_frame_equal(restored, frame.fill_nan(None), rel_tol=1e-12)


def test_new_values_are_ranked_between_the_known_ones():
    model = pl.DataFrame({"x": [10, 20, 40]}).mine.fit(pm.Normalize("x", method="rank"))
    new_frame = pl.DataFrame({"x": [-5, 15, 30, 99, None]})
    assert new_frame.mine.apply(model)["x"].to_list() == [0, 0.25, 0.75, 1, None]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("by", [None, "g"])
def test_infinity_is_an_error_that_names_the_column(method, by):
    frame = pl.DataFrame({"g": 0, "far": [1.0, 2, 3, 4, 5, math.nan, math.inf]})
    step = pm.Normalize("far", method=method, by=by)
    for call in (
        lambda: frame.mine.normalize("far", method=method, by=by),
        lambda: frame.mine.fit(step),
        lambda: frame.mine.apply(frame.head(3).mine.fit(step)),
    ):
        with pytest.raises(ValueError, match='"far" holds infinity'):
            call()


@pytest.mark.parametrize("method", COLUMN_METHODS)
def test_a_column_with_no_values_stays_null(method):
    frame = pl.DataFrame({"x": [None, math.nan]})
    assert normalize_values(frame["x"], method=method) == [None, None]
    assert frame.mine.apply(frame.mine.fit(pm.Normalize("x", method=method)))["x"].count() == 0


def test_a_spread_beyond_float64_is_an_error():
    with pytest.raises(ValueError, match="too large or too small"):
        normalize_values([1.5e308, -1.5e308], method="minmax")


def test_expressions_keep_their_names_and_work_in_groups():
    frame = make_table()
    expected = frame.mine.normalize(XYZ, suffix="_z")
    assert_frame_equal(frame.with_columns(cs.float().mine.normalize(suffix="_z")), expected)
    lists = frame.group_by("shop").agg(pl.col("z").mine.normalize())
    assert lists["z"].list.std().to_list() == pytest.approx([1, 1, 1])


def test_names_that_look_like_patterns():
    frame = pl.DataFrame({"*": [1, 2, 3], "^.*$": [2, 4, 6], "group": ["a", "a", "a"]})
    model = frame.mine.fit(pm.Normalize("*", by="group"))
    for result in (frame.mine.normalize("*", by="group"), frame.mine.apply(model)):
        assert_series_equal(result.to_series(0), pl.Series("*", [-1.0, 0, 1]))
        assert_series_equal(result.to_series(1), frame.to_series(1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "z-score"}, ValueError, 'Did you mean "zscore"'),
        ({"feature_range": (0, 2)}, ValueError, 'only with method="minmax"'),
        ({"method": "minmax", "feature_range": (1, 1)}, ValueError, "feature_range"),
        ({"ddof": -1}, ValueError, "ddof"),
        ({"columns": "colour"}, TypeError, '"colour" is String'),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        make_table().lazy().mine.normalize(**{"columns": "x"} | options)


def test_a_wide_frame():
    points = np.random.default_rng(0).normal(size=(5, 210))
    scaled = pl.DataFrame(points).mine.normalize(pl.all()).to_numpy()
    assert scaled == pytest.approx((points - points.mean(axis=0)) / points.std(axis=0, ddof=1))


@pytest.mark.parametrize("method", ["zscore", "robust", "rank", "log"])
@pytest.mark.parametrize("by", [None, "g"])
def test_many_lazy_columns_are_scaled_independently(method, by):
    values = np.random.default_rng(0).normal(size=(12, 70))
    values[3, ::2], values[:, 5] = np.nan, 0.1
    frame = pl.DataFrame(values, orient="row").with_columns(g=pl.int_range(12) % 2)
    names = frame.columns[:-1]
    result = frame.lazy().mine.normalize(names, method=method, by=by).collect()
    for name in names[::5]:
        assert_series_equal(result[name], frame.mine.normalize(name, method=method, by=by)[name])


@pytest.mark.parametrize("method", ["zscore", "robust", "rank", "l2"])
def test_infinity_is_named_among_many_lazy_columns(method):
    frame = pl.DataFrame(np.ones((3, 70)), orient="row").with_columns(far=np.inf)
    with pytest.raises(ValueError, match='"far" holds infinity'):
        frame.lazy().mine.normalize(frame.columns, method=method).collect()


@pytest.mark.parametrize("by", [None, "g"])
def test_long_columns_equal_the_definition_in_any_chunking(by):
    rng = np.random.default_rng(0)
    trend = np.arange(150_000) ** 2.0  # the first block's mean is far from the mean
    frame = pl.DataFrame({"x": trend, "n": rng.integers(0, 99, len(trend), np.uint8)})
    frame = frame.with_columns(
        g=pl.int_range(pl.len()) % 3, gaps=pl.when(pl.col("n") > 9).then("x")
    )
    names = ["x", "n", "gaps"]
    values = pl.col(names).cast(pl.Float64)
    scores = (values - values.mean()) / values.std()
    actual = frame.mine.normalize(names, by=by)
    assert_frame_equal(actual, frame.with_columns(scores.over(by) if by else scores), rel_tol=1e-9)
    chunked = pl.concat(frame.iter_slices(7001), rechunk=False)
    assert chunked.mine.normalize(names, by=by).equals(actual)
