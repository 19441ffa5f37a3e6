"""`fl.Queue`: producers that run at their own pace, joined to any number of consumers."""

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk, Places
from feedline.core.elements import to_columns
from feedline.core.errors import ArgumentError, DataError, FeedlineError, ShapeError, public
from feedline.core.merge import merge_specs
from feedline.core.origin import Origin
from feedline.core.spec import as_specs
from feedline.core.tree import Tree
from feedline.core.values import spec_of
from feedline.dataset.channel import Channel, QueueClosed
from feedline.dataset.dataset import Dataset, stage_of
from feedline.dataset.stages import collation
from feedline.runtime.demand import Demand
from feedline.runtime.handover import hand_over
from feedline.runtime.parts import Part
from feedline.runtime.readers import Segment, Want
from feedline.runtime.stage import Sequential

_PATIENCE = 0.5  # Seconds to wait for the producers to end. One that is stuck in a user's function is left.


class Queue:
    """A bounded queue of elements whose spec is all that its producers know.

    Elements leave in the order of arrival, so this is the one part that is neither deterministic nor
    resumable. Readers drain it, and end when every producer has ended or it is closed: so feed every producer
    before reading, and call `close` after the last `put`. A `with` block, garbage collection and exit close
    it too. A producer's error stops the others, and reaches every reader after the elements before it.
    It is for threads only: it cannot be pickled, and raises if it is used after a fork.

    Args:
        capacity: How many elements it holds before producers wait.
        spec: What every element must fit.
        shuffle: Give a random one of the waiting elements instead of the oldest.
        min_after_dequeue: When shuffling, how many to keep waiting until the producers end.
        seed: Seeds the choice.
    """

    @public
    def __init__(
        self,
        capacity: int,
        spec: Tree = None,
        *,
        shuffle: bool = False,
        min_after_dequeue: int = 0,
        seed: int = 0,
    ) -> None:
        capacity = arguments.integer("capacity", capacity, 1)
        reserve = arguments.integer("min_after_dequeue", min_after_dequeue)
        shuffle, seed = arguments.flag("shuffle", shuffle), arguments.integer("seed", seed)
        if reserve and not shuffle:
            raise ArgumentError("min_after_dequeue is for a queue that shuffles.", "Pass shuffle=True too.")
        if reserve >= capacity:
            raise ArgumentError(
                f"min_after_dequeue must be below the capacity, {capacity}, not {reserve}.",
                "Such a queue could never give an element. Raise its capacity.",
            )
        rng = np.random.default_rng(seed) if shuffle else None
        self._channel: Channel[_Item] = Channel(capacity, reserve, rng)
        self._contract = _Contract()
        if spec is not None:
            self._contract.add(as_specs(spec))
        self._producers: list[tuple[threading.Thread, Any]] = []
        weakref.finalize(self, _shut_down, self._channel, self._producers)

    @property
    def spec(self) -> Tree:
        """What its elements are, or None while nothing says."""
        return self._contract.spec

    @public
    def feed(self, dataset: Dataset) -> "Queue":
        """Add a producer: a thread that puts the dataset's next epoch into the queue.

        Raises:
            ShapeError: If its spec conflicts with the queue's, which is then left as it was.
        """
        spec, origin = stage_of(dataset, "feed").spec, Origin.here()
        with self._channel.opening():  # Its lock also makes `feed` safe from several threads.
            self._contract.merged_with(spec)  # Before `iter`, so that a refusal costs the dataset no epoch.
            elements = iter(dataset)
            args = (self._channel, self._contract, elements, spec, origin)
            thread = threading.Thread(target=_produce, args=args, name="feedline-producer", daemon=True)
            self._contract.add(spec)
            thread.start()
            running = [each for each in self._producers if each[0].is_alive()]
            self._producers[:] = [*running, (thread, elements)]
        return self

    @public
    def put(self, element: Tree, timeout: float | None = None) -> None:
        """Add a copy of one element, waiting up to `timeout` seconds for room.

        Raises:
            ShapeError: If it does not fit the spec.
            QueueTimeout: If there was no room in time.
            QueueClosed: If the queue is closed.
        """
        timeout, known, origin = _seconds(timeout), self.spec, Origin.here()
        spec = tree.map_leaves(spec_of, element) if known is None else known
        (copy,) = hand_over(spec, self._contract.chunk([(element, None, origin)], spec))
        self._channel.put((copy, known, origin), timeout)

    @public
    def get(self, timeout: float | None = None) -> Tree:
        """Take one element, waiting up to `timeout` seconds for it.

        Raises:
            QueueTimeout: If none came in time.
            QueueClosed: If none will come.
        """
        (item,) = self._channel.take(1, _seconds(timeout))
        self._contract.check(item)
        return item[0]

    @public
    def get_many(self, n: int, timeout: float | None = None) -> Tree:
        """Take `n` elements, stacked as one batch. The last batch may be short. A timeout takes none."""
        n = arguments.integer("n", n, 1)
        if self.spec is not None:
            collation.stacked(self.spec, n, n)  # If it refuses, no element is lost.
        items = self._channel.take(n, _seconds(timeout))
        spec = tree.map_leaves(spec_of, items[0][0]) if self.spec is None else self.spec
        collate, leaves = collation.stacked(spec, n, n), frozenset(range(len(tree.leaves(spec))))
        batch = collate(self._contract.chunk(items, spec), leaves, collation.Grouping(np.array([len(items)])))
        return hand_over(collate.spec, batch)[0]

    @public
    def dataset(self) -> Dataset:
        """A dataset that drains the queue. It reads nothing ahead, so one that stops early loses nothing."""
        if self.spec is None:
            raise ShapeError(
                "this queue has no spec yet.", "Call q.feed(ds) first, or give one: fl.Queue(n, spec)"
            )
        return Dataset(_Drain(self))

    def close(self) -> None:
        """Stop the producers. Readers get what is already in the queue, and then end."""
        _shut_down(self._channel, self._producers)

    def __iter__(self) -> "Queue":
        return self

    @public
    def __next__(self) -> Tree:
        try:
            return self.get()
        except QueueClosed:
            raise StopIteration from None

    @public
    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a queue joins threads, and cannot be pickled or sent to another process.",
            "Send each process its own ds.shard(count, index) instead.",
        )

    def __len__(self) -> int:
        return len(self._channel)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> "Queue":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_Item = tuple[Tree, Tree, Origin]  # An element, a spec that it is known to fit, and the line that gave it.


