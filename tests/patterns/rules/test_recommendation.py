import pickle

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.exceptions import ColumnNotFoundError
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.core import memory
from tests.patterns.datasets import baskets_strategy, build_basket_frame, parse_baskets
from tests.reference import rules as reference

TRAINING_BASKETS = parse_baskets("pz x2, qz x2, qy x2, q")
RULES = TRAINING_BASKETS.mine.rules(min_support=0.25, min_confidence=0.4)
QUERY_BASKETS = pl.DataFrame({"items": [["p", "q"], ["p", "z"], ["x"], [], None]})
EXPECTED_ITEMS = [["z", "y"], ["q"], [], [], None]


def get_recommended_items(frame):
    return frame["recommendations"].list.eval(pl.element().struct["item"]).to_list()


@given(
    baskets_strategy,
    baskets_strategy,
    st.sampled_from([1, 3, None]),
    st.sampled_from(["lift", "count"]),
)
def test_recommend_matches_reference(training_baskets, baskets, top, rank_by):
    rules = build_basket_frame(training_baskets).mine.rules(
        min_count=1, min_confidence=0.3, max_len=4
    )[::-2]
    actual = build_basket_frame(baskets).mine.recommend(rules, top=top, rank_by=rank_by)
    expected = [
        reference.recommend_items(basket, rules.to_dicts(), top, rank_by) for basket in baskets
    ]
    assert actual["recommendations"].to_list() == expected


def test_pandas_frames_are_accepted():
    taxonomy = pl.DataFrame({"item": ["p"], "category": ["P"]})
    rules = TRAINING_BASKETS.mine.rules(min_count=2, taxonomy=taxonomy.to_pandas())
    assert ["P"] in rules["antecedent"].to_list()
    for verb in (QUERY_BASKETS.mine.recommend, QUERY_BASKETS.mine.score_rules):
        actual = verb(rules.to_pandas(), taxonomy=taxonomy.to_pandas())
        assert_frame_equal(actual, verb(rules, taxonomy=taxonomy))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Decimal(38, 0)])
def test_rank_by_compares_large_integers_exactly(dtype):
    rules = parse_baskets("pq pr").mine.rules(min_count=1, antecedent="p").sort("consequent")
    rules = rules.with_columns(priority=pl.Series([2**60 + 1, 2**60 + 2]).cast(dtype))
    assert get_recommended_items(parse_baskets("p").mine.recommend(rules, rank_by="priority")) == [
        ["r", "q"]
    ]


@pytest.mark.parametrize(
    ("mined_dtype", "basket_dtype"),
    [(pl.Int64, pl.Float64), (pl.Float64, pl.Int8), (pl.Datetime("ms"), pl.Datetime("ns"))],
)
def test_equal_keys_of_another_dtype_match(mined_dtype, basket_dtype):
    baskets = parse_baskets("pq pr").with_columns(g=pl.Series([1, 2]).cast(mined_dtype))
    rules = baskets.mine.rules(min_count=1, by="g")
    baskets = baskets.cast({"g": basket_dtype})
    assert baskets.mine.score_rules(rules, by="g")["count"].to_list() == [1] * 4
    recommendations = baskets.with_columns(items=pl.lit(["p"])).mine.recommend(rules, by="g")
    assert get_recommended_items(recommendations) == [["q"], ["r"]]


def test_items_are_unique_and_new_and_rows_are_kept():
    result = QUERY_BASKETS.mine.recommend(RULES)
    assert get_recommended_items(result) == EXPECTED_ITEMS
    expected_entry = {"item": "z", "confidence": 1.0, "lift": 1.75, "because": ["p"]}
    assert result["recommendations"][0][0] == expected_entry


def test_empty_rules_give_empty_lists():
    assert get_recommended_items(QUERY_BASKETS.mine.recommend(RULES.clear())) == [
        [],
        [],
        [],
        [],
        None,
    ]


def test_an_expression_ranks_and_a_missing_value_is_worst():
    negated_confidence = -pl.col("confidence")
    assert QUERY_BASKETS.mine.recommend(RULES, rank_by=negated_confidence)[0, -1][1]["because"] == [
        "q"
    ]
    nan_for_z = pl.when(pl.col("consequent") == ["z"]).then(float("nan")).otherwise(0)
    assert get_recommended_items(QUERY_BASKETS.mine.recommend(RULES, rank_by=[nan_for_z, "lift"]))[
        0
    ] == ["y", "z"]


def test_baskets_match_the_rules_of_their_group():
    training_baskets = parse_baskets("pq pr").with_columns(shop=pl.Series(["a", None]))
    rules = training_baskets.mine.rules(min_count=1, by="shop")
    frame = parse_baskets("p p p").with_columns(
        shop=pl.Series([None, "new", "a"], dtype=pl.Categorical)
    )
    assert get_recommended_items(frame.mine.recommend(rules, by="shop")) == [["r"], [], ["q"]]
    assert get_recommended_items(frame.mine.recommend(rules.clear(), by="shop")) == [[], [], []]
    with pytest.raises(ValueError, match="`by=`"):
        frame.mine.recommend(pl.concat([rules, rules]))


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(list("zyxqp"))])
def test_items_match_across_text_dtypes(dtype):
    rules = TRAINING_BASKETS.cast(pl.List(dtype)).mine.rules(min_support=0.25, min_confidence=0.4)
    result = QUERY_BASKETS.mine.recommend(rules)
    assert result.schema["recommendations"].inner.fields[0].dtype == dtype
    assert (
        get_recommended_items(result)
        == get_recommended_items(QUERY_BASKETS.cast(pl.List(dtype)).mine.recommend(RULES))
        == EXPECTED_ITEMS
    )


