"""Escapes and formats user text and numbers for charts, so that none is parsed as code."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import altair as alt

# For a y axis. A label wider than the limit, in pixels, is truncated with an ellipsis.
LONG_LABELS: dict[str, Any] = {"labelLimit": 380, "maxExtent": 400}
_CHARACTER_WIDTH = 6.5
# Vega's expression parser reads a string that equals one of these as a variable.
_RESERVED_WORDS = re.compile(
    r"if|constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
    r"|__\w+__"
)
# XML forbids these characters, and the PNG and PDF renderers abort the process on them.
_XML_SUBSTITUTES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
_XML_SUBSTITUTES |= {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}
# Altair writes a chart's JSON into a script element unescaped, where HTML parses these sequences.
_SCRIPT_MARKUP = re.compile(r"<(?=/?script|!--)", re.IGNORECASE)


def escape_text(value: str) -> str:
    r"""Replace control characters by their symbols, and put a word joiner into script markup.

    The word joiner, U+2060, is invisible.

    >>> ascii(escape_text("a\x0b</script>"))
    "'a\\u240b<\\u2060/script>'"
    """
    return _SCRIPT_MARKUP.sub("<\u2060", value.translate(_XML_SUBSTITUTES))


def escape_label(name: str) -> str:
    """Escape `name` so that Vega displays it verbatim in a title or label."""
    return f"{name} " if _RESERVED_WORDS.fullmatch(name) else escape_text(name)


def build_tooltip(field: str, name: str, **options: Any) -> alt.Tooltip:
    """Return a tooltip line for `field`, titled with the user's `name`."""
    # Vega-Lite inserts the title into an expression, escaping only quotes. The trailing space
    # disables the special meaning of the titles "title" and "image".
    title = " ".join(name.replace("\\", "\\\\").split()) + " "
    return alt.Tooltip(field, title=title, **options)


def build_labeled_axis(
    positions: Sequence[float], labels: Sequence[str], title: str, **options: Any
) -> alt.Axis:
    """Return an axis with a label at each position. Labels may repeat."""
    texts, values = json.dumps(list(map(escape_label, labels))), list(positions)
    lookup = f"{texts}[indexof({json.dumps(values)}, datum.value)]"
    return alt.Axis(
        values=values, labelExpr=lookup, title=escape_label(title), grid=False, **options
    )


def choose_label_angle(labels: Iterable[str], available_width: float) -> dict[str, Any]:
    """Return x-axis options that rotate `labels` if they exceed `available_width`."""
    return {
        "labelAngle": 0 if estimate_text_width(labels) <= available_width else -45,
        "labelLimit": 200,
    }


def estimate_text_width(labels: Iterable[str]) -> float:
    """Estimate the width of the longest label, in pixels."""
    return _CHARACTER_WIDTH * max(map(len, labels), default=0)


def format_number(number: float, digits: int = 3) -> str:
    """Format `number` to `digits` significant digits, or as an integer of up to seven digits.

    >>> format_number(0.012345), format_number(12345.6), format_number(1.5e9)
    ('0.0123', '12,346', '1.5e+09')
    """
    return f"{number:,.0f}" if 10 ** (digits - 1) <= abs(number) < 1e7 else f"{number:,.{digits}g}"
