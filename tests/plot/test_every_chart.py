"""Contract tests for every chart."""

import inspect
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import vl_convert

import polars_mine as pm
from polars_mine.plot.figure import MAX_ROWS

X, Y, Z, GROUP = 'a.b[0] "q"', "it's <b>&amp;</b>\\", "^a$", "constructor"
LABELS = ["x.y[1]", "<i>'z'</i>\\", "toString"]


def make_frame(row_count):
    rng = np.random.default_rng(0)
    group = np.arange(row_count) % 3
    x, y, z = rng.normal(4 * group, 1, (3, row_count))
    baskets = pl.Series([LABELS, LABELS[:2], LABELS[1:]]).gather(group)
    labels = pl.Series(LABELS).gather(group)
    shop = np.arange(row_count) // 3 % 2
    return pl.DataFrame({X: x, Y: y, Z: z, GROUP: labels, "items": baskets, "shop": shop})


def get_frame(frame, by):
    return frame


def add_series(frame, by):
    return frame.with_columns(s=frame[X, Y, Z].to_numpy())


def mine_rules(frame, by):
    return frame.mine.rules(min_count=1, by=by)


def compare_rules(frame, by):
    return frame.mine.compare_rules(mine_rules(frame, by), period=GROUP, by=by)


def fit_tree_nodes(frame, by):
    return frame.mine.fit(pm.DecisionTree(X, target=GROUP, by=by)).summary(view="nodes")


def summarize_bins(frame, by):
    rows = frame.with_columns(
        pl.when(pl.col("items").list.len() < 3).then(GROUP), is_high=frame[Y] > 2
    )
    return rows.mine.fit(pm.Discretize([X, GROUP], target="is_high", by=by)).summary()


def predict_classes(frame, by):
    return frame.mine.decision_tree(X, target=GROUP, probabilities=True, by=by)


