"""Worker processes, for Python functions that hold the GIL.

Each is a fresh interpreter that gets the function through cloudpickle. Unlike `multiprocessing`, that
never runs the user's script again, and works inside a daemon such as a `DataLoader` worker. Only PyTorch
datasets, which are written for that, get forks.
"""

import functools
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection, Pipe
from typing import Any

from feedline.core import buffers
from feedline.core.errors import DataError
from feedline.core.functions.watching import Reads
from feedline.runtime.forking import Fork
from feedline.runtime.pool import Stopped

_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from feedline.runtime.processes import serve; serve()"
_MOST = 1 << 30  # Bytes in one call. macOS refuses 2 GiB.


class Workers:
    """Calls `job(*args, on_row, alone=True)` in other processes, one for each thread calling at once.

    The job calls `on_row(row)` as it goes, so that a worker's death can be laid at one row. It gives a
    `Done`, whose errors keep their causes as text. The files that it reads are added to `reads`.
    """

    def __init__(self, pickled_job: bytes, reads: Reads) -> None:
        self._job, self._reads = pickled_job, reads
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._closed = False
        self._pid = os.getpid()

    def __call__(self, *args: Any) -> Any:
        try:
            worker, messages = self._idle.pop(), []
        except IndexError:
            worker, messages = self._started(), [self._job]
            self._all.append(worker)
        try:
            if self._closed:
                raise EOFError
            for message in [*messages, pickle.dumps((args, bool(self._reads.journals)), protocol=5)]:
                worker.connection.send_bytes(message)
            result, error, causes, notes = _received(worker.connection)
        except (EOFError, OSError):
            problem, row = worker.cause_of_death(), worker.row[0]
            if self._closed:
                raise Stopped from None
            worker.release()
            advice = "A crash in native code, os._exit, or a lack of memory can do that."
            raise DataError(f"the worker process died ({problem}).", advice, row=row) from None
        self._idle.append(worker)
        self._reads.add(notes)
        for each, cause in zip([error] if error else result.failed.values(), causes, strict=True):
            each.__cause__ = RuntimeError(f"in the worker process:\n{cause}")
        if error:
            raise error
        return result

    def close(self) -> None:
        self._closed = True
        for worker in self._all * (os.getpid() == self._pid):
            worker.process.kill()
            worker.process.wait()
        self._all, self._idle = [], []

    def _started(self) -> "_Worker":
        return _Worker()


class ForkedWorkers(Workers):
    """They have the job as it is now, unpickled. All start at once, before the run has any threads."""

    def __init__(self, job: Any, count: int) -> None:
        super().__init__(b"", job.reads)
        self._inherited = job
        for _ in range(count):
            self._all.append(worker := self._started())
            worker.connection.send_bytes(self._job)
            self._idle.append(worker)

    def _started(self) -> "_Worker":
        return _Worker(self._inherited)


class _Worker:
    def __init__(self, inherited: Any = None) -> None:
        self.connection, theirs = Pipe()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(8)
            self.row = memoryview(mmap.mmap(shared.fileno(), 8)).cast("q")
            if inherited:
                self.process: Any = Fork(lambda: self._serve_as_fork(theirs, inherited))
                return
            handles = (theirs.fileno(), shared.fileno())
            command = [sys.executable, "-c", _BOOT, *map(str, handles), *map(str, sys.path)]
            # In a session of its own, Ctrl-C reaches only the parent, which then ends it.
            self.process = subprocess.Popen(
                command, pass_fds=handles, stdin=subprocess.DEVNULL, start_new_session=True
            )

    def _serve_as_fork(self, theirs: Connection, job: Any) -> None:
        self.connection.close()  # Or it would never see its parent go.
        _serve(theirs, self.row, job)

    def release(self) -> None:
        """Close the descriptors now: an error's traceback may keep this object for long."""
        self.connection.close()
        self.row.release()

    def cause_of_death(self) -> str:
        self.process.kill()
        code = self.process.wait()
        return f"exit status {code}" if code >= 0 else f"signal {signal.Signals(-code).name}"


def serve() -> None:
    _serve(Connection(int(sys.argv[1])), memoryview(mmap.mmap(int(sys.argv[2]), 8)).cast("q"), None)


def _serve(connection: Connection, row: memoryview, job: Any) -> None:
    """A worker's whole life: it ends when the parent's end of the connection closes."""
    try:
        pickled_job = connection.recv_bytes()
        while True:
            (args, is_heard), row[0] = connection.recv(), 0
            try:
                job = job or pickle.loads(pickled_job)
                call = functools.partial(job, *args, lambda number: row.__setitem__(0, number), alone=True)
                (done, notes), error = job.reads.report(call, is_heard), None
            except Exception as failure:
                done, notes, error = None, {}, failure
            errors: Any = done.failed.values() if done else [error]
            causes = {
                id(each): "".join(traceback.format_exception(each.__cause__ or each)) for each in set(errors)
            }
            problem = error and DataError(f"the worker failed: {error!r}", row=0)
            _send(connection, (done, problem, [causes[id(each)] for each in errors], notes))
            del done  # Its buffers can serve the next.
    except (EOFError, OSError):
        return


def _send(connection: Connection, value: Any) -> None:
    """Arrays go apart from the pickle, which spares each side two copies."""
    apart: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=apart.append)
    connection.send((pickled, [len(each.raw()) for each in apart]))
    for each in apart:
        rest = each.raw()
        while rest:
            rest = rest[os.write(connection.fileno(), rest[:_MOST]) :]


def _received(connection: Connection) -> Any:
    pickled, sizes = connection.recv()
    apart = [buffers.empty(size, "uint8").data for size in sizes]
    for rest in apart:
        while rest:
            if not (count := os.readv(connection.fileno(), [rest[:_MOST]])):
                raise EOFError
            rest = rest[count:]
    return pickle.loads(pickled, buffers=apart)
