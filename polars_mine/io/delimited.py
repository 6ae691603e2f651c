"""Reads one basket per line, and validates every line against the inferred options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl
from polars._typing import PolarsDataType

from polars_mine.io import inference
from polars_mine.io.inference import FIELDS
from polars_mine.io.item_types import ItemType
from polars_mine.io.signatures import reject_foreign_lines, reject_foreign_sample
from polars_mine.io.source import LINE, TextSource, reject_lines
from polars_mine.io.tokenizer import FIELD, split_fields

_TEXT = ItemType(pl.String)


@dataclass(frozen=True)
class DelimitedParser:
    separator: str | None  # None if no sampled line has one
    quoted_baskets: bool
    skip_columns: int
    null_values: Sequence[str] | None
    item_type: ItemType = _TEXT
    # Inferences, which `_check_inferences` tests on every line:
    foreign_separators: str = ""
    header: str | None = None
    has_size_column: bool = False
    padding: Sequence[str] = ()

    def __call__(self, lines: pl.DataFrame) -> pl.DataFrame:
        reject_foreign_lines(lines)
        table = self.extract_items(self.split_lines(lines))
        self._check_inferences(table)
        return self.item_type.cast_items(table["items"], table["line_number"]).to_frame("items")

    def split_lines(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add `fields`, and drop the lines in which all are empty."""
        separator = self.separator or ","
        fields = split_fields(lines, separator)
        if self.quoted_baskets:
            fields = split_fields(lines.with_columns(line=fields.list.join(separator)), separator)
        has_content = LINE.str.contains(rf'[^\s"{pl.escape_regex(separator)}]')
        return lines.with_columns(fields=fields).filter(has_content)

    def extract_items(self, table: pl.DataFrame) -> pl.DataFrame:
        """Add `items`, and drop the lines that hold nothing but null values."""
        is_item, nulls = FIELD != "", self.null_values or self.padding
        if nulls:
            is_item &= ~FIELD.is_in(nulls)
            table = table.filter(FIELDS.list.eval(is_item).list.any())
        fields = FIELDS.list.slice(self.skip_columns) if self.skip_columns else FIELDS
        return table.with_columns(items=fields.list.filter(is_item))

    def _check_inferences(self, table: pl.DataFrame) -> None:
        if self.foreign_separators:
            self._check_separator(table)
        if self.header is not None:
            reject_lines(
                table,
                LINE.eq(self.header),
                "repeats the header. Remove it, or if it is a basket, skip the header with "
                "`skip_lines` and pass has_header=False.",
            )
        if self.has_size_column:
            size = FIELDS.list.first().cast(pl.Int64, strict=False)
            reject_lines(
                table,
                size.ne_missing(pl.col("items").list.len()),
                "does not start with its number of items, as the first lines do. Pass "
                "skip_columns=1 to skip the first field anyway, or skip_columns=0 to keep it.",
            )
        if self.null_values is None:
            inference.reject_null_words(table, self.padding)

    def _check_separator(self, table: pl.DataFrame) -> None:
        pattern = f"[{self.foreign_separators}]"
        candidate_lines = table.filter(LINE.str.contains(pattern))
        if self.separator not in (None, " "):
            candidate_lines = candidate_lines.filter(FIELDS.list.len() == 1)
        reject_lines(
            candidate_lines,
            inference.mask_quoted_fields(candidate_lines["line"]).str.contains(pattern),
            "seems to use a separator that the first lines do not. Correct it, or pass "
            "`separator` if it is part of an item.",
        )


def scan_delimited(
    source: TextSource,
    *,
    separator: str | None,
    has_header: bool | None,
    skip_columns: int | None,
    null_values: Sequence[str] | None,
    quoted_baskets: bool | None,
    dtype: PolarsDataType | None,
) -> pl.LazyFrame:
    """Infer each option that is None from the sample, and return the plan."""
    sample = source.read_sample()
    for line in sample["line"].head(1):
        if declaration := re.fullmatch(r'"?sep=(.)"?\W*', line, re.IGNORECASE):  # as Excel reads it
            separator, source, sample = (
                separator or declaration[1],
                source.skip_first_line(),
                sample[1:],
            )
    header = None
    if has_header and sample.height:
        header, source, sample = sample["line"][0], source.skip_first_line(), sample[1:]
    reject_foreign_sample(sample, allow_cspade=skip_columns is not None)

    foreign_separators = ""
    if separator is None:
        separator = inference.infer_separator(sample, source.path.suffix, bool(quoted_baskets))
        foreign_separators = inference.find_foreign_separators(sample, separator)
    parser = DelimitedParser(
        separator,
        bool(quoted_baskets),
        skip_columns or 0,
        null_values,
        foreign_separators=foreign_separators,
        header=header,
    )
    table = parser.split_lines(sample)
    if has_header is None:
        error_hint = (
            "Pass has_header=True or `skip_lines` to skip it, or has_header=False to keep it."
        )
        inference.reject_header(parser.extract_items(table), error_hint)
    elif has_header:
        error_hint = (
            "It follows the header. Skip all such lines with `skip_lines`, and pass "
            "has_header=False."
        )
        inference.reject_header(parser.extract_items(table), error_hint)
    if null_values is None:
        parser = replace(parser, padding=inference.infer_padding(table))
    if skip_columns is None:
        nulls = null_values or parser.padding
        blanked_fields = FIELDS.list.eval(
            pl.when(FIELD.is_in(nulls)).then(pl.lit("")).otherwise(FIELD)
        )
        if inference.has_size_column(table.with_columns(blanked_fields) if nulls else table):
            parser = replace(parser, skip_columns=1, has_size_column=True)
    table = parser.extract_items(table)
    if quoted_baskets is None:
        inference.reject_unsplit_baskets(table, separator, parser.skip_columns)
    if dtype is None:
        inference.reject_indicator_matrix(table)
    return source.scan_batches(
        replace(parser, item_type=ItemType.from_sample(dtype, table["items"]))
    )
