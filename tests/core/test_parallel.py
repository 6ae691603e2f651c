import io
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import polars_mine as pm
from polars_mine.core import memory, parallel

INTERRUPT_SCRIPT = """
import os, signal, threading
import numpy as np, polars as pl, polars_mine

incidence = np.random.default_rng(0).random((3000, 300)) < 0.5
frame = pl.DataFrame({"items": [np.flatnonzero(row) for row in incidence]})
frame.mine.itemsets(min_support=0.4)
options = dict(min_count=5, min_len=30)  # nothing is found, so no limit ends it
for run in (lambda: frame.mine.itemsets(**options), frame.lazy().mine.itemsets(**options).collect):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        run()
    except KeyboardInterrupt:
        print("stopped")
print(frame.mine.itemsets(min_support=0.4).height)
"""


@pytest.mark.compiled
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigint_cancels_a_search_and_the_next_call_succeeds():
    def reset_sigint_handler():  # a background test runner passes SIGINT on as ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", INTERRUPT_SCRIPT]
    output = subprocess.check_output(
        command, text=True, timeout=300, preexec_fn=reset_sigint_handler
    )
    assert output.split() == ["stopped", "stopped", "300"]


class FakeStderr(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


@pytest.mark.parametrize(
    ("is_terminal", "is_enabled", "is_shown"),
    [(True, True, True), (False, True, False), (True, False, False)],
)
def test_progress_shows_only_on_a_terminal(
    is_terminal, is_enabled, is_shown, monkeypatch, use_threads
):
    use_threads(2)
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(parallel, "_is_progress_enabled", True)
    monkeypatch.setattr(sys, "stderr", stderr := FakeStderr(is_terminal))
    pm.show_progress(is_enabled)
    pl.DataFrame({"items": [[1, 2], [2]]}).mine.itemsets(min_count=1)
    assert ("itemsets:" in stderr.getvalue()) == is_shown
    assert bool(stderr.getvalue()) == is_shown


def test_tasks_keep_their_order_and_raise_to_the_caller(use_threads):
    use_threads(3)
    assert parallel.map_tasks(lambda n, _: n * n, range(50)) == (np.arange(50) ** 2).tolist()
    with pytest.raises(ZeroDivisionError):
        parallel.map_tasks(lambda n, _: 1 / (n - 7), range(50))


def test_result_exceeding_memory_raises_before_allocation(monkeypatch):
    assert memory.get_available_bytes() > 0
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**8)
    with pytest.raises(pm.LimitError, match=r"16,777,215 itemsets.*0\.10 GB is available"):
        pl.DataFrame({"items": [list(range(24))]}).mine.itemsets(min_count=1)


def test_kernels_run_in_a_thread_that_outlives_the_main_thread():
    script = """
import threading
from polars_mine.core.parallel import map_tasks
def run_late():
    threading.main_thread().join()
    print(map_tasks(lambda task, task_queue: 2 * task, [1, 2, 3]))
threading.Thread(target=run_late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[2, 4, 6]\n"
