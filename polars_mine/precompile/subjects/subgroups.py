"""Calls the kernels of subgroup discovery and rule lists."""

import polars as pl

from polars_mine.models.model import apply, fit
from polars_mine.supervised.subgroups.api import FindSubgroups
from polars_mine.supervised.subgroups.rule_classifier import RuleClassifier


def call_kernels() -> None:
    rows = pl.LazyFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": [True, True, False, False]})
    verb = FindSubgroups("x", target="y", min_count=1).bind_schema(rows.collect_schema())
    verb.fit_transform_lazy(rows).collect()
    apply(rows, fit(rows, RuleClassifier("x", target="y"))).collect()
