"""The row norms by which `normalize` divides under "l1" and "l2"."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.numeric import cast_to_float, to_matrix
from polars_mine.statistics.scaling import ROW_NORMS

_MIN_ACCURATE_TOTAL = 2.0**-900  # above this, terms that underflow are negligible


def compute_row_norms(method: str, sources: Mapping[str, pl.Expr], schema: pl.Schema) -> pl.Expr:
    """Return each row's norm: 1 for a row of zeros, and null for a row with a missing value."""
    total = pl.sum_horizontal(
        _sum_norm_terms(x, schema[name], method) for name, x in sources.items()
    )
    fields = pl.struct(x.alias(str(index)) for index, x in enumerate([total, *sources.values()]))
    finalize = partial(_finalize_norms, method, tuple(sources))
    return fields.map_batches(finalize, pl.Float64, is_elementwise=True)


def _sum_norm_terms(source: pl.Expr, dtype: pl.DataType, method: str) -> pl.Expr:
    """Sum the norm's terms over one column's elements, giving NaN if any is missing."""
    if not isinstance(dtype, pl.Array):
        return ROW_NORMS[method][0](cast_to_float(source, dtype)).fill_null(np.nan)
    terms = source.arr.eval(_sum_norm_terms(pl.element(), get_inner_dtype(dtype), method))
    return terms.arr.sum().fill_null(np.nan)


def _finalize_norms(method: str, names: tuple[str, ...], fields: pl.Series) -> pl.Series:
    """Convert totals to norms, rescaling the rows whose total overflowed or underflowed."""
    total, *columns = fields.struct.unnest()
    totals = total.to_numpy()
    row_norms = np.sqrt(totals) if method == "l2" else totals.copy()
    rescale_indices = np.flatnonzero(~((totals > _MIN_ACCURATE_TOTAL) & (totals < np.inf)))
    if not len(rescale_indices):
        return pl.Series(row_norms)
    rows = pl.DataFrame(
        [series.gather(rescale_indices).alias(name) for name, series in zip(names, columns)]
    )
    magnitudes = np.abs(to_matrix(rows))  # raises for infinity
    max_magnitudes = magnitudes.max(axis=1, keepdims=True)
    divisors = np.where(max_magnitudes == 0, 1, max_magnitudes)
    norms = np.linalg.norm(magnitudes / divisors, ord=2 if method == "l2" else 1, axis=1)
    row_norms[rescale_indices] = np.where(norms == 0, 1, norms * divisors[:, 0])
    return pl.Series(row_norms, nan_to_null=True)
