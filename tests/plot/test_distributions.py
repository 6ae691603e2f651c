from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import polars_mine as pm
from polars_mine.core.bins import INDEXED_BINS

RNG = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {"x": RNG.standard_t(8, 3000), "y": RNG.random(3000), "kind": ["a", "b"] * 1500}
)


@given(
    st.lists(st.integers(-50, 50), min_size=1, max_size=30),
    st.sampled_from([1, 0.1, 2**-60, 1e12]),
    st.sampled_from([0, 1.7e9]),
    st.integers(1, 50),
)
def test_each_bar_counts_the_values_between_its_ends(integers, scale, shift, bins):
    values = np.array(integers, float) * scale + shift
    bars = pl.DataFrame({"x": values}).mine.plot.histogram("x", bins=bins).data
    assert bars["count"].sum() == len(values) and bars.height <= bins + 2
    for start, end, count in bars["start", "end", "count"].rows():
        assert count == np.count_nonzero((start <= values) & (values < end))


def test_bars_are_round_and_never_split_whole_numbers():
    def compute_bar_edges(values, bins):
        return pl.DataFrame({"x": values}).mine.plot.histogram("x", bins=bins).data["start", "end"]

    assert compute_bar_edges([0.1, 0.3, 0.7], 7).rows() == [(0.1, 0.2), (0.3, 0.4), (0.7, 0.8)]
    assert compute_bar_edges([1, 2, 2], 60).rows() == [(1, 2), (2, 3)]


def test_extreme_value_is_hidden_and_reported():
    chart = pl.DataFrame({"x": [*range(10)] * 50 + [10**6]}).mine.plot.histogram("x")
    assert chart.data["count"].to_list() == [50] * 10
    assert chart.title.subtitle == ["Out of view: 1 row with x outside 0 to 10"]


def test_bars_stack_by_cluster():
    rows = pl.DataFrame({"x": [1, 1, 1, 2], "kind": list("baaa")})
    bars = rows.mine.plot.histogram("x", cluster="kind").data
    assert bars["cluster", "bottom", "top"].rows() == [("a", 0, 2), ("b", 2, 3), ("a", 0, 1)]


def test_edges_are_drawn_in_the_units_that_their_step_saw():
    rows = pl.DataFrame({"x": [100, 110, 190, 200]})
    model = rows.mine.fit(pm.Normalize("x", method="minmax"), pm.Discretize("x", bins=2))
    chart = rows.mine.plot.histogram("x", model)
    assert chart.layer[1].data["edge", "label"].rows() == [(0.5, "[0.5, inf)")]
    assert chart.data["start"].min() == 0 and chart.data["start"].max() == 1


def test_edges_are_drawn_per_group():
    rows = pl.DataFrame({"x": [0, 2, 10, 20], "shop": list("aabb")})
    model = rows.mine.fit(pm.Discretize("x", bins=2, by="shop"))
    panels = rows.mine.plot.histogram("x", model, by="shop").concat
    assert [panel.layer[1].data["edge"].item() for panel in panels] == [1, 15]
    with pytest.raises(ValueError, match="`by=`"):
        rows.mine.plot.histogram("x", model)


def test_dates_lie_on_a_time_axis():
    rows = pl.DataFrame({"day": [date(2024, 1, 1), date(2024, 1, 21)]})
    chart = rows.mine.plot.histogram("day", pm.Discretize("day", bins=2))
    edge = datetime(2024, 1, 11, tzinfo=UTC).timestamp() * 1000
    assert chart.layer[1].data["edge", "text"].rows() == [(edge, "2024-01-11")]
    assert chart.to_dict()["layer"][0]["encoding"]["x"]["type"] == "temporal"


def test_box_plot_matches_tukey_definition():
    chart = ROWS.mine.plot.distribution("x", cluster="kind")
    values = ROWS.filter(kind="b")["x"].to_numpy()
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75])
    is_inside = (values >= q1 - 1.5 * (q3 - q1)) & (values <= q3 + 1.5 * (q3 - q1))
    expected = [1500, values[is_inside].min(), q1, median, q3, values[is_inside].max()]
    assert_allclose(chart.data.row(1)[1:], expected)
    assert_allclose(chart.layer[-1].data.filter(cluster="b")["x"], np.sort(values[~is_inside]))


