import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.core.bins import INDEXED_BINS, strip_bin_index
from polars_mine.preprocessing.quantile_selection import MIN_ROWS_FOR_SELECTION, select_quantiles
from tests.contract.cases import make_table
from tests.reference import preprocessing as naive

UNSUPERVISED_METHODS = ["quantile", "width", "kmeans"]
TIED_VALUES = st.lists(
    st.sampled_from([0, 0, 0, 0, 1, 2, 3, 5, 5, 5, 8, 9, 30]), min_size=1, max_size=40
)


def compute_bin_indices(values, **options):
    return pl.Series(values).mine.discretize(labels=False, **options).to_list()


def compute_labels(values, **options):
    return pl.DataFrame({"x": values}).mine.discretize("x", **options)["x"]


def fit_edges(frame, name="x", **options):
    return frame.mine.fit(pm.Discretize(name, **options)).summary()["left"][1:].to_list()


def test_ties_share_a_bin_and_no_bin_is_empty():
    assert compute_bin_indices([1] * 7 + [2, 2, 5], bins=3) == [0] * 7 + [1, 1, 2]
    assert (
        compute_bin_indices([1, 2, 3, 4, 5, 6] + [9] * 94, bins=3) == [0, 0, 0, 1, 1, 1] + [2] * 94
    )


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
def test_missing_constant_and_empty(method):
    values = [10.0, math.nan, 20, math.nan, 30, None, 40]
    assert compute_bin_indices(values, bins=2, method=method) == [0, None, 0, None, 1, None, 1]
    assert compute_labels([0.1, 0.1, None], method=method).to_list() == ["[-inf, inf)"] * 2 + [None]
    assert compute_labels([math.nan, None], method=method).to_list() == [None, None]


@given(TIED_VALUES | st.lists(st.integers(0, 99), min_size=1, max_size=200), st.integers(1, 9))
def test_quantiles_equal_the_definition(values, bins):
    result = compute_bin_indices(values, bins=bins)
    assert result == naive.assign_quantile_bins(values, bins)
    assert set(result) == set(range(min(bins, len(set(values)))))


def test_quantiles_of_distinct_values_differ_by_a_row_at_most():
    sizes = np.bincount(compute_bin_indices(np.random.default_rng(0).normal(size=1003), bins=7))
    assert (len(sizes), np.ptp(sizes)) == (7, 1)


@given(st.lists(st.integers(-30, 30), min_size=2, max_size=20, unique=True), st.integers(1, 12))
def test_widths_are_those_of_exact_arithmetic(tenths, bins):
    low, span = min(tenths), np.ptp(tenths)
    expected = [min((value - low) * bins // span, bins - 1) for value in tenths]
    assert (
        compute_bin_indices([value / 10 for value in tenths], method="width", bins=bins) == expected
    )


@given(
    st.lists(
        st.builds(sum, st.tuples(st.integers(0, 20), st.sampled_from([0, 0, 0, 1e6, -1e13]))),
        min_size=1,
        max_size=12,
    ).map(lambda values: [float(value) for value in values]),
    st.integers(1, 6),
)
def test_kmeans_is_optimal_even_with_far_outliers(values, bins):
    error = naive.compute_squared_error(
        values, compute_bin_indices(values, method="kmeans", bins=bins)
    )
    assert error == pytest.approx(naive.compute_min_squared_error(values, bins), rel=1e-12)


@pytest.mark.parametrize(
    "generate_values",
    [
        lambda rng, row_count: rng.uniform(size=row_count),
        lambda rng, row_count: rng.standard_cauchy(row_count),
        lambda rng, row_count: rng.normal(size=row_count) + 6 * rng.integers(0, 9, row_count),
        lambda rng, row_count: np.where(
            rng.random(row_count) < 0.1, 0, -rng.lognormal(0, 2, row_count)
        ),
        lambda rng, row_count: np.arange(row_count),
    ],
)
def test_kmeans_is_optimal_with_pruned_candidates(generate_values):
    values = generate_values(np.random.default_rng(0), 5000).astype(float)
    for bins in (1, 2, 7):
        result = np.array(compute_bin_indices(values, method="kmeans", bins=bins))
        error = sum(
            values[result == bin_index].var() * (result == bin_index).sum()
            for bin_index in range(bins)
        )
        assert error == pytest.approx(
            naive.compute_min_squared_error_float64(values, bins), rel=1e-9
        )


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 2)), min_size=1), st.integers(1, 6))
def test_entropy_equals_the_definition(rows, bins):
    frame = pl.DataFrame(rows, ["x", "y"], orient="row")
    expected = naive.compute_entropy_edges(frame["x"], frame["y"], bins)
    assert fit_edges(frame, method="entropy", target="y", bins=bins) == expected


