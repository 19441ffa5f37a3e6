"""Finding many files with few requests."""

import collections
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

from feedline.storage import faults
from feedline.storage.entry import Entry
from feedline.storage.remote.store import RemoteStore
from feedline.storage.remote.web import WebStore
from feedline.storage.stores import LocalStore
from feedline.storage.threads import side_by_side

Store: TypeAlias = LocalStore | RemoteStore

AT_ONCE = 32  # Requests.
_WORTH_A_LISTING = 16  # Files of one folder.
# A web server has no listing. Of more files than this, it is asked for the first few and the last.
_MOST_ASKED, _FEW = 64, 8


def look_up_all(named: Sequence[tuple[str, Store]], is_plain: Callable[[str], bool]) -> list[Entry | None]:
    """The file of each name, if there is one. A name that `is_plain` may be taken on trust."""
    remote = [(name, store) for name, store in named if isinstance(store, RemoteStore)]
    folders = collections.Counter(
        (os.path.dirname(name), store) for name, store in remote if name not in store.listed
    )
    crowded = [(name, store) for (name, store), count in folders.items() if count >= _WORTH_A_LISTING]
    # A store remembers what it has listed, and then need not be asked for those files.
    list(side_by_side(lambda each, _: each[0] in each[1].folders or try_listing(*each), crowded))
    found: dict[tuple[str, Store], Entry | None] = {}
    web = [(name, store) for name, store in remote if isinstance(store, WebStore) and is_plain(name)]
    if len(web) > _MOST_ASKED:
        found = {(name, store): store.unasked(name) for name, store in web[_FEW:-1]}
    asked = [
        (name, store) for name, store in remote if name not in store.listed and (name, store) not in found
    ]
    found.update(zip(asked, side_by_side(lambda each, _: each[1].file(each[0]), asked, AT_ONCE), strict=True))
    return [found[name, store] if (name, store) in found else store.file(name) for name, store in named]


def try_listing(folder: str, store: Store) -> list[str] | None:
    """The names in it, where a listing is allowed and answers for its files."""
    with contextlib.suppress(faults.Forbidden):
        return None if isinstance(store, WebStore) else store.listing(folder)
    return None
