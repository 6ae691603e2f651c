import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st


def parse_values(*values, **options):
    return pl.Series(values, dtype=pl.String).mine.parse_items(**options).to_list()


@pytest.mark.parametrize(
    "text",
    [
        "['tea', 'whole milk']",
        '["tea","whole milk",null]',
        " {'tea', 'whole milk', nan} ",
        "('tea', 'whole milk',)",
        "frozenset({'tea', 'whole milk'})",
        "['tea'\n 'whole milk']",
        "[np.str_('tea'), np.str_('whole milk')]",
        "[u'tea', u'whole milk']",
        'c("tea", "whole milk")',
        "{tea,whole milk}",
        "[tea , whole milk]",
        "tea, whole milk,",
        '"tea",\n"whole milk"',
    ],
)
def test_notations_give_equal_items(text):
    assert parse_values(text, None, "[]", "", "set()") == [["tea", "whole milk"], None, [], [], []]


@given(st.lists(st.lists(st.text("a,'\"\\[] é\n😀").map("x{}x".format), max_size=3), max_size=3))
def test_parses_what_python_and_json_print(baskets):
    for serialize in (repr, json.dumps):
        assert parse_values(*map(serialize, baskets)) == baskets


def test_options():
    assert parse_values("[1 2]", "[np.int64(3), 4]", "5", dtype=pl.UInt8) == [[1, 2], [3, 4], [5]]
    assert parse_values("a, b|c", separator="|") == [["a, b", "c"]]
    assert parse_values("(red) wine, tea (green)") == [["(red) wine", "tea (green)"]]
    assert parse_values("[a],[b]", format="delimited") == [["[a]", "[b]"]]
    assert parse_values("['None']") == [["None"]]
    named = pl.Series(["a,b"], dtype=pl.Categorical("shop"))
    assert named.mine.parse_items(dtype=pl.Categorical).to_list() == [["a", "b"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("['tea', 'mi", {}, "not a flat list literal"),
        ("[1, 2", {}, "not a flat list literal"),
        ("[['a'], ['b']]", {}, "not a flat list literal"),
        ("{'a': 1}", {}, "not a flat list literal"),
        ("['a', 'b', ...]", {}, "truncated"),
        ("['a' 'b' ... 'y' 'z']", {}, "truncated"),
        ("[1 2 ... 8 9]", {}, "truncated"),
        ("a,b", {"format": "list_literal"}, "not a flat list literal"),
        ("[1, 300]", {"dtype": pl.UInt8}, "'300'"),
        ('a,"b', {}, "quoted field"),
        ("[]", {"format": "list_literal", "separator": ";"}, "would be ignored"),
    ],
)
def test_malformed_text_is_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        parse_values(text, **options)


def test_non_text_column_is_refused():
    with pytest.raises(TypeError, match="String"):
        pl.Series([[1]]).mine.parse_items()


def test_file_and_csv_column_give_equal_baskets(read_baskets):
    expected = [["tea", "milk"], ["milk", "tea"], []]
    assert read_baskets("['tea', 'milk']\n['milk', 'tea']\n[]\n", format="list_literal") == expected
    text = pl.DataFrame({"items": map(repr, expected)}).write_csv()
    assert read_baskets(text, format="list_literal", has_header=True) == expected
    assert pl.read_csv(text.encode())["items"].mine.parse_items().to_list() == expected
    with pytest.raises(ValueError, match="line 1.*has_header"):
        read_baskets(text, format="list_literal")


def test_file_infers_integer_items(read_baskets):
    assert read_baskets("[1, 2]\n[3]\n", format="list_literal") == [[1, 2], [3]]
    assert read_baskets("['007', '7']\n", format="list_literal") == [["007", "7"]]
    assert read_baskets("", format="list_literal") == []
