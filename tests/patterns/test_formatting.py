import csv
import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine  # noqa: F401


def format_itemsets(itemsets, dtype=None, **options):
    frame = pl.DataFrame({"itemset": pl.Series(itemsets, dtype=dtype)})
    return frame.mine.format_rules(**options)["itemset"].to_list()


@given(st.lists(st.text('ab,"', min_size=1), min_size=1))
def test_items_can_be_parsed_from_the_text(items):
    [text] = format_itemsets([items])
    assert next(csv.reader(io.StringIO(text), skipinitialspace=True)) == items


def test_sequences_enums_and_nulls():
    dtype = pl.List(pl.List(pl.Enum(["b", "a"])))
    assert format_itemsets([[["a", "b"], ["a"]], [], None], dtype) == ["a, b then a", "", None]


@pytest.mark.parametrize(
    "item", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "{=1}", "007", "1E5", "3-4", "1" * 16]
)
def test_text_stays_text_in_a_spreadsheet(item):
    assert format_itemsets([[item]]) == [f"'{item}"]
    assert format_itemsets([[1]], item_names={1: item}) == [f"'{item}"]


def test_other_columns_are_escaped_but_not_renamed():
    frame = pl.DataFrame(
        {"store": ["=A1", "1"], "item": [1, 2], "values": [[1], [2]], "change": -1}
    )
    assert frame.mine.format_rules(item_names={1: "tea"}).rows() == [
        ("'=A1", "tea", "1", -1),
        ("1", "2", "2", -1),
    ]


def test_an_item_gets_its_most_frequent_name():
    names = pl.DataFrame({"id": [1, 1, 1, 2], "name": ["damaged", "tea", "tea", None]})
    assert format_itemsets([[1, 2, 2**62]], item_names=names) == [f"tea, 2, {2**62}"]


def test_arguments_are_checked_at_the_call():
    frame = pl.LazyFrame({"itemset": [[1]], "recommendations": [[{"item": 1}]]})
    with pytest.raises(TypeError, match=r"recommendations.*unnest"):
        frame.mine.format_rules()
    with pytest.raises(ValueError, match="needs two columns"):
        frame.mine.format_rules(item_names=pl.DataFrame({"id": [1]}))
    with pytest.raises(ValueError, match="needs one of the columns"):
        frame.drop("itemset").mine.format_rules()
