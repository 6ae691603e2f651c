"""The `Outliers` step: outlier scores, thresholds and flags."""

import sys
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.base import MEAN_METRICS
from polars_mine.core.arrays import build_list_series, compute_offsets
from polars_mine.core.columns import select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.numeric import check_numeric_columns, to_floats
from polars_mine.core.origins import get_origin
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_number,
    check_string,
)
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.neighbors.approximation import (
    APPROXIMATION_PARAMETER_DOCS,
    check_approximation_applies,
)
from polars_mine.neighbors.base import MetricStep
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS, get_feature_widths
from polars_mine.outliers.scoring import OUTLIER_METHODS, OutlierMethod, UnivariateMethod

_OUTER_FENCE = 3.0  # Tukey's outer fence, in interquartile ranges
_MIN_THRESHOLD_MARGIN = 1e-9  # relative; distances that differ by less differ only by rounding


@include_parameter_docs(METRIC_PARAMETER_DOCS, APPROXIMATION_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class Outliers(MetricStep):
    """Score how anomalous each row is, and flag the rows whose score exceeds a threshold.

    Parameters
    ----------
    columns
    by
        Score each row relative to its group.
    metric
    scale
    column_weights
    p
    window
    method
        - "zscore": the maximum robust z-score over the columns, from the median and the median
          absolute deviation (or the mean absolute deviation, if that is zero).
        - "iqr": the maximum distance beyond the nearer quartile, in interquartile ranges.
        - "knn": the distance to the `k`-th nearest other row, or the last if there are fewer.
        - "lof": the local outlier factor, the mean density of the `k` nearest rows divided by the
          density of the row. It is 1 for a row with more than `k` duplicates.
        - "cluster": the distance to the nearest of `k` k-means centers. Rows in tiny clusters are
          excluded from the fit, so that an outlier cannot be its own center.

        Only "knn", "lof" and "cluster" use `metric`, `scale`, `column_weights` and `p`.
    k
        The default is 5 for "knn", 20 for "lof" and 8 for "cluster".
    threshold
        The default is 3.5 for "zscore", and 1.5 for "iqr" and "lof". For "knn" and "cluster" it is
        the upper quartile of the scores plus three interquartile ranges.
    contamination
        Fit the threshold that flags this fraction of the rows, or fewer if scores tie.
    approximate
    seed
        The random seed of "cluster", and of the approximate search.
    name
        Name the output columns `{name}_score` and `name`.

    Returns
    -------
    DataFrame or LazyFrame
        The input with `outlier_score` (Float64) and `outlier` (Boolean). A row with a missing value
        gets null and is excluded from the fit, except under "gower".

    Notes
    -----
    Models of "knn" and "lof" store their training rows. A model's `summary()` reports the
    threshold. For "zscore" and "iqr", the view "bounds" reports each column's unflagged range.

    Examples
    --------
    >>> pl.DataFrame({"x": [1, 2, 3, 4, 14, None]}).mine.outliers("x", method="iqr")
    shape: (6, 3)
    ┌──────┬───────────────┬─────────┐
    │ x    ┆ outlier_score ┆ outlier │
    │ ---  ┆ ---           ┆ ---     │
    │ i64  ┆ f64           ┆ bool    │
    ╞══════╪═══════════════╪═════════╡
    │ 1    ┆ 0.5           ┆ false   │
    │ 2    ┆ 0.0           ┆ false   │
    │ 3    ┆ 0.0           ┆ false   │
    │ 4    ┆ 0.0           ┆ false   │
    │ 14   ┆ 5.0           ┆ true    │
    │ null ┆ null          ┆ null    │
    └──────┴───────────────┴─────────┘
    """

    _: KW_ONLY
    method: Literal["zscore", "iqr", "knn", "lof", "cluster"] = "zscore"
    k: int | None = None
    threshold: float | None = None
    contamination: float | None = None
    approximate: bool = False
    seed: int = 0
    name: str = "outlier"

    verb = "outliers"
    caches_transform = is_search_only = True
    summary_views = ("bounds",)

    @property
    def scoring_method(self) -> OutlierMethod:
        method_class = OUTLIER_METHODS[self.method]
        return method_class(
            self,
            self.k or method_class.default_k,
            self.seed,
            self.contamination is not None,
            self.approximate,
        )

    def check_options(self) -> None:
        check_choice("method", self.method, OUTLIER_METHODS)
        super().check_options()
        check_integer("k", self.k, optional=True)
        check_number("threshold", self.threshold, minimum=0, optional=True)
        check_number("contamination", self.contamination, above=0, below=1, optional=True)
        check_integer("seed", self.seed, minimum=0)
        check_string("name", self.name)
        if self.threshold is not None and self.contamination is not None:
            raise ValueError("Pass either `threshold` or `contamination`; got both.")
        if self.method == "cluster":
            check_choice("metric", self.metric_options.canonical_name, MEAN_METRICS)
        uses_distances = not isinstance(self.scoring_method, UnivariateMethod)
        for option in ("k", "metric", "scale", "column_weights"):
            requires = 'method="knn", "lof" or "cluster"'
            self.check_option_applies(option, applies=uses_distances, requires=requires)
        self.check_option_applies(
            "seed",
            applies=self.method == "cluster" or self.approximate,
            requires='method="cluster" or approximate=True',
        )
        check_boolean("approximate", self.approximate)
        self.check_option_applies(
            "approximate", applies=self.method in ("knn", "lof"), requires='method="knn" or "lof"'
        )

    def check_schema(self, schema: pl.Schema) -> None:
        if self.method not in ("knn", "lof"):
            check_numeric_columns(schema, self.column_names, self.verb)
        super().check_schema(schema)
        feature_schema = select_schema(schema, self.column_names)
        check_approximation_applies(self.approximate, self.metric_options, feature_schema)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        thresholds = ("group", "n_rows", "n_outliers", "threshold")
        return self.scoring_method.declare_tables(schema) | {"thresholds": thresholds}

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        return {f"{self.name}_score": pl.Float64, self.name: pl.Boolean}

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        scores, build_method_tables = self.scoring_method.fit_scores(rows, groups)
        thresholds = self._compute_thresholds(scores, groups)
        result = self._flag_outliers(scores, thresholds, groups)

        def build_tables() -> Tables:
            outlier_offsets = compute_offsets(result[self.name].fill_null(False).to_numpy())
            counts = {
                "n_rows": groups.sizes,
                "n_outliers": np.diff(outlier_offsets[groups.offsets]),
            }
            table = pl.DataFrame(counts).cast(pl.UInt32).with_columns(threshold=thresholds)
            return {
                **build_method_tables(),
                "thresholds": table.fill_nan(None)
                .with_row_index("group")
                .cast({"group": pl.UInt32}),
            }

        return GroupFitResult(result, build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        scorer = self.scoring_method.build_scorer(fitted_state)
        thresholds = fitted_state.tables["thresholds"]["threshold"].to_numpy()
        return lambda rows, groups: self._flag_outliers(scorer(rows, groups), thresholds, groups)

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(fitted_state.tables["thresholds"])

    def bounds(self, fitted_state: FittedState) -> pl.DataFrame:
        if not isinstance(self.scoring_method, UnivariateMethod):
            raise ValueError(f'Only "zscore" and "iqr" have bounds; got method="{self.method}".')
        ranges = fitted_state.tables["robust_ranges"].sort("group", maintain_order=True)
        margin = pl.col("scale") * fitted_state.tables["thresholds"]["threshold"].gather(
            ranges["group"]
        )
        limits = {"lower": pl.col("low") - margin, "upper": pl.col("high") + margin}
        origins = pl.Series(self._get_feature_origins(fitted_state).ravel())
        limits = {name: limit + origins for name, limit in limits.items()}
        return fitted_state.attach_group_keys(ranges.select("group", "column", **limits))

    def _get_feature_origins(self, fitted_state: FittedState) -> Float64Array:
        """Return the origin of each group and feature as Float64, or 0 where there is none."""
        schema = select_schema(fitted_state.schema, self.column_names)
        table = fitted_state.tables["feature_origins"]["origins"].struct.unnest()
        origins = (get_origin(table, name) for name in schema)
        return np.hstack(
            [
                np.zeros((fitted_state.keys.height, width)) if origin is None else to_floats(origin)
                for origin, width in zip(origins, get_feature_widths(schema))
            ]
        )

    def _compute_thresholds(self, scores: Float64Array, groups: Groups) -> Float64Array:
        fixed_threshold = (
            self.scoring_method.default_threshold if self.threshold is None else self.threshold
        )
        if fixed_threshold is not None and self.contamination is None:
            return np.full(len(groups), float(fixed_threshold))
        score_values = pl.element().fill_nan(None)
        if self.contamination is None:
            low, high = score_values.quantile(0.25, "linear"), score_values.quantile(0.75, "linear")
            threshold = high + pl.max_horizontal(
                _OUTER_FENCE * (high - low), _MIN_THRESHOLD_MARGIN * high
            )
        else:
            threshold = score_values.quantile(1 - self.contamination, "lower")
        thresholds: Float64Array = (
            build_list_series(groups.offsets, scores).list.agg(threshold).to_numpy()
        )
        # A finite threshold flags every infinite score.
        return np.minimum(thresholds, sys.float_info.max)

    def _flag_outliers(
        self, scores: Float64Array, thresholds: Float64Array, groups: Groups
    ) -> pl.DataFrame:
        score, limit = (
            pl.Series(f"{self.name}_score", values, nan_to_null=True)
            for values in (scores, np.repeat(thresholds, groups.sizes))
        )
        return pl.DataFrame([score, (score > limit).alias(self.name)])
