"""A job in lanes that records its batches, saves at step 30, and may be killed at step 35."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

import feedline as fl


def pipeline(folder):
    documents = fl.read_tfrecords(f"{folder}/*.tfrecords", {"ids": "int64[?]"}).shuffle(32).repeat()
    return documents.filter(lambda x: x["ids"].shape[0] > 1).pack(16).batch(8)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    folder, rank, ranks = Path(sys.argv[1]), dist.get_rank(), dist.get_world_size()
    feed, saved = pipeline(folder).distribute(lanes=4).to_torch(), folder / "state.json"
    start = 30 * saved.exists()
    if start:
        feed.load_state_dict(json.loads(saved.read_text()))
    for step, batch in zip(range(start + 1, 51), feed, strict=False):
        (folder / f"{ranks}-{rank}-{step}.json").write_text(json.dumps(batch["ids"].tolist()))
        dist.barrier()
        if step == 30 and (state := feed.state_dict()) and rank == 0:
            saved.write_text(json.dumps(state))
        if step == 35 and not start and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()
