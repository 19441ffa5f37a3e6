"""`shuffle()` where no row is cheap, and files that are larger than the memory budget."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.core import progress
from feedline.formats.arrow.parquet import Parquet
from tests.formats.case import replace_in, text_of
from tests.formats.cases import tables, texts
from tests.formats.records.support import cached
from tests.formats.test_conformance import plain
from tests.formats.test_tables import KINDS

pytestmark = pytest.mark.usefixtures("cache")

ORDER = list(fl.range(600).shuffle())


@pytest.fixture
def path(tmp_path):
    tables.Parquet().write(tmp_path / "rows.parquet", range(600))
    return tmp_path / "rows.parquet"


@pytest.fixture
def reads(monkeypatch):
    calls, read = [], Parquet.read
    monkeypatch.setattr(Parquet, "read", lambda *args: calls.append(args[2].place) or read(*args))
    return calls


def ids(ds):
    return [int(row["id"]) for row in ds]


def small(ds):
    return ds.shuffle().with_options(memory=20_000)


@pytest.mark.parametrize("memory", [1 << 30, 2_000])
def test_every_kind_of_column_is_held_or_copied_whole(memory, tmp_path):
    table = pa.table({name: array for name, (array, _, _) in KINDS.items()})
    pq.write_table(pa.concat_tables([table] * 5), tmp_path / "kinds.parquet", 4)
    ds = fl.read_parquet(tmp_path)
    expected = list(map(plain, ds))
    assert list(map(plain, ds.shuffle().with_options(memory=memory))) == [
        expected[n] for n in fl.range(15).shuffle()
    ]
    assert bool(cached("decoded")) == (memory == 2_000)


def test_a_copy_is_made_once_and_again_if_it_or_the_file_changes(path, reads):
    assert ids(small(fl.read(path))) == ids(small(fl.read(path))) == ORDER and sorted(reads) == list(
        range(12)
    )
    next(each for each in cached("decoded") if each.suffix == ".values").write_bytes(b"")
    assert ids(small(fl.read(path))) == ORDER and len(reads) == 24
    tables.Parquet().write(path, range(1000, 1600))
    assert ids(small(fl.read(path))) == [1000 + n for n in ORDER]


def test_a_copy_remembers_its_damage(path):
    replace_in(path, text_of(117), text_of(117).upper())
    for _ in range(2):
        assert ids(small(fl.read(path, on_error="skip"))) == [n for n in ORDER if not 100 <= n < 150]
    with pytest.raises(fl.DataError, match="row group is damaged") as caught:
        list(small(fl.read(path)))
    assert (caught.value.record, caught.value.feature) == (next(n for n in ORDER if 100 <= n < 150), "text")


def test_a_few_rows_cost_only_their_blocks(path, reads):
    ds = fl.read(path)
    assert ids([ds[117], ds[118], ds.shuffle().first()]) == [117, 118, ORDER[0]]
    assert reads == [2, ORDER[0] // 50]
    assert ids(ds[n] for n in ORDER[:100]) == ORDER[:100] and len(reads) < 40


def test_it_shows_progress(path, monkeypatch):
    shown = []
    monkeypatch.setattr(progress, "_show", lambda: shown.extend(progress._waits.values()))
    list(fl.read(path).shuffle())
    assert "decoding about 0 MB into memory: 50%" in shown


def test_what_cannot_fit_is_refused_before_the_work(path, reads, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "20KB")
    with pytest.raises(fl.UnavailableError, match=r"(?s)local copy of the decoded data.*shuffle\(10_000\)"):
        list(small(fl.read(path)))
    assert len(reads) < 6 and not [each for each in cached("decoded") if each.suffix == ".values"]


def test_a_remote_shuffle_fetches_once_and_not_at_all_if_it_cannot_fit(web, monkeypatch):
    data = texts.Jsonl().content(range(600))
    ds, url = fl.read_jsonl(web.put("rows.jsonl", data)), web.put("more.jsonl", data)
    web.requests.clear()
    assert len(shuffled := ds.shuffle()) == 600 and ids(shuffled) == ORDER and len(web.requests) == 1
    ds, usage = fl.read_jsonl(url), shutil.disk_usage(".")
    shutil.rmtree(cached("copy")[0].parent)
    web.requests.clear()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(fl.UnavailableError, match="needs a local copy of the files"):
        list(ds.shuffle())
    assert not web.requests


PEAK = """
import sys, feedline as fl
def megabytes(name):
    return int(open("/proc/self/status").read().partition(name)[2].split()[0]) >> 10
ds = fl.read(sys.argv[1]).shuffle(1000).batch(64).with_options(memory=64 << 20, threads=2)
ds.first()
before = megabytes("VmRSS:")
print(sum(len(batch["text"]) for batch in ds), megabytes("VmHWM:") - before, before)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one-group.parquet", "stream.jsonl.zst"])
def test_600_megabytes_in_one_block_stream_in_half_of_that(name, tmp_path):
    noise = np.random.default_rng(0).bytes(1 << 20).hex()
    rows, path = [noise[at : at + 4000] for at in range(0, 1_000_000, 4000)], tmp_path / name
    if path.suffix == ".parquet":
        table = pa.table({"text": pa.chunked_array([pa.array(rows)] * 600)})
        pq.write_table(table, path, 10**6, use_dictionary=False, compression=None)
    else:
        text = "".join(f'{{"text": "{row}"}}\n' for row in rows)
        path.write_bytes(pa.compress(text.encode(), "zstd", asbytes=True) * 600)
    done = subprocess.run([sys.executable, "-c", PEAK, path], capture_output=True, check=True)
    count, growth, base = map(int, done.stdout.split())
    path.unlink()
    assert count == 150_000 and growth < 300 and base < 500
