import csv
import io
import os
import pickle
from threading import Thread

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from polars_mine.io import source

EXPECTED_BASKETS = [["whole milk", "tea"], ["jam"], ["tea", "jam", "whole milk"]]


@pytest.mark.parametrize(
    "text",
    [
        "whole milk,tea\njam\ntea,jam,whole milk\n",
        "\ufeffwhole milk,tea\r\njam\r\ntea,jam,whole milk",
        "whole milk,tea\rjam\rtea,jam,whole milk\r",
        "whole milk;tea;\njam;;\n;;\ntea;jam;whole milk\n",
        "\n\nwhole milk\ttea\n \njam\t\t\ntea\tjam\twhole milk\n\n",
        '"whole milk", "tea"\n"jam",""\n"tea","jam"," whole milk "\n',
        " whole milk , tea\njam\u00a0\ntea, jam, whole milk\n",
        "sep=|\nwhole milk|tea\njam\ntea|jam|whole milk\n",
        '"whole milk" ,"tea" \n"jam"\n"tea","jam" ,"whole milk"\n',
        '"whole milk","tea",NA\n"jam",NA,NA\nNA,NA,NA\n"tea","jam","whole milk"\n',
        "2,whole milk,tea,\n1,jam,,\n3,tea,jam,whole milk\n",
    ],
)
def test_export_variants_give_equal_baskets(read_baskets, text):
    assert read_baskets(text) == EXPECTED_BASKETS


def test_quotes_escape_separators_and_inner_quotes_are_kept(read_baskets):
    text = '"salt, fine",12" pizza\n"a ""b""; c",tea\n'
    assert read_baskets(text) == [["salt, fine", '12" pizza'], ['a "b"; c', "tea"]]


@pytest.mark.parametrize("content", ["EU,NA\nNA,EU\n", "EU,NA,NA\nEU\n", "EU,NA,AS\nEU,NA,NA\n"])
def test_null_word_that_is_not_padding_is_ambiguous(read_baskets, content):
    with pytest.raises(ValueError, match="line 1.*null_values"):
        read_baskets(content)
    assert read_baskets(content, null_values=[]) == [line.split(",") for line in content.split()]


def test_items_are_unicode_normalized(read_baskets):
    assert read_baskets("cafe\u0301,a\xa0b\ncafé,a b\n") == [["café", "a b"]] * 2


def test_integer_inference(read_baskets):
    for name in ("fimi.dat", "fimi.txt"):
        assert read_baskets("1 3  10 \n\n2\t3\n", name) == [[1, 3, 10], [2, 3]]
    assert read_baskets("007,8\n8\n") == [["007", "8"], ["8"]]
    assert read_baskets("007,1\n2,3\n") == [["007", "1"], ["2", "3"]]
    assert read_baskets("1,2,nan\n5,nan,nan\n") == [[1, 2], [5]]
    assert read_baskets("1,2\n") == [[1, 2]]
    assert read_baskets("1,2\n", dtype=pl.String) == [["1", "2"]]
    assert read_baskets("1,2.0\n2,\n", dtype=int) == [[1, 2], [2]]
    assert read_baskets("") == []


@pytest.mark.parametrize(
    ("content", "cause", "options", "expected"),
    [
        ("Item 1,Item 2\na,b\n", "header", {"has_header": True}, [["a", "b"]]),
        ("March sales\n\na,b\nb\n", "title", {"skip_lines": 1}, [["a", "b"], ["b"]]),
        ("# Exported today\na,b\n", "title", {"skip_lines": 1}, [["a", "b"]]),
        ("first,second\n" + "a,b\n" * 30, "header", {"has_header": True}, [["a", "b"]] * 30),
        ("a, b;c\nc;a, b\n", "separator", {"separator": ";"}, [["a, b", "c"], ["c", "a, b"]]),
        ("a b\nb c\n", "spaces", {"separator": " "}, [["a", "b"], ["b", "c"]]),
        ("7,a\n8,b\n9,a\n", "first column", {"skip_columns": 1}, [["a"], ["b"], ["a"]]),
        ("é,b\n".encode("cp1252"), "encoding", {"encoding": "cp1252"}, [["é", "b"]]),
        ("a,b\n".encode("utf-16"), "encoding", {"encoding": "utf-16"}, [["a", "b"]]),
        ("a,b\n".encode("utf-16-le"), "encoding", {"encoding": "utf-16-le"}, [["a", "b"]]),
    ],
)
def test_error_names_the_cause_and_the_option_resolves_it(
    read_baskets, content, cause, options, expected
):
    with pytest.raises(ValueError, match=cause):
        read_baskets(content)
    assert read_baskets(content, **options) == expected


def test_errors_after_the_sample_name_the_line(read_baskets, monkeypatch):
    monkeypatch.setattr(source, "BATCH_CHARACTERS", 8)
    monkeypatch.setattr(source, "SAMPLE_LINES", 2)
    with pytest.raises(ValueError, match="line 6.*'x'.*pl.String"):
        read_baskets("1,2\n" * 5 + "2,x\n")
    with pytest.raises(ValueError, match="line 6.*quoted"):
        read_baskets("a,b\n" * 5 + 'a,"b\n')


