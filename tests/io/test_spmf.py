import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from polars_mine.io import source

NAMES = "@CONVERTED_FROM_TEXT\n@ITEM=1=tea\n@ITEM=2=size=L\n@ITEM=-1=|\n"


@pytest.fixture(scope="session")
def read_sequences(write_file):
    def read_columns(content, **options):
        return pm.scan_sequences(write_file(content), **options).collect().to_dict(as_series=False)

    return read_columns


def test_transactions(read_baskets):
    assert read_baskets("# note\n% note\n1 2 \n\n2\n", format="spmf") == [[1, 2], [2]]
    assert read_baskets(NAMES + "1 2\n2\n", format="spmf") == [["tea", "size=L"], ["size=L"]]
    assert read_baskets(NAMES + "1 3\n", format="spmf", dtype=pl.UInt32) == [[1, 3]]


def test_names_span_batches(read_baskets, monkeypatch):
    monkeypatch.setattr(source, "BATCH_CHARACTERS", 4)
    monkeypatch.setattr(source, "SAMPLE_LINES", 2)
    assert read_baskets(NAMES + "1 3\n@ITEM=3=jam\n", format="spmf") == [["tea", "jam"]]
    with pytest.raises(ValueError, match="line 4.*no metadata"):
        read_baskets("1 2\n" * 3 + NAMES.split("\n", 1)[1], format="spmf")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NAMES + "1 3\n", "line 5.*no @ITEM line"),
        (NAMES + "@ITEM=3=tea\n1 3\n", "line 5.*repeats"),
        ("1 -1 2 -1 -2\n", "scan_sequences"),
        ("1 2:5:2 3\n", "not an SPMF transaction"),
    ],
)
def test_invalid_transactions_are_refused(read_baskets, content, message):
    with pytest.raises(ValueError, match=message):
        read_baskets(content, format="spmf")


@given(st.lists(st.lists(st.lists(st.integers(0, 21), max_size=3), max_size=3), max_size=4))
def test_sequences_round_trip(read_sequences, sequences):
    lines = (
        " ".join([str(token) for event in events for token in (*event, -1)] + ["-2\n"])
        for events in sequences
    )
    assert read_sequences("".join(lines), format="spmf") == {"events": sequences}


def test_sequences_with_names_or_times(read_sequences):
    assert read_sequences("1 -1 1 2 3 -1 -2", format="spmf") == {"events": [[[1], [1, 2, 3]]]}
    named = read_sequences(NAMES + "1 -1 2 1 -2\n", format="spmf")
    assert named == {"events": [[["tea"], ["size=L", "tea"]]]}
    timed = read_sequences("<0> 1 2 -1 <5> 3 -1 -2\n", format="spmf")
    assert timed == {"events": [[[1, 2], [3]]], "times": [[0, 5]]}


@pytest.mark.parametrize("line", ["1 -1 2 -1", "1 -1 -2 2 -1 -2", "<0> 1 -1 -2", "a -1 -2"])
def test_invalid_sequences_are_refused(read_sequences, line):
    with pytest.raises(ValueError, match="line 2.*not an SPMF sequence"):
        read_sequences(f"1 -1 -2\n{line}\n", format="spmf")


def test_cspade_events_are_grouped_and_sorted(read_sequences):
    text = "2 15 1 E\n1 20 2 B A\n1 10 1 C\n"
    expected = {
        "sequence": [1, 2],
        "events": [[["C"], ["A", "B"]], [["E"]]],
        "times": [[10, 20], [15]],
    }
    assert read_sequences(text, format="cspade") == expected
    with_header = "sid,eid,size,items\n" + text.replace(" ", ",")
    assert read_sequences(with_header, format="cspade", separator=",", has_header=True) == expected
    assert read_sequences("1 1 2 7 8\n", format="cspade")["events"] == [[[7, 8]]]
    with pytest.raises(ValueError, match="line 4.*cSPADE event"):
        read_sequences(text + "3 10 2 A\n", format="cspade")
    with pytest.raises(ValueError, match="`has_header` would be ignored"):
        read_sequences(text, format="spmf", has_header=True)
