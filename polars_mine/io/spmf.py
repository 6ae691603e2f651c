"""Reads the transaction and sequence formats of SPMF, and the event format of cSPADE."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from polars._typing import PolarsDataType

from polars_mine.core.arrays import flatten_lists, gather_list_series
from polars_mine.io.item_types import ItemType
from polars_mine.io.signatures import SPMF_SEQUENCE_PATTERN, SPMF_SEQUENCE_PROBLEM
from polars_mine.io.source import LINE, TextSource, reject_lines
from polars_mine.io.tokenizer import FIELD, split_fields
from polars_mine.patterns.sequences.events import sequences

_IS_METADATA = LINE.str.contains(r"^\s*[#%@]")
_IS_ITEM_NAME = LINE.str.starts_with("@ITEM=")
_ID = "[0-9]{1,18}"


@dataclass(frozen=True)
class _ItemDecoder:
    """Converts SPMF's integer ids to items."""

    names: pl.DataFrame | None  # `id` and `name`; None to keep the ids
    item_type: ItemType
    expects_no_names: bool

    @classmethod
    def from_source(cls, source: TextSource, dtype: PolarsDataType | None) -> Self:
        keeps_ids = dtype is not None and dtype.is_integer()
        # Names may follow the data, so a file with any metadata is searched to its end.
        if not keeps_ids and source.read_sample()["line"].str.starts_with("@").any():
            lines = pl.concat(batch.filter(_IS_ITEM_NAME) for batch in source.iter_batches())
            if lines.height:
                return cls(_parse_item_names(lines), ItemType(dtype or pl.String), False)
        return cls(None, ItemType(dtype or pl.Int64), not keeps_ids)

    def drop_metadata(self, lines: pl.DataFrame) -> pl.DataFrame:
        if self.expects_no_names:
            reject_lines(
                lines,
                _IS_ITEM_NAME,
                "names an item, but the first lines have no metadata. Move the @ITEM lines to the "
                "top, or pass dtype=pl.Int64 to keep the ids.",
            )
        return lines.filter(~_IS_METADATA)

    def decode_ids(self, ids: pl.Series, lines: pl.DataFrame) -> pl.Series:
        """Convert lists of ids as text. `lines` has one row for each list."""
        if self.names is not None:
            name = FIELD.cast(pl.Int64).replace_strict(*self.names, default=None)
            ids = ids.list.eval(name).cast(pl.List(pl.String))
            reject_lines(
                lines,
                ids.list.contains(None),
                "has an id that no @ITEM line names. Pass dtype=pl.Int64 to keep the ids.",
            )
        return self.item_type.cast_items(ids, lines["line_number"])


def _parse_item_names(lines: pl.DataFrame) -> pl.DataFrame:
    pattern = rf"^@ITEM=(-?{_ID})=(.*)$"
    reject_lines(lines, ~LINE.str.contains(pattern), "is not of the form @ITEM=1=name.")
    table = lines.with_columns(
        id=LINE.str.extract(pattern, 1).cast(pl.Int64),
        name=LINE.str.extract(pattern, 2).str.strip_chars(),
    )
    table = table.filter(pl.col("id") >= 0, pl.struct("id", "name").is_first_distinct())
    reject_lines(
        table,
        ~pl.col("id").is_first_distinct() | ~pl.col("name").is_first_distinct(),
        "repeats an id or a name. Correct it, or pass dtype=pl.Int64 to keep the ids.",
    )
    return table["id", "name"]


def scan_spmf_baskets(source: TextSource, dtype: PolarsDataType | None) -> pl.LazyFrame:
    return source.scan_batches(partial(_parse_baskets, _ItemDecoder.from_source(source, dtype)))


