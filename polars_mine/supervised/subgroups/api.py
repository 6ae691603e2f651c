"""The `find_subgroups` verb."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    require_column,
    resolve_columns,
    resolve_keys,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_text
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import compute_complete_mask, to_floats
from polars_mine.core.origins import needs_origin, subtract_exactly
from polars_mine.core.parallel import open_job
from polars_mine.core.validation import check_boolean, check_choice, check_integer
from polars_mine.core.verb import Verb
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.kernels.subgroups.search import MEAN, STANDARDIZED_SUM, SUM, SearchOptions
from polars_mine.supervised.base import cast_class_label
from polars_mine.supervised.decision_tree.features import check_features
from polars_mine.supervised.subgroups.binning import (
    BinnedFeature,
    bin_features,
    check_max_bins,
    encode_features,
)
from polars_mine.supervised.subgroups.conditions import Conditions, convert_to_keys
from polars_mine.supervised.subgroups.diversity import (
    build_row_bitsets,
    count_rows,
    find_diverse_conjunctions,
    sum_rows,
)
from polars_mine.supervised.subgroups.search import Conjunctions, find_conjunctions
from polars_mine.supervised.subgroups.significance import (
    adjust_for_search,
    compute_tail_probabilities,
)
from polars_mine.supervised.targets import is_classification_target

SEARCH_PARAMETER_DOCS = {
    "max_len": "The maximum number of conditions in a conjunction. An interval is one condition.",
    "max_bins": "Interval bounds are chosen from the edges of this many equal-frequency bins, up "
    "to 256. A column with no more distinct values than this is searched at every value.",
}
_MEASURES = {"wracc": SUM, "z_score": STANDARDIZED_SUM, "lift": MEAN}
_STATISTICS = ("count", "target_mean", "lift", "score", "p_value")
_OUTPUTS = {"conditions": pl.String, "sql": pl.String, "count": pl.Int64} | dict.fromkeys(
    _STATISTICS[1:], pl.Float64
)


@include_parameter_docs(SEARCH_PARAMETER_DOCS)
@dataclass(frozen=True)
class FindSubgroups(Verb):
    """Find the conjunctions of conditions under which `target` is unusually high.

    A condition is a value of a text or Boolean column, an interval of a number or a time, or that
    the column is missing. The search is exhaustive, so the result is the exact top `top_k`.

    Parameters
    ----------
    columns
    target
        A Boolean, text or numeric column. Rows where it is missing are excluded. Negate a number
        to find where it is low.
    positive
        The value of `target` whose rate is measured. A text target requires it, a Boolean target
        defaults to True, and without it a numeric target is measured by its mean.
    top_k
        The maximum number of subgroups.
    max_len
    min_count
        The minimum number of rows in a subgroup.
    max_bins
    rank_by
        The score. With `d` the subgroup's mean minus the overall mean, "wracc" is `d` times the
        subgroup's fraction of the rows, and favors large subgroups. "z_score" is
        `d * sqrt(count)` in standard deviations of the target. "lift" ignores the size, so raise
        `min_count` with it.
    diverse
        Whether to drop restatements of a better subgroup: those that differ from it by an added
        condition or a slightly moved bound, that have mostly the same rows, or that are above the
        mean only because they contain it.
    by

    Returns
    -------
    A row per subgroup whose mean is above the overall mean, the highest `score` first: `conditions`
    as text, `sql` for `pl.sql_expr` or DuckDB, `count`, `target_mean`, `lift` (null unless the
    overall mean is positive), `score` and `p_value`. The p-value is corrected for every conjunction
    that could have been found, so with an unrelated target the chance that any is below 0.05 is at
    most 5%.

    Examples
    --------
    >>> loans = pl.DataFrame({"age": range(20, 60), "owns_home": [True, False] * 20})
    >>> loans = loans.with_columns(late=(pl.col("age") < 40) & ~pl.col("owns_home"))
    >>> best = loans.mine.find_subgroups(["age", "owns_home"], target="late", top_k=1)
    >>> best.select("conditions", "count", "target_mean", "lift").row(0)
    ('age <= 39 and owns_home = false', 10, 1.0, 4.0)
    >>> loans.filter(pl.sql_expr(best["sql"][0])).height
    10
    """

    columns: ColumnSelection
    _: KW_ONLY
    target: str
    positive: Any = None
    top_k: int = 20
    max_len: int = 3
    min_count: int = 5
    max_bins: int = 16
    rank_by: Literal["wracc", "z_score", "lift"] = "wracc"
    diverse: bool = True
    by: ColumnNames | None = None

    verb = "find_subgroups"

    def bind_schema(self, schema: pl.Schema) -> Self:
        for option in ("top_k", "max_len", "min_count"):
            check_integer(option, getattr(self, option))
        check_max_bins(self.max_bins)
        check_choice("rank_by", self.rank_by, _MEASURES)
        check_boolean("diverse", self.diverse)
        keys, dtype = resolve_keys(schema, self.by), require_column(schema, self.target, "target")
        if self.target in keys:
            raise ValueError(f'"{self.target}" cannot be both the `target` and a `by` column.')
        has_classes = is_classification_target(schema, self.target, "auto")
        if self.positive is not None:
            cast_class_label(self.positive, pl.String() if is_text(dtype) else dtype, "positive")
        elif has_classes and dtype != pl.Boolean:
            raise ValueError(
                f'The target "{self.target}" has classes. Pass the one to find as `positive`.'
            )
        names = resolve_columns(schema, self.columns, exclude=(*keys, self.target))
        check_features(schema, names, self.verb)
        return replace(self, columns=names)

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        assert isinstance(self.columns, tuple)
        keys = self.key_columns
        schema = build_keyed_schema(frame.collect_schema(), keys, _OUTPUTS)
        input_columns = (*keys, *self.columns, self.target)
        return map_frame(frame, self.verb, input_columns, self._search_groups, schema, by=keys)

    def _search_groups(self, rows: pl.DataFrame) -> pl.DataFrame:
        assert isinstance(self.columns, tuple)
        groups = Groups.from_frame(rows, self.key_columns)
        groups = groups.filter_rows(compute_complete_mask(rows, [self.target]))
        rows = groups.sort_by_group(rows)
        inputs, target = rows[list(self.columns)], self._read_target(rows[self.target])
        features, values = encode_features(inputs), to_floats(target)[:, 0]
        blocks, statistics = [], [np.empty((0, len(_STATISTICS)))]
        result_counts, result_count = np.zeros(len(groups), np.int64), 0
        is_shifted = needs_origin(target)
        with open_job(self.verb) as job:
            for group in np.flatnonzero(groups.sizes > self.min_count):
                span = slice(*groups.offsets[group : group + 2])
                differences = (
                    subtract_exactly(target[span], target[span][:1]).to_numpy()
                    if is_shifted
                    else values[span] - values[span.start]
                )
                binned = bin_features(features, span, self.max_bins, self.min_count)
                found = self._find_best(binned, _quantize_residuals(differences))
                if len(found.scores):
                    blocks.append(convert_to_keys(found.conditions, binned, result_count))
                    statistics.append(self._measure(found, binned, values[span], differences))
                result_counts[group] = len(found.scores)
                result_count += len(found.scores)
                if len(groups) > 1:
                    job.update_progress(span.stop, rows.height)
        texts = Conditions.from_keys(blocks, features).format_rules(inputs.schema, result_count)
        columns = dict(zip(_OUTPUTS, [*texts, *np.concatenate(statistics).T]))
        result = pl.DataFrame(columns, nan_to_null=True).cast({"count": pl.Int64})
        group_ids = np.repeat(np.arange(len(groups), dtype=np.uint32), result_counts)
        return prepend_group_keys(groups.keys, group_ids, result)

    def _read_target(self, target: pl.Series) -> pl.Series:
        """Return `target`, or whether it equals `positive`."""
        if self.positive is None:
            return target
        labels = target.alias("").cast(pl.String) if is_text(target.dtype) else target.alias("")
        is_positive = labels == cast_class_label(self.positive, labels.dtype, "positive")
        # With `by`, a filter on the keys may leave only groups without a positive row.
        if len(labels) and not self.key_columns and not is_positive.any():
            raise ValueError(
                f'`positive` is {self.positive!r}, which does not occur in "{self.target}". '
                f"Its values include {labels.unique(maintain_order=True).head(10).to_list()}."
            )
        return is_positive

    def _find_best(self, features: Sequence[BinnedFeature], residuals: Int64Array) -> Conjunctions:
        options = SearchOptions(_MEASURES[self.rank_by], self.min_count, self.diverse)
        search = find_diverse_conjunctions if self.diverse else find_conjunctions
        return search(features, residuals, options, top_k=self.top_k, max_len=self.max_len)

    def _measure(
        self,
        found: Conjunctions,
        features: Sequence[BinnedFeature],
        values: Float64Array,
        differences: Float64Array,
    ) -> Float64Array:
        """Return the `_STATISTICS` of each subgroup. `differences` are shifted `values`."""
        row_count, scale = len(values), np.abs(differences).max()
        deviations = differences / scale
        deviations -= deviations.mean()
        bitsets = build_row_bitsets(found, features)
        value_sums, deviation_sums = sum_rows(bitsets, np.column_stack([values, deviations])).T
        counts, overall_mean = count_rows(bitsets), values.mean()
        means = value_sums / counts
        lifts = means / (overall_mean if overall_mean > 0 else np.nan)
        scores = {
            "wracc": deviation_sums / row_count * scale,
            "z_score": deviation_sums / np.sqrt(counts) / deviations.std(),
            "lift": lifts,
        }
        p_values = compute_tail_probabilities(deviations, counts, deviation_sums)
        lengths = (found.conditions[:, :, 0] >= 0).sum(axis=1)
        p_values = adjust_for_search(p_values, lengths, features, self.max_len)
        # Rounding must not raise a score above that of a tied predecessor.
        ranked_scores = np.minimum.accumulate(scores[self.rank_by])
        return np.column_stack([counts, means, lifts, ranked_scores, p_values])


def _quantize_residuals(values: Float64Array) -> Int64Array:
    """Return integers proportional to `values` minus their mean, with sums below 2**53.

    Integer sums do not depend on their order, so equal sets of rows get equal scores.
    """
    row_count, magnitude = len(values), float(np.abs(values).max())
    if magnitude < 2**52 / row_count**2 and (values == np.rint(values)).all():
        integers = values.astype(np.int64)
        residuals: Int64Array = integers * row_count - integers.sum()
        return residuals
    shift = 52 - row_count.bit_length() - math.frexp(magnitude)[1]
    integers = np.floor(np.ldexp(values, shift)).astype(np.int64)
    # Rounding down ensures that a subgroup at the overall mean has no positive sum.
    return integers - (int(integers.sum()) // row_count + 2)