def test_every_step_of_the_ecdf_is_exact_and_none_is_far_from_the_last():
    curve = ROWS.mine.plot.distribution("x", "ecdf", cluster="kind").data.filter(cluster="a")
    values = ROWS.filter(kind="a")["x"].sort()
    assert curve.row(0) == (values[0], "a", 0)
    assert_allclose(curve["share"][1:], values.search_sorted(curve["x"][1:], "right") / 1500)
    assert curve["share"].diff().max() < 0.005 and curve["share"][-1] == 1


def test_pareto_counts_the_items_of_lists_against_all_items():
    baskets = pl.DataFrame({"items": [["b", "a"], ["b", "c", None], [], ["b"]]})
    chart = baskets.mine.plot.distribution("items", "pareto", top=2)
    assert chart.data["value", "top"].rows() == [("a", 1), ("b", 3)]
    assert chart.layer[1].data.rows() == [("b", pytest.approx(0.6)), ("a", pytest.approx(0.8))]


def test_the_grid_counts_the_rows_in_each_cell():
    cells = ROWS.mine.plot.distribution(["x", "y"], "histogram2d", cluster="kind", bins=4).data
    assert cells["count"].sum() == ROWS.height
    for cell in cells.iter_rows(named=True):
        is_inside = [pl.col(n).is_between(cell[n], cell[f"{n}2"], "left") for n in "xy"]
        assert cell["count"] == ROWS.filter(*is_inside, kind=cell["cluster"]).height


@pytest.mark.parametrize("kind", ["box", "ecdf", "pareto", "histogram2d"])
def test_many_clusters_are_cut_to_the_largest(kind):
    x, y = RNG.standard_t(3, (2, 60_000))
    rows = pl.DataFrame({"x": x, "y": y, "id": np.arange(60_000) % 25})
    columns = ["x", "y"] if kind == "histogram2d" else "x"
    options = {"bins": 500} if kind == "histogram2d" else {}
    chart = rows.mine.plot.distribution(columns, kind, cluster="id", **options)
    assert "of 25 values of id, the most frequent" in chart.title.subtitle[0]
    chart.to_dict()  # Altair raises for too large a table


def test_missing_values_are_dropped_per_column():
    rows = pl.DataFrame({"a": [1.0, None, float("nan")], "b": [1, 2, 3]})
    panels = rows.mine.plot.distribution(["a", "b"]).concat
    assert [panel.data["count"].item() for panel in panels] == [1, 3]


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda plot: plot.distribution("kind"), TypeError, 'kind="pareto"'),
        (lambda plot: plot.distribution("x", "histogram2d"), ValueError, "requires two columns"),
        (lambda plot: plot.histogram("x", [0, 1]), TypeError, "pm.Discretize"),
        (lambda plot: plot.histogram("x", pm.Discretize("y")), ValueError, 'step for "x"'),
    ],
)
def test_invalid_arguments_raise(draw, error, message):
    with pytest.raises(error, match=message):
        draw(ROWS.mine.plot)


def test_float32_values_fall_in_the_bin_that_starts_at_them():
    frame = pl.DataFrame({"x": pl.Series([i / 10 for i in range(11)], dtype=pl.Float32)})
    bars = frame.mine.plot.histogram("x", bins=11).data
    assert bars.select("start", "count").rows() == [(i / 10, 1) for i in range(11)]


@pytest.mark.parametrize("options", [{"bins": 5}, {"top": 5}, {"kind": "pareto", "bins": 5}])
def test_inapplicable_option_raises(options):
    with pytest.raises(ValueError, match="would be ignored"):
        pl.DataFrame({"x": [1]}).mine.plot.distribution("x", **options)


def test_lazy_bins_are_drawn_in_bin_order_without_their_index():
    bins = pl.Series(["1: [5, 10)", "2: [10, inf)", "0: [-inf, 5)"], dtype=INDEXED_BINS)
    frame, expected = (
        pl.DataFrame({"x": [1, 2, 3], "bin": bins}),
        ["[-inf, 5)", "[5, 10)", "[10, inf)"],
    )
    assert frame.mine.plot.distribution("x", cluster="bin").data["cluster"].to_list() == expected
    assert frame.mine.plot.distribution("bin", "pareto").data["value"].to_list() == expected
    assert (
        frame.mine.confusion("bin", "bin").mine.plot.confusion().data["row"].to_list() == expected
    )
