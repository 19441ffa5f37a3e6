"""`length` and `join`, and byte strings as Python's text."""

import functools
import reprlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn, copy_runs, entries
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.text.keys import own_values


@traced
def length(text: Any, unit: str = "bytes") -> Any:
    """The `int64` length of each string, in "bytes" or in the "characters" of its UTF-8."""
    return apply(
        StringLength(arguments.choice("unit", unit, ("bytes", "characters"))), as_text(text, "length")
    )


@traced
def join(parts: Any, separator: str | bytes = "") -> Any:
    """Strings end to end, with `separator` between them.

    Args:
        parts: A list, such as `["Q: ", example["question"]]`, whose members broadcast. Or one array of
            strings, which is joined along its last axis.
        separator: A `str` stands for its UTF-8 bytes, as it does in `parts`.
    """
    if not isinstance(separator, str | bytes):
        raise ArgumentError(f"separator must be a str or bytes, not {separator!r}.")
    if isinstance(parts, list | tuple):
        members = [as_text(part, "join") for part in parts or [""]]
        shape = functools.reduce(np.maximum, map(length, members)).shape  # Only numbers broadcast.
        parts = np.stack([np.broadcast_to(member, shape) for member in members], axis=-1)
    joined = Join(separator.encode() if isinstance(separator, str) else separator)
    return apply(joined, as_text(parts, "join"))


def as_text(x: Any, verb: str) -> Tensor:
    x = as_tensor(x)
    if not x.spec.is_bytes:
        raise ShapeError(f"{verb} takes strings, not {x.spec}.", "Text is a leaf of bytes[], in UTF-8.")
    return x


def decoded(x: Column) -> list[str]:
    """All the strings of `x`, in order."""
    strings = entries(x).ragged()
    data, starts, texts = strings.values.data, strings.starts.tolist(), []
    try:
        for start, stop in zip(starts, (strings.starts + strings.sizes).tolist(), strict=True):
            texts.append(str(data[start:stop], "utf-8"))
    except UnicodeDecodeError as error:
        near = reprlib.repr(error.object[max(0, error.start - 8) : error.end + 4])
        raise DataError(
            f"the text is not UTF-8: {error.reason} at byte {error.start:,}, in {near}.",
            "If it has another encoding, convert it in map_python: text.item().decode('latin-1')",
            row=row_of(x, len(texts)),
        ) from None
    return texts


def row_of(x: Column, value: int) -> int:
    """The row that holds the value of that number, counting through all rows."""
    return int(x.sizes.cumsum().searchsorted(value, "right"))


@dataclass(frozen=True)
class StringLength(Op):
    unit: str
    takes = "bytes"

    def infer(self, x: Node) -> Spec:
        return Spec("int64", x.spec.shape)

    def run(self, x: Column) -> Column:
        x, _ = own_values(x)
        lengths = entries(x).sizes if self.unit == "bytes" else [*map(len, decoded(x))]
        return replace(x, values=np.array(lengths, np.int64).reshape(x.values.shape), items=None)


@dataclass(frozen=True)
class Join(Op):
    separator: bytes
    takes = "bytes"

    def infer(self, x: Node) -> Spec:
        if not x.spec.rank:
            raise ShapeError(
                f"join takes several strings, not {x.spec}.", "Pass a list: join([first, second])"
            )
        return Spec("bytes", x.spec.shape[:-1])

    def run(self, x: Column) -> Column:
        parts, shapes, gap = entries(x).ragged(), x.shapes, len(self.separator)
        counts = np.repeat(shapes[:, -1], shapes[:, :-1].prod(axis=1))
        # Every part is followed by a separator, and each result stops short of its last one.
        edges = np.concatenate([[0], (parts.sizes + gap).cumsum()])
        values = buffers.empty(edges[-1], np.uint8)
        copy_runs(values, edges[:-1], parts.values, parts.starts, parts.sizes)
        values[edges[1:, None] + np.arange(-gap, 0)] = np.frombuffer(self.separator, np.uint8)
        starts, stops = edges[counts.cumsum() - counts], edges[counts.cumsum()]
        joined = RaggedColumn(values, np.maximum(stops - starts - gap, 0)[:, None], starts)
        if x.is_uniform:
            return DenseColumn(np.arange(len(counts)).reshape(x.rows, *shapes[0, :-1]), joined)
        numbers = RaggedColumn.of(np.arange(len(counts)), shapes[:, :-1], joined)
        return numbers if shapes.shape[1] > 1 else numbers.dense()
