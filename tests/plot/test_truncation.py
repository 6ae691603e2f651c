from xml.etree import ElementTree

import polars as pl
import pytest
import vl_convert

import polars_mine  # noqa: F401
from polars_mine.plot.truncation import shorten_labels

COMMON_ITEMS = [f"white hanging heart holder {index}" for index in range(4)]


def render_labels(chart):
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
    return ["".join(element.itertext()) for element in svg.findall(".//{*}text")]


def make_rules(itemsets):
    sides = {"antecedent": itemsets, "consequent": itemsets, "itemset": itemsets}
    return pl.DataFrame(sides).with_columns(count=1, support=0.5, confidence=0.5, lift=2.0)


def test_shortened_axis_labels_keep_the_distinguishing_item():
    items = ["jam", "tea\x0b'</script>"]
    rules = make_rules([[*COMMON_ITEMS, item, "zest"] for item in items])
    for chart, axis_count in [
        (rules.mine.plot.itemsets(), 1),
        (rules.mine.plot.rules("matrix"), 2),
    ]:
        labels = [label for label in render_labels(chart) if "…" in label]
        assert sum("jam" in label for label in labels) == axis_count
        assert sum("tea" in label for label in labels) == axis_count


def test_network_labels_of_long_items_are_distinct():
    rules = make_rules([[f"{'long ' * 20}{name}"] for name in ("jam", "tea")])
    labels = [label for label in render_labels(rules.mine.plot.rules("network")) if "…" in label]
    assert sorted(label[-3:] for label in labels) == ["jam", "tea"]


@pytest.mark.parametrize(
    "labels",
    [
        ["aaaa, bbbb, cccc, dddd", "aaaa, bbbb, cccc, dddd, eeee", "aaaa, bbbb, cccc"],
        ["aaaa then bbbb then cccc", "aaaa then cccc then bbbb", "aaaa then bbbb, cccc"],
        ["a" * 20 + middle + "a" * 20 for middle in "xy"],
        ["aaaa, bbbb, cccc", "aaaa, …"],
    ],
)
def test_distinct_labels_stay_distinct(labels):
    assert len(set(shorten_labels(labels, 10).values())) == len(labels)


def test_items_that_contain_separators_are_quoted():
    rules = make_rules([["a, b"], ['"a', 'b"'], ["a then b"]])
    expected = ['"a, b"', '"""a", b"', '"a then b"']
    assert rules.mine.plot.itemsets().data["items"].to_list() == expected