@pytest.mark.parametrize(("class_count", "decimals"), [(2, 9), (3, 1), (4, 2), (11, 9)])
def test_long_columns_equal_the_definition(class_count, decimals):
    rng = np.random.default_rng(class_count)
    y = rng.integers(0, class_count, 1500)
    frame = pl.DataFrame({"x": (y + rng.normal(size=len(y))).round(decimals), "y": y})
    expected = naive.compute_entropy_edges(frame["x"], frame["y"], mdl=True)
    assert fit_edges(frame, method="mdl", target="y") == pytest.approx(expected)
    expected = naive.compute_entropy_edges(frame["x"], frame["y"], 8)
    assert fit_edges(frame, method="entropy", target="y", bins=8) == pytest.approx(expected)


def test_mdl_on_iris(data):
    iris = pl.read_parquet(data / "tables/iris.parquet")
    *names, target = iris.columns
    cuts = [fit_edges(iris, name, method="mdl", target=target) for name in names]
    assert cuts == [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]]


def test_rows_with_null_target_are_binned_but_not_fitted():
    frame = pl.DataFrame({"x": [1, 2, 3, 100, None], "y": ["a", "a", None, "b", "b"]})
    result = frame.mine.discretize("x", method="entropy", target="y")["x"]
    assert result.to_list() == ["[-inf, 51)"] * 3 + ["[51, inf)", None]
    unlabeled = frame.with_columns(y=pl.lit(None, pl.String))
    assert unlabeled.mine.discretize("x", method="mdl", target="y")["x"].count() == 0


@pytest.mark.parametrize("method", [*UNSUPERVISED_METHODS, "mdl"])
def test_bins_are_shift_and_scale_invariant(method):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 10**5, 6000) / 8
    frame = pl.DataFrame({"x": x, "far": x + 1.7e9, "tiny": x * 2.0**-60, "y": x % 5000 > 2000})
    target = "y" if method == "mdl" else None
    result = frame.mine.discretize(cs.float(), method=method, target=target, labels=False)
    assert result["x"].to_list() == result["far"].to_list() == result["tiny"].to_list()


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=12)
    | TIED_VALUES.map(lambda steps: [1 + step * 2.0**-52 for step in steps])
)
def test_every_value_lies_in_its_label(method, values):
    result = compute_labels(values, method=method)
    for value, label in zip(values, result):
        left, right = map(float, label[1:-1].split(", "))
        assert left <= value < right
    assert result.gather(np.argsort(values)).to_physical().is_sorted()


def test_labels_are_short():
    thirds = compute_labels([0, 10], method="width", bins=3).dtype.categories
    assert thirds.to_list() == ["[-inf, 3.333)", "[3.333, 6.667)", "[6.667, inf)"]
    assert compute_labels([1e-20, 2e-20], bins=2)[0] == "[-inf, 1.5e-20)"
    assert compute_labels([1.7e9, 1.7e9 + 1], bins=2)[0] == "[-inf, 1700000000.5)"
    assert compute_labels([-0.1, 0.2], method="width", bins=3)[0] == "[-inf, 0)"
    assert compute_labels(pl.Series([5.5, 5.6], dtype=pl.Float32), bins=2)[0] == "[-inf, 5.55)"


@pytest.mark.parametrize(
    ("values", "edge"),
    [
        ([date(2024, 1, 1), date(2024, 1, 4)], "2024-01-03"),
        ([datetime(2024, 1, 1, 7, 3, 1), datetime(2024, 3, 1)], "2024-01-31"),
        ([datetime(2024, 1, 1, 9), datetime(2024, 1, 1, 10, 0, 1)], "2024-01-01 09:30"),
        ([datetime(2024, 1, 1, 9), datetime(2024, 1, 1, 9, 0, 0, 2)], "2024-01-01 09:00:00.000001"),
        ([timedelta(0), timedelta(hours=3)], "1h 30m"),
    ],
)
@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
def test_times_get_time_labels(values, edge, method):
    assert compute_labels(values, bins=2, method=method).to_list() == [
        f"[-inf, {edge})",
        f"[{edge}, inf)",
    ]


