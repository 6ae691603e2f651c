"""Item taxonomies: parsing the `taxonomy` argument, and adding ancestors to baskets.

See Srikant and Agrawal, "Mining Generalized Association Rules" (1995).
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists
from polars_mine.core.dtypes import is_enum, is_text
from polars_mine.core.encoding import DictionaryEncoding, encode_values
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.kernels.itemsets.search_state import AncestorLists
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, gather_lists

TaxonomyFrame = pl.DataFrame | pl.LazyFrame | None
_NO_ANCESTORS = AncestorLists(np.zeros(1, np.int64), np.empty(0, np.uint32))
EDGE_LIST_HINT = 'If a name is one node in every column, name the columns "child" and "parent".'


class TaxonomyEdges(NamedTuple):
    children: pl.Series
    parents: pl.Series  # aligned with `children`
    categories: pl.Series  # names that must not occur in a basket; empty for an edge list


def is_edge_list(schema: pl.Schema) -> bool:
    return sorted(name.lower() for name in schema) == ["child", "parent"]


def build_unused_taxonomy_error(schema: pl.Schema) -> ValueError:
    item_column = "child" if is_edge_list(schema) else schema.names()[0]
    return ValueError(
        f'No item of any basket has a parent in `taxonomy`. Its column "{item_column}" must '
        "contain the items, spelled as in the baskets. Reorder or rename its columns."
    )


def resolve_taxonomy_dtype(item_dtype: pl.DataType, taxonomy: TaxonomyFrame) -> pl.DataType:
    """Check the schema of any `taxonomy`, and return the dtype of both items and categories."""
    if taxonomy is None:
        return item_dtype
    schema = taxonomy.collect_schema()
    if len(schema) < 2:
        raise TypeError(
            f"`taxonomy` needs an item column and a category column; got {schema.names()}."
        )
    dtypes = {name: dtype for name, dtype in schema.items() if dtype != pl.Null}
    if item_dtype == pl.Null:
        item_dtype = next((dtype for dtype in dtypes.values() if dtype.is_integer()), pl.String())
    for name, dtype in dtypes.items():
        if not (dtype.is_integer() if item_dtype.is_integer() else is_text(dtype)):
            raise TypeError(
                f'The items are {item_dtype}, but "{name}" in `taxonomy` is {dtype}. Cast the '
                "items to pl.List(pl.String) and the taxonomy to pl.String."
            )
    # An Enum lacks the category names, unless an edge list has the same Enum.
    has_all_names = is_edge_list(schema) and all(dtype == item_dtype for dtype in dtypes.values())
    return pl.String() if is_enum(item_dtype) and not has_all_names else item_dtype


def _read_taxonomy_edges(taxonomy: pl.DataFrame, dtype: pl.DataType) -> TaxonomyEdges:
    """Return the edges of `taxonomy` in `dtype`, with a distinct name for every node."""
    working_dtype = dtype if dtype.is_integer() else pl.String()
    columns = [_cast_column(column, working_dtype) for column in taxonomy]
    if is_edge_list(taxonomy.schema):
        children, parents = sorted(columns, key=lambda column: column.name.lower())
        return TaxonomyEdges(children.cast(dtype), parents.cast(dtype), pl.Series(dtype=dtype))
    levels = _qualify_names(columns)
    edges = pl.concat(
        _find_edges(levels[0], lower, upper) for lower, upper in combinations(levels, 2)
    )
    categories = pl.concat(levels[1:]).drop_nulls().unique()
    return TaxonomyEdges(*(column.cast(dtype) for column in (*edges, categories)))


def _cast_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    cast_column = column.alias("").cast(dtype, strict=False)
    if cast_column.null_count() > column.null_count():
        raise ValueError(
            f'"{column.name}" in `taxonomy` has values that the item dtype {dtype} cannot '
            f"represent. Cast the items to pl.List(pl.{column.dtype})."
        )
    return cast_column.alias(column.name)


def _qualify_names(columns: list[pl.Series]) -> list[pl.Series]:
    """Rename to "column=value" each category whose value also occurs at a lower level."""
    levels = [columns[0].alias("")]
    for column in columns[1:]:
        names, lower_names = column.alias(""), pl.concat(levels).drop_nulls().implode()
        has_collision = names.is_in(lower_names).fill_null(False)
        if has_collision.any() and names.dtype.is_integer():
            value = names.filter(has_collision)[0]
            raise ValueError(
                f'{value} occurs in "{column.name}" and in an earlier column of `taxonomy`, so the '
                "levels would be merged. Cast the items to pl.List(pl.String) and the taxonomy to "
                f'pl.String, which names the category "{column.name}={value}". {EDGE_LIST_HINT}'
            )
        if has_collision.any():
            qualified_names = f"{column.name}=" + names
            duplicates = set(qualified_names.filter(has_collision)) & {*lower_names[0], *names}
            if duplicates:
                raise ValueError(
                    f"`taxonomy` would have two nodes named {min(duplicates)!r}. "
                    f'Rename its column "{column.name}".'
                )
            names = qualified_names.zip_with(has_collision, names)
        levels.append(names)
    return levels


def _find_edges(items: pl.Series, lower: pl.Series, upper: pl.Series) -> pl.DataFrame:
    """Return the pairs of a `lower` and an `upper` node that hold for every item of the former.

    So a subcategory "other" that occurs in two departments has neither as its parent.
    """
    rows = pl.DataFrame({"item": items, "child": lower, "parent": upper})
    rows = rows.drop_nulls(["child", "parent"]).unique()
    covers_child = pl.len().over("child", "parent") == pl.col("item").n_unique().over("child")
    return rows.filter(covers_child).select("child", "parent")


def find_inner_nodes(taxonomy: pl.DataFrame) -> pl.Series:
    """Return the names that two columns of levels would chain, if they were an edge list."""
    if taxonomy.width > 2 or is_edge_list(taxonomy.schema):
        return pl.Series(dtype=pl.String)
    children, parents = (column.alias("").cast(pl.String) for column in taxonomy)
    return children.filter((children != parents) & children.is_in(parents.implode()))


def convert_taxonomy(taxonomy: FrameLike | None) -> TaxonomyFrame:
    return None if taxonomy is None else convert_frame("taxonomy", taxonomy)


def encode_baskets(
    lists: pl.Series, taxonomy: TaxonomyFrame
) -> tuple[Int64Array, DictionaryEncoding, AncestorLists]:
    """Encode baskets in CSR layout, adding each item's ancestors if there is a `taxonomy`."""
    offsets, values = flatten_lists(lists)
    items, ancestors = encode_items(values, taxonomy)
    if taxonomy is None:
        return offsets, items, ancestors
    offsets, codes = _add_ancestors(offsets, items.codes, ancestors)
    return offsets, DictionaryEncoding(codes, items.vocabulary), ancestors


