"""16,000 web pages in 8 Parquet files, through GPT-2's tokenizer, to rows of 1,024. Batches of 64.

The bare loop has its texts in memory, and only counts their ids. The other peers tokenise many texts at a
time in a process for each core, and cut rows with NumPy, which is faster than their own ways of packing.
"""

import functools
import itertools
import os

import numpy as np

from benchmarks.peers import WINDOW
from benchmarks.peers.tokenizer import fastest_call
from benchmarks.workload import CORES, Data, Workload
from benchmarks.workloads.photos import PHOTOS

PAGES = PHOTOS.parent / "formats" / "parquet" / "hf" / "c4-train-00000-of-01637.parquet"
BATCH, LENGTH, EOS, AT_ONCE = 64, 1024, 50256, 500


def write(folder):
    import tokenizers
    from pyarrow import parquet

    if not PAGES.exists():
        raise FileNotFoundError(f"no {PAGES}: set FEEDLINE_TEST_DATA to the folder above formats/")
    tokenizers.Tokenizer.from_pretrained("openai-community/gpt2").save(str(folder / "tokenizer.json"))
    pages, rng = parquet.read_table(PAGES), np.random.default_rng(0)
    for number in range(8):
        table = pages.take(rng.permutation(2000) % len(pages))
        parquet.write_table(table, folder / f"{number}.parquet", row_group_size=1000, use_dictionary=False)


def files(folder):
    return sorted(map(str, folder.glob("*.parquet")))


@functools.cache
def tokenizer(folder):
    import tokenizers

    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@functools.cache
def encoder(folder):
    return fastest_call(tokenizer(folder))


def feedline(folder, cached=False):
    import feedline as fl

    gpt2 = tokenizer(folder)

    def tokenize(page):
        return {"ids": fl.text.tokenize(page["text"], gpt2, eos=EOS)}

    ds = fl.read_parquet(files(folder), ["text"])
    if cached:
        ds = ds.map(tokenize).cache(folder / "cache").shuffle().repeat()
    else:
        ds = ds.shuffle(WINDOW).repeat().map(tokenize)
    return ds.pack(LENGTH, method="concatenate").map(lambda row: {"ids": row["ids"]}).batch(BATCH)


def bare(folder):
    from pyarrow import parquet

    texts = parquet.read_table(files(folder))["text"].to_pylist()
    batch, count = {"ids": np.zeros((BATCH, LENGTH), np.int32)}, 0
    for start in itertools.cycle(range(0, len(texts), AT_ONCE)):
        count += sum(len(ids) + 1 for ids in encoder(folder)(texts[start : start + AT_ONCE]))
        whole, count = divmod(count, BATCH * LENGTH)
        yield from [batch] * whole


def joined(folder, texts):
    return np.concatenate(
        [part for ids in encoder(folder)(texts) for part in (ids, [EOS])], dtype=np.int32, casting="unsafe"
    )


def rows(runs):
    rest = np.empty(0, np.int32)
    for run in runs:
        rest = np.concatenate([rest, run])
        while len(rest) >= BATCH * LENGTH:
            batch, rest = np.split(rest, [BATCH * LENGTH])
            yield {"ids": batch.reshape(BATCH, LENGTH)}


def datasets_streaming(folder):
    os.environ.update(TOKENIZERS_PARALLELISM="false", HF_HUB_OFFLINE="1")
    from datasets import IterableDataset
    from torch.utils.data import DataLoader

    ds = (
        IterableDataset.from_parquet(files(folder))
        .shuffle(seed=0, buffer_size=WINDOW)
        .repeat(None)
        .batch(AT_ONCE)
    )
    loader = DataLoader(
        ds,
        None,
        num_workers=CORES,
        multiprocessing_context="fork",
        collate_fn=lambda pages: joined(folder, pages["text"]),
    )
    return rows(loader)


def grain(folder):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    ds = grain.MapDataset.source(files(folder)).shuffle(0).repeat().map(grain.experimental.ParquetIterDataset)
    ds = grain.experimental.InterleaveIterDataset(ds, cycle_length=2)
    ds = grain.experimental.WindowShuffleIterDataset(ds, window_size=WINDOW // CORES, seed=0)
    ds = ds.batch(AT_ONCE, batch_fn=lambda pages: joined(folder, [page["text"] for page in pages]))
    return rows(ds.mp_prefetch(grain.MultiprocessingOptions(CORES)))


DATA = Data("text", write)
SYSTEMS = {
    "feedline": feedline,
    "bare tokenizer": bare,
    "datasets streaming": datasets_streaming,
    "Grain": grain,
}
CACHED = {"feedline": functools.partial(feedline, cached=True), "bare tokenizer": bare}
WORKLOADS = {"text": Workload(DATA, SYSTEMS), "text-cached": Workload(DATA, CACHED)}
