from datetime import date
from itertools import pairwise

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.decomposition import PCA

import polars_mine as pm
from polars_mine.core import memory
from polars_mine.statistics.moments import compute_moments, merge_moments

SCORES = cs.starts_with("pc")
COLUMNS = cs.starts_with("column")


def generate_frame(row_count, width, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(row_count, width)) @ generator.normal(size=(width, width)) + 3
    return pl.DataFrame(x, orient="row")


def mark_compiled(*values):
    return pytest.param(*values, marks=pytest.mark.compiled)


def fit_pca(frame, **options):
    return frame.mine.fit(pm.PCA(COLUMNS, **options))


def assert_matches_scikit_learn(frame, count):
    reference = PCA(count, svd_solver="full").fit(frame.to_numpy())
    model = frame.mine.fit(pm.PCA(cs.all(), n_components=count))
    summary = model.summary()
    np.testing.assert_allclose(
        summary["explained_variance"], reference.explained_variance_, rtol=1e-7
    )
    np.testing.assert_allclose(
        summary["explained_ratio"], reference.explained_variance_ratio_, rtol=1e-7
    )
    np.testing.assert_allclose(summary[frame.columns].to_numpy(), reference.components_, atol=1e-7)
    for result in (frame.mine.apply(model), frame.mine.pca(cs.all(), n_components=count)):
        expected = reference.transform(frame.to_numpy())
        np.testing.assert_allclose(result.select(SCORES).to_numpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("row_count", "width", "count"),
    [
        (50, 4, 4),
        (12, 300, 11),
        (9, 1, 1),
        mark_compiled(120_000, 5, 3),
        mark_compiled(900, 150, 5),
    ],
)
def test_matches_scikit_learn(row_count, width, count):
    assert_matches_scikit_learn(generate_frame(row_count, width), count)


def test_matches_scikit_learn_on_columns_of_very_different_scales(data):
    assert_matches_scikit_learn(pl.read_parquet(data / "tables/wine.parquet").drop("class"), 13)


@pytest.mark.parametrize(("row_count", "width"), [(60, 4), (4, 9)])
@pytest.mark.parametrize("shift", [0, 1e6])
def test_center_false_equals_the_singular_value_decomposition(row_count, width, shift):
    frame = generate_frame(row_count, width) + shift
    _, singular_values, axes = np.linalg.svd(frame.to_numpy(), full_matrices=False)
    summary = fit_pca(frame, center=False).summary()
    np.testing.assert_allclose(summary["singular_value"], singular_values, rtol=1e-7)
    np.testing.assert_allclose(np.abs(summary.select(COLUMNS)), np.abs(axes), atol=1e-7)


@pytest.mark.compiled
def test_components_are_invariant_to_shift_and_scale():
    frame = (generate_frame(30_000, 3) * 16).select(pl.all().round())
    expected = fit_pca(frame).summary()
    assert_frame_equal(fit_pca(frame + 1.7e9).summary(), expected, check_exact=True)
    scaled_summary = fit_pca(frame * 2.0**-60).summary()
    assert_frame_equal(scaled_summary.select(COLUMNS), expected.select(COLUMNS), rel_tol=1e-12)


def test_tied_loadings_get_the_same_sign_whatever_the_rounding():
    for seed in range(10):
        assert (
            fit_pca(generate_frame(20, 2, seed), scale="zscore").summary()["column_0"] > 0
        ).all()


def test_zscores_give_the_eigenvalues_of_the_correlations():
    frame = generate_frame(100, 4)
    expected = np.linalg.eigvalsh(np.corrcoef(frame.to_numpy().T))[::-1]
    np.testing.assert_allclose(
        fit_pca(frame, scale="zscore").summary()["explained_variance"], expected
    )


@given(cuts=st.lists(st.integers(0, 40), max_size=5))
def test_merged_moments_of_partitions_equal_those_of_the_whole(cuts):
    x = generate_frame(40, 3).to_numpy()
    edges = pairwise([0, *sorted(cuts), 40])
    merged = merge_moments([compute_moments([x[a:b]], np.array([0, b - a])) for a, b in edges])
    np.testing.assert_allclose(merged.origin + merged.mean_offset, [x.mean(axis=0)])
    np.testing.assert_allclose(merged.scatter, [39 * np.cov(x.T)])


