"""The dtype of ordered bins whose labels are not known with the schema.

An Enum needs its categories before any row is read, and a Categorical sorts as text. Such bins are
therefore a named Categorical whose labels start with the zero-padded bin index, as in
"03: [1.5, 3)". Text order is then bin order, and the name marks the column as ordinal.
"""

import polars as pl

INDEXED_BINS = pl.Categorical(pl.Categories("bins", "polars_mine"))

_INDEX_PREFIX = r"^(\d+): "


def is_indexed_bins(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Categorical) and dtype == INDEXED_BINS


def add_bin_index(label: pl.Expr, bin_index: pl.Expr, max_bin_index: pl.Expr) -> pl.Expr:
    """Return `label` as `INDEXED_BINS`, with `bin_index` padded to the width of `max_bin_index`."""
    width = max_bin_index.cast(pl.String).str.len_bytes()
    return pl.format("{}: {}", bin_index.cast(pl.String).str.zfill(width), label).cast(INDEXED_BINS)


def get_bin_index[Labels: (pl.Expr, pl.Series)](labels: Labels) -> Labels:
    """Return the index prefix of each label as UInt32, or null for a label without one.

    >>> get_bin_index(pl.Series(["03: [1.5, 3)", "unknown"], dtype=INDEXED_BINS)).to_list()
    [3, None]
    """
    return labels.cast(pl.String).str.extract(_INDEX_PREFIX).cast(pl.UInt32, strict=False)


def strip_bin_index[Labels: (pl.Expr, pl.Series)](labels: Labels) -> Labels:
    """Return each label as String without its index prefix, as an eager `discretize` writes it.

    >>> strip_bin_index(pl.Series(["03: [1.5, 3)", "unknown"], dtype=INDEXED_BINS)).to_list()
    ['[1.5, 3)', 'unknown']
    """
    return labels.cast(pl.String).str.replace(_INDEX_PREFIX, "")
