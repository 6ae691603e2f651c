import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "market_basket.py")


@pytest.fixture
def run_example(monkeypatch, capsys):
    def capture_output(*arguments):
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *map(str, arguments)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr().out

    return capture_output


def parse_tables(output):
    """Return the cells of each printed table, without its header."""
    bodies = (table.split("└")[0].splitlines()[1:] for table in output.split("╞")[1:])
    return [[[cell.strip("│ ") for cell in row.split("┆")] for row in body] for body in bodies]


def test_reports_recover_the_planted_meals_and_bundle(run_example):
    meals = runpy.run_path(EXAMPLE)["MEALS"]
    rules, related_items, bundles = parse_tables(run_example())
    rule_items = [set(f"{row[0]}, {row[1]}".split(", ")) for row in rules]
    assert all(any(items <= set(meal) for items in rule_items[:4]) for meal in meals)
    assert related_items[0][0] == "milk" and related_items[0][1] in meals[3]
    assert bundles[0] == ["espresso machine, grinder", "50", "28500.00"]


def test_returns_offset_revenue_and_names_replace_codes(run_example, tmp_path):
    (path := tmp_path / "lines.csv").write_text(
        "o,p,name,n,price\n1,a,tea,3,2\n1,b,pot,1,20\n2,a,tea,-1,2\n2,b,pot,-1,20\n1,c,fee,1,9\n"
    )
    options = "--item p --per o --names name --revenue n price --exclude c"
    output = run_example(path, *options.split())
    rules, _, bundles = parse_tables(output)
    assert rules[0][2] == "1"
    assert bundles == [["tea, pot", "2", "4.00"]]


def test_baskets_and_order_lines_give_the_same_rules(run_example, tmp_path):
    (tmp_path / "baskets.csv").write_text("tea,milk\ntea\nmilk,tea,jam\n")
    (tmp_path / "lines.csv").write_text("o,p\n1,tea\n1,milk\n2,tea\n3,milk\n3,tea\n3,jam\n")
    printed = run_example(tmp_path / "baskets.csv")
    assert printed.startswith("12 rules")
    assert run_example(tmp_path / "lines.csv", "--item", "p", "--per", "o") == printed


def test_a_missing_file_is_one_line(run_example, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_example(tmp_path / "absent.csv")
    assert "absent.csv" in capsys.readouterr().err


def test_monthly_trend_reports_a_planted_change(run_example, tmp_path):
    partners = {"2026-01-15": ["milk", "jam", "jam", "jam"], "2026-02-15": ["milk"] * 4}
    orders = [(day, partner) for day, names in partners.items() for partner in names * 20]
    lines = [
        f"{order},{day},{item}"
        for order, (day, partner) in enumerate(orders)
        for item in ("tea", partner)
    ]
    path = tmp_path / "lines.csv"
    path.write_text("\n".join(["order,day,item", *lines]))
    output = run_example(path, "--item", "item", "--per", "order", "--time", "day")
    assert ["2026-02", "tea", "milk", "1.00", "0.75"] in parse_tables(output)[-1]
