"""Formats trees as text: the condition of each node, and the rule of each leaf."""

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.dtypes import get_leaf_dtype, is_text
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import get_ticks_per_day, list_feature_names
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import Tables
from polars_mine.kernels.decision_tree.traversal import PathConditions, collect_rule_conditions
from polars_mine.supervised.decision_tree.tables import (
    get_feature_indices,
    get_parent_indices,
    get_terms,
    list_by_node,
)
from polars_mine.supervised.decision_tree.thresholds import format_ticks

_MAX_LISTED_CATEGORIES = 20
_LEFT, _RIGHT, _OBLIQUE = 1, 2, 4
_BYTES_PER_CONDITION = 200


def list_left_categories(tables: Tables) -> pl.Series:
    """Return the categories of each node's left child, or null if the split is not nominal."""
    nodes, categories = tables["nodes"], tables["categories"]
    category_lists = list_by_node(categories, categories["category"], nodes.height)
    is_nominal_split = pl.col("column").is_not_null() & pl.col("threshold").is_null()
    return nodes.select(categories=pl.when(is_nominal_split).then(category_lists)).to_series()


def join_terms(tables: Tables, texts: pl.Series) -> pl.Series:
    """Join `texts`, the magnitudes of the "terms", by their signs. A node without any gets null."""
    terms = get_terms(tables)
    is_negative, is_first = pl.col("coefficient") < 0, pl.col("node").is_first_distinct()
    sign = (
        pl.when(is_first)
        .then(pl.when(is_negative).then(pl.lit("-")).otherwise(pl.lit("")))
        .otherwise(pl.when(is_negative).then(pl.lit(" - ")).otherwise(pl.lit(" + ")))
    )
    signed_texts = terms.select(sign + texts).to_series()
    return list_by_node(terms, signed_texts, tables["nodes"].height).list.join("").replace("", None)


def format_combinations(tables: Tables) -> pl.Series:
    """Return the linear combination of each oblique node as text, and otherwise null."""
    terms = get_terms(tables)
    magnitudes = _format_numeric_thresholds(terms["coefficient"].abs(), pl.Float64())
    return join_terms(tables, (magnitudes + " * ").replace("1 * ", "") + terms["column"])


