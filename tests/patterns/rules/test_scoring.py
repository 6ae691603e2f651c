import os
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

from polars_mine.patterns import support_counting
from tests.patterns.datasets import CUISINES, baskets_strategy, build_basket_frame, parse_baskets
from tests.reference import rules as reference

COUNT_COLUMNS = ["count", "antecedent_count", "consequent_count", "n_baskets"]
P_TO_Q = pl.DataFrame({"antecedent": [["p"]], "consequent": [["q"]]})


@given(baskets_strategy, baskets_strategy, st.data())
def test_counts_match_reference(training_baskets, baskets, data):
    rules = build_basket_frame(training_baskets).mine.rules(min_count=1, max_len=4)[::7]
    weights = data.draw(st.none() | st.tuples(*[st.integers(0, 3)] * len(baskets)))
    scored = build_basket_frame(baskets, weights).mine.score_rules(
        rules, weight="w" if weights else None
    )
    sides = rules["antecedent", "consequent"].rows()
    assert scored["antecedent", "consequent"].rows() == sides
    assert scored[COUNT_COLUMNS].rows() == [
        reference.count_rule(baskets, *rule, weights) for rule in sides
    ]


def test_many_blocks_and_batches_reproduce_the_mined_rules(monkeypatch):
    monkeypatch.setattr(support_counting, "_BASKETS_PER_BATCH", 700)
    monkeypatch.setattr(support_counting, "_WORDS_PER_BLOCK", 2)
    frame = parse_baskets(CUISINES).sample(2000, with_replacement=True, seed=0)
    frame = frame.with_columns(g=pl.int_range(2000) % 3, w=pl.int_range(2000) % 5)
    for options in ({}, {"by": "g", "weight": "w"}):
        rules = frame.mine.rules(min_count=1, **options)
        assert_frame_equal(frame.mine.score_rules(rules, **options), rules, check_exact=True)


@pytest.mark.compiled
def test_groceries(data):
    frame = pl.read_parquet(data / "baskets/groceries.parquet")
    rules = frame.mine.rules(min_support=0.001)
    assert_frame_equal(frame.mine.score_rules(rules), rules, check_exact=True)


def test_a_side_that_never_occurs_gives_null():
    measure_names = ["support", "confidence", "lift"]
    assert parse_baskets("q r").mine.score_rules(P_TO_Q)[measure_names].row(0) == (0, None, None)
    assert parse_baskets("p r").mine.score_rules(P_TO_Q)[measure_names].row(0) == (0, 0, None)


def test_rules_of_each_store_drift_by_month():
    rules = pl.DataFrame(
        {
            "store": [2, 1, 3],
            "antecedent": [["q"], ["p"], ["p"]],
            "consequent": [["p"], *[["q"]] * 2],
        }
    )
    frame = parse_baskets("pq p pq q pq").with_columns(
        store=pl.Series([1, 1, 2, 2, 9], dtype=pl.UInt8), month=pl.Series([7, 6, None, None, 6])
    )
    scored = frame.mine.score_rules(rules, by=["month", "store"])
    assert scored["month", "store", "antecedent", "confidence"].rows() == [
        (6, 1, ["p"], 0),
        (7, 1, ["p"], 1),
        (None, 2, ["q"], 0.5),
    ]


def test_rules_may_be_unsorted_and_of_another_dtype():
    rules = pl.DataFrame({"antecedent": [["q", None, "p", "q"]], "consequent": [["r"]]})
    frame = parse_baskets("pqr pq").cast(pl.List(pl.Enum(list("rqp"))))
    assert frame.mine.score_rules(rules)[COUNT_COLUMNS].row(0) == (1, 2, 1, 2)


def test_single_pass_source_is_counted_or_refused():
    frame = parse_baskets("pq p").with_columns(g=1)

    def scan_once():
        batches = iter([frame])
        return register_io_source(
            lambda columns, *_: (batch.select(columns or pl.all()) for batch in batches),
            schema=frame.schema,
        )

    assert scan_once().mine.score_rules(P_TO_Q).collect()["confidence"].item() == 0.5
    with pytest.raises(ValueError, match="second time"):
        scan_once().mine.score_rules(P_TO_Q, by="g").collect()


def test_reading_baskets_does_not_deadlock_with_one_thread():
    script = """
import polars as pl, polars_mine
rules = pl.DataFrame({"antecedent": [[1]], "consequent": [[2]]})
baskets = pl.LazyFrame({"order": 1, "item": [1, 2]}).mine.baskets("item", per="order")
plans = [baskets.mine.recommend(baskets.mine.score_rules(rules)).mine.score_rules(rules, "items")]
print(pl.collect_all(2 * plans, engine="in-memory")[0]["count"].item())
"""
    options = {"env": os.environ | {"POLARS_MAX_THREADS": "1"}, "timeout": 300, "text": True}
    assert subprocess.check_output([sys.executable, "-c", script], **options).strip() == "1"


def test_a_negative_weight_is_named():
    with pytest.raises(ValueError, match='"w" ranges from -1'):
        parse_baskets("pq").with_columns(w=-1).mine.score_rules(P_TO_Q, weight="w")


def test_arguments_are_checked_at_the_call():
    frame = parse_baskets("pq").with_columns(g=1, w=0.5).lazy()
    with pytest.raises(ValueError, match=r"columns \['consequent'\]"):
        frame.mine.score_rules(P_TO_Q.drop("consequent"))
    with pytest.raises(TypeError, match="needs integers"):
        frame.mine.score_rules(P_TO_Q, weight="w")
    with pytest.raises(TypeError, match="Int32 in the baskets and String"):
        frame.mine.score_rules(P_TO_Q.with_columns(g=pl.lit("1")), by="g")


@given(baskets_strategy, baskets_strategy)
def test_itemset_counts_match_reference(training_baskets, baskets):
    itemsets = build_basket_frame(training_baskets).mine.itemsets(min_count=1, kind="closed")
    scored = build_basket_frame(baskets).mine.score_rules(itemsets)
    assert scored.columns == ["itemset", "count", "n_baskets", "support"]
    assert scored["count", "n_baskets"].rows() == [
        reference.count_rule(baskets, itemset, [])[::3] for itemset in itemsets["itemset"].to_list()
    ]


def test_other_columns_are_kept_and_measures_are_recomputed():
    rules = parse_baskets("pq r").mine.rules(min_count=1, consequent="q", measures="leverage")
    frame = parse_baskets("pq p q r pq").with_columns(g=pl.Series([1, 1, 1, 1, 2]))
    scored = frame.mine.score_rules(rules.with_columns(label=pl.lit("x"), importance=7.0), by="g")
    assert scored["g", "leverage", "label", "importance"].rows() == [(1, 0, "x", 7), (2, 0, "x", 7)]
