"""The worker threads of one iterator."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

# A thread that leaves a kernel waits this long for the GIL if the training loop is busy in Python.
# Python's default, 5 ms, is longer than a whole task.
_SWITCH_INTERVAL = 2e-5
_PATIENCE = 0.5  # Seconds to wait for threads to end. One that is stuck in a user's function is left behind.
_CANCELLED = object()


class Stopped(BaseException):
    """Unwinds a pipeline's threads once its iterator is closed."""


class Task:
    """A call that runs once, on whichever thread gets to it first."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._calls = [call]
        self._running = threading.Lock()
        self._running.acquire()
        self._result: Any = None
        self._error: BaseException | None = None

    @property
    def done(self) -> bool:
        return not self._running.locked()

    def run(self, cancel: bool = False) -> None:
        try:
            call = self._calls.pop()
        except IndexError:
            return
        try:
            self._result = _CANCELLED if cancel else call()
        except Stopped:  # Not kept: its traceback would hold the pipeline's memory in a cycle.
            self._result = _CANCELLED
        except BaseException as error:
            self._error = error
        finally:
            self._running.release()

    def result(self) -> Any:
        """Wait for the result, and hand it over: the task keeps no reference to it."""
        with self._running:
            result, self._result = self._result, None
        if result is _CANCELLED:
            raise Stopped
        if self._error:
            raise self._error
        return result


class Pool:
    """Daemon threads, started as work arrives, so that a stuck function never keeps a program from ending."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.stopped = False
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._seats = list(range(size))  # One for each worker not started yet.
        self._busy: set[Task] = set()

    @property
    def idle(self) -> int:
        return max(0, self.size - len(self._busy))

    def submit(self, call: Callable[[], Any]) -> Task:
        task = Task(call)
        self._busy.add(task)
        self._tasks.put(task)
        if self._seats and self.size - len(self._seats) < len(self._busy):
            self._seat_worker()
        if self.stopped:  # The workers may have left already.
            task.run(cancel=True)
        return task

    def spawn(self, target: Callable[[], None], name: str) -> None:
        """Start a thread that `stop` waits for."""
        thread = threading.Thread(target=target, name=f"feedline-{name}", daemon=True)
        _switching.hurry(self)
        thread.start()
        for ended in [each for each in self._threads if not each.is_alive()]:
            with contextlib.suppress(ValueError):
                self._threads.remove(ended)
        self._threads.append(thread)

    def stop(self) -> None:
        self.stopped = True
        self._tasks.put(None)

    def join(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        for thread in list(self._threads):
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
        _switching.relax(self)

    def _seat_worker(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread took the last seat.
            self.spawn(self._work, f"worker-{self._seats.pop()}")

    def _work(self) -> None:
        while task := self._tasks.get():
            task.run(cancel=self.stopped)
            self._busy.discard(task)
            del task
        self._tasks.put(None)  # For the next worker.


class _Switching:
    """Shortens Python's thread switch interval while any pool is running."""

    def __init__(self) -> None:
        self._pools: set[Pool] = set()
        self._before: float | None = None

    def hurry(self, pool: Pool) -> None:
        if not (pool.stopped or os.environ.get("FEEDLINE_KEEP_SWITCH_INTERVAL")):
            self._pools.add(pool)
            if (interval := sys.getswitchinterval()) > 2 * _SWITCH_INTERVAL:
                self._before = interval
                sys.setswitchinterval(_SWITCH_INTERVAL)

    def relax(self, pool: Pool) -> None:
        self._pools.discard(pool)
        if not self._pools and self._before and sys.getswitchinterval() <= 2 * _SWITCH_INTERVAL:
            sys.setswitchinterval(self._before)


_switching = _Switching()
