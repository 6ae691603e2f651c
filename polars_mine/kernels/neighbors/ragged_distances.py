"""Reduced distances between sparse vectors and strings.

Levenshtein distance uses the bit-parallel algorithm of Myers (1999), "A fast bit-vector algorithm
for approximate string matching based on dynamic programming".
"""

import math

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.neighbors.points import (
    LEVENSHTEIN,
    SPARSE_COSINE,
    SPARSE_EUCLIDEAN,
    SPARSE_MANHATTAN,
    DistanceWorkspace,
    RaggedArray,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_set_bits
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, UInt32Array, UInt64Array
from polars_mine.kernels.statistics.whitening import add_scaled_row


@jit_no_alloc
def compute_sparse_rdists(
    formula: int,
    queries: RaggedArray,
    query: int,
    points: RaggedArray,
    start: int,
    out: Float64Array,
    dense_query: Float64Array,
) -> None:
    """Write the rdists from `query` to the sparse vectors `start : start + len(out)`.

    The query is scattered into `dense_query`, so each point costs only its number of entries.
    """
    query_norm = 0.0
    for index in range(queries.offsets[query], queries.offsets[query + 1]):
        value = queries.values[index]
        dense_query[queries.symbols[index]] = value
        query_norm += abs(value) if formula == SPARSE_MANHATTAN else value * value
    for i in range(len(out)):
        point_start, point_stop = points.offsets[start + i], points.offsets[start + i + 1]
        symbols, values = (
            points.symbols[point_start:point_stop],
            points.values[point_start:point_stop],
        )
        point_norm = dot_product = 0.0
        if formula == SPARSE_MANHATTAN:
            for index in range(len(symbols)):
                point_norm += abs(dense_query[symbols[index]] - values[index])
                dot_product += abs(dense_query[symbols[index]])
            out[i] = point_norm + max(query_norm - dot_product, 0.0)
        else:
            for index in range(len(symbols)):
                point_norm += values[index] * values[index]
                dot_product += dense_query[symbols[index]] * values[index]
            out[i] = _compute_rdist_from_products(formula, query_norm, point_norm, dot_product)
    for index in range(queries.offsets[query], queries.offsets[query + 1]):
        dense_query[queries.symbols[index]] = 0.0


@jit_inline
def _compute_rdist_from_products(
    formula: int, left_norm: float, right_norm: float, dot_product: float
) -> float:
    squared_distance = max(left_norm + right_norm - 2.0 * dot_product, 0.0)
    if formula == SPARSE_EUCLIDEAN or squared_distance == 0.0:
        return squared_distance
    if formula == SPARSE_COSINE:
        return (
            max(1.0 - dot_product / math.sqrt(left_norm * right_norm), 0.0)
            if dot_product != 0.0
            else 1.0
        )
    return squared_distance / (squared_distance + dot_product)


@jit_no_alloc
def compute_sparse_tile(
    formula: int,
    queries: RaggedArray,
    query_start: int,
    points: RaggedArray,
    start: int,
    out: Float64Array,
    query_table: Float64Array,
    workspace: DistanceWorkspace,
) -> None:
    """Write the rdists from up to `LANES` queries to `LANES` points into `out[query, point]`.

    SPARSE_MANHATTAN is not supported. Each symbol of the queries is assigned a row of
    `query_table`, with one lane per query, so one pass over a point serves all queries. Row 0 is
    always zero, and the other rows are zero between calls.
    """
    row_by_symbol, query_norms, dot_products, row_count = (
        workspace.symbol_masks,
        workspace.rdists,
        workspace.lane_buffer,
        0,
    )
    query_stop = min(query_start + LANES, len(queries.offsets) - 1)
    for lane in range(query_stop - query_start):
        query_norms[lane] = 0.0
        for index in range(
            queries.offsets[query_start + lane], queries.offsets[query_start + lane + 1]
        ):
            symbol, value = queries.symbols[index], queries.values[index]
            row_count += int(row_by_symbol[symbol] == 0)
            row_by_symbol[symbol] = row_by_symbol[symbol] or np.uint64(row_count)
            query_table[row_by_symbol[symbol], lane] = value
            query_norms[lane] += value * value
    for i in range(min(LANES, len(points.offsets) - 1 - start)):
        fill_array(dot_products, 0.0)
        point_norm = 0.0
        for index in range(points.offsets[start + i], points.offsets[start + i + 1]):
            value = points.values[index]
            point_norm += value * value
            add_scaled_row(dot_products, value, query_table[row_by_symbol[points.symbols[index]]])
        for lane in range(len(dot_products)):
            dot_products[lane] = _compute_rdist_from_products(
                formula, query_norms[lane], point_norm, dot_products[lane]
            )
        for lane in range(LANES):
            out[lane, i] = dot_products[lane]
    for symbol in queries.symbols[queries.offsets[query_start] : queries.offsets[query_stop]]:
        row_by_symbol[symbol] = 0
    for row in range(1, row_count + 1):
        fill_array(query_table[row], 0.0)


_BAND_HEIGHT = 64
_ONE, _LAST_ROW = np.uint64(1), np.uint64(_BAND_HEIGHT - 1)


@jit_no_alloc
def compute_string_rdists(
    formula: int,
    queries: RaggedArray,
    query: int,
    points: RaggedArray,
    start: int,
    out: Float64Array,
    workspace: DistanceWorkspace,
) -> None:
    query_start, query_stop = queries.offsets[query], queries.offsets[query + 1]
    pattern, masks, dp_row = (
        queries.symbols[query_start:query_stop],
        workspace.symbol_masks,
        workspace.dp_row,
    )
    is_single_band = formula == LEVENSHTEIN and 0 < len(pattern) <= _BAND_HEIGHT
    if is_single_band:
        _update_pattern_masks(masks, pattern)
    for i in range(len(out)):
        point_start, point_stop = points.offsets[start + i], points.offsets[start + i + 1]
        if is_single_band:
            text = points.symbols[point_start:point_stop]
            out[i] = len(text) + _compute_band_delta(
                masks, len(pattern), text, dp_row, is_single_band
            )
        elif formula == LEVENSHTEIN:
            out[i] = _compute_levenshtein(
                pattern, points.symbols[point_start:point_stop], masks, dp_row
            )
        else:
            out[i] = _count_mismatches(pattern, points.symbols[point_start:point_stop])
    if is_single_band:
        _update_pattern_masks(masks, pattern)


@jit_inline
def _count_mismatches(left: UInt32Array, right: UInt32Array) -> int:
    mismatch_count = max(len(left), len(right))
    for index in range(min(len(left), len(right))):
        mismatch_count -= int(left[index] == right[index])
    return mismatch_count


@jit_inline
def _update_pattern_masks(masks: UInt64Array, band: UInt32Array) -> None:
    """Toggle the bit of each position of `band` in its symbol's mask. A second call clears it."""
    for index in range(len(band)):
        masks[band[index]] ^= _ONE << np.uint64(index)


@jit_inline
def _compute_levenshtein(
    pattern: UInt32Array, text: UInt32Array, masks: UInt64Array, boundary_deltas: Float64Array
) -> int:
    """Return the Levenshtein distance, computed in bands of `_BAND_HEIGHT` DP matrix rows."""
    distance = len(text)
    fill_array(boundary_deltas[: len(text)], 1.0)
    for band_start in range(0, len(pattern), _BAND_HEIGHT):
        band = pattern[band_start : band_start + _BAND_HEIGHT]
        _update_pattern_masks(masks, band)
        distance += _compute_band_delta(
            masks, len(band), text, boundary_deltas, len(pattern) <= _BAND_HEIGHT
        )
        _update_pattern_masks(masks, band)
    return distance


@jit_inline
def _compute_band_delta(
    masks: UInt64Array,
    height: int,
    text: UInt32Array,
    boundary_deltas: Float64Array,
    is_single_band: bool,
) -> int:
    """Return the increase of the last column of the DP matrix across one band.

    Unless `is_single_band`, `boundary_deltas` carries the horizontal deltas of the last row into
    the next band.
    """
    vertical_plus, vertical_minus, carry_plus, carry_minus = (
        ~np.uint64(0),
        np.uint64(0),
        _ONE,
        np.uint64(0),
    )
    for index in range(len(text)):
        if not is_single_band:
            carry_plus, carry_minus = (
                np.uint64(boundary_deltas[index] > 0.0),
                np.uint64(boundary_deltas[index] < 0.0),
            )
        match_mask = masks[text[index]] | carry_minus
        diagonal_zero = (
            (((match_mask & vertical_plus) + vertical_plus) ^ vertical_plus)
            | match_mask
            | vertical_minus
        )
        horizontal_plus, horizontal_minus = (
            vertical_minus | ~(diagonal_zero | vertical_plus),
            vertical_plus & diagonal_zero,
        )
        if not is_single_band:
            boundary_deltas[index] = float(horizontal_plus >> _LAST_ROW) - float(
                horizontal_minus >> _LAST_ROW
            )
        horizontal_plus, horizontal_minus = (
            (horizontal_plus << _ONE) | carry_plus,
            (horizontal_minus << _ONE) | carry_minus,
        )
        vertical_plus, vertical_minus = (
            horizontal_minus | ~(diagonal_zero | horizontal_plus),
            horizontal_plus & diagonal_zero,
        )
    padding_bits = np.uint64(_BAND_HEIGHT - height)
    return count_set_bits(vertical_plus << padding_bits) - count_set_bits(
        vertical_minus << padding_bits
    )
