from itertools import compress

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from polars_mine.patterns.rules import redundancy, rule_set
from tests.patterns.datasets import build_basket_frame, parse_baskets
from tests.reference import rules as reference
from tests.reference.measures import compute_fisher_p

SIDES = ["antecedent", "consequent"]

# Repeated baskets make some rules significant.
repeated_basket_strategy = st.tuples(st.lists(st.integers(0, 4), max_size=6), st.integers(1, 7))
baskets_strategy = st.lists(repeated_basket_strategy, min_size=3, max_size=7).map(
    lambda pairs: [None, *(basket for basket, times in pairs for _ in range(times))]
)
# These `alpha` values give thresholds that no p-value of such small samples equals exactly.
test_options_strategy = st.fixed_dictionaries(
    {
        "alpha": st.sampled_from([0.0503, 0.307, 0.911]),
        "correction": st.sampled_from(["holm", "bonferroni", "bh", "none"]),
    }
)
seed_strategy = st.integers(0, 9)


def sample_rules(frame, seed):
    """Return a shuffled sample of the rules, in which many parent rules are missing."""
    rules = frame.mine.rules(min_count=1, min_confidence=0.3)
    return rules.sample(min(rules.height, 10 + 5 * seed), shuffle=True, seed=seed)


def format_rules(rules):
    return {
        f"{''.join(antecedent)}>{''.join(consequent)}"
        for antecedent, consequent in rules[SIDES].rows()
    }


@given(baskets_strategy, seed_strategy)
def test_redundant_matches_reference(baskets, seed):
    rules = sample_rules(build_basket_frame(baskets), seed)
    expected = reference.select_nonredundant(baskets, rules[SIDES].rows())
    assert rules.mine.prune_rules("redundant")[SIDES].rows() == expected


@given(baskets_strategy, seed_strategy, test_options_strategy, st.sampled_from([None, 60]))
def test_significant_matches_reference(baskets, seed, test_options, n_tests):
    n_tests = None if test_options["correction"] == "none" else n_tests
    rules = sample_rules(build_basket_frame(baskets), seed)
    p_values = [
        compute_fisher_p(*reference.count_rule(baskets, *rule)) for rule in rules[SIDES].rows()
    ]
    keep_mask = reference.apply_correction(
        p_values, **test_options, n_tests=n_tests or rules.height
    )
    pruned = rules.mine.prune_rules("significant", n_tests=n_tests, **test_options)
    assert pruned.rows() == list(compress(rules.rows(), keep_mask))


@given(baskets_strategy, seed_strategy, test_options_strategy, st.booleans())
def test_productive_matches_reference(baskets, seed, test_options, both_sides):
    frame = build_basket_frame(baskets)
    rules = sample_rules(frame, seed)
    p_values = [
        max(
            reference.compute_max_p_value(baskets, *rule),
            both_sides and reference.compute_max_p_value(baskets, *rule[::-1]),
        )
        for rule in rules[SIDES].rows()
    ]
    keep_mask = reference.apply_correction(p_values, **test_options, n_tests=rules.height)
    pruned = rules.mine.prune_rules(
        "productive", baskets=frame, both_sides=both_sides, **test_options
    )
    assert pruned.rows() == list(compress(rules.rows(), keep_mask))


@pytest.mark.parametrize("method", ["redundant", "productive"])
def test_large_input_paths_give_the_same_result(method, monkeypatch):
    patterns = "abcz x9, ab x9, ac x9, bc x9, az x2, defy x9, de x9, df x9, ey x5, ady x3, r x9"
    frame = parse_baskets(patterns).group_by("items").len("w")
    rules = frame.mine.rules(min_count=1, min_confidence=0.2, weight="w")
    grouped_rules = pl.concat(rules.with_columns(g=group) for group in range(9)).sample(
        fraction=0.4, seed=0
    )
    baskets = frame.join(grouped_rules.select("g").unique(), how="cross")
    options = {"baskets": baskets, "weight": "w", "by": "g"}
    expected = grouped_rules.mine.prune_rules(method, **options)
    assert 0 < expected.height < grouped_rules.height
    monkeypatch.setattr(rule_set, "_RULES_PER_HASH_TABLE", 3)
    monkeypatch.setattr(redundancy, "_MIN_RULES_FOR_EXTRA_PASS", 0)
    assert_frame_equal(grouped_rules.mine.prune_rules(method, **options), expected)
    with pytest.raises(ValueError, match="repeat"):
        pl.concat([grouped_rules, grouped_rules.tail(1)]).mine.prune_rules(method, **options)


def test_a_tie_is_redundant():
    rules = parse_baskets("pqz x2, pq, pz x4, p x2, qz, q x2").mine.rules(
        min_count=1, consequent="z"
    )
    assert format_rules(rules) - format_rules(rules.mine.prune_rules("redundant")) == {"pq>z"}


def test_a_distant_ancestor_makes_a_rule_redundant():
    frame = parse_baskets("pqrz x3, pqr, pq x3, pr x3, qr x3, pz x40")
    rules = frame.mine.rules(min_count=1, min_confidence=0, consequent="z")
    assert "pqr>z" not in format_rules(rules.mine.prune_rules())
    assert "pqr>z" in format_rules(rules.filter(pl.col("antecedent") != ["p"]).mine.prune_rules())


