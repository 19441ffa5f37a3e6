"""What all sources share."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.tree import Tree
from feedline.runtime.demand import Demand
from feedline.runtime.failing import blame, tried
from feedline.runtime.parts import Done, Length, Part, Wish
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

# Gives at least those leaves of some slots, which are a request or raw rows.
Load: TypeAlias = Callable[[Any, frozenset[int]], Chunk | Done]


class Source(Stage):
    """A stage with no input. Subclasses write `slots` and `loader`."""

    anchors = True

    def __init__(self, name: str, shown: str, spec: Tree, on_error: str = "raise") -> None:
        tolerant = arguments.choice("on_error", on_error, ("raise", "skip", "replace")) != "raise"
        self._described = f"{name}({shown})"
        shown += f', on_error="{on_error}"' * tolerant
        super().__init__(f"{name}({shown})", spec)
        self.on_error = frozenset([on_error] * tolerant)
        self.sparse = self if self.thins else None

    def loader(self, demand: Demand) -> Load:
        raise NotImplementedError

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        return self.guarded(demand, loading(self, demand, functools.partial(self.loader, demand)))

    @property
    def likeness(self) -> Any:
        return [self._described, self.detail()]  # A record that fails has its slot, whatever becomes of it.

    @property
    def thins(self) -> bool:
        return "skip" in self.on_error


def loading(stage: Stage, demand: Demand, loader: Callable[[], Load], *key: Any) -> Callable[[Any], Part]:
    """Makes parts whose leaves are loaded when they are first wished for."""
    work = stage.work(demand, lambda: functools.partial(_loaded, stage, demand.leaves, loader()), *key)
    return lambda slots: Part(work, slots, Chunk.blank(slots.rows))


def _loaded(stage: Stage, leaves: frozenset[int], load: Load, part: Part, wish: Wish) -> Done:
    slots, known = part.inputs
    wanted = frozenset(leaf.leaf if isinstance(leaf, Length) else leaf for leaf in wish.leaves)
    missing = wanted.difference(known.columns)
    done = Done.of(known)
    if missing or (wish.final and not known.columns):
        done = tried(lambda some: load(some, missing), slots, go_on=bool(stage.on_error))
        blame(done.failed, getattr(slots, "places", None), None, tolerant=bool(stage.on_error))
        slots, known = (each if done.slots is None else each.take(done.slots) for each in part.inputs)
        done = Done.of(Chunk(known.columns | done.chunk.columns, done.chunk.places), done.slots, done.failed)
    if wish.final or (done.chunk.columns and leaves <= done.chunk.columns.keys()):
        return done.more(wish)
    return Done(done.more(wish).chunk, Part(part.work, slots, done.chunk), done.slots, done.failed)
