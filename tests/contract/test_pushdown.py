"""A filter on `by` keys is pushed below a verb, and no other filter is."""

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

from tests.contract.test_verbs import assert_same, parametrize_cases

# Their results contain row indices of the whole frame, which a pushed filter would change.
ROW_INDEX_VERBS = {"distances", "neighbors"}
# The filter is pushed into its `rules`, and the baskets are streamed past the remaining rules.
STREAMING_VERBS = {"compare_rules", "score_rules"}
# It converts the keys to text, so a filter on its result does not apply to its input.
KEY_CHANGING_VERBS = {"format_rules"}


def create_counting_source(frame):
    """Return a lazy source, and a list that gains the row count of each read after its filter."""
    row_counts = []

    def read_batches(columns, predicate, row_limit, batch_size):
        rows = frame if predicate is None else frame.filter(predicate)
        row_counts.append(rows.height)
        yield rows.select(columns or frame.columns)[:row_limit]

    return register_io_source(read_batches, schema=frame.schema), row_counts


@parametrize_cases(lambda case: case.takes_by)
def test_key_filter_reaches_the_source_and_keeps_the_result(case):
    source, row_counts = create_counting_source(case.frame)
    plan = case(source, by="shop")
    full_result = case(case.frame, by="shop")
    predicate = pl.col("shop").ne_missing("south")
    assert_same(plan.filter(predicate).collect(), full_result.filter(predicate))
    if case.verb not in ROW_INDEX_VERBS | STREAMING_VERBS | KEY_CHANGING_VERBS:
        assert max(row_counts) <= case.frame.filter(predicate).height < case.frame.height


@parametrize_cases(lambda case: case.takes_by)
def test_other_filters_and_slices_keep_the_result(case):
    plan = case(case.frame.lazy(), by="shop")
    full_result = plan.collect()
    # One filter per column, so that Polars can push each independently.
    predicates = [
        pl.col(name).fill_null(1.0) > -0.12345 if dtype.is_float() else pl.col(name).hash() % 8 > 0
        for name, dtype in full_result.drop("shop").schema.items()
        if not dtype.is_nested()
    ]
    assert_same(plan.filter(True, *predicates).collect(), full_result.filter(True, *predicates))
    assert_same(plan.slice(1, 2).collect(), full_result.slice(1, 2))
    assert_same(plan.select("shop").head(2).collect(), full_result.select("shop").head(2))
    assert plan.select(pl.len()).collect().item() == full_result.height


@pytest.fixture
def order_lines():
    row_indices = pl.int_range(600)
    return pl.select(
        store=row_indices // 4 % 3, order=row_indices // 4, product=row_indices.hash(0) % 6
    )


@pytest.mark.parametrize("backend", ["memory", "batches"])
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_key_filter_passes_through_a_chain(order_lines, backend, engine):
    def build_plan(lines):
        baskets = lines.mine.baskets("product", per="order", by="store")
        itemsets = baskets.mine.itemsets(min_support=0.1, by="store", backend=backend)
        return itemsets.mine.rules(min_confidence=0.3, by="store")

    source, row_counts = create_counting_source(order_lines)
    predicate = (pl.col("store") == 1) & (pl.col("count") > 10)
    expected = build_plan(order_lines).filter(predicate)
    assert expected.height
    assert_frame_equal(build_plan(source).filter(predicate).collect(engine=engine), expected)
    assert row_counts == [200]


def test_explain_names_the_verbs(order_lines):
    baskets = (
        order_lines.lazy()
        .mine.normalize("order", suffix="_z")
        .mine.baskets("product", per="order_z")
    )
    plan = baskets.mine.rules(min_support=0.1).explain()
    assert all(f"mine.{verb}" in plan for verb in ("normalize", "baskets", "rules"))


def test_sorts_around_a_verb_are_kept():
    rows = pl.LazyFrame({"shop": [1, 1, 1, 1, 2], "day": [3, 0, 1, 2, 0], "x": [9, 0, None, 4, 1]})
    filled = rows.sort("day").mine.impute("x", method="interpolate", by="shop")
    assert filled.select(pl.col("x").sum()).collect().item() == 16
    binned = rows.sort("day").mine.kmeans("day", k=1, by="shop")
    assert "SORT" in binned.select(pl.col("cluster").sum()).explain()
    summary = rows.sort("shop", descending=True).mine.summary("x", by="shop")
    assert "SORT" in summary.select(pl.len()).explain()
    assert summary.sort("shop", descending=True).collect()["shop"].to_list() == [2, 1]
