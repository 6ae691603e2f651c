"""The `TfIdf` step: term frequency times inverse document frequency (Salton and Buckley, 1988)."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.columns import check_dtypes, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.encoding import encode_labels, lookup_vocabulary_codes
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.lazy import Dtypes
from polars_mine.core.sparse import CSRMatrix, SparseRows, encode_bags, get_term_dtype, is_bag
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, KernelStep
from polars_mine.core.validation import check_boolean, check_choice, check_integer
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array


@include_parameter_docs()
@dataclass(frozen=True, repr=False)
class TfIdf(KernelStep):
    """Reweight bags of words or baskets, so that rare terms count more than common ones.

    A term's weight is its count times `ln((1 + n) / (1 + d)) + 1`, where `d` of the `n` non-null
    rows hold it. An item of a plain list has count 1. In `apply`, an unseen term has `d = 0`.

    Parameters
    ----------
    columns
        Results of `bag_of_words`, or Lists of items.
    by
    norm
        Scale each row to unit "l2" or "l1" length, or None to leave it unscaled.
    sublinear
        Replace each count by `1 + ln(count)`.
    min_count
        Drop the terms that occur in fewer fitted rows than this.

    Returns
    -------
    The frame with each column replaced by a List of (term, `weight`) Structs, sorted by term. The
    term field keeps its name in a bag, and is `item` otherwise. Null rows stay null.

    Examples
    --------
    >>> baskets = pl.DataFrame({"items": [["tea", "jam"], ["tea"]]})
    >>> baskets.mine.tf_idf("items", norm=None)["items"][0].struct.unnest()
    shape: (2, 2)
    ┌──────┬──────────┐
    │ item ┆ weight   │
    │ ---  ┆ ---      │
    │ str  ┆ f64      │
    ╞══════╪══════════╡
    │ jam  ┆ 1.405465 │
    │ tea  ┆ 1.0      │
    └──────┴──────────┘
    """

    _: KW_ONLY
    norm: Literal["l1", "l2"] | None = "l2"
    sublinear: bool = False
    min_count: int | None = None

    verb = "tf_idf"

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def replaced_columns(self) -> tuple[str, ...]:
        return self.column_names

    def check_options(self) -> None:
        if self.norm is not None:
            check_choice("norm", self.norm, ("l1", "l2"))
        check_boolean("sublinear", self.sublinear)
        check_integer("min_count", self.min_count, optional=True)

    def check_schema(self, schema: pl.Schema) -> None:
        check_dtypes(
            schema,
            self.column_names,
            is_bag,
            requirement="`tf_idf` requires bags of words or Lists of items",
            error_hint="Convert text with .mine.bag_of_words() first.",
        )
        has_counts = any(_has_counts(schema[name]) for name in self.column_names)
        self.check_option_applies("sublinear", applies=has_counts, requires="bags with counts")

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        return {name: pl.List(_get_entry_dtype(schema[name])) for name in self.column_names}

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return {f"terms/{name}": ("group", "term", "count") for name in self.column_names} | {
            "documents": ("group", "column", "count")
        }

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        outputs, tables, document_tables = [], {}, []
        for bags in map(rows.get_column, self.column_names):
            encoded = encode_bags(bags)
            distinct_keys, entry_indices = encode_labels(
                pl.Series(_compute_entry_keys(encoded.matrix, groups))
            )
            keys, counts = distinct_keys.to_numpy(), np.bincount(entry_indices)
            document_counts = np.diff(
                compute_offsets(bags.is_not_null().to_numpy())[groups.offsets]
            )
            outputs.append(
                self._weight_bags(bags, encoded, counts[entry_indices], document_counts[groups.ids])
            )
            tables[f"terms/{bags.name}"] = pl.DataFrame(
                {
                    "group": (keys >> 32).astype(np.uint32),
                    "term": encoded.terms.gather(keys.astype(np.uint32)),
                    "count": counts,
                }
            )
            document_tables.append(
                pl.DataFrame({"count": document_counts})
                .with_columns(column=pl.lit(bags.name))
                .with_columns(group=pl.int_range(pl.len(), dtype=pl.UInt32))
            )
        tables["documents"] = pl.concat(document_tables)
        return GroupFitResult(pl.DataFrame(dict(zip(self.column_names, outputs))), lambda: tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        lookups = {}
        for name in self.column_names:
            table = fitted_state.tables[f"terms/{name}"]
            terms = table["term"].unique().sort()
            codes = terms.search_sorted(table["term"]).cast(pl.Int64).to_numpy()
            keys = table["group"].cast(pl.Int64).to_numpy() << 32 | codes
            document_counts = fitted_state.tables["documents"].filter(column=name)["count"]
            # A last key that matches nothing keeps `searchsorted` within bounds.
            lookups[name] = (
                terms,
                np.append(keys, np.iinfo(np.int64).max),
                np.append(table["count"].to_numpy(), 0),
                document_counts.to_numpy(),
            )

        def weight_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            outputs = {}
            for name, (terms, keys, counts, document_counts) in lookups.items():
                encoded = encode_bags(rows[name])
                known_codes = lookup_vocabulary_codes(terms, encoded.terms).to_numpy()
                entry_keys = _compute_entry_keys(encoded.matrix, groups, known_codes)
                indices = np.searchsorted(keys, entry_keys)
                entry_counts = counts[indices] * (keys[indices] == entry_keys)
                outputs[name] = self._weight_bags(
                    rows[name], encoded, entry_counts, document_counts[groups.ids]
                )
            return pl.DataFrame(outputs)

        return weight_batch

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        # The terms keep the dtype of `frame`, which may hold integers that the fitted one cannot.
        schema = select_schema(frame.collect_schema(), self.transform_columns)
        return super().transform(frame, replace(fitted_state, schema=schema))

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return a row for each column and term, with its row `count` and its `idf`."""
        tables = [
            fitted_state.tables[f"terms/{name}"].with_columns(column=pl.lit(name))
            for name in self.column_names
        ]
        table = pl.concat(tables, how="vertical_relaxed").join(
            fitted_state.tables["documents"], on=("group", "column"), maintain_order="left"
        )
        idf = _compute_idf(table["count"].to_numpy(), table["count_right"].to_numpy())
        table = table.select("group", "column", "term", "count", idf=idf)
        return fitted_state.attach_group_keys(table.sort("group", maintain_order=True))

    def _weight_bags(
        self,
        bags: pl.Series,
        encoded: SparseRows,
        entry_counts: Int64Array,
        document_counts: Int64Array,
    ) -> pl.Series:
        """Weight `bags`. `entry_counts` has a value per entry, and `document_counts` per row."""
        matrix, keep_mask = encoded.matrix, entry_counts >= (self.min_count or 0)
        row_ids, weights = compute_group_ids(matrix.indptr), matrix.data
        if self.sublinear:
            if (weights < 1).any():
                raise ValueError(
                    f'`sublinear` requires counts of at least 1, but "{bags.name}" holds '
                    f"{weights.min():g}. Pass sublinear=False."
                )
            weights = 1 + np.log(weights)
        weights = (weights * _compute_idf(entry_counts, document_counts[row_ids]))[keep_mask]
        offsets = compute_offsets(keep_mask)[matrix.indptr]
        if self.norm is not None and len(weights):
            weights = _normalize_rows(weights, offsets, 2 if self.norm == "l2" else 1)
        terms = pl.DataFrame([encoded.terms.gather(matrix.indices[keep_mask]).alias("term")])
        entries = terms.with_columns(weight=weights).to_struct()
        entries = entries.struct.rename_fields(list(_get_entry_dtype(bags.dtype).to_schema()))
        lists = gather_list_series(offsets, entries, np.arange(len(entries), dtype=np.uint32))
        if not bags.has_nulls():
            return lists.alias(bags.name)
        result = pl.select(pl.when(bags.alias("").is_not_null()).then(lists))
        return result.to_series().alias(bags.name)


