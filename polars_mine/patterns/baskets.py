"""Builds baskets from order lines (`baskets`) or columns (`itemize`), and tests their contents."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_mine.backends.dispatch import LocalBackend, map_complete_groups, resolve_local_backend
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    check_name_conflicts,
    require_column,
    resolve_columns,
    resolve_keys,
    select_column,
)
from polars_mine.core.dtypes import is_enum, is_text
from polars_mine.core.encoding import DictionaryEncoding, encode_values
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import add_columns, build_keyed_schema, map_frame
from polars_mine.core.numeric import is_missing
from polars_mine.core.validation import check_boolean, check_string
from polars_mine.patterns.items import (
    UTILITIES_COLUMN,
    ItemsLike,
    check_item_dtype,
    decode_items,
    get_item_dtype,
    parse_item_argument,
    sort_code_lists,
)
from polars_mine.patterns.support_counting import resolve_common_item_dtype
from polars_mine.patterns.utility.values import resolve_utility_dtype, sum_item_utilities


def resolve_basket_keys(
    schema: pl.Schema, item: str, per: ColumnNames, by: ColumnNames | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return all key columns (`by`, then `per`), and the columns of `per` alone."""
    per_keys = resolve_keys(schema, per, "per")
    if not per_keys:
        raise ValueError(f"`per` must name at least one key column; got {per!r}.")
    keys = tuple(dict.fromkeys((*resolve_keys(schema, by), *per_keys)))
    if item in keys:
        raise ValueError(f'"{item}" cannot be both the item and a key in `per` or `by`.')
    return keys, per_keys


def drop_missing_keys(frame: pl.LazyFrame, per: tuple[str, ...]) -> pl.LazyFrame:
    """Drop the rows with a null or NaN in a `per` column."""
    schema = frame.collect_schema()
    return frame.filter(*(~is_missing(select_column(name), schema[name]) for name in per))


def baskets(
    frame: pl.LazyFrame,
    item: str,
    *,
    per: ColumnNames,
    utility: str | None = None,
    by: ColumnNames | None = None,
    name: str = "items",
    backend: LocalBackend = "memory",
) -> pl.LazyFrame:
    """Aggregate order lines into one row per basket.

    Parameters
    ----------
    item
        The column of items: integers, strings, Categorical or Enum. A null item is ignored, so an
        order with only null items is an empty basket.
    per
        The columns that identify a basket, such as an order number. A row with a null in one of
        them is dropped.
    utility
        A column of numbers, such as each line's revenue, for `find_utility_itemsets`. Missing
        values count as 0.
    by
        Additional key columns to keep, such as the store, for `by=` in later verbs. A null key is a
        group.
    name
        The name of the List column.
    backend
        "memory", or "batches" or a `pm.Batches` for lines that do not fit in memory. They are then
        sorted through temporary files, and the baskets stream to the next verb or a sink.

    Returns
    -------
    One row per basket, sorted by key: the `by` and `per` columns, and `name`, which lists the
    basket's distinct items in ascending order. With `utility`, also `utilities`, which lists each
    item's sum in the same order.

    Examples
    --------
    >>> lines = pl.DataFrame({"order": [2, 1, 2, 2], "product": ["tea", "jam", "milk", "tea"]})
    >>> lines.mine.baskets("product", per="order")
    shape: (2, 2)
    ┌───────┬─────────────────┐
    │ order ┆ items           │
    │ ---   ┆ ---             │
    │ i64   ┆ list[str]       │
    ╞═══════╪═════════════════╡
    │ 1     ┆ ["jam"]         │
    │ 2     ┆ ["milk", "tea"] │
    └───────┴─────────────────┘
    """
    schema = frame.collect_schema()
    check_item_dtype(require_column(schema, item, "item"), item, "baskets")
    check_string("name", name)
    keys, per_keys = resolve_basket_keys(schema, item, per, by)
    result_schema = build_keyed_schema(schema, keys, {name: pl.List(schema[item])}, "Pass name=")
    if utility is not None:
        dtype = resolve_utility_dtype(
            require_column(schema, utility, "utility"), utility, "utility"
        )
        check_name_conflicts(result_schema, [UTILITIES_COLUMN], "Use .rename() or pass name=")
        result_schema[UTILITIES_COLUMN] = pl.List(dtype)
    callback = partial(_aggregate_baskets, item, utility, keys, name)
    lines, input_columns = drop_missing_keys(frame, per_keys), [*keys, item, utility or item]
    if (batches := resolve_local_backend(backend)) is None:
        return map_frame(lines, "baskets", input_columns, callback, result_schema, by=keys)
    return map_complete_groups(
        lines, "baskets", input_columns, callback, result_schema, keys, batches
    )


