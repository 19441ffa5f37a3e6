"""Counting a running pipeline's time, and the records that it skips."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any, TypeVar

from feedline.core.errors import DataError

T = TypeVar("T")

_log = logging.getLogger("feedline")


class Meter:
    """Seconds by account, over all threads. Time in a nested account counts there alone."""

    def __init__(self) -> None:
        self._accounts: dict[Hashable, list[float]] = {}
        self.skipped: list[DataError] = []  # The first few.
        self.skipped_count = self.replaced_count = 0
        self._latest: DataError | None = None
        self._nested = threading.local()
        self._lock = threading.Lock()

    @property
    def seconds(self) -> dict[Hashable, float]:
        return {account: total for account, (total,) in list(self._accounts.items()) if total}

    def timed(self, account: Hashable, fn: Callable[..., T]) -> Callable[..., T]:
        nested, total = self._nested, self._accounts.setdefault(account, [0.0])

        def call(*args: Any) -> T:
            outer, nested.seconds = getattr(nested, "seconds", 0.0), 0.0
            start = time.perf_counter()
            try:
                return fn(*args)
            finally:
                spent = time.perf_counter() - start
                total[0] += spent - nested.seconds
                nested.seconds = outer + spent

        return call

    def timed_steps(self, account: Hashable, steps: Iterator[T]) -> Generator[T, None, None]:
        step = self.timed(account, lambda: next(steps, None))
        while (item := step()) is not None:
            yield item

    def skip(self, error: Any, replaced: bool = False) -> None:
        """Count and log a record that `on_error` passes over."""
        with self._lock:
            self.skipped_count, self.replaced_count = self.skipped_count + 1, self.replaced_count + replaced
            if error is self._latest:  # The rows of one damaged block.
                return
            self._latest = error
            if len(self.skipped) < 100:
                self.skipped.append(error.with_traceback(None))
        _log.warning("%s a record: %s", "replaced" if replaced else "skipped", error)
