"""Converts columns to tree features: numeric, ordinal (Enums and bins) or nominal."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.bins import get_bin_index, is_indexed_bins, strip_bin_index
from polars_mine.core.columns import check_dtypes, check_name_conflicts, select_schema
from polars_mine.core.dtypes import get_leaf_dtype, is_nominal, is_number, is_text
from polars_mine.core.encoding import build_sorted_vocabulary, lookup_vocabulary_codes
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import list_feature_names, to_floats
from polars_mine.core.parallel import run_on_threads
from polars_mine.exceptions import LimitError
from polars_mine.kernels.decision_tree.binning import bin_features
from polars_mine.kernels.decision_tree.state import MAX_LEVELS, MISSING, PROJECTED, TreeFeatures
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.supervised.decision_tree.thresholds import TickKeys, make_keys_distinct

Vocabularies = Mapping[str, pl.Series]  # the categories of each nominal column, ascending

_MAX_BRANCHES = 1000  # growth takes a pass over the node per branch
_BYTES_PER_VALUE = 13  # a Float64 value, a UInt8 bin and a UInt32 sort index
_BYTES_PER_ROW = 350  # workspaces, and the nodes of a tree with one leaf per row


def check_features(schema: pl.Schema, names: Sequence[str], verb: str) -> None:
    check_dtypes(
        schema,
        names,
        lambda dtype: is_number(dtype) or is_text(dtype),
        requirement=f"`{verb}` requires numeric or label columns",
        error_hint="Cast the column, or remove it from `columns`.",
    )
    check_name_conflicts((), list_feature_names(select_schema(schema, names)), "Use .rename()")


def check_branch_counts(vocabularies: Vocabularies) -> None:
    """Raise if a multiway split on a nominal feature could have too many branches."""
    for name, vocabulary in vocabularies.items():
        if len(vocabulary) > _MAX_BRANCHES:
            raise LimitError(
                f'split="multiway" allows {_MAX_BRANCHES:,} values in a column, but "{name}" has '
                f'{len(vocabulary):,}. Exclude it, merge its values, or use split="binary".'
            )


def list_linear_features(schema: pl.Schema) -> list[str]:
    """Return the features that an oblique split may combine: numbers, but not Booleans or times."""
    numbers = {name: dtype for name, dtype in schema.items() if get_leaf_dtype(dtype).is_numeric()}
    return list_feature_names(pl.Schema(numbers))


def build_vocabularies(rows: pl.DataFrame) -> Vocabularies:
    distinct_labels = {
        series.name: build_sorted_vocabulary(series)
        for series in rows
        if is_nominal(series.dtype) or is_indexed_bins(series.dtype)
    }
    # Bins are nominal only if they include a label without an index, which cannot be ordered.
    return {
        name: labels
        for name, labels in distinct_labels.items()
        if not is_indexed_bins(rows.schema[name]) or get_bin_index(labels).has_nulls()
    }


def list_bins(rows: pl.DataFrame, groups: Groups, vocabularies: Vocabularies) -> pl.DataFrame:
    """Return the "group", "column", "index" and "label" of the ordinal bins that occur."""
    schema = {"group": pl.UInt32, "column": pl.String, "index": pl.UInt32, "label": pl.String}
    tables = [pl.DataFrame(schema=schema)]
    for series in rows:
        if is_indexed_bins(series.dtype) and series.name not in vocabularies:
            bins = pl.DataFrame({"group": groups.ids, "label": series}).drop_nulls().unique()
            label = pl.col("label")
            tables.append(
                bins.sort("group", "label").select(
                    "group",
                    column=pl.lit(series.name),
                    index=get_bin_index(label),
                    label=strip_bin_index(label),
                )
            )
    return pl.concat(tables)


def index_bin_labels(rows: pl.DataFrame, groups: Groups, bins: pl.DataFrame) -> pl.DataFrame:
    """Replace the bin labels in `rows` by their index in `bins`, or null if they are unknown."""
    for (name,), known_bins in bins.partition_by("column", as_dict=True).items():
        labels = strip_bin_index(rows[name].alias("label"))
        group_labels = pl.DataFrame({"group": groups.ids, "label": labels})
        known_bins = known_bins.unique(["group", "label"], keep="first")
        index = group_labels.join(
            known_bins, on=["group", "label"], how="left", maintain_order="left"
        )["index"]
        if is_indexed_bins(rows.schema[name]):
            index = index.fill_null(get_bin_index(rows[name].alias("")))
        rows = rows.with_columns(index.alias(name))
    return rows


def build_feature_matrix(
    rows: pl.DataFrame, schema: pl.Schema, vocabularies: Vocabularies
) -> Float64Array:
    """Return an array of shape (features, rows), encoding labels by the training `schema`.

    A label outside an Enum becomes `MISSING`. A category outside its vocabulary gets a code that no
    split contains.
    """
    values = np.empty((len(list_feature_names(rows.schema)), rows.height))
    feature_offset = 0
    for series in rows:
        dtype = schema[series.name]
        if isinstance(dtype, pl.Enum):
            labels = strip_bin_index(series) if is_indexed_bins(series.dtype) else series
            codes = lookup_vocabulary_codes(dtype.categories, labels)
            series = codes.set(codes == len(dtype.categories), None)
        elif series.name in vocabularies:
            series = lookup_vocabulary_codes(vocabularies[series.name], series)
        elif is_text(series.dtype):
            series = get_bin_index(series.alias(""))
        block = to_floats(series).T
        np.fmin(block, MISSING, out=values[feature_offset : feature_offset + len(block)])
        feature_offset += len(block)
    return values


def index_features(
    rows: pl.DataFrame, groups: Groups, *, presort_all: bool, is_oblique: bool
) -> tuple[TreeFeatures, Vocabularies, dict[int, TickKeys]]:
    """Bin or presort the features of the training `rows`, which are ordered by group.

    With `is_oblique`, an additional last feature holds each node's linear combination.
    """
    names = list_feature_names(rows.schema)
    byte_count = rows.height * (len(names) * _BYTES_PER_VALUE * (1 + is_oblique) + _BYTES_PER_ROW)
    check_memory(byte_count, "`decision_tree`", "Use fewer rows or columns.")
    vocabularies = build_vocabularies(rows)
    values = build_feature_matrix(rows, rows.schema, vocabularies)
    tick_keys = make_keys_distinct(rows, values)
    levels, bins = np.zeros((len(names), MAX_LEVELS)), np.empty(values.shape, np.uint8)
    level_counts = np.zeros(len(names), np.int64)
    arrays = values, values.view(np.uint64), levels, bins, level_counts
    run_on_threads(bin_features, *arrays, task_count=len(names), cost=values.size / 4)
    is_sorted = (level_counts > MAX_LEVELS) | presort_all
    sorted_features = np.flatnonzero(is_sorted)
    orders = np.empty((len(sorted_features) + 1, rows.height), np.uint32)
    orders[0] = np.arange(rows.height)
    cost = 20 * orders[1:].size
    run_on_threads(
        _sort_features,
        values,
        sorted_features,
        groups,
        orders[1:],
        task_count=len(sorted_features),
        cost=cost,
    )
    side_counts = [len(vocabularies[name]) + 1 if name in vocabularies else 0 for name in names]
    order_indices = np.where(is_sorted, np.cumsum(is_sorted), 0)
    is_complete = levels.max(axis=1) < MISSING
    band_bits = np.digitize(level_counts, [64, 128], right=True)
    linear_features = []
    if is_oblique:
        linear_names = set(list_linear_features(rows.schema))
        linear_features = [index for index, name in enumerate(names) if name in linear_names]
        if inexact_features := tick_keys.keys() & linear_features:
            raise ValueError(
                f'split="oblique" sums columns in Float64, and "{names[min(inexact_features)]}" '
                "has too many digits for that. Subtract an offset from it, or exclude it."
            )
        values, order_indices = (
            np.pad(values, ((0, 1), (0, 0))),
            np.append(order_indices, PROJECTED),
        )
        side_counts.append(0)
    features = TreeFeatures(
        values,
        compute_offsets(np.array(side_counts)),
        levels,
        bins,
        is_complete,
        band_bits,
        order_indices,
        orders,
        np.array(linear_features, np.int64),
    )
    return features, vocabularies, tick_keys


def _sort_features(
    values: Float64Array,
    features: Int64Array,
    groups: Groups,
    orders: UInt32Array,
    task_queue: TaskQueue,
) -> None:
    while (task := claim_task(task_queue)) >= 0:
        order = np.argsort(values[features[task]])
        if len(groups) > 1:
            # Sorting (group, position) packed into an int64 is a faster stable sort by group.
            sort_keys = groups.ids[order].astype(np.int64) << 32 | np.arange(len(order))
            order = order[np.sort(sort_keys).astype(np.uint32)]
        orders[task] = order
