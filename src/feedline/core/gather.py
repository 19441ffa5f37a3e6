"""Collecting rows from several columns into one, in any order and with a single copy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.kernel import kernel
from feedline.core.memory import copy_bytes, prefetch
from feedline.core.simd import read_int32, read_int64, write_int32, write_int64

_AHEAD = 16  # Rows.


def gather(columns: Sequence[Column], which: np.ndarray, rows: np.ndarray) -> Column:
    """A column whose row `i` is row `rows[i]` of `columns[which[i]]`. It shares no memory with them."""
    first = columns[0]
    if first.items is not None:
        numbers = gather([replace(column, items=None) for column in columns], which, rows)
        pools = [column.items for column in columns if column.items is not None]
        items = gather(pools, which.repeat(numbers.sizes), numbers.values.reshape(-1))
        return replace(numbers, values=np.arange(items.rows).reshape(numbers.values.shape), items=items)
    if all(isinstance(c, DenseColumn) and c.values.shape[1:] == first.values.shape[1:] for c in columns):
        return DenseColumn(gather_arrays([[column.values for column in columns]], which, rows)[0])
    ragged = [column.ragged() for column in columns]
    shapes, starts = gather_arrays([[c.shapes for c in ragged], [c.starts for c in ragged]], which, rows)
    out = RaggedColumn.of(first.values, shapes)
    sizes = np.ascontiguousarray(out.sizes)
    out.values = buffers.empty(int(sizes.sum()), first.values.dtype)
    table = np.array([(column.values.ctypes.data, column.values.size) for column in ragged])
    _copy_ragged(out.values.ctypes.data, table, _plain(which), starts, sizes, out.values.itemsize)
    return out


def gather_arrays(
    sets: Sequence[Sequence[np.ndarray]], which: np.ndarray, rows: np.ndarray
) -> list[np.ndarray]:
    """The same for each of several sets of arrays, within which the rows have one shape and dtype."""
    sets = [[each if each[:1].flags.c_contiguous else each.copy() for each in arrays] for arrays in sets]
    outs = [buffers.empty((len(rows), *arrays[0].shape[1:]), arrays[0].dtype) for arrays in sets]
    sources = np.array([[(each.ctypes.data, each.strides[0]) for each in arrays] for arrays in sets])
    targets = np.array([(out.ctypes.data, out[:1].nbytes) for out in outs])
    _copy_rows(targets, sources, np.array([len(each) for each in sets[0]]), _plain(which), _plain(rows))
    return outs


def gather_runs(
    sources: np.ndarray, which: np.ndarray, starts: np.ndarray, sizes: np.ndarray, width: int
) -> np.ndarray:
    """The bytes of runs of items of `width` bytes, from buffers that are given by address and size."""
    table = _plain(sources // (1, max(width, 1)))
    if ((sizes < 0) | (sizes > table[which, 1])).any():
        raise IndexError("a row lies outside its array")
    out = buffers.empty(int(sizes.sum()) * width, np.uint8)
    _copy_ragged(out.ctypes.data, table, _plain(which), _plain(starts), _plain(sizes), width)
    return out


def footprint(column: Column) -> int:
    """How much memory the column keeps alive, which for a few rows of a large array is all of that."""
    base = column.values.base
    own = base.nbytes if isinstance(base, np.ndarray) else column.values.nbytes
    return own + (footprint(column.items) if column.items else 0)


def _plain(numbers: np.ndarray) -> np.ndarray:
    return np.require(numbers, np.int64, ["C", "W"])  # So that there is one signature to compile.


@kernel
def _copy_rows(
    targets: np.ndarray, sources: np.ndarray, counts: np.ndarray, which: np.ndarray, rows: np.ndarray
) -> None:
    for to in range(len(rows)):
        if not (0 <= which[to] < len(counts) and 0 <= rows[to] < counts[which[to]]):
            raise IndexError("a row lies outside its array")
    for array in range(len(targets)):
        target, width, source = targets[array, 0], targets[array, 1], sources[array]
        for to in range(len(rows)):
            part = np.uint64(which[to])
            at = source[part, 0] + source[part, 1] * rows[to]
            if width == 8:
                write_int64(target + 8 * to, read_int64(at))
            elif width == 4:
                write_int32(target + 4 * to, read_int32(at))
            else:
                copy_bytes(target + width * to, at, width)


@kernel
def _copy_ragged(
    target: int, sources: np.ndarray, which: np.ndarray, starts: np.ndarray, sizes: np.ndarray, width: int
) -> None:
    for to in range(len(which)):
        soon = min(to + _AHEAD, len(which) - 1)
        prefetch(sources[which[soon], 0] + starts[soon] * width)
        if sizes[to] > 0:
            if starts[to] < 0 or starts[to] + sizes[to] > sources[which[to], 1]:
                raise IndexError("a row lies outside its array")
            copy_bytes(target, sources[which[to], 0] + starts[to] * width, sizes[to] * width)
            target += sizes[to] * width
