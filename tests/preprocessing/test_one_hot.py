from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.contract.cases import make_table

PETS = pl.DataFrame({"pet": ["dog", "cat", "dog", "cat", "eel", "fox", None]})


def format_bits(frame):
    """Format each row as a string of ones and zeros, with a dash for null."""
    return [
        "".join("-" if value is None else str(int(value)) for value in row) for row in frame.rows()
    ]


@pytest.mark.parametrize(
    "values", [["b", "a", "b"], [10, 9, 10], [True, False], [date(2024, 1, 2), date(2024, 1, 1)]]
)
def test_onehot_equals_dummies_in_the_order_of_the_values(values):
    frame = pl.DataFrame({"before": 0, "x": values, "after": 0})
    result = frame.mine.binarize("x")
    low, high = (f"x_{value}".lower() for value in sorted(set(values)))
    assert result.columns == ["before", low, high, "after"]
    assert_frame_equal(result[low, high], frame["x"].to_dummies()[low, high].cast(pl.Boolean))


def test_binary_codes():
    result = PETS.mine.binarize("pet", method="binary")
    assert result.columns == ["pet_bit1", "pet_bit0"]
    assert format_bits(result) == ["01", "00", "01", "00", "10", "11", "--"]


def test_rare_values_share_one_column():
    result = PETS.mine.binarize("pet", min_count=2)
    assert result.columns == ["pet_cat", "pet_dog", "pet_other"]
    assert format_bits(result) == ["010", "100", "010", "100", "001", "001", "---"]
    assert format_bits(PETS.mine.binarize("pet", min_count=2, method="binary"))[3:6] == [
        "00",
        "10",
        "10",
    ]
    assert format_bits(PETS.mine.binarize("pet", min_count=9)) == ["1"] * 6 + ["-"]


def test_rare_column_does_not_collide_with_the_value_other():
    result = pl.DataFrame({"x": ["other", "other", "z"]}).mine.binarize("x", min_count=2)
    assert (result.columns, format_bits(result)) == (["x_other", "x_other_"], ["10", "10", "01"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["0000", "0010"]),
        ({"min_count": 2}, ["001", "001"]),
        ({"min_count": 2, "unseen": "null"}, ["---", "001"]),
        ({"method": "binary"}, ["--", "10"]),
        ({"method": "binary", "min_count": 2}, ["10", "10"]),
    ],
)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["yak", "eel"])])
def test_unseen_values(options, expected, dtype):
    model = PETS.mine.fit(pm.Binarize("pet", **options))
    assert (
        format_bits(pl.DataFrame({"pet": ["yak", "eel"]}).cast(dtype).mine.apply(model)) == expected
    )


def test_unseen_values_can_be_an_error():
    model = PETS.mine.fit(pm.Binarize("pet", unseen="error"))
    assert_frame_equal(PETS.mine.apply(model), PETS.mine.binarize("pet"))
    with pytest.raises(ValueError, match="\"pet\" holds 'yak'"):
        pl.DataFrame({"pet": ["yak"]}).mine.apply(model)


@pytest.mark.parametrize("method", ["onehot", "binary"])
@pytest.mark.parametrize("min_count", [1, 10])
def test_groups_are_encoded_independently(method, min_count):
    options = {"method": method, "min_count": min_count}
    grouped_result = make_table().mine.binarize("colour", by="shop", **options)
    for partition in make_table().partition_by("shop"):
        expected = partition.mine.binarize("colour", **options)
        group_result = grouped_result.filter(pl.col("shop").eq_missing(partition["shop"][0]))
        assert_frame_equal(group_result[expected.columns], expected)
        assert not any(series.any() for series in group_result.drop(expected.columns))


def test_a_lazy_frame_needs_declared_values():
    with pytest.raises(ValueError, match=r"apply.*fit"):
        PETS.lazy().mine.binarize("pet")
    sizes = pl.LazyFrame({"size": ["S"]}, {"size": pl.Enum(["S", "L"])})
    result = sizes.mine.binarize("size", keep=True, separator="=").collect()
    assert result.rows(named=True) == [{"size": "S", "size=S": True, "size=L": False}]


def test_a_column_with_no_values_makes_no_columns():
    frame = pl.DataFrame({"id": [1], "x": pl.Series([None], dtype=pl.String)})
    assert frame.mine.binarize("x").columns == ["id"]
    assert frame.clear().mine.binarize("x").columns == ["id"]


def test_errors():
    with pytest.raises(pm.LimitError, match=r'"id".*min_count'):
        pl.DataFrame({"id": range(20_000)}).mine.binarize("id")
    with pytest.raises(TypeError, match="discretize"):
        make_table().mine.binarize("x")
    with pytest.raises(ValueError, match=r'"a_b_c".*already exists'):
        pl.DataFrame({"a": ["b_c"], "a_b": ["c"]}).mine.binarize(["a", "a_b"])


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(5, 2)])
def test_a_model_of_integers_accepts_equal_values_in_another_dtype(dtype):
    model = pl.DataFrame({"x": [1, 2]}).mine.fit(pm.Binarize("x"))
    result = pl.DataFrame({"x": [2.0, 1.5, None]}).cast(dtype).mine.apply(model)
    assert result.rows() == [(False, True), (False, False), (None, None)]


def test_a_named_categorical_is_coded_like_text():
    frame = pl.DataFrame({"x": ["b", "a", None]})
    named = frame.cast(pl.Categorical("shop"))
    assert named.mine.binarize("x").equals(frame.mine.binarize("x"))


@pytest.mark.parametrize("method", ["onehot", "binary"])
def test_lazy_bins_give_the_columns_of_eager_bins(method):
    frame = pl.DataFrame({"x": range(1, 200)})
    lazy = frame.lazy().mine.discretize("x", bins=12).collect()
    expected = frame.mine.discretize("x", bins=12).mine.binarize("x", method=method)
    assert lazy.mine.binarize("x", method=method).equals(expected)


def test_max_columns_also_limits_binary_codes():
    with pytest.raises(pm.LimitError, match="would become 2 columns"):
        pl.DataFrame({"x": [1, 2, 3]}).mine.binarize("x", method="binary", max_columns=1)
