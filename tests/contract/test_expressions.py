"""The contract, for the verbs of expressions and Series."""

import pickle

import polars as pl
import pytest

from tests.contract.cases import make_baskets, make_table
from tests.contract.test_verbs import assert_same, list_public_names

FRAME = make_table().with_columns(
    items=make_baskets()["items"],
    point=pl.struct("x", "y", "z"),
    cells=pl.concat_arr(pl.col("x", "y", "z").abs()),
    text=pl.concat_str(pl.col("colour").str.to_titlecase(), "label", "shop", separator=" "),
)
# Each verb's column and options.
CASES = {
    "align_series": ("cells", {"other": [0.0, 0.0, 9.0]}),
    "bag_of_words": ("text", {}),
    "bicluster": ("cells", {"k": 2}),
    "birch": ("point", {"k": 2}),
    "bisecting_kmeans": ("point", {"k": 2}),
    "contains_all": ("items", {"items": ["a", "b"]}),
    "contains_sequence": ("items", {"pattern": ["a", "c", "d"]}),
    "dbscan": ("point", {"eps": 3.0}),
    "discretize": ("x", {"bins": 3}),
    "distance": ("cells", {"other": [1.0, 2.0, 3.0], "scale": "zscore"}),
    "fuzzy_cmeans": ("point", {"k": 2}),
    "gaussian_mixture": ("point", {"k": 2}),
    "hdbscan": ("point", {}),
    "hierarchical": ("point", {"k": 2}),
    "impute": ("y", {}),
    "itemsets": ("items", {"min_support": 0.2}),
    "kmeans": ("point", {"k": 2}),
    "kmedoids": ("point", {"k": 2}),
    "kprototypes": ("point", {"k": 2}),
    "normalize": ("y", {}),
    "outliers": ("point", {}),
    "parse_items": ("text", {"separator": " "}),
    "rules": ("items", {"min_support": 0.2}),
    "tf_idf": ("items", {}),
    "spectrum": ("cells", {}),
}
parametrize_verbs = pytest.mark.parametrize("verb", CASES)


def call_verb(verb, source=pl.col):
    name, options = CASES[verb]
    return getattr(source(name).mine, verb)(**options).alias("result")


def test_every_verb_has_a_case():
    assert list_public_names(pl.first().mine) == set(CASES)


@parametrize_verbs
def test_series_and_both_lazy_engines_agree(verb):
    expected = call_verb(verb, FRAME.get_column).to_frame()
    plan = pickle.loads(pickle.dumps(FRAME.lazy().select(call_verb(verb))))
    assert expected["result"].count()
    for engine in ("streaming", "in-memory"):
        actual = plan.collect(engine=engine)
        assert actual.schema == plan.collect_schema()
        assert_same(actual, expected)
    assert_same(plan.head(3).collect(), expected.head(3))


@parametrize_verbs
def test_empty_input_gives_the_full_schema(verb):
    assert_same(FRAME.clear().select(call_verb(verb)), FRAME.select(call_verb(verb)).clear())


@parametrize_verbs
def test_groups_equal_a_loop(verb):
    actual = FRAME.group_by("shop", maintain_order=True).agg(call_verb(verb))
    group_results = [group.select(call_verb(verb)) for group in FRAME.partition_by("shop")]
    assert_same(actual.select("result").explode("result"), pl.concat(group_results))


@parametrize_verbs
def test_chunks_slices_and_threads_change_nothing(verb, use_threads):
    expected = FRAME.select(call_verb(verb))
    use_threads(3)
    chunked = pl.concat([FRAME[:7], FRAME[:40], FRAME[40:]], rechunk=False)
    assert_same(chunked.slice(7).select(call_verb(verb)), expected)
