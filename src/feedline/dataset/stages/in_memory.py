"""Sources in the program's own memory."""

import contextlib
import functools
import os
import reprlib
import threading
import weakref
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk, Places
from feedline.core.column import DenseColumn
from feedline.core.elements import observed_spec, to_elements
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.functions.digest import digest
from feedline.core.functions.generators import undisturbed
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec, as_specs
from feedline.core.tree import Tree
from feedline.core.values import as_value, rows_column
from feedline.dataset.stages.calling import (
    DECLARE,
    Job,
    call_user,
    for_processes,
    no_elements,
    runner,
    workers_key,
)
from feedline.dataset.stages.sources import Load, Source
from feedline.runtime.demand import Demand
from feedline.runtime.failing import blame
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Done

_locks: Any = weakref.WeakValueDictionary()  # Those in use, by the object and the process.


class Range(Source):
    def __init__(self, count: Any) -> None:
        self._count = arguments.integer("n", count)
        super().__init__("range", str(self._count), Spec("int64[]"))

    def slots(self, *counts: int) -> int:
        return self._count

    def loader(self, demand: Demand) -> Load:
        return lambda request, leaves: _numbers(request)


class Counter(Range):
    """What `enumerate` zips a dataset with."""

    anchors = False

    def __init__(self) -> None:
        super().__init__(ENDLESS)
        self.label, self.endless = "count()", True


class Arrays(Source):
    def __init__(self, arrays: Tree) -> None:
        if not tree.leaves(arrays) or (isinstance(arrays, list) and arrays and isinstance(arrays[0], dict)):
            raise ArgumentError(
                f"from_arrays takes an array, or a dict or tuple of them, not {reprlib.repr(arrays)}.",
                "For a list of elements, use fl.from_sequence.",
            )
        values = tree.map_leaves(as_value, arrays)
        lengths = {}
        for name, value in tree.named_leaves(values):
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
        super().__init__("from_arrays", f"{self._count} rows", tree.map_leaves(_row_spec, values))

    def slots(self, *counts: int) -> int:
        return self._count

    def loader(self, demand: Demand) -> Load:
        columns = {leaf: self._columns[leaf].read_only() for leaf in demand.leaves}

        def load(request: Request, leaves: frozenset[int]) -> Chunk:
            taken = {leaf: columns[leaf].take(request.positions) for leaf in leaves}
            return Chunk(taken, Places.numbered(request.positions))

        return load

    @functools.cached_property
    def likeness(self) -> Any:
        """A few rows tell it from other arrays of its length."""
        rows = np.linspace(0, self._count - 1, min(self._count, 8), dtype=np.int64)
        columns = {leaf: column.take(rows) for leaf, column in enumerate(self._columns)}
        sample = Chunk(columns, Places.numbered(rows))
        return [self.label, digest(to_elements(sample, self.spec))]

    def content(self) -> Any:
        return self._columns


class Items(Source):
    """Anything with `__len__` and `__getitem__`."""

    def __init__(self, items: Any, spec: Tree | None, workers: str | None) -> None:
        if isinstance(items, dict) or not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
            raise ArgumentError(
                f"from_sequence needs a length and elements by number, which a {type(items).__name__} lacks.",
                "For an iterable use fl.from_generator, and for a dict of arrays, fl.from_arrays.",
            )
        self._items, self._count = items, len(items)
        self._workers = arguments.choice("workers", workers, (None, "threads", "processes"))
        super().__init__("from_sequence", f"{self._count} items", spec and as_specs(spec))
        fetch, advice = functools.partial(_item, items), DECLARE if spec is None else ""
        if spec is None:
            calls = (functools.partial(fetch, position) for position in range(self._count))
            found = (call_user(self, "the sequence", call, record=n) for n, call in enumerate(calls))
            with self._turn(), undisturbed(items if workers == "processes" else None):
                self.spec = observed_spec(found) or no_elements(self.name)
        self._job = Job(
            fetch,
            many=False,
            takes=Spec("int64[]"),
            origin=self.origin,
            reads=self.reads,
            go_on=False,
            gives=self.spec,
            advice=advice,
            who="the sequence",
        )
        self._seeds = for_processes(self._job) if workers == "processes" else []

    def slots(self, *counts: int) -> int:
        return self._count

    def loader(self, demand: Demand) -> Load:
        run = runner(demand, self._job, self._workers == "processes")
        key = workers_key(self, demand, self._seeds) if self._workers == "processes" else None

        def load(request: Request, leaves: frozenset[int]) -> Done:
            with self._turn():
                done = run(numbers := _numbers(request), None if key is None else request.keys(key))
            blame(done.failed, numbers.places, self.origin, tolerant=False)
            return done

        return load

    def content(self) -> Any:
        return self._items

    def remedy(self) -> str:
        if self._workers:
            return "Keep __getitem__ light and do the work in map, or cache() its results."
        return 'It gives one item at a time. If it can give several, pass workers="threads" or "processes".'

    def _turn(self) -> Any:
        """The object may keep one open file, whichever datasets and iterators it serves."""
        return contextlib.nullcontext() if self._workers else _lock_of(self._items)


def _lock_of(items: Any) -> Any:
    key = id(items), os.getpid()
    return _locks.get(key) or _locks.setdefault(key, threading.RLock())


def _item(items: Any, position: np.integer) -> Tree:
    return items[int(position)]


def _numbers(request: Request) -> Chunk:
    return Chunk({0: DenseColumn(request.positions.copy())}, Places.numbered(request.positions))


def _row_spec(value: np.ndarray | Ragged) -> Spec:
    return value.row_spec if isinstance(value, Ragged) else Spec(value.dtype, value.shape[1:])
