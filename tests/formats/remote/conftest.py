import socket

import pytest

from tests.formats.servers import Google, Hub


@pytest.fixture(autouse=True)
def _own_cache(cache):
    pass


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """A client that overlooks its endpoint fails here, and reaches nobody."""

    def look_up(host, *args, plain=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return plain(host, *args, **options)

    def connect(self, address, plain=socket.socket.connect):
        assert address[0] == "127.0.0.1"
        return plain(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect)


@pytest.fixture
def hub(monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with Hub() as server:
        yield server


@pytest.fixture
def google(monkeypatch):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # That speaks gRPC.
    pytest.importorskip("gcsfs")
    with Google() as server:
        yield server
