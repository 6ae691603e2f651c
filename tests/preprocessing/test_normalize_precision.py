"""`normalize` is accurate for any magnitude, offset and dtype."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_mine as pm
from tests.reference import preprocessing as naive

CENTERING_METHODS = ["zscore", "minmax", "robust"]
OFFSETS = [0, 1, 1, 4, 11, 12]


def normalize_with_every_api(frame, **options):
    """Yield "x" from the verb, the expression and a model."""
    by = options.pop("by", None)
    yield frame.mine.normalize("x", by=by, **options)["x"].to_list()
    expr = pl.col("x").mine.normalize(**options)
    yield frame.select(expr.over(by) if by else expr)["x"].to_list()
    model = frame.mine.fit(pm.Normalize("x", by=by, **options))
    yield frame.mine.apply(model)["x"].to_list()


@pytest.mark.parametrize("method", CENTERING_METHODS)
@pytest.mark.parametrize(
    "values", [[0.3] * 99 + [0.1 + 0.2], [0.3, 0.1 + 0.2], [1e20, np.nextafter(1e20, 0)]]
)
def test_a_column_constant_up_to_rounding_gives_zeros(method, values):
    for result in normalize_with_every_api(pl.DataFrame({"x": values}), method=method):
        assert result == [0] * len(values)


@pytest.mark.parametrize("method", [*CENTERING_METHODS, "rank"])
@pytest.mark.parametrize(
    ("dtype", "shift"),
    [
        (pl.Float64, 2**44),
        (pl.Int64, 2**52),
        (pl.Int64, 2**63 - 20),
        (pl.UInt64, 2**64 - 20),
        (pl.Int128, 2**120 + 3**60),
        (pl.Decimal(38, 2), 10**25),
        (pl.Datetime("us"), 17 * 10**14),
        (pl.Datetime("ns"), 17 * 10**17),
        (pl.Duration("ns"), -(2**60)),
    ],
)
def test_a_large_shift_of_one_group_changes_no_result(method, dtype, shift):
    values = pl.Series(
        [*OFFSETS, *(offset + shift for offset in OFFSETS), shift, None], dtype=pl.Int128
    )
    x = values.cast(pl.Int64 if dtype.is_temporal() else dtype).cast(dtype)
    frame = pl.DataFrame({"x": x, "g": [0] * 6 + [1] * 6 + [2, 3]})
    expected = naive.scale_values(OFFSETS, method)
    for result in normalize_with_every_api(frame, method=method, by="g"):
        assert result[:12] == pytest.approx([*expected, *expected], abs=1e-9)
        assert result[12:] == [0, None]
    for result in normalize_with_every_api(frame[6:12], method=method):
        assert result == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("method", ["zscore", "rank"])
def test_a_saved_model_of_nanoseconds_inverts_and_takes_another_unit(method, tmp_path):
    frame = pl.DataFrame({"x": [17 * 10**17 + 1000 * offset for offset in OFFSETS]})
    frame = frame.cast(pl.Datetime("ns"))
    frame.mine.fit(pm.Normalize("x", method=method)).save(tmp_path / "scales.mine")
    model = pm.load(tmp_path / "scales.mine")
    result = frame.cast(pl.Datetime("us")).mine.apply(model)
    assert result["x"].to_list() == pytest.approx(naive.scale_values(OFFSETS, method))
    assert model.invert(result).equals(frame)
    assert model.summary().width == 3


def test_array_elements_have_separate_origins():
    frame = pl.DataFrame(
        {"x": [[offset, 2**60 + offset] for offset in OFFSETS]}, {"x": pl.Array(int, 2)}
    )
    for result in normalize_with_every_api(frame):
        np.testing.assert_allclose(
            np.transpose(result), [naive.scale_values(OFFSETS, "zscore")] * 2
        )


def test_uint128_beyond_int128():
    frame = pl.DataFrame({"x": [0, 2**127 + 3]}, {"x": pl.UInt128})
    assert list(normalize_with_every_api(frame, method="minmax")) == [[0, 1]] * 3
    with pytest.raises(ValueError, match='"x" contains a value of magnitude'):
        frame.mine.discretize("x")


def test_a_constant_decimal_gives_zeros():
    frame = pl.DataFrame({"x": [Decimal("0.7")] * 3})
    assert list(normalize_with_every_api(frame)) == [[0, 0, 0]] * 3


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_squares_neither_overflow_nor_underflow(factor):
    for result in normalize_with_every_api(pl.DataFrame({"x": [-factor, 0.0, factor]})):
        assert result == pytest.approx([-1, 0, 1])
    rows = pl.DataFrame({"x": [[3 * factor, 4 * factor], [3.0, 4.0]]}, {"x": pl.Array(float, 2)})
    for result in normalize_with_every_api(rows, method="l2"):
        np.testing.assert_allclose(result, [[0.6, 0.8]] * 2)


@pytest.mark.parametrize("by", [None, "g"])
def test_repeats_and_chunks_give_identical_bits(by):
    frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=400_000), "g": 0})
    chunked = pl.concat(frame.iter_slices(7001), rechunk=False)
    expected = frame.mine.normalize("x", by=by)
    for source in (frame, chunked, chunked):
        assert source.lazy().mine.normalize("x", by=by).collect().equals(expected)


@pytest.mark.parametrize("method", ["l1", "l2"])
def test_a_row_norm_of_separate_columns_is_an_error(method):
    with pytest.raises(TypeError, match=r"pl\.struct"):
        pl.DataFrame({"a": [3], "b": [4]}).select(pl.col("a", "b").mine.normalize(method=method))
