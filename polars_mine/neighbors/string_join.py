"""Links strings within a small edit distance, by joining on hashes instead of comparing all pairs.

Within one edit, two strings share a prefix and a suffix around the edit. Within r edits, one of the
r + 1 segments of a string occurs unchanged in the other, near the same position (Li, Deng, Wang
and Feng, 2011, "Pass-Join"). Every link is verified by its distance.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import argsort_stable, compute_offsets
from polars_mine.core.groups import compute_group_ids
from polars_mine.core.parallel import open_job
from polars_mine.kernels.common.union_find import compress_paths, union_pairs
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array, UInt64Array
from polars_mine.neighbors.pairwise import compute_paired_distances
from polars_mine.neighbors.points import gather_points

MAX_JOIN_RADIUS = 4
_BATCH_SIZE = 2**18  # hashes or pairs
_MAX_CANDIDATE_FRACTION = 0.002  # of all pairs; above it, the k-d tree is faster
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Pairs = tuple[Int64Array, Int64Array]


class _UnselectiveHashError(Exception):
    """The hashes collide, or match too many pairs."""


def link_similar_strings(points: Points, radius: int) -> Int64Array | None:
    """Label the components of the strings within `radius` edits, or return None if too slow."""
    try:
        return _StringJoin(points).link_strings(radius)
    except _UnselectiveHashError:
        return None


class _StringJoin:
    def __init__(self, points: Points) -> None:
        self.points, self.parents = points, np.arange(len(points.rows))
        self.lengths = np.diff(points.ragged.offsets)
        self.group_hashes = _mix_bits(compute_group_ids(points.group_offsets).astype(np.uint64) + 1)

    def link_strings(self, radius: int) -> Int64Array:
        order = argsort_stable(self.lengths)
        lengths, starts = np.unique(self.lengths[order], return_index=True)
        distinct_rows: dict[int, Int64Array] = {}
        with open_job("duplicates") as job:
            for length, start, rows in zip(lengths.tolist(), starts, np.split(order, starts[1:])):
                hashes = self._hash_segment(rows, self._gather_symbols(rows, length))
                self._link_pairs(_pair_equal_hashes(hashes[None], rows), 0, must_match=True)
                distinct_rows[length] = rows[self.parents[rows] == rows]
                if radius == 1:
                    candidates = self._find_single_edits(distinct_rows, length)
                else:
                    candidates = self._find_shared_segments(distinct_rows, length, radius)
                for pairs in candidates if radius else ():
                    self._link_pairs(pairs, radius, must_match=radius == 1)
                    job.update_progress(int(start), len(order))
        compress_paths(self.parents)
        return self.parents

    def _gather_symbols(self, rows: Int64Array, length: int) -> UInt32Array:
        """Return the code points of `rows`, which all have `length`, as a column per row."""
        ragged = self.points.ragged
        return ragged.symbols.take(ragged.offsets[rows] + np.arange(length)[:, None])

    def _hash_segment(self, rows: Int64Array, symbols: UInt32Array) -> UInt64Array:
        hashes: NDArray[Any] = self.group_hashes[rows] + _hash_symbols(symbols, 0).sum(axis=0)
        return hashes

    def _hash_affixes(self, rows: Int64Array, length: int) -> tuple[UInt64Array, UInt64Array]:
        """Return the hashes of `string[:i]` and of `string[i:]`, of shape (length + 1, rows)."""
        symbols = self._gather_symbols(rows, length)
        prefixes, suffixes = np.zeros((2, length + 1, len(rows)), np.uint64)
        np.cumsum(_hash_symbols(symbols, 0), axis=0, out=prefixes[1:])
        np.cumsum(_hash_symbols(symbols[::-1], 2**31), axis=0, out=suffixes[1:])
        prefixes += self.group_hashes[rows]
        return prefixes, suffixes[::-1]

    def _find_single_edits(
        self, distinct_rows: dict[int, Int64Array], length: int
    ) -> Iterator[Pairs]:
        """Yield enough pairs to connect the strings of `length` to all within one edit."""
        rows = distinct_rows[length]
        prefixes, suffixes = self._hash_affixes(rows, length)
        hashes: NDArray[Any] = prefixes[:-1] + suffixes[1:]
        if (shorter_rows := distinct_rows.get(length - 1)) is not None:
            hashes = np.hstack([hashes, np.add(*self._hash_affixes(shorter_rows, length - 1))])
            rows = np.append(rows, shorter_rows)
        position_count = max(_BATCH_SIZE // len(rows), 1)
        for start in range(0, length, position_count):
            yield _pair_equal_hashes(hashes[start : start + position_count], rows)

    def _find_shared_segments(
        self, distinct_rows: dict[int, Int64Array], length: int, radius: int
    ) -> Iterator[Pairs]:
        """Yield the pairs in which a string of `length` contains a segment of a shorter one."""
        rows = distinct_rows[length]
        symbols = self._gather_symbols(rows, length)
        remaining_count = len(rows) * (radius**2 + _MAX_CANDIDATE_FRACTION * len(self.parents))
        for difference in range(radius + 1):
            if (other_rows := distinct_rows.get(other_length := length - difference)) is None:
                continue
            other_symbols = self._gather_symbols(other_rows, other_length)
            bounds = [index * other_length // (radius + 1) for index in range(radius + 2)]
            for segment, (start, stop) in enumerate(pairwise(bounds)):
                hashes = self._hash_segment(other_rows, other_symbols[start:stop])
                order = np.argsort(hashes)
                # Some matching segment has at most `segment` edits before it, and the rest after.
                min_shift = max(-segment, difference - radius + segment, -start)
                max_shift = min(segment, difference + radius - segment, length - stop)
                for shift in range(min_shift, max_shift + 1):
                    probes = self._hash_segment(rows, symbols[start + shift : stop + shift])
                    probe_order = np.argsort(probes)
                    first, last = (
                        np.searchsorted(hashes[order], probes[probe_order], side)
                        for side in ("left", "right")
                    )
                    if (remaining_count := remaining_count - (last - first).sum()) < -_BATCH_SIZE:
                        raise _UnselectiveHashError
                    for probe_indices, indices in _expand_ranges(first, last - first):
                        yield rows[probe_order[probe_indices]], other_rows[order[indices]]

    def _link_pairs(self, pairs: Pairs, radius: int, *, must_match: bool) -> None:
        # A run of equal characters yields the same pair at each of its positions.
        is_unlinked = self.parents[pairs[0]] != self.parents[pairs[1]]
        point_count = len(self.parents)
        keys = np.unique(pairs[0][is_unlinked] * point_count + pairs[1][is_unlinked])
        left, right = np.divmod(keys, point_count)
        if not len(left):
            return
        queries = gather_points(self.points, left, np.array([0, len(left)]))
        is_match = compute_paired_distances(queries, self.points, right) <= radius
        if must_match and not is_match.all():  # the pair would have hidden the other links
            raise _UnselectiveHashError
        union_pairs(self.parents, left[is_match], right[is_match], np.empty(len(left), np.bool_))


def _mix_bits(words: UInt64Array) -> UInt64Array:
    """Scramble `words` in place."""
    for _ in range(2):
        words *= _MULTIPLIER
        np.bitwise_xor(words, words >> np.uint64(32), out=words)
    return words


def _hash_symbols(symbols: UInt32Array, first_position: int) -> UInt64Array:
    """Hash each symbol with its position, the index on axis 0 plus `first_position`."""
    positions = np.arange(1, len(symbols) + 1, dtype=np.uint64) + np.uint64(first_position)
    return _mix_bits(symbols.astype(np.uint64) + (positions << np.uint64(32))[:, None])


def _pair_equal_hashes(hashes: UInt64Array, rows: Int64Array) -> Pairs:
    """Chain the `rows` that have equal values within one row of the matrix `hashes`."""
    order = np.argsort(hashes, axis=1)
    sorted_hashes = np.take_along_axis(hashes, order, axis=1)
    is_repeated = sorted_hashes[:, 1:] == sorted_hashes[:, :-1]
    return rows[order[:, :-1][is_repeated]], rows[order[:, 1:][is_repeated]]


def _expand_ranges(starts: Int64Array, counts: Int64Array) -> Iterator[Pairs]:
    """Yield batches of each index `i` paired with the `counts[i]` integers from `starts[i]`."""
    offsets = compute_offsets(counts)
    for first in range(0, offsets[-1], _BATCH_SIZE):
        pair_indices = np.arange(first, min(first + _BATCH_SIZE, offsets[-1]))
        indices = np.searchsorted(offsets, pair_indices, side="right") - 1
        yield indices, starts[indices] + pair_indices - offsets[indices]
