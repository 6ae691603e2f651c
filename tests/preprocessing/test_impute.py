import math
from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import polars_mine as pm
from tests.contract.cases import make_table

METHODS = ["mean", "median", "mode", "interpolate"]


def impute_with_every_api(series, method):
    frame = series.to_frame("x").with_columns(g=0)
    yield series.mine.impute(method=method)
    for by in (None, "g"):
        yield frame.mine.impute("x", method=method, by=by)["x"]
        yield frame.mine.apply(frame.mine.fit(pm.Impute("x", method=method, by=by)))["x"]


@pytest.mark.parametrize(
    ("method", "values", "dtype", "expected", "result_dtype"),
    [
        ("mean", [1, None, 2], pl.Int8, [1, 1.5, 2], pl.Float64),
        ("mean", [1, math.nan, 2, None], pl.Float32, [1, 1.5, 2, 1.5], None),
        ("mean", [True, None, False], pl.Boolean, [1, 0.5, 0], pl.Float64),
        ("mean", [Decimal(1), None, Decimal(2)], pl.Decimal(5, 0), [1, 1.5, 2], pl.Float64),
        ("mean", [0, None, 4], pl.Date, [0, 2, 4], None),
        ("mean", [[1, 2], None, [3, None]], pl.Array(float, 2), [[1, 2], [2, 2], [3, 2]], None),
        ("median", [1, None, 2, 90], pl.Int64, [1, 2, 2, 90], pl.Float64),
        ("median", [1, None, 5], pl.Duration("ns"), [1, 3, 5], None),
        ("mode", [None, None, None, 7, 7, 3, 3], pl.UInt8, [3, 3, 3, 7, 7, 3, 3], None),
        ("mode", [math.nan, math.nan, 2], pl.Float64, [2, 2, 2], None),
        ("mode", ["b", None, "a"], pl.String, ["b", "a", "a"], None),
        ("mode", ["b", None, "a"], pl.Categorical, ["b", "a", "a"], None),
        ("mode", ["b", None, "a"], pl.Enum(["b", "a"]), ["b", "b", "a"], None),
        ("mode", [True, None], pl.Boolean, [True, True], None),
        ("mode", [2**62 + 1, None], pl.Datetime("ns", "UTC"), [2**62 + 1] * 2, None),
        ("mode", [Decimal("1.5"), None], pl.Decimal(5, 1), [Decimal("1.5")] * 2, None),
        ("interpolate", [None, 1, None, None, 4, None], pl.Int64, [1, 1, 2, 3, 4, 4], pl.Float64),
        ("interpolate", [1, math.nan, 2], pl.Float64, [1, 1.5, 2], None),
        ("interpolate", [0, None, 4], pl.Date, [0, 2, 4], None),
        ("interpolate", [None, 0, *[None] * 3, 7, None], pl.Date, [0, 0, 2, 4, 5, 7, 7], None),
        ("interpolate", [-1e308, None, 1e308], pl.Float64, [-1e308, 0, 1e308], None),
        ("interpolate", [3e38, None, -3e38, 1e-45], pl.Float32, [3e38, 0, -3e38, 1e-45], None),
        ("mean", [1.5e308, None, 1.5e308], pl.Float64, [1.5e308] * 3, None),
        ("mean", [2**60, None], pl.Int64, [2.0**60] * 2, pl.Float64),
        ("mode", [2**60 + 1, None], pl.Int64, [2**60 + 1] * 2, None),
        ("mode", ["b", None, "a"], pl.Categorical("shop"), ["b", "a", "a"], None),
        *(
            (
                method,
                [2**60 + 1, None, 2**60 + 5],
                pl.Datetime("ns"),
                [2**60 + 1, 2**60 + 3, 2**60 + 5],
                None,
            )
            for method in ("mean", "median", "interpolate")
        ),
        *((method, [None, math.nan], pl.Float64, [None, None], None) for method in METHODS),
    ],
)
def test_fill_values_and_dtypes(method, values, dtype, expected, result_dtype):
    expected_series = pl.Series(expected, dtype=result_dtype or dtype)
    for result in impute_with_every_api(pl.Series(values, dtype=dtype), method):
        assert_series_equal(result, expected_series, check_names=False, check_exact=True)


@pytest.mark.parametrize("method", METHODS)
def test_expression_over_groups_equals_by(method):
    frame = make_table()
    result = frame.with_columns(pl.col("x", "y").mine.impute(method=method).over("shop"))
    assert_frame_equal(result, frame.mine.impute(["x", "y"], method=method, by="shop"))


def test_a_group_is_never_filled_from_another():
    frame = pl.DataFrame({"g": ["a", "b", "a", None], "x": [1.0, None, None, None]})
    for method in METHODS:
        assert frame.mine.impute("x", method=method, by="g")["x"].to_list() == [1, None, 1, None]


