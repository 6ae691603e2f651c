import duckdb
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.contract.cases import make_table

SALES = pl.DataFrame({"year": [2024, 2024, 2025], "city": ["Oslo", None, None], "sold": [1, 2, 4]})


@pytest.mark.parametrize("sql_operator", ["cube", "rollup"])
def test_equals_sql(sql_operator):
    names, rows = ["shop", "colour", "label"], duckdb.from_arrow(make_table().to_arrow())
    flags = ", ".join(f"grouping({name}) = 1 as {name}_is_total" for name in names)
    query = f"""
        select shop, colour, label, median(x) as x, count(distinct colour) as colours, {flags}
        from sales group by {sql_operator} (shop, colour, label)
        order by 6, 1 nulls last, 7, 2 nulls last, 8, 3 nulls last
    """
    colors = pl.col("colour").n_unique().cast(pl.Int64)
    actual = make_table().mine.cube(
        names, pl.col("x").median(), colours=colors, rollup=sql_operator != "cube"
    )
    assert_frame_equal(actual, rows.query("sales", query).pl())


def test_flags_distinguish_totals_from_null_keys():
    assert SALES.mine.cube(["year", "city"], rollup=True).rows() == [
        (2024, "Oslo", 1, False, False),
        (2024, None, 1, False, False),
        (2024, None, 2, False, True),
        (2025, None, 1, False, False),
        (2025, None, 1, False, True),
        (None, None, 3, True, True),
    ]


def test_selectors_exclude_dimensions():
    actual = SALES.mine.cube(["year", "city"], [cs.numeric().sum()], suffix="_all")
    assert actual.columns == ["year", "city", "sold", "year_all", "city_all"]
    assert actual.row(-1) == (None, None, 7, True, True)


@pytest.mark.parametrize("predicate", [pl.col("city").is_null(), pl.col("city") == "Oslo"])
def test_a_later_filter_on_a_dimension_changes_no_total(predicate):
    plan = SALES.lazy().mine.cube(["year", "city"], pl.col("sold").sum())
    assert_frame_equal(plan.filter(predicate).collect(), plan.collect().filter(predicate))


def test_names_that_look_like_patterns():
    renamed = SALES.rename({"year": "*", "city": "^a$"})
    assert renamed.mine.cube(["*", "^a$"]).rows() == SALES.mine.cube(["year", "city"]).rows()


def test_max_results_counts_the_rows_exactly():
    assert SALES.mine.cube(["year", "city"], max_results=8).height == 8
    with pytest.raises(pm.LimitError, match="more than 7 rows.*max_results"):
        SALES.mine.cube(["year", "city"], max_results=7)


def test_errors():
    with pytest.raises(pm.LimitError, match="40 dimensions.*rollup"):
        pl.LazyFrame({f"d{i}": [0] for i in range(40)}).mine.cube(cs.all())
    with pytest.raises(TypeError, match="`aggregates` must be an aggregate.*'sold'"):
        SALES.mine.cube("year", "sold")
    with pytest.raises(TypeError, match="`roll_up`"):
        SALES.mine.cube("year", roll_up=True)
    with pytest.raises(ValueError, match="already exists.*suffix="):
        SALES.mine.cube("year", year_is_total=pl.len())
    with pytest.raises(ValueError, match='"count".*already exists'):
        SALES.rename({"year": "count"}).mine.cube("count")
