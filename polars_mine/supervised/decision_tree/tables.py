"""Converts trees between node arrays and the tables that `DecisionTree.declare_tables` lists.

| Table          | One row per                                                |
|----------------|------------------------------------------------------------|
| "nodes"        | node, in preorder; "node" and "parent" are its row indices |
| "categories"   | category in the left child of a nominal split              |
| "class_counts" | class in a leaf                                            |
| "bins"         | bin label of a feature from a lazy `discretize`            |
| "branches"     | category in the last branch of a multiway split            |
| "terms"        | term of an oblique split, whose "column" is the largest    |

A multiway split is a chain of binary splits, linked by right children with "is_continuation".

"impurity" is that of the target multiplied by "scale_factor". "tick_threshold" is null unless the
feature needs exact thresholds (see `thresholds`).
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import (
    EncodedLabels,
    build_sorted_vocabulary,
    lookup_vocabulary_codes,
)
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.step import Tables
from polars_mine.kernels.decision_tree.state import MISSING, TreeFeatures
from polars_mine.kernels.decision_tree.traversal import SplitArrays
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, RecordArray
from polars_mine.supervised.decision_tree.builder import get_node_sizes
from polars_mine.supervised.decision_tree.features import Vocabularies
from polars_mine.supervised.decision_tree.thresholds import convert_to_comparable


def get_node_predictions(nodes: RecordArray, classes: EncodedLabels | None) -> pl.Series:
    values = np.ascontiguousarray(nodes["value"])
    return pl.Series(values) if classes is None else classes.labels[values.astype(np.uint32)]


def find_row_leaves(nodes: RecordArray, features: TreeFeatures) -> Int64Array:
    leaves = np.flatnonzero(nodes["feature"] < 0)
    leaf_indices = np.empty(features.orders.shape[1], np.int64)
    leaf_indices[features.orders[0]] = np.repeat(leaves, get_node_sizes(nodes)[leaves])
    return leaf_indices


def build_node_table(
    nodes: RecordArray, names: Sequence[str], groups: Groups, classes: EncodedLabels | None
) -> pl.DataFrame:
    def get_field(name: str) -> pl.Series:
        return pl.Series(np.ascontiguousarray(nodes[name]))

    group = np.searchsorted(groups.offsets, nodes["start"], "right") - 1
    threshold = np.where(nodes["feature"] < 0, np.nan, nodes["threshold"])
    columns = {
        "group": group.astype(np.uint32),
        "parent": get_field("parent").cast(pl.UInt32, strict=False),
        "depth": nodes["depth"].astype(np.uint32),
        "column": pl.Series([*names, None])[nodes["feature"] % (len(names) + 1)],
        "threshold": pl.Series(threshold, nan_to_null=True),
        "missing_left": get_field("missing_left"),
        "has_missing": get_field("has_missing"),
        "prediction": get_node_predictions(nodes, classes),
        "count": get_node_sizes(nodes),
        "impurity": get_field("impurity"),
    }
    return pl.DataFrame(columns if classes is None else columns | {"errors": get_field("errors")})


def build_category_table(
    nodes: RecordArray,
    features: TreeFeatures,
    names: Sequence[str],
    vocabularies: Vocabularies,
    *,
    last_branches: bool = False,
) -> pl.DataFrame:
    """List the categories that occur in the left child of each nominal split.

    With `last_branches`, list those in the right child of each split that ends a multiway chain.
    """
    schema = pl.Schema({"node": pl.UInt32, "column": pl.String, "category": pl.String})
    tables = [pl.DataFrame(schema=schema)]
    for name, vocabulary in vocabularies.items():
        feature = names.index(name)
        parents = np.flatnonzero(nodes["feature"] == feature)
        children = nodes[parents + 1]
        if last_branches:
            children = nodes[find_right_children(nodes["parent"])[parents]]
            parents, children = (
                array[~children["is_continuation"]] for array in (parents, children)
            )
        sizes = get_node_sizes(children)
        shifts = np.repeat(children["start"] - compute_offsets(sizes)[:-1], sizes)
        values = features.values[feature, features.orders[0, np.arange(len(shifts)) + shifts]]
        is_present = values != MISSING
        packed_keys = np.repeat(parents, sizes)[is_present] << 32 | values[is_present].astype(
            np.int64
        )
        node, code = np.divmod(pl.Series(packed_keys).unique().sort().to_numpy(), 2**32)
        left_categories = pl.DataFrame({"node": node, "category": vocabulary.gather(code)})
        tables.append(
            left_categories.select("node", pl.lit(name).alias("column"), "category").cast(schema)
        )
    return pl.concat(tables).sort("node", maintain_order=True)


def extract_terms(
    nodes: RecordArray, combinations: Float64Array, names: Sequence[str]
) -> pl.DataFrame:
    """Return the table "terms", and set the "feature" of each oblique node to its largest term."""
    oblique_nodes = np.flatnonzero(nodes["feature"] == len(names))
    coefficients, sizes = combinations[nodes["combination"][oblique_nodes]].swapaxes(0, 1)
    sizes = np.where(coefficients == 0, 0, sizes)
    nodes["feature"][oblique_nodes] = sizes.argmax(axis=1)
    splits, features = np.nonzero(coefficients)
    return pl.DataFrame(
        {
            "node": oblique_nodes[splits].astype(np.uint32),
            "column": pl.Series(names).gather(features),
            "coefficient": coefficients[splits, features],
            "share": sizes[splits, features] / sizes.sum(axis=1)[splits],
        }
    )


def build_class_count_table(
    leaf_indices: Int64Array, classes: EncodedLabels, weights: Float64Array
) -> pl.DataFrame:
    """List the row count, or with nonempty `weights` the weight, of each class in each leaf."""
    keys = leaf_indices << 32 | classes.codes
    packed_keys, counts = np.unique(keys, return_counts=True)
    totals = np.bincount(np.searchsorted(packed_keys, keys), weights) if len(weights) else counts
    node, code = np.divmod(packed_keys, 2**32)
    return pl.DataFrame(
        {"node": node.astype(np.uint32), "class": classes.labels.gather(code), "count": totals}
    )


def get_feature_indices(nodes: pl.DataFrame, schema: pl.Schema) -> Int64Array:
    """Return the index of each node's split feature, or -1 at a leaf."""
    feature_indices = lookup_vocabulary_codes(
        pl.Series(list_feature_names(schema)), nodes["column"]
    )
    return feature_indices.cast(pl.Int64).fill_null(-1).to_numpy()


