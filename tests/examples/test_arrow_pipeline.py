import runpy
from pathlib import Path

import polars as pl

SCRIPT = Path(__file__).parents[2] / "examples" / "arrow_pipeline.py"


def test_the_planted_rules_survive_each_format(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("sys.argv", [SCRIPT.name, str(tmp_path)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    printed = capsys.readouterr().out
    assert "['torch'] => ['batteries']" in printed
    assert printed.count("recommend pegs") == 3
    written = pl.read_csv(tmp_path / "rules.csv").select("antecedent", "consequent").rows()
    assert set(written) == {("torch", "batteries"), ("tent", "pegs"), ("stove", "gas")}
