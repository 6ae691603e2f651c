"""Feature selection options, their validation, and their schema-dependent defaults."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self, get_args

import polars as pl

from polars_mine.core.columns import make_unique_name, select_schema
from polars_mine.core.numeric import check_numeric_columns, list_feature_names
from polars_mine.core.step import Step
from polars_mine.core.validation import check_choice, check_integer, check_number
from polars_mine.feature_selection.wrappers import (
    SUBSET_SEARCHES,
    check_subset_count,
    estimate_min_subset_count,
)
from polars_mine.supervised.base import Predictor
from polars_mine.supervised.decision_tree.api import DecisionTree
from polars_mine.supervised.decision_tree.features import check_features
from polars_mine.supervised.targets import (
    PredictionTask,
    check_not_class_codes,
    check_not_quantities,
    check_task,
    is_classification_target,
)

SelectionMethod = Literal[
    "correlation",
    "information_gain",
    "gain_ratio",
    "chi_squared",
    "anova",
    "variance",
    "redundancy",
    "tree",
    "forward",
    "backward",
    "bidirectional",
    "exhaustive",
]

# The field of `ASSOCIATION_DTYPE` that is the score of each filter.
VALUE_FILTERS = {"correlation": "correlation", "anova": "statistic", "variance": "variance"}
BINNED_FILTERS = {
    "information_gain": "gain",
    "gain_ratio": "gain_ratio",
    "chi_squared": "statistic",
}


SELECTION_PARAMETER_DOCS = {
    "target": "The column that the features should predict.",
    "method": """\
The default is "information_gain" for classes, "correlation" for a numeric target, "variance"
without a target, and "forward" with a `predictor`. Filters score each feature independently:

- "correlation": Pearson's |r|; the correlation ratio if one column has labels, and Cramér's V
  if both do.
- "information_gain" (in bits), "gain_ratio", "chi_squared": from the contingency table, with
  numbers binned as by `discretize(method="mdl")`.
- "anova": the F statistic.
- "variance": the sample variance.
- "redundancy": "correlation", with `max_correlation` 0.9 by default. Without a target, features
  are selected greedily, each scored 1 minus its maximum correlation with earlier ones.