def get_parent_indices(nodes: pl.DataFrame) -> Int64Array:
    return nodes["parent"].cast(pl.Int64).fill_null(-1).to_numpy()


def find_right_children(parent: Int64Array) -> Int64Array:
    """Return the index of each node's right child, or 0 at a leaf."""
    right_children = np.flatnonzero((parent >= 0) & (parent != np.arange(len(parent)) - 1))
    right = np.zeros(len(parent), np.int64)
    right[parent[right_children]] = right_children
    return right


def compute_node_offsets(table: pl.DataFrame, node_count: int) -> Int64Array:
    """Return the offsets of each node's rows in `table`, which is sorted by "node"."""
    return compute_offsets(np.bincount(table["node"].to_numpy(), minlength=node_count))


def list_by_node(table: pl.DataFrame, values: pl.Series, node_count: int) -> pl.Series:
    """Return a list of `values`, which is aligned with `table`, for each node."""
    indices = np.arange(table.height, dtype=np.uint32)
    return gather_list_series(compute_node_offsets(table, node_count), values, indices)


def get_terms(tables: Tables) -> pl.DataFrame:
    """Return the table "terms", which is empty unless the tree is oblique."""
    schema = {
        "node": pl.UInt32,
        "column": pl.String,
        "coefficient": pl.Float64,
        "share": pl.Float64,
    }
    return tables.get("terms", pl.DataFrame(schema=schema))


def read_tick_thresholds(nodes: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the ascending, distinct thresholds in ticks of each feature that has any."""
    splits = nodes.select("column", "tick_threshold").drop_nulls()
    return {
        name: feature_splits["tick_threshold"].unique().sort()
        for (name,), feature_splits in splits.partition_by("column", as_dict=True).items()
    }


def read_splits(tables: Tables, schema: pl.Schema) -> tuple[SplitArrays, Vocabularies]:
    """Build the input of `find_leaves` from `tables`. `schema` has the feature columns."""
    nodes, category_table = tables["nodes"], tables["categories"]
    terms = get_terms(tables)
    vocabularies, codes = {}, np.empty(category_table.height)
    ordinal_columns = set(tables["bins"]["column"])
    for name, dtype in schema.items():
        if not is_text(dtype) or isinstance(dtype, pl.Enum) or name in ordinal_columns:
            continue
        is_feature = category_table["column"] == name
        categories = category_table["category"].filter(is_feature)
        vocabularies[name] = build_sorted_vocabulary(categories)
        codes[is_feature.to_numpy()] = lookup_vocabulary_codes(vocabularies[name], categories)
    thresholds = nodes["threshold"].to_numpy().copy()
    for name, distinct_thresholds in read_tick_thresholds(nodes).items():
        has_ticks = (nodes["column"] == name) & nodes["tick_threshold"].is_not_null()
        ticks = nodes["tick_threshold"].filter(has_ticks)
        thresholds[has_ticks.to_numpy()] = convert_to_comparable(ticks, distinct_thresholds)
    splits = SplitArrays(
        feature=get_feature_indices(nodes, schema),
        threshold=thresholds,
        missing_left=nodes["missing_left"].to_numpy(),
        right_child=find_right_children(get_parent_indices(nodes)),
        offsets=compute_node_offsets(category_table, nodes.height),
        categories=codes,
        term_offsets=compute_node_offsets(terms, nodes.height),
        term_features=get_feature_indices(terms, schema),
        coefficients=terms["coefficient"].to_numpy(),
    )
    return splits, vocabularies
