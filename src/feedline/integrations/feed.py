"""What `to_torch` and `to_jax` share: placing elements ahead of use, while counting only those taken."""

import collections
import copy
import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeAlias

from feedline.core.errors import FeedlineError, StateError, point_at_user, public
from feedline.core.tree import Tree
from feedline.integrations.pipeline import Epoch, Pipeline, State

# Starts an element on its way to the device. Calling the result collects it.
Send: TypeAlias = Callable[[Tree], Callable[[], Tree]]
Mark: TypeAlias = Callable[[], State]


class Holder(NamedTuple):
    """A trainer that reads ahead of its step."""

    most: int = 0
    # How many elements it has yet to train on, given how many it has taken, and whether it has seen the end.
    held: Callable[[int, bool], int] = lambda taken, has_ended: 0


NOBODY = Holder()


class Lead:
    """How far the pipeline's own count is ahead of the training step. It outlives its iterator."""

    def __init__(self, holder: Holder = NOBODY, was_loaded: bool = False) -> None:
        self.holder, self.was_loaded = holder, was_loaded
        # The pipeline's state before each element that the caller has not taken, and before its end.
        self.marks: collections.deque[Mark] = collections.deque()
        self.passed: collections.deque[Mark] = collections.deque(maxlen=holder.most)  # And those it has.
        self.elements = self.taken = 0
        self.has_begun = self.has_ended = False  # Whether the caller has asked for any, or for one too many.

    @property
    def trained(self) -> int:
        return self.taken and self.taken - self.holder.held(self.taken, self.has_ended)

    def behind(self, state: Mark) -> Mark:
        if held := self.taken - self.trained:
            return self.passed[-held]
        return self.marks[0] if self.marks else state

    def settled(self) -> "Lead":
        """A copy that refers to no trainer."""
        lead = Lead()
        if self.marks or self.taken > self.trained:
            lead.marks.append(functools.partial(copy.deepcopy, self.behind(dict)()))
        lead.elements = self.elements
        return lead


class Feed:
    """A dataset whose elements arrive in a framework's arrays. It has an epoch counter of its own."""

    def __init__(self, dataset: Pipeline) -> None:
        self._dataset = dataset
        self._lead = Lead()
        self._epoch = 0  # That of the latest `iter`.
        self._is_loaded = False  # With a state, since an element was last asked for.

    @property
    def spec(self) -> Tree:
        """The dataset's spec: that of this process's elements, before they are converted."""
        return self._dataset.spec

    @public
    def __len__(self) -> int:
        return len(self._dataset)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spec})"

    @public
    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the one that the next `iter` starts. A state loaded for that epoch keeps its place."""
        self._dataset.set_epoch(epoch)
        self._lead = Lead()

    @public
    def state_dict(self) -> State:
        """How far the latest `iter` has come. Elements placed ahead on a device do not count."""
        return self._completed(self._own_state())

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Have the next `iter` go on from `state`, and later ones with the epochs that follow."""
        self._dataset.load_state_dict(state, strict=strict)
        self._lead = Lead()
        self._is_loaded = True

    def _own_state(self) -> State:
        return self._lead.behind(self._dataset.state_dict)()

    def _completed(self, state: State) -> State:
        """With what the other ranks know."""
        return state

    def _place(self) -> tuple[int, int]:
        state = self._own_state()
        return state["epoch"], state["position"]

    def _rewind(self) -> None:
        """Have the next `iter` go on with the first element that was not trained on."""
        self._dataset.load_state_dict(self._own_state())
        self._lead = Lead()

    def _begin(self, send: Send, ahead: int, holder: Holder = NOBODY) -> "FeedIterator":
        if self._dataset.stage.live or self._dataset.options.prefetch == 0:
            ahead = 0
        if self._lead.elements and self._dataset.stage.distributed:
            # A distributed dataset refuses to leave an epoch unfinished, so it must know what was not taken.
            self._rewind()
            iter(self._dataset).close()
        self._follow(iterator := FeedIterator(iter(self._dataset), send, ahead, holder, self))
        return iterator

    def _follow(self, iterator: "FeedIterator") -> None:
        self._lead, self._epoch = iterator.lead, iterator.epoch


class FeedIterator:
    """One epoch, with up to `ahead` elements already on their way to the device."""

    _end: Exception | None  # What to raise once the elements before it have been taken.
    _failure: BaseException | None
    _waited: float

    def __init__(
        self, epoch: Epoch, send: Send, ahead: int = 0, holder: Holder = NOBODY, feed: Feed | None = None
    ) -> None:
        self._epoch, self._send, self._ahead, self._holder, self._feed = epoch, send, ahead, holder, feed
        self._begin()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tree:
        if self._failure:  # Going on would leave an element out.
            raise StateError(
                f"this iterator has stopped, at {type(self._failure).__name__}.",
                "To go on from the same element: it.load_state_dict(it.state_dict())",
            ) from self._failure
        start, self.lead.has_begun = time.perf_counter(), True
        if self._feed:
            self._feed._is_loaded = False
        try:
            self._fill()
            if self._sent:
                element = self._sent.popleft()()
                self.lead.elements -= 1
                self.lead.taken += 1
                self.lead.passed.append(self.lead.marks.popleft())
                return element
            raise self._end or StopIteration
        except StopIteration:
            if not self.lead.elements:
                self.lead.marks.clear()
                self.lead.has_ended = True
            raise StopIteration from None
        except BaseException as error:
            self._failure = error
            self.close()
            if isinstance(error, FeedlineError):
                point_at_user(error)
            raise
        finally:
            self._waited += time.perf_counter() - start

    @property
    def epoch(self) -> int:
        return self._epoch.epoch

    @public
    def state_dict(self) -> State:
        """Small JSON that says how far the caller has come."""
        state = self.lead.behind(self._epoch.state_dict)()
        return self._feed._completed(state) if self._feed else state

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Go on from where `state` was taken, in its epoch."""
        self._epoch.load_state_dict(state, strict=strict)
        self._begin(was_loaded=True)
        if self._feed:
            self._feed._follow(self)

    def stats(self) -> Any:
        """The pipeline's statistics. `waiting` includes the caller's time spent on placing elements."""
        stats = self._epoch.stats()
        waiting = min(1.0, self._waited / stats.seconds) if stats.seconds else 0.0
        return replace(stats, elements=stats.elements - self.lead.elements, waiting=waiting)

    def close(self) -> None:
        """Stop the threads and drop what was placed ahead. The state and the statistics remain."""
        self._epoch.close()
        self._sent.clear()
        self._end = StopIteration()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self, was_loaded: bool = False) -> None:
        self.lead = Lead(self._holder, was_loaded)
        self._sent: collections.deque[Callable[[], Tree]] = collections.deque()
        self._end, self._failure, self._waited = None, None, 0.0

    def _fill(self) -> None:
        while not self._end and len(self._sent) <= self._ahead:
            try:
                self.lead.marks.append(self._epoch.mark())
                element = next(self._epoch)
                self.lead.elements += 1
                self._sent.append(self._send(element))
            except StopIteration:
                self._end = StopIteration()
            except Exception as error:
                self._end = error
