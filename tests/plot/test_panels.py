"""Tests of the colors and titles of panels under `by=`."""

from datetime import date

import polars as pl
import pytest
import vl_convert

import polars_mine  # noqa: F401

RULES = pl.DataFrame(
    {
        "store": ["Leeds", "Leeds", "York", "York"],
        "antecedent": [["a"], ["b"]] * 2,
        "consequent": [["c"]] * 4,
        "support": 0.5,
        "confidence": 0.5,
        "lift": [1.0, 2.0, 2.0, 40.0],
    }
)


def render_fills(chart, mark_type):
    """Return the rendered fill colors of the data marks of `mark_type`, as a list per panel."""

    def collect_fills(node):
        if node.get("role") == "mark" and node["marktype"] == mark_type:
            yield [item.get("fill") for item in node["items"]]
        for child in node.get("items", []):
            yield from collect_fills(child)

    return list(collect_fills(vl_convert.vegalite_to_scenegraph(chart.to_dict())["scenegraph"]))


@pytest.mark.parametrize(
    ("kind", "mark_type"), [("scatter", "symbol"), ("matrix", "rect"), ("network", "symbol")]
)
def test_equal_measures_have_equal_colors(kind, mark_type):
    fills = render_fills(RULES.mine.plot.rules(kind, by="store"), mark_type)
    leeds, york = (set(colors) for colors in fills if len(set(colors)) == 2)
    assert len(leeds & york) == 1


def test_itemset_bars_have_one_color():
    itemsets = RULES.select("store", "support", itemset="antecedent", count=1)
    leeds, york = render_fills(itemsets.mine.plot.itemsets(by="store"), "rect")
    assert len({*leeds, *york}) == 1


def test_equal_covariances_have_equal_colors():
    pairs = RULES.select(
        "store", left=pl.lit("x"), right=pl.Series(list("xyxy")), covariance="lift", count=9
    )
    leeds, york = render_fills(pairs.mine.plot.correlation(by="store"), "rect")
    assert leeds[1] == york[0] != york[1]


def test_equal_clusters_have_equal_colors():
    rows = RULES.with_columns(cluster=pl.Series([0, 1, 1, 2]))
    chart = rows.mine.plot.scatter(["lift", "support"], cluster="cluster", by="store")
    leeds, york = render_fills(chart, "symbol")
    assert leeds[1] == york[0] and len({*leeds, *york}) == 3


def test_colors_repeat_only_across_panels_when_the_palette_runs_out():
    events = [["home", f"page {index}"] for index in range(32)]
    frame = pl.DataFrame({"events": events, "store": [index // 8 for index in range(32)]})
    panels = render_fills(frame.mine.plot.flow(by="store"), "rect")
    assert [len(set(colors)) for colors in panels] == [9] * 4
    assert len({colors[0] for colors in panels}) == 1


def test_a_class_has_one_color_although_its_area_differs():
    frame = pl.DataFrame(
        {"store": [0] * 4 + [1] * 4, "y": [False, True] * 4, "p": [1, 4, 2, 3, 1, 2, 3, 4]}
    )
    panels = frame.mine.plot.roc("y", "p", by="store").to_dict()["concat"]
    first, second = (
        next(
            layer["encoding"]["color"]["scale"]
            for layer in panel["layer"]
            if "color" in layer["encoding"]
        )
        for panel in panels
    )
    assert first["domain"] != second["domain"] and first["range"] == second["range"]


def test_panel_titles_show_keys_as_plain_text():
    rules = RULES.with_columns(day=pl.Series([date(2024, 5, 1)] * 2 + [None] * 2))
    assert [panel.title.text for panel in rules.mine.plot.rules(by=["store", "day"]).concat] == [
        "Rules: store = Leeds, day = 2024-05-01",
        "Rules: store = York, day = null",
    ]
