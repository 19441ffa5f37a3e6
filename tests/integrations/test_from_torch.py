import dataclasses
import json
import os
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import feedline as fl
from tests.integrations.trainers import lists

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
forks = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


class Items(torch.utils.data.Dataset):
    def __init__(self, item, count=24):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


def drawing(workers="processes", **options):
    own = np.random.default_rng()

    def item(index):
        held = own.random() if workers else index
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(()), held], dtype=float)

    return fl.from_torch(Items(item), 4, shuffle=True, workers=workers, **options)


@pytest.mark.parametrize("workers", ["processes", "threads", None])
@pytest.mark.parametrize("drop_last", [False, True])
def test_it_gives_what_a_dataloader_gives(workers, drop_last):
    def item(index):
        wide = torch.arange(40_000.0).view(200, 200).T + index
        kinds = {"half": torch.ones(2, dtype=torch.bfloat16), "none": torch.ones(0, 3), "odd": index % 2 == 1}
        return wide, np.full(3, index, np.int16), kinds, f"item {index}"

    ours = fl.from_torch(Items(item, 10), 3, drop_last=drop_last, workers=workers)
    theirs = DataLoader(Items(item, 10), 3, drop_last=drop_last)
    assert (len(ours), len(ours.dataset), ours.batch_size) == (len(theirs), 10, 3)
    for found, expected in zip(list(ours), theirs, strict=True):
        torch.testing.assert_close(found[:3], expected[:3], rtol=0, atol=0)
        assert found[3] == expected[3]
    assert next(iter(ours.to_torch("meta")))[2]["half"].is_meta


def test_items_may_be_anything():
    @dataclasses.dataclass
    class Sample:
        image: Image.Image
        note: None
        array: np.ndarray = dataclasses.field(compare=False)

    def item(index):
        return Sample(Image.new("L", (2, index + 1), index), None, np.arange(index)) if index % 3 else None

    found = [each for batch in fl.from_torch(Items(item, 7), 2, collate_fn=list) for each in batch]
    assert found == list(map(item, range(7)))
    found[5].array += 1
    assert found[5].array.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("workers", ["processes", None])
def test_each_item_has_its_own_draws_and_resumes_on_any_ranks(workers):
    loader, before = drawing(workers).with_options(threads=2), (random.getstate(), torch.get_rng_state())
    first, batches = lists(loader), iter(loader)
    second = lists([next(batches), next(batches)])
    state = json.loads(json.dumps(loader.state_dict()))
    second += lists(batches)
    assert (random.getstate(), torch.get_rng_state().tolist()) == (before[0], before[1].tolist())
    rows = np.reshape([first, second], (2, 24, 5))
    assert np.sort(rows[..., 0]).tolist() == [list(range(24))] * 2
    assert len(np.unique(rows[..., 1:4])) == 2 * 24 * 3
    assert len(np.unique(rows[..., 4])) == (48 if workers else 24)
    assert lists(drawing(workers).with_options(threads=1)) == first != lists(drawing(workers, seed=1))
    ranks = [drawing(workers).distribute(rank, 2) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(state)
    assert lists(map(torch.cat, zip(*ranks, strict=True))) == second[2:]


def test_a_rank_loads_only_its_own_items():
    loaded = []
    loader = fl.from_torch(Items(lambda index: loaded.append(index) or index), 8, workers="threads")
    assert lists(loader.distribute(1, 4)) == [[2, 3], [10, 11], [18, 19]]
    assert sorted(loaded) == [2, 3, 10, 11, 18, 19]


@forks
def test_each_worker_has_its_own_place_in_an_open_file(tmp_path):
    (tmp_path / "data").write_bytes(bytes(range(24)))
    with open(tmp_path / "data", "rb", buffering=0) as file:
        file.seek(5)
        loader = fl.from_torch(Items(lambda index: (file.seek(index), file.read(1)[0])[1]), 12)
        assert lists(loader.with_options(threads=2)) == np.arange(24).reshape(2, 12).tolist()
        assert file.tell() == 5


@forks
@pytest.mark.slow
def test_a_scripts_other_generators_do_not_change_the_draws():
    script = """
import numpy as np, feedline as fl
def draw(): return augmenter[0].random()
class Items:
    def __len__(self): return 4
    def __getitem__(self, index): return draw()
augmenter = [np.random.default_rng()]
first = next(iter(fl.from_torch(Items(), 4))).tolist()
unrelated = np.random.default_rng()
assert first == next(iter(fl.from_torch(Items(), 4))).tolist()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_workers_that_cannot_be_forked(monkeypatch):
    expected = lists(drawing())
    monkeypatch.setattr("feedline.integrations.parcels.FORKS", False)
    assert lists(drawing().with_options(threads=1)) == expected


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: 1 / 0, r"dataset\[13\] raised ZeroDivisionError"),
        (
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            r"in dataset\[13\], the worker process died .*SIGKILL",
        ),
        (lambda: None, r"collating the batch that starts with dataset\[12\] raised"),
    ],
)
def test_a_failure_names_the_item(fail, message):
    batches = iter(fl.from_torch(Items(lambda index: fail() if index == 13 else index), 12))
    assert next(batches).tolist() == list(range(12))
    with pytest.raises(fl.DataError, match=message):
        next(batches)


def test_no_worker_outlives_its_epoch():
    batches = iter(fl.from_torch(Items(lambda _: os.getpid()), 4))
    worker = int(next(batches)[0])
    del batches
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_what_is_refused():
    with pytest.raises(fl.ArgumentError, match=r"__getitem__, not a TorchDataset\.(.|\n)*from_generator"):
        fl.from_torch(fl.range(3).to_torch(), 2)
    with pytest.raises(fl.ArgumentError, match="collate_fn must be a function"):
        fl.from_torch([1], 2, collate_fn="pad")
    with pytest.raises(fl.ArgumentError, match="workers"):
        fl.from_torch([1], 2, workers=4)
    with pytest.raises(fl.ArgumentError, match="Pass drop_last=True"):
        fl.from_torch([1, 2, 3], 2).distribute(0, 2)
    assert lists(fl.from_torch([1, 2, 3], 2, drop_last=True).distribute(1, 2)) == [[2]]
    assert list(fl.from_torch([], 2)) == []
    with pytest.raises(fl.StateError, match="another pipeline"):
        fl.from_torch([1, 2, 3], 2).load_state_dict(fl.from_torch([1, 2, 3, 4, 5], 2).state_dict())


def test_a_loaded_state_passes_on():
    loader = fl.from_torch(list(range(6)), 2, workers=None)
    loader.load_state_dict(loader.state_dict() | {"position": 2})
    assert lists(loader.with_options(threads=1).to_torch("cpu").distribute(1, 2)) == [[5]]


def test_a_dataset_that_grew_is_refused():
    loader = fl.from_torch(items := [1, 2], 2)
    items += [3, 4]
    with pytest.raises(fl.ArgumentError, match="has 4 items, but had 2"):
        iter(loader.to_torch())


def test_subclasses_of_tensor_reach_the_device():
    class Boxes(torch.Tensor):
        pass

    loader = fl.from_torch([torch.ones(4).as_subclass(Boxes)], 1, collate_fn=list, workers=None)
    [[boxes]] = loader.to_torch("meta")
    assert isinstance(boxes, Boxes) and boxes.is_meta
