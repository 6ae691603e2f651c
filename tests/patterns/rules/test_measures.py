import math
import re
from itertools import product
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from scipy.stats import hypergeom

from tests.patterns.datasets import CUISINES, baskets_strategy, build_basket_frame, parse_baskets
from tests.reference import measures as reference
from tests.reference.itemsets import count_all_itemsets

COUNT_COLUMNS = ["count", "antecedent_count", "consequent_count", "n_baskets"]
TABLES = [(a, a + b, a + c, a + b + c + d) for a, b, c, d in product([0, 1, 2, 5, 19], repeat=4)]


def compute_measures(tables, names=None, dtype=pl.Int64):
    frame = pl.DataFrame(tables, dict.fromkeys(COUNT_COLUMNS, dtype), orient="row")
    return frame.mine.measures(names).drop(COUNT_COLUMNS)


def test_every_measure_equals_its_definition():
    tables = [table for table in TABLES if min(table[1:3]) > 0 and max(table[1:3]) < table[3]]
    for table, row in zip(
        tables, compute_measures(tables).fill_null(math.nan).iter_rows(named=True)
    ):
        expected = {name: float(n) for name, n in reference.compute_measures(*table).items()}
        assert row == pytest.approx(expected, rel=1e-11, abs=1e-14, nan_ok=True), table


def test_no_table_gives_nan_and_a_null_count_gives_null():
    assert not any(column.is_nan().any() for column in compute_measures(TABLES))
    assert set(compute_measures([(None, 2, 3, 9), (1, 2, None, 9)]).unpivot()["value"]) == {None}


@pytest.mark.parametrize(
    "table",
    [
        (3, 2, 5, 9),
        (3, 5, 2, 9),
        (-1, 2, 3, 9),
        (1, 10, 1, 9),
        (1, 1, 10, 9),
        (1, 6, 6, 10),
        (0, 2**63 - 1, 2**63 - 1, 2**63 - 1),
        (0, 0, 1, -(2**63)),
    ],
)
def test_inconsistent_rule_counts_are_refused(table):
    with pytest.raises(ValueError, match="inconsistent counts.*score_rules"):
        compute_measures([(1, 2, 3, 9), table], "jaccard")


def test_itemset_count_above_an_item_count_is_refused():
    itemsets = pl.DataFrame({"itemset": [[1], [2], [1, 2]], "count": [2, 5, 3], "n_baskets": 9})
    with pytest.raises(ValueError, match=r"\[1, 2\] has inconsistent counts.* is 3.*count 2"):
        itemsets.mine.measures()
    with pytest.raises(ValueError, match="inconsistent counts"):
        itemsets.mine.rules(measures="jaccard")


def test_docs_give_the_range_of_every_measure():
    page = (Path(__file__).parents[3] / "docs" / "measures.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\S+) to (\S+) \|", page.split("## Itemsets")[0], re.M)
    result = compute_measures([table for table in TABLES if table[0]])
    assert sorted(name for name, *_ in rows) == sorted(result.columns)
    for name, *bounds in rows:
        low, high = (float(bound.replace("∞", "inf")) for bound in bounds)
        assert result[name].is_between(low - 1e-12, high + 1e-12).all(), name


def test_rules_with_confidence_one():
    rules = parse_baskets("pqz x2, pz x3, z x2").mine.rules(min_count=1).mine.measures()
    by_sides = {(*row["antecedent"], ">", *row["consequent"]): row for row in rules.to_dicts()}
    rule = by_sides["q", ">", "p"]
    assert (rule["lift"], rule["conviction"], rule["odds_ratio"]) == (1.4, math.inf, math.inf)
    assert rule["fisher_p"] == pytest.approx(10 / 21, rel=1e-13)
    assert by_sides["p", ">", "z"]["conviction"] is None


