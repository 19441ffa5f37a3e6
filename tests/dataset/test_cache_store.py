"""The files behind a disk cache, on their own."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.core.chunk import Chunk, Places
from feedline.core.elements import to_columns, to_elements
from feedline.formats.recording import Damaged, Store, Writer

FIXTURES = Path(__file__).parents[1] / "fixtures"
DTYPES = ["bool", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "complex64"]


def chunk_of(rows, specs, first=0):
    return Chunk(to_columns(rows, specs, ""), Places.numbered(first + np.arange(len(rows))))


def written(path, specs, *chunks, note=None):
    writer = Writer(specs, path)
    for chunk in chunks:
        writer.add(chunk)
    writer.finish(note)
    return path


def plain(chunk, specs):
    return [[getattr(v, "tolist", lambda v=v: v)() for v in row] for row in to_elements(chunk, specs)]


def random_leaf(rng):
    """A spec, and a maker of its values. Integers span any number of bits, anywhere in their range."""
    dtype, bits, longest = np.dtype(rng.choice(DTYPES)), int(rng.integers(65)), rng.choice([3, 40, 6000])
    base = rng.integers(2**64, dtype=np.uint64) * np.uint64(rng.random() < 0.5)

    def numbers(*shape):
        if dtype.kind in "iu":
            return (
                (rng.integers(2**bits, size=shape, dtype=np.uint64) + base).astype(dtype)
                if shape
                else numbers(1)[0]
            )
        return np.asarray(rng.integers(2, size=shape)).astype(dtype)

    def size():
        return rng.integers(longest) * (rng.random() < 0.8)

    kinds = [
        (f"{dtype}[]", numbers),
        (f"{dtype}[2, {longest}]", lambda: numbers(2, longest)),
        (f"{dtype}[0]", lambda: numbers(0)),
        (f"{dtype}[?]", lambda: numbers(size())),
        (f"{dtype}[?, 2, ?]", lambda: numbers(rng.integers(3), 2, size())),
        (f"{dtype}[2, *]", lambda: [numbers(size()), numbers(size())]),
        (f"{dtype}[?, *]", lambda: [numbers(size()) for _ in range(rng.integers(1, 4))]),
        ("bytes[]", lambda: rng.bytes(size())),
        ("bytes[?]", lambda: [rng.bytes(size()) for _ in range(rng.integers(3))]),
    ]
    spec, make = kinds[rng.integers(len(kinds))]
    return fl.Spec(spec), make


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 500), marks=pytest.mark.slow)])
def test_any_rows_and_leaves_come_back_as_they_were_written(tmp_path, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        specs, makers = zip(*(random_leaf(rng) for _ in range(rng.integers(1, 4))), strict=True)
        rows = [tuple(make() for make in makers) for _ in range(rng.integers(1, 60))]
        edges = [0, *np.sort(rng.integers(len(rows), size=3)), len(rows)]
        chunks = [[chunk_of(rows[a:b], specs, a)] if b > a else [] for a, b in itertools.pairwise(edges)]
        pieces = [chunks[0] + chunks[1], chunks[2], chunks[3]]
        store = Store(
            specs, [written(tmp_path / str(n), specs, *each, note=n) for n, each in enumerate(pieces)]
        )
        assert (store.rows, store.notes) == (len(rows), [0, 1, 2])
        for numbers in (
            np.arange(len(rows)),
            rng.integers(len(rows), size=20),
            rng.integers(len(rows), size=1),
        ):
            expected = chunk_of([rows[n] for n in numbers], specs)
            found = store.take(numbers, range(len(specs)))
            assert plain(found, specs) == plain(expected, specs), seed
            assert found.places.table[:, 1].tolist() == numbers.tolist()
            leaf = int(rng.integers(len(specs)))
            alone = Chunk({0: store.take(numbers, [leaf]).columns[leaf]}, found.places)
            assert plain(alone, specs[leaf : leaf + 1]) == [[row[leaf]] for row in plain(expected, specs)], (
                seed
            )
            assert (store.shapes(numbers, leaf) == expected.columns[leaf].shapes).all()


def test_no_changed_byte_and_no_cut_goes_unnoticed(tmp_path):
    specs = (fl.Spec("int32[?]"), fl.Spec("bytes[]"))
    chunks = [chunk_of([([1, 300], b"a"), ([], b"bc")], specs), chunk_of([([7], bytes(4100))], specs)]
    data = written(tmp_path / "piece", specs, *chunks).read_bytes()
    for at in [*range(100), *range(100, len(data) - 200, 97), *range(len(data) - 200, len(data))]:
        for damaged in (data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :], data[:at]):
            (tmp_path / "piece").write_bytes(damaged)
            with pytest.raises(Damaged):
                Store(specs, [tmp_path / "piece"]).take(np.arange(3), [0, 1])


def test_only_what_is_wanted_is_read(tmp_path):
    specs = (fl.Spec("uint8[?]"), fl.Spec("int64[]"))
    path = written(
        tmp_path / "piece", specs, chunk_of([(np.full(9000 + n, n, np.uint8), n) for n in range(9)], specs)
    )
    with path.open("r+b") as file:
        file.write(b"\xff")  # In the first row's values.
    store = Store(specs, [path])
    assert store.take(np.arange(9), [1]).columns[1].values.tolist() == list(range(9))
    assert store.shapes(np.arange(9), 0)[:, 0].tolist() == list(range(9000, 9009))
    assert store.take(np.arange(1, 9), [0]).columns[0].row(0).tolist() == [1] * 9001
    with pytest.raises(Damaged):
        store.take(np.arange(1), [0])


def test_a_piece_is_not_read_as_other_leaves_nor_by_another_ones_index(tmp_path):
    specs = (fl.Spec("int64[]"),)
    path = written(tmp_path / "piece", specs, chunk_of([(1,)], specs))
    with pytest.raises(Damaged):
        Store([fl.Spec("float64[]")], [path])
    store = Store(specs, [path])
    written(path, specs, chunk_of([(2,)], specs))
    with pytest.raises(Damaged):
        store.take(np.arange(1), [0])


@pytest.mark.parametrize(("vocabulary", "mean"), [(50_257, 3), (200_000, 4), (50_257, 500)])
def test_a_token_takes_at_most_four_bytes_all_told(tmp_path, vocabulary, mean):
    rng = np.random.default_rng(0)
    documents = [rng.integers(vocabulary, size=rng.integers(1, 2 * mean)) for _ in range(30_000 // mean)]
    path = fl.write_tfrecords(tmp_path / "data", ({"ids": each} for each in documents))
    cached = fl.read_tfrecords(path).cache(tmp_path / "cache")
    assert np.array_equal(np.concatenate([each["ids"] for each in cached]), np.concatenate(documents))
    assert np.array_equal(np.concatenate([each["ids"] for each in cached]), np.concatenate(documents))
    size = sum(each.stat().st_size for each in (tmp_path / "cache").glob("*/*"))
    assert size <= (4 if mean < 100 else 2.2) * sum(map(len, documents))


def test_version_2_of_the_format_opens():
    specs = (fl.Spec("int64[?]"), fl.Spec("bytes[]"))
    chunk = Store(specs, [FIXTURES / "cache-v2.values"]).take(np.arange(3), [0, 1])
    assert plain(chunk, specs) == [[[1, -200], b"one"], [[3], b"two"], [[], b"3" * 5000]]


def test_a_cache_of_version_1_is_not_read(tmp_path):
    assert list(fl.range(2).cache(tmp_path)) == [0, 1]
    (folder,) = tmp_path.iterdir()
    shutil.rmtree(folder)
    shutil.copytree(FIXTURES / "cache-v1", folder)  # Its name would differ too.
    assert list(fl.range(2).cache(tmp_path).shuffle(reshuffle=False)) in ([0, 1], [1, 0])
