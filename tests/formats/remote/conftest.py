import socket

import pytest

from tests.formats.servers import Hub


@pytest.fixture(autouse=True)
def _own_cache(cache):
    pass


@pytest.fixture
def hub(monkeypatch):
    """The Hub's library can reach this server, and no other."""
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    def connect(address, *args, plain=socket.create_connection, **options):
        assert address == server.server_address
        return plain(address, *args, **options)

    with Hub() as server:
        monkeypatch.setattr(socket, "create_connection", connect)
        yield server
