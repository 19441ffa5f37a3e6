"""A dataset as a Ray Data source: each read task runs a range of the pipeline."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

from feedline.core import tree
from feedline.core.dim import equal
from feedline.core.errors import AccessError, ArgumentError
from feedline.core.spec import Spec
from feedline.core.tree import Tree
from feedline.integrations.pipeline import Pipeline

_BLOCK_BYTES = 8 << 20
_STREAM_ROWS = 1024  # A task takes whole blocks, so larger ones could leave a stream with one task.
_UNKNOWN_BYTES = 32 << 10  # What a leaf whose size varies is taken to weigh.


def to_ray(dataset: Pipeline, epoch: int) -> Any:
    if dataset.stage.live:
        raise ArgumentError("Ray's workers cannot read a Queue.", "Call to_ray on the producers' datasets.")
    if dataset.stage.endless:
        raise AccessError(
            "to_ray needs a dataset that ends.",
            "Write take(n), or drop repeat() and call to_ray(epoch=n) for each epoch.",
        )
    # For the process, and not the result alone: Ray Train replaces a dataset's options with the process's.
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    return ray.data.read_datasource(FeedlineDatasource(dataset, epoch))


class FeedlineDatasource(Datasource):
    """One epoch, with a column for each leaf and a row for each element, or each row of a batch.

    A task's blocks depend on its range alone, so Ray may run it again after a worker's death.
    """

    def __init__(self, dataset: Pipeline, epoch: int) -> None:
        super().__init__()
        self._dataset, self._epoch = dataset, epoch
        self._count = len(dataset) if dataset.stage.is_counted else None
        specs = tree.leaves(dataset.spec)
        self._is_batched = dataset.stage.batches and all(
            spec.rank and equal(spec.shape[0], specs[0].shape[0]) for spec in specs
        )
        self._element_bytes = max(1, sum(map(_weight, specs)))

    def estimate_inmemory_data_size(self) -> int | None:
        return None if self._count is None else self._count * self._element_bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        dataset, count, size = self._dataset, self._count, 1
        if not all(each.files.has_table or each.is_cheap() for each in dataset.stage.walk() if each.moves):
            # Each task reads up to its range.
            parallelism = min(parallelism, int(ray.cluster_resources().get("CPU", 1)) or 1)
        if not self._is_batched:
            rows = _STREAM_ROWS if count is None else count // parallelism
            size = max(1, min(_BLOCK_BYTES // self._element_bytes, rows))
            dataset = dataset.ragged_batch(size)
        pieces = dataset._tasks(parallelism, self._epoch, keep_batches=self._is_batched)
        # With many files it is large, and there may be thousands of tasks. Ray gives each one CPU.
        shared, tasks = ray.put(dataset.with_options(threads=dataset.options.threads or 1)), []
        for piece in pieces:
            elements = None if count is None else min(count, piece.span.stop * size) - piece.span.start * size
            metadata = BlockMetadata(
                num_rows=None if self._is_batched else elements,
                size_bytes=elements and elements * self._element_bytes,
                input_files=None,
                exec_stats=None,
            )
            read = functools.partial(_blocks, shared, piece)
            tasks.append(ReadTask(read, metadata, per_task_row_limit=per_task_row_limit))
        return tasks


def _blocks(shared: Any, piece: Any) -> Iterator[pa.Table]:
    dataset = ray.get(shared)
    for batch in piece.elements(dataset.stage, dataset.options):
        yield to_table(batch, dataset.spec)


def to_table(batch: Tree, specs: Tree) -> pa.Table:
    """A row for each of the batch's. Column types follow the spec, so all blocks have one schema."""
    names = ["item"] if isinstance(specs, Spec) else tree.names(specs)
    return pa.table(list(map(_column, tree.leaves(batch), tree.leaves(specs))), names=names)


def _column(leaf: Any, spec: Spec) -> pa.Array:
    row = spec.with_outer(spec.outer[1:])
    if row.is_bytes or row.is_nested:
        kind = pa.large_binary() if row.is_bytes else pa.from_numpy_dtype(row.dtype)
        for _ in row.shape:
            kind = pa.large_list(kind)
        return pa.array(leaf.tolist(), kind)
    if not row.rank:
        return pa.array(leaf)
    if row.is_static:
        return ArrowTensorArray.from_numpy(leaf)
    return ArrowVariableShapedTensorArray.from_numpy([np.asarray(each) for each in leaf])


def _weight(spec: Spec) -> int:
    known = math.prod(size for size in spec.shape if isinstance(size, int))
    return known * spec.dtype.itemsize if spec.is_static and not spec.is_bytes else known * _UNKNOWN_BYTES
