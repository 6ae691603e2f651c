"""Encoding of categories by a statistic of the target."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.columns import check_dtypes, select_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_text
from polars_mine.core.expressions import mask_nan, partition_by_column, resolve_output_names
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import to_floats
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, KernelStep, Tables
from polars_mine.core.validation import check_choice, check_integer, check_number, check_string
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.model_selection.splitters import FoldSampler
from polars_mine.preprocessing.categories import (
    CategoryLookup,
    encode_categories,
    is_category_dtype,
)
from polars_mine.preprocessing.evidence import (
    POSITIVE_PARAMETER_DOCS,
    compute_evidence,
    is_class_dtype,
    require_events,
)
from polars_mine.supervised.base import cast_class_label

_CATEGORY_COLUMNS = ("group", "column", "value", "count", "target_mean", "encoding")


class _TargetSums(NamedTuple):
    """Arrays of shape (key_count, fold_count + 1). Column f omits fold f; the last omits none."""

    counts: Float64Array
    sums: Float64Array

    def select_keys(self, keys: UInt32Array) -> _TargetSums:
        return _TargetSums(self.counts[keys], self.sums[keys])


@include_parameter_docs(POSITIVE_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class EncodeTarget(KernelStep):
    """Replace each category by its weight of evidence, or by its mean of the target.

    A row's own target never enters its encoding: the verb, and the later steps of a chain, get each
    labeled row's encoding from the other folds. Unlabeled and new rows get it from all the rows.
    Null is a category. An unseen category gets the neutral value: 0, or the overall mean.

    Parameters
    ----------
    columns
        A column name, a list of names or a selector, of text, integer, Boolean or Date columns.
    by
    target
        Two classes, any classes with `positive`, or for "mean" also numbers. Rows that miss it are
        excluded from the fit.
    method
        - "woe": ln(the category's odds of the event / the overall odds).
        - "mean": the category's mean of `target`, or its event rate.
    positive
    smoothing
        The weight, in rows, of the overall mean in each category's mean. With 0, "woe" equals that
        in the summary of `Discretize`.
    folds
        The number of random folds.
    seed
    suffix
        Add columns with this suffix instead of replacing `columns`.

    Returns
    -------
    DataFrame or LazyFrame
        The input with Float64 encoded columns.

    Examples
    --------
    >>> sales = pl.DataFrame({"shop": ["a", "a", "a", "b", "b"], "sold": [1, 2, 6, 10, 20]})
    >>> encoded = sales.mine.encode_target("shop", target="sold", method="mean", smoothing=0)
    >>> encoded["shop"].to_list()
    [4.0, 3.5, 1.5, 20.0, 10.0]
    """

    _: KW_ONLY
    target: str
    method: Literal["woe", "mean"] = "woe"
    positive: object = None
    smoothing: float = 10.0
    folds: int = 5
    seed: int = 0
    suffix: str | None = None

    verb = "encode_target"
    column_options = ("target",)

    def check_options(self) -> None:
        check_string("target", self.target)
        check_choice("method", self.method, ("woe", "mean"))
        check_number("smoothing", self.smoothing, minimum=0)
        check_integer("folds", self.folds, minimum=2)
        check_integer("seed", self.seed, minimum=0)
        if self.suffix is not None:
            check_string("suffix", self.suffix)
        if self.target in self.key_columns:
            raise ValueError(f'"{self.target}" cannot be both the `target` and a `by` column.')

    def check_schema(self, schema: pl.Schema) -> None:
        check_dtypes(
            schema,
            self.column_names,
            is_category_dtype,
            requirement="`encode_target` requires text, integer, Boolean or Date columns",
            error_hint="Cast it, or bin numbers with .mine.discretize() first.",
        )
        check_dtypes(
            schema, [self.target], is_class_dtype, requirement="`target` requires a scalar column"
        )
        if self.positive is not None:
            cast_class_label(self.positive, schema[self.target], "positive")
        resolve_output_names(schema, self.column_names, self.suffix)

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def replaced_columns(self) -> tuple[str, ...]:
        return () if self.suffix else self.column_names

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        return dict.fromkeys(map(self._get_output_name, self.column_names), pl.Float64)

    def _get_output_name(self, name: str) -> str:
        return name + (self.suffix or "")

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return {"categories": _CATEGORY_COLUMNS, "priors": ("group", "encoding")}

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        targets = self._convert_target(rows[self.target])
        is_labeled = ~np.isnan(targets)
        labeled_groups = Groups.from_offsets(groups.offsets).filter_rows(is_labeled)
        fold_count = min(self.folds, int(labeled_groups.sizes.max(initial=1)))
        # The folds are not stratified, since each row's fold would then depend on its target.
        sampler = FoldSampler(labeled_groups, np.zeros(is_labeled.sum(), np.uint32), self.seed)
        folds = np.full(rows.height, fold_count)
        folds[is_labeled] = sampler.shuffle_indices(0) % fold_count
        sum_targets = partial(_sum_targets, np.nan_to_num(targets), folds, fold_count)
        totals = sum_targets(groups.ids, len(groups))
        outputs, tables = {}, []
        for name in self.column_names:
            categories, codes = encode_categories(rows[name], groups)
            sums = sum_targets(codes, categories.height)
            encodings = self._compute_encodings(
                sums, totals.select_keys(categories["group"].to_numpy())
            )
            outputs[self._get_output_name(name)] = encodings[codes, folds]
            table = categories.with_columns(
                column=pl.lit(name),
                count=sums.counts[:, -1].astype(np.int64),
                target_mean=pl.Series(sums.sums[:, -1]) / pl.Series(sums.counts[:, -1]),
                encoding=encodings[:, -1],
            )
            tables.append(table.filter(pl.col("count") > 0).select(_CATEGORY_COLUMNS))

        def build_tables() -> Tables:
            no_rows = _TargetSums(totals.counts * 0, totals.sums * 0)
            priors = pl.Series(
                "encoding", self._compute_encodings(no_rows, totals)[:, -1], nan_to_null=True
            )
            group = pl.Series("group", np.arange(len(groups), dtype=np.uint32))
            return {"categories": pl.concat(tables), "priors": pl.DataFrame([group, priors])}

        return GroupFitResult(pl.DataFrame(outputs, nan_to_null=True), build_tables)

    def _convert_target(self, target: pl.Series) -> Float64Array:
        """Return the target as numbers, with NaN where it is missing."""
        if self.method == "woe" or self.positive is not None or is_text(target.dtype):
            operation = (
                'method="woe", unlike "mean",'
                if self.method == "woe" and target.dtype.is_numeric()
                else "`encode_target`"
            )
            target = require_events(target, self.positive, operation)
        return to_floats(target)[:, 0]

    @np.errstate(divide="ignore", invalid="ignore")
    def _compute_encodings(self, category: _TargetSums, total: _TargetSums) -> Float64Array:
        """Return an array shaped like the sums, with NaN where `total` has no rows."""
        prior, count = total.sums / total.counts, category.counts + self.smoothing
        smoothed_sum = category.sums + self.smoothing * prior
        if self.method == "mean":
            return np.where(category.counts > 0, smoothed_sum / count, prior)
        terms = (pl.lit(pl.Series(term.ravel())) for term in (count, smoothed_sum, *total))
        woe = pl.select(compute_evidence(*terms)[0]).to_series().to_numpy().reshape(count.shape)
        return np.where((category.counts > 0) & (prior > 0) & (prior < 1), woe, prior * 0)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        table, priors = fitted_state.tables["categories"], fitted_state.tables["priors"]["encoding"]
        partitions = partition_by_column(table)
        tables = {name: partitions.get(name, table.clear()) for name in self.column_names}
        lookups = {
            name: CategoryLookup.from_table(table, table["encoding"])
            for name, table in tables.items()
        }

        def transform_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            schema, group = rows.schema, pl.lit(pl.Series(groups.ids))
            prior = pl.lit(priors.gather(groups.ids))
            return rows.select(
                lookup.build_expression(
                    mask_nan(select_column(name), schema[name]), schema[name], group
                )
                .fill_null(prior)
                .alias(self._get_output_name(name))
                for name, lookup in lookups.items()
            )

        return transform_rows

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        table = fitted_state.tables["categories"].sort("group", maintain_order=True)
        return fitted_state.attach_group_keys(table)


def _sum_targets(
    targets: Float64Array, folds: Int64Array, fold_count: int, keys: UInt32Array, key_count: int
) -> _TargetSums:
    """Sum the targets of each key. `folds` is `fold_count` for an unlabeled row."""
    width = fold_count + 1
    check_memory(
        100.0 * key_count * width,
        f"{key_count:,} categories in {fold_count:,} folds",
        "Lower `folds`.",
    )
    cells = keys.astype(np.int64) * width + folds

    def sum_other_folds(weights: Float64Array | None) -> Float64Array:
        fold_sums = np.bincount(cells, weights, key_count * width).reshape(-1, width)[:, :-1]
        # Subtracting a fold from the total would leave the rounding error of its targets.
        result = np.zeros((key_count, width))
        result[:, 1:] = fold_sums.cumsum(axis=1)
        result[:, :-2] += fold_sums[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return result

    return _TargetSums(sum_other_folds(None), sum_other_folds(targets))
