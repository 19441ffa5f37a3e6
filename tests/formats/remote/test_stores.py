"""Stores with a host and a login, the Hub, Google's buckets, and forked workers."""

import multiprocessing
import re
import threading

import pytest

import feedline as fl
from tests.formats.records.support import bulk, framed, write

MANY = bulk(800, 3000)


def read(files, **options):
    return list(iter(fl.read_records(files, **options)))


@pytest.fixture
def ftp(tmp_path):
    from pyftpdlib import authorizers, handlers, ioloop, servers

    class Handler(handlers.FTPHandler):
        authorizer, auth_failed_timeout = authorizers.DummyAuthorizer(), 0

    Handler.authorizer.add_user("me", "open-sesame", str(tmp_path))
    server, ended = servers.FTPServer(("127.0.0.1", 0), Handler, ioloop.IOLoop()), threading.Event()

    def serve():
        while not ended.is_set():
            server.ioloop.loop(0.01, blocking=False)

    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://me:open-sesame@127.0.0.1:{server.address[1]}"
    ended.set()
    thread.join()
    server.close_all()


@pytest.mark.filterwarnings("ignore:The asyn.* module is deprecated")
def test_a_listing_keeps_the_host_the_port_and_the_login(ftp, tmp_path):
    (tmp_path / "d").mkdir()
    write(tmp_path / "d" / "a-00000-of-00002", MANY)
    write(tmp_path / "d" / "a-00001-of-00002", [b"x"])
    for name in ("d", "d/a*", "*/a*", "d/a@2"):
        assert read(f"{ftp}/{name}") == [*MANY, b"x"]
    for url in (f"{ftp}/d/z*", f"{ftp}/d".replace("sesame", "sesame2")):
        with pytest.raises(fl.DataError, match=r"ftp://me@127\.0\.0\.1") as caught:
            read(url)
        assert "sesame" not in str(caught.value)


@pytest.fixture(params=["hub", "google"])
def store(request):
    return request.getfixturevalue(request.param)


def test_a_folder_is_listed_once_and_its_files_are_copied_once(store):
    def downloads():
        return [bool(re.search("/resolve/|/cdn/|alt=media", path)) for path in store.seen]

    store.put("data/a b.tfrecord", framed(MANY))
    folder = store.put("data/b.tfrecord", framed([b"x"])).rpartition("/")[0]
    ds = fl.read_records(folder, storage_options=store.options)
    store.seen.clear()
    assert list(iter(ds)) == [*MANY, b"x"] and all(downloads())
    assert ds[800] == b"x" and ds[0] == MANY[0]
    store.seen.clear()
    assert fl.read_records(f"{folder}/*.tfrecord", storage_options=store.options)[5] == MANY[5]
    assert not any(downloads())


def test_a_new_version_is_noticed(store):
    ds = fl.read_records(url := store.put("a", framed([b"old"])), storage_options=store.options)
    assert ds[0] == b"old"
    store.put("a", framed([b"new"]))
    with pytest.raises(fl.ChangedError):
        list(iter(ds))
    assert fl.read_records(url, storage_options=store.options)[0] == b"new"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["web", "hub", "google"])
def test_a_forked_worker_makes_its_own_connections(request, kind):
    server = request.getfixturevalue(kind)
    ds = fl.read_records(server.put("a", framed(MANY)), storage_options=getattr(server, "options", None))

    def check():
        assert list(iter(ds)) == MANY

    check()
    (worker := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
    worker.join(60)
    assert worker.exitcode == 0
    check()
