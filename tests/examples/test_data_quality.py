import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "data_quality.py"


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [SCRIPT.name, *map(str, arguments)])
    runpy.run_path(str(SCRIPT), run_name="__main__")


@pytest.mark.compiled
def test_finds_the_planted_faults():
    example = runpy.run_path(str(SCRIPT))
    sections = example["build_report"](example["read_table"](None), radius=0)
    assert sections["Columns"]["missing"].to_list() == [40, 0, 0]
    assert sections["Columns with outlying values"].rows() == [("age", 2, 999)]
    assert sections["Rows farthest from all others"]["row number"][:2].to_list() == [8, 7]
    assert sections["Possible misspellings"]["value"].to_list() == [["Sheffield", "Shefield"]]
    assert sections["Sets of repeated rows"]["rows"].to_list() == [
        [row, row + 1950] for row in range(50, 55)
    ]


def test_reads_a_file(monkeypatch, capsys, tmp_path):
    (tmp_path / "towns.csv").write_text("id,town\n1,Leeds\n2,York\n3,Leeds\n")
    run_example(monkeypatch, tmp_path / "towns.csv", "--ignore", "id")
    assert "Sets of repeated rows: 1" in capsys.readouterr().out


def test_a_missing_file_is_a_message(monkeypatch, capsys, tmp_path):
    with pytest.raises(SystemExit):
        run_example(monkeypatch, tmp_path / "absent.csv")
    assert "No such file" in capsys.readouterr().err
