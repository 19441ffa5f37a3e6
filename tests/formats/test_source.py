"""What a `Source` promises, for every kind of format, store and compression."""

import bz2
import gzip
import json
import pickle
import threading
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.core.chunk import Chunk
from feedline.core.failures import Partial, attempt
from feedline.dataset.stages.files import Files
from feedline.formats.reading import pieces as pieces_module
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord.format import Examples
from feedline.formats.tfrecord.records import scan
from feedline.formats.tfrecord.schema import Schema
from feedline.storage.threads import Stopped
from tests.formats import toys
from tests.formats.records.support import cached, flipped

pytestmark = pytest.mark.usefixtures("cache")

ID, BOTH = [0], [0, 1]
PARTS = [range(1000), range(0), range(1000, 1030)]
KINDS = {
    "sketch": (toys.Sketch(), bytes),
    "fixed": (toys.Fixed(), bytes),
    "parquet": (toys.Parquet(), bytes),
    "lines": (toys.Lines(), bytes),
    "lines.gz": (toys.Lines(), gzip.compress),
    "lines.bz2": (toys.Lines(), bz2.compress),
    "lines.zst": (toys.Lines(), lambda data: pa.compress(data, "zstd", asbytes=True)),
    "forwards": (toys.Forwards(), bytes),
    "tfrecord": (Examples(schema=Schema.declared(toys.SPEC)), bytes),
    "tfrecord.gz": (Examples(schema=Schema.declared(toys.SPEC)), gzip.compress),
}


def encoded(kind, ids):
    format, compress = KINDS[kind]
    return compress(getattr(format, "encode", toys.examples)(list(ids)))


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(scan, "WINDOW", 5000)


@pytest.fixture
def put(tmp_path):
    def source(kind, contents, store="local"):
        format = KINDS[kind][0]
        folder = f"{tmp_path if store == 'local' else 'memory:/'}/{uuid.uuid4().hex}"
        for number, data in enumerate(contents):
            with fsspec.open(f"{folder}/{number}{format.suffixes[0]}", "wb") as file:
                file.write(data)
        return Source(folder, format)

    return source


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["local", "remote"])
def store(request):
    return request.param


def ids_of(source, raw):
    return source.decoder(ID)(raw).columns[0].dense().values.tolist()


def in_order(source, number=0, **options):
    """Each record's id, or None where it is damaged."""
    found = []
    for piece in source.pieces(number, ID, **options):
        assert piece.first == len(found) + (options.get("start") or [0])[0]
        found += ids_of(source, piece.raw) if piece.raw else [None] * piece.rows
    return found


def by_number(source):
    take, numbers = source.taker(ID, True), np.arange(source.counts(True).sum())
    runs, failed = attempt(lambda rows: ids_of(source, take(numbers[rows])), len(numbers), go_on=True)
    whole = (each for run in runs for each in run)
    return [None if number in failed else next(whole) for number in numbers]


def test_every_way_of_reading_gives_the_records(put, kind, store):
    source = pickle.loads(pickle.dumps(put(kind, [encoded(kind, part) for part in PARTS], store)))
    assert source.spec == toys.SPEC and source.has_table == (kind in ("sketch", "fixed", "parquet"))
    assert source.is_cheap == (store == "local" and kind in ("fixed", "lines", "tfrecord"))
    assert [in_order(source, number) for number in range(3)] == list(map(list, PARTS))
    assert not cached("index")
    assert source.counts().tolist() == list(map(len, PARTS)) and not cached("copy")
    take, numbers = source.taker(BOTH), np.random.default_rng(0).integers(0, 1030, 300)
    raw = Chunk.concatenate(
        [take(numbers), take(numbers[:0]), next(source.pieces(2, BOTH)).raw.take(slice(2))]
    )
    assert ids_of(source, raw) == [*numbers, 1000, 1001]
    assert raw.places.table[:300, :2].tolist() == [[0, n] if n < 1000 else [2, n - 1000] for n in numbers]
    ds = fl.Dataset(Files("read", source, "raise")).shuffle().batch(1030)
    assert sorted(zip(*ds.first().values(), strict=True)) == [(n, toys.text_of(n)) for n in range(1030)]
    with pytest.raises(IndexError):
        take(np.array([1030]))


