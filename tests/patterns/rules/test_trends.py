import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.patterns.datasets import baskets_strategy, build_basket_frame, parse_baskets
from tests.reference import rules as reference
from tests.reference.measures import compute_fisher_p

SIDES = [([0], [1]), ([1, 2], [3]), ([4], [0, 5])]
RULES = pl.DataFrame(SIDES, ["antecedent", "consequent"], orient="row")


@given(
    st.lists(baskets_strategy, min_size=1, max_size=4),
    st.sampled_from(["previous", "first"]),
    st.sampled_from(["holm", "bonferroni", "bh"]),
)
def test_changes_and_p_values_equal_the_definition(periods, baseline, correction):
    frames = [build_basket_frame(rows).with_columns(t=t) for t, rows in enumerate(periods)]
    frame, changes, p_values = pl.concat(frames[::-1]), [], []
    for index, baskets in enumerate(periods):
        baseline_baskets = periods[0 if baseline == "first" else index - 1]
        for sides in SIDES:
            new, old = (
                reference.count_rule(rows, *sides)[:2] for rows in (baskets, baseline_baskets)
            )
            if is_defined := index and new[1] and old[1]:
                margins = new[0] + old[0], new[1] + old[1]
                tails = (compute_fisher_p(*counts, *margins) for counts in (new, old))
                p_values.append(min(2 * min(tails), 1))
            changes.append(new[0] / new[1] - old[0] / old[1] if is_defined else None)
    unadjusted, adjusted = (
        frame.mine.compare_rules(RULES, period="t", baseline=baseline, correction=method)
        for method in ("none", correction)
    )
    assert adjusted["confidence_change"].to_list() == pytest.approx(changes)
    assert unadjusted["p_value"].drop_nulls().to_list() == pytest.approx(p_values)
    for alpha in (0.1234, 0.5678, 0.9876):
        expected = reference.apply_correction(p_values, alpha, correction, len(p_values))
        assert (adjusted["p_value"].drop_nulls() <= alpha).to_list() == expected


def test_only_the_planted_change_is_significant():
    rng, months = np.random.default_rng(0), np.arange(3000) % 6
    is_bought = rng.random((3000, 8)) < 0.4
    is_bought[:, 1] |= is_bought[:, 0] & (months >= 4) & (rng.random(3000) < 0.6)
    rows, items = is_bought.nonzero()
    lines = pl.DataFrame({"order": rows, "month": months[rows], "item": items})
    baskets = lines.mine.baskets("item", per="order", by="month")
    rules = baskets.mine.rules(min_count=1, max_len=2, min_confidence=0, antecedent=0)
    changes = baskets.mine.compare_rules(rules, period="month").filter(pl.col("p_value") < 0.05)
    assert changes["month", "antecedent", "consequent"].rows() == [(4, [0], [1])]


def test_baskets_with_a_missing_period_are_excluded():
    frame = build_basket_frame([[0, 1]] * 3).with_columns(t=pl.Series([1.0, None, np.nan]))
    assert frame.mine.compare_rules(RULES.head(1), period="t")["t", "count"].rows() == [(1, 1)]


def test_period_is_checked_at_the_call():
    frame = parse_baskets("pq").with_columns(t=1).lazy()
    with pytest.raises(ValueError, match="not in `by`"):
        frame.mine.compare_rules(RULES, period="t", by="t")
    with pytest.raises(ValueError, match="all periods together"):
        frame.mine.compare_rules(frame.mine.rules(min_count=1, by="t"), period="t")
