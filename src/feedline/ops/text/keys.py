"""Byte strings and integers, laid out as the kernels that hash them take them."""

from typing import Any, NamedTuple

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import ShapeError
from feedline.core.memory import read_only
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor


class Strings(NamedTuple):
    """Byte strings as kernels take them: string `i` is `lengths[i]` bytes of `data`, from `starts[i]`."""

    data: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, column: RaggedColumn) -> "Strings":
        return cls(*map(flat, (column.values, column.starts, column.shapes)))

    @classmethod
    def of_integers(cls, numbers: np.ndarray) -> "Strings":
        """The eight bytes of each."""
        data = numbers.astype(np.int64, copy=False).view(np.uint8)
        return cls.of(RaggedColumn.of(data, np.full(len(numbers), 8)))


def as_keys(x: Any, verb: str) -> Tensor:
    x = as_tensor(x)
    if x.dtype.kind not in "Oiu":
        advice = "Convert whole numbers first: x.astype('int64')"
        raise ShapeError(f"{verb} takes byte strings or integers, not {x.spec}.", advice)
    return x


def own_values(x: Column) -> tuple[Column, np.ndarray]:
    """`x` with nothing but its own values, and those in order."""
    x = x if isinstance(x, DenseColumn) else x.packed()
    return x, flat(x.values)


def flat(array: np.ndarray) -> np.ndarray:
    """Flat, and of one kind whatever it was, so that each kernel is compiled once."""
    return read_only(array.ravel())
