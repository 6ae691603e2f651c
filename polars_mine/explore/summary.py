"""The `summary` verb: descriptive statistics of each column."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    resolve_columns,
    resolve_keys,
    select_column,
)
from polars_mine.core.dtypes import is_number, is_time
from polars_mine.core.expressions import split_elements
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import list_feature_names, to_floats_unchecked
from polars_mine.core.origins import (
    MAX_EXACT_INTEGER,
    compute_origins,
    get_origin,
    get_ticks_per_unit,
    needs_origin,
    subtract_origins,
)
from polars_mine.core.parallel import map_tasks
from polars_mine.core.validation import check_number
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.kernels.statistics.descriptive import STATISTIC_NAMES, describe_sorted_groups
from polars_mine.neighbors.precision import has_nanoseconds
from polars_mine.preprocessing.imputers import compute_mode
from polars_mine.statistics.sorting import drop_missing_values, sort_segments

_SHIFT_INVARIANTS = (
    "distinct",
    "range",
    "variance",
    "std",
    "mean_abs_deviation",
    "median_abs_deviation",
    "iqr",
    "skewness",
)
# The exponent of the unit of each statistic; 1 for the others.
_UNIT_POWERS = {"count": 0, "distinct": 0, "skewness": 0, "variance": 2}
_BYTES_PER_STATISTIC = 32  # the value, its copies, and its portion of the String columns

_COMMON_SCHEMA = pl.Schema(
    {
        "column": pl.String,
        "dtype": pl.String,
        "count": pl.Int64,
        "missing": pl.Int64,
        "distinct": pl.Int64,
        "mode": pl.String,
    }
)


def summary(
    frame: pl.LazyFrame,
    columns: ColumnSelection | None = None,
    *,
    percentiles: float | Iterable[float] = (0.25, 0.75),
    trim: float = 0.1,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Compute the counts, location and dispersion of each column.

    Parameters
    ----------
    columns
        Names or a selector. The default is every scalar column and numeric Array. Each element of
        an Array gets its own row.
    percentiles
        Fractions from 0 to 1, interpolated linearly. 0.05 gives the column `p5`.
    trim
        The fraction of the values that `trimmed_mean` drops from each end, rounded down.
    by
        Summarize each group.

    Returns
    -------
    DataFrame or LazyFrame
        One row per group and column, with `column`, `dtype`, `count`, `missing`, `distinct` and
        `mode` (a String; the smallest value if tied). Null and NaN count only as `missing`. Numeric
        columns, with times in days, also get these statistics, null where undefined:

        - `mean`, `trimmed_mean`, `median`, `min`, the percentiles, `max` and `range`;
        - `variance` and `std`, with divisor n - 1;
        - `mean_abs_deviation` about the mean, `median_abs_deviation` about the median, and `iqr`;
        - `skewness`, the third central moment divided by the second to the power 1.5.

    Examples
    --------
    >>> pets = pl.DataFrame({"kind": ["cat", "dog", "dog", None], "age": [1, 2, 2, 11]})
    >>> pets.mine.summary().select("column", "missing", "distinct", "mode", "mean", "median")
    shape: (2, 6)
    ┌────────┬─────────┬──────────┬──────┬──────┬────────┐
    │ column ┆ missing ┆ distinct ┆ mode ┆ mean ┆ median │
    │ ---    ┆ ---     ┆ ---      ┆ ---  ┆ ---  ┆ ---    │
    │ str    ┆ i64     ┆ i64      ┆ str  ┆ f64  ┆ f64    │
    ╞════════╪═════════╪══════════╪══════╪══════╪════════╡
    │ kind   ┆ 1       ┆ 2        ┆ dog  ┆ null ┆ null   │
    │ age    ┆ 0       ┆ 3        ┆ 2    ┆ 4.0  ┆ 2.0    │
    └────────┴─────────┴──────────┴──────┴──────┴────────┘
    """
    check_number("trim", trim, minimum=0, below=0.5)
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    supported_names = [name for name, dtype in schema.items() if _is_supported(dtype)]
    names = resolve_columns(schema, supported_names if columns is None else columns, exclude=keys)
    error_hint = "Exclude the column, or explode, unnest or cast it first."
    check_dtypes(
        schema,
        names,
        _is_supported,
        requirement="`summary` needs scalar values",
        error_hint=error_hint,
    )
    summarizer = _ColumnSummarizer(names, keys, _label_percentiles(percentiles), float(trim))
    return map_frame(
        frame, "summary", (*keys, *names), summarizer, summarizer.build_schema(schema), by=keys
    )


