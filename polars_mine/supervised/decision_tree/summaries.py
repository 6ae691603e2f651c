"""The summary views of fitted trees. `schema` has the feature columns; results have "group"."""

import math

import numpy as np
import polars as pl

from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.step import Tables
from polars_mine.supervised.decision_tree.export import (
    build_conditions,
    build_rules,
    format_combinations,
    list_left_categories,
)
from polars_mine.supervised.decision_tree.tables import (
    get_feature_indices,
    get_parent_indices,
    get_terms,
)


def summarize_rules(tables: Tables, schema: pl.Schema) -> pl.DataFrame:
    """Return one row per leaf, from left to right, with its rule and training statistics."""
    leaves = tables["nodes"].filter(pl.col("column").is_null())
    return leaves.select("group", build_rules(tables, schema), *_build_fit_statistics(leaves))


def summarize_nodes(tables: Tables, schema: pl.Schema) -> pl.DataFrame:
    """Return one row per node, in preorder and numbered from 0 within its tree."""
    row, parent_splits = pl.int_range(pl.len(), dtype=pl.UInt32), build_conditions(tables, schema)
    root = pl.when(pl.col("parent").is_null()).then(row).forward_fill()
    nodes = tables["nodes"].with_columns(
        pl.coalesce(format_combinations(tables), "column").alias("column"),
        pl.when(pl.col("column").is_not_null()).then("missing_left"),
        parent_splits["condition"],
        list_left_categories(tables),
    )
    if "is_continuation" in nodes.schema:
        nodes = _collapse_multiway_chains(nodes)
    return nodes.select(
        "group",
        (row - root).alias("node"),
        pl.col("parent") - root,
        "depth",
        "condition",
        pl.col("column").is_null().alias("is_leaf"),
        *_build_fit_statistics(tables["nodes"]),
        pl.col("impurity") / pl.col("scale_factor") / pl.col("scale_factor"),
        "column",
        "threshold",
        "categories",
        "missing_left",
    )


def _collapse_multiway_chains(nodes: pl.DataFrame) -> pl.DataFrame:
    """Drop the continuations, and attach their children to the first node of the chain."""
    is_continuation, parents = nodes["is_continuation"].to_numpy(), get_parent_indices(nodes)
    heads = np.where(is_continuation, parents, np.arange(nodes.height))
    while is_continuation[heads].any():
        heads = heads[heads]
    new_indices = pl.Series((np.cumsum(~is_continuation) - 1)[heads], dtype=pl.UInt32)
    is_binary = pl.col("categories").is_null()
    return nodes.with_columns(
        pl.when(is_binary).then(pl.col("categories", "missing_left")),
        parent=new_indices.gather(nodes["parent"]),
    ).filter(~is_continuation)


def compute_importances(tables: Tables, schema: pl.Schema, group_count: int) -> pl.DataFrame:
    """Return each feature's fraction of its group's total impurity decrease."""
    nodes, terms = tables["nodes"], get_terms(tables)
    names, parents = list_feature_names(schema), get_parent_indices(nodes)
    costs = (nodes.get_column("weight", default=nodes["count"]) * nodes["impurity"]).to_numpy()
    gains = (costs - np.bincount(parents + 1, costs, nodes.height + 1)[1:]).clip(0)
    features, shape = get_feature_indices(nodes, schema), (group_count, len(names))
    # The terms of an oblique split share its gain, by their standardized coefficients.
    term_nodes = terms["node"].to_numpy()
    term_gains = gains[term_nodes] * terms["share"].to_numpy()
    gains[term_nodes] = 0
    gains, features = (
        np.append(gains, term_gains),
        np.append(features, get_feature_indices(terms, schema)),
    )
    node_groups = nodes["group"].to_numpy().astype(np.int64)
    flat_indices = np.append(node_groups, node_groups[term_nodes]) * len(names) + features
    check_memory(64 * math.prod(shape), "The importances", "Use fewer columns or groups.")
    totals = np.bincount(flat_indices[features >= 0], gains[features >= 0], math.prod(shape))
    group_ids, feature_indices = np.indices(shape, np.uint32).reshape(2, -1)
    table = pl.DataFrame(
        {"group": group_ids, "feature": pl.Series(names)[feature_indices], "importance": totals}
    )
    importance = pl.col("importance")
    return table.with_columns((importance / importance.sum().over("group")).fill_nan(None))


def _build_fit_statistics(nodes: pl.DataFrame) -> list[pl.Expr]:
    """Return expressions for a node's prediction, row count and training score."""
    prediction, count = pl.col("prediction"), pl.col("count")
    is_weighted = "weight" in nodes.schema
    sizes = [count, pl.col("weight")] if is_weighted else [count]
    if "errors" not in nodes.schema:  # regression
        rmse = pl.col("impurity").sqrt() / pl.col("scale_factor")
        return [prediction, *sizes, rmse.alias("rmse")]
    correct_count = (count - pl.col("errors")).alias("correct")
    confidence = (
        1 - pl.col("error_weight") / pl.col("weight") if is_weighted else correct_count / count
    )
    return [prediction, *sizes, correct_count, confidence.alias("confidence")]
