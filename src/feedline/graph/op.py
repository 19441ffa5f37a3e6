"""What an op is: a shape rule and an implementation on columns, side by side."""

from typing import Any, ClassVar, Literal

import numpy as np

from feedline.core.column import Column, DenseColumn, concatenate, share_items
from feedline.core.errors import DataError
from feedline.core.spec import Spec


class Op:
    """Subclass it as a frozen dataclass whose fields are the op's static arguments.

    Write `infer` and `compute`, and the op runs on any input. A hot op overrides `run` as well, or
    instead, with a kernel that takes ragged columns whole. An op never writes to its inputs. To refuse
    an element it raises a `DataError` with the `row`; the record, feature and line are added for it.
    """

    # "bytes" admits byte strings too, and "anything" also `fl.Ragged` leaves. See `core.column`.
    takes: ClassVar[Literal["numbers", "bytes", "anything"]] = "numbers"
    # The inputs from this index on are sizes (see `graph.sizes`), and `compute` gets them as ints.
    sizes_from: ClassVar[int | None] = None
    # Set on a cast: a size that is read through it keeps its feature's name.
    keeps_value: ClassVar[bool] = False
    # Whether the same inputs give the same result, so that it may be computed ahead, or once for two calls.
    is_pure: ClassVar[bool] = True

    @property
    def vouches(self) -> bool:
        """Whether it guards a size that the tracer took for granted, where NumPy would give another."""
        return False

    def infer(self, *inputs: Any, **_: Any) -> Spec | tuple[Spec, ...]:
        """The shape rule: one element's result, given the input `Node`s. Raises `ShapeError`."""
        raise NotImplementedError

    def compute(self, *arrays: Any, **_: Any) -> np.ndarray:
        """The result for rows of one shape. Every array has a leading axis of rows."""
        raise NotImplementedError

    def run(self, *columns: Any, **_: Any) -> Any:
        """The result for any `Column`s: rows that agree in their shapes and sizes are computed together."""
        split = len(columns) if self.sizes_from is None else self.sizes_from
        data, sizes = share_items(columns[:split]), [column.dense().values for column in columns[split:]]
        items = next((column.items for column in data if column.items is not None), None)
        varying = [column.shapes for column in data if not column.is_uniform]
        varying += [size for size in sizes if size.strides[0] and (size != size[0]).any()]
        if not varying:
            arrays = [column.dense().values for column in data]
            return DenseColumn(self.compute(*arrays, *(int(size[0]) for size in sizes)), items)
        groups = row_groups(np.column_stack(varying))
        results = [DenseColumn(self._compute_rows(rows, data, sizes), items) for rows in groups]
        return concatenate(results).take(np.concatenate(groups).argsort())

    def lengths(self, node: Any) -> dict[int, Any]:
        """`Tensor`s for those sizes of the result's `Node`, by axis, that only the op knows how to foresee.

        Sizes that its inputs have, stand for or add up to are found without this. See `graph.lengths`.
        """
        return {}

    def describe(self, node: Any) -> str | None:
        """For a fused op, what `explain` says of it."""
        return None

    def _compute_rows(self, rows: np.ndarray, data: list[Column], sizes: list[np.ndarray]) -> np.ndarray:
        arrays = [c.row(rows[0])[None] if len(rows) == 1 else c.take(rows).dense().values for c in data]
        try:
            return self.compute(*arrays, *(int(size[rows[0]]) for size in sizes))
        except DataError as error:
            error.row = int(rows[error.row or 0])
            raise


def row_groups(keys: np.ndarray) -> list[np.ndarray]:
    """The numbers of the rows that have each distinct key."""
    order = np.lexsort(keys.T)
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)
