"""The `DecisionTree` step."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Literal, get_args

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_mine.core.columns import check_dtypes, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_enum, is_nominal
from polars_mine.core.encoding import EncodedLabels, encode_labels
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import BatchTransform, FittedState, Tables
from polars_mine.core.validation import check_boolean, check_choice, check_integer, check_number
from polars_mine.kernels.common.impurity import ENTROPY, ERROR, GINI
from polars_mine.kernels.decision_tree.state import GAIN_RATIO, VARIANCE, GrowthOptions
from polars_mine.kernels.decision_tree.traversal import ROWS_PER_TASK, find_leaves
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, RecordArray
from polars_mine.supervised.base import PREDICTOR_PARAMETER_DOCS, DeferredFitResult, Predictor
from polars_mine.supervised.decision_tree.builder import (
    compute_complexity_cost,
    estimate_pessimistic_errors,
    grow_trees,
    prune_trees,
)
from polars_mine.supervised.decision_tree.features import (
    build_feature_matrix,
    check_branch_counts,
    check_features,
    index_bin_labels,
    index_features,
    list_bins,
    list_linear_features,
)
from polars_mine.supervised.decision_tree.sql import summarize_sql
from polars_mine.supervised.decision_tree.summaries import (
    compute_importances,
    summarize_nodes,
    summarize_rules,
)
from polars_mine.supervised.decision_tree.tables import (
    build_category_table,
    build_class_count_table,
    build_node_table,
    extract_terms,
    find_row_leaves,
    get_node_predictions,
    read_splits,
    read_tick_thresholds,
)
from polars_mine.supervised.decision_tree.target import build_tree_target
from polars_mine.supervised.decision_tree.thresholds import (
    compute_tick_thresholds,
    convert_to_comparable,
    convert_to_ticks,
    iterate_features,
)
from polars_mine.supervised.weights import (
    WEIGHT_PARAMETER_DOCS,
    check_class_weight,
    compute_balanced_weights,
    compute_mean_weights,
    read_weights,
)

SplitCriterion = Literal["gini", "entropy", "error", "gain_ratio", "squared_error"]
SplitKind = Literal["binary", "multiway", "oblique"]

CRITERIA = {
    "gini": GINI,
    "entropy": ENTROPY,
    "error": ERROR,
    "gain_ratio": GAIN_RATIO,
    "squared_error": VARIANCE,
}


@include_parameter_docs(PREDICTOR_PARAMETER_DOCS, WEIGHT_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class DecisionTree(Predictor):
    """Fit a decision tree, and predict `target` from each row's leaf.

    Parameters
    ----------
    columns
    by
    target
    task
    probabilities
    name
    split
        "binary" tests one column. "multiway" gives each value of a text column its own branch; use
        it with "gain_ratio". "oblique" also tries a linear combination of up to 16
        numeric columns at each node.
    weight
    class_weight
    criterion
        For classification, "gini" (the default), "entropy", "error" or "gain_ratio". For
        regression, "squared_error". As in C4.5, "gain_ratio" takes the best ratio among the
        columns whose information gain is at least the mean.
    max_depth
        The maximum number of splits above a leaf. None means no limit.
    min_samples_leaf
        The minimum number of rows in a leaf, whatever their weight.
    min_gain
        The minimum decrease of a node's impurity that a split must achieve.
    ccp_alpha
        Cost-complexity pruning: keep the subtree that minimizes the sum of leaf impurities, each
        weighted by its fraction of the rows, plus `ccp_alpha` per leaf.
    pessimistic, confidence
        Pessimistic pruning: keep the subtree with the fewest errors, estimating each leaf's error
        rate by its upper binomial confidence limit. A lower `confidence` prunes more.

    Returns
    -------
    The frame with the column `name`, and any columns that `probabilities` requests. A model's
    `summary()` lists the rules; its other views are "nodes", "importances" and "sql".

    Notes
    -----
    Each node takes the split with the largest impurity decrease: numbers and Enums at a threshold,
    String and Categorical columns into two sets of categories. Ties go to a column's lowest
    threshold, then to the column with the largest gap relative to its range, then to the first
    column. A leaf predicts its majority class (the lowest on ties) or its mean.

    Missing values go to the child that maximizes the gain. Unseen categories, and missing values
    at a node that had none in training, go to the larger child. A row without a target is
    predicted, but excluded from the fit.

    Examples
    --------
    >>> days = pl.DataFrame(
    ...     {
    ...         "sky": ["sun", "sun", "rain", "rain", "cloud", "cloud"],
    ...         "wind": [5, 30, 10, 25, 8, 12],
    ...         "play": ["yes", "no", "no", "no", "yes", "yes"],
    ...     }
    ... )
    >>> model = days.mine.fit(pm.DecisionTree(["sky", "wind"], target="play"))
    >>> model.summary().select("rule", "prediction", "count")
    shape: (3, 3)
    ┌───────────────────────────┬────────────┬───────┐
    │ rule                      ┆ prediction ┆ count │
    │ ---                       ┆ ---        ┆ ---   │
    │ str                       ┆ str        ┆ i64   │
    ╞═══════════════════════════╪════════════╪═══════╡
    │ wind <= 9                 ┆ yes        ┆ 2     │
    │ wind > 9 and sky = cloud  ┆ yes        ┆ 1     │
    │ wind > 9 and sky != cloud ┆ no         ┆ 3     │
    └───────────────────────────┴────────────┴───────┘
    """

    _: KW_ONLY
    split: SplitKind = "binary"
    weight: str | None = None
    class_weight: Literal["balanced"] | None = None
    criterion: SplitCriterion | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 1
    min_gain: float = 0.0
    ccp_alpha: float = 0.0
    pessimistic: bool = False
    confidence: float = 0.25

    verb = "decision_tree"
    summary_views = ("rules", "nodes", "importances", "sql")
    column_options = ("target", "weight")

    def check_options(self) -> None:
        super().check_options()
        check_choice("split", self.split, get_args(SplitKind))
        check_class_weight(self.class_weight)
        if self.criterion is not None:
            check_choice("criterion", self.criterion, CRITERIA)
        check_integer("max_depth", self.max_depth, minimum=0, optional=True)
        check_integer("min_samples_leaf", self.min_samples_leaf)
        check_number("min_gain", self.min_gain, minimum=0)
        check_number("ccp_alpha", self.ccp_alpha, minimum=0)
        check_boolean("pessimistic", self.pessimistic)
        check_number("confidence", self.confidence, above=0, maximum=0.5)
        self.check_option_applies(
            "confidence", applies=self.pessimistic, requires="pessimistic=True"
        )

    def check_schema(self, schema: pl.Schema) -> None:
        check_features(schema, self.column_names, self.verb)
        if self.weight is not None:
            check_dtypes(
                schema,
                [self.weight],
                lambda dtype: dtype.is_numeric(),
                requirement="`weight` needs numbers",
            )
        self.check_option_applies(
            "class_weight", applies=self.is_classifier(schema), requires="a target of classes"
        )
        inputs = self._resolve_input_schema(schema)
        if self.split == "multiway":
            has_nominal = any(map(is_nominal, inputs.dtypes()))
            self.check_option_applies("split", applies=has_nominal, requires="a text column")
        elif self.split == "oblique":
            has_pair = len(list_linear_features(inputs)) >= 2
            self.check_option_applies(
                "split", applies=has_pair, requires="two or more numeric columns"
            )
        if self.is_classifier(schema):
            if self.criterion == "squared_error":
                raise ValueError(
                    f'criterion="squared_error" is for regression, but "{self.target}" has '
                    'classes. Use "gini", "entropy", "error" or "gain_ratio".'
                )
        elif self.pessimistic or self.criterion not in (None, "squared_error"):
            option = "pessimistic=True" if self.pessimistic else f'criterion="{self.criterion}"'
            raise ValueError(
                f'{option} requires classes, but "{self.target}" is {schema[self.target]}, a '
                'regression target. Pass task="classify" if its values are classes.'
            )

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def requests_regression(self) -> bool:
        return self.criterion == "squared_error"

    @property
    def is_weighted(self) -> bool:
        return self.weight is not None or self.class_weight is not None

    def compute_training_mask(self, rows: pl.DataFrame) -> BoolArray | None:
        has_target = super().compute_training_mask(rows)
        if self.weight is None or (has_weight := read_weights(rows[self.weight]) > 0).all():
            return has_target
        return has_weight if has_target is None else has_weight & has_target

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        structure = "group", "parent", "depth"
        split = "column", "threshold", "tick_threshold", "missing_left", "has_missing"
        statistics = "prediction", "count", "impurity", "scale_factor"
        errors = ("errors",) if self.is_classifier(schema) else ()
        weights = ("weight", "error_weight") if self.is_weighted else ()
        is_multiway = self.split == "multiway"
        chain = ("is_continuation",) if is_multiway else ()
        terms = "node", "column", "coefficient", "share"
        return {
            "nodes": (*structure, *chain, *split, *statistics, *errors, *weights),
            **({"branches": ("node", "column", "category")} if is_multiway else {}),
            **({"terms": terms} if self.split == "oblique" else {}),
            "categories": ("node", "column", "category"),
            "bins": ("group", "column", "index", "label"),
            **({"class_counts": ("node", "class", "count")} if self.probabilities else {}),
        }

    def fit_labeled_rows(self, rows: pl.DataFrame, groups: Groups) -> DeferredFitResult:
        inputs = rows[list(self.column_names)]
        if self.split == "multiway":
            inputs = inputs.cast({cs.enum(): pl.String})
        features, vocabularies, tick_keys = index_features(
            inputs, groups, presort_all=self.is_weighted, is_oblique=self.split == "oblique"
        )
        if self.split == "multiway":
            check_branch_counts(vocabularies)
        classes = encode_labels(rows[self.target]) if self.is_classifier(rows.schema) else None
        weights, mean_weights = self._compute_weights(rows, classes, groups)
        target, scale_factor = build_tree_target(rows[self.target], classes, weights, groups)
        options = GrowthOptions(
            criterion=VARIANCE if classes is None else CRITERIA[self.criterion or "gini"],
            max_depth=2**62 if self.max_depth is None else self.max_depth,
            min_leaf_size=self.min_samples_leaf,
            min_gain=self.min_gain * scale_factor * scale_factor,
            is_multiway=self.split == "multiway",
        )
        nodes, combinations = grow_trees(features, target, options, groups)
        nodes = self._prune_nodes(nodes, scale_factor)
        nodes["value"] /= scale_factor

        @cache
        def get_leaf_indices() -> Int64Array:
            return find_row_leaves(nodes, features)

        def build_class_counts() -> Tables:
            if classes is None or not self.probabilities:
                return {}
            return {"class_counts": build_class_count_table(get_leaf_indices(), classes, weights)}

        def compute_result() -> pl.DataFrame:
            outputs = self._build_node_outputs(
                get_node_predictions(nodes, classes), build_class_counts()
            )
            return self.gather_outputs(outputs, get_leaf_indices())

        @cache
        def build_tables() -> Tables:
            names = list_feature_names(inputs.schema)
            tables = (
                {"terms": extract_terms(nodes, combinations, names)}
                if self.split == "oblique"
                else {}
            )
            node_table = build_node_table(nodes, names, groups, classes).with_columns(
                compute_tick_thresholds(nodes, features, tick_keys), scale_factor=scale_factor
            )
            if self.split == "multiway":
                tables["branches"] = build_category_table(
                    nodes, features, names, vocabularies, last_branches=True
                )
                node_table = node_table.with_columns(
                    is_continuation=nodes["is_continuation"].copy()
                )
            if self.is_weighted:
                units = mean_weights[node_table["group"].to_numpy()]
                node_table = node_table.with_columns(
                    weight=nodes["weight"] * units, error_weight=nodes["error_weight"] * units
                )
            return tables | {
                "nodes": node_table,
                "categories": build_category_table(nodes, features, names, vocabularies),
                "bins": list_bins(inputs, groups, vocabularies),
                **build_class_counts(),
            }

        return DeferredFitResult(compute_result, build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        nodes, schema = fitted_state.tables["nodes"], self._select_input_schema(fitted_state)
        splits, vocabularies = read_splits(fitted_state.tables, schema)
        outputs = self._build_node_outputs(nodes["prediction"], fitted_state.tables)
        outputs = pl.concat([outputs, outputs.clear(1)])  # row -1, for groups with no tree
        is_root = nodes["parent"].is_null().to_numpy()
        roots = np.full(fitted_state.keys.height, -1)
        roots[nodes["group"].to_numpy()[is_root]] = np.flatnonzero(is_root)
        max_depth = int(nodes["depth"].to_numpy().max(initial=0))
        tick_thresholds, names = read_tick_thresholds(nodes), list_feature_names(schema)
        tick_columns = [
            name
            for name, dtype in schema.items()
            if tick_thresholds.keys() & list_feature_names(pl.Schema({name: dtype}))
        ]

        def predict_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            inputs = index_bin_labels(rows[schema.names()], groups, fitted_state.tables["bins"])
            values = build_feature_matrix(inputs, schema, vocabularies)
            node_indices = roots[groups.ids]
            for name in tick_columns:
                for series in iterate_features(inputs[name]):
                    if (thresholds := tick_thresholds.get(series.name)) is not None:
                        ticks = convert_to_ticks(series, schema[name])
                        values[names.index(series.name)] = convert_to_comparable(ticks, thresholds)
            task_count = math.ceil(rows.height / ROWS_PER_TASK)
            run_on_threads(
                find_leaves,
                splits,
                values,
                node_indices,
                task_count=task_count,
                cost=rows.height * max_depth,
            )
            return self.gather_outputs(outputs, node_indices)

        return predict_batch

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return self.rules(fitted_state)

    def rules(self, fitted_state: FittedState) -> pl.DataFrame:
        table = summarize_rules(fitted_state.tables, self._select_input_schema(fitted_state))
        return fitted_state.attach_group_keys(table)

    def nodes(self, fitted_state: FittedState) -> pl.DataFrame:
        table = summarize_nodes(fitted_state.tables, self._select_input_schema(fitted_state))
        return fitted_state.attach_group_keys(table)

    def importances(self, fitted_state: FittedState) -> pl.DataFrame:
        schema = self._select_input_schema(fitted_state)
        table = compute_importances(fitted_state.tables, schema, fitted_state.keys.height)
        return fitted_state.attach_group_keys(table)

    def sql(self, fitted_state: FittedState) -> pl.DataFrame:
        table = summarize_sql(fitted_state.tables, self._select_input_schema(fitted_state))
        return fitted_state.attach_group_keys(table)

    def _compute_weights(
        self, rows: pl.DataFrame, classes: EncodedLabels | None, groups: Groups
    ) -> tuple[Float64Array, Float64Array]:
        """Return `TreeTarget.weights`, and the factor of each group that restores their unit."""
        if not self.is_weighted:
            return np.empty(0), np.empty(0)
        weights = np.ones(rows.height) if self.weight is None else read_weights(rows[self.weight])
        mean_weights = compute_mean_weights(weights, groups)
        weights = weights / mean_weights[groups.ids]
        if self.class_weight and classes is not None:
            weights = compute_balanced_weights(classes.codes, groups, weights)
        return weights, mean_weights

    def _select_input_schema(self, fitted_state: FittedState) -> pl.Schema:
        return self._resolve_input_schema(fitted_state.schema)

    def _resolve_input_schema(self, schema: pl.Schema) -> pl.Schema:
        """Return the feature columns. A multiway tree reads an Enum as unordered."""
        inputs = select_schema(schema, self.column_names)
        if self.split != "multiway":
            return inputs
        return pl.Schema(
            {name: pl.String if is_enum(dtype) else dtype for name, dtype in inputs.items()}
        )

    def _prune_nodes(self, nodes: RecordArray, scale_factor: float) -> RecordArray:
        if self.ccp_alpha:
            alpha = min(self.ccp_alpha * scale_factor * scale_factor, 1e290)
            nodes = prune_trees(nodes, compute_complexity_cost(nodes, alpha))
        if self.pessimistic:
            nodes = prune_trees(nodes, estimate_pessimistic_errors(nodes, self.confidence))
        return nodes

    def _build_node_outputs(self, predictions: pl.Series, tables: Tables) -> pl.DataFrame:
        """Return the output columns for each node."""
        if not self.probabilities:
            return predictions.to_frame(self.name)
        votes = tables["class_counts"].rename({"node": "query", "count": "weight"})
        return self.build_classification_output(votes, len(predictions))
