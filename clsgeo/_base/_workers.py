"""Map a function over tasks, on this machine's threads or on Dask workers."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from ._devices import full_precision
from ._errors import InputError

CONNECT_SECONDS = 5
WAIT_FOR_WORKERS_SECONDS = 600
_thread = threading.local()


def _one_core(abandoned: threading.Event | None = None) -> None:
    _thread.abandoned = abandoned
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # for this thread only; narrow kernels underflow, and denormals are slow


def stop_if_abandoned() -> None:
    """A long task calls this often: Ctrl-C reaches only the main thread, which then waits for its workers."""
    if (abandoned := getattr(_thread, "abandoned", None)) and abandoned.is_set():
        raise CancelledError


def _windowed(submit: Callable, first_done: Callable, tasks: Iterable[Any], size: Callable[[], int]) -> Iterator[Any]:
    """Results as they finish, with at most `size()` tasks in flight: tasks may be large and made lazily."""
    remaining = iter(tasks)
    pending = {submit(task) for task in islice(remaining, size())}
    try:
        while pending:
            done, pending = first_done(pending, return_when=FIRST_COMPLETED)
            pending |= {submit(task) for task in islice(remaining, max(0, size() - len(pending)))}
            for future in done:
                yield future.result()
    finally:
        for future in pending:
            future.cancel()


def on_threads(function: Callable[[Any], Any], tasks: Iterable[Any], device: torch.device) -> Generator:
    """One single-threaded worker a core, which beats one worker with many threads on matrices of our size.

    torch releases the GIL, so threads serve; unlike processes they work from notebooks and unguarded scripts.
    """
    cores, abandoned = torch.get_num_threads(), threading.Event()
    workers = cores if device.type == "cpu" else 1
    pool = ThreadPoolExecutor(workers, initializer=_one_core, initargs=(abandoned,))
    try:
        with full_precision(device), threadpool_limits(1, "blas"), pool:
            try:
                yield from _windowed(lambda task: pool.submit(function, task), wait, tasks, lambda: 2 * workers)
            finally:
                abandoned.set()
    finally:
        torch.set_num_threads(cores)


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("scheduler= needs Dask. Install it with: pip install distributed") from error
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler!r}. Check the address (tcp://HOST:PORT), or leave it out."
        ) from error
    with client:
        yield client


def _on_worker(function: Callable[[Any, Any], Any], shared: Any, task: Any) -> Any:
    _one_core()
    threadpool_limits(1, "blas")  # for the whole process, whose other threads also run our tasks
    with full_precision(torch.device("cuda" if torch.cuda.is_available() else "cpu")):
        return function(shared, task)


def on_dask(function: Callable[[Any, Any], Any], shared: Any, tasks: Iterable[Any], scheduler: Any) -> Generator:
    """`function(shared, task)` on a cluster. `shared` goes to each worker once, so any of them may be lost."""
    with _connected(scheduler) as client:
        import distributed

        try:
            client.wait_for_workers(1, timeout=WAIT_FOR_WORKERS_SECONDS)
        except TimeoutError as error:
            raise InputError("The Dask scheduler has no workers. Start some, and run again.") from error
        [copy] = client.scatter([shared], broadcast=True, hash=False)

        def window() -> int:  # asked anew each time, since a cluster may grow
            return max(64, 4 * sum(client.nthreads().values()))

        def submit(task: Any) -> Any:
            return client.submit(_on_worker, function, copy, task, pure=False)

        try:
            yield from _windowed(submit, distributed.wait, tasks, window)
        except (CancelledError, distributed.KilledWorker) as error:
            raise InputError("All Dask workers were lost. Check their memory, and run again, which resumes.") from error
