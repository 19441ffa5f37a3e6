"""Encoding batches of columns on several threads, and appending them to their shards in order."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from feedline.core.column import Column
from feedline.formats.tfrecord.example.encoder import Entry, encode
from feedline.formats.tfrecord.layout import Layout
from feedline.formats.tfrecord.records import frame
from feedline.formats.tfrecord.writing.shards import Shards, deflated

Leaves: TypeAlias = Sequence[tuple[Layout, Column | None]]  # None is an empty list of no kind.
Piece: TypeAlias = tuple[int, np.ndarray, bytes | None]  # A shard, some records, and those compressed.

_BYTES_AT_ONCE = 4 << 20


def write(shards: Shards, batches: Iterable[tuple[int, Leaves]], length: int | None, threads: int) -> None:
    """Write batches of rows. Each shard gets a run of them if `length` is known, or else one in turn."""
    pending: collections.deque[Future[list[Piece]]] = collections.deque()

    def append_until(left: int) -> None:
        while len(pending) > left:
            for piece in pending.popleft().result():
                shards.append(*piece)

    with ThreadPoolExecutor(threads, "feedline-writer") as pool:
        done = 0
        for rows, leaves in _bounded(batches):
            numbers, count = np.arange(done, done + rows), len(shards.paths)
            owners = np.minimum(numbers * count // length, count - 1) if length else numbers % count
            pending.append(pool.submit(_pieces, leaves, owners, bool(shards.compression)))
            append_until(threads)
            done += rows
        append_until(0)


def _bounded(batches: Iterable[tuple[int, Leaves]]) -> Iterator[tuple[int, Leaves]]:
    """The same rows in smaller batches where they are large, as encoding needs several times their memory."""
    for rows, leaves in batches:
        parts = 1 + sum(column.nbytes for _, column in leaves if column) // _BYTES_AT_ONCE
        for start, stop in itertools.pairwise(np.unique(np.arange(parts + 1) * rows // parts).tolist()):
            yield (
                stop - start,
                [(layout, column and column.take(slice(start, stop))) for layout, column in leaves],
            )


def _pieces(leaves: Leaves, owners: np.ndarray, compress: bool) -> list[Piece]:
    contents: dict[str, Entry] = {}
    for layout, column in leaves:
        contents |= (
            layout.split(column)
            if column
            else {layout.key: Entry(None, sparse=layout.optional or layout.is_list)}
        )
    payloads = encode(contents, len(owners))
    order = owners.argsort(kind="stable")
    pieces = []
    for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        records = frame(payloads.take(rows))
        pieces.append((int(owners[rows[0]]), records, deflated(records) if compress else None))
    return pieces