def test_productive_keeps_only_the_dependent_pairs():
    rng = np.random.default_rng(0)
    indicators = rng.random((3000, 13)) < [0.15] * 12 + [0.6]
    indicators[:, 1:6:2] |= indicators[:, 0:6:2] & (rng.random((3000, 3)) < 0.8)
    frame = pl.DataFrame({"items": [list(compress("abcdefghijklZ", row)) for row in indicators]})
    dependent_pairs = {"a>b", "b>a", "c>d", "d>c", "e>f", "f>e"}
    rules = frame.mine.rules(min_support=0.01, min_confidence=0.3)
    single_item_rules = rules.filter(pl.col("consequent").list.len() == 1)
    assert single_item_rules.height > 200
    assert (
        format_rules(single_item_rules.mine.prune_rules("productive", baskets=frame))
        == dependent_pairs
    )
    single_item_rules = rules.filter(pl.col("antecedent").list.len() == 1)
    assert "a>Zb" in format_rules(single_item_rules.mine.prune_rules("productive"))
    strict_options = {"baskets": frame, "both_sides": True, "alpha": 0.001}
    assert (
        format_rules(single_item_rules.mine.prune_rules("productive", **strict_options))
        == dependent_pairs
    )


@pytest.mark.parametrize("method", ["redundant", "significant", "productive"])
def test_counts_that_the_rules_lack_come_from_the_baskets(method):
    frame = parse_baskets("pqz x20, p x20, q x20, pz x2, z x5, r x20, rs x9, rsz")
    weighted_baskets = frame.group_by("items").len("w")
    rules = frame.mine.rules(min_count=1, min_confidence=0)
    expected = rules.mine.prune_rules(method, baskets=frame)[SIDES]
    assert 0 < expected.height < rules.height
    pruned = rules[SIDES].mine.prune_rules(method, baskets=weighted_baskets.lazy(), weight="w")
    assert_frame_equal(pruned, expected)


def test_a_missing_count_raises():
    frame = parse_baskets("pqz x20, p x30, q x30, pz, qz")
    rules = frame.mine.rules(min_count=1, min_confidence=0, consequent="z")
    assert format_rules(rules.mine.prune_rules("productive")) >= {"pq>z"}
    exact_rules = rules.filter(pl.col("confidence") == 1)
    with pytest.raises(ValueError, match=r"needs the count of .*`baskets=`"):
        exact_rules.mine.prune_rules("productive")
    with pytest.raises(ValueError, match="has 50 baskets.*is 82"):
        exact_rules.mine.prune_rules("productive", baskets=frame.head(50))
    with pytest.raises(ValueError, match="do not match them"):
        exact_rules.mine.prune_rules("productive", baskets=parse_baskets("pz x82"))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda rules: pl.concat([rules, rules]), r"repeat \['p'\] => \['q'\].*`by=`"),
        (lambda rules: rules.with_columns(n_baskets=pl.Series([3, 4])), "differ in.*`by=`"),
        (lambda rules: rules.with_columns(count=9), "inconsistent counts"),
        (lambda rules: rules.with_columns(pl.col("antecedent").shift()), "null or empty"),
    ],
)
def test_inconsistent_rules_are_refused(transform, message):
    rules = parse_baskets("pq x2, r").mine.rules(min_count=1).sort("antecedent")
    with pytest.raises(ValueError, match=message):
        transform(rules).mine.prune_rules()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "signficant"}, ValueError, 'Did you mean "significant"'),
        ({"correction": "fdr"}, ValueError, '"bh"'),
        ({"alpha": 5}, ValueError, "0.05"),
        ({"both_sides": True}, ValueError, "productive"),
        ({"weight": "w"}, ValueError, "pass that too"),
        ({"baskets": [["p"]]}, TypeError, "DataFrame or LazyFrame"),
        ({"baskets": build_basket_frame([[1]])}, TypeError, "never be equal"),
    ],
)
def test_arguments_are_checked_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        parse_baskets("pq").lazy().mine.rules(min_count=1).mine.prune_rules(**options)


def test_fewer_tests_than_rules_are_refused():
    with pytest.raises(ValueError, match="at least the 2 rules"):
        parse_baskets("pq").mine.rules(min_count=1).mine.prune_rules("significant", n_tests=1)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("redundant", {"alpha": 0.1}),
        ("redundant", {"correction": "bh"}),
        ("redundant", {"n_tests": 100}),
        ("significant", {"n_tests": 100, "correction": "none"}),
        ("significant", {"both_sides": True}),
    ],
)
def test_options_that_the_method_ignores_are_refused(method, options):
    rules = parse_baskets("pz x3").lazy().mine.rules(min_count=1)
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` would be ignored"):
        rules.mine.prune_rules(method, **options)


@pytest.mark.parametrize("method", ["redundant", "significant"])
@pytest.mark.parametrize("other_baskets", ["pz x4", "pz x2, q"])
def test_baskets_other_than_those_mined_are_refused(method, other_baskets):
    rules = parse_baskets("pz x3").mine.rules(min_count=1)
    with pytest.raises(ValueError, match="`baskets`"):
        rules.mine.prune_rules(method, baskets=parse_baskets(other_baskets))
