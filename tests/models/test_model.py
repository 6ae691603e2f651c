import pickle

import polars as pl
import polars.selectors as cs
import pytest
from polars.exceptions import ColumnNotFoundError
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.contract.cases import make_table
from tests.contract.test_verbs import create_recording_source

XY = ["x", "y"]


def test_steps_run_in_order():
    frame = make_table()
    steps = pm.Impute(XY), pm.Normalize(cs.float(), suffix="_z"), pm.Discretize("x_z", bins=3)
    model = frame.mine.fit(*steps, pm.Binarize(cs.enum()))
    expected = frame.mine.impute(XY).mine.normalize(cs.float(), suffix="_z")
    expected = expected.mine.discretize("x_z", bins=3).mine.binarize("x_z")
    assert_frame_equal(frame.mine.apply(model), expected)
    assert model.steps[1].columns == ("x", "y", "z")
    assert_frame_equal(model.summary(-4), model.summary(0))


def test_fit_reads_only_its_columns_and_checks_every_step_first():
    source, reads = create_recording_source(make_table())
    with pytest.raises(ColumnNotFoundError, match='Did you mean "colour"'):
        source.mine.fit(pm.Impute("x"), pm.Binarize("color"))
    assert not reads
    source.mine.fit(pm.Impute("x"), pm.Normalize(XY))
    assert reads == [XY]


@pytest.mark.parametrize("by", [None, "shop"])
def test_apply_needs_no_node_that_holds_all_rows(by, tmp_path):
    make_table().write_parquet(tmp_path / "rows")
    steps = [
        pm.Impute(XY, by=by),
        pm.Normalize(XY, method="l2", by=by),
        pm.Normalize("x", method="rank", by=by),
        pm.Normalize("y", method="minmax", by=by),
        pm.Discretize("z", by=by),
        pm.Binarize(["colour", "z"], min_count=2, by=by),
    ]
    plan = pl.scan_parquet(tmp_path / "rows").mine.apply(make_table().mine.fit(*steps))
    graph = plan.show_graph(raw_output=True, engine="streaming", plan_stage="physical")
    for node in ("in-memory-map", "columnar-function", "multiplexer", "reduce", "window"):
        assert node not in graph


def test_a_model_cannot_be_changed():
    frame, names = make_table(), ["x"]
    model = frame.mine.fit(pm.Normalize(names))
    before = frame.mine.apply(model)
    names.append("y")
    model.summary()[0, "center"] = 99.0
    model.learned[0].tables["scales"][0, "center"] = 99.0
    model.learned[0].tables.clear()
    model.learned[0].schema.clear()
    for change in (lambda: setattr(model, "steps", ()), lambda: delattr(model, "_steps")):
        with pytest.raises(AttributeError, match="immutable"):
            change()
    assert_frame_equal(frame.mine.apply(model), before)
    assert_frame_equal(frame.mine.apply(pickle.loads(pickle.dumps(model))), before)


def test_columns_are_matched_by_name_and_dtype():
    june = pl.DataFrame({"shop": ["a", "a"], "till": [1, 1], "x": [0.0, 4.0]})
    model = june.mine.fit(pm.Normalize("x", method="minmax", by=["shop", "till"]))
    july = pl.DataFrame({"x": [1], "till": [1], "shop": ["a"]})
    july = july.cast({"shop": pl.Categorical, "till": pl.UInt8})
    assert july.mine.apply(model)["x"].to_list() == [0.25]
    assert july.with_columns(x=None).mine.apply(model)["x"].to_list() == [None]
    with pytest.raises(ColumnNotFoundError, match='"x"'):
        july.lazy().drop("x").mine.apply(model)
    with pytest.raises(TypeError, match=r'"x" was Float64.*String'):
        july.cast({"x": pl.String}).mine.apply(model)
    with pytest.raises(TypeError, match=r'"x" was Float64.*Date'):
        july.lazy().cast({"x": pl.Date}).mine.apply(model)


