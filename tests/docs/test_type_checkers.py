"""mypy and pyright follow a user's chain through `pm.mine`, and catch its mistakes."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """\
from typing import assert_type

import polars as pl
import polars_mine as pm

df = pl.DataFrame()
baskets = pm.mine(df.lazy()).baskets("product", per="order")
rules = pm.mine(pm.mine(baskets).itemsets(min_support=0.01)).rules(min_confidence=0.3)
assert_type(rules, pl.LazyFrame)
assert_type(pm.mine(df).recommend(rules.collect(), top=3), pl.DataFrame)
model = pm.mine(df).fit(pm.Impute("x"), pm.KMeans(["x", "y"], k=4, scale="zscore"))
assert_type(pm.mine(df).apply(model), pl.DataFrame)
assert_type(pm.mine(pl.col("x")).normalize(method="robust"), pl.Expr)
assert_type(pm.mine(df["x"]).discretize(bins=3), pl.Series)
pm.mine(rules).plot.rules("network", top=10).save("rules.png")

pm.mine(df).itemsets(min_suport=0.01)  # wrong
pm.mine(df).baskets("product", per="order", bye="store")  # wrong
pm.mine(df).normalize("x", method="zcore")  # wrong
pm.mine(df).kmeens("x", k=3)  # wrong
pm.mine(df).kmeans("x", k=3).collect()  # wrong
pm.mine(df).plot.rules("netwrk")  # wrong
pm.KMeans("x", k="3")  # wrong
"""


@pytest.mark.parametrize(
    "command",
    [["mypy"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda command: command[0],
)
def test_only_the_wrong_lines_are_reported(command, tmp_path):
    checker = command[0]
    if not find_spec(checker):
        pytest.skip(f'{checker} comes with the "lint" extra')
    if checker == "pyright" and not shutil.which("node"):
        pytest.skip("pyright needs Node")
    program = tmp_path / "chain.py"
    program.write_text(PROGRAM)
    # In the project directory mypy reuses its cache. The variable disables pyright's update check.
    report = subprocess.run(
        [sys.executable, "-m", *command, program],
        cwd=ROOT,
        env=os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},
        capture_output=True,
        text=True,
    )
    reported = set(map(int, re.findall(r"chain\.py:(\d+):.* error:", report.stdout)))
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert reported == wrong, report.stdout + report.stderr
