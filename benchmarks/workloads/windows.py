"""Random windows of 1,025 tokens, as int64, from a file of 100 million. Batches of 64."""

import numpy as np

from benchmarks.workload import Data, Workload

TOKENS, LENGTH, BATCH = 100_000_000, 1025, 64


def write(folder):
    np.random.default_rng(0).integers(50_257, size=TOKENS, dtype=np.uint16).tofile(folder / "train.bin")


def feedline(folder):
    import feedline as fl

    windows = fl.read_tokens(folder / "train.bin", "uint16", length=LENGTH, stride=1)
    return windows.shuffle().repeat().map(lambda tokens: {"tokens": tokens.astype("int64")}).batch(BATCH)


def nanogpt(folder):
    """It maps the file anew for each batch. Here one window serves for both inputs and targets."""
    import torch

    while True:
        tokens = np.memmap(folder / "train.bin", np.uint16, "r")
        starts = torch.randint(len(tokens) - LENGTH, (BATCH,))
        yield {
            "tokens": torch.stack(
                [torch.from_numpy(tokens[at : at + LENGTH].astype(np.int64)) for at in starts]
            )
        }


def numpy_gather(folder):
    """One mapping and one gather for each batch. It draws with replacement, and cannot resume."""
    rng, tokens = np.random.default_rng(0), np.memmap(folder / "train.bin", np.uint16, "r")
    windows = np.lib.stride_tricks.sliding_window_view(tokens, LENGTH)
    while True:
        yield {"tokens": windows[rng.integers(len(windows), size=BATCH)].astype(np.int64)}


SYSTEMS = {"feedline": feedline, "nanoGPT's loop": nanogpt, "NumPy gather": numpy_gather}
WORKLOADS = {"windows": Workload(Data("windows", write), SYSTEMS)}
