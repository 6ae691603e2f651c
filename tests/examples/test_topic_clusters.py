import runpy
from pathlib import Path

import polars as pl

SCRIPT = Path(__file__).parents[2] / "examples" / "topic_clusters.py"


def test_the_planted_topics_are_described(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [SCRIPT.name])
    topic_words = runpy.run_path(str(SCRIPT), run_name="__main__")["TOPIC_WORDS"]
    headings = capsys.readouterr().out.splitlines()[::2]
    terms = [sorted(heading.split(": ")[1].split()) for heading in headings]
    assert terms == [sorted(words) for words in topic_words]


def test_embeddings_take_precedence_over_words(monkeypatch, capsys, tmp_path):
    embeddings = pl.Series([[1, 0], [1, 0.1], [0, 1]], dtype=pl.Array(pl.Float32, 2), strict=False)
    path = tmp_path / "texts.parquet"
    pl.DataFrame({"text": ["car", "auto", "car"], "embedding": embeddings}).write_parquet(path)
    monkeypatch.setattr("sys.argv", [SCRIPT.name, str(path), "-k", "2"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert "(2 texts): auto car" in capsys.readouterr().out