"tree" scores by a decision tree's importances. The wrappers "forward", "backward",
"bidirectional" and "exhaustive" search for the subset on which `predictor` has the best
cross-validated accuracy or R squared. The selected features then rank first, and a feature's
score is that of the subset with it minus that without it.""",
    "k": "The number of features to select. By default a filter selects every positive score, and "
    "a wrapper the smallest of its best subsets.",
    "min_score": "The minimum score that a filter selects. For a wrapper, the penalty per feature.",
    "max_correlation": 'For filters and "tree": skip a feature whose correlation with a '
    "higher-ranked selected feature exceeds this.",
    "task": 'As for `decision_tree`. "information_gain", "gain_ratio", "chi_squared" and "anova" '
    "also treat integers as classes.",
    "predictor": "A step such as `pm.KNN(...)`, whose `columns` are replaced. The default is an "
    "unpruned tree.",
    "folds": "The number of cross-validation folds of a wrapper.",
    "max_subsets": "The number of subsets above which a wrapper raises `LimitError`.",
}


@dataclass(frozen=True, repr=False)
class FeatureSelectionStep(Step):
    """See `select_features`."""

    _: KW_ONLY
    target: str | None = None
    method: SelectionMethod | None = None
    k: int | None = None
    min_score: float | None = None
    max_correlation: float | None = None
    task: PredictionTask = "auto"
    predictor: Predictor | None = None
    folds: int = 5
    max_subsets: int = 5000
    seed: int = 0

    column_options = ("target",)

    def check_options(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, get_args(SelectionMethod))
        check_integer("k", self.k, optional=True)
        check_number("min_score", self.min_score, minimum=0, optional=True)
        check_number("max_correlation", self.max_correlation, minimum=0, maximum=1, optional=True)
        check_task(self.task)
        check_integer("folds", self.folds, minimum=2)
        check_integer("max_subsets", self.max_subsets)
        check_integer("seed", self.seed, minimum=0)
        if self.predictor is not None:
            self._check_predictor(self.predictor)
        elif self.target is None and self.method not in (None, "variance", "redundancy"):
            raise ValueError(
                f'method="{self.method}" requires `target`, unlike "variance" and "redundancy".'
            )
        if self.target in self.key_columns:
            raise ValueError(f'"{self.target}" cannot be both the `target` and a `by` column.')
        has_target = self.target is not None
        self.check_option_applies("task", applies=has_target, requires="a `target`")
        is_wrapper = self.method in SUBSET_SEARCHES or (
            self.method is None and self.predictor is not None
        )
        requires = 'a wrapper such as method="forward"'
        for option in ("folds", "max_subsets", "seed"):
            self.check_option_applies(option, applies=is_wrapper, requires=requires)

    def _check_predictor(self, predictor: object) -> None:
        expected_type = DecisionTree if self.method == "tree" else Predictor
        if not isinstance(predictor, expected_type):
            alternatives = "" if expected_type is DecisionTree else " or pm.KNN(...)"
            raise TypeError(
                f"`predictor` must be pm.DecisionTree(...){alternatives}; got {predictor!r}."
            )
        if self.method not in (None, "tree", *SUBSET_SEARCHES):
            raise ValueError(
                f'method="{self.method}" is a filter and ignores `predictor`. Omit it.'
            )
        if predictor.key_columns:
            raise ValueError("Pass `by` to `select_features`, and not to its `predictor`.")
        if self.target not in (None, predictor.target):
            raise ValueError(
                f'`target` is "{self.target}", but the `predictor` predicts "{predictor.target}". '
                "Name the same column in both."
            )
        object.__setattr__(self, "target", predictor.target)

    def bind_schema(self, schema: pl.Schema) -> Self:
        bound_step = super().bind_schema(schema)
        if self.predictor is None:
            return bound_step
        return replace(
            bound_step, predictor=replace(self.predictor, columns=bound_step.column_names)
        )

    def check_schema(self, schema: pl.Schema) -> None:
        check_features(schema, self.column_names, self.verb)
        method, has_class_target = self.resolve_method(schema), self.has_class_target(schema)
        if method == "variance" or (method == "anova" and has_class_target):
            check_numeric_columns(schema, self.column_names, f'method="{method}"')
        if method in BINNED_FILTERS and not has_class_target:
            raise ValueError(
                f'method="{method}" requires classes, but "{self.target}" is numeric. Pass '
                'task="classify" if its values are classes, or use method="correlation".'
            )
        if method == "tree" or method in SUBSET_SEARCHES:
            self.resolve_predictor(schema).bind_schema(schema)
        if method in SUBSET_SEARCHES:
            if self.max_correlation is not None:
                raise ValueError(
                    f'method="{method}" is a wrapper and ignores `max_correlation`. Omit it.'
                )
            feature_count = len(self.get_feature_names(schema))
            check_subset_count(
                estimate_min_subset_count(method, feature_count, self.k), self.max_subsets, method
            )

    def get_feature_names(self, schema: pl.Schema) -> list[str]:
        return list_feature_names(select_schema(schema, self.column_names))

    def has_class_target(self, schema: pl.Schema) -> bool:
        if self.target is None:
            return False
        task = self.predictor.task if self.predictor and self.task == "auto" else self.task
        # A method that requires classes treats an integer target as class codes.
        if (
            task == "auto"
            and self.method in (*BINNED_FILTERS, "anova")
            and schema[self.target].is_integer()
        ):
            return True
        return is_classification_target(schema, self.target, task)

    def resolve_task(self, rows: pl.DataFrame) -> Self:
        """See `SupervisedStep`."""
        if self.target is None or not (target := rows[self.target]).dtype.is_integer():
            return self
        if self.task != "auto" or (self.predictor and self.predictor.task != "auto"):
            return self
        method, has_class_target = (
            self.resolve_method(rows.schema),
            self.has_class_target(rows.schema),
        )
        if has_class_target:
            check_not_quantities(target, method)
        elif self.predictor is not None:
            self.predictor.resolve_task(rows)
        elif method != "variance":
            # With two values, a correlation is the same for classes and for quantities.
            is_binary = (
                method in ("correlation", "redundancy") and target.drop_nulls().n_unique() <= 2
            )
            if not is_binary:
                check_not_class_codes(target)
        return replace(self, task="classify" if has_class_target else "regress")

    def resolve_method(self, schema: pl.Schema) -> str:
        if self.method is not None:
            return self.method
        if self.predictor is not None:
            return "forward"
        if self.target is None:
            return "variance"
        return "information_gain" if self.has_class_target(schema) else "correlation"

    def resolve_predictor(self, schema: pl.Schema) -> Predictor:
        assert self.target is not None
        return replace(
            self.predictor or DecisionTree(self.column_names, target=self.target),
            columns=self.column_names,
            by=self.by,
            task="classify" if self.has_class_target(schema) else "regress",
            probabilities=False,
            name=make_unique_name(schema, "prediction"),
        )
