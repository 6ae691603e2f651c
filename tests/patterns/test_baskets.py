from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_mine.core.bins import INDEXED_BINS
from tests.patterns.datasets import (
    baskets_strategy,
    build_basket_frame,
    item_list_strategy,
    item_strategy,
)

key_strategy = st.sampled_from([1, 2, None])


@given(
    st.lists(
        st.tuples(
            key_strategy, key_strategy, st.sampled_from(["b", "a", "a much longer name", None])
        )
    )
)
def test_baskets_equal_the_definition(rows):
    schema = {"shop": pl.Int8, "order": pl.Int64, "item": pl.String}
    actual = pl.DataFrame(rows, schema, orient="row").mine.baskets("item", per="order", by="shop")
    expected = {
        (shop, order): sorted({i for s, o, i in rows if (s, o) == (shop, order)} - {None})
        for shop, order, _ in rows
        if order is not None
    }
    assert {(shop, order): items for shop, order, items in actual.rows()} == expected


@pytest.mark.compiled
def test_rows_with_a_null_key_form_no_basket(data):
    order_lines = pl.read_parquet(data / "orders/online_retail.parquet")
    baskets = order_lines.mine.baskets("Description", per="CustomerID")
    assert baskets.height == order_lines["CustomerID"].drop_nulls().n_unique()


def test_itemize_names_values_and_skips_missing_values():
    table = pl.DataFrame(
        {
            "size": pl.Series(["S", None, "L"], dtype=pl.Enum(["S", "L"])),
            "paid": [True, None, False],
            "note": ["x", " ", None],
            "rooms": [3, None, 10],
            "day": [date(2020, 1, 2), None, None],
        }
    )
    items = table.drop("rooms", "day").mine.itemize()["items"]
    assert items.to_list() == [["note=x", "paid", "size=S"], [], ["size=L"]]
    named = table.mine.itemize(["rooms", "day"])["items"]
    assert named.to_list() == [["day=2020-01-02", "rooms=3"], [], ["rooms=10"]]


def test_itemize_skips_no_column_by_default():
    table = pl.DataFrame({"order": ["o1", "o2"], "tea": [1, 1], "milk": [1, 0]})
    with pytest.raises(ValueError, match=r"\['tea', 'milk'\].*Boolean.*`columns`"):
        table.mine.itemize()
    flags = table.cast({"tea": pl.Boolean, "milk": pl.Boolean}).mine.itemize(["tea", "milk"])
    assert flags["items"].to_list() == [["milk", "tea"], ["tea"]]


def test_itemize_reads_named_categoricals_and_lazy_bins():
    table = pl.DataFrame({"shop": ["n", "s", "n"], "x": [1, 5, 9]})
    expected = table.mine.discretize("x", bins=2).mine.itemize()["items"]
    plan = table.lazy().cast({"shop": pl.Categorical("shop")}).mine.discretize("x", bins=2)
    assert plan.mine.itemize().collect()["items"].to_list() == expected.to_list()
    bins = pl.Series("x", ["03: [1, 2)"], dtype=INDEXED_BINS)
    assert bins.to_frame().mine.itemize()["items"].to_list() == [["x=[1, 2)"]]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": ["b=c", None], "a=b": [None, "c"]},
        {"a": ["b", None], "a=b": [False, True]},
        {"a=b": ["c=1", None], "a=b=c": [None, 1]},
    ],
)
def test_itemize_refuses_ambiguous_item_names_in_any_batch(columns):
    first, second = columns
    for table in (pl.DataFrame(columns), pl.DataFrame(columns).head(1)):
        with pytest.raises(ValueError, match=f'column "{first}".*column "{second}". Rename'):
            table.mine.itemize([second, first])


def test_itemize_accepts_unambiguous_equals_signs():
    table = pl.DataFrame({"a": ["b"], "a=b": ["c=d"], "a=c": [True]})
    assert table.mine.itemize()["items"].to_list() == [["a=b", "a=b=c=d", "a=c"]]


