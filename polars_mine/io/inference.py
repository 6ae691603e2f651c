"""The heuristics of the delimited reader. Each examines the sample, and raises if ambiguous."""

from collections.abc import Sequence

import polars as pl

from polars_mine.core.arrays import flatten_lists
from polars_mine.io.item_types import INTEGER_PATTERN
from polars_mine.io.source import LINE, ParseError, reject_lines
from polars_mine.io.tokenizer import FIELD

SEPARATORS = ",;\t|"
FIELDS = pl.col("fields")
NULL_WORDS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", r"\N", "?"]
_NULL_WORD_PATTERN = "|".join(map(pl.escape_regex, NULL_WORDS))
_COLUMN_NAME_PATTERN = (
    r"(?i)^(?:(?:item|product|basket|transaction|order|invoice|customer|col|column|unnamed:)"
    r"(?:s|\(s\))?[ _.]?(?:id|no|list|name|\d+)?|t?id|[vx]1)$"
)
_NUMBER_PATTERN = r"^[-+]?\d[-\d\s.,:/T]*$"  # includes dates and times
_MAX_HEADER_LINES = 5
_MIN_EVIDENCE_LINES = 8  # in a smaller sample, a basket of unique items is common


def mask_quoted_fields(text: pl.Series) -> pl.Series:
    """Replace each quoted field by one letter. A quote inside a field, as in 12", opens none."""
    return text.str.strip_chars().str.replace_all(rf'(^|[ {SEPARATORS}])"(?:[^"]|"")*"', "${1}q")


def infer_separator(sample: pl.DataFrame, suffix: str, quoted_baskets: bool) -> str | None:
    """Return the separator, or None if the sample has one field in each line."""
    text = mask_quoted_fields(sample["line"])
    if quoted_baskets:
        text = sample["line"].str.strip_chars().str.strip_chars('"')
    counts = {
        candidate: int(text.str.contains(candidate, literal=True).sum()) for candidate in SEPARATORS
    }
    top_separator, next_separator = sorted(counts, key=counts.__getitem__, reverse=True)[:2]
    body = text[int(len(text) > 1) :]  # the first line may be a header
    is_numeric = body.str.contains(r"^[-\d\s]*$").all() and body.str.contains(r"\s").any()
    if is_numeric or (suffix.lower() == ".dat" and not counts[top_separator]):
        return " "
    if counts[top_separator] < 4 * counts[next_separator]:
        raise ParseError(
            f"cannot infer `separator`: {top_separator!r} occurs in {counts[top_separator]:,} "
            f"sampled lines and {next_separator!r} in {counts[next_separator]:,}. Pass `separator`."
        )
    if not counts[top_separator]:
        reject_lines(
            sample,
            text.str.contains(r"\s"),
            'contains spaces, and no line has another separator. Pass separator=" " if spaces '
            'separate the items, or separator="," if each line is one item.',
        )
    return top_separator if counts[top_separator] else None


def find_foreign_separators(sample: pl.DataFrame, separator: str | None) -> str:
    """Return the separators that the sample does not show to be part of an item's name."""
    if separator is None:
        return SEPARATORS + " "
    if separator == " ":
        return SEPARATORS.replace("\t", "")
    text = sample["line"].filter(sample["line"].str.contains(separator, literal=True))
    return "".join(
        candidate
        for candidate in SEPARATORS
        if not text.str.contains(candidate, literal=True).any()
    )


def infer_padding(table: pl.DataFrame) -> list[str]:
    """Return the null words that repeat to pad all lines to one width."""
    if table["fields"].list.len().n_unique() != 1:
        return []
    last_field, previous_field = (FIELDS.list.get(index, null_on_oob=True) for index in (-1, -2))
    padding_tokens = table.select(
        last_field.filter(last_field == previous_field, last_field.is_in(NULL_WORDS))
        .unique()
        .sort()
    )
    return padding_tokens.to_series().to_list()


def reject_null_words(table: pl.DataFrame, padding: Sequence[str]) -> None:
    """Raise if a null word is an item, or if an item follows a word that was taken as padding."""
    if (table := table.filter(LINE.str.contains(_NULL_WORD_PATTERN))).is_empty():
        return
    _, items = flatten_lists(table["items"])
    for null_token in items.filter(items.is_in(NULL_WORDS)).head(1):
        reject_lines(
            table, pl.col("items").list.contains(null_token), _describe_null_word(null_token)
        )
    for null_token in padding:
        follows_null = (null_token != FIELD) & (FIELD != "") & (FIELD.eq(null_token).cum_sum() > 0)
        reject_lines(
            table, FIELDS.list.eval(follows_null).list.any(), _describe_null_word(null_token)
        )


def _describe_null_word(null_token: str) -> str:
    return (
        f"contains {null_token!r}, which may be a missing value or an item. Pass "
        f"null_values={null_token!r} to drop it, or null_values=[] to keep it."
    )


def reject_header(table: pl.DataFrame, error_hint: str) -> None:
    """Raise if the first lines look like a header or a title. `table` has a column `items`."""
    # The items of a header occur in no later line, which is unusual for a basket.
    first_items, later_items = (
        flatten_lists(lists)[1]
        for lists in (table["items"][:1], table["items"][_MAX_HEADER_LINES:1000])
    )
    if first_items.is_in(later_items.implode()).any():
        return
    occurrences = (
        table.select(row=pl.int_range(pl.len()), item="items").explode("item").drop_nulls()
    )
    last_rows = occurrences.group_by("item").agg(last_row=pl.col("row").max(), count=pl.len())
    leading_occurrences = occurrences.filter(pl.col("row") < _MAX_HEADER_LINES).join(
        last_rows, on="item"
    )
    for line_count in range(1, min(_MAX_HEADER_LINES, table.height - 1) + 1):
        header = leading_occurrences.filter(pl.col("row") < line_count)
        if header.is_empty() or (header["last_row"] >= line_count).any():
            continue
        body = occurrences.filter(pl.col("row") >= line_count).join(last_rows, on="item")
        if _is_header(header, body, table["line_number"], line_count):
            reject_lines(table, pl.lit(True), f"looks like a header or a title. {error_hint}")


