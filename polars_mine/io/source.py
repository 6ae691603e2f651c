"""Reads a text file or a pipe as batches of numbered lines, and scans them lazily."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO, TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Self

import polars as pl
from polars.io.plugins import register_io_source

from polars_mine.core.dtypes import INDEX_DTYPE
from polars_mine.core.validation import check_integer, check_string

BATCH_CHARACTERS = 2**22
SAMPLE_LINES = 20_000
LINE = pl.col("line")


class ParseError(ValueError):
    """An error in one line of input. `TextSource` adds the path to the message."""

    def __init__(self, problem: str, line_number: int | None = None) -> None:
        super().__init__(problem)
        self.line_number = line_number


def reject_lines(lines: pl.DataFrame, is_invalid: pl.Expr | pl.Series, problem: str) -> None:
    """Raise for the first of `lines` that is invalid. `problem` follows the text of the line."""
    for line_number, line in lines.filter(is_invalid).head(1)["line_number", "line"].rows():
        raise ParseError(f"{line[:80]!r} {problem}", line_number)


@dataclass(frozen=True)
class TextSource:
    """Text that can be read repeatedly, as a lazy plan requires."""

    path: Path
    encoding: str
    skip_lines: int
    comment_prefix: str | None
    content: bytes | None  # the bytes of a pipe, which can be read only once

    @classmethod
    def from_path(
        cls,
        path: str | os.PathLike[str],
        encoding: str,
        skip_lines: int,
        comment_prefix: str | None,
    ) -> Self:
        check_string("encoding", encoding)
        check_integer("skip_lines", skip_lines, minimum=0)
        if comment_prefix is not None and not (isinstance(comment_prefix, str) and comment_prefix):
            raise ValueError(
                f'`comment_prefix` must be a non-empty string, such as "#"; got {comment_prefix!r}.'
            )
        input_path = Path(path).expanduser()
        if input_path.resolve().is_file():
            return cls(input_path.resolve(), encoding, skip_lines, comment_prefix, None)
        return cls(input_path, encoding, skip_lines, comment_prefix, input_path.read_bytes())

    def iter_batches(self, batch_characters: int | None = None) -> Iterator[pl.DataFrame]:
        """Yield non-empty frames of `line_number` and `line`, without blank lines and comments."""
        stream = self.path.open("rb") if self.content is None else BytesIO(self.content)
        line_count = 0
        try:
            with TextIOWrapper(stream, self.encoding) as file:
                while text := file.read(batch_characters or BATCH_CHARACTERS) + file.readline():
                    if "\0" in text:
                        raise UnicodeError("it contains NUL characters")
                    # Normalize, so that visually identical strings are one item.
                    text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
                    lines = pl.Series("line", [text.removesuffix("\n")]).str.split("\n")[0]
                    # Concatenated files have a byte order mark on any line. \x1a ends a DOS file.
                    if "\ufeff" in text or "\x1a" in text:
                        lines = lines.str.strip_chars("\ufeff\x1a")
                    batch = lines.to_frame("line").with_row_index("line_number", line_count + 1)
                    line_count += batch.height
                    if (batch := self._drop_ignored_lines(batch)).height:
                        yield batch
        except UnicodeError as error:
            raise ParseError(
                f"the file is not {self.encoding} text ({error}). Decompress it if it is "
                'compressed, or pass its `encoding`, such as "cp1252" or "utf-16".'
            ) from None

    def _drop_ignored_lines(self, batch: pl.DataFrame) -> pl.DataFrame:
        is_kept = (pl.col("line_number") > self.skip_lines) & LINE.str.contains(r"\S")
        if self.comment_prefix:
            is_kept &= ~LINE.str.strip_chars_start().str.starts_with(self.comment_prefix)
        return batch.filter(is_kept)

    def read_sample(self, line_count: int | None = None) -> pl.DataFrame:
        """Return the first lines, from which a reader infers the options that are not set."""
        line_count = line_count or SAMPLE_LINES
        sample = pl.DataFrame(schema={"line_number": INDEX_DTYPE, "line": pl.String})
        # Up to one full batch, in small steps that stop at `line_count`.
        for batch in islice(self.iter_batches(BATCH_CHARACTERS // 16 + 1), 16):
            if (sample := sample.vstack(batch)).height >= line_count:
                break
        return sample.head(line_count).rechunk()

    def skip_first_line(self) -> Self:
        """Return this source without its first non-blank line."""
        sample = self.read_sample(1)
        return replace(self, skip_lines=sample["line_number"][0]) if sample.height else self

    def locate_error(self, error: ParseError) -> ValueError:
        line = f", line {error.line_number}" if error.line_number else ""
        return ValueError(f'"{self.path}"{line}: {error}')

    def scan_batches(self, parse: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.LazyFrame:
        """Return a streaming plan that calls `parse` on each batch of lines.

        The first lines are parsed at once, for the schema and to raise their errors at the call.
        """
        schema = parse(self.read_sample(1000)).schema
        return register_io_source(partial(self._iter_results, parse), schema=schema)

    def _iter_results(
        self,
        parse: Callable[[pl.DataFrame], pl.DataFrame],
        columns: list[str] | None,
        predicate: pl.Expr | None,
        row_limit: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        try:
            for lines in self.iter_batches():
                rows = parse(lines)[:row_limit]
                selected = rows if predicate is None else rows.filter(predicate)
                yield selected.select(columns) if columns else selected
                if row_limit is not None and (row_limit := row_limit - rows.height) <= 0:
                    return
        except ParseError as error:
            raise self.locate_error(error) from None