def test_invert_undoes_scaling_around_other_steps():
    frame = make_table().drop_nans().drop_nulls(XY)
    steps = pm.Impute(XY), pm.Normalize(XY, method="log"), pm.Normalize(XY)
    model = frame.mine.fit(*steps, pm.DecisionTree(XY, target="label"))
    assert_frame_equal(model.invert(frame.mine.apply(model)).drop("prediction"), frame)


@pytest.mark.parametrize(
    "step", [pm.Discretize("x"), pm.Normalize(XY, method="l2"), pm.DecisionTree(XY, target="label")]
)
def test_non_invertible_steps_raise(step):
    with pytest.raises(ValueError, match="cannot be inverted"):
        make_table().mine.fit(step).invert(make_table())


def test_views():
    model = make_table().mine.fit(pm.Impute(XY), pm.DecisionTree(XY, target="label"))
    assert model.summary(view="importances").height == 2
    with pytest.raises(ValueError, match="one summary"):
        model.summary(0, view="importances")


def test_invalid_arguments():
    frame = make_table()
    model = frame.mine.fit(pm.Normalize("x"))
    for call in (
        frame.mine.fit,
        lambda: frame.mine.fit(pm.Normalize),
        lambda: frame.mine.apply("f"),
    ):
        with pytest.raises(TypeError, match="takes"):
            call()
    with pytest.raises(ValueError, match="`step`"):
        model.summary(1)
    with pytest.raises(ColumnNotFoundError, match='"x"'):
        model.invert(frame.drop("x"))


@pytest.mark.parametrize(
    ("fitted", "applied"),
    [
        (pl.Int64, pl.Float64),
        (pl.Float32, pl.UInt8),
        (pl.Int128, pl.UInt64),
        (pl.Decimal(9, 2), pl.Int8),
        (pl.Int64, pl.Decimal(9, 2)),
        (pl.Datetime("ms"), pl.Datetime("ns")),
        (pl.Duration("us"), pl.Duration("ms")),
        (pl.String, pl.Categorical("shop")),
    ],
)
@pytest.mark.parametrize("step", [pm.Normalize("x", by="shop"), pm.KMeans("x", k=2, by="shop")])
def test_equal_keys_match_in_any_dtype(fitted, applied, step):
    rows = pl.DataFrame({"shop": [0, 0, 100, 100, None, None], "x": [0.0, 2, 10, 30, 7, 5]})
    if fitted.is_temporal():
        rows = rows.with_columns(pl.col("shop") * 1000)
    rows = rows.cast({"shop": fitted})
    model = rows.mine.fit(step)
    result = rows.cast({"shop": applied}).mine.apply(model)
    assert_frame_equal(result.drop("shop"), rows.mine.apply(model).drop("shop"))
    assert result.schema["shop"] == applied


@pytest.mark.parametrize(
    ("fitted", "applied"),
    [
        (pl.Series([2**60 + 1]), pl.Series([2.0**60])),
        (pl.Series([2.0**60]), pl.Series([2**60 + 1])),
        (pl.Series([1.5]), pl.Series([1])),
        (pl.Series([300]), pl.Series([None], dtype=pl.Int8)),
        (pl.Series([1001]).cast(pl.Datetime("us")), pl.Series([1]).cast(pl.Datetime("ms"))),
    ],
)
def test_keys_that_are_equal_only_after_rounding_do_not_match(fitted, applied):
    model = pl.DataFrame({"key": fitted, "x": 1.0}).mine.fit(pm.Normalize("x", by="key"))
    assert pl.DataFrame({"key": applied, "x": 1.0}).mine.apply(model)["x"].to_list() == [None]


def test_all_null_columns_take_the_fitted_dtype():
    rows = pl.DataFrame({"x": [1.0, 3.0], "pet": ["cat", "cat"]})
    model = rows.mine.fit(pm.Impute("x"), pm.Impute("pet", method="mode"))
    empty = pl.scan_csv(b"id,x\n1,\n2,\n").with_columns(pet=float("nan"))
    assert empty.mine.apply(model).collect().rows() == [(1, 2.0, "cat"), (2, 2.0, "cat")]
