import re
import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "recommender.py"


def read_hit_rates(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", [SCRIPT.name, *map(str, arguments)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    return [float(rate) for rate in re.findall(r": ([\d.]+)%", capsys.readouterr().out)]


@pytest.mark.compiled
def test_rules_beat_best_sellers(monkeypatch, capsys):
    *rules, best_sellers = read_hit_rates(monkeypatch, capsys)
    assert min(rules) > best_sellers + 20


def test_reads_a_file(monkeypatch, capsys, tmp_path):
    (tmp_path / "baskets.csv").write_text("".join(f"a{i % 9},b{i % 9}\n" for i in range(300)))
    *rules, best_sellers = read_hit_rates(monkeypatch, capsys, tmp_path / "baskets.csv")
    assert best_sellers < 50 and rules == [100, 100, 100]
