"""Files behind URLs. A `store` lists them and fetches one range; `download` makes many ranges one stream."""

from collections.abc import Mapping
from typing import Any

from feedline.storage.remote.buckets import GoogleStore, S3Store
from feedline.storage.remote.hub import HubStore
from feedline.storage.remote.store import RemoteStore
from feedline.storage.remote.web import WebStore

_STORES = {scheme: kind for kind in (S3Store, GoogleStore, HubStore, WebStore) for scheme in kind.schemes}


def remote_store(url: str, options: Mapping[str, Any]) -> RemoteStore:
    return _STORES.get(url.partition("://")[0].lower(), RemoteStore)(url, options)