def test_rules_are_read_once_at_each_collect(tmp_path):
    rule_frames = [RULES, RULES.filter(pl.col("confidence") == 1)]
    rules = register_io_source(
        lambda columns, *_: iter([rule_frames.pop(0).select(columns)]), schema=RULES.schema
    )
    plan = pl.concat([QUERY_BASKETS.lazy()] * 3).mine.recommend(rules)
    plan.sink_parquet(tmp_path / "recommendations.parquet")
    assert (
        get_recommended_items(pl.read_parquet(tmp_path / "recommendations.parquet"))
        == 3 * EXPECTED_ITEMS
    )
    assert get_recommended_items(plan.collect()) == 3 * [["z"], [], [], [], None]


@pytest.mark.parametrize("rules", [RULES, RULES.lazy()])
def test_plan_pickles_before_and_after_it_runs(rules):
    plan = QUERY_BASKETS.lazy().mine.recommend(rules)
    for _ in range(2):
        assert get_recommended_items(pickle.loads(pickle.dumps(plan)).collect()) == EXPECTED_ITEMS
        assert plan.collect_schema() == plan.collect().schema
        plan = plan.select("recommendations")


def test_lazy_rules_share_subplans_and_explain_runs_none():
    calls = []
    baskets = TRAINING_BASKETS.lazy().map_batches(lambda rows: calls.append(rows) or rows)
    plan = baskets.mine.recommend(baskets.mine.rules(min_count=1))
    plan.explain()
    assert not calls
    plan.collect()
    assert len(calls) == 1


@pytest.mark.parametrize("rules", [RULES, RULES.lazy()])
def test_baskets_stream(rules):
    def generate_batches(*_):
        for _ in range(100_000):
            yield QUERY_BASKETS
        raise AssertionError("all baskets were read before the first batch was produced")

    plan = register_io_source(generate_batches, schema=QUERY_BASKETS.schema).mine.recommend(rules)
    assert get_recommended_items(next(iter(plan.collect_batches(chunk_size=5)))) == EXPECTED_ITEMS


def test_many_tasks_keep_the_order_of_the_rows(use_threads):
    use_threads(3)
    frame = pl.concat([QUERY_BASKETS] * 2000, rechunk=True)
    expected = pl.concat([QUERY_BASKETS.mine.recommend(RULES)] * 2000)
    assert_frame_equal(frame.mine.recommend(RULES), expected)


def test_a_result_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "_MIN_BYTES_FOR_CHECK", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10_000)
    with pytest.raises(pm.LimitError, match="`top`"):
        parse_baskets("pq x100").mine.recommend(RULES)
    with pytest.raises(pm.LimitError, match="index of 50 rules"):
        QUERY_BASKETS.mine.recommend(parse_baskets("pqrs").mine.rules(min_count=1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top": 0}, ValueError, "`top`"),
        ({"rank_by": "lfit"}, ColumnNotFoundError, 'Did you mean "lift"'),
        ({"rank_by": "antecedent"}, TypeError, "by numeric columns"),
        ({"rank_by": pl.col("count", "lift")}, ValueError, "one column"),
        ({"by": "shop"}, ValueError, "which the rules lack"),
        ({"rules": RULES.drop("lift")}, ValueError, r"\['lift'\]"),
        (
            {"rules": build_basket_frame([[1, 2]]).mine.rules(min_count=1)},
            TypeError,
            "never be equal",
        ),
    ],
)
def test_arguments_are_checked_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        QUERY_BASKETS.with_columns(shop=1).lazy().mine.recommend(**{"rules": RULES} | options)


@given(baskets_strategy, baskets_strategy, st.sampled_from([1, 3, None]))
def test_fallback_fills_short_lists_with_frequent_items(training_baskets, baskets, top):
    training_frame, frame = build_basket_frame(training_baskets), build_basket_frame(baskets)
    rules = training_frame.mine.rules(min_count=2, max_len=2)
    fallback = training_frame.mine.itemsets(min_count=1, max_len=2).reverse()
    ranked_items, expected = reference.rank_items(training_baskets), []
    for basket, items in zip(baskets, get_recommended_items(frame.mine.recommend(rules, top=top))):
        others = [
            item for item in ranked_items if basket is not None and item not in basket + items
        ]
        expected.append(None if basket is None else (items + others)[:top])
    assert (
        get_recommended_items(frame.mine.recommend(rules, top=top, fallback=fallback)) == expected
    )


def test_fallback_without_keys_serves_every_group_and_omits_categories():
    options = {"taxonomy": pl.DataFrame({"item": ["q", "z"], "category": "C"})}
    fallback = TRAINING_BASKETS.mine.itemsets(min_count=1, **options)
    result = (
        parse_baskets("x")
        .with_columns(g=2)
        .mine.recommend(RULES.with_columns(g=1), top=1, fallback=fallback, by="g", **options)
    )
    expected = {"item": "q", "confidence": pytest.approx(5 / 7), "lift": 1, "because": []}
    assert result["recommendations"].to_list() == [[expected]]
