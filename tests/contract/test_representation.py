"""Equal values give equal results in any dtype, chunk layout, execution mode and backend."""

import inspect
from dataclasses import replace

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_mine as pm
from polars_mine.core.sparse import is_bag
from tests.contract.transforms import (
    assert_same_values,
    fit_case,
    get_feature_columns,
    get_leaf_dtypes,
    is_text,
    map_features,
    map_frames,
    map_inputs,
    map_values,
    parametrize_cases,
    round_features,
    run_case,
)

MILLISECONDS_PER_DAY = 86_400_000
# Smaller than a quarter of any case's frame, so that no backend falls back to "memory".
SMALL_BATCHES = pm.Batches(memory=2_000)


def drop_dtype_reports(case, result):
    """`summary` prints each column's dtype and mode as text, which depends on the dtype."""
    return result.drop("dtype", "mode", strict=False) if case.verb == "summary" else result


def assert_variants_agree(reference, variants, subtests):
    """Compare each variant's result, and a reference model applied to it, with the reference's."""
    expected = drop_dtype_reports(reference, run_case(reference))
    if reference.step:
        options = {"by": "shop"} if "init" not in reference.options else {}
        model = fit_case(reference, **options)
        expected_applied = reference.frame.mine.apply(model)
    for label, variant in variants.items():
        with subtests.test(label):
            assert_same_values(drop_dtype_reports(variant, run_case(variant)), expected)
            if reference.step:
                assert_same_values(variant.frame.mine.apply(model), expected_applied)


def has_dtype(case, predicate):
    return any(predicate(leaf) for dtype in case.frame.dtypes for leaf in get_leaf_dtypes(dtype))


def cast_features(case, dtype):
    return map_features(case, lambda x: x.cast(dtype))


@parametrize_cases(get_feature_columns)
def test_integer_features_equal_float_features(case, subtests):
    # From 0 to 120: a sum or product overflows Int8, and a difference wraps in unsigned dtypes.
    reference = map_features(round_features(case, 8), lambda x: (x * 8 + 32).clip(0, 120))
    variants = {str(dtype): cast_features(reference, dtype) for dtype in (pl.Int8, pl.UInt64)}
    assert_variants_agree(reference, variants, subtests)


@parametrize_cases(get_feature_columns)
def test_float32_and_decimal_features_equal_float64_features(case, subtests):
    # Multiples of 1 / 64 have the same binary and shortest decimal value in all three dtypes.
    reference = round_features(case, 64)
    dtypes = (pl.Float32, pl.Decimal(20, 6))
    variants = {str(dtype): cast_features(reference, dtype) for dtype in dtypes}
    if case.verb in ("impute", "cube"):
        # These return the input dtype or a Polars aggregate of it, rounded to that dtype.
        for variant in variants.values():
            assert_same_values(run_case(variant), run_case(reference), 1e-6, 1e-6)
    else:
        assert_variants_agree(reference, variants, subtests)


@parametrize_cases(
    lambda case: get_feature_columns(case) or has_dtype(case, lambda dtype: dtype.is_temporal())
)
def test_time_unit_does_not_change_the_result(case, subtests):
    timestamps = map_features(
        round_features(case, 1024),
        lambda x: (x * MILLISECONDS_PER_DAY).cast(pl.Int64).cast(pl.Datetime("ms")),
    )
    milliseconds, nanoseconds = (
        map_inputs(
            timestamps,
            lambda dtype: dtype == pl.Datetime,
            lambda x, unit=unit: x.dt.cast_time_unit(unit),
        )
        for unit in ("ms", "ns")
    )
    try:
        run_case(milliseconds)
    except TypeError:
        with pytest.raises(TypeError):
            run_case(nanoseconds)
        return
    if case.verb in ("impute", "cube", "summary", "describe_clusters"):
        # Means of timestamps are rounded to the time unit, so compare them in whole seconds.
        results = (
            run_case(variant).with_columns(cs.datetime().dt.round("1s"))
            for variant in (nanoseconds, milliseconds)
        )
        assert_same_values(*(drop_dtype_reports(case, result) for result in results))
    else:
        assert_variants_agree(milliseconds, {"ns": nanoseconds}, subtests)


@parametrize_cases(lambda case: has_dtype(case, lambda dtype: dtype.is_integer()))
def test_integer_width_of_labels_keys_and_counts_does_not_change_the_result(case, subtests):
    variants = {
        str(dtype): map_inputs(case, lambda leaf: leaf.is_integer(), lambda x, d=dtype: x.cast(d))
        for dtype in (pl.Int16, pl.Int128)
    }
    assert_variants_agree(case, variants, subtests)


