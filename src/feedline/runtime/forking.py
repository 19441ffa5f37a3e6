"""A copy of this process, for code that was written to be forked. Linux only."""

import contextlib
import fcntl
import gc
import os
import signal
import stat
import sys
from collections.abc import Callable


class Fork:
    """Runs `main` in a child. It has the `kill` and `wait` of a `subprocess.Popen`."""

    def __init__(self, main: Callable[[], None]) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):  # Or the child would print their text again.
            stream.flush()
        offsets = _offsets()
        self._status: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            try:
                gc.freeze()  # The parent's garbage is the parent's to finalize.
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent ends it.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                _reopen(offsets)
                main()
            finally:
                os._exit(1)

    def kill(self) -> None:
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._status is None:
            with contextlib.suppress(ChildProcessError):  # Another thread was quicker.
                self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status or 0


def _offsets() -> dict[int, int]:
    """Where each file that is open for reading stands. One that is only written stays shared."""
    found = {}
    for file in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            mode = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
            if file > 2 and mode != os.O_WRONLY and stat.S_ISREG(os.fstat(file).st_mode):
                found[file] = os.lseek(file, 0, os.SEEK_CUR)
    return found


def _reopen(offsets: dict[int, int]) -> None:
    """Forks share each file's offset, so one's seek would move another's read."""
    for file, offset in offsets.items():
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(file, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            own = os.open(f"/proc/self/fd/{file}", flags)
            os.lseek(own, offset, os.SEEK_SET)
            os.dup2(own, file, inheritable=False)
            os.close(own)