def test_causal_confidence_averages_the_rule_and_its_contrapositive():
    baskets = [["x", "y"]] * 4 + [["x"]] + [["y"]] * 3 + [[]] * 2
    rules = pl.DataFrame({"items": baskets}).mine.rules(min_count=1, antecedent="x")
    result = rules.mine.measures("causal_confidence")["causal_confidence"].item()
    assert result == pytest.approx((4 / 5 + 2 / 3) / 2)


def test_independent_sides_give_exactly_zero():
    names = ["leverage", "phi", "chi_squared", "mutual_information", "kappa", "zhang", "yule_q"]
    assert set(compute_measures([(3 * 7, 3 * 10**5, 7 * 10**4, 10**9)], names).row(0)) == {0}


def test_uint32_counts_do_not_overflow():
    table = [(10**9, 2 * 10**9, 15 * 10**8, 4 * 10**9)]
    assert compute_measures(table, dtype=pl.UInt32).equals(compute_measures(table))


@pytest.mark.parametrize(
    "table",
    [
        (11, 15, 2513, 9835),
        (900, 2000, 3000, 50_000),
        (5, 900, 900, 10_000),
        (60, 5000, 10**4, 10**6),
    ],
)
def test_extreme_tails_keep_relative_precision(table):
    joint_count, lhs_count, rhs_count, total = table
    distribution = hypergeom(total, lhs_count, rhs_count)
    expected = (
        distribution.sf(joint_count - 1),
        distribution.cdf(joint_count - 1),
        joint_count / distribution.ppf(0.99),
    )
    actual = compute_measures([table], ["fisher_p", "hyper_confidence", "hyper_lift"]).row(0)
    assert actual == pytest.approx(expected, rel=1e-8, abs=0)


def test_fisher_on_a_trillion_baskets():
    n = 10**12
    exact = reference.compute_fisher_p(3, 10**9, 40, n)
    assert compute_measures([(3, 10**9, 40, n)], "fisher_p").item() == pytest.approx(
        float(exact), 1e-12
    )


@given(baskets_strategy)
def test_measures_of_itemsets_equal_their_definition(baskets):
    frame, (counts, _) = build_basket_frame(baskets), count_all_itemsets(baskets)
    all_itemsets = frame.mine.itemsets(min_count=1).mine.measures()
    closed_itemsets = frame.mine.itemsets(min_count=1, kind="closed").mine.measures(baskets=frame)
    for row in pl.concat([all_itemsets, closed_itemsets], how="diagonal").iter_rows(named=True):
        items = [counts[frozenset([item])] for item in row["itemset"]]
        assert row["all_confidence"] == row["count"] / max(items)
        assert row["cross_support"] == min(items) / max(items)


def test_a_missing_item_count_raises():
    closed_itemsets = parse_baskets(CUISINES).mine.itemsets(min_count=3, kind="closed")
    with pytest.raises(ValueError, match=r"count of \['A'\].*`baskets=`"):
        closed_itemsets.mine.measures()
    with pytest.raises(ValueError, match="has 9 baskets.*is 10"):
        closed_itemsets.mine.measures(baskets=parse_baskets(CUISINES).head(9))


def test_arguments_are_checked_at_the_call():
    baskets = parse_baskets(CUISINES).lazy()
    rules = baskets.mine.rules(min_count=3)
    with pytest.raises(ValueError, match='Did you mean "kulczynski"'):
        rules.mine.measures("kulczinski")
    with pytest.raises(ValueError, match='one of "all_confidence", "cross_support"'):
        baskets.mine.itemsets(min_count=3).mine.measures("conviction")
    with pytest.raises(ValueError, match="score_rules"):
        rules.drop("antecedent_count").mine.measures("phi")
    with pytest.raises(ValueError, match="`baskets` would be ignored.*score_rules"):
        rules.mine.measures("phi", baskets=baskets)
    with pytest.raises(TypeError, match="integer counts"):
        rules.cast({"count": pl.Float64}).mine.measures("phi")
