"""Times every verb through every interface, on untidy data that no kernel was tuned on."""

import argparse
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import polars_mine as pm
from benchmarks.__main__ import format_header, format_row, publish_section
from benchmarks.harness import measure_added_bytes, measure_seconds

DEFAULT_ROW_COUNT, PAIRWISE_ROW_COUNT, LARGE_GROUP_COUNT = 20_000, 1_000, 10_000
XYZ = ["x", "y", "z"]
MIXED = [*XYZ, "color"]
FRAME_VERBS, EXPRESSION_VERBS = (
    {name for name in dir(owner.mine) if name[0] != "_" and name != "plot"}
    for owner in (pl.DataFrame(), pl.first())
)


@cache
def generate_table(row_count: int) -> pl.DataFrame:
    """Skewed and repeated values with nulls, text items and clusters, in seven chunks."""
    rng = np.random.default_rng(7)
    blob = (5 * rng.random(row_count) ** 2).astype(np.int32)
    x, y, z = (rng.standard_t(4, (row_count, 3)) + 9 * rng.random((5, 3))[blob]).round(2).T

    def generate_names(prefix: str, name_count: int) -> pl.Series:
        return prefix + pl.Series((name_count * rng.random(row_count) ** 3).astype(int)).cast(
            pl.String
        )

    frame = pl.DataFrame(
        {
            "x": pl.Series(x).scatter(range(0, row_count, 97), None),
            "y": y,
            "z": np.exp(z / 4),
            "color": generate_names("color ", 30).cast(pl.Categorical),
            "label": "class " + pl.Series(blob).cast(pl.String),
            "cluster": blob,
            "product": generate_names("a product with the name ", 500),
            "order": rng.integers(0, row_count // 5, row_count),
            "few": rng.integers(0, 10, row_count),
            "many": np.arange(row_count) % LARGE_GROUP_COUNT,
        }
    ).with_columns(
        items=pl.concat_list("label", *(generate_names("item ", 12 * n) for n in range(1, 7)))
    )
    return pl.concat(frame.iter_slices(row_count // 7 + 1), rechunk=False)


def keep_table(frame: pl.DataFrame, by: str | None) -> pl.DataFrame:
    return frame


def derive_source(verb: str, **options: Any) -> Callable[[pl.DataFrame, str | None], pl.DataFrame]:
    """Return a function that derives a verb's input from the table by calling `verb`."""
    return lambda frame, by: getattr(frame.mine, verb)(**options, by=by)


def fit_segments(frame: pl.DataFrame, by: str | None) -> pm.Model:
    return generate_table(DEFAULT_ROW_COUNT).mine.fit(
        pm.Impute("x"), pm.KMeans(XYZ, k=5, scale="zscore", name="k")
    )


class VerbCall(NamedTuple):
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = {}  # noqa: RUF012
    source: Callable[[pl.DataFrame, str | None], pl.DataFrame] = keep_table
    make_argument: Callable[[pl.DataFrame, str | None], Any] | None = (
        None  # makes the first argument
    )
    row_count: int = DEFAULT_ROW_COUNT
    column: pl.Expr | None = None  # what the expression form starts from


def define_point_call(row_count: int = DEFAULT_ROW_COUNT, **options: Any) -> VerbCall:
    return VerbCall((XYZ,), options, row_count=row_count, column=pl.struct(XYZ))


def define_calls() -> dict[str, VerbCall]:
    thresholds = {"min_support": 0.002, "min_count": 3}
    patterns = derive_source("sequential_patterns", **thresholds)
    rules, tree = (
        derive_source("rules", min_confidence=0.1, **thresholds),
        pm.DecisionTree(MIXED, target="label", max_depth=6),
    )
    return {
        "align_series": VerbCall(options={"other": [1, 5, 2]}, column=pl.concat_list(XYZ * 4)),
        "apply": VerbCall(make_argument=fit_segments),
        "bag_of_words": VerbCall(column=pl.col("product")),
        "baskets": VerbCall(("product",), {"per": "order"}),
        "bicluster": define_point_call(k=2, name="k"),
        "binarize": VerbCall(("label",)),
        "encode_target": VerbCall(("color",), {"target": "x", "method": "mean"}),
        "birch": define_point_call(k=5, name="k"),
        "bisecting_kmeans": define_point_call(k=5, name="k"),
        "choose_k": define_point_call(PAIRWISE_ROW_COUNT, k=5),
        "cluster_quality": define_point_call(PAIRWISE_ROW_COUNT),
        "compare_clusters": VerbCall(("color",)),
        "compare_rules": VerbCall(options={"period": "label"}, make_argument=rules),
        "confusion": VerbCall(("label", "color")),
        "consensus": VerbCall((["label", "cluster", "color"],), {"k": 5, "name": "k"}),
        "contains_all": VerbCall(options={"items": ["item 0", "item 1"]}, column=pl.col("items")),
        "contains_sequence": VerbCall(
            options={"pattern": ["item 0", "item 1"]}, column=pl.col("items")
        ),
        "correlation": VerbCall((XYZ,)),
        "cube": VerbCall((["label", "color"], pl.col("y").sum())),
        "dbscan": define_point_call(eps=0.4, name="k"),
        "decision_tree": VerbCall((MIXED,), {"target": "label"}),
        "describe_clusters": VerbCall((MIXED,)),
        "discretize": VerbCall(("x",), {"bins": 5}, column=pl.col("x")),
        "distance": VerbCall(options={"other": pl.struct("y", "z", "x")}, column=pl.struct(XYZ)),
        "distances": define_point_call(row_count=200),
        "duplicates": define_point_call(radius=0.02),
        "evaluate": VerbCall((tree,), {"folds": 3}),
        "predict_out_of_fold": VerbCall((tree,), {"folds": 3}),
        "evaluate_recommendations": VerbCall(make_argument=rules),
        "expand_itemsets": VerbCall(source=derive_source("itemsets", kind="closed", **thresholds)),
        "find_subgroups": VerbCall((MIXED,), {"target": "z"}),
        "find_related_items": VerbCall(),
        "find_substitutes": VerbCall(),
        "find_utility_itemsets": VerbCall(
            options={"top_k": 20},
            source=derive_source("baskets", item="product", per="order", utility="y"),
        ),
        "fit": VerbCall((pm.Impute("x"), pm.Normalize(XYZ), pm.PCA(XYZ))),
        "format_rules": VerbCall(source=rules),
        "fuzzy_cmeans": define_point_call(k=3, name="k"),
        "gaussian_mixture": define_point_call(k=3, name="k"),
        "hdbscan": define_point_call(name="k"),
        "hierarchical": define_point_call(k=5, name="k"),
        "hopkins": define_point_call(),
        "impute": VerbCall(("x",), {"method": "median"}, column=pl.col("x")),
        "itemize": VerbCall((["color", "label", "product"],), {"name": "cells"}),
        "itemsets": VerbCall(options=thresholds, column=pl.col("items")),
        "k_distances": define_point_call(),
        "kmeans": define_point_call(k=5, name="k"),
        "kmedoids": define_point_call(PAIRWISE_ROW_COUNT, k=5, name="k"),
        "knn": define_point_call(target="label"),
        "kprototypes": VerbCall((MIXED,), {"k": 5, "name": "k"}, column=pl.struct(MIXED)),
        "learning_curve": VerbCall((tree,), {"folds": 3}),
        "linkage": define_point_call(),
        "linkage_quality": define_point_call(PAIRWISE_ROW_COUNT),
        "measure_drift": VerbCall(make_argument=lambda frame, by: frame[::2]),
        "measure_stability": VerbCall((pm.KMeans(XYZ, k=5, name="k"),), {"n_resamples": 3}),
        "measures": VerbCall(source=rules),
        "neighbors": define_point_call(k=5),
        "normalize": VerbCall(("x",), column=pl.col("x")),
        "outliers": define_point_call(method="lof"),
        "parse_items": VerbCall(column=pl.col("items").list.join(", ")),
        "pca": define_point_call(n_components=2),
        "prune_rules": VerbCall(source=rules),
        "recommend": VerbCall(make_argument=rules),
        "rule_classifier": VerbCall((MIXED,), {"target": "label"}),
        "recommend_next": VerbCall(
            make_argument=lambda frame, by: patterns(frame, by).mine.sequential_rules(
                min_confidence=0.1, by=by
            )
        ),
        "rules": VerbCall(options=thresholds, column=pl.col("items")),
        "sample": VerbCall(options={"fraction": 0.3, "stratify": "label"}),
        "score_patterns": VerbCall(make_argument=patterns),
        "score_rules": VerbCall(make_argument=rules),
        "select_features": VerbCall((MIXED,), {"target": "label", "k": 2}),
        "sequences": VerbCall(("product",), {"per": "order", "time": "y"}),
        "sequential_patterns": VerbCall(options=thresholds),
        "sequential_rules": VerbCall(source=patterns),
        "silhouette": define_point_call(PAIRWISE_ROW_COUNT),
        "spectrum": VerbCall(column=pl.concat_list(XYZ * 4)),
        "tf_idf": VerbCall(("items",), column=pl.col("items")),
        "summarize_rules": VerbCall(source=rules),
        "summary": VerbCall((MIXED,)),
    }


def format_milliseconds(run: Callable[[], Any]) -> str:
    """Time a call, twice if it is quick. A dash marks an interface that the verb does not have."""
    try:
        first_seconds = measure_seconds(run)
    except (AttributeError, TypeError, ValueError) as error:
        if not re.search("has no attribute|unexpected keyword|LazyFrame has not read", str(error)):
            raise
        return "-"
    milliseconds = 1000 * (
        first_seconds if first_seconds > 0.3 else min(first_seconds, measure_seconds(run))
    )
    return f"{milliseconds:.1f}" if milliseconds < 10 else f"{milliseconds:,.0f}"


def build_expression(verb: str, call: VerbCall) -> pl.Expr:
    return getattr(getattr(call.column, "mine"), verb)(**call.options)  # noqa: B009


def prepare_call(
    verb: str, call: VerbCall, row_count: int, by: str | None = None, lazy: bool = False
) -> Callable[[], Any]:
    """Return a call with its input prepared. An expression-only verb runs inside `select`."""
    frame = call.source(generate_table(row_count), by)
    arguments = (call.make_argument(frame, by),) if call.make_argument else call.arguments
    options = call.options | ({"by": by} if by else {})

    def run_call() -> Any:
        source = frame.lazy() if lazy else frame
        if verb in FRAME_VERBS:
            result = getattr(source.mine, verb)(*arguments, **options)
        else:
            result = source.select(
                build_expression(verb, call).over(by) if by else build_expression(verb, call)
            )
        return result.collect() if isinstance(result, pl.LazyFrame) else result

    return run_call


def measure_verb(verb: str, call: VerbCall) -> str:
    prepare_verb = partial(prepare_call, verb, call)

    large_row_count = 10 * call.row_count
    runs = [
        *map(prepare_verb, (100, call.row_count)),
        prepare_verb(large_row_count),
        prepare_verb(large_row_count, lazy=True),
        lambda: generate_table(large_row_count).select(build_expression(verb, call)),
        prepare_verb(large_row_count, "few"),
        prepare_verb(10 * DEFAULT_ROW_COUNT, "many"),
    ]
    times = [format_milliseconds(run) for run in runs[:2]]
    memory = f"{measure_added_bytes(runs[2]) / 1e6:,.0f}"
    return format_row(
        f"`{verb}`", f"{call.row_count:,}", *times, *map(format_milliseconds, runs[2:]), memory
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--only", default="", help="a pattern to find in the verb's name")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    pm.warmup()
    calls = define_calls()
    verbs = sorted(FRAME_VERBS | EXPRESSION_VERBS)
    lines = format_header(
        *("Verb", "n", "100 rows", "n rows", "10n rows", "LazyFrame", "Expression"),
        *("10 groups", "10,000 groups", "MB added"),
    )
    lines += [measure_verb(verb, calls[verb]) for verb in verbs if re.search(options.only, verb)]
    if options.write:
        publish_section(
            "Every verb, in milliseconds",
            "\n".join(["### Every verb, in milliseconds\n", *lines, ""]),
        )


if __name__ == "__main__":
    main()
