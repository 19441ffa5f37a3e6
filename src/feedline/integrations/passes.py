"""How a `DataLoader`'s workers agree on the epoch, and divide it.

Workers get a copy of the dataset, so a counter in it would restart with them. The counter lives instead in a
small file with no name, which they share with their parent.
"""

import contextlib
import fcntl
import multiprocessing
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from multiprocessing import context, reduction
from typing import Any

from feedline.core.errors import StateError, public
from feedline.integrations.feed import FeedIterator, Send
from feedline.integrations.pipeline import END, Pipeline, State

_REMEMBERED = 16  # Passes. A slow worker may join one after the others have begun the next.


class Passes:
    """Where the next pass starts, and where the latest few did: a state, or an `epoch` and a `position`."""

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

    def announce(self, start: State) -> None:
        """In the parent: say where the next pass starts."""
        with self._open(os.getpid()) as ledger:
            ledger.update(next=start, moved=False)

    def next_epoch(self) -> int | None:
        """In the parent: the epoch that comes next, if workers have moved on since `announce`."""
        with self._open(os.getpid()) as ledger:
            return ledger["next"]["epoch"] if ledger.get("moved") else None

    def join(self, name: str, worker: int, unannounced: State) -> State:
        """In a worker: where the pass called `name` starts. The first worker to ask begins it.

        A name may come again, as when the program seeds torch before each pass, but no worker joins twice.
        """
        with self._open(_parent()) as ledger:
            passes = ledger.setdefault("passes", [])
            found = next((each for each in reversed(passes) if each["name"] == name), None)
            if not found or worker in found["workers"]:
                found = {"name": name, "start": ledger.get("next", unannounced), "workers": []}
                ledger.update(next=after(found["start"]["epoch"]), moved=True)
                ledger["passes"] = [*passes, found][-_REMEMBERED:]
            found["workers"].append(worker)
            return unannounced | found["start"]

    def resume(self, epoch: int) -> None:
        """In a worker that was given a state of that epoch."""
        with self._open(_parent()) as ledger:
            ledger.update(next=after(epoch), moved=True)

    @contextlib.contextmanager
    def _open(self, parent: int | None) -> Iterator[dict[str, Any]]:
        """That parent's entry, locked. Ranks that were forked from one process each have their own."""
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            before = os.pread(self._file, os.fstat(self._file).st_size, 0)
            ledgers = pickle.loads(before) if before else {}
            yield ledgers.setdefault(parent, {})
            os.pwrite(self._file, pickle.dumps(ledgers), 0)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)


class Share(FeedIterator):
    """Every n-th element from a state on. A `DataLoader` asks its workers in turn, which keeps the order."""

    def __init__(self, dataset: Pipeline, send: Send, worker: Any, passes: Passes, start: State) -> None:
        threads = len(range(worker.id, dataset.iterator().stats().threads, worker.num_workers))
        self._dataset, self._worker, self._passes = dataset.with_options(max(1, threads)), worker, passes
        super().__init__(self._opened(start), send)

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """`StatefulDataLoader` gives each worker the state that it had."""
        epoch = self._opened(state, strict)
        self.close()
        self._epoch = epoch
        self._begin()
        self._passes.resume(epoch.epoch)

    def _opened(self, state: Any, strict: bool = True) -> Any:
        if "positions" not in state:
            (whole := self._dataset.iterator()).load_state_dict(state, strict=strict)
            state = whole.state_dict()
            positions = [state["position"] + self._worker.id, END, self._worker.num_workers]
            state |= {"position": 0, "positions": positions}
        elif (workers := state["positions"][2]) != self._worker.num_workers:
            problem = (
                f"this state is one of {workers} workers', and the loader has {self._worker.num_workers}."
            )
            raise StateError(problem, f"Resume with num_workers={workers}.")
        (epoch := self._dataset.iterator(positions=range(*state["positions"]))).load_state_dict(state)
        return epoch


def after(epoch: int) -> State:
    return {"epoch": epoch + 1, "position": 0}


def _parent() -> int | None:
    parent = multiprocessing.parent_process()
    return parent.pid if parent else None
