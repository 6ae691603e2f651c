"""The options `approximate` and `seed`, which the verbs that search for neighbors share."""

import polars as pl

from polars_mine.core.validation import check_boolean, check_integer, check_option_applies
from polars_mine.neighbors.metrics import NUMERIC_INPUT, MetricOptions

APPROXIMATION_PARAMETER_DOCS = {
    "approximate": "Search several times faster on embeddings, and miss up to about 5% of the "
    'neighbors. It needs numbers, and the metric "euclidean", "cosine", "correlation" or '
    '"mahalanobis". The distances are exact, and so is the search of small or narrow data.',
    "seed": "The random seed of the approximate search.",
}
_METRICS = ("euclidean", "cosine", "correlation", "mahalanobis")


def check_approximation_options(approximate: bool, seed: int) -> None:
    check_boolean("approximate", approximate)
    check_integer("seed", seed, minimum=0)
    check_option_applies("seed", seed, default=0, applies=approximate, requires="approximate=True")


def check_approximation_applies(
    approximate: bool, metric_options: MetricOptions, feature_schema: pl.Schema
) -> None:
    """Raise if `approximate` is set, and the metric is not Euclidean on transformed numbers."""
    is_numeric = metric_options.find_input_kind(feature_schema) == NUMERIC_INPUT
    check_option_applies(
        "approximate",
        approximate,
        default=False,
        applies=is_numeric and metric_options.canonical_name in _METRICS,
        requires="numeric columns and `metric` in " + ", ".join(f'"{name}"' for name in _METRICS),
    )
