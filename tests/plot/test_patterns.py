import json
import math

import numpy as np
import polars as pl
import pytest
from polars.exceptions import ColumnNotFoundError
from scipy.spatial.distance import pdist

import polars_mine  # noqa: F401

RULES = pl.DataFrame(
    [
        (["a"], ["b"], 0.1, 0.5, 2.0),
        (["a", "c"], ["d"], 0.2, 0.6, 5.0),
        (["a"], ["d"], 0.3, 0.7, 3.0),
        (["e"], ["f"], 0.4, 0.8, 1.0),
    ],
    ["antecedent", "consequent", "support", "confidence", "lift"],
    orient="row",
)


def test_itemsets_are_the_top_ones_and_a_comma_in_an_item_is_quoted():
    itemsets = pl.DataFrame({"itemset": [["z"], ["a, b"], ["a", "b"]], "count": [1, 5, 5]})
    chart = itemsets.mine.plot.itemsets(top=2, measure="count")
    assert chart.data.select("items", "measure").rows() == [('"a, b"', 5), ("a, b", 5)]
    assert chart.title.subtitle == ["Shows 2 of 3 itemsets, the highest in count"]


@pytest.mark.parametrize("dtype", [pl.Int16, pl.String, pl.Categorical, pl.Enum(["1", "2", "3"])])
def test_sequences_of_any_items_read_in_order(dtype):
    pattern = pl.Series([[["2", "3"], ["1"]]]).cast(pl.List(pl.List(dtype)))
    frame = pl.DataFrame({"pattern": pattern, "count": 2, "support": 0.5})
    assert frame.mine.plot.itemsets().data["items"].to_list() == ["2, 3 then 1"]
    rule = RULES.head(1).with_columns(antecedent=pattern, consequent=pattern.list.tail(1))
    assert rule.mine.plot.rules("network").layer[3].data["item"].to_list() == ["1", "2", "3"]


def test_the_scatter_draws_the_best_rules_last():
    points = RULES.mine.plot.rules().data
    assert points.select("support", "confidence", "measure").rows() == [
        row[2:] for row in RULES.sort("lift").rows()
    ]
    assert RULES.mine.plot.rules(top=1).data["antecedent"].to_list() == ["a, c"]


def test_downsampled_scatter_keeps_top_and_isolated_rules():
    support, confidence, lift = np.random.default_rng(0).uniform(0.1, 0.2, (3, 20_000))
    lift[7], support[9] = 50, 0.9
    many_rules = RULES[[0] * 20_000].with_columns(support=support, confidence=confidence, lift=lift)
    chart = many_rules.mine.plot.rules()
    assert chart.data["measure"].max() == 50 and chart.data["support"].max() == 0.9
    assert f"{chart.data.height:,} of 20,000 rules" in chart.title.subtitle[0]


def test_infinite_and_missing_measures_are_reported():
    rules = RULES.with_columns(conviction=pl.Series([math.inf, 2.0, None, 1.0]))
    chart = rules.mine.plot.rules(measure="conviction")
    assert chart.data.select("measure", "text").rows() == [(1, "1"), (2, "2"), (2, "inf")]
    assert chart.title.subtitle == [
        "Leaves out 1 row with a missing value",
        "Infinity is drawn as the farthest finite value",
    ]
    json.dumps(chart.to_dict(), allow_nan=False)


def test_the_matrix_holds_every_rule_between_the_best_sides():
    cells = RULES.mine.plot.rules("matrix", top=2).data
    assert cells.select("row", "column", "text").rows() == [
        ("a", "b", "2"),
        ("a, c", "d", "5"),
        ("a", "d", "3"),
    ]


def test_the_network_joins_each_rule_to_its_items():
    chart = RULES.mine.plot.rules("network")
    rules = {(x, y): (a, c) for x, y, a, c in chart.data["x", "y", *RULES.columns[:2]].rows()}
    items = {(x, y): item for x, y, item in chart.layer[3].data["x", "y", "item"].rows()}
    for side, layer in enumerate(chart.layer[:2]):
        lines = layer.data["x", "y", "x2", "y2"].rows()
        assert sorted((rules[line[:2]], items[line[2:]]) for line in lines) == sorted(
            (rule, item) for rule in rules.values() for item in rule[side].split(", ")
        )


def test_the_network_draws_one_rule_per_family_by_default():
    rules = pl.DataFrame({"items": [list("abc")] * 2 + [list("yz")] * 3}).mine.rules(min_count=2)
    assert "y" in rules.mine.plot.rules("network", top=2).layer[3].data["item"]
    assert "y" not in rules.mine.plot.rules("network", top=2, summarize=False).layer[3].data["item"]


def test_a_large_network_keeps_its_labels_and_dots_apart():
    pairs = pl.Series(np.random.default_rng(0).permutation(120).reshape(60, 2)).arr.to_list()
    rules = RULES[[0] * 60].with_columns(
        antecedent=pairs.list.head(1), consequent=pairs.list.tail(1)
    )
    chart = rules.mine.plot.rules("network", top=60)
    pixels = chart.height / 2
    assert pdist(chart.data["x", "y"]).min() * pixels > 20
    for labels in chart.layer[4:6]:
        assert labels.data["y"].sort().diff().min() * pixels > 14


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": "netwrk"}, ValueError, 'Did you mean "network"'),
        ({"measure": "leverage"}, ColumnNotFoundError, "`measure`"),
        ({"measure": "antecedent"}, TypeError, "requires a numeric column"),
        ({"top": 0}, ValueError, "`top`"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        RULES.mine.plot.rules(**options)
