"""The `RuleClassifier` step.

| Table              | One row per                                                             |
|--------------------|-------------------------------------------------------------------------|
| "rules"            | rule, by group and then in order; "rule" is its row index               |
| "conditions"       | condition; see `Conditions`                                             |
| "values/<feature>" | bound on the feature                                                    |
| "class_counts"     | class among the training rows that a rule decides; the prediction first |
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.columns import select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_leaf_dtype
from polars_mine.core.encoding import encode_labels, lookup_vocabulary_codes
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names, to_floats
from polars_mine.core.parallel import open_job
from polars_mine.core.step import BatchTransform, FittedState, Tables
from polars_mine.core.validation import check_integer, check_number
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array, UInt32Array
from polars_mine.kernels.subgroups.matching import RuleArrays, find_first_rules
from polars_mine.kernels.subgroups.search import SUM, SearchOptions
from polars_mine.supervised.base import PREDICTOR_PARAMETER_DOCS, DeferredFitResult, Predictor
from polars_mine.supervised.decision_tree.features import check_features
from polars_mine.supervised.decision_tree.thresholds import convert_to_ticks, iterate_features
from polars_mine.supervised.subgroups.api import SEARCH_PARAMETER_DOCS
from polars_mine.supervised.subgroups.binning import (
    BinnedFeature,
    bin_features,
    check_max_bins,
    encode_features,
    has_intervals,
)
from polars_mine.supervised.subgroups.conditions import (
    CONDITION_SCHEMA,
    Conditions,
    convert_to_keys,
)
from polars_mine.supervised.subgroups.search import find_conjunctions
from polars_mine.supervised.targets import is_classification_target
from polars_mine.supervised.weights import (
    WEIGHT_PARAMETER_DOCS,
    check_class_weight,
    compute_balanced_weights,
)

_UNIT_WEIGHT = 2**16  # the search takes integers
_CONDITION_COST = 0.25  # as a fraction of `min_gain`
_MISSING_KEY = 2**31 - 1


@include_parameter_docs(SEARCH_PARAMETER_DOCS, WEIGHT_PARAMETER_DOCS, PREDICTOR_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class RuleClassifier(Predictor):
    """Fit a short ordered list of rules, and predict `target` from the first that a row satisfies.

    Parameters
    ----------
    columns
    by
    target
        The column of classes. Rows where it is missing are predicted, but excluded from the fit.
    task
        "classify" accepts a float or time target as classes.
    probabilities
    name
    max_rules
        The maximum number of rules, including the last one, which has no conditions.
    max_len
    max_bins
    min_gain
        The increase in training accuracy that a rule must exceed. The default is
        `0.25 / sqrt(rows)`, half the largest standard error of an accuracy. Each condition after
        a rule's first is charged another quarter of it.
    class_weight

    Returns
    -------
    The frame with the column `name`, and any columns that `probabilities` requests. A model's
    `summary()` lists the rules in order, with the training rows that each decides. In
    `summary(view="sql")`, each predicate also excludes the rows of earlier rules.

    Notes
    -----
    The list starts as the majority class. Each round puts in front the conjunction and class that
    raise the training accuracy most (Webb and Brkic, 1993), found by the exhaustive search of
    `find_subgroups`. A missing value satisfies only the condition "is missing".

    Examples
    --------
    >>> days = pl.DataFrame(
    ...     {
    ...         "sky": ["sun", "sun", "rain", "rain", "sun", "sun"],
    ...         "wind": [5, 30, 10, 25, 8, 40],
    ...         "play": ["yes", "no", "no", "no", "yes", "no"],
    ...     }
    ... )
    >>> model = days.mine.fit(pm.RuleClassifier(["sky", "wind"], target="play"))
    >>> model.summary().select("rule", "prediction", "count").rows()
    [('wind <= 8', 'yes', 2), ('always', 'no', 4)]
    """

    _: KW_ONLY
    max_rules: int = 30
    max_len: int = 3
    max_bins: int = 16
    min_gain: float | None = None
    class_weight: Literal["balanced"] | None = None

    verb = "rule_classifier"
    summary_views = ("rules", "sql")

    def check_options(self) -> None:
        super().check_options()
        check_integer("max_rules", self.max_rules)
        check_integer("max_len", self.max_len)
        check_max_bins(self.max_bins)
        check_number("min_gain", self.min_gain, minimum=0, maximum=1, optional=True)
        check_class_weight(self.class_weight)

    def is_classifier(self, schema: pl.Schema) -> bool:
        is_integer = self.task == "auto" and schema[self.target].is_integer()
        return is_integer or is_classification_target(schema, self.target, self.task)

    def check_schema(self, schema: pl.Schema) -> None:
        check_features(schema, self.column_names, self.verb)
        if not self.is_classifier(schema):
            raise TypeError(
                f'`rule_classifier` predicts classes, but "{self.target}" is a regression target. '
                'Pass task="classify" if its values are classes, or use `decision_tree`.'
            )

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        features = list_feature_names(select_schema(schema, self.column_names))
        return {
            "rules": ("group",),
            "conditions": tuple(CONDITION_SCHEMA),
            "class_counts": ("rule", "class", "count", "weight"),
            **{f"values/{name}": ("value",) for name in features},
        }

    def fit_labeled_rows(self, rows: pl.DataFrame, groups: Groups) -> DeferredFitResult:
        features = encode_features(rows[list(self.column_names)])
        classes = encode_labels(rows[self.target])
        weights = np.ones(rows.height)
        if self.class_weight:
            weights = compute_balanced_weights(classes.codes, groups, weights)
        blocks, rule_indices = [], np.empty(rows.height, np.int64)
        rule_counts, rule_count = np.zeros(len(groups), np.int64), 0
        for group in np.flatnonzero(groups.sizes):
            span = slice(*groups.offsets[group : group + 2])
            min_gain = (
                0.25 / np.sqrt(span.stop - span.start) if self.min_gain is None else self.min_gain
            )
            min_weight = min_gain * weights[span].sum()
            min_count = max(int(min_weight / weights[span].max()), 1)
            binned = bin_features(features, span, self.max_bins, min_count)
            conditions, indices = self._learn_rules(
                binned, classes.codes[span], weights[span], min_weight
            )
            blocks.append(convert_to_keys(conditions, binned, rule_count))
            rule_indices[span], rule_counts[group] = indices + rule_count, len(conditions)
            rule_count += len(conditions)

        @cache
        def build_tables() -> Tables:
            conditions = Conditions.from_keys(blocks, features)
            group_ids = np.repeat(np.arange(len(groups), dtype=np.uint32), rule_counts)
            keys, key_indices, counts = np.unique(
                rule_indices << 32 | classes.codes, return_inverse=True, return_counts=True
            )
            class_counts = {
                "rule": (keys >> 32).astype(np.uint32),
                "class": classes.labels.gather(keys.astype(np.uint32)),
                "count": counts,
                "weight": np.bincount(key_indices, weights).astype(np.float64),
            }
            return {
                "rules": pl.DataFrame({"group": group_ids}),
                "conditions": conditions.table,
                "class_counts": pl.DataFrame(class_counts).sort(
                    "rule", "weight", descending=[False, True], maintain_order=True
                ),
                **{
                    f"values/{name}": values.to_frame("value")
                    for name, values in conditions.values.items()
                },
            }

        def compute_result() -> pl.DataFrame:
            return self.gather_outputs(self._build_rule_outputs(build_tables()), rule_indices)

        return DeferredFitResult(compute_result, build_tables)

    def _learn_rules(
        self,
        features: Sequence[BinnedFeature],
        class_codes: UInt32Array,
        weights: Float64Array,
        min_weight: float,
    ) -> tuple[Int64Array, Int64Array]:
        """Return one group's rules as `Conjunctions.conditions`, and the rule of each row."""
        labels = np.unique(class_codes, return_inverse=True)[1]
        integer_weights = np.rint(weights * _UNIT_WEIGHT).astype(np.int64)
        is_correct = labels == np.bincount(labels, weights).argmax()
        # Rules are appended here, and reversed at the end.
        rules = [np.full((min(self.max_len, len(features)), 3), -1)]
        rule_indices, options = np.zeros(len(labels), np.int64), SearchOptions(SUM, 1, False)
        with open_job(self.verb) as job:
            while len(rules) < self.max_rules:
                best, best_score = None, min_weight * _UNIT_WEIGHT
                error_weights = np.bincount(labels, integer_weights * ~is_correct)
                for label in np.argsort(-error_weights, kind="stable"):
                    if error_weights[label] <= best_score:
                        break
                    gains = integer_weights * ((labels == label).astype(np.int64) - is_correct)
                    found = find_conjunctions(
                        features,
                        gains,
                        options,
                        top_k=1,
                        max_len=self.max_len,
                        min_score=best_score,
                        condition_cost=_CONDITION_COST * min_weight * _UNIT_WEIGHT,
                    )
                    if len(found.scores):
                        best, best_label, best_score = found, label, found.scores[0]
                    job.update_progress(len(rules), self.max_rules)
                if best is None:
                    break
                mask = best.compute_mask(0, features)
                is_correct[mask], rule_indices[mask] = labels[mask] == best_label, len(rules)
                rules.append(best.conditions[0])
        # Drop the rules that earlier ones cover completely. The last one needs no conditions.
        used_indices, rule_indices = np.unique(-rule_indices, return_inverse=True)
        conditions = np.stack(rules)[-used_indices]
        conditions[-1] = -1
        return conditions, rule_indices

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        rule_groups, conditions = fitted_state.tables["rules"], self._read_conditions(fitted_state)
        used_names = conditions.table["column"].unique(maintain_order=True)
        rules = _build_rule_arrays(conditions, used_names, rule_groups.height)
        outputs = self._build_rule_outputs(fitted_state.tables)
        outputs = pl.concat([outputs, outputs.clear(1)])  # row -1, for groups with no rules
        offsets = fitted_state.get_groups(rule_groups).offsets
        first_rules = np.where(np.diff(offsets) > 0, offsets[:-1], -1)
        key_rows = {name: index for index, name in enumerate(used_names)}

        def predict_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            keys = np.empty((len(key_rows), rows.height), np.int32)
            for name in self.column_names:
                dtype = get_leaf_dtype(fitted_state.schema[name])
                for series in iterate_features(rows[name]):
                    if series.name in key_rows:
                        bounds = conditions.values[series.name]
                        keys[key_rows[series.name]] = _compute_keys(series, bounds, dtype)
            rule_indices = first_rules[groups.ids]
            find_first_rules(rules, keys, rule_indices)
            return self.gather_outputs(outputs, rule_indices)

        return predict_batch

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return self.rules(fitted_state)

    def rules(self, fitted_state: FittedState) -> pl.DataFrame:
        table = self._describe_rules(fitted_state).drop("sql").rename({"text": "rule"})
        return fitted_state.attach_group_keys(
            table.with_columns(confidence=pl.col("correct") / pl.col("count"))
        )

    def sql(self, fitted_state: FittedState) -> pl.DataFrame:
        table = self._describe_rules(fitted_state).with_row_index()
        pairs = table.join(table, on="group", maintain_order="left_right")
        is_same_rule = pl.col("index_right") == pl.col("index")
        term = (
            pl.when(is_same_rule).then("sql").otherwise("(" + pl.col("sql_right") + ") IS NOT TRUE")
        )
        predicates = (
            pairs.filter(pl.col("index_right") <= pl.col("index"))
            .group_by("index", maintain_order=True)
            .agg(sql=term.reverse().str.join(" AND ").str.strip_prefix("TRUE AND "))
        )
        return fitted_state.attach_group_keys(
            table.select("group", predicates["sql"], "prediction")
        )

    def _describe_rules(self, fitted_state: FittedState) -> pl.DataFrame:
        rules, schema = (
            fitted_state.tables["rules"],
            select_schema(fitted_state.schema, self.column_names),
        )
        statistics = (
            fitted_state.tables["class_counts"]
            .group_by("rule", maintain_order=True)
            .agg(prediction=pl.first("class"), count=pl.sum("count"), correct=pl.first("count"))
        )
        texts = self._read_conditions(fitted_state).format_rules(schema, rules.height)
        return rules.hstack(texts).hstack(statistics.drop("rule"))

    def _read_conditions(self, fitted_state: FittedState) -> Conditions:
        tables = fitted_state.tables
        names = list_feature_names(select_schema(fitted_state.schema, self.column_names))
        return Conditions(
            tables["conditions"], {name: tables[f"values/{name}"]["value"] for name in names}
        )

    def _build_rule_outputs(self, tables: Tables) -> pl.DataFrame:
        votes = tables["class_counts"].rename({"rule": "query"})
        return self.build_classification_output(votes, tables["rules"].height)


