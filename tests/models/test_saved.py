"""Saved model files of every format still load and reproduce their recorded output."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.models.generate_fixtures import FIXTURE_DIRECTORIES, get_frame_paths

MODEL_PATHS = {
    version: sorted(directory.glob("*.mine")) for version, directory in FIXTURE_DIRECTORIES.items()
}


def assert_reproduces_output(model, model_path):
    rows, expected = map(pl.read_parquet, get_frame_paths(model_path))
    assert_frame_equal(rows.mine.apply(model), expected, rel_tol=1e-9, abs_tol=1e-12)


@pytest.mark.parametrize("path", MODEL_PATHS[1] + MODEL_PATHS[2], ids=lambda path: path.stem)
def test_fixture_reproduces_its_recorded_output(path):
    assert_reproduces_output(pm.load(path), path)


@pytest.mark.parametrize("path", MODEL_PATHS[1], ids=lambda path: path.stem)
def test_migrated_model_round_trips_in_the_current_format(path, tmp_path):
    migrated = pm.load(path)
    migrated.save(tmp_path / "model.mine")
    reloaded = pm.load(tmp_path / "model.mine")
    assert repr(reloaded) == repr(migrated)
    assert_frame_equal(reloaded.summary(), migrated.summary(), check_exact=True)
    assert_reproduces_output(reloaded, path)


def test_every_step_has_a_fixture_in_the_current_format():
    actual = {type(step) for path in MODEL_PATHS[2] for step in pm.load(path).steps}
    exports = [getattr(pm, name) for name in pm.__all__]
    expected = {
        value for value in exports if isinstance(value, type) and pm.Step in value.mro()[1:]
    }
    assert actual == expected, "Run: python -m tests.models.generate_fixtures"
