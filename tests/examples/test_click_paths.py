import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "click_paths.py"


def run_example(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", [SCRIPT.name, *map(str, arguments)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.compiled
def test_finds_the_funnel(monkeypatch, capsys):
    journeys, next_clicks = run_example(monkeypatch, capsys).split("The very next click")
    assert "home > search > product > cart > checkout" in journeys
    assert "home ┆ search" in next_clicks and "blog" not in next_clicks


def test_a_break_in_a_file_ends_a_journey(monkeypatch, capsys, tmp_path):
    lines = ["visitor,time,page", "1,2026-01-01 09:00,a", "1,2026-01-01 09:05,b"]
    (tmp_path / "clicks.csv").write_text("\n".join([*lines, "1,2026-01-01 11:00,c"]))
    journeys, _ = run_example(monkeypatch, capsys, tmp_path / "clicks.csv").split("The very next")
    assert "a > b" in journeys and "b > c" not in journeys
