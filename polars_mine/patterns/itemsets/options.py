"""The options and execution that the `itemsets` and `rules` verbs share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, Self, get_args

import polars as pl

from polars_mine.backends.dispatch import (
    Backend,
    build_deferred_plan,
    check_backend,
    partition_frame,
)
from polars_mine.core.columns import (
    ColumnNames,
    resolve_keys,
    select_column,
)
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.interop import FrameLike
from polars_mine.core.lazy import (
    Dtypes,
    build_keyed_schema,
    get_expression_schema,
    map_frame,
    map_groups,
)
from polars_mine.core.parallel import open_job
from polars_mine.core.validation import check_choice, check_integer, check_number
from polars_mine.core.verb import Verb
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.items import (
    ItemsLike,
    get_item_dtype,
    parse_item_argument,
    resolve_list_column,
)
from polars_mine.patterns.itemsets.database import check_weight_column
from polars_mine.patterns.itemsets.diagnostics import (
    check_taxonomy_applies,
    describe_large_group,
    get_present_items,
    warn_unknown_items,
)
from polars_mine.patterns.itemsets.partitioned import PartitionedTransactionSource
from polars_mine.patterns.itemsets.source import TransactionColumns, TransactionSource
from polars_mine.patterns.taxonomy import TaxonomyFrame, convert_taxonomy, resolve_taxonomy_dtype
from polars_mine.patterns.thresholds import (
    MAX_RESULTS,
    ResultLimitError,
    check_thresholds,
    compute_min_counts,
)

ItemsetKind = Literal["all", "closed", "maximal", "generators"]
MiningAlgorithm = Literal["auto", "eclat", "fpgrowth", "apriori"]

MINING_PARAMETER_DOCS = {
    "items": "The List column of baskets. Optional if the frame has only one List column.",
    "min_support": "The minimum fraction of baskets that contain an itemset.",
    "min_count": "The minimum number of baskets that contain an itemset. If `min_support` is also "
    "set, the stricter threshold applies.",
    "top_k": "Keep the k most frequent itemsets of each group; no threshold is required. Ties are "
    "broken by shorter length, and then by lower items.",
    "kind": 'One of "all", "closed" (no superset has the same count), "maximal" (no superset is '
    'frequent) or "generators" (no subset has the same count). The kind is evaluated over all '
    "items that are not excluded; the other limits then filter the itemsets of that kind.",
    "min_len": "The minimum number of items in an itemset.",
    "max_len": "The maximum number of items in an itemset.",
    "containing": "Items that every itemset must contain.",
    "exclude": "Items to ignore. Their baskets still count toward `n_baskets`.",
    "min_all_confidence": "The minimum ratio of an itemset's count to its highest item count.",
    "min_cross_support": "The minimum ratio of an itemset's lowest item count to its highest.",
    "taxonomy": "A frame of levels, from the items in the first column to the top categories in "
    'the last, or an edge list with the columns "child" and "parent". Categories are mined with '
    "the items, but never in one itemset with their own descendants. A category that has the name "
    'of a value at a lower level is renamed "column=value".',
    "weight": "An integer column with the number of occurrences of each basket.",
    "algorithm": 'One of "eclat" (bitsets), "fpgrowth" (prefix trees) or "auto", which return the '
    'same frame, or "apriori" (level-wise), which may order equal counts differently.',
    "max_results": "The maximum number of result rows. A larger result raises `LimitError`.",
}


@dataclass(frozen=True)
class MiningOptions(Verb):
    """The options of a verb that mines baskets, and its execution on every backend."""

    items: str | None = None
    _: KW_ONLY
    min_support: float | None = None
    min_count: int | None = None
    top_k: int | None = None
    kind: ItemsetKind = "all"
    min_len: int = 1
    max_len: int | None = None
    containing: ItemsLike | None = None
    exclude: ItemsLike | None = None
    min_all_confidence: float | None = None
    min_cross_support: float | None = None
    taxonomy: FrameLike | None = None
    weight: str | None = None
    algorithm: MiningAlgorithm = "auto"
    by: ColumnNames | None = None
    backend: Backend = "memory"
    max_results: int = MAX_RESULTS

    def __post_init__(self) -> None:
        object.__setattr__(self, "taxonomy", self._taxonomy)  # a stream can be read only once
        super().__post_init__()

    @staticmethod
    def freeze_option(value: Any) -> Any:
        """Also accept sets and iterators, since the order of items does not matter."""
        return Verb.freeze_option(tuple(value) if isinstance(value, set | Iterator) else value)

    @abstractmethod
    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes: ...

    @abstractmethod
    def mine_patterns(self, transactions: TransactionSource) -> tuple[pl.DataFrame, UInt32Array]:
        """Return the result sorted by group, and the group ID of each row."""

    def mine_rows(self, rows: pl.DataFrame, groups: Groups) -> tuple[pl.DataFrame, UInt32Array]:
        """Like `mine_patterns`, for in-memory `rows`."""
        return self.mine_with_diagnostics(
            TransactionSource.from_frame(self._transaction_columns, rows, groups)
        )

    def mine_with_diagnostics(
        self, transactions: TransactionSource
    ) -> tuple[pl.DataFrame, UInt32Array]:
        """Check the options against the baskets, mine, and add statistics to any `LimitError`."""
        if self._taxonomy is not None:
            check_taxonomy_applies(transactions, self._taxonomy.lazy().collect())
        if arguments := self._get_item_arguments():
            warn_unknown_items(arguments, get_present_items(transactions.database), "basket")
        try:
            return self.mine_patterns(transactions)
        except LimitError as error:
            message = str(error)
            group = error.group if isinstance(error, ResultLimitError) else None
        min_counts = compute_min_counts(
            self.min_support, self.min_count, transactions.database.basket_counts
        )
        description = describe_large_group(
            transactions, group, min_counts, self._transaction_columns.items
        )
        raise LimitError(f"{message}\n{description}".strip())

    def _get_item_arguments(self) -> dict[str, ItemsLike]:
        """Return the options that name items and are set."""
        names = ("containing", "exclude", "antecedent", "consequent")
        return {name: items for name in names if (items := getattr(self, name, None)) is not None}

    @property
    def _taxonomy(self) -> TaxonomyFrame:
        return convert_taxonomy(self.taxonomy)

    @property
    def _transaction_columns(self) -> TransactionColumns:
        assert self.items is not None
        return TransactionColumns(self.items, self.weight, self._taxonomy)

    @property
    def input_columns(self) -> list[str]:
        return [name for name in (self.items, self.weight) if name is not None]

    def resolve_item_dtype(self, schema: pl.Schema) -> pl.DataType:
        assert self.items is not None
        dtype = get_item_dtype(schema[self.items], self.items, self.verb)
        return resolve_taxonomy_dtype(dtype, self._taxonomy)

    def bind_schema(self, schema: pl.Schema) -> Self:
        """Return these options with `items` resolved, and checked against a frame of baskets."""
        keys = resolve_keys(schema, self.by)
        non_key_schema = pl.Schema({name: schema[name] for name in schema if name not in keys})
        bound_options = replace(
            self, items=resolve_list_column(non_key_schema, self.items, self.verb)
        )
        self._check_limits()
        dtype = bound_options.resolve_item_dtype(schema)
        required_items = parse_item_argument("containing", self.containing, dtype)
        excluded_items = parse_item_argument("exclude", self.exclude, dtype)
        if (
            required_items is not None
            and excluded_items is not None
            and (conflicting_items := {*required_items} & {*excluded_items})
        ):
            raise ValueError(f"{conflicting_items} cannot be in both `containing` and `exclude`.")
        check_weight_column(schema, self.weight)
        return bound_options

    def _check_limits(self) -> None:
        check_choice("kind", self.kind, get_args(ItemsetKind))
        check_choice("algorithm", self.algorithm, get_args(MiningAlgorithm))
        check_integer("min_len", self.min_len)
        check_integer("max_len", self.max_len, minimum=self.min_len, optional=True)
        check_number(
            "min_all_confidence", self.min_all_confidence, minimum=0, maximum=1, optional=True
        )
        check_number(
            "min_cross_support", self.min_cross_support, minimum=0, maximum=1, optional=True
        )
        check_thresholds(self.min_support, self.min_count, self.top_k, self.max_results)
        if self.kind == "maximal" and self.min_support is None and self.min_count is None:
            raise ValueError(
                'kind="maximal" is defined by a support threshold, which `top_k` does not give. '
                "Pass `min_support` or `min_count` too."
            )

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        input_columns, schema = self._resolve_columns(frame.collect_schema())
        if self.backend == "memory":
            return map_frame(
                frame, self.verb, input_columns, self._mine_frame, schema, by=self.key_columns
            )
        source, callback = self._select_source(frame, input_columns), partial(_mine_source, self)
        return build_deferred_plan(source, self.verb, callback, schema, self.key_columns)

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        # Bypass the lazy plan: Polars runs eager calls inside a plan's callback on one thread.
        input_columns, _ = self._resolve_columns(frame.schema)
        with open_job(self.verb):
            if self.backend == "memory":
                return self._mine_frame(pl.DataFrame([frame[name] for name in input_columns]))
            return _mine_source(self, self._select_source(frame.lazy(), input_columns))

    def _resolve_columns(self, schema: pl.Schema) -> tuple[list[str], pl.Schema]:
        """Return the columns to read, and the schema of the result."""
        keys = self.key_columns
        input_columns = list(dict.fromkeys([*keys, *self.input_columns]))
        return input_columns, build_keyed_schema(schema, keys, self.get_output_dtypes(schema))

    def _select_source(self, frame: pl.LazyFrame, input_columns: list[str]) -> pl.LazyFrame:
        source = frame.select(map(select_column, input_columns))
        check_backend(self.backend, source)
        return source

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if self.backend != "memory":
            raise ValueError(
                f"An expression works in memory, so it takes no `backend`; got {self.backend!r}. "
                f"Call .mine.{self.verb}() on the frame, with `by` for groups."
            )
        schema = get_expression_schema(dtype)
        bound_options = replace(self, items=None).bind_schema(schema)
        name = expr.meta.output_name(raise_if_undetermined=False) or "items"
        callback = partial(_mine_expression_groups, bound_options, name)
        return map_groups(expr, self.verb, callback, bound_options.get_output_dtypes(schema))

    def _mine_frame(self, rows: pl.DataFrame) -> pl.DataFrame:
        groups = Groups.from_frame(rows, self.key_columns)
        result, group_ids = self.mine_rows(rows, groups)
        return prepend_group_keys(groups.keys, group_ids, result)


def _mine_source(options: MiningOptions, source: pl.LazyFrame) -> pl.DataFrame:
    rows = partition_frame(source, options.backend, is_single_pass=True)
    if isinstance(rows, pl.DataFrame):
        return options._mine_frame(rows)
    transactions = PartitionedTransactionSource(
        options._transaction_columns, options.key_columns, rows
    )
    del rows  # releases the partitions on the workers
    result, group_ids = options.mine_with_diagnostics(transactions)
    return prepend_group_keys(transactions.database.groups.keys, group_ids, result)


def _mine_expression_groups(
    options: MiningOptions, column_name: str, rows: pl.DataFrame, groups: Groups
) -> tuple[pl.DataFrame, Int64Array]:
    if options.items == "":  # restore the name, which error messages show
        options, rows = replace(options, items=column_name), rows.rename({"": column_name})
    result, group_ids = options.mine_rows(rows, groups)
    return result, group_ids.searchsorted(range(len(groups) + 1))
