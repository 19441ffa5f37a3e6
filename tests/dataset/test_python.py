"""The user's own Python: `map_python`, `flat_map`, sequences and generators."""

import collections
import io
import os
import signal
import sys
import threading

import numpy as np
import psutil
import pytest

import feedline as fl

WORKERS = pytest.mark.parametrize("workers", ["threads", "processes"])


@pytest.fixture
def numbers(tmp_path):
    return fl.read_tfrecords(fl.write_tfrecords(tmp_path / "numbers", ({"x": x} for x in range(100))))


def test_the_spec_is_observed_and_then_enforced(numbers):
    assert str(numbers.map_python(lambda ex: np.ones((ex["x"], 2))).spec) == "float64[?, 2]"
    ds = numbers.map_python(lambda ex: {"y": np.zeros(3 + (ex["x"] == 70), "int8")})
    assert str(ds.spec) == "{'y': int8[3]}"
    with pytest.raises(fl.ShapeError, match=r"(?s)int8\[3\].*\[4\].*Declare") as caught:
        list(ds.batch(16))
    assert (caught.value.record, caught.value.feature) == (70, "y")


@pytest.mark.parametrize(
    "wrong", [{"a": [1], "b": [1, 2]}, {"a": [1]}, {"a": [1.5], "b": [1]}, {"a": 1, "b": [1]}, None]
)
def test_a_result_that_breaks_the_declared_spec_is_named(numbers, wrong):
    spec = {"a": "int32[n]", "b": "int32[n]"}
    with pytest.raises(fl.ShapeError, match=r"(?s)expected.*record 5.*test_python.py"):
        list(numbers.map_python(lambda ex: wrong if ex["x"] == 5 else {"a": [], "b": []}, spec))


@WORKERS
def test_seeded_generators_depend_on_the_element_and_epoch_alone(workers):
    def draws(epoch, workers="threads", threads=1):
        ds = (
            fl.range(20)
            .map_python(lambda x, rng: rng.random(), "float64[]", workers=workers, seed=1)
            .repeat(2)
        )
        return list(ds.with_options(threads=threads).iterator(epoch))

    assert draws(0, workers, 2) == draws(0)
    assert len({*draws(0), *draws(1)}) == 80


@WORKERS
def test_an_exception_names_the_record_after_those_before_it(numbers, workers):
    seen = []
    with pytest.raises(fl.DataError, match="ZeroDivisionError") as caught:
        seen.extend(numbers.map_python(lambda ex: 1 // (int(ex["x"]) - 61), "int64[]", workers=workers))
    assert (len(seen), caught.value.record, os.path.basename(caught.value.path)) == (61, 61, "numbers")
    assert caught.value.__cause__


def test_a_worker_that_dies_names_the_record(numbers):
    def crash(example):
        return os.kill(os.getpid(), signal.SIGKILL) if example["x"] == 7 else 0

    children = set(psutil.Process().children())
    with pytest.raises(fl.DataError, match=r"died \(signal SIGKILL\)") as caught:
        list(numbers.map_python(crash, "int64[]", workers="processes").batch(10).with_options(threads=1))
    assert caught.value.record == 7
    assert set(psutil.Process().children()) <= children


def test_a_function_that_cannot_be_sent_is_refused_when_built():
    lock = threading.Lock()
    with pytest.raises(fl.FeedlineError, match="cannot be sent to a process"):
        fl.range(3).map_python(lambda x: lock.locked(), "bool[]", workers="processes")


def test_threads_run_the_function_side_by_side():
    together = threading.Barrier(4, timeout=20)
    ds = fl.range(4).map_python(lambda x: together.wait(), "int64[]").batch(4).with_options(threads=4)
    assert sorted(next(iter(ds))) == [0, 1, 2, 3]


def test_trees_keep_their_form():
    Pair = collections.namedtuple("Pair", "text number")
    element = fl.from_sequence([{"z": Pair("é", 1), "a": (np.float32(2), b"\0")}]).map(lambda ex: ex).first()
    assert list(element) == ["z", "a"]
    assert (element["z"].text.item(), element["a"][1].item()) == ("é".encode(), b"\0")
    assert element["a"][0].dtype == np.float32


def test_one_byte_string_is_an_object_array_that_converts_to_its_bytes():
    text = fl.from_arrays([b"a\0", b""]).first()
    assert text == bytes(text) == text.item() == text[()] == np.asarray(text).item() == b"a\0"
    assert (text.shape, text.dtype, text.decode(), text != b"a", text in {b"a\0"}) == (
        (),
        object,
        "a\0",
        True,
        True,
    )
    assert fl.decode_raw(text, "uint8").tolist() == [97, 0]


def test_a_generator_may_reuse_its_buffer_and_its_error_comes_in_turn():
    def counts():
        buffer = np.zeros(2, np.int64)
        for _ in range(50):
            buffer += 1
            yield buffer
        raise OSError("gone")

    seen = []
    with pytest.raises(fl.DataError, match=r"(?s)OSError: gone.*element 50"):
        seen.extend(fl.from_generator(counts).batch(8))
    assert np.concatenate(seen)[:, 0].tolist() == list(range(1, 49))


def test_an_iterator_that_cannot_start_again_is_refused():
    once = iter(range(5))
    for source in (once, lambda: once):
        with pytest.raises(fl.FeedlineError, match=r"start again|same iterator"):
            fl.from_generator(source)


def test_skip_drops_and_counts_what_fails_in_later_maps(tmp_path, caplog):
    path = fl.write_tfrecords(
        tmp_path / "data", ({"raw": bytes(4 - (x % 10 == 3)), "x": x} for x in range(200))
    )
    ds = fl.read_tfrecords(path, on_error="skip")
    ds = ds.map(lambda ex: {"x": ex["x"], "y": fl.decode_raw(ex["raw"], "uint8").reshape(4)})
    elements = iter(ds.map_python(lambda ex: int(ex["x"]) + 0 // int(ex["x"] % 50)).batch(7))
    assert np.concatenate(list(elements)).tolist() == [x for x in range(200) if x % 10 != 3 and x % 50]
    assert elements.stats().skipped == 24
    assert "record 193" in caplog.text


def test_a_byte_string_never_passes_for_its_pointer():
    ds = fl.from_arrays([b"abc"])
    if sys.version_info >= (3, 12):
        assert ds.map_python(lambda x: io.BytesIO(x).read()).first() == b"abc"
    else:
        with pytest.raises(fl.DataError, match=r"x\.item\(\)"):
            ds.map_python(lambda x: io.BytesIO(x).read())


def test_a_lack_of_memory_is_not_skipped_as_damage(tmp_path):
    def size(row):
        return np.empty(1 << 60 if row["x"] else 1, "uint8").size

    source = fl.read_tfrecords(fl.write_tfrecords(tmp_path / "a", [{"x": 0}, {"x": 1}]), on_error="skip")
    for ds in source.map_python(size, "int64[]"), source.map(lambda x: fl.call(size, x, spec="int64[]")):
        with pytest.raises(fl.UnavailableError, match=r"with_options\(memory="):
            list(ds)
