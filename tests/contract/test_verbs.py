"""What is true of every frame verb."""

import inspect
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import polars.selectors as cs
import pytest
from polars.exceptions import ColumnNotFoundError
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from tests.contract.cases import load_cases

CASES = load_cases()
NOT_FRAME_VERBS = {"fit", "apply", "plot"}  # the first two are held through every step


def parametrize_cases(condition=lambda case: True):
    cases = [case for case in CASES if condition(case)]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def assert_same(left, right, **options):
    """Compare frames, taking an Enum and a Categorical with the same labels as equal."""
    labels = (cs.enum() | cs.categorical()).cast(pl.String)
    left, right = (
        frame.with_columns(strip_bin_index(s) for s in frame if is_indexed_bins(s.dtype))
        for frame in (left, right)
    )
    assert_frame_equal(
        left.with_columns(labels), right.with_columns(labels), rel_tol=1e-9, **options
    )


def create_recording_source(frame):
    """Return a lazy source, and a list that gains the columns of each read."""
    reads = []

    def read_batches(columns, predicate, row_count, batch_size):
        reads.append(columns or frame.columns)
        rows = frame.select(reads[-1])
        yield (rows if predicate is None else rows.filter(predicate))[:row_count]

    return register_io_source(read_batches, schema=frame.schema), reads


def list_public_names(namespace):
    return {name for name in dir(namespace) if not name.startswith("_")}


def test_every_verb_has_a_case():
    assert list_public_names(pl.DataFrame().mine) - NOT_FRAME_VERBS == {case.verb for case in CASES}


@pytest.mark.parametrize("namespace", [pl.DataFrame().mine, pl.col("x").mine])
def test_every_verb_documents_itself(namespace):
    for name in list_public_names(namespace) - {"plot"}:
        method = getattr(namespace, name)
        assert ">>>" in method.__doc__, name
        assert "args" not in inspect.signature(method).parameters, name


@parametrize_cases()
def test_eager_and_both_lazy_engines_agree(case):
    eager, plan = case(case.frame), case(case.frame.lazy())
    assert isinstance(eager, pl.DataFrame) and isinstance(plan, pl.LazyFrame)
    assert eager.height
    for engine in ("streaming", "in-memory"):
        result = plan.collect(engine=engine)
        assert result.schema == plan.collect_schema()
        assert_same(result, eager)


@parametrize_cases()
def test_reads_nothing_early_and_nothing_unused(case):
    source_frame, reads = create_recording_source(case.frame.with_columns(unused=pl.lit(b"bytes")))
    plan = case(source_frame)
    plan.collect_schema()
    assert not reads
    if case.keeps_rows or case.keeps_columns:
        plan = plan.drop("unused")
    plan.collect()
    assert reads and not any("unused" in columns for columns in reads)


@parametrize_cases()
def test_later_operations_do_not_change_the_result(case):
    plan = case(case.frame.lazy())
    full_result = plan.collect()
    first, last = full_result.columns[0], full_result.columns[-1]
    assert_same(plan.head(3).collect(), full_result.head(3))
    assert_same(plan.select(last).collect(), full_result.select(last))
    for name in (first, last, *full_result.columns[1:2]):
        # Polars' own sums may differ in their last bits from run to run.
        rounded = (
            pl.col(name).cast(pl.Float32) if full_result[name].dtype.is_float() else pl.col(name)
        )
        predicate = rounded.hash() % 2 == 0
        assert_same(plan.filter(predicate).collect(), full_result.filter(predicate))


@parametrize_cases()
def test_result_survives_parquet(case):
    result, file = case(case.frame), io.BytesIO()
    result.write_parquet(file)
    assert_frame_equal(pl.read_parquet(file.getvalue()), result)


@parametrize_cases()
def test_empty_input_gives_the_full_schema(case):
    for options in ({}, {"by": "shop"})[: 1 + case.takes_by]:
        result = case(case.frame.clear().lazy(), **options).collect()
        assert result.schema == case(case.frame.lazy(), **options).collect_schema()
        assert result.is_empty()


@parametrize_cases(lambda case: case.keeps_rows)
def test_row_order_and_other_columns_are_preserved(case):
    frame = case.frame.with_columns(other=pl.int_range(pl.len()).cast(pl.String).cast(pl.Binary))
    for options in ({}, {"by": "shop"})[: 1 + case.takes_by]:
        assert_frame_equal(case(frame, **options)["shop", "other"], frame["shop", "other"])


