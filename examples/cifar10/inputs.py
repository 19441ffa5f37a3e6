"""The pipelines and the command line that the JAX and PyTorch versions share."""

import argparse
from pathlib import Path

import feedline as fl

MEAN, STD = (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)


def read(folder, split):
    return fl.read_tfrecords(folder / f"{split}.tfrecords", {"image": "bytes[]", "label": "int64[]"})


def decode(example):
    image = fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32).transpose(1, 2, 0)
    return {"image": image, "label": example["label"]}


def augment(example):
    image = fl.image.random_crop(fl.image.crop_or_pad(example["image"], 36, 36), 32, 32)
    return example | {"image": fl.image.random_flip(image)}


def normalize(example):
    return example | {"image": fl.image.normalize(example["image"], MEAN, STD)}


def training(folder, split, batch_size):
    """One epoch. Every batch is whole, so the step has one shape, and each rank takes as many steps."""
    ds = read(folder, split).shuffle().map(decode).map(augment).map(normalize)
    return ds.batch(batch_size, drop_remainder=True)


def evaluation(folder, split, batch_size):
    """Every image once. The last batch is filled up, and `valid` is False for the filling."""
    return read(folder, split).map(decode).map(normalize).batch(batch_size, pad_remainder=True)


def evaluation_splits(args):
    """`validation` is held out from `train`, but is part of `train_all`."""
    held_out = args.split == "train" and (args.data / "validation.tfrecords").exists()
    return ["validation"] * held_out + ["test"]


def learning_rate(step, steps, peak=4e-3):
    """Up for the first fifth of the run, then down to nothing."""
    return peak * min((step + 1) / (0.2 * steps), (steps - step) / (0.8 * steps))


def command_line(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that convert.py wrote")
    parser.add_argument("--split", choices=["train", "train_all"], default="train")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--batch-size", type=int, default=64, help="of all devices together")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from if it exists")
    parser.add_argument("--save-every", type=int, default=200, help="steps between checkpoints")
    parser.add_argument("--stop-at", type=int, help="save and stop after this step, to try resuming")
    return parser