def _is_supported(dtype: pl.DataType) -> bool:
    return is_number(dtype) or not (dtype.is_nested() or dtype in (pl.Object, pl.Binary))


def _label_percentiles(percentiles: float | Iterable[float]) -> dict[str, float]:
    fractions = list(percentiles) if isinstance(percentiles, Iterable) else [percentiles]
    for fraction in fractions:
        check_number(
            "percentiles",
            fraction,
            minimum=0,
            maximum=1,
            error_hint="Pass fractions, such as 0.95.",
        )
    return {f"p{100 * fraction:.12g}": fraction for fraction in sorted(map(float, fractions))}


@dataclass(frozen=True)
class _ColumnSummarizer:
    names: Sequence[str]
    keys: Sequence[str]
    percentiles: dict[str, float]
    trim: float

    @property
    def numeric_statistics(self) -> list[str]:
        """The names of the output columns that are defined only for numeric input."""
        names = [name for name in STATISTIC_NAMES if name not in _COMMON_SCHEMA]
        return [*names[: names.index("max")], *self.percentiles, *names[names.index("max") :]]

    def build_schema(self, source: pl.Schema) -> pl.Schema:
        numeric_dtypes = dict.fromkeys(self.numeric_statistics, pl.Float64)
        return build_keyed_schema(source, self.keys, {**_COMMON_SCHEMA, **numeric_dtypes})

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return self.build_schema(rows.schema).to_frame()
        groups = Groups.from_frame(rows, self.keys)
        sorted_rows = groups.sort_by_group(
            rows.select(map(select_column, self.names)) if self.keys else rows
        )
        features = [feature for series in sorted_rows for feature in _split_features(series)]
        row_count = len(groups) * len(features)
        check_memory(
            row_count * (len(STATISTIC_NAMES) + len(self.percentiles)) * _BYTES_PER_STATISTIC,
            f"A summary of {row_count:,} rows",
            "Pass fewer `columns` or `percentiles`, or make fewer groups with `by`.",
        )
        coarse_features = list(map(_coarsen_time_unit, features))
        statistics, exact_modes = self._compute_exact_statistics(coarse_features, groups)
        exact_modes |= _recount_by_hashing(coarse_features, groups, statistics, exclude=exact_modes)
        modes = pl.concat(
            _format_values(exact_modes[index].cast(series.dtype))
            for index, series in enumerate(features)
        )
        group, feature = np.divmod(np.arange(len(groups) * len(features)), len(features))
        statistic_by_name = dict(
            zip((*STATISTIC_NAMES, *self.percentiles), statistics[feature, group].T)
        )
        count = statistic_by_name["count"].astype(np.int64)
        result = {
            "column": pl.Series([series.name for series in features]).gather(feature),
            "dtype": pl.Series([type(series.dtype).__name__ for series in features]).gather(
                feature
            ),
            "count": count,
            "missing": groups.sizes[group] - count,
            "distinct": statistic_by_name["distinct"].astype(np.int64),
            "mode": modes.gather(feature * len(groups) + group),
            **{
                name: pl.Series(statistic_by_name[name], nan_to_null=True)
                for name in self.numeric_statistics
            },
        }
        return prepend_group_keys(groups.keys, group, pl.DataFrame(result))

    def _compute_exact_statistics(
        self, features: Sequence[pl.Series], groups: Groups
    ) -> tuple[Float64Array, dict[int, pl.Series]]:
        """Return the statistics, with exact differences of times, Decimals and large integers.

        Also return, by feature index, the modes of the features whose counts are exact.
        """
        ticks = [
            series.alias("ticks").to_physical() if needs_origin(series) else series
            for series in features
        ]
        statistics = self._compute_statistics(ticks, groups.offsets)
        invariants = [STATISTIC_NAMES.index(name) for name in _SHIFT_INVARIANTS]
        extremes = [STATISTIC_NAMES.index(name) for name in ("min", "max")]
        powers = np.array(
            [_UNIT_POWERS.get(name, 1) for name in (*STATISTIC_NAMES, *self.percentiles)]
        )
        modes = {}
        for index, series in enumerate(features):
            shifted, origin = statistics[index], None  # shape (group_count, statistic_count)
            is_in_ticks = ticks[index] is not series
            if is_in_ticks and (np.abs(shifted[:, extremes]) >= MAX_EXACT_INTEGER / 2).any():
                frame = ticks[index].to_frame()
                origins = compute_origins(frame, groups)
                origin = get_origin(origins, "ticks")
                frame = subtract_origins(frame, origins, groups.ids)
                shifted = self._compute_statistics(frame.get_columns(), groups.offsets)[0]
                statistics[index][:, invariants] = shifted[:, invariants]
            mode = pl.Series(shifted[:, STATISTIC_NAMES.index("mode")], nan_to_null=True)
            is_exact = not (np.abs(shifted[:, extremes]) >= MAX_EXACT_INTEGER).any()
            if series.dtype.is_float():
                modes[index] = mode
            elif (
                is_exact
                and series.dtype != pl.UInt128
                and (series.dtype.is_integer() or is_time(series.dtype))
            ):
                mode = mode.cast(pl.Int64)
                mode = mode if origin is None else mode.cast(pl.Int128) + origin.cast(pl.Int128)
                modes[index] = mode.cast(ticks[index].alias("").to_physical().dtype).cast(
                    series.dtype
                )
            if is_in_ticks:
                statistics[index] /= float(get_ticks_per_unit(series.dtype)) ** powers
        return statistics, modes

    def _compute_statistics(
        self, features: Sequence[pl.Series], offsets: Int64Array
    ) -> Float64Array:
        """Return shape (feature_count, group_count, statistic_count), with NaN for labels."""
        fractions = np.array(list(self.percentiles.values()), np.float64)
        statistics = np.full(
            (len(features), len(offsets) - 1, len(STATISTIC_NAMES) + len(fractions)), np.nan
        )
        numeric_columns = {
            index: (series.name, to_floats_unchecked(series).ravel())
            for index, series in enumerate(features)
            if is_number(series.dtype)
        }

        def describe_feature(index: int, task_queue: TaskQueue) -> None:
            values, present_offsets, _ = drop_missing_values(*numeric_columns[index], offsets)
            sort_segments(values, present_offsets)
            describe_sorted_groups(values, present_offsets, self.trim, fractions, statistics[index])

        map_tasks(
            describe_feature, list(numeric_columns), cost=50 * len(numeric_columns) * offsets[-1]
        )
        return statistics


