"""What a stream asks of a server: few bytes beyond those that it uses, and many ranges at once."""

import io
import tarfile
import threading
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.formats.records.support import cached

ROW = 4000


def tfrecord(path, rows):
    fl.write_tfrecords(path, ({"bin": row} for row in rows))
    return lambda files, **options: fl.read_tfrecords(files, {"bin": "bytes[]"}, **options)


def parquet(path, rows):
    pq.write_table(pa.table({"bin": rows}), path, row_group_size=128, use_dictionary=False)
    return fl.read_parquet


def tar(path, rows):
    with tarfile.open(path, "w") as out:
        for number, row in enumerate(rows):
            (member := tarfile.TarInfo(f"{number}.bin")).size = len(row)
            out.addfile(member, io.BytesIO(row))
    return fl.read_webdataset


@pytest.fixture(params=[tfrecord, parquet, tar])
def publish(request, web, tmp_path):
    """Puts shards on the server, all alike. Gives their reader, their URLs and their bytes in all."""

    def publish(shards, rows):
        path, rng = tmp_path / f"a.{request.param.__name__}", np.random.default_rng(0)
        read, data = request.param(path, [rng.bytes(ROW) for _ in range(rows)]), path.read_bytes()
        return read, [web.put(f"{n:05}{path.suffix}", data) for n in range(shards)], shards * len(data)

    return publish


def count(ds):
    return sum(len(batch["bin"]) for batch in ds.batch(256))


def test_a_stream_copies_nothing_and_fetches_little_more_than_it_uses(publish, web):
    read, urls, stored = publish(12, 512)
    ds = read(urls)
    assert sum(web.sent) <= 4 << 20  # A sample, for the spec.
    for arranged in (ds, ds.shuffle(500)):
        web.sent.clear()
        assert count(arranged) == 12 * 512
        assert sum(web.sent) < 1.1 * stored and not cached("copy")


def test_a_rank_fetches_only_its_own_lanes(publish, web):
    read, urls, stored = publish(32, 512)
    ds = read(urls).shuffle(100).repeat().batch(64)
    web.sent.clear()
    with iter(ds.distribute(1, 4, lanes=4).prefetch(0)) as batches:
        for _ in range(32):
            next(batches)
    assert 32 * 16 * ROW < sum(web.sent) < 1.1 * stored / 4


@pytest.mark.parametrize(("shards", "rows"), [pytest.param(1, 4096, marks=pytest.mark.slow), (8, 64)])
def test_several_requests_are_on_their_way_at_once(publish, web, shards, rows):
    read, urls, _ = publish(shards, rows)
    ds, waiting, crowded = read(urls), set(), threading.Event()

    def delay(request):
        waiting.add(request)
        if len(waiting) >= 3:
            crowded.set()
        crowded.wait(0.5)
        waiting.remove(request)

    web.intercept = delay
    assert count(ds) == shards * rows and crowded.is_set()


def test_the_first_batch_of_ten_thousand_shards_on_a_web_server(publish, web):
    read, urls, _ = publish(10_000, 8)
    ds = read(urls[0].replace("/00000.", "/{00000..09999}."))
    next(iter(ds.shuffle(8).repeat().batch(4)))
    assert len(web.seen) < 300


@pytest.mark.slow
def test_the_first_batch_of_ten_thousand_shards_in_a_listing(publish, web, hub):
    read, *_ = publish(1, 8)
    [(name, data)] = web.files.items()
    for number in range(10_000):
        hub.put(f"data/{number}.{name.partition('.')[2]}", data)
    next(iter(read("hf://datasets/owner/name/data", storage_options=hub.options).shuffle(8).batch(4)))
    assert len(hub.seen) < 300


def test_list_makes_no_copy(publish):
    read, urls, _ = publish(2, 100)
    assert len(list(read(urls))) == len(list(read(urls).shuffle(10))) == 200 and not cached("copy")


def test_a_full_shuffle_fetches_each_file_once(publish, web):
    read, urls, stored = publish(12, 512)
    ds = read(urls)
    web.sent.clear()
    assert count(ds.shuffle()) == 12 * 512 and sum(web.sent) < 1.1 * stored


def test_a_footer_that_is_on_its_way_is_not_asked_for_again(web, tmp_path):
    read = parquet(tmp_path / "a.parquet", [bytes([n]) * 100 for n in range(8)])
    ds = read([web.put(f"{n}.parquet", (tmp_path / "a.parquet").read_bytes()) for n in range(160)])
    web.seen.clear()
    web.intercept = lambda _: time.sleep(0.02)
    assert count(ds.shuffle(8)) == 160 * 8
    assert max(Counter(web.seen).values()) <= 4  # Its size, its tail, the rest of its footer, its rows.
