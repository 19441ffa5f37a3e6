"""Work on many rows at once, of which some may fail."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from feedline.core.errors import DataError

T = TypeVar("T")

Failures: TypeAlias = dict[int, DataError]  # By row.


class Partial(Exception):
    """Raised by work that knows all its bad rows, so that it is not run again to find them.

    Attributes:
        result: What the other rows gave, or None if there are none.
    """

    def __init__(self, result: Any, failed: Failures) -> None:
        super().__init__(result, failed)
        self.result, self.failed = result, failed


def attempt(work: Callable[[slice], T], rows: int, *, go_on: bool) -> tuple[list[T], Failures]:
    """What the good rows give, in runs, and the others' errors. `work` raises a `DataError` for one bad row.

    Unless told to `go_on`, the first bad row's error stands for those after it too.
    """
    results: list[T] = []
    failed: Failures = {}
    spans = [(0, rows)]
    while spans:
        start, stop = spans.pop()
        if start == stop:
            continue
        try:
            results.append(work(slice(start, stop)))
        except Partial as partial:
            if len(partial.failed) < stop - start:
                results.append(partial.result)
            failed |= {start + row: error for row, error in partial.failed.items()}
        except DataError as error:
            if stop - start > 1:  # The row that it names is tried alone. Halving the rest bounds the time.
                row = min(start + (error.row or 0), stop - 1)
                middle = (row + 1 + stop) // 2
                spans += [(middle, stop), (row + 1, middle), (row, row + 1), (start, row)]
            elif go_on and error.is_damage:
                failed[start] = error
            else:
                return results, failed | dict.fromkeys(range(start, rows), error)
    return results, failed


def survivors(rows: int, failed: Failures) -> np.ndarray:
    """The numbers of the rows that did not fail."""
    return np.delete(np.arange(rows), list(failed))