def _build_rule_arrays(conditions: Conditions, names: pl.Series, rule_count: int) -> RuleArrays:
    """Express `conditions` as intervals of the keys of `_compute_keys`."""
    nominal_names = [
        name for name, values in conditions.values.items() if not has_intervals(values.dtype)
    ]
    lower, upper = pl.col("lower").cast(pl.Int64), pl.col("upper").cast(pl.Int64)
    bounds = conditions.table.select(
        lower=pl.when("is_missing")
        .then(_MISSING_KEY - 1)
        .when(pl.col("column").is_in(nominal_names))
        .then(upper - 1)
        .otherwise(lower.fill_null(-1)),
        upper=pl.when("is_missing").then(_MISSING_KEY).otherwise(upper.fill_null(_MISSING_KEY - 1)),
    )
    features = lookup_vocabulary_codes(names, conditions.table["column"])
    arrays = (series.cast(pl.Int64).to_numpy() for series in (features, *bounds))
    return RuleArrays(conditions.compute_rule_offsets(rule_count), *arrays)


def _compute_keys(series: pl.Series, bounds: pl.Series, fitted_dtype: pl.DataType) -> Int32Array:
    """Return the index of the first of `bounds` that is equal or, for intervals, greater."""
    if fitted_dtype.is_float():
        values = pl.Series(to_floats(series)[:, 0], nan_to_null=True)
        keys = bounds.search_sorted(values, "left")
    elif has_intervals(fitted_dtype):
        values = convert_to_ticks(series, fitted_dtype).cast(pl.Int128)
        keys = bounds.to_physical().cast(pl.Int128).search_sorted(values, "left")
    else:
        values = series.alias("")
        if is_indexed_bins(fitted_dtype) != is_indexed_bins(series.dtype):
            # Bins from an eager `discretize` have the same labels without the index prefix.
            values = strip_bin_index(values) if is_indexed_bins(series.dtype) else values
            bounds = strip_bin_index(bounds) if is_indexed_bins(fitted_dtype) else bounds
        values, bounds = values.cast(bounds.dtype).cast(pl.String), bounds.cast(pl.String)
        keys = lookup_vocabulary_codes(bounds, values)
    result: Int32Array = keys.cast(pl.Int32).set(values.is_null(), _MISSING_KEY).to_numpy()
    return result
