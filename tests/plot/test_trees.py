import numpy as np
import polars as pl
import pytest
from scipy.cluster import hierarchy

import polars_mine as pm
from polars_mine.plot.figure import DARK_GRAY

POINTS = pl.DataFrame(np.random.default_rng(0).random((30, 2)), ["x", "y"])
MERGES = pl.DataFrame(hierarchy.linkage(POINTS, "average"), ["left", "right", "height", "size"])
MERGES = MERGES.with_columns(pl.exclude("height").cast(pl.Int64))


def get_leaves(chart):
    return chart.data.filter("is_leaf").sort("y")


@pytest.mark.parametrize("max_leaves", [2, 7, 30])
def test_a_dendrogram_is_laid_out_as_scipy_does(max_leaves):
    chart = MERGES.mine.plot.dendrogram(max_leaves=max_leaves)
    matrix = MERGES.to_numpy()
    expected = hierarchy.dendrogram(matrix, max_leaves, "lastp", no_plot=True)
    assert get_leaves(chart)["node"].to_list() == expected["leaves"]
    assert get_leaves(chart)["size"].sum() == 30
    corners = {(y, x[1]) for ys, x in zip(expected["icoord"], expected["dcoord"]) for y in ys}
    assert {(10 * y + 5, x) for y, x in chart.data["y", "merged_at"].rows()} == corners


@pytest.mark.parametrize("method", ["average", "centroid"])
@pytest.mark.parametrize("cut", [{"k": 2}, {"k": 6}, {"height": 0.25}])
def test_the_colors_are_the_clusters_of_the_same_cut(method, cut):
    chart = POINTS.mine.linkage(["x", "y"], method=method).mine.plot.dendrogram(**cut)
    clusters = POINTS.mine.hierarchical(["x", "y"], linkage=method, **cut)["cluster"]
    leaf_rows = get_leaves(chart)
    assert leaf_rows["color"].rle_id().equals(clusters[leaf_rows["node"]].rle_id())
    assert DARK_GRAY not in leaf_rows["color"]


def test_a_leaf_that_hides_several_clusters_is_not_colored():
    chart = MERGES.mine.plot.dendrogram(k=29, max_leaves=2)
    assert get_leaves(chart)["color"].to_list() == [DARK_GRAY, DARK_GRAY]


def test_labels_follow_their_rows_and_may_repeat():
    names = [f"row {number // 2}" for number in range(30)]
    leaf_rows = get_leaves(MERGES.mine.plot.dendrogram(names))
    assert leaf_rows["label"].to_list() == [names[node] for node in leaf_rows["node"]]


def test_a_chain_of_many_merges_is_truncated():
    n = 100_000
    chain = {"left": np.arange(1, n), "right": [0, *range(n, 2 * n - 2)], "size": range(2, n + 1)}
    chart = pl.DataFrame(chain).with_columns(height=pl.col("size") * 1.0).mine.plot.dendrogram()
    assert get_leaves(chart)["label"][-1] == "99,951 rows"
    assert chart.title.subtitle == ["Shows the last 49 of 99,999 merges"]


@pytest.mark.parametrize(
    ("merges", "options", "error", "message"),
    [
        (MERGES.tail(5), {}, ValueError, "do not form one tree"),
        (MERGES.reverse(), {}, ValueError, "do not form one tree"),
        (MERGES, {"labels": ["a"]}, ValueError, "the tree's 30 rows; got 1"),
        (MERGES, {"labels": "name"}, TypeError, "a name for each row"),
        (MERGES, {"k": 2, "height": 1}, ValueError, "not both"),
    ],
)
def test_invalid_dendrogram_arguments_raise(merges, options, error, message):
    with pytest.raises(error, match=message):
        merges.mine.plot.dendrogram(**options)


def test_a_tree_has_a_box_for_each_node_down_to_the_depth():
    rows = pl.DataFrame({"x": range(6), "kind": list("aaabbc")})
    nodes = rows.mine.fit(pm.DecisionTree("x", target="kind")).summary(view="nodes")
    assert nodes.mine.plot.tree(max_depth=1).data["condition", "outcome", "has_more"].rows() == [
        ("All rows", "a: 50% of 6 rows", False),
        ("x <= 2.5", "a: 100% of 3 rows", False),
        ("x > 2.5", "b: 67% of 3 rows", True),
    ]
    assert nodes.mine.plot.tree(max_depth=0).data["has_more"].to_list() == [True]


def test_the_boxes_of_a_regression_tree_do_not_overlap_and_join_their_parents():
    nodes = POINTS.mine.fit(pm.DecisionTree("x", target="y")).summary(view="nodes")
    boxes = nodes.mine.plot.tree(max_depth=99).data
    assert boxes["mean"].equals(nodes["prediction"])
    assert boxes.select(pl.col("y").diff().over("depth").min()).item() > 34
    children, parents = boxes[1:], boxes[boxes["parent"][1:]]
    assert (children["parent_y"] == parents["y"]).all()
    assert (children["left"] > parents["right"]).all()


def test_the_class_minus_one_is_not_called_noise():
    frame = pl.DataFrame({"x": [0, 1], "y": [-1, 1]})
    nodes = frame.mine.fit(pm.DecisionTree("x", target="y", task="classify")).summary(view="nodes")
    assert nodes.mine.plot.tree().data["cluster"].to_list() == ["-1", "-1", "1"]


def test_dendrogram_labels_are_read_by_position():
    pandas = pytest.importorskip("pandas")
    merges = pl.DataFrame({"x": [0, 1, 5]}).mine.linkage("x", method="single")
    chart = merges.mine.plot.dendrogram(pandas.Series(["a", "b", "c"], index=[2, 1, 0]))
    assert chart.data["label"].to_list()[:3] == ["c", "a", "b"]
