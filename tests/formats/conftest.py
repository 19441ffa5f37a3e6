import pytest

from feedline.core.storage import cache_folder
from feedline.storage.remote import attempts
from tests.formats.servers import Web


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache folder, but for the compiled kernels."""
    folder = tmp_path_factory.mktemp("cache")
    if kernels := cache_folder("kernels"):
        (folder / "kernels").symlink_to(kernels)
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder))
    return folder


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(attempts, "PAUSES", (0.0,) * len(attempts.PAUSES))
    with Web() as server:
        yield server