def test_ambiguous_dst_hour_gets_distinct_labels():
    times = [datetime(2024, 10, 27, hour, tzinfo=UTC) for hour in range(3)]
    result = compute_labels(pl.Series(times).dt.convert_time_zone("Europe/Paris"), bins=3)
    assert result[1] == "[2024-10-27 02:30+02:00, 2024-10-27 02:30+01:00)"


def test_a_model_takes_times_in_another_unit():
    frame = pl.DataFrame({"x": [datetime(2024, 1, day) for day in (1, 2, 3)]})
    model = frame.mine.fit(pm.Discretize("x", bins=[date(2024, 1, 2)], labels=False))
    for unit in ("ms", "ns"):
        assert frame.cast(pl.Datetime(unit)).mine.apply(model)["x"].to_list() == [0, 1, 1]


def test_given_edges():
    result = compute_labels([-9.0, 1.5, 3, None], bins=[-math.inf, 1.5, 3])
    assert result.to_list() == ["[-inf, 1.5)", "[1.5, 3)", "[3, inf)", None]
    assert compute_bin_indices(pl.Series([0.6, 0.7], dtype=pl.Float32), bins=[0.7]) == [0, 1]
    assert compute_bin_indices([1, 2, 3], bins=np.array([2, 3])) == [0, 1, 2]


def test_the_result_is_an_enum_wherever_the_labels_are_known():
    frame, names = make_table(), ["low", "high"]
    lazy = frame.lazy().mine
    assert frame.mine.discretize("z").schema["z"] == pl.Enum
    assert lazy.discretize("z").collect_schema()["z"] == INDEXED_BINS
    assert lazy.discretize("z", bins=[0]).collect_schema()["z"] == pl.Enum
    assert lazy.discretize("z", labels=names).collect_schema()["z"] == pl.Enum(names)
    assert lazy.apply(lazy.fit(pm.Discretize("z"))).collect_schema()["z"] == pl.Enum


@pytest.mark.parametrize("bins", [4, 12])
def test_lazy_labels_sort_in_bin_order(bins):
    frame = pl.DataFrame({"x": range(-20, 200)}).sample(fraction=1, shuffle=True, seed=0)
    eager = frame.mine.discretize("x", bins=bins)["x"].sort().cast(pl.String)
    for result in (
        frame.lazy().mine.discretize("x", bins=bins).sort("x").collect()["x"],
        frame["x"].mine.discretize(bins=bins).sort(),
    ):
        assert strip_bin_index(result).to_list() == eager.to_list()
        assert result.max() == f"{bins - 1}: {eager[-1]}"


def test_lazy_labels_of_a_group_do_not_depend_on_other_groups():
    frame = pl.DataFrame({"x": [*range(12), 1, 3], "g": [0] * 12 + [1] * 2})
    result = frame.select(pl.col("x").mine.discretize(bins=12).over("g"))["x"]
    assert result.gather([0, 12, 13]).to_list() == [
        "00: [-inf, 0.5)",
        "0: [-inf, 2)",
        "1: [2, inf)",
    ]


@pytest.mark.parametrize("by", [None, "g"])
def test_the_outer_bins_keep_the_outer_names_when_bins_are_fewer(by):
    frame, names = pl.DataFrame({"x": [1, 1, 1, 1, 50, 50, None], "g": 0}), ["low", "mid", "high"]
    model = frame.mine.fit(pm.Discretize("x", labels=names, by=by))
    assert model.summary()["label"].to_list() == ["low", "high"]
    for result in (
        frame.mine.apply(model),
        frame.lazy().mine.discretize("x", labels=names, by=by).collect(),
        frame.select(pl.col("x").mine.discretize(labels=names).over("g")),
    ):
        assert result["x"].to_list() == ["low"] * 4 + ["high"] * 2 + [None]


def test_labels_sort_in_order_within_each_group():
    result = make_table().mine.discretize("z", by="shop", suffix="_bin").sort("z")
    assert all(
        partition["z_bin"].to_physical().is_sorted() for partition in result.partition_by("shop")
    )


