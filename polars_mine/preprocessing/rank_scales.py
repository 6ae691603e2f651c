"""The knots of a `normalize(method="rank")` model."""

import numpy as np
import polars as pl

from polars_mine.core.columns import select_column
from polars_mine.core.expressions import split_elements
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import (
    can_exceed_float64,
    check_values_stay_distinct,
    compute_origins,
    get_ticks_per_unit,
    subtract_exactly,
)
from polars_mine.core.step import Tables
from polars_mine.preprocessing.ticks import needs_exact_ticks
from polars_mine.statistics import scaling


def fit_rank_scales(rows: pl.DataFrame, groups: Groups) -> Tables:
    """Return the model's tables. `rows` are ordered by group.

    A feature that Float64 would round has rows in "origins", and each knot has an "offset" from
    that origin.
    """
    scales = scaling.fit_scales("rank", rows, groups)
    knots, origins = {}, []
    for name, dtype in rows.schema.items():
        if can_exceed_float64(dtype):
            features = zip(
                list_feature_names(pl.Schema({name: dtype})),
                split_elements(select_column(name), dtype),
            )
            values = rows.select(element.alias(feature) for feature, element in features)
            for series in filter(_needs_exact_knots, values):
                knots[series.name], origin = _fit_exact_knots(series, groups)
                origins.append(origin)
    if not knots:
        return {"scales": scales}
    knot_tables = (
        knots.get(partition["column"][0], partition) for partition in scales.partition_by("column")
    )
    return {"scales": pl.concat(knot_tables, how="diagonal"), "origins": pl.concat(origins)}


def _needs_exact_knots(values: pl.Series) -> bool:
    # Days since 1970 are too coarse for a Datetime, even where its ticks fit Float64.
    return values.dtype == pl.Datetime or needs_exact_ticks(values)


def _fit_exact_knots(values: pl.Series, groups: Groups) -> tuple[pl.DataFrame, pl.DataFrame]:
    origin = compute_origins(values.to_frame(), groups).to_series(1).alias("")
    differences = subtract_exactly(values, origin.gather(groups.ids))
    check_values_stay_distinct(values, differences, groups.ids)
    knots = scaling.fit_scales("rank", differences.to_frame(), groups)
    ticks = origin.to_physical().cast(pl.Int128).fill_null(strategy="zero")
    origin_values = ticks.cast(pl.Float64).gather(knots["group"]) / float(
        get_ticks_per_unit(values.dtype)
    )
    group = np.arange(len(groups), dtype=np.uint32)
    return (
        knots.with_columns(value=pl.col("value") + origin_values, offset="value"),
        pl.DataFrame({"group": group, "column": values.name, "origin_ticks": ticks}),
    )
