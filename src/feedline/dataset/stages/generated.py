"""The source that reads a generator, or any other iterable."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.elements import observed_spec, snapshot, to_columns
from feedline.core.errors import ArgumentError, DataError
from feedline.core.keys import key_of
from feedline.core.spec import as_specs
from feedline.core.tree import Tree
from feedline.dataset.stages.calling import DECLARE, call_user, no_elements
from feedline.runtime.demand import Demand
from feedline.runtime.failing import blame, tried
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Cursors, Segment, Want
from feedline.runtime.stage import Sequential

_SAVED_EVERY = 64  # Elements.
_END = object()


class Context:
    """What a generator is told, if it takes an argument called `context`.

    Attributes:
        epoch: The epoch.
        lane: Which of the `lanes` parts of the data is wanted: 0 of 1, unless distributed in lanes. A
            generator that looks at it before its first element must yield only that part. Of any other, each
            lane keeps every n-th element.
        lanes: How many there are.
        rng: A NumPy generator, with a seed of its own for each epoch, pass of a `repeat`, and part.
    """

    def __init__(self, epoch: int, lap: int = 0, lane: int = 0, lanes: int = 1) -> None:
        rng = np.random.default_rng(key_of("context", epoch, lap))
        self.lanes, self._values, self._seen = lanes, {"epoch": epoch, "lane": lane, "rng": rng}, set[str]()

    def _told(self, name: str) -> Any:
        self._seen.add(name)
        return self._values[name]

    epoch = property(lambda self: self._told("epoch"))
    lane = property(lambda self: self._told("lane"))
    rng = property(lambda self: self._told("rng"))


class Generated(Sequential):
    """Any iterable, made anew for each pass."""

    anchors = True

    def __init__(self, make: Callable[..., Iterable[Tree]] | Iterable[Tree], spec: Tree | None) -> None:
        if isinstance(make, Iterator) or not (callable(make) or isinstance(make, Iterable)):
            raise ArgumentError(
                "from_generator needs something that it can start again for each epoch, not a "
                f"{type(make).__name__}.",
                "Pass the function itself: fl.from_generator(fn), or fl.from_generator(lambda: "
                "fn(arguments))",
            )
        self._make, self._advice = make, DECLARE if spec is None else ""
        super().__init__("from_generator()", spec and as_specs(spec))
        if spec is None:
            first, second = (self._start(Context(0), None, copied=True)[0] for _ in range(2))
            if first is second:
                raise ArgumentError(
                    "this function returns the same iterator each time, so looking for its spec would "
                    "use up elements.",
                    "Make a new iterator inside the function, or declare the spec: fl.from_generator(fn, "
                    "spec)",
                )
            self.spec = observed_spec(self._elements(first, 0)) or no_elements(self.name)

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        run, lane = demand.run, demand.lane
        context = Context(run.epoch, demand.lap, *(lane[:2] if lane else ()))
        iterator, keeper = self._start(context, cursor.get("state"), copied=run.peeking or demand.in_lanes)
        position = cursor["row"]
        elements, saved = self._elements(iterator, position), cursor
        work = self.work(demand, lambda: self._converted)
        while True:
            # Before its first element, an object may still tell the state that its last pass ended in.
            if keeper and position % _SAVED_EVERY == 1 and position > cursor["row"]:
                state = copy.deepcopy(call_user(self, "the generator's state_dict", keeper.state_dict))
                saved = {"row": position, "state": state}
            most = min(want.rows, 1 + -position % _SAVED_EVERY if keeper else 1 << 16)
            taken, first, failure = [], position, None
            try:
                for element in itertools.islice(elements, most):
                    run.check()
                    taken.append((position, snapshot(element)))
                    position += 1
            except DataError as error:  # The elements before it still count.
                failure = error
            yield Segment(first, Part(work, _Elements(taken)), functools.partial(self._restart, saved))
            if failure:
                raise failure
            if position - first < most:
                return

    @functools.cached_property
    def looks_at(self) -> set[str]:
        """What it asks its context for, before its first element."""
        context = Context(0)
        if callable(self._make) and _takes_context(self._make):
            next(self._elements(self._start(context, None, copied=True)[0], 0), None)
        return context._seen

    @property
    def divides(self) -> bool:  # type: ignore[override]
        return "lane" in self.looks_at

    @property
    def likeness(self) -> Any:
        make = self._make.func if isinstance(self._make, functools.partial) else self._make
        return [self.label, getattr(make, "__name__", type(make).__name__)]

    def repeats(self) -> str:
        return "all its work"

    def content(self) -> Any:
        return self._make

    def goes_back(self) -> str:
        if _has_state(self._make):
            return f"up to {_SAVED_EVERY} elements"
        return "to its start, unless its iterator has state_dict and load_state_dict"

    def remedy(self) -> str:
        return (
            "A generator runs on one thread. Keep it light, and do the work in map; or use fl.from_sequence."
        )

    def _start(self, context: Context, state: Any, *, copied: bool) -> tuple[Iterator[Tree], Any]:
        """An iterator, and the object that keeps its state if there is one."""

        def start() -> tuple[Iterator[Tree], Any]:
            made: Any = self._make
            if callable(made):
                made = made(**{"context": context} if _takes_context(made) else {})
            elif copied and _has_state(made):  # Or this pass would move the place of another.
                made = copy.deepcopy(made)
            if _has_state(made) and state is not None:
                if hasattr(made, "set_epoch"):  # Hugging Face's would start every later pass from this state.
                    made = copy.copy(made)
                    made.__dict__ = dict(vars(made))  # Their copies share it.
                made.load_state_dict(copy.deepcopy(state))
            iterator: Any = iter(made)
            if _has_state(made) or not _has_state(iterator):
                return iterator, made if _has_state(made) else None
            if state is not None:
                iterator.load_state_dict(copy.deepcopy(state))
            return iterator, iterator

        return call_user(self, "the generator", start)

    def _elements(self, iterator: Iterator[Tree], first: int) -> Iterator[Tree]:
        for position in itertools.count(first):
            element = call_user(self, "the generator", lambda: next(iterator, _END), record=position)
            if element is _END:
                return
            yield element

    def _restart(self, saved: Any, row: int) -> Cursors:
        return {self.named(): saved} if "state" in saved else {}

    def _converted(self, part: Part, wish: Wish) -> Done:
        def convert(some: _Elements) -> Chunk:
            positions, elements = zip(*some.items, strict=True)
            return Chunk(to_columns(elements, self.spec, self._advice), Places.numbered(np.array(positions)))

        (given,) = part.inputs
        done = tried(convert, given, go_on=False)
        places = Places.numbered(np.array([position for position, _ in given.items])) if done.failed else None
        blame(done.failed, places, self.origin, tolerant=False)
        return done.more(wish)


class _Elements:
    """A generator's elements, each with its position."""

    nbytes = 0

    def __init__(self, items: list[tuple[int, Tree]]) -> None:
        self.items, self.rows = items, len(items)

    def take(self, rows: Any) -> "_Elements":
        return _Elements(self.items[rows] if isinstance(rows, slice) else [self.items[row] for row in rows])

    @staticmethod
    def gather(parts: list["_Elements"], which: np.ndarray, rows: np.ndarray) -> "_Elements":
        return _Elements(
            [parts[part].items[row] for part, row in zip(which.tolist(), rows.tolist(), strict=True)]
        )


def _has_state(value: Any) -> bool:
    if not (hasattr(value, "state_dict") and hasattr(value, "load_state_dict")) or isinstance(value, type):
        return False
    parameters = inspect.signature(value.state_dict).parameters.values()  # Some must be told their place.
    return all(p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


def _takes_context(fn: Callable[..., Any]) -> bool:
    try:
        parameter = inspect.signature(fn).parameters.get("context")
    except ValueError:  # Some built-in functions do not tell.
        return False
    # One that has a value already, such as the length of a model's context, means something else.
    return parameter is not None and any(parameter.default is each for each in (parameter.empty, None))
