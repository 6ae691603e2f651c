from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.backends import batches
from polars_mine.patterns.itemsets import apriori, filtered_transactions
from tests.backends.sources import (
    make_partitioner,
    make_recording_source,
    make_single_use_stream,
    write_and_scan,
)
from tests.patterns.datasets import (
    baskets_strategy,
    build_basket_frame,
    mining_options_strategy,
    parse_baskets,
    to_itemset_counts,
)
from tests.reference import itemsets as reference

pytestmark = pytest.mark.filterwarnings("ignore:.*which no basket holds")

TAXONOMY = pl.DataFrame(
    {"child": [0, 1, 2, 2, 3, 8, 4, 5, 6], "parent": [3, 3, 8, 3, 9, 4, 10, 11, 12]}
)
boundaries_strategy = st.lists(st.integers(0, 14), max_size=3)
extra_options_strategy = st.fixed_dictionaries(
    {}, optional={"weight": st.just("w"), "by": st.just("item"), "taxonomy": st.just(TAXONOMY)}
)


def generate_store_baskets(basket_count=3000, item_count=40):
    """Return baskets sorted by items, so that partitions are skewed. One store has 90% of them."""
    rng = np.random.default_rng(0)
    incidence = rng.random((basket_count, item_count)) < np.geomspace(0.25, 0.01, item_count)
    incidence[:, 7] |= incidence[:, 20]
    incidence[:, 30:33] = incidence[:, 30:31]
    stores = rng.choice(["big", None, "small"], basket_count, p=[0.9, 0.07, 0.03]).tolist()
    lists = pl.Series([np.flatnonzero(row).tolist() for row in incidence], dtype=pl.List(pl.Int32))
    return pl.DataFrame({"store": stores, "items": lists}).sort("items")


STORE_BASKETS = generate_store_baskets()


def build_weighted_grouped_frame(baskets):
    weights = [(1, 2, None, 0, 2**40)[row * row % 7 % 5] for row in range(len(baskets))]
    return build_basket_frame(baskets, weights).with_columns(item=pl.int_range(pl.len()) % 5 // 3)


def assert_same_rows(left, right):
    assert_frame_equal(left.sort(pl.all()), right.sort(pl.all()))


@given(baskets_strategy, mining_options_strategy)
def test_apriori_matches_reference(baskets, options):
    actual = build_basket_frame(baskets).mine.itemsets(algorithm="apriori", **options)
    assert to_itemset_counts(actual) == reference.mine_itemsets(baskets, **options)
    assert actual["count"].is_sorted(descending=True)
    assert actual["itemset"].equals(actual["itemset"].list.sort())


@given(
    baskets_strategy,
    mining_options_strategy,
    extra_options_strategy,
    boundaries_strategy,
    st.sampled_from([2, 2**20]),
)
def test_any_partitions_give_the_in_memory_itemsets(
    baskets, options, extra_options, boundaries, slot_count
):
    namespace = build_weighted_grouped_frame(baskets).mine
    expected = namespace.itemsets(**options, **extra_options)
    assert_same_rows(namespace.itemsets(algorithm="apriori", **options, **extra_options), expected)
    with (
        patch(
            "polars_mine.patterns.itemsets.options.partition_frame", make_partitioner(boundaries)
        ),
        patch.object(filtered_transactions, "_MAX_FILTER_SLOTS", slot_count),
    ):
        assert_frame_equal(
            namespace.itemsets(backend="batches", **options, **extra_options), expected
        )
        apriori_result = namespace.itemsets(
            backend="batches", algorithm="apriori", **options, **extra_options
        )
        assert_same_rows(apriori_result, expected)


@given(
    baskets_strategy,
    mining_options_strategy,
    extra_options_strategy,
    boundaries_strategy,
    st.sampled_from([None, [0, 3]]),
)
def test_any_partitions_give_the_in_memory_rules(
    baskets, options, extra_options, boundaries, consequent
):
    namespace, options = (
        build_weighted_grouped_frame(baskets).mine,
        {**options, **extra_options, "consequent": consequent},
    )
    expected = namespace.rules(**options)
    assert_same_rows(namespace.rules(algorithm="apriori", **options), expected)
    with patch(
        "polars_mine.patterns.itemsets.options.partition_frame", make_partitioner(boundaries)
    ):
        assert_frame_equal(namespace.rules(backend="batches", **options), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": "fpgrowth", "by": "store"},
        {"algorithm": "eclat", "kind": "closed"},
        {"kind": "maximal", "by": "store"},
        {"kind": "generators", "containing": 7},
        {"algorithm": "apriori"},
        {"top_k": 30},
    ],
    ids=str,
)
def test_backends_give_the_in_memory_frame(backend, options, tmp_path):
    options = {"min_support": 0.004, "min_count": 3, **options}
    plan = write_and_scan(STORE_BASKETS, tmp_path).mine.itemsets(backend=backend, **options)
    actual = plan.collect()
    assert actual.schema == plan.collect_schema() and actual.height >= 30
    assert_frame_equal(actual, STORE_BASKETS.mine.itemsets(**options))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(map(str, range(50, -1, -1)))])