def test_model_uses_fitted_values_without_truncation():
    train_frame = pl.DataFrame(
        {"group": [2.5, 2.5], "when": [datetime(2024, 6, 1)] * 2, "kind": "a"}
    )
    model = train_frame.mine.fit(pm.Impute(train_frame.columns, method="mode"))
    assert_frame_equal(model.summary(), train_frame.head(1))
    schema = {"group": pl.Int64, "when": pl.Datetime("ms"), "kind": pl.Enum(["b", "a"])}
    new_frame = pl.DataFrame(schema=schema).clear(1)
    assert new_frame.mine.apply(model).rows() == train_frame.head(1).rows()
    with pytest.raises(TypeError, match='"kind" with "a"'):
        new_frame.cast({"kind": pl.Enum(["b"])}).mine.apply(model)


@pytest.mark.parametrize("method", ["mean", "median", "interpolate"])
def test_errors(method):
    frame = pl.DataFrame({"far": [1.0, 2.0, None, math.inf], "name": "a"})
    with pytest.raises(ValueError, match='"far" holds infinity'):
        frame.mine.impute("far", method=method)
    with pytest.raises(TypeError, match=r'"name" is String.*"mode"'):
        frame.lazy().mine.impute("name", method=method)


@pytest.mark.parametrize("method", ["mean", "median", "interpolate", "knn"])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Decimal(38, 2)])
def test_a_value_that_float64_would_change_is_an_error(method, dtype):
    frame = pl.DataFrame({"id": [2**60 + 1, 2**60 + 2], "amount": [5, None]}).cast({"id": dtype})
    model = frame.with_columns(id=pl.lit(1, dtype)).mine.fit(
        pm.Impute(frame.columns, method=method)
    )
    for call in (
        lambda: frame.mine.impute(frame.columns, method=method),
        lambda: frame["id"].mine.impute(method=method),
        lambda: frame.mine.apply(model),
    ):
        with pytest.raises(ValueError, match=r'"id" contains \d+'):
            call()


def test_a_model_fills_a_column_that_csv_inference_made_string():
    model = pl.DataFrame({"id": [1, 2], "x": [1.0, 3.0]}).mine.fit(pm.Impute("x"))
    assert pl.read_csv(b"id,x\n1,\n2,\n").mine.apply(model)["x"].to_list() == [2, 2]


def test_a_fill_beyond_float32_widens_the_column():
    model = pl.DataFrame({"x": [1e300]}).mine.fit(pm.Impute("x"))
    assert pl.DataFrame({"x": [None]}, {"x": pl.Float32}).mine.apply(model).item() == 1e300


def test_the_mean_does_not_depend_on_chunks():
    frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=300_000)})
    frame = pl.concat([frame, frame.clear(1)], rechunk=True)
    chunked = pl.concat(frame.iter_slices(7001), rechunk=False)
    assert (
        len({source.lazy().mine.impute("x").collect()["x"][-1] for source in [frame, chunked] * 2})
        == 1
    )


def test_names_that_look_like_patterns():
    frame = pl.DataFrame({"^a$": [1.0, None], "*": [0, 0]})
    assert frame.mine.apply(frame.mine.fit(pm.Impute("^a$", by="*")))["^a$"].to_list() == [1, 1]


@pytest.mark.parametrize("by", [None, "g"])
def test_many_lazy_columns_are_imputed_independently(by):
    frame = pl.DataFrame({f"x{i}": [i, None, i + 2, 7] for i in range(70)})
    plan = frame.with_columns(g=pl.Series([0, 0, 0, 1])).lazy().mine.impute(frame.columns, by=by)
    means = [i + 1 if by else (2 * i + 9) / 3 for i in range(70)]
    assert plan.drop("g").collect().row(1) == pytest.approx(means)


@pytest.mark.parametrize("bins", [3, 12])
def test_a_mode_model_converts_between_eager_and_lazy_bins(bins):
    frame = pl.DataFrame({"x": [*range(40), *[20] * 9, None]})
    eager = frame.mine.discretize("x", bins=bins)
    lazy = frame.lazy().mine.discretize("x", bins=bins).collect()
    for train_frame, new_frame in ((eager, lazy), (lazy, eager)):
        model = train_frame.mine.fit(pm.Impute("x", method="mode"))
        assert_frame_equal(new_frame.mine.apply(model), new_frame.mine.impute("x", method="mode"))


def test_a_mode_model_raises_if_the_index_of_its_bin_is_unknown():
    frame = pl.DataFrame({"x": [0, 1, 1, 5, 9, None], "g": [0, 0, 0, 1, 1, 1]})
    model = frame.mine.discretize("x", bins=2, by="g").mine.fit(pm.Impute("x", method="mode"))
    with pytest.raises(TypeError, match="same dtype"):
        frame.lazy().mine.discretize("x", bins=2, by="g").collect().mine.apply(model)


def test_means_have_the_same_bits_in_any_chunking_and_after_fit():
    values = pl.Series(np.random.default_rng(0).normal(size=300_000)).scatter(7, None)
    frame = values.to_frame("x")
    expected = frame.mine.impute("x")
    chunked = pl.concat(frame.iter_slices(7001), rechunk=False)
    assert chunked.lazy().mine.impute("x").collect().equals(expected)
    assert frame.mine.apply(chunked.mine.fit(pm.Impute("x"))).equals(expected)
