"""Reads Weka's ARFF, dense or sparse, as baskets."""

import re
from dataclasses import dataclass, replace

import polars as pl
from polars._typing import PolarsDataType

from polars_mine.io.item_types import ItemType
from polars_mine.io.source import LINE, ParseError, TextSource, reject_lines
from polars_mine.io.tokenizer import STRING_LITERAL, unquote_literals

_VALUE = rf"""(?:{STRING_LITERAL}|[^,'"\s{{}}%](?:[^,\t{{}}%]*[^,\s{{}}%])?)"""
_COMMENT = r"\s*(?:%.*)?$"
_DENSE_ROW = rf"^\s*({_VALUE}(?:\s*[,\t]\s*{_VALUE})*)\s*,?{_COMMENT}"
_SPARSE_ROW = rf"^\s*\{{((?:\s*[0-9]{{1,9}}\s+{_VALUE}\s*,?)*)\s*\}}{_COMMENT}"
_ATTRIBUTE = re.compile(
    rf"(?i)\s*@attribute\s+({STRING_LITERAL}|[^\s{{]+)\s*"
    rf"(?:\{{(.*)\}}{_COMMENT}|(numeric|integer|real|string|date)\b)"
)
_TRUE_VALUES = {"t", "true", "1"}
_FALSE_VALUES = {"f", "false", "0"}
_INDEX, _TEXT = pl.col("index"), pl.col("value")


@dataclass(frozen=True)
class _ArffParser:
    attributes: pl.DataFrame  # index, name, type, and the item of a value omitted in a sparse row
    nominal_items: pl.DataFrame  # index, value, item (null for a false flag), is_declared
    skip_columns: int
    item_type: ItemType

    def __call__(self, lines: pl.DataFrame) -> pl.DataFrame:
        lines = lines.filter(~LINE.str.contains(r"^\s*%"))
        is_sparse = LINE.str.contains(r"^\s*\{")
        sparse_entries = self._split_sparse_rows(lines.filter(is_sparse))
        entries = pl.concat([self._split_dense_rows(lines.filter(~is_sparse)), sparse_entries])
        entries = entries.filter(self.skip_columns <= _INDEX, _TEXT != "?")
        omitted_entries = (
            lines.filter(is_sparse)
            .join(self.attributes.select("index", item="default").drop_nulls(), how="cross")
            .join(sparse_entries, on=["line_number", "index"], how="anti")
        )
        columns = ("line_number", "index", "item")
        items = pl.concat(
            [self._assign_item_names(entries).select(columns), omitted_entries.select(columns)]
        )
        items = items.filter(self.skip_columns <= _INDEX).drop_nulls().sort("line_number", "index")
        baskets = lines.join(
            items.group_by("line_number").agg("item"), "line_number", "left", maintain_order="left"
        )
        lists = baskets["item"].fill_null([])
        return self.item_type.cast_items(lists, baskets["line_number"]).to_frame("items")

    def _split_dense_rows(self, lines: pl.DataFrame) -> pl.DataFrame:
        rows = lines.with_columns(value=_extract_body(lines, _DENSE_ROW).str.extract_all(_VALUE))
        attribute_count = self.attributes.height
        reject_lines(
            rows,
            _TEXT.list.len().ne_missing(attribute_count),
            f"is not an ARFF row of {attribute_count} values. Instance weights are not supported.",
        )
        entries = rows.explode("value", empty_as_null=False)
        return entries.with_columns(index=pl.int_range(pl.len()) % attribute_count)

    def _split_sparse_rows(self, lines: pl.DataFrame) -> pl.DataFrame:
        entry_lists = _extract_body(lines, _SPARSE_ROW).str.extract_all(rf"[0-9]+\s+{_VALUE}")
        reject_lines(
            lines,
            entry_lists.is_null(),
            "is not a sparse ARFF row, such as {0 t, 5 t}. Instance weights are not supported.",
        )
        entries = lines.with_columns(value=entry_lists).explode("value", empty_as_null=False)
        entries = entries.with_columns(
            _TEXT.str.replace(r"^[0-9]+\s+", ""),
            index=_TEXT.str.extract("^([0-9]+)").cast(pl.Int64),
        )
        reject_lines(
            entries,
            (self.attributes.height <= _INDEX) | pl.struct("line_number", "index").is_duplicated(),
            f"repeats an attribute index, or has one above {self.attributes.height - 1}.",
        )
        return entries

    def _assign_item_names(self, entries: pl.DataFrame) -> pl.DataFrame:
        entries = (
            entries.with_columns(value=unquote_literals(entries["value"]))
            .join(self.attributes, on="index", maintain_order="left")
            .join(self.nominal_items, on=["index", "value"], how="left", maintain_order="left")
        )
        attribute_type, number = pl.col("type"), _TEXT.cast(pl.Float64, strict=False)
        is_undeclared = (attribute_type == "nominal") & pl.col("is_declared").is_null()
        is_measurement = (attribute_type == "numeric") & ~number.is_in([0.0, 1.0]).fill_null(False)
        for entry in entries.filter(is_undeclared | is_measurement).head(1).to_dicts():
            problem = "which its @attribute line does not declare"
            if entry["type"] == "numeric":
                problem = (
                    "but a numeric attribute is an item only if it is 0 or 1. Discretize or remove "
                    "it, or pass `skip_columns` if it comes first"
                )
            raise ParseError(
                f'"{entry["name"]}" has the value {entry["value"]!r}, {problem}.',
                entry["line_number"],
            )
        return entries.with_columns(
            item=pl.when(attribute_type == "text")
            .then(pl.col("name") + "=" + _TEXT)
            .when((attribute_type == "numeric") & (number == 1))
            .then("name")
            .otherwise("item")
        )