@parametrize_cases(lambda case: case.keeps_rows)
def test_never_overwrites_a_column(case):
    for added_column in set(case(case.frame).columns) - set(case.frame.columns):
        with pytest.raises(ValueError, match="already exists"):
            case(case.frame.with_columns(pl.lit(b"mine").alias(added_column)))


@parametrize_cases(lambda case: case.takes_by)
def test_by_equals_a_loop_over_groups(case):
    grouped_result = case(case.frame, by="shop")
    if not case.keeps_rows:
        assert grouped_result.columns[0] == "shop"
    for shop in ("north", "south", None):
        in_group = pl.col("shop").eq_missing(shop)
        # Columns that hold row numbers count within the frame that they were given.
        ignored = cs.by_name("shop", "left", "right", "neighbors", require_all=False)
        group_case = case
        if case.verb == "measure_drift":  # its reference frame is grouped too
            group_case = replace(case, args=(case.args[0].filter(in_group), *case.args[1:]))
        group_result = group_case(case.frame.filter(in_group)).drop(ignored)
        assert_same(grouped_result.filter(in_group).drop(ignored), group_result)


@parametrize_cases(lambda case: case.takes_by)
def test_unknown_column_is_named_at_the_call(case):
    with pytest.raises(ColumnNotFoundError, match=r"`by`.*shpo.*shop"):
        case(case.frame.lazy(), by="shpo")


@parametrize_cases()
def test_same_result_on_any_thread_count(case, use_threads):
    expected = case(case.frame)
    for threads in (1, 5):
        use_threads(threads)
        assert_same(case(case.frame), expected)


@parametrize_cases()
def test_chunked_and_sliced_input_is_read_right_and_left_alone(case):
    frame = case.frame
    before = frame.serialize()
    padded = pl.concat([frame.tail(2), frame], rechunk=True)
    chunked = pl.concat([padded[2:5], padded[5:]], rechunk=False)
    assert_same(case(chunked), case(frame))
    assert_same(case(padded[2:]), case(frame))
    assert_frame_equal(frame, pl.DataFrame.deserialize(io.BytesIO(before)))


@parametrize_cases()
def test_runs_from_several_threads_at_once(case):
    expected = case(case.frame)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(case, [case.frame] * 4):
            assert_same(result, expected)


@parametrize_cases()
def test_plan_can_be_pickled(case):
    plan = case(case.frame.lazy())
    assert_same(pickle.loads(pickle.dumps(plan)).collect(), plan.collect())


@parametrize_cases(lambda case: case.step)
@pytest.mark.parametrize("by", [None, "shop"])
def test_model_is_the_same_after_saving_and_in_batches(case, by, tmp_path):
    model = case.frame.lazy().mine.fit(case.step(*case.args, **case.options, by=by))
    model.save(tmp_path / "model.mine")
    loaded = pm.load(tmp_path / "model.mine")
    assert repr(loaded) == repr(model)
    assert_frame_equal(loaded.summary(), model.summary())
    applied = case.frame.mine.apply(model)
    plan = case.frame.lazy().mine.apply(loaded)
    assert plan.collect_schema() == applied.schema
    assert_frame_equal(plan.collect(), applied)
    assert case.frame.clear().mine.apply(loaded).schema == applied.schema
    if case.options.get("method") != "interpolate":  # which looks at a row's neighbours
        batches = [part.mine.apply(loaded) for part in case.frame.iter_slices(40)]
        assert_same(pl.concat(batches), applied)


@parametrize_cases(lambda case: case.step)
def test_unseen_group_gets_null(case):
    model = case.frame.mine.fit(case.step(*case.args, **case.options, by="shop"))
    unseen_rows = case.frame.with_columns(shop=pl.lit("west"))
    result = unseen_rows.mine.apply(model)
    if case.verb == "impute":  # nothing is filled, and nothing that was there is lost
        assert_same(result.fill_nan(None), unseen_rows.fill_nan(None))
    else:
        changed = [
            s for s in result if not (s.name in unseen_rows and s.equals(unseen_rows[s.name]))
        ]
        assert changed and all(series.null_count() == len(series) for series in changed)