def _is_header(
    header: pl.DataFrame, body: pl.DataFrame, line_numbers: pl.Series, line_count: int
) -> bool:
    names, items = header["item"], body["item"].unique()
    line_steps = line_numbers.diff()
    body_lines = body.group_by("row").agg(size=pl.len(), is_unique=(pl.col("count") == 1).all())
    header_width = header["row"].value_counts()["count"].max()
    similar_lines = body_lines.filter("is_unique", pl.col("size") >= header_width)
    has_repeated_items = (body["count"] > 1).sum() > 0.75 * body.height
    is_numeric_name, is_numeric_item = (
        values.str.contains(_NUMBER_PATTERN) for values in (names, items)
    )
    return any(
        (
            names.str.contains(_COLUMN_NAME_PATTERN).any()
            and not items.str.contains(_COLUMN_NAME_PATTERN).any(),
            is_numeric_item.all() and not is_numeric_name.any(),
            is_numeric_name.all() and not is_numeric_item.any(),
            names.str.contains(r"^\p{Lu}").all() and not items.str.contains(r"\p{Lu}").any(),
            line_count > 1 and body_lines.height >= 3 and has_repeated_items,
            # Only one blank line, directly below single fields.
            header_width == 1
            and line_steps[line_count] > 1
            and (line_steps[line_count + 1 :] == 1).all(),
            body_lines.height >= _MIN_EVIDENCE_LINES and similar_lines.is_empty(),
        )
    )


def has_size_column(table: pl.DataFrame) -> bool:
    """Return whether the first field is the item count. Raise if it may be a basket id."""
    first_fields = table["fields"].list.first()
    remaining_fields = table["fields"].list.slice(1).list.filter(FIELD != "")
    # A header, such as R's or pandas', may leave the first field empty.
    first_fields, remaining_fields = (
        (first_fields[1:], remaining_fields[1:])
        if table.height and first_fields[0] == ""
        else (first_fields, remaining_fields)
    )
    _, items = flatten_lists(remaining_fields)
    if len(first_fields) < 2 or items.is_empty():
        return False
    items, numbers = items.unique(), first_fields.cast(pl.Int64, strict=False)
    has_names = not items.str.contains(INTEGER_PATTERN).all()
    is_size = numbers.eq_missing(remaining_fields.list.len()).all()
    if is_size and has_names and len(first_fields) >= 3 and (first_fields != "1").any():
        return True
    is_disjoint = not first_fields.is_in(items.implode()).any()
    is_key = (
        is_disjoint
        and first_fields.is_unique().all()
        and len(items) < remaining_fields.list.len().sum()
    )
    is_row_number = numbers.diff()[1:].eq_missing(1).all()
    if has_names:
        is_likely_key = is_key and (
            len(first_fields) >= _MIN_EVIDENCE_LINES or first_fields.str.contains(r"\d").all()
        )
    else:  # integer items look like ids, so they need more evidence
        is_likely_key = (is_key and len(first_fields) >= 30) or (
            len(first_fields) >= 5 and (is_row_number or (is_size and first_fields.n_unique() > 1))
        )
    is_numeric = first_fields.str.contains(_NUMBER_PATTERN).all()
    is_distinct_type = is_numeric and items.str.contains(_NUMBER_PATTERN).sum() < len(items) / 2
    if is_likely_key or (
        is_distinct_type and (is_disjoint or len(first_fields) >= _MIN_EVIDENCE_LINES)
    ):
        raise ParseError(
            f"the first column ({first_fields[0]!r}, {first_fields[1]!r}, ...) looks like a "
            "basket's id, date or size. Pass skip_columns=1 to skip it, or skip_columns=0 if it "
            "holds items. For one item per line, use pl.scan_csv and .mine.baskets()."
        )
    return False


def reject_unsplit_baskets(table: pl.DataFrame, separator: str | None, skip_columns: int) -> None:
    """Raise if each line has one item, and some of them could be split into more."""
    items = pl.col("items")
    if not table.select((items.list.len() <= 1).all()).item():
        return
    item = items.list.first()
    if skip_columns:
        reject_lines(
            table,
            item.str.contains(f"[{SEPARATORS.replace(separator or ',', '')}]"),
            "may hold a whole basket in one field. Use pl.scan_csv and .mine.parse_items() to "
            "split it, or pass quoted_baskets=False to keep it as one item.",
        )
    reject_lines(
        table,
        item.str.contains(f"[{SEPARATORS}]") & LINE.str.contains('"', literal=True),
        "may be a whole basket in quotes, or one item. Pass quoted_baskets=True to split it, or "
        "quoted_baskets=False to keep it as one item.",
    )


def reject_indicator_matrix(table: pl.DataFrame) -> None:
    """Raise if the lines are rows of a one-hot table."""
    widths = table["fields"].list.len()
    if widths.n_unique() == 1 and widths[0] > 2:
        is_flag = FIELD.str.contains(r"(?i)^(?:[01](?:\.0)?|true|false)$")
        reject_lines(
            table,
            pl.col("items").list.eval(is_flag).list.all().all(),
            "looks like a row of a one-hot table. Use pl.scan_csv, cast the columns to Boolean "
            "and call .mine.itemize(), or pass `dtype` if these values are the items.",
        )
