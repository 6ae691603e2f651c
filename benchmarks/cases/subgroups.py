"""Subgroup discovery against pysubgroup, rule lists against pruned trees, and oblique trees."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_mine as pm
from benchmarks.cases.supervised import generate_table
from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    measure_best_seconds,
    measure_seconds,
    read_dataset,
)

TARGETS = {"adult": "income", "mushroom": "type", "titanic": "survived"}


def read_labeled(name):
    frame = read_dataset(f"tables/{name}").drop_nulls(TARGETS[name])
    return frame.with_columns(pl.col(TARGETS[name]).cast(pl.String))


def read_binned_adult():
    """Every column is nominal, so that both libraries search the same conditions."""
    frame = read_labeled("adult").mine.discretize(cs.numeric(), method="quantile", bins=5)
    return frame.cast(pl.String).fill_null("unknown").with_columns(pl.col("income") == "large")


def prepare_our_subgroups():
    frame = read_binned_adult()
    return Implementation(
        lambda: frame.mine.find_subgroups(cs.all(), target="income", min_count=1, diverse=False),
        lambda result: result["score"].to_list(),
    )


def prepare_pysubgroup(algorithm):
    import pysubgroup as ps

    frame = read_binned_adult().to_pandas()
    frame = frame.astype(dict.fromkeys(frame.columns.drop("income"), "category"))

    def search():
        selectors = ps.create_selectors(frame, ignore=["income"])
        target = ps.BinaryTarget("income", True)
        task = ps.SubgroupDiscoveryTask(frame, target, selectors, ps.WRAccQF(), 20, 3)
        searcher = ps.DFS(ps.BitSetRepresentation) if algorithm == "DFS" else ps.Apriori()
        return searcher.execute(task)

    return Implementation(search, lambda result: [score for score, *_ in result.results])


def measure_million_rows(has_signal):
    """Without a signal no bound prunes anything, which is the worst case."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(20, 1_000_000))
    labels = pl.Series([*"abcdefgh"])
    frame = pl.DataFrame(
        {f"x{index}": values for index, values in enumerate(numbers)}
        | {f"c{index}": labels[rng.integers(0, 8, 1_000_000)] for index in range(10)}
    )
    is_planted = (pl.col("x0") > 0.5) & (pl.col("x1").abs() < 1) & (pl.col("c0") == "a")
    frame = frame.with_columns(
        y=pl.Series(rng.random(1_000_000)) < 0.1 + 0.4 * has_signal * is_planted
    )
    frame.head(100).mine.find_subgroups(cs.all(), target="y", max_len=1)
    return measure_seconds(lambda: frame.mine.find_subgroups(cs.all(), target="y"))


def measure_false_discovery_percentage(target):
    frame = read_dataset("tables/titanic")
    runs = pl.concat(
        frame.with_columns(pl.col(target).shuffle(seed), run=seed) for seed in range(100)
    )
    result = runs.mine.find_subgroups(cs.all(), target=target, by="run", rank_by="z_score", top_k=5)
    return result.filter(pl.col("p_value") < 0.05)["run"].n_unique()


def measure_accuracy_loss(name, seed_count):
    frame, target = read_labeled(name), TARGETS[name]
    tree_accuracy, rule_accuracy = (
        np.mean(
            [
                frame.mine.evaluate(step, folds=5, seed=seed)["accuracy"].mean()
                for seed in range(seed_count)
            ]
        )
        for step in (
            pm.DecisionTree(cs.all(), target=target, pessimistic=True),
            pm.RuleClassifier(cs.all(), target=target),
        )
    )
    return 100 * (tree_accuracy - rule_accuracy)


def measure_oblique_ratio(row_count, column_count):
    frame = generate_table(row_count, column_count)
    oblique_seconds, binary_seconds = (
        measure_best_seconds(
            partial(frame.mine.fit, pm.DecisionTree(cs.all(), target="label", split=split)), 1
        )
        for split in ("oblique", "binary")
    )
    return oblique_seconds / binary_seconds


BENCHMARKS = [
    ComparisonBenchmark(
        "subgroups",
        "adult in 5 bins, top 20, 3 conditions",
        prepare_our_subgroups,
        {f"pysubgroup {name}": partial(prepare_pysubgroup, name) for name in ("DFS", "Apriori")},
        target=10,
    ),
    *(
        ThresholdBenchmark(
            "subgroups",
            f"1M rows, 30 columns, {name}",
            partial(measure_million_rows, has_signal),
            "s",
            10,
        )
        for name, has_signal in (("planted subgroup", True), ("unrelated target", False))
    ),
    *(
        ThresholdBenchmark(
            "subgroups",
            f"titanic, shuffled {target}: runs with a significant result",
            partial(measure_false_discovery_percentage, target),
            "%",
            5,
        )
        for target in ("survived", "fare")
    ),
    *(
        ThresholdBenchmark(
            "rule classifier",
            f"{name}: accuracy below the pruned tree",
            partial(measure_accuracy_loss, name, seed_count),
            "points",
            2,
        )
        for name, seed_count in (("adult", 1), ("mushroom", 1), ("titanic", 10))
    ),
    *(
        ThresholdBenchmark(
            "oblique tree",
            f"{row_count:,} rows, {column_count} columns: time over a binary tree",
            partial(measure_oblique_ratio, row_count, column_count),
            "x",
            10,
        )
        for row_count, column_count in ((100_000, 10), (20_000, 50))
    ),
]
