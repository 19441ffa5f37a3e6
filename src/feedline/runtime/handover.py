"""Turning a finished chunk into elements that belong to the caller."""

import bisect
from collections import defaultdict
from dataclasses import replace
from typing import TypeAlias

from feedline.core import buffers, tree
from feedline.core.chunk import Chunk
from feedline.core.column import Column, RaggedColumn, trim_items
from feedline.core.elements import assembled
from feedline.core.spec import Spec
from feedline.core.tree import Tree

# For each block of memory, the sorted edges of the ranges given out.
Claims: TypeAlias = dict[int, list[int]]


def hand_over(spec: Tree, chunk: Chunk) -> list[Tree]:
    """The chunk's elements. Each array is contiguous and writable, and shares no memory with any other.

    Whatever outlives a chunk (a constant, a cache, the caller's own arrays) is marked read-only where it
    enters the pipeline, and is copied here.
    """
    claimed: Claims = defaultdict(list)
    specs, structure = tree.flatten(spec)
    columns = [_owned(chunk.columns[leaf], each, claimed) for leaf, each in enumerate(specs)]
    return assembled(columns, specs, structure, chunk.rows)


def _owned(column: Column, spec: Spec, claimed: Claims) -> Column:
    if spec.is_nested:
        column = trim_items(column)
        assert column.items is not None
        return replace(column, items=_owned(column.items, spec.item(), claimed))
    if spec.is_bytes:  # Each string is copied into a `bytes` anyway.
        return column
    column = column.packed() if isinstance(column, RaggedColumn) else column
    values = column.values
    if values.flags.writeable and values.flags.c_contiguous:
        start, taken = values.ctypes.data, claimed[id(values if values.base is None else values.base)]
        at = bisect.bisect(taken, start)
        if at % 2 == 0 and (at == len(taken) or start + values.nbytes <= taken[at]):
            taken[at:at] = start, start + values.nbytes
            return column
    copy = buffers.empty(values.shape, values.dtype)
    copy[...] = values
    return replace(column, values=copy)
