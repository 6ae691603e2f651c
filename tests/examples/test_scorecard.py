import runpy
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "scorecard.py"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def capture_output(*arguments):
        monkeypatch.setattr("sys.argv", [SCRIPT.name, *map(str, arguments)])
        namespace = runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out, namespace

    return capture_output


def test_the_sql_gives_calibrated_scores_in_duckdb(run_example):
    output, namespace = run_example()
    sql = output.split("\nSQL\n")[1]
    assert '"branch"' not in sql and '"late_payments" = -1' in sql
    new_loans = namespace["generate_loans"](20_000)
    scores = duckdb.sql(f"SELECT {sql} FROM new_loans").pl().to_series()
    assert scores.to_list() == new_loans.select(pl.sql_expr(sql)).to_series().to_list()
    risks = 1 / (1 + 50 * 2 ** ((scores.to_numpy() - 600) / 20))
    defaulted = new_loans["defaulted"].to_numpy()
    for rows in np.array_split(np.argsort(risks), 4):
        assert risks[rows].mean() == pytest.approx(defaulted[rows].mean(), abs=0.04)
    assert defaulted[risks > 0.3].mean() > 3 * defaulted[risks < 0.1].mean()


def test_reads_a_file(run_example, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,kind\n" + "".join(f"{i % 2},{'ab'[i % 2]}\n" for i in range(80)))
    output, _ = run_example(path, "--target", "kind", "--positive", "b")
    assert 'WHEN "x" >= 0.5 THEN -' in output
    with pytest.raises(SystemExit, match="2"):
        run_example(path, "--target", "kind")
