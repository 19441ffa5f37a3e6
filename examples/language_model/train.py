"""Train a tiny GPT-2 on the text in Parquet or JSON Lines files.

    torchrun --standalone --nproc-per-node 2 train.py 'corpus/*.parquet' --checkpoint run.pt

Kill it at any moment and start it again, on 1, 2, 4 or 8 ranks: the losses are those of an unbroken run.
"""

import argparse
import os
from pathlib import Path

import tokenizers
import torch
import torch.distributed as dist
import transformers

from feedline.recipes import pretraining

LANES, BATCH, LENGTH = 8, 8, 64


def network(vocabulary):
    torch.manual_seed(0)
    # Dropout is off, as its draws would depend on the number of ranks.
    sizes = {"n_positions": LENGTH, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(
        vocab_size=vocabulary, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes
    )
    return transformers.GPT2LMHeadModel(config)


def summed(number):
    dist.all_reduce(number := number.detach().clone())
    return number


def main(args):
    tokenizer = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")
    batches = pretraining.load(args.files, tokenizer, BATCH, length=LENGTH, eos=50256)
    data = batches.distribute(lanes=LANES).to_torch()  # Each rank reads and tokenises only its own lanes.

    model = network(50257)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts, done = {"model": model, "optimizer": optimizer, "data": data}, 0
    if args.checkpoint and args.checkpoint.exists():
        saved = torch.load(args.checkpoint)
        done = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for step, batch in zip(range(done + 1, args.steps + 1), data, strict=False):
        # The mean is over all ranks' targets, so it does not matter how they are divided.
        targets = summed((batch["labels"] != -100).sum())
        loss = parallel(**batch, use_cache=False, num_items_in_batch=targets).loss
        optimizer.zero_grad()
        (loss * dist.get_world_size()).backward()  # The ranks' gradients are averaged.
        optimizer.step()
        loss = summed(loss)
        if args.checkpoint and step % args.save_every == 0:
            saved = {"step": step} | {name: part.state_dict() for name, part in parts.items()}
            if dist.get_rank() == 0:
                torch.save(saved, partial := args.checkpoint.with_suffix(".partial"))
                partial.replace(args.checkpoint)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.6f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", help="with a feature called text")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--save-every", type=int, default=10)
    parser.add_argument("--rendezvous", default="env://", help="torch.distributed's init_method")
    args = parser.parse_args()
    dist.init_process_group(
        "gloo", args.rendezvous, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
    )
    main(args)
    dist.barrier()
    dist.destroy_process_group()
