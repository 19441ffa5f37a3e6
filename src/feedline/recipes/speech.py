"""Speech recognition, from shards of sounds and their transcripts."""

from typing import Any

import feedline as fl
from feedline.arguments import flag

RATE, FRAMES = 16_000, 100  # Samples and frames in a second.
SOUNDS = 2000  # The size of the shuffle buffer.


def load(
    files: Any,
    seconds: float,
    *,
    train: bool,
    tokenizer: Any = None,
    audio: str = "flac",
    text: str = "txt",
    mels: int = 80,
    multiple: int = 1,
    epochs: int | None = 1,
    seed: int = 0,
) -> "fl.Dataset":
    """Batches of sounds alike in length: float32 `features` of `[frames, mels]`, their `frames`, and `text`.

    Training shuffles and applies SpecAugment. `valid` is false in the copies that fill the last batches up to
    `multiple`.

    Args:
        files: What `fl.read` takes, such as WebDataset shards.
        seconds: The most sound in a batch, with its padding.
        train: Whether it is for training or for evaluation.
        tokenizer: What `fl.text.tokenize` takes. It adds int64 `labels`, padded with -100.
        audio: The feature that holds a sound's file, at any rate.
        text: The feature that holds its transcript.
        mels: The number of bands.
        multiple: What the rows of a batch are a multiple of: the number of ranks, for `distribute`.
        epochs: Passes in one iteration, or None for no end. Each iteration shuffles anew.
        seed: Of the shuffle and the augmentation.
    """
    train = flag("train", train)

    def prepare(sample: dict[str, Any]) -> dict[str, Any]:
        features = fl.audio.log_mel(fl.audio.decode(sample[audio], rate=RATE), rate=RATE, mels=mels)
        row = {
            "features": fl.audio.spec_augment(features) if train else features,
            "frames": features.shape[0],
            "text": sample[text],
        }
        if tokenizer is not None:
            row["labels"] = fl.text.tokenize(sample[text], tokenizer).astype("int64")
        return row

    ds = fl.read(files, {audio: "bytes[]", text: "bytes[]"})
    ds = (ds.shuffle(SOUNDS, seed=seed) if train else ds).repeat(epochs).map(prepare, seed=seed)
    return ds.batch_by_size(
        lambda row: row["frames"],
        round(seconds * FRAMES),
        multiple=multiple,
        fill=0 if tokenizer is None else {"labels": -100},
        pad_remainder=True,
    )
