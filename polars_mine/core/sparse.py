"""Bags of words and item lists as sparse matrices."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from scipy import sparse

from polars_mine.core.arrays import compute_offsets, flatten_lists
from polars_mine.core.dtypes import get_inner_dtype, is_text
from polars_mine.core.encoding import cast_text_to_string, encode_labels, lookup_vocabulary_codes
from polars_mine.core.numeric import to_floats

type CSRMatrix = Any  # scipy.sparse.csr_array, which has no type stubs


class SparseRows(NamedTuple):
    matrix: CSRMatrix  # (rows, terms), Float64, with ascending and distinct indices in each row
    terms: pl.Series  # the term of each column; text is String


def is_bag(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a List of text or integer items, or of (term, weight) Structs."""
    if not isinstance(dtype, pl.List):
        return False
    inner_dtype = get_inner_dtype(dtype)
    if isinstance(inner_dtype, pl.Struct) and len(inner_dtype.fields) == 2:
        inner_dtype, weight_dtype = pl.Schema(inner_dtype.to_schema()).dtypes()
        if not weight_dtype.is_numeric():
            return False
    return is_text(inner_dtype) or inner_dtype.is_integer() or inner_dtype == pl.Null


def get_term_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the dtype of `SparseRows.terms` for a column that satisfies `is_bag`."""
    assert isinstance(dtype, pl.List)
    inner_dtype = get_inner_dtype(dtype)
    if isinstance(inner_dtype, pl.Struct):
        inner_dtype = pl.Schema(inner_dtype.to_schema()).dtypes()[0]
    return inner_dtype if inner_dtype.is_integer() else pl.String()


def encode_bags(bags: pl.Series, known_terms: pl.Series | None = None) -> SparseRows:
    """Return `bags` as a matrix with a column for each term that occurs, in ascending order.

    An item counts once in its list, and the weights of a repeated term are summed. Null terms and
    missing weights are skipped, and a null list is an empty row. With `known_terms`, those are the
    first columns, and any other terms follow, since they still contribute to a row's norm.

    >>> matrix, terms = encode_bags(pl.Series([["b", "a", "b"], None, ["c"]]))
    >>> matrix.toarray().tolist(), terms.to_list()
    ([[1.0, 1.0, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 1.0]], ['a', 'b', 'c'])
    """
    offsets, elements = flatten_lists(bags)
    has_weights = elements.dtype == pl.Struct
    terms, codes = encode_labels(
        cast_text_to_string(elements.struct[0] if has_weights else elements)
    )
    weights = (
        to_floats(elements.struct[1].alias(bags.name))[:, 0] if has_weights else np.ones(len(codes))
    )
    keep_mask = (codes < len(terms)) & (np.abs(weights) > 0)
    codes, weights = codes[keep_mask], weights[keep_mask]
    if known_terms is not None:
        indices = lookup_vocabulary_codes(known_terms, terms).to_numpy(writable=True)
        is_new = indices == len(known_terms)
        indices[is_new] += np.arange(is_new.sum(), dtype=np.uint32)
        new_terms = terms.filter(is_new)
        if new_terms.dtype != known_terms.dtype and len(new_terms):  # integers of another width
            known_terms, new_terms = known_terms.cast(pl.Int128), new_terms.cast(pl.Int128)
        codes = indices[codes]
        terms = pl.concat([known_terms.alias(""), new_terms.cast(known_terms.dtype)])
    matrix = sparse.csr_array(
        (weights, codes, compute_offsets(keep_mask)[offsets]), shape=(len(bags), len(terms))
    )
    matrix.sum_duplicates()
    if not has_weights:
        matrix.data.fill(1.0)
    return SparseRows(matrix, terms)


def check_not_vectors(bags: pl.Series, verb: str) -> None:
    """Raise for integer lists of one length that are not all ascending: they may be vectors."""
    assert isinstance(bags.dtype, pl.List)
    if not get_inner_dtype(bags.dtype).is_integer() or bags.count() < 2:
        return
    offsets, items = flatten_lists(bags.drop_nulls())
    if not offsets[1] or (np.diff(offsets) != offsets[1]).any():
        return
    ranks = encode_labels(items).codes.reshape(bags.count(), -1)
    if (ranks[:, 1:] <= ranks[:, :-1]).any():
        raise ValueError(
            f'`{verb}` cannot tell whether "{bags.name}" holds items or vectors: every list has '
            f"{offsets[1]} integers. For vectors, use .list.to_array({offsets[1]}). For items, use "
            ".list.unique().list.sort()."
        )