def encode_items(
    values: pl.Series, taxonomy: TaxonomyFrame, *, includes_ancestors: bool = False
) -> tuple[DictionaryEncoding, AncestorLists]:
    """Encode items together with the nodes of any taxonomy.

    Unless `values` already `includes_ancestors`, an item with the name of a category is an error.
    """
    if taxonomy is None:
        return encode_values(values), _NO_ANCESTORS
    dtype, table = resolve_taxonomy_dtype(values.dtype, taxonomy), taxonomy.lazy().collect()
    columns = [values.cast(dtype), *_read_taxonomy_edges(table, dtype)]
    all_codes, vocabulary = encode_values(pl.concat(columns))
    boundaries = np.cumsum([len(column) for column in columns[:-1]])
    codes, children, parents, categories = np.split(all_codes, boundaries)
    if len(categories) and not includes_ancestors:
        for code in codes[np.isin(codes, categories, kind="table")][:1]:
            raise ValueError(
                f"A basket contains {vocabulary[int(code)]!r}, which is a category in `taxonomy` "
                f'but not in its item column "{table.columns[0]}". Order the columns from the '
                f"items to the top level, and add a row for this item. {EDGE_LIST_HINT}"
            )
    edges = pl.DataFrame({"child": children, "parent": parents})
    is_edge = (pl.col("child") != pl.col("parent")) & (
        pl.max_horizontal(pl.all()) < len(vocabulary)
    )
    closure, previous_height = edges.filter(is_edge).unique(), -1
    while closure.height > previous_height:
        previous_height = closure.height
        two_step_paths = closure.join(closure, left_on="parent", right_on="child")
        closure = pl.concat(
            [closure, two_step_paths.select("child", parent="parent_right")]
        ).unique()
    if len(cyclic_nodes := closure.filter(pl.col("child") == pl.col("parent"))["child"]):
        name = vocabulary.gather(cyclic_nodes.bottom_k(1)).item()
        raise ValueError(f"`taxonomy` makes {name!r} its own ancestor. Rename it at one level.")
    child, parent = (series.to_numpy() for series in closure.sort("child", "parent"))
    ancestors = AncestorLists(
        compute_offsets(np.bincount(child, minlength=len(vocabulary) + 1)), parent
    )
    return DictionaryEncoding(codes, vocabulary), ancestors


