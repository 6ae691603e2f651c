from datetime import date, datetime, timedelta

import polars as pl
import pytest

CLUSTER = [0, 0, 1, 1]


def describe_columns(**columns):
    return pl.DataFrame({**columns, "cluster": CLUSTER}).mine.describe_clusters()


def test_means_keep_their_units():
    result = describe_columns(
        day=[date(2024, 1, day) for day in (1, 2, 5, 7)],
        wait=[timedelta(seconds=seconds) for seconds in (1, 2, 3, 5)],
        member=[True, False, True, True],
        spot=pl.Series([[0, 1], [2, 5], None, [4, 9]], dtype=pl.Array(pl.Int8, 2)),
    )
    assert result["day"].to_list() == [datetime(2024, 1, 1, 12), datetime(2024, 1, 6)]
    assert result["wait"].to_list() == [timedelta(seconds=1.5), timedelta(seconds=4)]
    assert result["member"].to_list() == [0.5, 1]
    assert result["spot"].to_list() == [[1, 3], [4, 9]]


def test_traits_are_sorted_by_effect_and_skip_equal_means():
    result = describe_columns(
        weak=[0, 1, 2, 3], flat=[0.1] * 4, strong=[9, 9, 0, 0], same=list("abab")
    )
    assert result["traits"].to_list() == [["high strong", "low weak"], ["low strong", "high weak"]]


def test_a_trait_need_not_be_the_mode():
    frame = pl.DataFrame({"plan": list("aaabb" + "a" * 10), "cluster": [0] * 5 + [1] * 10})
    result = frame.mine.describe_clusters("plan")
    assert result["plan", "traits"].rows() == [("a", ["plan=b"]), ("a", ["plan=a"])]


def test_missing_values_and_labels_are_ignored():
    frame = pl.DataFrame(
        {
            "x": [1.0, float("nan"), None, 7.0, 5.0],
            "tier": pl.Series(["low", "high", None, "low", "low"], dtype=pl.Enum(["low", "high"])),
            "cluster": [0, 0, 1, None, -1],
        }
    )
    result = frame.mine.describe_clusters().drop("traits", "x_median")
    assert result.rows() == [
        (-1, 1, 0.25, 5, "low"),
        (0, 2, 0.5, 1, "low"),
        (1, 1, 0.25, None, None),
    ]


@pytest.mark.parametrize(
    ("min_effect", "traits"), [(1.78, [["low x"], ["high x"]]), (1.79, [[], []])]
)
def test_effect_is_standardized_mean_difference(min_effect, traits):
    frame = pl.DataFrame({"x": [0, 2, 4, 6], "cluster": CLUSTER})  # 4 / sqrt(5) = 1.789
    grouped_frame = pl.concat(
        [frame.with_columns(pl.col("x") * unit, shop=unit) for unit in (1, 1000)]
    )
    result = grouped_frame.mine.describe_clusters(min_effect=min_effect, by="shop")
    assert result["traits"].to_list() == traits * 2


def test_one_cluster_has_no_traits():
    result = pl.DataFrame({"x": [0.1, 2], "y": ["a", "b"], "cluster": 0}).mine.describe_clusters()
    assert result["traits"].to_list() == [[]]


def test_infinity_error_names_the_column():
    with pytest.raises(ValueError, match='"x" holds infinity'):
        describe_columns(x=[1.0, 2.0, 3.0, float("inf")])


def test_reserved_column_names_get_a_suffix():
    actual = describe_columns(size=[1, 3, 10, 20], share=list("aabb"))
    assert actual.row(0, named=True) == {
        "cluster": 0,
        "size": 2,
        "share": 0.5,
        "size_centre": 2.0,
        "size_median": 2.0,
        "share_centre": "a",
        "traits": ["share=a", "low size"],
    }


@pytest.mark.parametrize("name", ["lon", "Longitude", "pickup_lng", "dropoffLon", "long"])
def test_longitudes_wrap_around_at_the_date_line(name):
    result = describe_columns(lat=[0] * 4, **{name: [179.0, -177.0, -10.0, 30.0]})
    assert result[name].to_list() == [-179, 10]
    assert describe_columns(lat=[0] * 4, **{name: [359.0, 3.0, 190.0, 200.0]})[name].to_list() == [
        1,
        195,
    ]


def test_other_columns_wrap_around_only_on_request():
    frame = pl.DataFrame({"long": [179, -177], "salon": [179, -177], "lon": [179, -177]})
    describe_single_cluster = frame.with_columns(cluster=0).mine.describe_clusters
    assert describe_single_cluster()[frame.columns].row(0) == (1, 1, -179)
    assert describe_single_cluster(longitude="long")[frame.columns].row(0) == (-179, 1, 1)
    with pytest.raises(ValueError, match="`longitude` must name"):
        describe_single_cluster(longitude="x")


@pytest.mark.parametrize(("factor", "offset"), [(2.0**600, 0), (2.0**-600, 0), (1, 2**60)])
def test_traits_do_not_depend_on_magnitude(factor, offset):
    result = describe_columns(x=[value * factor + offset for value in (0, 2, 4, 6)])
    assert result["traits"].to_list() == [["low x"], ["high x"]]
    assert result["x"].to_list() == pytest.approx([factor + offset, 5 * factor + offset], abs=0)


def test_rounding_error_is_not_a_trait():
    assert describe_columns(x=[0.3, 0.3, 0.1 + 0.2, 0.1 + 0.2])["traits"].to_list() == [[], []]


def test_medians_accompany_means_and_one_row_makes_no_trait():
    frame = pl.DataFrame(
        {"x": [1, 2, 900, 1, 2, 3], "plan": list("aabaaa"), "cluster": [*"pppqqq"]}
    )
    result = frame.with_columns(x_median=0).mine.describe_clusters()
    assert result["x", "x_median_", "traits"].rows() == [(301, 2, []), (2, 2, [])]


def test_terms_are_ranked_as_their_indicator_columns():
    items = [
        ["tea", "jam"],
        ["tea", "jam", "rare"],
        ["tea"],
        [],
        ["beer"],
        ["beer"],
        ["beer", "tea"],
    ]
    frame = pl.DataFrame({"items": items, "cluster": [0, 0, 0, 0, 1, 1, 1]})
    result = frame.mine.describe_clusters(min_effect=0)
    indicators = {
        item: pl.col("items").list.contains(item) for item in ("beer", "jam", "rare", "tea")
    }
    traits = frame.select("cluster", **indicators).mine.describe_clusters(top=4, min_effect=0)
    expected = [[trait[5:] for trait in row if "high" in trait] for row in traits["traits"]]
    assert result["items"].to_list() == expected == [["jam", "tea"], ["beer"]]
    assert result["traits"][1].to_list() == ["items=beer"]