def _aggregate_baskets(
    item: str, utility: str | None, keys: tuple[str, ...], name: str, rows: pl.DataFrame
) -> pl.DataFrame:
    # Sorting small integer codes is several times faster than sorting each basket's strings.
    groups = Groups.from_frame(rows, keys)
    codes, vocabulary = encode_values(rows[item])
    utilities = []
    if utility is not None:
        values = groups.sort_by_group(rows[[utility]]).to_series()
        line_codes = codes[groups.row_indices]
        utilities.append(sum_item_utilities(groups.offsets, line_codes, len(vocabulary), values))
    offsets, codes = sort_code_lists(groups.offsets, codes, len(vocabulary), groups.order)
    items = decode_items(offsets, codes, vocabulary).alias(name)
    return groups.keys.with_columns(items, *utilities)


def _is_text_or_boolean(dtype: pl.DataType) -> bool:
    return is_text(dtype) or dtype in (pl.Boolean, pl.Null)


def _is_itemizable(dtype: pl.DataType) -> bool:
    return _is_text_or_boolean(dtype) or dtype.is_integer() or dtype == pl.Date


def itemize(
    frame: pl.LazyFrame,
    columns: ColumnSelection | None = None,
    *,
    prefix: bool = True,
    name: str = "items",
) -> pl.LazyFrame:
    """Add a basket built from each row's values, such as `["class=3", "sex=f", "survived"]`.

    Parameters
    ----------
    columns
        Names or a selector. The default is every column, and each must then be String, Categorical,
        Enum or Boolean. Integer and Date columns give items only if they are selected here; bin
        other numbers with `discretize` first.
    prefix
        True names an item "column=value"; two columns that would produce the same name raise an
        error. False uses the value alone, stripped of whitespace, as suits padded columns named
        "Item 1", "Item 2" and so on. Integer values then stay integers.
    name
        The name of the List column.

    Returns
    -------
    The frame with the List column `name`. A true Boolean gives its column's name as the item. A
    false Boolean, a null and a blank string give no item.

    Examples
    --------
    >>> people = pl.DataFrame({"sex": ["f", "m", None], "survived": [True, False, True]})
    >>> people.mine.itemize()
    shape: (3, 3)
    ┌──────┬──────────┬───────────────────────┐
    │ sex  ┆ survived ┆ items                 │
    │ ---  ┆ ---      ┆ ---                   │
    │ str  ┆ bool     ┆ list[str]             │
    ╞══════╪══════════╪═══════════════════════╡
    │ f    ┆ true     ┆ ["sex=f", "survived"] │
    │ m    ┆ false    ┆ ["sex=m"]             │
    │ null ┆ true     ┆ ["survived"]          │
    └──────┴──────────┴───────────────────────┘
    """
    schema = frame.collect_schema()
    check_boolean("prefix", prefix)
    check_string("name", name)
    if columns is None:
        check_name_conflicts(schema, [name])
        columns = schema.names()
        if unsupported_columns := [
            column_name for column_name, dtype in schema.items() if not _is_text_or_boolean(dtype)
        ]:
            raise ValueError(
                f"The columns {unsupported_columns} are not String, Categorical, Enum or Boolean. "
                "Cast 0/1 columns to Boolean and bin measurements with .mine.discretize(), or pass "
                f"`columns`: cs.exclude({unsupported_columns}) skips them, and a selected integer "
                'column gives "name=value" items.'
            )
    names = resolve_columns(schema, columns)
    error_hint = "Bin it with .mine.discretize() first, or cast it to String."
    check_dtypes(
        schema,
        names,
        _is_itemizable,
        requirement="`itemize` needs nominal, integer or Date columns",
        error_hint=error_hint,
    )
    check_name_conflicts(schema, [name])
    dtypes = [schema[column_name] for column_name in names if schema[column_name] != pl.Null]
    dtype: pl.DataType = pl.String()
    if not prefix and dtypes and all(column_dtype.is_integer() for column_dtype in dtypes):
        needs_128_bits = any(
            column_dtype in (pl.UInt64, pl.Int128, pl.UInt128) for column_dtype in dtypes
        )
        dtype = (
            dtypes[0] if len(set(dtypes)) == 1 else pl.Int128() if needs_128_bits else pl.Int64()
        )
    callback = partial(_itemize_batch, prefix, dtype, name)
    return add_columns(
        frame, "itemize", names, callback, {name: pl.List(dtype)}, is_elementwise=True
    )


def _itemize_batch(
    prefix: bool, dtype: pl.DataType, name: str, table: pl.DataFrame
) -> pl.DataFrame:
    # Format and sort the distinct values of each column, not its rows.
    encoded = [_encode_column(series) for series in table]
    item_names = [
        _format_item_names(series.name, values, prefix, dtype)
        for series, (_, values) in zip(table, encoded)
    ]
    if prefix:
        _check_ambiguous_names(table.schema, dict(zip(table.columns, item_names)))
    item_codes, vocabulary = encode_values(
        pl.concat([names.extend_constant(None, 1) for names in item_names])
    )
    name_offsets = compute_offsets(np.array([len(names) + 1 for names in item_names]))
    code_matrix = np.empty((table.height, table.width), np.uint32)
    for index, (codes, _) in enumerate(encoded):
        code_matrix[:, index] = item_codes[name_offsets[index] :][codes]
    offsets = np.arange(table.height + 1) * table.width
    offsets, codes = sort_code_lists(offsets, code_matrix.ravel(), len(vocabulary))
    return decode_items(offsets, codes, vocabulary).to_frame(name)


