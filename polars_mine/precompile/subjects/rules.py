"""Calls the kernels of sequential patterns, rule pruning, scoring and recommendation."""

import polars as pl

from polars_mine.namespaces.dispatch import mine


def call_kernels() -> None:
    frame = pl.DataFrame({"events": [[1, 2, 3], [1, 2], [3]], "times": [[0, 1, 2], [0, 1], [0.0]]})
    mine(frame).sequential_patterns(min_count=1)
    mine(frame).sequential_patterns(min_count=1, kind="closed", max_gap=1, min_len=2)
    mine(frame).sequential_patterns(min_count=1, max_gap=1.5, times="times")
    fractional_times = frame.with_columns(pl.col("times") / 2)
    mine(fractional_times).sequential_patterns(min_count=1, max_gap=0.75, times="times")
    rules = mine(frame).rules("events", min_count=1)
    mine(rules).prune_rules("redundant")
    mine(rules).prune_rules("significant")
    mine(rules).summarize_rules()
    mine(frame).score_rules(rules, "events")
    mine(frame).recommend(rules, "events")
    patterns = mine(frame).sequential_patterns(min_count=1)
    mine(frame).recommend_next(mine(patterns).sequential_rules())
