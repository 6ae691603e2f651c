"""Recognizes other file formats, so that the delimited reader refuses them by name."""

import polars as pl

from polars_mine.io.source import LINE, reject_lines

SPMF_SEQUENCE_PATTERN = r"\s-1\s(?:.*\s)?-2\s*$"
SPMF_SEQUENCE_PROBLEM = 'is an SPMF sequence. Use pm.scan_sequences(path, format="spmf").'
_LIST_PROBLEM = (
    'contains a list literal. Pass format="list_literal", or for a table with more columns, '
    "use pl.scan_csv and .mine.parse_items()."
)
_OPENING_BRACKET = r"(?:[\[{]|c?\(|(?:frozen)?set\(\{)"
# A single matching line rejects the file.
_SIGNATURES = {
    r"(?i)^\s*@(?:relation|attribute)\s": 'is an ARFF declaration. Pass format="arff".',
    r"^@(?:ITEM=|CONVERTED_FROM_)": (
        'is SPMF metadata. Pass format="spmf", to `scan_baskets` or to `scan_sequences`.'
    ),
    SPMF_SEQUENCE_PATTERN: SPMF_SEQUENCE_PROBLEM,
    r"^\d+(?: \d+)*:[\d.]+:[\d. ]+$": (
        'is an SPMF transaction with utilities. Read it with pl.scan_csv(separator=":").'
    ),
    rf"""(?:^|[,;\t|])\s*"?{_OPENING_BRACKET}\s*(?:u?'|""?[^\s,;|"])""": _LIST_PROBLEM,
    r"(?i)^(?:totals?[:,;\t][\s,;]*\d+(?: \w+)?|\(\d+ rows?(?: affected)?\))[\s,;]*$": (
        "looks like a footer. Pass its first word as `comment_prefix`, or quote its first item."
    ),
}
_COMMENT_PATTERN = r"^\s*(?:(?:[#%]+|//)(?:\s|$)|```)"
_ANY_PATTERN = "|".join(f"(?:{pattern})" for pattern in (*_SIGNATURES, _COMMENT_PATTERN))


def reject_foreign_lines(lines: pl.DataFrame) -> None:
    """Raise if any line is a comment or belongs to another format."""
    if (candidate_lines := lines.filter(LINE.str.contains(_ANY_PATTERN))).is_empty():
        return
    for pattern, problem in _SIGNATURES.items():
        reject_lines(candidate_lines, LINE.str.contains(pattern), problem)
    reject_lines(
        candidate_lines,
        pl.lit(True),
        "looks like a comment or a title. Pass `comment_prefix` or `skip_lines` to skip it, or "
        "quote its first item if it is a basket.",
    )


def reject_foreign_sample(sample: pl.DataFrame, *, allow_cspade: bool) -> None:
    """Raise if the sample as a whole has the structure of another format."""
    reject_foreign_lines(sample)
    body = sample[int(sample.height > 2) :]  # the first line may be a header
    is_list = LINE.str.contains(r'^\s*"?(?:\[[^\[\]]*\]|\{[^{}]*\})"?,?\s*$')
    reject_lines(body, is_list.all(), _LIST_PROBLEM)
    if allow_cspade or not body["line"].str.contains(r"^\s*\d+\s+\d+\s+\d+\s+\S").all():
        return
    if not body.head(20).select(_has_cspade_size(LINE).all()).item():
        return
    event_ids = LINE.str.extract(r"(\d+\s+\d+)")
    reject_lines(
        body,
        _has_cspade_size(LINE).all() & event_ids.is_unique().all() & (pl.len() > 1),
        'looks like a cSPADE event ("sequence event size items"). Use pm.scan_sequences(path, '
        'format="cspade"), or pass skip_columns=0 if every field is an item.',
    )


def _has_cspade_size(line: pl.Expr) -> pl.Expr:
    fields = line.str.extract_all(r'"[^"]*"|\S+')
    return fields.list.get(2) == (fields.list.len() - 3).cast(pl.String)