def _format_numeric_thresholds(thresholds: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Format finite `thresholds` as values of `dtype`."""
    if isinstance(dtype, pl.Enum):
        return dtype.categories.gather(thresholds.floor().cast(pl.UInt32))
    if dtype == pl.Date:
        return thresholds.floor().cast(pl.Int32).cast(pl.Date).cast(pl.String)
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return format_ticks((thresholds * get_ticks_per_day(dtype)).round(), dtype)
    # 15 digits hide a midpoint's rounding error. Midpoints of integers are exact.
    pattern = "%.17g" if dtype.is_integer() else "%.15g"
    return pl.Series(np.char.mod(pattern, thresholds.to_numpy()), dtype=pl.String)


def _format_bin_thresholds(splits: pl.DataFrame, bins: pl.DataFrame) -> pl.Series:
    """Return the label of the last bin that each split sends left."""
    bins = bins.select("group", "label", threshold=pl.col("index").cast(pl.Float64))
    matched_bins = splits.sort("threshold").join_asof(
        bins.sort("threshold"), on="threshold", by="group", check_sortedness=False
    )
    return matched_bins.sort("index")["label"]


def _format_thresholds(tables: Tables, schema: pl.Schema) -> pl.Series:
    nodes = tables["nodes"]
    dtypes = {
        feature: get_leaf_dtype(dtype)
        for name, dtype in schema.items()
        for feature in list_feature_names(pl.Schema({name: dtype}))
    }
    threshold_texts = pl.repeat(None, nodes.height, dtype=pl.String, eager=True)
    finite_splits = nodes.with_row_index().filter(pl.col("threshold").is_finite())
    for (name,), splits in finite_splits.partition_by("column", as_dict=True).items():
        dtype, ticks = dtypes[name], splits["tick_threshold"]
        if not ticks.has_nulls():
            text = format_ticks(ticks, dtype)
        elif is_text(dtype) and not isinstance(dtype, pl.Enum):
            text = _format_bin_thresholds(splits, tables["bins"].filter(column=name))
        else:
            text = _format_numeric_thresholds(splits["threshold"], dtype)
        threshold_texts.scatter(splits["index"], text)
    if len(oblique_nodes := get_terms(tables)["node"].unique()):
        thresholds = nodes["threshold"].gather(oblique_nodes).to_numpy()
        threshold_texts.scatter(oblique_nodes, pl.Series(np.char.mod("%.10g", thresholds)))
    return threshold_texts


def _build_condition_expression(schema: pl.Schema) -> pl.Expr:
    """Format one side of a split, from the parent's columns and "is_left"."""
    name, is_left, categories = (
        pl.coalesce("combination", "column"),
        pl.col("is_left"),
        pl.col("categories"),
    )

    def choose_by_side(if_left: str, if_right: str) -> pl.Expr:
        return pl.when(is_left).then(pl.lit(if_left)).otherwise(pl.lit(if_right))

    omitted_count = categories.list.len().cast(pl.Int64) - _MAX_LISTED_CATEGORIES
    omitted_suffix = (
        pl.when(omitted_count > 0)
        .then(pl.format(", ... {} more", omitted_count))
        .otherwise(pl.lit(""))
    )
    category_list = pl.format(
        "[{}{}]", categories.list.head(_MAX_LISTED_CATEGORIES).list.join(", "), omitted_suffix
    )
    boolean_columns = [column_name for column_name, dtype in schema.items() if dtype == pl.Boolean]
    comparison = (
        pl.when(categories.list.len() == 1)
        .then(name + choose_by_side(" = ", " != ") + categories.list.first())
        .when(categories.is_not_null())
        .then(name + choose_by_side(" in ", " not in ") + category_list)
        .when(name.is_in(boolean_columns))
        .then(name + choose_by_side(" = false", " = true"))
        .otherwise(name + choose_by_side(" <= ", " > ") + pl.col("bound"))
    )
    includes_missing = pl.col("has_missing") & (pl.col("missing_left") == is_left)
    return (
        pl.when(_is_missingness_split())
        .then(
            name
            + pl.when(includes_missing).then(pl.lit(" is")).otherwise(pl.lit(" is not"))
            + " missing"
        )
        .when(includes_missing)
        .then("(" + comparison + " or missing)")
        .otherwise(comparison)
    )


def _is_missingness_split() -> pl.Expr:
    """Return whether a split separates missing values from all others."""
    return (pl.col("threshold").is_infinite() | (pl.col("categories").list.len() == 0)).fill_null(
        False
    )


def gather_parent_splits(tables: Tables, *columns: pl.Series) -> pl.DataFrame:
    """Return each node's "is_left", and the split and `columns` of its parent."""
    nodes = tables["nodes"]
    splits = nodes.select(
        "column",
        "threshold",
        "missing_left",
        "has_missing",
        list_left_categories(tables),
        format_combinations(tables).alias("combination"),
        *columns,
    )
    is_left = pl.Series(get_parent_indices(nodes) == np.arange(nodes.height) - 1)
    return splits.select(pl.all().gather(nodes["parent"])).with_columns(is_left=is_left)


def build_conditions(tables: Tables, schema: pl.Schema) -> pl.DataFrame:
    """Return each node's parent split, "is_left", and their text as "condition"."""
    nodes = tables["nodes"]
    parent_splits = gather_parent_splits(tables, _format_thresholds(tables, schema).alias("bound"))
    if (branches := tables.get("branches")) is not None:
        # Describe the last branch of a multiway split by its own categories, as if it were left.
        is_last = (
            pl.col("categories").is_not_null() & ~pl.col("is_left") & ~nodes["is_continuation"]
        )
        last_categories = list_by_node(branches, branches["category"], nodes.height)
        parent_splits = parent_splits.with_columns(
            categories=pl.when(is_last)
            .then(last_categories.gather(nodes["parent"]))
            .otherwise("categories"),
            is_left=pl.col("is_left") | is_last,
            missing_left=pl.col("missing_left") ^ is_last,
        )
    return parent_splits.with_columns(condition=_build_condition_expression(schema))


def build_rules(tables: Tables, schema: pl.Schema) -> pl.Series:
    """Return each leaf's conditions joined by "and"."""
    condition_lists = list_leaf_conditions(tables, schema, build_conditions(tables, schema))
    return condition_lists.list.join(" and ").replace("", "always").alias("rule")


def list_leaf_conditions(
    tables: Tables, schema: pl.Schema, parent_splits: pl.DataFrame, *, is_exact: bool = False
) -> pl.Series:
    """List the "condition" of each node above each leaf, omitting those that a later one implies.

    With `is_exact`, the implication must also hold for missing values that training did not see.
    """
    nodes, is_left = tables["nodes"], pl.col("is_left")
    is_oblique = pl.col("combination").is_not_null()
    side = pl.when(is_oblique).then(_OBLIQUE).when(is_left).then(_LEFT).otherwise(_RIGHT)
    admits_new_missing = ~pl.col("has_missing") & (pl.col("missing_left") == is_left)
    # A condition that lists categories, or tests for missing, implies all earlier ones on the
    # column.
    determines_value = is_left == pl.col("categories").is_not_null()
    implied_sides = (
        pl.when(is_oblique | (admits_new_missing & is_exact))
        .then(0)
        .when(pl.col("threshold").is_finite())
        .then(side)
        .otherwise(determines_value * (_LEFT | _RIGHT))
    )
    side_masks = parent_splits.select(side=side, implies=implied_sides).cast(pl.Int64)
    paths = PathConditions(
        get_parent_indices(nodes),
        get_feature_indices(parent_splits, schema),
        *(s.to_numpy() for s in side_masks),
    )
    leaves = np.flatnonzero(nodes["column"].is_null().to_numpy())
    feature_count, cost = len(list_feature_names(schema)), int(nodes["depth"].cast(pl.Int64).sum())
    lengths = np.zeros(len(leaves), np.int64)
    run_on_threads(
        collect_rule_conditions,
        paths,
        leaves,
        feature_count,
        lengths,
        np.empty(0, np.int64),
        cost=cost,
    )
    offsets = compute_offsets(lengths)
    error_hint = 'Lower `max_depth`, or read the tree as summary(view="nodes").'
    check_memory(offsets[-1] * _BYTES_PER_CONDITION, "The tree's rules", error_hint)
    condition_nodes = np.empty(offsets[-1], np.int64)
    run_on_threads(
        collect_rule_conditions,
        paths,
        leaves,
        feature_count,
        offsets[1:],
        condition_nodes,
        cost=cost,
    )
    return gather_list_series(offsets, parent_splits["condition"], condition_nodes)