def _extract_body(lines: pl.DataFrame, pattern: str) -> pl.Series:
    """Return each row without its braces and its comment, or null if it is malformed."""
    text = lines["line"]
    if text.str.contains("%", literal=True).any():
        return text.str.extract(pattern)
    # A match is several times faster than a capture.
    return text.str.strip_chars("{} \t").set(~text.str.contains(pattern), None)


def scan_arff(source: TextSource, skip_columns: int, dtype: PolarsDataType | None) -> pl.LazyFrame:
    attributes, nominal_items = [], []
    header, data_line_number = _read_header(source)
    for index, (line_number, line) in enumerate(header):
        if not (declaration := _ATTRIBUTE.match(line)):
            raise ParseError(
                f"{line[:80]!r} is not an ARFF @attribute of a nominal, numeric, string or date "
                "type. Correct it, or check `format` and `skip_lines`.",
                line_number,
            )
        tokens = [declaration[1], *re.findall(_VALUE, declaration[2] or "")]
        name, *values = unquote_literals(pl.Series(tokens))
        items = _format_nominal_items(name, values)
        nominal_items += [(index, value, item, True) for value, item in items.items()]
        attribute_type = (declaration[3] or "nominal").lower()
        attribute_type = {
            "integer": "numeric",
            "real": "numeric",
            "string": "text",
            "date": "text",
        }.get(attribute_type, attribute_type)
        # A sparse row omits the first value. An attribute with only one value marks presence.
        attributes.append(
            (index, name, attribute_type, items[values[0]] if len(values) > 1 else None)
        )
    text, index_column = pl.String, {"index": pl.Int64}
    parser = _ArffParser(
        pl.DataFrame(
            attributes, {**index_column, "name": text, "type": text, "default": text}, orient="row"
        ),
        pl.DataFrame(
            nominal_items,
            {**index_column, "value": text, "item": text, "is_declared": pl.Boolean},
            orient="row",
        ),
        skip_columns,
        ItemType(dtype or pl.String),
    )
    for name in parser.attributes.filter(pl.col("name").is_duplicated())["name"].head(1):
        raise ParseError(f'the attribute "{name}" is declared twice. Rename one.')
    return replace(source, skip_lines=data_line_number).scan_batches(parser)


def _read_header(source: TextSource) -> tuple[list[tuple[int, str]], int]:
    """Return the numbered attribute lines, and the number of the @data line."""
    header: list[tuple[int, str]] = []
    for batch in source.iter_batches():
        for line_number, line in batch.iter_rows():
            if re.match(r"(?i)\s*@data\b", line) and header:
                return header, line_number
            if not re.match(r"(?i)\s*(?:%|@relation\b)", line):
                header.append((line_number, line))
        if not batch["line"].str.contains("@", literal=True).any():
            break
    raise ParseError("found no ARFF header: @attribute lines, then @data. Check `format`.")


def _format_nominal_items(name: str, values: list[str]) -> dict[str, str | None]:
    """Return the item of each value, as `itemize` names it: a true flag gives the bare name."""
    if {value.lower() for value in values} <= _TRUE_VALUES | _FALSE_VALUES:
        return {value: name if value.lower() in _TRUE_VALUES else None for value in values}
    return {value: f"{name}={value}" for value in values}
