"""A large offset, scale, row or group costs no precision.

Each test first applies a moderate transformation, under which Float64 is accurate, to find the
result columns that are invariant. The extreme transformation must leave those columns unchanged.
"""

from dataclasses import replace

import polars as pl
import polars.selectors as cs
import pytest

from tests.contract.transforms import (
    ROW_INDEX_COLUMNS,
    assert_same_values,
    fit_case,
    get_equal_columns,
    get_feature_columns,
    is_float,
    is_text,
    map_features,
    map_inputs,
    map_values,
    parametrize_cases,
    round_features,
    run_case,
    scale_features,
    shift_features,
)

LARGE_OFFSET = 2**60


def depends_on_origin(case):
    """Whether the definition of the result refers to the point zero."""
    return (
        case.verb in ("bicluster", "spectrum")
        or case.options.get("metric") == "cosine"
        or case.options.get("method") in ("log", "yeo_johnson", "l2")
        or case.options.get("center") is False
    )


def encode_labels(result):
    """Replace text by the index of its first occurrence, since bin labels print coordinates."""
    labels = {series.name: series.to_list() for series in result if is_text(series.dtype)}
    return pl.DataFrame(
        result.to_dict()
        | {name: [values.index(value) for value in values] for name, values in labels.items()}
    )


def assert_invariant(compute_result, reference, moderate, extremes, subtests, may_refuse=False):
    expected = encode_labels(compute_result(reference))
    columns = get_equal_columns(expected, encode_labels(compute_result(moderate)), abs_tol=0)
    for label, extreme in extremes.items():
        with subtests.test(label):
            try:
                actual = encode_labels(compute_result(extreme))
            except ValueError as error:
                if may_refuse and "Float64" in str(error):
                    continue
                raise
            assert actual.height == expected.height
            assert_same_values(actual[columns], expected[columns], rel_tol=1e-6)


def fit_and_apply(case):
    return case.frame.mine.apply(fit_case(case))


def convert_to_integers(case):
    return scale_features(round_features(case, 1024), 1024)


@parametrize_cases(
    lambda case: get_feature_columns(case) and not depends_on_origin(case) and case.verb != "impute"
)
def test_large_offset_does_not_change_the_result(case, subtests):
    case = convert_to_integers(case)
    reference, moderate = (shift_features(case, offset, pl.Int64) for offset in (0, 5000))
    extremes = {"Int64": shift_features(case, LARGE_OFFSET, pl.Int64)}
    # Dynamic time warping and oblique splits refuse integers that Float64 would round.
    may_refuse = case.verb == "align_series" or case.options.get("split") == "oblique"
    if case.step:
        applied = {"Int64, apply": extremes["Int64"]}
        assert_invariant(fit_and_apply, reference, moderate, applied, subtests, may_refuse)
    extremes["Float64"] = shift_features(case, 2**44, pl.Float64)
    assert_invariant(run_case, reference, moderate, extremes, subtests, may_refuse)


@parametrize_cases(lambda case: case.keeps_rows and get_feature_columns(case))
def test_large_integers_are_preserved_or_refused(case):
    """A cell that the verb returns unchanged is also unchanged where Float64 cannot hold it."""
    small = shift_features(convert_to_integers(case), 2**20, pl.Int64)
    large = shift_features(convert_to_integers(case), LARGE_OFFSET, pl.Int64)
    try:
        actual = run_case(large)
    except ValueError as error:
        assert any(name in str(error) for name in [*get_feature_columns(case), "expression"])
        return
    small_result = run_case(small)
    for name in get_feature_columns(case):
        output = name if name in actual else "result"
        if output in actual and case.frame[name].dtype.is_float():
            cells = zip(small.frame[name], small_result[output], large.frame[name], actual[output])
            for small_input, small_output, large_input, large_output in cells:
                assert (
                    small_input is None
                    or small_input != small_output
                    or large_input == large_output
                )


