import collections
import copy
import functools
import itertools
import pickle
import unittest.mock

import numpy as np
import pytest

import feedline as fl

torch = pytest.importorskip("torch")
DataLoader = torch.utils.data.DataLoader
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def numbers(count=30):
    return fl.range(count).shuffle().map(lambda x: x + 100 * fl.random.integers(0, 9)).batch(4)


def lists(batches):
    return [batch.tolist() for batch in batches]


def epochs(ds, count):
    return [lists(ds.iterator(epoch)) for epoch in range(count)]


def test_tensors_share_the_arrays_memory(monkeypatch):
    from feedline.runtime.iterator import Iterator

    given, original = [], Iterator.__next__
    monkeypatch.setattr(Iterator, "__next__", lambda self: given.append(original(self)) or given[-1])
    assert next(iter(numbers().to_torch())).data_ptr() == given[0].ctypes.data


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "uint64", "float16", "float64", "complex64"])
def test_dtypes_are_kept(dtype):
    (scalar,) = fl.from_arrays(np.ones(1, dtype)).to_torch()
    assert (scalar.dtype, scalar.shape) == (getattr(torch, dtype), ())


def test_trees_bytes_and_ragged_leaves():
    Pair = collections.namedtuple("Pair", "name ids")
    ds = fl.from_arrays({"pair": Pair([b"a", b"bc"], fl.Ragged([[1, 2], [3]]))})
    assert next(iter(ds.to_torch()))["pair"].name == b"a"
    (batch,) = ds.ragged_batch(2).to_torch()
    assert batch["pair"].name == [b"a", b"bc"]
    assert lists(batch["pair"].ids) == [[1, 2], [3]]
    assert all(isinstance(row, torch.Tensor) for row in batch["pair"].ids)


def test_devices():
    assert next(iter(numbers().to_torch("meta"))).device.type == "meta"
    with pytest.raises(fl.FeedlineError, match="'gpu' is not a torch device"):
        numbers().to_torch("gpu")
    with pytest.raises(fl.FeedlineError, match="there is no device cuda:99"):
        numbers().to_torch("cuda:99")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda():
    assert [lists(numbers().to_torch("cuda"))] == epochs(numbers(), 1)


def test_it_has_its_own_epochs_and_state():
    ds = numbers()
    feed, expected = ds.to_torch(), epochs(ds, 4)
    assert len(feed) == 8
    assert [lists(feed), lists(feed), lists(ds)] == [expected[0], expected[1], expected[0]]
    with iter(feed) as batches:
        next(batches)
        assert batches.stats().elements == 1
    for other in (ds.to_torch(), pickle.loads(pickle.dumps(feed)), copy.deepcopy(feed)):
        other.load_state_dict(feed.state_dict())
        assert [lists(other), lists(other)] == [expected[2][1:], expected[3]]


@pytest.mark.parametrize(
    ("start", "persistent"),
    [("fork", False), ("fork", True), pytest.param("spawn", True, marks=pytest.mark.slow)],
)
def test_workers_give_the_same_epochs(start, persistent):
    feed, expected = numbers().to_torch(), epochs(numbers(), 8)
    loader = DataLoader(
        feed, None, num_workers=2, multiprocessing_context=start, persistent_workers=persistent
    )
    for epoch in range(2):
        torch.manual_seed(0)  # Which gives the workers the same seeds each time.
        assert lists(loader) == expected[epoch]
    assert lists(itertools.islice(loader, 1)) == expected[2][:1]
    assert lists(loader) == expected[3]
    with pytest.raises(fl.StateError, match="cannot tell how much"):
        feed.state_dict()
    assert lists(feed) == expected[4]
    assert lists(loader) == expected[5]
    feed.set_epoch(1)
    assert lists(loader) == expected[1]
    feed.load_state_dict(feed.set_epoch(6) or feed.state_dict() | {"position": 3})
    feed.set_epoch(6)
    assert [lists(loader), lists(loader)] == [expected[6][3:], expected[7]]
    feed.set_epoch(6)
    assert lists(loader) == expected[6]


