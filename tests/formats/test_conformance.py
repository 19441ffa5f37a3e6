"""What every format promises. `case.py` says how one joins."""

import collections
import json
import pickle
import uuid

import fsspec
import numpy as np
import pytest

import feedline as fl
from tests.formats.case import cases
from tests.formats.records.support import cached

pytestmark = pytest.mark.usefixtures("cache")

CASES = cases()
PARTS = [range(200), range(200, 400), range(400, 430), range(430, 600)]
ALL = list(range(600))


def each_case(wanted=lambda case: True):
    chosen = list(filter(wanted, CASES))
    marked = [pytest.param(case, marks=[pytest.mark.slow] * case.is_slow) for case in chosen]
    return pytest.mark.parametrize("case", marked, ids=[type(case).__name__ for case in chosen])


either_store = pytest.mark.parametrize("store", ["local", "remote"])


def write(case, folder, parts=PARTS):
    paths = [folder / f"part-{number}{case.suffix}" for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        case.write(path, list(part))
    return paths


def stored(folder, store):
    """The folder, or its copy in a remote store."""
    if store == "local":
        return str(folder)
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{url}/{path.name}": path.read_bytes() for path in folder.iterdir()})
    return url


def numbers(case, elements):
    return [case.number(element) for element in elements]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def spy(monkeypatch, ds, *methods):
    """The arguments of each call to these methods of its format."""
    calls, kind = collections.defaultdict(list), type(ds.stage.files.format)

    def watched(name, method):
        return lambda self, *args: calls[name].append(args) or method(self, *args)

    for name in methods:
        if callable(method := getattr(kind, name, None)) and method is not getattr(fl.Format, name, None):
            monkeypatch.setattr(kind, name, watched(name, method))
    return calls


@each_case()
@either_store
def test_values_are_those_of_the_formats_library(case, store, tmp_path):
    expected = [plain(element) for path in write(case, tmp_path) for element in case.library(path)]
    ds = case.read(stored(tmp_path, store))
    assert list(map(plain, ds)) == expected and numbers(case, expected) == ALL
    assert len(ds) == 600 and not cached("copy") and not cached("decoded")
    assert [plain(ds[n]) for n in (599, 0, 417)] == [expected[n] for n in (599, 0, 417)]
    assert list(map(plain, pickle.loads(pickle.dumps(ds)))) == expected


@each_case(lambda case: case.id)
def test_features_select_and_declare(case, tmp_path):
    write(case, tmp_path, [range(200)])
    assert list(map(plain, case.read(tmp_path, [case.id]))) == [{case.id: n} for n in range(200)]
    ds = case.read(
        tmp_path, {"n": fl.Feature("uint8[]", key=case.id), "weight": fl.Feature("float32[2]", default=0.5)}
    )
    assert ds.spec == {"n": "uint8[]", "weight": "float32[2]"}
    assert list(map(plain, ds)) == [{"n": n, "weight": [0.5, 0.5]} for n in range(200)]
    with pytest.raises(fl.DataError, match="128") as caught:
        list(case.read(tmp_path, {case.id: "int8[]"}))
    assert (caught.value.record, caught.value.feature) == (128, case.id)
    with pytest.raises(fl.ArgumentError, match=f"Did you mean '{case.other}'"):
        case.read(tmp_path, [f"{case.other}s"])


@each_case(lambda case: case.id)
def test_only_the_columns_that_are_used_are_read(case, tmp_path, monkeypatch):
    write(case, tmp_path, PARTS[:1])
    ds = case.read(tmp_path)
    calls = spy(monkeypatch, ds, "read", "scan", "take", "take_at", "take_mapped", "decoder")
    only = ds.map(lambda element: element[case.id])
    assert list(only) == sorted(only.shuffle()) == sorted(only.shuffle(50)) == list(range(200))
    names = {name for each in calls.values() for args in each for a in args if type(a) is list for name in a}
    assert names == {case.id}


@each_case(lambda case: case.is_columnar)
def test_an_unused_column_is_not_fetched(case, tmp_path, web):
    (path,) = write(case, tmp_path, [range(600)])
    ds, fetched = case.read(web.put(path.name, path.read_bytes())), []
    len(ds)
    for each in (ds.map(lambda element: element[case.id]), ds):
        web.requests.clear()
        list(each)
        ranges = [asked.removeprefix("bytes=").split("-") for _, asked in web.requests]
        fetched.append(sum(int(last) + 1 - int(first) for first, last in ranges))
    assert fetched[0] < 0.6 * fetched[1]


@each_case()
@either_store
def test_shuffle_is_a_permutation_that_no_format_or_store_changes(case, store, tmp_path):
    write(case, tmp_path)
    ds, expected = case.read(stored(tmp_path, store)).shuffle(seed=3), fl.range(600).shuffle(seed=3)
    for _ in range(2):
        assert numbers(case, ds) == list(expected)


@each_case()
def test_a_buffered_shuffle_reads_each_block_once_and_copies_nothing(case, tmp_path, monkeypatch):
    write(case, tmp_path)
    ds = case.read(stored(tmp_path, "remote"))
    calls = spy(monkeypatch, ds, "read", "scan")
    assert sorted(found := numbers(case, ds.shuffle(50))) == ALL != found
    reads = [(file.path, str(place)) for file, place, *_ in calls["read"] + calls["scan"]]
    assert len(set(reads)) == len(reads) >= len(PARTS)
    assert not cached("copy") and not cached("decoded")


@each_case()
def test_a_buffered_shuffle_mixes_sorted_data(case, tmp_path):
    write(case, tmp_path, [range(1000)] if case.mixes_one_file else np.arange(1000).reshape(4, -1).tolist())
    labels = np.array(numbers(case, case.read(tmp_path).shuffle(64))) // 250
    assert all(len(set(labels[start : start + 100])) == 4 for start in range(0, 700, 100))


@each_case()
@pytest.mark.parametrize(
    "order",
    [lambda ds: ds, lambda ds: ds.shuffle(64), pytest.param(lambda ds: ds.shuffle(), marks=pytest.mark.slow)],
)
def test_a_run_resumes_exactly_wherever_the_files_have_moved(case, order, tmp_path):
    write(case, tmp_path)
    here, there = (order(case.read(stored(tmp_path, store))).repeat(2) for store in ("local", "remote"))
    for first, second in ((here, there), (there, here)):
        iterator, resumed = iter(first), iter(second)
        for _ in range(730):
            next(iterator)
        resumed.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
        assert len(rest := numbers(case, iterator)) == 470 and numbers(case, resumed) == rest


@each_case()
@pytest.mark.parametrize("store", [pytest.param("local", marks=pytest.mark.slow), "remote"])
@pytest.mark.parametrize("lanes", [None, 4])
def test_ranks_share_out_the_same_batches(case, store, lanes, tmp_path):
    write(case, tmp_path, np.arange(400).reshape(4, -1).tolist())
    ds = case.read(stored(tmp_path, store)).shuffle(40).repeat()
    ds = ds.map_python(lambda element: np.int64(case.number(element))).batch(40).take(10)
    whole, *halves = (np.array(list(ds.distribute(*rank, lanes=lanes))) for rank in [(0, 1), (0, 2), (1, 2)])
    assert whole.tolist() == np.hstack(halves).tolist()
    assert sorted(whole.flat) == list(range(400))


@each_case(lambda case: case.damage)
@either_store
def test_damage_is_named_and_can_be_skipped_or_replaced(case, store, tmp_path):
    path = write(case, tmp_path)[0]
    feature, folder = case.damage(path, 117), stored(tmp_path, store)
    for ds in (case.read(folder), case.read(folder).shuffle()):
        with pytest.raises(fl.DataError) as caught:
            list(ds)
        error = caught.value
        assert error.is_damage and error.path.endswith(path.name) and error.feature == feature
        assert 67 < error.record < 167
    skipping = case.read(folder, on_error="skip")
    lost = sorted(set(ALL) - set(kept := numbers(case, iterator := iter(skipping))))
    assert 117 in lost and len(lost) <= 50 and iterator.stats().skipped == len(lost)
    assert sorted(numbers(case, skipping.shuffle())) == sorted(numbers(case, skipping.shuffle(50))) == kept
    replaced = numbers(case, case.read(folder, on_error="replace"))
    assert len(replaced) == 600 and set(replaced) == set(kept) and [replaced[n] for n in kept] == kept
    if feature:
        assert list(case.read(folder).map(lambda element: element[case.id])) == ALL


@each_case(lambda case: case.shows_cuts)
@either_store
def test_a_file_that_is_cut_short_is_never_a_short_epoch(case, store, tmp_path):
    path = write(case, tmp_path)[1]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 5 - 1])
    folder = stored(tmp_path, store)
    for order in (lambda ds: ds, lambda ds: ds.shuffle(), lambda ds: ds.shuffle(50)):
        with pytest.raises(fl.DataError) as caught:
            numbers(case, order(case.read(folder)))
        assert caught.value.is_damage and caught.value.path.endswith(path.name)
    kept = numbers(case, iterator := iter(case.read(folder, on_error="skip")))
    assert kept == [*range(len(kept) - 200), *range(400, 600)] and len(kept) >= 400
    assert iterator.stats().skipped
