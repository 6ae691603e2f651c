"""The table of metrics, and the options that all distance-based verbs share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.columns import check_dtypes, select_column, select_schema
from polars_mine.core.dtypes import get_inner_dtype, is_number, is_text
from polars_mine.core.numeric import compute_complete_mask, convert_distance, is_missing
from polars_mine.core.validation import (
    check_choice,
    check_integer,
    check_number,
    check_option_applies,
    suggest_name,
)
from polars_mine.kernels.neighbors.points import (
    ARC_LENGTH,
    CHEBYSHEV,
    DIVISION,
    DTW,
    GOWER,
    HAMMING,
    IDENTITY,
    LEVENSHTEIN,
    MANHATTAN,
    MINKOWSKI,
    SPARSE_COSINE,
    SPARSE_EUCLIDEAN,
    SPARSE_MANHATTAN,
    SPARSE_TANIMOTO,
    SQUARE_ROOT,
    SQUARED_EUCLIDEAN,
    STRING_HAMMING,
    TANIMOTO,
    KernelMetric,
)
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.statistics.scaling import Scale, check_scale

MetricName = Literal[
    "euclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "mahalanobis",
    "cosine",
    "correlation",
    "haversine",
    "hamming",
    "matching",
    "jaccard",
    "tanimoto",
    "gower",
    "levenshtein",
    "dtw",
]
ColumnWeights = Mapping[str, float] | Sequence[float]

METRIC_PARAMETER_DOCS = {
    "metric": 'The distance metric. For numbers: "euclidean", "manhattan", "chebyshev", '
    '"minkowski", "mahalanobis", "cosine", "correlation", "tanimoto", and "haversine" (from '
    'latitude and longitude, in kilometers). For numbers and labels: "hamming" (the number of '
    'unequal values), "matching" (their fraction) and "gower". For Booleans or a List of items: '
    '"jaccard". For a String: "levenshtein" and "hamming". For a List of numbers: "dtw". For a '
    '`bag_of_words`: "cosine", "jaccard", "tanimoto", "euclidean" and "manhattan".',
    "scale": 'A method of `normalize`, such as "zscore", applied before computing distances. '
    'Under "dtw" it is applied to each series separately.',
    "column_weights": "The weight of each column's term: a list, or a dict whose default is 1.",
    "p": 'The exponent of metric="minkowski", from 1 to infinity.',
    "window": 'For metric="dtw": the maximum difference between two aligned indices. It is widened '
    "to the difference in length of two series. The default is no limit.",
}


def _is_number_or_text(dtype: pl.DataType) -> bool:
    return is_number(dtype) or is_text(dtype)


def _is_item_set(dtype: pl.DataType) -> bool:
    return _is_sparse_vector(dtype) or (
        isinstance(dtype, pl.List) and get_inner_dtype(dtype).is_integer()
    )


def _is_sparse_vector(dtype: pl.DataType) -> bool:
    # Lists of integers are excluded, because they may be dense vectors.
    if not isinstance(dtype, pl.List):
        return False
    inner_dtype = get_inner_dtype(dtype)
    if isinstance(inner_dtype, pl.Struct) and len(inner_dtype.fields) == 2:
        word, count = pl.Schema(inner_dtype.to_schema()).dtypes()
        return (is_text(word) or word.is_integer()) and count.is_numeric()
    return is_text(inner_dtype) or inner_dtype == pl.Null


def _is_numeric_sequence(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and get_inner_dtype(dtype).is_numeric()


class InputKind(NamedTuple):
    """A combination of column dtypes that a metric accepts."""

    description: str
    supports_dtype: Callable[[pl.DataType], bool]
    is_ragged: bool = False


NUMERIC_INPUT = InputKind("numbers", is_number)
MIXED_INPUT = InputKind("numbers and labels", _is_number_or_text)
SPARSE_INPUT = InputKind(
    "one List column of words or of (word, count)", _is_sparse_vector, is_ragged=True
)
SET_INPUT = InputKind("one List column of items", _is_item_set, is_ragged=True)
TEXT_INPUT = InputKind("one String column", is_text, is_ragged=True)
SERIES_INPUT = InputKind("one List column of numbers", _is_numeric_sequence, is_ragged=True)


def _make_identity_metric(formula: int) -> KernelMetric:
    return KernelMetric(formula, IDENTITY, 1.0)


def _make_root_metric(formula: int) -> KernelMetric:
    return KernelMetric(formula, SQUARE_ROOT, 2.0)


# For unit vectors, the cosine distance is half the squared Euclidean distance.
_HALF_SQUARED_EUCLIDEAN = KernelMetric(SQUARED_EUCLIDEAN, DIVISION, 2.0, divisor=2.0)


class MetricDefinition(NamedTuple):
    """The input kinds and options that a metric supports."""

    kernel_metrics: Mapping[
        InputKind, KernelMetric
    ]  # the first kind that matches the schema is used
    takes_scale: bool = False
    takes_weights: bool = False

    def find_input_kind(self, schema: pl.Schema) -> InputKind | None:
        candidates = (
            input_kind
            for input_kind in self.kernel_metrics
            if len(schema) == 1 or not input_kind.is_ragged
        )
        return next(
            (
                input_kind
                for input_kind in candidates
                if all(map(input_kind.supports_dtype, schema.dtypes()))
            ),
            None,
        )


METRICS: dict[str, MetricDefinition] = {
    "euclidean": MetricDefinition(
        {
            NUMERIC_INPUT: _make_root_metric(SQUARED_EUCLIDEAN),
            SPARSE_INPUT: _make_root_metric(SPARSE_EUCLIDEAN),
        },
        True,
        True,
    ),
    "manhattan": MetricDefinition(
        {
            NUMERIC_INPUT: _make_identity_metric(MANHATTAN),
            SPARSE_INPUT: _make_identity_metric(SPARSE_MANHATTAN),
        },
        True,
        True,
    ),
    "chebyshev": MetricDefinition({NUMERIC_INPUT: _make_identity_metric(CHEBYSHEV)}, True, True),
    "minkowski": MetricDefinition(
        {NUMERIC_INPUT: KernelMetric(MINKOWSKI, IDENTITY, math.nan)}, True, True
    ),
    "mahalanobis": MetricDefinition(
        {NUMERIC_INPUT: _make_root_metric(SQUARED_EUCLIDEAN)}, takes_scale=True
    ),
    "cosine": MetricDefinition(
        {
            NUMERIC_INPUT: _HALF_SQUARED_EUCLIDEAN,
            SPARSE_INPUT: _make_identity_metric(SPARSE_COSINE),
        },
        True,
        True,
    ),
    "correlation": MetricDefinition({NUMERIC_INPUT: _HALF_SQUARED_EUCLIDEAN}, True, True),
    "haversine": MetricDefinition(
        {NUMERIC_INPUT: KernelMetric(SQUARED_EUCLIDEAN, ARC_LENGTH, 1.0)}
    ),
    "hamming": MetricDefinition(
        {
            TEXT_INPUT: _make_identity_metric(STRING_HAMMING),
            MIXED_INPUT: _make_identity_metric(HAMMING),
        },
        takes_weights=True,
    ),
    "matching": MetricDefinition(
        {MIXED_INPUT: KernelMetric(HAMMING, DIVISION, 1.0)}, takes_weights=True
    ),
    "jaccard": MetricDefinition(
        {
            NUMERIC_INPUT: _make_identity_metric(TANIMOTO),
            SET_INPUT: _make_identity_metric(SPARSE_TANIMOTO),
        },
        takes_weights=True,
    ),
    "tanimoto": MetricDefinition(
        {
            NUMERIC_INPUT: _make_identity_metric(TANIMOTO),
            SPARSE_INPUT: _make_identity_metric(SPARSE_TANIMOTO),
        },
        True,
        True,
    ),
    "gower": MetricDefinition({MIXED_INPUT: _make_identity_metric(GOWER)}, takes_weights=True),
    "levenshtein": MetricDefinition({TEXT_INPUT: _make_identity_metric(LEVENSHTEIN)}),
    "dtw": MetricDefinition({SERIES_INPUT: _make_root_metric(DTW)}, takes_scale=True),
}

_MAX_WINDOW = 2**40
_NAMED_POWERS = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}


@dataclass(frozen=True)
class MetricOptions:
    """The metric options. The constructor validates them, and `check_schema` the columns."""

    metric: MetricName = "euclidean"
    scale: Scale | None = None
    column_weights: ColumnWeights | None = None
    p: float | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)
        check_scale(self.scale)
        is_minkowski = self.metric == "minkowski"
        check_option_applies("p", self.p, applies=is_minkowski, requires='metric="minkowski"')
        if is_minkowski and self.p != math.inf:
            check_number(
                "p", self.p, minimum=1, error_hint='It is the exponent of metric="minkowski".'
            )
        for option, flag in (("scale", "takes_scale"), ("column_weights", "takes_weights")):
            metrics = [name for name, definition in METRICS.items() if getattr(definition, flag)]
            requires = "`metric` in " + ", ".join(f'"{name}"' for name in metrics)
            value, applies = getattr(self, option), self.metric in metrics
            check_option_applies(option, value, applies=applies, requires=requires)
        if self.column_weights is not None:
            _check_weights(self.column_weights)
        is_dtw = self.metric == "dtw"
        check_option_applies("window", self.window, applies=is_dtw, requires='metric="dtw"')
        check_integer("window", self.window, minimum=0, optional=True)
        if is_dtw and self.scale in ("yeo_johnson", "l1", "l2"):
            raise ValueError(
                f'metric="dtw" does not support scale="{self.scale}". Pass scale="zscore".'
            )

    @property
    def band_radius(self) -> int:
        """`window`, capped at a length that no series reaches."""
        return _MAX_WINDOW if self.window is None else min(int(self.window), _MAX_WINDOW)

    @property
    def canonical_name(self) -> str:
        """The metric name, with the usual names for a Minkowski `p` of 1, 2 or infinity."""
        return self.metric if self.p is None else _NAMED_POWERS.get(self.p, self.metric)

    @property
    def is_spherical(self) -> bool:
        """Whether rows are transformed to unit vectors."""
        return self.metric in ("cosine", "correlation", "haversine")

    @property
    def is_minkowski(self) -> bool:
        """Whether the distance is a p-norm of the differences."""
        return self.metric in ("euclidean", "manhattan", "chebyshev", "minkowski")

    @property
    def tests_equality(self) -> bool:
        """Whether the distance depends only on which values are equal."""
        return self.metric in ("hamming", "matching")

    @property
    def is_shift_invariant(self) -> bool:
        """Whether subtracting an origin from each column leaves the distances unchanged."""
        uses_differences = self.is_minkowski or self.metric in ("gower", "mahalanobis")
        return self.tests_equality or (
            uses_differences and self.scale not in ("log", "yeo_johnson", "l1", "l2")
        )

    def convert_radius(self, name: str, radius: float | timedelta, schema: pl.Schema) -> float:
        """Convert `radius`, the option called `name`, to a distance on the features `schema`."""
        if isinstance(radius, timedelta) and (self.scale or not self.is_minkowski):
            cause = f"scale={self.scale!r}" if self.scale else f"metric={self.metric!r}"
            raise TypeError(
                f"`{name}` is a timedelta, but distances with {cause} are not in units of time. "
                "Pass a number."
            )
        return convert_distance(name, radius, schema)

    @property
    def depends_on_rows(self) -> bool:
        """Whether the distance between two rows can depend on the other fitted rows."""
        is_scaled = self.scale is not None and self.metric != "dtw"
        is_adjusted = is_scaled or self.column_weights is not None
        return is_adjusted or self.metric in ("gower", "mahalanobis")

    def find_input_kind(self, schema: pl.Schema) -> InputKind | None:
        """Return the input kind that matches `schema`, or None if the metric supports none."""
        return METRICS[self.canonical_name].find_input_kind(schema)

    def check_schema(self, schema: pl.Schema, names: Sequence[str], verb: str) -> None:
        feature_schema = select_schema(schema, names)
        input_kind = self.find_input_kind(feature_schema)
        if input_kind is None:
            self._raise_dtype_error(feature_schema, verb)
        elif input_kind.is_ragged and input_kind != SERIES_INPUT:
            for option in ("scale", "column_weights"):
                requires = f"scalar or Array columns instead of {input_kind.description}"
                check_option_applies(
                    option, getattr(self, option), applies=False, requires=requires
                )
        if self.metric == "haversine" and sum(get_feature_widths(feature_schema)) != 2:
            raise ValueError(
                'metric="haversine" needs two columns, latitude then longitude in degrees; '
                f"got {list(names)}."
            )
        self.expand_weights(feature_schema)

    def _raise_dtype_error(self, schema: pl.Schema, verb: str) -> None:
        input_kinds = METRICS[self.canonical_name].kernel_metrics
        descriptions = ", or ".join(input_kind.description for input_kind in input_kinds)
        requirement = f'`{verb}` with metric="{self.metric}" needs {descriptions}'
        if len(schema) > 1 and all(input_kind.is_ragged for input_kind in input_kinds):
            raise TypeError(
                f"{requirement}; got {schema.names()}. Select one column, or concatenate them."
            )
        most_general = next(
            (input_kind for input_kind in input_kinds if not input_kind.is_ragged),
            next(iter(input_kinds)),
        )
        alternatives = [
            f'"{name}"'
            for name, definition in METRICS.items()
            if definition.find_input_kind(schema)
        ]
        error_hint = "Cast or exclude the column"
        if any(
            isinstance(dtype, pl.List) and _is_numeric_sequence(dtype) for dtype in schema.dtypes()
        ):
            error_hint = "Convert vectors to an Array with .list.to_array(width)"
        error_hint += (
            f", or choose `metric` from {', '.join(alternatives)}." if alternatives else "."
        )
        check_dtypes(
            schema,
            schema,
            most_general.supports_dtype,
            requirement=requirement,
            error_hint=error_hint,
        )

    def expand_weights(self, schema: pl.Schema) -> Float64Array:
        """Return one weight per feature. The elements of an Array share its weight."""
        column_weights = self.column_weights
        if isinstance(column_weights, Mapping):
            for name in column_weights:
                if name not in schema:
                    raise ValueError(
                        f'`column_weights` names "{name}", which is not among the measured '
                        f"columns {schema.names()}.{suggest_name(name, schema.names())}"
                    )
            weight_list = [column_weights.get(name, 1.0) for name in schema]
        else:
            weight_list = [1.0] * len(schema) if column_weights is None else list(column_weights)
        if len(weight_list) != len(schema) or not any(weight_list):
            raise ValueError(
                f"`column_weights` needs a weight for each of {schema.names()}, "
                f"and at least one positive weight; got {column_weights!r}."
            )
        return np.repeat(np.array(weight_list, np.float64), get_feature_widths(schema))

    def find_usable_rows(self, rows: pl.DataFrame) -> BoolArray | None:
        """Return the mask of the `rows` that have defined distances, or None if all do."""
        if self.metric == "gower":
            is_unusable = pl.all_horizontal(
                is_missing(select_column(series.name), series.dtype) for series in rows
            )
        elif self.metric == "dtw" and isinstance(dtype := rows.dtypes[0], pl.List):
            has_missing = (
                pl.first().list.eval(is_missing(pl.element(), get_inner_dtype(dtype))).list.any()
            )
            is_unusable = (has_missing | (pl.first().list.len() == 0)).fill_null(True)
        else:
            return compute_complete_mask(rows, rows.columns)
        is_usable = rows.select(~is_unusable).to_series()
        return None if is_usable.all() else is_usable.to_numpy()


def get_feature_widths(schema: pl.Schema) -> list[int]:
    """Return the number of features in each column of `schema`."""
    return [math.prod(getattr(dtype, "shape", ())) for dtype in schema.dtypes()]


def _check_weights(weights: object) -> None:
    weight_list = list(weights.values()) if isinstance(weights, Mapping) else weights
    if isinstance(weight_list, str) or not isinstance(
        weight_list, Sequence | np.ndarray | pl.Series
    ):
        raise TypeError(
            "`column_weights` must be a list with a weight for each column, or a dict such as "
            f'{{"age": 2.0}}; got {weights!r}.'
        )
    for weight in weight_list:
        check_number("column_weights", weight, minimum=0)
