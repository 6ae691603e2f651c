"""The `find_utility_itemsets` verb."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.arrays import flatten_lists
from polars_mine.core.columns import ColumnNames, require_column, resolve_keys, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import to_floats
from polars_mine.core.validation import check_integer, check_number
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.patterns.items import (
    UTILITIES_COLUMN,
    decode_items,
    get_item_dtype,
    resolve_list_column,
)
from polars_mine.patterns.itemsets.options import MINING_PARAMETER_DOCS
from polars_mine.patterns.itemsets.source import TransactionColumns, TransactionSource
from polars_mine.patterns.thresholds import MAX_RESULTS
from polars_mine.patterns.utility.miner import UtilityLimits, mine_utility_itemsets
from polars_mine.patterns.utility.values import resolve_utility_dtype

_VERB = "find_utility_itemsets"
_MAX_EXACT_TOTAL = 2**53


@include_parameter_docs(MINING_PARAMETER_DOCS)
def find_utility_itemsets(
    frame: pl.LazyFrame,
    items: str | None = None,
    *,
    utilities: str = UTILITIES_COLUMN,
    top_k: int | None = None,
    min_utility: float | Decimal | None = None,
    min_len: int = 1,
    max_len: int | None = None,
    by: ColumnNames | None = None,
    max_results: int = MAX_RESULTS,
) -> pl.LazyFrame:
    """Find the itemsets with the highest utility, such as the bundles that earn the most.

    The utility of an itemset is the sum of its items' utilities over the baskets that contain all
    of it. The search is exact, also with negative utilities such as returns. Only itemsets of
    positive utility are returned. Null items are ignored, the utilities of a duplicate item are
    added, and a missing utility counts as 0. A basket with a null in either column is excluded.

    Parameters
    ----------
    items
        The List column of baskets. Optional if it is the only List column besides `utilities`.
    utilities
        The List column with a number for each item, as `baskets(utility=...)` returns it.
    top_k
        Keep the k itemsets of highest utility in each group; no threshold is required. Ties are
        broken by shorter length, and then by lower items.
    min_utility
        The minimum utility of an itemset, above 0.
    min_len
    max_len
        The maximum number of items in an itemset. Set it if some baskets are very long: a basket
        that reaches the threshold alone does so with most of its subsets too.
    by
    max_results

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, `itemset`, `utility`, `count`, `n_baskets` and `support`, with the highest
        utility first. `utility` is Int64, Float64 or Decimal, following `utilities`.

    Examples
    --------
    >>> items = [["tea", "pot"], ["tea"], ["jam", "tea"]]
    >>> carts = pl.DataFrame({"items": items, "utilities": [[3, 40], [3], [2, 6]]})
    >>> carts.mine.find_utility_itemsets(top_k=3).select("itemset", "utility", "count")
    shape: (3, 3)
    ┌────────────────┬─────────┬───────┐
    │ itemset        ┆ utility ┆ count │
    │ ---            ┆ ---     ┆ ---   │
    │ list[str]      ┆ i64     ┆ i64   │
    ╞════════════════╪═════════╪═══════╡
    │ ["pot", "tea"] ┆ 43      ┆ 1     │
    │ ["pot"]        ┆ 40      ┆ 1     │
    │ ["tea"]        ┆ 12      ┆ 3     │
    └────────────────┴─────────┴───────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    if utilities == UTILITIES_COLUMN and utilities not in schema:
        raise pl.exceptions.ColumnNotFoundError(
            'The frame has no "utilities" column. Build it from order lines with '
            ".mine.baskets(item, per=..., utility=...), or set `utilities` to a List column."
        )
    utility_lists = require_column(schema, utilities, "utilities")
    if not isinstance(utility_lists, pl.List | pl.Array) or items == utilities:
        raise TypeError(
            f'`utilities` must be a List column beside `items`, but "{utilities}" is not. Build '
            "both with .mine.baskets(item, per=..., utility=...)."
        )
    utility_dtype = resolve_utility_dtype(get_inner_dtype(utility_lists), utilities, "utilities")
    other_columns = (name for name in schema if name not in (*keys, utilities))
    items = resolve_list_column(select_schema(schema, other_columns), items, _VERB)
    check_integer("top_k", top_k, optional=True)
    threshold = float(min_utility) if isinstance(min_utility, Decimal) else min_utility
    check_number("min_utility", threshold, above=0, optional=True)
    if top_k is None and min_utility is None:
        raise ValueError("A limit is required. Pass `top_k`, such as 20, or `min_utility`.")
    check_integer("min_len", min_len)
    check_integer("max_len", max_len, minimum=min_len, optional=True)
    check_integer("max_results", max_results)
    outputs = {
        "itemset": pl.List(get_item_dtype(schema[items], items, _VERB)),
        "utility": utility_dtype,
        "count": pl.Int64(),
        "n_baskets": pl.Int64(),
        "support": pl.Float64(),
    }
    limits = UtilityLimits(None, top_k, min_len, max_len, max_results)
    callback = partial(_mine_rows, items, utilities, keys, utility_dtype, min_utility, limits)
    result_schema = build_keyed_schema(schema, keys, outputs)
    return map_frame(frame, _VERB, [*keys, items, utilities], callback, result_schema, by=keys)