def test_itemize_padded_columns():
    wide = pl.DataFrame(
        {
            "Item 1": ["tea ", "jam"],
            "Item 2": ["milk", ""],
            "Item 3": [" tea", None],
            "Item 4": [None, None],
        }
    )
    assert wide.mine.itemize(prefix=False)["items"].to_list() == [["milk", "tea"], ["jam"]]
    numbers = pl.DataFrame({"a": [10, 3], "b": [9, None]})
    assert numbers.mine.itemize(["a", "b"], prefix=False)["items"].to_list() == [[9, 10], [3]]


def test_itemize_refuses_measurements():
    with pytest.raises(TypeError, match="discretize"):
        pl.LazyFrame({"x": [1.5]}).mine.itemize("x")
    with pytest.raises(ValueError, match="Boolean"):
        pl.LazyFrame({"x": [1]}).mine.itemize()


@given(baskets_strategy, item_list_strategy | item_strategy)
def test_contains_all_equals_the_definition(baskets, required_items):
    item_list = required_items if isinstance(required_items, list) else [required_items]
    expected = [None if basket is None else set(item_list) <= set(basket) for basket in baskets]
    frame = build_basket_frame(baskets).with_columns(wanted=pl.lit(item_list, pl.List(pl.Int64)))
    for items in (required_items, pl.col("wanted")):
        assert frame.select(pl.col("items").mine.contains_all(items))["items"].to_list() == expected


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["a", "b"])])
def test_contains_all_on_labels(dtype):
    baskets = pl.Series([["a", "b"], ["b"]], dtype=pl.List(dtype))
    assert baskets.mine.contains_all(["b", "a"]).to_list() == [True, False]
    assert baskets.mine.contains_all("unheard of").to_list() == [False, False]


@pytest.mark.parametrize(
    ("dtype", "items_dtype", "present", "absent"),
    [
        (pl.List(pl.UInt8), pl.Int64, 1, 300),
        (pl.List(pl.UInt64), pl.Int64, 2**60, 2**60 + 1),
        (pl.Array(pl.Int64, 1), pl.Int64, 1, 2),
        (pl.List(pl.Enum(["a"])), pl.String, "a", "z"),
        (pl.List(pl.Categorical("shop")), pl.Enum(["z", "a"]), "a", "z"),
    ],
)
def test_contains_all_compares_columns_of_two_dtypes(dtype, items_dtype, present, absent):
    frame = pl.DataFrame(
        {"basket": [[present], [present], None], "items": [[present], [absent], [present]]},
        {"basket": dtype, "items": pl.List(items_dtype)},
    )
    result = frame.select(pl.col("basket").mine.contains_all(pl.col("items")))
    assert result["basket"].to_list() == [True, False, None]


def test_contains_all_refuses_text_against_integers():
    with pytest.raises(TypeError, match="never be equal"):
        pl.Series([[1]]).mine.contains_all(pl.lit(["1"]))


def test_bare_integers_of_two_dtypes_all_fit():
    frame = pl.DataFrame({"a": pl.Series([2**63], dtype=pl.UInt64), "b": [-1]})
    assert frame.mine.itemize(["a", "b"], prefix=False)["items"].to_list() == [[-1, 2**63]]


@given(st.lists(st.tuples(st.integers(0, 6), st.none() | st.integers(-3, 3))), st.booleans())
def test_baskets_sorted_in_several_tasks_match_group_by(lines, is_sorted):
    frame = pl.DataFrame(lines, {"order": pl.Int64, "item": pl.Int64}, orient="row")
    frame = frame.sort("order") if is_sorted else frame
    expected = frame.group_by("order").agg(items=pl.col("item").drop_nulls().unique().sort())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polars_mine.patterns.items._CODES_PER_TASK", 3)
        assert frame.mine.baskets("item", per="order").equals(expected.sort("order"))
