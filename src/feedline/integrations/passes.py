"""How a `DataLoader`'s workers agree on the epoch.

Workers get a copy of the dataset, so a counter in it would restart with them. The counter lives instead in a
small file with no name, which they share with their parent.
"""

import contextlib
import fcntl
import json
import multiprocessing
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from multiprocessing import context, reduction
from typing import Any

_REMEMBERED = 16  # Passes. A slow worker may join one after the others have begun the next.


class Passes:
    """Where the next pass starts, as `[epoch, position]`, and where the latest few did."""

    def __init__(self, inherited: Any = None) -> None:
        if inherited:
            self._file = inherited.detach()
        else:
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being started shares the file. Any other copy counts on its own."""
        return Passes, (reduction.DupFd(self._file),) if context.get_spawning_popen() else ()

    def announce(self, epoch: int, position: int = 0) -> None:
        """In the parent: say where the next pass starts."""
        with self._open(os.getpid()) as ledger:
            ledger.update(next=[epoch, position], moved=False)

    def next_epoch(self) -> int | None:
        """In the parent: the epoch that comes next, if workers have moved on since `announce`."""
        with self._open(os.getpid()) as ledger:
            return ledger["next"][0] if ledger.get("moved") else None

    def join(self, name: str, worker: int, unannounced: Callable[[], list[int]]) -> list[int]:
        """In a worker: where the pass called `name` starts. The first worker to ask begins it.

        A name may come again, as when the program seeds torch before each pass, but no worker joins twice.
        """
        parent = multiprocessing.parent_process()
        with self._open(parent.pid if parent else None) as ledger:
            passes = ledger.setdefault("passes", [])
            found = next((each for each in reversed(passes) if each["name"] == name), None)
            if not found or worker in found["workers"]:
                found = {"name": name, "start": ledger.get("next") or unannounced(), "workers": []}
                ledger.update(
                    next=[found["start"][0] + 1, 0], moved=True, passes=[*passes, found][-_REMEMBERED:]
                )
            found["workers"].append(worker)
            return found["start"]

    @contextlib.contextmanager
    def _open(self, parent: int | None) -> Iterator[dict[str, Any]]:
        """That parent's entry, locked. Ranks that were forked from one process each have their own."""
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            before = os.pread(self._file, os.fstat(self._file).st_size, 0)
            ledgers = json.loads(before or "{}")
            yield ledgers.setdefault(str(parent), {})
            os.pwrite(self._file, json.dumps(ledgers).encode().ljust(len(before)), 0)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