def test_places_lead_to_their_records_on_any_store(put, kind, monkeypatch):
    monkeypatch.setattr(pieces_module, "_LARGEST", 3000)
    here, there = (put(kind, [encoded(kind, range(1000))], store) for store in ("local", "remote"))
    blocks = here.blocks(0)
    assert blocks == there.blocks(0) and (len(blocks) == 1) == ("." in kind or kind == "forwards")
    assert [n for b in blocks for n in in_order(there, start=b.place, stop=b.first + b.rows)] == [
        *range(1000)
    ]
    for piece in list(here.pieces(0, BOTH))[::5]:
        start, stop = json.loads(json.dumps(piece.place)), min(piece.first + 70, 1000)
        assert in_order(there, start=start, stop=piece.first + 70) == list(range(piece.first, stop))
        assert in_order(there, start=start, stop=piece.first) == []


@pytest.mark.parametrize("kind", ["fixed", "lines", "tfrecord"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_block_of_a_remote_file_is_all_that_is_asked_for(web, kind, ranges):
    web.ranges, source = ranges, Source(web.put("a", encoded(kind, range(1500))), KINDS[kind][0])
    block = source.blocks(0)[1]
    web.requests.clear()
    assert in_order(source, start=block.place, stop=block.first + block.rows)[0] == block.first
    ((_, asked),) = web.requests
    first, last = map(int, asked.removeprefix("bytes=").split("-"))
    assert last + 1 - first == block.nbytes


def test_a_file_that_is_cut_ends_in_one_bad_record(put, kind, store):
    data = encoded(kind, range(1000))
    source = put(kind, [data[:-9], encoded(kind, range(5))], store)
    for count in (source.counts, lambda: source.counts(True, exact=True), lambda: in_order(source)):
        with pytest.raises(fl.DataError) as caught:
            count()
        assert caught.value.is_damage and caught.value.path == source.paths[0]
    found = in_order(source, tolerant=True)
    assert found == [*range(len(found) - 1), None]
    assert source.counts(True).tolist() == [len(found), 5]
    assert by_number(source) == [*found, *range(5)]
    last = list(source.pieces(0, ID, tolerant=True))[-1]
    assert in_order(source, start=last.place, tolerant=True) == [None]
    with pytest.raises(fl.DataError):
        Source(source.paths, source.format).counts()


@pytest.mark.parametrize("kind", ["tfrecord", "tfrecord.gz"])
@pytest.mark.parametrize("seed", range(6))
def test_damage_is_numbered_alike_in_order_by_number_and_from_any_place(put, kind, store, seed):
    rng, data = np.random.default_rng(seed), toys.examples(range(400))
    for at in rng.integers(0, len(data) - 400, 12).tolist():
        size = rng.integers(1, 200)
        data = [flipped(data, at), data[:at] + data[at + size :], data[:at] + bytes(size) + data[at:]][at % 3]
    source = put(kind, [KINDS[kind][1](data)], store)
    found = in_order(source, tolerant=True)
    assert [n for n in found if n is not None] == [n for n in range(400) if toys.examples([n]) in data]
    assert by_number(source) == found
    for each in [*source.pieces(0, ID, tolerant=True), *source.blocks(0, True)]:
        assert in_order(source, start=each.place, tolerant=True) == found[each.first :]


@pytest.mark.parametrize("byte", [0, 9, 20])
def test_a_flipped_bit_does_not_hide_the_count(put, store, byte):
    data = flipped(toys.examples(range(50)), len(toys.examples(range(7))) + byte)
    source = put("tfrecord", [data], store)
    assert source.counts().tolist() == source.counts(True, exact=True).tolist() == [50]
    assert by_number(source) == in_order(source, tolerant=True) == [*range(7), None, *range(8, 50)]


def test_a_librarys_error_is_damage_to_its_block_alone(put):
    data = encoded("parquet", range(900))
    source = put("parquet", [flipped(data, len(data) // 2 - 500)])
    first, *_ = damaged = [piece for piece in source.pieces(0, BOTH, tolerant=True) if piece.error]
    assert [(piece.first, piece.rows) for piece in damaged] == [(300, 300)]
    assert "That loses 300 records" in first.error.problem and first.error.record == 300
    with pytest.raises(fl.DataError) as caught:
        source.taker(BOTH, True)(np.array([899, 0, 345]))
    assert (caught.value.row, caught.value.record, caught.value.path) == (2, 345, source.paths[0])


@pytest.mark.parametrize("how", ["vanishes", "is replaced"])
def test_a_changed_file_is_never_damage(put, kind, store, how):
    source = put(kind, [encoded(kind, range(100))], store)
    fs, path = fsspec.url_to_fs(source.paths[0])
    fs.rm(path) if how == "vanishes" else fs.pipe(path, b"something else")
    for read in (lambda: in_order(source, tolerant=True), lambda: by_number(source)):
        with pytest.raises(fl.ChangedError):
            read()


def test_a_cancelled_reader_does_not_seem_to_have_ended(put, kind):
    source, cancel = put(kind, [encoded(kind, range(1000))]), threading.Event()
    next(pieces := source.pieces(0, ID, cancel=cancel))
    cancel.set()
    with pytest.raises(Stopped):
        next(pieces)


def test_a_copy_that_is_gone_is_made_again(put):
    source = put("lines.gz", [encoded("lines.gz", range(9))])
    assert by_number(source) == list(range(9))
    cached("copy")[0].unlink()
    assert by_number(source) == list(range(9))


class Giving(fl.Format):
    """One block of three rows, for which it gives what it was made with."""

    def __init__(self, given):
        self.given = given

    def spec(self, file):
        return {"a": {"n": "int64[]"}, "x": "float32[2]"}

    def blocks(self, file):
        return [fl.Block(3)]

    def read(self, file, block, names):
        return self.given


def rows(*ids):
    return {"a/n": np.array(ids, np.int64), "x": np.zeros((len(ids), 2), np.float32)}


@pytest.mark.parametrize(
    ("given", "found", "message"),
    [
        (
            {"a": {"n": [0, 1, 2]}, "x": [[0, 0], [0.5], [0, 0]]},
            [0, None, 2],
            r"shape \[1\].*record 1, feature 'x'",
        ),
        ([rows(0), fl.DataError("bad."), rows(), rows(2)], [0, None, 2], r"bad.*record 1"),
        (rows(0, 1), [None] * 3, "has 2 rows, where 3 are expected.*feature 'a/n'"),
        ([rows(0, 1)], [0, 1, None], "should have 3 rows has 2"),
        ([rows(0), rows(1, 2), rows(3)], [0, None, None], "should have 3 rows has more"),
        (
            rows(0, 1, 2) | {"a/n": np.zeros(3)},
            [None] * 3,
            r"expected int64\[\], but the column is float64\[\]",
        ),
        (rows(0, 1, 2) | {"x": np.zeros((3, 5), "f4")}, [None] * 3, r"float32\[2\], but got the shape \[5\]"),
        ({"a/n": [0, 1, 2]}, [None] * 3, "no such column.*feature 'x'"),
    ],
)
def test_columns_are_held_to_the_spec_and_the_count(tmp_path, given, found, message):
    (tmp_path / "a").touch()
    source = Source(tmp_path, Giving(given))
    with pytest.raises(fl.DataError, match=f"(?s){message}") as caught:
        list(source.pieces(0, BOTH))
    assert caught.value.path == str(tmp_path / "a")
    pieces = source.pieces(0, BOTH, tolerant=True)
    assert [n for p in pieces for n in (ids_of(source, p.raw) if p.raw else [None] * p.rows)] == found


def test_a_decoder_may_report_all_its_bad_rows_at_once(put):
    class Picky(toys.Lines):
        def decoder(self, names):
            def decode(stored):
                raise Partial({"id": [0, 2]}, {1: fl.DataError("odd.")})

            return decode

    source = put("lines", [encoded("lines", range(3))]).with_format(Picky())
    with pytest.raises(Partial) as caught:
        source.decoder(ID)(next(source.pieces(0, ID)).raw)
    error, result = caught.value.failed[1], caught.value.result
    assert (error.path, error.record, error.offset) == (source.paths[0], 1, len(encoded("lines", [0])))
    assert result.places.table[:, 1].tolist() == result.columns[0].values.tolist() == [0, 2]


def test_the_format_says_which_files_are_data(tmp_path):
    for name in ["a.jsonl", "b.jsonl.gz", "c.parquet", "README.jsonl", "x/part-0", "x/_SUCCESS", "x/a.json"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for files, names in {"": ["a.jsonl", "b.jsonl.gz"], "x": ["x/part-0"], "x/*.json": ["x/a.json"]}.items():
        assert Source(tmp_path / files, toys.Lines()).paths == tuple(str(tmp_path / name) for name in names)


def test_class_names_from_a_sibling(web):
    url = web.put("a.rows", encoded("fixed", [0])) + "?key=1.2"
    assert Source(url, toys.Fixed()).class_names is None
    web.put("a.names", b"cat dog")
    assert Source(url, toys.Fixed()).class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("format", "message"), [(toys.Sketch, r"Write Sketch\(\)"), (fl.Format(), "it needs")]
)
def test_what_is_not_a_format_is_told_so(tmp_path, format, message):
    (tmp_path / "a").touch()
    with pytest.raises(fl.ArgumentError, match=message):
        Source(tmp_path, format)