def _mine_rows(
    items: str,
    utilities: str,
    keys: tuple[str, ...],
    dtype: pl.DataType,
    min_utility: float | Decimal | None,
    limits: UtilityLimits,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    groups = Groups.from_frame(rows, keys)
    if rows[items].has_nulls() or rows[utilities].has_nulls():
        groups = groups.filter_rows(
            (rows[items].is_not_null() & rows[utilities].is_not_null()).to_numpy()
        )
    baskets = groups.sort_by_group(rows[[items, utilities]])
    database = TransactionSource.from_frame(
        TransactionColumns(items, None, None), baskets, Groups.from_offsets(groups.offsets)
    ).database
    offsets, values = flatten_lists(baskets[utilities])
    for index in np.flatnonzero(offsets != database.baskets.offsets)[:1] - 1:
        raise ValueError(
            f'"{utilities}" must have one number for each item of "{items}", but a basket has '
            f"{len(baskets[items][int(index)])} items and {offsets[index + 1] - offsets[index]} "
            "utilities. Build both with .mine.baskets(item, per=..., utility=...)."
        )
    numbers, unit = _convert_utilities(values)
    is_null_item = database.item_codes == len(database.vocabulary)
    numbers[is_null_item[database.baskets.items[: len(numbers)]]] = 0
    if min_utility is not None and dtype.is_float():
        limits = limits._replace(min_utility=float(min_utility))
    elif min_utility is not None:
        scale = dtype.scale if isinstance(dtype, pl.Decimal) else 0
        unit_count = math.ceil(Fraction(str(min_utility)) * 10**scale / unit)
        limits = limits._replace(min_utility=float(min(unit_count, _MAX_EXACT_TOTAL)))

    itemsets = mine_utility_itemsets(database, numbers, limits, groups)
    records = itemsets.records
    basket_counts = database.basket_counts[records["group"]]
    result = pl.DataFrame(
        {
            "itemset": decode_items(itemsets.offsets, itemsets.items, database.vocabulary),
            "utility": _restore_utilities(records["utility"], unit, dtype, utilities),
            "count": records["count"],
            "n_baskets": basket_counts,
            "support": records["count"] / basket_counts,
        }
    )
    return prepend_group_keys(groups.keys, records["group"], result)


def _convert_utilities(values: pl.Series) -> tuple[Float64Array, int]:
    """Return the utilities as multiples of a unit, in which integers and Decimals sum exactly."""
    if values.dtype.is_float():
        return np.nan_to_num(to_floats(values)[:, 0]), 1
    integers, unit = values.alias("").to_physical().cast(pl.Int128).fill_null(0), 1
    radix = pl.Series([10], dtype=pl.Int128)
    while (numbers := integers.cast(pl.Float64)).abs().sum() >= _MAX_EXACT_TOTAL:
        if (integers % radix).cast(pl.Boolean).any():
            raise ValueError(
                f'The magnitudes in "{values.name}" sum to 2**53 or more of their last digit, so '
                "their sums would not be exact. Round them, or cast them to Float64."
            )
        integers, unit = integers // radix, unit * 10
    return numbers.to_numpy(writable=True), unit


def _restore_utilities(sums: Float64Array, unit: int, dtype: pl.DataType, name: str) -> pl.Series:
    """Invert `_convert_utilities` for a result column of `dtype`."""
    if dtype.is_float():
        return pl.Series(sums)
    integers = pl.Series(sums).cast(pl.Int128) * pl.Series([unit], dtype=pl.Int128)
    if isinstance(dtype, pl.Decimal):
        last_digit = pl.Series([Decimal(1).scaleb(-dtype.scale)], dtype=dtype)
        return (integers.cast(pl.Decimal(38, 0)) * last_digit).cast(dtype)
    if (result := integers.cast(dtype, strict=False)).has_nulls():
        raise ValueError(f'A sum of "{name}" overflows {dtype}. Cast it to Float64.')
    return result
