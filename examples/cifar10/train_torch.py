"""Train a small network on CIFAR-10 with PyTorch's DistributedDataParallel.

    torchrun --standalone --nproc-per-node 2 train_torch.py data --checkpoint run.pt

Each rank takes a GPU if there are enough, and otherwise the CPU. A run may resume on any number of ranks.
"""

import itertools
import os
import time

import inputs
import torch
import torch.distributed as dist
from torch import nn

CHANNELS = (3, 32, 64, 128)


def network():
    layers = []
    for before, after in itertools.pairwise(CHANNELS):
        # GroupNorm, unlike BatchNorm, gives the same result however a batch is split among the ranks.
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.GroupNorm(1, after), nn.ReLU()]
    head = nn.Linear(4 * 4 * CHANNELS[-1], 10)
    nn.init.zeros_(head.weight)
    return nn.Sequential(*layers, nn.Flatten(), head)


def predict(model, batch):
    return model(batch["image"].permute(0, 3, 1, 2)) / 4  # Still channels-last in memory, which is faster.


@torch.no_grad()
def tally(model, batches, device):
    """How many of the real images are classified rightly, and how many there are, over all ranks."""
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in batches:
        right = predict(model, batch).argmax(1) == batch["label"]
        counts += torch.stack([(right & batch["valid"]).sum(), batch["valid"].sum()])
    dist.all_reduce(counts)
    return counts.tolist()


def save(path, step, parts):
    partial = path.with_suffix(".partial")
    torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(path)


def restore(path, parts):
    saved = torch.load(path, map_location="cpu")
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    return saved["step"]


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def main(args, device):
    # `distribute` finds the rank in torch.distributed, and gives this process its rows of each batch.
    train = inputs.training(args.data, args.split, args.batch_size).distribute().to_torch(device)

    torch.manual_seed(0)
    model = network().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99))
    parts, step = {"model": model, "optimizer": optimizer, "data": train}, 0
    if args.checkpoint and args.checkpoint.exists():
        step = restore(args.checkpoint, parts)
        say(f"resuming at step {step}")
    parallel = nn.parallel.DistributedDataParallel(model)
    steps, start, waited = args.epochs * len(train), time.perf_counter(), 0.0

    for epoch in range(step // len(train), args.epochs):
        train.set_epoch(epoch)  # In the epoch that a state was loaded for, this keeps the place.
        batches = iter(train)
        for batch in batches:
            optimizer.param_groups[0]["lr"] = inputs.learning_rate(step, steps)
            loss = nn.functional.cross_entropy(predict(parallel, batch), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            due = step % args.save_every == 0 or step in (steps, args.stop_at)
            if due and args.checkpoint and dist.get_rank() == 0:  # Every rank has the same data state.
                save(args.checkpoint, step, parts)
            if step == args.stop_at:
                return
        stats = batches.stats()
        waited += stats.waiting * stats.seconds
        say(f"epoch {epoch}: loss {loss.item():.3f}")
    seconds, ranks = time.perf_counter() - start, dist.get_world_size()
    say(f"trained on {ranks} ranks in {seconds:.1f} s, {waited / seconds:.1%} of it waiting for data")

    for split in inputs.evaluation_splits(args):
        batches = inputs.evaluation(args.data, split, args.batch_size).distribute().to_torch(device)
        right, count = tally(model, batches, device)
        say(f"{split} accuracy: {right / count:.1%} of {count} images")


def join_ranks(rendezvous):
    """Start torch.distributed from the variables that torchrun sets, and return this rank's device."""
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl" if on_gpus else "gloo", rendezvous, rank=rank, world_size=ranks)
    return device


if __name__ == "__main__":
    parser = inputs.command_line(__doc__)
    parser.add_argument("--rendezvous", default="env://", help="torch.distributed's init_method")
    args = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with: torchrun --standalone --nproc-per-node 2 train_torch.py DATA")
    main(args, join_ranks(args.rendezvous))
    dist.barrier()
    dist.destroy_process_group()
