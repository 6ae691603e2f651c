"""Selectors skip the columns that a chain reserves as target, weight, labels or key."""

import polars as pl
import polars.selectors as cs
import pytest

import polars_mine as pm

ROWS = pl.DataFrame(
    {"a": [1.0, 2, 3, 4], "b": [4.0, 1, 9, 2], "w": [1, 2, 1, 2], "g": [0, 0, 1, 1]}
)


def list_columns(*steps):
    return [step.column_names for step in ROWS.mine.fit(*steps).steps]


def test_selectors_skip_the_reserved_columns_of_earlier_and_later_steps():
    steps = (
        pm.Impute(cs.all(), by="g"),
        pm.Normalize(cs.all()),
        pm.KMeans(cs.all(), k=2, weight="w"),
    )
    assert list_columns(*steps) == [("a", "b")] * 3


@pytest.mark.parametrize("columns", [["w", "a"], pl.col("w", "a"), cs.by_name("w", "a")])
def test_a_reserved_column_may_be_named_explicitly(columns):
    assert list_columns(pm.Impute(columns), pm.KMeans("a", k=2, weight="w"))[0] == ("w", "a")


def test_a_missing_target_is_not_imputed():
    rows = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": ["a", "a", "b", None, None, None]})
    model = rows.mine.fit(pm.Impute(cs.string(), method="mode"), pm.DecisionTree("x", target="y"))
    assert rows.drop("y").mine.apply(model)["prediction"].to_list() == [*"aabbbb"]


def test_a_last_step_with_only_reserved_columns_is_an_error():
    with pytest.raises(ValueError, match="only columns that other arguments use"):
        list_columns(pm.Impute("a", by=["g", "w"]), pm.Normalize(cs.integer()))


def test_a_positional_selector_refers_to_the_whole_frame():
    assert list_columns(pm.Impute("w"), pm.Normalize(cs.by_index(1))) == [("w",), ("b",)]
    assert list_columns(pm.Impute("w"), pm.Normalize(cs.by_index(3))) == [("w",), ("g",)]
