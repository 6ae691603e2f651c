"""`baskets` on the batch backend, which sorts the lines externally."""

import os
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.backends.sorting import iter_complete_groups

SMALL_BATCHES = pm.Batches(memory=8_000)
order_lines = st.lists(
    st.tuples(
        st.sampled_from([None, "a", "a store with a long name"]),
        st.none() | st.integers(0, 20),
        st.sampled_from([None, "tea", "jam", "a product with a long name"]),
        st.integers(0, 9),
    ),
    min_size=40,
    max_size=120,
)


@settings(max_examples=12)
@given(order_lines, st.sampled_from([pl.String, pl.Categorical]), st.booleans())
def test_baskets_equal_those_in_memory(rows, dtype, is_sorted):
    schema = {"store": dtype, "order": pl.Int64, "product": dtype, "revenue": pl.Int64}
    lines = pl.DataFrame(rows, schema, orient="row")
    lines = lines.sort("store", "order") if is_sorted else lines
    options = {"per": "order", "by": "store", "utility": "revenue"}
    assert_frame_equal(
        lines.mine.baskets("product", backend=SMALL_BATCHES, **options),
        lines.mine.baskets("product", **options),
    )


def test_batches_are_small_and_hold_whole_groups():
    lines = pl.select(order=pl.int_range(40_000).shuffle(0) // 4, product=1)
    batches = list(iter_complete_groups(lines.lazy(), ["order"], pm.Batches(memory=1e6)))
    assert max(batch.height for batch in batches) < lines.height / 4
    orders = pl.concat(batch["order"].unique().sort() for batch in batches)
    assert orders.to_list() == list(range(10_000))
    assert sum(batch.height for batch in batches) == lines.height


def test_unknown_backend_is_refused():
    with pytest.raises(ValueError, match='"batches"'):
        pl.LazyFrame({"order": [1], "item": [1]}).mine.baskets("item", per="order", backend="disk")


@pytest.mark.compiled
def test_chain_does_not_deadlock_on_one_thread():
    script = """
import polars as pl, polars_mine as pm
lines = pl.select(order=pl.int_range(3000) // 3, item=pl.int_range(3000) % 3).lazy()
backend = pm.Batches(memory=5e4)
baskets = lines.mine.baskets("item", per="order", backend=backend)
for engine in ("in-memory", "streaming"):
    print(baskets.collect(engine=engine).height)
    print(baskets.mine.itemsets(min_count=5, backend=backend).collect(engine=engine).height)
"""
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, timeout=120)
    assert output.split() == [b"1000", b"7"] * 2
