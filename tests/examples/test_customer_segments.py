import runpy
import sys
from datetime import date
from pathlib import Path

import polars as pl
import pytest

import polars_mine as pm

SCRIPT = str(Path(__file__).parents[2] / "examples" / "customer_segments.py")


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    def run_with(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, arguments)])
        return runpy.run_path(SCRIPT, run_name="__main__")

    return run_with


@pytest.mark.compiled
def test_finds_the_four_kinds_of_customer(run_example, capsys):
    names = run_example()
    assert "1,200 customers in 4 segments" in capsys.readouterr().out
    customers = names["aggregate_customers"](date(2025, 11, 30), names["generate_order_lines"]())
    scored = customers.mine.apply(pm.load("segments.mine")).with_columns(
        kind=pl.col("customer") % 4
    )
    assert scored.mine.compare_clusters("kind", "segment")["purity"].item() > 0.95


@pytest.mark.compiled
def test_reads_real_order_lines(run_example, capsys, data):
    columns = "--customer CustomerID --order InvoiceNo --time InvoiceDate --quantity Quantity"
    run_example(data / "orders/online_retail.parquet", *columns.split(), "--price", "UnitPrice")
    printed = capsys.readouterr().out
    assert "high spend" in printed and "null" in printed.partition("new customer):")[2]


def test_a_missing_file_is_reported(run_example, capsys):
    with pytest.raises(SystemExit):
        run_example("absent.parquet")
    assert "absent.parquet" in capsys.readouterr().err
