"""Conditions in terms of the features' own values, and their text and SQL."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.sql import (
    OPERAND_PLACEHOLDER,
    SqlColumn,
    build_sql_columns,
    substitute_operand,
)
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.supervised.subgroups.binning import BinnedFeature, EncodedFeature, has_intervals

CONDITION_SCHEMA = pl.Schema(
    {
        "rule": pl.UInt32,
        "column": pl.String,
        "is_missing": pl.Boolean,
        "lower": pl.UInt32,
        "upper": pl.UInt32,
    }
)
_TIME_FORMATS = {pl.Date: "iso", pl.Datetime: "%F %T%.f", pl.Duration: "polars"}
# The columns of `convert_to_keys`.
_RULE, _FEATURE, _IS_MISSING, _LOWER, _UPPER = range(5)


def convert_to_keys(
    conditions: Int64Array, features: Sequence[BinnedFeature], first_rule: int
) -> Float64Array:
    """Convert one group's `Conjunctions.conditions` from bins to keys, with a row per condition."""
    rules, slots = np.nonzero(conditions[:, :, 0] >= 0)
    indices, starts, ends = conditions[rules, slots].T
    sizes = np.array([len(feature.max_keys) for feature in features])
    all_keys = np.concatenate([*(feature.max_keys for feature in features), [np.nan]])
    offsets, size = compute_offsets(sizes)[indices], sizes[indices]
    is_ordered = np.array([feature.is_ordered for feature in features])[indices]
    is_missing = starts == size
    lower = np.where(is_ordered & (starts > 0) & ~is_missing, offsets + starts - 1, -1)
    upper = np.where(~is_missing & (~is_ordered | (ends < size)), offsets + ends - 1, -1)
    return np.column_stack(
        [rules + first_rule, indices, is_missing, all_keys[lower], all_keys[upper]]
    )


class Conditions(NamedTuple):
    """A condition is "is missing", `lower < x <= upper`, or for a nominal feature `x = upper`."""

    table: pl.DataFrame  # `CONDITION_SCHEMA`, by rule; a bound indexes `values`, and null is open
    values: Mapping[str, pl.Series]  # the ascending bounds of each feature

    @classmethod
    def from_keys(cls, blocks: Sequence[Float64Array], features: Sequence[EncodedFeature]) -> Self:
        """Combine results of `convert_to_keys`."""
        records = np.concatenate([np.empty((0, 5)), *blocks])
        records = records[np.lexsort((records[:, _FEATURE], records[:, _RULE]))]
        bounds, values = records[:, _LOWER:], {}
        for index, feature in enumerate(features):
            is_bound = (records[:, [_FEATURE]] == index) & ~np.isnan(bounds)
            distinct_keys, bounds[is_bound] = np.unique(bounds[is_bound], return_inverse=True)
            values[feature.name] = feature.decode_keys(distinct_keys)
        table = pl.DataFrame(dict(zip(CONDITION_SCHEMA, records.T)), nan_to_null=True)
        names = pl.Series(list(values)).gather(records[:, _FEATURE].astype(np.uint32))
        return cls(table.with_columns(column=names).cast(CONDITION_SCHEMA), values)

    def compute_rule_offsets(self, rule_count: int) -> Int64Array:
        return compute_offsets(np.bincount(self.table["rule"].to_numpy(), minlength=rule_count))

    def format_rules(self, schema: pl.Schema, rule_count: int) -> pl.DataFrame:
        """Return the "text" and "sql" of each rule. `schema` has the feature columns."""
        sql_columns = build_sql_columns(schema)
        plans = [pl.LazyFrame(schema={"index": pl.UInt32, "text": pl.String, "sql": pl.String})]
        indexed_table = self.table.with_columns(index=np.arange(self.table.height, dtype=np.uint32))
        names_by_dtype: dict[pl.DataType, list[str]] = {}
        for name in self.table["column"].unique(maintain_order=True):
            names_by_dtype.setdefault(sql_columns[name].dtype, []).append(name)
        # The features of one dtype are formatted together, on their concatenated values.
        for dtype, names in names_by_dtype.items():
            values = [self.values[name].alias("") for name in names]
            features = pl.DataFrame(
                {
                    "column": names,
                    "operand": [sql_columns[name].expression for name in names],
                    "offset": compute_offsets(np.array([*map(len, values)]))[:-1],
                }
            )
            conditions = indexed_table.join(features, on="column").with_columns(
                pl.col("lower", "upper") + pl.col("offset")
            )
            plans.append(_format_conditions(conditions, pl.concat(values), dtype))
        formatted = pl.concat(plans).sort("index").collect()
        offsets, indices = self.compute_rule_offsets(rule_count), indexed_table["index"].to_numpy()
        return pl.DataFrame(
            gather_list_series(offsets, formatted[name], indices)
            .list.join(separator)
            .replace("", empty_rule)
            .alias(name)
            for name, separator, empty_rule in (
                ("text", " and ", "always"),
                ("sql", " AND ", "TRUE"),
            )
        )


def _format_conditions(
    conditions: pl.DataFrame, values: pl.Series, dtype: pl.DataType
) -> pl.LazyFrame:
    """Return the "index", "text" and "sql" of the conditions on features of `dtype`."""
    column = SqlColumn(OPERAND_PLACEHOLDER, dtype)
    name, texts = pl.col("column"), pl.lit(_format_values(values, dtype))
    lower, upper = texts.gather("lower"), texts.gather("upper")
    upper_values = values.gather(conditions["upper"])
    if has_intervals(dtype):
        sql = column.format_ranges(values.gather(conditions["lower"]), upper_values)
        text = pl.coalesce(
            lower + " < " + name + " <= " + upper,
            name + " > " + lower,
            name + " <= " + upper,
            name + " is not missing",
        )
    else:
        sql, text = column.format_equalities(upper_values), name + " = " + upper
    template = pl.when("is_missing").then(pl.lit(column.format_is_missing())).otherwise(sql)
    return conditions.lazy().select(
        "index",
        text=pl.when("is_missing").then(name + " is missing").otherwise(text),
        sql=substitute_operand(template, pl.col("operand"), dtype),
    )


def _format_values(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if is_indexed_bins(dtype):
        return strip_bin_index(values)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone is not None:
        return values.dt.to_string(_TIME_FORMATS[pl.Datetime] + "%:z")
    if values.dtype.is_temporal():
        return values.dt.to_string(_TIME_FORMATS[values.dtype.base_type()])
    texts = values.cast(pl.String)
    # Without trailing zeros, a number has the same text in every dtype.
    return texts.str.replace(r"\.0*$|(\.\d*[1-9])0+$", "$1") if values.dtype.is_numeric() else texts
