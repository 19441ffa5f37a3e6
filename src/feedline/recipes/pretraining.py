"""Pretraining a causal language model, from documents in Parquet or JSON Lines."""

import os
from typing import Any

import feedline as fl

DOCUMENTS, ROWS = 10_000, 256  # The sizes of the shuffle buffers.


def load(
    files: Any,
    tokenizer: Any,
    batch_size: int,
    *,
    eos: int | None,
    length: int = 1024,
    text: str = "text",
    cache: str | os.PathLike[str] | None = None,
    epochs: int | None = None,
    seed: int = 0,
) -> "fl.Dataset":
    """Batches of int64 `input_ids`, `labels` and `position_ids`, from documents joined end to end.

    Call the model as `model(**batch, use_cache=False)`, or it attends across documents. On several ranks, add
    `.distribute(lanes=n)` so that each tokenises only its share, or use a `cache` and `.distribute()`.

    Args:
        files: What `fl.read` takes.
        tokenizer: What `fl.text.tokenize` takes.
        batch_size: Rows in each batch. A short last batch is dropped.
        eos: The id to put after each document, or None if the tokenizer adds it.
        length: Tokens in each row.
        text: The feature that holds a document.
        cache: A folder to keep the tokens in. Ranks fill it together, before the first batch.
        epochs: Passes in one iteration, or None for no end.
        seed: Of the shuffles.
    """

    def tokenize(document: dict[str, Any]) -> dict[str, Any]:
        return {"input_ids": fl.text.tokenize(document[text], tokenizer, eos=eos)}

    ds = fl.read(files, {text: "bytes[]"})
    if cache is None:
        ds = ds.shuffle(DOCUMENTS, seed=seed).repeat(epochs).map(tokenize)
    else:
        ds = ds.map(tokenize).cache(cache).shuffle(seed=seed).repeat(epochs)
    rows = ds.pack(length, method="concatenate").shuffle(ROWS, seed=seed)  # A long document is many rows.
    return rows.map(fl.text.causal_lm).batch(batch_size, drop_remainder=True)