def cast_text_to_enums(case):
    """Give each String column an Enum of its sorted values. Nested columns share one Enum."""
    categories = {}

    def get_category_key(series):
        return None if series.dtype.is_nested() else series.name

    def collect_categories(frame):
        for series in frame:
            if get_leaf_dtypes(series.dtype) == [pl.String]:
                key = get_category_key(series)
                while series.dtype.is_nested():
                    series = series.explode()
                categories.setdefault(key, set()).update(series.drop_nulls())
        return frame

    map_frames(case, collect_categories)
    for key, values in categories.items():
        enum = pl.Enum(sorted(values))

        def cast_columns(frame, key=key, enum=enum):
            names = [series.name for series in frame if get_category_key(series) == key]
            return map_values(frame, is_text, lambda x: x.cast(enum), names)

        case = map_frames(case, cast_columns)
    return case


@parametrize_cases()
def test_categorical_and_enum_equal_string(case, subtests):
    reference = map_inputs(case, is_text, lambda x: x.cast(pl.String))
    if get_feature_columns(case):
        # An Enum feature is ordinal, which equals nominal only with two categories.
        features = [name for name in ("colour", "label") if repr(name) in repr(case.args)]
        reference = map_inputs(
            reference, is_text, lambda x: x.replace({"green": "blue", "c": "b"}), features
        )
    # Register the categories in descending order, so that physical codes contradict text order.
    named = pl.Categorical(pl.Categories.random())
    values = [*"xfedcba", "south", "red", "north", "green", "blue"]
    registered = pl.Series(values, dtype=named)
    variants = {
        "Categorical": map_inputs(reference, is_text, lambda x: x.cast(registered.dtype)),
        "Enum": cast_text_to_enums(reference),
    }
    assert_variants_agree(reference, variants, subtests)


def split_into_chunks(frame):
    """Split each column at its own seeded indices, into chunks that include an empty one."""
    random = np.random.default_rng(0)
    columns = []
    for series in frame:
        first, second = sorted(random.integers(0, frame.height, 2).tolist())
        chunks = [series[:first], series.clear(), series[first:second], series[second:]]
        columns.append(pl.concat(chunks, rechunk=False))
    return pl.DataFrame(columns)


@parametrize_cases()
def test_chunked_lazy_input_equals_eager_input(case):
    chunked = map_frames(case, split_into_chunks)
    actual, expected = chunked(chunked.frame.lazy()).collect(), run_case(case)
    assert_same_values(actual, expected)
    for name in expected.select(cs.enum() | cs.categorical()).columns:
        assert actual[name].rank("dense").equals(expected[name].rank("dense")), name


def uses_row_identity(case):
    """Whether the verb uses a row's known label, or omits the row from its own neighbors.

    `apply` treats every row as new, so it can do neither.
    """
    return (
        case.verb in ("knn", "encode_target", "neighbors")
        or (case.verb, case.options.get("method")) == ("outliers", "lof")
        or (case.verb == "kmeans" and "labels" in case.options)
    )


@parametrize_cases(lambda case: case.step and case.keeps_rows and not uses_row_identity(case))
def test_fit_then_apply_equals_the_verb(case):
    for options in ({}, {"by": "shop"}):
        actual, expected = (
            case.frame.mine.apply(fit_case(case, **options)),
            run_case(case, **options),
        )
        # A new row does not join the fitted density, so its DBSCAN role is never "core".
        assert_same_values(actual.drop("role", strict=False), expected.drop("role", strict=False))


@pytest.fixture(scope="module")
def dask_client():
    from distributed import Client, LocalCluster

    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "processes": False}
    with (
        LocalCluster(**addresses, **workers) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["batches", "dask"])
def backend(request):
    return SMALL_BATCHES if request.param == "batches" else request.getfixturevalue("dask_client")


def accepts_backend(case):
    return case.tag != "expression" and (
        "backend" in inspect.signature(getattr(case.frame.mine, case.verb)).parameters
    )


def supports_partitioned_fit(case):
    if case.step and any(is_bag(case.frame.schema.get(str(argument))) for argument in case.args):
        return False  # sparse fits run in memory
    if not case.step or case.step.fit_partitioned is pm.Step.fit_partitioned:
        return False
    try:
        case.step(*case.args, **case.options).check_partitioned_fit()
    except ValueError:
        return False
    return True


@parametrize_cases(lambda case: accepts_backend(case) and "items" in case.frame)
def test_verb_gives_the_same_result_on_each_backend(case, backend):
    actual, expected = (run_case(case, backend=choice, by="shop") for choice in (backend, "memory"))
    # Patterns are ordered by group and count. Their order within one count is unspecified.
    assert_same_values(actual["shop", "count"], expected["shop", "count"])
    assert_same_values(actual.sort(pl.all()), expected.sort(pl.all()))


@parametrize_cases(supports_partitioned_fit)
def test_fit_gives_the_same_model_on_each_backend(case, backend):
    if case.verb == "birch":
        # A CF tree depends on insertion order unless each row is its own subcluster.
        case = replace(case, options={"k": 3, "threshold": 1e-6})
    actual, expected = (fit_case(case, choice, by="shop") for choice in (backend, "memory"))
    assert_same_values(case.frame.mine.apply(actual), case.frame.mine.apply(expected))
