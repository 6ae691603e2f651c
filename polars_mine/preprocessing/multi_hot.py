"""The items of a List column, for the multi-hot columns of `binarize`."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_mine.core.arrays import argsort_stable, flatten_lists
from polars_mine.core.columns import select_column
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.groups import compute_group_ids


def get_item_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the dtype of a List's items, or of a bag's terms. Any other `dtype` is unchanged."""
    if not isinstance(dtype, pl.List):
        return dtype
    inner_dtype = get_inner_dtype(dtype)
    return (
        pl.Schema(inner_dtype.to_schema()).dtypes()[0]
        if isinstance(inner_dtype, pl.Struct)
        else inner_dtype
    )


def select_items(name: str, dtype: pl.List) -> pl.Expr:
    """Return the lists of items in the column `name`. A term of weight 0 is absent from a bag."""
    if not isinstance(get_inner_dtype(dtype), pl.Struct):
        return select_column(name)
    term, weight = pl.element().struct[0], pl.element().struct[1].cast(pl.Float64)
    return select_column(name).list.eval(term.filter(weight.fill_nan(None) != 0))


def explode_items(name: str, keys: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    """Return `keys` and a row for each distinct item of each list. An empty list gives null."""
    dtype = rows.schema[name]
    assert isinstance(dtype, pl.List)
    lists = rows.select(*map(select_column, keys), select_items(name, dtype).list.unique())
    return lists.explode(cs.last(), empty_as_null=True)


def build_indicators(
    encode_items: Callable[[pl.DataFrame], pl.Series],
    column_count: int,
    null_code: int | None,
    pairs: pl.Series,
) -> pl.Series:
    """Return a Struct of `column_count` Booleans for each pair of "items" and "group".

    `encode_items` gives the column index of each "item" and "group": negative for none, or null to
    make the whole row null. A null list sets the column `null_code`, or else is null.
    """
    lists, group = pairs.struct.unnest()
    offsets, items = flatten_lists(lists)
    elements = pl.DataFrame({"item": items, "row": compute_group_ids(offsets)}).drop_nulls()
    codes = encode_items(elements.with_columns(group=group.gather(elements["row"])))
    rows, is_valid = elements["row"].to_numpy(), group.is_not_null().to_numpy(writable=True)
    is_valid[rows[codes.is_null().to_numpy()]] = False
    indices, null_rows = codes.fill_null(-1).to_numpy(), lists.is_null().arg_true().to_numpy()
    if null_code is None:
        is_valid[null_rows] = False
    else:
        rows, indices = (
            np.append(rows, null_rows),
            np.append(indices, np.full(len(null_rows), null_code)),
        )
    order = argsort_stable((indices + 1).astype(np.uint32))
    bounds, rows = np.searchsorted(indices[order], np.arange(column_count + 1)), rows[order]
    columns = {}
    for index in range(column_count):
        is_present = np.zeros(len(pairs), np.bool_)
        is_present[rows[bounds[index] : bounds[index + 1]]] = True
        columns[str(index)] = pl.Series(is_present)
    indicators = pl.DataFrame(columns).to_struct()
    return (
        indicators
        if is_valid.all()
        else indicators.zip_with(pl.Series(is_valid), indicators.clear(1))
    )
