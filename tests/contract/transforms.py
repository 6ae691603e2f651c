"""Input transformations and result comparison for the metamorphic tests."""

from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from tests.contract import test_expressions
from tests.contract.cases import ContractCase, load_cases

DISTANCE_OPTIONS = ("eps", "radius", "height", "threshold")
ROW_INDEX_COLUMNS = ("left", "right", "neighbors")


class ExpressionCase(ContractCase):
    """One call of an expression verb on the column `args[0]`. `by` runs it inside `agg`."""

    takes_by = True
    step = None

    @property
    def method(self):
        return getattr(pl.col(self.args[0]).mine, self.verb)

    def __call__(self, frame, by=None, **options):
        expression = self.method(**self.options | options).alias("result")
        if by is None:
            return frame.select(expression)
        return frame.group_by(by, maintain_order=True).agg(expression).explode("result")


FRAME_CASES = load_cases()
CASES = FRAME_CASES + [
    ExpressionCase(
        verb,
        test_expressions.FRAME.select("shop", column),
        (column,),
        options,
        keeps_rows=verb not in ("itemsets", "rules"),
        tag="expression",
    )
    for verb, (column, options) in test_expressions.CASES.items()
]


def parametrize_cases(condition=lambda case: True):
    cases = [case for case in CASES if condition(case)]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def is_text(dtype):
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_float(dtype):
    return dtype.is_float()


def get_leaf_dtypes(dtype):
    if isinstance(dtype, pl.Struct):
        return [leaf for field in dtype.fields for leaf in get_leaf_dtypes(field.dtype)]
    return get_leaf_dtypes(dtype.inner) if dtype.is_nested() else [dtype]


def _map_leaves(expression, dtype, predicate, transform):
    if not any(map(predicate, get_leaf_dtypes(dtype))):
        return expression
    if isinstance(dtype, pl.Struct):
        return expression.struct.with_fields(
            _map_leaves(pl.field(field.name), field.dtype, predicate, transform).alias(field.name)
            for field in dtype.fields
        )
    if dtype.is_nested():
        namespace = expression.list if isinstance(dtype, pl.List) else expression.arr
        return namespace.eval(_map_leaves(pl.element(), dtype.inner, predicate, transform))
    return transform(expression)


def map_values(frame, predicate, transform, columns=None):
    """Apply `transform` to the values, at any nesting depth, whose dtype satisfies `predicate`."""
    expressions = [
        _map_leaves(pl.col(name), dtype, predicate, transform).alias(name)
        for name, dtype in frame.schema.items()
        if (columns is None or name in columns) and any(map(predicate, get_leaf_dtypes(dtype)))
    ]
    return frame.with_columns(expressions) if expressions else frame


def map_frames(case, transform):
    """Apply `transform` to the frame of `case`, and to every frame among its arguments."""

    def map_argument(value):
        if isinstance(value, pl.LazyFrame):
            return transform(value.collect()).lazy()
        return transform(value) if isinstance(value, pl.DataFrame) else value

    return replace(
        case,
        frame=transform(case.frame),
        args=tuple(map(map_argument, case.args)),
        options={name: map_argument(value) for name, value in case.options.items()},
    )


def map_inputs(case, predicate, transform, columns=None):
    return map_frames(case, lambda frame: map_values(frame, predicate, transform, columns))


def get_feature_columns(case):
    """Return the float columns that the positional arguments of `case` name."""
    return [
        name
        for name, dtype in case.frame.schema.items()
        if any(map(is_float, get_leaf_dtypes(dtype)))
        and f"'{name}'" in repr(case.args).replace('"', "'")
        and f"target='{name}'" not in repr(case.args)
    ]


def map_features(case, transform):
    return map_inputs(case, is_float, transform, get_feature_columns(case))


def round_features(case, denominator):
    """Round the features to multiples of `1 / denominator`, and replace NaN by null."""
    return map_features(case, lambda x: (x.fill_nan(None) * denominator).round() / denominator)


def scale_features(case, factor):
    """Multiply the features, and the options that share their unit, by `factor`."""
    case = map_features(case, lambda x: x * float(factor))
    options = dict(case.options)
    for name, value in case.options.items():
        if name in DISTANCE_OPTIONS:
            options[name] = value * factor
        elif name in ("bins", "other") and isinstance(value, list):
            options[name] = [coordinate * factor for coordinate in value]
    return replace(case, options=options)


def shift_features(case, offset, dtype):
    """Cast integral features to `dtype`, then add `offset` to them and to coordinate options."""
    case = map_features(case, lambda x: x.cast(dtype) + pl.lit(offset, dtype))
    coordinates = {
        name: [int(coordinate) + offset for coordinate in value]
        for name, value in case.options.items()
        if name in ("bins", "other") and isinstance(value, list)
    }
    return replace(case, options=case.options | coordinates)


def run_case(case, **options):
    return case(case.frame, **options)


def fit_case(case, backend="memory", **options):
    step = case.step(*case.args, **case.options | options)
    return case.frame.mine.fit(step, backend=backend)


def normalize_dtypes(frame):
    """Cast each family of dtypes to one member, so that only the values are compared."""
    frame = map_values(frame, is_indexed_bins, strip_bin_index)
    for predicate, transform in (
        (is_text, lambda x: x.cast(pl.String)),
        (lambda dtype: dtype.is_numeric(), lambda x: x.cast(pl.Float64)),
        (lambda dtype: dtype == pl.Datetime, lambda x: x.dt.cast_time_unit("ms")),
        (lambda dtype: dtype == pl.Duration, lambda x: x.dt.cast_time_unit("ms")),
    ):
        frame = map_values(frame, predicate, transform)
    return frame


def assert_same_values(actual, expected, rel_tol=1e-9, abs_tol=1e-9):
    # SQL depends on the dtypes of the input: only a float column needs a test for NaN, for example.
    actual, expected = (frame.drop("sql", strict=False) for frame in (actual, expected))
    if actual.schema != expected.schema:
        actual, expected = normalize_dtypes(actual), normalize_dtypes(expected)
    if not actual.equals(expected):
        assert_frame_equal(actual, expected, rel_tol=rel_tol, abs_tol=abs_tol)


def has_same_values(actual, expected, **tolerances):
    if actual.equals(expected):
        return True
    try:
        assert_same_values(actual, expected, **tolerances)
    except AssertionError:
        return False
    return True


def get_equal_columns(left, right, **tolerances):
    if left.equals(right):
        return left.columns
    return [
        name
        for name in left.columns
        if name in right and has_same_values(left[[name]], right[[name]], **tolerances)
    ]