def test_out_of_range_values_get_outer_bins_and_empty_groups_null():
    frame = pl.DataFrame({"g": ["a", "a", "b", "c", "c", "d"], "x": [1, 3, None, 10, 30, None]})
    model = frame.mine.fit(pm.Discretize("x", bins=2, by="g", labels=False))
    new_frame = pl.DataFrame(
        {"g": ["a", "a", "b", "c", "d", "e"], "x": [-1e300, 2, 1, 1e300, 1, 1]}
    )
    assert new_frame.mine.apply(model)["x"].to_list() == [0, 1, None, 1, None, None]
    assert model.summary().row(1) == ("a", "x", 1, "[2, inf)", 2, math.inf)


@pytest.mark.parametrize("options", [{}, {"method": "mdl", "target": "label"}, {"bins": [0, 4]}])
def test_expressions_equal_the_verb(options):
    frame, expr = make_table(), pl.col("x", "y").mine.discretize(**options)
    for by in (None, "shop"):
        expected = frame.lazy().mine.discretize(["x", "y"], by=by, **options).collect()
        assert_frame_equal(frame.with_columns(expr.over(by) if by else expr), expected)


@pytest.mark.parametrize("options", [{}, {"method": "width"}])
def test_infinity_is_an_error(options):
    with pytest.raises(ValueError, match='"x" holds infinity'):
        compute_labels([1.0, math.inf, 2.0], **options)


def test_a_huge_number_of_bins():
    assert compute_bin_indices([3, 1, 2], bins=10**15) == compute_bin_indices(
        [3, 1, 2], bins=10**15, method="kmeans"
    )
    with pytest.raises(pm.LimitError, match="bins"):
        compute_bin_indices([3, 1, 2], bins=10**15, method="width")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bins": 0}, ValueError, "`bins`"),
        ({"bins": 2.5}, TypeError, "`bins`"),
        ({"bins": []}, ValueError, "`bins`"),
        ({"bins": [2, 1]}, ValueError, "ascend"),
        ({"bins": [math.nan]}, ValueError, "ascend"),
        ({"bins": ["1"]}, TypeError, "all numbers"),
        ({"bins": [date(2024, 1, 1)]}, TypeError, "must contain numbers"),
        ({"bins": [1], "method": "width"}, ValueError, "`method` would be ignored"),
        ({"bins": [0.25, 0.5], "method": "quantile"}, ValueError, "see `quantiles`"),
        ({"bins": [0, 1, 2], "labels": ["a", "b"]}, ValueError, "name 4 bins"),
        ({"labels": "ab"}, TypeError, "`labels`"),
        ({"method": "mdl"}, ValueError, "requires `target`"),
        ({"target": "label", "method": "width"}, ValueError, "`target` would be ignored"),
        ({"columns": "colour"}, TypeError, '"colour" is String'),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        make_table().lazy().mine.discretize(**{"columns": "x"} | options)


@pytest.mark.compiled
@pytest.mark.parametrize("bins", [1, 2, 5, 16])
def test_quantiles_by_selection_equal_those_by_sorting(bins):
    rng, row_count = np.random.default_rng(bins), MIN_ROWS_FOR_SELECTION + 7
    x = rng.normal(size=row_count)
    columns = {
        "distinct": x,
        "tied": np.round(30 * x),
        "missing": np.where(rng.random(row_count) < 0.3, np.nan, x),
        "heavy": np.where(rng.random(row_count) < 0.3, 0, x),
        "misleading sample": x + (np.arange(row_count) % 8 == 0),
    }
    frame, names = pl.DataFrame(columns), list(columns)
    assert all(select_quantiles(columns[name], min(bins, 5)) is not None for name in names[:3])
    two_groups = pl.concat([frame.with_columns(g=0), frame.head(1).with_columns(g=1)])
    by_sorting = two_groups.mine.fit(pm.Discretize(names, bins=bins, by="g")).summary().filter(g=0)
    by_selection = frame.mine.fit(pm.Discretize(names, bins=bins)).summary()
    assert by_selection.equals(by_sorting.drop("g"))
    with pytest.raises(ValueError, match='"distinct" holds infinity'):
        frame["distinct"].scatter(3, math.inf).to_frame().mine.discretize("distinct", bins=bins)