def _check_ambiguous_names(schema: pl.Schema, item_names: dict[str, pl.Series]) -> None:
    """Raise if an item of one column could also come from a column whose name contains "=".

    The other column's values are ignored, so that the outcome does not depend on the batches.
    """
    for other, dtype in schema.items():
        for match in re.finditer("=", other):
            if (names := item_names.get(column := other[: match.start()])) is None:
                continue
            is_ambiguous = (
                names == other if dtype == pl.Boolean else names.str.starts_with(f"{other}=")
            )
            for item in names.filter(is_ambiguous).head(1):
                raise ValueError(
                    f'The item "{item}" of column "{column}" could also come from column '
                    f'"{other}". Rename one of them, or omit it from `columns`.'
                )


def _encode_column(series: pl.Series) -> DictionaryEncoding:
    if series.dtype == pl.Boolean:
        return DictionaryEncoding(
            (~series).fill_null(True).to_numpy().view(np.uint8), pl.Series([True])
        )
    codes, values = encode_values(series.to_physical() if series.dtype == pl.Date else series)
    return DictionaryEncoding(codes, values.cast(series.dtype))


def _format_item_names(name: str, values: pl.Series, prefix: bool, dtype: pl.DataType) -> pl.Series:
    if values.dtype == pl.Boolean:
        return pl.Series([name])
    if dtype != pl.String:
        return values.cast(dtype)
    text = strip_bin_index(values) if is_indexed_bins(values.dtype) else values.cast(pl.String)
    stripped = text.str.strip_chars().replace("", None)
    return (f"{name}=" + text).set(stripped.is_null(), None) if prefix else stripped


def contains_all(baskets: pl.Expr, items: ItemsLike | pl.Expr) -> pl.Expr:
    """Test whether each basket contains all of `items`.

    Parameters
    ----------
    items
        An item, a list of items, or an expression with one list per row.

    Returns
    -------
    A Boolean per basket, or null for a null basket.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["tea"], None]})
    >>> carts.with_columns(both=pl.col("items").mine.contains_all(["milk", "tea"]))
    shape: (3, 2)
    ┌─────────────────┬───────┐
    │ items           ┆ both  │
    │ ---             ┆ ---   │
    │ list[str]       ┆ bool  │
    ╞═════════════════╪═══════╡
    │ ["tea", "milk"] ┆ true  │
    │ ["tea"]         ┆ false │
    │ null            ┆ null  │
    └─────────────────┴───────┘
    """
    if isinstance(items, pl.Expr):
        return baskets.pipe_with_dtype(partial(_resolve_items_dtype, items))
    frozen_items: Any = (
        tuple(items) if isinstance(items, Iterable) and not isinstance(items, str) else items
    )
    return baskets.pipe_with_dtype(partial(_build_contains_test, frozen_items))


def _resolve_items_dtype(items: pl.Expr, baskets: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    basket_item_dtype = get_item_dtype(dtype, "the expression", "contains_all")
    is_subset = items.pipe_with_dtype(partial(_build_subset_test, baskets, basket_item_dtype))
    return baskets.is_not_null() == is_subset  # keeps the output name of `baskets`


def _build_subset_test(
    baskets: pl.Expr, basket_item_dtype: pl.DataType, items: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    # Polars would cast `items` to the dtype of the baskets, which loses those that do not fit.
    dtypes = basket_item_dtype, get_item_dtype(dtype, "items", "contains_all")
    list_dtype = pl.List(resolve_common_item_dtype(*dtypes, "the baskets and `items`"))
    missing_items = items.cast(list_dtype).list.set_difference(baskets.cast(list_dtype))
    return missing_items.list.drop_nulls().list.len() == 0


def _build_contains_test(items: ItemsLike, baskets: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    basket_item_dtype = get_item_dtype(dtype, "the expression", "contains_all")
    required_items = parse_item_argument("items", items, basket_item_dtype)
    if required_items is None:
        raise TypeError("`items` must be an item or a list of items; got None.")
    lists = baskets.arr.to_list() if dtype == pl.Array else baskets
    cast_items = (
        required_items.cast(basket_item_dtype, strict=False)
        if is_enum(basket_item_dtype) or basket_item_dtype == pl.Null
        else required_items
    )
    if cast_items.has_nulls():  # an item is not representable in the baskets' dtype
        return lists.list.len() < 0
    predicates = (lists.list.contains(pl.lit(item, cast_items.dtype)) for item in cast_items)
    return pl.all_horizontal(lists.list.len() >= 0, *predicates)
