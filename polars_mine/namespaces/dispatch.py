"""`pm.mine`, the statically typed entry point to the `.mine` namespaces."""

from typing import Any, overload

import polars as pl

from polars_mine.core.interop import ArrowStream, convert_arrow_data, is_arrow_data
from polars_mine.namespaces.expression import ColumnNamespace
from polars_mine.namespaces.frame import FrameNamespace


@overload
def mine(data: pl.LazyFrame) -> FrameNamespace[pl.LazyFrame]: ...
@overload
def mine(data: pl.Expr) -> ColumnNamespace[pl.Expr]: ...
@overload
def mine(data: pl.Series) -> ColumnNamespace[pl.Series]: ...
@overload
def mine(data: pl.DataFrame | ArrowStream) -> FrameNamespace[pl.DataFrame]: ...
def mine(data: Any) -> FrameNamespace[Any] | ColumnNamespace[Any]:
    """Return `data.mine`, in a form that type checkers and editors can resolve.

    Parameters
    ----------
    data
        A Polars DataFrame, LazyFrame, Expr or Series, or Arrow data. An Arrow stream (a pyarrow
        Table or RecordBatchReader, a DuckDB relation, a pandas frame) is read into a DataFrame
        immediately, since it may be readable only once. A pandas Series or an Arrow array becomes a
        Series.

    Returns
    -------
    The namespace of frame verbs or of expression verbs.

    Examples
    --------
    >>> pm.mine(pl.Series([1, 2, 3])).normalize().to_list()
    [-1.0, 0.0, 1.0]
    """
    if isinstance(data, pl.Expr | pl.Series):
        return ColumnNamespace[Any](data)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return FrameNamespace[Any](data)
    if is_arrow_data(data):
        return mine(convert_arrow_data(data))
    raise TypeError(
        "`mine` takes a Polars DataFrame, LazyFrame, Expr or Series, or an object with "
        f"__arrow_c_stream__; got {type(data).__name__}. Wrap it in pl.DataFrame() first."
    )
