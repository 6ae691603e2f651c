"""One-hot and binary encoding of nominal columns."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, get_args

import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.columns import (
    check_dtypes,
    check_name_conflicts,
    make_unique_name,
    select_column,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.expressions import mask_nan, partition_by_column, with_group_ids
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.sparse import is_bag
from polars_mine.core.step import FitResult, FittedState, Step
from polars_mine.core.validation import check_boolean, check_choice, check_integer, check_string
from polars_mine.exceptions import LimitError
from polars_mine.preprocessing.categories import format_categories, is_category_dtype
from polars_mine.preprocessing.multi_hot import (
    build_indicators,
    explode_items,
    get_item_dtype,
    select_items,
)
from polars_mine.preprocessing.partitioned import count_values

EncodingMethod = Literal["onehot", "binary"]
UnseenPolicy = Literal["rare", "null", "error"]

_CODES_SCHEMA = pl.Schema(
    {"group": pl.UInt32, "column": pl.String, "value": pl.String, "code": pl.Int32}
)
_UNSEEN_CODE = -1  # sets no one-hot column


@include_parameter_docs()
@dataclass(frozen=True, repr=False)
class Binarize(Step):
    """Replace each nominal column by Boolean columns at the same position.

    The output columns depend on the data unless the column is an Enum or Boolean and `min_count`
    is 1. In all other cases, a LazyFrame requires `fit` and then `apply`.

    Parameters
    ----------
    columns
        A column name, a list of names or a selector, of text, integer, Boolean or Date columns.
        A List of these, or a bag of words, gives one column per item, true where the list has it.
    by
        Count and encode the values in each group. The groups share one set of output columns.
    method
        - "onehot": one column per value, such as "color_red".
        - "binary": values are numbered from 0, with one column per bit, the most significant
          first: "color_bit1", "color_bit0".
    min_count
        Values in fewer rows form one rare category: "color_other", or the last binary code.
    unseen
        A model's output for a value that was not in the row's group during the fit.

        - "rare": the rare category if there is one. Otherwise False in every one-hot column, or
          null in every bit.
        - "null": null in every output column.
        - "error": a ValueError that names the value.
    null_as_category
        Encode null as the last category, such as "color_null", whether or not the fit saw one.
    separator
        The text between the column name and the value.
    keep
        Keep the original column, before the output columns.
    max_columns
        Raise `LimitError` if one column would produce more output columns than this.

    Returns
    -------
    DataFrame or LazyFrame
        The input with Boolean columns in ascending order of value, or for an Enum, one per category
        in its order. By default, a null gives null in every output column.

    Examples
    --------
    >>> pl.DataFrame({"pet": ["dog", "cat", None, "dog"]}).mine.binarize("pet")
    shape: (4, 2)
    ┌─────────┬─────────┐
    │ pet_cat ┆ pet_dog │
    │ ---     ┆ ---     │
    │ bool    ┆ bool    │
    ╞═════════╪═════════╡
    │ false   ┆ true    │
    │ true    ┆ false   │
    │ null    ┆ null    │
    │ false   ┆ true    │
    └─────────┴─────────┘
    """

    _: KW_ONLY
    method: EncodingMethod = "onehot"
    min_count: int = 1
    unseen: UnseenPolicy = "rare"
    null_as_category: bool = False
    separator: str = "_"
    keep: bool = False
    max_columns: int = 10_000

    verb = "binarize"

    def check_options(self) -> None:
        check_choice("method", self.method, get_args(EncodingMethod))
        check_integer("min_count", self.min_count)
        check_choice("unseen", self.unseen, get_args(UnseenPolicy))
        check_boolean("null_as_category", self.null_as_category)
        check_string("separator", self.separator)
        check_boolean("keep", self.keep)
        check_integer("max_columns", self.max_columns)

    def check_schema(self, schema: pl.Schema) -> None:
        requirement = "`binarize` requires text, integer, Boolean or Date columns, or Lists"
        error_hint = "Cast it, or bin numbers with .mine.discretize() first."
        check_dtypes(
            schema, self.column_names, _is_encodable, requirement=requirement, error_hint=error_hint
        )
        if self.method == "binary":
            requirement = 'method="binary" requires one value per row'
            check_dtypes(schema, self.column_names, is_category_dtype, requirement=requirement)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return {"codes": tuple(_CODES_SCHEMA)}

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        for name in self.column_names:
            if self._get_declared_categories(schema[name]) is None:
                raise ValueError(
                    f'The output columns of `binarize` depend on the values of "{name}", which a '
                    "LazyFrame has not read. Use frame.mine.apply(frame.mine.fit(pm.Binarize(...)))"
                    ", or collect first, or cast the column to an Enum and omit `min_count`."
                )
        # Declared categories are equal in all groups, so the fit needs no rows.
        empty_frame = pl.DataFrame(schema={name: schema[name] for name in self.column_names})
        return self.transform(
            frame, self._fit_codes(empty_frame, Groups.from_frame(empty_frame, ()))
        )

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        schema = frame.schema
        if all(
            self._get_declared_categories(schema[name]) is not None for name in self.column_names
        ):
            plan = self.fit_transform_lazy(frame.lazy())
        else:
            plan = self.fit(frame).result
        byte_count = frame.height * len(plan.collect_schema()) / 4  # a value bit and a validity bit
        check_memory(byte_count, "`binarize`", 'Raise min_count, or use method="binary".')
        return plan.collect()

    def fit(self, frame: pl.DataFrame) -> FitResult:
        rows = frame.select(map(select_column, self.fit_columns))
        fitted_state = self._fit_codes(rows, Groups.from_frame(rows, self.key_columns))
        return FitResult(fitted_state, self.transform(frame.lazy(), fitted_state))

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        grouped = GroupedPartitions.from_partitions(rows, self.key_columns)
        names = [name for name in self.column_names if schema[name] != pl.List]
        counts = dict(zip(names, count_values(grouped, names))) if names else {}
        for name in set(self.column_names) - set(names):
            items = rows.map_batches(partial(explode_items, name, self.key_columns))
            (counts[name],) = count_values(
                GroupedPartitions.from_partitions(items, self.key_columns), [name]
            )
        return self._build_state(schema, grouped.keys, counts.__getitem__)

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        schema = frame.collect_schema()
        # Accept fitted integers as floats or Decimals, as another file's schema may infer them.
        self.check_schema(
            pl.Schema(
                {name: _get_coded_dtype(schema, fitted_state, name) for name in self.column_names}
            )
        )
        codes_by_column = partition_by_column(fitted_state.tables["codes"])
        codes = {
            name: codes_by_column.get(name, _CODES_SCHEMA.to_frame()) for name in self.column_names
        }
        name_prefix = make_unique_name(schema, "code")
        code_columns = {
            name: f"{name_prefix}{index}" for index, name in enumerate(self.column_names)
        }
        indicator_columns = {
            name: self._build_indicator_columns(
                name, schema[name], codes[name], pl.col(code_columns[name])
            )
            for name in codes
        }
        retained_columns = {
            name: select_column(name)
            for name in schema
            if self.keep or name not in indicator_columns
        }
        new_names = (new_name for columns in indicator_columns.values() for new_name in columns)
        check_name_conflicts(retained_columns, new_names, "Change separator=")

        def build_columns(group: pl.Expr | None) -> Iterator[pl.Expr]:
            for name in self.column_names:
                if indicator_columns[name] or schema[name] != pl.List:
                    code = self._encode_column(name, schema[name], codes[name], group)
                    yield code.alias(code_columns[name])

        def iter_output_columns() -> Iterator[pl.Expr]:
            for name in schema:
                yield from [retained_columns[name]] if name in retained_columns else []
                yield from (
                    indicator.alias(new_name)
                    for new_name, indicator in indicator_columns.get(name, {}).items()
                )

        return with_group_ids(frame, fitted_state, build_columns).select(iter_output_columns())

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(
            fitted_state.tables["codes"].sort("group", maintain_order=True)
        )

    def _get_declared_categories(self, dtype: pl.DataType) -> pl.Series | None:
        """Return the categories if `dtype` alone determines them, and otherwise None."""
        if self.min_count > 1:
            return None
        if isinstance(dtype := get_item_dtype(dtype), pl.Enum):
            return dtype.categories.cast(dtype)
        return pl.Series([False, True]) if dtype == pl.Boolean else None

    def _fit_codes(self, rows: pl.DataFrame, groups: Groups) -> FittedState:
        def count_column(name: str) -> pl.DataFrame:
            values = groups.sort_by_group(rows[[name]]).to_series()
            pairs = pl.DataFrame({"group": groups.ids, "value": values})
            pairs = explode_items("value", ["group"], pairs) if values.dtype == pl.List else pairs
            return pairs.drop_nulls().group_by("group", "value").len("count")

        return self._build_state(rows.schema, groups.keys, count_column)

    def _build_state(
        self, schema: pl.Schema, keys: pl.DataFrame, count_column: Callable[[str], pl.DataFrame]
    ) -> FittedState:
        """Assign a code to each group's values, and null to the rare ones.

        `count_column` returns "group", "value" and "count" for one column.
        """
        all_groups = pl.select(group=pl.int_range(keys.height, dtype=pl.UInt32))
        rank = pl.when(pl.col("count") >= self.min_count).then("value").rank("dense")
        # Groups share the one-hot columns, so those codes are global.
        code = (rank if self.method == "onehot" else rank.over("group")) - 1
        tables = []
        for name in self.column_names:
            if (categories := self._get_declared_categories(schema[name])) is None:
                counts = count_column(name)
            else:
                operation = f'Encoding the categories of "{name}" in each group'
                error_hint = "Omit `by`, or cast the column to String."
                check_memory(100.0 * keys.height * len(categories), operation, error_hint)
                pairs = all_groups.join(categories.to_frame("value"), how="cross")
                counts = pairs.with_columns(count=1)
            table = counts.sort("group", "value").with_columns(column=pl.lit(name), code=code)
            if is_indexed_bins(get_item_dtype(schema[name])):
                table = _merge_indexed_labels(table, across_groups=self.method == "onehot")
            tables.append(table.select(_CODES_SCHEMA.names()).cast(_CODES_SCHEMA))
        return FittedState(schema, keys, {"codes": pl.concat(tables)})

    def _compute_rare_codes(self, codes: pl.DataFrame) -> pl.Series:
        """Return the rare category's code for each row of `codes`: one above the largest code."""
        next_code = (pl.col("code").max() + 1).fill_null(0)
        rare_code = next_code if self.method == "onehot" else next_code.over("group")
        return codes.with_columns(pool=rare_code)["pool"]

    def _list_categories(self, codes: pl.DataFrame) -> list[str]:
        """Return the label of each code: the frequent values, then the rare and null categories."""
        labels: list[str] = codes.drop_nulls("code").unique("code").sort("code")["value"].to_list()
        for label in ["other"] * (self.min_count > 1) + ["null"] * self.null_as_category:
            while label in labels:
                label += "_"
            labels.append(label)
        return labels

    def _build_indicator_columns(
        self, name: str, dtype: pl.DataType, codes: pl.DataFrame, code: pl.Expr
    ) -> dict[str, pl.Expr]:
        """Return the name of each output column, and its expression in terms of `code`."""
        name_prefix, labels = name + self.separator, self._list_categories(codes)
        if self.method == "binary":
            bit_count = max(len(labels) - 1, 1).bit_length()
            self._check_column_count(name, bit_count)
            return {
                f"{name_prefix}bit{bit}": (code & 2**bit) != 0 for bit in reversed(range(bit_count))
            }
        self._check_column_count(name, len(labels))
        return {
            name_prefix + label: code.struct[index] if dtype == pl.List else code == index
            for index, label in enumerate(labels)
        }

    def _check_column_count(self, name: str, column_count: int) -> None:
        if column_count > self.max_columns:
            alternative = (
                ', or use method="binary" if it is not a List' if self.method == "onehot" else ""
            )
            raise LimitError(
                f'"{name}" would become {column_count:,} columns, and `max_columns` is '
                f"{self.max_columns:,}. Raise min_count or max_columns{alternative}."
            )

    def _encode_column(
        self, name: str, dtype: pl.DataType, codes: pl.DataFrame, group: pl.Expr | None
    ) -> pl.Expr:
        """Return each row's code, or for a List, a Struct of its indicators."""
        category_count = len(self._list_categories(codes))
        null_code = category_count - 1 if self.null_as_category else None
        if isinstance(dtype, pl.List):
            encode_items = partial(self._encode_items, name, codes)
            pairs = pl.struct(
                items=select_items(name, dtype), group=pl.lit(0) if group is None else group
            )
            result_dtype = pl.Struct(dict.fromkeys(map(str, range(category_count)), pl.Boolean))
            callback = partial(build_indicators, encode_items, category_count, null_code)
            return pairs.map_batches(callback, result_dtype, is_elementwise=True)
        source = mask_nan(select_column(name), dtype)
        code = self._encode_values(name, source, dtype, codes, group)
        if null_code is None:
            return code
        is_null = source.is_null() if group is None else source.is_null() & group.is_not_null()
        return pl.when(is_null).then(null_code).otherwise(code)

    def _encode_items(self, name: str, codes: pl.DataFrame, items: pl.DataFrame) -> pl.Series:
        code = self._encode_values(
            name, pl.col("item"), items.schema["item"], codes, pl.col("group")
        )
        return items.select(code).to_series()

    def _encode_values(
        self,
        name: str,
        source: pl.Expr,
        dtype: pl.DataType,
        codes: pl.DataFrame,
        group: pl.Expr | None,
    ) -> pl.Expr:
        """Return the code of each value of `source`, or null if it has none."""
        category_dtype = pl.Enum(codes["value"].unique(maintain_order=True))
        labels = (
            source
            if dtype == category_dtype
            else format_categories(source, dtype).cast(category_dtype, strict=False)
        )
        group_id = pl.lit(0, pl.Int64) if group is None else group.cast(pl.Int64)
        category_count, rare_code = len(category_dtype.categories), self._compute_rare_codes(codes)
        pair_keys = (
            codes["group"].cast(pl.Int64) * category_count
            + codes["value"].cast(category_dtype).to_physical()
        )
        pair_key = (group_id * category_count + labels.to_physical()).fill_null(-1)
        code = pair_key.replace_strict(pair_keys, codes["code"].fill_null(rare_code), default=None)
        is_encodable = source.is_not_null() & group_id.is_not_null()
        if self.unseen == "error":
            unknown_value = pl.when(is_encodable & code.is_null()).then(source)
            check = partial(_raise_on_unknown_category, name)
            return pl.when(unknown_value.map_batches(check, pl.Boolean, is_elementwise=True)).then(
                code
            )
        if self.unseen == "null" or (self.method == "binary" and self.min_count == 1):
            return code
        if self.min_count == 1:
            return pl.when(is_encodable).then(code.fill_null(_UNSEEN_CODE))
        rare_codes = codes.select("group", rare_code).unique("group")
        default_rare_code = 0 if self.method == "binary" or rare_code.is_empty() else rare_code[0]
        group_rare_code = group_id.replace_strict(
            rare_codes["group"], rare_codes["pool"], default=default_rare_code
        )
        return pl.when(is_encodable).then(code.fill_null(group_rare_code))


