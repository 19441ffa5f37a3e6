"""What `to_torch` and `to_jax` share: placing elements ahead of use, while counting only those taken."""

import collections
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from feedline.core.errors import FeedlineError, StateError, point_at_user, public
from feedline.core.tree import Tree
from feedline.integrations.pipeline import Epoch, Pipeline, State

# Starts an element on its way to the device. Calling the result collects it.
Send: TypeAlias = Callable[[Tree], Callable[[], Tree]]


@dataclass
class Lead:
    """How far the pipeline's own count is ahead of the caller. It outlives its iterator."""

    # The pipeline's state before each element that the caller has not taken, and before its end.
    marks: collections.deque[Callable[[], State]] = field(default_factory=collections.deque)
    elements: int = 0
    has_begun: bool = False  # Whether the caller has asked for any.

    def behind(self, state: Callable[[], State]) -> State:
        return (self.marks[0] if self.marks else state)()


class Feed:
    """A dataset whose elements arrive in a framework's arrays. It has an epoch counter of its own."""

    def __init__(self, dataset: Pipeline) -> None:
        self._dataset = dataset
        self._lead = Lead()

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
        return self._lead.behind(self._dataset.state_dict)

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Have the next `iter` go on from `state`, and later ones with the epochs that follow."""
        self._dataset.load_state_dict(state, strict=strict)
        self._lead = Lead()

    def _begin(self, send: Send, ahead: int) -> "FeedIterator":
        if self._dataset.stage.live or self._dataset.options.prefetch == 0:
            ahead = 0
        if self._lead.elements and self._dataset.stage.distributed:
            # A distributed dataset refuses to leave an epoch unfinished, so it must know what was not taken.
            self.load_state_dict(self.state_dict())
            iter(self._dataset).close()
        iterator = FeedIterator(iter(self._dataset), send, ahead, self._follow)
        self._follow(iterator.lead)
        return iterator

    def _follow(self, lead: Lead) -> None:
        self._lead = lead


class FeedIterator:
    """One epoch, with up to `ahead` elements already on their way to the device."""

    _end: Exception | None  # What to raise once the elements before it have been taken.
    _failure: BaseException | None
    _waited: float

    def __init__(
        self, epoch: Epoch, send: Send, ahead: int = 0, on_load: Callable[[Lead], None] | None = None
    ) -> None:
        self._epoch, self._send, self._ahead, self._on_load = epoch, send, ahead, on_load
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
        try:
            self._fill()
            if self._sent:
                element = self._sent.popleft()()
                self.lead.elements -= 1
                self.lead.marks.popleft()
                return element
            raise self._end or StopIteration
        except StopIteration:
            if not self.lead.elements:
                self.lead.marks.clear()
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
        return self.lead.behind(self._epoch.state_dict)

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Go on from where `state` was taken, in its epoch."""
        self._epoch.load_state_dict(state, strict=strict)
        self._begin()
        if self._on_load:
            self._on_load(self.lead)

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

    def _begin(self) -> None:
        self.lead = Lead()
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