def test_rules_with_text_items(backend, dtype, tmp_path):
    text_baskets = STORE_BASKETS.cast({"items": pl.List(pl.String)}).cast({"items": pl.List(dtype)})
    text_baskets = text_baskets.cast({"store": pl.Categorical})
    options = {"min_count": 8, "kind": "maximal", "by": "store", "measures": "jaccard"}
    actual = write_and_scan(text_baskets, tmp_path).mine.rules(backend=backend, **options).collect()
    assert actual.height
    assert_frame_equal(actual, text_baskets.mine.rules(**options))


@pytest.mark.parametrize("by", [None, "store"])
def test_empty_result_has_full_schema(backend, by):
    empty_baskets = STORE_BASKETS.with_columns(items=pl.lit([], pl.List(pl.Null)))
    for frame in (STORE_BASKETS.clear(), STORE_BASKETS, empty_baskets):
        actual = frame.mine.rules(min_support=1, by=by, backend=backend)
        assert_frame_equal(actual, frame.clear().mine.rules(min_support=1, by=by))


def test_plans_whose_rows_have_no_fixed_order(backend, tmp_path):
    item_rows = write_and_scan(STORE_BASKETS.with_row_index("order").explode("items"), tmp_path)
    orders = item_rows.filter(pl.col("items") != 1).group_by("order").agg("items")
    actual = orders.mine.itemsets(min_count=9, backend=backend)
    assert_frame_equal(actual.collect(), orders.mine.itemsets(min_count=9).collect())


def test_too_many_itemsets_name_their_group(backend):
    frame = pl.concat(
        [STORE_BASKETS, STORE_BASKETS[:6].with_columns(store=pl.lit("new"), items=list(range(30)))],
        how="vertical_relaxed",
    )
    with pytest.raises(pm.LimitError, match="store='new'"):
        frame.mine.itemsets(min_count=5, by="store", backend=backend, max_results=10**5)


def test_apriori_stops_at_too_many_candidates(monkeypatch):
    monkeypatch.setattr(apriori, "MAX_RESULTS", 1000)
    frame = build_basket_frame([list(range(40))])
    assert frame.mine.itemsets(min_count=1, max_len=2, algorithm="apriori").height == 820
    with pytest.raises(pm.LimitError, match="candidates of 3 items"):
        frame.mine.itemsets(min_count=1, kind="maximal", algorithm="apriori", max_results=10)


def test_oversized_projection_falls_back_to_apriori():
    small_backend, expected = pm.Batches(memory=8000), STORE_BASKETS.mine.itemsets(min_count=20)
    assert_same_rows(STORE_BASKETS.mine.itemsets(min_count=20, backend=small_backend), expected)
    with pytest.raises(pm.LimitError, match="budget"):
        STORE_BASKETS.mine.itemsets(min_count=20, backend=small_backend, algorithm="eclat")


@pytest.mark.parametrize("backend", ["batches", pm.Batches(memory=100_000)])
def test_batches_read_source_once_and_lazily(backend):
    expected = STORE_BASKETS.mine.rules(min_count=9, kind="closed")
    source, reads = make_recording_source(STORE_BASKETS, STORE_BASKETS[:100])
    plan = source.mine.rules(min_count=9, kind="closed", backend=backend)
    assert plan.collect_schema() == expected.schema and not reads
    assert_frame_equal(plan.head(5).collect(), expected.head(5))
    assert reads == [["items"]]
    stream_plan = make_single_use_stream(STORE_BASKETS).mine.rules(
        min_count=9, kind="closed", backend=backend
    )
    assert_frame_equal(stream_plan.collect(), expected)