CLUSTER_OPTION = {"cluster": GROUP}
# The chart name, its frame builder, its options, and the text that it must show.
MULTI_GROUP_CASES = [
    ("roc", predict_classes, {"truth": GROUP}, [GROUP, "True positive rate"]),
    ("precision_recall", predict_classes, {"truth": GROUP}, [GROUP, "Recall"]),
    ("rules", mine_rules, {}, ["Support", "Confidence", "Lift"]),
    ("flow", get_frame, {"events": "items"}, ["Step", *LABELS]),
    (
        "scatter",
        get_frame,
        {"columns": [X, Y], "label": Z, **CLUSTER_OPTION},
        [X, Y, GROUP, *LABELS],
    ),
    ("scatter", get_frame, {"columns": [X, Y, Z], **CLUSTER_OPTION}, LABELS),
    ("profile", get_frame, {"columns": [X, Y, Z], **CLUSTER_OPTION}, [X, Y, Z, GROUP, *LABELS]),
    ("parallel", get_frame, {"columns": [X, Y, Z], **CLUSTER_OPTION}, [X, Y, Z, GROUP, *LABELS]),
    ("star", get_frame, {"columns": [X, Y, Z], **CLUSTER_OPTION}, [X, Y, Z, GROUP, *LABELS]),
    ("scatter_matrix", get_frame, {"columns": [X, Y, Z], **CLUSTER_OPTION}, [X, Y, Z, *LABELS]),
    ("locations", get_frame, {"columns": [X, Y], **CLUSTER_OPTION}, [X, Y, *LABELS]),
    ("contours", get_frame, {"columns": [X, Y], **CLUSTER_OPTION}, [X, Y, *LABELS]),
    ("heatmap", get_frame, {"columns": [X, Y, Z]}, [X, Y, Z]),
    ("series", add_series, {"column": "s", **CLUSTER_OPTION}, [GROUP, *LABELS]),
    ("distribution", get_frame, {"columns": GROUP, "kind": "pie"}, [GROUP, *LABELS]),
    ("distribution", get_frame, {"columns": X, "kind": "stem", **CLUSTER_OPTION}, [X, *LABELS]),
    ("similarity", get_frame, {"columns": [X, Z], "sample": 12, **CLUSTER_OPTION}, LABELS),
    (
        "histogram",
        get_frame,
        {"column": Y, "edges": pm.Discretize(Y, bins=[0]), **CLUSTER_OPTION},
        [Y, *LABELS],
    ),
    ("distribution", get_frame, {"columns": [Y, Z], **CLUSTER_OPTION}, [Y, Z, *LABELS]),
    ("distribution", get_frame, {"columns": X, "kind": "ecdf", **CLUSTER_OPTION}, [X, *LABELS]),
    ("distribution", get_frame, {"columns": GROUP, "kind": "pareto"}, [GROUP, *LABELS]),
    (
        "distribution",
        get_frame,
        {"columns": [X, Y], "kind": "histogram2d", **CLUSTER_OPTION},
        [X, Y, *LABELS],
    ),
    (
        "silhouette",
        lambda frame, by: frame.mine.silhouette(X, sample=99, by=by, **CLUSTER_OPTION),
        CLUSTER_OPTION,
        LABELS,
    ),
]
SINGLE_GROUP_CASES = [
    ("itemsets", lambda frame, by: frame.mine.itemsets(min_count=1, by=by), {}, LABELS),
    ("rules", mine_rules, {"kind": "matrix"}, LABELS),
    ("rules", mine_rules, {"kind": "network"}, [*LABELS, "Lift"]),
    ("trend", compare_rules, {}, [GROUP, "Confidence", *LABELS]),
    ("elbow", lambda frame, by: frame.mine.choose_k(X, 4, sample=99, by=by), {}, ["Choice of k"]),
    ("k_distances", lambda frame, by: frame.mine.k_distances(X, by=by), {}, ["k-distances"]),
    (
        "dendrogram",
        lambda frame, by: frame.mine.linkage(X, method="single", by=by),
        {"k": 3},
        ["Height"],
    ),
    (
        "subgroups",
        lambda frame, by: frame.mine.find_subgroups(GROUP, target=X, by=by),
        {},
        [f"{GROUP} = {LABELS[2]}"],
    ),
    ("bins", summarize_bins, {}, ["Weight of evidence", "missing"]),
    ("tree", fit_tree_nodes, {}, ["All rows", *LABELS]),
    ("confusion", lambda frame, by: frame.mine.confusion(GROUP, GROUP, by=by), {}, LABELS),
    (
        "scree",
        lambda frame, by: frame.mine.fit(pm.PCA([X, Y], by=by)).summary(),
        {},
        ["pc1", "pc2"],
    ),
    ("correlation", lambda frame, by: frame.mine.correlation([X, Y, Z], by=by), {}, [X, Y, Z]),
]
CASES = MULTI_GROUP_CASES + SINGLE_GROUP_CASES
parametrize_charts = pytest.mark.parametrize(
    ("name", "result", "options", "shown"),
    CASES,
    ids=[f"{name} {options.get('kind', '')}".strip() for name, _, options, _ in CASES],
)


def draw_chart(frame, name, **options):
    return getattr(frame.mine.plot, name)(**options)


def to_spec(chart):
    """Return the chart as strict JSON. Rendering validates more than the schema does."""
    return json.loads(json.dumps(chart.to_dict(validate=False), allow_nan=False))


def render_texts(spec):
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(spec))
    return [text.strip() for element in svg.findall(".//{*}text") for text in element.itertext()]


def collect_encodings(spec):
    children = [*spec.get("layer", []), *spec.get("concat", []), *filter(None, [spec.get("spec")])]
    return [
        spec.get("encoding", {}),
        *(encoding for child in children for encoding in collect_encodings(child)),
    ]


def test_every_chart_has_a_case_and_documents_itself():
    plot = pl.DataFrame().mine.plot
    names = {name for name in dir(plot) if not name.startswith("_")}
    assert names == {name for name, *_ in CASES}
    for name in names:
        assert ">>>" in getattr(plot, name).__doc__
        assert "by" in inspect.signature(getattr(plot, name)).parameters


