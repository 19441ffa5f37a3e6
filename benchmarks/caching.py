"""A disk cache of GPT-2's tokens: its size, and shuffled rows of 1,024 from it against the bare tokenizer.

Run `python -m benchmarks.caching`. It downloads the tokenizer.
"""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
import tokenizers

import feedline as fl
from benchmarks.peers.tokenizer import fastest_call
from benchmarks.workloads.photos import PHOTOS

TEXT = PHOTOS.parent / "formats" / "parquet" / "hf" / "c4-train-00000-of-01637.parquet"
COPIES, ROUNDS, SECONDS = 40, 5, 1.0


def rate(counts):
    """Tokens a second, from an endless run of their counts."""
    start, total = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        total += next(counts)
    return total / (time.perf_counter() - start)


def measure(name, texts, tokenizer, folder):
    call = fastest_call(tokenizer)
    bare = (sum(map(len, call(texts))) for _ in itertools.count())
    path = fl.write_tfrecords(folder / "text", ({"text": text} for text in texts * COPIES))
    documents = fl.read_tfrecords(path).map(lambda x: {"ids": fl.text.tokenize(x["text"], tokenizer)})
    cached = documents.cache(folder / "cache")
    tokens = sum(len(each["ids"]) for each in cached)
    size = sum(each.stat().st_size for each in folder.glob("cache/*/*"))
    with iter(cached.shuffle().repeat().pack(1024, method="concatenate").batch(64)) as batches:
        ours = (batch["ids"].size for batch in batches)
        rate(ours), rate(bare)
        rounds = [(rate(ours), rate(bare)) for _ in range(ROUNDS)]
    fast, slow = (statistics.median(each) / 1e6 for each in zip(*rounds, strict=True))
    print(
        f"{name}, {tokens / len(cached):.0f} tokens each: {size / tokens:.2f} bytes a token; "
        f"{fast:.1f}M tokens a second against {slow:.2f}M, {fast / slow:.0f}×"
    )


def main():
    tokenizer = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")
    pages = pyarrow.parquet.read_table(TEXT)["text"].to_pylist()
    sentences = [sentence for page in pages for sentence in page.split(". ")]
    for name, texts in (("web pages", pages), ("sentences", sentences)):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, texts, tokenizer, Path(folder))


if __name__ == "__main__":
    main()
