"""Sources in the program's own memory."""

import functools
import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk, Places
from feedline.core.column import DenseColumn
from feedline.core.elements import observed_spec, snapshot, to_columns
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec, as_specs
from feedline.core.tree import Tree
from feedline.core.values import as_value, rows_column
from feedline.dataset.stages.python import DECLARE, SLOW_PYTHON, call_user, no_elements
from feedline.runtime.order import Request
from feedline.runtime.parts import Part
from feedline.runtime.stage import Demand, Read, Stage


class Range(Stage):
    def __init__(self, count: Any) -> None:
        self._count = arguments.integer("n", count)
        super().__init__(f"range({self._count})", Spec("int64[]"))

    def count(self) -> int:
        return self._count

    def read(self, demand: Demand) -> Read:
        return lambda request: Chunk(
            {0: DenseColumn(request.positions.copy())}, Places.numbered(request.positions)
        )


class Arrays(Stage):
    def __init__(self, arrays: Tree) -> None:
        if not tree.leaves(arrays) or (isinstance(arrays, list) and arrays and isinstance(arrays[0], dict)):
            raise ArgumentError(
                f"from_arrays takes an array, or a dict or tuple of them, not {reprlib.repr(arrays)}.",
                "For a list of elements, use fl.from_sequence.",
            )
        values = tree.map_leaves(as_value, arrays)
        lengths = {}
        for name, value in zip(tree.names(values), tree.leaves(values), strict=True):
            if not isinstance(value, Ragged) and not value.ndim:
                advice = (
                    "Give an array with one row for each element. A tuple is a tree, and a list an array."
                )
                raise ShapeError(f"from_arrays cannot take rows of {name!r}, which is a scalar.", advice)
            lengths[name] = len(value)
        if len(set(lengths.values())) != 1:
            raise ShapeError(f"from_arrays needs arrays of one length, but the lengths are {lengths}.")
        self._count = max(lengths.values())
        self._columns = [rows_column(value) for value in tree.leaves(values)]
        super().__init__(f"from_arrays({self._count} rows)", tree.map_leaves(_row_spec, values))

    def count(self) -> int:
        return self._count

    def read(self, demand: Demand) -> Read:
        columns = {leaf: self._columns[leaf].read_only() for leaf in demand.leaves}

        def read(request: Request) -> Chunk:
            taken = {leaf: column.take(request.positions) for leaf, column in columns.items()}
            return Chunk(taken, Places.numbered(request.positions))

        return read

    def content(self) -> Any:
        return self._columns


class Items(Stage):
    """Anything with `__len__` and `__getitem__`."""

    def __init__(self, items: Any, spec: Tree | None) -> None:
        if isinstance(items, dict) or not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
            raise ArgumentError(
                f"from_sequence needs a length and elements by number, which a {type(items).__name__} lacks.",
                "For an iterable use fl.from_generator, and for a dict of arrays, fl.from_arrays.",
            )
        self._items, self._count = items, len(items)
        self._advice = DECLARE if spec is None else ""
        super().__init__(f"from_sequence({self._count} items)", spec and as_specs(spec))
        if spec is None:
            self.spec = observed_spec(map(self._item, range(self._count))) or no_elements(self.name)

    def count(self) -> int:
        return self._count

    def read(self, demand: Demand) -> Read:
        def item(position: int) -> Tree:
            demand.run.check()
            return snapshot(self._item(position))

        def read(request: Request) -> Chunk:
            elements = [item(position) for position in request.positions.tolist()]
            return _chunk(self, elements, request.positions, self._advice)

        return read

    def content(self) -> Any:
        return self._items

    def remedy(self) -> str:
        return SLOW_PYTHON

    def _item(self, position: int) -> Tree:
        return call_user(
            self, "the sequence", functools.partial(self._items.__getitem__, position), record=position
        )


class Generated(Stage):
    """Any iterable, made anew for each pass."""

    def __init__(self, make: Callable[[], Iterable[Tree]] | Iterable[Tree], spec: Tree | None) -> None:
        if isinstance(make, Iterator) or not (callable(make) or isinstance(make, Iterable)):
            raise ArgumentError(
                "from_generator needs something that it can start again for each epoch, not a "
                f"{type(make).__name__}.",
                "Pass the function itself: fl.from_generator(fn), or fl.from_generator(lambda: "
                "fn(arguments))",
            )
        self._make = make
        self._advice = DECLARE if spec is None else ""
        super().__init__("from_generator()", spec and as_specs(spec))
        self.lose_random_access()
        if spec is None:
            if (first := self._start()) is self._start():
                raise ArgumentError(
                    "this function returns the same iterator each time, so looking for its spec would "
                    "use up elements.",
                    "Make a new iterator inside the function, or declare the spec: fl.from_generator(fn, "
                    "spec)",
                )
            self.spec = observed_spec(self._elements(first)) or no_elements(self.name)

    def stream(self, demand: Demand) -> Iterator[Part]:
        elements, done = self._elements(self._start()), 0
        while True:
            taken: list[dict[int, Any]] = []
            try:
                for element in itertools.islice(elements, demand.rows()):
                    demand.run.check()
                    taken.append(snapshot(element))
            finally:  # The elements before an error still count.
                if taken and not demand.run.pool.stopped:
                    yield Part(len(taken), functools.partial(self._read, taken, done))
            if not taken:
                return
            done += len(taken)

    def content(self) -> Any:
        return self._make

    def remedy(self) -> str:
        return (
            "A generator runs on one thread. Keep it light, and do the work in map; or use fl.from_sequence."
        )

    def _start(self) -> Iterator[Tree]:
        return call_user(
            self, "the generator", lambda: iter(self._make() if callable(self._make) else self._make)
        )

    def _elements(self, iterator: Iterator[Tree]) -> Iterator[Tree]:
        end = object()
        for position in itertools.count():
            element = call_user(self, "the generator", lambda: next(iterator, end), record=position)
            if element is end:
                return
            yield element

    def _read(self, elements: list[Tree], start: int, rows: np.ndarray) -> Chunk:
        return _chunk(self, [elements[row] for row in rows], start + rows, self._advice)


def _chunk(stage: Stage, elements: list[Tree], positions: np.ndarray, advice: str) -> Chunk:
    places = Places.numbered(positions)
    try:
        return Chunk(to_columns(elements, stage.spec, advice), places)
    except DataError as error:
        error.origin = stage.origin
        raise places.locate(error) from None


def _row_spec(value: np.ndarray | Ragged) -> Spec:
    return value.row_spec if isinstance(value, Ragged) else Spec(value.dtype, value.shape[1:])