@parametrize_charts
def test_names_stay_text_and_axes_have_titles(name, result, options, shown):
    spec = to_spec(draw_chart(result(make_frame(30), None).lazy(), name, **options))
    assert set(shown) <= set(render_texts(spec))
    assert any("tooltip" in encoding for encoding in collect_encodings(spec))
    for axis in ("x", "y"):
        channels = [encoding[axis] for encoding in collect_encodings(spec) if axis in encoding]
        axis_specs = [channel.get("axis", {}) for channel in channels]
        is_hidden = all(axis_spec is None for axis_spec in axis_specs)
        assert is_hidden or any(child and child.get("title") for child in channels + axis_specs)


@parametrize_charts
def test_control_characters_and_script_markup_stay_text(name, result, options, shown):
    unsafe = ["a\x0b\x00\uffff", "</ScRipt><!--<script>", "b\n\u2028c"]
    renamed = dict(zip(LABELS, unsafe))
    frame = make_frame(30).with_columns(
        pl.col(GROUP).replace(renamed).cast(pl.Categorical("labels")),
        pl.col("items").list.eval(pl.element().replace(renamed)),
        shop=pl.lit("".join(unsafe)),
    )
    chart = draw_chart(result(frame, "shop"), name, by="shop", **options)
    spec = to_spec(chart)
    assert not re.search("</?script|<!--", json.dumps(spec), re.IGNORECASE)
    # `texts` parses the SVG as XML, as the PNG renderer does.
    assert ("a\u240b\u2400\ufffd" in " ".join(render_texts(spec))) >= (LABELS[0] in shown)


def test_unsafe_column_names_and_labels_are_saved_as_png_and_html(tmp_path):
    unsafe = "x\x0b\n\u2028</script>"
    frame = pl.DataFrame({unsafe: [1, 2], "y": [1, 2], f"{unsafe}!": [unsafe, "b"]})
    chart = frame.mine.plot.scatter([unsafe, "y"], cluster=f"{unsafe}!")
    assert any("x\u240b" in text for text in render_texts(to_spec(chart)))
    chart.save(tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    html = (chart | chart).to_html()
    assert html.count("</script>") == html.count("<script")


@parametrize_charts
def test_groups_get_a_panel_each_as_if_drawn_alone(name, result, options, shown):
    grouped = result(make_frame(60), "shop")
    grouped_spec = to_spec(draw_chart(grouped, name, by="shop", **options))
    single_spec = to_spec(draw_chart(grouped.filter(shop=1), name, **options))
    assert single_spec["datasets"].items() <= grouped_spec["datasets"].items()
    assert ": shop = 1" in json.dumps(grouped_spec)


@parametrize_charts
def test_empty_frame_is_reported_in_subtitle(name, result, options, shown):
    chart = draw_chart(result(make_frame(30), None).clear(), name, **options)
    assert "No rows to draw" in json.dumps(to_spec(chart))


@pytest.mark.compiled
@parametrize_charts
def test_many_rows_give_a_small_chart(name, result, options, shown):
    spec = to_spec(draw_chart(result(make_frame(30_000), None), name, **options))
    assert max(map(len, spec["datasets"].values())) <= MAX_ROWS


@pytest.mark.parametrize(
    "name",
    sorted({case[0] for case in CASES if case[1] not in (get_frame, add_series, predict_classes)}),
)
def test_wrong_frame_error_names_the_verb(name):
    with pytest.raises(ValueError, match=rf"`plot.{name}` draws the result of \.mine\."):
        draw_chart(make_frame(3), name)


@pytest.mark.parametrize(("name", "result", "options"), [case[:3] for case in SINGLE_GROUP_CASES])
def test_mixed_groups_error_suggests_by(name, result, options):
    with pytest.raises(ValueError, match="`by=`"):
        draw_chart(result(make_frame(60), "shop"), name, **options)


def test_only_the_first_groups_are_drawn():
    frame = pl.DataFrame({"x": range(30), "shop": range(30)})
    chart = frame.mine.plot.histogram("x", by="shop")
    assert (len(chart.concat), chart.title.text) == (12, "The first 12 of 30 groups")


def test_without_altair_the_error_says_what_to_install():
    script = """
import sys, polars, polars_mine
sys.modules["altair"] = None
polars.DataFrame().mine.plot
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert '"plot" extra' in error and "pip install" in error
