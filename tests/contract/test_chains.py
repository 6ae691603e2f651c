"""A selector never selects a column that a step of its chain uses as target, weight or key."""

import polars as pl
import polars.selectors as cs
import pytest

import polars_mine as pm
from tests.contract.test_representation import SMALL_BATCHES, supports_partitioned_fit
from tests.contract.transforms import assert_same_values, parametrize_cases

# Each step reads "feature", and names "reserved" in another role.
RESERVING_STEPS = {
    "target": pm.DecisionTree("feature", target="reserved", task="classify", name="output"),
    "weight": pm.KMeans("feature", k=2, weight="reserved", name="output"),
    "labels": pm.KMeans("feature", k=2, labels="reserved", name="output"),
    "by": pm.Normalize("feature", by="reserved"),
}


def build_inputs(case):
    """Return a frame, and the step of `case` with its columns given by name and by selector."""
    named = case.step(*case.args, **case.options)
    columns = named.bind_schema(case.frame.schema).column_names
    selector = cs.by_name(*columns, "reserved", require_all=False)
    row_index = pl.int_range(pl.len())
    frame = case.frame.with_columns(feature=row_index * 7 % 11, reserved=row_index % 2 + 1)
    return frame, named, case.step(selector, *case.args[1:], **case.options)


def get_step_columns(model):
    return [sorted(step.column_names) for step in model.steps]


@parametrize_cases(lambda case: case.step)
def test_selector_skips_the_reserved_columns_of_other_steps(case, subtests):
    frame, named, selecting = build_inputs(case)
    expected = sorted(named.bind_schema(frame.schema).column_names)
    for role, reserving in RESERVING_STEPS.items():
        with subtests.test(role):
            assert get_step_columns(frame.mine.fit(selecting, reserving))[0] == expected
    with subtests.test("target of an earlier step"):
        assert get_step_columns(frame.mine.fit(RESERVING_STEPS["target"], selecting))[1] == expected


@parametrize_cases(supports_partitioned_fit)
def test_selector_skips_reserved_columns_in_a_partitioned_fit(case):
    frame, named, selecting = build_inputs(case)
    model = frame.mine.fit(selecting, RESERVING_STEPS["by"], backend=SMALL_BATCHES)
    assert get_step_columns(model)[0] == sorted(named.bind_schema(frame.schema).column_names)


@parametrize_cases(lambda case: case.step)
def test_apply_does_not_read_the_target(case):
    frame, _, selecting = build_inputs(case)
    model = frame.mine.fit(selecting, RESERVING_STEPS["target"])
    expected = frame.mine.apply(model)
    assert expected["reserved"].equals(frame["reserved"], check_dtypes=True)
    assert_same_values(frame.drop("reserved").mine.apply(model), expected.drop("reserved"))


@pytest.mark.parametrize("verb", ["evaluate", "learning_curve"])
def test_cross_validation_does_not_leak_the_target(verb):
    row_index = pl.int_range(60)
    frame = pl.select(a=row_index * 7 % 11 / 99, b=row_index * 5 % 13 / 99, target=row_index % 2)
    predictor = pm.KNN(cs.starts_with("pc"), target="target", task="classify")
    actual, expected = (
        getattr(frame.mine, verb)(pm.PCA(columns, n_components=2), predictor, folds=3)
        for columns in (cs.numeric(), ["a", "b"])
    )
    assert_same_values(actual, expected)
