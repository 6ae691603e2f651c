import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "survey_rules.py")


@pytest.fixture
def read_printed_rules(monkeypatch, capsys):
    def run_example(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, arguments)])
        runpy.run_path(SCRIPT, run_name="__main__")
        return [line.split("  ")[1] for line in capsys.readouterr().out.splitlines()[1:]]

    return run_example


def test_finds_the_two_planted_habits(read_printed_rules):
    cycling, driving = sorted(read_printed_rules("--then", "commute=bike", "commute=car"))
    assert cycling.startswith("age=[-inf, 3") and cycling.endswith("home=city => commute=bike")
    assert driving.startswith("home=country and income=[3") and driving.endswith("commute=car")


def test_reads_a_csv_of_labels_alone(read_printed_rules, tmp_path):
    (tmp_path / "pets.csv").write_text("id,pet,walks\n1,dog,yes\n2,dog,yes\n3,cat,no\n4,cat,\n")
    actual = read_printed_rules(tmp_path / "pets.csv", "--ignore", "id", "--then", "walks=yes")
    assert actual == ["pet=dog => walks=yes"]


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("table", "conclusion", "rule"),
    [
        ("titanic", "survived=[0.5, inf)", "pclass=[-inf, 1.5) and sex=female"),
        ("adult", "marital-status=Never-married", "relationship=Own-child"),
    ],
)
def test_public_tables(read_printed_rules, data, table, conclusion, rule):
    actual = read_printed_rules(data / "tables" / f"{table}.parquet", "--then", conclusion)
    assert any(rule in line and line.endswith(conclusion) for line in actual)


def test_a_missing_file_is_one_line(read_printed_rules, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        read_printed_rules(tmp_path / "nothing.csv")
    assert "nothing.csv" in capsys.readouterr().err
