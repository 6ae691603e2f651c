import re
import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "classification.py"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def capture_output(*arguments):
        monkeypatch.setattr("sys.argv", [SCRIPT.name, *map(str, arguments)])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out

    return capture_output


def test_selection_finds_the_causes_and_helps_both_classifiers(run_example):
    output = run_example()
    tree, knn, selected_knn, selected_tree = map(float, re.findall(r": ([\d.]+)%", output))
    assert selected_tree > tree + 3 and selected_knn > knn + 3
    selected = set(re.findall(r"│ (\w+) +┆ [\d.]+ +┆ \d+ +┆ true", output))
    assert selected in ({"complaints", "plan", "months"}, {"complaints", "plan", "weeks"})


def test_reads_a_file(run_example, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,kind\n" + "".join(f"{i % 2},{i % 2}\n" for i in range(80)))
    assert run_example(path, "--target", "kind").count("100.0%") == 4
    with pytest.raises(SystemExit, match="1"):
        run_example(path, "--target", "knid")
