"""Telling the files of installed libraries from the user's own."""

import functools
import glob
import os
import sys
import sysconfig
from pathlib import Path

_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")


def is_installed(file: str) -> bool:
    """Whether `file` belongs to Python or to a package, wherever that was installed. An editable is not."""
    if file.startswith((_STANDARD, "<frozen")) or "/site-packages/" in file or "/dist-packages/" in file:
        return True
    return file.startswith(_packages(tuple(sys.path)))


@functools.lru_cache(4)
def _packages(search_path: tuple[str, ...]) -> tuple[str, ...]:
    """What `pip install --target` has put in these folders, which may hold the user's files too."""
    found = set()
    for folder in (os.path.abspath(each) for each in search_path if not str(each).endswith("-packages")):
        for record in glob.glob("*.dist-info/RECORD", root_dir=folder):
            for line in Path(folder, record).read_text(errors="replace").splitlines():
                name, slash, _ = line.partition(",")[0].partition("/")
                if name:
                    found.add(os.path.join(folder, name) + slash)
    return tuple(found)