def test_head_and_filter_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_CHARACTERS", 8)
    (tmp_path / "b.csv").write_text("a,b\nb\n" * 6)
    baskets, is_pair = pm.scan_baskets(tmp_path / "b.csv"), pl.col("items").list.len() == 2
    assert baskets.head(7).filter(is_pair).collect().height == 4
    assert baskets.filter(is_pair).head(5).collect().height == 5
    assert baskets.select(pl.len()).collect().item() == 12


TWO_ROW_HEADER = "Store,North\nfirst,second\n" + "tea,milk\njam\n" * 4
R_EXPORT = ",itemList\n1,tea,milk\n2,tea\n3,milk\n4,jam\n"
PADDED_ONCE = "tea,milk,jam\ntea,jam,NA\nmilk,jam,NA\n"


@pytest.mark.parametrize(
    ("content", "option", "options", "expected"),
    [
        ('"a,b"\na\n"b,c"\n', "quoted_baskets", {"quoted_baskets": True}, ["ab", "a", "bc"]),
        ('"a;b"\n"c"\n', "quoted_baskets", {"quoted_baskets": True}, ["ab", "c"]),
        ('"a, b"\n"c"\n"d"\n', "quoted_baskets", {"quoted_baskets": False}, [["a, b"], "c", "d"]),
        ('7,"a,b"\n8,a\n', "skip_col", {"skip_columns": 1, "quoted_baskets": True}, ["ab", "a"]),
        (",0,1\n0,a,b\n1,a,\n", "column", {"has_header": True, "skip_columns": 1}, ["ab", "a"]),
        ("0,1\na,b\nb,\n", "has_header", {"has_header": True}, ["ab", "b"]),
        ("T1,a,b\nT2,a\nT3,b\n", "skip_columns", {"skip_columns": 1}, ["ab", "a", "b"]),
        ("2024-01-02,a\n2024-01-02,b\n", "skip_columns", {"skip_columns": 1}, ["a", "b"]),
        ("Sales,March\nItem 1,Item 2\na,b\n", "skip_lines", {"skip_lines": 2}, ["ab"]),
        ("a,b,c\na,c,NA\n", "null_values", {"null_values": "NA"}, ["abc", "ac"]),
        ("a,b\na,NA\n", "null_values", {"null_values": []}, ["ab", ["a", "NA"]]),
        ("a,b\n# note\nb\n", "comment_prefix", {"comment_prefix": "#"}, ["ab", "b"]),
        ("a b\na\nb\n", "separator", {"separator": " "}, ["ab", "a", "b"]),
        ("1,0,1\n0,1,1\n", "one-hot", {"dtype": pl.String}, ["101", "011"]),
        ("1 1 1 5\n1 2 1 6\n", "cspade", {"skip_columns": 3, "dtype": pl.String}, ["5", "6"]),
    ],
)
def test_ambiguous_file_names_the_option_that_resolves_it(
    read_baskets, content, option, options, expected
):
    with pytest.raises(ValueError, match=option):
        read_baskets(content)
    assert read_baskets(content, **options) == list(map(list, expected))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (R_EXPORT, {}, "has_header"),
        (R_EXPORT, {"has_header": True}, "skip_columns"),
        (R_EXPORT, {"skip_columns": 1}, "has_header"),
        (TWO_ROW_HEADER, {}, "skip_lines"),
        (TWO_ROW_HEADER, {"has_header": True}, "line 2.*skip_lines"),
        ("sales,march\nfirst,second\ntea,milk\ntea\nmilk,jam\njam\n", {}, "skip_lines"),
        ("Values,\nA,B\ntea,milk\n", {"has_header": True}, "line 2.*skip_lines"),
        ("tea,milk\ntea\n\nTotal: 2 rows\n", {}, "line 4.*footer"),
        ("1,5,7\n2,5\n3,7\n4,5,7\n5,7\n", {}, "skip_columns"),
        ("1,a\n1,b\n1,c\n", {}, "skip_columns"),
        ("1,a;b\n2,a\n", {"separator": ",", "skip_columns": 1}, "parse_items"),
        ("1,2.0\n2,\n", {}, "dtype=pl.Int64"),
        (PADDED_ONCE, {}, "null_values"),
        ("1,tea\n1,milk\n2,tea\n", {}, "baskets()"),
        ("['tea', 'milk']\n['milk', 'tea']\n", {}, "list_literal"),
        ("[1, 2]\n[2]\n", {}, "list_literal"),
        ("{a,b}\n{b}\n", {}, "list_literal"),
        ("1,\"['a', 'b']\"\n", {"skip_columns": 1}, "parse_items"),
        ("1 -1 1 2 3 -1 -2\n", {}, 'scan_sequences.*"spmf"'),
        ("1 -1 1 2 3 -1 -2\n", {"separator": " "}, 'scan_sequences.*"spmf"'),
        ("@ITEM=1=tea\n1 2\n", {"has_header": False}, '"spmf"'),
        ("% note\n@relation r\n@attribute a {t}\n@data\nt\n", {}, '"arff"'),
        ("1 10 2 C D\n1 15 1 A\n", {"separator": " "}, '"cspade"'),
        ("1 2:5:2 3\n", {"separator": " "}, "utilities"),
        ('a,"b\nc",d\n', {}, "line 1.*quoted field"),
        ("1 2\n", {"format": "spmf", "separator": ","}, "`separator` would be ignored"),
    ],
)
def test_file_that_would_be_misread_is_refused(read_baskets, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_baskets(content, **options)


def test_skipped_header_is_not_tokenized(read_baskets):
    assert read_baskets('"Item 1,Item 2\na,b\n', has_header=True) == [["a", "b"]]
    assert read_baskets(R_EXPORT, has_header=True, skip_columns=1)[:2] == [["tea", "milk"], ["tea"]]


@pytest.mark.parametrize(
    ("start", "late_line", "message"),
    [
        ("1,2\n", "007,5", "'007'.*pl.String"),
        ("1,2\n", "+7,5", r"'\+7'.*pl.String"),
        ("1 2\n", "3 -1 4 -1 -2", "SPMF"),
        ("a,b\n", "a;b", "separator"),
        ("a\n", "a,b", "separator"),
        ("a\n", "a b", "separator"),
        ("a,b\n", "a,NA", "null_values"),
        ("a,NA,NA\n", "NA,a,b", "null_values"),
        ("2,a,b\n", "a,b", "skip_columns"),
        ("a,b\n", "['a', 'b']", "list_literal"),
        ("a,b\n", "# end", "comment_prefix"),
    ],
)
def test_lines_after_the_sample_must_match_it(read_baskets, monkeypatch, start, late_line, message):
    monkeypatch.setattr(source, "SAMPLE_LINES", 4)
    with pytest.raises(ValueError, match=f"line 6.*{message}"):
        read_baskets(start * 5 + late_line)


def test_leading_zeros_after_a_full_sample(read_baskets):
    content = "1,2\n" * 20_002 + "007,5\n7,5\n"
    with pytest.raises(ValueError, match="line 20003"):
        read_baskets(content)
    assert read_baskets(content, dtype=pl.String)[-2:] == [["007", "5"], ["7", "5"]]


def test_repeated_header_is_refused(read_baskets):
    with pytest.raises(ValueError, match="line 3.*repeats the header"):
        read_baskets("x,y\na,b\nx,y\nb\n", has_header=True)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Categorical("shop"), pl.Enum(["a", "b"])])
def test_text_dtypes(read_baskets, dtype):
    assert read_baskets("a,b\nb\n", dtype=dtype) == [["a", "b"], ["b"]]


@given(
    st.lists(st.lists(st.text('ab ,;"é', min_size=1).map("x{}x".format), min_size=1), max_size=4),
    st.sampled_from(",;\t "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_the_csv_module_writes(read_baskets, baskets, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(baskets)
    options = {"has_header": False, "skip_columns": 0, "quoted_baskets": False}
    assert read_baskets(text.getvalue(), separator=separator, **options) == baskets


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_gives_every_line_on_every_collect(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_CHARACTERS", 64)
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_text, args=["a,b\nb\n" * 50], daemon=True).start()
    plan = pm.scan_baskets(pipe)
    for lazy_frame in (plan, plan, pickle.loads(pickle.dumps(plan))):
        assert lazy_frame.collect()["items"].to_list() == [["a", "b"], ["b"]] * 50


def test_public_files(data):
    def collect_sets(frame):
        return [set(items) for items in frame.collect()["items"]]

    stripped = pl.col("items").list.eval(pl.element().str.strip_chars())
    groceries = collect_sets(pl.scan_parquet(data / "baskets/groceries.parquet").select(stripped))
    assert collect_sets(pm.scan_baskets(data / "files/groceries.csv")) == groceries
    wide_baskets = collect_sets(pm.scan_baskets(data / "files/groceries_wide.csv", has_header=True))
    assert wide_baskets[:3] == groceries[:3]  # a few later names are spelled differently
    assert list(map(len, wide_baskets)) == list(map(len, groceries))
    assert collect_sets(pm.scan_baskets(data / "files/chess.dat")) == collect_sets(
        pl.scan_parquet(data / "baskets/chess.parquet")
    )
    assert (
        len(
            set.union(*collect_sets(pm.scan_baskets(data / "files/Market_Basket_Optimisation.csv")))
        )
        == 119
    )
    for name in ("groceries_wide", "BreadBasket_DMS"):
        with pytest.raises(ValueError, match="header"):
            pm.scan_baskets(data / f"files/{name}.csv")
