"""Sharing out the files of a folder among processes that know nothing of each other, without locks.

A claim only saves work. Each holder writes a file of its own and renames it when it is whole, so two that
make the same file, because one took the other for dead, do no harm.
"""

import contextlib
import itertools
import os
import shutil
import threading
import time
from pathlib import Path

from feedline.core import sharing

_BEAT = 1.0  # Seconds between a holder's signs of life.
_PATIENCE = 10.0  # After this long without one, by the watcher's own clock, the work is done again.
_ABANDONED = 3600.0  # And after this long, by clocks that may differ, what the holder wrote is removed.


class Claim:
    """The right to make `target`, by writing `file`."""

    def __init__(self, target: Path, folder: Path, may_pause: bool) -> None:
        self.target, self._pid = target, os.getpid()
        self.file = folder / f"{sharing.own_name()}.{'pass' if may_pause else 'fill'}"
        self.file.touch()
        self._over = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="feedline-claim", daemon=True)
        self._heart.start()

    def publish(self) -> None:
        """Rename the file, unless another was quicker. Then no claim to it has any use left."""
        if not self.target.exists():
            self.file.rename(self.target)
        for folder in self.target.parent.glob(f"{self.target.name}.*.claim"):
            shutil.rmtree(folder, ignore_errors=True)
        self.close()

    def close(self) -> None:
        if os.getpid() == self._pid and not self._over.is_set():
            self._over.set()
            with contextlib.suppress(OSError):
                self.file.unlink()
                self.file.parent.rmdir()

    def _beat(self) -> None:
        while not self._over.wait(_BEAT):
            with contextlib.suppress(OSError):
                os.utime(self.file)


class Claims:
    """One process's view of the others' claims. Each is a folder, as `mkdir` is atomic on any file system."""

    def __init__(self) -> None:
        self._signs: dict[Path, tuple[object, float]] = {}  # Each holder's last, and when it was seen.

    def claim(self, target: Path, *, may_pause: bool = False, insist: bool = False) -> Claim | None:
        """None if `target` exists, or another is making it. `insist` passes over one that may pause."""
        for turn in itertools.count():
            if target.exists():
                break
            folder = target.with_name(f"{target.name}.{turn}.claim")
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                if self._is_held(folder, insist):
                    break
                continue
            with contextlib.suppress(FileNotFoundError):  # Another has just published it, and tidied up.
                claim = Claim(target, folder, may_pause)
                if not target.exists():
                    return claim
                claim.close()
        return None

    def _is_held(self, folder: Path, insist: bool) -> bool:
        sign: object = None  # Its holder may have died before it made its file.
        try:
            for file in folder.glob("*-*-*.*"):
                with file.open("rb") as opened:  # Unlike `stat`, this asks an NFS server.
                    sign = file.name, (touched := os.fstat(opened.fileno()).st_mtime)
                host, pid, _ = file.name.split("-", 2)
                is_dead = host == sharing.host() and not sharing.is_running(int(pid))
                if is_dead or (self._is_silent(folder, sign) and time.time() - touched > _ABANDONED):
                    file.unlink()
                    folder.rmdir()
                if is_dead or (insist and file.suffix == ".pass"):
                    return False
        except OSError:  # It has just been given up, or is another user's.
            pass
        return not self._is_silent(folder, sign)

    def _is_silent(self, folder: Path, sign: object) -> bool:
        if folder not in self._signs or self._signs[folder][0] != sign:
            self._signs[folder] = sign, time.monotonic()
        return time.monotonic() - self._signs[folder][1] > _PATIENCE