def _split_features(series: pl.Series) -> Iterator[pl.Series]:
    if not isinstance(series.dtype, pl.Array):
        return iter([series])
    names = list_feature_names(pl.Schema({series.name: series.dtype}))
    positions = dict(zip(names, split_elements(pl.first(), series.dtype)))
    return (
        series.to_frame()
        .select(element.alias(feature_name) for feature_name, element in positions.items())
        .iter_columns()
    )


def _coarsen_time_unit(series: pl.Series) -> pl.Series:
    """Cast nanoseconds to microseconds if that is lossless, since Float64 holds those exactly."""
    if getattr(series.dtype, "time_unit", None) != "ns" or has_nanoseconds(series):
        return series
    return series.alias("").dt.cast_time_unit("us")


def _recount_by_hashing(
    features: Sequence[pl.Series], groups: Groups, statistics: Float64Array, exclude: Container[int]
) -> dict[int, pl.Series]:
    """Write the count and distinct count of each feature to `statistics`, and return the modes."""
    columns = {str(index): series for index, series in enumerate(features) if index not in exclude}
    rows = pl.LazyFrame(columns)
    counts = [_build_count_expression(pl.col(name)).alias(name) for name in columns]
    if len(groups) > 1 and columns:
        labeled_rows = rows.with_columns(group=pl.Series(groups.ids))
        plan = labeled_rows.group_by("group").agg(counts).sort("group").drop("group")
    else:
        plan = rows.select(counts)
    modes = {}
    # The streaming engine takes quadratic time in the number of columns.
    for result in plan.collect(engine="in-memory"):
        index = int(result.name)
        statistics[index, :, 0], statistics[index, :, 1], modes[index] = result.struct.unnest()
    return modes


def _build_count_expression(values: pl.Expr) -> pl.Expr:
    return pl.struct(
        count=values.count(),
        distinct=values.n_unique() - values.has_nulls(),
        mode=compute_mode(values),
    )


def _format_values(values: pl.Series) -> pl.Series:
    return values.dt.to_string("polars") if values.dtype == pl.Duration else values.cast(pl.String)