@parametrize_cases(get_feature_columns)
def test_sums_of_squares_neither_overflow_nor_underflow(case, subtests):
    if case.options.get("method") == "log":
        case = map_features(case, lambda x: x.abs())
    extremes = {f"2**{power}": scale_features(case, 2.0**power) for power in (600, -600)}
    # Unscaled squared distances and variances are outside the range of Float64, so a verb may
    # refuse them. Scaled values are inside it.
    may_refuse = case.verb != "normalize" and "scale" not in case.options
    moderate = scale_features(case, 2.0**-20)
    assert_invariant(run_case, case, moderate, extremes, subtests, may_refuse)


def mixes_magnitudes(case):
    """Whether the method's definition leaves Float64 no digits beside a row at 1e20.

    Gower and k-prototypes add scaled differences to mismatches of 1. Mahalanobis and PCA decompose
    a covariance matrix.
    """
    metric = "gower" if case.verb == "kprototypes" else case.options.get("metric")
    return metric in ("gower", "mahalanobis") or "PCA" in repr(case.args)


def prepend_extreme_row(case, value):
    row = map_values(case.frame[:1], is_float, lambda x: x * 0 + value, get_feature_columns(case))
    return replace(case, frame=pl.concat([row, case.frame]))


@parametrize_cases(lambda case: get_feature_columns(case) and not depends_on_origin(case))
def test_extreme_row_does_not_change_the_other_rows(case):
    values = (1e4, 1e5, 1e6) if mixes_magnitudes(case) else (1e5, 1e7, 1e20)
    near, far, actual = (run_case(prepend_extreme_row(case, value)) for value in values)
    assert actual.height == far.height
    if case.keeps_rows:
        columns = get_equal_columns(near[1:], far[1:], rel_tol=1e-7, abs_tol=0)
        assert_same_values(actual[1:][columns], far[1:][columns], rel_tol=1e-6)
    elif near.height == far.height:
        for name in far.select(cs.float()).columns:
            is_invariant = (near[name] - far[name]).abs() < 1e-9 * far[name].abs()
            expected = far[[name]].filter(is_invariant)
            assert_same_values(actual[[name]].filter(is_invariant), expected, rel_tol=1e-6)


@parametrize_cases(lambda case: case.takes_by and get_feature_columns(case))
@pytest.mark.parametrize(("factor", "offset"), [(1e6, 1e20), (1e150, 0.0)])
def test_extreme_group_does_not_change_the_other_groups(case, factor, offset):
    group = case.frame.filter(shop="north").with_columns(shop=pl.lit("east"))
    group = map_values(group, is_float, lambda x: x * factor + offset, get_feature_columns(case))
    actual = case(pl.concat([group, case.frame]), by="shop").filter(
        pl.col("shop").ne_missing("east")
    )
    row_indices = cs.by_name(ROW_INDEX_COLUMNS, require_all=False) & ~cs.string()
    assert_same_values(actual.drop(row_indices), run_case(case, by="shop").drop(row_indices))


@parametrize_cases(lambda case: case.takes_by and case.verb != "format_rules")  # it returns text
def test_large_integer_keys_and_items_stay_distinct(case):
    text_values = [*"abcdefx", "north", "south"]
    is_pattern_verb = not set(case.frame.columns) & {"colour", "label", "text"}

    def run_with_identifiers(offset):
        identifiers = {value: offset + index for index, value in enumerate(text_values)}

        def encode_option(value):
            if isinstance(value, list):
                return [encode_option(member) for member in value]
            return identifiers.get(value, value) if isinstance(value, str) else value

        encoded = map_inputs(
            case,
            is_text,
            lambda x: x.replace_strict(identifiers, return_dtype=pl.Int64),
            None if is_pattern_verb else ["shop"],
        )
        options = {name: encode_option(value) for name, value in encoded.options.items()}
        result = run_case(
            replace(encoded, options=options) if is_pattern_verb else encoded, by="shop"
        )
        if is_pattern_verb and "traits" in result:  # text that names the items
            names = {f"items={offset + index}": f"items={index}" for index in range(9)}
            result = result.with_columns(pl.col("traits").list.eval(pl.element().replace(names)))
        return map_values(
            result,
            lambda dtype: dtype == pl.Int64,
            lambda x: pl.when(x >= offset).then(x - offset).otherwise(x),
        )

    assert_same_values(run_with_identifiers(LARGE_OFFSET), run_with_identifiers(0))
