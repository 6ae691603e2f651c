"""pandas and Arrow data give the results of the equal Polars data."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import polars_mine as pm
from polars_mine.core.interop import convert_frame


def test_a_single_column_becomes_a_series():
    assert pm.mine(pd.Series([1, 2, 3], name="x")).normalize().equals(pl.Series("x", [-1.0, 0, 1]))
    for column in (pa.array([1, 2, 3]), pa.chunked_array([[1], [2, 3]])):
        assert pm.mine(column).normalize().to_list() == [-1, 0, 1]


@pytest.mark.parametrize("view_type", [pa.ListViewArray, pa.LargeListViewArray])
def test_overlapping_list_views_are_read(view_type):
    mask = pa.array([False, False, True, False, False])
    views = view_type.from_arrays([0, 1, 0, 0, 0], [1, 2, 2, 3, 0], ["a", "b", "c"], mask=mask)
    table = pa.table({"items": views, "nested": pa.StructArray.from_arrays([views], ["v"])})[1:]
    assert convert_frame("rules", table).to_dicts() == table.to_pylist()
    assert convert_frame("rules", table[:0]).schema["items"] == pl.List(pl.String)
    assert pm.mine(table).itemsets("items", min_count=2).height == 3


def test_frame_arguments():
    rows = pd.DataFrame({"items": [["a"], ["b"]]}, index=[7, 3])
    assert convert_frame("rules", rows).to_dict(as_series=False) == {"items": [["a"], ["b"]]}
    for value in ([1], pl.Series([1]), pd.Series([1])):
        with pytest.raises(TypeError, match="`rules` must be a Polars DataFrame"):
            convert_frame("rules", value)