class _Contract:
    """The merged spec, and who declared each part of it."""

    def __init__(self) -> None:
        self.spec: Tree = None
        self._claims: list[tuple[Tree, Origin]] = []

    def add(self, spec: Tree) -> None:
        merged = self.merged_with(spec)
        self._claims.append((spec, Origin.here()))
        self.spec = merged

    def merged_with(self, spec: Tree) -> Tree:
        try:
            return merge_specs(*(each for each, _ in self._claims), spec)
        except ShapeError as error:
            culprits = [claim for claim in self._claims if _conflicts(claim[0], spec)] or self._claims
            problem = f"this producer does not fit the queue: {error.problem}"
            advice = error.advice or "Give them one spec in a map, or use two queues."
            raise ShapeError(problem, f"It gives {spec}.\n{_cited(culprits)}\n{advice}") from None

    def check(self, item: _Item) -> Tree:
        """Hold an item to the spec as it is now, and return that spec."""
        spec = self.spec
        if spec is not None and item[1] != spec:
            self.chunk([item], spec)
        return spec

    def chunk(self, items: list[_Item], spec: Tree, position: int = 0) -> Chunk:
        try:
            columns = to_columns([element for element, *_ in items], spec)
        except DataError as error:
            error.problem = f"this producer's element does not fit the queue: {error.problem}"
            error.origin, error.row = items[error.row or 0][2], None
            others = [claim for claim in self._claims if claim[1] is not error.origin]
            error.advice = f"{_cited(others)}\n{error.advice}".strip()
            raise
        return Chunk(columns, Places.numbered(position + np.arange(len(items))))


class _Drain(Sequential):
    def __init__(self, source: Queue) -> None:
        super().__init__("Queue.dataset()", source.spec)
        self._queue, self.live = source, True

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        channel, contract = self._queue._channel, self._queue._contract
        with contextlib.suppress(QueueClosed):
            for position in itertools.count():
                (item,) = channel.take(1, None, demand.run.check)
                contract.check(item)
                part = Part.holding(contract.chunk([item], self.spec, position))
                yield Segment(position, part, lambda row: {})


def _produce(channel: Channel[_Item], contract: _Contract, elements: Any, spec: Tree, origin: Origin) -> None:
    failure = None
    try:
        with elements:
            for element in elements:
                channel.put((element, contract.check((element, spec, origin)), origin), None)
    except QueueClosed:
        pass
    except BaseException as error:
        failure = error
        if isinstance(error, FeedlineError) and error.origin != origin:
            error.advice = f"{error.advice}\nIt stopped the queue's producer:\n  {origin}".strip()
    channel.producer_ended(failure)


def _cited(claims: list[tuple[Tree, Origin]]) -> str:
    """Who says what the queue holds. Producers that one line added in a loop are cited once."""
    return "\n".join(dict.fromkeys(f"The queue has {spec} from:\n  {origin}" for spec, origin in claims))


def _conflicts(a: Tree, b: Tree) -> bool:
    with contextlib.suppress(ShapeError):
        merge_specs(a, b)
        return False
    return True


def _seconds(timeout: Any) -> float | None:
    return None if timeout is None else arguments.number("timeout", timeout, 0, threading.TIMEOUT_MAX)


def _shut_down(channel: Channel[_Item], producers: list[tuple[threading.Thread, Any]]) -> None:
    if channel.is_inherited:
        return
    channel.close()
    for _, elements in list(producers):
        elements.close()
    deadline = time.monotonic() + _PATIENCE
    for thread, _ in list(producers):
        if thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
