"""What each of two ranks checks under torchrun. One launch runs them all, as starting takes the time."""

import itertools
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

import feedline as fl
from tests.integrations import trainers
from tests.integrations.trainers import counted, endless, epochs, lists, named, stream


def first(count, batches):
    return lists(itertools.islice(batches, count))


def resumed_by_accelerate(folder, ds, prepare, batch_size=None, **config):
    """Stops two steps into the second epoch."""

    def start():
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))
        accelerator.register_for_checkpointing(feed := ds.to_torch())
        return accelerator, accelerator.prepare(DataLoader(feed, batch_size)) if prepare else feed

    accelerator, loader = start()
    seen = lists(loader) + first(2, batches := iter(loader))
    accelerator.save_state(folder)
    dist.barrier()
    batches.close()
    accelerator, loader = start()
    accelerator.load_state(folder)
    return seen + lists(loader) + lists(loader)


def accelerate_saves_a_distributed_pipeline(folder):
    assert resumed_by_accelerate(folder, stream().distribute(), False) == epochs(stream().distribute())


def accelerate_deals_whole_batches(folder):
    assert resumed_by_accelerate(folder, counted(), True) == epochs(counted())[dist.get_rank() :: 2]


def accelerate_divides_rows(folder):
    rows, expected = stream().unbatch(), epochs(stream().distribute())
    assert resumed_by_accelerate(folder, rows, True, 4, split_batches=True) == expected
    assert resumed_by_accelerate(folder, rows, True, 2, dispatch_batches=False) == expected


def accelerate_never_divides_twice(folder):
    for ds in (counted().distribute(), fl.range(24).shard(2, dist.get_rank()).batch(4)):
        with pytest.raises(fl.StateError, match=r"accelerator\.prepare divides it again"):
            resumed_by_accelerate(folder, ds, True)
    loader = Accelerator(cpu=True).prepare(fl.from_torch(range(5), 2, workers=None))
    with pytest.raises(fl.ArgumentError, match="each would get these same batches"):
        iter(loader)
    assert [batch.tolist() for batch in loader.distribute(0, 1)] == [[0, 1], [2, 3], [4]]


def lightning_resumes(folder):
    ds, options = stream().distribute(), {"devices": 2, "strategy": "ddp"}
    assert trainers.fit(folder, ds.to_torch(), every=4, **options) == epochs(ds)
    assert trainers.fit(folder, ds.to_torch(), resume=8, **options) == epochs(ds)[8:]


def lightning_saves_every_lane(folder):
    ds, options = endless().distribute(lanes=4), {"devices": 2, "strategy": "ddp", "max_steps": 9}
    trainers.fit(folder, ds.to_torch(), every=4, **options)
    (state,) = torch.load(folder / "step=4.ckpt")["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    assert sorted(state["lanes"]) == list("0123")
    assert trainers.fit(folder, ds.to_torch(), resume=4, **options) == first(9, ds)[4:]


def the_first_ranks_state_spares_the_others_a_replay(folder):
    calls = []

    def feed():
        ds = fl.range(10**6).shuffle().repeat().filter_python(lambda x: calls.append(x) or x % 3 > 0)
        return ds.batch(1000).prefetch(0).distribute(lanes=4).to_torch()

    batches = iter(feed())
    first(40, batches)
    dist.barrier()
    dist.broadcast_object_list(states := [batches.state_dict()])
    expected, replay = first(1, batches), len(calls)
    (resumed := feed()).load_state_dict(states[0])
    assert first(1, resumed) == expected
    assert len(calls) - replay < replay / 4


def distributed_checkpoints_hold_the_lanes(folder):
    feed, resumed = (endless().distribute(lanes=4).to_torch() for _ in range(2))
    first(5, batches := iter(feed))
    checkpoint.save({"data": feed}, checkpoint_id=folder)
    checkpoint.load({"data": resumed}, checkpoint_id=folder)
    assert resumed.state_dict() == feed.state_dict()
    assert first(3, resumed) == first(3, batches)


def the_trainer_divides_and_resumes(folder):
    ds = named(stream())
    assert trainers.train(folder, ds, max_steps=18) == epochs(stream().distribute())
    dist.barrier()
    assert trainers.train(folder, ds, max_steps=18, resume=8) == epochs(stream().distribute())[8:]


def the_trainer_saves_every_lane(folder):
    ds = named(endless()).distribute(lanes=4)
    assert trainers.train(folder, ds, max_steps=4) == first(4, endless().distribute(lanes=4))


def the_trainer_evaluates_each_row_once(folder):
    trainers.check_evaluation(folder, pad_remainder=True)


CHECKS = [
    accelerate_saves_a_distributed_pipeline,
    accelerate_deals_whole_batches,
    accelerate_divides_rows,
    accelerate_never_divides_twice,
    lightning_resumes,
    lightning_saves_every_lane,
    the_first_ranks_state_spares_the_others_a_replay,
    distributed_checkpoints_hold_the_lanes,
    the_trainer_divides_and_resumes,
    the_trainer_saves_every_lane,
    the_trainer_evaluates_each_row_once,
]

if __name__ == "__main__":
    Accelerator(cpu=True)
    assert dist.get_world_size() == 2
    for check in CHECKS:
        check(Path(sys.argv[1], check.__name__))
        dist.barrier()
    dist.destroy_process_group()
