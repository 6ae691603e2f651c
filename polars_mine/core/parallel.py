"""Runs kernels on a thread pool, while the calling thread handles Ctrl-C and shows progress."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

import polars as pl
lazy from tqdm import tqdm

from polars_mine.core.validation import check_boolean
from polars_mine.kernels.runtime.task_queue import (
    TaskQueue,
    cancel_tasks,
    claim_task,
    create_task_queue,
    get_progress,
)


class ThreadPool:
    """Worker threads that start on demand and end after `close`.

    Unlike `ThreadPoolExecutor`, it accepts work after the main thread has ended.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread_count = 0

    def submit_copies[R](self, function: Callable[[], R], copy_count: int) -> list[Future[R]]:
        """Call `function` `copy_count` times concurrently, and return a future for each call."""
        while self._thread_count < copy_count:
            self._thread_count += 1
            Thread(target=self._process_queue, name="polars_mine").start()
        futures: list[Future[R]] = [Future() for _ in range(copy_count)]
        for future in futures:
            self._queue.put(partial(_resolve_future, future, function))
        return futures

    def close(self) -> None:
        """Let the threads end after their current calls, without waiting for them."""
        self._queue.put(None)

    def _process_queue(self) -> None:
        while (task := self._queue.get()) is not None:
            task()
            del task  # release its arrays while this thread is idle
        self._queue.put(None)


def _resolve_future[R](future: Future[R], function: Callable[[], R]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


_POLL_SECONDS = 0.05
_PROGRESS_DELAY_SECONDS = 2.0
_MIN_COST_FOR_THREAD = 200_000  # in simple operations; about the cost of a thread handoff

_is_progress_enabled = True
_is_single_threaded = ContextVar("is_alone", default=False)


def show_progress(enabled: bool) -> None:
    """Enable or disable progress bars for the whole process. They are enabled by default.

    A bar appears after two seconds of work, in a terminal or a notebook, never in a pipe.

    Parameters
    ----------
    enabled
        Whether to show progress bars.

    Returns
    -------
    None

    Examples
    --------
    >>> pm.show_progress(False)
    >>> pm.show_progress(True)
    """
    global _is_progress_enabled
    check_boolean("enabled", enabled)
    _is_progress_enabled = enabled


def get_thread_count() -> int:
    return 1 if _is_single_threaded.get() else _get_polars_thread_count()


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run kernels on the calling thread, for a caller that has its own scheduler."""
    token = _is_single_threaded.set(True)
    try:
        yield
    finally:
        _is_single_threaded.reset(token)


@cache
def _get_polars_thread_count() -> int:
    # Inside a `map_batches` callback Polars reports one thread, so query from a new thread.
    with closing(ThreadPool()) as pool:
        return pool.submit_copies(pl.thread_pool_size, 1)[0].result()


class Job:
    """One execution of a verb, with its thread pool and its progress bar."""

    def __init__(self, title: str) -> None:
        self.pool = ThreadPool()
        self._title = title
        self._start_time = time.monotonic()
        self._progress_bar: Any = None

    def update_progress(self, completed: int, total: int) -> None:
        """Show `completed` of `total` units of the current stage, and raise a pending Ctrl-C."""
        if threading.current_thread() is not threading.main_thread():
            # Python raises KeyboardInterrupt on the main thread only. Polars raises it on any
            # thread that calls into it while the main thread waits for an interrupted query.
            pl.Series([0]).sum()
        if (
            self._progress_bar is None
            and time.monotonic() - self._start_time > _PROGRESS_DELAY_SECONDS
            and _is_progress_visible()
        ):
            bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
            self._progress_bar = tqdm(
                desc=self._title, total=1, leave=False, bar_format=bar_format, miniters=0
            )
        if self._progress_bar is not None:
            self._progress_bar.n = completed / max(total, 1)
            self._progress_bar.update(0)

    def close(self) -> None:
        # Cancelled kernels return by themselves. Joining would delay Ctrl-C while one compiles.
        self.pool.close()
        if self._progress_bar is not None:
            self._progress_bar.close()


def _is_progress_visible() -> bool:
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return _is_progress_enabled and (is_terminal or "ipykernel" in sys.modules)


_current_job: ContextVar[Job | None] = ContextVar("job", default=None)


@contextmanager
def open_job(title: str) -> Iterator[Job]:
    """Open a job, or reuse the job that is active in this context."""
    if (active_job := _current_job.get()) is not None:
        yield active_job
        return
    new_job = Job(title)
    token = _current_job.set(new_job)
    try:
        yield new_job
    finally:
        _current_job.reset(token)
        new_job.close()


def run_on_threads[R](
    kernel: Callable[..., R], *arguments: Any, task_count: int = 1, cost: float = math.inf
) -> list[R]:
    """Call `kernel(*arguments, task_queue)` once per thread, and return the results.

    The threads claim `task_count` tasks from the queue (see `kernels.runtime.task_queue`). The
    assignment of tasks to threads varies, so a result must depend only on the task. `cost` is an
    estimated operation count: a small job runs on the calling thread. `kernel` must not call
    Polars.
    """
    task_queue = create_task_queue(task_count)
    if cost < _MIN_COST_FOR_THREAD or _is_single_threaded.get():
        return [kernel(*arguments, task_queue)]
    with open_job("polars_mine") as active_job:
        try:
            copy_count = max(min(get_thread_count(), task_count), 1)
            futures = active_job.pool.submit_copies(
                partial(kernel, *arguments, task_queue), copy_count
            )
            while True:
                finished, pending = wait(futures, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                active_job.update_progress(*get_progress(task_queue))
                if not pending:
                    return [future.result() for future in futures]
        finally:
            cancel_tasks(task_queue)


def map_tasks[Task, R](
    callback: Callable[[Task, TaskQueue], R], tasks: Sequence[Task], *, cost: float = math.inf
) -> list[R]:
    """Return `callback(task, task_queue)` for each of `tasks`, in order, computed in parallel.

    If a task cancels the queue, the results of the tasks that never started are omitted.
    """
    results: dict[int, R] = {}

    def run_worker(task_queue: TaskQueue) -> None:
        while (index := claim_task(task_queue)) >= 0:
            results[index] = callback(tasks[index], task_queue)

    run_on_threads(run_worker, task_count=len(tasks), cost=cost)
    return [results[index] for index in sorted(results)]
