import collections
import contextlib
import copy
import itertools
import os
import pickle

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


@pytest.fixture
def fit(tmp_path):
    """Runs Lightning, and gives the batches that it trained on, by epoch."""
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), collections.defaultdict(list)

        def training_step(self, batch, _):
            self.seen[self.current_epoch].append(batch.tolist())
            return self.weight * 0

        def validation_step(self, batch, _):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(loader, validation=None, resume=None, every=None, **options):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every, enable_version_counter=False
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=1, max_epochs=3, callbacks=saving, **quiet, **options
        )
        trainer.fit(
            model := Model(), loader, validation, ckpt_path=resume and tmp_path / f"step={resume}.ckpt"
        )
        return list(model.seen.values())

    return fit


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("every", "step"), [(None, 8), (1, 3), (1, 8), (1, 11)])
@pytest.mark.slow
def test_lightning_resumes(fit, every, step):
    expected = epochs(numbers(), 3)
    assert fit(numbers().to_torch(), every=every) == expected
    epoch, position = divmod(step, 8)
    assert fit(numbers().to_torch(), resume=step) == [expected[epoch][position:], *expected[epoch + 1 :]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_lightning_with_unfinished_epochs_streams_and_workers(fit, tmp_path):
    ds = fl.range(32).shuffle().batch(4, drop_remainder=True).distribute(1, 2)
    assert fit(ds.to_torch(), ds.to_torch(), limit_train_batches=3) == [each[:3] for each in epochs(ds, 3)]
    stream = fl.range(30).shuffle(8).batch(4)
    assert fit(stream.to_torch()) == epochs(stream, 3)
    (feed := stream.to_torch()).set_epoch(torch.load(tmp_path / "step=8.ckpt")["epoch"] + 1)
    assert fit(feed, resume=8) == epochs(stream, 3)[1:]
    assert fit(DataLoader(numbers().to_torch(), None, num_workers=2)) == epochs(numbers(), 3)


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    accelerate = pytest.importorskip("accelerate")
    with contextlib.ExitStack() as stack:
        stack.callback(accelerate.state.AcceleratorState._reset_state, True)
        yield accelerate.Accelerator(cpu=True)


@pytest.mark.slow
def test_accelerate_checkpoints_it(accelerator, tmp_path):
    feed, expected = numbers().to_torch(accelerator.device), epochs(numbers(), 2)
    assert accelerator.prepare(feed) is feed
    accelerator.register_for_checkpointing(feed)
    assert lists(itertools.islice(feed, 3)) == expected[0][:3]
    accelerator.save_state(tmp_path)
    lists(feed)
    accelerator.load_state(tmp_path)
    assert [lists(feed), lists(feed)] == [expected[0][3:], expected[1]]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.slow
def test_accelerate_prepares_a_dataloader_of_it(accelerator, workers):
    loader = accelerator.prepare(DataLoader(numbers().to_torch(), None, num_workers=workers))
    assert [lists(loader), lists(loader)] == epochs(numbers(), 2)