@pytest.mark.slow
def test_freshly_spawned_workers_move_on():
    loader = DataLoader(numbers().to_torch(), None, num_workers=1, multiprocessing_context="spawn")
    assert [lists(loader), lists(loader)] == epochs(numbers(), 2)


@pytest.mark.slow
def test_workers_on_a_stream_and_in_changing_numbers():
    ds = fl.range(50).filter(lambda x: x % 3 > 0).shuffle(8).batch(4)
    feed = ds.to_torch()
    assert [lists(DataLoader(feed, None, num_workers=count)) for count in (3, 0, 1, 2)] == epochs(ds, 4)


def test_workers_divide_the_threads():
    class Threads(torch.utils.data.IterableDataset):
        def __init__(self, feed):
            self.feed = feed

        def __iter__(self):
            yield iter(self.feed).stats().threads

    assert list(DataLoader(Threads(numbers().with_options(threads=5).to_torch()), None, num_workers=2)) == [
        3,
        2,
    ]


def assert_workers_raise(feed, error, message):
    batches = iter(DataLoader(feed, None, num_workers=2))
    with pytest.raises(error, match=message):
        list(batches)
    batches._shutdown_workers()  # Left to the garbage collector, this waits 5 s for each.


def test_a_bad_record_is_named_through_workers():
    ds = fl.range(8).map_python(lambda x: 1 // (int(x) - 5), "int64[]")
    assert_workers_raise(ds.to_torch(), fl.DataError, "element 5")


def test_workers_refuse_a_device():
    assert_workers_raise(numbers().to_torch("meta"), fl.FeedlineError, "workers cannot place tensors on meta")


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize(
    ("workers", "persistent", "taken", "stream"),
    [
        (0, False, 3, True),
        (0, False, 9, False),
        (2, False, 3, True),
        (2, True, 8, False),
        (2, False, 9, False),
    ],
)
def test_torchdata_resumes(workers, persistent, taken, stream):
    from torchdata.stateful_dataloader import StatefulDataLoader

    ds = fl.range(45).filter(lambda x: x % 3 > 0).shuffle(8).batch(4) if stream else numbers()
    first, second = (
        StatefulDataLoader(ds.to_torch(), None, num_workers=workers, persistent_workers=persistent)
        for _ in range(2)
    )
    expected = epochs(ds, 4)
    assert lists(first) == expected[0]
    assert lists(itertools.islice(first, taken)) == expected[1][:taken]
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    rest = expected[2:] if taken > 8 else [expected[1][taken:], expected[2]]  # The ninth is the end.
    assert [lists(second), lists(second)] == rest


def test_each_device_keeps_one_stream(monkeypatch):
    from feedline.integrations import cuda

    monkeypatch.setattr(torch.cuda, "Stream", made := unittest.mock.Mock())
    monkeypatch.setattr(cuda, "_stream_of", functools.cache(cuda._stream_of.__wrapped__))
    for index in (0, 1, 0, 1):
        cuda.Uploader(torch.device("cuda", index), None)
    assert [call.args for call in made.call_args_list] == [(0,), (1,)]


def test_bfloat16_arrives_as_torchs_own():
    values = np.linspace(-3, 3, 12, dtype="float32").reshape(4, 3)
    batch = next(iter(fl.from_arrays(values).map(lambda x: x.astype("bfloat16")).batch(4).to_torch()))
    assert batch.dtype == torch.bfloat16 and torch.equal(batch, torch.from_numpy(values).bfloat16())


def test_a_place_that_was_set_passes_on():
    expected, ds = epochs(numbers(), 3), numbers()
    ds.set_epoch(2)
    assert lists(ds.to_torch()) == expected[2]
    ds.load_state_dict(ds.state_dict() | {"epoch": 1, "position": 3})
    assert lists(ds.to_torch()) == lists(ds.to_torch().to_torch()) == lists(ds) == expected[1][3:]
    assert lists(ds.to_torch()) == expected[0]