def _is_encodable(dtype: pl.DataType) -> bool:
    is_item_list = isinstance(dtype, pl.List) and is_category_dtype(get_inner_dtype(dtype))
    return is_category_dtype(dtype) or is_item_list or is_bag(dtype)


def _get_coded_dtype(schema: pl.Schema, fitted_state: FittedState, name: str) -> pl.DataType:
    fitted_dtype = fitted_state.schema[name]
    return fitted_dtype if fitted_dtype.is_integer() and schema[name].is_numeric() else schema[name]


def _merge_indexed_labels(code_table: pl.DataFrame, *, across_groups: bool) -> pl.DataFrame:
    """Strip the bin index, so that the columns are named as for the Enum of an eager call."""
    stripped_table = code_table.with_columns(value=strip_bin_index(pl.col("value")))
    if not across_groups:
        return stripped_table
    # The same interval can have different indices in different groups.
    first_code = pl.when(pl.col("code").is_not_null()).then(pl.col("code").min().over("value"))
    return stripped_table.with_columns(code=first_code.rank("dense") - 1)


def _raise_on_unknown_category(name: str, unknown_values: pl.Series) -> pl.Series:
    if unknown_values.count():
        raise ValueError(
            f'"{name}" holds {unknown_values.drop_nulls()[0]!r}, which the fit did not see. '
            'Fit again, or fit with unseen="rare" or unseen="null".'
        )
    return unknown_values.is_null()