def _add_ancestors(
    offsets: Int64Array, codes: UInt32Array, ancestors: AncestorLists
) -> tuple[Int64Array, UInt32Array]:
    """Insert each item's ancestors into its basket."""
    item_codes = np.arange(len(ancestors.offsets), dtype=np.uint32)
    lineage_codes = np.insert(ancestors.codes, ancestors.offsets[:-1], item_codes[:-1])
    lineage_offsets, extended_codes = gather_lists(
        ancestors.offsets + item_codes, lineage_codes, codes
    )
    return lineage_offsets[offsets], extended_codes


def build_relatives_mask(item_mask: BoolArray, ancestors: AncestorLists) -> BoolArray:
    """Return a mask of the ancestors and descendants of the items in `item_mask`."""
    children = np.repeat(np.arange(len(item_mask)), np.diff(ancestors.offsets))
    is_related = np.zeros_like(item_mask)
    is_related[ancestors.codes[item_mask[children]]] = True
    is_related[children[item_mask[ancestors.codes]]] = True
    return is_related


def build_category_mask(vocabulary: pl.Series, taxonomy: TaxonomyFrame) -> BoolArray:
    """Return a mask of the values of `vocabulary` that have a descendant in `taxonomy`."""
    if taxonomy is None:
        return np.zeros(len(vocabulary), np.bool_)
    items, ancestors = encode_items(vocabulary, taxonomy, includes_ancestors=True)
    return np.isin(items.codes, ancestors.codes)


def build_unmergeable_mask(ancestors: AncestorLists) -> BoolArray:
    """Return a mask of the items with no descendant that has two unrelated ancestors.

    If the taxonomy is a tree, every item qualifies.
    """
    ancestor_counts = np.diff(ancestors.offsets)
    related_pair_counts = np.diff(
        compute_offsets(ancestor_counts[ancestors.codes])[ancestors.offsets]
    )
    is_chain = 2 * related_pair_counts == ancestor_counts * (ancestor_counts - 1)
    item_mask = np.ones(len(ancestor_counts), np.bool_)
    item_mask[ancestors.codes[np.repeat(~is_chain, ancestor_counts)]] = False
    return item_mask


def remove_ancestors(itemsets: ItemsetArray, ancestors: AncestorLists) -> ItemsetArray:
    """Remove from each itemset the ancestors of its other items, which are redundant."""
    itemset_keys = np.repeat(np.arange(len(itemsets)) << 32, itemsets.lengths)
    lineage_offsets, ancestor_codes = gather_lists(*ancestors, itemsets.codes)
    keep_mask = ~np.isin(
        itemset_keys | itemsets.codes,
        np.repeat(itemset_keys, np.diff(lineage_offsets)) | ancestor_codes,
    )
    return ItemsetArray(
        compute_offsets(keep_mask)[itemsets.offsets],
        itemsets.codes[keep_mask],
        itemsets.counts,
        itemsets.group_ids,
    )
