"""Encodes List and String columns as `RaggedArray`."""

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists
from polars_mine.core.encoding import cast_text_to_string, lookup_vocabulary_codes
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import to_floats
from polars_mine.core.origins import check_exact_in_float64
from polars_mine.kernels.neighbors.points import RaggedArray
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.statistics.scaling import Scale, fit_scales, scale_rows


def flatten_words(bags: pl.Series) -> pl.Series:
    """Return the concatenated words of all lists in `bags`."""
    elements = flatten_lists(bags)[1]
    return elements.struct[0] if elements.dtype == pl.Struct else elements


def encode_sparse_vectors(bags: pl.Series, vocabulary: pl.Series, *, as_sets: bool) -> RaggedArray:
    """Encode lists of items (deduplicated) or of (word, count) (summed by word)."""
    offsets, elements = flatten_lists(bags)
    has_counts = elements.dtype == pl.Struct
    words = cast_text_to_string(elements.struct[0] if has_counts else elements)
    codes = lookup_vocabulary_codes(vocabulary, words)
    if (is_unknown := (codes == len(vocabulary)).fill_null(False)).any():
        # Give each unknown word a distinct code, because it contributes to the vector's norm.
        codes = codes.scatter(
            is_unknown.arg_true(), words.filter(is_unknown).rank("dense") + len(vocabulary)
        )
    values = (
        to_floats(elements.struct[1].alias(bags.name))[:, 0]
        if has_counts
        else np.ones(len(elements))
    )
    keep_mask = codes.is_not_null().to_numpy() & (np.abs(values) > 0)
    bag_ids = np.repeat(np.arange(len(bags)), np.diff(offsets))
    unique_entries, entry_indices = np.unique(
        (bag_ids << 32 | codes.fill_null(0).to_numpy())[keep_mask], return_inverse=True
    )
    totals = (
        np.bincount(entry_indices, values[keep_mask])
        if has_counts and not as_sets
        else np.ones(len(unique_entries))
    )
    lengths = np.bincount(unique_entries >> 32, minlength=len(bags))
    return _build_ragged_array(
        compute_offsets(lengths), unique_entries.astype(np.uint32), totals.astype(np.float64)
    )


def encode_strings(texts: pl.Series) -> RaggedArray:
    """Encode strings by their Unicode code points."""
    strings = cast_text_to_string(texts).fill_null("")
    code_points = np.frombuffer(strings.str.join("").item().encode("utf-32-le"), np.uint32)
    return _build_ragged_array(
        compute_offsets(strings.str.len_chars().to_numpy()), code_points, np.empty(0)
    )


def encode_series(series: pl.Series, scale: Scale | None) -> RaggedArray:
    """Encode Lists or Arrays of numbers. `scale` is fitted on each series separately."""
    offsets, values = flatten_lists(series.arr.to_list() if series.dtype == pl.Array else series)
    if values.dtype.is_integer():
        error_hint = "Subtract an offset, or cast it to Float64 to accept rounding."
        check_exact_in_float64(values.alias(series.name), error_hint)
    samples, groups = values.to_frame(series.name), Groups.from_offsets(offsets)
    matrix = (
        scale_rows(scale, fit_scales(scale, samples, groups), samples, groups.ids)
        if scale
        else to_floats(values)
    )
    return _build_ragged_array(offsets, np.empty(0, np.uint32), np.ascontiguousarray(matrix[:, 0]))


def _build_ragged_array(
    offsets: Int64Array, symbols: UInt32Array, values: Float64Array
) -> RaggedArray:
    capacity = max(int(symbols.max(initial=0)), int(np.diff(offsets).max(initial=0))) + 1
    return RaggedArray(offsets, symbols, values, capacity)