@pytest.mark.parametrize("width", [3, 12])
def test_groups_of_any_size_equal_a_loop(width):
    sizes = [1, 5, 5, 7, 5, 9]
    frame = generate_frame(sum(sizes), width).with_columns(g=np.repeat(range(6), sizes))
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    grouped_result = frame.mine.pca(COLUMNS, n_components=2, by="g")
    for group in range(6):
        single_result = frame.filter(g=group).mine.pca(COLUMNS, n_components=2)
        assert_frame_equal(grouped_result.filter(g=group), single_result)
    assert grouped_result.filter(g=0).select(SCORES).row(0) == (0.0, None)


def test_variance_keeps_the_fewest_components_that_reach_it():
    frame = generate_frame(100, 5)
    cumulative_ratio = fit_pca(frame).summary()["cumulative_ratio"][2]
    assert frame.mine.pca(COLUMNS, variance=cumulative_ratio).select(SCORES).width == 3
    model = fit_pca(frame, variance=cumulative_ratio + 1e-9)
    assert frame.lazy().mine.apply(model).select(SCORES).collect().width == 4
    with pytest.raises(ValueError, match=r"fit.*apply"):
        frame.lazy().mine.pca(COLUMNS, variance=0.9)


@pytest.mark.parametrize("scale", [None, "zscore", "log"])
@pytest.mark.parametrize("by", [None, "g"])
def test_invert_rebuilds_the_columns_from_all_the_scores(scale, by):
    frame = generate_frame(30, 3).with_columns(g=pl.int_range(30) % 14)
    model = fit_pca(frame, scale=scale, by=by)
    reconstructed = model.invert(frame.mine.apply(model).drop(COLUMNS))
    assert_frame_equal(reconstructed, frame, check_column_order=False)


def test_invert_of_fewer_components_matches_scikit_learn():
    frame = generate_frame(30, 4)
    model, reference = (
        fit_pca(frame, n_components=2),
        PCA(2, svd_solver="full").fit(frame.to_numpy()),
    )
    expected = reference.inverse_transform(reference.transform(frame.to_numpy()))
    np.testing.assert_allclose(model.invert(frame.mine.apply(model)).to_numpy(), expected)


def test_arrays_and_dates_round_trip_and_missing_rows_get_null():
    frame = pl.DataFrame(
        {
            "v": pl.Series(
                [[1.0, 2], [3, 1], [0, 7], [4, 4], [5, 5]], dtype=pl.Array(pl.Float64, 2)
            ),
            "day": [date(2024, 1, day) for day in (1, 9, 4, 20)] + [None],
        }
    )
    model = frame.mine.fit(pm.PCA(["v", "day"]))
    assert model.summary().columns[-3:] == ["v[0]", "v[1]", "day"]
    scores = frame.mine.apply(model)
    assert scores["pc1"].is_null().to_list() == [False] * 4 + [True]
    assert_frame_equal(model.invert(scores).head(4), frame.head(4))
    assert model.invert(scores)["day"][4] is None


def test_constant_columns_explain_nothing():
    summary = fit_pca(pl.DataFrame({"column": [0.1] * 3}), variance=0.5).summary()
    assert summary.rows() == [("pc1", 0.0, None, None, 0.0, 1.0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 4}, "at most 3"),
        ({"n_components": 1, "variance": 0.5}, "not both"),
        ({"variance": 2}, "n_components="),
        ({"scale": "z"}, "zscore"),
    ],
)
def test_invalid_options_raise_before_collect(options, message):
    with pytest.raises(ValueError, match=message):
        generate_frame(5, 3).lazy().mine.pca(COLUMNS, **options)


@pytest.mark.parametrize("row_count", [2, 9])
@pytest.mark.parametrize(("factor", "message"), [(np.inf, "infinity"), (-np.inf, "infinity")])
def test_infinity_is_rejected(row_count, factor, message):
    with pytest.raises(ValueError, match=message):
        fit_pca(generate_frame(row_count, 3) * factor)


def test_infinity_is_named_in_new_rows_and_nan_gets_null():
    frame = generate_frame(9, 2)
    model = fit_pca(frame)
    assert frame.with_columns(column_1=np.nan).mine.apply(model)["pc1"].null_count() == 9
    with pytest.raises(ValueError, match='"column_1" holds infinity'):
        frame.with_columns(column_1=np.inf).mine.apply(model)


def test_loadings_that_exceed_memory_are_rejected(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**7)
    with pytest.raises(pm.LimitError, match="fewer"):
        fit_pca(generate_frame(2000, 100).with_columns(g=pl.int_range(2000).clip(0, 1000)), by="g")


@pytest.mark.filterwarnings("error")
def test_a_span_beyond_float64_is_rejected():
    with pytest.raises(ValueError, match="spans more than the Float64 range"):
        fit_pca(pl.DataFrame({"column": [-1.7e308, 0.0, 1.7e308]}))
