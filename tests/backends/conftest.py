import os
import signal
from contextlib import contextmanager
from itertools import count

import pytest

import polars_mine as pm


@pytest.fixture(scope="session")
def client():
    from distributed import Client, LocalCluster

    loopback_options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    worker_options = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    with LocalCluster(**loopback_options, **worker_options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(params=["batches", "dask"])
def backend(request):
    """Each backend, with a budget smaller than the tests' frames."""
    if request.param == "dask":
        return request.getfixturevalue("client")
    return pm.Batches(memory=100_000)


@pytest.fixture
def lose_worker(client, monkeypatch):
    """A context manager that kills one worker at the start of wait number `wait_index`."""
    from polars_mine.backends import dask

    @contextmanager
    def kill_worker(wait_index, before_kill=lambda: None):
        gather, wait_counter = dask._gather_results, count(1)
        client.wait_for_workers(2)
        worker_pid = min(client.run(os.getpid).values())

        def kill_and_gather(*arguments):
            if next(wait_counter) == wait_index:
                before_kill()
                os.kill(worker_pid, signal.SIGKILL)
            return gather(*arguments)

        monkeypatch.setattr(dask, "_gather_results", kill_and_gather)
        yield
        monkeypatch.undo()
        assert next(wait_counter) > wait_index
        client.wait_for_workers(2)

    return kill_worker
