import gzip
import itertools
import uuid

import fsspec
import pytest

from feedline.core.errors import DataError
from feedline.formats.tfrecord.format import open_records
from tests.formats.records.support import bulk, cached, framed, gathered, payloads, streamed

RECORDS = bulk(500, 3000)
DATA = framed(RECORDS)


@pytest.fixture(scope="module")
def s3():
    """The options that reach moto's server."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield {
            "key": "a",
            "secret": "b",
            "endpoint_url": endpoint,
            "client_kwargs": {"region_name": "eu-west-1"},
        }
    server.stop()


@pytest.fixture(params=["s3", "memory"])
def bucket(request):
    """A file system, a new folder's URL in it, and its options."""
    options = request.getfixturevalue("s3") if request.param == "s3" else {}
    fs, url = fsspec.filesystem(request.param, **options), f"{request.param}://{uuid.uuid4().hex}"
    fs.mkdir(url)
    return fs, url, options


def test_object_stores_take_every_form_of_name(bucket):
    fs, url, options = bucket
    fs.pipe({f"{url}/d/a-00000-of-00002": DATA, f"{url}/d/a-00001-of-00002": gzip.compress(framed([b"x"]))})
    fs.pipe({f"{url}/d/_SUCCESS": b"", f"{url}/d/a.feedline.json": b"{}", f"{url}/d/sub/b": b"?"})
    listed = [f"{url}/d/a-00000-of-00002", f"{url}/d/a-00001-of-00002"]
    for name in (
        f"{url}/d",
        f"{url}/d/",
        f"{url}/d/a*",
        f"{url}/d/a@2",
        f"{url}/d/a-{{00000..00001}}-of-00002",
        listed,
    ):
        assert streamed(files := open_records(name, storage_options=options)) == [*RECORDS, b"x"]
    assert not cached("copy") and not files.is_cheap
    assert gathered(files) == [*RECORDS, b"x"]
    fs.rm(listed[1])
    for name, message in [
        ("d", "missing"),
        ("d/a@2", "missing"),
        ("d/z*", "no files match"),
        ("z", "not exist"),
    ]:
        with pytest.raises(DataError, match=message):
            open_records(f"{url}/{name}", storage_options=options)


def test_a_replaced_object_is_refused_and_then_copied_afresh(bucket):
    fs, url, options = bucket
    fs.pipe(f"{url}/a", framed(payloads(5)))
    gathered(files := open_records(url, storage_options=options))
    fs.pipe(f"{url}/a", framed(others := payloads(5, seed=1)))
    with pytest.raises(DataError, match="has changed"):
        streamed(files)
    assert gathered(open_records(url, storage_options=options)) == others


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 0)])
def test_a_download_resumes_with_or_without_ranges(web, ranges, compress):
    web.ranges = ranges
    files = open_records(web.put("a", compress(DATA)))
    web.breaks = iter([5, 0, 300_000, 600_000])
    assert streamed(files) == RECORDS
    assert len(web.requests) == 5 + ranges


def test_progress_earns_new_attempts(web):
    files = open_records(web.put("a", DATA))
    web.breaks = itertools.repeat(100_000)
    assert streamed(files) == RECORDS
    assert len(web.requests) > 10


def test_urls_with_a_query_shards_and_an_encoding(web):
    web.put("a-00000-of-00002", framed([b"a"]))
    url = web.put("a-00001-of-00002", framed([b"b"]))
    assert streamed(f"{url}?signature=x") == [b"b"]
    assert streamed(url.replace("-00001-of-00002", "@2")) == [b"a", b"b"]
    web.encoding = "gzip"
    assert streamed(web.put("b", gzip.compress(DATA, 1))) == RECORDS


def test_a_server_that_says_nothing_of_its_files_is_never_cached(web):
    web.describes = False
    files = open_records(web.put("a", DATA))
    assert files.sizes == (-1,)
    assert streamed(files) == gathered(files) == RECORDS
    assert not cached("copy") + cached("index")
    assert gathered(web.put("a", framed([b"new"]))) == [b"new"]


def test_a_local_copy_is_fetched_once(web):
    url = web.put("a", gzip.compress(DATA, 1))
    for read in (streamed, streamed, gathered):
        assert read(open_records(url, local_copy=True, compression="gzip")) == RECORDS
    assert len(web.requests) == 1


def test_a_damaged_stream_gets_no_copy_but_gives_what_it_can(web):
    damage, files = [], open_records(web.put("a", gzip.compress(DATA, 0)[:-100]), local_copy=True)
    assert streamed(files, on_damage=damage.append) == RECORDS[:-1]
    assert [error.path for error in damage] == list(files.paths)
    assert not cached("copy")


def test_refusals_are_told_from_missing_files(web):
    url = web.put("a", DATA)
    with pytest.raises(DataError, match="does not exist"):
        open_records(url + "b")
    web.status = 403
    with pytest.raises(DataError, match=r"(?s)cannot reach the file: 403.*storage_options"):
        open_records(url)
    with pytest.raises(DataError, match="cannot open this URL"):
        open_records("no-such-protocol://a/b")