def _has_counts(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List) and isinstance(get_inner_dtype(dtype), pl.Struct)


def _get_entry_dtype(dtype: pl.DataType) -> pl.Struct:
    assert isinstance(dtype, pl.List)
    inner_dtype = get_inner_dtype(dtype)
    name = inner_dtype.fields[0].name if isinstance(inner_dtype, pl.Struct) else "item"
    return pl.Struct(
        {"item" if name == "weight" else name: get_term_dtype(dtype), "weight": pl.Float64}
    )


def _compute_entry_keys(
    matrix: CSRMatrix, groups: Groups, term_codes: UInt32Array | None = None
) -> Int64Array:
    """Pack each entry's group and term, translated by any `term_codes`, into one integer."""
    entry_groups = np.repeat(groups.ids.astype(np.int64), np.diff(matrix.indptr))
    codes = matrix.indices if term_codes is None else term_codes[matrix.indices]
    keys: Int64Array = entry_groups << 32 | codes
    return keys


def _compute_idf(term_counts: Int64Array, document_counts: Int64Array) -> Float64Array:
    idf: Float64Array = np.log((1 + document_counts) / (1 + term_counts)) + 1
    return idf


def _normalize_rows(weights: Float64Array, offsets: Int64Array, power: int) -> Float64Array:
    """Divide each row's `weights` by their `power`-norm, without overflow or underflow."""
    lengths = np.diff(offsets)
    starts, lengths = offsets[:-1][lengths > 0], lengths[lengths > 0]
    maxima = np.maximum.reduceat(np.abs(weights), starts)
    weights = weights / np.repeat(np.where(maxima > 0, maxima, 1), lengths)
    norms = np.add.reduceat(np.abs(weights) ** power, starts) ** (1 / power)
    normalized: Float64Array = weights / np.repeat(np.maximum(norms, 1), lengths)
    return normalized
