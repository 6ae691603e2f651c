import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm

SKEWED_FRAME = pl.DataFrame({"x": [1, 2, 100, 200, 10_000, 20_000]})
LOG_STEP = pm.Normalize("x", method="log")
EXPECTED_LABELS = [0, 0, 1, 1, 2, 2]


@pytest.fixture
def model():
    return SKEWED_FRAME.mine.fit(LOG_STEP, pm.KMeans("x", k=3))


@pytest.mark.parametrize("verb", ["kmeans", "fuzzy_cmeans"])
def test_the_verb_applies_earlier_steps_and_keeps_the_columns(model, verb):
    result = getattr(SKEWED_FRAME.mine, verb)("x", init=model)
    assert result["cluster"].to_list() == EXPECTED_LABELS
    assert_frame_equal(result[["x"]], SKEWED_FRAME)
    assert_frame_equal(getattr(SKEWED_FRAME.lazy().mine, verb)("x", init=model).collect(), result)


def test_expressions_apply_earlier_steps(model):
    assert SKEWED_FRAME["x"].mine.kmeans(init=model).to_list() == EXPECTED_LABELS
    assert (
        SKEWED_FRAME.select(pl.struct("x").mine.kmeans(init=model)).to_series().to_list()
        == EXPECTED_LABELS
    )


@pytest.mark.parametrize("backend", ["memory", "batches"])
@pytest.mark.parametrize("earlier_steps", [(), (LOG_STEP,)])
def test_fit_applies_earlier_steps_once(model, earlier_steps, backend, tmp_path):
    SKEWED_FRAME.mine.fit(*earlier_steps, pm.KMeans("x", init=model), backend=backend).save(
        tmp_path / "m"
    )
    assert_frame_equal(
        SKEWED_FRAME.mine.apply(pm.load(tmp_path / "m")), SKEWED_FRAME.mine.apply(model)
    )


def test_chain_with_different_steps_raises(model):
    with pytest.raises(ValueError, match=r"init=model\.summary\(\)"):
        SKEWED_FRAME.mine.fit(pm.Impute("x"), pm.KMeans("x", init=model))


def test_earlier_steps_impute_missing_values():
    frame = pl.DataFrame({"x": [0, 1, 2, None, 50]})
    model = frame.mine.fit(pm.Impute("x", method="median"), pm.KMeans("x", k=2))
    assert frame.mine.kmeans("x", init=model).rows()[3:] == [(None, 0), (50, 1)]


@pytest.mark.parametrize("columns", ["pc1", ["x", "y"], cs.numeric()])
def test_columns_may_name_the_inputs_or_the_outputs(columns):
    frame = pl.DataFrame({"x": [0, 1, 10, 11], "y": [0, 2, 20, 21]})
    model = frame.mine.fit(pm.PCA(["x", "y"], n_components=1), pm.KMeans("pc1", k=2))
    expected = frame.mine.apply(model)
    assert_frame_equal(frame.mine.kmeans(columns, init=model), expected["x", "y", "cluster"])
    assert_frame_equal(expected[["pc1"]].mine.kmeans("pc1", init=model), expected["pc1", "cluster"])


def test_series_accepts_single_column_model():
    model = pl.DataFrame({"x": [0, 1, 9]}).mine.fit(pm.KMeans("x", k=2))
    assert pl.Series("other", [8, 2]).mine.kmeans(init=model).to_list() == [1, 0]