def test_batches_spill_to_disk_and_remove_files(tmp_path):
    with patch.object(
        batches.tempfile, "TemporaryFile", wraps=batches.tempfile.TemporaryFile
    ) as temporary_file_mock:
        STORE_BASKETS.mine.itemsets(min_count=9, backend=pm.Batches(100_000, tmp_path))
    assert {call.kwargs["dir"] for call in temporary_file_mock.call_args_list} == {tmp_path}
    assert not list(tmp_path.iterdir())


def test_workers_read_partitions_and_return_no_rows(client, tmp_path, monkeypatch):
    from polars_mine.backends import dask

    gathered_results, gather, row_count = [], client.gather, 50 * STORE_BASKETS.height
    monkeypatch.setattr(
        client,
        "gather",
        lambda tasks: gathered_results.append(gather(tasks)) or gathered_results[-1],
    )
    source = write_and_scan(pl.concat([STORE_BASKETS] * 50), tmp_path)
    source.mine.itemsets(min_support=0.02, backend=client).collect()
    assert [checksum.row_count for checksum in gathered_results[1]] == [row_count // 2] * 2
    assert len(dask.cloudpickle.dumps(gathered_results)) < row_count


def test_result_is_unchanged_after_worker_loss(client, lose_worker, tmp_path):
    plan = write_and_scan(STORE_BASKETS, tmp_path).mine.itemsets(min_count=9, backend=client)
    with lose_worker(5):
        assert_frame_equal(plan.collect(), STORE_BASKETS.mine.itemsets(min_count=9))


def test_files_that_change_before_a_lost_worker_is_replaced(client, lose_worker, tmp_path):
    plan = write_and_scan(STORE_BASKETS, tmp_path).mine.itemsets(min_count=9, backend=client)
    with (
        lose_worker(4, before_kill=lambda: write_and_scan(STORE_BASKETS.reverse(), tmp_path)),
        pytest.raises(ValueError, match="changed between passes"),
    ):
        plan.collect()


def test_a_plan_that_varies_between_workers_is_read_once(client, tmp_path):
    pl.DataFrame({"items": [[0, i] for i in range(1, 3000)]}).write_parquet(tmp_path / "a.parquet")
    sample = pl.scan_parquet(tmp_path / "a.parquet").select(pl.col("items").sample(1000))
    counts = sample.mine.itemsets(min_count=1, max_len=1, backend=client).collect()["count"]
    assert counts.sort().to_list() == [1] * 1000 + [1000]


def test_a_frame_of_string_lists_is_sent_once(client, monkeypatch):
    from polars_mine.backends import dask

    items = pl.Series([f"an item with the long name {i}" for i in range(40_000)])
    rows = items.reshape((-1, 4)).arr.to_list().to_frame("items")
    monkeypatch.setattr(client, "nthreads", lambda: {"worker": 16})
    with patch.object(dask, "_submit_tasks") as submit:
        dask.distribute_frame(client, rows.lazy())
    slices = submit.call_args.args[2]
    assert_frame_equal(pl.concat(slices), rows)
    assert len(dask.cloudpickle.dumps(slices)) < 1.2 * len(dask.cloudpickle.dumps(rows))


def test_dask_rejects_one_shot_stream(client):
    with pytest.raises(TypeError, match="cannot read this source"):
        make_single_use_stream(STORE_BASKETS).mine.itemsets(min_count=9, backend=client)


def test_invalid_backends_raise_before_collect(tmp_path):
    plan = parse_baskets("ab").lazy()
    with pytest.raises(ValueError, match='mean "batches"'):
        plan.mine.itemsets(min_count=1, backend="batch")
    with pytest.raises(TypeError, match="Client"):
        plan.mine.rules(min_count=1, backend=2)
    with pytest.raises(ValueError, match="not of itemsets"):
        plan.mine.itemsets(min_count=1).mine.rules(backend="batches")
    with pytest.raises(ValueError, match="expression"):
        plan.select(pl.col("items").mine.itemsets(min_count=1, backend="batches")).collect_schema()
    with pytest.raises(ValueError, match="in bytes"):
        pm.Batches(memory=2)
    with pytest.raises(ValueError, match="folder"):
        pm.Batches(folder=tmp_path / "absent")
