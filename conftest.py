import os
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import polars_mine as pm
from polars_mine.core import parallel

# No deadline: the first example of a property may compile kernels.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("POLARS_MINE_EXAMPLES", "40")),
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("compiled") and int(os.environ.get("NUMBA_DISABLE_JIT", "0")):
        pytest.skip("too large to run interpreted")


@pytest.fixture(autouse=True, scope="session")
def _add_doctest_names(doctest_namespace):
    doctest_namespace.update(pl=pl, pm=pm)


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets."""
    directory = os.environ.get("POLARS_MINE_DATA")
    if not directory:
        pytest.skip("POLARS_MINE_DATA does not name the directory of public data sets")
    return Path(directory)


@pytest.fixture
def use_threads(monkeypatch):
    """A function that makes every job, however small, run on `thread_count` threads."""

    def set_thread_count(thread_count):
        monkeypatch.setattr(parallel, "_MIN_COST_FOR_THREAD", 0)
        monkeypatch.setattr(parallel, "_get_polars_thread_count", lambda: thread_count)

    return set_thread_count


@pytest.fixture(autouse=True, scope="session")
def _check_stored_tables():
    """Check every model that any test fits against its steps' `declare_tables`."""
    initialize = pm.Model.__init__

    def initialize_and_check(model, steps, fitted_states):
        initialize(model, steps, fitted_states)
        for step, fitted_state in zip(steps, fitted_states):
            step.check_tables(fitted_state)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pm.Model, "__init__", initialize_and_check)
        yield
