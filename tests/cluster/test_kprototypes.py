import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.reference import mixtures as reference

ALL = pl.all()


def generate_table(row_count, seed, missing_fraction=0.15):
    """Return three planted clusters in two numbers and two categories, and their labels."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 3, row_count)

    def draw_categories():
        codes = np.where(rng.random(row_count) < 0.9, truth, rng.integers(0, 5, row_count))
        return np.array(list("abcde"))[codes]

    frame = pl.DataFrame(
        {
            "first": draw_categories(),
            "x": rng.normal(size=row_count) + 6 * truth,
            "second": draw_categories(),
            "y": rng.normal(size=row_count) + 6 * (truth == 1),
        }
    )
    masked_columns = (
        pl.when(pl.Series(rng.random(row_count) >= missing_fraction)).then(name).alias(name)
        for name in ("first", "x", "second")
    )
    return frame.with_columns(masked_columns), truth


@given(
    row_count=st.integers(30, 120),
    k=st.integers(1, 4),
    gamma=st.sampled_from([0.5, 20.0]),
    seed=st.integers(0, 99),
)
def test_result_is_a_fixed_point_of_the_definition(row_count, k, gamma, seed):
    frame, _ = generate_table(row_count, seed)
    result = frame.mine.kprototypes(ALL, k=k, scale=None, gamma=gamma, seed=seed, distance="loss")
    prototypes = [
        reference.compute_prototype(frame.filter(result["cluster"] == label).rows())
        for label in range(k)
    ]
    if any(None in prototype for prototype in prototypes):
        return
    losses = np.array(
        [
            [reference.compute_dissimilarity(row, prototype, gamma) for prototype in prototypes]
            for row in frame.rows()
        ]
    )
    np.testing.assert_allclose(result["loss"], losses.min(axis=1), atol=1e-9)
    np.testing.assert_allclose(result["loss"], losses[range(row_count), result["cluster"]])


@pytest.mark.parametrize("row_count", [300, 12_000])
def test_planted_clusters_are_recovered(row_count):
    frame, truth = generate_table(row_count, 0)
    model = frame.mine.fit(pm.KPrototypes(ALL, k=3, distance="loss"))
    result = frame.mine.kprototypes(ALL, k=3, distance="loss")
    assert (result["cluster"] == truth).mean() > 0.97
    assert model.summary()["first"].to_list() == ["a", "b", "c"]
    assert_frame_equal(frame.mine.apply(model), result)


def test_kmodes_counts_mismatches_and_flags_unmatched_rows():
    frame = pl.DataFrame({"a": [*"xxxyyy"], "b": [*"ppqrrr"], "c": [True] * 3 + [False] * 3})
    model = frame.mine.fit(pm.KPrototypes(ALL, k=2, distance="loss"))
    assert frame.mine.apply(model)["loss"].to_list() == [0, 0, 1, 0, 0, 0]
    new_rows = pl.DataFrame(
        {"a": ["new", "new", None], "b": ["r", "new", None], "c": [None] * 3},
        schema_overrides={"c": pl.Boolean},
    )
    assert new_rows.mine.apply(model)["cluster", "loss"].rows() == [
        (0, 1.5),
        (-1, None),
        (None, None),
    ]


def test_default_scale_ignores_units_and_weights_select_columns():
    frame, _ = generate_table(200, 1)
    expected = frame.mine.kprototypes(ALL, k=4)["cluster"]
    assert (
        frame.with_columns(pl.col("x") * 1024)
        .mine.kprototypes(ALL, k=4)["cluster"]
        .equals(expected)
    )
    weighted = frame.mine.kprototypes(ALL, k=4, column_weights={"first": 0, "x": 0}, distance="d")
    selected = frame.mine.kprototypes(["second", "y"], k=4, distance="d")
    np.testing.assert_allclose(weighted["d"], selected["d"])


def test_too_few_distinct_rows_and_empty_columns():
    frame = pl.DataFrame({"a": [*"xxyy"], "x": pl.Series([None] * 4, dtype=pl.Float64)})
    with pytest.warns(UserWarning, match="found 2 of the k=3"):
        assert frame.mine.kprototypes(ALL, k=3)["cluster"].to_list() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("x", {"gamma": 2}, "`gamma` would be ignored"),
        ("first", {"scale": "minmax"}, "`scale` would be ignored"),
        (ALL, {"scale": "l2"}, "`scale` must be one of"),
    ],
)
def test_invalid_options_are_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        generate_table(10, 0)[0].mine.kprototypes(columns, k=2, **options)
