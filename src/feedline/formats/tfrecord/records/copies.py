"""Plain local copies of compressed and remote files, which give them random access."""

import atexit
import functools
import os
import shutil
import tempfile
import threading
from pathlib import Path

from feedline.core.errors import DataError
from feedline.core.storage import cache_folder, replacing
from feedline.formats.tfrecord.records.cache import digest, locked
from feedline.formats.tfrecord.records.content import Settings, is_plain_local
from feedline.formats.tfrecord.records.scan import scan
from feedline.storage import faults
from feedline.storage.stores import File, LocalStore

_FOLDER = "copies-v1"  # A copy is a plain TFRecord file, so the folder's name holds the version.


def plain_local(file: File, settings: Settings, stop: threading.Event, *, renew: bool = False) -> File:
    """`file` itself if it is plain and local, or else its copy, which is made if need be."""
    if is_plain_local(file, settings):
        return file
    # With no stamp to tell a changed file by, a copy is good for this run only.
    folder = (file.stamp != "" and cache_folder(_FOLDER)) or _temporary_folder()
    path = folder / digest(file.path) / digest(file)
    try:
        if renew or not (copy := _intact(path)):
            path.parent.mkdir(exist_ok=True)
            with locked(path.with_name("copy"), stop):
                if renew or not (copy := _intact(path)):
                    copy = _write(file, settings, stop, path)
    except OSError as error:
        raise DataError(
            f"cannot write a local copy in {str(folder)!r}: {faults.reason(error)}.",
            "Random access to a compressed or remote file needs one. Set FEEDLINE_CACHE to a folder with "
            "room, or stream the files: ds.shuffle(10_000) needs no copy.",
            path=file.path,
        ) from error
    return copy


def _intact(path: Path) -> File | None:
    """The copy, unless it is absent or has been written to. Its name ends in its size and time."""
    for copy in map(LocalStore().file, map(str, path.parent.glob(f"{path.name}-*.tfrecord"))):
        if copy and copy.path.endswith(f"-{copy.size}-{copy.stamp}.tfrecord"):
            return copy
    return None


def _write(file: File, settings: Settings, stop: threading.Event, path: Path) -> File:
    for outdated in path.parent.iterdir():
        if outdated.suffix != ".lock":
            outdated.unlink(missing_ok=True)
    with replacing(path) as temporary, temporary.open("wb") as out:
        for block in scan(file, settings, stop, [file.path]):
            if isinstance(block, DataError):
                raise block
            out.write(block.windows[0].data)
    status = path.stat()
    name = path.replace(f"{path}-{status.st_size}-{status.st_mtime_ns}.tfrecord")
    return File(str(name), status.st_size, status.st_mtime_ns)


@functools.cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="feedline-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder
