"""The `SelectFeatures` step and the `select_features` verb."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from polars_mine.core.columns import select_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.expressions import split_elements, with_group_ids
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.step import FitResult, FittedState
from polars_mine.feature_selection.options import SELECTION_PARAMETER_DOCS, FeatureSelectionStep
from polars_mine.feature_selection.ranking import RANKING_SCHEMA, rank_features


@include_parameter_docs(SELECTION_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class SelectFeatures(FeatureSelectionStep):
    """Drop the `columns` that `select_features` does not select with the same options.

    Parameters
    ----------
    columns
    by
    target
    method
    k
    min_score
    max_correlation
    task
    predictor
    folds
    max_subsets
    seed

    Returns
    -------
    The frame without the unselected columns. An Array keeps its selected positions. With `by`, a
    column stays if any group selects it, and is null in the other groups. A model's `summary()` is
    the ranking.

    Notes
    -----
    Later steps of a chain skip the dropped columns. `evaluate` repeats the selection in each fold.

    Examples
    --------
    >>> rows = pl.DataFrame({"x": [1, 2, 8, 9], "noise": [5, 6, 6, 5], "y": list("aabb")})
    >>> rows.mine.apply(rows.mine.fit(pm.SelectFeatures(["x", "noise"], target="y"))).columns
    ['x', 'y']
    """

    verb = "select_features"
    drops_columns = True

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return {"ranking": ("group", *RANKING_SCHEMA)}

    def fit(self, frame: pl.DataFrame) -> FitResult:
        fitted_state = rank_features(self, frame)
        return FitResult(fitted_state, self.transform(frame.lazy(), fitted_state))

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        raise ValueError("The columns that SelectFeatures keeps depend on the data. Use `fit`.")

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        selected_features = (
            fitted_state.tables["ranking"].filter("selected").group_by("feature").agg("group")
        )
        groups_by_feature: dict[str, list[int]] = dict(selected_features.iter_rows())
        retained_columns = {
            name: features
            for name in self.column_names
            if (
                features := _list_selected_features(
                    name, fitted_state.schema[name], groups_by_feature
                )
            )
        }

        def mask_by_group(
            feature_expr: pl.Expr, groups: list[int], group: pl.Expr | None
        ) -> pl.Expr:
            return (
                feature_expr if group is None else pl.when(group.is_in(groups)).then(feature_expr)
            )

        def build_expressions(group: pl.Expr | None) -> Iterator[pl.Expr]:
            for name, features in retained_columns.items():
                masked_features = [
                    mask_by_group(feature_expr, groups, group) for feature_expr, groups in features
                ]
                is_array = fitted_state.schema[name] == pl.Array
                yield (pl.concat_arr(masked_features) if is_array else masked_features[0]).alias(
                    name
                )

        dropped_columns = set(self.column_names) - set(retained_columns)
        output_columns = [
            select_column(name) for name in frame.collect_schema() if name not in dropped_columns
        ]
        return with_group_ids(frame, fitted_state, build_expressions).select(output_columns)

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(fitted_state.tables["ranking"])

    def inverse_transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        # The selected columns are unchanged, so the other steps of the chain can be inverted.
        return frame


def _list_selected_features(
    name: str, dtype: pl.DataType, groups_by_feature: dict[str, list[int]]
) -> list[tuple[pl.Expr, list[int]]]:
    """Return an expression and the selecting groups for each selected feature of column `name`."""
    features = zip(
        list_feature_names(pl.Schema({name: dtype})), split_elements(select_column(name), dtype)
    )
    return [
        (feature_expr, groups_by_feature[feature])
        for feature, feature_expr in features
        if feature in groups_by_feature
    ]


@include_parameter_docs(SELECTION_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class RankFeatures(SelectFeatures):
    """Score, rank and select features. Each position of an Array column is a feature.

    Parameters
    ----------
    columns
    by
    target
    method
    k
    min_score
    max_correlation
    task
    predictor
    folds
    max_subsets
    seed

    Returns
    -------
    One row per feature, best first: `feature`, `score`, `rank` (from 1) and `selected`. Ties go to
    the feature most correlated with the target, then to the first. A constant feature is last and
    is never selected.

    Notes
    -----
    Rows without a target are excluded. A filter scores each feature on its non-missing rows. To
    select inside a chain, and so in each fold of `evaluate`, use `pm.SelectFeatures`.

    Examples
    --------
    >>> mail = pl.DataFrame(
    ...     {
    ...         "links": [0, 1, 0, 7, 9, 8],
    ...         "sender": ["known", "known", "new", "new", "new", "new"],
    ...         "version": [1, 1, 1, 1, 1, 1],
    ...         "spam": [False, False, False, True, True, True],
    ...     }
    ... )
    >>> mail.mine.select_features(["version", "sender", "links"], target="spam", k=1)
    shape: (3, 4)
    ┌─────────┬──────────┬──────┬──────────┐
    │ feature ┆ score    ┆ rank ┆ selected │
    │ ---     ┆ ---      ┆ ---  ┆ ---      │
    │ str     ┆ f64      ┆ u32  ┆ bool     │
    ╞═════════╪══════════╪══════╪══════════╡
    │ links   ┆ 1.0      ┆ 1    ┆ true     │
    │ sender  ┆ 0.459148 ┆ 2    ┆ false    │
    │ version ┆ 0.0      ┆ 3    ┆ false    │
    └─────────┴──────────┴──────┴──────────┘
    """

    verb = "select_features"

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        result_schema = build_keyed_schema(frame.collect_schema(), self.key_columns, RANKING_SCHEMA)
        return map_frame(
            frame,
            self.verb,
            self.fit_columns,
            self._compute_ranking,
            result_schema,
            by=self.key_columns,
        )

    def _compute_ranking(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.build_summary(rank_features(self, rows))