def _parse_baskets(decoder: _ItemDecoder, lines: pl.DataFrame) -> pl.DataFrame:
    lines = decoder.drop_metadata(lines)
    invalid_lines = lines.filter(~LINE.str.contains(rf"^\s*{_ID}(?:\s+{_ID})*\s*$"))
    reject_lines(invalid_lines, LINE.str.contains(SPMF_SEQUENCE_PATTERN), SPMF_SEQUENCE_PROBLEM)
    reject_lines(
        invalid_lines,
        pl.lit(True),
        "is not an SPMF transaction: non-negative integers separated by spaces. To skip a title, "
        'pass `skip_lines`; for other items, pass format="delimited".',
    )
    return decoder.decode_ids(split_fields(lines, " "), lines).to_frame("items")


def scan_spmf_sequences(source: TextSource, dtype: PolarsDataType | None) -> pl.LazyFrame:
    data = (batch.filter(~_IS_METADATA)["line"] for batch in source.iter_batches())
    has_times = "<" in next((lines[0] for lines in data if len(lines)), "")
    decoder = _ItemDecoder.from_source(source, dtype)
    return source.scan_batches(partial(_parse_sequences, decoder, has_times))


def _parse_sequences(decoder: _ItemDecoder, has_times: bool, lines: pl.DataFrame) -> pl.DataFrame:
    lines = decoder.drop_metadata(lines)
    time, example = (rf"<{_ID}>\s+", "<0> 1 2 -1 <5> 3") if has_times else ("", "1 2 -1 3")
    # Some writers omit the -1 of the last event.
    pattern = rf"^\s*(?:{time}(?:{_ID}\s+)*-1\s+)*(?:{time}(?:{_ID}\s+)+)?-2\s*$"
    reject_lines(
        lines,
        ~LINE.str.contains(pattern),
        f'is not an SPMF sequence of the form "{example} -1 -2". Correct it, or check `format`.',
    )
    text = lines["line"].str.strip_chars().str.strip_suffix("-2").str.strip_chars_end()
    text = (text + "-1").zip_with(text.str.contains(r"(?:^|\s)[0-9]+$"), text)
    offsets, events = flatten_lists(text.str.split("-1", inclusive=True))
    event_lines = lines[np.repeat(np.arange(lines.height), np.diff(offsets))]
    ids = split_fields(events.str.strip_suffix("-1").to_frame("line"), " ").list.filter(FIELD != "")
    columns = {"events": decoder.decode_ids(ids.list.slice(1) if has_times else ids, event_lines)}
    if has_times:
        columns["times"] = ids.list.first().str.strip_chars("<>").cast(pl.Int64)
    indices = np.arange(len(events))
    return pl.DataFrame(
        {name: gather_list_series(offsets, values, indices) for name, values in columns.items()}
    )


def scan_cspade(source: TextSource, separator: str, dtype: PolarsDataType | None) -> pl.LazyFrame:
    sample = _split_events(separator, source.read_sample())
    events = source.scan_batches(
        partial(_parse_events, separator, ItemType.from_sample(dtype, sample["item"]))
    )
    return sequences(events, "item", per="sequence", time="time")


def _split_events(separator: str, lines: pl.DataFrame) -> pl.DataFrame:
    fields = split_fields(lines, separator)
    sequence, time, size = (
        fields.list.get(index, null_on_oob=True).cast(pl.Int64, strict=False) for index in range(3)
    )
    items = fields.list.slice(3).list.filter(FIELD != "")
    reject_lines(
        lines,
        sequence.is_null() | time.is_null() | size.ne_missing(items.list.len()),
        "is not a cSPADE event: three integers (sequence, event, size), then `size` items. Check "
        "`has_header` and `separator`.",
    )
    return lines.select("line_number", sequence=sequence, time=time, item=items)


def _parse_events(separator: str, item_type: ItemType, lines: pl.DataFrame) -> pl.DataFrame:
    events = _split_events(separator, lines)
    items = item_type.cast_items(events["item"], events["line_number"])
    return events.select("sequence", "time", item=items).explode("item", empty_as_null=True)
